"""The n x n kernel matrix as square tiles of its lower triangle.

Tiles halve the memory, are updated in place on every backend, keep each call far below the 32-bit
limits of cuSOLVER, and return to Python often enough for a progress bar and Ctrl-C.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from spectral_arl_backends import Array

from .._core.errors import InvalidValueError, LostPrecision
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.sparse import CentredSparse
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import placed_arrays, scaled_rows
from .kept_blocks import KeptBlocks
from .threads import affordable_threads

_RUN = 16  # the most tiles in a run: neighbours in one row, which one thread takes together


def tile_size(work: Workspace, width: int) -> int:
    """The most rows in a tile, for an X of `width` columns: the fastest that memory allows."""
    fastest = 8192 if work.ops.on_gpu else 1024
    affordable = min(int((work.memory / 256) ** 0.5), work.memory // (256 * width))
    return max(16, min(fastest, affordable))


def _tile_spans(rows: int, most: int) -> list[slice]:
    """The rows of each tile: at most `most`, and if possible a multiple of 16 (whole vectors)."""
    even = next(row_blocks(rows, most)).stop
    size = min(most, 16 * math.ceil(even / 16))
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]


class KernelMatrix:
    """The weighted kernel matrix D K D, whose tiles are computed in `dtype` when needed.

    The diagonal of D is `sqrt_weights`, the roots of the rows' weights. `spans` has the rows of
    each tile, and `pairs` has the positions (i, j) of the tiles in the lower triangle.
    """

    def __init__(self, data: Dataset, scaled: ScaledKernel, work: Workspace, dtype: str) -> None:
        self.data, self.scaled, self.work, self.dtype = data, scaled, work, dtype
        self.itemsize = np.dtype(dtype).itemsize
        self.sqrt_weights = np.ones(len(data)) if data.weights is None else np.sqrt(data.weights)
        self.spans = _tile_spans(len(data), tile_size(work, max(data.rows.width, scaled.width)))
        self.pairs = [(i, j) for i in range(len(self.spans)) for j in range(i + 1)]
        self._kept: KeptBlocks | None = None
        # A pass goes along the rows of tiles, so it matters most to keep the right operands.
        x_bytes = len(data) * scaled.width * self.itemsize
        self._left = self._operands(scaled.kernel._left, x_bytes < min(work.memory / 32, 2**26))
        self._right = self._operands(scaled.kernel._right, x_bytes < work.memory / 8)
        self._sparse: list[CentredSparse] = []
        if data.rows.mostly_zero and scaled.kernel._takes_sparse_rows:
            self._sparse = [
                CentredSparse.of(data.rows.sparse_block(span), scaled.shift, scaled.multiplier)
                for span in self.spans
            ]

    def __len__(self) -> int:
        return len(self.data)

    def _operands(self, side: Callable[[object, Array], Array], keep: bool) -> Any:
        """A function from i to the rows of span i, prepared as one `side` of the kernel.

        It caches every result if `keep` is set, and otherwise only the last.
        """
        rows, work, spans = self.data.rows, self.work, self.spans
        ops = work.ops
        input_dtype = max(self.dtype, rows.precision)
        arrays = placed_arrays(ops, self.scaled.arrays(), self.dtype, input_dtype)

        def operand(i: int) -> Array:
            block = rows.block(spans[i], ops, input_dtype)
            return side(ops.xp, scaled_rows(ops, arrays, block, self.dtype))

        return lru_cache(None if keep else 1)(operand)

    def tile(self, i: int, j: int, left: Callable[[int], Array] | None = None) -> Array:
        """A new array with the tile in row i and column j. `left` may cache its left operand."""
        ops = self.work.ops
        if self._sparse:
            a, b = self._sparse[i], self._sparse[j]
            values = self.scaled.kernel._of_products(
                a.inner(b), a.squared_lengths(), b.squared_lengths()
            )
            tile = ops.from_host(values, self.dtype)
        else:
            tile = self.scaled.kernel._between(ops, (left or self._left)(i), self._right(j))
        if self.data.weights is not None:
            tile *= ops.from_host(self.sqrt_weights[self.spans[i], None], self.dtype)
            tile *= ops.from_host(self.sqrt_weights[self.spans[j]], self.dtype)
        return tile

    def diagonal(self, i: int) -> Array:
        """The diagonal of tile (i, i), which a kernel of distances has no need to compute."""
        ops, kernel = self.work.ops, self.scaled.kernel
        if kernel._on_distances and kernel._is_built_in:
            return ops.from_host(self.sqrt_weights[self.spans[i]] ** 2, self.dtype)
        return ops.xp.linalg.diagonal(self.tile(i, i))

    def split(self, columns: Array) -> list[Array]:
        """Cast a matrix with n rows to the tiles' type, and cut it to their heights."""
        ops = self.work.ops
        narrow = ops.astype(columns, self.dtype)
        return [ops.take_rows(narrow, span) for span in self.spans]

    def multiply(self, columns: Array, memory: float = 0) -> Array:
        """The product D K D `columns`, in float64.

        Up to `memory` bytes of tiles are kept for the next call.
        """
        ops, kernel = self.work.ops, self.scaled.kernel
        if not self._sparse and ops.fuses(
            kernel._kind, self.dtype, self._right(0).shape[1], len(self) ** 2
        ):
            return self._fused_product(columns)
        if self._kept is None:
            entries = (len(self) ** 2 + len(self) * self.spans[0].stop) // 2
            room = min(entries, max(0, int(memory // self.itemsize)))
            self._kept = KeptBlocks(ops, room, self.dtype)
        parts = self.split(columns)
        count = len(self.spans)
        runs = [
            (i, range(j, min(j + _RUN, i + 1))) for i in range(count) for j in range(0, i + 1, _RUN)
        ]
        recomputes = len(self._kept) < len(self.pairs)
        products = ops.side_by_side(
            partial(self._run_products, self._kept, parts),
            self.work.track(runs, "kernel") if recomputes else runs,
            affordable_threads(kernel, len(runs), self._tile_bytes(), self.work),
        )
        # What lies above the diagonal is added up transposed, as the products give it.
        lower = [ops.xp.zeros_like(ops.take_rows(columns, span)) for span in self.spans]
        upper = [ops.xp.zeros_like(total.T) for total in lower]
        for (i, run), (own, mirrored) in zip(runs, products, strict=True):
            lower[i] += own
            for j, product in zip(run, mirrored, strict=False):
                upper[j] += product
        return ops.xp.concat(lower, axis=0) + ops.xp.concat(upper, axis=1).T

    def _tile_bytes(self) -> int:
        """The memory of one tile and of the rows from which it is computed."""
        height = self.spans[0].stop
        width = max(self.scaled.width, self.data.rows.width)
        return int(self.itemsize * height * (height + 3 * width))

    def _run_products(
        self, kept: KeptBlocks, parts: list[Array], run: tuple[int, range]
    ) -> tuple[Array, list[Array]]:
        """Multiply a run of tiles in row i, and their mirror images, by the `parts` of a matrix.

        Returns the sum over j of tile (i, j) times parts[j], and the list of parts[i]' times each
        tile that is off the diagonal.
        """
        ops = self.work.ops
        i, columns = run
        left = cache(self._left)
        own: Array = 0.0
        mirrored = []
        transposed = parts[i].T
        for j in columns:
            tile = kept.get((i, j), partial(self.tile, i, j, left))
            own += ops.matmul(tile, parts[j])
            if i != j:
                mirrored.append(ops.matmul(transposed, tile))
        return own, mirrored

    def _fused_product(self, columns: Array) -> Array:
        """D K D `columns`, by a device routine that forms no tiles and needs O(n) memory."""
        ops, spans = self.work.ops, range(len(self.spans))
        left, right = (
            ops.xp.concat(list(map(side, spans)), axis=0) for side in (self._left, self._right)
        )
        d = ops.from_host(self.sqrt_weights[:, None])
        zeros = 0 * left[:, 0]  # nothing is subtracted from the kernel's values
        return d * ops.kernel_product(
            self.scaled.kernel._kind, left, right, d * columns, (zeros, zeros)
        )

    def release(self) -> None:
        """Free the tiles and the operands that were kept."""
        self._kept = None
        self._left.cache_clear()
        self._right.cache_clear()

    def dense(self) -> Array:
        """The whole n x n matrix as one array on the device."""
        xp = self.work.ops.xp
        tiles = {pair: self.tile(*pair) for pair in self.pairs}
        count = range(len(self.spans))
        strips = [[tiles[i, j] if j <= i else tiles[j, i].T for j in count] for i in count]
        return xp.concat([xp.concat(strip, axis=1) for strip in strips], axis=0)


def indefinite(K: KernelMatrix, shift: float) -> Exception:
    """The error to raise when K + shift I turns out not to be positive definite."""
    if K.dtype == "float32":
        return LostPrecision("the ridge is lost in the rounding of the kernel matrix")
    return InvalidValueError(
        f"The kernel matrix is not positive definite with ridge={shift / len(K):g}. Either the"
        " kernel is not positive semi-definite, or this ridge is lost in rounding: raise it, or"
        " pass ridge=0 for the pseudo-inverse."
    )
