"""A file's columns in their roles, and the report of how each was read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from spectral_arl_backends import Host

from .._data.classes import is_whole
from .._data.column import Column
from .._data.labels import Classes, Numeric
from .._data.people import People
from .._data.rows import Rows
from .._data.values import listing
from .._data.whole_numbers import classes_or_number
from .._errors import all_or_faults
from .._input.tables import judged
from .._tables.columns.category import classes_described
from .._tables.labels import label_texts, label_values, missing_rows
from .._tables.layout import Frame, label_of

if TYPE_CHECKING:
    from .._tables.sources.table import Table

LabelColumns = dict[str, Classes | Numeric]


@dataclass
class Reading:
    """A `table`, the user's flags about its columns, and a `report` of (column, role, how)."""

    table: "Table"
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    keep_spelling: bool = False
    nonlinear: Sequence[str] = ()
    report: list[tuple[str, str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.categorical = [self.table.find(name) for name in self.categorical]
        self.nonlinear = [self.table.find(name) for name in self.nonlinear]
        self.numeric = [*map(self.table.find, self.numeric), *self.nonlinear]
        if both := set(self.categorical) & set(self.numeric):
            raise ValueError(f"{listing(both)} cannot be both --categorical and --numeric.")

    def column(self, name: str, is_chosen: bool = False) -> Column:
        """A column, with what the user has declared. One that `is_chosen` is never left out."""
        if name in self.categorical or name in self.numeric:
            return self.table.column(name, "numbers" if name in self.numeric else "categories")
        return self.table.column(name, "feature" if is_chosen else "")

    def frame(self, names: Sequence[str], are_chosen: bool) -> Frame:
        """Some columns, as the table of a new model."""
        if not names:
            raise ValueError(f"No column of {self.table.source} is left to use as a feature.")
        columns = all_or_faults(partial(self.column, name, are_chosen) for name in names)
        return Frame(columns, notes=self.table.notes, keep_spelling=self.keep_spelling)

    def other_columns(self, used: Collection[str]) -> list[Column]:
        """The columns that have no use, among which one may name people."""
        names = [name for name in self.table.names if name not in (*used, *self.table.faults)]
        return [self.table.column(name) for name in names]

    def drop_missing(self, features: Sequence[str], labels: Sequence[str]) -> None:
        """Remove the rows that lack a label, or a number or date among the `features`."""
        table, missing = self.table, np.zeros(len(self.table), dtype=bool)
        for name in (*features, *labels):
            missing |= missing_rows(self.column(name), name in labels)
        if missing.all():
            raise ValueError(f"Every row of {table.source} has a missing value. Try --ignore.")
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
                self.report.append((name, role, field.description(column, values)))
            elif not people or name != people.key:
                reason = self.table.notes.left_out.get(label_of(column, ""), "it names the groups")
                self.report.append((name, "left out", reason))

    def describe_people(self, people: People | None) -> None:
        """Report a column that was taken as the groups."""
        if people:
            how = f"{people.count:,} distinct values, each of rows that are alike (see --groups)"
            self.report.append((people.key, "groups", how))

    def values(self, names: Sequence[str]) -> dict[str, Host]:
        """Columns of labels, as numbers or text, before whole numbers are taken for either."""

        def read(name: str) -> Host:
            return label_values(self.column(name), self.table.notes, self.keep_spelling)

        return dict(zip(names, all_or_faults(partial(read, name) for name in names), strict=True))

    def labels(
        self, values: dict[str, Host], role: str, X: Rows | None = None, groups: Host | None = None
    ) -> LabelColumns:
        """The `values` as classes or numbers. X, if it is given, decides about whole numbers."""
        return {name: self._label(name, own, role, X, groups) for name, own in values.items()}

    def _label(
        self, name: str, values: Host, role: str, X: Rows | None, groups: Host | None
    ) -> Classes | Numeric:
        hint = ""
        if values.dtype.kind == "f":
            if name in self.numeric or not is_whole(values):
                is_curved = name in self.nonlinear
                how = "numbers, and curves of them" if is_curved else "numbers"
                self.report.append((name, role, how))
                return Numeric(values, nonlinear=is_curved)
            if X is None:
                found = classes_or_number(values, None, sensitive=role == "sensitive")
            else:
                found = judged(values, X, groups)
            if not found.classes:
                flags = "for classes: --categorical"
                if role == "sensitive" and X is not None:
                    flags += "; to hide curves of it too: --nonlinear"
                self.report.append((name, role, f"{found.conclusion} ({flags})"))
                return Numeric(values)
            values, hint = values.astype("int64"), found.conclusion.removeprefix("classes")
            if len(np.unique(values)) > 2:
                hint += " (for numbers: --numeric)"
        classes, sizes = np.unique(values, return_counts=True)
        self.report.append((name, role, classes_described(classes.tolist(), sizes) + hint))
        return Classes(values)

    def groups(self, name: str) -> Host:
        """Each row's group. Its identifiers are compared exactly as they are written."""
        cells = label_texts(self.table.column(name, "categories"))
        self.report.append((name, "groups", f"{len(cells.texts):,} distinct values"))
        return cells.distinct[1].astype("int64")
