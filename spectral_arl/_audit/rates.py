"""The rates of a decision in each group, and their gaps and ratios, with 95% intervals."""

import math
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
    Ratio,
    ValueTable,
)
from .sizes import MEAN_GAP, RATE_GAP, size_of
from .variables import Variable

FEWEST_IN_GROUP = 20  # units, below which a rate is shown but left out of gaps and ratios
FOUR_FIFTHS = 0.8
LARGE_UNITS, LARGE_SHARE = 100, 0.02  # a group with both can be the reference of the others
_ALPHA = 0.05  # the probability that any of a family of intervals misses its value


def group_sizes(groups: Host, units: Host, count: int = 0) -> Host:
    """The number of units in each group."""
    width = units.max(initial=0) + 1
    return np.bincount(np.unique(groups * width + units) // width, minlength=count)


def _large_groups(sizes: Host) -> Host:
    """The mask of the large groups or, failing any, of those at least half the largest's size."""
    is_large = sizes >= max(LARGE_UNITS, LARGE_SHARE * sizes.sum())
    if is_large.any():
        return np.asarray(is_large)
    return np.asarray(sizes >= max(FEWEST_IN_GROUP, sizes.max() / 2))


def _pairs(judged: Host) -> tuple[Host, Host]:
    """Each pair of the groups that the mask `judged` marks, once, as two arrays of codes."""
    a, b = np.nonzero(np.triu(np.outer(judged, judged), 1))
    return a, b


def _clearest(
    attribute: Variable,
    means: Host,
    sizes: Host,
    pairs: tuple[Host, Host],
    limits: tuple[Host, Host],
    scale: tuple[float, float],
) -> Difference:
    """The gap between two groups' `means` that the rows show most clearly.

    `limits` has the interval of each of the `pairs`, and the one with the highest lower limit is
    chosen. If none is above 0, it is the widest gap between large groups. `scale` sets its size.
    """
    a, b = pairs
    least, most = limits
    seen = np.abs(means[a] - means[b])
    k = int(least.argmax())
    significant = bool(least[k] > 0)
    if not significant:
        is_large = _large_groups(sizes)
        is_large[np.argsort(sizes, kind="stable")[-2:]] = True
        k = int(np.where(is_large[a] & is_large[b], seen, -1).argmax())
    lower, higher = sorted((a[k], b[k]), key=means.__getitem__)
    between = attribute.label(lower), attribute.label(higher)
    size = size_of(seen[k], scale) if significant else None
    return Difference(float(seen[k]), float(least[k]), float(most[k]), between, significant, size)


class _Shares:
    """The share of each group's rows that is `selected`, as `value`, with its precision.

    A group has so many `rows`, from `sizes` units, which are as precise as `effective` independent
    rows. It is `judged` if it has enough units to count in gaps and ratios.
    """

    def __init__(self, selected: Host, groups: Host, units: Host, count: int) -> None:
        self.rows = np.bincount(groups, minlength=count)
        self.sizes = group_sizes(groups, units, count)
        self.judged = self.sizes >= FEWEST_IN_GROUP
        rows = np.maximum(self.rows, 1)
        self.value = p = np.bincount(groups, selected, count) / rows
        # A cell is the rows of one unit in one group.
        width = units.max(initial=0) + 1
        cells, cell = np.unique(groups * width + units, return_inverse=True)
        residuals = np.bincount(cell, selected - p[groups])
        variance = np.bincount(cells // width, residuals**2, count)
        squares = np.bincount(cells // width, np.bincount(cell) ** 2, count)
        # The number of independent rows that would be as precise. It is least if each unit's rows
        # all agree, which is assumed where the units are too few, or too alike, to tell.
        least = rows**2 / np.maximum(squares, 1)
        measured = p * (1 - p) * rows**2 / np.where(variance > 0, variance, np.inf)
        self.effective = np.where(
            squares > rows, np.clip(measured * self.judged, least, rows), rows
        )

    def limits(self, comparisons: int, alpha: float = _ALPHA) -> tuple[Host, Host]:
        """Wilson's interval of each share, by Bonferroni's rule for so many `comparisons`.

        Any of them fails with a probability of at most `alpha`.
        """
        p = self.value
        k = NormalDist().inv_cdf(1 - alpha / 2 / comparisons) ** 2 / self.effective
        centre = (p + k / 2) / (1 + k)
        margin = np.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
        return np.clip(centre - margin, 0, p), np.clip(centre + margin, p, 1)

    def differences(self, a: Host, b: Host, alpha: float = _ALPHA) -> tuple[Host, Host]:
        """Newcombe's limits on how far apart the groups a[i] and b[i] are, for all i together."""
        p = self.value
        low, high = self.limits(len(a), alpha)
        upper, lower = np.where(p[a] >= p[b], (a, b), (b, a))
        seen = p[upper] - p[lower]
        least = seen - np.hypot((p - low)[upper], (high - p)[lower])
        most = seen + np.hypot((high - p)[upper], (p - low)[lower])
        return np.maximum(least, 0), np.minimum(np.maximum(most, -least), 1)

    def rates(self) -> list[Rate | None]:
        """Each group's share as a `Rate`, or None for a group that has no rows.

        The interval is Clopper and Pearson's, which holds for rare events and few rows.
        """
        from scipy.special import betaincinv

        hits, misses = self.value * self.effective, (1 - self.value) * self.effective
        low = np.where(hits > 0, betaincinv(np.where(hits > 0, hits, 1), misses + 1, 0.025), 0)
        high = np.where(misses > 0, betaincinv(hits + 1, np.where(misses > 0, misses, 1), 0.975), 1)
        columns = self.value, low, high, self.rows, ~self.judged
        rates = [Rate(*row) for row in zip(*(c.tolist() for c in columns), strict=True)]
        return [rate if rate.rows else None for rate in rates]

    def disparity(self, attribute: Variable, alpha: float) -> Disparity | None:
        """The gap and the ratio between the extreme groups, and the clearest gap of any pair.

        Their intervals follow from Newcombe's for every pair. It is None if under two groups can be
        judged.

        The clearest gap is beyond chance by mistake with a probability of at most `alpha`.
        """
        count = int(self.judged.sum())
        if count < 2:
            return None
        pairs = _pairs(self.judged)
        apart = self.differences(*pairs, alpha)
        clearest = _clearest(attribute, self.value, self.sizes, pairs, apart, RATE_GAP)
        limits = self.limits(count * (count - 1) // 2)
        p, low, high = (v[self.judged] for v in (self.value, *limits))
        a, b = np.nonzero(~np.eye(count, dtype=bool))
        margin = np.hypot((p - low)[a], (high - p)[b])
        least, most = np.max(p[a] - p[b] - margin), np.max(p[b] - p[a] + margin)
        gap = Interval(float(np.ptp(p)), max(0.0, float(least)), min(1.0, float(most)))
        if not p.max():
            return Disparity(gap, None, clearest)
        least, most = _ratio_limits(p, low, high, a, b)
        ratio = Interval(float(p.min() / p.max()), float(least.min()), min(1.0, float(most.min())))
        return Disparity(gap, ratio, clearest)

    def ratios(self, attribute: Variable, alpha: float) -> list[Ratio | None]:
        """Each group's share over the highest of a large group, as the four-fifths rule asks.

        The rows choose the reference, so the intervals allow for every pair that they could have.
        """
        found: list[Ratio | None] = [None] * len(self.value)
        p = self.value
        is_large = _large_groups(self.sizes)
        groups = np.flatnonzero(self.judged)
        if len(groups) < 2 or not p[is_large].any():
            return found
        reference = int(np.where(is_large, p, -1).argmax())
        pairs = math.comb(len(groups), 2) - math.comb(len(groups) - int(is_large.sum()), 2)
        limits = _ratio_limits(p, *self.limits(pairs, alpha), groups, reference)
        name = attribute.label(reference)
        for g, least, most in zip(groups.tolist(), *(v.tolist() for v in limits), strict=True):
            value = float(p[g] / p[reference])
            # It is rounded so that exactly four fifths is not below it.
            found[g] = Ratio(value, least, most, name, round(value, 9) < FOUR_FIFTHS and most < 1)
        found[reference] = Ratio(1.0, 1.0, 1.0, name, False)
        return found


def _ratio_limits(p: Host, low: Host, high: Host, a: Host, b: Host | int) -> tuple[Host, Host]:
    """Newcombe's limits on p[a] / p[b], in logarithms. Beside a rate of 0, limits are divided."""
    with np.errstate(divide="ignore", invalid="ignore"):
        below, above = np.log(p / low), np.log(high / p)
        ratio = p[a] / p[b]
        both = (p[a] > 0) & (p[b] > 0)
        least = np.where(both, ratio / np.exp(np.hypot(below[a], above[b])), low[a] / high[b])
        most = np.where(both, ratio * np.exp(np.hypot(above[a], below[b])), high[a] / low[b])
    return least, most


def overall_rate(selected: Host, units: Host) -> Rate:
    """The share of all the rows that is `selected`, with its interval."""
    (rate,) = _Shares(selected, np.zeros(len(units), "int64"), units, 1).rates()
    assert rate
    return rate


def group_table(
    attribute: Variable,
    selected: Host,
    positive: Host | None,
    units: Host,
    about: tuple[str, ...],
    tables: int = 1,
) -> GroupTable:
    """The rates of each group of `attribute`, with their gaps and ratios.

    `about` is the table's target, who decided, and the class that counts as selected.

    `positive` marks the rows that should be `selected`. The ratios and the clearest gaps share
    their chance of error with those of so many `tables` in all.
    """
    groups, count = attribute.values, attribute.count or 0
    every = np.ones(len(groups), dtype=bool)
    # The rows of the selection rate, the true-positive rate and the false-positive rate.
    subsets = (every, ~every, ~every) if positive is None else (every, positive, ~positive)
    shares = [_Shares(selected[rows], groups[rows], units[rows], count) for rows in subsets]
    others = _Shares(~selected, groups, units, count)
    alpha = _ALPHA / tables
    rates, true, false = (s.rates() for s in shares)
    ratios, opposite = (s.ratios(attribute, alpha) for s in (shares[0], others))
    found = tuple(
        GroupRates(
            attribute.label(g), r.rows, r.too_small, r, true[g], false[g], ratios[g], opposite[g]
        )
        for g, r in enumerate(rates)
        if r
    )
    selection, true_positive, false_positive = (s.disparity(attribute, alpha) for s in shares)
    target, decided_by, label = about
    return GroupTable(
        attribute=attribute.name,
        target=target,
        decided_by=decided_by,
        selected=label,
        groups=found,
        selection=selection,
        true_positive=true_positive,
        false_positive=false_positive,
        is_crossed=len(attribute.sources) > 1,
    )


def value_table(
    bins: Variable, selected: Host, units: Host, about: tuple[str, ...]
) -> ValueTable | None:
    """The rates in a number's narrow `bins`, or None if no two neighbours can be judged."""
    shares = _Shares(selected, bins.values, units, bins.count or 0)
    a, b = _pairs(shares.judged)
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
    k = seen.argmax()
    least, most = shares.differences(a, b)
    is_clear = shares.differences(a, b, FALSE_ALARMS / 2)[0] > 0  # half each for range and step
    interval = float(seen[k]), float(least.max()), float(most.max())
    between = bins.label(a[k]), bins.label(b[k])
    size = size_of(seen[is_clear].max(), RATE_GAP) if is_clear.any() else None
    return Difference(*interval, between, bool(is_clear.any()), size), is_clear


def largest_gap(outcomes: Host, groups: Host, units: Host) -> float | None:
    """The largest difference in a column's mean between groups that are large enough to judge."""
    judged = np.flatnonzero(group_sizes(groups, units) >= FEWEST_IN_GROUP)
    means = [outcomes[groups == g].mean(axis=0) for g in judged]
    return float(np.ptp(means, axis=0).max()) if len(means) > 1 else None


def mean_gap(attribute: Variable, values: Host, units: Host, tables: int) -> Difference | None:
    """The clearest gap between the groups' means of `values`, which are in standard deviations."""
    from scipy.special import stdtrit

    groups, count = attribute.values, attribute.count or 0
    sizes = group_sizes(groups, units, count)
    rows = np.maximum(np.bincount(groups, minlength=count), 1)
    a, b = _pairs(sizes >= FEWEST_IN_GROUP)
    if not len(a):
        return None
    means = np.bincount(groups, values, count) / rows
    width = units.max(initial=0) + 1
    cells, cell = np.unique(groups * width + units, return_inverse=True)
    squares = np.bincount(cells // width, np.bincount(cell, values - means[groups]) ** 2, count)
    variances = squares / rows**2 * sizes / np.maximum(sizes - 1, 1)
    quantile = stdtrit(np.minimum(sizes[a], sizes[b]) - 1, 1 - _ALPHA / (2 * len(a) * tables))
    seen = np.abs(means[a] - means[b])
    margin = quantile * np.sqrt(variances[a] + variances[b])
    limits = np.maximum(seen - margin, 0), seen + margin
    return _clearest(attribute, means, sizes, (a, b), limits, MEAN_GAP)
