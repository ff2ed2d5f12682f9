"""Whether the columns of X are on one scale, as an embedding's are, or of mixed kinds or units."""

import numpy as np

from spectral_arl_backends import Host

from .._data.layout import Layout
from .columns import ColumnStatistics

TABLE_COLUMNS = 100  # of numbers, beyond which X may be an embedding, where dead columns are usual
_FEW_COLUMNS = 32  # up to which every column must be on the scale of the rest
_ONE_SCALE = 6  # the ratio of two columns' sizes, up to which they may have one unit
_MANY_SMALL = 1 / 3  # the share of small columns that a wider X may have, as images have borders
_DOMINANT = 10  # a column's size over the median one, at which it alone sets the distances
_INVISIBLE = 0.02  # the same, at which a column has no part in them
_MANY_DEAD = 0.2  # the share of such columns that an embedding may have
_COMPONENTS, _COMPONENT_RANGE = 8, 50  # the fewest principal components, and their widest ratio

FEW_CELLS = 0.1  # of a column
LEFT_TO_OTHERS = 0.1  # of its variance, below which those few set its scale
_FEWEST_ROWS = 50  # for quantiles


def has_mixed_kinds(layout: Layout) -> bool:
    """Whether a frame has categories or gaps, and is not an embedding beside a few of those."""
    indicators = layout.indicators
    return bool(indicators.any() and np.sum(~indicators) <= TABLE_COLUMNS)


def has_mixed_units(layout: Layout, columns: ColumnStatistics) -> bool:
    """Whether a distance between rows, in the numbers as they are, would misjudge some columns."""
    varying = ~layout.indicators & (columns.variance > 0)
    if not varying.any():
        return False
    sample, variance = columns.sample[:, varying], columns.variance[varying]
    is_table = len(variance) <= TABLE_COLUMNS
    # The reach, because a rare indicator has a small variance but is on the scale of a common one.
    sizes = columns.reach[varying]
    usual_range = np.quantile(np.ptp(_without_few_cells(sample), axis=0), 0.75)
    if is_table:
        is_whole = np.all(sample % 1 == 0, axis=0)[np.ptp(sample, axis=0) > 0]
        if is_whole.any() and not is_whole.all():
            return True
        # A feature that is seldom active is also set by few cells, but those are not far out.
        if np.any(sizes[set_by_few_cells(sample, variance)] > _ONE_SCALE * usual_range):
            return True
    if _are_principal_components(columns.mean[varying], variance):
        return False
    if sizes.max() > _DOMINANT * np.median(sizes) or sizes.max() > _DOMINANT**2 * usual_range > 0:
        return True
    is_invisible = sizes < _INVISIBLE * np.median(sizes)
    if not is_table:
        return bool(is_invisible.mean() > _MANY_DEAD)
    small = np.mean(_ONE_SCALE * sizes < sizes.max())
    tolerated = 0 if len(sizes) <= _FEW_COLUMNS else _MANY_SMALL
    return bool(small > tolerated or is_invisible.any())


def differs_in_units(layout: Layout, columns: ColumnStatistics) -> bool:
    """Whether the numbers are in units so different that one ridge may not suit them all."""
    sizes = columns.reach[~layout.indicators & (columns.variance > 0)]
    if not len(sizes) or sizes.max() <= _ONE_SCALE * sizes.min():
        return False
    return has_mixed_units(layout, columns)


def _are_principal_components(mean: Host, variance: Host) -> bool:
    """Whether the columns are centred and fall in size, which is then their importance."""
    spread = np.sqrt(variance)
    if len(spread) < _COMPONENTS or spread[0] > _COMPONENT_RANGE * spread[-1]:
        return False
    # They may have been found on other rows, so neither property need be exact.
    return bool(np.all(np.abs(mean) < spread / 2) and np.all(spread[1:] < 1.2 * spread[:-1]))


def _without_few_cells(sample: Host) -> Host:
    low, high = np.quantile(sample, [FEW_CELLS, 1 - FEW_CELLS], axis=0)
    return np.asarray(np.clip(sample, low, high))


def set_by_few_cells(sample: Host, variance: Host) -> Host:
    """The columns whose `variance` is far beyond that of most of the `sample`, the worst first."""
    if len(sample) < _FEWEST_ROWS:
        return np.zeros(0, int)
    inner = _without_few_cells(sample)
    spread = inner.var(axis=0) * (np.ptp(inner, axis=0) > 0)
    found = np.flatnonzero((spread > 0) & (spread < LEFT_TO_OTHERS * variance))
    return found[np.argsort(spread[found] / variance[found])]
