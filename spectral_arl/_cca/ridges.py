"""Choose a ridge for each view of CCA, by the correlations on held-out folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.precision import inverse_spread, rank_cutoff
from .._core.workspace import Workspace
from .._moments.covariances import Covariances, Folds, constant_rows
from .._solvers.base import check_eigh
from .._solvers.features import FeatureSet
from .._solvers.primal import PrimalRegression

_SCORED_PAIRS = 10  # unless n_components says how many are wanted
_STEPS = range(-16, 5)  # half decades, from the typical variance of a feature
_CLEAR_GAIN = 0.005  # the share of the score for which the views are standardised unasked
_SPARE_VECTORS = 10  # that the subspace iteration carries, beyond those that are wanted
_ITERATIONS = 8  # of the subspace iteration
# The search's moves, in steps of each view's ridge.
_MOVES = ((0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (3, 0), (0, 3), (-3, 0), (0, -3))


def without_each(folds: Folds) -> Iterator[tuple[Covariances, Covariances]]:
    """Yield, for each fold, the moments of all the other folds and then its own."""
    parts = folds.present
    return ((reduce(add, parts[:k] + parts[k + 1 :]), held) for k, held in enumerate(parts))


def choose_ridges(
    features: Sequence[FeatureSet], folds: Folds, pairs: int | None, work: Workspace
) -> tuple[tuple[float, float], float]:
    """Return the ridges of the two views that validate best, and their score.

    The search takes the best common step from each view's own scale, and then each view's best step
    in turn.
    """
    total = folds.total()
    views = zip("XY", features, (total, total.swapped()), strict=True)
    units = [_typical_variance(name, own, moments, work) for name, own, moments in views]
    problems = [_Fold.of(features, train, held, units, work) for train, held in without_each(folds)]

    @cache
    def score(steps: tuple[int, int]) -> float:
        x, y = (10 ** (step / 2) for step in steps)
        return sum(problem.score(x, y, pairs or _SCORED_PAIRS) for problem in problems)

    best = max(((step, step) for step in _STEPS[::-2]), key=score)
    while True:
        near = [(best[0] + a, best[1] + b) for a, b in _MOVES]
        better = max((steps for steps in near if set(steps) <= set(_STEPS)), key=score)
        if score(better) <= score(best) + 1e-5 * abs(score(best)):
            return (units[0] * 10 ** (best[0] / 2), units[1] * 10 ** (best[1] / 2)), score(best)
        best = better


def in_better_units(
    features: list[FeatureSet], folds: Folds, pairs: int | None, work: Workspace
) -> tuple[list[FeatureSet], tuple[float, ...]]:
    """Standardise two linear views if that validates better, and return them with their ridges."""
    standardized = [view.standardized() for view in features]
    ridges, score = choose_ridges(features, folds, pairs, work)
    other_ridges, other_score = choose_ridges(standardized, folds, pairs, work)
    if other_score > score + _CLEAR_GAIN * abs(score):
        return standardized, other_ridges
    return features, ridges


def _typical_variance(
    name: str, features: FeatureSet, moments: Covariances, work: Workspace
) -> float:
    """Return the typical variance of a feature, which sets the scale of the ridge grid."""
    regression = PrimalRegression(features, Folds((moments,)), work)
    if not np.any(regression.equations.variance > 0):
        raise constant_rows(name)
    return regression.starting_ridges()[0] * moments.count


@dataclass(frozen=True)
class _View:
    """A view in the `basis` in which its covariance is diag(`shares`), and its penalty diagonal."""

    basis: Array
    shares: Host
    held_out: Array  # the covariance of the held-out rows

    @classmethod
    def of(
        cls, features: FeatureSet, train: Covariances, held: Array, unit: float, work: Workspace
    ) -> "_View":
        """Diagonalise a view's `train` moments, with a penalty of its typical variance, `unit`."""
        ops = work.ops
        R = features.equations(train).placed_whitener(unit)
        check_eigh(ops, R.shape[1], "Give a ridge, or use fewer features.")
        shares, vectors = ops.eigh(R.T @ train.xx @ R)
        basis = R @ vectors
        return cls(basis, np.clip(ops.to_host(shares), 0, 1), basis.T @ held @ basis)

    def whitener(self, ridge: float) -> Host:
        """Return the diagonal of the whitener as a column, for a `ridge` in typical variances."""
        return inverse_spread(self.shares + ridge * (1 - self.shares))[:, None]


@dataclass(frozen=True)
class _Fold:
    """The covariance between the two views, on the training rows and on the held-out ones.

    Those are `cross` and `held_out`. Both are in the views' own bases, where a change of ridge only
    rescales rows and columns.
    """

    x: _View
    y: _View
    cross: Array
    held_out: Array
    ops: Adapter

    @classmethod
    def of(
        cls,
        features: Sequence[FeatureSet],
        train: Covariances,
        held: Covariances,
        units: list[float],
        work: Workspace,
    ) -> "_Fold":
        ops = work.ops
        x = _View.of(features[0], train, held.xx, units[0], work)
        y = _View.of(features[1], train.swapped(), ops.from_host(held.tt), units[1], work)
        cross, held_out = (x.basis.T @ ops.from_host(m.xt) @ y.basis for m in (train, held))
        return cls(x, y, cross, held_out, ops)

    def score(self, x_ridge: float, y_ridge: float, pairs: int) -> float:
        """Sum r

        r| over the first pairs' held-out correlations r, to which chance adds little.
        """
        ops = self.ops
        a, b = ops.from_host(self.x.whitener(x_ridge)), ops.from_host(self.y.whitener(y_ridge))
        U, V = _leading_vectors(ops, a * self.cross * b.T, pairs)
        U, V = a * U, b * V
        xx, xy, yy = (
            ops.to_host(left.T @ (matrix @ right))
            for left, matrix, right in [
                (U, self.x.held_out, U),
                (U, self.held_out, V),
                (V, self.y.held_out, V),
            ]
        )
        r = np.diagonal(gram_schmidt(xx).T @ xy @ gram_schmidt(yy))
        return float(r @ np.abs(r))


def _leading_vectors(ops: Adapter, matrix: Array, count: int) -> tuple[Array, Array]:
    """Find the first `count` singular vectors by subspace iteration.

    The result is exact for a small `matrix`.
    """
    qr = ops.xp.linalg.qr
    size = min(count + _SPARE_VECTORS, *matrix.shape)
    V = ops.from_host(np.random.default_rng(0).standard_normal((matrix.shape[1], size)))
    for _ in range(_ITERATIONS):
        U = qr(matrix @ V)[0]
        V, triangle = qr(matrix.T @ U)
    right, _, left = np.linalg.svd(ops.to_host(triangle))
    return U @ ops.from_host(left[:count].T), V @ ops.from_host(right[:, :count])


def gram_schmidt(covariance: Host) -> Host:
    """Return the upper triangular R with R'C R = I, for a `covariance` C.

    A variable that adds nothing to those before it gets a column of zeros.
    """
    R = np.eye(len(covariance))
    for j in range(len(R)):
        R[:, j] -= R[:, :j] @ (R[:, :j].T @ covariance[:, j])
        variance = R[:, j] @ covariance @ R[:, j]
        R[:, j] *= variance**-0.5 if variance > rank_cutoff(len(R)) * abs(covariance[j, j]) else 0
    return R
