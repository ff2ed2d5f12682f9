"""Second moments, which add up over blocks, batches, workers and sites, and the loop over rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import islice
from operator import add
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._data.dataset import Dataset
from .._errors import LostPrecision
from .._input.matrices import read_rows
from .._maps import Affine, CentredColumns, Map
from .._precision import whitener
from .._projection import Projection
from .._spectral import Objective, OutputMoments
from .._workspace import Workspace
from .blocks import (
    Blocks,
    Features,
    Step,
    block_length,
    feature_blocks,
    label_blocks,
    padded,
    plan_steps,
)
from .partitions import summarize
from .sums import Accumulator, SparseAccumulator, Sums, moved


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

    @classmethod
    def from_sums(
        cls,
        sums: Sequence[Sums | None],
        centres: tuple[Host, Host],
        counts: list[int],
        ops: Adapter,
    ) -> "list[Covariances | None]":
        """From each fold's `sums`, which are consumed, with one wait for the device.

        A fold that has no weight gives None.
        """
        given = [own for own in sums if own]
        home = adapter_for(given[0].xx) or ops
        small = (a for own in given for a in (own.tx, own.tt, home.xp.linalg.diagonal(own.xx)))
        fetched = iter(home.all_to_host(list(small)))

        def of_fold(xx: Array, count: int) -> "Covariances | None":
            tx, tt, squares = islice(fetched, 3)
            if not (weight := float(tt[-1, -1])):
                return None
            tx, tt = tx / weight, tt / weight
            dx, dt = tx[-1], tt[-1, :-1]
            variance, device = squares / weight - dx**2, ops.for_matrices
            xx, mean = moved(xx, device), device.from_host(dx[:, None])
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
        return whitener(self.tt)

    @property
    def ops(self) -> Adapter:
        return adapter_for(self.xx) or adapter_named("numpy")

    @cached_property
    def variance(self) -> Host:
        """The variance of each column of x, on the host."""
        return self.ops.to_host(self.ops.xp.linalg.diagonal(self.xx))

    def _with_variance(self, variance: Host) -> "Covariances":
        """Record the `variance`, where the host can work it out without waiting for the device."""
        vars(self)["variance"] = variance
        return self

    def leading(self, count: int) -> "Covariances":
        """The moments of the first `count` features."""
        own = slice(count)
        first = replace(self, x_mean=self.x_mean[own], xx=self.xx[own, own], xt=self.xt[own])
        return first._with_variance(self.variance[own])

    def swapped(self) -> "Covariances":
        """The moments with t in the place of x, for work on t alone."""
        return replace(self, x_mean=self.t_mean, xx=self.ops.from_host(self.tt), xt=self.tt)

    def on(self, ops: Adapter) -> "Covariances":
        return replace(self, xx=moved(self.xx, ops))

    def __add__(self, other: "Covariances") -> "Covariances":
        """The moments of both sets of rows (Chan's update, which subtracts no large sums)."""
        ops, share = self.ops, other.weight / (self.weight + other.weight)
        dx, dt, cross = other.x_mean - self.x_mean, other.t_mean - self.t_mean, share * (1 - share)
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
        """The moments of x weights + offset, on the host."""
        xx = self.ops.to_host(self.covariance_of(self.ops.from_host(weights)))
        return self.mapped(weights, offset, xx)

    def covariance_of(self, weights: Array) -> Array:
        """The covariance of x weights, on the device."""
        return self.ops.matmul(weights.T, self.ops.matmul(self.xx, weights))

    def mapped(self, weights: Host, offset: Host | float, xx: Host) -> "Covariances":
        """`map_features`, once the `covariance_of` the weights is on the host as `xx`."""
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

    @property
    def nbytes(self) -> int:
        return sum(8 * len(part.xt) ** 2 for part in self.present)

    def __add__(self, other: "Folds") -> "Folds":
        pairs = zip(self.parts, other.parts, strict=True)
        return Folds(tuple(a + b if a and b else a or b for a, b in pairs))

    @property
    def present(self) -> list[Covariances]:
        return [part for part in self.parts if part]

    def total(self) -> Covariances:
        return reduce(add, self.present)


def covariances(data: Dataset, work: Workspace, *features: Features, folds: int = 1) -> Folds:
    """In each fold, the covariances of X's `features` with the labels, or the second view's."""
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
    """The covariances of a map's outputs with the labels, on the host, for each of `data.folds`."""
    work = replace(work, progress=False)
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


def _stream(features: Sequence[Features], folds: int, data: Dataset, work: Workspace) -> Folds:
    sample, dtype = data.sample(work), features[0].dtype
    if data.folds is None and folds == 1:
        members, counts = None, [len(data)]
    else:
        fold = data.fold_numbers(folds)
        members = [np.flatnonzero(fold == k) for k in range(folds)]
        counts = [len(rows) for rows in members]
    if not (len(sample) and any(counts)):
        return Folds((None,) * folds)
    x = feature_blocks(features[0], data.rows, sample, work, may_be_sparse=True)
    reading = work
    if x.is_sparse:  # SciPy multiplies such rows, on the host and in float64
        reading, dtype = replace(work.on_host(), progress=work.progress), "float64"
    if data.second_view is None:
        t = label_blocks(data, sample, reading, dtype)
    else:
        t = feature_blocks(
            replace(features[1], dtype=dtype),
            data.second_view,
            sample,
            reading,
            may_be_sparse=False,
        )
    centres, length = (x.centre, t.centre), block_length(max(counts), x, t, reading, dtype)
    sums = [
        SparseAccumulator(centres) if x.is_sparse else Accumulator(work.ops, centres, dtype)
        for _ in range(folds)
    ]
    for k, *blocks in _read(
        data, plan_steps(data, members, length, reading), x, t, length, reading
    ):
        sums[k].add(*blocks)
    if data.weights is not None:
        groups = [data.weights[rows] for rows in members] if members else [data.weights]
        counts = [int(np.count_nonzero(weights)) for weights in groups]
    parts = Covariances.from_sums([total.finish() for total in sums], centres, counts, work.ops)
    for part in filter(None, parts):
        _check_finite(part, data, dtype)
    return Folds(tuple(parts))


def _read(
    data: Dataset, steps: list[Step], x: Blocks, t: Blocks, length: int, work: Workspace
) -> Iterator[tuple[int, Any, Any, Host | None]]:
    """For each step its fold, features, labels and weights."""
    views, window = data.views, None
    for step in work.track(steps, "second moments"):
        if step.window and step.window != window:
            window = step.window
            views = [view.select(window).on_device(work) for view in data.views]
        rows, weights = step.rows, None if data.weights is None else data.weights[step.rows]
        if work.ops.fixed_shapes:
            rows, weights = padded(rows, weights, length)
        within = rows if window is None else np.asarray(rows) - window.start
        second = rows if data.second_view is None else within
        yield step.fold, x.read(views[0], within), t.read(views[-1], second), weights


def _check_finite(part: Covariances, data: Dataset, dtype: str) -> None:
    """A NaN or infinity anywhere in the rows reaches the moments, so X needs no pass of its own."""
    if np.isfinite(part.variance).all() and np.isfinite(part.tt).all():
        return
    for rows in data.views:
        rows.check_finite()
    if dtype == "float32":
        raise LostPrecision("the features overflow")
    raise too_large(data.rows.name if np.isfinite(part.tt).all() else "Y or S")


def too_large(name: str) -> ValueError:
    return ValueError(f"{name} holds values whose squares overflow float64. Rescale it.")


def constant_rows(name: str) -> ValueError:
    return ValueError(
        f"{name} is constant: all its rows are the same, to the precision of its type."
        f" Give rows on which {name} varies."
    )
