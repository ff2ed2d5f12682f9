"""A text file, plain or gzipped, as records of cells."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ..._core.errors import InvalidValueError

LONGEST_LINE = 2**24
Record = tuple[int, list[str]]  # a line number, and the cells that start on it

_DETECTED_BYTES = 2**22
_GZIP = b"\x1f\x8b"
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file for reading bytes, and unpack it on the way if it is gzipped."""
    with path.open("rb") as stream:
        try:
            yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidValueError(
                f"{path} is a damaged gzip file ({error}). Copy it again."
            ) from None


def encoding_of(path: Path, private: bool) -> str:
    """Detect the file's encoding. No row of a `private` file may decide, so only its mark does."""
    import chardet

    with open_bytes(path) as stream:
        start = stream.read(4 if private else _DETECTED_BYTES)
    names = _UNICODE if private else [*_UNICODE, "utf-16-le", "utf-16-be", "ascii", "cp1252"]
    otherwise = "utf-8" if private else "cp1252"
    found = chardet.detect(
        start, max_bytes=_DETECTED_BYTES, include_encodings=names, no_match_encoding=otherwise
    )
    # A file that starts as plain ASCII may go on in UTF-8, which refuses any other continuation.
    return "utf-8" if found["encoding"] in (None, "ascii") else str(found["encoding"])


@dataclass(frozen=True)
class TextFile:
    """A text file from `first_line` on. With `one_line_rows`, no cell may hold a line break."""

    path: Path
    encoding: str
    delimiter: str
    first_line: int = 1
    one_line_rows: bool = False

    @contextmanager
    def opened(self) -> Iterator[IO[str]]:
        """Open the file as text, at its `first_line`."""
        with (
            open_bytes(self.path) as raw,
            io.TextIOWrapper(raw, self.encoding, newline="") as stream,
        ):
            try:
                for _ in islice(self.lines(stream), self.first_line - 1):
                    pass
                yield stream
            except UnicodeError as error:
                message = f"{self.path} is not {self.encoding} text ({error}). Pass --encoding."
                raise InvalidValueError(message) from None

    def lines(self, stream: IO[str]) -> Iterator[str]:
        """Yield the lines of `stream`, and refuse one that is too long for a table."""
        for line in iter(lambda: stream.readline(LONGEST_LINE), ""):
            if len(line) == LONGEST_LINE:
                raise InvalidValueError(f"{self.path} has a line of over 16 MiB. Is it a table?")
            yield line

    def records(self) -> Iterator[Record]:
        """Yield the line number and the cells of each row that holds anything."""
        with self.opened() as stream:
            for line, cells, _ in self.parse(self.lines(stream), self.first_line):
                if any(map(str.strip, cells)):
                    yield line, cells

    def parse(self, lines: Iterable[str], start: int) -> Iterator[tuple[int, list[str], int]]:
        """Yield each row's line number, its cells, and the number of the line after it."""
        lines = lines if self.delimiter == " " else self._unpadded(lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = start
        try:
            for cells in reader:
                following = start + reader.line_num
                if self.one_line_rows and following > number + 1:
                    raise self._unclosed(number, f"a cell runs on to line {following - 1}")
                yield number, cells, following
                number = following
        except csv.Error as error:
            raise self._unclosed(number, str(error)) from None

    def _unpadded(self, lines: Iterable[str]) -> Iterator[str]:
        """Remove the spaces after closing quotation marks, which a strict reader refuses."""
        end = re.escape(self.delimiter)
        inner = '(?:[^"]|"")*+'
        cell = re.compile(f'(?P<closed> *"{inner}") *|(?P<open> *"{inner}\\Z)|[^{end}]+')
        inside = False  # a quoted cell that began on an earlier line
        for line in lines:
            if '"' in line:
                reopening = '"' if inside else ""
                whole = reopening + line
                matches = list(cell.finditer(whole))
                spaces = [(m.end("closed"), m.end()) for m in matches if m["closed"]]
                edges = [len(reopening), *chain(*spaces), len(whole)]
                line = "".join(whole[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
                inside = matches[-1]["open"] is not None
            yield line

    def _unclosed(self, line: int, symptom: str) -> ValueError:
        """Return the error for a row that cannot be parsed, most likely for an open quote."""
        other = (
            "remove the line breaks from its cells" if self.one_line_rows else "pass --delimiter"
        )
        return InvalidValueError(
            f"{self.path}, line {line}: {symptom}. Look there for a quotation mark that is not"
            f" closed, or {other}."
        )
