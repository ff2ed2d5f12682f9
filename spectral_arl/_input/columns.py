"""Single columns of values from arrays, lists and data frames."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_for, densified, to_host

from .._errors import escaped
from .amounts import PLAIN, Notation, number_text
from .series import Contents, frame_contents, pandas_contents, series_contents, texts_of

FRAME_INDEX = re.compile(r"index|Unnamed: 0|__index_level_\d+__")  # as data frames save theirs
IDENTIFIER = re.compile(rf"(?i:(?:.*[ _.-])?id|unnamed.*|row|{FRAME_INDEX.pattern})|.*[a-z]I[dD]")
_MOST_NAMED_COLUMNS = 64  # of an array that may be a table, with a column of identifiers


@dataclass(slots=True)  # freezing would triple what each column of a wide frame costs to make
class Column:
    """Values as they were given. `key` is the column's name, if it had one."""

    key: str | None
    values: Any  # a NumPy vector, or a VectorEntry
    categorical: bool = False
    categories: tuple[str, ...] = ()  # those that its type lists, present or not
    length: int = 0  # of the vector that this is one entry of, if any
    parts: tuple[str, ...] | None = None  # the names of the columns that were crossed, if any
    date_order: str | None = None  # not None if the values are days that were read from dates
    notation: Notation = PLAIN  # if the values are numbers that were read from text
    words: Host | None = None  # then each row's position among the notation's words, or -1
    missing: tuple[str, ...] = ()  # the words that the user had read as gaps


@dataclass(frozen=True)
class Frame:
    """A data frame of our own. If `fitting` marks some rows, only those shape its layout."""

    columns: list[Column]
    fitting: Host | None = None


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

    array = data.array if hasattr(data, "iloc") and data.ndim == 1 else data
    is_pandas = array is not data or type(data).__name__ == "Categorical"
    if is_pandas and (own := pandas_contents(array)):
        return _columns([getattr(data, "name", None)], [own], expected, is_series=True)
    frame = nw.from_native(
        _with_distinct_names(data, expected), pass_through=True, allow_series=True
    )
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.Series):
        return _columns([frame.name], [series_contents(frame, lazy)], expected, is_series=True)
    if isinstance(frame, nw.DataFrame):
        return _columns(frame.columns, list(frame_contents(frame, lazy)), expected)
    return None


def any_columns(X: Any) -> list[Column] | None:
    """The columns of a frame, a list, or a NumPy array that is narrow or holds no numbers.

    None for other matrices, which are better read by rows.
    """
    if isinstance(X, list | tuple):
        if X and isinstance(X[0], list | tuple | np.ndarray) and len(set(map(len, X))) == 1:
            return any_columns(np.array(X))
        return [Column("x0", np.fromiter(X, object, len(X)))]
    if not isinstance(X, np.ndarray):
        return frame_columns(X, lazy=True)
    matrix = np.asarray(X).reshape(len(X), -1)
    if matrix.shape[1] > _MOST_NAMED_COLUMNS and matrix.dtype.kind in "biuf":
        return None
    return [Column(f"x{j}", values) for j, values in enumerate(matrix.T)]


def _columns(
    names: Sequence[Any],
    contents: list[Contents],
    expected: Mapping[str, int] | None,
    is_series: bool = False,
) -> list[Column]:
    lengths = [found.length for found in contents]
    stems = [str(name or "x") if n else str(name) for name, n in zip(names, lengths, strict=True)]
    every = entry_names(list(zip(stems, lengths, strict=True)), expected)
    columns = []
    for (values, categories), keys, length in zip(contents, every, lengths, strict=True):
        if length:
            columns += [Column(*pair, length=length) for pair in zip(keys, values, strict=True)]
        else:
            key = None if is_series and names[0] in (None, "") else keys[0]
            columns.append(Column(key, values, categories is not None, categories or ()))
    return columns


def _with_distinct_names(frame: Any, expected: Mapping[str, int] | None) -> Any:
    """pandas and Arrow may repeat a name. Equal columns are one, and unneeded ones do no harm."""
    is_pandas = hasattr(frame, "iloc") and frame.ndim == 2
    names = frame.columns.tolist() if is_pandas else getattr(frame, "column_names", [])
    if not isinstance(names, list) or len(set(names)) == len(names):
        return frame
    places: dict[Any, list[int]] = {}
    for j, name in enumerate(names):
        places.setdefault(name, []).append(j)

    def column(j: int) -> Any:
        return frame.iloc[:, j] if is_pandas else frame.column(j)

    unequal = [
        name
        for name, (first, *rest) in places.items()
        if not all(column(first).equals(column(j)) for j in rest)
    ]
    if needed := [name for name in map(str, unequal) if not expected or name in expected]:
        raise ValueError(
            f"The frame has several columns named {listing(needed)}, with different values. Give"
            " each its own name."
        )
    kept = [at[0] for name, at in places.items() if name not in unequal]
    return frame.iloc[:, kept] if is_pandas else frame.select(kept)


def entry_names(
    columns: Sequence[tuple[str, int]], expected: Mapping[str, int] | None = None
) -> list[list[str]]:
    """The names for each column, given its own and the length of its vectors, or 0.

    The entries of `emb` are emb0, emb1 and so on. If another column would get one of those names,
    as `emb2` would, they are emb[0], emb[1]. `expected` has a fitted model's names, with their
    vectors' lengths, and these are kept whichever other columns are there now.
    """
    if not any(length for _, length in columns):
        return [[name] for name, _ in columns]
    short = [[f"{name}{j}" for j in range(length)] or [name] for name, length in columns]
    counts, known = Counter(chain(*short)), expected or {}

    def named(name: str, length: int, usual: list[str]) -> list[str]:
        own = [n for n in usual if counts[n] == 1]
        clashes = own != usual and any(known.get(n) != length for n in own or usual)
        bracketed = length and (clashes or f"{name}[0]" in known)
        return [f"{name}[{j}]" for j in range(length)] if bracketed else usual

    return [named(*column, usual) for column, usual in zip(columns, short, strict=True)]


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
    if values.dtype.kind == "S" and not values.tobytes().isascii():
        values = np.array(texts_of(values))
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


def as_one_type(values: Host) -> Host:
    """A column that mixes text with numbers or dates, as a spreadsheet's does, as text alone."""
    types = set(map(type, values)) if values.dtype == object else set()
    if (
        len(types) < 2
        or str not in types
        or not all(issubclass(t, str | Real | Decimal | date) for t in types)
    ):
        return values
    return np.array([str(v) if isinstance(v, str) else number_text(v) for v in values], object)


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


def stray_text(name: str, value: Any, row: int, may_be_codes: bool = False) -> TypeError:
    return TypeError(
        f"{name} has {listing([value])} at row {row}, where numbers are needed. Correct it or, if"
        " it stands for no value, make it NaN in a data frame."
        + " If the column holds codes, make it categorical."
        * may_be_codes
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
    elif {t.__name__ for t in types} in ({"Period"}, {"Interval"}):
        return np.array(texts_of(values))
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
    rows = [list(map(escaped, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
