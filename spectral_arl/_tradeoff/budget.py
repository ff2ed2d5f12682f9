"""The paper's Algorithm 1: the most useful encoder that meets a budget.

The adversary's error jumps where the number of negative eigenvalues changes, so bisection on lam
alone can loop forever, or step over the best encoder. This search takes the r lowest eigenvectors
whatever their sign, and for every r finds the lam at which they start to meet the budget.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .scores import Joint, Scores
from .spectrum import Directions, Spectrum

_GRID = 33  # leakage need not fall steadily with lam, so the search starts from a scan
_RESOLUTION = 1e-13


@dataclass(frozen=True)
class Choice:
    """The first `rank` of `directions`."""

    directions: Directions
    rank: int


def search(spectrum: Spectrum, joint: Joint, meets: Callable[[Scores], bool], most: int) -> Choice:
    """The best choice of at most `most` columns found to meet the budget on the rows of `joint`."""

    def error(directions: Directions, rank: int) -> float:
        return joint.scores(directions.first(rank)).target_mse

    def widest(lam: float) -> Choice:
        """Each further column can only tell both predictors more, so take all that fit."""
        found = spectrum.directions(float(lam))
        rank = bisect_left(
            range(1, most + 1), True, key=lambda r: not meets(joint.scores(found.first(r)))
        )
        if lam == 1 and joint is spectrum.train:  # these leak nothing, whatever rounding says
            rank = max(rank, min(most, found.negative))
        return Choice(found, rank)

    queue: list[tuple[float, float, Choice, Choice]] = []

    def consider(left: Choice, right: Choice) -> None:
        """Queue an interval in which more columns come to fit, by the least error it can hold."""
        low, high = left.directions.lam, right.directions.lam
        if right.rank > left.rank and high - low > _RESOLUTION:
            heapq.heappush(queue, (error(left.directions, right.rank), low, left, right))

    scan = [widest(lam) for lam in np.linspace(0, 1, _GRID)]
    best = min(reversed(scan), key=lambda choice: error(choice.directions, choice.rank))
    least = error(best.directions, best.rank)
    for pair in pairwise(scan):
        consider(*pair)
    while queue and queue[0][0] < least:
        _, low, left, right = heapq.heappop(queue)
        middle = widest((low + right.directions.lam) / 2)
        if (found := error(middle.directions, middle.rank)) < least:
            best, least = middle, found
        consider(left, middle)
        consider(middle, right)
    return best
