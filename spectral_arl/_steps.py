"""Numeric columns as steps, which have no units, and on which a wild cell is just the highest."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

_EVERY_VALUE = 128  # distinct values, up to which each is a knot
_QUANTILES = 32
_MOST_STEPS = 2048  # of all columns together, unless that leaves one under _FEWEST_KNOTS
_FEWEST_KNOTS = 4
_VARIANCE = 1.0  # of one column's steps together: the most that a text column's indicators have


@dataclass(frozen=True)
class Steps:
    """Step j rises from 0 to `heights[j]` as column `sources[j]` goes from `low[j]` to `high[j]`.

    The squared distance between two rows' steps adds up, over the columns, the knots that lie
    between them. So an RBF kernel on steps is a Laplacian kernel on ranks, by one matrix product.
    `variance` is that of all the steps together.
    """

    sources: Host
    low: Host
    high: Host
    heights: Host
    variance: float


def most_steps(columns: int) -> int:
    return min(_EVERY_VALUE * columns, max(_MOST_STEPS, _FEWEST_KNOTS * columns))


def learn_steps(sample: Host) -> Steps:
    """From some rows, of which not all columns are constant."""
    found = [np.unique(column, return_counts=True) for column in sample.T]
    each = _EVERY_VALUE
    while each > _FEWEST_KNOTS and sum(_step_count(len(v), each) for v, _ in found) > _MOST_STEPS:
        each //= 2
    parts, total = [], 0.0
    for j, (values, counts) in enumerate(found):
        knots = _knots(values.astype("float64"), counts, each)
        below = np.cumsum(counts)[np.searchsorted(values, knots[:-1])] / len(sample)
        variance = float(below @ (1 - below))
        height = min(1.0, (_VARIANCE / (variance or 1)) ** 0.5)  # a rare indicator stays small
        parts.append(np.broadcast_arrays(j, knots[:-1], knots[1:], height))
        total += height**2 * variance
    sources, low, high, heights = map(np.concatenate, zip(*parts, strict=True))
    return Steps(sources.astype("int32"), low, high, heights, total)


def _step_count(distinct: int, each: int) -> int:
    return (distinct if distinct <= each else min(each, _QUANTILES)) - 1


def _knots(values: Host, counts: Host, each: int) -> Host:
    """Every value if they are few, and otherwise quantiles, with no knot at either extreme."""
    if len(values) <= each:
        return values
    count = min(each, _QUANTILES)
    # A value that fills several quantiles, such as 0, takes only one knot from the others.
    most = counts.sum() / count
    for _ in range(8):
        most = max(1, np.minimum(counts, most).sum() / count)
    shares = np.cumsum(np.minimum(counts, most))
    wanted = (np.arange(count) + 0.25) / (count - 0.5) * shares[-1]
    return np.unique(values[np.searchsorted(shares, wanted)])
