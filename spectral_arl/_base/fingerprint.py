"""A summary of a set of rows, by which to tell that another set overlaps it. It holds no row.

It is a count sketch (Charikar, Chen and Farach-Colton, 2002): each row adds 1 or -1 to one counter,
as its hash decides. The inner product of two sketches estimates the rows that they share.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._files.archive import Node
from .._input.rows import Rows

_MOST_COUNTERS = 1024
_ROWS_PER_COUNTER = 8  # at least, so that a counter says little about any one row
_BLOCK_CELLS = 2**20
_STANDARD_ERRORS = 5


@dataclass(frozen=True)
class Fingerprint:
    """`digest` is the sum of all hashes. `counters` sketch the rows that occur only once."""

    rows: int
    digest: str
    counters: tuple[int, ...]

    @classmethod
    def of(cls, rows: Rows) -> "Fingerprint":
        hashes = _hashes(rows)
        size = min(_MOST_COUNTERS, len(rows) // _ROWS_PER_COUNTER + 1)
        values, copies = np.unique(hashes, return_counts=True)
        counters = _sketch(values[copies == 1], size)
        return cls(len(rows), f"{hashes.sum():016x}", tuple(counters.tolist()))

    def shared_with(self, rows: Rows) -> int:
        """About how many of `rows` are among these. 0 unless that is clearly more than chance."""
        hashes = _hashes(rows)
        if f"{hashes.sum():016x}" == self.digest:
            return len(rows)
        values, copies = np.unique(hashes, return_counts=True)
        own = np.array(self.counters, dtype="float64")
        other = _sketch(values[copies == 1], len(own)).astype("float64")
        # Different people can have equal rows. The pairs within one set bound how often they do.
        by_chance = 2 * np.count_nonzero(copies == 2) * self.rows / len(rows)
        error = np.sqrt((own @ own) * (other @ other) / len(own) + by_chance)
        clear = own @ other > by_chance + _STANDARD_ERRORS * error
        return min(int(own @ other), self.rows, len(rows)) if clear else 0

    @classmethod
    def read(cls, node: Node) -> "Fingerprint":
        if not (counters := node.items("counters", int)):
            raise ValueError("the fingerprint has no counters")
        return cls(node.get("rows", int), node.get("digest", str), counters)


def _hashes(rows: Rows) -> Host:
    """Of each row's numbers as float32, so that it does not matter which type a file has."""
    step, parts = max(1, _BLOCK_CELLS // rows.width), []
    columns = _mixed(np.arange(1, rows.width + 1, dtype="uint64"))
    for start in range(0, len(rows), step):
        with np.errstate(over="ignore"):
            block = rows.host(slice(start, min(start + step, len(rows)))).astype("float32")
        bits = (block + np.float32(0)).view("uint32")  # the sum turns -0 into 0
        parts.append(_mixed(bits + columns).sum(axis=1))
    return np.concatenate(parts)


def _mixed(words: Host) -> Host:
    """The finaliser of SplitMix64. Saved models depend on it."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(words ^ (words >> np.uint64(31)))


def _sketch(hashes: Host, size: int) -> Host:
    signs = np.where(hashes >> np.uint64(63), 1, -1)
    return np.bincount((hashes % np.uint64(size)).astype("int64"), signs, size).astype("int64")
