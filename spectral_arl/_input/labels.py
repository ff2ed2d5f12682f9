"""Read Y or S, in whatever form they came, as `Labels`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import python_only, setting
from .._core.errors import InvalidTypeError, InvalidValueError, warn
from .._core.precision import ROUNDING, SMALLEST_SPREAD
from .._data.classes import FEW_CLASSES, crossed_classes, few_values, is_whole
from .._data.column import Column
from .._data.labels import (
    KNOTS,
    Attribute,
    Classes,
    Crossed,
    Labels,
    Numeric,
    coded,
    quantile_knots,
)
from .._data.values import factorized, host_array, listing, plain
from .._tables.cells import Cells
from .._tables.columns.category import as_known, merged_spellings
from .._tables.notes import Notes
from .._tables.sources.frames import entry_names
from .._tables.text.amounts import PLAIN
from .forms import frame_columns

Wrapper = Classes | Numeric


class _LabelColumn(NamedTuple):
    """One column of labels, its `label` as the user would write it, and its `wrapper`, if any."""

    column: Column
    label: str
    wrapper: Wrapper | None


def read_labels(
    labels: Any,
    name: str,
    count: int,
    like: tuple[Attribute, ...] | None = None,
    rows_name: str = "X",
    weights: Host | None = None,
) -> Labels:
    """Read `count` rows of labels. With `like`, each column is read as it was in the fit."""
    found = list(_split(labels, name, None))
    if like and len(like) == 1 < len(found) and like[0].parts is not None:
        found = [_crossed(found, name)]
    for column, label, _ in found:
        if len(column.values) != count:
            raise InvalidValueError(
                f"{label.partition('[:')[0]} has {len(column.values)} rows, but {rows_name} has"
                f" {count}. Give one label for each row. Several attributes go side by side, as"
                " columns or in a dict. scikit-learn cuts a data frame into folds, but not a dict."
            )
    if not found:
        raise InvalidValueError(f"{name} has no columns. Give at least one.")
    if like is not None:
        found = [found[j] for j in in_order([entry.column.key for entry in found], like, name)]
    read = [
        read_attribute(column, label, like[j] if like else wrapper, weights)
        for j, (column, label, wrapper) in enumerate(found)
    ]
    attributes, columns = zip(*read, strict=True)
    # A dict is how one vector is given a name, as the command line does.
    is_named_vector = isinstance(labels, Mapping) and len(found) == 1
    checked = Labels(attributes, columns, flat=is_named_vector or found[0].label == name)
    checked.check_extremes()
    return checked


def read_attribute(
    column: Column, label: str, declared: Classes | Numeric | Attribute | None, weights: Host | None
) -> tuple[Attribute, Host]:
    """Read one column as an attribute, with its values as `Attribute.encode` takes them.

    `declared` is the wrapper that the column came in, or the attribute that it was in the fit.
    """
    values, positions = factorized(column.values, label)
    is_settled = declared is not None or column.categorical
    if isinstance(declared, Attribute):
        is_number = declared.classes is None or declared.edges is not None
    elif is_settled:
        is_number = isinstance(declared, Numeric)
    else:
        is_number = values.dtype.kind == "f"
    may_be_amounts = values.dtype.kind == "U" and (
        is_number or (not is_settled and len(few_values(values)) > FEW_CLASSES)
    )
    if may_be_amounts and (amounts := _amounts(Cells(column, label), is_number)) is not None:
        values = amounts
        is_number = is_settled = True
    if not is_number:
        classes, codes = _read_classes(column, values, positions, label, declared)
        undeclared = None if is_settled else classes
        attribute = Attribute(label, column.key, classes, undeclared=undeclared, parts=column.parts)
        return attribute, codes
    if values.dtype.kind not in "biuf":
        raise InvalidTypeError(
            f"{label} is to be read as a number, but holds {listing(values[:3].astype(str))}."
            " Convert it to numbers, or fit with it as classes."
        )
    if isinstance(declared, Attribute) and declared.edges is not None:
        return declared, np.searchsorted(declared.edges, values)
    values = _with_checked_spread(values, label)
    knots = declared.knots if isinstance(declared, Attribute) else None
    if isinstance(declared, Numeric) and declared.nonlinear:
        knots = quantile_knots(values, weights, KNOTS)
    undeclared = None if is_settled else few_values(values).astype("float64")
    return Attribute(label, column.key, knots=knots, undeclared=undeclared), values


def _read_classes(
    column: Column,
    values: Host,
    positions: Host | None,
    label: str,
    declared: Wrapper | Attribute | None,
) -> tuple[Host, Host]:
    """Return a column's classes and each row's position among them, from what `factorized` gave."""
    if isinstance(declared, Attribute) and _is_new_kind(values, declared):
        raise InvalidValueError(
            f"{label} held classes in the fit, but now holds numbers such as"
            f" {listing(values[:3])}. Pass labels of the same kind."
        )
    classes, codes = coded(values)
    if positions is not None:
        codes = codes[positions]
    if values.dtype.kind == "U" and not (column.categorical or isinstance(declared, Classes)):
        classes, merged = coded(_respelled(classes, np.bincount(codes), label, declared))
        codes = merged[codes]
    return classes, codes


def _with_checked_spread(values: Host, label: str) -> Host:
    """Make constant a number that varies only by rounding, and refuse one too small to square."""
    low, high = float(values.min()), float(values.max())
    rounding = 2 * ROUNDING.get(values.dtype.name, 0.0) * max(high, -low)
    if high - low <= rounding:  # scaling would make the rounding a label
        return np.broadcast_to(values[0], values.shape)
    if high - low < SMALLEST_SPREAD:
        raise InvalidValueError(
            f"{label} varies by so little that its square underflows. Rescale it."
        )
    return values


def _respelled(classes: Host, sizes: Host, label: str, fitted: Any) -> Host:
    """Give each class its commonest spelling or, with a `fitted` attribute, that one's spelling."""
    notes = Notes()
    texts = classes.tolist()
    if fitted is None:
        texts = merged_spellings(texts, sizes, label, notes, f"pass sa.Classes({label})")
    elif fitted.classes.dtype.kind == "U":
        texts = as_known(texts, fitted.classes.tolist(), label, notes)
    notes.warn()
    return np.array(texts)


def _amounts(cells: Cells, declared: bool) -> Host | None:
    """Read text such as $1,007 as numbers, if it is `declared` so or has too many for classes.

    The result is None for any other text.
    """
    text = cells.number_text
    is_quantity = text.kind == "numbers" and text.has_many_numbers and not text.are_bare
    if not (text.rows("number") if declared else is_quantity):
        return None
    label = cells.label
    values = plain(cells.numbers(PLAIN, for_model=False).values, label)
    if not declared:
        warn(
            f"{label} is text such as {listing(cells.texts, 2)}, which was read as numbers. To"
            f" confirm or change that, pass sa.Numeric({label}) or sa.Classes({label})."
        )
    return values


def _is_new_kind(values: Host, fitted: Attribute) -> bool:
    """Whether `values` have fractions, though the `fitted` attribute's classes were no floats."""
    fractions = values.dtype.kind == "f" and not is_whole(values)
    return fractions and np.asarray(fitted.classes).dtype.kind != "f"


def _split(labels: Any, name: str, wrapper: Wrapper | None) -> Iterator[_LabelColumn]:
    """Yield the columns of `labels`, however they are nested in wrappers, dicts and lists."""
    if isinstance(labels, Crossed):
        yield _crossed(list(_split(labels.values, name, None)), name)
    elif isinstance(labels, Wrapper):
        yield from _split(labels.values, name, labels)
    elif isinstance(labels, Mapping):
        parts = {k: list(_split(v, f"{name}[{k!r}]", wrapper)) for k, v in labels.items()}
        lengths = [(str(k), len(part) if len(part) > 1 else 0) for k, part in parts.items()]
        for part, keys in zip(parts.values(), entry_names(lengths), strict=True):
            for (column, label, inner), key in zip(part, keys, strict=False):
                yield _LabelColumn(replace(column, key=key), label, inner)
    elif isinstance(labels, list | tuple) and any(isinstance(v, Wrapper) for v in labels[:100]):
        for j, values in enumerate(labels):
            yield from _split(values, f"{name}[{j}]", wrapper)
    else:
        for column, label in _columns(labels, name):
            yield _LabelColumn(column, label, wrapper)


def _crossed(found: list[_LabelColumn], name: str) -> _LabelColumn:
    """Join columns into one whose classes are their combinations, written as in "f & white"."""
    if not found or len({len(column.values) for column, _, _ in found}) > 1:
        raise InvalidValueError(
            f"sa.Crossed needs columns of one length, and {name} has none such."
        )
    named = all(column.key is not None for column, _, _ in found)
    if named:
        found = sorted(found, key=lambda entry: str(entry.column.key))
    classes, columns = [], []
    for column, label, wrapper in found:
        attribute, codes = read_attribute(column, label, wrapper or Classes(None), None)
        own = np.asarray(attribute.classes)
        fractions = own.dtype.kind == "f" and not is_whole(own)
        most = FEW_CLASSES if fractions else max(FEW_CLASSES, len(codes) / 2)
        if attribute.classes is None or (not wrapper and len(own) > most):
            raise InvalidValueError(
                setting("crossed", python="sa.Crossed")
                + f" combines classes, but {label} is a number, or has too many values. Cut it into"
                " bins first" + python_only(", as pandas.qcut does") + "."
            )
        classes.append(own)
        columns.append(codes)
    names, codes = crossed_classes(classes, columns)
    parts = tuple(str(column.key) for column, _, _ in found if named)
    joint = Column(" & ".join(parts) or None, names.astype(object)[codes], parts=parts)
    return _LabelColumn(joint, name, Classes(None))


def _columns(labels: Any, name: str) -> list[tuple[Column, str]]:
    """Return each column of a frame, a series or an array, with its name in messages."""
    if (columns := frame_columns(labels)) is not None:
        if not (hasattr(labels, "columns") or columns[0].length):
            return [(columns[0], name)]
        return [(column, f"{name}[{column.key!r}]") for column in columns]
    values = host_array(labels, name)
    if values.ndim == 1:
        return [(Column(None, values), name)]
    if values.ndim != 2:
        shown = f"shape {values.shape}" if values.ndim else repr(labels)
        raise InvalidValueError(f"{name} must be a vector or a matrix of labels; got {shown}.")
    return [(Column(None, column), f"{name}[:, {j}]") for j, column in enumerate(values.T)]


def in_order(keys: list[str | None], like: tuple[Attribute, ...], name: str) -> list[int]:
    """Locate the attributes `like` among columns named `keys`: by name, if all have one."""
    wanted = [attribute.key for attribute in like]
    if len(keys) != len(wanted):
        raise InvalidValueError(
            f"{name} has {len(keys)} columns, but had {len(wanted)} before. Pass the same ones."
        )
    if keys == wanted or None in keys or None in wanted or len(keys) == 1:
        return list(range(len(keys)))
    if set(keys) != set(wanted):
        raise InvalidValueError(
            f"{name} has the columns {listing(keys)}, but had {listing(wanted)} before."
            " Columns are matched by name."
        )
    return [keys.index(key) for key in wanted]
