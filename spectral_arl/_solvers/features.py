"""Fitted features, which encoders, erasers, CCA and `Moments` all take, and their moments."""

from dataclasses import dataclass, field, replace
from operator import is_

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import (
    cancellation_floor,
    dominated,
    inverse_spread,
    is_constant,
    rank_cutoff,
    usual_spread,
)
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.layout import Layout
from .._mapping.maps import Affine, CentredColumns
from .._mapping.projection import Projection
from .._moments.blocks import Features
from .._moments.covariances import Covariances, Folds, covariances
from .._moments.scales import warn_of_extremes
from .._moments.sums import moved
from .equations import NormalEquations, Penalty

_MOST_EXTREME = 1e12  # the farthest that a row may lie, in standard deviations of the usual rows


@dataclass(frozen=True, kw_only=True)
class FeatureSet(Features):
    """Features of rows with the columns `layout`, and the penalty that a ridge puts on them.

    Their moments are accurate enough for any ridge from `least_ridge` up. If they are the columns
    of X in another basis, `to_columns` maps them back.
    """

    layout: Layout
    penalty: Penalty = field(default_factory=Penalty)
    least_ridge: float = 0.0
    to_columns: Affine | None = None

    def of_columns(self, moments: Covariances) -> Covariances:
        """Return the `moments` of these features in the basis that the user knows."""
        back = self.to_columns
        return moments.map_features(back.weights, back.offset) if back else moments

    def standardized(self) -> "FeatureSet":
        """Return these columns of X, with a ridge on each number that follows its variance."""
        return replace(self, penalty=replace(self.penalty, standardized=~self.layout.indicators))

    def equations(self, moments: Covariances) -> NormalEquations:
        """Set up the ridge regression of the labels on these features, from their `moments`."""
        return NormalEquations(moments, self.penalty, self.dtype)

    def unwhitened(self, weights: Array, ops: Adapter) -> Array:
        """Turn `weights` on these features into weights on the outputs of `map`, on the device."""
        if self.factor is None:
            return weights
        return ops.solve_triangular(moved(self.factor, ops), weights, transpose=True)

    def projection(
        self, weights: Host, mean: Host, work: Workspace, unwhitened: Host | None = None
    ) -> Projection:
        """Build the map (features(x) - mean) weights.

        A caller that has the weights `unwhitened` already may pass those too.
        """
        if unwhitened is None:
            ops = adapter_for(self.factor) or adapter_named("numpy")
            unwhitened = ops.to_host(self.unwhitened(ops.from_host(weights), ops))
        if self.factor is None:
            combined = self.map.combined(weights, mean, self.dtype)
        else:
            combined = self.map.then(Affine(unwhitened, -mean @ weights))
        return Projection(combined, self.layout, self.dtype, work.gpu)


def column_features(
    data: Dataset, standardize: bool, work: Workspace, dtype: str = "float64"
) -> FeatureSet:
    """Take the columns of X themselves as the features.

    With `standardize`, the ridge on each column follows its variance.
    """
    rows = data.rows
    floor = cancellation_floor(rows.host(data.sample(work)))
    penalty = Penalty(None, rows.precision, ~rows.layout.indicators & standardize, floor=floor)
    columns = CentredColumns(np.zeros(rows.width))
    return FeatureSet(columns, dtype=dtype, layout=rows.layout, penalty=penalty)


def feature_moments(
    features: list[FeatureSet], data: Dataset, folds: int, work: Workspace
) -> tuple[list[FeatureSet], Folds]:
    """Return each view's features, and their covariances in each fold.

    The features are those that were given, unless the first pass shows a few extreme rows. Then
    they are in a better basis, and take a second pass.
    """
    moments = covariances(data, work, *features, folds=folds)
    better = list(features)
    for k, view in enumerate(data.each_view()):
        if features[k].penalty.columns:
            total = moments.total().swapped() if k else moments.total()
            better[k] = _with_extremes_shrunk(features[k], total, view, work)
    if all(map(is_, better, features)):
        return features, moments
    del moments, total  # whose matrices would otherwise count twice
    return better, covariances(data, work, *better, folds=folds)


def _with_extremes_shrunk(
    features: FeatureSet, moments: Covariances, data: Dataset, work: Workspace
) -> FeatureSet:
    """Return the `features` in a basis that shrinks extreme rows, or unchanged if there are none.

    A row that is extreme in several columns leaves their covariance no digits for the rest. The few
    directions of such rows are still accurate. With those shrunk to the scale of the usual rows, a
    second pass is as accurate as a QR factorisation.
    """
    penalty = features.penalty
    ops, variance = moments.ops, moments.variance
    centre, spread = usual_spread(data.rows.host(data.sample(work)))
    if len(far := dominated(variance, spread)) and features.dtype == "float32":
        raise LostPrecision("a few rows lie far from the rest")
    warn_of_extremes(data.rows, variance, centre, spread)
    if len(far) < 2:
        return features
    fallback = np.minimum(np.sqrt(np.maximum(variance, 0)), np.median(spread[spread > 0]))
    spread = np.where(spread > 0, spread, fallback)
    spread *= ~is_constant(variance, moments.x_mean, data.rows.precision, penalty.floor)
    scale = inverse_spread(spread**2)
    values, vectors = np.linalg.eigh(scale[:, None] * ops.to_host(moments.xx) * scale)
    if values[-1] > _MOST_EXTREME**2:
        raise InvalidValueError(
            f"{data.rows.name} has values over {_MOST_EXTREME:g} times as far out as the rest,"
            " which leaves float64 no digits for the other rows. Drop or correct them."
        )
    extreme = values > max(1e6, rank_cutoff(len(values)) * values[-1])
    V = vectors[:, extreme]
    size = np.sqrt(values[extreme])
    identity = np.eye(len(values))
    forth = scale[:, None] * (identity + V * (1 / size - 1) @ V.T)
    back = Affine((identity + V * (size - 1) @ V.T) * spread, centre)
    diagonal = np.where(penalty.standardized, spread**2, 1)
    matrix = ops.from_host(forth.T * diagonal @ forth)
    mixed = CentredColumns(centre).then(Affine.linear(forth))
    return replace(features, map=mixed, penalty=Penalty(matrix), to_columns=back)
