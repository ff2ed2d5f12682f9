"""Tell a table from an array, and give the columns of either."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from spectral_arl_backends import adapter_for

from .._data.column import Column
from .._tables.layout import Frame
from .._tables.sources.frames import columns_of_frame

_MOST_NAMED_COLUMNS = 64  # of an array that may be a table, with a column of identifiers


def any_columns(X: Any) -> list[Column] | None:
    """Return the columns of a frame, a list, or a NumPy array that is narrow or holds no numbers.

    The result is None for other matrices, which are better read by rows.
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


def index_columns(X: Any) -> list[Column]:
    """Return as columns the levels of a pandas index that repeats, as one of patients would."""
    if not hasattr(X, "iloc") or (X.index.nlevels == 1 and X.index.is_unique):
        return []
    levels = (X.index.get_level_values(j) for j in range(X.index.nlevels))
    return [Column(f"{level.name or 'index'}", np.asarray(level)) for level in levels]


def frame_columns(
    data: Any, expected: Mapping[str, int] | None = None, lazy: bool = False
) -> list[Column] | None:
    """Return the columns of a data frame or a series, or None for anything else.

    An array, a list or a dict is turned away before any table code runs. The other arguments are
    those of `columns_of_frame`.
    """
    if isinstance(data, Frame):
        return data.columns
    if isinstance(data, list | tuple | dict) or adapter_for(data):
        return None
    return columns_of_frame(data, expected, lazy)
