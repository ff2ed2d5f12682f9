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

_GRID = 101  # leakage need not fall steadily with lam, so the search starts from a scan
_RESOLUTION = 1e-13


@dataclass(frozen=True)
class Choice:
    """The first `rank` of `directions`."""

    directions: Directions
    rank: int


def search(
    spectrum: Spectrum, joint: Joint, excess: Callable[[Scores], float], most: int
) -> Choice:
    """The best choice of up to `most` columns whose `excess` is not positive, on `joint`'s rows."""

    def error(directions: Directions, rank: int) -> float:
        return joint.scores(directions.first(rank)).target_mse

    def widest(lam: float) -> Choice:
        """Each further column can only tell both predictors more, so take all that fit."""
        found = spectrum.directions(float(lam))
        rank = bisect_left(
            range(1, most + 1), True, key=lambda r: excess(joint.scores(found.first(r))) > 0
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

    grid = np.linspace(0, 1, _GRID)
    if joint is not spectrum.train:
        for rank in {1, most}:
            grid = np.union1d(grid, _dips(spectrum, joint, excess, rank))
    scan = [widest(lam) for lam in grid]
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


def _dips(
    spectrum: Spectrum, joint: Joint, excess: Callable[[Scores], float], rank: int
) -> list[float]:
    """The lams of the deepest local minima. On held-out rows, leakage can touch 0 between scans."""
    from scipy.optimize import minimize_scalar

    def over(lam: float) -> float:
        return excess(joint.scores(spectrum.directions(float(lam)).first(rank)))

    lams = np.linspace(0, 1, _GRID)
    values = np.array([np.inf, *map(over, lams), np.inf])
    lowest = np.flatnonzero((values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:]))
    found = []
    for k in lowest[np.argsort(values[lowest + 1])[:3]].tolist():
        bounds = lams[max(k - 1, 0)], lams[min(k + 1, _GRID - 1)]
        found.append(minimize_scalar(over, bounds=bounds, options={"xatol": 1e-12}).x)
    return found
