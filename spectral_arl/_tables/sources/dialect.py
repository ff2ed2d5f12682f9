"""How a text file is written: its separator, header and decimal mark."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np

from ..._core.errors import InvalidValueError
from ..._data.values import listing
from ..notes import Notes
from ..text.amounts import DecimalHints, NumberText
from ..text.forms import is_fraction, is_number
from ..text.spelling import MISSING_NUMBERS, spelling_key
from .text_file import Record, TextFile, encoding_of

MOST_COLUMNS = 20_000
_SAMPLE_RECORDS = 1000
_SAMPLE_CELLS = 200_000
_DELIMITERS = ("\t", ";", "|", ",")  # on a tie, a comma is the likeliest to be part of a value


@dataclass(frozen=True)
class TableOptions:
    """What the user has said of a file. An option that is None is worked out from the file.

    In a `private` file only the first line is looked at for that. Otherwise one person's row could
    change how all the others are read, which no noise would cover. For the same reason a row is one
    line: an open quotation mark would swallow others. Such a file may have no rows.

    `stem` starts the names of an array's columns. `missing` are further words for a gap. The
    `categories` of a model that is already fitted show that a row called Total is a sample, and so
    does a column's being among those that the user has declared `categorical`.
    """

    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    date_order: str = ""
    private: bool = False
    stem: str = "x"
    sheet: str | None = None
    missing: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()
    categorical: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dialect:
    """How a text file is written, as far as its first lines show.

    `text` starts where the data may. `decimal` is what the file shows of its decimal mark. `padded`
    says that its first line has spaces beside the separators, which then mean nothing.
    """

    text: TextFile
    decimal: DecimalHints
    names: tuple[str, ...]
    notes: Notes
    padded: bool = False


def sniff(path: Path, options: TableOptions) -> Dialect:
    """Work out a text file's encoding, separator, header and decimal mark from its first rows."""
    notes = Notes()
    text = _text(path, options, notes)
    sample = first_records(text.records(), options)
    names, body = find_header(str(path), sample, options, notes)
    decimal = decimal_hints(body, options, notes, doubts_point=text.delimiter != ",")
    if options.private:
        text = replace(text, first_line=sample[0][0] + (not body))
        return Dialect(text, decimal, names, Notes())
    top = sample[max(0, len(sample) - len(body) - 1)][0]  # the header, if there is one
    padded = _is_padded(replace(text, first_line=top))
    return Dialect(replace(text, first_line=body[0][0]), decimal, names, notes, padded)


def _is_padded(text: TextFile) -> bool:
    """Whether the first line has a space beside a separator, outside quotation marks."""
    with text.opened() as stream:
        line = re.sub('"[^"]*"', '""', next(text.lines(stream)))
    return f" {text.delimiter}" in line or f"{text.delimiter} " in line


def _text(path: Path, options: TableOptions, notes: Notes) -> TextFile:
    """Find a file's encoding and separator, unless the user has given them."""
    encoding = codecs.lookup(options.encoding or encoding_of(path, options.private)).name
    if encoding == "cp1252" and not options.encoding:
        notes.remark("not UTF-8, so read as Windows-1252; if letters look wrong, pass --encoding")
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    text = TextFile(path, encoding, ",", 1 + (options.skip_rows or 0), options.private)
    rows = 1 if options.private else 50
    return replace(text, delimiter=options.delimiter or _delimiter(text, rows))


def find_header(
    path: str, sample: list[Record], options: TableOptions, notes: Notes
) -> tuple[tuple[str, ...], list[Record]]:
    """Return the columns' names, and the part of `sample` that is data. Refuse an empty table."""
    if not sample:
        raise InvalidValueError(f"{path} is empty. Check that it was exported whole.")
    names, body = _header(path, sample, options, notes)
    if not (body or options.private):
        raise InvalidValueError(
            f"{path} has a header but no rows. Check that it was exported whole."
        )
    return names, body


def _header(
    path: str, sample: list[Record], options: TableOptions, notes: Notes
) -> tuple[tuple[str, ...], list[Record]]:
    """Skip any titles, and take the names from the header or from the user. Return the rest too."""
    width = len(options.names) if options.names else _width(sample)
    if width > MOST_COLUMNS:
        raise InvalidValueError(
            f"{path} has {width:,} columns; the most that are read is {MOST_COLUMNS:,}."
        )
    guess = options.skip_rows is None and not options.private
    titles = _count_titles(sample, width, options) if guess else 0
    for number, cells in sample[:titles]:
        notes.remark(f"skipped line {number}, above the table: {' '.join(cells).strip()[:60]!r}")
    (line, header), *body = sample[titles:]
    if options.names is None:
        if len(header) == width - 1 and _are_row_names([cells[0] for _, cells in body]):
            notes.remark("the header has no name for the first column, as when R writes row names")
            header = ["", *header]
        return _names(path, line, header[:width], body, guess), body
    if list(map(spelling_key, header[:width])) == list(map(spelling_key, options.names)):
        return options.names, body
    if guess and _stands_apart(header, body):
        raise InvalidValueError(
            f"{path}, line {line} ({listing(header, 4)}) looks like a header. To replace it"
            " with --names, pass --skip-rows 1. If it is data, pass --skip-rows 0."
        )
    return options.names, sample[titles:]


def _are_row_names(cells: list[str]) -> bool:
    """Whether a column's cells are all different, and none is a fraction."""
    return len(set(cells)) == len(cells) and not any(map(is_fraction, cells))


def _stands_apart(first: list[str], body: list[Record]) -> bool:
    """Whether a row is all words that no other has, though some column only repeats a few."""
    columns = [set(column) for column in zip(*(cells for _, cells in body), strict=False)]
    pairs = zip(first, columns, strict=False)
    unique = not any(cell in column or is_number(cell) for cell, column in pairs)
    return unique and any(10 * len(column) <= len(body) for column in columns)


def first_records(records: Iterable[Record], options: TableOptions) -> list[Record]:
    """Take a sample of rows from the start of a file, with their cells trimmed."""
    sample, count = [], 0
    for line, cells in islice(records, 1 if options.private else _SAMPLE_RECORDS):
        sample.append((line, [cell.strip() for cell in cells]))
        count += len(cells)
        if count > _SAMPLE_CELLS:
            break
    return sample


def _delimiter(text: TextFile, rows: int) -> str:
    """Choose the separator that gives the most of the first `rows` the same number of cells."""

    def regularity(delimiter: str) -> int:
        counts: Counter[int] = Counter()
        with suppress(ValueError):  # if this is the separator, the error comes up again
            for _, cells in islice(replace(text, delimiter=delimiter).records(), rows):
                counts[len(cells)] += 1
        return max((count for width, count in counts.items() if width > 1), default=0)

    scores = {delimiter: regularity(delimiter) for delimiter in _DELIMITERS}
    best = max(_DELIMITERS, key=lambda delimiter: scores[delimiter])
    return best if scores[best] else ","


def _width(sample: list[Record]) -> int:
    """The usual number of cells, without a last few that are empty in every row."""
    counts = Counter(len(cells) for _, cells in sample)
    width = max(counts, key=lambda n: (counts[n], n))
    while width > 1 and not any(len(cells) >= width and cells[width - 1] for _, cells in sample):
        width -= 1
    return width


def _count_titles(sample: list[Record], width: int, options: TableOptions) -> int:
    """How many rows at the top are too empty to be a header or data."""

    def is_title(cells: list[str]) -> bool:
        filled = sum(map(bool, cells))
        if options.names:  # a sparse row of data must not pass for one
            return filled == 1 and len(cells) < width
        unnamed_index = len(cells) >= width and not cells[0] and filled == width - 1
        return filled < width and filled <= max(2, width / 2) and not unnamed_index

    return next((k for k, (_, cells) in enumerate(sample[:50]) if not is_title(cells)), 0)


def _names(
    path: str, line: int, header: list[str], body: list[Record], doubt: bool
) -> tuple[str, ...]:
    """Return the names in `header`. With `doubt`, refuse one that looks like a row of data."""
    columns = [[cells[j] for _, cells in body if j < len(cells)] for j in range(len(header))]
    names = [header[0] or "index", *header[1:]]
    for j, column in enumerate(columns):
        if column and not any(column) and not names[j]:
            names[j] = f"Unnamed: {j}"  # one that only parts others, as pandas names it
    fix = (
        "If the file has no header, name its columns with --names. If the header is elsewhere, or"
        " is that line, say how many lines come before it with --skip-rows."
    )
    if "" in names:
        raise InvalidValueError(
            f"{path}, line {line}: column {names.index('') + 1} has no name. Name it, or remove"
            f" what stands beside the table. {fix}"
        )
    numeric = [n for n, c in zip(names, columns, strict=True) if c and is_number(c[0])]
    counted = any(numeric == [str(k + j) for j in range(len(numeric))] for k in (0, 1))
    like_data = not counted and all(is_number(n) or n.lower() in MISSING_NUMBERS for n in numeric)
    if not numeric:
        like_data = sum(n in c for n, c in zip(names, columns, strict=True)) > len(names) / 2
    if doubt and like_data:
        shown = listing(names, 4)
        raise InvalidValueError(f"{path}, line {line} ({shown}) looks like data, not names. {fix}")
    return tuple(names)


def decimal_hints(
    body: list[Record], options: TableOptions, notes: Notes, doubts_point: bool = False
) -> DecimalHints:
    """Find the decimal mark of most of the numbers in `body` that can be read in only one way."""
    votes: Counter[str] = Counter()
    if not (options.decimal or options.private):
        for column in zip_longest(*(cells for _, cells in body), fillvalue=""):
            text = NumberText(column, np.ones(len(column), int))
            if text.kind != "categories":
                votes += text.decimal_votes
    shown = votes.most_common(1)[0][0] if votes else ""
    if "," in (shown, options.decimal):
        notes.remark("read numbers with a decimal comma")
    return DecimalHints(options.decimal or "", shown, doubts_point)
