"""For one number or two classes: one balanced score, which any number of bands is cut from.

The prediction p(x) becomes a position t from 0 to 1, and the points c lie evenly over that range.
The score is the mean of the points under the weights that `balance` finds for the costs
(t - c_j)^2. Every group has about the same distribution of it, and so fills any bands alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._maps import Affine, Map, Softmax
from .balance import MOST_UNKNOWNS, Banding, Dual, Predictions
from .maps import Monomials

POINTS = 32
# Positions by p alone crowd into a few points where p is skewed. Those by its rank alone spend as
# much on differences of 0.001 in a probability as on those of 0.1.
_BY_RANK = 0.2
_COLDEST = 0.5  # the last temperature, in squares of the distance between two points
_RESOLUTION = 1e-9  # scores that differ by less are equal, but for rounding


@dataclass(frozen=True)
class Score:
    """t is `heights` at the `knots` of p, and straight between them. `m` has the multipliers."""

    rows: Predictions
    knots: Host
    heights: Host
    m: Host

    @classmethod
    def balanced(cls, rows: Predictions, slack: float) -> "Score":
        p, ranks = rows.y[-1], np.linspace(0, 1, POINTS + 1)
        knots = np.quantile(p, ranks)
        # A steeper piece would be lost to rounding in float32.
        apart = np.r_[True, np.diff(np.floor((knots - knots[0]) / (1e-5 * np.ptp(p) or 1))) > 0]
        knots, ranks = (knots[apart], ranks[apart]) if apart[1:].any() else (p[0] + ranks, ranks)
        heights = _BY_RANK * ranks / ranks[-1] + (1 - _BY_RANK) * (knots - knots[0]) / np.ptp(knots)
        count = int(np.clip(MOST_UNKNOWNS // max(1, len(rows.g)), 8, POINTS))
        score = cls(rows, knots, heights, np.zeros((count, len(rows.g))))
        dual = Dual.of((np.interp(p, knots, heights) - score._points[:, None]) ** 2, rows, slack)
        m = dual.annealed(np.geomspace(0.1, score._temperature, 6))
        return replace(
            score, m=m if slack else dual.corrected(m, rows.t, score._temperature, hard=False)
        )

    @property
    def _points(self) -> Host:
        return np.linspace(0, 1, len(self.m))

    @property
    def _temperature(self) -> float:
        return _COLDEST / (len(self.m) - 1) ** 2

    @cached_property
    def _map(self) -> Map:
        """From [y(x) g(x)] to the score. t is a sum of ramps, one between each two knots."""
        from scipy.linalg import block_diag

        c, widths, q = self._points, np.diff(self.knots), len(self.rows.g)
        to_ramps = np.outer(np.eye(len(self.rows.y))[-1], 1 / widths)
        ramps = Affine(block_diag(to_ramps, np.eye(q)), np.r_[-self.knots[:-1] / widths, [0.0] * q])
        logits = np.vstack([np.outer(np.diff(self.heights), 2 * c), -self.m.T, -(c**2)])
        low = np.r_[np.zeros(len(widths)), self.rows.g.min(axis=1)]
        high = np.r_[np.ones(len(widths)), self.rows.g.max(axis=1)]
        clipped = Monomials(low, high, logits[None] / self._temperature)
        return ramps.then(clipped).then(Softmax((len(c),))).then(Affine.linear(c[:, None]))

    @cached_property
    def _order(self) -> "_Order":
        inputs = np.vstack([self.rows.y, self.rows.g]).T
        return _Order.of(self._map.place(adapter_named("numpy"))(inputs)[:, 0], self.rows)

    def cut(self, levels: int | Sequence[float], for_y: float) -> Banding:
        """Bands of these shares, or so many. Those are equal at `for_y` = 0, and suit Y at 1."""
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
    """The distinct `scores`, with the `counts` of their rows and the `sums` of their y(x).

    Its methods say after which of those scores the edges go. The likelier of two classes changes
    after the score `turn`, if it does.
    """

    scores: Host
    of_rows: Host
    counts: Host
    sums: Host
    turn: int | None

    @classmethod
    def of(cls, scores: Host, rows: Predictions) -> "_Order":
        distinct, at, counts = np.unique(np.round(scores / _RESOLUTION), False, True, True)
        sums, turn = np.bincount(at, rows.y[-1]), None
        for _, mean in rows.classes:
            below = np.cumsum(counts) / len(at)
            errors = np.cumsum(sums + counts * (mean[1] - mean.mean()))
            # Their minimum is flat, and a few rows would move it far if they were not smoothed.
            near = np.outer(np.linspace(-0.2, 0.2, 9), below * (1 - below)) + below
            best = int(np.interp(near, below, errors).sum(axis=0).argmin())
            turn = best if 0.01 < below[best] < 0.99 else None
        return cls(distinct * _RESOLUTION, at, counts, sums, turn)

    def by_shares(self, shares: Sequence[float]) -> Host:
        ruler = np.cumsum(self.counts)
        return _nearest(ruler, np.cumsum(shares)[:-1] / sum(shares) * ruler[-1])

    def by_count(self, count: int, for_y: float) -> Host:
        """Evenly along a ruler, on either side of the `turn`. `for_y` blends two such rulers."""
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
        """Bands that are equal in these lose least of y(x), by Panter and Dite's rule."""
        shares = np.r_[0, np.cumsum(self.counts)] / self.counts.sum()
        grid = (1 - np.cos(np.linspace(0, np.pi, 41))) / 2  # which is finer in the tails
        means = np.diff(np.interp(grid, shares, np.r_[0, np.cumsum(self.sums)])) / np.diff(grid)
        rises = np.gradient(np.maximum.accumulate(means))
        along = np.r_[0, np.cumsum(rises ** (2 / 3) * np.diff(grid) ** (1 / 3))]
        along = along / along[-1] if along[-1] else grid
        return np.asarray(np.diff(np.interp(shares, grid, 0.99 * along + 0.01 * grid)))


def _nearest(ruler: Host, marks: Host) -> Host:
    """For each of the marks a different position on the `ruler`, short of its end, and near it."""
    marks = marks[: len(ruler) - 1]
    at, steps = np.round(np.interp(marks, ruler, np.arange(len(ruler)))), np.arange(len(marks))
    spare = np.minimum(np.maximum.accumulate(at - steps), len(ruler) - 1 - len(marks))
    return np.asarray(spare + steps, dtype="int64")
