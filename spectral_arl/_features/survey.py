"""One cheap pass over X, which sets a kernel's shift, scale and default width."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._errors import LostPrecision, warn
from .._input.columns import listing
from .._input.dataset import Dataset
from .._precision import FLOAT32_REACH, NOT_PSD, inverse_spread, is_constant
from .._workspace import Workspace, row_blocks
from .bases import Space
from .kernels import RBF, Custom, Kernel, Laplacian, Polynomial, Scaled
from .partitions import summarize

_SAMPLE = 256
_TABLE_COLUMNS = 100  # beyond which X may be an embedding, where dead columns are usual


@dataclass(frozen=True)
class Survey:
    """Each column's weighted mean and variance, its `reach` from the mean, and a `sample`."""

    mean: Host
    variance: Host
    reach: Host
    sample: Host

    def check_float32(self, space: Space) -> None:
        """Estimates of error come from samples, so they miss a few rows that lie far out."""
        far = (self.reach + np.abs(self.mean - space.shift)) * space.scale * space.kernel._unit()
        if isinstance(space.kernel, RBF | Polynomial) and far @ far > FLOAT32_REACH:
            raise LostPrecision("some rows lie too far out for this gamma")


def sample_rows(data: Dataset, seed: int = 0) -> Host:
    """The positions of a few rows, in order."""
    return np.sort(data.draw(_SAMPLE, seed))


def rough_mean(sample: Host) -> Host:
    """The mean of a few rows, in their type, and exact for a constant column."""
    with np.errstate(all="ignore"):
        mean = sample[0] + np.mean(sample - sample[0], axis=0, dtype="float64")
    return np.asarray(mean.astype(sample.dtype), dtype="float64")


@dataclass(frozen=True)
class _Powers:
    """The weighted sums of (x - centre) and of its square, and its largest size."""

    sums: Host
    reach: Host

    def __add__(self, other: "_Powers") -> "_Powers":
        return _Powers(self.sums + other.sums, np.maximum(self.reach, other.reach))

    def on(self, ops: Adapter) -> "_Powers":
        return self


def _sum_powers(centre: Host, data: Dataset, work: Workspace) -> _Powers:
    ops, xp, rows = work.ops, work.ops.xp, data.rows
    origin, first, second = ops.from_host(centre), 0.0, 0.0
    reach = xp.zeros_like(origin)
    for span in row_blocks(len(rows), work.in_float64().block_rows(rows.width)):
        weighted = block = rows.block(span, ops, "float64") - origin
        if data.weights is not None:
            weighted = block * ops.from_host(data.weights[span, None])
        first, second = first + xp.sum(weighted, axis=0), second + xp.sum(weighted * block, axis=0)
        reach = xp.maximum(reach, xp.max(xp.abs(block), axis=0))
    sums = ops.to_host(xp.stack([first, second]))
    if not np.isfinite(sums).all():
        rows.check_finite()
        raise too_large(rows.name)
    return _Powers(sums, ops.to_host(reach))


def survey_rows(data: Dataset, work: Workspace) -> Survey:
    rows = data.rows
    sample = rows.host(sample_rows(data))
    centre = np.nan_to_num(rough_mean(sample), posinf=0, neginf=0)
    powers = summarize(Dataset(rows, weights=data.weights), work, partial(_sum_powers, centre))
    first, second = powers.sums / len(rows)
    mean, variance = centre + first, second - first**2
    variance = np.where(is_constant(variance, mean, rows.precision), 0, variance)
    if not variance.any():
        raise constant_rows(rows.name)
    return Survey(mean, variance, powers.reach + np.abs(first), sample)


def too_large(name: str) -> ValueError:
    return ValueError(f"{name} holds values whose squares overflow float64. Rescale it.")


def constant_rows(name: str) -> ValueError:
    return ValueError(
        f"{name} is constant: all its rows are the same, to the precision of its type."
        f" Give rows on which {name} varies."
    )


def make_space(kernel: Kernel, survey: Survey, data: Dataset, standardize: bool) -> Space:
    """`kernel` on the surveyed rows, with its default gamma if it has none."""
    scale, shift = np.ones_like(survey.mean), survey.mean
    numeric = ~data.rows.layout.indicators  # scaling would let one rare category dominate
    if standardize:
        scale = np.where(numeric, inverse_spread(survey.variance), 1)
    if not kernel._centred:
        shift = np.where(numeric & standardize, shift, 0)
    shift = shift.astype(data.rows.precision).astype("float64")
    if isinstance(kernel, RBF | Laplacian) and not standardize:
        _warn_of_unequal_scales(survey, data)
    if isinstance(kernel, Scaled) and kernel.gamma is None:
        kernel = replace(kernel, gamma=1 / _typical_size(kernel, survey, shift, scale))
    return Space(kernel, shift, scale)


def _typical_size(kernel: Scaled, survey: Survey, shift: Host, scale: Host) -> float:
    """The mean, over rows or pairs of rows, of the quantity that gamma multiplies."""
    if isinstance(kernel, RBF):
        return float(2 * survey.variance @ scale**2)
    if isinstance(kernel, Laplacian):
        count = len(survey.sample)
        below = np.arange(1, count)  # the k-th gap of a sorted column lies between k (n - k) pairs
        gaps = np.diff(np.sort(survey.sample, axis=0).astype("float64"), axis=0)
        distance = 2 * (below * (count - below)) @ gaps @ scale / count**2
        return float(distance or np.sqrt(survey.variance) @ scale)
    return float((survey.variance + (survey.mean - shift) ** 2) @ scale**2)


def _warn_of_unequal_scales(survey: Survey, data: Dataset) -> None:
    order = np.argsort(-survey.variance)
    seen = 1 + np.searchsorted(np.cumsum(survey.variance[order]), 0.95 * survey.variance.sum())
    varying = np.count_nonzero(survey.variance)
    # Ranges, because a rare indicator has a small variance but is on the scale of a common one.
    ranges = np.ptp(survey.sample, axis=0)
    if not ranges.any():
        return
    usual = np.quantile(ranges[ranges > 0], 0.5, method="lower")
    tiny = np.flatnonzero((survey.variance > 0) & (survey.reach < usual / 1000))
    names, name = data.rows.layout.names, data.rows.name
    if 2 * seen <= varying and ranges.max() > 10 * usual:
        effect = f"sees only {seen} of {varying} ({listing(names[j] for j in order[:seen])})"
    elif len(tiny) and varying <= _TABLE_COLUMNS:
        effect = f"does not see {listing(names[j] for j in tiny)}"
    else:
        return
    warn(
        f"The columns of {name} differ so much in scale that the kernel {effect}. Pass"
        f" standardize=True, or rescale {name}."
    )


def kernel_variance(space: Space, sample: Host, work: Workspace) -> float:
    """The total variance of the kernel's features. Also checks a kernel that the user wrote."""
    K = work.ops.to_host(space.matrix(sample, work.ops))
    if not np.isfinite(K).all():
        raise ValueError("kernel gives NaN or infinity on rows of X. Rescale X, or lower gamma.")
    if isinstance(space.kernel, Custom):
        values = np.linalg.eigvalsh(K)
        # The function may well compute in float32, whatever it is given.
        tolerance = NOT_PSD["float32"] * np.abs(values).max()
        if np.abs(K - K.T).max() > NOT_PSD["float32"] * np.abs(K).max():
            raise not_psd("kernel(A, A) is not symmetric")
        if values[0] < -tolerance:
            raise not_psd(f"its eigenvalues on X run from {values[0]:.3g} to {values[-1]:.3g}")
    return float(np.diagonal(K).mean() - K.mean()) or float(np.diagonal(K).mean()) or 1.0


def not_psd(evidence: str) -> ValueError:
    return ValueError(
        f"kernel is not positive semi-definite: {evidence}. A kernel must be an inner product of"
        ' features: a similarity, not a distance. Try kernel="rbf".'
    )
