"""A number of S in narrow bins, which show what quartiles and smooth trends average away."""

import numpy as np

from spectral_arl_backends import Host

from .._data.classes import range_names
from .variables import Variable

_ROWS_IN_BIN = 100  # on which a rate has a standard error of at most 5 points
_MOST_VALUES = 128  # distinct ones, up to which each may have a bin, as years of age do
_MOST_BINS = 64  # of a number that has more values
_STEPPED_COLUMNS = 16  # of Z, in which the search for a pattern also looks for curves
_STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)


def fine_name(attribute: str) -> str:
    """The name under which the `fine_reading` of an attribute is reported."""
    return f"{attribute} (fine)"


def narrow_bins(attribute: Variable) -> Variable | None:
    """A number as narrow bins in order, or None if they would be no finer than its quartiles."""
    if not attribute.is_number:
        return None
    values, positions, counts = np.unique(
        attribute.numbers(), return_inverse=True, return_counts=True
    )
    fewest = _ROWS_IN_BIN
    if len(values) > _MOST_VALUES:
        fewest = max(fewest, len(positions) // _MOST_BINS)
    lasts = _last_values(counts, fewest)
    if len(lasts) <= 4:
        return None
    firsts = np.append(0, lasts[:-1] + 1)
    names = range_names(np.column_stack([values[firsts], values[lasts]]))
    return Variable.named(attribute.name, names, np.searchsorted(lasts, positions))


def _last_values(counts: Host, fewest: int) -> Host:
    """The position of each bin's last value. A bin closes as soon as it has the `fewest` rows."""
    totals = np.cumsum(counts)
    lasts = []
    used = 0
    while (last := int(np.searchsorted(totals, used + fewest))) < len(counts):
        lasts.append(last)
        used = totals[last]
    return np.array([*lasts[:-1], len(counts) - 1])  # the last bin takes what is left over


def fine_reading(attribute: Variable, Z: Host, train: Host) -> Variable | None:
    """A number as a score for each of its narrow bins: the pattern that Z follows best in `train`.

    One score gathers a sawtooth's evidence from all its teeth, and a probe learns it far faster
    than dozens of classes. No held-out row of Z shapes it, so the test on those rows stays exact.
    """
    bins = narrow_bins(attribute)
    if bins is None:
        return None
    scores = _canonical_scores(_with_steps(Z[train]), bins.values[train], bins.count or 0)
    return Variable.named(fine_name(attribute.name), None, scores[bins.values], (attribute.name,))


def _with_steps(Z: Host) -> Host:
    """The columns of Z, and whether each of the first few is above some of its quantiles."""
    first = Z[:, :_STEPPED_COLUMNS]
    return np.hstack([Z, *(first > level for level in np.quantile(first, _STEPS, axis=0))])


def _canonical_scores(features: Host, bins: Host, count: int) -> Host:
    """The score of each bin that has the highest correlation with a weighted sum of `features`."""
    from scipy.linalg import solve
    from scipy.sparse import csr_array

    rows, width = features.shape
    centred = features - features.mean(axis=0)
    roots = np.sqrt(np.maximum(np.bincount(bins, minlength=count), 1))
    sums = csr_array((1 / roots[bins], (bins, np.arange(rows))), (count, rows)) @ centred
    # With a ridge that grows with the width, many columns cannot fit every pattern equally well.
    covariance = centred.T @ centred / rows + (0.01 + width / rows) * np.eye(width)
    explained = sums @ solve(covariance, sums.T, assume_a="pos")
    return np.asarray(np.linalg.eigh(explained)[1][:, -1] / roots * np.sqrt(rows))
