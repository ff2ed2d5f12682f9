"""One permutation test of all that the adversaries predicted.

If Z says nothing of S, then on held-out units every pairing of predictions with labels is as
likely as the real one. So the real pairing's strongest statistic is among the top 1% of those of
random pairings in at most 1 audit of 100 (Westfall and Young's single-step maximum). That holds
with ties, with classes of any size, and however many statistics there are.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import row_blocks

FALSE_ALARMS = 0.01
_PAIRINGS = 2000  # the real one, and random ones
_BLOCK = 2**21  # positions of shuffled units that are held at once
_TAILS = 4  # numbers of top ranks on which a confined leak may show, up to a tenth of the units
_SHORTEST_TAIL = 2.5


@dataclass(frozen=True)
class Outcome:
    """The result of the permutation test for one model on one attribute.

    `strongest` is the class that the model recovers most clearly. `inverted` says that its clearest
    evidence is that it is wrong too often.
    """

    p_value: float
    strongest: int
    inverted: bool


class Statistics:
    """The test statistics of several models' predictions of one attribute.

    Each is a sum over the units i of label[i] weight[pairing[i]].

    A unit's weight is its rank in a model's predictions, or falls off quickly from the top rank,
    which finds a leak that is confined to a few rows. There is a sum for each class, and one over
    all classes.
    """

    def __init__(self, predictions: list[Host], labels: Host) -> None:
        """Each prediction has shape (units, classes), or (units,) for a number."""
        from scipy.stats import rankdata

        count = len(labels)
        self.models = len(predictions)
        if predictions[0].ndim == 1:
            # A high and a low prediction each point to their own end of the scale.
            predictions = [np.column_stack([p, -p]) for p in predictions]
            ranks = rankdata(labels) / count
            self.classes = np.zeros(2, dtype=int)
            design = np.column_stack([ranks, 1 - ranks])
        else:
            self.classes = np.unique(labels)
            predictions = [p[:, self.classes] for p in predictions]
            design = labels[:, None] == self.classes
        self.members = [(np.flatnonzero(c), c[c != 0].astype(float)) for c in design.T]
        weights = np.concatenate([_weights(rankdata(-p, axis=0) - 1) for p in predictions], axis=2)
        self.weights = weights - weights.mean(axis=1, keepdims=True)
        self.spread, self.skew = _moments(self.weights, design - design.mean(axis=0))

    def scores(self, pairings: Host, both_signs: bool) -> Host:
        """The strongest statistic of each model under each of the `pairings`, on a normal scale.

        The shape is (pairings, classes + 1, models), where the last "class" is the sum over all.
        """
        from scipy.sparse import csr_array

        sums = []
        for (rows, values), weights in zip(self.members, self.weights, strict=True):
            starts = len(rows) * np.arange(len(pairings) + 1, dtype=pairings.dtype)
            entries = np.tile(values, len(pairings)), pairings.take(rows, axis=1).ravel(), starts
            sums.append(csr_array(entries, shape=pairings.shape) @ weights)
        z = np.stack([*sums, np.sum(sums, axis=0)], axis=1) / self.spread
        found = _normal_scale(z, self.skew)
        if both_signs:
            found = np.maximum(found, _normal_scale(-z, -self.skew))
        return np.asarray(found.reshape(*found.shape[:2], self.models, -1).max(axis=3))


def _weights(ranks: Host) -> Host:
    """Each unit's weights, of shape (classes, units, kinds), from `ranks` that are 0 at the top.

    The first kind is linear in the rank, and the others decay over tails of several lengths.
    """
    count = len(ranks)
    lengths = np.geomspace(_SHORTEST_TAIL, max(_SHORTEST_TAIL, count / 10), _TAILS)
    tails = [np.exp(-np.minimum((ranks - ranks.min(axis=0)) / n, 50)) for n in lengths]
    return np.stack([-ranks / count, *tails], axis=2).transpose(1, 0, 2).copy()


def _moments(weights: Host, design: Host) -> tuple[Host, Host]:
    """The standard deviation and skewness of each statistic over random pairings.

    The `weights`, and the labels in `design`, must both be centred.
    """
    count = len(design)
    second = np.sum(design**2, axis=0)[:, None] * np.sum(weights**2, axis=1)
    third = np.sum(design**2 * design, axis=0)[:, None] * np.sum(weights**2 * weights, axis=1)
    total = np.einsum("ckw,ck->w", np.einsum("ciw,kiw->ckw", weights, weights), design.T @ design)
    variance = np.vstack([second, total]) / max(count - 1, 1)
    spread = np.where(variance > 1e-18, np.sqrt(np.abs(variance)), np.inf)  # a constant scores 0
    third = np.vstack([third, third.sum(axis=0)]) * count / max((count - 1) * (count - 2), 1)
    return spread, third / spread**3


def _normal_scale(z: Host, skew: Host) -> Host:
    """Put standardised statistics `z` that have this `skew` on about a normal scale.

    The result is the root of the deviance of a Poisson count with that skewness, which lies z
    standard deviations above its mean.

    One chance meeting of a rare flag and a small class has a huge z, which would set the bar for
    every other statistic. This evens them out. The test is exact whatever the scale is.
    """
    skew = np.maximum(skew, 1e-3)
    excess = np.maximum(z, 0) * skew
    return np.asarray(np.sqrt(2 * np.abs((1 + excess) * np.log1p(excess) - excess)) / skew)


def permutation_test(
    attributes: list[Statistics], both_signs: bool, rng: np.random.Generator
) -> list[list[Outcome]]:
    """Test each model on each of the `attributes`, with p-values that allow for all the others.

    With `both_signs`, predictions that are wrong too often count as evidence too.
    """
    order = np.arange(attributes[0].weights.shape[1], dtype="int32")
    strongest = []
    for block in row_blocks(_PAIRINGS - 1, max(1, _BLOCK // len(order))):
        pairings = rng.permuted(np.tile(order, (block.stop - block.start, 1)), axis=1)
        each = [a.scores(pairings, both_signs).max(axis=(1, 2)) for a in attributes]
        strongest.append(np.max(each, axis=0))
    by_chance = np.concatenate(strongest) + 1e-6  # so that rounding cannot break a tie

    def outcome(attribute: Statistics, scores: Host, upward: Host) -> Outcome:
        as_strong = 1 + np.count_nonzero(by_chance >= scores.max())
        best = int(attribute.classes[scores[:-1].argmax()])
        return Outcome(int(as_strong) / _PAIRINGS, best, bool(scores.max() > upward.max()))

    def outcomes(attribute: Statistics) -> list[Outcome]:
        real = (attribute.scores(order[None], signs)[0].T for signs in (both_signs, False))
        return [outcome(attribute, *pair) for pair in zip(*real, strict=True)]

    return list(map(outcomes, attributes))
