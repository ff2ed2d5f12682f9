"""One cheap pass over X, which sets a kernel's shift, scale and default gamma."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._errors import LostPrecision, warn
from .._input.columns import listing
from .._input.dataset import Dataset
from .._input.rows import Rows
from .._input.sparse import shifted
from .._kernels import Kernel, ScaledKernel, not_psd
from .._maps import KernelFeatures
from .._precision import (
    FLOAT32_ERROR,
    MIXED_ERROR,
    NOT_PSD,
    STANDARDIZED_ROUNDING,
    cancellation_floor,
    dominated,
    inverse_spread,
    is_constant,
    usual_spread,
)
from .._workspace import Workspace, row_blocks
from .blocks import rough_mean
from .covariances import constant_rows, too_large
from .partitions import summarize

_TABLE_COLUMNS = 100  # beyond which X may be an embedding, where dead columns are usual


@dataclass(frozen=True)
class ColumnStatistics:
    """Each column's weighted mean and variance, and the largest distance, `reach`, from that mean.

    `sample` has a few of the rows.
    """

    mean: Host
    variance: Host
    reach: Host
    sample: Host

    def check_float32(self, scaled: ScaledKernel, mixed: bool = False) -> None:
        """Estimates of error come from samples, so they miss a few rows that lie far out."""
        far = (self.reach + np.abs(self.mean - scaled.shift)) * scaled.multiplier
        if far @ far > scaled.kernel._float32_limit * (MIXED_ERROR / FLOAT32_ERROR if mixed else 1):
            raise LostPrecision("some rows lie too far out for this gamma")


@dataclass(frozen=True)
class _PowerSums:
    """The weighted sums of (x - centre) and of its square, and its largest size."""

    sums: Host
    reach: Host

    def __add__(self, other: "_PowerSums") -> "_PowerSums":
        return _PowerSums(self.sums + other.sums, np.maximum(self.reach, other.reach))

    def on(self, ops: Adapter) -> "_PowerSums":
        return self

    @property
    def nbytes(self) -> int:
        return self.sums.nbytes


def _sum_powers(centre: Host, data: Dataset, work: Workspace) -> _PowerSums:
    found = (_sparse_powers if data.rows.mostly_zero else _dense_powers)(centre, data, work)
    if not np.isfinite(found.sums).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
    return found


def _sparse_powers(centre: Host, data: Dataset, work: Workspace) -> _PowerSums:
    """`centre` is 0 in most columns."""
    found = _PowerSums(np.zeros((2, len(centre))), np.zeros(len(centre)))
    entries = 1 + data.rows.entry_count // len(data)
    for span in row_blocks(len(data), max(1, work.memory // (512 * entries))):
        block = shifted(data.rows.sparse_block(span), centre)
        weights = np.ones(block.shape[0]) if data.weights is None else data.weights[span]
        reach = np.zeros(len(centre))
        np.maximum.at(reach, block.indices, np.abs(block.data))
        found += _PowerSums(np.array([weights @ block, weights @ block.power(2)]), reach)
    return found


def _dense_powers(centre: Host, data: Dataset, work: Workspace) -> _PowerSums:
    ops, xp, rows = work.ops, work.ops.xp, data.rows
    origin, first, second = ops.from_host(centre), 0.0, 0.0
    reach = xp.zeros_like(origin)
    for span in row_blocks(len(rows), work.in_float64().block_rows(rows.width)):
        weighted = block = rows.block(span, ops, "float64") - origin
        if data.weights is not None:
            weighted = block * ops.from_host(data.weights[span, None])
        first, second = first + xp.sum(weighted, axis=0), second + xp.sum(weighted * block, axis=0)
        reach = xp.maximum(reach, xp.max(xp.abs(block), axis=0))
    return _PowerSums(ops.to_host(xp.stack([first, second])), ops.to_host(reach))


def column_statistics(data: Dataset, work: Workspace, with_sample: bool = True) -> ColumnStatistics:
    """Unless they are needed `with_sample`, sparse rows give none, which would be dense."""
    rows, positions = data.rows, data.sample(work)
    if rows.mostly_zero:
        few = shifted(rows.sparse_block(positions), np.zeros(rows.width)).tocsc()
        full = np.diff(few.indptr) > len(positions) / 2
        centre = np.zeros(rows.width)
        centre[full] = rough_mean(few[:, full].toarray())
        sample = rows.host(positions[: None if with_sample else 0])
    else:
        sample = rows.host(positions)
        centre = rough_mean(sample)
    centre = np.nan_to_num(centre, posinf=0, neginf=0)
    powers = summarize(Dataset(rows, weights=data.weights), work, partial(_sum_powers, centre))
    first, second = powers.sums / len(rows)
    mean, variance = centre + first, second - first**2
    variance = np.where(
        is_constant(variance, mean, rows.precision, cancellation_floor(sample)), 0, variance
    )
    if not variance.any():
        raise constant_rows(rows.name)
    usual = _sparse_spread(few, variance) if rows.mostly_zero else usual_spread(sample)
    warn_of_extremes(rows, variance, *usual)
    return ColumnStatistics(mean, variance, powers.reach + np.abs(first), sample)


def _sparse_spread(sample: Any, variance: Host) -> tuple[Host, Host]:
    """`usual_spread` of a CSC matrix, but 0 in the columns that surely are not dominated."""
    counts, least = np.diff(sample.indptr), np.full(len(variance), np.inf)
    np.minimum.at(least, np.repeat(np.arange(len(counts)), counts), np.abs(sample.data))
    suspect = (counts > sample.shape[0] / 2) | (np.sqrt(variance) > 100 * least)
    centre, spread = np.zeros((2, len(variance)))
    if suspect.any():
        centre[suspect], spread[suspect] = usual_spread(sample[:, suspect].toarray())
    return centre, spread


def warn_of_extremes(rows: Rows, variance: Host, centre: Host, spread: Host) -> None:
    """Name the farthest value, if a few rows dominate columns of this usual centre and spread."""
    if not len(columns := dominated(variance, spread)):
        return
    j, found = columns[variance[columns].argmax()], []
    for span in row_blocks(len(rows), max(1, 2**16 // rows.width)):
        values = rows.host(span)[:, j]
        row = int(np.abs(values - centre[j]).argmax())
        found.append((abs(values[row] - centre[j]), -span.start - row, values[row]))
    _, row, value = max(found)
    if abs(value) <= 1:  # a probability that is rarely large, rather than a code or a slip
        return
    warn(
        f"A few extreme values make up nearly all the variance of {len(columns)} columns of"
        f" {rows.name}, and so decide the result: {rows.layout.names[j]!r} is {value:.10g} at row"
        f" {rows.position(-row)}, where most rows are near {centre[j]:.3g}. If that is a code for"
        " a missing value, drop such rows or fill them in."
    )


def scale_kernel(
    kernel: Kernel, columns: ColumnStatistics, rows: Rows, standardize: bool
) -> ScaledKernel:
    """`kernel` on the centred, and perhaps standardised, columns, with a default for its gamma."""
    scale, shift = np.ones_like(columns.mean), columns.mean
    numeric = ~rows.layout.indicators  # scaling would let one rare category dominate
    if standardize:
        constant = is_constant(columns.variance, STANDARDIZED_ROUNDING * shift, rows.precision)
        scale = np.where(numeric, inverse_spread(columns.variance) * ~constant, 1)
        if not (scale * columns.variance).any():
            raise constant_rows(rows.name)
    if not kernel._shift_invariant:
        shift = np.where(numeric & standardize, shift, 0)
    shift = shift.astype(rows.precision).astype("float64")
    if kernel._on_distances and not standardize:
        _warn_of_unequal_scales(columns, rows)
    if kernel._needs_gamma:
        mean, sample = ((values - shift) * scale for values in (columns.mean, columns.sample))
        kernel = kernel._with_gamma(
            kernel._default_gamma(mean, columns.variance * scale**2, sample)
        )
    return ScaledKernel(kernel, shift, scale)


def _warn_of_unequal_scales(columns: ColumnStatistics, rows: Rows) -> None:
    order = np.argsort(-columns.variance)
    seen = 1 + np.searchsorted(np.cumsum(columns.variance[order]), 0.95 * columns.variance.sum())
    varying = np.count_nonzero(columns.variance)
    # Ranges, because a rare indicator has a small variance but is on the scale of a common one.
    ranges = np.ptp(columns.sample, axis=0)
    if not ranges.any():
        return
    usual = np.quantile(ranges[ranges > 0], 0.5, method="lower")
    tiny = np.flatnonzero((columns.variance > 0) & (columns.reach < usual / 1000))
    names, name = rows.layout.names, rows.name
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


def kernel_variance(scaled: ScaledKernel, sample: Host, work: Workspace) -> float:
    """The total variance of the kernel's features. Also checks a kernel that the user wrote."""
    K = work.ops.to_host(KernelFeatures(scaled, sample).matrix(work.ops))
    if not np.isfinite(K).all():
        raise ValueError("kernel gives NaN or infinity on rows of X. Rescale X, or lower gamma.")
    if not scaled.kernel._is_built_in:
        values = np.linalg.eigvalsh(K)
        # The function may well compute in float32, whatever it is given.
        tolerance = NOT_PSD["float32"] * np.abs(values).max()
        if np.abs(K - K.T).max() > NOT_PSD["float32"] * np.abs(K).max():
            raise not_psd("kernel(A, A) is not symmetric")
        if values[0] < -tolerance:
            raise not_psd(f"its eigenvalues on X run from {values[0]:.3g} to {values[-1]:.3g}")
    return float(np.diagonal(K).mean() - K.mean()) or float(np.diagonal(K).mean()) or 1.0
