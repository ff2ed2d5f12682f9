"""An RBF kernel on learned coordinates, which fits what the additive effects leave.

A row's coordinates are its variables' effects and ranks, and the sums of the effects. Two codes
are thus near if they act alike, whatever their numbers. Each coordinate is then stretched by the
slope of a trial fit along it, so that the kernel spends its landmarks where the interactions are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Array, Host, adapter_named

from ..._data.dataset import Dataset
from ..._input.matrices import read_rows
from ..._kernels import RBF, ScaledKernel
from ..._maps import Affine, CentredColumns, KernelFeatures, Map
from ..._moments.blocks import Features
from ..._moments.covariances import Covariances, covariances
from ..._precision import inverse_spread
from ..._projection import host_outputs
from ..._workspace import Workspace
from ..means import mean_landmarks
from .additive import Term
from .maps import Lookup
from .sample import LabelAxes

MOST_COORDINATES = 32
TRIAL_LANDMARKS = 200
_EFFECT_AXES = 4  # of one variable's effects on the labels, which become coordinates
_FAINT = 1e-5  # the variance of an effect, below which it is no coordinate
_INDICATORS, _INDICATOR_HEIGHT = 8, 0.4  # of a category's commonest values, in place of a rank
_RANK_VARIANCE = 0.5  # of all the variables' ranks together
_TRIAL_GAMMA, _TRIAL_NOISE = 0.4, 0.3
_PRODUCT_SHARE = 3.0  # of the variance that goes to coordinates in products, over that of the rest
_FARTHEST = 3  # standard deviations, to which a coordinate is clipped in a product
_STRETCHES = 3  # at most
_WORTH_STRETCHING = 2e-3  # the share of the remaining error that a stretch must remove
_SLOPE_ROWS = 2000
_JITTER = 1e-5  # on the landmarks' kernel matrix: it bounds the weights of nearly equal ones
NOISES = 10.0 ** np.arange(-2, 5)
"""The ridges that are tried, times the number of rows."""


@dataclass(frozen=True)
class Points:
    """Some rows' `coordinates`, with the `residuals` that a kernel is to fit there."""

    coordinates: Host
    residuals: Host
    weights: Host | None

    def __len__(self) -> int:
        return len(self.coordinates)

    def __getitem__(self, rows: slice) -> "Points":
        weights = None if self.weights is None else self.weights[rows]
        return Points(self.coordinates[rows], self.residuals[rows], weights)

    def errors(
        self, fits: Sequence[Affine], features: Map, importance: Host, work: Workspace
    ) -> Host:
        """The mean squared error on these rows of each of the `fits` to some `features`."""
        together = Affine(np.hstack([f.weights for f in fits]), np.hstack([f.offset for f in fits]))
        rows = read_rows(self.coordinates)
        found = host_outputs(features.then(together), rows, np.arange(len(self)), work)
        errors = found.reshape(len(self), len(fits), -1) - self.residuals[:, None]
        return np.asarray(np.average(errors**2 @ importance**2, axis=0, weights=self.weights))


@dataclass(frozen=True)
class KernelStage:
    """The `moments` of a kernel's `features` with the residuals, and the ridge's `penalty`."""

    features: KernelFeatures
    moments: Covariances
    penalty: Array
    gamma: float

    @classmethod
    def of(cls, points: Points, landmarks: Host, gamma: float, work: Workspace) -> "KernelStage":
        scaled = ScaledKernel.unscaled(RBF(gamma), landmarks.shape[1])
        features = KernelFeatures(scaled, landmarks, are_rows=False)
        views = read_rows(points.coordinates), read_rows(points.residuals)
        data = Dataset(views[0], second_view=views[1], weights=points.weights)
        residuals = Features(CentredColumns(np.zeros(views[1].width)))
        moments = covariances(data, work, Features(features), residuals).total()
        penalty = moments.ops.add_diagonal(features.matrix(moments.ops), _JITTER)
        return cls(features, moments, penalty, gamma)

    def leading(self, count: int) -> "KernelStage":
        """The stage that has only the first `count` landmarks, from the same moments."""
        features = replace(self.features, landmarks=self.features.landmarks[:count])
        moments, penalty = self.moments.leading(count), self.penalty[:count, :count]
        return KernelStage(features, moments, penalty, self.gamma)

    def fits(self, noises: Sequence[float] | Host) -> list[Affine]:
        """The map from the features to the residuals at each ridge, which is a noise over the rows.

        The device is waited for once. A ridge that is lost in rounding is raised until it is not.
        """
        ops, moments, solved = self.moments.ops, self.moments, []
        cross = ops.from_host(moments.xt)
        for noise in noises:
            matrix = self.penalty * float(noise / moments.count)
            matrix += moments.xx
            factor = ops.start_cholesky(matrix, consume=True)
            half = ops.solve_triangular(factor, cross)
            solved.append(ops.solve_triangular(factor, half, transpose=True))
        found = []
        for noise, weights in zip(noises, ops.all_to_host(solved), strict=True):
            if np.isfinite(weights).all():
                found.append(Affine(weights, moments.t_mean - moments.x_mean @ weights))
            else:
                found += self.fits([100 * noise])
        return found


def landmarks_among(points: Points, count: int, seed: int, work: Workspace) -> Host:
    """`count` landmarks that are no row's coordinates."""
    scaled = ScaledKernel.unscaled(RBF(_TRIAL_GAMMA), points.coordinates.shape[1])
    return mean_landmarks(Dataset(read_rows(points.coordinates)), scaled, count, seed, work)


def most_candidates(variables: int, indicators: int, labels: int) -> int:
    """A bound on the coordinates from which those of the kernel are made."""
    own = variables * (1 + min(_EFFECT_AXES, labels)) + min(indicators, _INDICATORS * variables)
    return own + labels


def learn_coordinates(
    terms: Sequence[Term],
    effects: Sequence[Host],
    residuals: Host,
    axes: LabelAxes,
    seed: int,
    work: Workspace,
) -> Lookup:
    """The map from positions to coordinates of mean 0 and total variance 1.

    It is learned on the first rows of the `terms`, of which the `residuals` are given.
    """
    count, weights = len(residuals), terms[0].weights
    effects = [effect * axes.importance for effect in effects]
    tables = [_own_coordinates(*pair, len(terms)) for pair in zip(terms, effects, strict=True)]
    codes = [term.codes[:count] for term in terms]
    sums = sum(effect[own] for effect, own in zip(effects, codes, strict=True))
    candidates = np.hstack([*(table[own] for table, own in zip(tables, codes, strict=True)), sums])
    mean = candidates.mean(axis=0)
    candidates -= mean
    leading = axes.leading(8, 2)
    points = Points(candidates, residuals[:, leading], None if weights is None else weights[:count])
    scale = _stretches(points, axes.importance[leading], seed, work)

    covariance = scale[:, None] * (candidates.T @ candidates) * scale / count
    variances, vectors = (a[..., ::-1][..., :MOST_COORDINATES] for a in np.linalg.eigh(covariance))
    mixing = scale[:, None] * vectors[:, : max(1, np.sum(variances > 1e-4))]
    *own_parts, of_sums = np.split(mixing, np.cumsum([table.shape[1] for table in tables]))
    parts = zip(tables, own_parts, effects, strict=True)
    shift = mean @ mixing / len(terms)
    return Lookup.of_variables(
        [own @ part + effect @ of_sums - shift for own, part, effect in parts]
    )


def _own_coordinates(term: Term, effects: Host, variables: int) -> Host:
    """One variable's coordinates at each knot: its main effects, and its rank or its indicators.

    Through the second kind the kernel sees a variable that has no effect by itself.
    """
    shares = term.counts / (term.counts.sum() or 1)
    centred = effects - shares @ effects
    variances, vectors = np.linalg.eigh(centred.T @ (shares[:, None] * centred))
    main = centred @ vectors[:, variances > _FAINT][:, -_EFFECT_AXES:]
    if term.links is None:
        commonest = np.argsort(-shares, kind="stable")[:_INDICATORS]
        plain = _INDICATOR_HEIGHT * (np.arange(len(shares))[:, None] == commonest)
    else:
        plain = (np.cumsum(shares) - shares / 2)[:, None]
    return np.hstack([main, plain * (12 * _RANK_VARIANCE / variables) ** 0.5])


def _stretches(points: Points, importance: Host, seed: int, work: Workspace) -> Host:
    """A factor for each coordinate, which is refined for as long as other rows are fitted better.

    Each round multiplies it by the root mean square slope of a small kernel fit.
    """
    variances, cut = points.coordinates.var(axis=0), len(points) * 3 // 4
    shares = variances / (variances.sum() or 1) + _PRODUCT_SHARE * _in_products(points, importance)
    scale = best = np.sqrt(shares / (shares.sum() or 1)) * inverse_spread(variances)
    least = np.inf
    for stretch in range(_STRETCHES + 1):
        scaled = replace(points, coordinates=points.coordinates * scale)
        landmarks = landmarks_among(scaled[:cut], TRIAL_LANDMARKS, seed, work)
        stage = KernelStage.of(scaled[:cut], landmarks, _TRIAL_GAMMA, work)
        (fit,) = stage.fits([_TRIAL_NOISE])
        (error,) = scaled[cut:].errors([fit], stage.features, importance, work)
        if not error < least * (1 - _WORTH_STRETCHING):
            break
        best, least = scale, error
        if stretch < _STRETCHES:
            rows = scaled.coordinates[: min(_SLOPE_ROWS, len(points) // 4)]
            scale = scale * _slopes(stage.features, fit.weights * importance, rows, work)
            scale /= (variances @ scale**2) ** 0.5 or 1
    return np.asarray(best)


def _in_products(points: Points, importance: Host) -> Host:
    """Each coordinate's share in the products of two that follow the residuals beyond chance.

    A trial kernel has too few landmarks to find one such product among many coordinates.
    """
    z = points.coordinates * inverse_spread(points.coordinates.var(axis=0))
    np.clip(z, -_FARTHEST, _FARTHEST, out=z)
    z -= z.mean(axis=0)
    residuals = points.residuals - np.average(points.residuals, axis=0, weights=points.weights)
    if points.weights is not None:
        residuals *= points.weights[:, None]
    host, found = adapter_named("numpy"), np.zeros((z.shape[1],) * 2)
    luck = 2 * np.log(found.size * len(importance))  # the largest squared score that noise gives
    for own in (residuals * importance).T:
        weighted = z * own[:, None]
        sums = host.matmul(weighted.T, z)
        weighted *= weighted
        found += np.maximum(sums**2 - luck * host.matmul(weighted.T, z**2), 0)
    strengths = np.sqrt(found.max(axis=1))
    return np.asarray(strengths / (strengths.sum() or 1))


def _slopes(features: KernelFeatures, weights: Host, rows: Host, work: Workspace) -> Host:
    """The size of the slope of features(x) `weights` along each coordinate, up to one factor."""
    values = host_outputs(features, read_rows(rows), np.arange(len(rows)), work)
    squares = np.zeros(rows.shape[1])
    for own in weights.T:
        slopes = (values * own) @ features.landmarks - (values @ own)[:, None] * rows
        squares += np.sum(slopes**2, axis=0)
    return np.asarray(np.sqrt(squares))
