"""The shared numerical thresholds, and the small dense routines that judge rank by them.

Ranks are only ever judged in float64. A float32 solve estimates its own error instead, and is
redone in float64 when that is too large, so it never needs a coarser cut-off.
"""

import numpy as np

from spectral_arl_backends import Host

EPS = {name: float(np.finfo(name).eps) for name in ("float32", "float64")}

ROUNDING = {"float32": EPS["float32"], "float64": 256 * EPS["float64"]}
"""How far equal values can drift apart in a few steps of arithmetic, as a share of their size."""

STANDARDIZED_ROUNDING = 2
"""The multiple of `ROUNDING` for a column that will be standardised, which would magnify noise."""

EXTREME = 1e4
"""A few rows dominate a column whose standard deviation is this many times its `usual_spread`."""

SWAMPING = 3e5
"""At this many times a column's `usual_spread`, its covariance keeps almost no digits of the usual
rows."""

FLOAT32_ERROR = 1.5e-4
"""The largest estimated error in Z, which has variance 1, at which a float32 result is kept."""

MIXED_ERROR = 3e-3
"""The largest error in Z at which a result in mixed precision is kept.

It can exceed `FLOAT32_ERROR` because this error is measured, and Z is scored as it came out.
"""

UNASKED_MIXED_ERROR = 5e-4
"""The stricter `MIXED_ERROR` for a fit that could as well use float64, but would be slower."""

FLOAT32_RANGE = (1e-12, 1e12)
"""The standard deviations whose squares, summed over a block, stay within float32's range."""

EXACT_INTEGERS = 2**53
"""The size from which float64 rounds whole numbers."""

SMALLEST_SPREAD = 1e-140
"""The range of a label below which its variance may underflow, and pass for zero."""

REDUNDANT_LANDMARK = 1e-10
"""The share of a landmark's variance, unexplained by the others, below which it is dropped."""

UNWHITENED_ERROR = 1e-4
"""The worst-case rounding of unwhitened Nystrom moments, over the ridge, that is accepted.

The error in Z is about 1e-4 of that bound, on Adult and on Gaussian rows of 3 to 20 columns.
"""

WHITENED_NOISE = 1e-3
"""The rounding variance of whitened float32 features, over the ridge, that is accepted."""

FLOAT32_LABELS = 1e-3
"""The least eigenvalue of the labels' correlations that survives their rounding to float32."""

FLOAT32_REACH = 200.0
"""The largest squared length of a scaled row for which a kernel is computed in float32.

The kernel's rounding error is eps times that length.
"""

WHOLLY_ERASED = 1e-11
"""The share of a column's variance, left after erasure, below which it is made constant."""

CONSTANT_IN_CLASS = 1e-12
"""The share of its variance over all rows, below which Z or S is constant within a class."""

KERNEL_RANK = 1e-13
"""The share of a kernel matrix's trace under which an eigenvalue is too noisy to invert."""

NOT_PSD = {"float32": 1e-4, "float64": 1e-6}
"""A kernel matrix's most negative eigenvalue, over its size, that rounding cannot explain."""


MANY_LABELS = 200
"""The number of label columns above which their algebra can cost more than reading the rows."""

# A Cholesky pivot of a correlation matrix that is so far above rounding that the rank is certain.
_PLAIN_PIVOT = 1e-6


def rank_cutoff(size: int) -> float:
    """The share of the largest eigenvalue below which one is a rounding error, at this `size`."""
    return max(size, 64) * 4 * EPS["float64"]


def is_constant(variance: Host, mean: Host, dtype: str, floor: Host | float = 0.0) -> Host:
    """A mask of the columns that vary by no more than their own rounding, or than `floor`."""
    limit = np.maximum(ROUNDING[dtype] * np.abs(mean), floor)
    return np.asarray(np.sqrt(np.maximum(variance, 0)) <= limit)


def cancellation_floor(sample: Host) -> Host:
    """The `floor` for `is_constant`: a bound on columns that are zero but for rounding, else 0.

    Such a column, like a + b - total, is tiny beside the others, and its values have few bits. One
    that is merely in small units has all of them.
    """
    size = np.abs(sample).max(axis=0, initial=0)
    bound = 1e-9 * min(1.0, size.max())
    tiny = (size > 0) & (size < bound)
    tiny[tiny] = np.all(np.frexp(sample[:, tiny])[0] * 2**6 % 1 == 0, axis=0)
    return np.asarray(tiny * bound)


def usual_spread(sample: Host) -> tuple[Host, Host]:
    """Each column's median, and its root mean square distance from it, without extreme rows.

    A row is extreme if, in any column, it is over `EXTREME` times the typical distance from the
    median. If a quarter of the rows or more are, they are all kept.
    """
    columns = np.array(sample.T, "float64", order="C")
    centre = np.sort(columns, axis=1)[:, len(sample) // 2]
    distance = np.abs(columns - centre[:, None])
    # The typical distance is the median of those that are not zero.
    middle = (np.sum(distance == 0, axis=1, keepdims=True) + len(sample) - 1) // 2
    typical = np.take_along_axis(np.sort(distance, axis=1), middle, axis=1)
    extreme = np.any(distance > EXTREME * typical, axis=0)
    usual = distance[:, ~extreme] if extreme.mean() < 0.25 else distance
    peak = np.maximum(usual.max(axis=1, keepdims=True), np.finfo(float).tiny)  # against overflow
    return centre, peak[:, 0] * np.sqrt(np.mean((usual / peak) ** 2, axis=1))


def dominated(variance: Host, spread: Host, ratio: float = EXTREME) -> Host:
    """The indices of the columns whose standard deviation is over `ratio` times `spread`.

    `spread` is their `usual_spread`, so a few extreme rows make up nearly all of their `variance`.
    """
    return np.flatnonzero((spread > 0) & (np.sqrt(np.maximum(variance, 0)) > ratio * spread))


def inverse_spread(variance: Host) -> Host:
    """The factors 1 / sqrt(variance) that standardise columns, with 0 for a constant one."""
    positive = variance > 0
    return np.where(positive, 1 / np.sqrt(np.where(positive, variance, 1)), 0)


def limit_spread(scale: Host) -> Host:
    """Clip the non-zero entries of `scale` to within a factor of 90 of their median.

    The pseudo-inverse picks the shortest weights in the columns' own units. Where those units
    differ by much more than this, rounding in the large columns would swamp the small ones.
    """
    middle, reach = np.median(scale[scale > 0]), EPS["float64"] ** (-1 / 8)
    return np.where(scale > 0, np.clip(scale, middle / reach, middle * reach), 0)


def whitener(covariance: Host, cutoff: float = 0.0) -> Host:
    """A matrix P with P' C P = I for the covariance C, with as many columns as C has rank.

    The rank is judged on the correlations, so the columns' scales do not matter. Eigenvalues below
    `cutoff` times the largest are dropped, as are those that rounding explains.
    """
    scale = inverse_spread(np.diagonal(covariance))
    correlations = scale[:, None] * covariance * scale
    # Sums over many rows carry more rounding than one factorisation does.
    rounding = 16 * rank_cutoff(len(scale))
    large = len(scale) > MANY_LABELS and not cutoff
    if large and (white := _whitener_by_cholesky(correlations, rounding)) is not None:
        return np.asarray(scale[:, None] * white)
    values, vectors = np.linalg.eigh(correlations)
    keep = values > max(cutoff, rounding) * values.max(initial=0)
    return np.asarray(scale[:, None] * vectors[:, keep] / np.sqrt(values[keep]))


def _whitener_by_cholesky(correlations: Host, rounding: float) -> Host | None:
    """A whitener of `correlations` from a pivoted Cholesky factor, or None if the rank is unclear.

    It equals the one from eigenvectors but for a rotation, and is several times faster.
    """
    from scipy.linalg.lapack import dpstrf, dtrtri

    upper, pivots, rank, _ = dpstrf(correlations.T, rounding)
    if not rank or upper[rank - 1, rank - 1] ** 2 < _PLAIN_PIVOT:
        return None
    inverse = np.triu(dtrtri(upper[:rank, :rank])[0])
    null = np.vstack([-inverse @ upper[:rank, rank:], np.eye(len(pivots) - rank)])
    null = np.linalg.qr(null)[0]
    white = null @ (-null[:rank].T @ inverse)  # the shortest has no part in the null space
    white[:rank] += inverse
    return np.asarray(white[np.argsort(pivots)])


def narrowed(a: Host) -> Host:
    """A square matrix b with b b' = a a' if `a` is far wider than it is tall, or else `a`."""
    wide = a.shape[1] > max(2 * len(a), MANY_LABELS)
    return np.asarray(np.linalg.qr(a.T, mode="r")).T if wide else a


def spectral_norm(a: Host) -> float:
    """The largest singular value of `a`, or 0 if it is empty."""
    peak = float(np.abs(a).max(initial=0)) or 1.0  # against overflow
    a = (a if len(a) <= a.shape[1] else a.T) / peak
    return peak * float(np.sqrt(np.linalg.eigvalsh(a @ a.T).max(initial=0)))


def column_space(a: Host, largest: float | None = None) -> Host:
    """An orthonormal basis of the range of `a`, without the directions that rounding explains.

    Singular values are judged against `largest`, which by default is the largest of them.
    """
    vectors, values, _ = np.linalg.svd(narrowed(a), full_matrices=False)
    largest = values.max(initial=0) if largest is None else largest
    return np.asarray(vectors[:, values**2 > rank_cutoff(max(a.shape)) * largest**2])


def leading_signs(a: Host) -> Host:
    """For each column, the sign of the first entry that is within 10% of its largest in size.

    The sign of the largest entry itself could flip with rounding, where two nearly tie.
    """
    strong = np.abs(a) >= 0.9 * np.abs(a).max(axis=0)
    return np.where(a[strong.argmax(axis=0), np.arange(a.shape[1])] < 0, -1, 1)
