"""Ridge regression from covariances: W = (C + ridge P)^-1 C_xt."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._errors import LostPrecision
from .._features.covariances import Covariances, moved
from .._precision import EPS, inverse_spread, is_constant, limit_spread, rank_cutoff
from .regression import Regression
from .settings import needs_eigh

Inverse = Callable[[Host], Host]


@dataclass(frozen=True)
class Penalty:
    """The matrix P of the ridge: `matrix` if there is one, otherwise a multiple of the identity.

    `columns` names the precision of X when the features are its raw columns. Those have units of
    their own, which must not decide their rank. P is their variance where `standardized` is True.
    """

    matrix: Array = None
    columns: str | None = None
    standardized: Host | bool = False


@dataclass(frozen=True)
class Root:
    """The products with R and with R', where R R' inverts a matrix and R has `rank` columns."""

    apply: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    rank: int


class NormalEquations:
    """C + ridge P for one set of covariances, scaled to a diagonal near 1, for any ridge."""

    def __init__(self, moments: Covariances, penalty: Penalty, dtype: str) -> None:
        ops = self.ops = moments.ops
        self.moments, self.dtype = moments, dtype
        variance = ops.to_host(ops.xp.linalg.diagonal(moments.xx))
        self.penalty = None if penalty.matrix is None else moved(penalty.matrix, ops)
        if penalty.columns:
            variance = np.where(is_constant(variance, moments.x_mean, penalty.columns), 0, variance)
            self.scale = inverse_spread(variance)
            self.matrix = _scaled(moments.xx, self.scale, ops)
        else:
            self.scale, self.matrix = np.ones(len(variance)), moments.xx
        self.variance = variance
        eps = EPS[penalty.columns] if penalty.columns else 0.0
        self._rounding = np.minimum((eps * moments.x_mean * self.scale) ** 2 + eps**2, 1e-2)
        self.diagonal = np.where(penalty.standardized, variance, 1) * self.scale**2

    def inverse(self, ridge: float, method: str = "auto") -> tuple[Inverse, str]:
        """The function b -> (C + ridge P)^+ b, and the method that was used."""
        root, method = self.inverse_root(ridge, method)
        ops, scale = self.ops, self.scale[:, None]

        def solve(b: Host) -> Host:
            return scale * ops.to_host(root.apply(root.adjoint(ops.from_host(scale * b))))

        return solve, method

    def whitener(self, ridge: float) -> Host:
        """R with R'(C + ridge P) R = I, and as many columns as that matrix has rank."""
        root, _ = self.inverse_root(ridge, "auto")
        identity = self.ops.from_host(np.eye(root.rank))
        return np.asarray(self.scale[:, None] * self.ops.to_host(root.apply(identity)))

    def inverse_root(self, ridge: float, method: str) -> tuple[Root, str]:
        ops = self.ops
        if not ridge and method == "cholesky":
            raise needs_eigh(method)
        if self.penalty is None:
            # A constant column gets a row of the identity, or of zeros where rank is counted.
            diagonal = ridge * self.diagonal + ((self.scale == 0) & bool(ridge))
            matrix = ops.add_diagonal(self.matrix * 1.0, ops.from_host(diagonal))
        else:
            matrix = self.penalty * ridge
            matrix += self.matrix
        root = _cholesky_root(matrix, ops) if ridge and method != "eigh" else None
        return (root, "cholesky") if root else (self._spectral_root(matrix), "eigh")

    def _spectral_root(self, matrix: Array) -> Root:
        ops = self.ops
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
        return Root(
            lambda z: shorten(ops.matmul(kept, inverse * z)),
            lambda b: inverse * ops.matmul(kept.T, b),
            len(values) - null,
        )

    def _shortest(self, null: Array) -> Callable[[Array], Array]:
        """Move scaled weights along `null` until they are shortest in the penalty's own units."""
        ops, metric = self.ops, limit_spread(np.sqrt(self.diagonal))
        units = ops.from_host(np.where(metric > 0, metric / metric.max(), 1)[:, None])
        basis, triangle = ops.xp.linalg.qr(units * null)
        return lambda w: (
            w - null @ ops.solve_triangular(triangle.T, basis.T @ (units * w), transpose=True)
        )

    def regress(self, inverse: Inverse, labels: Host) -> Regression:
        """The regression of the labels, combined by the columns of `labels`."""
        cross = self.moments.xt @ labels
        # Rounding perturbs entry (i, j) of C by about eps sd_i sd_j. Its effect on the fitted
        # values is estimated from a few random right-hand sides.
        spread = np.sqrt(np.maximum(self.variance, 0))[:, None]
        probes = spread * np.random.default_rng(0).standard_normal((len(spread), 4))
        solved, count = inverse(np.hstack([cross, probes])), cross.shape[1]
        fitted = self.moments.map_features(solved).xx
        weights, gain = solved[:, :count], np.diagonal(fitted)[count:].mean()
        error = EPS[self.dtype] ** 2 * abs(gain) * (spread * weights).T @ (spread * weights)
        return Regression(weights, weights.T @ cross, fitted[:count, :count], error)


def _scaled(matrix: Array, scale: Host, ops: Adapter) -> Array:
    scaled = matrix * ops.from_host(scale)
    scaled *= ops.from_host(scale[:, None])
    return scaled


def _cholesky_root(matrix: Array, ops: Adapter) -> Root | None:
    """None if the ridge is lost in the rounding of `matrix`."""
    factor = ops.cholesky(matrix)
    if factor is None:
        return None
    pivots, diagonal = (ops.to_host(ops.xp.linalg.diagonal(m)) for m in (factor, matrix))
    if np.any(pivots**2 < rank_cutoff(len(pivots)) * diagonal):
        return None
    return Root(
        lambda z: ops.solve_triangular(factor, z, transpose=True),
        lambda b: ops.solve_triangular(factor, b),
        len(pivots),
    )
