"""The normal equations of a ridge regression, from its covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import LostPrecision
from .._core.precision import (
    EPS,
    MANY_LABELS,
    STANDARDIZED_ROUNDING,
    inverse_spread,
    is_constant,
    limit_spread,
    rank_cutoff,
)
from .._moments.covariances import Covariances
from .._moments.sums import moved
from .._theory.spectral import Regression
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
    """The products with R and with R', where R R' inverts a matrix and R has `rank` columns.

    A Cholesky factor is used before the host knows if it is sound. Its `pivots`, over the roots of
    the matrix's diagonal, are for `_is_sound`.
    """

    apply: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    rank: int
    method: str
    pivots: Array


@dataclass(frozen=True)
class Request:
    """A request to solve `equations` at one `ridge`.

    `extras` computes, from the weights on the device, any further arrays that the host will want.
    """

    equations: "NormalEquations"
    ridge: float
    extras: Callable[[Array], list[Array]]


@dataclass(frozen=True)
class Solved:
    """The answer to a `Request`, on the host.

    `weights` predict the whitened labels, and `regression` has the moments of their fitted values.
    `method` names the factorisation, and `extras` are the arrays that were asked for.
    """

    weights: Host
    regression: Regression
    method: str
    extras: list[Host]


class NormalEquations:
    """The equations (C + ridge P) W = C_xt of one set of covariances, for any ridge.

    C is the covariance of the features, C_xt their covariance with the whitened labels, and P the
    matrix of the `Penalty`. Each feature is multiplied by its `scale`, so that the diagonal of C is
    near 1. `dtype` is the type in which the covariances were computed.
    """

    def __init__(self, moments: Covariances, penalty: Penalty, dtype: str) -> None:
        ops = moments.ops
        self.ops = ops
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
        # The variance that rounding X to its own type adds to each scaled column.
        self._rounding = np.minimum((eps * moments.x_mean * self.scale) ** 2 + eps**2, 1e-2)
        self.diagonal = np.where(penalty.standardized, variance, penalty.diagonal) * self.scale**2

    @cached_property
    def _labels(self) -> tuple[Host, Host]:
        """The whitener of the labels that can be fitted, and their covariance with the features."""
        white = self.moments.label_whitener
        cross = self.moments.xt @ white
        if white.shape[1] > max(MANY_LABELS, len(cross)):  # only so many combinations can be fitted
            combinations, triangle = np.linalg.qr(cross.T)
            white, cross = white @ combinations, triangle.T
        return white, cross

    @cached_property
    def _spread(self) -> Host:
        """The standard deviation of each feature, as a column."""
        return np.asarray(np.sqrt(np.maximum(self.variance, 0))[:, None])

    @cached_property
    def _right_side(self) -> tuple[Array, Array]:
        """The scaled right-hand sides and the scale, on the device.

        Rounding perturbs entry (i, j) of C by about eps sd_i sd_j. Its effect on the fitted values
        is estimated from a few more right-hand sides, which are random.
        """
        probes = self._spread * np.random.default_rng(0).standard_normal((len(self.scale), 4))
        scale = self.scale[:, None]
        right = scale * np.hstack([self._labels[1], probes])
        return self.ops.from_host(right), self.ops.from_host(scale)

    def _start(self, request: Request, method: str) -> tuple[str, list[Array]]:
        """Start a solve on the device, and return its method and the arrays to fetch.

        The arrays are the factor's pivots, then the arguments of `_finish`. Cholesky's method never
        waits for them.
        """
        factor = self._inverse_factor(request.ridge, method)
        right, scale = self._right_side
        solved = scale * factor.apply(factor.adjoint(right))
        weights = solved[:, : self._labels[1].shape[1]]
        fitted = self.moments.covariance_of(solved)
        return factor.method, [factor.pivots, weights, fitted, *request.extras(weights)]

    def _finish(self, method: str, weights: Host, fitted: Host, *extras: Host) -> Solved:
        """Make the answer from the fetched `weights` and their `fitted` values' covariance."""
        white, cross = self._labels
        count = weights.shape[1]
        gain = np.diagonal(fitted)[count:].mean()  # of the random right-hand sides
        scaled = self._spread * weights
        error = EPS[self.dtype] ** 2 * abs(gain) * scaled.T @ scaled
        own = fitted[:count, :count]
        regression = Regression(weights.T @ cross, (own + own.T) / 2, error, white)
        return Solved(weights, regression, method, list(extras))

    def whitener(self, ridge: float) -> Host:
        """The matrix R with R'(C + ridge P) R = I, and as many columns as that sum has rank."""
        return self.ops.to_host(self.placed_whitener(ridge))

    def placed_whitener(self, ridge: float) -> Array:
        """The matrix R of `whitener`, left on the device."""
        ops = self.ops
        factor = self._inverse_factor(ridge, "auto")
        if not _is_sound(ops.to_host(factor.pivots)):
            factor = self._inverse_factor(ridge, "eigh")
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
        diagonal = ridge * self.diagonal
        if ridge:
            diagonal = diagonal + (self.scale == 0)
        return ops.add_diagonal(matrix, ops.from_host(diagonal))

    def _inverse_factor(self, ridge: float, method: str) -> InverseFactor:
        """Factor the scaled C + ridge P: by Cholesky if there is a ridge and `method` allows."""
        if not ridge and method == "cholesky":
            raise needs_eigh(method)
        if ridge and method != "eigh":
            return _by_cholesky(self.matrix(ridge), self.ops)
        return self._by_eigh(self.matrix(ridge))

    def _by_eigh(self, matrix: Array) -> InverseFactor:
        """Factor the pseudo-inverse of `matrix`, without directions that are only rounding."""
        ops = self.ops
        check_eigh(ops, matrix.shape[0], "Use a larger ridge, or fewer features.")
        values, vectors = ops.eigh(matrix)
        values = ops.to_host(values)
        # Rounding X to its own type leaves this much variance in a direction that has none.
        noise = ops.to_host(ops.matmul(ops.from_host(self._rounding[None]), vectors * vectors))[0]
        resolved = values > np.maximum(rank_cutoff(len(values)) * values[-1], noise)
        null = int(np.sum(~resolved))
        constant = int(np.sum(self.scale == 0))
        weakest = values[min(constant, null, len(values) - 1)]
        if self.dtype == "float32" and weakest < 1e2 * EPS["float32"] * values[-1]:
            raise LostPrecision("the features are linearly dependent")
        inverse = ops.from_host(inverse_spread(values[resolved])[:, None])
        kept, lost = (ops.take_rows(vectors.T, np.flatnonzero(k)).T for k in (resolved, ~resolved))
        rescaled = null > constant and np.ptp(self.diagonal) > 0
        shorten = self._shortest(lost) if rescaled else lambda w: w
        return InverseFactor(
            lambda z: shorten(ops.matmul(kept, inverse * z)),
            lambda b: inverse * ops.matmul(kept.T, b),
            len(values) - null,
            "eigh",
            ops.from_host(np.ones(1)),
        )

    def _shortest(self, null: Array) -> Callable[[Array], Array]:
        """A function that moves scaled weights within the `null` space to their least norm.

        The norm is measured in the penalty's own units.
        """
        ops = self.ops
        metric = limit_spread(np.sqrt(self.diagonal))
        units = ops.from_host(np.where(metric > 0, metric / metric.max(), 1)[:, None])
        basis, triangle = ops.xp.linalg.qr(units * null)
        return lambda w: (
            w - null @ ops.solve_triangular(triangle.T, basis.T @ (units * w), transpose=True)
        )


def solve_together(requests: Sequence[Request], method: str = "auto") -> list[Solved]:
    """Solve several `requests` on one device, with one wait for all that Cholesky suits.

    A request whose Cholesky factor proves unsound is solved again by an eigendecomposition.
    """
    ops = requests[0].equations.ops
    started = [request.equations._start(request, method) for request in requests]
    fetched = iter(ops.all_to_host([array for _, arrays in started for array in arrays]))
    found = []
    for request, (used, arrays) in zip(requests, started, strict=True):
        pivots, *results = (next(fetched) for _ in arrays)
        if _is_sound(pivots):
            found.append(request.equations._finish(used, *results))
        else:
            found += solve_together([request], "eigh")
    return found


def _by_cholesky(matrix: Array, ops: Adapter) -> InverseFactor:
    """Start the Cholesky factorisation of `matrix`, which is consumed, without waiting for it."""
    roots = ops.xp.sqrt(ops.xp.linalg.diagonal(matrix))
    factor = ops.start_cholesky(matrix, consume=True)
    return InverseFactor(
        lambda z: ops.solve_triangular(factor, z, transpose=True),
        lambda b: ops.solve_triangular(factor, b),
        factor.shape[0],
        "cholesky",
        ops.xp.linalg.diagonal(factor) / roots,
    )


def _is_sound(pivots: Host) -> bool:
    """False if a factorisation failed, or its ridge was lost in the rounding of the matrix."""
    return bool(np.all(np.isfinite(pivots) & (pivots >= rank_cutoff(len(pivots)) ** 0.5)))
