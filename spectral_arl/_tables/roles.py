"""From a table's columns to the X, Y and S of a new fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from spectral_arl_backends import Host

from .._errors import all_or_faults
from .._input.amounts import Notation, is_fraction
from .._input.classes import like_an_identifier
from .._input.columns import FRAME_INDEX, IDENTIFIER, Column, Frame, listing
from .._input.copies import TableContents
from .._input.labels import Classes, Numeric
from .._input.spelling import MISSING_LABELS, missing_labels
from .._input.units import Units
from .._input.whole_numbers import Interpretation, by_count
from .table import DROP_ROWS, Table, category_column, strings

Interpreter = Callable[[Host], Interpretation]


@dataclass
class Reading:
    """Decides what each column is, and keeps a `report` of (column, role, how it was read).

    If `fitting` marks some rows, only those decide, and the others are read as new rows would be.
    """

    table: Table
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    keep_spelling: bool = False
    nonlinear: Sequence[str] = ()
    report: list[tuple[str, str, str]] = field(default_factory=list)
    fitting: Host | None = None

    def __post_init__(self) -> None:
        self.categorical = [self.table.find(name) for name in self.categorical]
        self.nonlinear = [self.table.find(name) for name in self.nonlinear]
        self.numeric = [*map(self.table.find, self.numeric), *self.nonlinear]
        if both := set(self.categorical) & set(self.numeric):
            raise ValueError(f"{listing(both)} cannot be both --categorical and --numeric.")
        self._seen = self.table if self.fitting is None else self.table.select(self.fitting)

    def is_numeric(self, name: str) -> bool:
        declared = name in self.numeric or name in self.categorical
        return name in self.numeric if declared else self._seen.holds_numbers(name)

    def _holds_times(self, name: str) -> bool:
        return name not in self.categorical and self._seen.holds_times(name)

    def drop_missing(self, features: Sequence[str], labels: Sequence[str]) -> None:
        """Remove rows without a label, or a number in `features`. Missing text is a category."""
        table = self.table
        missing = np.zeros(len(table), dtype=bool)
        for name in (*features, *labels):
            numeric = self.is_numeric(name) or (name not in labels and self._holds_times(name))
            if numeric or name in labels:
                missing |= table.missing(name, numeric)
        if missing.all():
            raise ValueError(f"Every row of {table.source} has a missing value. Try --ignore.")
        table.notes.append(f"dropped {missing.sum():,} of {len(table):,} rows with missing values")
        self.table = self._seen = table.select(~missing)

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
        table, named = self._seen, bool(IDENTIFIER.fullmatch(name))
        if name in table.repeated:  # which is refused with the other faults
            return ""
        if table.missing(name, True).all():
            return "has no values"
        if name in self.categorical or name in self.numeric:
            return ""
        if FRAME_INDEX.fullmatch(name) and not any(map(is_fraction, table.counts(name))):
            return "a data frame's index"
        if not named and (table.holds_numbers(name) or table.holds_times(name)):
            return ""
        distinct = len(table.counts(name))
        if (named and distinct == len(table)) or like_an_identifier(distinct, len(table)):
            return f"{distinct:,} distinct values, like an identifier"
        return ""

    def features(self, names: Sequence[str], role: str = "feature", fills: bool = True) -> Frame:
        """With `fills`, a missing number is NaN, for the model to fill."""
        jobs = (partial(self._feature, name, role, fills) for name in names)
        return self.table.frame(all_or_faults(jobs))

    def _feature(self, name: str, role: str, fills: bool) -> Column:
        table, seen = self.table, self._seen
        fillable = fills and name not in table.lengths
        gaps = "" if fillable else DROP_ROWS
        if self._holds_times(name):
            column = seen.days(name, choose=True, gaps=gaps)
            order = column.date_order or ""
            if seen is not table:
                column = replace(table.days(name, order, True, gaps), date_order=order)
            how = "dates" + {"dmy": ", day first", "mdy": ", month first", "": ""}[order]
        elif not self.is_numeric(name):
            cells = self._categories(name, fills)
            classes = (cells if self.fitting is None else cells.filter(self.fitting)).unique()
            how = self._describe(name, classes.drop_null().to_pylist())
            self.report.append(
                (name, role, how + f"; {cells.null_count:,} missing" * bool(cells.null_count))
            )
            return category_column(name, cells)
        else:
            words = seen.words(name) if fillable else ()
            column = (
                seen.feature(name, Notation(words=words), True, gaps)
                if fills
                else table.exact_numbers(name)
            )
            if fills and seen is not table:
                learned = column.notation
                column = replace(
                    table.feature(name, learned, True, gaps, new_words=fillable), notation=learned
                )
            how = "durations, in days" if name in table.per_day else "numbers"
        empty = np.isnan(column.values)
        for k, word in enumerate(column.notation.words):
            how += f"; {np.sum(column.words == k):,} rows of {word!r} get an indicator"
            empty &= column.words != k
        self.report.append((name, role, how + f"; {empty.sum():,} missing" * bool(empty.any())))
        return column

    def labels(
        self, names: Sequence[str], role: str, interpret: Interpreter | None = None
    ) -> dict[str, Classes | Numeric]:
        jobs = (partial(self.label, name, role, interpret) for name in names)
        return dict(zip(names, all_or_faults(jobs), strict=True))

    def label(
        self, name: str, role: str, interpret: Interpreter | None = None
    ) -> Classes | Numeric:
        """`interpret` decides what whole numbers are. Without one, classes are preferred."""
        if self.is_numeric(name):
            values = self.table.numbers(name, choose=True)
            if name in self.numeric or not np.array_equal(values, np.round(values)):
                nonlinear = name in self.nonlinear
                self.report.append((name, role, "numbers" + ", and curves of them" * nonlinear))
                return Numeric(values, nonlinear=nonlinear)
            found = interpret(values) if interpret else by_count(values, role == "sensitive")
            because = f", as {found.reason}" * bool(found.reason)
            if not found.classes:
                flags = "for classes: --categorical"
                if role == "sensitive" and interpret:
                    flags += "; to hide curves of it too: --nonlinear"
                self.report.append((name, role, f"numbers{because} ({flags})"))
                return Numeric(values)
            values = values.astype("int64")
            hint = because + " (for numbers: --numeric)" * (len(np.unique(values)) > 2)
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

    def units(
        self, features: Sequence[str], labels: Sequence[str], S: Sequence[str], thorough: bool
    ) -> Units:
        """The copies among the rows, and any column, a feature or not, that names their people."""
        table = self.table
        names = [name for name in table.names if name not in (*labels, *S, *table.repeated)]
        columns = [table.uninterpreted(name) for name in names]
        codes = {name: self._label_values(name) for name in (*labels, *S)}
        compared = [column for column in columns if column.key in features] or columns
        units = Units.of_copies(TableContents(compared), list(codes.values()), thorough)
        units = units.with_people(columns, [codes[name] for name in S])
        if people := units.people:
            how = f"{people.count:,} distinct values, each of rows that are alike (see --groups)"
            self.report.append((people.key, "groups", how))
        return units

    def _label_values(self, name: str) -> Host:
        values: Host = self.table.uninterpreted(name).values
        if values.dtype == object:
            return np.asarray(self._labels(name).dictionary_encode().indices)
        return values

    def _labels(self, name: str) -> Any:
        return self.table.cells(name) if self.keep_spelling else self.table.respelled(name)

    def _categories(self, name: str, fills: bool) -> Any:
        """With `fills`, an empty cell is null."""
        cells = Reading(self._seen, keep_spelling=self.keep_spelling)._labels(name)
        if self.fitting is not None:
            known = [text for text in cells.unique().to_pylist() if text]
            return self.table.as_categories(name, known, missing_labels(known))
        return pc.if_else(pc.equal(cells, ""), None, cells) if fills else cells

    def _describe(self, name: str, classes: list[Any]) -> str:
        counts = self.table.counts(name)
        marks = {t: n for t, n in counts.items() if t.lower() in MISSING_LABELS and t in classes}
        gaps = "".join(f"; {n:,} rows of {t!r} are a class of their own" for t, n in marks.items())
        return f"{len(classes)} classes: {listing(sorted(classes), 4)}{gaps}"
