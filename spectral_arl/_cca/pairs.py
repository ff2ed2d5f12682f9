"""The canonical pairs of two views, from the SVD of their whitened cross-covariance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Array, Host

from .._base.model import Origin
from .._core.advice import setting
from .._core.errors import InvalidValueError, LostPrecision, warn
from .._core.precision import EPS, FLOAT32_ERROR, inverse_spread, leading_signs, rank_cutoff
from .._core.workspace import Workspace
from .._data.split import MIN_ROWS_TO_VALIDATE
from .._mapping.kernels import LINEAR
from .._mapping.projection import Projection
from .._moments.covariances import Covariances, Folds, constant_rows
from .._solvers.base import check_eigh
from .._solvers.features import FeatureSet
from .._solvers.settings import Exact, SolverSettings
from .model import CCA
from .ridges import without_each

_TRACE_VECTORS = 16  # the number of random vectors in Hutchinson's estimate of a trace
_NOTICEABLE = 0.5  # a correlation that would be taken for a finding


@dataclass(frozen=True)
class Chance:
    """What is needed to estimate the correlation that unrelated views would show by chance.

    `units` is the number of independent rows, or groups of rows. `at_random` computes the views'
    cross-covariance with those units paired at random. Without it, a formula for Gaussian features
    is used.
    """

    units: int
    at_random: Callable[[], Host] | None = None


class _WhitenedView:
    """One view, with the `whitener` of its regularised covariance, on the device."""

    def __init__(
        self, name: str, features: FeatureSet, moments: Covariances, ridge: float, work: Workspace
    ) -> None:
        equations = features.equations(moments)
        if not np.any(equations.variance > 0):
            raise constant_rows(name)
        self.features = features
        self.moments = moments
        self.work = work
        self.variance = equations.variance
        self.whitener = equations.placed_whitener(ridge)

    def outputs(self, vectors: Array) -> tuple[Host, Host, Host]:
        """Turn directions in the whitened space, `vectors`, into outputs of variance 1.

        Returns the outputs' weights on the features, their loadings, and the factor by which each
        was scaled. That factor is 0 for a direction in which the view does not vary, which a ridge
        lets in.
        """
        ops = self.moments.ops
        placed = ops.matmul(self.whitener, vectors)
        weights = ops.to_host(placed)
        cross = ops.to_host(ops.matmul(self.moments.xx, placed))
        variance = np.sum(weights * cross, axis=0)
        unit = inverse_spread(variance) * (variance > rank_cutoff(len(weights)) * variance.max())
        spreads = inverse_spread(self.variance)
        if back := self.features.to_columns:  # loadings are those of the view's own columns
            cross = back.weights.T @ cross
            spreads = inverse_spread(self.features.of_columns(self.moments).variance)
        return weights * unit, spreads[:, None] * cross * unit, unit

    def effective_rank(self) -> float:
        """Estimate the rank that the ridge leaves: (tr M)^2 / tr M^2, for whitened covariance M."""
        shape = self.whitener.shape[1], _TRACE_VECTORS
        signs = np.random.default_rng(0).choice([-1.0, 1.0], shape)
        ops = self.moments.ops
        cross = ops.matmul(self.moments.xx, ops.matmul(self.whitener, ops.from_host(signs)))
        image = ops.to_host(ops.matmul(self.whitener.T, cross))
        return float(np.sum(signs * image) ** 2 / np.sum(image**2) / _TRACE_VECTORS)

    def projection(self, weights: Host) -> Projection:
        """The fitted map with these `weights`. Raises `LostPrecision` if float32 is too coarse."""
        # Rounding the covariances moves an output's variance by about eps |sd * weights|^2.
        rounding = EPS[self.features.dtype] * np.max(self.variance @ weights**2)
        if self.features.dtype == "float32" and rounding > FLOAT32_ERROR / 10:
            raise LostPrecision("the problem is too ill-conditioned")
        return self.features.projection(weights, self.moments.x_mean, self.work)


def make_cca(
    features: Sequence[FeatureSet],
    moments: Covariances,
    work: Workspace,
    origin: Origin,
    y_solver: SolverSettings | None,
    most: int | None,
    *,
    y_ridge: float | None = None,
    chance: Chance | None = None,
) -> CCA:
    """Fit a `CCA` of up to `most` pairs, from the `moments` of two views' `features`.

    The ridge is `origin.ridge`, unless the second view has its own. With `chance`, it warns of a
    correlation that may mean nothing.
    """
    x = _WhitenedView("X", features[0], moments, origin.ridge, work)
    second_ridge = origin.ridge if y_ridge is None else y_ridge
    y = _WhitenedView("Y", features[1], moments.swapped(), second_ridge, work)
    correlations, (x_weights, x_loadings), (y_weights, y_loadings) = _pairs(x, y, moments.xt, most)
    if most and most > len(correlations):
        raise InvalidValueError(
            setting("n_components", most)
            + f" is more than the rank of the smaller view, {len(correlations)}. Ask for at most"
            " that, or leave it out."
        )
    origin = origin.completed(moments, origin.ridge, "auto", features[0].map.width)
    signs = leading_signs(x_loadings)
    projections = x.projection(x_weights * signs), y.projection(y_weights * signs)
    if chance and chance.units and len(correlations):
        larger = replace(origin, ridge=max(origin.ridge, y_ridge or 0))
        _warn_of_chance(float(correlations[0]), x, y, larger, chance)
    y_solver = (y_solver or Exact())._as_run("auto", features[1].map.width)
    loadings = x_loadings * signs, y_loadings * signs
    return CCA(correlations, *projections, *loadings, y_solver, origin, y_ridge)


def _pairs(
    x: _WhitenedView, y: _WhitenedView, cross: Host, most: int | None
) -> tuple[Host, tuple[Host, Host], tuple[Host, Host]]:
    """Up to `most` canonical pairs of the views, whose cross-covariance is `cross`.

    Returns the correlations, the weights and loadings of X, and the weights and loadings of Y.
    """
    ops = x.moments.ops
    smaller = min(x.whitener.shape[1], y.whitener.shape[1])
    check_eigh(ops, smaller, "Use fewer features in one view.")
    whitened = ops.matmul(ops.matmul(x.whitener.T, ops.from_host(cross)), y.whitener)
    U, values, V = ops.svd(whitened, min(most or smaller, smaller))
    x_weights, x_loadings, x_unit = x.outputs(U)
    y_weights, y_loadings, y_unit = y.outputs(V)
    keep = x_unit * y_unit > 0
    return (
        np.minimum(1, ops.to_host(values) * x_unit * y_unit)[keep],
        (x_weights[:, keep], x_loadings[:, keep]),
        (y_weights[:, keep], y_loadings[:, keep]),
    )


def _warn_of_chance(
    first: float,
    x: _WhitenedView,
    y: _WhitenedView,
    origin: Origin,
    chance: Chance,
) -> None:
    """Warn if unrelated views would give about the same `first` correlation."""
    x_rank, y_rank = x.whitener.shape[1], y.whitener.shape[1]
    rows = origin.rows
    linear = all(view.features.map.kernel == LINEAR for view in (x, y))
    if not origin.ridge and x_rank + y_rank >= rows:
        warn(
            f"X and Y have ranks {x_rank} and {y_rank} on only {rows} rows, so correlations"
            " of 1 arise whatever the data, and mean nothing. Pass a ridge above 0."
        )
    elif not (origin.ridge or linear) and x_rank + y_rank > rows / 10:
        warn('Kernel CCA with ridge=0 mostly fits noise. Pass a ridge, such as 1e-4 or "auto".')
    elif (
        first > _NOTICEABLE
        and rows >= MIN_ROWS_TO_VALIDATE
        and _wachter_edge(x_rank, y_rank, chance.units) > _NOTICEABLE / 2
    ):
        level = _chance_correlation(x, y, chance)
        if _fisher_z(first) < 1.5 * _fisher_z(level):
            noun = "rows" if chance.units == rows else "independent rows"
            warn(
                f"The first correlation, {first:.2f}, may mean nothing: on {chance.units:,} {noun}"
                f" and with ridge={origin.ridge:g}, unrelated views would reach about {level:.2f}."
                " Raise the ridge or use more rows, and check the model's score on other rows."
            )


def _chance_correlation(x: _WhitenedView, y: _WhitenedView, chance: Chance) -> float:
    """Estimate the first canonical correlation that the views would have if they were unrelated.

    A kernel's features are far from Gaussian, as an odd row has a feature of its own. So their
    rows are paired at random where that is possible.
    """
    if chance.at_random:
        correlations, _, _ = _pairs(x, y, chance.at_random(), 3)
        return float(correlations.max(initial=0))
    return _wachter_edge(x.effective_rank(), y.effective_rank(), chance.units)


def _fisher_z(correlation: float) -> float:
    """Fisher's transformation of a correlation, kept finite at 1."""
    return float(np.arctanh(min(correlation, 1 - 1e-9)))


def _wachter_edge(x_rank: float, y_rank: float, rows: int) -> float:
    """The largest canonical correlation of independent Gaussians: the edge of Wachter's law."""
    a, b = x_rank / rows, y_rank / rows
    return 1.0 if a + b >= 1 else float((a * (1 - b)) ** 0.5 + (b * (1 - a)) ** 0.5)


def validate_pairs(
    features: Sequence[FeatureSet],
    folds: Folds,
    ridges: Sequence[float],
    count: int,
    work: Workspace,
) -> Host:
    """The correlation of each of `count` pairs on a held-out fold, averaged over the folds.

    `ridges` has one ridge for each view. A pair that a fold's fit lacks counts as 0.
    """
    ops = work.ops
    total = np.zeros(count)
    for train, held in without_each(folds):
        x = _WhitenedView("X", features[0], train, ridges[0], work)
        y = _WhitenedView("Y", features[1], train.swapped(), ridges[1], work)
        _, (a, _), (b, _) = _pairs(x, y, train.xt, count)
        xx = np.sum(a * ops.to_host(held.xx @ ops.from_host(a)), axis=0)
        xy = np.sum(a * (held.xt @ b), axis=0)
        yy = np.sum(b * (held.tt @ b), axis=0)
        varies = np.minimum(xx, yy) > rank_cutoff(len(a))  # each has variance 1 on the other folds
        total[: len(xy)] += np.clip(xy * inverse_spread(xx * yy * varies), -1, 1)
    return total / len(folds.present)
