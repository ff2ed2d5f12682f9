"""Remove what a site S adds to X once a target Y is held fixed.

1. Regress X on Y and S together. The coefficients of S are the sites' offsets.
2. Project out the directions of those offsets, sparing the slopes on any numbers in Y.
3. For the nonlinear eraser, first subtract the offset of each pair of a class and a site, times the
   probability that the row is of that pair. Rows are taken as Gaussian, with one covariance.

All of it follows from the regression of the labels on X that any linear eraser starts with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._advice import setting
from .._base.adversaries import LINEAR_ADVERSARY, NONLINEAR
from .._data.classes import ALWAYS_CLASSES, cross
from .._data.dataset import Dataset
from .._data.labels import NO_LABELS, Attribute, Labels
from .._errors import warn
from .._maps import CentredColumns, Map
from .._moments.covariances import Covariances
from .._precision import EPS, column_space, inverse_spread, spectral_norm, whitener
from .._projection import outputs_on
from .._spectral import fitted_basis
from .._workspace import Workspace
from .adapt import GIVEN, PRIOR_ROWS, SiteModel
from .eraser import Eraser
from .linear import Columns, LabelFit, erase_by, is_much, unexplained_variance
from .maps import LessOffsets

RANK = setting("rank")
_OVERLAP = " Add sites whose cases overlap, or control samples that every site measured."
_CONFOUNDED = 1e-4  # of the variance of a contrast of Y or S, that the other leaves unexplained
_NEARLY_CONFOUNDED = 0.05  # the same share, at which its offset has 20 times the usual variance
_LEAST_RESIDUAL = 1e-8  # of a variance, so that a column that is a label has a finite weight
_LEAST_OFFSET_VARIANCE = 0.05  # a few sites that happen to agree must not rule out a new offset
_LEAST_SHARE = EPS["float64"] ** 0.75  # of a class that occurs
_MAIN_AXIS = 1.5  # times the spread along the next one
_IN_ORDER = 0.9  # a correlation, which two lineages of classes, listed in turn, cannot reach
_APART = 3.0  # standard deviations between neighbouring classes, from which they are clusters
_DOMINANT = 3.0  # times the median spread of the offsets along a direction
_HARMLESS, _HARMFUL = 0.005, 0.02  # rises in the share of rows that pass for a neighbouring class
_MEASURED_ROWS = 5000


def as_rank(rank: Any, given: bool, nonlinear: bool = False) -> int | None:
    """Checked. It may be 0 only where a nonlinear step is left to remove something."""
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
    """Steps 1 and 2, from the regression of [Y S]."""
    effects = _Effects.of(replace(fit.solution.labels, xt=fit.X.xt), Y)
    return _project_out(fit, effects, S, rank)


@dataclass(frozen=True)
class _Effects:
    """Step 1: x is about its mean + (y - its mean) `target` + (s - its mean) `offsets`.

    `moments` are those of X with [Y S]. `added` is the covariance of X with the whitened residuals
    of S on Y, a row for each.
    """

    Y: Sequence[Attribute]
    moments: Covariances
    target: Host
    offsets: Host
    added: Host

    @classmethod
    def of(cls, moments: Covariances, Y: Sequence[Attribute]) -> "_Effects":
        """A contrast that could be either is left to Y, so that it stays in X."""
        p, tt = sum(attribute.width for attribute in Y), moments.tt
        yx, sx = np.vsplit(moments.xt.T, [p])
        Wy, Ws = whitener(tt[:p, :p]), whitener(tt[p:, p:])
        overlap = Wy.T @ tt[:p, p:] @ Ws
        left, V = np.linalg.eigh(np.eye(Ws.shape[1]) - overlap.T @ overlap)
        _check_each_attribute(Y, tt, Ws)
        _check_confounding(left)
        V = V[:, left > _CONFOUNDED] / np.sqrt(left[left > _CONFOUNDED])
        added = V.T @ (Ws.T @ sx - overlap.T @ (Wy.T @ yx))
        offsets = Ws @ V @ added
        target = Wy @ (Wy.T @ (yx - tt[:p, p:] @ offsets))
        return cls(Y, moments, target, offsets, added)

    @property
    def slopes(self) -> Host:
        """Those of X on the whitened columns of Y, a row for each."""
        yy = self.moments.tt[: len(self.target), : len(self.target)]
        return np.asarray((yy @ whitener(yy)).T @ self.target)

    @property
    def class_shares(self) -> Host | None:
        """None unless Y is one attribute of classes."""
        if len(self.Y) > 1 or self.Y[0].classes is None:
            return None
        return self.moments.t_mean[: len(self.target)]

    def with_ordered_classes_as_numbers(self, white: Host) -> "_Effects":
        """Ages in whole years are read as classes, but are no clusters whose mix could be found."""
        from scipy.linalg import block_diag

        Y, parts, p = [], [], len(self.target)
        for attribute, at in zip(self.Y, _columns_of(self.Y), strict=True):
            is_number = _lie_in_order(self.target[at] @ white, self.moments.t_mean[at])
            Y.append(Attribute(attribute.label) if is_number else attribute)
            width = attribute.width
            parts.append(np.linspace(0, 1, width)[:, None] if is_number else np.eye(width))
        design = block_diag(*parts)
        if design.shape[1] == p:
            return self
        with_y = design.T @ self.moments.tt[:p, :p]
        W = whitener(with_y @ design)
        moments = self.moments.map_labels(block_diag(design, np.eye(len(self.offsets))))
        return replace(self, Y=Y, moments=moments, target=W @ W.T @ with_y @ self.target)


def _columns_of(Y: Sequence[Attribute]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((a.width for a in Y), initial=0))]


def _lie_in_order(means: Host, shares: Host) -> bool:
    """Whether the `means` of many classes follow their order along one main axis, and overlap."""
    order = np.flatnonzero(shares > _LEAST_SHARE)
    if len(order) <= ALWAYS_CLASSES or not means.size:
        return False
    means = (means - shares @ means)[order]
    _, sizes, axes = np.linalg.svd(np.sqrt(shares[order, None]) * means, full_matrices=False)
    has_main_axis = sizes[0] > _MAIN_AXIS * sizes[1:].max(initial=0)
    along = means @ axes[0]
    overlap = np.median(np.abs(np.diff(along))) < _APART
    return bool(has_main_axis and overlap and abs(np.corrcoef(along, order)[0, 1]) > _IN_ORDER)


def _check_each_attribute(Y: Sequence[Attribute], tt: Host, Ws: Host) -> None:
    """Refuse one that S decides. `tt` is the covariance of [Y S], and `Ws` whitens S."""
    for attribute, at in zip(Y, _columns_of(Y), strict=True):
        overlap = whitener(tt[at, at]).T @ tt[at, -len(Ws) :] @ Ws
        if len(overlap) and np.linalg.eigvalsh(overlap @ overlap.T)[0] > 1 - _CONFOUNDED:
            raise ValueError(
                f"{attribute.label} and S cannot be told apart: they are confounded, as when each"
                f" site has one {'value' if attribute.classes is None else 'class'}. Any difference"
                " between sites could be due to either." + _OVERLAP
            )


def _check_confounding(left: Host) -> None:
    """`left` has the share that Y leaves of each contrast of S, ascending."""
    if left[-1] <= _CONFOUNDED:
        raise ValueError(
            GIVEN + " and S cannot be told apart: they are confounded, as when each class comes"
            " from one site. S then adds nothing that could be removed." + _OVERLAP
        )
    if left[0] < _NEARLY_CONFOUNDED:
        warn(
            GIVEN + f" and S are partly confounded: Y explains {min(1, 1 - left[0]):.1%} of one"
            " contrast between sites, as when a site shares no class, or no range of a number, with"
            " the others. That contrast's offset is "
            + ("left in X." if left[0] <= _CONFOUNDED else "poorly known.")
            + _OVERLAP
        )


def _project_out(
    fit: LabelFit,
    effects: _Effects,
    S: Sequence[Attribute],
    rank: int | None,
    after_step_3: bool = False,
) -> Eraser:
    """Step 2. The least change to X would amplify noise, which classifiers then fit.

    Step 3 leaves little of the offsets, so after it a direction goes by default only if that is
    harmless, or if it dominates: a new site will differ along it too, and would mislead step 3.
    """
    X, dtype = fit.X, fit.solution.projection.dtype
    residual = unexplained_variance(X.variance, effects.moments)
    spread = np.sqrt(np.maximum(residual, _LEAST_RESIDUAL * X.variance))
    scale = inverse_spread(spread**2)
    _, sizes, axes = np.linalg.svd(effects.added * scale, full_matrices=False)
    axes = axes[sizes > EPS[dtype] ** 0.75 * max(1, sizes[0])][:rank]  # the rest are rounding
    white = _within_whitener(fit, effects.moments)
    harm = _added_confusion(effects, white, axes * spread)
    if after_step_3 and rank is None:
        dominant = sizes > max(1, _DOMINANT * np.median(sizes))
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
    _warn_of_losses(effects, (white, model.weights), X, len(axes), rank, confusion)
    return replace(eraser, _given=replace(model, removed=float(1 - left.sum() / X.variance.sum())))


def _added_confusion(effects: _Effects, white: Host, loadings: Host) -> Host:
    """For 0, 1, ... of the `loadings` gone, the largest rise in a class's error within a site.

    That is the error of the best rule between the class and its nearest. A rare class counts like
    any other. It is 0 unless Y is one attribute of classes.
    """
    from scipy.spatial.distance import pdist, squareform
    from scipy.special import ndtr

    if (shares := effects.class_shares) is None:
        return np.zeros(len(loadings) + 1)
    means, shares = effects.target[shares > _LEAST_SHARE] @ white, shares[shares > _LEAST_SHARE]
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


def _within_whitener(fit: LabelFit, moments: Covariances) -> Host:
    """W with W'CW = I, whose span has C^-1 times every effect of the labels on X.

    C is the covariance of X that the labels of `moments` leave, shrunk toward its diagonal.
    """
    H = fit.solution.projection.times(fitted_basis(fit.solution.regression)).linear_weights("H")
    explained = H.T @ moments.xt @ moments.label_whitener  # of the identity
    values, vectors = np.linalg.eigh(np.eye(len(explained)) - explained @ explained.T)
    return np.asarray(H @ vectors * np.sqrt((1 + fit.ridge) / np.maximum(values, _LEAST_RESIDUAL)))


def _site_model(effects: _Effects, X: Columns, white: Host, loadings: Host) -> SiteModel:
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
    means, occurs = effects.target - shares @ effects.target, shares > _LEAST_SHARE
    return SiteModel(X.mean, weights, means[occurs], shares[occurs], variance)


def _warn_of_losses(
    effects: _Effects,
    whiteners: tuple[Host, Host],
    X: Columns,
    count: int,
    rank: int | None,
    confusion: float,
) -> None:
    """Warn if the `count` directions are much of X, hold much of Y, or add much `confusion`.

    The `whiteners` give the scores that tell of Y, before the projection and after it.
    """
    p, columns = len(effects.target), int(np.count_nonzero(X.variance))
    yy = effects.moments.tt[:p, :p]

    def explained(white: Host) -> Host:
        """The R^2 of each column of Y, on rows of one site."""
        E = effects.target @ white
        cross = E.T @ yy * inverse_spread(np.diagonal(yy))
        total = np.eye(E.shape[1]) + E.T @ yy @ E
        return np.asarray(np.sum(cross * np.linalg.solve(total, cross), axis=0))

    before, after = map(explained, whiteners)
    advice = " Set " + RANK + f" below {count:,}, to remove only the largest offsets."
    if count == 1:
        advice = " For classes, try " + NONLINEAR + " with " + setting("rank", 0) + "."
    if count >= columns:
        warn("Nothing of X is left: the sites' offsets span all of its columns." + advice)
    elif rank is None and is_much(count, columns):
        warn(
            f"The eraser removes {count:,} of the {columns:,} directions of X: one for each site,"
            " even where the sites differ only by chance." + advice
        )
    elif np.any(large := (after < before / 2) & (before - after > 0.05)):
        j = np.argmax((before - after) * large)
        warn(
            "The sites' offsets lie along directions that carry " + GIVEN + ": within a site, a"
            f" linear model explains {before[j]:.0%} of the variance of one of its classes or"
            f" columns from X, and {after[j]:.0%} once they are projected out." + advice
        )
    elif rank is None and confusion > _HARMFUL:
        warn(
            "Projecting out the sites' offsets brings classes of " + GIVEN + " closer: about"
            f" {confusion:.0%} more of one class's rows will pass for its nearest. Use "
            + NONLINEAR
            + ", which spares the classes, or set a lower "
            + RANK
            + "."
        )


def erase_by_class(
    data: Dataset, ridge: float | None, work: Workspace, dtype: str | None, *, rank: int | None
) -> Eraser:
    """The nonlinear eraser, from the regression of the pairs of a class and a site that occur."""
    if numbers := [a.label for a in data.target.attributes if a.classes is None]:
        raise ValueError(
            NONLINEAR + " removes offsets that differ by class, so " + GIVEN + " must hold classes,"
            f" but {numbers[0]} is a number. Use " + LINEAR_ADVERSARY + ", cut it into narrow bins,"
            " or mark it with " + setting("categorical", python="sa.Classes") + "."
        )
    present, codes = data.present(), np.zeros(len(data), "int64")
    y, s = (
        cross([column[present] for column in labels.columns])[1]
        for labels in (data.target, data.sensitive.binned(present))
    )
    examples, codes[present] = cross([y, s])
    count, columns = (y.max() + 1) * (s.max() + 1), data.rows.width
    job = f"A nonlinear eraser with {count:,} pairs of a class and a site"
    work.check_memory(80 * count * columns, job, "Merge classes, or use " + LINEAR_ADVERSARY + ".")
    Y = Attribute(data.target.attributes[0].label, classes=np.arange(y.max() + 1))
    Y = Y if len(data.target.attributes) == 1 else replace(Y, label=GIVEN)

    def finish(fit: LabelFit) -> Eraser:
        pairs = replace(fit.solution.labels, xt=fit.X.xt)
        design = np.hstack([np.eye(own.max() + 1)[own[examples]] for own in (y, s)])
        if len(data.target.attributes) > 1:
            targets, sites = data.target.block(present[examples]), design[:, Y.width :]
            tt, p = pairs.map_labels(np.hstack([targets, sites])).tt, targets.shape[1]
            _check_each_attribute(data.target.attributes, tt, whitener(tt[p:, p:]))
        effects = _Effects.of(pairs.map_labels(design), [Y])
        eraser = _project_out(fit, effects, data.sensitive.attributes, rank, after_step_3=True)
        first = _less_pair_offsets(fit, effects, (y[examples], s[examples]), data.effective_rows)
        projection = replace(fit.solution.projection, map=first.then(eraser._projection.map))
        assert eraser._given
        given = replace(eraser._given, removed=_share_removed(projection.map, data, fit))
        return replace(eraser, _projection=projection, _given=given)

    labels = Labels((Attribute("S", classes=np.arange(len(examples))),), (codes,))
    ridge = site_ridge(ridge, data.effective_rows, columns)
    return erase_by(finish, replace(data, target=NO_LABELS, sensitive=labels), ridge, work, dtype)


def _less_pair_offsets(
    fit: LabelFit, effects: _Effects, seen: tuple[Host, Host], rows: float
) -> Map:
    """Step 3. `seen` has the class and the site of each label. Other pairs may yet occur."""
    pairs, X = replace(fit.solution.labels, xt=fit.X.xt), fit.X
    y_shares, s_shares = np.split(effects.moments.t_mean, [len(effects.target)])
    classes = (effects.target - y_shares @ effects.target)[:, None]
    sites = effects.offsets - s_shares @ effects.offsets
    counts, own = np.zeros((len(classes), len(sites))), np.zeros((len(classes), *sites.shape))
    counts[seen] = rows * pairs.t_mean
    own[seen] = rows * X.xt.T - counts[seen][:, None] * (classes + sites)[seen]
    offsets = (sites + own / (counts + PRIOR_ROWS)[..., None]) * (X.variance > 0)
    white, means = _within_whitener(fit, pairs), (classes + offsets).reshape(counts.size, -1)
    shares, offsets = counts.ravel() + 1, offsets.reshape(means.shape)
    return LessOffsets.gaussian(X.mean, white, means @ white, shares, offsets)


def _share_removed(map: Map, data: Dataset, fit: LabelFit) -> float:
    """Of the variance of X, measured on some of the rows."""
    at = np.sort(data.draw(_MEASURED_ROWS, 0))
    shares = np.ones(len(at)) if data.weights is None else data.weights[at]
    shares, ops, centred = shares / shares.sum(), fit.work.ops, CentredColumns(fit.X.mean)

    def variance(map: Map) -> float:
        first, second, start = 0.0, 0.0, 0
        for block in outputs_on(map, data.rows, at, fit.work):
            weights = ops.from_host(shares[None, start : start + block.shape[0]])
            first, second = first + weights @ block, second + weights @ (block * block)
            start += block.shape[0]
        return float(ops.to_host(second - first * first).sum())

    return 1 - variance(map.then(centred)) / (variance(centred) or 1.0)
