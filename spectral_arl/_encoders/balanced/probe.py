"""A quick probe for S in Z: the shares of the groups among the rows that lie near each row.

A row is scored from the rows of the other folds: those in its cell, when Z is cut around random
centres, and its nearest neighbours. Like boosted trees, that sees clumps, spreads and single
values, in a small part of their time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from spectral_arl_backends import Host

from ..._core.precision import whitener
from ..._data.classes import bin_edges, cross, joined_name
from ..._data.labels import Labels
from ..._data.split import FOLDS, renumbered

MOST_ROWS = 5000
_ROWS_IN_A_CELL = 40  # of the finest cut
_NEIGHBOURS = 12
_MOST_GROUPS, _FEWEST_IN_GROUP = 24, 10
_MOST_PAIRS = 10  # of attributes
_BINS = 4, 12  # of a number
_NEGLIGIBLE, _TOLERATED = 0.52, 0.56  # AUCs

Scorer = Callable[[Host], Host]
"""From the (groups, rows) indicators to each row's excess share of each group among those near."""


@dataclass(frozen=True)
class Leak:
    """The probe's `auc` for an `attribute` on so many `rows`. Luck can give up to `chance`."""

    attribute: str
    auc: float
    chance: float
    rows: int

    @property
    def shows(self) -> bool:
        """Whether there is cause to balance Z. About 1 in 20 that hide S gives cause too."""
        return self.auc > max(self.chance, _NEGLIGIBLE)

    @property
    def is_alarming(self) -> bool:
        """Whether the leak is both large, and well beyond chance."""
        return self.auc > max(0.5 + 1.4 * (self.chance - 0.5), _TOLERATED)


@dataclass(frozen=True)
class Probe:
    """A nearest-neighbour adversary that looks for `S` in a representation of some rows.

    Each row is `worth` so many independent ones. The rows of one of the `units` share a fold.
    """

    S: Labels
    units: Host
    worth: float
    seed: int

    def leak_in(self, Z: Host) -> Leak:
        """The leak in `Z` that is furthest beyond chance, over all attributes and strata."""
        rng = np.random.default_rng([self.seed, 4])
        return self._best(lambda rows, folds: _scorers(Z[rows], folds, rng))

    def leak_in_classes(self, classes: Host) -> Leak:
        """The leak that is furthest beyond chance, in a Z that is each row's class."""
        return self._best(lambda rows, folds: [partial(_cell_shares, [classes[rows]], folds)])

    def _best(self, scorers_for: Callable[[Host, Host], list[Scorer]]) -> Leak:
        """The clearest leak that the scorers find, allowing for the number of AUCs tried.

        `scorers_for` makes the scorers of one stratum, from its rows and their folds.
        """
        # These folds must not be the regression's: an adversary sees many rows of one model.
        units = renumbered(self.units)
        count = len(units)
        folds = np.random.default_rng([self.seed, 7]).permutation(units.max() + 1)[units] % FOLDS
        views = list(_views(self.S))
        found = []
        for rows in self.S.rows_of_strata():
            if len(rows) >= 2 * _FEWEST_IN_GROUP and np.ptp(folds[rows]):
                scorers = scorers_for(rows, folds[rows])
                for name, codes in views:
                    found += [(name, auc, error) for auc, error in _aucs(scorers, codes[rows])]
        if not found:
            return Leak("S", 0.5, 1.0, count)
        luck = (0.3 + np.sqrt(2 * np.log(len(found)))) / self.worth**0.5  # in standard errors
        leaks = [Leak(name, auc, float(0.5 + luck * error), count) for name, auc, error in found]
        best = max(leaks, key=lambda leak: leak.auc - leak.chance)
        return replace(best, auc=max(0.5, best.auc), chance=min(1.0, best.chance))


def _views(S: Labels) -> Iterator[tuple[str, Host]]:
    """The groupings of the rows that the probe tries, each as a name and the rows' codes.

    They are each attribute, with a number in both wide and narrow bins, and then pairs of
    attributes.
    """
    coarse = []
    for attribute, column in zip(S.attributes, S.columns, strict=True):
        name = attribute.key or attribute.label
        if attribute.classes is None:
            codes = [np.searchsorted(bin_edges(column, count), column) for count in _BINS]
        else:
            codes = [column.astype("int64")]
        coarse.append((name, codes[0]))
        yield from ((name, own) for own in codes)
    for (name, own), (other_name, other) in islice(combinations(coarse, 2), _MOST_PAIRS):
        yield joined_name([name, other_name]), cross([own, other])[1]


def _scorers(Z: Host, folds: Host, rng: np.random.Generator) -> list[Scorer]:
    """Scorers on the whitened Z, from a few wide cells to the nearest neighbours."""
    centred = Z - Z.mean(axis=0)
    points = centred @ whitener(centred.T @ centred / len(Z), 1e-9)
    if not points.shape[1]:
        return [np.zeros_like]
    repeats = int(np.clip(8000 // len(Z), 2, 8))
    scorers: list[Scorer] = []
    for count in np.unique(np.geomspace(4, max(4, len(Z) // _ROWS_IN_A_CELL), 3).astype(int)):
        drawn = (points[rng.integers(len(Z), size=count)] for _ in range(repeats))
        cuts = [np.argmax(points @ c.T - np.sum(c**2, axis=1) / 2, axis=1) for c in drawn]
        scorers.append(partial(_cell_shares, cuts, folds))
    # Equal rows would all get the same few neighbours.
    jittered = points + 1e-6 * rng.standard_normal(points.shape)
    return [*scorers, partial(_neighbour_shares, _neighbours(jittered, folds), folds)]


def _neighbours(points: Host, folds: Host) -> Host:
    """The positions of each row's nearest neighbours in the other folds, the nearest first."""
    from scipy.spatial import KDTree

    count = min(_NEIGHBOURS, len(folds) - np.bincount(folds).max())
    near = np.empty((len(folds), count), "int64")
    for k in np.unique(folds):
        others = np.flatnonzero(folds != k)
        tree = KDTree(points[others], balanced_tree=False)
        near[folds == k] = others[tree.query(points[folds == k], range(1, count + 1), eps=0.5)[1]]
    return near


def _neighbour_shares(near: Host, folds: Host, members: Host) -> Host:
    """The `Scorer` that takes each group's share among a row's neighbours, `near`.

    Nearer ones count for more. The group's share in all the other folds is subtracted.
    """
    weights = np.arange(1, near.shape[1] + 1) ** -0.5
    inside = np.array([np.bincount(folds, own, FOLDS) for own in (np.ones(len(folds)), *members)])
    others = inside.sum(axis=1, keepdims=True) - inside
    shares = sum(weight * members[:, at] for weight, at in zip(weights, near.T, strict=True))
    return np.asarray(shares / weights.sum() - (others[1:] / others[0])[:, folds])


def _cell_shares(cuts: list[Host], folds: Host, members: Host) -> Host:
    """The `Scorer` that takes each group's excess share in a row's cell, in the other folds.

    Each of the `cuts` has a cell for every row, and the scores are averaged over them. A small cell
    counts for less.
    """
    total = np.zeros(members.shape)
    weights = (np.ones(len(folds)), *members)
    for cells in cuts:
        count = int(cells.max()) + 1
        at = folds * count + cells
        own = np.reshape([np.bincount(at, w, FOLDS * count) for w in weights], (-1, FOLDS, count))
        others = own.sum(axis=1, keepdims=True) - own
        sizes, counts = others[0], others[1:]
        overall = counts.sum(axis=2, keepdims=True) / sizes.sum(axis=1, keepdims=True)
        excess = (counts - overall * sizes) / (sizes + _NEIGHBOURS)
        total += excess.reshape(len(members), -1)[:, at]
    return total / len(cuts)


def _aucs(scorers: list[Scorer], groups: Host) -> Iterator[tuple[float, float]]:
    """Yield (AUC, its standard error under chance) for each large group, and for their mean.

    They are given again as each finer scorer is added to the scores.
    """
    sizes = np.bincount(groups)
    largest = np.argsort(-sizes, kind="stable")[:_MOST_GROUPS]
    largest = largest[np.minimum(sizes, len(groups) - sizes)[largest] >= _FEWEST_IN_GROUP]
    if np.count_nonzero(sizes) == 2:
        largest = largest[:1]
    if not len(largest):
        return
    members = 1.0 * (groups == largest[:, None])
    inside = sizes[largest]
    outside = len(groups) - inside
    scores = np.zeros(members.shape)
    # Each pair of rows in different folds counts twice, which doubles the usual variance.
    errors = np.sqrt((1 / inside + 1 / outside) / 6)
    for scorer in scorers:
        scores += scorer(members)
        aucs = np.array([_auc(own, rows > 0) for own, rows in zip(scores, members, strict=True)])
        yield from zip(aucs.tolist(), errors.tolist(), strict=True)
        if len(aucs) > 1:
            yield float(aucs.mean()), float(np.sqrt(errors @ errors)) / len(aucs)


def _auc(scores: Host, is_member: Host) -> float:
    """The probability that a member's score is above another row's, with ties counting half."""
    own, others = np.sort(scores[is_member]), np.sort(scores[~is_member])
    below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
    return float(below.mean() / (2 * len(others)))
