"""Read the table of a new model, from a file or a frame: first its units, then its layout."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import warn
from .._data.classes import is_whole
from .._data.column import Column
from .._data.copies import TableContents
from .._data.dataset import Dataset
from .._data.labels import Attribute, Labels, coded
from .._data.people import names_of_groups
from .._data.rows import Rows
from .._data.units import Units
from .._data.whole_numbers import Interpretation, classes_or_number, type_may_mislead
from .._tables.cells import with_plain_numbers
from .._tables.layout import Frame, TableRows
from .._tables.source import LazyText
from .matrices import read_rows


@dataclass(frozen=True)
class Scrutiny:
    """How closely the rows of a fit are searched for those that belong together.

    A fit that is probed or certified looks for `people`. A certified one compares every row, and
    `held_out` takes the rows' units and marks those that must not shape a frame's layout.
    """

    people: bool = False
    held_out: Callable[[Host], Host] | None = None


def learn_table(
    frame: Frame,
    labels: Sequence[Sequence[Host]],
    units: Units | None,
    scrutiny: Scrutiny,
    present: Host | None = None,
    others: Sequence[Column] = (),
) -> tuple[Rows, Units]:
    """Find the units of `frame`, and then learn its layout from the rows that are not held out.

    `labels` has the columns of Y and those of S. `units` are the user's groups, if any. Only the
    rows that are `present` count. The `others` are further columns, which may name people.
    """
    is_certified = scrutiny.held_out is not None
    names: tuple[str, ...] = ()
    if units is None:
        compared = [*chain(*labels)] if present is None else [*chain(*labels), present]
        units = Units.of_copies(TableContents(comparable(frame.columns)), compared, is_certified)
        if scrutiny.people:
            units = units.with_people(comparable([*frame.columns, *others]), labels[-1])
            names = units.people.names if units.people else ()
    elif scrutiny.people and units.numbers is not None:
        names = names_of_groups(comparable(frame.columns), units.numbers)
    fitting = None
    if scrutiny.held_out:
        fitting = ~scrutiny.held_out(units.of_rows(len(frame.columns[0].values)))
        if present is not None:
            fitting &= present
        if units.copies is not None:
            fitting &= ~units.copies
    columns = [column for column in frame.columns if column.declared or column.key not in names]
    return read_rows(replace(frame, columns=columns, fitting=fitting), fitting=True), units


def comparable(columns: Iterable[Column]) -> list[Column]:
    """Replace a file's lazy text by arrays, so that the rows of these columns can be compared."""
    found = list(map(with_plain_numbers, columns))
    for j, column in enumerate(found):
        if isinstance(column.values, LazyText):
            texts, positions = column.values.coded()
            texts = np.array([text or None for text in texts.tolist()], object)
            found[j] = replace(column, values=texts[positions])
    return found


def with_whole_numbers_judged(data: Dataset, labels: Labels, sensitive: bool) -> Labels:
    """Read as classes or as a number, as X shows, each of the `labels` whose type may mislead."""
    attributes, columns = list(labels.attributes), list(labels.columns)
    for j, attribute in enumerate(attributes):
        distinct, label = attribute.undeclared, attribute.label
        are_classes = attribute.classes is not None
        if distinct is None or not type_may_mislead(distinct, are_classes, sensitive):
            continue
        values = distinct[columns[j]] if are_classes else columns[j]
        found = judged(values, data.rows, data.groups)
        classes = None
        if found.classes:
            classes, columns[j] = coded(values)
        else:
            columns[j] = values.astype("float64")
        attributes[j] = Attribute(label, attribute.key, classes)
        if found.classes != are_classes:
            warn(
                f"{label} holds whole numbers, which were read as {found.conclusion}. To confirm or"
                f" change that, pass sa.Classes({label}) or sa.Numeric({label})."
            )
    return replace(labels, attributes=tuple(attributes), columns=tuple(columns))


def judged(values: Host, X: Rows, groups: Host | None) -> Interpretation:
    """Decide if `values` are classes or a number, from the rows of X that may shape the model."""
    if not is_whole(values):
        return Interpretation(False)
    if not isinstance(X, TableRows) or X.fitting is None:
        return classes_or_number(values, X, groups)
    seen = np.flatnonzero(X.fitting)
    return classes_or_number(values[seen], X.select(seen), None if groups is None else groups[seen])
