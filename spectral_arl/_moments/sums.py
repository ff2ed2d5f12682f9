"""The sums of products of features x and labels t, one block of rows at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .._data.sparse import shifted


@dataclass(frozen=True)
class Entries:
    """A block of sparse label rows, each with the same number of stored entries.

    Each row has `width` columns, and is zero but for its `values`, in the columns `positions`.
    """

    positions: Host
    values: Host
    width: int

    def with_ones(self, centre: Host, scales: Host | None) -> "Entries":
        """The rows [t - centre, 1] for these rows t, each times its entry of `scales`, if given.

        `centre` must be 0 in any column for which some rows have no entry.
        """
        ones = np.ones((len(self.values), 1), "int64")
        values = np.hstack([self.values - centre[self.positions], ones])
        if scales is not None:
            values = values * scales
        return Entries(np.hstack([self.positions, self.width * ones]), values, self.width + 1)

    def matrix(self) -> Any:
        """These rows as a SciPy CSR array."""
        from scipy.sparse import csr_array

        count, each = self.values.shape
        entries = self.values.ravel(), self.positions.ravel(), each * np.arange(count + 1)
        return csr_array(entries, (count, self.width))


class Sums(NamedTuple):
    """The sums of products x'x, [t 1]'x and [t 1]'[t 1], on one device.

    The column of ones makes them hold the sums of x and of t, and the total weight, as well.
    """

    xx: Array
    tx: Array
    tt: Array


def moved(x: Array, ops: Adapter) -> Array:
    """The float64 array `x` on the device of `ops`, by way of the host. None stays None."""
    home = adapter_for(x)
    return x if home is None or home == ops else ops.from_host(home.to_host(x))


class Accumulator:
    """Adds up x'x, [t 1]'x and [t 1]'[t 1] in float64, one block of rows at a time.

    `centres` are points near the means of x and of t, which are subtracted from each block. The
    products with x are of type `dtype`. Those of t alone keep its type, because the rank of the
    labels is judged on them.
    """

    def __init__(self, ops: Adapter, centres: tuple[Host, Host], dtype: str) -> None:
        self._ops = ops
        self._centres = centres
        self._dtype = dtype
        self._origins: dict[int, Array] = {}  # each centre on the device, once it is needed
        self._xx: Any = None
        self._tx: Array = 0.0
        self._tt: Any = None
        self._sparse_tt: Any = None

    def add(self, x: Any, t: Array | Entries, weights: Host | None) -> None:
        """Add a block of features `x` and labels `t`, with no wait for the device."""
        ops = self._ops
        scales = None if weights is None else np.sqrt(weights)[:, None]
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
        """Centre a `block` of x (`side` 0) or of t (`side` 1), and scale its rows."""
        ops = self._ops
        centre = self._centres[side]
        if scales is None and not centre.any():
            return ops.astype(block, dtype)
        if side not in self._origins:
            self._origins[side] = ops.from_host(centre, ops.dtype_name(block))
        placed = None if scales is None else ops.from_host(scales, dtype)
        return ops.centred(block, self._origins[side], placed, dtype)

    def _add_features(self, x: Any, t: Array | Entries, scales: Host | None) -> Array:
        """Centre and scale the block `x`, add x'x to the total, and return t'x."""
        ops = self._ops
        x = self._centred(0, x, scales, self._dtype)
        self._xx = ops.add_gram(self._xx, x)
        if isinstance(t, Entries):
            return ops.sparse_product(t.positions, t.values, t.width, x)
        return ops.matmul(ops.astype(t, self._dtype).T, x)

    def finish(self) -> Sums | None:
        """Hand over the three sums, or None if no block was added. It waits for no device."""
        ops = self._ops.for_matrices
        xx = self._xx
        if xx is None:
            return None
        self._xx = None
        if self._tt is None:  # the labels came as `Entries`
            tt = ops.from_host(self._sparse_tt.toarray())
        else:
            tt = ops.finish_gram(self._tt)
        return Sums(ops.finish_gram(xx), moved(self._tx, ops), tt)


class SparseAccumulator(Accumulator):
    """An `Accumulator` for blocks of x in SciPy's CSR form. It works on the host, in float64."""

    def __init__(self, centres: tuple[Host, Host]) -> None:
        super().__init__(adapter_named("numpy"), centres, "float64")

    def _add_features(self, x: Any, t: Array | Entries, scales: Host | None) -> Array:
        x = shifted(x, self._centres[0])
        if scales is not None:
            x.data *= np.repeat(scales[:, 0], np.diff(x.indptr))
        product = (x.T @ x).toarray(order="C")
        self._xx = product if self._xx is None else np.add(self._xx, product, out=product)
        if isinstance(t, Entries):
            return (t.matrix().T @ x).toarray()
        return (x.T @ t).T
