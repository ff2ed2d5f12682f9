"""The rows of X, wherever they lie, read a block at a time."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import (
    Adapter,
    Array,
    Host,
    adapter_named,
)

from .._core.workspace import Workspace, row_blocks
from .layout import Layout
from .values import host_array, missing_value

NARROW_FLOATS = ("float32", "float16", "bfloat16")
_MOSTLY_ZERO = 0.05  # the share of entries, above which dense blocks multiply faster
_ON_EVERY_GPU = re.compile("float(16|32|64)|int(8|16|32|64)|uint8|bool")


@dataclass(frozen=True)
class Rows(ABC):
    """A matrix with one row for each sample. It is only read, and never copied whole on the host.

    Each subclass holds one kind of storage, and gives `__len__` and `take`. `name` is the argument
    as the user typed it, `ops` the library and device of what `take` returns, `dtype` the name of
    its type, and `start` the position of the first row in that argument.
    """

    name: str
    layout: Layout
    ops: Adapter
    dtype: str
    start: int = 0

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: slice | Host) -> Array:
        """Return some rows as a dense array in the library `ops`."""

    @property
    def width(self) -> int:
        """The number of features in a row."""
        return self.layout.width

    @property
    def precision(self) -> str:
        """The float type that these values are computed in: float32 or float64."""
        return "float32" if self.dtype in NARROW_FLOATS or "float8" in self.dtype else "float64"

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def entry_count(self) -> int:
        """The approximate number of values that are stored."""
        return len(self) * self.width

    @property
    def mostly_zero(self) -> bool:
        """Whether these are sparse rows, with so few entries that sparse products win."""
        return self.is_sparse and self.entry_count <= _MOSTLY_ZERO * len(self) * self.width

    def position(self, row: int) -> int:
        """Return the position that one of these rows has in the argument that the user passed."""
        return self.start + row

    def host(self, rows: slice | Host) -> Host:
        """Return some rows as a NumPy array of the type `precision`."""
        return np.asarray(self.ops.to_host(self.take(rows)), dtype=self.precision)

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        """Return some rows on the device of `ops`. They may share the user's memory."""
        if ops == self.ops:
            return ops.astype(self.take(rows), dtype)
        values = self.ops.to_host(self.take(rows))
        if ops.on_gpu and ops.has_float64 and _ON_EVERY_GPU.fullmatch(values.dtype.name):
            return ops.astype(ops.from_host(values, values.dtype.name), dtype)  # a faster cast
        return ops.from_host(values, dtype)

    def sparse_block(self, rows: slice | Host) -> Any:
        """Return some rows as a CSR matrix. Only rows that are sparse can do so."""
        raise NotImplementedError

    def device_bytes(self, work: Workspace) -> float:
        """The bytes of a copy on the workspace's GPU, or infinity if none is worth making."""
        moves = work.ops.on_gpu and self.ops != work.ops and not self.is_sparse
        return len(self) * self.width * np.dtype(self.precision).itemsize if moves else math.inf

    def on_device(self, work: Workspace) -> "Rows":
        """Return these rows with a copy on the workspace's device, from which blocks are read."""
        ops = work.ops
        spans = row_blocks(len(self), work.block_rows(self.width, self.precision))
        with ops.context():
            blocks = (self.block(span, ops, self.precision) for span in spans)
            stacked = ops.stack_rows(blocks, (len(self), self.width), self.precision)
        copy = ArrayRows(self.name, self.layout, ops, self.precision, data=stacked)
        return UploadedRows(
            self.name, self.layout, self.ops, self.dtype, self.start, source=self, copy=copy
        )

    def select(self, rows: slice | Host) -> "Rows":
        """Return a view of some rows, which are not copied."""
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        return SelectedRows(
            self.name, self.layout, self.ops, self.dtype, source=self, positions=rows
        )

    def subset(self, rows: Host) -> "Rows":
        """Return a copy of some rows, on the host."""
        host = adapter_named("numpy")
        return ArrayRows(self.name, self.layout, host, self.precision, data=self.host(rows))

    def check_finite(self) -> None:
        """Raise an error that names the first NaN or infinity, if there is one.

        This reads every row, so it is called only once a result has shown that there may be one.
        """
        for rows in row_blocks(len(self), max(1, 2**22 // self.width)):
            block = self.host(rows)
            for row, column in np.argwhere(~np.isfinite(block))[:1]:
                where = f"{self.name}[:, {column}]"
                raise missing_value(where, block[row, column], self.position(rows.start + row))


@dataclass(frozen=True, kw_only=True)
class ArrayRows(Rows):
    """Rows that are one matrix, `data`, in its own library. It is dense, but in `SparseRows`."""

    data: Any

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def take(self, rows: slice | Host) -> Array:
        return self.ops.take_rows(self.data, rows)


class SparseRows(ArrayRows):
    """Rows whose `data` is a SciPy CSR matrix."""

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def entry_count(self) -> int:
        return int(self.data.nnz)

    def sparse_block(self, rows: slice | Host) -> Any:
        return self.data[rows]

    def take(self, rows: slice | Host) -> Array:
        return self.data[rows].toarray()

    def subset(self, rows: Host) -> Rows:
        return replace(self, data=self.data[rows])


class DaskRows(ArrayRows):
    """Rows whose `data` is a Dask array, from which they are fetched on request."""

    def take(self, rows: slice | Host) -> Array:
        block = self.data[rows].compute()
        return host_array(block.toarray() if hasattr(block, "toarray") else block, self.name)

    def select(self, rows: slice | Host) -> Rows:
        return replace(self, data=self.data[rows])

    def device_bytes(self, work: Workspace) -> float:
        return math.inf


@dataclass(frozen=True, kw_only=True)
class SelectedRows(Rows):
    """A view of the rows of `source` that are at the given `positions`, in that order."""

    source: Rows
    positions: Host

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_sparse(self) -> bool:
        return self.source.is_sparse

    @property
    def entry_count(self) -> int:
        return self.source.entry_count * len(self) // len(self.source)

    def _in_source(self, rows: slice | Host) -> slice | Host:
        """Locate some rows in `source`: by a slice if they are consecutive, which spares a copy."""
        at: Host = self.positions[rows]
        consecutive = isinstance(rows, slice) and len(at) and np.all(np.diff(at) == 1)
        return slice(int(at[0]), int(at[-1]) + 1) if consecutive else at

    def take(self, rows: slice | Host) -> Array:
        return self.source.take(self._in_source(rows))

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        return self.source.block(self._in_source(rows), ops, dtype)

    def sparse_block(self, rows: slice | Host) -> Any:
        return self.source.sparse_block(self._in_source(rows))

    def device_bytes(self, work: Workspace) -> float:
        return self.source.device_bytes(work) * len(self) / len(self.source)

    def subset(self, rows: Host) -> Rows:
        return self.source.subset(self.positions[rows])

    def position(self, row: int) -> int:
        return int(self.source.position(self.positions[row]))


@dataclass(frozen=True, kw_only=True)
class UploadedRows(Rows):
    """The rows of `source`, with a `copy` of them on a GPU. Each device reads its own."""

    source: Rows
    copy: Rows

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: slice | Host) -> Array:
        return self.source.take(rows)

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        nearest = self.copy if ops == self.copy.ops else self.source
        return nearest.block(rows, ops, dtype)

    def device_bytes(self, work: Workspace) -> float:
        return math.inf

    def position(self, row: int) -> int:
        return self.source.position(row)


@dataclass(frozen=True, kw_only=True)
class UnreadRows(Rows):
    """An X of which only the number of rows is known, such as one that another model will read.

    `argument` is the array, frame or list, as the user passed it.
    """

    argument: Any

    @classmethod
    def of(cls, X: Any) -> "UnreadRows":
        """Wrap X without reading any of its values."""
        return cls("X", Layout(1), adapter_named("numpy"), "float64", argument=X)

    def __len__(self) -> int:
        return row_count(self.argument)

    def take(self, rows: slice | Host) -> Array:
        raise NotImplementedError

    def select(self, rows: slice | Host) -> Rows:
        return replace(self, argument=take_rows(self.argument, np.arange(len(self))[rows]))


def row_count(X: Any) -> int:
    """The number of rows of an array, a frame or a list."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def take_rows(X: Any, rows: Host) -> Any:
    """Return some rows of an array, a frame or a list, in the same form."""
    import narwhals.stable.v2 as nw
    from sklearn.utils import _safe_indexing  # documented, despite its name

    frame = nw.from_native(X, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(frame, nw.DataFrame | nw.Series) and frame.implementation.is_pyarrow():
        return X.take(rows)  # which scikit-learn 1.6 cannot
    return _safe_indexing(X, rows)
