"""One column of a table or of labels, as it was given."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from spectral_arl_backends import Host

FRAME_INDEX = re.compile(r"index|Unnamed: 0|__index_level_\d+__")  # as data frames save theirs
IDENTIFIER = re.compile(rf"(?i:(?:.*[ _.-])?id|unnamed.*|row|{FRAME_INDEX.pattern})|.*[a-z]I[dD]")


@dataclass(frozen=True, eq=False)
class VectorEntry:
    """One `position` in a series of vectors of finite numbers, which is never copied whole."""

    series: Any
    position: int
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return len(self.series)


def stacked(series: Any) -> Host:
    """Convert a series to an array, which is a matrix if its values are vectors of one length."""
    values: Host = series.to_numpy()
    if values.ndim == 1 and len(values) and isinstance(values[0], list | np.ndarray):
        with suppress(ValueError):
            return np.stack(list(values))
    return values


@dataclass(slots=True)  # freezing would triple what each column of a wide frame costs to make
class Column:
    """The values of one column, as they were given. `key` is the column's name, if it had one."""

    key: str | None
    values: Any  # a NumPy vector, a VectorEntry, or the LazyText of a file
    categorical: bool = False  # as its type says
    categories: tuple[str, ...] = ()  # those that its type lists, present or not
    length: int = 0  # of the vector that this is one entry of, if any
    parts: tuple[str, ...] | None = None  # the names of the columns that were crossed, if any
    source: Any = None  # the Source of a column from a file
    declared: Literal["", "feature", "numbers", "categories"] = ""  # by the user
