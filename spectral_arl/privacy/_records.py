"""A site's rows, checked against the schema, as blocks of records.

A record z is one row of all the views side by side, after the schema's transforms.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from .._core.errors import InvalidTypeError, InvalidValueError
from .._core.workspace import row_blocks
from .._data.column import Column
from .._data.labels import Attribute, Classes, Crossed, Numeric
from .._data.layout import Layout
from .._data.rows import Rows
from .._data.values import host_array, listing, plain
from .._input.alignment import check_aligned
from .._input.datasets import same_length
from .._input.forms import frame_columns
from .._input.labels import read_labels
from .._input.matrices import read_rows
from .._tables.columns.category import CategoryField
from .._tables.columns.field import Field
from .._tables.columns.number import NumberField
from .._tables.layout import TableLayout, TableRows
from ._schema import Schema
from ._view import View


class Records:
    """The records of one site, before clipping, from its `views` (X, Y) or (X, Y, S)."""

    def __init__(self, schema: Schema, views: Any) -> None:
        self._views = schema._views
        if not isinstance(views, tuple | list) or len(views) != len(self._views):
            got = f"{len(views)} items" if isinstance(views, tuple | list) else type(views).__name__
            raise InvalidValueError(
                f"The views must be a tuple ({', '.join(self._views)}); got {got}."
            )
        pairs = zip(self._views.items(), views, strict=True)
        self._rows = [_read(view, data, name) for (name, view), data in pairs]
        for rows in self._rows[1:]:
            same_length(self._rows[0], rows)
        check_aligned(**dict(zip(self._views, views, strict=True)))
        self.ops = self._rows[0].ops
        self.width = schema.width

    def __len__(self) -> int:
        return len(self._rows[0])

    def blocks(self, most: int) -> Iterator[Host]:
        """Yield the records as float64 matrices of at most `most` rows.

        They are made in NumPy, so that a record is the same whatever backend adds it up.
        """
        host = adapter_named("numpy")
        maps = [(view._basis.place(host), view._gain) for view in self._views.values()]
        for span in row_blocks(len(self), most):
            parts = []
            for rows, (basis, gain) in zip(self._rows, maps, strict=True):
                with np.errstate(all="ignore"), rows.ops.context():
                    parts.append(basis(rows.host(span).astype("float64")) * gain)
                if not np.isfinite(parts[-1]).all():
                    rows.check_finite()
                    raise InvalidValueError(f"{rows.name} overflows once scaled. Check its units.")
            yield np.hstack(parts)


def layout_of(view: View, name: str) -> Layout:
    """The columns that a model of this view takes: an array's, or a table's named ones."""
    if not (view._names or view.classes):
        return Layout(view.columns)
    names = view._names or [f"{name}{j}" for j in range(len(view.shift))]
    return TableLayout.of(map(_field, names, view._attributes))


def _field(name: str, attribute: Attribute) -> Field:
    """The reading of one table column, as a number or as the classes that the schema lists."""
    if attribute.classes is None:
        return NumberField(name=name, stored_units=True)
    return CategoryField.listed(name, map(str, attribute.classes.tolist()))


def _read(view: View, data: Any, name: str) -> Rows:
    """Check the `data` of the view `name` against its public description, and return its rows."""
    if isinstance(data, Classes) and not all(view._class_lists):
        raise _undeclared(name)
    numeric = isinstance(data, Numeric)
    data = _unwrapped(data)
    columns = _named_columns(data, name)
    if columns is None and getattr(data, "ndim", None) == 2 and not view.classes:
        rows = read_rows(data, name, batch=True)
        _check_count(view, rows.width, name)
        return rows
    if columns is None:
        columns = _array_columns(data, name)
    columns = _in_order(view, columns, name)
    if len({len(column.values) for column in columns}) > 1:
        raise InvalidValueError(
            f"The columns of {name} have different lengths. Give one value a row."
        )
    values = []
    for column, attribute in zip(columns, view._attributes, strict=True):
        label = name if column.key is None else f"{name}[{column.key!r}]"
        if column.categorical and attribute.classes is None and not numeric:
            raise _undeclared(label)
        values.append(_encode(column.values, attribute, label))
    layout = layout_of(view, name)
    if not isinstance(layout, TableLayout):
        layout = TableLayout.of([NumberField(name=name)] * layout.width)
    return TableRows(name, layout, adapter_named("numpy"), "float64", encoded=values)


def _undeclared(label: str) -> ValueError:
    """The error for a column of classes that the schema does not list."""
    return InvalidValueError(
        f"{label} holds classes, and a list of classes must be public. Declare it in the schema,"
        " as in sa.privacy.View(classes=[...]), or give floats if they are numbers."
    )


def _unwrapped(data: Any) -> Any:
    """The values inside `Classes` or `Numeric`. Wrappers that learn from the rows are refused."""
    if isinstance(data, Crossed):
        raise InvalidValueError(
            "sa.Crossed takes its classes from the rows, which are private. Give one column of the"
            " combinations, and declare them all as its classes."
        )
    if isinstance(data, Numeric) and data.nonlinear:
        raise InvalidValueError(
            "sa.Numeric(..., nonlinear=True) takes its knots from the rows, which are private."
            " Bin the values into declared classes."
        )
    return data.values if isinstance(data, Classes | Numeric) else data


def _named_columns(data: Any, name: str) -> list[Column] | None:
    """The columns of a data frame or a dict, or None for any other `data`."""
    if not isinstance(data, Mapping) or hasattr(data, "tocsr"):
        return frame_columns(data)
    columns = [
        Column(str(key), host_array(_unwrapped(v), name), isinstance(v, Classes))
        for key, v in data.items()
    ]
    if any(column.values.ndim != 1 for column in columns):
        raise InvalidValueError(f"Each value of the dict {name} must be one column, as a vector.")
    return columns


def _array_columns(data: Any, name: str) -> list[Column]:
    """The unnamed columns of a vector or a matrix."""
    values = host_array(data, name)
    if values.ndim not in (1, 2):
        raise InvalidValueError(f"{name} must be a vector or a matrix; got shape {values.shape}.")
    return [Column(None, column) for column in np.atleast_2d(values.T)]


def _in_order(view: View, columns: list[Column], name: str) -> list[Column]:
    """Put `columns` in the view's order, and refuse them if their names or number differ."""
    given = {column.key: column for column in columns}
    if view._names and None not in given:
        missing = [n for n in view._names if n not in given]
        extra = [key for key in given if key not in view._names]
        if missing or extra:
            faults = []
            if missing:
                faults.append(f"lacks {listing(missing, 20)}")
            if extra:
                faults.append(f"also has {listing(extra, 20)}")
            raise InvalidValueError(
                f"The columns of {name} differ from the schema: it {' and '.join(faults)}."
                f" Give exactly {listing(view._names, 20)}."
            )
        return [given[n] for n in view._names]
    _check_count(view, len(columns), name)
    if len(given) > 1:
        raise InvalidValueError(
            f"{name} has named columns, but the schema has only their number, so their order"
            " cannot be checked. Name them in the View, or pass an array."
        )
    return columns


def _check_count(view: View, count: int, name: str) -> None:
    if count != (wanted := len(view.shift)):
        raise InvalidValueError(
            f"The columns of {name} differ from the schema: it has {count}, not {wanted}."
            " Give the same columns, in the same order, at every site."
        )


def _encode(values: Host, attribute: Attribute, label: str) -> Host:
    """One column's `values` as numbers, or as positions among the attribute's declared classes."""
    if not len(values):
        return np.zeros(0)
    values = plain(values, label)
    if attribute.classes is None:
        if values.dtype.kind not in "biuf":
            raise InvalidTypeError(
                f"{label} holds {listing(values[:3].astype(str))}, where numbers are needed."
                " Declare its classes in the schema, as in View(classes=[...])."
            )
        return values
    if ((positions := attribute.positions_of(values)) < 0).any():
        raise InvalidValueError(
            f"{label} holds {listing(np.unique(values[positions < 0]))}, but the schema declares"
            f" only {listing(attribute.classes, 20)}. Drop or recode those rows, or declare every"
            " class."
        )
    return positions


def numeric_schema(sites: Sequence[Sequence[Any]]) -> Schema:
    """The default schema of a simulation: the first site's columns, as untransformed numbers."""
    has_labels = len(sites[0]) == 3
    views = []
    for j, (name, data) in enumerate(zip("XYS", sites[0], strict=False)):
        views.append(_numeric_view(_unwrapped(data), name))
        if has_labels and name != "X":
            _refuse_classes([site[j] for site in sites], name)
    return Schema(*views)


def _numeric_view(data: Any, name: str) -> View:
    """A view of numbers that has the names of the columns of `data`, or else their count."""
    names = [column.key for column in _named_columns(data, name) or ()]
    if names and None not in names:
        return View(names)
    if isinstance(data, list | tuple):
        data = host_array(data, name)
    shape: Sequence[int] = getattr(data, "shape", ())
    return View(shape[1] if len(shape) > 1 else 1)


def _refuse_classes(parts: list[Any], name: str) -> None:
    """Refuse labels that `fit` would not read as numbers, given each site's part of them."""
    found, total = [], 0
    for part in parts:
        data = _unwrapped(part)
        count = len((_named_columns(data, name) or _array_columns(data, name))[0].values)
        if count:
            found.append(read_labels(part, name, count).attributes)
        total += count
    for attributes in zip(*found, strict=False):
        if any(attribute.classes is not None for attribute in attributes):
            raise _undeclared(attributes[0].label)
        reduce(Attribute.merge, attributes).check(total, sensitive=name == "S")
