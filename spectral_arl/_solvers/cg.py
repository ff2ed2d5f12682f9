"""The exact kernel regression by conjugate gradients, with a Nystrom preconditioner."""

from collections.abc import Callable

import numpy as np

from spectral_arl_backends import Array, Host

from .._errors import LostPrecision
from .._projection import RowReader
from .iterative import column_products, conjugate_gradients
from .landmarks import draw_landmarks, factor_landmarks
from .tiles import KernelMatrix, indefinite

_MOST_STEPS = 1000  # when there is nothing to fall back on


def preconditioner_rank(count: int, memory: float) -> int:
    """More landmarks cost n m^2 once, and save passes over the n x n matrix."""
    affordable = min(memory / (32 * count), (memory / 256) ** 0.5)
    return max(1, int(min(12 * count**0.5, count / 4, affordable)))


def solve_cg(
    K: KernelMatrix, T: Host, shift: float, tol: float, steps: int, memory: float
) -> tuple[Host, Host]:
    """V = (H K H + shift I)^-1 T and K V, where H projects out the direction `K.sqrt_weights`.

    It keeps up to `memory` bytes of K. After any given `steps`, it gives way to the next attempt.
    """
    ops, xp = K.work.ops, K.work.ops.xp
    e = ops.from_host(K.sqrt_weights[:, None] / np.linalg.norm(K.sqrt_weights))
    rank, B = preconditioner_rank(len(K), memory), ops.from_host(T)
    inverse = _preconditioner(K, shift, rank)

    def centred(x: Array) -> Array:
        return x - e * xp.sum(e * x, axis=0)

    def largest_square(x: Array) -> float:
        return float(column_products(ops, x := centred(x), x).max())

    def precondition(x: Array) -> Array:
        return centred(inverse(centred(x)))

    def multiply(x: Array) -> Array:
        """Not centred, so that the residual gives K V. The preconditioner removes the rest."""
        image = K.multiply(x, memory - 8 * len(K) * rank) + shift * x
        if not np.all(column_products(ops, x, image) >= 0):
            raise indefinite(K, shift)
        return image

    for V, residual, _ in conjugate_gradients(
        multiply, precondition, B, steps or _MOST_STEPS, K.work
    ):
        KV = B - residual - shift * V
        if (error := largest_square(residual) / (largest_square(KV) or 1e-300)) <= tol**2:
            K.release()
            return ops.to_host(V), ops.to_host(KV)
    if steps:
        raise LostPrecision(f"they do not converge in {steps} steps")
    raise ValueError(
        f"Conjugate gradients reached a residual of {error**0.5:.1e}, not tol={tol:g}, in"
        f" {_MOST_STEPS} steps. Raise ridge={shift / len(K):g} or tol, or use"
        ' sa.Exact(method="cholesky").'
    )


def _preconditioner(K: KernelMatrix, shift: float, rank: int) -> Callable[[Array], Array]:
    """A multiple of (F F' + shift I)^-1, for the centred Nystrom features F, by Woodbury's formula.

    It subtracts nearly equal terms, so it is always in float64.
    """
    data, ops, xp = K.data, K.work.ops, K.work.ops.xp
    landmarks = factor_landmarks(K.scaled, draw_landmarks(data, rank, 0), ops)
    features = RowReader.of(landmarks.features, data.rows, ops, "float64", "float64")
    scales = [ops.from_host(K.sqrt_weights[span, None]) for span in K.spans]
    blocks, total = [], None
    mean: Array = 0.0
    for span, scale in zip(K.work.track(K.spans, "preconditioner"), scales, strict=True):
        block = features.read(data.rows, span)
        block = ops.solve_triangular(landmarks.factor, block.T, consume=True).T
        block *= scale
        blocks.append(block)
        total, mean = ops.add_gram(total, block), mean + ops.matmul(scale.T, block) / len(K)
    scatter = ops.subtract_product(ops.finish_gram(total), len(K) * mean.T, mean.T)
    factor = ops.cholesky(ops.add_diagonal(scatter, shift))
    if factor is None:
        raise indefinite(K, shift)

    def apply(x: Array) -> Array:
        """x is centred, and the caller centres the result, so the blocks need not be."""
        pairs = zip(blocks, K.spans, strict=True)
        y: Array = sum(ops.matmul(ops.take_rows(x, span).T, block) for block, span in pairs)
        y = ops.solve_triangular(factor, ops.solve_triangular(factor, y.T), transpose=True)
        return x - xp.concat([ops.matmul(block, y) for block in blocks], axis=0)

    return apply
