"""The n x n kernel matrix, as square tiles of its lower triangle.

Tiles halve the memory, are updated in place on every backend, keep each call far below the 32-bit
limits of cuSOLVER, and return to Python often enough for a progress bar and Ctrl-C.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from spectral_arl_backends import Array

from .._features.bases import Space
from .._input.dataset import Dataset
from .._workspace import Workspace, row_blocks


def tile_size(work: Workspace, width: int) -> int:
    fastest = 4096 if work.ops.on_gpu else 1024
    affordable = min(int((work.memory / 256) ** 0.5), work.memory // (256 * width))
    return max(16, min(fastest, affordable))


class KernelMatrix:
    """D K D, where the diagonal of D is `root`: the square roots of the rows' weights."""

    def __init__(self, data: Dataset, space: Space, work: Workspace) -> None:
        self.data, self.space, self.work = data, space, work
        self.root = np.ones(len(data)) if data.weights is None else np.sqrt(data.weights)
        self.spans = list(row_blocks(len(data), tile_size(work, data.rows.width)))
        self.pairs = [(i, j) for i in range(len(self.spans)) for j in range(i + 1)]
        self._kept: dict[tuple[int, int], Array] = {}
        self._left = self._operands(space.kernel._left)
        self._right = self._operands(space.kernel._right)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def tile_bytes(self) -> int:
        return int(self.spans[0].stop ** 2 * self.work.itemsize)

    def _operands(self, side: Callable[[object, Array], Array]) -> Callable[[int], Array]:
        rows, work, spans = self.data.rows, self.work, self.spans
        wide = max(work.dtype, rows.precision)
        points = self.space.points(work.ops, work.dtype, wide)

        def operand(i: int) -> Array:
            return side(work.ops.xp, points(rows.block(spans[i], work.ops, wide)))

        small = len(rows) * rows.width * work.itemsize < min(work.memory / 32, 2**28)
        return cache(operand) if small else operand

    def tile(self, i: int, j: int) -> Array:
        """A new array with the tile in row i and column j."""
        ops = self.work.ops
        tile = self.space.kernel._between(ops, self._left(i), self._right(j))
        if self.data.weights is not None:
            tile *= ops.from_host(self.root[self.spans[i], None], self.work.dtype)
            tile *= ops.from_host(self.root[self.spans[j]], self.work.dtype)
        return tile

    def split(self, columns: Array) -> list[Array]:
        """A matrix with n rows, in the tiles' type and cut to their heights."""
        ops = self.work.ops
        return [ops.astype(ops.take_rows(columns, span), self.work.dtype) for span in self.spans]

    def multiply(self, columns: Array, memory: float = 0) -> Array:
        """D K D columns, in float64. Up to `memory` bytes of tiles are kept for the next call."""
        ops, parts = self.work.ops, self.split(columns)
        sums: list[Array] = [0.0] * len(parts)
        for i, j in self.pairs:
            tile = self._kept[i, j] if (i, j) in self._kept else self.tile(i, j)
            if (len(self._kept) + 1) * self.tile_bytes <= memory:
                self._kept[i, j] = tile
            sums[i] = sums[i] + ops.astype(ops.matmul(tile, parts[j]), "float64")
            if i != j:
                sums[j] = sums[j] + ops.astype(ops.matmul(parts[i].T, tile).T, "float64")
        return ops.xp.concat(sums, axis=0)

    def release(self) -> None:
        self._kept.clear()

    def dense(self) -> Array:
        xp, tiles = self.work.ops.xp, {pair: self.tile(*pair) for pair in self.pairs}
        count = range(len(self.spans))
        strips = [[tiles[i, j] if j <= i else tiles[j, i].T for j in count] for i in count]
        return xp.concat([xp.concat(strip, axis=1) for strip in strips], axis=0)
