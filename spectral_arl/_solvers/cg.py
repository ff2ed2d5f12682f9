"""The exact kernel regression by conjugate gradients, with a Nystrom preconditioner."""

from collections.abc import Callable
from functools import partial

import numpy as np

from spectral_arl_backends import Array, Host

from .._projection import RowReader
from .iterative import column_products, column_ratios
from .landmarks import draw_landmarks, factor_landmarks
from .tiles import KernelMatrix, indefinite


class NotConverged(ValueError):
    pass


def preconditioner_rank(count: int, memory: float) -> int:
    """More landmarks cost n m^2 once, and save passes over the n x n matrix."""
    affordable = min(memory / (32 * count), (memory / 256) ** 0.5)
    return max(1, int(min(12 * count**0.5, count / 4, affordable)))


def solve_cg(
    K: KernelMatrix, T: Host, shift: float, tol: float, steps: int, memory: float
) -> tuple[Host, Host]:
    """V = (H K H + shift I)^-1 T and K V, where H projects out the direction `K.sqrt_weights`.

    The columns of T are solved side by side, within `steps` passes and `memory` bytes.
    """
    ops, xp = K.work.ops, K.work.ops.xp
    e = ops.from_host(K.sqrt_weights[:, None] / np.linalg.norm(K.sqrt_weights))

    def centred(x: Array) -> Array:
        return x - e * xp.sum(e * x, axis=0)

    dot, ratio = partial(column_products, ops), partial(column_ratios, ops)
    rank = preconditioner_rank(len(K), memory)
    precondition = _preconditioner(K, shift, rank)
    residual = ops.from_host(T)
    V, KV, direction = (xp.zeros_like(residual) for _ in range(3))
    energy = np.zeros(T.shape[1])
    for _ in K.work.track(range(steps), "conjugate gradients"):
        guess = centred(precondition(residual))
        energy, before = dot(residual, guess), energy
        direction = guess + ratio(energy, before) * direction
        product = K.multiply(direction, memory - 8 * len(K) * rank)
        image = centred(product) + shift * direction
        curvature = dot(direction, image)
        if not np.all(curvature >= 0):
            raise indefinite(K, shift)
        step = ratio(energy, curvature)
        V, KV, residual = V + step * direction, KV + step * product, residual - step * image
        fitted = centred(KV)
        error = float(np.sqrt(dot(residual, residual).max() / dot(fitted, fitted).max()))
        if error <= tol:
            return ops.to_host(V), ops.to_host(KV)
    raise NotConverged(
        f"Conjugate gradients reached a residual of {error:.1e}, not tol={tol:g}, in {steps} steps."
        f' Raise ridge={shift / len(K):g} or tol, or use sa.Exact(method="cholesky").'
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
