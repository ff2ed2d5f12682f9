"""Arrays and lists as plain values, and those values in messages."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_for, densified, to_host

from .._core.errors import InvalidTypeError, InvalidValueError, escaped


def host_array(data: Any, name: str) -> Host:
    """Convert an array or a nested list to NumPy. A list keeps the type of each of its items."""
    refuse_masked(data, name)
    data = densified(data)
    if isinstance(data, list | tuple) and not (data and adapter_for(data[0])):
        return np.array(data, dtype=object)
    try:
        values = to_host(list(map(to_host, data)) if isinstance(data, list | tuple) else data)
    except ValueError as error:
        raise InvalidValueError(
            f"{name} has rows of different lengths. Make it rectangular."
        ) from error
    return values.astype("float32") if values.dtype.name == "bfloat16" else values


def refuse_masked(data: Any, name: str) -> None:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise InvalidValueError(f"{name} has masked entries. Fill them in, or drop their rows.")


def plain(values: Host, name: str, rows: Host | None = None) -> Host:
    """Convert a column to one plain type (text, boolean, integer, float or time), and refuse gaps.

    `rows` are the values' rows, for messages, if they are only some of a column.
    """
    if values.ndim != 1:
        raise InvalidTypeError(
            f"{name} holds nested lists. Give each row one flat list of numbers."
        )
    if values.dtype.kind in "OT":
        values = _unbox(values.astype(object, copy=False), name, rows)
    if values.dtype.kind == "S" and not values.tobytes().isascii():
        values = np.array(texts_of(values))
    if values.dtype.kind not in "biufUSMm":
        raise InvalidTypeError(
            f"{name} has type {values.dtype}. Give real numbers, booleans or text."
        )
    if values.dtype.kind in "fMm" and not (finite := np.isfinite(values)).all():
        raise missing_value(name, values[~finite][0], _row(np.argmin(finite), rows))
    return values


def _row(position: Any, rows: Host | None) -> int:
    return int(position if rows is None else rows[position])


def factorized(values: Host, name: str, rows: Host | None = None) -> tuple[Host, Host | None]:
    """Return the distinct values of a column of text, and each row's position among them.

    Any other column is returned as `plain` converts it, with None for the positions.

    An array of text has the width of its longest value in every row, so none is made.
    """
    if values.ndim != 1 or values.dtype != object or set(map(type, values)) != {str}:
        return plain(values, name, rows), None
    found: dict[str, int] = {}
    positions = np.fromiter((found.setdefault(v, len(found)) for v in values), "int32", len(values))
    return np.array(list(found)), positions


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN, NaT or pandas' NA."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def gaps_in(values: Host) -> Host:
    """Mark the values that are missing."""
    if values.dtype.kind in "fMm":
        return np.asarray(np.isnan(values))
    if values.dtype.kind in "OT" and set(map(type, values)) != {str}:
        return np.fromiter(map(is_missing, values), bool, len(values))
    return np.zeros(len(values), bool)


def missing_value(name: str, value: Any, row: int) -> ValueError:
    """Return the error for a `value` that is missing or infinite, in a row of the column `name`."""
    shown = value
    if is_missing(value):
        shown = "NaN" if isinstance(value, Real) else "a missing value"
    return InvalidValueError(
        f"{name} contains {shown} at row {row}. Values must be present and finite:"
        " drop such rows, or fill them in."
    )


def _unbox(values: Host, name: str, rows: Host | None) -> Host:
    """Convert Python objects to an array of one type, or name a value that prevents it."""
    types = set(map(type, values))
    for kinds, dtype in [(str, str), (bytes, bytes), (bool | np.bool_, bool)]:
        if all(issubclass(t, kinds) for t in types):
            return values.astype(dtype)
    if all(issubclass(t, Integral) for t in types):
        whole = np.array(values.tolist())
        if whole.dtype.kind in "iu":
            return whole
    elif all(issubclass(t, Real | Decimal | np.bool_) for t in types):
        return values.astype(float)
    elif {t.__name__ for t in types} in ({"Period"}, {"Interval"}):
        return np.array(texts_of(values))
    for row, value in enumerate(values):
        if is_missing(value):
            raise missing_value(name, value, _row(row, rows))
    found = " and ".join(sorted(t.__name__ for t in types))
    is_text = np.array([isinstance(value, str) for value in values])
    odd = np.flatnonzero(is_text if 2 * is_text.sum() <= len(values) else ~is_text)
    where = f", such as {listing(values[odd[:1]])} at row {_row(odd[0], rows)}" if len(odd) else ""
    raise InvalidTypeError(
        f"{name} holds values of type {found}{where}. Make a column all text or all numbers (of 64"
        " bits at most), and give every row the same number of columns."
    )


def listing(values: Iterable[Any], most: int = 5) -> str:
    """List the first few `values`, for a message."""
    shown = [repr(v.item() if isinstance(v, np.generic) else v) for v in values]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format rows of text as the lines of a table, with each column padded to one width."""
    rows = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def texts_of(values: Host) -> list[str]:
    """Write each value as a category's name. Bytes are UTF-8, and invalid ones are escaped."""
    if values.dtype.kind not in "OS":
        return list(values.astype(str).tolist())
    return [
        v.decode(errors="backslashreplace") if isinstance(v, bytes) else str(v)
        for v in values.tolist()
    ]
