"""Where the loop over rows gets its blocks of features and labels, and in what order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import LostPrecision
from .._core.precision import FLOAT32_RANGE
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._mapping.maps import CentredColumns, Map
from .._mapping.projection import RowReader
from .sums import Entries, moved

Positions = slice | Host

# A mean within this many standard deviations of 0 costs the sums of squares no digit, and so need
# not be subtracted.
_NEAR_ORIGIN = 0.5
_LARGEST_REUSED = 31 * 2**20  # the bytes of the largest block that the allocator reuses
# Labels are kept sparse only if each row has more than this many columns with no entry.
_MANY_CLASSES = 32


@dataclass(frozen=True)
class Features:
    """The features of a row x: map(x), or map(x) L^-T if there is a lower triangular `factor` L.

    They are evaluated in `dtype`.
    """

    map: Map
    factor: Array = None
    dtype: str = "float64"

    def on(self, ops: Adapter) -> Self:
        """These features, with their factor on the device of `ops`."""
        return replace(self, factor=moved(self.factor, ops))


@dataclass(frozen=True)
class BlockSource:
    """A reader of blocks of features or labels, with what is needed to centre and size them.

    `read` takes the rows of X or of the second view, and the positions of a block in them. `centre`
    is near the blocks' mean, and is subtracted so that their squares do not cancel. `footprint`
    counts the numbers that one row takes in memory. `length` is a number of rows for each block
    that is preferred to the usual one, if it is larger and memory allows.
    """

    read: Callable[[Rows, Positions], Any]
    centre: Host
    footprint: int
    length: int = 0
    is_sparse: bool = False


def feature_blocks(
    features: Features, rows: Rows, sample: Host, work: Workspace, may_be_sparse: bool
) -> BlockSource:
    """The source of blocks of the `features` of `rows`, centred by the rows at `sample`."""
    if isinstance(features.map, CentredColumns) and not features.map.shift.any():
        return _column_blocks(rows, sample, work.ops, features.dtype, may_be_sparse)
    return _mapped_blocks(features, rows, sample, work)


def _column_blocks(
    rows: Rows, sample: Host, ops: Adapter, dtype: str, may_be_sparse: bool
) -> BlockSource:
    """The source of blocks whose features are the columns of X themselves, which need no copy."""
    input_dtype = max(dtype, rows.precision)
    values = rows.host(sample)
    centre = rough_mean(values)
    if may_be_sparse and rows.mostly_zero:
        # Only columns that are mostly filled are centred, so that the blocks stay sparse.
        centre *= np.count_nonzero(values, axis=0) > len(values) / 2
        entries = 4 * (1 + rows.entry_count // len(rows))
        return BlockSource(lambda X, at: X.sparse_block(at), centre, entries, 2**18, is_sparse=True)
    _check_range(values, rows.name, dtype)
    if np.all(np.abs(centre) <= _NEAR_ORIGIN * values.std(axis=0)):
        centre = np.zeros(rows.width)
    # Each block also costs a pass over the sums. A slice of X costs nothing to make.
    copied = centre.any() or rows.dtype != dtype
    length = min(2**13, 2 * rows.width if copied else len(rows))
    return BlockSource(lambda X, at: X.block(at, ops, input_dtype), centre, rows.width, length)


def _mapped_blocks(features: Features, rows: Rows, sample: Host, work: Workspace) -> BlockSource:
    """The source of blocks whose features are computed from the rows by a map."""
    ops = work.ops
    dtype = features.dtype
    reader = RowReader.of(features.map, rows, ops, dtype, max(dtype, rows.precision))
    factor = None if features.factor is None else ops.astype(moved(features.factor, ops), dtype)

    def evaluate(X: Rows, at: Positions) -> Array:
        block = reader.read(X, at)
        return block if factor is None else ops.solve_triangular(factor, block.T, consume=True).T

    stride = -(-len(sample) // work.block_rows(reader.footprint, dtype))  # leaves one block
    centre = rough_mean(ops.to_host(evaluate(rows, sample[::stride])))
    length = min(2**13, _LARGEST_REUSED // (np.dtype(dtype).itemsize * reader.footprint))
    return BlockSource(evaluate, centre, reader.footprint, length)


def label_blocks(data: Dataset, sample: Host, work: Workspace, dtype: str) -> BlockSource:
    """The source of blocks of the labels [Y S]: dense, or as `Entries` if classes are many.

    Its `read` ignores the rows that it is passed, and takes positions in `data`.
    """
    values = data.label_block(sample)
    width = data.label_width
    _check_range(values, "Y or S", dtype)
    centre = rough_mean(values)
    count = sum(labels.entry_count for labels in data.labels)
    if width - count <= max(_MANY_CLASSES, 4 * count):
        return BlockSource(lambda _, at: data.placed_labels(at, work.ops), centre, width)
    # Only columns in which every row has an entry are centred, so that the blocks stay sparse.
    numbers = [a.classes is None and y.strata is None for y in data.labels for a in y.attributes]
    centre *= np.repeat(numbers, data.target.widths + data.sensitive.widths)
    footprint = 2 * count if work.ops.name == "numpy" else width
    return BlockSource(lambda _, at: Entries(*data.label_entries(at), width), centre, footprint)


def _check_range(sample: Host, name: str, dtype: str) -> None:
    """Raise `LostPrecision` if `dtype` is float32 and a column's spread is too extreme for it."""
    spread = np.ptp(sample, axis=0)
    low, high = FLOAT32_RANGE
    if dtype == "float32" and np.any((spread > 0) & ((spread < low) | (spread > high))):
        raise LostPrecision(f"{name} has columns of an extreme scale")


@dataclass(frozen=True)
class PlannedBlock:
    """The positions, `rows`, of one block, all of which are in one `fold`.

    If there is a `window`, it is a span that holds these rows, and is uploaded to the GPU whole.
    """

    fold: int
    rows: Positions
    window: slice | None = None


def plan_blocks(
    data: Dataset, members: list[Host] | None, length: int, work: Workspace
) -> list[PlannedBlock]:
    """Divide all the rows, or the `members` of each fold, into blocks of about `length` rows.

    Gathering a fold's rows on the host takes longer than a GPU's arithmetic on them. So where most
    rows are needed, they are sent a window at a time, as they lie, and gathered there.
    """
    if members is None:
        return [PlannedBlock(0, span) for span in _spans(len(data), length)]
    size = sum(view.device_bytes(work) for view in data.views)  # infinite if no upload would help
    if size == math.inf or 2 * sum(map(len, members)) < len(data):
        return [
            PlannedBlock(fold, rows[span])
            for fold, rows in enumerate(members)
            for span in _spans(len(rows), length)
        ]
    window_length = min(length * len(members), int(len(data) * work.memory / (16 * size)))
    # A fold may have a little more than its share of a window, which is not worth a second block.
    longest = length if work.ops.fixed_shapes else length + length // 16
    plan = []
    for window in _spans(len(data), max(1, window_length)):
        for fold, rows in enumerate(members):
            first, end = np.searchsorted(rows, [window.start, window.stop])
            inside = rows[first:end]
            plan += [PlannedBlock(fold, inside[s], window) for s in _spans(len(inside), longest)]
    return plan


def _spans(count: int, length: int) -> Iterator[slice]:
    """Consecutive slices of at most `length` that cover `count` positions."""
    return (slice(start, min(start + length, count)) for start in range(0, count, length))


def block_length(rows: int, x: BlockSource, t: BlockSource, work: Workspace, dtype: str) -> int:
    """The number of rows in each block, for folds of up to so many `rows`, within the memory."""
    affordable = work.memory // (128 * (x.footprint + 2 * t.footprint))
    most = max(work.block_rows(x.footprint + 2 * t.footprint, dtype), min(x.length, affordable))
    length = next(row_blocks(rows, most)).stop
    if work.ops.fixed_shapes:  # one of a few lengths, to which each fold's last block is padded
        length += -length % 2 ** max(6, length.bit_length() - 5)
    return int(length)


def padded(rows: Positions, weights: Host | None, length: int) -> tuple[Positions, Host | None]:
    """Pad a block's `rows` and `weights` to `length`, by repeating its last row with weight 0."""
    positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    padding = (0, length - len(positions))
    if not padding[1]:
        return rows, weights
    weights = np.ones(len(positions)) if weights is None else weights
    return np.pad(positions, padding, mode="edge"), np.pad(weights, padding)


def rough_mean(sample: Host) -> Host:
    """The mean of each column of `sample`, rounded to its type, and exact for a constant column."""
    with np.errstate(all="ignore"):
        mean = sample[0] + np.mean(sample - sample[0], axis=0, dtype="float64")
    return np.asarray(mean.astype(sample.dtype), dtype="float64")
