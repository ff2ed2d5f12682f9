"""A file's rows and labels, as a saved model expects them."""

import argparse
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.errors import Faults, InvalidValueError, all_or_faults
from .._data.copies import ViewContents
from .._data.criteria import LabelSchema
from .._data.labels import Classes, Numeric, column_names
from .._data.layout import Layout
from .._data.rows import Rows
from .._data.units import Units
from .._data.values import listing
from .._input.tables import comparable
from .._tables.columns.number import NumberField
from .._tables.labels import labels_as_fitted
from .._tables.layout import TableLayout
from .._tables.text.spelling import spelling_key
from .reading import LabelColumns, Reading
from .source import read_source

if TYPE_CHECKING:
    from .._tables.sources.table import Table


class NewRows(NamedTuple):
    """X with the labels Y and S, and the `reading` of the file that they are from."""

    reading: Reading
    X: Rows
    Y: LabelColumns | None
    S: LabelColumns

    def units(self, groups: str | None) -> Units:
        """Which rows belong together: by the column `groups`, or else as copies or one person's."""
        reading = self.reading
        if groups:
            return Units(reading.groups(reading.table.find(groups)))
        Y = self.Y or {}
        target = [column.values for column in Y.values()]
        sensitive = [column.values for column in self.S.values()]
        units = Units.of_copies(ViewContents([self.X]), target + sensitive, True)
        units = units.with_people(comparable(reading.other_columns([*Y, *self.S])), sensitive)
        reading.describe_people(units.people)
        return units


def read_for_model(
    path: Path,
    labels: Path | None,
    model: Any,
    args: argparse.Namespace,
    per_row: Sequence[str] = (),
    with_target: bool = True,
) -> NewRows:
    """Read the table at `path`, with any file of `labels`, as X, Y and S for a fitted `model`.

    The model's own label columns are used, unless `args` names others. Without `with_target`, its
    own target is not read. `per_row` are further columns that the caller will read, such as the
    groups.
    """
    schema = getattr(model, "_schema", None)
    layout = model._projection.layout
    table, extra = read_source(path, labels, args, layout)
    hidden = args.sensitive or getattr(model, "_sensitive", ())
    target, sensitive = _label_names(table, schema, args.target, hidden, with_target)
    needed = [*target, *sensitive, *map(table.find, per_row)]
    layout = _with_names(table, layout, [*needed, *extra, *args.ignore])
    if args.drop_missing:
        fields = layout.fields
        unfilled = [table.find(f.name) for f in fields if np.isnan(f.fill) and not f.indicators[0]]
        reading = Reading(table, numeric=[name for name in unfilled if name not in needed])
        reading.drop_missing(unfilled, needed)
        table = reading.table
    jobs: list[Any] = [
        partial(_model_labels, table, target, schema, "target"),
        partial(_model_labels, table, sensitive, schema, "sensitive"),
        partial(model_rows, table, layout, ()),
    ]
    Y, S, X = all_or_faults(jobs)
    table.notes.refuse_empty_columns()
    declared = getattr(args, "categorical", ()), getattr(args, "numeric", ())
    return NewRows(Reading(table, *declared), X, Y or None, S)


def model_rows(
    table: "Table", layout: Layout, others: Sequence[str], rest: Iterable["Table"] = ()
) -> Rows:
    """Encode a `table` as X for a model with this `layout`. The columns `others` are no features.

    If a column has a fault, the `rest` of the file's batches are searched for faults in the
    remaining columns, so that one error reports them all.
    """
    named = _with_names(table, layout, others)
    faults = Faults()
    table.find_all([field.name for field in named.fields])

    def rows_of(batch: "Table") -> Rows:
        columns = [
            batch.column(f.name, "categories" if f.indicators[0] else "") for f in named.fields
        ]
        return named.encode(columns, "X", "noted", table.notes, faults)

    try:
        return rows_of(table)
    except (ValueError, TypeError):
        if not faults:
            raise
    for batch in rest:
        if len(faults) == len(named.fields):
            break
        with suppress(ValueError, TypeError):  # they are reported together below
            rows_of(batch)
    raise faults.together()


def _with_names(table: "Table", layout: Layout, others: Sequence[str]) -> TableLayout:
    """A model's `layout` with names for its columns.

    A model that was fitted on an array takes all the table's columns but the `others`, in order.
    """
    if isinstance(layout, TableLayout):
        return layout
    skipped = set(map(table.find, others))
    names = [name for name in table.names if name not in skipped]
    if len(names) != layout.width:
        raise InvalidValueError(
            f"The model was fitted on {layout.width} unnamed columns, but {table.source} has"
            f" {len(names)}. Leave the others out with --ignore."
        )
    return TableLayout.of(NumberField(name=name, stored_units=True) for name in names)


def _label_names(
    table: "Table",
    schema: LabelSchema | None,
    target: Sequence[str],
    sensitive: Sequence[str],
    with_target: bool,
) -> tuple[list[str], list[str]]:
    """The names in `table` of the columns of Y and of S: those given, or else the model's own."""
    if schema and with_target and not target:
        target = [a.key for a in schema.target if a.key]
        if target and set(map(spelling_key, target)).isdisjoint(map(spelling_key, table.names)):
            table.notes.remark(f"it has no column {listing(target)}, so only S is audited")
            target = []
    if schema and not sensitive:
        sensitive = column_names(schema.sensitive)
    if not sensitive:
        raise InvalidValueError("This model does not name its sensitive column. Pass --sensitive.")
    return list(map(table.find, target)), list(map(table.find, sensitive))


def _model_labels(
    table: "Table", names: Sequence[str], schema: LabelSchema | None, role: str
) -> LabelColumns:
    """Read the label columns `names`, each as the fit read it, or afresh if the fit lacked it."""
    attributes = schema.target + schema.sensitive if schema else ()
    fitted = {spelling_key(a.key): a for a in attributes if a.key}
    reading = Reading(table)

    def read(name: str) -> Classes | Numeric:
        if (attribute := fitted.get(spelling_key(name))) is None:
            return reading.labels(reading.values([name]), role)[name]
        is_text = attribute.classes is not None and attribute.classes.dtype.kind not in "iuf"
        column = table.column(name, "categories" if is_text and attribute.edges is None else "")
        return labels_as_fitted(column, attribute, table.notes)

    return dict(zip(names, all_or_faults(partial(read, name) for name in names), strict=True))
