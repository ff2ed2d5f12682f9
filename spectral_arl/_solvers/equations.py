"""The normal equations of a ridge regression, from its covariances."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._errors import LostPrecision
from .._moments.blocks import moved
from .._moments.covariances import Covariances
from .._precision import (
    EPS,
    MANY_LABELS,
    STANDARDIZED_ROUNDING,
    inverse_spread,
    is_constant,
    limit_spread,
    rank_cutoff,
)
from .._spectral import Regression
from .base import check_eigh, needs_eigh


@dataclass(frozen=True)
class Penalty:
    """The matrix P of the ridge: `matrix` if there is one, and otherwise a diagonal.

    That diagonal is a feature's variance where `standardized` is True, and `diagonal` elsewhere.
    `columns` names the precision of X when the features are its raw columns. Those have units of
    their own, which must not decide their rank, and one that varies by less than `floor`
    is constant.
    """

    matrix: Array = None
    columns: str | None = None
    standardized: Host | bool = False
    diagonal: Host | float = 1.0
    floor: Host | float = 0.0


@dataclass(frozen=True)
class InverseFactor:
    """The products with R and with R', where R R' inverts a matrix and R has `rank` columns."""

    apply: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    rank: int
    method: str


class NormalEquations:
    """C + ridge P for one set of covariances, scaled to a diagonal near 1, for any ridge."""

    def __init__(self, moments: Covariances, penalty: Penalty, dtype: str) -> None:
        ops = self.ops = moments.ops
        self.moments, self.dtype = moments, dtype
        variance = moments.variance
        self.penalty = None if penalty.matrix is None else moved(penalty.matrix, ops)
        if penalty.columns:
            mean = moments.x_mean * np.where(penalty.standardized, STANDARDIZED_ROUNDING, 1)
            constant = is_constant(variance, mean, penalty.columns, penalty.floor)
            variance = np.where(constant, 0, variance)
            self.scale = inverse_spread(variance)
        else:
            self.scale = np.ones(len(variance))
        self.variance = variance
        eps = EPS[penalty.columns] if penalty.columns else 0.0
        self._rounding = np.minimum((eps * moments.x_mean * self.scale) ** 2 + eps**2, 1e-2)
        self.diagonal = np.where(penalty.standardized, variance, penalty.diagonal) * self.scale**2

    def solve(self, ridge: float, method: str = "auto") -> tuple[Host, Regression, str]:
        """The weights for the whitened labels, their fitted values' moments, and the method."""
        ops, scale, factor = self.ops, self.scale[:, None], self._inverse_factor(ridge, method)
        white = self.moments.label_whitener
        cross = self.moments.xt @ white
        if white.shape[1] > max(MANY_LABELS, len(cross)):  # only so many combinations can be fitted
            combinations, triangle = np.linalg.qr(cross.T)
            white, cross = white @ combinations, triangle.T
        # Rounding perturbs entry (i, j) of C by about eps sd_i sd_j. Its effect on the fitted
        # values is estimated from a few random right-hand sides.
        spread = np.sqrt(np.maximum(self.variance, 0))[:, None]
        probes = spread * np.random.default_rng(0).standard_normal((len(spread), 4))
        right, count = ops.from_host(scale * np.hstack([cross, probes])), cross.shape[1]
        solved = scale * ops.to_host(factor.apply(factor.adjoint(right)))
        fitted = self.moments.map_features(solved).xx
        weights, gain = solved[:, :count], np.diagonal(fitted)[count:].mean()
        error = EPS[self.dtype] ** 2 * abs(gain) * (spread * weights).T @ (spread * weights)
        regression = Regression(weights.T @ cross, fitted[:count, :count], error, white)
        return weights, regression, factor.method

    def whitener(self, ridge: float) -> Host:
        """R with R'(C + ridge P) R = I, and as many columns as that matrix has rank."""
        return self.ops.to_host(self.placed_whitener(ridge))

    def placed_whitener(self, ridge: float) -> Array:
        """`whitener`, on the device."""
        ops, factor = self.ops, self._inverse_factor(ridge, "auto")
        ones = ops.from_host(np.ones(factor.rank))
        identity = ops.add_diagonal(0 * ones[:, None] * ones, ones)
        return ops.from_host(self.scale[:, None]) * factor.apply(identity)

    def matrix(self, ridge: float) -> Array:
        """A new array with the scaled C + ridge P."""
        ops = self.ops
        if self.penalty is not None:
            matrix = self.penalty * ridge
            matrix += self.moments.xx
            return matrix
        matrix = self.moments.xx * ops.from_host(self.scale)
        matrix *= ops.from_host(self.scale[:, None])
        # A constant column gets a row of the identity, or of zeros where rank is counted.
        diagonal = ridge * self.diagonal + ((self.scale == 0) & bool(ridge))
        return ops.add_diagonal(matrix, ops.from_host(diagonal))

    def _inverse_factor(self, ridge: float, method: str) -> InverseFactor:
        if not ridge and method == "cholesky":
            raise needs_eigh(method)
        factor = _by_cholesky(self.matrix(ridge), self.ops) if ridge and method != "eigh" else None
        return factor or self._by_eigh(self.matrix(ridge))

    def _by_eigh(self, matrix: Array) -> InverseFactor:
        ops = self.ops
        check_eigh(ops, matrix.shape[0], "Use a larger ridge, or fewer features.")
        values, vectors = ops.eigh(matrix)
        values = ops.to_host(values)
        # Rounding X to its own type leaves this much variance in a direction that has none.
        noise = ops.to_host(ops.matmul(ops.from_host(self._rounding[None]), vectors * vectors))[0]
        real = values > np.maximum(rank_cutoff(len(values)) * values[-1], noise)
        null, constant = int(np.sum(~real)), int(np.sum(self.scale == 0))
        weakest = values[min(constant, null, len(values) - 1)]
        if self.dtype == "float32" and weakest < 1e2 * EPS["float32"] * values[-1]:
            raise LostPrecision("the features are linearly dependent")
        inverse = ops.from_host(inverse_spread(values[real])[:, None])
        kept, lost = (ops.take_rows(vectors.T, np.flatnonzero(k)).T for k in (real, ~real))
        rescaled = null > constant and np.ptp(self.diagonal) > 0
        shorten = self._shortest(lost) if rescaled else lambda w: w
        return InverseFactor(
            lambda z: shorten(ops.matmul(kept, inverse * z)),
            lambda b: inverse * ops.matmul(kept.T, b),
            len(values) - null,
            "eigh",
        )

    def _shortest(self, null: Array) -> Callable[[Array], Array]:
        """Move scaled weights along `null` until they are shortest in the penalty's own units."""
        ops, metric = self.ops, limit_spread(np.sqrt(self.diagonal))
        units = ops.from_host(np.where(metric > 0, metric / metric.max(), 1)[:, None])
        basis, triangle = ops.xp.linalg.qr(units * null)
        return lambda w: (
            w - null @ ops.solve_triangular(triangle.T, basis.T @ (units * w), transpose=True)
        )


def _by_cholesky(matrix: Array, ops: Adapter) -> InverseFactor | None:
    """None if the ridge is lost in the rounding of `matrix`, which is consumed."""
    diagonal = np.array(ops.to_host(ops.xp.linalg.diagonal(matrix)))
    factor = ops.cholesky(matrix, consume=True)
    if factor is None:
        return None
    pivots = ops.to_host(ops.xp.linalg.diagonal(factor))
    if np.any(pivots**2 < rank_cutoff(len(pivots)) * diagonal):
        return None
    return InverseFactor(
        lambda z: ops.solve_triangular(factor, z, transpose=True),
        lambda b: ops.solve_triangular(factor, b),
        len(pivots),
        "cholesky",
    )
