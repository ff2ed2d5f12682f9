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

from .. import _checks
from .._advice import setting
from .._base.adversaries import NONLINEAR
from .._data.dataset import Dataset
from .._data.labels import Attribute
from .._maps import CentredColumns
from .._moments.covariances import Covariances
from .._precision import EPS, column_space, inverse_spread, spectral_norm
from .._spectral import fitted_basis
from .._workspace import Workspace
from .adapt import SiteModel
from .effects import GIVEN, LEAST_SHARE, Effects
from .eraser import Eraser
from .linear import Columns, LabelFit, erase_by, is_much, unexplained_variance

RANK = setting("rank")
_LEAST_RESIDUAL = 1e-8  # of a variance, so that a column that is a label has a finite weight
_LEAST_OFFSET_VARIANCE = 0.05  # a few sites that happen to agree must not rule out a new offset
_LUCK = 1.0  # by which noise exceeds the edge of its singular values in under 1% of fits
_DOMINANT = 3.0  # times the median spread of the offsets along a direction
_HARMLESS, _HARMFUL = 0.005, 0.02  # rises in the share of rows that pass for a neighbouring class
_FLAT = 0.05  # of a column's variance within a site and class, below which little of it is left


def as_rank(rank: Any, given: bool, nonlinear: bool = False) -> int | None:
    """The checked `rank`. It may be 0 only where a nonlinear step is left to remove something."""
    if rank is not None and not given:
        raise ValueError(
            RANK + " works with " + GIVEN + " only: without it, S is removed whole. Pass the target"
            " as " + GIVEN + ", or leave " + RANK + " out."
        )
    return None if rank is None else _checks.integer("rank", rank, 0 if nonlinear else 1)


def site_ridge(ridge: float | None, rows: float, columns: int) -> float:
    """The default is never 0: a new site differs along directions in which no row has varied."""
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
    """The linear eraser, from the regression of [Y S]."""
    effects = Effects.of(replace(fit.solution.labels, xt=fit.X.xt), Y)
    return project_out(fit, effects, S, rank)


def project_out(
    fit: LabelFit,
    effects: Effects,
    S: Sequence[Attribute],
    rank: int | None,
    after_offsets: bool = False,
) -> Eraser:
    """The projection along the offsets. The least change to X would amplify noise instead.

    It may come `after_offsets` were subtracted, which leaves little of them. A direction then goes
    by default only if that is harmless, or if it dominates: a new site will differ along it too,
    and would mislead the subtraction.
    """
    X, dtype = fit.X, fit.solution.projection.dtype
    residual = unexplained_variance(X.variance, effects.moments)
    spread = np.sqrt(np.maximum(residual, _LEAST_RESIDUAL * X.variance))
    scale, white = inverse_spread(spread**2), within_whitener(fit, effects.moments)
    offsets = _beyond_chance(fit, effects, white) if rank is None else effects.added
    _, sizes, axes = np.linalg.svd(offsets * scale, full_matrices=False)
    axes = axes[sizes > EPS[dtype] ** 0.75 * sizes.max(initial=1)][:rank]  # the rest are rounding
    harm = _added_confusion(effects, white, axes * spread)
    if after_offsets and rank is None:
        usual = np.median(np.linalg.svd(effects.added * scale, compute_uv=False))
        dominant = sizes > max(1, _DOMINANT * usual)
        rank = int(max(np.sum(harm[1:] <= _HARMLESS), np.sum(dominant)))
        axes = axes[:rank]
    loadings = axes * spread
    effects = effects.with_ordered_classes_as_numbers(white)
    model, weights = _site_model(effects, X, white, loadings), (axes * scale).T
    if model.shares is None:  # for classes, this helps no classifier, and harms new sites
        weights = _sparing_slopes(weights, model.effects, model.weights)
    scores = CentredColumns(0 * X.mean).combined(weights, X.mean, dtype)
    eraser, _, left = fit.eraser(scores, loadings, S)
    confusion = 0.0 if model.shares is None else harm[len(axes)]
    loss = (
        _lost_columns(fit, residual, left, len(axes), rank)
        or _lost_target(effects, white, model.weights, len(axes))
        or _lost_classes(confusion, rank)
    )
    removed = float(1 - left.sum() / X.variance.sum())
    return replace(eraser, _given=replace(model, removed=removed), _loss=loss)


def _beyond_chance(fit: LabelFit, effects: Effects, white: Host) -> Host:
    """The combinations of the rows of `effects.added` that are larger than sampling errors.

    If the sites do not differ, the q x d matrix of their whitened offsets is Gaussian noise of
    variance 1 / n, whose singular values end at (sqrt(q) + sqrt(d)) / sqrt(n). Whitening by an
    estimated covariance inflates that variance, by the mean eigenvalue of its inverse, which the
    law of Marchenko and Pastur gives.
    """
    columns, ridge = np.count_nonzero(fit.X.variance), max(fit.ridge, _LEAST_RESIDUAL)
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
    gaps, gone = means - means[nearest], np.linalg.qr((loadings @ white).T)[0]
    lost = np.pad((gaps @ gone) ** 2, ((0, 0), (1, len(loadings) - gone.shape[1]))).cumsum(axis=1)
    # The sampling error of two means is no part of their distance, and losing it does no harm.
    noise, ranks = (1 / shares + 1 / shares[nearest]) / effects.moments.count, range(lost.shape[1])
    lost -= np.outer(noise, [r + 4 * (2 * r) ** 0.5 for r in ranks])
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
    return np.asarray(H @ vectors * np.sqrt((1 + ridge) / np.maximum(values, _LEAST_RESIDUAL)))


def _site_model(effects: Effects, X: Columns, white: Host, loadings: Host) -> SiteModel:
    """What `adapt` needs. Its scores ignore the directions `loadings`, which are projected out."""
    p, tt, slopes = len(effects.target), effects.moments.tt, effects.slopes
    signal, gone = (slopes @ white).T, np.linalg.qr((loadings @ white).T)[0]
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
    means, occurs = effects.target - shares @ effects.target, shares > LEAST_SHARE
    return SiteModel(X.mean, weights, means[occurs], shares[occurs], variance)


def _fewer_directions(count: int) -> str:
    """The advice for an eraser that loses too much with its `count` directions."""
    if count == 1:
        return " For classes, try " + NONLINEAR + " with " + setting("rank", 0) + "."
    return (
        " Set " + RANK + f" below {count:,}, to remove only the largest offsets. For classes,"
        " the default of " + NONLINEAR + " takes far less."
    )


def _lost_columns(
    fit: LabelFit, residual: Host, left: Host, count: int, rank: int | None
) -> str | None:
    """A warning if the `count` directions are much of X.

    Of each column's variance, the labels leave `residual`, and the eraser leaves `left`. Columns
    may repeat each other, or only mark a few gaps, so their number alone cannot show the loss.
    """
    varies, columns = residual > _LEAST_RESIDUAL * fit.X.variance, int(np.sum(fit.X.variance > 0))
    flat = int(np.sum(varies & (left < _FLAT * residual)))
    marks = sum(field.indicator for field in fit.solution.projection.layout.fields or ())
    if not left.any() or count >= max(1, columns - marks):
        loss = "Nothing of X is left: the sites' offsets span all of its columns."
    elif flat > 1 and 2 * flat >= varies.sum():
        loss = (
            f"Little of X is left: the sites' offsets span {flat:,} of its {columns:,} columns,"
            " which are now all but constant."
        )
    elif rank is None and is_much(count, columns):
        loss = (
            f"The eraser removes {count:,} of the {columns:,} directions of X, as the sites differ"
            " in that many."
        )
    else:
        return None
    return loss + _fewer_directions(count)


def _lost_target(effects: Effects, white: Host, white_after: Host, count: int) -> str | None:
    """A warning if the directions hold much of Y. The whiteners give the scores that tell of it."""
    p = len(effects.target)
    yy = effects.moments.tt[:p, :p]

    def explained(white: Host) -> Host:
        """The R^2 of each column of Y, on rows of one site."""
        E = effects.target @ white
        cross = E.T @ yy * inverse_spread(np.diagonal(yy))
        total = np.eye(E.shape[1]) + E.T @ yy @ E
        return np.asarray(np.sum(cross * np.linalg.solve(total, cross), axis=0))

    before, after = explained(white), explained(white_after)
    if not np.any(large := (after < before / 2) & (before - after > 0.05)):
        return None
    j = np.argmax((before - after) * large)
    return (
        "The sites' offsets lie along directions that carry " + GIVEN + ": within a site, a"
        f" linear model explains {before[j]:.0%} of the variance of one of its classes or"
        f" columns from X, and {after[j]:.0%} once they are projected out."
        + _fewer_directions(count)
    )


def _lost_classes(confusion: float, rank: int | None) -> str | None:
    """A warning if the default directions add much `confusion` between classes."""
    if rank is not None or confusion <= _HARMFUL:
        return None
    return (
        "Projecting out the sites' offsets brings classes of " + GIVEN + " closer: about"
        f" {confusion:.0%} more of one class's rows will pass for its nearest. Use "
        + NONLINEAR
        + ", which spares the classes, or set a lower "
        + RANK
        + "."
    )
