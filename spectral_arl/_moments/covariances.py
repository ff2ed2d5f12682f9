"""Second moments, which add up over blocks, batches, workers and sites, and the loop over rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import islice
from operator import add
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import whitener
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._input.matrices import read_rows
from .._mapping.maps import Affine, CentredColumns, Map
from .._mapping.projection import Projection
from .._theory.spectral import Objective, OutputMoments
from .blocks import (
    BlockSource,
    Features,
    block_length,
    feature_blocks,
    label_blocks,
    padded,
    plan_blocks,
)
from .partitions import summarize
from .sums import Accumulator, SparseAccumulator, Sums, moved


@dataclass(frozen=True, eq=False)
class Covariances:
    """Weighted means and covariances of features x and labels t.

    `count` is the number of rows, and `weight` their total weight. `ran_on` names the array
    libraries that did the work. Only `xx` is large. It stays on the device that computed it, and is
    never written to.
    """

    count: int
    weight: float
    x_mean: Host
    t_mean: Host
    xx: Array
    xt: Host
    tt: Host
    ran_on: frozenset[str] = frozenset()

    @classmethod
    def from_sums(
        cls,
        sums: Sequence[Sums | None],
        centres: tuple[Host, Host],
        counts: list[int],
        ops: Adapter,
    ) -> "list[Covariances | None]":
        """The covariances of each fold, from its `sums` about the `centres` and its count of rows.

        The sums are consumed, and the device is waited for once. A fold that has no weight gives
        None.
        """
        given = [own for own in sums if own]
        home = adapter_for(given[0].xx) or ops
        small = (a for own in given for a in (own.tx, own.tt, home.xp.linalg.diagonal(own.xx)))
        fetched = iter(home.all_to_host(list(small)))

        def of_fold(xx: Array, count: int) -> "Covariances | None":
            tx, tt, squares = islice(fetched, 3)
            weight = float(tt[-1, -1])
            if not weight:
                return None
            tx, tt = tx / weight, tt / weight
            dx, dt = tx[-1], tt[-1, :-1]  # the means, less the centres
            variance = squares / weight - dx**2
            device = ops.for_matrices
            xx = moved(xx, device)
            mean = device.from_host(dx[:, None])
            xx /= weight
            return cls(
                count,
                weight,
                centres[0] + dx,
                centres[1] + dt,
                device.subtract_product(xx, mean, mean),
                tx[:-1].T - np.outer(dx, dt),
                tt[:-1, :-1] - np.outer(dt, dt),
                frozenset([ops.name]),
            )._with_variance(variance)

        return [of_fold(own.xx, n) if own else None for own, n in zip(sums, counts, strict=True)]

    @cached_property
    def label_whitener(self) -> Host:
        """The matrix W for which t W has the identity as its covariance."""
        return whitener(self.tt)

    @property
    def ops(self) -> Adapter:
        """The adapter for the device that holds `xx`."""
        return adapter_for(self.xx) or adapter_named("numpy")

    @cached_property
    def variance(self) -> Host:
        """The variance of each column of x, on the host."""
        return self.ops.to_host(self.ops.xp.linalg.diagonal(self.xx))

    def _with_variance(self, variance: Host) -> "Covariances":
        """Fill the cache of `variance` from the host, so that reading it waits for no device."""
        vars(self)["variance"] = variance
        return self

    def leading(self, count: int) -> "Covariances":
        """The moments of the first `count` features."""
        own = slice(count)
        first = replace(self, x_mean=self.x_mean[own], xx=self.xx[own, own], xt=self.xt[own])
        return first._with_variance(self.variance[own])

    def swapped(self) -> "Covariances":
        """The moments with the labels t as the features too, for work on t alone."""
        return replace(self, x_mean=self.t_mean, xx=self.ops.from_host(self.tt), xt=self.tt)

    def on(self, ops: Adapter) -> "Covariances":
        """These moments, with `xx` on the device of `ops`."""
        return replace(self, xx=moved(self.xx, ops))

    def __add__(self, other: "Covariances") -> "Covariances":
        """The moments of both sets of rows (Chan's update, which subtracts no large sums)."""
        ops = self.ops
        share = other.weight / (self.weight + other.weight)
        cross = share * (1 - share)
        dx = other.x_mean - self.x_mean
        dt = other.t_mean - self.t_mean
        xx = moved(other.xx, ops) - self.xx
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
        )._with_variance(self.variance + share * (other.variance - self.variance) + cross * dx**2)

    def map_features(self, weights: Host, offset: Host | float = 0.0) -> "Covariances":
        """The moments, on the host, with ``x @ weights + offset`` as the features."""
        xx = self.ops.to_host(self.covariance_of(self.ops.from_host(weights)))
        return self.mapped(weights, offset, xx)

    def covariance_of(self, weights: Array) -> Array:
        """The covariance of ``x @ weights``, on the device."""
        return self.ops.matmul(weights.T, self.ops.matmul(self.xx, weights))

    def mapped(self, weights: Host, offset: Host | float, xx: Host) -> "Covariances":
        """The moments with ``x @ weights + offset`` as the features, given their covariance `xx`.

        This is the part of `map_features` that runs on the host, for a caller who has already
        fetched the result of `covariance_of`.
        """
        mean = self.x_mean @ weights + offset
        return replace(self, x_mean=mean, xx=(xx + xx.T) / 2, xt=weights.T @ self.xt)

    def scored(self, objective: Objective, classes: Iterable["Covariances"] = ()) -> OutputMoments:
        """The moments by which x is scored as an encoder's outputs, under the `objective`.

        `classes` has the moments within each class of Y, if S is to be hidden within those.
        """
        moments = OutputMoments(self.xx, self.xt, self.tt, objective)
        for part in classes:
            moments.add_class(part.xx, part.xt, part.tt, part.count)
        return moments

    def map_labels(self, matrix: Host) -> "Covariances":
        """The moments with ``t @ matrix`` as the labels."""
        tt = matrix.T @ self.tt @ matrix
        return replace(self, t_mean=self.t_mean @ matrix, xt=self.xt @ matrix, tt=tt)


@dataclass(frozen=True, eq=False)
class Folds:
    """The `Covariances` of each fold of the rows, with None for a fold that has no rows."""

    parts: tuple[Covariances | None, ...]

    def on(self, ops: Adapter) -> "Folds":
        """These folds, with each covariance of the features on the device of `ops`."""
        return Folds(tuple(part and part.on(ops) for part in self.parts))

    @property
    def nbytes(self) -> int:
        """The size of the folds' covariances of the features."""
        return sum(8 * len(part.xt) ** 2 for part in self.present)

    def __add__(self, other: "Folds") -> "Folds":
        pairs = zip(self.parts, other.parts, strict=True)
        return Folds(tuple(a + b if a and b else a or b for a, b in pairs))

    @property
    def present(self) -> list[Covariances]:
        """The moments of the folds that have rows."""
        return [part for part in self.parts if part]

    def total(self) -> Covariances:
        """The moments of all the folds together."""
        return reduce(add, self.present)


def covariances(data: Dataset, work: Workspace, *features: Features, folds: int = 1) -> Folds:
    """Pass over the rows once, for each fold's covariances of the features with the labels.

    The first of `features` is applied to X. If `data` has a second view, the second of `features`
    is applied to that, and takes the place of the labels. Dask arrays are read on their cluster.
    """
    if not data.is_distributed:
        return _stream(features, folds, data, work)
    sent = [Features(f.map, f.factor, f.dtype).on(adapter_named("numpy")) for f in features]
    return summarize(data, work, partial(_stream, sent, folds))


def label_covariances(data: Dataset, work: Workspace) -> Covariances:
    """The moments of the labels alone, beside one constant feature."""
    nothing = replace(data, rows=read_rows(np.zeros((len(data), 1))))
    with nothing.rows.ops.context():
        moments = covariances(nothing, work.on_host(), Features(CentredColumns(np.zeros(1))))
    return replace(moments.total(), ran_on=frozenset([work.ops.name]))


def output_covariances(map: Map, data: Dataset, work: Workspace) -> list[Covariances]:
    """The covariances of a map's outputs with the labels, on the host, in each of `data.folds`."""
    work = replace(work, progress=False)
    count = 1 if data.folds is None else max(0, int(data.folds.max())) + 1
    # A map with no outputs gets a column of zeros for the pass, which is dropped afterwards.
    nonempty = map.then(Affine.linear(np.eye(map.width, max(1, map.width))))
    with work.ops.job():
        parts = covariances(data, work, Features(nonempty), folds=count).present
        return [part.map_features(np.eye(nonempty.width, map.width)) for part in parts]


def class_covariances(
    map: Map, data: Dataset, work: Workspace, among: Host | bool = True
) -> list[Covariances]:
    """The covariances of a map's outputs with the labels, in each class of Y.

    Only the rows in the mask `among` count. The list is empty unless S is to be hidden within the
    classes of Y.
    """
    if (strata := data.sensitive.strata) is None:
        return []
    return output_covariances(map, replace(data, folds=np.where(among, strata, -1)), work)


def held_out_moments(projection: Projection, data: Dataset, objective: Objective) -> OutputMoments:
    """The moments by which a fitted model's outputs are scored on other rows."""
    work = Workspace.on(projection.device_for(data.rows))
    (total,) = output_covariances(projection.map, data, work)
    return total.scored(objective, class_covariances(projection.map, data, work))


def _stream(features: Sequence[Features], folds: int, data: Dataset, work: Workspace) -> Folds:
    """The loop over rows: each fold's covariances, added up block by block in this process."""
    sample = data.sample(work)
    members = _fold_members(data, folds)
    counts = [len(data)] if members is None else [len(rows) for rows in members]
    if not (len(sample) and any(counts)):
        return Folds((None,) * folds)

    x = feature_blocks(features[0], data.rows, sample, work, may_be_sparse=True)
    if x.is_sparse:  # SciPy multiplies such rows, on the host and in float64
        reading = replace(work.on_host(), progress=work.progress)
        dtype = "float64"
    else:
        reading = work
        dtype = features[0].dtype
    if data.second_view is None:
        t = label_blocks(data, sample, reading, dtype)
    else:
        second = replace(features[1], dtype=dtype)
        t = feature_blocks(second, data.second_view, sample, reading, may_be_sparse=False)

    centres = x.centre, t.centre
    length = block_length(max(counts), x, t, reading, dtype)
    sums = [
        SparseAccumulator(centres) if x.is_sparse else Accumulator(work.ops, centres, dtype)
        for _ in range(folds)
    ]
    for fold, *blocks in _read_blocks(data, members, x, t, length, reading):
        sums[fold].add(*blocks)

    if data.weights is not None:  # rows that have no weight are not counted
        groups = [data.weights[rows] for rows in members] if members else [data.weights]
        counts = [int(np.count_nonzero(weights)) for weights in groups]
    parts = Covariances.from_sums([total.finish() for total in sums], centres, counts, work.ops)
    for part in filter(None, parts):
        _check_finite(part, data, dtype)
    return Folds(tuple(parts))


def _fold_members(data: Dataset, folds: int) -> list[Host] | None:
    """The positions of the rows in each fold, or None if all the rows make one fold."""
    if data.folds is None and folds == 1:
        return None
    numbers = data.fold_numbers(folds)
    return [np.flatnonzero(numbers == k) for k in range(folds)]


def _read_blocks(
    data: Dataset,
    members: list[Host] | None,
    x: BlockSource,
    t: BlockSource,
    length: int,
    work: Workspace,
) -> Iterator[tuple[int, Any, Any, Host | None]]:
    """Read the rows in blocks, and yield each block's fold, features, labels and weights."""
    views = data.views
    window = None
    for block in work.track(plan_blocks(data, members, length, work), "second moments"):
        if block.window and block.window != window:
            window = block.window
            views = [view.select(window).on_device(work) for view in data.views]
        rows = block.rows
        weights = None if data.weights is None else data.weights[rows]
        if work.ops.fixed_shapes:
            rows, weights = padded(rows, weights, length)
        # A view is indexed from the start of its window, but the labels from the first row of all.
        in_view = rows if window is None else np.asarray(rows) - window.start
        in_t = rows if data.second_view is None else in_view
        yield block.fold, x.read(views[0], in_view), t.read(views[-1], in_t), weights


def _check_finite(part: Covariances, data: Dataset, dtype: str) -> None:
    """Raise an error that names the cause, if the moments `part` hold NaN or infinity.

    A NaN or infinity anywhere in the rows reaches the moments, so X needs no pass of its own.
    """
    if np.isfinite(part.variance).all() and np.isfinite(part.tt).all():
        return
    for rows in data.views:
        rows.check_finite()
    if dtype == "float32":
        raise LostPrecision("the features overflow")
    raise too_large(data.rows.name if np.isfinite(part.tt).all() else "Y or S")


def too_large(name: str) -> ValueError:
    """The error for an argument `name` whose squares overflow."""
    return InvalidValueError(f"{name} holds values whose squares overflow float64. Rescale it.")


def constant_rows(name: str) -> ValueError:
    """The error for an argument `name` whose rows are all the same."""
    return InvalidValueError(
        f"{name} is constant: all its rows are the same, to the precision of its type."
        f" Give rows on which {name} varies."
    )
