"""The values of a pandas, Polars or Arrow column, as a NumPy array that no gap changes."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from spectral_arl_backends import Host

from ..._core.precision import EXACT_INTEGERS
from ..._core.workspace import row_blocks
from ..._data.column import VectorEntry, stacked
from ..._data.values import texts_of

SHORT_FRAME = 2**18
"""Cells, up to which a call for each column would cost more than a copy of them all."""

_BLOCK = 2**15  # numbers of a column of vectors that are checked at once
_MANY_COLUMNS = 8


class Extracted(NamedTuple):
    """A column's `values` or, if it holds vectors, a list of those of each entry.

    `categories` is None unless it is categorical, and then has those that its type lists.
    """

    values: Any
    categories: tuple[str, ...] | None = None

    @property
    def length(self) -> int:
        """The length of the column's vectors, or 0 if it holds none."""
        return len(self.values) if isinstance(self.values, list) else 0


def frame_contents(frame: Any, lazy: bool) -> Iterator[Extracted]:
    """Yield the values of each column of a narwhals frame."""
    native, names = frame.to_native(), frame.columns
    is_pandas = hasattr(native, "iloc")
    is_short = len(names) > _MANY_COLUMNS and len(frame) * len(names) <= SHORT_FRAME
    together = _numbers_together(frame) if is_short else {}
    for j, name in enumerate(names):
        if j in together:
            yield Extracted(together[j])
        else:
            found = pandas_contents(native[name].array) if is_pandas else None
            yield found or series_contents(frame.get_column(name), lazy)


def _numbers_together(frame: Any) -> dict[int, Host]:
    """Extract the numeric columns whose type many share, in one call a type, by position."""
    native = frame.to_native()
    is_pandas = hasattr(native, "iloc")
    found: dict[int, Host] = {}
    positions = defaultdict(list)
    types = native.schema.types if frame.implementation.is_pyarrow() else native.dtypes
    for j, dtype in enumerate(types):
        positions[dtype].append(j)
    for dtype, at in positions.items():
        if len(at) <= _MANY_COLUMNS or (is_pandas and not isinstance(dtype, np.dtype)):
            continue
        first = frame[:, at[0]].dtype
        if first.is_float() or first.is_integer():
            block = native.take(at, axis=1).to_numpy() if is_pandas else frame[:, at].to_numpy()
            if block.dtype.kind in ("f" if first.is_float() else "iu"):  # a gap changes the type
                found.update(zip(at, block.T, strict=True))
    return found


def pandas_contents(array: Any) -> Extracted | None:
    """Extract the values of a pandas column's `array`, or return None to leave it to narwhals."""
    dtype = array.dtype
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "extension_name"):  # such as a tensor
        import narwhals.stable.v2 as nw

        return series_contents(nw.from_native(array.__arrow_array__(), series_only=True), False)
    if dtype.name == "category":
        listed = _named(np.asarray(array.categories))
        return Extracted(_taken(listed, array.codes), tuple(texts_of(listed)))
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        is_masked = type(array).__name__ != "NumpyExtensionArray" and array.isna().any()
        return None if is_masked else Extracted(np.asarray(array, dtype.numpy_dtype))
    if dtype.name == "object" and not (len(array) and isinstance(array[0], list | np.ndarray)):
        values, gaps = np.asarray(array), array.isna()
        return Extracted(np.where(gaps, None, values) if gaps.any() else values)  # type: ignore[call-overload]
    if dtype.name.startswith(("period", "interval", "string")) or dtype.name == "str":
        codes, distinct = array.factorize()
        return Extracted(_taken(np.asarray(distinct, object), codes))
    return None


def series_contents(series: Any, lazy: bool) -> Extracted:
    """Extract the values of a narwhals series. With `lazy`, vectors may stay in the series."""
    import narwhals.stable.v2 as nw

    if series.dtype == nw.Categorical and not series.implementation.is_polars():
        column = series.to_arrow()
        column = column.combine_chunks() if hasattr(column, "chunks") else column
        listed = _named(_arrow_values(column.dictionary))
        return Extracted(_taken(listed, column.indices.cast("int64").fill_null(-1).to_numpy()), ())
    if series.implementation.is_pyarrow() and _is_of_pandas(series.to_native()):
        return Extracted(_arrow_values(series.to_native()))
    if entries := _entries(series, lazy):
        return Extracted(entries)
    values = _values(series)
    if series.null_count() and values.dtype.kind not in "fMm":  # which have NaN or NaT
        values = np.where(series.is_null().to_numpy(), None, values.astype(object))  # type: ignore[call-overload]
    elif (
        series.dtype.is_integer()
        and values.dtype.kind == "f"
        and (abs(values) >= EXACT_INTEGERS).any()
    ):
        present = ~series.is_null().to_numpy()
        values = _taken(series.drop_nulls().to_numpy(), np.where(present, present.cumsum() - 1, -1))
    if series.dtype == nw.Enum:
        return Extracted(values, tuple(series.dtype.categories))
    # Polars shares the list of one Categorical with all others.
    return Extracted(values, () if series.dtype == nw.Categorical else None)


def _is_of_pandas(column: Any) -> bool:
    """Whether an Arrow column has a type of pandas, such as periods, which only pandas restores."""
    return getattr(column.type, "extension_name", "").startswith("pandas.")


def _arrow_values(column: Any) -> Host:
    if _is_of_pandas(column) and (contents := pandas_contents(column.to_pandas().array)):
        return np.asarray(contents.values)
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _taken(distinct: Host, codes: Host) -> Host:
    """Look up `codes` among the `distinct` values, with -1 for a gap. Integers stay integers."""
    if not len(codes) or codes.min() >= 0:
        return distinct[codes]
    if distinct.dtype.kind in "fMm":
        gap = np.array(["nan" if distinct.dtype.kind == "f" else "NaT"], distinct.dtype)
        return np.concatenate([distinct, gap])[codes]
    return np.concatenate([distinct.astype(object), np.array([None])])[codes]


def _named(values: Host) -> Host:
    """Convert categories of unusual types, such as the intervals of pandas.cut, to text."""
    if values.dtype != object:
        return values
    usual = str | bytes | Real | np.bool_ | None
    return np.array([v if isinstance(v, usual) else str(v) for v in values], dtype=object)


def _entries(series: Any, lazy: bool) -> list[Any]:
    """Return the values of each entry if `series` holds vectors of one length, or else nothing."""
    first = stacked(series[:1])
    if first.ndim != 2 or not first.shape[1]:
        return []
    length = first.shape[1]
    if lazy and (dtype := _type_of_finite_vectors(series, length)) is not None:
        return [VectorEntry(series, j, dtype) for j in range(length)]
    whole = stacked(series)  # whose entries are checked one by one, so that an error can name them
    return list(whole.T) if whole.ndim == 2 else []


def _type_of_finite_vectors(series: Any, length: int) -> np.dtype[Any] | None:
    """Return the type of the entries, or None unless every row has `length` finite numbers."""
    types = set()
    for span in row_blocks(len(series), max(1, _BLOCK // length)):
        block = stacked(series[span])
        are_numbers = block.shape[1:] == (length,) and block.dtype.kind in "biuf"
        if not (are_numbers and np.isfinite(block).all()):
            return None
        types.add(block.dtype)
    return np.result_type(*types)


def _values(series: Any) -> Host:
    """Convert a series to an array in which equal texts share one object, to save memory."""
    if not (len(series) and isinstance(series[:1].to_numpy()[0], str)):
        return np.asarray(series.to_numpy())
    blocks = (series[span].to_numpy().tolist() for span in row_blocks(len(series), 4096))
    texts = (sys.intern(v) if type(v) is str else v for v in chain.from_iterable(blocks))
    return np.fromiter(texts, object, len(series))
