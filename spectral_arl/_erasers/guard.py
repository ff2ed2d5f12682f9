"""Decide whether a correction for a new site is safe, with no labels to test it on.

A site that lacks some classes leaves their places empty, and a wrong offset can move its rows into
those. The likelihood is no guide, as it gains from splitting one class among several. So a
correction is made in three cases only:

- It changes the class of hardly any row, and so cannot cost much. This holds for given classes
  only, as clusters may miss the directions that part the true ones.
- The site evidently has nearly every class, so that no place is empty.
- At least half of the classes lie where they did in the fit, which a wrong offset hardly achieves.

Classes or clusters with no gap between them cannot be counted, and together are one "kind".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import inverse_spread
from .._mapping.maps import Map
from .mixes import class_logits
from .site_model import SiteModel

_MOST_CHANGED = 0.02  # of the rows' classes, which bounds the accuracy that these rules can lose
_FULL_SHARE = 0.5  # of a kind's share in the fit, from which it counts as wholly there
# Of the kinds. It was chosen on spoken digits, to part speakers of all ten from most of eight.
_NEARLY_ALL = 0.845
_FEW_KINDS = 4  # which one kind's rows can all seem to be, if they lie where the borders meet
_IN_PLACE = 0.15  # of the way to another kind. Each half of a split kind is at least 0.23 along it.
# Standard deviations between centres, from which there is a clear gap between their rows. Clusters
# need more: the parts into which k-means cuts a single Gaussian are up to 3.5 apart.
_CLASSES_APART = 3.0
_CLUSTERS_APART = 4.0


def kinds_of(model: SiteModel) -> Host:
    """Number the classes so that those with no gap between them, which are one kind, are alike."""
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial.distance import cdist

    apart = _CLUSTERS_APART if model.clusters else _CLASSES_APART
    return np.asarray(connected_components(cdist(model.centres, model.centres) < apart)[1])


@dataclass(frozen=True)
class Guard:
    """A judge of corrections to a new site's rows, each worth its entry of `counts`.

    `fitted` has the rows after the eraser's own first step, and `projection` is its last step.
    `shares` are those of the classes in the fit, and `kinds` is from `kinds_of`.
    """

    model: SiteModel
    shares: Host
    kinds: Host
    projection: Map
    fitted: Host
    counts: Host

    def changes_little(self, corrected: Host) -> bool:
        """Whether nearly all the `corrected` rows keep their class, by each of two rules.

        Clusters of one kind are arbitrary parts of it, so a move between them is no change.
        """
        names = self.kinds if self.model.clusters else np.arange(len(self.kinds))
        for classes_of in (self._classes_by_scores, self._classes_by_columns):
            changed = names[classes_of(corrected)] != names[classes_of(self.fitted)]
            if np.average(changed, weights=self.counts) > _MOST_CHANGED:
                return False
        return True

    def confirms(self, shifted: Host) -> bool:
        """Whether the kinds among the rows bear out the one offset by which they were `shifted`.

        The shift may itself have filled empty places, so for a site to count as having nearly every
        kind, the eraser must also have seen them without it.
        """
        before, after = self._presence(self.fitted), self._presence(shifted)
        if len(after) > _FEW_KINDS and min(before.mean(), after.mean()) >= _NEARLY_ALL:
            return True
        # One kind alone can be moved into any place, and two or three of many into several.
        there = np.count_nonzero(after > 0.5)
        return bool(there >= max(2, len(after) / 2) and self._lie_in_place(shifted))

    def _presence(self, X: Host) -> Host:
        """For each kind, how far it is among the rows of X, from 0 for absent to 1."""
        usual = np.bincount(self.kinds, self.shares)
        found = np.bincount(self.kinds[self._classes_by_scores(X)], self.counts, len(usual))
        return np.asarray(np.minimum(found / found.sum() / (_FULL_SHARE * usual), 1))

    def _lie_in_place(self, X: Host) -> bool:
        """Whether the rows of each kind are centred on it, unlike the parts of a split kind."""
        scores, kinds = self.model.scores(X), self.kinds[self._classes_by_scores(X)]
        members = (self.kinds == np.unique(self.kinds)[:, None]) * self.shares
        centres = members @ self.model.centres / members.sum(axis=1, keepdims=True)
        for kind in np.unique(kinds):
            counts = self.counts * (kinds == kind)
            error = np.average(scores, axis=0, weights=counts) - centres[kind]
            lines = np.delete(centres, kind, axis=0) - centres[kind]
            lengths = np.linalg.norm(lines, axis=1)
            chance = counts.sum() ** -0.5
            if np.any(lines @ error > lengths * (_IN_PLACE * lengths + chance)):
                return False
        return True

    def _classes_by_scores(self, X: Host) -> Host:
        """The likeliest class of each row of X, by the fit's own linear discriminant."""
        logits = class_logits(self.model.scores(X), self.model.centres, self.shares)
        return np.asarray(logits.argmax(axis=1))

    def _classes_by_columns(self, X: Host) -> Host:
        """The nearest class to each row's output, on standardised columns.

        A shift that the scores ignore still matters to a classifier that is more regularised.
        """
        project = self.projection.place_on_host()
        origin = project(self.model.mean[None])
        centres = (project(self.model.mean + self.model.effects) - origin) * self._scale
        logits = class_logits((project(X) - origin) * self._scale, centres, self.shares)
        return np.asarray(logits.argmax(axis=1))

    @cached_property
    def _scale(self) -> Host:
        return inverse_spread(self.fitted.var(axis=0))
