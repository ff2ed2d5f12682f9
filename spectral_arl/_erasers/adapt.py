"""The offset of a site that was not in the fit, from that site's unlabelled rows.

Their mean is the site's offset plus the effect of its own mix of cases, which must stay. For
classes, the mix is found by expectation maximisation (EM) in the few scores that tell them apart.
"""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._advice import setting
from .._checks import Immutable
from .._data.dataset import Dataset
from .._errors import warn
from .._files.archive import Node
from .._maps import Affine, CentredColumns, Map, softmax
from .._moments.covariances import too_large
from .._projection import host_outputs
from .._workspace import Workspace, row_blocks
from .maps import LessOffsets

GIVEN = setting("given")
PRIOR_ROWS = 3.0
"""The offset of one class at one site is shrunk toward the site's, as if by this many more rows."""

_FEWEST_ROWS, _FEWEST_PER_CLASS = 30, 5
_SEARCHED_ROWS = 2000
_STEPS, _MOST_STARTS = 30, 12
_MOST_CLASS_VARIANCE = 0.5  # of a class's own offset: with more, classes could trade places
_MIX_ROWS = 0.3  # for each class, by which the mix is drawn toward that of the fit
_TRUSTED_ROWS = 30  # in judging doubt: beyond that, the errors of the model outweigh chance
_DECISIVE = 8.0  # a difference of log probabilities


@dataclass(frozen=True, eq=False)
class SiteModel(Immutable):
    """What an eraser that was fitted with `given` knows of Y and of sites.

    The scores (x - `mean`) `weights` have all that its outputs say of Y, and unit covariance for a
    fixed Y and site. Between sites, each score's mean has the variance `offset_variance`. With the
    `shares` of classes, `effects` has each one's mean less `mean`. Without, it has the slope of X
    on each whitened column of Y. `removed` is the eraser's share of the variance of X.
    """

    mean: Host
    weights: Host
    effects: Host
    shares: Host | None
    offset_variance: float
    removed: float = 0.0
    adapted_rows: int = 0

    @classmethod
    def read(cls, node: Node, columns: int) -> "SiteModel":
        effects, variance = node.array("effects", None, columns), node.get("offset_variance", float)
        shares = node.array("shares", len(effects)) if node.has("shares") else None
        if variance <= 0 or not len(effects) or (shares is not None and shares.min() <= 0):
            raise ValueError("the sites' variance and the classes' shares must be positive")
        return cls(
            node.array("mean", columns),
            node.array("weights", columns, None),
            effects,
            shares,
            variance,
            node.get("removed", float),
            node.get("adapted_rows", int),
        )

    def offsets_of(self, data: Dataset, by_class: bool, work: Workspace) -> Map:
        """The map that subtracts the offset of the site of `data` or, `by_class`, each class's."""
        fewest = max(_FEWEST_ROWS, _FEWEST_PER_CLASS * len(self.effects))
        if (rows := data.effective_rows) < fewest:
            warn(
                f"{rows:.3g} rows are too few to adapt to a site: its offset would be confused with"
                f" their own noise and mix of cases. Give at least {fewest}, and more if you can."
            )
        centres = self.effects @ self.weights
        if self.shares is None:
            mean = _sums(data, self.mean, None, work)[1][0] / len(data)
            cases = np.linalg.lstsq(centres.T, mean @ self.weights)[0]
            return CentredColumns(mean - cases @ self.effects)
        mix = self._likeliest_mix(data, centres, work)
        guess = LessOffsets.gaussian(self.mean, self.weights, mix.centres, mix.shares, self.effects)
        found = _sums(data, self.mean, guess.probabilities, work)
        counts, sums = (total * rows / len(data) for total in found)
        excess = sums - counts[:, None] * self.effects
        offset = excess.sum(axis=0) / rows
        if not by_class:
            return CentredColumns(offset)
        own = (excess - np.outer(counts, offset)) / (counts + PRIOR_ROWS)[:, None]
        return replace(guess, offsets=offset + own)

    def _likeliest_mix(self, data: Dataset, centres: Host, work: Workspace) -> "_Mix":
        """The best of EM from no offset, from the fit's mix, and from each class alone."""
        assert self.shares is not None
        at = np.sort(data.draw(_SEARCHED_ROWS, 0))
        scores = CentredColumns(self.mean).then(Affine.linear(self.weights))
        u = host_outputs(scores, data.rows, at, work)
        _check_finite(u**2, data)
        counts = np.ones(len(at)) if data.weights is None else data.weights[at]
        counts = counts * counts.sum() / (counts @ counts)  # which add up to Kish's sample size
        mean = counts @ u / counts.sum()
        alone = sorted(mean - centres, key=lambda offset: float(offset @ offset))
        search = _Search(u, counts, centres, self.shares, self.offset_variance)
        best, *others = sorted(
            map(search.from_offset, [0 * mean, mean, *alone][:_MOST_STARTS]),
            key=lambda mix: -mix.log_posterior(counts.sum()),
        )
        is_bold = best.shares.max() > 0.5 or np.abs(best.shares - self.shares).sum() > 1
        if is_bold and any(best.is_rivalled_by(mix, centres) for mix in others):
            warn(
                "These rows fit two quite different mixes of classes about equally well, as when a"
                " site has only one class. Its offset then cannot be told from the class, and the"
                " eraser may move the rows onto a wrong one. Give rows of several classes, or label"
                " some and fit again with this site among the others."
            )
        return best


@dataclass(frozen=True)
class _Mix:
    """A new site's `shares` of the classes, and their `centres` there.

    `fit` is the mean log likelihood of a row, up to a constant.
    """

    shares: Host
    centres: Host
    fit: float
    log_prior: float

    def log_posterior(self, rows: float) -> float:
        return rows * self.fit + self.log_prior

    def is_rivalled_by(self, other: "_Mix", centres: Host) -> bool:
        """Whether `other` is nearly as likely, with most rows in other classes that lie far off."""
        change = self.shares - other.shares
        differs = np.abs(change).sum() > 1 and np.linalg.norm(change @ centres) > 1
        lead = self.log_posterior(_TRUSTED_ROWS) - other.log_posterior(_TRUSTED_ROWS)
        return bool(differs and lead < _DECISIVE)


@dataclass(frozen=True)
class _Search:
    """The scores `u`, each worth its entry of `counts` in rows, as a mixture of the classes.

    A class lies at its centre in the fit, plus the site's offset, plus an offset of its own. Both
    offsets have Gaussian priors. Without the second, EM explains an accent by a change of the mix.
    """

    u: Host
    counts: Host
    centres: Host
    shares: Host
    offset_variance: float

    def from_offset(self, offset: Host) -> _Mix:
        """The local maximum of the posterior that EM reaches from this offset of the site."""
        from scipy.special import logsumexp

        prior, shares = _MIX_ROWS * len(self.shares) * self.shares, self.shares
        stiffness = 1 / min(self.offset_variance, _MOST_CLASS_VARIANCE)
        own = np.zeros(self.centres.shape)

        def logits() -> Host:
            moved = self.centres + offset + own
            return np.asarray(self.u @ moved.T - np.sum(moved**2, axis=1) / 2 + np.log(shares))

        # Where classes overlap, a mix and an offset nearly mimic each other, and EM hardly moves
        # between them. So the start from no offset first lets the mix explain all that it can.
        for step in range(0 if offset.any() else -2 * _STEPS, _STEPS):
            members = softmax(np, logits()) * self.counts[:, None]
            sizes = members.sum(axis=0)
            shares = (sizes + prior) / (sizes + prior).sum()
            if step >= 0:
                excess = members.T @ self.u - sizes[:, None] * self.centres
                trust = stiffness / (sizes + stiffness)
                offset = trust @ excess / (trust @ sizes + 1 / self.offset_variance)
                own = (excess - np.outer(sizes, offset)) / (sizes + stiffness)[:, None]
        penalty = offset @ offset / self.offset_variance + stiffness * np.sum(own**2)
        fit = np.average(logsumexp(logits(), axis=1), weights=self.counts)
        log_prior = prior @ np.log(shares) - penalty / 2
        return _Mix(shares, self.centres + offset + own, float(fit), float(log_prior))


def _sums(data: Dataset, mean: Host, members: Map | None, work: Workspace) -> tuple[Host, Host]:
    """Each group's weight, and its sum of x - `mean`. `members` gives a row's share in each."""
    ops, rows = work.ops, data.rows
    members = members or Affine(np.zeros((rows.width, 1)), np.ones(1))
    placed, origin, counts, sums = members.place(ops), ops.from_host(mean), 0.0, 0.0
    for span in row_blocks(len(rows), work.block_rows(max(rows.width, members.footprint))):
        p = placed(block := rows.block(span, ops, "float64"))
        p = p if data.weights is None else p * ops.from_host(data.weights[span, None])
        counts, sums = counts + ops.xp.sum(p, axis=0), sums + ops.matmul(p.T, block - origin)
    _check_finite(found := ops.to_host(sums), data)
    return ops.to_host(counts), found


def _check_finite(values: Host, data: Dataset) -> None:
    if not np.isfinite(values).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
