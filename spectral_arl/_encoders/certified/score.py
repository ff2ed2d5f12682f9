"""Bands for a Y that is one number or two classes: cuts of one balanced score.

The prediction p(x) becomes a position t from 0 to 1, and the points c lie evenly over that range.
The score is the mean of the points under the weights that `balance` finds for the costs
(t - c_j)^2. Every group has about the same distribution of it, and so fills any bands alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from ..._mapping.maps import Affine, Map, Softmax
from .balance import MOST_UNKNOWNS, Banding, Dual, ExpectedLabels
from .maps import Monomials

POINTS = 32
# Positions by p alone crowd into a few points where p is skewed. Those by its rank alone spend as
# much on differences of 0.001 in a probability as on those of 0.1.
_BY_RANK = 0.2
_COLDEST = 0.5  # the last temperature, in squares of the distance between two points
_RESOLUTION = 1e-9  # scores that differ by less are equal, but for rounding


@dataclass(frozen=True)
class BalancedScore:
    """A score that has about the same distribution in every group of the `rows`.

    The position t is piecewise linear in p, and takes the values `heights` at the `knots`. `m`
    holds the multipliers of the balance, with a row for each point.
    """

    rows: ExpectedLabels
    knots: Host
    heights: Host
    m: Host

    @classmethod
    def balanced(cls, rows: ExpectedLabels, slack: float) -> "BalancedScore":
        """Fit the score to `rows`. A positive `slack` allows some imbalance, as in `Dual.of`."""
        p = rows.y[-1]
        ranks = np.linspace(0, 1, POINTS + 1)
        knots = np.quantile(p, ranks)
        # A steeper piece would be lost to rounding in float32.
        apart = np.r_[True, np.diff(np.floor((knots - knots[0]) / (1e-5 * np.ptp(p) or 1))) > 0]
        if apart[1:].any():
            knots, ranks = knots[apart], ranks[apart]
        else:  # p is constant, so any increasing knots will do
            knots = p[0] + ranks
        heights = _BY_RANK * ranks / ranks[-1] + (1 - _BY_RANK) * (knots - knots[0]) / np.ptp(knots)
        count = int(np.clip(MOST_UNKNOWNS // max(1, len(rows.g)), 8, POINTS))
        score = cls(rows, knots, heights, np.zeros((count, len(rows.g))))
        dual = Dual.of((np.interp(p, knots, heights) - score._points[:, None]) ** 2, rows, slack)
        m = dual.annealed(np.geomspace(0.1, score._temperature, 6))
        if not slack:
            m = dual.corrected(m, rows.t, score._temperature, hard=False)
        return replace(score, m=m)

    @property
    def _points(self) -> Host:
        return np.linspace(0, 1, len(self.m))

    @property
    def _temperature(self) -> float:
        return _COLDEST / (len(self.m) - 1) ** 2

    @cached_property
    def _map(self) -> Map:
        """The map from [y(x) g(x)] to the score.

        It computes t as a sum of ramps, one between each two knots.
        """
        from scipy.linalg import block_diag

        c = self._points
        widths = np.diff(self.knots)
        q = len(self.rows.g)
        to_ramps = np.outer(np.eye(len(self.rows.y))[-1], 1 / widths)
        ramps = Affine(block_diag(to_ramps, np.eye(q)), np.r_[-self.knots[:-1] / widths, [0.0] * q])
        logits = np.vstack([np.outer(np.diff(self.heights), 2 * c), -self.m.T, -(c**2)])
        low = np.r_[np.zeros(len(widths)), self.rows.g.min(axis=1)]
        high = np.r_[np.ones(len(widths)), self.rows.g.max(axis=1)]
        clipped = Monomials(low, high, logits[None] / self._temperature)
        return ramps.then(clipped).then(Softmax((len(c),))).then(Affine.linear(c[:, None]))

    @cached_property
    def _order(self) -> "_Order":
        """The rows that were balanced, in the order of their scores."""
        inputs = np.vstack([self.rows.y, self.rows.g]).T
        return _Order.of(self._map.place_on_host()(inputs)[:, 0], self.rows)

    def cut(self, levels: int | Sequence[float], for_y: float) -> Banding:
        """Cut the score into `levels` bands, or into bands with those shares of the rows.

        Given a number of bands, `for_y` = 0 makes them equal in size, and `for_y` = 1 places their
        edges so as to lose least of y(x).
        """
        order = self._order
        if isinstance(levels, Sequence):
            after = order.by_shares(levels)
        else:
            after = order.by_count(levels, for_y)
        edges = (order.scores[after] + order.scores[after + 1]) / 2
        # The cost of a band is the sum of (edge - score) over the edges below it.
        costs = Affine(-np.arange(len(edges) + 1.0)[None], np.r_[0, np.cumsum(edges)])
        bands = np.searchsorted(after, order.of_rows)
        return Banding(self._map.then(costs), np.arange(costs.width), bands)


@dataclass(frozen=True)
class _Order:
    """The distinct `scores` in ascending order, from which the edges of bands are chosen.

    `of_rows` is each row's position among them. `counts` has the number of rows with each score,
    and `sums` the sum of their y(x). `turn` is the position after which the likelier of two classes
    changes, or None if it does not.
    """

    scores: Host
    of_rows: Host
    counts: Host
    sums: Host
    turn: int | None

    @classmethod
    def of(cls, scores: Host, rows: ExpectedLabels) -> "_Order":
        """Sort the `rows` by their `scores`, and find where the likelier class changes."""
        rounded = np.round(scores / _RESOLUTION)
        distinct, at, counts = np.unique(rounded, return_inverse=True, return_counts=True)
        sums = np.bincount(at, rows.y[-1])
        turn = None
        for _, mean in rows.classes:
            below = np.cumsum(counts) / len(at)
            errors = np.cumsum(sums + counts * (mean[1] - mean.mean()))
            # Their minimum is flat, and a few rows would move it far if they were not smoothed.
            near = np.outer(np.linspace(-0.2, 0.2, 9), below * (1 - below)) + below
            best = int(np.interp(near, below, errors).sum(axis=0).argmin())
            turn = best if 0.01 < below[best] < 0.99 else None
        return cls(distinct * _RESOLUTION, at, counts, sums, turn)

    def by_shares(self, shares: Sequence[float]) -> Host:
        """The positions of the scores after which to cut, for bands with these `shares`."""
        ruler = np.cumsum(self.counts)
        return _nearest(ruler, np.cumsum(shares)[:-1] / sum(shares) * ruler[-1])

    def by_count(self, count: int, for_y: float) -> Host:
        """The positions of the scores after which to cut, for `count` bands.

        Each score is given a length, and the lengths are laid end to end as a ruler. The cuts are
        evenly spaced along it, on either side of the `turn`. `for_y` blends two kinds of length:
        the score's share of the rows, and `_lengths_for_y`.
        """
        count = min(count, len(self.counts))
        lengths = (1 - for_y) * self.counts / self.counts.sum() + for_y * self._lengths_for_y()
        # Rows with one score stay together, so they take up at most one band of the ruler.
        rest = np.cumsum(np.sort(lengths))[::-1][:count]
        ruler = np.cumsum(np.minimum(lengths, np.min(rest / np.arange(count, 0, -1))))
        stops, ends = [0, count], [0, ruler[-1]]
        if self.turn is not None and count > 1:
            at = ruler[self.turn]
            stops.insert(1, int(np.clip(round(count * at / ruler[-1]), 1, count - 1)))
            ends.insert(1, at)
        return _nearest(ruler, np.interp(np.arange(1, count), stops, ends))

    def _lengths_for_y(self) -> Host:
        """A length for each score, such that bands of equal length lose least of y(x).

        This is Panter and Dite's rule for a quantiser.
        """
        shares = np.r_[0, np.cumsum(self.counts)] / self.counts.sum()
        grid = (1 - np.cos(np.linspace(0, np.pi, 41))) / 2  # which is finer in the tails
        means = np.diff(np.interp(grid, shares, np.r_[0, np.cumsum(self.sums)])) / np.diff(grid)
        rises = np.gradient(np.maximum.accumulate(means))
        along = np.r_[0, np.cumsum(rises ** (2 / 3) * np.diff(grid) ** (1 / 3))]
        along = along / along[-1] if along[-1] else grid
        return np.asarray(np.diff(np.interp(shares, grid, 0.99 * along + 0.01 * grid)))


def _nearest(ruler: Host, marks: Host) -> Host:
    """For each of the `marks`, a nearby position on the `ruler`: all distinct, and not the last."""
    marks = marks[: len(ruler) - 1]
    at = np.round(np.interp(marks, ruler, np.arange(len(ruler))))
    steps = np.arange(len(marks))
    spare = np.minimum(np.maximum.accumulate(at - steps), len(ruler) - 1 - len(marks))
    return np.asarray(spare + steps, dtype="int64")
