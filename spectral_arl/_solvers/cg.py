"""The exact kernel regression by conjugate gradients, with a Nystrom preconditioner."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import EPS
from .._mapping.projection import RowReader
from .conjugate_gradients import Iteration, Operator, columns_to_continue, conjugate_gradients
from .landmarks import draw_landmarks, factor_landmarks
from .threads import JOBS_PER_THREAD
from .tiles import KernelMatrix, indefinite

_MOST_STEPS = 1000  # when there is nothing to fall back on
_MOST_LANDMARKS_ON_CPU = 2000
_MOST_LANDMARKS_ON_GPU = 10_000
# The share of a row's variance beyond the landmarks' span that the preconditioner treats as ridge.
# From 0.1 to 0.35 it takes the fewest steps, on images, a census and Gaussian rows alike.
_AS_RIDGE = 0.2


def preconditioner_rank(K: KernelMatrix, memory: float) -> int:
    """The number of landmarks m in the preconditioner, which may take up to `memory` bytes.

    More landmarks cost n m^2 once, and save passes over the n x n matrix.
    """
    affordable = min(memory / (2 * K.itemsize * len(K)), (memory / 128) ** 0.5)
    most = _MOST_LANDMARKS_ON_GPU if K.work.ops.on_gpu else _MOST_LANDMARKS_ON_CPU
    return max(1, int(min(12 * len(K) ** 0.5, len(K) / 4, most, affordable)))


def solve_cg(
    K: KernelMatrix,
    systems: Sequence[tuple[Host, Host]],
    shift: float,
    tolerances: tuple[float, float],
    steps: int,
    memory: float,
) -> tuple[Host, Host]:
    """Return V = (H K H + shift I)^-1 T and K V, side by side for each system (inside, T).

    H keeps the rows `inside`, and projects out the direction `K.sqrt_weights` there. The first
    system has all the rows. `tolerances` has its tolerance, and that of the others. Up to `memory`
    bytes hold the preconditioner and tiles of K. If `steps` is not 0, the solve gives way to the
    next attempt after that many.
    """
    ops = K.work.ops
    tol, fold_tol = tolerances
    widths = [T.shape[1] for _, T in systems]
    first = widths[0]
    rank = preconditioner_rank(K, memory)
    masks = np.column_stack([inside for inside, _ in systems])
    B = ops.xp.concat([ops.from_host(T) for _, T in systems], axis=1)
    centred = _Centring(ops, masks, K.sqrt_weights, widths)
    precondition = _preconditioner(K, masks, widths, shift, rank)
    error = math.inf  # the first system's largest relative residual

    def multiply(x: Array) -> Array:
        """The product (K + shift I) x.

        It is not centred, so that the residual gives K V. The preconditioner removes the rest.
        """
        return K.multiply(x, memory - K.itemsize * len(K) * rank) + shift * x

    def squared_sizes(V: Array, residual: Array) -> list[Array]:
        """The squared norms of each column of the residual, and of the fitted values."""
        both = map(centred, (residual, B[:, : V.shape[1]] - residual - shift * V))
        return [ops.column_sums(x * x) for x in both]

    def active_columns(iteration: Iteration) -> int:
        nonlocal error
        if not np.all(iteration.curvature >= 0):
            raise indefinite(K, shift)
        residuals, fitted = iteration.measures
        errors = np.sqrt(residuals / (fitted[:first].max() or 1e-300))
        error = float(errors[:first].max())
        goals = np.where(np.arange(len(errors)) < first, tol, max(tol, fold_tol))
        return columns_to_continue(~(errors <= goals), first)

    V, residual = conjugate_gradients(
        multiply, precondition, B, active_columns, steps or _MOST_STEPS, K.work, squared_sizes
    )
    K.release()
    if error <= tol:
        V, KV = ops.all_to_host([V, B - residual - shift * V])
        return V, KV
    if steps:
        raise LostPrecision(f"they do not converge in {steps} steps")
    raise InvalidValueError(
        f"Conjugate gradients reached a residual of {error:.1e}, not tol={tol:g}, in"
        f" {_MOST_STEPS} steps. Raise ridge={shift / len(K):g} or tol, or use"
        ' sa.Exact(method="cholesky").'
    )


class _Centring:
    """The projection H of each system, applied to that system's columns of a matrix.

    H sets to zero the rows that are not in the system's column of `masks`, and projects out
    `direction` on the others. `widths` has the number of columns of each system.
    """

    def __init__(self, ops: Adapter, masks: Host, direction: Host, widths: list[int]) -> None:
        inside = ops.astype(ops.from_host(masks, "int8"), "float64")
        units = inside * ops.from_host(direction[:, None])
        self.units = units / ops.xp.sqrt(ops.column_sums(units * units))
        system = ops.from_host(np.repeat(np.arange(len(widths)), widths), "int64")
        self._inside, self._units = (ops.xp.take(a, system, axis=1) for a in (inside, self.units))
        self._ops = ops

    def __call__(self, x: Array) -> Array:
        units = self._units[:, : x.shape[1]]
        return self._inside[:, : x.shape[1]] * x - units * self._ops.column_sums(units * x)


def _preconditioner(
    K: KernelMatrix, masks: Host, widths: list[int], shift: float, rank: int
) -> Operator:
    """The inverse of F F' + D on each system's centred rows, for Nystrom features F.

    The diagonal D is `shift`, plus some of each row's variance that F leaves out, which acts like
    more ridge. With the rows divided by the root of D, Woodbury's formula gives the inverse.
    """
    ops, xp = K.work.ops, K.work.ops.xp
    blocks, left_out, trace = _nystrom_features(K, rank)
    # The formula subtracts nearly equal terms, so D must stand well above their rounding.
    scales = np.maximum(shift + _AS_RIDGE * left_out, 10 * EPS[K.dtype] * trace) ** -0.5
    row_scales = ops.from_host(scales[:, None])
    whole = None  # the Gram matrix of the scaled features on all the rows
    for j, part in enumerate(K.split(row_scales)):
        blocks[j] *= part
        whole = ops.add_gram(whole, blocks[j])
    whole = ops.finish_gram(whole)
    centred = _Centring(ops, masks, scales * K.sqrt_weights, widths)
    threads = len(blocks) // JOBS_PER_THREAD

    def adjoint(x: Array) -> Array:
        """The product F'x with the scaled features, in float64."""
        pairs = zip(K.split(x), blocks, strict=True)
        parts = ops.side_by_side(lambda pair: ops.matmul(pair[0].T, pair[1]), pairs, threads)
        total: Array = sum(ops.astype(part, "float64") for part in parts)
        return total.T

    # Each system's Gram matrix is the whole one, less its outside rows' and its mean's.
    means = adjoint(centred.units)
    factors = []
    for k, inside in enumerate(masks.T):
        mean = means[:, k : k + 1]
        outside = None
        for block, span in zip(blocks, K.spans, strict=True):
            if len(rows := np.flatnonzero(~inside[span])):
                outside = ops.add_gram(outside, ops.take_rows(block, rows))
        scatter = whole - (0.0 if outside is None else ops.finish_gram(outside))
        scatter = ops.add_diagonal(ops.subtract_product(scatter, mean, mean), 1.0)
        if (factor := ops.cholesky(scatter, consume=True)) is None:
            raise indefinite(K, shift)
        factors.append(factor)

    def apply(x: Array) -> Array:
        """Precondition x. It is centred before and after, so the blocks need not be."""
        x = centred(row_scales * x)
        y = adjoint(x)
        edges = pairwise(accumulate(widths, initial=0))
        solved = [
            ops.solve_triangular(L, ops.solve_triangular(L, y[:, a:b]), transpose=True)
            for L, (a, b) in zip(factors, edges, strict=True)
            if a < x.shape[1]
        ]
        y = ops.astype(xp.concat(solved, axis=1), K.dtype)
        parts = ops.side_by_side(lambda block: ops.matmul(block, y), blocks, threads)
        return row_scales * centred(x - ops.stack_rows(parts, x.shape, "float64"))

    return apply


def _nystrom_features(K: KernelMatrix, rank: int) -> tuple[list[Array], Host, float]:
    """Nystrom features of all the rows on `rank` landmarks, in blocks as high as K's tiles.

    The blocks are weighted and roughly centred. Also returns what the features leave out of each
    diagonal entry of K, and the sum of their squares.
    """
    data, ops, xp, dtype = K.data, K.work.ops, K.work.ops.xp, K.dtype
    landmarks = factor_landmarks(K.scaled, draw_landmarks(data, rank, 0), ops)
    factor = landmarks.factor if dtype == "float64" else landmarks.for_float32(ops)[0]
    factor = ops.astype(factor, dtype)
    features = RowReader.of(
        landmarks.features, data.rows, ops, dtype, max(dtype, data.rows.precision)
    )
    blocks: list[Array] = []
    missed = []
    squares = []
    for span in K.work.track(K.spans, "preconditioner"):
        block = ops.solve_triangular(factor, features.read(data.rows, span).T, consume=True).T
        if not blocks:
            centre = ops.column_sums(block) / block.shape[0]
        weights = ops.from_host(K.sqrt_weights[span] ** 2, dtype)
        missed.append(K.diagonal(len(blocks)) - weights * xp.sum(block * block, axis=1))
        block -= centre
        if data.weights is not None:
            block *= xp.sqrt(weights)[:, None]
        squares.append(xp.sum(block * block))
        blocks.append(block)
    left_out, traces = ops.all_to_host([xp.concat(missed), xp.stack(squares)])
    return blocks, np.maximum(left_out, 0).astype("float64"), float(traces.sum())
