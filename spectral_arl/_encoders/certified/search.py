"""Choose the number of levels, and how strictly to balance them, on the fitting rows alone."""

from dataclasses import dataclass

import numpy as np

from ..._base.adversaries import Certified
from ..._errors import warn
from ..._input.dataset import Dataset, LabelSchema
from ..._solvers.plan import Task
from .certificate import comparisons
from .levels import Predictions, Rule, balanced_levels

_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_ROWS_FOR_A_LEVEL = 20
_PRICE = 3.0  # the share of the attainable usefulness that one unit of the bound is worth
_HOPELESS = 0.9  # a bound, from levels that could not be balanced, at which they are S itself
_SLACKS = (*np.geomspace(1e-3, 4, 7), 1e6)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A rule, with the share of Y's variance that its levels explain, and the bound to expect."""

    rule: Rule
    count: int
    explained: float
    bound: float
    imbalance: float  # on the fitting rows, over what chance would give


def most_levels(adversary: Certified, data: Dataset) -> int:
    usual = min(max(32, 4 * _target_columns(data)), len(data) // _ROWS_FOR_A_LEVEL)
    return adversary.levels or max(2, usual)


def _target_columns(data: Dataset) -> int:
    """The columns of Y, without any class that only the held-out rows have."""
    pairs = zip(data.target.attributes, data.target.columns, strict=True)
    return sum(1 if a.classes is None else len(np.unique(codes)) for a, codes in pairs)


class Search:
    """`rows` has the predictions for the task's rows. `ratio` times as many are held out."""

    def __init__(
        self,
        rows: Predictions,
        task: Task,
        schema: LabelSchema,
        adversary: Certified,
        ratio: float,
        seed: int,
    ) -> None:
        self._rows, self._adversary, self._ratio, self._seed = rows, adversary, ratio, seed
        data = task.data
        self._comparisons = comparisons(
            data.sensitive, data.groups, schema.strata, task.work, only_present=True
        )
        Y = data.target.block(slice(None)) * schema.objective.units[: schema.target_width]
        self._Y = (Y - Y.mean(axis=0)) / np.sqrt(Y.var(axis=0).sum())
        self._most, self._classes = most_levels(adversary, data), _target_columns(data)

    def candidates(self) -> list[Candidate]:
        """The one to certify or, under `max_advantage`, several, from safest to most useful."""
        strict, limit = self._strict(), self._adversary.max_advantage
        best = _best(strict)
        if limit is None:
            if best.imbalance > 3 and best.bound > _HOPELESS:
                return [self._try(1, 1.0)]
            if best.imbalance > 3:
                warn(
                    "The groups could not be made to fill the levels alike, as when many rows are"
                    " equal, or Y all but decides S. The certificate still holds, but is weaker."
                )
            return [best]
        counts = (
            {best.count}
            if self._adversary.levels
            else {2, best.count, min(2 * best.count, self._most)}
        )
        found = strict + [c for count in sorted(counts) for c in self._relaxed(count, limit)]
        found.sort(key=lambda candidate: candidate.bound)
        chosen = [next((c for c in found if c.explained > 0), found[0])]
        for candidate in found:
            if candidate.bound <= limit and candidate.explained > chosen[-1].explained:
                chosen.append(candidate)
        return chosen

    def _strict(self) -> list[Candidate]:
        """Rules with as exact a balance as can be had, with more levels until they stop paying."""
        slack = 1 / len(self._Y)
        if self._adversary.levels:
            return [self._try(self._adversary.levels, slack)]
        found: list[Candidate] = []
        for count in sorted(c for c in {*_COUNTS, self._classes} if 2 <= c <= self._most):
            found.append(self._try(count, slack))
            if count >= self._classes and _best(found) not in found[-3:]:
                break
        return found

    def _relaxed(self, count: int, limit: float) -> list[Candidate]:
        """With more and more imbalance allowed, closing in on an expected bound of `limit`."""
        found, low = [], _SLACKS[0] / 4
        for high in _SLACKS:
            found.append(self._try(count, high))
            if found[-1].bound > limit:
                break
            low = high
        for _ in range(4 * (low < high)):
            found.append(self._try(count, middle := (low * min(high, 16 * low)) ** 0.5))
            low, high = (middle, high) if found[-1].bound <= limit else (low, middle)
        return found

    def _try(self, count: int, slack: float) -> Candidate:
        rule = balanced_levels(self._rows, count, slack, self._seed)
        levels, n = rule.levels(self._rows), len(self._Y)
        sizes = np.bincount(levels)
        sums = np.array([np.bincount(levels, column) for column in self._Y.T])
        explained = np.sum(sums**2 / np.maximum(sizes, 1)) / n - np.count_nonzero(sizes) / n
        confidence = self._adversary.confidence
        # An attribute with a tiny group has no useful bound, whatever the levels are.
        boundable = [
            c for c in self._comparisons if c.margins(confidence).max() < self._ratio**0.5 / 2
        ]
        bound = max(
            c.expected_bound(levels, confidence, self._ratio)
            for c in boundable or self._comparisons
        )
        imbalance = max(c.imbalance(levels) for c in self._comparisons)
        return Candidate(rule, count, float(explained), bound, imbalance)


def _best(found: list[Candidate]) -> Candidate:
    """The best trade of usefulness against the bound, among the useful and balanced, if any are."""
    most = max(candidate.explained for candidate in found)
    useful = [c for c in found if c.explained > 0.1 * most] or found[:1]
    useful = [c for c in useful if c.imbalance <= 1] or useful
    most = max(candidate.explained for candidate in useful)
    return max(useful, key=lambda c: c.explained / (abs(most) or 1) - _PRICE * c.bound)
