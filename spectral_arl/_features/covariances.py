"""Second moments of two sets of columns. They add up over blocks, batches, workers and sites."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named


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
