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

from .._input.columns import listing
from .notation import (
    DATE,
    MISSING_LABELS,
    MISSING_NUMBERS,
    NEARLY_A_NUMBER,
    number_pattern,
    spelling_key,
    thousands_marks,
)


@dataclass(frozen=True)
class Table:
    """Arrow columns of text or of numbers. `lines` has each row's place in the file.

    `notes` collects, for the user, whatever was done to the file beyond reading it.
    """

    source: str
    columns: dict[str, Any]
    lines: Host
    unit: str = "line"
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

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
            + f"Its columns are {listing(self.names, 20)}."
        )

    def select(self, rows: Host) -> "Table":
        columns = {name: column.filter(rows) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def problem(self, name: str, row: int, cause: str) -> ValueError:
        value = self.columns[self.find(name)][row].as_py()
        shown = "an empty cell" if value in ("", None) else repr(value)
        where = f"{self.source}, {self.unit} {self.lines[row]}"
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

    def _parses(self, name: str) -> Host:
        return _host(pc.match_substring_regex(self.cells(name), number_pattern(self.decimal)))

    def holds_numbers(self, name: str) -> bool:
        """Whether the column is meant as numbers, though some of its cells may be wrong."""
        if not self.is_text(name):
            return True
        sample = replace(self, columns={name: self.cells(name)[:: max(1, len(self) // 2000)]})
        cells = sample.cells(name).filter(~sample.missing(name, True)).to_pylist()
        if cells and all(re.fullmatch(f"[0-9]{{{len(cells[0])}}}", cell) for cell in cells):
            return not any(cell.startswith("0") and cell != "0" for cell in cells)  # postcodes
        pattern = re.compile(number_pattern(self.decimal))
        like = [bool(pattern.match(c) or NEARLY_A_NUMBER.match(c) or DATE.match(c)) for c in cells]
        return bool(like) and 2 * sum(like) >= len(like)

    def numbers(self, name: str, dtype: str | None = "float64") -> Host:
        """The column, all finite. With no `dtype`, a float32 column stays float32."""
        column = self.columns[self.find(name)]
        if (missing := self.missing(name, True)).any():
            cause = f"a missing value ({missing.sum():,} found). Fill it in, or remove such rows."
            raise self.problem(name, int(missing.argmax()), cause)
        if self.is_text(name):
            if not (parses := self._parses(name)).all():
                row = int(parses.argmin())
                raise self.problem(name, row, _why_not_a_number(column[row].as_py()))
            if self.decimal:
                column = pc.replace_substring_regex(
                    column, f"[{thousands_marks(self.decimal)}]", ""
                )
            column = pc.replace_substring(pc.replace_substring(column, ",", "."), "\u2212", "-")
            column = pc.cast(column, pa.float64())
        values = _host(column)
        values = values.astype(dtype or ("float32" if values.dtype == "float32" else "float64"))
        if not (finite := np.isfinite(values)).all():
            raise self.problem(name, int(finite.argmin()), "which is not finite. Correct it.")
        return values

    def settled(self, name: str) -> Any:
        """The column, as numbers if that is what it holds, so that it no longer needs `decimal`."""
        if not (self.is_text(name) and self.holds_numbers(name)):
            return self.columns[name]
        present = ~self.missing(name, True)
        values = np.full(len(self), np.nan)
        values[present] = (
            replace(self, columns={name: self.columns[name]}).select(present).numbers(name)
        )
        return pa.array(values, from_pandas=True)

    def text(self, name: str) -> Host:
        """The column as labels, none of them missing."""
        if (missing := self.missing(name, False)).any():
            cause = f"a missing label ({missing.sum():,} found). Fill it in, or remove such rows."
            raise self.problem(name, int(missing.argmax()), cause)
        return np.asarray(_host(self.cells(name)), dtype=str)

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
        for old in [old for old in usual if new[old] != old][:10]:
            if (note := f"{name}: read {old!r} as {new[old]!r}") not in self.notes:
                self.notes.append(note)
        positions = pc.index_in(self.cells(name), pa.array(list(new), pa.string()))
        return pa.array(list(new.values()), pa.string()).take(positions)


def _host(column: Any) -> Host:
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _why_not_a_number(cell: str) -> str:
    if DATE.match(cell):
        return "which is a date. Turn dates into numbers, or leave the column out with --ignore."
    return (
        "where a plain number is needed. Correct it (no units, currency or brackets), check"
        " --decimal, or read the column as classes with --categorical."
    )
