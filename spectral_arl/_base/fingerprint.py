"""A summary of a set of rows, by which to tell that another set overlaps it. It holds no row.

It is a count sketch (Charikar, Chen and Farach-Colton, 2002): each row adds 1 or -1 to one counter,
as its hash decides. The inner product of two sketches estimates the rows that they share.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._core.workspace import row_blocks
from .._data.hashes import bits_of, hashed_rows, hashed_sparse_rows, rows_at_once
from .._data.rows import Rows
from .._files.archive import Node

_MOST_COUNTERS = 8192
_ROWS_PER_COUNTER = 8  # the fewest on average, so that a counter says little about any one row
_STANDARD_ERRORS = 5  # by which an overlap must exceed chance to be reported


@dataclass(frozen=True)
class Fingerprint:
    """A sketch of a set of rows, from which its overlap with another set can be estimated.

    `rows` is their number, and `digest` the sum of all their hashes, which recognises the very same
    set. `counters` is the count sketch of the rows that occur only once, and `pairs` is the number
    of rows that occur exactly twice.
    """

    rows: int
    digest: str
    counters: tuple[int, ...]
    pairs: int

    @classmethod
    def of(cls, *parts: Rows) -> "Fingerprint":
        """The fingerprint of all the rows of `parts` together."""
        hashes = np.concatenate([_hashes(rows) for rows in parts])
        size = min(_MOST_COUNTERS, len(hashes) // _ROWS_PER_COUNTER + 1)
        values, copies = np.unique(hashes, return_counts=True)
        counters = _sketch(values[copies == 1], size)
        pairs = int(np.count_nonzero(copies == 2))
        return cls(len(hashes), f"{hashes.sum():016x}", tuple(counters.tolist()), pairs)

    def shared_with(self, rows: Rows) -> int:
        """Estimate how many of `rows` are in the sketched set, or 0 if chance could explain it."""
        hashes = _hashes(rows)
        if f"{hashes.sum():016x}" == self.digest:
            return len(rows)
        values, copies = np.unique(hashes, return_counts=True)
        own = np.array(self.counters, dtype="float64")
        other = _sketch(values[copies == 1], len(own)).astype("float64")
        # Different people can have equal rows. The pairs within either set bound how often they do.
        ratio = self.rows / len(rows)
        by_chance = 2 * min(int(np.count_nonzero(copies == 2)) * ratio, self.pairs / ratio)
        error = np.sqrt((own @ own) * (other @ other) / len(own) + by_chance)
        clear = own @ other > by_chance + _STANDARD_ERRORS * error
        return min(int(own @ other), self.rows, len(rows)) if clear else 0

    @classmethod
    def read(cls, node: Node) -> "Fingerprint":
        if not (counters := node.items("counters", int)):
            raise InvalidValueError("the fingerprint has no counters")
        return cls(node.get("rows", int), node.get("digest", str), counters, node.get("pairs", int))


def _hashes(rows: Rows) -> Host:
    """A 64-bit hash of each row, taken in float32 so that a file's float type does not matter."""
    with np.errstate(over="ignore"):
        if rows.is_sparse:
            matrix = rows.sparse_block(slice(0, len(rows))).astype("float32")
            return hashed_sparse_rows(matrix)[:, 0]
        spans = row_blocks(len(rows), rows_at_once(rows))
        blocks = (rows.host(span).astype("float32", copy=False) for span in spans)
        return np.concatenate([hashed_rows(bits_of(block))[:, 0] for block in blocks])


def _sketch(hashes: Host, size: int) -> Host:
    """A count sketch with `size` counters. A hash's top bit is its sign, and it picks a counter."""
    signs = np.where(hashes >> np.uint64(63), 1, -1)
    return np.bincount((hashes % np.uint64(size)).astype("int64"), signs, size).astype("int64")
