"""The values of Z in each group: its bands if it has few, and its percentiles."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from spectral_arl_backends import Host

from .._data.split import equal_rows
from .decisions import groupings, is_flag
from .rates import FEWEST_IN_GROUP, group_sizes
from .results import Bands, Distribution
from .sample import Sample
from .variables import two_values_as_classes

_DRAWN_COLUMNS = 2
_MOST_BANDS = 100


def bands(sample: Sample) -> Iterator[Bands]:
    """Each group's number of rows and mean outcome in each band, if Z takes few enough values."""
    rows = sample.decided
    first, band, counts = equal_rows(sample.Z[rows])
    if not 2 <= len(counts) <= min(_MOST_BANDS, len(rows) / 5):
        return
    band = np.argsort(np.lexsort(sample.Z[rows][first].T[::-1]))[band]  # from the lowest Z
    name, outcome = _outcome(sample)
    for attribute in groupings(sample):
        groups = attribute.values[rows]
        for g in np.unique(groups).tolist():
            own = groups == g
            sizes = np.bincount(band[own], minlength=len(counts)).tolist()
            means = []
            if outcome is not None:
                sums = np.bincount(band[own], outcome[own], len(counts)).tolist()
                means = [total / n if n else None for total, n in zip(sums, sizes, strict=True)]
            yield Bands(attribute.name, attribute.label(g), tuple(sizes), name, tuple(means))


def _outcome(sample: Sample) -> tuple[str, Host | None]:
    """The name and values of the first target, if it is a number or two classes, to average."""
    if not sample.target:
        return "", None
    y = two_values_as_classes(sample.target[0])
    if y.count is None:
        return y.name, y.values[sample.decided]
    if y.count == 2:
        return f"{y.name} = {y.label(1)!r}", y.values[sample.decided]
    return "", None


def distributions(sample: Sample) -> Iterator[Distribution]:
    """Quantiles of the first columns of Z that are more than flags, in each large enough group."""
    rows = sample.decided
    units = rows if sample.groups is None else sample.groups[rows]
    drawn = (j for j in range(sample.Z.shape[1]) if not is_flag(sample.Z[rows, j]))
    for j in islice(drawn, _DRAWN_COLUMNS):
        name = sample.columns[j] if sample.columns else f"Z[:, {j}]"
        column = sample.Z[rows, j]
        for attribute in sample.sensitive:
            coarse = attribute.coarse()
            groups = coarse.values[rows]
            for g in np.flatnonzero(group_sizes(groups, units) >= FEWEST_IN_GROUP).tolist():
                values = column[groups == g]
                quantiles = np.quantile(values, [0.1, 0.25, 0.5, 0.75, 0.9], method="nearest")
                yield Distribution(
                    name, attribute.name, coarse.label(g), len(values), tuple(quantiles.tolist())
                )
