"""Refuse pandas arguments whose indexes say that their rows are in different orders."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from .._core.errors import InvalidValueError
from .._data.labels import Classes, Numeric


def check_aligned(**arguments: Any) -> None:
    """Refuse arguments whose pandas indexes pair the rows differently from their positions."""
    found: list[tuple[str, Any]] = []
    for name, value in arguments.items():
        for index in _indexes(value):
            if not any(index.equals(other) for _, other in found):
                found.append((name, index))
    for (name, index), (other_name, other) in combinations(found, 2):
        if len(index) == len(other) and _are_reordered(index, other):
            raise InvalidValueError(
                f"{name} and {other_name} have the same index in different orders, but rows are"
                f" paired by position. Put them in one order, with .loc[{name}.index] or, if they"
                " already are, drop the indexes with .reset_index(drop=True)."
            )


def _are_reordered(first: Any, second: Any) -> bool:
    """Whether two indexes label the same rows, or mostly so, at different positions.

    An index from 0 to n - 1 may only count the rows, so it must match the other one in full.
    """
    if first.nlevels != second.nlevels:
        return False
    shared = first.isin(second)
    if any(np.array_equal(index, np.arange(len(index))) for index in (first, second)):
        return bool(shared.all() and second.isin(first).all())
    if first.is_monotonic_increasing and second.is_monotonic_increasing:  # as a lag leaves them
        return bool(shared.all() and second.isin(first).all())
    return bool(shared.mean() > 0.9)


def _indexes(value: Any) -> Iterator[Any]:
    """Yield the index of each pandas object in an argument, however that is wrapped."""
    if isinstance(value, Classes | Numeric):
        yield from _indexes(value.values)
    elif isinstance(value, Mapping) and not hasattr(value, "tocsr"):
        for column in value.values():
            yield from _indexes(column)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], Classes | Numeric):
        for column in value:
            yield from _indexes(column)
    elif hasattr(value, "iloc") and hasattr(value.index, "equals"):
        yield value.index
