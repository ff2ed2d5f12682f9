"""The n x n kernel matrix as square tiles of its lower triangle, and its factorisations.

Tiles halve the memory, are updated in place on every backend, keep each call far below the 32-bit
limits of cuSOLVER, and return to Python often enough for a progress bar and Ctrl-C.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host

from .._data.dataset import Dataset
from .._data.sparse import CentredSparse
from .._errors import LostPrecision
from .._kernels import ScaledKernel, not_psd
from .._maps import placed_arrays, scaled_rows
from .._precision import KERNEL_RANK, NOT_PSD
from .._workspace import Workspace, row_blocks
from .kept_blocks import KeptBlocks
from .threads import affordable_threads

Tiles = dict[tuple[int, int], Array]

_RUN = 16  # tiles of one row, which one thread takes at a time


def tile_size(work: Workspace, width: int) -> int:
    fastest = 8192 if work.ops.on_gpu else 1024
    affordable = min(int((work.memory / 256) ** 0.5), work.memory // (256 * width))
    return max(16, min(fastest, affordable))


class KernelMatrix:
    """D K D, where the diagonal of D is the rows' `sqrt_weights`. Tiles are in `dtype`."""

    def __init__(self, data: Dataset, scaled: ScaledKernel, work: Workspace, dtype: str) -> None:
        self.data, self.scaled, self.work, self.dtype = data, scaled, work, dtype
        self.itemsize = np.dtype(dtype).itemsize
        self.sqrt_weights = np.ones(len(data)) if data.weights is None else np.sqrt(data.weights)
        most = tile_size(work, max(data.rows.width, scaled.width))
        size = min(most, -(-next(row_blocks(len(data), most)).stop // 16) * 16)  # whole vectors
        self.spans = [slice(i, min(i + size, len(data))) for i in range(0, len(data), size)]
        self.pairs = [(i, j) for i in range(len(self.spans)) for j in range(i + 1)]
        self._kept: KeptBlocks | None = None
        # A pass goes along the rows of tiles, so it matters most to keep the right operands.
        size = len(data) * scaled.width * self.itemsize
        self._left = self._operands(scaled.kernel._left, size < min(work.memory / 32, 2**26))
        self._right = self._operands(scaled.kernel._right, size < work.memory / 8)
        self._sparse = [
            CentredSparse.of(data.rows.sparse_block(span), scaled.shift, scaled.multiplier)
            for span in self.spans
            if data.rows.mostly_zero and scaled.kernel._takes_sparse_rows
        ]

    def __len__(self) -> int:
        return len(self.data)

    def _operands(self, side: Callable[[object, Array], Array], keep: bool) -> Any:
        rows, work, spans = self.data.rows, self.work, self.spans
        ops, input_dtype = work.ops, max(self.dtype, rows.precision)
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
        """A matrix with n rows, in the tiles' type and cut to their heights."""
        ops, narrow = self.work.ops, self.work.ops.astype(columns, self.dtype)
        return [ops.take_rows(narrow, span) for span in self.spans]

    def multiply(self, columns: Array, memory: float = 0) -> Array:
        """D K D columns, in float64. Up to `memory` bytes of tiles are kept for the next call."""
        ops, kernel = self.work.ops, self.scaled.kernel
        if not self._sparse and ops.fuses(
            kernel._kind, self.dtype, self._right(0).shape[1], len(self) ** 2
        ):
            return self._fused_product(columns)
        if self._kept is None:
            entries = (len(self) ** 2 + len(self) * self.spans[0].stop) // 2
            room = min(entries, max(0, int(memory // self.itemsize)))
            self._kept = KeptBlocks(ops, room, self.dtype)
        parts, count = self.split(columns), len(self.spans)
        runs = [
            (i, range(j, min(j + _RUN, i + 1))) for i in range(count) for j in range(0, i + 1, _RUN)
        ]
        is_long = len(self._kept) < len(self.pairs)
        products = ops.side_by_side(
            partial(self._run_products, self._kept, parts),
            self.work.track(runs, "kernel") if is_long else runs,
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
        return self.itemsize * height * (height + 3 * width)

    def _run_products(
        self, kept: KeptBlocks, parts: list[Array], run: tuple[int, range]
    ) -> tuple[Array, list[Array]]:
        """For a run of tiles T in row i: the sum of T parts[j], and each parts[i]'T."""
        ops, (i, columns), left = self.work.ops, run, cache(self._left)
        own: Array = 0.0
        mirrored, transposed = [], parts[i].T
        for j in columns:
            tile = kept.get((i, j), partial(self.tile, i, j, left))
            own += ops.matmul(tile, parts[j])
            if i != j:
                mirrored.append(ops.matmul(transposed, tile))
        return own, mirrored

    def _fused_product(self, columns: Array) -> Array:
        """The same with no tiles, in memory that grows only in step with the rows."""
        ops, spans = self.work.ops, range(len(self.spans))
        left, right = (
            ops.xp.concat(list(map(side, spans)), axis=0) for side in (self._left, self._right)
        )
        d, none = ops.from_host(self.sqrt_weights[:, None]), 0 * left[:, 0]
        return d * ops.kernel_product(
            self.scaled.kernel._kind, left, right, d * columns, (none, none)
        )

    def release(self) -> None:
        self._kept = None
        self._left.cache_clear()
        self._right.cache_clear()

    def dense(self) -> Array:
        xp, tiles = self.work.ops.xp, {pair: self.tile(*pair) for pair in self.pairs}
        count = range(len(self.spans))
        strips = [[tiles[i, j] if j <= i else tiles[j, i].T for j in count] for i in count]
        return xp.concat([xp.concat(strip, axis=1) for strip in strips], axis=0)


def solve_cholesky(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """V and K V, where (K + shift I) V + d b' = T and d'V = 0, with d = `K.sqrt_weights`.

    That is the regression on the centred kernel, at the cost of one more right-hand side.
    """
    d = K.sqrt_weights[:, None]
    solved = _substitute(K, _factor(K, shift), np.hstack([T, d]))
    U, u = solved[:, :-1], solved[:, -1:]
    b = (d.T @ U) / (d.T @ u)
    V = U - u @ b
    return V, T - shift * V - d @ b


def _factor(K: KernelMatrix, shift: float) -> Tiles:
    """A column of tiles at a time: all of its products, then all of its solves.

    A library may run those on two pools of threads, which slow each other whenever they take turns.
    """
    ops, count = K.work.ops, len(K.spans)
    steps = [(i, j, solve) for j in range(count) for solve in (0, 1) for i in range(j, count)]
    L: Tiles = {}
    for i, j, solve in K.work.track(steps, "Cholesky"):
        if not solve:
            L[i, j] = _remainder(K, L, i, j)
        elif i != j:
            L[i, j] = ops.solve_triangular(L[j, j], L.pop((i, j)).T, consume=True).T
        elif (factor := ops.cholesky(ops.add_diagonal(L.pop((j, j)), shift))) is not None:
            L[j, j] = factor
        else:
            raise indefinite(K, shift)
    return L


def _remainder(K: KernelMatrix, L: Tiles, i: int, j: int) -> Array:
    """A tile of K, less what the columns to its left account for."""
    ops, tile = K.work.ops, K.tile(i, j)
    for k in range(j):
        if i == j:
            tile = ops.subtract_square(tile, L[i, k])
        else:
            tile = ops.subtract_product(tile, L[i, k], L[j, k])
    return tile


def _substitute(K: KernelMatrix, L: Tiles, b: Host) -> Host:
    """(L L')^-1 b."""
    ops = K.work.ops
    x = K.split(ops.from_host(b))
    for i, j in K.pairs:
        x[i] = ops.solve_triangular(L[i, i], x[i]) if i == j else x[i] - ops.matmul(L[i, j], x[j])
    for i, j in reversed(K.pairs):
        if i == j:
            x[i] = ops.solve_triangular(L[i, i], x[i], transpose=True)
        else:
            x[j] = x[j] - ops.matmul(L[i, j].T, x[i])
    return ops.to_host(ops.xp.concat(x, axis=0)).astype("float64")


def indefinite(K: KernelMatrix, shift: float) -> Exception:
    if K.dtype == "float32":
        return LostPrecision("the ridge is lost in the rounding of the kernel matrix")
    return ValueError(
        f"The kernel matrix is not positive definite with ridge={shift / len(K):g}. Either the"
        " kernel is not positive semi-definite, or this ridge is lost in rounding: raise it, or"
        " pass ridge=0 for the pseudo-inverse."
    )


def solve_eigh(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """V = (H K H + shift I)^+ T and K V, where H projects out the direction `K.sqrt_weights`."""
    ops, xp, dtype = K.work.ops, K.work.ops.xp, K.dtype
    if dtype == "float32" and not shift:
        raise LostPrecision("ridge=0 needs the rank of the kernel matrix")
    e = K.sqrt_weights[:, None] / np.linalg.norm(K.sqrt_weights)
    matrix = K.dense()
    trace = float(ops.to_host(xp.linalg.diagonal(matrix)).sum())
    Ke = ops.to_host(ops.matmul(matrix, ops.from_host(e, dtype)))
    a = Ke - e * (e.T @ Ke) / 2  # H K H = K - a e' - e a'
    pair = (ops.from_host(np.hstack(columns), dtype) for columns in ([a, e], [e, a]))
    values, vectors = ops.eigh(ops.subtract_product(matrix, *pair))
    values = ops.to_host(values).astype("float64")[:, None]
    if values[0] < -NOT_PSD[dtype] * trace:
        raise not_psd(f"its eigenvalues on X run from {values[0, 0]:.3g} to {values[-1, 0]:.3g}")
    # The most negative eigenvalue shows how much rounding the matrix really holds.
    resolved = values + shift > max(KERNEL_RANK * trace, -4 * values[0, 0])
    inverse = np.where(resolved, 1 / np.where(resolved, values + shift, 1), 0)
    parts = inverse * ops.to_host(ops.matmul(vectors.T, ops.from_host(T, dtype)))
    both = ops.matmul(vectors, ops.from_host(np.hstack([parts, values * parts]), dtype))
    V, fitted = np.hsplit(ops.to_host(both).astype("float64"), 2)
    V = V - e @ (e.T @ V)
    return V, fitted + e @ (Ke.T @ V)
