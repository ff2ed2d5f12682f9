"""Hashes of rows, each of which is the sum of the hashes of its cells."""

from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .rows import ArrayRows, Rows

BLOCK_CELLS = 2**15
"""The cells to hash at once, so that the work stays in the processor's cache."""


def rows_at_once(rows: Rows) -> int:
    """How many rows to hash in one step. Only a NumPy array's are cheap to take a few at a time."""
    is_numpy = isinstance(rows, ArrayRows) and isinstance(rows.data, np.ndarray)
    cells = BLOCK_CELLS if is_numpy else 16 * BLOCK_CELLS
    return max(1, cells // rows.width)


def bits_of(values: Host) -> Host:
    """Map each of the `values`, of any type, to an unsigned integer that equal ones share."""
    if values.dtype.kind == "f":
        values = values + values.dtype.type(0)  # which turns -0 into 0
    if values.dtype.kind in "biufMm" and values.itemsize <= 8:
        return values.view(f"u{values.itemsize}")
    try:
        words = np.fromiter(map(hash, values.flat), "int64", values.size)
    except TypeError:  # such as lists or dicts
        words = np.fromiter((hash(repr(value)) for value in values.flat), "int64", values.size)
    return words.view("uint64").reshape(values.shape)


def hashed_rows(bits: Host, parts: int = 1) -> Host:
    """Hash each row of unsigned integers, in up to so many `parts`, which are runs of columns.

    Saved models depend on it.
    """
    keys, starts = _keys_and_starts(bits.shape[1], parts)
    return np.add.reduceat(_mixed(bits + keys), starts, axis=1)


def hashed_sparse_rows(matrix: Any, parts: int = 1) -> Host:
    """Hash the rows of a SciPy matrix as `hashed_rows` would, from its stored entries alone."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    keys, starts = _keys_and_starts(matrix.shape[1], parts)
    of_zero = _mixed(keys.copy())
    hashes = np.tile(np.add.reduceat(of_zero, starts), (matrix.shape[0], 1))
    changes = _mixed(bits_of(entries.data) + keys[entries.col]) - of_zero[entries.col]
    np.add.at(hashes, (entries.row, np.searchsorted(starts, entries.col, "right") - 1), changes)
    return hashes


def _keys_and_starts(columns: int, parts: int) -> tuple[Host, Host]:
    """Return a pseudo-random key for each column, and the first column of each part."""
    keys = _mixed(np.arange(1, columns + 1, dtype="uint64"))
    return keys, np.unique(np.arange(parts) * columns // parts)


def _mixed(words: Host) -> Host:
    """Scramble 64-bit integers in place, by the finaliser of SplitMix64."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words
