"""Whether the columns of X are on one scale, as an embedding's are, or of mixed kinds or units."""

import numpy as np

from spectral_arl_backends import Host

from .._data.layout import Layout
from .columns import ColumnStatistics

# With more numeric columns than this, X may be an embedding, where dead columns are usual.
TABLE_COLUMNS = 100
_FEW_COLUMNS = 32  # with up to so many columns, every one must be on the scale of the rest
_ONE_SCALE = 6  # the ratio of two columns' sizes, up to which they may have one unit
_MANY_SMALL = 1 / 3  # the share of small columns that a wider X may have, as images have borders
_DOMINANT = 10  # a column's size over the median one, at which it alone sets the distances
_INVISIBLE = 0.02  # a column's size over the median one, at which it has no part in them
_ROUNDING = 1e-6  # the same ratio, at which the column may be the rounding error of a constant
_MANY_DEAD = 0.2  # the share of invisible columns that an embedding may have
_COMPONENTS = 8  # the fewest columns that are taken for principal components
_COMPONENT_RANGE = 50  # the most that the first of those may exceed the last, in spread

FEW_CELLS = 0.1  # the share of a column's cells that counts as a few
LEFT_TO_OTHERS = 0.1  # those few set its scale if the others have less of its variance than this
_FEWEST_ROWS = 50  # in a sample whose quantiles can be trusted
_CODE_GAP = 10  # a code's distance from the other values of its column, over their range
_CODE_CELLS = 3  # the fewest times that a code occurs in a sample


def has_mixed_kinds(layout: Layout) -> bool:
    """Say whether a frame has categories or gaps, and is not an embedding beside a few of those."""
    indicators = layout.indicators
    return bool(indicators.any() and np.sum(~indicators) <= TABLE_COLUMNS)


def has_mixed_units(layout: Layout, columns: ColumnStatistics) -> bool:
    """Say whether distances between rows would misjudge some columns, in their own units."""
    varying = ~layout.indicators & (columns.variance > 0)
    if not varying.any():
        return False
    sample = columns.sample[:, varying]
    variance = columns.variance[varying]
    if far_codes(sample):
        return True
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
    """Say whether the numbers are in units so different that one ridge may not suit them all."""
    varying = ~layout.indicators & (columns.variance > 0)
    sizes = columns.reach[varying]
    if not len(sizes) or sizes.max() <= _ONE_SCALE * sizes.min():
        return False
    if has_mixed_units(layout, columns):
        return True
    # One column in a small unit may hold all the signal, even among hundreds. An embedding's dead
    # columns differ from it: they are rounding errors, or the same in most rows.
    relative = sizes / np.median(sizes)
    is_small = (relative > _ROUNDING) & (relative < _INVISIBLE)
    lower, upper = np.quantile(columns.sample[:, varying][:, is_small], [0.25, 0.75], axis=0)
    return bool(np.any(upper > lower))


def _are_principal_components(mean: Host, variance: Host) -> bool:
    """Say whether the columns are centred and fall in size, which is then their importance."""
    spread = np.sqrt(variance)
    if len(spread) < _COMPONENTS or spread[0] > _COMPONENT_RANGE * spread[-1]:
        return False
    # They may have been found on other rows, so neither property need be exact.
    return bool(np.all(np.abs(mean) < spread / 2) and np.all(spread[1:] < 1.2 * spread[:-1]))


def _without_few_cells(sample: Host) -> Host:
    """Clip each column, so that a share `FEW_CELLS` at either end no longer stands out."""
    low, high = np.quantile(sample, [FEW_CELLS, 1 - FEW_CELLS], axis=0)
    return np.asarray(np.clip(sample, low, high))


def set_by_few_cells(sample: Host, variance: Host) -> Host:
    """List the columns whose `variance` is far beyond that of most of the `sample`, worst first."""
    if len(sample) < _FEWEST_ROWS:
        return np.zeros(0, int)
    inner = _without_few_cells(sample)
    spread = inner.var(axis=0) * (np.ptp(inner, axis=0) > 0)
    found = np.flatnonzero((spread > 0) & (spread < LEFT_TO_OTHERS * variance))
    return found[np.argsort(spread[found] / variance[found])]


def far_codes(sample: Host) -> dict[int, float]:
    """Find the columns in which one repeated value, such as -9999, lies far from all the others.

    Each column's number is mapped to that value. Quantiles miss such a code if it fills many cells,
    or if the other cells are nearly all equal.
    """
    codes: dict[int, float] = {}
    if len(sample) < _FEWEST_ROWS or not sample.size:
        return codes
    for extreme in (sample.min(axis=0), sample.max(axis=0)):
        is_extreme = sample == extreme
        distances = np.abs(sample - extreme)
        gap = np.where(is_extreme, np.inf, distances).min(axis=0)
        others_range = distances.max(axis=0) - gap
        # In an embedding or an image, a feature may saturate, so all the columns set the range.
        usual_range = others_range
        if sample.shape[1] > TABLE_COLUMNS:
            usual_range = np.maximum(others_range, np.quantile(np.maximum(others_range, 0), 0.75))
        is_far = (others_range > 0) & (gap > _CODE_GAP * usual_range)
        # The others must be the ones near 0: years beside a 0 for "never" are no such case.
        is_code = is_far & (np.abs(extreme) > np.maximum(1, gap / 2))
        is_code &= is_extreme.sum(axis=0) >= _CODE_CELLS
        codes |= {int(j): float(extreme[j]) for j in np.flatnonzero(is_code)}
    return codes
