"""One cheap pass over X, which sets a kernel's shift, scale and default gamma."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import (
    FLOAT32_ERROR,
    MIXED_ERROR,
    NOT_PSD,
    STANDARDIZED_ROUNDING,
    cancellation_floor,
    inverse_spread,
    is_constant,
    usual_spread,
)
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.sparse import shifted
from .._mapping.kernels import Kernel, ScaledKernel, not_psd
from .._mapping.maps import KernelFeatures
from .._mapping.steps import Steps, learn_steps
from .blocks import rough_mean
from .covariances import constant_rows, too_large
from .partitions import summarize

_STEP_ROWS = 50_000  # the most rows from which the knots of kernel="table" are taken
_SAMPLED_CELLS = 2**15  # a narrow table gets more than the usual rows, so that rare codes show


@dataclass(frozen=True)
class ColumnStatistics:
    """Each column's weighted mean and variance, and the largest distance, `reach`, from that mean.

    `sample` has a few of the rows. `usual` has each column's centre and spread in that sample,
    without its extreme rows.
    """

    mean: Host
    variance: Host
    reach: Host
    sample: Host
    usual: tuple[Host, Host]

    def check_float32(self, scaled: ScaledKernel, mixed: bool = False) -> None:
        """Raise `LostPrecision` if the farthest row is too far out for the kernel in float32.

        The solvers estimate their error from samples, which would miss a few such rows.
        """
        reach = 1 if scaled.kernel._on_steps else self.reach + np.abs(self.mean - scaled.shift)
        far = reach * scaled.multiplier
        limit = scaled.kernel._float32_limit
        if mixed:
            limit *= MIXED_ERROR / FLOAT32_ERROR
        if far @ far > limit:
            raise LostPrecision("some rows lie too far out for this gamma")


@dataclass(frozen=True)
class _PowerSums:
    """For each column, the weighted sums of x - centre and of its square, and its largest size."""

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
    """Take the `_PowerSums` of the rows about a `centre`, and refuse values that overflow them."""
    if data.rows.mostly_zero:
        found = _sparse_powers(centre, data, work)
    else:
        found = _dense_powers(centre, data, work)
    if not np.isfinite(found.sums).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
    return found


def _sparse_powers(centre: Host, data: Dataset, work: Workspace) -> _PowerSums:
    """Take the `_PowerSums` of sparse rows, about a `centre` that is 0 in most columns."""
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
    """Take the `_PowerSums` of dense rows about a `centre`, on the device."""
    rows = data.rows
    ops = work.ops.for_matrices
    xp = ops.xp
    origin = ops.from_host(centre)
    first = second = 0.0
    reach = xp.zeros_like(origin)
    for span in row_blocks(len(rows), work.block_rows(rows.width)):
        weighted = block = rows.block(span, ops, "float64") - origin
        if data.weights is not None:
            weighted = block * ops.from_host(data.weights[span, None])
        first = first + ops.column_sums(weighted)
        second = second + ops.column_sums(weighted * block)
        reach = xp.maximum(reach, xp.max(xp.abs(block), axis=0))
    return _PowerSums(*ops.all_to_host([xp.stack([first, second]), reach]))


def column_statistics(data: Dataset, work: Workspace, with_sample: bool = True) -> ColumnStatistics:
    """Compute the statistics of the columns in one pass, and refuse rows that are all equal.

    A sample of sparse rows is dense, so it is left empty unless `with_sample` asks for it.
    """
    rows = data.rows
    positions = data.sample(work)
    if rows.mostly_zero:
        few = shifted(rows.sparse_block(positions), np.zeros(rows.width)).tocsc()
        full = np.diff(few.indptr) > len(positions) / 2
        centre = np.zeros(rows.width)
        centre[full] = rough_mean(few[:, full].toarray())
        sample = rows.host(positions if with_sample else positions[:0])
    else:
        sample = rows.host(positions)
        centre = rough_mean(sample)
    centre = np.nan_to_num(centre, posinf=0, neginf=0)
    powers = summarize(Dataset(rows, weights=data.weights), work, partial(_sum_powers, centre))
    first, second = powers.sums / len(rows)
    mean = centre + first
    variance = second - first**2
    variance = np.where(
        is_constant(variance, mean, rows.precision, cancellation_floor(sample)), 0, variance
    )
    if not variance.any():
        raise constant_rows(rows.name)
    usual = _sparse_spread(few, variance) if rows.mostly_zero else usual_spread(sample)
    return ColumnStatistics(mean, variance, powers.reach + np.abs(first), sample, usual)


def sampled_statistics(data: Dataset, work: Workspace) -> ColumnStatistics | None:
    """Estimate the columns' statistics from a sample, for a fit that has no pass to spare.

    The result is None for sparse rows, and for a sample that is not finite, which the fit will
    refuse.
    """
    rows = data.rows
    if rows.is_sparse:
        return None
    count = max(len(data.sample(work)), min(_SAMPLED_CELLS, work.memory // 256) // rows.width)
    sample = rows.host(np.sort(data.draw(count, 0))).astype("float64")
    mean = rough_mean(sample)
    variance = np.mean((sample - mean) ** 2, axis=0)
    reach = np.abs(sample - mean).max(axis=0)
    if not np.isfinite(variance).all():
        return None
    variance[is_constant(variance, mean, rows.precision, cancellation_floor(sample))] = 0
    return ColumnStatistics(mean, variance, reach, sample, usual_spread(sample))


def _sparse_spread(sample: Any, variance: Host) -> tuple[Host, Host]:
    """Return the `usual_spread` of a CSC matrix, or 0 for a column that no row dominates."""
    counts = np.diff(sample.indptr)
    least = np.full(len(variance), np.inf)
    np.minimum.at(least, np.repeat(np.arange(len(counts)), counts), np.abs(sample.data))
    suspect = (counts > sample.shape[0] / 2) | (np.sqrt(variance) > 100 * least)
    centre, spread = np.zeros((2, len(variance)))
    if suspect.any():
        centre[suspect], spread[suspect] = usual_spread(sample[:, suspect].toarray())
    return centre, spread


def column_steps(data: Dataset, columns: ColumnStatistics, seed: int, work: Workspace) -> Steps:
    """Learn the steps of kernel="table" from a random sample of the rows."""
    rows = data.rows
    count = min(_STEP_ROWS, max(len(columns.sample), work.memory // (128 * rows.width)))
    sample = rows.host(np.sort(data.draw(count, seed)))
    steps = learn_steps(np.where(columns.variance > 0, sample, 0))
    if not steps.variance:
        raise constant_rows(rows.name)
    return steps


def scale_kernel(
    kernel: Kernel, columns: ColumnStatistics, rows: Rows, standardize: bool
) -> ScaledKernel:
    """Put `kernel` on the centred, and perhaps standardised, columns, with a default gamma."""
    scale = np.ones_like(columns.mean)
    shift = columns.mean
    numeric = ~rows.layout.indicators  # scaling would let one rare category dominate
    if standardize:
        constant = is_constant(columns.variance, STANDARDIZED_ROUNDING * shift, rows.precision)
        scale = np.where(numeric, inverse_spread(columns.variance) * ~constant, 1)
        if not (scale * columns.variance).any():
            raise constant_rows(rows.name)
    if not kernel._shift_invariant:
        shift = np.where(numeric & standardize, shift, 0)
    shift = shift.astype(rows.precision).astype("float64")
    if kernel._needs_gamma:
        mean, sample = ((values - shift) * scale for values in (columns.mean, columns.sample))
        kernel = kernel._with_gamma(
            kernel._default_gamma(mean, columns.variance * scale**2, sample)
        )
    return ScaledKernel(kernel, shift, scale)


def kernel_variance(scaled: ScaledKernel, sample: Host, work: Workspace) -> float:
    """Return the total variance of the kernel's features on a `sample`.

    It also refuses a kernel that is not finite there, and a user's kernel that is not symmetric and
    positive semi-definite.
    """
    ops = scaled.kernel._adapter_for_matrices(work.ops)
    K = ops.to_host(KernelFeatures(scaled, sample).matrix(ops))
    if not np.isfinite(K).all():
        raise InvalidValueError(
            "kernel gives NaN or infinity on rows of X. Rescale X, or lower gamma."
        )
    if not scaled.kernel._is_built_in:
        values = np.linalg.eigvalsh(K)
        # The function may well compute in float32, whatever it is given.
        tolerance = NOT_PSD["float32"] * np.abs(values).max()
        if np.abs(K - K.T).max() > NOT_PSD["float32"] * np.abs(K).max():
            raise not_psd("kernel(A, A) is not symmetric")
        if values[0] < -tolerance:
            raise not_psd(f"its eigenvalues on X run from {values[0]:.3g} to {values[-1]:.3g}")
    return float(np.diagonal(K).mean() - K.mean()) or float(np.diagonal(K).mean()) or 1.0
