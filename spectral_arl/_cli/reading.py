"""A file's columns in their roles, and the report of how each was read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, all_or_faults
from .._data.classes import is_whole
from .._data.column import Column
from .._data.labels import Classes, Numeric
from .._data.people import People
from .._data.rows import Rows
from .._data.values import listing
from .._data.whole_numbers import classes_or_number
from .._input.tables import judged
from .._tables.columns.category import classes_described
from .._tables.labels import label_texts, label_values, missing_rows
from .._tables.layout import Frame, label_of
from .printing import ColumnReport

if TYPE_CHECKING:
    from .._tables.sources.table import Table

LabelColumns = dict[str, Classes | Numeric]


@dataclass
class Reading:
    """A `table` with the user's flags about its columns, from which they are read in their roles.

    `report` gains a line for each column that is read, to say how.
    """

    table: "Table"
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    keep_spelling: bool = False
    nonlinear: Sequence[str] = ()
    report: list[ColumnReport] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.categorical = [self.table.find(name) for name in self.categorical]
        self.nonlinear = [self.table.find(name) for name in self.nonlinear]
        self.numeric = [*map(self.table.find, self.numeric), *self.nonlinear]
        if both := set(self.categorical) & set(self.numeric):
            raise InvalidValueError(f"{listing(both)} cannot be both --categorical and --numeric.")

    def column(self, name: str, is_chosen: bool = False) -> Column:
        """A column with any type that the user declared. If it `is_chosen`, it is not left out."""
        if name in self.numeric:
            return self.table.column(name, "numbers")
        if name in self.categorical:
            return self.table.column(name, "categories")
        return self.table.column(name, "feature" if is_chosen else "")

    def frame(self, names: Sequence[str], are_chosen: bool) -> Frame:
        """The columns `names` as features for a new model. `are_chosen` if the user named them."""
        if not names:
            raise InvalidValueError(
                f"No column of {self.table.source} is left to use as a feature."
            )
        columns = all_or_faults(partial(self.column, name, are_chosen) for name in names)
        return Frame(columns, notes=self.table.notes, keep_spelling=self.keep_spelling)

    def other_columns(self, used: Collection[str]) -> list[Column]:
        """The readable columns other than those `used`, among which one may identify people."""
        names = [name for name in self.table.names if name not in (*used, *self.table.faults)]
        return [self.table.column(name) for name in names]

    def drop_missing(self, features: Sequence[str], labels: Sequence[str]) -> None:
        """Remove the rows that lack a label, or a number or date among the `features`."""
        table = self.table
        missing = np.zeros(len(table), dtype=bool)
        for name in (*features, *labels):
            missing |= missing_rows(self.column(name), name in labels)
        if missing.all():
            raise InvalidValueError(
                f"Every row of {table.source} has a missing value. Try --ignore."
            )
        table.notes.remark(f"dropped {missing.sum():,} of {len(table):,} rows with missing values")
        self.table = table.select(~missing)

    def describe(self, frame: Frame, rows: Any, role: str, people: People | None = None) -> None:
        """Report how the columns of `frame` became the `rows`, or why they were left out."""
        self.describe_people(people)
        read = {
            f.name: (f, values) for f, values in zip(rows.layout.fields, rows.encoded, strict=True)
        }
        for column in frame.columns:
            if (name := str(column.key)) in read:
                field, values = read[name]
                self._record(name, role, field.description(column, values))
            elif not people or name != people.key:
                reason = self.table.notes.left_out.get(label_of(column, ""), "it names the groups")
                self._record(name, "left out", reason)

    def describe_people(self, people: People | None) -> None:
        """Report the column, if any, that was found to identify people, and so is the groups."""
        if people:
            how = f"{people.count:,} distinct values, each of rows that are alike (see --groups)"
            self._record(people.key, "groups", how)

    def values(self, names: Sequence[str]) -> dict[str, Host]:
        """Read label columns as numbers or text. `labels` then decides which are classes."""

        def read(name: str) -> Host:
            return label_values(self.column(name), self.table.notes, self.keep_spelling)

        return dict(zip(names, all_or_faults(partial(read, name) for name in names), strict=True))

    def labels(
        self, values: dict[str, Host], role: str, X: Rows | None = None, groups: Host | None = None
    ) -> LabelColumns:
        """Wrap each column of `values` as classes or as a number, and report it in this `role`.

        Whole numbers could be either. X, with any `groups` of its rows, helps to decide if it is
        given.
        """
        return {name: self._label(name, own, role, X, groups) for name, own in values.items()}

    def _label(
        self, name: str, values: Host, role: str, X: Rows | None, groups: Host | None
    ) -> Classes | Numeric:
        """Wrap and report one column, as `labels` describes."""
        if values.dtype.kind != "f":
            return self._as_classes(name, values, role)
        if name in self.numeric or not is_whole(values):
            is_curved = name in self.nonlinear
            self._record(name, role, "numbers, and curves of them" if is_curved else "numbers")
            return Numeric(values, nonlinear=is_curved)

        if X is None:
            found = classes_or_number(values, None, sensitive=role == "sensitive")
        else:
            found = judged(values, X, groups)
        if not found.classes:
            flags = "for classes: --categorical"
            if role == "sensitive" and X is not None:
                flags += "; to hide curves of it too: --nonlinear"
            self._record(name, role, f"{found.conclusion} ({flags})")
            return Numeric(values)
        codes = values.astype("int64")
        hint = found.conclusion.removeprefix("classes")
        if len(np.unique(codes)) > 2:
            hint += " (for numbers: --numeric)"
        return self._as_classes(name, codes, role, hint)

    def _as_classes(self, name: str, values: Host, role: str, hint: str = "") -> Classes:
        """Wrap a column as classes, and report their sizes, followed by any `hint`."""
        classes, sizes = np.unique(values, return_counts=True)
        self._record(name, role, classes_described(classes.tolist(), sizes) + hint)
        return Classes(values)

    def _record(self, name: str, role: str, read_as: str) -> None:
        self.report.append(ColumnReport(name, role, read_as))

    def groups(self, name: str) -> Host:
        """Number each row's group, from identifiers that are compared exactly as written."""
        cells = label_texts(self.table.column(name, "categories"))
        self._record(name, "groups", f"{len(cells.texts):,} distinct values")
        return cells.distinct[1].astype("int64")
