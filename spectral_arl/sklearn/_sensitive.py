"""Find the sensitive columns among those of X, and decide whether each is classes or a number."""

from numbers import Integral
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._data.classes import ALWAYS_CLASSES, FEW_CLASSES, few_values
from .._data.column import Column
from .._data.labels import Classes, Numeric
from .._data.whole_numbers import classes_or_number, may_be_classes
from .._input.datasets import read_groups
from .._input.forms import frame_columns
from .._input.matrices import read_rows
from .._tables.layout import Frame
from .._tables.notes import Notes


def _count_codes(column: Any) -> int:
    """The number of distinct values in a column of numbers that may be codes of classes, else 0.

    Two values also give 0, since they mean the same as classes and as a number.
    """
    found = (frame_columns(column) or [Column(None, column)])[0]
    values = found.values
    if found.categorical or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return 0
    distinct = np.unique(values)
    if len(distinct) > 2 and may_be_classes(distinct, len(values), len(values)):
        return len(distinct)
    return 0


def has_float_codes(column: Any) -> bool:
    """Whether a column of floats has so few whole values that they are always read as classes."""
    return np.asarray(column).dtype.kind == "f" and 0 < _count_codes(column) <= ALWAYS_CLASSES


def kind_of(name: Any, column: Any, X: Any, groups: Any) -> type[Classes] | type[Numeric] | None:
    """Whether to read a sensitive `column` as `Classes` or as `Numeric`, or None if its type says.

    Where its values are too many to be classes for certain, the other columns X decide, and a
    warning says how.
    """
    if (count := _count_codes(column)) <= ALWAYS_CLASSES:
        return Classes if count else None
    if columns := frame_columns(X, lazy=True):
        X = Frame(columns, notes=Notes())  # the fit reads X again, and warns itself
    rows = read_rows(X, fitting=True)
    found = classes_or_number(np.asarray(column), rows, read_groups(groups, len(rows)))
    warn(
        f"The sensitive column {name!r} has {count} values, which were read as"
        f" {'classes' if found.classes else 'a number'}: {found.reason or 'they are many'}. To"
        " say which it is, pass sensitive_features=sa.Classes(S) or sa.Numeric(S)."
    )
    return Classes if found.classes else Numeric


def more_codes(name: Any, codes: Host, column: Any) -> Host:
    """Add a batch's values to the `codes` seen so far, and refuse too many to be classes."""
    codes = np.union1d(codes, few_values(np.asarray(column)))
    if len(codes) > FEW_CLASSES:
        raise InvalidValueError(
            f"Column {name!r} had so few values in the first batch that they were read as classes,"
            f" but now has over {FEW_CLASSES}. Start again, with sensitive_features=sa.Numeric(S)"
            " or sa.Classes(S) in place of sensitive_columns."
        )
    return codes


def position_of(column: Any, names: list[Any], count: int) -> int:
    """The index of `column`, a name or a position, among `count` columns with these `names`."""
    found = set()
    if not isinstance(column, bool | np.bool_):
        if column in names:
            found.add(names.index(column))
        if isinstance(column, Integral) and -count <= int(column) < count:
            found.add(int(column) % count)
    if len(found) > 1:
        raise InvalidValueError(
            f"sensitive_columns has {column!r}, which is the name of one column and the position"
            " of another. Give the columns text names, or pass a mask of booleans."
        )
    if not found:
        raise InvalidValueError(
            f"sensitive_columns has {column!r}, which is not among the {count} columns of X"
            f" ({names or 'which have no names'}). Give names, positions or a mask."
        )
    return found.pop()
