"""Rows are paired by position. A pandas index can show that this is not what was meant."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._errors import warn
from .attributes import Classes, Numeric


def check_aligned(**arguments: Any) -> None:
    """Warn if two of the arguments have the same rows, by their index, in different orders."""
    found = [(name, index) for name, value in arguments.items() for index in _indexes(value)]
    for name, index in found[1:]:
        other, first = found[0]
        if len(index) == len(first) and not index.equals(first) and set(index) == set(first):
            warn(
                f"{other} and {name} have the same index in different orders, but rows are paired"
                " by position. Put them in one order or, if they already are, reset the indexes."
            )
            return


def _indexes(value: Any) -> Iterator[Any]:
    if isinstance(value, Classes | Numeric):
        yield from _indexes(value.values)
    elif isinstance(value, Mapping) and not hasattr(value, "tocsr"):
        for column in value.values():
            yield from _indexes(column)
    elif hasattr(value, "iloc") and hasattr(value.index, "equals"):
        yield value.index
