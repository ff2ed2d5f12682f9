"""Single columns of values from arrays, lists and data frames, and the spelling of their labels."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_for, to_host


@dataclass(frozen=True)
class Column:
    """Values as they were given. `key` is the column's name, if it had one."""

    key: str | None
    values: Host
    categorical: bool = False
    categories: tuple[str, ...] = ()  # those that its type lists, present or not
    length: int = 0  # of the vector that this is one entry of, if any


@dataclass(frozen=True)
class Frame:
    """A data frame of our own, as the command line reads it."""

    columns: list[Column]


def frame_columns(data: Any) -> list[Column] | None:
    """The columns of a data frame or series, or None if `data` is neither."""
    if isinstance(data, Frame):
        return data.columns
    if isinstance(data, list | tuple | dict) or adapter_for(data):
        return None
    import narwhals.stable.v2 as nw

    if type(data).__name__ == "Categorical":  # pandas' bare array, which narwhals does not know
        return [Column(None, _named(np.asarray(data)), categorical=True)]
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.Series | nw.DataFrame):
        return None
    columns = []
    for series in [frame] if isinstance(frame, nw.Series) else frame.iter_columns():
        values = series.to_numpy()
        if entries := _entries(str(series.name or "x"), values):
            columns += entries
            continue
        if series.null_count():  # each library has its own marks for a missing value
            values = np.where(series.is_null().to_numpy(), None, values.astype(object))  # type: ignore[call-overload]
        key = None if series is frame and series.name in (None, "") else str(series.name)
        categorical = series.dtype in (nw.Categorical, nw.Enum)
        # Polars shares the list of one Categorical with all others; an Enum has its own.
        listed = series.dtype == nw.Enum or (categorical and series.implementation.is_pandas())
        categories = series.cat.get_categories().to_numpy().astype(str).tolist() if listed else ()
        values = _named(values) if categorical else values
        columns.append(Column(key, values, categorical, tuple(categories)))
    return columns


def _entries(name: str, values: Host) -> list[Column]:
    """One column for each entry, if `values` are vectors of one length."""
    if values.ndim == 1 and len(values) and isinstance(values[0], list | np.ndarray):
        with suppress(ValueError):
            values = np.stack(list(values))
    if values.ndim != 2:
        return []
    return [Column(f"{name}{j}", entry, length=values.shape[1]) for j, entry in enumerate(values.T)]


def _named(values: Host) -> Host:
    """Categories of other types, such as the intervals of pandas.cut, as text."""
    if values.dtype != object:
        return values
    usual = str | bytes | Real | np.bool_ | None
    return np.array([v if isinstance(v, usual) else str(v) for v in values], dtype=object)


def host_array(data: Any, name: str) -> Host:
    """An array or nested list on the host. A list keeps the type of each of its items."""
    refuse_masked(data, name)
    if isinstance(data, list | tuple) and not (data and adapter_for(data[0])):
        return np.array(data, dtype=object)
    try:
        values = to_host(list(map(to_host, data)) if isinstance(data, list | tuple) else data)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths. Make it rectangular.") from error
    return values.astype("float32") if values.dtype.name == "bfloat16" else values


def refuse_masked(data: Any, name: str) -> None:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked entries. Fill them in, or drop their rows.")


def plain(values: Host, name: str) -> Host:
    """A column with one plain type (text, boolean, integer, float or time) and nothing missing."""
    if values.ndim != 1:
        raise TypeError(f"{name} holds nested lists. Give each row one flat list of numbers.")
    if values.dtype.kind in "OT":
        values = _unbox(values.astype(object, copy=False), name)
    if values.dtype.kind not in "biufUSMm":
        raise TypeError(f"{name} has type {values.dtype}. Give real numbers, booleans or text.")
    if values.dtype.kind in "fMm" and not (finite := np.isfinite(values)).all():
        raise missing_value(name, values[~finite][0], int(np.argmin(finite)))
    return values


def missing_value(name: str, value: Any, row: int) -> ValueError:
    shown = "NaN" if value != value else "a missing value" if value is None else value
    return ValueError(
        f"{name} contains {shown} at row {row}. Values must be present and finite:"
        " drop such rows, or fill them in."
    )


def _unbox(values: Host, name: str) -> Host:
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
    for row, value in enumerate(values):
        if value is None or (isinstance(value, float) and value != value):
            raise missing_value(name, value, row)
    found = " and ".join(sorted(t.__name__ for t in types))
    raise TypeError(
        f"{name} holds values of type {found}. Make a column all text or all numbers (of 64 bits"
        " at most), and give every row the same number of columns."
    )


def listing(values: Iterable[Any], most: int = 5) -> str:
    """A few of `values`, for a message."""
    shown = [repr(v.item() if isinstance(v, np.generic) else v) for v in values]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def spelling_key(text: str) -> str:
    """What is left of a label without its case, spacing, Unicode form and final full stop."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def as_number(text: str) -> float | None:
    """The value of a label such as "1", "1.0" or "True"."""
    try:
        return float({"false": 0.0, "true": 1.0}.get(text.lower(), text))
    except ValueError:
        return None


def same_numbers(labels: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """For those of `labels` whose value is that of exactly one `known` label, that label."""
    by_value: dict[float | None, list[str]] = {}
    for label in known:
        by_value.setdefault(as_number(label), []).append(label)
    by_value.pop(None, None)
    matches = {label: by_value.get(as_number(label), []) for label in labels}
    return {label: found[0] for label, found in matches.items() if len(found) == 1}
