"""From a table's columns to X, Y and S, as a saved model expects them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from .._errors import Faults, all_or_faults
from .._input.columns import Column, listing
from .._input.dataset import LabelSchema
from .._input.labels import Attribute, Classes, Numeric, column_names
from .._input.layout import Field, Layout
from .._input.spelling import spelling_key
from .roles import Reading
from .table import Table, category_column, strings

_NO_FILL = "This model has no value to fill it with. Fill it in, or fit again on a table."

Labels = dict[str, Classes | Numeric]
Unseen = dict[str, Counter[str | None]]  # for each column its new categories, and None for gaps


def label_names(
    table: Table,
    schema: LabelSchema | None,
    target: Sequence[str],
    sensitive: Sequence[str],
    with_target: bool,
) -> tuple[list[str], list[str]]:
    """The columns of Y and of S: those that are given, or else the model's own."""
    if schema and with_target and not target:
        target = [a.key for a in schema.target if a.key]
        if target and set(map(spelling_key, target)).isdisjoint(map(spelling_key, table.names)):
            table.notes.append(f"it has no column {listing(target)}, so only S is audited")
            target = []
    if schema and not sensitive:
        sensitive = column_names(schema.sensitive)
    if not sensitive:
        raise ValueError("This model does not name its sensitive column. Pass --sensitive.")
    return list(map(table.find, target)), list(map(table.find, sensitive))


def without_missing(
    table: Table, layout: Layout, labels: Sequence[str], others: Sequence[str]
) -> Table:
    """`table` without the rows that lack one of `labels`, or a number that cannot be filled."""
    if layout.fields is None:
        numeric = _unnamed(table, layout, [*labels, *others])
    else:
        numeric = [table.find(f.name) for f in layout.fields if not (f.categories or f.usual)]
    reading = Reading(table, numeric=[name for name in numeric if name not in labels])
    reading.drop_missing(numeric, labels)
    return reading.table


def model_features(
    table: Table, layout: Layout, others: Sequence[str], unseen: Unseen, rest: Iterable[Table] = ()
) -> Any:
    """X. `unseen` counts new categories and gaps. `others` are known to be no features.

    If a column has a fault, the `rest` of the file's batches are searched for those of the others.
    """
    fields = layout.fields or [Field(name) for name in _unnamed(table, layout, others)]
    table.find_all([field.name for field in fields])
    faults = Faults()
    for batch in chain([table], rest):
        columns = []
        for field in (field for field in fields if field.name not in faults):
            with faults.of(field.name):
                columns.append(_feature(batch, field, unseen))
        if len(faults) in (0, len(fields)):
            break
    faults.report()
    return table.frame(columns) if layout.fields else np.column_stack([c.values for c in columns])


def _feature(table: Table, wanted: Field, unseen: Unseen) -> Column:
    name = wanted.name
    new: list[str | None] = []
    if wanted.categories:
        cells = table.as_categories(name, wanted.categories, wanted.gap_marks)
        column, gaps = category_column(name, cells), cells.null_count
        labels = strings(cells.drop_null())
        new = labels[~np.isin(labels, wanted.categories)].tolist()
    else:
        if wanted.time:
            column = table.days(name, wanted.date_order)
        elif wanted.usual:
            column = table.feature(name, wanted.notation)
        else:  # such a model was fitted on durations in the file's own unit, if on any
            column = Column(name, table.numbers(name, None, gaps=_NO_FILL))
        gaps = np.count_nonzero(
            np.isnan(column.values) & (column.words is None or column.words < 0)
        )
    if new := new + [None] * (0 if wanted.expects_gaps else gaps):
        unseen.setdefault(name, Counter()).update(new)
    return column


def _unnamed(table: Table, layout: Layout, others: Sequence[str]) -> list[str]:
    skipped = set(map(table.find, others))
    names = [name for name in table.names if name not in skipped]
    if len(names) != layout.width:
        raise ValueError(
            f"The model was fitted on {layout.width} unnamed columns, but {table.source} has"
            f" {len(names)}. Leave the others out with --ignore."
        )
    return names


def model_labels(
    table: Table, names: Sequence[str], schema: LabelSchema | None, role: str
) -> Labels:
    """Each column is read as it was in the fit, if it was there."""
    attributes = schema.target + schema.sensitive if schema else ()
    fitted = {spelling_key(a.key): a for a in attributes if a.key}

    def read(name: str) -> Classes | Numeric:
        attribute = fitted.get(spelling_key(name))
        return _as_fitted(table, name, attribute) if attribute else Reading(table).label(name, role)

    return dict(zip(names, all_or_faults(partial(read, name) for name in names), strict=True))


def _as_fitted(table: Table, name: str, attribute: Attribute) -> Classes | Numeric:
    classes = attribute.classes
    if classes is None or attribute.edges is not None:
        return Numeric(table.numbers(name))
    if classes.dtype.kind in "iuf":
        values = table.numbers(name)
        whole = classes.dtype.kind != "f" and np.array_equal(values, np.round(values))
        values = (
            values.astype("int64") if whole else values.astype(np.result_type(classes, "float32"))
        )
    else:
        known = classes.astype(str).tolist()
        table.require_labels(name, known)
        values, classes = strings(table.respelled(name, known)), np.array(known)
    new = ~np.isin(values, classes)
    if new.all():
        cause = f"but the model knows only {listing(classes)}. Spell the labels as in the fit."
        raise table.problem(name, 0, cause)
    if new.any():
        found = listing(np.unique(values[new]))
        table.note(name, f"{new.sum():,} rows have classes that are new: {found}")
    return Classes(values)
