"""Second moments, which add up over blocks, batches, workers and sites, and the loop over rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._input.rows import Rows, read_rows
from .._maps import Affine, CentredColumns, Map
from .._precision import FLOAT32_RANGE
from .._projection import Projection
from .._spectral import Objective, OutputMoments
from .._workspace import Workspace, row_blocks
from .partitions import summarize

Positions = slice | Host


@dataclass(frozen=True, eq=False)
class Covariances:
    """Weighted means and covariances of features x and labels t.

    Only `xx` is large. It stays on the device that computed it, and is never written to.
    """

    count: int
    weight: float
    x_mean: Host
    t_mean: Host
    xx: Array
    xt: Host
    tt: Host
    ran_on: frozenset[str] = frozenset()

    @property
    def ops(self) -> Adapter:
        return adapter_for(self.xx) or adapter_named("numpy")

    @property
    def variance(self) -> Host:
        """The variance of each column of x, on the host."""
        return self.ops.to_host(self.ops.xp.linalg.diagonal(self.xx))

    def swapped(self) -> "Covariances":
        """The moments with t in the place of x, for work on t alone."""
        return replace(self, x_mean=self.t_mean, xx=self.ops.from_host(self.tt), xt=self.tt)

    def on(self, ops: Adapter) -> "Covariances":
        return replace(self, xx=moved(self.xx, ops))

    def __add__(self, other: "Covariances") -> "Covariances":
        """The moments of both sets of rows (Chan's update, which subtracts no large sums)."""
        ops, share = self.ops, other.weight / (self.weight + other.weight)
        dx, dt, cross = other.x_mean - self.x_mean, other.t_mean - self.t_mean, share * (1 - share)
        xx = other.xx - self.xx
        xx *= share
        xx += self.xx
        xx = ops.subtract_product(xx, *map(ops.from_host, (-cross * dx[:, None], dx[:, None])))
        return Covariances(
            self.count + other.count,
            self.weight + other.weight,
            self.x_mean + share * dx,
            self.t_mean + share * dt,
            xx,
            self.xt + share * (other.xt - self.xt) + cross * np.outer(dx, dt),
            self.tt + share * (other.tt - self.tt) + cross * np.outer(dt, dt),
            self.ran_on | other.ran_on,
        )

    def map_features(self, weights: Host, offset: Host | float = 0.0) -> "Covariances":
        """The moments of x weights + offset, on the host."""
        ops, placed = self.ops, self.ops.from_host(weights)
        xx = ops.to_host(ops.matmul(placed.T, ops.matmul(self.xx, placed)))
        mean = self.x_mean @ weights + offset
        return replace(self, x_mean=mean, xx=(xx + xx.T) / 2, xt=weights.T @ self.xt)

    def scored(self, objective: Objective, classes: Iterable["Covariances"] = ()) -> OutputMoments:
        """Prepare to score x as an encoder's outputs. `classes` has the moments in classes of Y."""
        moments = OutputMoments(self.xx, self.xt, self.tt, objective)
        for part in classes:
            moments.add_class(part.xx, part.xt, part.tt, part.count)
        return moments

    def map_labels(self, matrix: Host) -> "Covariances":
        """The moments of t matrix."""
        tt = matrix.T @ self.tt @ matrix
        return replace(self, t_mean=self.t_mean @ matrix, xt=self.xt @ matrix, tt=tt)


@dataclass(frozen=True, eq=False)
class Folds:
    """Covariances for each fold of the rows; None for a fold that has no rows."""

    parts: tuple[Covariances | None, ...]

    def on(self, ops: Adapter) -> "Folds":
        return Folds(tuple(part and part.on(ops) for part in self.parts))

    def __add__(self, other: "Folds") -> "Folds":
        pairs = zip(self.parts, other.parts, strict=True)
        return Folds(tuple(a + b if a and b else a or b for a, b in pairs))

    @property
    def present(self) -> list[Covariances]:
        return [part for part in self.parts if part]

    def total(self) -> Covariances:
        return reduce(add, self.present)


def moved(x: Array, ops: Adapter) -> Array:
    """The float64 array `x` on the device of `ops`."""
    home = adapter_for(x)
    return x if home is None or home == ops else ops.from_host(home.to_host(x))


class Accumulator:
    """Adds up blocks of x and t, less `centres` near their means, in products of type `dtype`.

    One rank-k update of [x t 1] gives the sums and all the products.
    """

    def __init__(self, ops: Adapter, centres: tuple[Host, Host], dtype: str) -> None:
        self._ops, self._centres, self._dtype = ops, centres, dtype
        self._origins: list[Array] = []
        self._joint: Any = None
        self._labels: Any = None

    def add(self, x: Array, t: Array, weights: Host | None) -> None:
        """Nothing here waits for the device."""
        ops = self._ops
        pairs = zip(self._centres, (x, t), strict=True)
        self._origins = self._origins or [ops.from_host(c, ops.dtype_name(b)) for c, b in pairs]

        def added(total: Any, blocks: list[Array], dtype: str) -> Any:
            scales = None if weights is None else ops.from_host(np.sqrt(weights)[:, None], dtype)
            origins = self._origins[-len(blocks) :]
            return ops.add_gram(total, ops.side_by_side(blocks, origins, scales, dtype))

        self._joint = added(self._joint, [x, t], self._dtype)
        if ops.dtype_name(t) != self._dtype:  # the rank of the labels is judged in float64
            self._labels = added(self._labels, [t], "float64")

    def finish(self, count: int) -> Covariances | None:
        """The covariances of the `count` rows, or None if they have no weight."""
        ops, m = self._ops, len(self._centres[0])
        if self._joint is None:
            return None
        joint = ops.finish_gram(self._joint)
        self._joint, lower = None, ops.to_host(joint[m:, :])
        tt = lower[:, m:] if self._labels is None else ops.to_host(ops.finish_gram(self._labels))
        if not (weight := float(tt[-1, -1])):
            return None
        tx, tt = lower[:, :m] / weight, tt / weight
        dx, dt = tx[-1], tt[-1, :-1]
        mean = ops.from_host(dx[:, None])
        return Covariances(
            count,
            weight,
            self._centres[0] + dx,
            self._centres[1] + dt,
            ops.subtract_product(joint[:m, :m] / weight, mean, mean),
            tx[:-1].T - np.outer(dx, dt),
            tt[:-1, :-1] - np.outer(dt, dt),
            frozenset([ops.name]),
        )


@dataclass(frozen=True)
class Features:
    """map(x), or map(x) L^-T with a lower triangular `factor` L."""

    map: Map
    factor: Array = None

    def on(self, ops: Adapter) -> Self:
        return replace(self, factor=moved(self.factor, ops))


def covariances(data: Dataset, work: Workspace, *features: Features, folds: int = 1) -> Folds:
    """In each fold, the covariances of X's `features` with the labels, or the second view's."""
    if not data.is_distributed:
        return _stream(features, folds, data, work)
    sent = [Features(f.map, f.factor).on(adapter_named("numpy")) for f in features]
    return summarize(data, work, partial(_stream, sent, folds))


def label_covariances(data: Dataset, work: Workspace) -> Covariances:
    """The moments of the labels alone, beside one constant feature."""
    nothing = replace(data, rows=read_rows(np.zeros((len(data), 1))))
    with nothing.rows.ops.context():
        moments = covariances(nothing, work.on_host(), Features(CentredColumns(np.zeros(1))))
    return replace(moments.total(), ran_on=frozenset([work.ops.name]))


def output_covariances(map: Map, data: Dataset, work: Workspace) -> list[Covariances]:
    """The covariances of a map's outputs with the labels, on the host, for each of `data.folds`."""
    work = replace(work.in_float64(), progress=False)
    count = 1 if data.folds is None else max(0, int(data.folds.max())) + 1
    padded = map.then(Affine.linear(np.eye(map.width, max(1, map.width))))  # never empty
    with work.ops.job():
        parts = covariances(data, work, Features(padded), folds=count).present
        return [part.map_features(np.eye(padded.width, map.width)) for part in parts]


def class_covariances(
    map: Map, data: Dataset, work: Workspace, among: Host | bool = True
) -> list[Covariances]:
    """`output_covariances` in each class of Y within which S is hidden, on the rows `among`."""
    if (strata := data.sensitive.strata) is None:
        return []
    return output_covariances(map, replace(data, folds=np.where(among, strata, -1)), work)


def held_out_moments(projection: Projection, data: Dataset, objective: Objective) -> OutputMoments:
    """The moments by which a fitted model's outputs are scored on other rows."""
    work = Workspace.on(projection.device_for(data.rows))
    (total,) = output_covariances(projection.map, data, work)
    return total.scored(objective, class_covariances(projection.map, data, work))


@dataclass(frozen=True)
class _Blocks:
    """A source of blocks, and a `centre` near their mean, without which squares would cancel."""

    block: Callable[[Positions], Array]
    centre: Host
    footprint: int


def _stream(features: Sequence[Features], folds: int, data: Dataset, work: Workspace) -> Folds:
    sample = data.sample(work)
    if data.folds is None and folds == 1:
        members, counts = None, [len(data)]
    else:
        fold = data.fold_numbers(folds)
        members = [np.flatnonzero(fold == k) for k in range(folds)]
        counts = [len(rows) for rows in members]
    if not (len(sample) and any(counts)):
        return Folds((None,) * folds)
    x, *second = (
        _feature_blocks(*pair, sample, work) for pair in zip(features, data.views, strict=True)
    )
    t = second[0] if second else _label_blocks(data, sample, work)
    length = _block_length(max(counts), x.footprint + 2 * t.footprint, work)
    steps = [
        (k, slice(start, min(start + length, count)))
        for k, count in enumerate(counts)
        for start in range(0, count, length)
    ]
    sums = [Accumulator(work.ops, (x.centre, t.centre), work.dtype) for _ in range(folds)]
    for k, span in work.track(steps, "second moments"):
        rows: Positions = span if members is None else members[k][span]
        weights = None if data.weights is None else data.weights[rows]
        if work.ops.fixed_shapes:
            rows, weights = _padded(rows, weights, length)
        # Held until the next exists, or the allocator may return its pages after every block.
        block = x.block(rows)
        sums[k].add(block, t.block(rows), weights)
    if data.weights is not None:
        groups = [data.weights[rows] for rows in members] if members else [data.weights]
        counts = [int(np.count_nonzero(weights)) for weights in groups]
    parts = [s.finish(count) for s, count in zip(sums, counts, strict=True)]
    for part in filter(None, parts):
        _check_finite(part, data, work)
    return Folds(tuple(parts))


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


def _feature_blocks(features: Features, rows: Rows, sample: Host, work: Workspace) -> _Blocks:
    ops, basis, dtype = work.ops, features.map, work.dtype
    input_dtype = max(dtype, rows.precision)
    if isinstance(basis, CentredColumns) and not basis.shift.any():  # X itself, which needs no copy
        values = rows.host(sample)
        _check_range(values, rows.name, work)
        return _Blocks(lambda at: rows.block(at, ops, input_dtype), rough_mean(values), rows.width)

    function = basis.place(ops, dtype, input_dtype)
    factor = None if features.factor is None else ops.astype(moved(features.factor, ops), dtype)

    def evaluate(at: Positions) -> Array:
        block = function(rows.block(at, ops, input_dtype))
        return block if factor is None else ops.solve_triangular(factor, block.T, consume=True).T

    few = sample[:: -(-len(sample) // work.block_rows(basis.footprint))]
    return _Blocks(evaluate, rough_mean(ops.to_host(evaluate(few))), basis.footprint)


def _label_blocks(data: Dataset, sample: Host, work: Workspace) -> _Blocks:
    values = data.label_block(sample)
    _check_range(values, "Y or S", work)
    centre = rough_mean(values)
    return _Blocks(lambda at: work.ops.from_host(data.label_block(at)), centre, len(centre))


def _check_range(sample: Host, name: str, work: Workspace) -> None:
    spread = np.ptp(sample, axis=0)
    low, high = FLOAT32_RANGE
    if work.dtype == "float32" and np.any((spread > 0) & ((spread < low) | (spread > high))):
        raise LostPrecision(f"{name} has columns of an extreme scale")


def _check_finite(part: Covariances, data: Dataset, work: Workspace) -> None:
    """A NaN or infinity anywhere in the rows reaches the moments, so X needs no pass of its own."""
    if np.isfinite(part.variance).all() and np.isfinite(part.tt).all():
        return
    for rows in data.views:
        rows.check_finite()
    if work.dtype == "float32":
        raise LostPrecision("the features overflow")
    raise too_large(data.rows.name if np.isfinite(part.tt).all() else "Y or S")


def rough_mean(sample: Host) -> Host:
    """The mean of a few rows, in their type, and exact for a constant column."""
    with np.errstate(all="ignore"):
        mean = sample[0] + np.mean(sample - sample[0], axis=0, dtype="float64")
    return np.asarray(mean.astype(sample.dtype), dtype="float64")


def too_large(name: str) -> ValueError:
    return ValueError(f"{name} holds values whose squares overflow float64. Rescale it.")


def constant_rows(name: str) -> ValueError:
    return ValueError(
        f"{name} is constant: all its rows are the same, to the precision of its type."
        f" Give rows on which {name} varies."
    )
