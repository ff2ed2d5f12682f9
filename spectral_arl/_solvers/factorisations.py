"""The exact kernel regression by a Cholesky factorisation in tiles, or an eigendecomposition."""

import numpy as np

from spectral_arl_backends import Array, Host

from .._core.errors import LostPrecision
from .._core.precision import KERNEL_RANK, NOT_PSD
from .._mapping.kernels import not_psd
from .tiles import KernelMatrix, indefinite

Tiles = dict[tuple[int, int], Array]


def solve_cholesky(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """Solve (K + shift I) V + d b' = T with d'V = 0, and return V and K V.

    Here d is `K.sqrt_weights`, and b is the intercept. That is the regression on the centred
    kernel, at the cost of one more right-hand side.
    """
    d = K.sqrt_weights[:, None]
    solved = _substitute(K, _factor(K, shift), np.hstack([T, d]))
    U, u = solved[:, :-1], solved[:, -1:]
    b = (d.T @ U) / (d.T @ u)
    V = U - u @ b
    return V, T - shift * V - d @ b


def _factor(K: KernelMatrix, shift: float) -> Tiles:
    """The tiles of the lower Cholesky factor of K + shift I.

    It takes a column of tiles at a time: all of its products, then all of its solves. A library may
    run those on two pools of threads, which slow each other whenever they take turns.
    """
    ops, count = K.work.ops, len(K.spans)
    stages = ("subtract", "solve")
    steps = [(i, j, stage) for j in range(count) for stage in stages for i in range(j, count)]
    L: Tiles = {}
    for i, j, stage in K.work.track(steps, "Cholesky"):
        if stage == "subtract":
            L[i, j] = _remainder(K, L, i, j)
        elif i != j:
            L[i, j] = ops.solve_triangular(L[j, j], L.pop((i, j)).T, consume=True).T
        elif (factor := ops.cholesky(ops.add_diagonal(L.pop((j, j)), shift))) is not None:
            L[j, j] = factor
        else:
            raise indefinite(K, shift)
    return L


def _remainder(K: KernelMatrix, L: Tiles, i: int, j: int) -> Array:
    """Tile (i, j) of K, less what the columns of the factor L to its left account for."""
    ops = K.work.ops
    tile = K.tile(i, j)
    for k in range(j):
        if i == j:
            tile = ops.subtract_square(tile, L[i, k])
        else:
            tile = ops.subtract_product(tile, L[i, k], L[j, k])
    return tile


def _substitute(K: KernelMatrix, L: Tiles, b: Host) -> Host:
    """Solve L L' x = b for x, by forward and then backward substitution."""
    ops = K.work.ops
    x = K.split(ops.from_host(b))
    for i, j in K.pairs:
        if i == j:
            x[i] = ops.solve_triangular(L[i, i], x[i])
        else:
            x[i] = x[i] - ops.matmul(L[i, j], x[j])
    for i, j in reversed(K.pairs):
        if i == j:
            x[i] = ops.solve_triangular(L[i, i], x[i], transpose=True)
        else:
            x[j] = x[j] - ops.matmul(L[i, j].T, x[i])
    return ops.to_host(ops.xp.concat(x, axis=0)).astype("float64")


def solve_eigh(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """Return V = (H K H + shift I)^+ T and K V, by an eigendecomposition.

    H centres the kernel: it projects out the direction `K.sqrt_weights`.
    """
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
