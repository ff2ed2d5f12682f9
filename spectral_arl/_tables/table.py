"""Columns of cells, and their conversion to numbers or text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spectral_arl_backends import Host

from .._input.columns import Frame, frame_columns, listing, same_numbers, spelling_key
from .notation import (
    DATE,
    IDENTIFIER,
    MISSING_LABELS,
    MISSING_NUMBERS,
    NEARLY_A_NUMBER,
    WHICH_MARK,
    number_pattern,
    thousands_marks,
)

UNKNOWN_MARK = ""
"""A `decimal` that the first rows did not show, in a file that may well separate thousands."""


@dataclass(frozen=True)
class Table:
    """Arrow columns of text or of numbers. `lines` has each row's place in the file.

    `notes` collects, for the user, whatever was done to the file beyond reading it. `joined` maps
    each column that came from a second file to that file's table, without its columns. `lengths`
    maps each entry of an embedding to that one's length. `categorical` is as the file's types say.
    """

    source: str
    columns: dict[str, Any]
    lines: Host
    unit: str = "line"
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)
    joined: dict[str, "Table"] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    categorical: set[str] = field(default_factory=set)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        """The column `name`, as the file spells it."""
        if name in self.columns:
            return name
        alike = [n for n in self.columns if spelling_key(n) == spelling_key(name)]
        if len(alike) == 1:
            return alike[0]
        close = get_close_matches(name, self.names, 1)
        raise ValueError(
            f"{self.source} has no column {name!r}. "
            + (f"Did you mean {close[0]!r}? " if close else "")
            + (f"Quote a name with a comma: '\"{close[0]}\"'. " if "," in "".join(close) else "")
            + f"Its columns are {listing(self.names, 20)}."
        )

    def select(self, rows: Host) -> "Table":
        columns = {name: column.filter(rows) for name, column in self.columns.items()}
        joined = {name: home.select(rows) for name, home in self.joined.items()}
        return replace(self, columns=columns, lines=self.lines[rows], joined=joined)

    def join(self, other: "Table", prefix: str) -> "Table":
        """Add the columns of `other`, row for row. A name that both have gets the `prefix`."""
        if len(other) != len(self):
            raise ValueError(
                f"{other.source} has {len(other):,} rows, but {self.source} has {len(self):,}."
            )
        for name in set(self.names) & set(other.names):
            mine, theirs = (_host(table.cells(name)) for table in (self, other))
            if (differ := mine != theirs).any() and (
                IDENTIFIER.fullmatch(name) or np.array_equal(np.sort(mine), np.sort(theirs))
            ):
                row = int(differ.argmax())
                cause = f"but {self.source} has {mine[row]!r}. Put both files in the same order."
                raise other.problem(name, row, cause)
        renamed = {name: prefix * (name in self.columns) + name for name in other.names}
        columns = {renamed[name]: column for name, column in other.columns.items()}
        return replace(
            self,
            columns=self.columns | columns,
            notes=self.notes + [f"{other.source}: {note}" for note in other.notes],
            joined=dict.fromkeys(columns, replace(other, columns={})),
            lengths=self.lengths | {renamed[name]: n for name, n in other.lengths.items()},
            categorical=self.categorical | {renamed[name] for name in other.categorical},
        )

    def frame(self, values: dict[str, Any]) -> Frame:
        """X, from the `values` that some of these columns were read as."""
        columns = frame_columns(pa.table(values)) or []
        return Frame([replace(c, length=self.lengths.get(str(c.key), 0)) for c in columns])

    def _home(self, name: str) -> "Table":
        return self.joined.get(self.find(name), self)

    def problem(self, name: str, row: int, cause: str) -> ValueError:
        value = self.columns[self.find(name)][row].as_py()
        shown = "an empty cell" if value in ("", None) else repr(value)
        home = self._home(name)
        where = f"{home.source}, {home.unit} {home.lines[row]}"
        return ValueError(f"{where}: column {name!r} has {shown}, {cause}")

    def is_text(self, name: str) -> bool:
        return bool(pa.types.is_string(self.columns[self.find(name)].type))

    def cells(self, name: str) -> Any:
        """The column as Arrow text."""
        return pc.fill_null(pc.cast(self.columns[self.find(name)], pa.string()), "")

    def missing(self, name: str, numeric: bool) -> Host:
        """Which rows are empty, or hold a mark such as ? or NA."""
        if not self.is_text(name):
            return _host(pc.is_null(self.columns[self.find(name)], nan_is_null=True))
        marks = pa.array(sorted(MISSING_NUMBERS if numeric else MISSING_LABELS))
        return _host(pc.is_in(pc.ascii_lower(self.cells(name)), marks))

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, though some of its cells may be wrong."""
        if name in self.categorical or not self.is_text(name):
            return name not in self.categorical
        sample = replace(self, columns={name: self.cells(name)[:: max(1, len(self) // 2000)]})
        cells = sample.cells(name).filter(~sample.missing(name, True)).to_pylist()
        if cells and all(re.fullmatch(f"[0-9]{{{len(cells[0])}}}", cell) for cell in cells):
            return not any(cell.startswith("0") and cell != "0" for cell in cells)  # postcodes
        pattern = re.compile(number_pattern(self._home(name).decimal))
        like = [bool(pattern.match(c) or NEARLY_A_NUMBER.match(c) or DATE.match(c)) for c in cells]
        return bool(like) and 2 * sum(like) >= len(like)

    def numbers(self, name: str, dtype: str | None = "float64", choose: bool = False) -> Host:
        """The column, all finite. With no `dtype`, a float32 column stays float32.

        `choose` says that the user can still choose to read it in another way.
        """
        column = self.columns[self.find(name)]
        if (missing := self.missing(name, True)).any():
            cause = f"a missing value ({missing.sum():,} found). Fill it in, or remove such rows."
            raise self.problem(name, int(missing.argmax()), cause)
        values = _host(self._parsed(name, choose) if self.is_text(name) else column)
        values = values.astype(dtype or ("float32" if values.dtype == "float32" else "float64"))
        if not (finite := np.isfinite(values)).all():
            raise self.problem(name, int(finite.argmin()), "which is not finite. Correct it.")
        return values

    def _parsed(self, name: str, choose: bool) -> Any:
        column, decimal = self.cells(name), self._home(name).decimal
        lower = pc.ascii_lower(column)
        for word, digit in (("true", "1"), ("false", "0")):
            column = pc.if_else(pc.equal(lower, word), digit, column)
        if not (parses := _matches(column, number_pattern(decimal))).all():
            row = int(parses.argmin())
            raise self.problem(name, row, _why_not_a_number(column[row].as_py(), choose))
        if decimal == UNKNOWN_MARK:
            marked = _matches(column, r"\.")
            if marked.any() and _matches(column, number_pattern(","))[marked].all():
                raise self.problem(name, int(marked.argmax()), f"which {WHICH_MARK}")
        if decimal:
            column = pc.replace_substring_regex(column, f"[{thousands_marks(decimal)}]", "")
        column = pc.replace_substring(pc.replace_substring(column, ",", "."), "\u2212", "-")
        return pc.cast(column, pa.float64())

    def require_labels(self, name: str, known: Sequence[str] = ()) -> None:
        """Refuse a missing label, unless its mark is among the `known` classes."""
        declared = _host(pc.is_in(self.cells(name), pa.array(known, pa.string())))
        if (missing := self.missing(name, False) & ~declared).any():
            cause = f"a missing label ({missing.sum():,} found). Fill it in, or remove such rows."
            raise self.problem(name, int(missing.argmax()), cause)

    def counts(self, name: str) -> Counter[str]:
        values, counts = pc.value_counts(self.cells(name)).flatten()
        return Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))

    def respelled(self, name: str, known: Sequence[str] | None = None) -> Any:
        """The column with one spelling for each label: that in `known`, or else the commonest."""
        counts = self.counts(name)
        usual = sorted(counts, key=lambda label: (-counts[label], label))
        spellings = {spelling_key(label): label for label in reversed([*(known or ()), *usual])}
        exact = set(known or ())
        new = {old: old if old in exact else spellings[spelling_key(old)] for old in counts}
        new |= same_numbers((old for old in counts if new[old] not in exact), exact)
        for old in [old for old in usual if new[old] != old][:10]:
            if (note := f"{name}: read {old!r} as {new[old]!r}") not in self.notes:
                self.notes.append(note)
        positions = pc.index_in(self.cells(name), pa.array(list(new), pa.string()))
        return pa.array(list(new.values()), pa.string()).take(positions)


def _host(column: Any) -> Host:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def strings(column: Any) -> Host:
    return np.asarray(_host(column), dtype=str)


def _matches(column: Any, pattern: str) -> Host:
    return _host(pc.match_substring_regex(column, pattern))


def _why_not_a_number(cell: str, choose: bool) -> str:
    if DATE.match(cell):
        other = ", or leave the column out with --ignore" * choose
        return f"which is a date. Turn dates into numbers{other}."
    other = ", or read the column as classes with --categorical" * choose
    return (
        "where a plain number is needed. Correct it (no units, currency or brackets), or check"
        f" --decimal{other}."
    )
