"""Remove what a site S adds to X once a target Y is held fixed, by a projection.

The coefficients of S in a regression of X on Y and S are the sites' offsets. The directions in
which they are beyond chance are projected out, sparing the slopes on any numbers in Y. All of it
follows from the regression of the labels on X that any linear eraser starts with.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidValueError
from .._core.precision import EPS, column_space, inverse_spread, spectral_norm
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.labels import Attribute
from .._mapping.maps import CentredColumns
from .._moments.covariances import Covariances
from .._theory.spectral import fitted_basis
from .effects import GIVEN, LEAST_SHARE, Effects
from .eraser import Eraser
from .linear import ColumnMoments, LabelFit, erase_by, unexplained_variance
from .losses import LEAST_RESIDUAL, RANK, Losses
from .site_model import SiteModel

_LEAST_OFFSET_VARIANCE = 0.05  # a few sites that happen to agree must not rule out a new offset
_LUCK = 1.0  # by which noise exceeds the edge of its singular values in under 1% of fits
_DOMINANT = 3.0  # times the median spread of the offsets along a direction
_HARMLESS = 0.005  # a rise in the share of rows that pass for a neighbouring class
_FEW_DIRECTIONS = 5  # that may go after the offsets, however few the columns


def as_rank(rank: Any, given: bool, nonlinear: bool = False) -> int | None:
    """The checked `rank`. It may be 0 only where a nonlinear step is left to remove something."""
    if rank is not None and not given:
        raise InvalidValueError(
            RANK + " works with " + GIVEN + " only: without it, S is removed whole. Pass the target"
            " as " + GIVEN + ", or leave " + RANK + " out."
        )
    return None if rank is None else checks.integer("rank", rank, 0 if nonlinear else 1)


def site_ridge(ridge: float | None, rows: float, columns: int) -> float:
    """The user's `ridge`, or a site eraser's default for so many rows and columns.

    The default is never 0: a new site differs along directions in which no row has varied.
    """
    return min(1.0, 0.05 + columns / (2 * rows)) if ridge is None else ridge


def erase_sites(
    data: Dataset, ridge: float | None, work: Workspace, dtype: str | None, *, rank: int | None
) -> Eraser:
    """The linear eraser of `data.sensitive`, given `data.target`."""
    Y, S = data.target.attributes, data.sensitive.attributes
    ridge = site_ridge(ridge, data.effective_rows, data.rows.width)
    return erase_by(partial(without_offsets, Y=Y, S=S, rank=rank), data, ridge, work, dtype)


def without_offsets(
    fit: LabelFit, Y: Sequence[Attribute], S: Sequence[Attribute], rank: int | None
) -> Eraser:
    """The linear eraser of S given Y, from the `fit` of [Y S] on X."""
    effects = Effects.of(replace(fit.solution.labels, xt=fit.X.xt), Y)
    return project_out(fit, effects, S, rank)


def project_out(
    fit: LabelFit,
    effects: Effects,
    S: Sequence[Attribute],
    rank: int | None,
    after_offsets: bool = False,
) -> Eraser:
    """The eraser that projects X along the sites' offsets, in up to `rank` directions.

    The least change to X would amplify noise instead. The projection may come `after_offsets` were
    subtracted, and then takes fewer directions by default.
    """
    X, dtype = fit.X, fit.solution.projection.dtype
    residual = unexplained_variance(X.variance, effects.moments)
    spread = np.sqrt(np.maximum(residual, LEAST_RESIDUAL * X.variance))
    scale = inverse_spread(spread**2)
    white = within_whitener(fit, effects.moments)
    offsets = _beyond_chance(fit, effects, white) if rank is None else effects.added
    _, sizes, axes = np.linalg.svd(offsets * scale, full_matrices=False)
    axes = axes[sizes > EPS[dtype] ** 0.75 * sizes.max(initial=1)][:rank]  # the rest are rounding
    harm = _added_confusion(effects, white, axes * spread)
    if after_offsets and rank is None:
        axes = axes[: _rank_after_offsets(effects.added * scale, sizes, harm)]
    loadings, weights = axes * spread, (axes * scale).T
    as_given, effects = effects, effects.with_ordered_classes_as_numbers(white)
    model = _site_model(effects, X, white, loadings)
    if model.shares is None:  # for classes, this helps no classifier, and harms new sites
        weights = _sparing_slopes(weights, model.effects, model.weights)
    scores = CentredColumns(0 * X.mean).combined(weights, X.mean, dtype)
    eraser, _, left = fit.eraser(scores, loadings, S)
    confusion = 0.0 if model.shares is None else harm[len(axes)]
    losses = Losses(effects, len(axes), rank is None, after_offsets)
    loss = (
        losses.of_columns(fit, residual, left)
        or losses.of_target(white, model.weights)
        or losses.of_classes(confusion)
    )
    removed = float(1 - left.sum() / X.variance.sum())
    if effects is not as_given and as_given.classes_leave_a_line(white):
        model = _site_model(as_given, X, white, loadings)  # or `adapt` would undo the curve
    return replace(eraser, _given=replace(model, removed=removed), _loss=loss)


def _rank_after_offsets(offsets: Host, sizes: Host, harm: Host) -> int:
    """How many directions to project out by default, once the `offsets` have been subtracted.

    Little is left along them, so one goes only if that does the classes no `harm`, or if its entry
    of `sizes` dominates: a new site will differ along it too, and would mislead the subtraction.
    Harmless ones are held to a quarter of the columns, which also hold what is not in Y.
    """
    usual = np.median(np.linalg.svd(offsets, compute_uv=False))
    dominant = np.sum(sizes > max(1, _DOMINANT * usual))
    harmless = min(np.sum(harm[1:] <= _HARMLESS), max(_FEW_DIRECTIONS, offsets.shape[1] // 4))
    return int(max(dominant, harmless))


def _beyond_chance(fit: LabelFit, effects: Effects, white: Host) -> Host:
    """The combinations of the rows of `effects.added` that are larger than sampling errors.

    If the sites do not differ, the q x d matrix of their whitened offsets is Gaussian noise of
    variance 1 / n, whose singular values end at (sqrt(q) + sqrt(d)) / sqrt(n). Whitening by an
    estimated covariance inflates that variance, by the mean eigenvalue of its inverse, which the
    law of Marchenko and Pastur gives.
    """
    columns = np.count_nonzero(fit.X.variance)
    ridge = max(fit.ridge, LEAST_RESIDUAL)
    ratio = columns / max(1, fit.effective_rows - len(effects.moments.tt))
    middle = 1 - ratio + ridge
    inflation = 2 * (1 + ridge) / (middle + np.sqrt(middle**2 + 4 * ratio * ridge))
    contrasts, sizes, _ = np.linalg.svd(effects.added @ white, full_matrices=False)
    taken = np.arange(len(sizes))  # each real direction leaves a smaller matrix of noise
    edges = np.sqrt(len(effects.added) - taken) + np.sqrt(np.maximum(columns - taken, 0)) + _LUCK
    is_real = np.logical_and.accumulate(sizes > edges * np.sqrt(inflation / fit.effective_rows))
    return np.asarray(contrasts[:, is_real].T @ effects.added)


def _added_confusion(effects: Effects, white: Host, loadings: Host) -> Host:
    """For 0, 1, ... of the `loadings` gone, the largest rise in a class's error within a site.

    That is the error of the best rule between the class and its nearest. A rare class counts like
    any other. It is 0 unless Y is one attribute of classes.
    """
    from scipy.spatial.distance import pdist, squareform
    from scipy.special import ndtr

    if (shares := effects.class_shares) is None:
        return np.zeros(len(loadings) + 1)
    means, shares = effects.target[shares > LEAST_SHARE] @ white, shares[shares > LEAST_SHARE]
    nearest = np.argmin(squareform(pdist(means)) + np.diag(np.full(len(means), np.inf)), axis=1)
    gaps = means - means[nearest]
    gone = np.linalg.qr((loadings @ white).T)[0]
    lost = np.pad((gaps @ gone) ** 2, ((0, 0), (1, len(loadings) - gone.shape[1]))).cumsum(axis=1)
    # The sampling error of two means is no part of their distance, and losing it does no harm.
    noise = (1 / shares + 1 / shares[nearest]) / effects.moments.count
    ranks = np.arange(lost.shape[1])
    lost -= np.outer(noise, ranks + 4 * np.sqrt(2 * ranks))  # a chi-square's mean, and 4 errors
    lost = np.maximum.accumulate(lost, axis=1)
    errors = ndtr(-np.sqrt(np.maximum(np.sum(gaps**2, axis=1, keepdims=True) - lost, 0)) / 2)
    return np.asarray(np.max(errors - errors[:, :1], axis=0))


def _sparing_slopes(weights: Host, slopes: Host, kept: Host) -> Host:
    """The scores x `weights`, less what Y adds to them by its `slopes`.

    Where columns are correlated, the offsets span most of the slope on age, and would take it from
    every column. Y is estimated from the white scores x `kept`, which ignore the offsets. It is the
    posterior mean: an unbiased estimate would amplify noise where those scores say little of Y.
    """
    B = slopes @ kept
    estimate = kept @ np.linalg.solve(np.eye(B.shape[1]) + B.T @ B, B.T)
    return np.asarray(weights - estimate @ (slopes @ weights))


def within_whitener(fit: LabelFit, moments: Covariances) -> Host:
    """W with W'CW = I, whose span has C^-1 times every effect of the labels on X.

    C is the covariance of X that the labels of `moments` leave, shrunk toward its diagonal.
    """
    H = fit.solution.projection.times(fitted_basis(fit.solution.regression)).linear_weights("H")
    return whitener_of_rest(H, moments.xt @ moments.label_whitener, fit.ridge)


def whitener_of_rest(H: Host, F: Host, ridge: float) -> Host:
    """Turn H, which whitens a covariance with its ridge, into a whitener of that less F F'."""
    explained = H.T @ F  # of the identity
    values, vectors = np.linalg.eigh(np.eye(len(explained)) - explained @ explained.T)
    return np.asarray(H @ vectors * np.sqrt((1 + ridge) / np.maximum(values, LEAST_RESIDUAL)))


def _site_model(effects: Effects, X: ColumnMoments, white: Host, loadings: Host) -> SiteModel:
    """The model that `adapt` needs. Its scores ignore the `loadings`, which are projected out."""
    p, tt = len(effects.target), effects.moments.tt
    slopes = effects.slopes
    signal = (slopes @ white).T
    gone = np.linalg.qr((loadings @ white).T)[0]
    weights = white @ column_space(signal - gone @ (gone.T @ signal), spectral_norm(signal))

    def offset_variance(directions: Host) -> float:
        scores = effects.offsets @ directions
        return float(np.sum(scores * (tt[p:, p:] @ scores)))

    # Along the classes' own directions, or along an average one if the sites are too few to say.
    along = white @ column_space(signal)
    variance = max(
        offset_variance(along) / max(1, along.shape[1]),
        offset_variance(white) / np.count_nonzero(X.variance),
        _LEAST_OFFSET_VARIANCE,
    )
    if (shares := effects.class_shares) is None:
        return SiteModel(X.mean, weights, slopes, None, variance)
    means = effects.target - shares @ effects.target
    occurs = shares > LEAST_SHARE
    return SiteModel(X.mean, weights, means[occurs], shares[occurs], variance)
