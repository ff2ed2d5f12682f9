"""Choose a ridge for each view of CCA, by the correlations on held-out folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._moments.covariances import Covariances, Folds, constant_rows
from .._precision import inverse_spread, rank_cutoff
from .._solvers.base import check_eigh
from .._solvers.features import FeatureSet
from .._solvers.primal import PrimalRegression
from .._workspace import Workspace

_SCORED_PAIRS = 10  # unless n_components says how many are wanted
_STEPS = range(-16, 5)  # half decades, from the typical variance of a feature
_CLEAR_GAIN = 0.005  # of the score, for which the views are standardised unasked
_SPARE_VECTORS, _ITERATIONS = 10, 8  # of the subspace iteration


def without_each(folds: Folds) -> Iterator[tuple[Covariances, Covariances]]:
    """For each fold, the moments of all the others, and its own."""
    parts = folds.present
    return ((reduce(add, parts[:k] + parts[k + 1 :]), held) for k, held in enumerate(parts))


def choose_ridges(
    features: Sequence[FeatureSet], folds: Folds, pairs: int | None, work: Workspace
) -> tuple[tuple[float, float], float]:
    """The two ridges that validate best, and their score.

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
        moves = [(0, 0), *((a, b) for size in (1, -1, 3, -3) for a, b in [(size, 0), (0, size)])]
        near = [(best[0] + a, best[1] + b) for a, b in moves]
        better = max((steps for steps in near if set(steps) <= set(_STEPS)), key=score)
        if score(better) <= score(best) + 1e-5 * abs(score(best)):
            return (units[0] * 10 ** (best[0] / 2), units[1] * 10 ** (best[1] / 2)), score(best)
        best = better


def in_better_units(
    features: list[FeatureSet], folds: Folds, pairs: int | None, work: Workspace
) -> tuple[list[FeatureSet], tuple[float, ...]]:
    """Two linear views, as they are or standardised if that validates better, and their ridges."""
    standardized = [view.standardized() for view in features]
    ridges, score = choose_ridges(features, folds, pairs, work)
    other_ridges, other_score = choose_ridges(standardized, folds, pairs, work)
    if other_score > score + _CLEAR_GAIN * abs(score):
        return standardized, other_ridges
    return features, ridges


def _typical_variance(
    name: str, features: FeatureSet, moments: Covariances, work: Workspace
) -> float:
    """That of a feature, in the units of the ridge."""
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
        ops = work.ops
        R = features.equations(train).placed_whitener(unit)
        check_eigh(ops, R.shape[1], "Give a ridge, or use fewer features.")
        shares, vectors = ops.eigh(R.T @ train.xx @ R)
        basis = R @ vectors
        return cls(basis, np.clip(ops.to_host(shares), 0, 1), basis.T @ held @ basis)

    def whitener(self, ridge: float) -> Host:
        """The diagonal one, as a column, for a `ridge` in units of the typical variance."""
        return inverse_spread(self.shares + ridge * (1 - self.shares))[:, None]


@dataclass(frozen=True)
class _Fold:
    """The views' covariance on the training rows and on the held-out ones, in their bases."""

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
        """The sum of r |r| over the first pairs' held-out correlations r. Chance adds little."""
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
    """Singular vectors by subspace iteration, which is exact for a small `matrix`."""
    size, qr = min(count + _SPARE_VECTORS, *matrix.shape), ops.xp.linalg.qr
    V = ops.from_host(np.random.default_rng(0).standard_normal((matrix.shape[1], size)))
    for _ in range(_ITERATIONS):
        U = qr(matrix @ V)[0]
        V, triangle = qr(matrix.T @ U)
    right, _, left = np.linalg.svd(ops.to_host(triangle))
    return U @ ops.from_host(left[:count].T), V @ ops.from_host(right[:, :count])


def gram_schmidt(covariance: Host) -> Host:
    """Upper triangular R with R'C R = I, but for a zero column where one adds nothing new."""
    R = np.eye(len(covariance))
    for j in range(len(R)):
        R[:, j] -= R[:, :j] @ (R[:, :j].T @ covariance[:, j])
        variance = R[:, j] @ covariance @ R[:, j]
        R[:, j] *= variance**-0.5 if variance > rank_cutoff(len(R)) * abs(covariance[j, j]) else 0
    return R
