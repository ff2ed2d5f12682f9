"""From a table's columns to the X, Y and S of a new fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._input.columns import Frame, listing
from .._input.labels import FEW_CLASSES, Classes, Numeric
from .._input.rows import like_an_identifier
from .notation import FRAME_INDEX, IDENTIFIER, MISSING_LABELS, is_fraction
from .table import Table, strings

_MOST_CODES = 200  # distinct whole numbers that may still be the classes of a sensitive column


@dataclass
class Reading:
    """Decides what each column is, and keeps a `report` of (column, role, how it was read)."""

    table: Table
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    keep_spelling: bool = False
    report: list[tuple[str, str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.categorical = [self.table.find(name) for name in self.categorical]
        self.numeric = [self.table.find(name) for name in self.numeric]
        if both := set(self.categorical) & set(self.numeric):
            raise ValueError(f"{listing(both)} cannot be both --categorical and --numeric.")

    def is_numeric(self, name: str) -> bool:
        declared = name in self.numeric or name in self.categorical
        return name in self.numeric if declared else self.table.holds_numbers(name)

    def drop_missing(self, features: Sequence[str], labels: Sequence[str]) -> None:
        """Remove rows without a number or a label. In a text feature, missing is a category."""
        table = self.table
        missing = np.zeros(len(table), dtype=bool)
        for name in (*features, *labels):
            if (numeric := self.is_numeric(name)) or name in labels:
                missing |= table.missing(name, numeric)
        if missing.all():
            raise ValueError(f"Every row of {table.source} has a missing value. Try --ignore.")
        table.notes.append(f"dropped {missing.sum():,} of {len(table):,} rows with missing values")
        self.table = table.select(~missing)

    def usable(self, names: Sequence[str]) -> list[str]:
        """`names`, less the columns that are empty or that only identify a row."""
        kept = []
        for name in names:
            if reason := self._why_useless(name):
                self.report.append((name, "left out", reason))
            else:
                kept.append(name)
        if not kept:
            raise ValueError(f"No column of {self.table.source} is left to use as a feature.")
        return kept

    def _why_useless(self, name: str) -> str:
        table, named = self.table, bool(IDENTIFIER.fullmatch(name))
        if table.missing(name, True).all():
            return "has no values"
        if name in self.categorical or name in self.numeric:
            return ""
        if FRAME_INDEX.fullmatch(name) and not any(map(is_fraction, table.counts(name))):
            return "a data frame's index"
        if not named and table.holds_numbers(name):
            return ""
        distinct = len(table.counts(name))
        if (named and distinct == len(table)) or like_an_identifier(distinct, len(table)):
            return f"{distinct:,} distinct values, like an identifier"
        return ""

    def features(self, names: Sequence[str], role: str = "feature") -> Frame:
        columns: dict[str, Any] = {}
        for name in names:
            if self.is_numeric(name):
                columns[name], how = self.table.numbers(name, None, choose=True), "numbers"
            else:
                columns[name] = self._labels(name).dictionary_encode()
                how = self._describe(name, columns[name].dictionary.to_pylist())
            self.report.append((name, role, how))
        return self.table.frame(columns)

    def labels(self, names: Sequence[str], role: str) -> dict[str, Classes | Numeric]:
        return {name: self.label(name, role) for name in names}

    def label(self, name: str, role: str) -> Classes | Numeric:
        if self.is_numeric(name):
            values = self.table.numbers(name, choose=True)
            count = len(np.unique(values))
            # Hiding each value as a class hides the number too. The reverse would leak unseen.
            most = min(_MOST_CODES, len(values) // 2) if role == "sensitive" else 0
            whole = name not in self.numeric and np.array_equal(values, np.round(values))
            if not (whole and count <= max(FEW_CLASSES, most)):
                self.report.append(
                    (name, role, "numbers" + " (for classes: --categorical)" * whole)
                )
                return Numeric(values)
            values, hint = values.astype("int64"), " (for numbers: --numeric)" * (count > 2)
        else:
            if name not in self.categorical or "" in self.table.counts(name):
                self.table.require_labels(name)
            values, hint = strings(self._labels(name)), ""
            if name not in self.categorical and like_an_identifier(len(set(values)), len(values)):
                raise ValueError(
                    f"Column {name!r} has {len(set(values)):,} distinct texts, like an identifier."
                    " Choose another column, or insist with --categorical."
                )
        self.report.append((name, role, self._describe(name, np.unique(values).tolist()) + hint))
        return Classes(values)

    def groups(self, name: str) -> Host:
        """Identifiers, which are compared exactly as they are written."""
        self.table.require_labels(name)
        codes = self.table.cells(name).dictionary_encode()
        self.report.append((name, "groups", f"{len(codes.dictionary):,} distinct values"))
        return np.asarray(codes.indices)

    def _labels(self, name: str) -> Any:
        return self.table.cells(name) if self.keep_spelling else self.table.respelled(name)

    def _describe(self, name: str, classes: list[Any]) -> str:
        counts = self.table.counts(name)
        marks = {text: n for text, n in counts.items() if text.lower() in MISSING_LABELS}
        gaps = "".join(f"; {n:,} rows of {t!r} are a class of their own" for t, n in marks.items())
        return f"{len(classes)} classes: {listing(sorted(classes), 4)}{gaps}"
