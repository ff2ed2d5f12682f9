"""The features of kernel="table": each numeric column as a row of steps between its knots.

Steps have no units, and on them an outlier counts as no more than the highest value.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

_EVERY_VALUE = 128  # a column with at most this many distinct values has a knot at each
_QUANTILES = 32  # any other column has knots at this many quantiles
_MOST_STEPS = 2048  # in all columns together, unless a column would get under _FEWEST_KNOTS
_FEWEST_KNOTS = 4
# The limit on the total variance of one column's steps. It is the most that the indicators of a
# text column can have, so that both kinds of column weigh alike.
_VARIANCE = 1.0


@dataclass(frozen=True)
class Steps:
    """Step j rises from 0 to `heights[j]` as column `sources[j]` goes from `low[j]` to `high[j]`.

    The squared distance between two rows' steps adds up, over the columns, the knots that lie
    between them. So an RBF kernel on steps is a Laplacian kernel on ranks, by one matrix product.
    `variance` is the sum of the variances of all the steps.
    """

    sources: Host
    low: Host
    high: Host
    heights: Host
    variance: float


def most_steps(columns: int) -> int:
    """The largest number of steps that `learn_steps` can return for so many `columns`."""
    return min(_EVERY_VALUE * columns, max(_MOST_STEPS, _FEWEST_KNOTS * columns))


def learn_steps(sample: Host) -> Steps:
    """Choose each column's knots and step height from a `sample` of rows, not all the same."""
    tallies = [np.unique(column, return_counts=True) for column in sample.T]
    most_knots = _most_knots([len(values) for values, _ in tallies])
    parts = []
    total_variance = 0.0
    for j, (values, counts) in enumerate(tallies):
        knots = _knots(values.astype("float64"), counts, most_knots)
        below = np.cumsum(counts)[np.searchsorted(values, knots[:-1])] / len(sample)
        variance = float(below @ (1 - below))
        height = min(1.0, (_VARIANCE / (variance or 1)) ** 0.5)  # a rare indicator stays small
        parts.append(np.broadcast_arrays(j, knots[:-1], knots[1:], height))
        total_variance += height**2 * variance
    sources, low, high, heights = map(np.concatenate, zip(*parts, strict=True))
    return Steps(sources.astype("int32"), low, high, heights, total_variance)


def _most_knots(distinct: list[int]) -> int:
    """The limit on a column's knots, halved until all the columns' steps fit in `_MOST_STEPS`.

    `distinct` has the number of distinct values in each column.
    """
    limit = _EVERY_VALUE
    while limit > _FEWEST_KNOTS and sum(_step_count(n, limit) for n in distinct) > _MOST_STEPS:
        limit //= 2
    return limit


def _step_count(distinct: int, most_knots: int) -> int:
    """The most steps that a column with so many `distinct` values gets from `_knots`."""
    knots = distinct if distinct <= most_knots else min(most_knots, _QUANTILES)
    return knots - 1


def _knots(values: Host, counts: Host, most_knots: int) -> Host:
    """The knots of a column, from its sorted distinct `values` and their `counts`.

    If the values are few, each is a knot. Otherwise the knots are quantiles, at levels that stop
    short of both extremes.
    """
    if len(values) <= most_knots:
        return values
    count = min(most_knots, _QUANTILES)
    # Each value's count is capped at one quantile's share of the capped total. So a value that
    # fills several quantiles, such as 0, takes only one knot from the others.
    cap = counts.sum() / count
    for _ in range(8):
        cap = max(1, np.minimum(counts, cap).sum() / count)
    shares = np.cumsum(np.minimum(counts, cap))
    wanted = (np.arange(count) + 0.25) / (count - 0.5) * shares[-1]
    return np.unique(values[np.searchsorted(shares, wanted)])
