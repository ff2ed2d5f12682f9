"""Choose the number of bands, and how strictly to balance them, on the fitting rows alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._base.adversaries import Certified
from ..._data.dataset import Dataset
from ..._errors import warn
from .balance import Banding, Predictions
from .cells import Cells
from .comparison import Comparison
from .score import POINTS, Score

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_ROWS_FOR_A_BAND = 20
_UNBALANCED = 3.0  # times the distance between two groups that chance would give
_SLACKS = (0.01, 3000.0)  # from next to no imbalance, to next to no balance
_HOPELESS = 0.9  # a bound, from bands that could not be balanced, at which they are S itself
_ALL_FROM_S = 0.98  # of the variance of y(x), beyond which only noise divides a group's rows


@dataclass(frozen=True, eq=False)
class Candidate:
    """Bands, with the share of Y's variance that they explain, and the bound to expect."""

    banding: Banding
    explained: float
    bound: float


def cell_count(adversary: Certified, data: Dataset) -> int:
    """How many points the rows are shared among, with spares for those that end up empty."""
    if data.target.is_ordered:
        return POINTS
    usual = min(max(POINTS, 3 * _target_columns(data) // 2), len(data) // _ROWS_FOR_A_BAND)
    return max(2, usual, min(len(data), 3 * (adversary._count or 0) // 2))


def _target_columns(data: Dataset) -> int:
    """The columns of Y, without any class that only the held-out rows have."""
    pairs = zip(data.target.attributes, data.target.columns, strict=True)
    return sum(1 if a.classes is None else len(np.unique(codes)) for a, codes in pairs)


class Search:
    """`rows` has the predictions for `data`, whose groups are `compared`.

    `ratio` times as many rows are held out.
    """

    def __init__(
        self,
        rows: Predictions,
        data: Dataset,
        compared: Sequence[Comparison],
        adversary: Certified,
        ratio: float,
        seed: int,
    ) -> None:
        self._rows, self._compared, self._adversary, self._ratio = rows, compared, adversary, ratio
        cells = cell_count(adversary, data)
        self._most, self._classes = min(cells, len(data) // _ROWS_FOR_A_BAND), _target_columns(data)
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
        ordered = data.target.is_ordered
        self._balanced: Callable[[float], Score | Cells] = (
            partial(Score.balanced, rows) if ordered else partial(Cells.balanced, rows, cells, seed)
        )

    def candidates(self) -> list[Banding]:
        """The one to certify or, under `max_advantage`, several, from safest to most useful."""
        asked, limit = self._adversary.levels, self._adversary.max_advantage
        balanced = self._balanced(0)
        strict = self._strict(balanced)
        best = self._best(strict)
        if limit is None:
            return [balanced.cut(1, 0) if self._is_hopeless(best) else best.banding]
        count = best.banding.count
        tried = [asked] if asked else sorted({2, count, max(count, min(2 * count, self._most))})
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

    def _strict(self, balanced: Score | Cells) -> list[Candidate]:
        asked = self._adversary.levels
        counts = sorted(c for c in {*_COUNTS, self._classes} if 2 <= c <= max(2, self._most))
        return [self._try(balanced, levels) for levels in ([asked] if asked else counts)]

    def _best(self, found: list[Candidate]) -> Candidate:
        """The best trade of usefulness against the distance to expect between the large groups.

        That is a mean over the attributes. A small group's bound is weak whatever the bands are,
        and must not coarsen everyone's.
        """
        most = max(candidate.explained for candidate in found) or 1

        def worth(candidate: Candidate) -> float:
            bands = candidate.banding.of_rows
            distances = [c.expected_distance(bands, self._ratio) for c in self._compared]
            return candidate.explained / most - self._price * float(np.mean(distances or 0))

        return max([c for c in found if c.explained > 0.1 * most] or found[:1], key=worth)

    def _is_hopeless(self, best: Candidate) -> bool:
        """Whether any bands would be S itself. If they are only unbalanced, this warns."""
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
        """With more and more imbalance allowed, closing in on an expected bound of `limit`.

        The held-out rows may refuse the last, so the safer ones on the way are kept too.
        """
        found, (low, high) = [], _SLACKS
        for _ in range(8):
            balanced = self._balanced(slack := (low * high) ** 0.5)
            found += (own := [self._try(balanced, levels) for levels in tried])
            low, high = (slack, high) if own[len(own) // 2].bound <= limit else (low, slack)
        safer = map(self._balanced, low / np.array([1.3, 2, 4]))
        return found + [self._try(balanced, levels) for balanced in safer for levels in tried]

    def _try(self, balanced: Score | Cells, levels: int | Sequence[float]) -> Candidate:
        banding = balanced.cut(levels, self._for_y)
        bands, confidence = banding.of_rows, self._adversary.confidence
        sums = np.array([np.bincount(bands, column) for column in self._rows.y])
        sums -= np.outer(self._rows.y.mean(axis=1), sizes := np.bincount(bands))
        bounds = (c.expected_bound(bands, confidence, self._ratio) for c in self._compared)
        return Candidate(
            banding, float(np.sum(sums**2 / sizes) / len(bands)), max(bounds, default=0)
        )
