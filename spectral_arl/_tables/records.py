"""The rows of a text table, as lists of cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

LONGEST_LINE = 2**24
Record = tuple[int, list[str]]  # a line number, and the cells that start on it


@dataclass(frozen=True)
class Text:
    """A file from `first_line` on. With `one_line_rows`, no cell may hold a line break."""

    path: Path
    encoding: str
    delimiter: str
    first_line: int = 1
    one_line_rows: bool = False

    def records(self, empty: list[Record] | None = None) -> Iterator[Record]:
        """The rows that hold anything. The others are added to `empty`."""
        lines, number = islice(self._lines(), self.first_line - 1, None), self.first_line
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                following = self.first_line + reader.line_num
                if self.one_line_rows and following > number + 1:
                    raise self._unclosed(number, f"a cell runs on to line {following - 1}")
                if any(map(str.strip, cells)):
                    yield number, cells
                elif empty is not None:
                    empty.append((number, cells))
                number = following
        except csv.Error as error:
            raise self._unclosed(number, str(error)) from None
        except UnicodeError as error:
            message = f"{self.path} is not {self.encoding} text ({error}). Pass --encoding."
            raise ValueError(message) from None

    def _lines(self) -> Iterator[str]:
        padded = re.compile(f'" +(?={re.escape(self.delimiter)}|[\r\n]|$)')  # after a closing quote
        trim = self.delimiter != " "
        with self.path.open(encoding=self.encoding, newline="") as stream:
            for line in iter(lambda: stream.readline(LONGEST_LINE), ""):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{self.path} has a line of over 16 MiB. Is it a table?")
                yield padded.sub('"', line) if trim and '" ' in line else line

    def _unclosed(self, line: int, symptom: str) -> ValueError:
        other = (
            "remove the line breaks from its cells" if self.one_line_rows else "pass --delimiter"
        )
        return ValueError(
            f"{self.path}, line {line}: {symptom}. Look there for a quotation mark that is not"
            f" closed, or {other}."
        )
