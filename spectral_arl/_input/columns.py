"""Single columns of values from arrays, lists and data frames, and the spelling of their labels."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_for, densified, to_host

from .._workspace import row_blocks

_BLOCK = 2**15  # numbers of a column of vectors that are checked at once

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_LABELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", *_SPREADSHEET_ERRORS})
FRAME_INDEX = re.compile(r"index|Unnamed: 0|__index_level_\d+__")  # as data frames save theirs
IDENTIFIER = re.compile(rf"(?i:(?:.*[ _.-])?id|unnamed.*|row|{FRAME_INDEX.pattern})|.*[a-z]I[dD]")


@dataclass(frozen=True)
class Column:
    """Values as they were given. `key` is the column's name, if it had one."""

    key: str | None
    values: Any  # a NumPy vector, or a VectorEntry
    categorical: bool = False
    categories: tuple[str, ...] = ()  # those that its type lists, present or not
    length: int = 0  # of the vector that this is one entry of, if any
    parts: tuple[str, ...] | None = None  # the names of the columns that were crossed, if any
    date_order: str | None = None  # not None if the values are days that were read from dates


@dataclass(frozen=True)
class Frame:
    """A data frame of our own. If `fitting` marks some rows, only those shape its layout."""

    columns: list[Column]
    fitting: Host | None = None


@dataclass(frozen=True, eq=False)
class VectorEntry:
    """One `position` in a series of vectors of finite numbers, which is never copied whole."""

    series: Any
    position: int
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return len(self.series)


def frame_columns(
    data: Any, expected: Mapping[str, int] | None = None, lazy: bool = False
) -> list[Column] | None:
    """The columns of a data frame or series, or None if `data` is neither.

    A column of vectors gives one for each entry, which is a `VectorEntry` if `lazy` allows it.
    `expected` is as in `entry_names`.
    """
    if isinstance(data, Frame):
        return data.columns
    if isinstance(data, list | tuple | dict) or adapter_for(data):
        return None
    import narwhals.stable.v2 as nw

    if type(data).__name__ == "Categorical":  # pandas' bare array, which narwhals does not know
        return [Column(None, _named(np.asarray(data)), categorical=True)]
    if hasattr(data, "iloc") and data.ndim == 2 and data.columns.has_duplicates:
        data = _without_repeated_names(data, expected)
    frame = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.Series | nw.DataFrame):
        return None
    every = [frame] if isinstance(frame, nw.Series) else list(frame.iter_columns())
    vectors = [_entries(series, lazy) for series in every]
    stems = [
        str(series.name or "x") if v else str(series.name)
        for series, v in zip(every, vectors, strict=True)
    ]
    names = entry_names(list(zip(stems, map(len, vectors), strict=True)), expected)
    columns = []
    for series, entries, keys in zip(every, vectors, names, strict=True):
        if entries:
            columns += [Column(*pair, length=len(keys)) for pair in zip(keys, entries, strict=True)]
            continue
        values = _values(series)
        if series.null_count() and values.dtype.kind not in "fMm":  # which have NaN or NaT
            values = np.where(series.is_null().to_numpy(), None, values.astype(object))  # type: ignore[call-overload]
        key = None if series is frame and series.name in (None, "") else keys[0]
        categorical = series.dtype in (nw.Categorical, nw.Enum)
        # Polars shares the list of one Categorical with all others; an Enum has its own.
        listed = series.dtype == nw.Enum or (categorical and series.implementation.is_pandas())
        categories = series.cat.get_categories().to_numpy().astype(str).tolist() if listed else ()
        values = _named(values) if categorical else values
        columns.append(Column(key, values, categorical, tuple(categories)))
    return columns


def _without_repeated_names(frame: Any, expected: Mapping[str, int] | None) -> Any:
    """A pandas frame may repeat a name, which does no harm if a fitted model does not need it."""
    repeated = frame.columns.duplicated(keep=False)
    names = dict.fromkeys(map(str, frame.columns[repeated]))
    if needed := [name for name in names if not expected or name in expected]:
        raise ValueError(
            f"The frame has several columns named {listing(needed)}. Give each its own name."
        )
    return frame.loc[:, ~repeated]


def entry_names(
    columns: Sequence[tuple[str, int]], expected: Mapping[str, int] | None = None
) -> list[list[str]]:
    """The names for each column, given its own and the length of its vectors, or 0.

    The entries of `emb` are emb0, emb1 and so on. If another column would get one of those names,
    as `emb2` would, they are emb[0], emb[1]. `expected` has a fitted model's names, with their
    vectors' lengths, and these are kept whichever other columns are there now.
    """
    short = [[f"{name}{j}" for j in range(length)] or [name] for name, length in columns]
    counts, known = Counter(chain(*short)), expected or {}

    def named(name: str, length: int, usual: list[str]) -> list[str]:
        own = [n for n in usual if counts[n] == 1]
        clashes = own != usual and any(known.get(n) != length for n in own or usual)
        bracketed = length and (clashes or f"{name}[0]" in known)
        return [f"{name}[{j}]" for j in range(length)] if bracketed else usual

    return [named(*column, usual) for column, usual in zip(columns, short, strict=True)]


def stacked(series: Any) -> Host:
    """A series as an array, which is a matrix if its values are vectors of one length."""
    values: Host = series.to_numpy()
    if values.ndim == 1 and len(values) and isinstance(values[0], list | np.ndarray):
        with suppress(ValueError):
            return np.stack(list(values))
    return values


def _entries(series: Any, lazy: bool) -> list[Any]:
    """The values of each entry, if `series` holds vectors of one length."""
    first = stacked(series[:1])
    if first.ndim != 2 or not first.shape[1]:
        return []
    length, types = first.shape[1], set()
    for span in row_blocks(len(series) * lazy, max(1, _BLOCK // length)):
        block = stacked(series[span])
        sound = block.shape[1:] == (length,) and block.dtype.kind in "biuf"
        types.add(block.dtype if sound and np.isfinite(block).all() else np.dtype(object))
    if types and (dtype := np.result_type(*types)).kind != "O":
        return [VectorEntry(series, j, dtype) for j in range(length)]
    whole = stacked(series)  # whose entries are checked one by one, so that an error can name them
    return list(whole.T) if whole.ndim == 2 else []


def _values(series: Any) -> Host:
    """A series as an array. Equal texts share one object, where a library would make one a row."""
    if not (len(series) and isinstance(series[:1].to_numpy()[0], str)):
        return np.asarray(series.to_numpy())
    blocks = (series[span].to_numpy().tolist() for span in row_blocks(len(series), 4096))
    texts = (sys.intern(v) if type(v) is str else v for v in chain.from_iterable(blocks))
    return np.fromiter(texts, object, len(series))


def _named(values: Host) -> Host:
    """Categories of other types, such as the intervals of pandas.cut, as text."""
    if values.dtype != object:
        return values
    usual = str | bytes | Real | np.bool_ | None
    return np.array([v if isinstance(v, usual) else str(v) for v in values], dtype=object)


def host_array(data: Any, name: str) -> Host:
    """An array or nested list on the host. A list keeps the type of each of its items."""
    refuse_masked(data, name)
    data = densified(data)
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


def plain(values: Host, name: str, rows: Host | None = None) -> Host:
    """A column with one plain type (text, boolean, integer, float or time) and nothing missing.

    `rows` are the values' rows, for messages, if they are only some of a column.
    """
    if values.ndim != 1:
        raise TypeError(f"{name} holds nested lists. Give each row one flat list of numbers.")
    if values.dtype.kind in "OT":
        values = _unbox(values.astype(object, copy=False), name, rows)
    if values.dtype.kind not in "biufUSMm":
        raise TypeError(f"{name} has type {values.dtype}. Give real numbers, booleans or text.")
    if values.dtype.kind in "fMm" and not (finite := np.isfinite(values)).all():
        raise missing_value(name, values[~finite][0], _row(np.argmin(finite), rows))
    return values


def _row(position: Any, rows: Host | None) -> int:
    return int(position if rows is None else rows[position])


def factorized(values: Host, name: str, rows: Host | None = None) -> tuple[Host, Host | None]:
    """`plain` and None or, for text, the distinct values and each row's position among them.

    An array of text has the width of its longest value in every row, so none is made.
    """
    if values.ndim != 1 or values.dtype != object or set(map(type, values)) != {str}:
        return plain(values, name, rows), None
    found: dict[str, int] = {}
    positions = np.fromiter((found.setdefault(v, len(found)) for v in values), "int32", len(values))
    return np.array(list(found)), positions


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def gaps_in(values: Host) -> Host:
    """Which values are missing."""
    if values.dtype.kind in "fMm":
        return np.asarray(np.isnan(values))
    if values.dtype.kind in "OT" and set(map(type, values)) != {str}:
        return np.fromiter(map(is_missing, values), bool, len(values))
    return np.zeros(len(values), bool)


def stray_text(name: str, value: Any, row: int) -> TypeError:
    return TypeError(
        f"{name} has {listing([value])} at row {row}, where numbers are needed. Correct it or, if"
        " it stands for no value, make it NaN in a data frame."
    )


def missing_value(name: str, value: Any, row: int) -> ValueError:
    shown = (
        value if not is_missing(value) else "NaN" if isinstance(value, Real) else "a missing value"
    )
    return ValueError(
        f"{name} contains {shown} at row {row}. Values must be present and finite:"
        " drop such rows, or fill them in."
    )


def _unbox(values: Host, name: str, rows: Host | None) -> Host:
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
        if is_missing(value):
            raise missing_value(name, value, _row(row, rows))
    found = " and ".join(sorted(t.__name__ for t in types))
    is_text = np.array([isinstance(value, str) for value in values])
    odd = np.flatnonzero(is_text if 2 * is_text.sum() <= len(values) else ~is_text)
    where = f", such as {listing(values[odd[:1]])} at row {_row(odd[0], rows)}" if len(odd) else ""
    raise TypeError(
        f"{name} holds values of type {found}{where}. Make a column all text or all numbers (of 64"
        " bits at most), and give every row the same number of columns."
    )


def listing(values: Iterable[Any], most: int = 5) -> str:
    """A few of `values`, for a message."""
    shown = [repr(v.item() if isinstance(v, np.generic) else v) for v in values]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table of text, with its columns padded to one width each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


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
    """Map each of `labels` to the `known` label that has the same value, if just one has."""
    by_value: dict[float | None, list[str]] = {}
    for label in known:
        by_value.setdefault(as_number(label), []).append(label)
    by_value.pop(None, None)
    matches = {label: by_value.get(as_number(label), []) for label in labels}
    return {label: found[0] for label, found in matches.items() if len(found) == 1}
