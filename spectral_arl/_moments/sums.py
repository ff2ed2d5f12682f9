"""The sums of products of features x and labels t, one block of rows at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._data.sparse import shifted


@dataclass(frozen=True)
class Entries:
    """Rows of `width` numbers that are zero but for their `values`, at these `positions`."""

    positions: Host
    values: Host
    width: int

    def with_ones(self, centre: Host, scales: Host | None) -> "Entries":
        """[self - centre, 1] times `scales`. The centre is 0 in columns that some rows lack."""
        ones = np.ones((len(self.values), 1), "int64")
        values = np.hstack([self.values - centre[self.positions], ones])
        values = values if scales is None else values * scales
        return Entries(np.hstack([self.positions, self.width * ones]), values, self.width + 1)

    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        count, each = self.values.shape
        entries = self.values.ravel(), self.positions.ravel(), each * np.arange(count + 1)
        return csr_array(entries, (count, self.width))


class Sums(NamedTuple):
    """x'x, [t 1]'x and [t 1]'[t 1], on one device."""

    xx: Array
    tx: Array
    tt: Array


def moved(x: Array, ops: Adapter) -> Array:
    """The float64 array `x` on the device of `ops`."""
    home = adapter_for(x)
    return x if home is None or home == ops else ops.from_host(home.to_host(x))


class Accumulator:
    """Adds up x'x, [t 1]'x and [t 1]'[t 1] in float64, from blocks less `centres` near their means.

    The products with x are of type `dtype`. Those of t alone keep its type, because the rank of
    the labels is judged on them.
    """

    def __init__(self, ops: Adapter, centres: tuple[Host, Host], dtype: str) -> None:
        self._ops, self._centres, self._dtype = ops, centres, dtype
        self._origins: dict[int, Array] = {}
        self._xx: Any = None
        self._tx: Array = 0.0
        self._tt: Any = None
        self._sparse_tt: Any = None

    def add(self, x: Any, t: Array | Entries, weights: Host | None) -> None:
        """Nothing here waits for the device."""
        ops, scales = self._ops, None if weights is None else np.sqrt(weights)[:, None]
        if isinstance(t, Entries):
            t = t.with_ones(self._centres[1], scales)
            product = t.matrix().T @ t.matrix()
            self._sparse_tt = product if self._sparse_tt is None else self._sparse_tt + product
        else:
            dtype = ops.dtype_name(t)
            last = ops.xp.ones_like(t[:, :1]) if scales is None else ops.from_host(scales, dtype)
            t = ops.xp.concat([self._centred(1, t, scales, dtype), last], axis=1)
            self._tt = ops.add_gram(self._tt, t)
        self._tx += ops.astype(self._add_features(x, t, scales), "float64")

    def _centred(self, side: int, block: Array, scales: Host | None, dtype: str) -> Array:
        ops, centre = self._ops, self._centres[side]
        if scales is None and not centre.any():
            return ops.astype(block, dtype)
        if side not in self._origins:
            self._origins[side] = ops.from_host(centre, ops.dtype_name(block))
        placed = None if scales is None else ops.from_host(scales, dtype)
        return ops.centred(block, self._origins[side], placed, dtype)

    def _add_features(self, x: Any, t: Array | Entries, scales: Host | None) -> Array:
        """Add x'x, and return t'x."""
        ops, x = self._ops, self._centred(0, x, scales, self._dtype)
        self._xx = ops.add_gram(self._xx, x)
        if isinstance(t, Entries):
            return ops.sparse_product(t.positions, t.values, t.width, x)
        return ops.matmul(ops.astype(t, self._dtype).T, x)

    def finish(self) -> Sums | None:
        """The three sums, with no wait for the device. None if nothing was added."""
        ops, xx = self._ops.for_matrices, self._xx
        if xx is None:
            return None
        self._xx = None
        tt = (
            ops.from_host(self._sparse_tt.toarray())
            if self._tt is None
            else ops.finish_gram(self._tt)
        )
        return Sums(ops.finish_gram(xx), moved(self._tx, ops), tt)


class SparseAccumulator(Accumulator):
    """The same for blocks of x in SciPy's CSR form, on the host and in float64."""

    def __init__(self, centres: tuple[Host, Host]) -> None:
        super().__init__(adapter_named("numpy"), centres, "float64")

    def _add_features(self, x: Any, t: Array | Entries, scales: Host | None) -> Array:
        x = shifted(x, self._centres[0])
        if scales is not None:
            x.data *= np.repeat(scales[:, 0], np.diff(x.indptr))
        product = (x.T @ x).toarray(order="C")
        self._xx = product if self._xx is None else np.add(self._xx, product, out=product)
        return (t.matrix().T @ x).toarray() if isinstance(t, Entries) else (x.T @ t).T
