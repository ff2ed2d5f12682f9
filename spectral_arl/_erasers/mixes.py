"""The mixes of classes that could explain a new site's rows, by expectation maximisation (EM)."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._maps import softmax

_STEPS, _MOST_STARTS = 30, 12
_MOST_CLASS_VARIANCE = 0.5  # of a class's own offset: with more, classes could trade places
_MIX_ROWS = 0.3  # for each class, by which the mix is drawn toward that of the fit
_TRUSTED_ROWS = 300  # in judging doubt: beyond that, the errors of the model outweigh chance
_DECISIVE = 5.0  # a difference of log probabilities
_USUAL_PENALTY = 2.0  # minus the log prior of the classes' own offsets, where the model holds
_WIDEST_CLASS = 7.0  # the variance of a score in one class at a new site, where the fit had 1


@dataclass(frozen=True)
class Mix:
    """A new site's `shares` of the classes, and their `centres` there.

    `fit` is the mean log likelihood of a row, up to a constant. The last three fields are the log
    priors of the site's offset, of the classes' own offsets, and of the shares.
    """

    shares: Host
    centres: Host
    fit: float
    offset_prior: float
    own_prior: float
    share_prior: float

    def log_posterior(self, rows: float) -> float:
        return rows * self.fit + self.offset_prior + self.own_prior + self.share_prior

    def lead_over(self, rival: "Mix", rows: float, trusted: float) -> float:
        """The log odds against a `rival`, if any shares are likely, and `rows` count as `trusted`.

        The classes' own offsets buy a better fit, so their prior is discounted along with the rows,
        unless this mix needs so little of them that the model evidently holds.
        """
        trust = min(1, trusted / rows)
        own_trust = max(trust, 1 / (1 - self.own_prior / _USUAL_PENALTY))
        return (
            trust * rows * (self.fit - rival.fit)
            + own_trust * (self.own_prior - rival.own_prior)
            + (self.offset_prior - rival.offset_prior)
        )


@dataclass(frozen=True)
class MixSearch:
    """The scores `u`, each worth its entry of `counts` in rows, as a mixture of the classes.

    A class lies at its centre in the fit, plus the site's offset, plus an offset of its own. Both
    offsets have Gaussian priors. Without the second, EM explains an accent by a change of the mix.
    """

    u: Host
    counts: Host
    centres: Host
    shares: Host
    offset_variance: float

    def credible_mixes(self, before: Host) -> list[Mix]:
        """The likeliest mix, and then all the others that the rows do not rule out.

        EM starts from no offset, from the fit's mix, and from each class alone. Where classes
        overlap it drifts from there, so the extremes are candidates as they stand: a single class,
        and the offset or the classes that the fit alone gives, by its scores `before`.
        """
        rows, mean = self.counts.sum(), np.average(self.u, axis=0, weights=self.counts)
        alone = sorted(mean - self.centres, key=lambda offset: float(offset @ offset))
        optima = [self.from_offset(start) for start in [0 * mean, mean, *alone][:_MOST_STARTS]]
        best = max(optima, key=lambda mix: mix.log_posterior(rows))
        known = mean - np.average(before, axis=0, weights=self.counts)
        as_fitted = self._at(known, 0 * self.centres, self._shares_at(self.centres + known))
        decided = (
            softmax(np, class_logits(before, self.centres, as_fitted.shares)) * self.counts[:, None]
        )
        others = [*optima, as_fitted, self._climb(decided, 2), *self._single_classes(mean)]
        # With few of the classes there, EM gains most by splitting one among those that are absent.
        # So the rows count for much less as the mix departs from the fit's.
        trusted = _TRUSTED_ROWS * np.minimum(best.shares, self.shares).sum() ** 4
        return [best, *(mix for mix in others if best.lead_over(mix, rows, trusted) < _DECISIVE)]

    def loss(self, mix: Mix, before: Host, after: Host) -> float:
        """The accuracy that the fit's rule loses as the scores go from `before` to `after`.

        The rows' classes are taken from `mix`.
        """
        members, right = self._members(mix.centres, mix.shares), []
        for scores in (before, after):
            chosen = class_logits(scores, self.centres, self.shares).argmax(axis=1)
            right.append(members[np.arange(len(chosen)), chosen].sum())
        return float((right[0] - right[1]) / self.counts.sum())

    def from_offset(self, offset: Host) -> Mix:
        """The local maximum of the posterior that EM reaches from this offset of the site."""
        # Where classes overlap, a mix and an offset nearly mimic each other, and EM hardly moves
        # between them. So the start from no offset first lets the mix explain all that it can.
        shares = self.shares if offset.any() else self._shares_at(self.centres)
        return self._climb(self._members(self.centres + offset, shares), _STEPS)

    def _climb(self, members: Host, steps: int) -> Mix:
        """The mix after some `steps` of EM, from each row's `members` of the classes."""
        stiffness = self._stiffness
        for _ in range(steps):
            sizes = members.sum(axis=0)
            shares = self._smoothed(sizes)
            excess = members.T @ self.u - sizes[:, None] * self.centres
            trust = stiffness / (sizes + stiffness)
            offset = trust @ excess / (trust @ sizes + 1 / self.offset_variance)
            own = (excess - np.outer(sizes, offset)) / (sizes + stiffness)[:, None]
            members = self._members(self.centres + offset + own, shares)
        return self._at(offset, own, shares)

    @property
    def _stiffness(self) -> float:
        """The prior precision of a class's own offset."""
        return 1 / min(self.offset_variance, _MOST_CLASS_VARIANCE)

    @property
    def _prior_sizes(self) -> Host:
        return _MIX_ROWS * len(self.shares) * self.shares

    def _smoothed(self, sizes: Host) -> Host:
        """The shares of classes of these `sizes`, drawn toward those of the fit."""
        return np.asarray((sizes + self._prior_sizes) / (sizes + self._prior_sizes).sum())

    def _members(self, centres: Host, shares: Host) -> Host:
        """How much of each row belongs to each class."""
        return np.asarray(softmax(np, class_logits(self.u, centres, shares)) * self.counts[:, None])

    def _shares_at(self, centres: Host) -> Host:
        """The likeliest shares of classes that lie at `centres`."""
        shares = self.shares
        for _ in range(2 * _STEPS):
            shares = self._smoothed(self._members(centres, shares).sum(axis=0))
        return shares

    def _at(self, offset: Host, own: Host, shares: Host) -> Mix:
        """The mix with these offsets and shares, and how likely it is."""
        from scipy.special import logsumexp

        centres = self.centres + offset + own
        fit = np.average(
            logsumexp(class_logits(self.u, centres, shares), axis=1), weights=self.counts
        )
        return Mix(
            shares,
            centres,
            float(fit),
            offset_prior=float(-offset @ offset / self.offset_variance / 2),
            own_prior=float(-self._stiffness * np.sum(own**2) / 2),
            share_prior=float(self._prior_sizes @ np.log(shares)),
        )

    def _single_classes(self, mean: Host) -> list[Mix]:
        """For each class, the mix that has it alone. It may be wider than it was in the fit."""
        deviations = (self.u - mean) * np.sqrt(self.counts / self.counts.sum())[:, None]
        variances = np.maximum(np.linalg.svd(deviations, compute_uv=False) ** 2, 1)
        gain = 0.0  # in the likelihood of a row, from allowing those variances
        if variances.max(initial=1) <= _WIDEST_CLASS:
            gain = float(np.sum(variances - 1 - np.log(variances)) / 2)
        alone = (np.outer(self.counts, only) for only in np.eye(len(self.centres)))
        mixes = [self._climb(members, 1) for members in alone]
        return [replace(mix, fit=mix.fit + gain) for mix in mixes]


def class_logits(u: Host, centres: Host, shares: Host) -> Host:
    """The log odds of each class for each row of scores, which have unit covariance in a class."""
    return np.asarray(u @ centres.T - np.sum(centres**2, axis=1) / 2 + np.log(shares))
