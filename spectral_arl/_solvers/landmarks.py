"""Nystrom's landmarks: drawn from the rows, and thinned until none is redundant."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import InvalidValueError
from .._core.precision import EPS, NOT_PSD, REDUNDANT_LANDMARK, inverse_spread
from .._data.dataset import Dataset
from .._mapping.kernels import ScaledKernel, not_psd
from .._mapping.maps import KernelFeatures

_JITTER = EPS["float32"] / 8  # times the mean diagonal, and the root of the number of landmarks
_PANEL = 128  # candidates in each round of the pivoted Cholesky factorisation
_PIVOT_SHARE = 0.1  # for stability, a pivot must reach this share of the largest residual


@dataclass(frozen=True)
class Landmarks:
    """The kernel features at some landmarks, with their kernel matrix K = L L' in float64.

    `matrix` is K, and `factor` is L.

    `size` is mean(diag K). `amplification` estimates `size` trace(K^-1): how much L^-1 magnifies
    squared errors.
    """

    features: KernelFeatures
    matrix: Array
    factor: Array
    size: float
    amplification: float

    def for_float32(self, ops: Adapter) -> tuple[Array, float]:
        """The factor with which to whiten the kernel's values in float32, and the jitter in it.

        Where landmarks are nearly redundant, a fit would use the rounding of those values as
        features. Jitter of the size of that rounding makes doing so too costly.
        It consumes `matrix`.
        """
        share = _JITTER * self.features.width**0.5
        if share * self.amplification <= 1:
            return self.factor, 0.0
        jitter = share * self.size
        return ops.cholesky(ops.add_diagonal(self.matrix, jitter), consume=True), jitter


def draw_landmarks(data: Dataset, count: int, seed: int) -> Host:
    """Draw `count` distinct rows, or as many as a draw of twice that number holds."""
    drawn = data.draw(2 * count, seed)
    order = np.argsort(drawn)  # a file on disk is read from front to back
    return distinct(data.rows.host(drawn[order]), np.argsort(order), count)


def distinct(rows: Host, order: Host, most: int) -> Host:
    """The first of each set of equal rows, taken in this `order`, up to `most` of them."""
    with np.errstate(all="ignore"):  # a row whose sum no other has needs no closer look
        _, kinds, counts = np.unique(rows.sum(axis=1), return_inverse=True, return_counts=True)
    first: dict[bytes | int, int] = {}
    for j, is_alone in zip(order.tolist(), (counts[kinds] == 1)[order].tolist(), strict=True):
        if len(first) == most:
            break
        # Adding 0 gives -0.0 the bytes of 0.0.
        first.setdefault(j if is_alone else hashlib.blake2b((rows[j] + 0).tobytes()).digest(), j)
    return rows[list(first.values())]


def factor_landmarks(
    scaled: ScaledKernel, rows: Host, ops: Adapter, are_rows: bool = True
) -> Landmarks:
    """Factor the landmarks' kernel matrix, without those that the others already span."""
    features = KernelFeatures(scaled, rows, are_rows)
    K = features.matrix(ops)
    landmarks = _factor(features, K, ops)
    if landmarks and landmarks.amplification * REDUNDANT_LANDMARK < 1:
        return landmarks
    for tolerance in REDUNDANT_LANDMARK * np.array([1, 1e2, 1e4]):
        kept = _independent(K, float(tolerance), ops)
        if not len(kept):
            raise InvalidValueError("kernel is zero on every landmark. Choose other landmarks.")
        fewer = replace(features, landmarks=rows[kept])
        if landmarks := _factor(fewer, fewer.matrix(ops), ops):
            return landmarks
    raise not_psd("the landmarks' kernel matrix has no Cholesky factor")


def _factor(features: KernelFeatures, K: Array, ops: Adapter) -> Landmarks | None:
    """Factor the kernel matrix K of the landmarks of `features`, or return None if that fails."""
    diagonal = ops.xp.linalg.diagonal
    factor = ops.start_cholesky(K)
    probes = np.random.default_rng(0).standard_normal((features.width, 8))
    solved = ops.solve_triangular(factor, ops.from_host(probes))
    pivots, variances, solved = ops.all_to_host([diagonal(factor), diagonal(K), solved])
    if not np.all(np.isfinite(pivots) & (pivots > 0)):
        return None
    size = float(variances.mean())
    return Landmarks(features, K, factor, size, size * np.sum(solved**2) / 8)


def _independent(K: Array, tolerance: float, ops: Adapter) -> Host:
    """The positions of the landmarks that span all the others, by a pivoted Cholesky of K.

    Pivots are taken until what is left of each diagonal entry is under `tolerance` times that
    entry.

    Each round takes the first rows whose residual is large enough, not the largest. Near-ties would
    let rounding choose, and backends would then keep different landmarks. Panels are padded to one
    shape, which JAX compiles once.
    """
    xp = ops.xp
    diagonal = ops.to_host(xp.linalg.diagonal(K))
    scale = inverse_spread(diagonal)
    residual = (scale > 0).astype(float)
    panels: list[Array] = []
    kept: list[int] = []
    while (largest := residual.max()) > tolerance:
        floor = max(tolerance, _PIVOT_SHARE * largest)
        candidates = np.resize(np.flatnonzero(residual > floor)[:_PANEL], _PANEL)
        columns = ops.take_rows(K, candidates).T * ops.from_host(np.outer(scale, scale[candidates]))
        for panel in panels:
            columns = ops.subtract_product(columns, panel, ops.take_rows(panel, candidates))
        chosen, factor = _accept(ops.to_host(ops.take_rows(columns, candidates)), floor)
        panel = ops.solve_triangular(ops.from_host(factor), (columns * ops.from_host(chosen)).T).T
        residual -= ops.to_host(xp.sum(panel * panel, axis=1))
        if residual.min() < -NOT_PSD["float32"]:
            raise not_psd("the landmarks' kernel matrix has a negative pivot")
        residual[candidates] = np.minimum(residual[candidates], floor)
        residual[candidates[chosen]] = 0
        panels.append(panel)
        kept.extend(candidates[chosen])
    return np.array(kept, dtype=int)


def _accept(block: Host, floor: float) -> tuple[Host, Host]:
    """Factor `block` by Cholesky's method, skipping each pivot that does not exceed `floor`.

    Returns a mask of the pivots that were taken, and the factor, which has rows of the identity for
    the others.
    """
    factor = np.zeros_like(block)
    chosen = np.zeros(len(block), dtype=bool)
    for j in range(len(block)):
        column = block[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > floor:
            chosen[j] = True
            factor[j:, j] = column / np.sqrt(column[0])
    return chosen, np.where(chosen[:, None], factor, np.eye(len(block)))
