"""An RBF kernel on learned coordinates, which fits what the additive effects leave.

A row's coordinates are its variables' effects and ranks, and the sums of the effects. Two codes
are thus near if they act alike, whatever their numbers. Each coordinate is then stretched by the
slope of a trial fit along it, so that the kernel spends its landmarks where the interactions are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Array, Host, adapter_named

from ..._core.precision import inverse_spread
from ..._core.workspace import Workspace
from ..._data.dataset import Dataset
from ..._input.matrices import read_rows
from ..._mapping.kernels import RBF, ScaledKernel
from ..._mapping.maps import Affine, CentredColumns, KernelFeatures, Map
from ..._mapping.projection import host_outputs
from ..._moments.blocks import Features
from ..._moments.covariances import Covariances, covariances
from ..means import mean_landmarks
from .additive import Term
from .maps import Lookup
from .sample import LabelAxes

MOST_COORDINATES = 32
TRIAL_LANDMARKS = 200  # of the small kernel fits that compare coordinates or gammas
_TRIAL_GAMMA = 0.4
_TRIAL_NOISE = 0.3
_EFFECT_AXES = 4  # the most principal axes of one variable's effects that become coordinates
_FAINT = 1e-5  # the variance of an effect, below which it is no coordinate
_INDICATORS = 8  # a category has no rank, so this many of its commonest values get an indicator
_INDICATOR_HEIGHT = 0.4
_RANK_VARIANCE = 0.5  # the total variance of all the variables' ranks
_PRODUCT_SHARE = 3.0  # the variance that goes to coordinates in products, over that of the rest
_FARTHEST = 3  # standard deviations, to which a coordinate is clipped in a product
_STRETCHES = 3  # the most rounds of stretching
_WORTH_STRETCHING = 2e-3  # the share of the remaining error that a round must remove
_SLOPE_ROWS = 2000  # the most rows on which slopes are measured
_JITTER = 1e-5  # on the landmarks' kernel matrix: it bounds the weights of nearly equal ones
NOISES = 10.0 ** np.arange(-2, 5)
"""The ridges that are tried, times the number of rows."""


@dataclass(frozen=True)
class Points:
    """The `coordinates` of some rows, with the `residuals` that a kernel is to fit there."""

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
        """Return the mean squared error on these rows of each of the `fits` to some `features`.

        `importance` weights the columns of the residuals.
        """
        together = Affine(np.hstack([f.weights for f in fits]), np.hstack([f.offset for f in fits]))
        rows = read_rows(self.coordinates)
        found = host_outputs(features.then(together), rows, np.arange(len(self)), work)
        errors = found.reshape(len(self), len(fits), -1) - self.residuals[:, None]
        return np.asarray(np.average(errors**2 @ importance**2, axis=0, weights=self.weights))


@dataclass(frozen=True)
class KernelStage:
    """A kernel ridge regression of the residuals, which is ready to be solved at any ridge.

    `moments` has the covariances of the kernel's `features` with the residuals. The ridge
    multiplies `penalty`, which is the landmarks' kernel matrix.
    """

    features: KernelFeatures
    moments: Covariances
    penalty: Array
    gamma: float

    @classmethod
    def of(cls, points: Points, landmarks: Host, gamma: float, work: Workspace) -> "KernelStage":
        """Add up the moments of an RBF kernel at the `landmarks`, in one pass over the `points`."""
        scaled = ScaledKernel.unscaled(RBF(gamma), landmarks.shape[1])
        features = KernelFeatures(scaled, landmarks, are_rows=False)
        views = read_rows(points.coordinates), read_rows(points.residuals)
        data = Dataset(views[0], second_view=views[1], weights=points.weights)
        residuals = Features(CentredColumns(np.zeros(views[1].width)))
        moments = covariances(data, work, Features(features), residuals).total()
        penalty = moments.ops.add_diagonal(features.matrix(moments.ops), _JITTER)
        return cls(features, moments, penalty, gamma)

    def leading(self, count: int) -> "KernelStage":
        """Return the stage that has only the first `count` landmarks, from the same moments."""
        features = replace(self.features, landmarks=self.features.landmarks[:count])
        penalty = self.penalty[:count, :count]
        return KernelStage(features, self.moments.leading(count), penalty, self.gamma)

    def fits(self, noises: Sequence[float] | Host) -> list[Affine]:
        """Solve for the map from the features to the residuals, at each of several ridges.

        Each ridge is one of the `noises` over the number of rows. The device is waited for once. A
        ridge that is lost in rounding is raised until it is not.
        """
        moments = self.moments
        ops = moments.ops
        solved = []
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
    """Return `count` landmarks that are means of the `points`, and so no row's coordinates."""
    scaled = ScaledKernel.unscaled(RBF(_TRIAL_GAMMA), points.coordinates.shape[1])
    return mean_landmarks(Dataset(read_rows(points.coordinates)), scaled, count, seed, work)


def most_candidates(variables: int, indicators: int, labels: int) -> int:
    """Bound the number of candidate coordinates, from which those of the kernel are mixed."""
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
    """Learn the map from a row's positions to coordinates of mean 0 and total variance 1.

    It is learned on the first rows of the `terms`, of which the `residuals` are given.
    """
    count = len(residuals)
    weights = terms[0].weights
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

    # The coordinates are the leading principal components of the stretched candidates.
    covariance = scale[:, None] * (candidates.T @ candidates) * scale / count
    variances, vectors = np.linalg.eigh(covariance)
    variances = variances[::-1][:MOST_COORDINATES]
    vectors = vectors[:, ::-1][:, :MOST_COORDINATES]
    mixing = scale[:, None] * vectors[:, : max(1, np.sum(variances > 1e-4))]

    # Every candidate is a sum of functions of one variable, so each coordinate is such a sum too.
    *own_parts, of_sums = np.split(mixing, np.cumsum([table.shape[1] for table in tables]))
    parts = zip(tables, own_parts, effects, strict=True)
    shift = mean @ mixing / len(terms)
    return Lookup.of_variables(
        [own @ part + effect @ of_sums - shift for own, part, effect in parts]
    )


def _own_coordinates(term: Term, effects: Host, variables: int) -> Host:
    """Return a variable's coordinates at each knot: its effects, and its rank or its indicators.

    Through the rank or the indicators, the kernel sees a variable that has no effect by itself.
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
    """Find a factor for each coordinate, and refine it while held-out rows are fitted better.

    Each round multiplies the factor by the root mean square slope of a small kernel fit.
    """
    variances = points.coordinates.var(axis=0)
    cut = len(points) * 3 // 4  # the rows before it are fitted, and the others are held out
    shares = variances / (variances.sum() or 1) + _PRODUCT_SHARE * _shares_in_products(
        points, importance
    )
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


def _shares_in_products(points: Points, importance: Host) -> Host:
    """Return each coordinate's share in the products of two that clearly follow the residuals.

    A trial kernel has too few landmarks to find one such product among many coordinates.
    """
    z = points.coordinates * inverse_spread(points.coordinates.var(axis=0))
    np.clip(z, -_FARTHEST, _FARTHEST, out=z)
    z -= z.mean(axis=0)
    residuals = points.residuals - np.average(points.residuals, axis=0, weights=points.weights)
    if points.weights is not None:
        residuals *= points.weights[:, None]
    host = adapter_named("numpy")
    found = np.zeros((z.shape[1],) * 2)
    luck = 2 * np.log(found.size * len(importance))  # the largest squared score that noise gives
    for own in (residuals * importance).T:
        weighted = z * own[:, None]
        sums = host.matmul(weighted.T, z)
        weighted *= weighted
        found += np.maximum(sums**2 - luck * host.matmul(weighted.T, z**2), 0)
    strengths = np.sqrt(found.max(axis=1))
    return np.asarray(strengths / (strengths.sum() or 1))


def _slopes(features: KernelFeatures, weights: Host, rows: Host, work: Workspace) -> Host:
    """Return the size of the slope of features(x) `weights` along each coordinate.

    The sizes are root mean squares over the `rows`, up to one common factor.
    """
    values = host_outputs(features, read_rows(rows), np.arange(len(rows)), work)
    squares = np.zeros(rows.shape[1])
    for own in weights.T:
        slopes = (values * own) @ features.landmarks - (values @ own)[:, None] * rows
        squares += np.sum(slopes**2, axis=0)
    return np.asarray(np.sqrt(squares))
