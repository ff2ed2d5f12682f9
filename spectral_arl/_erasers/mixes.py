"""The mix of classes that best explains a new site's rows, by expectation maximisation (EM)."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._mapping.maps import softmax

_STEPS = 30
_MOST_STARTS = 12
_MOST_CLASS_VARIANCE = 0.5  # of a class's own offset: with more, classes could trade places
_MIX_ROWS = 0.3  # for each class, by which the mix is drawn toward that of the fit


@dataclass(frozen=True)
class Mix:
    """A new site's `shares` of the classes, and the classes' `centres` there.

    `log_posterior` says how likely they are, up to a constant.
    """

    shares: Host
    centres: Host
    log_posterior: float


@dataclass(frozen=True)
class MixSearch:
    """A model of a new site's `scores` as a Gaussian mixture of the fit's classes.

    Each row of scores is worth its entry of `counts` in rows. A class lies at its centre in the
    fit, plus the site's offset, plus an offset of its own. Both offsets have Gaussian priors.
    Without the second, EM would explain a speaker's accent by a change of the mix.
    """

    scores: Host
    counts: Host
    centres: Host
    shares: Host
    offset_variance: float

    def likeliest(self) -> Mix:
        """The best mix that EM reaches from no offset, from the fit's mix, or from one class."""
        mean = np.average(self.scores, axis=0, weights=self.counts)
        one_class = sorted(mean - self.centres, key=lambda offset: float(offset @ offset))
        starts = [np.zeros_like(mean), mean, *one_class][:_MOST_STARTS]
        return max(map(self._climb_from, starts), key=lambda mix: mix.log_posterior)

    def _climb_from(self, offset: Host) -> Mix:
        """The local maximum of the posterior that EM reaches from this `offset` of the site."""
        # Where classes overlap, a mix and an offset nearly mimic each other, and EM hardly moves
        # between them. So the start from no offset first lets the mix explain all that it can.
        shares = self.shares if offset.any() else self._shares_without_offset()
        centres, precision = self.centres + offset, self._own_precision
        for _ in range(_STEPS):
            members = self._members(centres, shares)
            sizes = members.sum(axis=0)
            shares = self._smoothed(sizes)
            excess = members.T @ self.scores - sizes[:, None] * self.centres
            trust = precision / (sizes + precision)
            offset = trust @ excess / (trust @ sizes + 1 / self.offset_variance)
            own = (excess - np.outer(sizes, offset)) / (sizes + precision)[:, None]
            centres = self.centres + offset + own
        return self._evaluated(offset, own, shares)

    @property
    def _own_precision(self) -> float:
        """The prior precision of a class's own offset."""
        return 1 / min(self.offset_variance, _MOST_CLASS_VARIANCE)

    @property
    def _prior_sizes(self) -> Host:
        """The rows of each class that the prior on the shares is worth."""
        return _MIX_ROWS * len(self.shares) * self.shares

    def _smoothed(self, sizes: Host) -> Host:
        """The shares of classes of these `sizes`, drawn toward the shares of the fit."""
        sizes = sizes + self._prior_sizes
        return np.asarray(sizes / sizes.sum())

    def _members(self, centres: Host, shares: Host) -> Host:
        """How much of each row belongs to each class, if those have these centres and shares."""
        probabilities = softmax(np, class_logits(self.scores, centres, shares))
        return np.asarray(probabilities * self.counts[:, None])

    def _shares_without_offset(self) -> Host:
        """The likeliest shares of the classes, if they lie where they did in the fit."""
        shares = self.shares
        for _ in range(2 * _STEPS):
            shares = self._smoothed(self._members(self.centres, shares).sum(axis=0))
        return shares

    def _evaluated(self, offset: Host, own: Host, shares: Host) -> Mix:
        """The mix with the site's `offset`, the classes' `own` offsets, and their `shares`."""
        from scipy.special import logsumexp

        centres = self.centres + offset + own
        likelihood = self.counts @ logsumexp(class_logits(self.scores, centres, shares), axis=1)
        penalty = offset @ offset / self.offset_variance + self._own_precision * np.sum(own**2)
        prior = self._prior_sizes @ np.log(shares) - penalty / 2
        return Mix(shares, centres, float(likelihood + prior))


def class_logits(scores: Host, centres: Host, shares: Host) -> Host:
    """The log odds of each class for each row of `scores`, whose covariance in a class is I."""
    return np.asarray(scores @ centres.T - np.sum(centres**2, axis=1) / 2 + np.log(shares))
