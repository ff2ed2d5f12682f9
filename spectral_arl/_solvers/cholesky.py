"""The exact kernel regression by a tiled Cholesky factorisation."""

import numpy as np

from spectral_arl_backends import Array, Host

from .._errors import LostPrecision
from .tiles import KernelMatrix

Factor = dict[tuple[int, int], Array]


def solve(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """V and K V, where (K + shift I) V + d b' = T and d'V = 0, with d = `K.root`.

    That is the regression on the centred kernel, at the cost of one more right-hand side.
    """
    d = K.root[:, None]
    solved = _substitute(K, _factor(K, shift), np.hstack([T, d]))
    U, u = solved[:, :-1], solved[:, -1:]
    b = (d.T @ U) / (d.T @ u)
    V = U - u @ b
    return V, T - shift * V - d @ b


def _factor(K: KernelMatrix, shift: float) -> Factor:
    """A column of tiles at a time: all of its products, then all of its solves.

    A library may run those on two pools of threads, which slow each other whenever they take turns.
    """
    ops, count = K.work.ops, len(K.spans)
    steps = [(i, j, solve) for j in range(count) for solve in (0, 1) for i in range(j, count)]
    L: Factor = {}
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


def _remainder(K: KernelMatrix, L: Factor, i: int, j: int) -> Array:
    """A tile of K, less what the columns to its left account for."""
    ops, tile = K.work.ops, K.tile(i, j)
    for k in range(j):
        if i == j:
            tile = ops.subtract_square(tile, L[i, k])
        else:
            tile = ops.subtract_product(tile, L[i, k], L[j, k])
    return tile


def _substitute(K: KernelMatrix, L: Factor, b: Host) -> Host:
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
    if K.work.dtype == "float32":
        return LostPrecision("the ridge is lost in the rounding of the kernel matrix")
    return ValueError(
        f"The kernel matrix is not positive definite with ridge={shift / len(K):g}. Either the"
        " kernel is not positive semi-definite, or this ridge is lost in rounding: raise it, or"
        " pass ridge=0 for the pseudo-inverse."
    )
