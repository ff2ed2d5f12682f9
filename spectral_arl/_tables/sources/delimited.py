"""The rows of a text file, in batches of columns.

pyarrow splits each stretch of regular lines. Python's reader takes the others, such as those with
padded quotes or cells of several lines, and names the line of any fault.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spectral_arl_backends import Host

from ..._core.errors import InvalidValueError
from .dialect import TableOptions, sniff
from .table import Table, trimmed
from .text_file import Record, TextFile

_BATCH_CHARACTERS = 2**23


class _Batch(NamedTuple):
    """Some rows: the `lines` that they start on, their `columns`, and the lines of `empty` rows."""

    lines: Host
    columns: list[Any]
    empty: list[int]


def text_batches(path: Path, options: TableOptions) -> Iterator[Table]:
    """Yield the rows of a delimited text file, as tables of a few megabytes each."""
    dialect = sniff(path, options)
    text, names, notes = dialect.text, dialect.names, dialect.notes

    def table(lines: Host, columns: list[Any]) -> Table:
        found = Table.of(str(path), zip(names, columns, strict=True), lines, options)
        verbatim = {} if dialect.padded else found.verbatim
        return replace(found, decimal=dialect.decimal, notes=notes, verbatim=verbatim)

    count = 0
    blank: list[int] = []
    with text.opened() as stream:
        for lines, columns, empty in _batches(text, stream, len(names)):
            count += len(lines)
            blank += empty
            if len(lines):
                yield table(lines, columns)
    if not count:
        yield table(np.zeros(0, int), [pa.array([], pa.string())] * len(names))
    if blank:
        notes.remark(f"skipped {len(blank):,} rows of empty cells, from line {blank[0]}")


def _batches(text: TextFile, stream: IO[str], width: int) -> Iterator[_Batch]:
    """Split `stream` into chunks of whole lines, and parse each by Arrow or else by Python."""
    start = text.first_line
    rest = text.lines(stream)
    while chunk := stream.read(_BATCH_CHARACTERS) + next(rest, ""):
        if columns := _by_arrow(chunk, text.delimiter, width):
            batch = _without_empty_rows(chunk, start + np.arange(len(columns[0])), columns)
            start += len(columns[0])
        else:
            batch, start = _by_python(text, chunk, rest, start, width)
        yield batch


def _by_python(
    text: TextFile, chunk: str, rest: Iterator[str], start: int, width: int
) -> tuple[_Batch, int]:
    """Parse a chunk that begins at the line `start`, and return its rows and the next line.

    If its last row runs on, the lines that complete it are taken from the `rest` of the file.
    """
    own = io.StringIO(chunk, newline="")
    records, blank = [], []
    end = start
    for line, cells, following in text.parse(chain(text.lines(own), rest), start):
        end = following
        if any(map(str.strip, cells)):
            records.append(_checked((line, cells), text.path, width))
        elif cells or width == 1:  # in a table of one column, a blank line is a row too
            blank.append(line)
        if own.tell() == len(chunk):
            break
    by_column = zip(*(cells for _, cells in records), strict=True)
    lines = np.array([line for line, _ in records], int)
    return _Batch(lines, [pa.array(column, pa.string()) for column in by_column], blank), end


def _by_arrow(chunk: str, delimiter: str, width: int) -> list[Any] | None:
    """Split a chunk into columns, or return None unless each line is `width` regular cells."""
    # Arrow would drop a byte-order mark from the first row, but keep those of the others.
    if delimiter == " " or not delimiter.isascii() or chunk.startswith("\ufeff"):
        return None
    mark = f"\\x{ord(delimiter):02x}"
    regular = rf'^(?:(?:"(?:[^"\r\n]|"")*"|[^"{mark}\r\n]*)(?:{mark}|\r\n?|\n|$))*$'
    if '"' in chunk and not pc.match_substring_regex(pa.scalar(chunk), regular).as_py():
        return None
    names = list(map(str, range(width)))
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(chunk.encode()),
            pa.csv.ReadOptions(column_names=names),
            pa.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.combine_chunks() for column in table.columns]
    longest = max(pc.max(pc.binary_length(column)).as_py() or 0 for column in columns)
    return columns if longest <= csv.field_size_limit() else None


def _without_empty_rows(chunk: str, lines: Host, columns: list[Any]) -> _Batch:
    """Drop the rows whose cells are all empty. Those that were not mere blank lines are listed."""
    empty = np.ones(len(lines), bool)
    for column in columns:
        empty &= np.asarray(pc.equal(pc.binary_length(trimmed(column)), 0))
        if not empty.any():
            return _Batch(lines, columns, [])
    raw = re.split(r"\r\n?|\n", chunk)
    noted = [int(lines[j]) for j in np.flatnonzero(empty) if raw[j] or len(columns) == 1]
    return _Batch(lines[~empty], [column.filter(~empty) for column in columns], noted)


def _checked(record: Record, path: Path, width: int) -> Record:
    """Check that a row has `width` cells, and drop any empty ones beyond them."""
    line, cells = record
    if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
        raise InvalidValueError(
            f"{path}, line {line} has {len(cells)} cells, but the table has {width} columns:"
            f" {' '.join(cells)[:60]!r}. Correct or remove that line, or check --delimiter and"
            " --names."
        )
    return line, cells[:width]
