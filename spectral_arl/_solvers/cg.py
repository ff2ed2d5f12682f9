"""The exact kernel regression by conjugate gradients, with a Nystrom preconditioner."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Array, Host

from .._errors import LostPrecision
from .._precision import EPS
from .._projection import RowReader
from .iterative import Operator, column_products, conjugate_gradients, still_needed
from .landmarks import draw_landmarks, factor_landmarks
from .tiles import KernelMatrix, indefinite

_MOST_STEPS = 1000  # when there is nothing to fall back on
_MOST_LANDMARKS = {False: 2000, True: 10_000}  # on a CPU and on a GPU


def preconditioner_rank(K: KernelMatrix, memory: float) -> int:
    """More landmarks cost n m^2 once, and save passes over the n x n matrix."""
    affordable = min(memory / (2 * K.itemsize * len(K)), (memory / 128) ** 0.5)
    most = _MOST_LANDMARKS[K.work.ops.on_gpu]
    return max(1, int(min(12 * len(K) ** 0.5, len(K) / 4, most, affordable)))


def solve_cg(
    K: KernelMatrix,
    systems: Sequence[tuple[Host, Host]],
    shift: float,
    tolerances: tuple[float, float],
    steps: int,
    memory: float,
) -> tuple[Host, Host]:
    """V = (H K H + shift I)^-1 T and K V, side by side for each system (inside, T).

    H keeps the rows `inside`, and projects out the direction `K.sqrt_weights` there. The first
    system has all the rows. `tolerances` are for it, and for the others. It keeps up to
    `memory` bytes, and after any given `steps` it gives way to the next attempt.
    """
    ops, xp, (tol, rough) = K.work.ops, K.work.ops.xp, tolerances
    widths, rank = [T.shape[1] for _, T in systems], preconditioner_rank(K, memory)
    masks = np.column_stack([inside for inside, _ in systems])
    directions = masks * K.sqrt_weights[:, None]
    directions /= np.linalg.norm(directions, axis=0)
    inside, e = (ops.from_host(np.repeat(a, widths, axis=1)) for a in (masks, directions))
    B, first = ops.from_host(np.hstack([T for _, T in systems])), widths[0]
    inverse, error = _preconditioner(K, masks, widths, shift, rank), math.inf

    def centred(x: Array) -> Array:
        own = e[:, : x.shape[1]]
        return inside[:, : x.shape[1]] * x - own * xp.sum(own * x, axis=0)

    def multiply(x: Array) -> Array:
        """Not centred, so that the residual gives K V. The preconditioner removes the rest."""
        image = K.multiply(x, memory - K.itemsize * len(K) * rank) + shift * x
        if not np.all(column_products(ops, x, image) >= 0):
            raise indefinite(K, shift)
        return image

    def unsettled(V: Array, residual: Array, energy: Host) -> int:
        nonlocal error
        both = map(centred, (residual, B[:, : V.shape[1]] - residual - shift * V))
        left, size = (column_products(ops, x, x) for x in both)
        errors = np.sqrt(left / (size[:first].max() or 1e-300))
        error = float(errors[:first].max())
        goals = np.where(np.arange(len(errors)) < first, tol, max(tol, rough))
        return still_needed(~(errors <= goals), first)

    V, residual = conjugate_gradients(
        multiply, lambda x: centred(inverse(centred(x))), B, unsettled, steps or _MOST_STEPS, K.work
    )
    K.release()
    if error <= tol:
        return ops.to_host(V), ops.to_host(B - residual - shift * V)
    if steps:
        raise LostPrecision(f"they do not converge in {steps} steps")
    raise ValueError(
        f"Conjugate gradients reached a residual of {error:.1e}, not tol={tol:g}, in"
        f" {_MOST_STEPS} steps. Raise ridge={shift / len(K):g} or tol, or use"
        ' sa.Exact(method="cholesky").'
    )


def _preconditioner(
    K: KernelMatrix, masks: Host, widths: list[int], shift: float, rank: int
) -> Operator:
    """A multiple of (F F' + s I)^-1 by Woodbury's formula, for the centred Nystrom features F.

    Each column of `masks` marks the rows of F for so many columns of the argument as `widths` says.
    s is `shift` plus the mean of the diagonal that F leaves out, which acts like more ridge.
    """
    ops, xp = K.work.ops, K.work.ops.xp
    blocks, left_out = _features(K, rank)
    whole = None
    for block in blocks:
        whole = ops.add_gram(whole, block)
    whole = ops.finish_gram(whole)
    # The formula subtracts nearly equal terms, so s must stand well above their rounding.
    rounding = EPS[K.dtype] * float(ops.to_host(xp.linalg.diagonal(whole)).sum())
    shift, factors = max(shift + left_out, 10 * rounding), []

    def adjoint(x: Array) -> Array:
        parts = (ops.matmul(part.T, block) for part, block in zip(K.split(x), blocks, strict=True))
        total: Array = sum(ops.astype(part, "float64") for part in parts)
        return total.T

    for inside in masks.T:
        outside, d = None, inside * K.sqrt_weights
        for block, span in zip(blocks, K.spans, strict=True):
            if len(rows := np.flatnonzero(~inside[span])):
                outside = ops.add_gram(outside, ops.take_rows(block, rows))
        mean = adjoint(ops.from_host(d[:, None] / np.linalg.norm(d)))
        scatter = whole - (0.0 if outside is None else ops.finish_gram(outside))
        scatter = ops.add_diagonal(ops.subtract_product(scatter, mean, mean), shift)
        if (factor := ops.cholesky(scatter, consume=True)) is None:
            raise indefinite(K, shift)
        factors.append(factor)

    def apply(x: Array) -> Array:
        """x is centred, and the caller centres the result, so the blocks need not be."""
        y, edges = adjoint(x), pairwise(accumulate(widths, initial=0))
        solved = [
            ops.solve_triangular(L, ops.solve_triangular(L, y[:, a:b]), transpose=True)
            for L, (a, b) in zip(factors, edges, strict=True)
            if a < x.shape[1]
        ]
        y = ops.astype(xp.concat(solved, axis=1), K.dtype)
        return x - ops.stack_rows((ops.matmul(block, y) for block in blocks), x.shape, "float64")

    return apply


def _features(K: KernelMatrix, rank: int) -> tuple[list[Array], float]:
    """Weighted and roughly centred blocks of Nystrom features, and the diagonal that they miss."""
    data, ops, xp, dtype = K.data, K.work.ops, K.work.ops.xp, K.dtype
    landmarks = factor_landmarks(K.scaled, draw_landmarks(data, rank, 0), ops)
    factor = ops.astype(
        landmarks.factor if dtype == "float64" else landmarks.for_float32(ops)[0], dtype
    )
    features = RowReader.of(
        landmarks.features, data.rows, ops, dtype, max(dtype, data.rows.precision)
    )
    blocks: list[Array] = []
    for span in K.work.track(K.spans, "preconditioner"):
        block = ops.solve_triangular(factor, features.read(data.rows, span).T, consume=True).T
        scales = ops.from_host(K.sqrt_weights[span, None], dtype)
        if not blocks:
            centre = xp.sum(block, axis=0) / block.shape[0]
            missed = xp.linalg.diagonal(K.tile(0, 0)) - xp.sum((block * scales) ** 2, axis=1)
        block -= centre
        if data.weights is not None:
            block *= scales
        blocks.append(block)
    return blocks, max(0.0, float(ops.to_host(missed).mean()))
