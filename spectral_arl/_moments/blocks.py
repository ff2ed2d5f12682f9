"""Where the loop over rows gets its blocks of features and labels, and in what order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._data.dataset import Dataset
from .._data.rows import Rows
from .._errors import LostPrecision
from .._maps import CentredColumns, Map
from .._precision import FLOAT32_RANGE
from .._projection import RowReader
from .._workspace import Workspace, row_blocks
from .sums import Entries, moved

Positions = slice | Host

_NEAR_ORIGIN = 0.5  # standard deviations, within which a mean costs the squares no digit
_LARGEST_REUSED = 31 * 2**20  # bytes of a block that the allocator does not map afresh
_MANY_CLASSES = 32  # label columns that a row has no entry in, above which none are filled in


@dataclass(frozen=True)
class Features:
    """map(x), or map(x) L^-T with a lower triangular `factor` L, evaluated in `dtype`."""

    map: Map
    factor: Array = None
    dtype: str = "float64"

    def on(self, ops: Adapter) -> Self:
        return replace(self, factor=moved(self.factor, ops))


@dataclass(frozen=True)
class Blocks:
    """A source of blocks, and a `centre` near their mean, without which squares would cancel.

    `read` takes the rows of X or of the second view, and the positions of a block in them.
    `footprint` counts the numbers that a row takes. `length` asks for blocks longer than usual.
    """

    read: Callable[[Rows, Positions], Any]
    centre: Host
    footprint: int
    length: int = 0
    is_sparse: bool = False


def feature_blocks(
    features: Features, rows: Rows, sample: Host, work: Workspace, may_be_sparse: bool
) -> Blocks:
    ops, basis, dtype = work.ops, features.map, features.dtype
    input_dtype = max(dtype, rows.precision)
    if isinstance(basis, CentredColumns) and not basis.shift.any():  # X itself, which needs no copy
        values = rows.host(sample)
        centre = rough_mean(values)
        if may_be_sparse and rows.mostly_zero:
            centre *= np.count_nonzero(values, axis=0) > len(values) / 2
            entries = 4 * (1 + rows.entry_count // len(rows))
            return Blocks(lambda X, at: X.sparse_block(at), centre, entries, 2**18, is_sparse=True)
        _check_range(values, rows.name, dtype)
        if np.all(np.abs(centre) <= _NEAR_ORIGIN * values.std(axis=0)):
            centre = np.zeros(rows.width)
        # Each block also costs a pass over the sums. A slice of X costs nothing to make.
        copied = centre.any() or rows.dtype != dtype
        length = min(2**13, 2 * rows.width if copied else len(rows))
        return Blocks(lambda X, at: X.block(at, ops, input_dtype), centre, rows.width, length)

    reader = RowReader.of(basis, rows, ops, dtype, input_dtype)
    factor = None if features.factor is None else ops.astype(moved(features.factor, ops), dtype)

    def evaluate(X: Rows, at: Positions) -> Array:
        block = reader.read(X, at)
        return block if factor is None else ops.solve_triangular(factor, block.T, consume=True).T

    few = sample[:: -(-len(sample) // work.block_rows(reader.footprint, dtype))]
    centre = rough_mean(ops.to_host(evaluate(rows, few)))
    length = min(2**13, _LARGEST_REUSED // (np.dtype(dtype).itemsize * reader.footprint))
    return Blocks(evaluate, centre, reader.footprint, length)


def label_blocks(data: Dataset, sample: Host, work: Workspace, dtype: str) -> Blocks:
    """Its `read` ignores the rows, and takes positions in `data`."""
    values, width = data.label_block(sample), data.label_width
    _check_range(values, "Y or S", dtype)
    centre, count = rough_mean(values), sum(labels.entry_count for labels in data.labels)
    if width - count <= max(_MANY_CLASSES, 4 * count):
        return Blocks(lambda _, at: data.placed_labels(at, work.ops), centre, width)
    numbers = [a.classes is None and y.strata is None for y in data.labels for a in y.attributes]
    centre *= np.repeat(numbers, data.target.widths + data.sensitive.widths)
    footprint = 2 * count if work.ops.name == "numpy" else width
    return Blocks(lambda _, at: Entries(*data.label_entries(at), width), centre, footprint)


def _check_range(sample: Host, name: str, dtype: str) -> None:
    spread = np.ptp(sample, axis=0)
    low, high = FLOAT32_RANGE
    if dtype == "float32" and np.any((spread > 0) & ((spread < low) | (spread > high))):
        raise LostPrecision(f"{name} has columns of an extreme scale")


@dataclass(frozen=True)
class Step:
    """Some `rows` of one `fold`, which all lie in the span `window` if that is to be uploaded."""

    fold: int
    rows: Positions
    window: slice | None = None


def plan_steps(
    data: Dataset, members: list[Host] | None, length: int, work: Workspace
) -> list[Step]:
    """Blocks of at most `length` rows, from all the rows or from the `members` of each fold.

    Gathering a fold's rows on the host takes longer than a GPU's arithmetic on them. So where most
    rows are needed, they are sent a window at a time, as they lie, and gathered there.
    """
    if members is None:
        return [Step(0, span) for span in _spans(len(data), length)]
    size = sum(view.device_bytes(work) for view in data.views)
    if size == math.inf or 2 * sum(map(len, members)) < len(data):
        return [
            Step(k, at[span]) for k, at in enumerate(members) for span in _spans(len(at), length)
        ]
    most = min(length * len(members), int(len(data) * work.memory / (16 * size)))
    return [
        Step(k, inside[span], window)
        for window in _spans(len(data), max(1, most))
        for k, at in enumerate(members)
        for inside in [at[slice(*np.searchsorted(at, [window.start, window.stop]))]]
        for span in _spans(len(inside), length + length // 16 * (not work.ops.fixed_shapes))
    ]


def _spans(count: int, length: int) -> Iterator[slice]:
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def block_length(rows: int, x: Blocks, t: Blocks, work: Workspace, dtype: str) -> int:
    affordable = work.memory // (128 * (x.footprint + 2 * t.footprint))
    most = max(work.block_rows(x.footprint + 2 * t.footprint, dtype), min(x.length, affordable))
    length = next(row_blocks(rows, most)).stop
    if work.ops.fixed_shapes:  # one of a few lengths, to which each fold's last block is padded
        length += -length % 2 ** max(6, length.bit_length() - 5)
    return int(length)


def padded(rows: Positions, weights: Host | None, length: int) -> tuple[Positions, Host | None]:
    """Repeat rows, with no weight, up to `length`."""
    positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    padding = (0, length - len(positions))
    if not padding[1]:
        return rows, weights
    weights = np.ones(len(positions)) if weights is None else weights
    return np.pad(positions, padding, mode="edge"), np.pad(weights, padding)


def rough_mean(sample: Host) -> Host:
    """The mean of a few rows, in their type, and exact for a constant column."""
    with np.errstate(all="ignore"):
        mean = sample[0] + np.mean(sample - sample[0], axis=0, dtype="float64")
    return np.asarray(mean.astype(sample.dtype), dtype="float64")
