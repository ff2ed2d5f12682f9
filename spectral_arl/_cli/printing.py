"""The output of the commands: text with its advice spelled as flags, or one JSON object."""

import argparse
import json
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.advice import Setting, spelled
from .._core.errors import escaped
from .._data.values import aligned

if TYPE_CHECKING:
    from .._tables.sources.table import Table


def in_flags(text: str) -> str:
    """`text`, with each setting that it carries spelled as the command line takes it."""
    return spelled(text, _flag)


def _flag(setting: Setting) -> str:
    """Spell one setting of a message for the command line, such as --max-leakage 0.1."""
    name, value = setting.name, setting.value
    if not name:  # from `python_only`
        return ""
    if name == "words":  # from `either`
        return str(value)
    if name == "command":
        return f"spectral-arl {value}"
    if name == "standardize":  # which is the default here
        return "Leave out --no-standardize"
    flag = f"--{name.replace('_', '-')}"
    if value is None:
        return flag
    if isinstance(value, float):
        return f"{flag} {value:g}"
    return f"{flag} {value}"


def notes_of(table: "Table") -> list[str]:
    """The notes on a file, with their advice in flags."""
    return list(map(in_flags, table.notes))


def as_lines(text: str) -> str:
    """Escape every character of `text` that a terminal would act on, except its line breaks."""
    return "\n".join(map(escaped, text.split("\n")))


class ColumnReport(NamedTuple):
    """One line of the report on a table: a column, its role, and how it was read."""

    name: str
    role: str
    read_as: str


class Printer:
    """A command's output: lines as they come or, with --json, one object at the end."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._json = args.json
        self._fields: dict[str, Any] = {}

    def add(self, text: object = None, **fields: Any) -> None:
        """Print any `text` now or, with --json, keep the `fields` for the final object."""
        self._fields |= fields
        if text is not None and not self._json:
            print(as_lines(str(text)), flush=True)

    def reading(self, table: "Table", report: Sequence[ColumnReport] = ()) -> None:
        """Print how the file was read. A long run of columns that were read alike gets one line."""
        rows = []
        for (role, read_as), run in groupby(report, key=lambda entry: (entry.role, entry.read_as)):
            names = [entry.name for entry in run]
            if len(names) > 20:
                names = [f"{names[0]} ... {names[-1]} ({len(names)} columns)"]
            rows += [(name, role, read_as) for name in names]
        lines = [f"Read {len(table):,} rows of {escaped(table.source)}", *aligned(rows)]
        notes = notes_of(table)
        self.add(
            "\n  ".join(lines + [f"Note: {note}" for note in notes]),
            rows=len(table),
            columns=[entry._asdict() for entry in report],
            notes=notes,
        )

    def finish(self) -> None:
        """Print the JSON object, if --json asked for one."""
        if self._json:
            print(json.dumps(self._fields, indent=2))
