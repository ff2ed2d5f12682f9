"""The one loop that turns rows into covariances, a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_named

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._input.rows import Rows, read_rows
from .._precision import FLOAT32_RANGE
from .._workspace import Backend, Workspace, connect, row_blocks
from .bases import Basis, Columns
from .covariances import Accumulator, Covariances, Folds, moved
from .partitions import is_distributed, summarize
from .projection import Projection
from .survey import rough_mean, sample_rows, too_large

Positions = slice | Host


@dataclass(frozen=True)
class Features:
    """basis(x), or basis(x) L^-T with a lower triangular `factor` L."""

    basis: Basis
    factor: Array = None

    def on(self, ops: Adapter) -> "Features":
        return replace(self, factor=moved(self.factor, ops))


@dataclass(frozen=True)
class _View:
    """Columns, and a `centre` near their mean: taking it out keeps squares from cancelling."""

    block: Callable[[Positions], Array]
    centre: Host
    footprint: int


def fold_of(positions: Host, folds: int) -> Host:
    """Each run of `folds` rows is dealt out in turn, from a start that follows no period."""
    mixed = (positions // folds + 1).astype("uint64") * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((positions + (mixed >> np.uint64(40)).astype("int64")) % folds)


def covariances(
    data: Dataset, work: Workspace, features: Features, second: Features | None = None
) -> Covariances:
    """Of the rows' `features`, with the labels or with the `second` view's features."""
    return covariances_by_fold(data, work, features, second).total()


def covariances_by_fold(
    data: Dataset,
    work: Workspace,
    features: Features,
    second: Features | None = None,
    folds: int = 1,
) -> Folds:
    if is_distributed(data):
        host = adapter_named("numpy")
        features, second = features.on(host), second and second.on(host)
    return summarize(data, work, partial(_stream, features, second, folds))


def label_covariances(data: Dataset, work: Workspace) -> Covariances:
    """The moments of the labels alone, beside one constant feature."""
    nothing = read_rows(np.zeros((len(data), 1)))
    on_host = replace(work.in_float64(), ops=nothing.ops, progress=False)
    with nothing.ops.context():
        moments = covariances(replace(data, rows=nothing), on_host, Features(Columns(np.zeros(1))))
    return replace(moments, ran_on=frozenset([work.ops.name]))


def output_moments(projection: Projection, data: Dataset, runner: Adapter | None) -> Covariances:
    """The moments of a fitted map's outputs with the labels, on the host."""
    return _output_folds(projection, data, runner, 1)[0]


def class_moments(
    projection: Projection, data: Dataset, runner: Adapter | None, among: Host | bool = True
) -> list[Covariances]:
    """The same in each class of Y within which S is hidden, on the rows `among`."""
    strata = data.sensitive.strata
    if strata is None:
        return []
    data = replace(data, folds=np.where(among, strata, -1))
    return _output_folds(projection, data, runner, int(strata.max()) + 1)


def _output_folds(
    projection: Projection, data: Dataset, runner: Adapter | None, folds: int
) -> list[Covariances]:
    ops = projection.device_for(data.rows, runner)
    work = Workspace.open(Backend(), connect(Backend(), ops)[0], "float64")
    padded = projection.then(np.eye(projection.width, max(1, projection.width)))  # never empty
    with work.ops.job():
        parts = covariances_by_fold(data, work, Features(padded), folds=folds).present
        return [part.map_features(np.eye(padded.width, projection.width)) for part in parts]


def _stream(
    features: Features, second: Features | None, folds: int, data: Dataset, work: Workspace
) -> Folds:
    sample, members = sample_rows(data), _members(data, folds)
    counts = [len(data) if rows is None else len(rows) for rows in members]
    if not (len(sample) and any(counts)):
        return Folds((None,) * folds)
    x = _feature_view(features, data.rows, sample, work)
    if data.second_view is not None and second:
        t = _feature_view(second, data.second_view, sample, work)
    else:
        t = _label_view(data, sample, work)
    length = _block_length(max(counts), x.footprint + 2 * t.footprint, work)
    steps = [
        (k, slice(start, min(start + length, count)))
        for k, count in enumerate(counts)
        for start in range(0, count, length)
    ]
    sums = [Accumulator(work.ops, (x.centre, t.centre), work.dtype) for _ in range(folds)]
    for k, span in work.track(steps, "second moments"):
        rows: Positions = span if (member := members[k]) is None else member[span]
        weights = None if data.weights is None else data.weights[rows]
        if work.ops.fixed_shapes:
            rows, weights = _padded(rows, weights, length)
        # Held until the next exists, or the allocator may return its pages after every block.
        block = x.block(rows)
        sums[k].add(block, t.block(rows), weights)
    if data.weights is not None:
        counts = [int(np.sum(data.weights[... if m is None else m] > 0)) for m in members]
    parts = [s.finish(count) for s, count in zip(sums, counts, strict=True)]
    for part in filter(None, parts):
        _check_finite(part, data, work)
    return Folds(tuple(parts))


def _members(data: Dataset, folds: int) -> list[Host | None]:
    """The rows of each fold. None stands for all."""
    fold = data.folds
    if fold is None and folds > 1:
        fold = fold_of(data.rows.start + np.arange(len(data)), folds)
    return [None if fold is None else np.flatnonzero(fold == k) for k in range(folds)]


def _block_length(rows: int, width: int, work: Workspace) -> int:
    length = next(row_blocks(rows, work.block_rows(width))).stop
    if work.ops.fixed_shapes:  # one of a few lengths, to which each fold's last block is padded
        length += -length % 2 ** max(6, length.bit_length() - 5)
    return int(length)


def _padded(rows: Positions, weights: Host | None, length: int) -> tuple[Positions, Host | None]:
    """Repeat rows, with no weight, up to `length`."""
    positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    padding = (0, length - len(positions))
    if not padding[1]:
        return rows, weights
    weights = np.ones(len(positions)) if weights is None else weights
    return np.pad(positions, padding, mode="edge"), np.pad(weights, padding)


def _feature_view(features: Features, rows: Rows, sample: Host, work: Workspace) -> _View:
    ops, basis, dtype = work.ops, features.basis, work.dtype
    wide = max(dtype, rows.precision)
    if isinstance(basis, Columns) and not basis.shift.any():  # X itself, which needs no copy
        values = rows.host(sample)
        _check_range(values, rows.name, work)
        return _View(lambda at: rows.block(at, ops, wide), rough_mean(values), rows.width)

    function = basis.place(ops, dtype, wide)
    factor = None if features.factor is None else ops.astype(moved(features.factor, ops), dtype)

    def evaluate(at: Positions) -> Array:
        block = function(rows.block(at, ops, wide))
        return block if factor is None else ops.solve_triangular(factor, block.T, consume=True).T

    return _View(evaluate, rough_mean(ops.to_host(evaluate(sample))), basis.footprint)


def _label_view(data: Dataset, sample: Host, work: Workspace) -> _View:
    values = data.label_block(sample)
    _check_range(values, "Y or S", work)
    centre = rough_mean(values)
    return _View(lambda at: work.ops.from_host(data.label_block(at)), centre, len(centre))


def _check_range(sample: Host, name: str, work: Workspace) -> None:
    spread = np.ptp(sample, axis=0)
    low, high = FLOAT32_RANGE
    if work.dtype == "float32" and np.any((spread > 0) & ((spread < low) | (spread > high))):
        raise LostPrecision(f"{name} has columns of an extreme scale")


def _check_finite(part: Covariances, data: Dataset, work: Workspace) -> None:
    """A NaN or infinity anywhere in the rows reaches the moments, so X needs no pass of its own."""
    variances = work.ops.to_host(work.ops.xp.linalg.diagonal(part.xx))
    if np.isfinite(variances).all() and np.isfinite(part.tt).all():
        return
    for rows in data.views:
        rows.check_finite()
    if work.dtype == "float32":
        raise LostPrecision("the features overflow")
    raise too_large(data.rows.name if np.isfinite(part.tt).all() else "Y or S")
