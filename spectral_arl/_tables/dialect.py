"""Work out how a text table is written: encoding, separator, header and decimal mark."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from .notation import COMMA, POINT, spelling_key

MOST_COLUMNS = 20_000
LONGEST_LINE = 2**24
_SAMPLE_RECORDS = 1000
_DELIMITERS = ("\t", ";", "|", ",")  # on a tie, a comma is the likeliest to be part of a value
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
Record = tuple[int, list[str]]  # a line number, and the cells that start on it


@dataclass(frozen=True)
class TableOptions:
    """What the user has said of a file. None is worked out from the file."""

    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None


@dataclass(frozen=True)
class Dialect:
    """`first_line` is where the data may start. `decimal` is None if the file does not show it."""

    encoding: str
    delimiter: str
    decimal: str | None
    names: tuple[str, ...]
    first_line: int
    notes: tuple[str, ...]


def records(path: Path, encoding: str, delimiter: str, first_line: int = 1) -> Iterator[Record]:
    """The rows that hold anything, from `first_line` on."""
    padded = re.compile(f'" +(?={re.escape(delimiter)}|[\r\n]|$)')  # after a closing quote

    def lines() -> Iterator[str]:
        with path.open(encoding=encoding, newline="") as stream:
            for line in iter(lambda: stream.readline(LONGEST_LINE), ""):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{path} has a line of over 16 MiB. Is it a table?")
                yield padded.sub('"', line) if '" ' in line else line

    reader = csv.reader(
        islice(lines(), first_line - 1, None),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    number = first_line
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {number}: {error}. Look there for a quotation mark that is not closed."
        ) from None
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Pass --encoding.") from None


def sniff(path: Path, options: TableOptions) -> Dialect:
    notes: list[str] = []
    encoding, start = options.encoding or _encoding(path, notes), 1 + (options.skip_rows or 0)
    if codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"
    delimiter = options.delimiter or _delimiter(path, encoding, start)
    sample = [
        (n, [c.strip() for c in cells]) for n, cells in _sample(path, encoding, delimiter, start)
    ]
    if not sample:
        raise ValueError(f"{path} is empty. Check that it was exported whole.")
    width = len(options.names) if options.names else _width(sample)
    if width > MOST_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns; the most that are read is {MOST_COLUMNS:,}."
        )
    titles = 0 if options.skip_rows is not None else _count_titles(sample, width, options)
    notes += [
        f"skipped line {n}, above the table: {' '.join(c).strip()[:60]!r}"
        for n, c in sample[:titles]
    ]
    (line, header), *body = sample[titles:]
    names = options.names
    if names is None:
        names = _names(path, line, header[:width], body, options.skip_rows is None)
    elif list(map(spelling_key, header[:width])) != list(map(spelling_key, names)):
        body = sample[titles:]
    if not body:
        raise ValueError(f"{path} has a header but no rows. Check that it was exported whole.")
    decimal = options.decimal or _decimal(path, body, delimiter)
    if decimal == ",":
        notes.append("read numbers with a decimal comma")
    return Dialect(encoding, delimiter, decimal, names, body[0][0], tuple(notes))


def _encoding(path: Path, notes: list[str]) -> str:
    with path.open("rb") as stream:
        start = stream.read(4096)
        for mark, name in _MARKS:
            if start.startswith(mark):
                return name
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) > len(start) / 8 > min(even, odd):
            return "utf-16-be" if even > odd else "utf-16-le"
        stream.seek(0)
        with suppress(UnicodeError):
            for _ in codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8"):
                pass
            return "utf-8"
    notes.append("not UTF-8, so read as Windows-1252; if letters look wrong, pass --encoding")
    return "cp1252"


def _sample(path: Path, encoding: str, delimiter: str, start: int) -> list[Record]:
    sample, cells = [], 0
    for record in islice(records(path, encoding, delimiter, start), _SAMPLE_RECORDS):
        sample.append(record)
        if (cells := cells + len(record[1])) > 200_000:
            break
    return sample


def _delimiter(path: Path, encoding: str, start: int) -> str:
    """The one that most often gives the same number of cells."""

    def regularity(delimiter: str) -> int:
        counts: Counter[int] = Counter()
        with suppress(ValueError):  # if this is the separator, the error comes up again
            for _, cells in islice(records(path, encoding, delimiter, start), 50):
                counts[len(cells)] += 1
        return max((rows for width, rows in counts.items() if width > 1), default=0)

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


def _is_number(cell: str) -> bool:
    return bool(POINT.match(cell) or COMMA.match(cell))


def _names(
    path: Path, line: int, header: list[str], body: list[Record], doubt: bool
) -> tuple[str, ...]:
    names = [header[0] or "index", *header[1:]]
    fix = (
        "If the file has no header, name its columns with --names. If the header is elsewhere, or"
        " is that line, say how many lines come before it with --skip-rows."
    )
    if "" in names:
        raise ValueError(f"{path}, line {line}: column {names.index('') + 1} has no name. {fix}")
    columns = [[cells[j] for _, cells in body if j < len(cells)] for j in range(len(names))]
    numeric = [n for n, c in zip(names, columns, strict=True) if c and _is_number(c[0])]
    counted = numeric[:3] in (["0", "1", "2"][: len(numeric)], ["1", "2", "3"])
    like_data = not counted and all(map(_is_number, numeric))
    if not numeric:
        like_data = sum(n in c for n, c in zip(names, columns, strict=True)) > len(names) / 2
    if doubt and like_data:
        shown = ", ".join(names[:4])
        raise ValueError(f"{path}, line {line} ({shown}, ...) looks like data, not names. {fix}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{path}, line {line}: two columns are named {repeated[0]!r}. {fix}")
    return tuple(names)


def _decimal(path: Path, body: list[Record], delimiter: str) -> str | None:
    """The mark of most of the numbers that can be read in only one way."""
    votes: Counter[str] = Counter()
    doubtful = None
    for line, cells in body:
        for cell in cells:
            if "." in cell or "," in cell:
                point, comma = bool(POINT.match(cell)), bool(COMMA.match(cell))
                if point != comma:
                    votes["." if point else ","] += 1
                elif point and ("," in cell or delimiter == ";"):
                    doubtful = doubtful or (line, cell)
    if votes:
        return votes.most_common(1)[0][0]
    if doubtful:
        raise ValueError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} may hold a decimal mark or a separator of"
            " thousands. Say which the decimal mark is: --decimal . or --decimal ,"
        )
    return None
