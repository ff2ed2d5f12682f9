"""Choose the number of bands, and how strictly to balance them, on the fitting rows alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._base.adversaries import Certified, band_count
from ..._core.errors import warn
from ..._data.dataset import Dataset
from .balance import Banding, ExpectedLabels
from .cells import BalancedCells
from .comparison import Comparison
from .score import POINTS, BalancedScore

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_ROWS_FOR_A_BAND = 20
_UNBALANCED = 3.0  # times the distance between two groups that chance would give
_SLACKS = (0.01, 3000.0)  # from next to no imbalance, to next to no balance
_HOPELESS = 0.9  # a bound, from bands that could not be balanced, at which they are S itself
_ALL_FROM_S = 0.98  # of the variance of y(x), beyond which only noise divides a group's rows


@dataclass(frozen=True, eq=False)
class Candidate:
    """A `banding`, the share of Y's variance that it explains, and its expected `bound`."""

    banding: Banding
    explained: float
    bound: float


def cell_count(adversary: Certified, data: Dataset) -> int:
    """How many points the rows are shared among, with spares for those that end up empty."""
    if data.target.is_ordered:
        return POINTS
    usual = min(max(POINTS, 3 * _target_columns(data) // 2), len(data) // _ROWS_FOR_A_BAND)
    return max(2, usual, min(len(data), 3 * (band_count(adversary) or 0) // 2))


def _target_columns(data: Dataset) -> int:
    """The number of Y's columns, not counting any class that only the held-out rows have."""
    pairs = zip(data.target.attributes, data.target.columns, strict=True)
    return sum(1 if a.classes is None else len(np.unique(codes)) for a, codes in pairs)


class Search:
    """The search for bands of the fitting rows that keep most of Y and hide S.

    `rows` has the expected labels of `data`, and `compared` its groups. The held-out rows, which
    the search never sees, are `ratio` times as many.
    """

    def __init__(
        self,
        rows: ExpectedLabels,
        data: Dataset,
        compared: Sequence[Comparison],
        adversary: Certified,
        ratio: float,
        seed: int,
    ) -> None:
        self._rows = rows
        self._compared = compared
        self._adversary = adversary
        self._ratio = ratio
        cells = cell_count(adversary, data)
        self._most_bands = min(cells, len(data) // _ROWS_FOR_A_BAND)
        self._classes = _target_columns(data)
        # Equal bands rank best, and narrow ones in the tails lose least of Y's variance. Hiding
        # several attributes leaves little to rank by, so they get more bands, and more equal ones.
        is_one = len(data.sensitive.attributes) == 1
        self._price = 4 if is_one else 3  # of one unit of distance, in shares of what is attainable
        if not data.has_classes:
            self._for_y = 0.5 if adversary.levels else 1.0
        elif adversary.levels:
            self._for_y = 0.0
        else:
            self._for_y = 1.0 if is_one else 0.5
        self._balanced: Callable[[float], BalancedScore | BalancedCells]  # from a slack
        if data.target.is_ordered:
            self._balanced = partial(BalancedScore.balanced, rows)
        else:
            self._balanced = partial(BalancedCells.balanced, rows, cells, seed)

    def candidates(self) -> list[Banding]:
        """The bandings to certify: one or, under `max_advantage`, several, the safest first.

        Each of several explains more of Y than the one before it.
        """
        asked, limit = self._adversary.levels, self._adversary.max_advantage
        balanced = self._balanced(0)
        strict = self._strict(balanced)
        best = self._best(strict)
        if limit is None:
            return [balanced.cut(1, 0) if self._is_hopeless(best) else best.banding]
        count = best.banding.count
        more = max(count, min(2 * count, self._most_bands))
        tried = [asked] if asked else sorted({2, count, more})
        found = strict + self._relaxed(tried, limit)
        found.sort(key=lambda candidate: candidate.bound)
        chosen = [next((c for c in found if c.explained > 0), found[0])]
        for candidate in found:
            if candidate.bound <= limit and candidate.explained > chosen[-1].explained:
                chosen.append(candidate)
        return [candidate.banding for candidate in chosen]

    def best(self) -> Banding:
        """The most useful bands that are strictly balanced, for a Z that gets no certificate."""
        return self._best(self._strict(self._balanced(0))).banding

    def _strict(self, balanced: BalancedScore | BalancedCells) -> list[Candidate]:
        """Cuts of `balanced` into the bands that were asked for, or else into each usual number."""
        if asked := self._adversary.levels:
            return [self._candidate(balanced, asked)]
        most = max(2, self._most_bands)
        counts = sorted(c for c in {*_COUNTS, self._classes} if 2 <= c <= most)
        return [self._candidate(balanced, count) for count in counts]

    def _best(self, found: list[Candidate]) -> Candidate:
        """The candidate with the best trade of usefulness against distance between groups.

        The distance is that to expect between an attribute's two largest groups, averaged over the
        attributes. A small group's bound is weak whatever the bands are, and must not coarsen
        everyone's.
        """
        most = max(candidate.explained for candidate in found) or 1

        def merit(candidate: Candidate) -> float:
            bands = candidate.banding.of_rows
            distances = [c.expected_distance(bands, self._ratio) for c in self._compared]
            return candidate.explained / most - self._price * float(np.mean(distances or 0))

        return max([c for c in found if c.explained > 0.1 * most] or found[:1], key=merit)

    def _is_hopeless(self, best: Candidate) -> bool:
        """Whether any bands would only repeat S. Bands that are merely unbalanced get a warning."""
        imbalance = max((c.imbalance(best.banding.of_rows) for c in self._compared), default=0)
        if imbalance <= _UNBALANCED:
            return False
        y, t = self._rows.y, self._rows.t
        from_s = np.sum((y @ t.T / len(self._rows)) ** 2) / y.var(axis=1).sum()
        if best.bound > _HOPELESS or from_s > _ALL_FROM_S:
            return True
        warn(
            "The groups could not be made to fill the levels alike, as when many rows are"
            " equal, or Y all but decides S. The certificate still holds, but is weaker."
        )
        return False

    def _relaxed(self, tried: Sequence[Any], limit: float) -> list[Candidate]:
        """Candidates that allow some imbalance, for each of the `tried` values of `levels`.

        The slack is bisected toward an expected bound of `limit`. The held-out rows may refuse the
        last candidate, so the safer ones on the way are kept too.
        """
        found = []
        low, high = _SLACKS
        for _ in range(8):
            slack = (low * high) ** 0.5
            balanced = self._balanced(slack)
            at_slack = [self._candidate(balanced, levels) for levels in tried]
            found += at_slack
            if at_slack[len(at_slack) // 2].bound <= limit:
                low = slack
            else:
                high = slack
        safer = map(self._balanced, low / np.array([1.3, 2, 4]))
        return found + [self._candidate(balanced, levels) for balanced in safer for levels in tried]

    def _candidate(
        self, balanced: BalancedScore | BalancedCells, levels: int | Sequence[float]
    ) -> Candidate:
        """Cut `balanced` into `levels`, and estimate the usefulness and bound of those bands."""
        banding = balanced.cut(levels, self._for_y)
        bands, confidence = banding.of_rows, self._adversary.confidence
        sums = np.array([np.bincount(bands, column) for column in self._rows.y])
        sizes = np.bincount(bands)
        sums -= np.outer(self._rows.y.mean(axis=1), sizes)
        bounds = (c.expected_bound(bands, confidence, self._ratio) for c in self._compared)
        return Candidate(
            banding, float(np.sum(sums**2 / sizes) / len(bands)), max(bounds, default=0)
        )
