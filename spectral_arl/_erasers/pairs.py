"""The nonlinear site eraser, which subtracts offsets that differ by class.

Each pair of a class and a site has an offset. A row loses each, times the probability that it is of
that pair, where rows are taken as Gaussian with one covariance. A projection follows.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._base.adversaries import LINEAR_ADVERSARY, NONLINEAR
from .._core.advice import setting
from .._core.errors import InvalidValueError
from .._core.precision import MANY_LABELS, whitener
from .._core.workspace import Workspace, row_blocks
from .._data.classes import cross
from .._data.dataset import Dataset
from .._data.labels import NO_LABELS, Attribute, Labels
from .._mapping.maps import CentredColumns, Map
from .._mapping.projection import outputs_on
from .._moments.covariances import Covariances
from .._moments.partitions import summarize
from .effects import GIVEN, Effects, check_each_attribute
from .eraser import Eraser
from .linear import LabelFit, erase_by
from .maps import LessOffsets
from .site_model import PRIOR_ROWS
from .sites import project_out, site_ridge, whitener_of_rest, within_whitener

_MEASURED_ROWS = 5000
_DISTRUST = 25.0  # halves a cluster's own offsets if a fifth of its rows are a surplus of sites


def erase_by_class(
    data: Dataset,
    ridge: float | None,
    work: Workspace,
    dtype: str | None,
    *,
    rank: int | None,
    are_clusters: bool = False,
) -> Eraser:
    """The nonlinear eraser of `data.sensitive`, given the classes of `data.target`.

    `are_clusters` if those classes were found in X, and so are trusted less.
    """
    if numbers := [a.label for a in data.target.attributes if a.classes is None]:
        raise InvalidValueError(
            NONLINEAR + " removes offsets that differ by class, so " + GIVEN + " must hold classes,"
            f" but {numbers[0]} is a number. Use " + LINEAR_ADVERSARY + ", cut it into narrow bins,"
            " or mark it with " + setting("categorical", python="sa.Classes") + "."
        )
    pairs, columns = _Pairs.of(data), data.rows.width
    count = pairs.Y.widths[0] * pairs.S.widths[0]
    job = f"A nonlinear eraser with {count:,} pairs of a class and a site"
    work.check_memory(80 * count * columns, job, "Merge classes, or use " + LINEAR_ADVERSARY + ".")
    # A regression on the pairs finds their means in the same pass, but grows with their square.
    if len(pairs.examples) <= max(columns, MANY_LABELS):
        labelled, moments_of = replace(data, target=NO_LABELS, sensitive=pairs.labels), _regressed
    else:
        labelled, moments_of = replace(data, target=pairs.Y, sensitive=pairs.S), _summed

    def finish(fit: LabelFit) -> Eraser:
        moments = moments_of(fit, pairs, data)
        effects = Effects.of(moments.additive, pairs.Y.attributes, are_clusters)
        eraser = project_out(fit, effects, data.sensitive.attributes, rank, after_offsets=True)
        first = _less_offsets(fit, effects, pairs, moments)
        projection = replace(fit.solution.projection, map=first.then(eraser._projection.map))
        assert eraser._given
        removed = _share_removed(projection.map, data, fit)
        clusters = pairs.Y.widths[0] if are_clusters else 0
        given = replace(eraser._given, first=first, removed=removed, clusters=clusters)
        return replace(eraser, _projection=projection, _given=given)

    return erase_by(finish, labelled, site_ridge(ridge, data.effective_rows, columns), work, dtype)


def crossed(labels: Labels, present: Host, label: str) -> Labels:
    """Attributes of classes as one, whose classes are their combinations in the rows `present`."""
    codes = np.zeros(len(labels.columns[0]), "int64")
    examples, codes[present] = cross([column[present] for column in labels.columns])
    return Labels((Attribute(label, classes=np.arange(len(examples))),), (codes,))


@dataclass(frozen=True)
class _Pairs:
    """Each row's class `Y`, site `S` and pair of the two (`labels`).

    For each pair, `examples` has the position of one row, and `shares` its share of the rows.
    """

    Y: Labels
    S: Labels
    labels: Labels
    examples: Host
    shares: Host

    @classmethod
    def of(cls, data: Dataset) -> "_Pairs":
        """Find the pairs that occur in `data`, and refuse an attribute of Y that S decides."""
        present = data.present()
        first, *others = data.target.attributes
        Y = crossed(data.target, present, GIVEN if others else first.label)
        S = crossed(data.sensitive.binned(present), present, "S")
        labels = crossed(Labels(Y.attributes + S.attributes, Y.columns + S.columns), present, "S")
        examples = present[np.unique(labels.columns[0][present], return_index=True)[1]]
        shares = np.bincount(labels.columns[0], data.weights) / len(data)
        if others:  # S may decide one attribute, though it does not decide their combinations
            targets = data.target.block(examples)
            tt = np.cov(np.hstack([targets, S.block(examples)]).T, aweights=shares, bias=True)
            p = targets.shape[1]
            check_each_attribute(data.target.attributes, tt, whitener(tt[p:, p:]))
        return cls(Y, S, labels, examples, shares)


@dataclass(frozen=True)
class _PairMoments:
    """The `additive` moments of X with [Y S], and each pair's mean less that of all rows.

    `white` whitens the covariance within pairs, as `within_whitener` does.
    """

    additive: Covariances
    means: Host
    white: Host


def _regressed(fit: LabelFit, pairs: _Pairs, data: Dataset) -> _PairMoments:
    """The pairs' moments, from a regression whose labels are the pairs."""
    moments = replace(fit.solution.labels, xt=fit.X.xt)
    design = np.hstack([pairs.Y.block(pairs.examples), pairs.S.block(pairs.examples)])
    means = fit.X.xt.T / pairs.shares[:, None]
    return _PairMoments(moments.map_labels(design), means, within_whitener(fit, moments))


def _summed(fit: LabelFit, pairs: _Pairs, data: Dataset) -> _PairMoments:
    """The pairs' moments, from a regression on [Y S] and one more pass. This suits many pairs."""
    X = fit.X
    labelled = Dataset(data.rows, sensitive=pairs.labels, weights=data.weights)
    sums = summarize(labelled, fit.work, partial(_sum_by_pair, X.mean)).sums
    means = sums / (len(data) * pairs.shares[:, None]) * (X.variance > 0)
    between = means.T * np.sqrt(pairs.shares)
    varies = np.diag(1.0 * (X.variance > 0))
    residual = np.maximum(X.variance - np.sum(between**2, axis=1), 0)
    H = whitener(varies @ X.covariance_with(varies) + fit.ridge * np.diag(residual))
    additive = replace(fit.solution.labels, xt=X.xt)
    return _PairMoments(additive, means, whitener_of_rest(H, between, fit.ridge))


@dataclass(frozen=True)
class _PairSums:
    """For each pair, the weighted sum of its rows less a centre. These add up over partitions."""

    sums: Host

    def __add__(self, other: "_PairSums") -> "_PairSums":
        return _PairSums(self.sums + other.sums)

    def on(self, ops: Adapter) -> "_PairSums":
        return self

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes


def _sum_by_pair(centre: Host, data: Dataset, work: Workspace) -> _PairSums:
    """Sum the rows less `centre` within each class of `data.sensitive`.

    `covariances` would also form the labels' own covariance, which has the pairs' number squared.
    """
    ops = work.ops
    codes, count = data.sensitive.columns[0], data.label_width
    weights = np.ones(len(data)) if data.weights is None else data.weights
    origin, sums = ops.from_host(centre), 0.0
    for span in row_blocks(len(data), work.block_rows(data.rows.width + count)):
        block = data.rows.block(span, ops, "float64") - origin
        sums = sums + ops.sparse_product(codes[span, None], weights[span, None], count, block)
    return _PairSums(ops.to_host(sums))


def _less_offsets(fit: LabelFit, effects: Effects, pairs: _Pairs, moments: _PairMoments) -> Map:
    """The map that subtracts the pairs' offsets. A pair that has no rows yet gets its site's."""
    y_shares, s_shares = np.split(effects.moments.t_mean, [len(effects.target)])
    classes = (effects.target - y_shares @ effects.target)[:, None]
    sites = effects.offsets - s_shares @ effects.offsets
    seen = pairs.Y.columns[0][pairs.examples], pairs.S.columns[0][pairs.examples]
    counts, own = np.zeros((len(classes), len(sites))), np.zeros((len(classes), *sites.shape))
    counts[seen] = fit.effective_rows * pairs.shares
    own[seen] = moments.means - (classes + sites)[seen]
    prior = PRIOR_ROWS + _distrust(counts) if effects.are_clusters else PRIOR_ROWS
    offsets = (sites + own * (counts / (counts + prior))[..., None]) * (fit.X.variance > 0)
    centres = (classes + offsets).reshape(counts.size, -1) @ moments.white
    offsets = offsets.reshape(counts.size, -1)
    return LessOffsets.gaussian(fit.X.mean, moments.white, centres, counts.ravel() + 1, offsets)


def _distrust(counts: Host) -> Host:
    """More prior rows for the pairs of a cluster that does not hold the sites in their usual mix.

    Such a cluster is often a kind that some sites lack, filled up with other kinds from them. Its
    own offsets would move those onto it.
    """
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    surplus = np.maximum(counts - expected, 0).sum(axis=1) / counts.sum(axis=1)
    return np.asarray(_DISTRUST * surplus[:, None] ** 2 * expected)


def _share_removed(map: Map, data: Dataset, fit: LabelFit) -> float:
    """The share of the variance of X that `map` removes, measured on some of the rows."""
    at = np.sort(data.draw(_MEASURED_ROWS, 0))
    shares = np.ones(len(at)) if data.weights is None else data.weights[at]
    shares = shares / shares.sum()
    ops, centred = fit.work.ops, CentredColumns(fit.X.mean)

    def variance(map: Map) -> float:
        mean, mean_square, start = 0.0, 0.0, 0
        for block in outputs_on(map, data.rows, at, fit.work):
            weights = ops.from_host(shares[None, start : start + block.shape[0]])
            mean = mean + weights @ block
            mean_square = mean_square + weights @ (block * block)
            start += block.shape[0]
        return float(ops.to_host(mean_square - mean * mean).sum())

    return 1 - variance(map.then(centred)) / (variance(centred) or 1.0)
