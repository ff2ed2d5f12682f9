"""The named columns of a pandas, Polars or Arrow table, or of one of their series."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from ..._core.errors import InvalidValueError
from ..._data.column import Column
from ..._data.values import listing
from .series import Extracted, frame_contents, pandas_contents, series_contents


def columns_of_frame(
    data: Any, expected: Mapping[str, int] | None = None, lazy: bool = False
) -> list[Column] | None:
    """Return the columns of a data frame or a series, or None if `data` is neither.

    A column of vectors gives one for each entry, which is a `VectorEntry` if `lazy` allows it.
    `expected` is as in `entry_names`.
    """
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


def _columns(
    names: Sequence[Any],
    contents: list[Extracted],
    expected: Mapping[str, int] | None,
    is_series: bool = False,
) -> list[Column]:
    """Make a `Column` of each of the `contents`, or of each entry if it holds vectors."""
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
    """Drop the columns whose name is repeated, as pandas and Arrow allow.

    Equal ones become one. Unequal ones are refused, unless a fitted model does not need them.
    """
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
        raise InvalidValueError(
            f"The frame has several columns named {listing(needed)}, with different values. Give"
            " each its own name."
        )
    kept = [at[0] for name, at in places.items() if name not in unequal]
    return frame.iloc[:, kept] if is_pandas else frame.select(kept)


def entry_names(
    columns: Sequence[tuple[str, int]], expected: Mapping[str, int] | None = None
) -> list[list[str]]:
    """Name the entries of each column, given its own name and the length of its vectors, or 0.

    The entries of `emb` are emb0, emb1 and so on. If another column would get one of those names,
    as `emb2` would, they are emb[0], emb[1]. `expected` has a fitted model's names, with their
    vectors' lengths, and these are kept whichever other columns are there now.
    """
    if not any(length for _, length in columns):
        return [[name] for name, _ in columns]
    short = [[f"{name}{j}" for j in range(length)] or [name] for name, length in columns]
    counts = Counter(chain(*short))
    known = expected or {}

    def named(name: str, length: int, usual: list[str]) -> list[str]:
        own = [n for n in usual if counts[n] == 1]
        clashes = own != usual and any(known.get(n) != length for n in own or usual)
        bracketed = length and (clashes or f"{name}[0]" in known)
        return [f"{name}[{j}]" for j in range(length)] if bracketed else usual

    return [named(*column, usual) for column, usual in zip(columns, short, strict=True)]
