"""The rates of a decision in each group, and their gaps and ratios, with 95% intervals."""

from statistics import NormalDist

import numpy as np

from spectral_arl_backends import Host

from .permutation import FALSE_ALARMS
from .results import (
    BinRate,
    Difference,
    Disparity,
    GroupRates,
    GroupTable,
    Interval,
    Rate,
    ValueTable,
)
from .variables import Variable

FEWEST_IN_GROUP = 20  # units, below which a rate is shown but left out of gaps and ratios


def group_sizes(groups: Host, units: Host, count: int = 0) -> Host:
    """The number of units in each group."""
    width = units.max(initial=0) + 1
    return np.bincount(np.unique(groups * width + units) // width, minlength=count)


class _Shares:
    """The share of each group's rows that is `selected`."""

    def __init__(self, selected: Host, groups: Host, units: Host, count: int) -> None:
        self.rows = np.bincount(groups, minlength=count)
        self.judged = group_sizes(groups, units, count) >= FEWEST_IN_GROUP
        rows = np.maximum(self.rows, 1)
        self.value = p = np.bincount(groups, selected, count) / rows
        width = units.max(initial=0) + 1
        cells, cell = np.unique(groups * width + units, return_inverse=True)
        errors, sizes = np.bincount(cell, selected - p[groups]), np.bincount(cell)
        variance, squares = (np.bincount(cells // width, v**2, count) for v in (errors, sizes))
        # The number of independent rows that would be as precise. It is least if each unit's rows
        # all agree, which is assumed where the units are too few, or too alike, to tell.
        least = rows**2 / np.maximum(squares, 1)
        measured = p * (1 - p) * rows**2 / np.where(variance > 0, variance, np.inf)
        self.effective = np.where(
            squares > rows, np.clip(measured * self.judged, least, rows), rows
        )

    def limits(self, comparisons: int, errors: float = 0.05) -> tuple[Host, Host]:
        """Wilson's interval, widened so that any of this many fails with probability `errors`."""
        p, k = self.value, NormalDist().inv_cdf(1 - errors / 2 / comparisons) ** 2 / self.effective
        centre, margin = (p + k / 2) / (1 + k), np.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
        return np.clip(centre - margin, 0, p), np.clip(centre + margin, p, 1)

    def differences(self, a: Host, b: Host, errors: float = 0.05) -> tuple[Host, Host]:
        """Newcombe's limits on how far apart the groups a[i] and b[i] are, for all i together."""
        p, (low, high) = self.value, self.limits(len(a), errors)
        upper, lower = np.where(p[a] >= p[b], (a, b), (b, a))
        seen = p[upper] - p[lower]
        least = seen - np.hypot((p - low)[upper], (high - p)[lower])
        most = seen + np.hypot((high - p)[upper], (p - low)[lower])
        return np.maximum(least, 0), np.minimum(np.maximum(most, -least), 1)

    def rates(self) -> list[Rate | None]:
        """With Clopper and Pearson's interval, which holds for rare events and few rows."""
        from scipy.special import betaincinv

        hits, misses = self.value * self.effective, (1 - self.value) * self.effective
        low = np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), misses + 1, 0.025), 0)
        high = np.where(misses > 0, betaincinv(hits + 1, np.where(misses > 0, misses, 1), 0.975), 1)
        columns = self.value, low, high, self.rows, ~self.judged
        rates = [Rate(*row) for row in zip(*(c.tolist() for c in columns), strict=True)]
        return [rate if rate.rows else None for rate in rates]

    def disparity(self) -> Disparity | None:
        """Newcombe's interval for every pair of groups, and from those the extreme pair's."""
        count = int(self.judged.sum())
        if count < 2:
            return None
        limits = self.limits(count * (count - 1) // 2)
        p, low, high = (v[self.judged] for v in (self.value, *limits))
        a, b = np.nonzero(~np.eye(count, dtype=bool))
        margin = np.hypot((p - low)[a], (high - p)[b])
        least, most = np.max(p[a] - p[b] - margin), np.max(p[b] - p[a] + margin)
        gap = Interval(float(np.ptp(p)), max(0.0, float(least)), min(1.0, float(most)))
        if not p.max():
            return Disparity(gap, None)
        # The same on the scale of logarithms. Beside a rate of 0, the limits are divided instead.
        with np.errstate(divide="ignore", invalid="ignore"):
            factor = np.exp(np.hypot(np.log(p / low)[a], np.log(high / p)[b]))
            both = (p[a] > 0) & (p[b] > 0)
            least = np.min(np.where(both, p[a] / p[b] / factor, low[a] / high[b]))
            most = np.min(np.where(both, p[b] / p[a] * factor, high[b] / low[a]))
        return Disparity(
            gap, Interval(float(p.min() / p.max()), float(least), min(1.0, float(most)))
        )


def overall_rate(selected: Host, units: Host) -> Rate:
    (rate,) = _Shares(selected, np.zeros(len(units), "int64"), units, 1).rates()
    assert rate
    return rate


def group_table(
    attribute: Variable, selected: Host, positive: Host | None, units: Host, about: tuple[str, ...]
) -> GroupTable:
    """`positive` marks the rows that should be `selected`. `about` is the table's description."""
    groups, count = attribute.values, attribute.count or 0
    every, none = np.ones(len(groups), dtype=bool), np.zeros(len(groups), dtype=bool)
    subsets = (every, none, none) if positive is None else (every, positive, ~positive)
    shares = [_Shares(selected[rows], groups[rows], units[rows], count) for rows in subsets]
    found = tuple(
        GroupRates(attribute.label(g), rate.rows, rate.too_small, rate, true, false)
        for g, (rate, true, false) in enumerate(zip(*(s.rates() for s in shares), strict=True))
        if rate
    )
    selection, true_positive, false_positive = (s.disparity() for s in shares)
    target, decided_by, label = about
    disparities, crossed = (selection, true_positive, false_positive), len(attribute.sources) > 1
    return GroupTable(attribute.name, target, decided_by, label, found, *disparities, crossed)


def value_table(
    bins: Variable, selected: Host, units: Host, about: tuple[str, ...]
) -> ValueTable | None:
    """The rates in a number's narrow `bins`, or None if no two neighbours can be judged."""
    shares = _Shares(selected, bins.values, units, bins.count or 0)
    a, b = np.nonzero(np.triu(np.outer(shares.judged, shares.judged), 1))
    neighbours = b == a + 1
    if not neighbours.any():
        return None
    spread, _ = _largest_difference(shares, bins, a, b)
    step, is_clear = _largest_difference(shares, bins, a[neighbours], b[neighbours])
    stepped = b[neighbours][is_clear].tolist()
    rates = tuple(
        BinRate(bins.label(k), rate, k in stepped) for k, rate in enumerate(shares.rates()) if rate
    )
    target, decided_by, label = about
    return ValueTable(bins.name, target, decided_by, label, rates, spread, step)


def _largest_difference(
    shares: _Shares, bins: Variable, a: Host, b: Host
) -> tuple[Difference, Host]:
    """The largest difference between bins a[i] and b[i], and which pairs differ beyond chance."""
    seen = np.abs(shares.value[a] - shares.value[b])
    k, (least, most) = seen.argmax(), shares.differences(a, b)
    is_clear = shares.differences(a, b, FALSE_ALARMS / 2)[0] > 0  # half each for range and step
    interval = float(seen[k]), float(least.max()), float(most.max())
    between = bins.label(a[k]), bins.label(b[k])
    return Difference(*interval, between, bool(is_clear.any())), is_clear


def largest_gap(outcomes: Host, groups: Host, units: Host) -> float | None:
    """The largest difference in a column's mean between groups that are large enough to judge."""
    judged = np.flatnonzero(group_sizes(groups, units) >= FEWEST_IN_GROUP)
    means = [outcomes[groups == g].mean(axis=0) for g in judged]
    return float(np.ptp(means, axis=0).max()) if len(means) > 1 else None
