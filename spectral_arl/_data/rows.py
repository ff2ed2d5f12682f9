"""The rows of X, wherever they lie, read a block at a time."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import (
    Adapter,
    Array,
    Host,
    adapter_named,
)

from .._workspace import Workspace, row_blocks
from .layout import Layout
from .values import host_array, missing_value

NARROW_FLOATS = ("float32", "float16", "bfloat16")
_MOSTLY_ZERO = 0.05  # the share of entries, above which dense blocks multiply faster
_ON_EVERY_GPU = re.compile("float(16|32|64)|int(8|16|32|64)|uint8|bool")


@dataclass(frozen=True)
class Rows:
    """A dense matrix in its own library. It is only read, and never copied whole on the host.

    `name` is the argument as the user typed it, `dtype` the name of its type, and `start` the
    position of the first row in that argument.
    """

    data: Any
    name: str
    layout: Layout
    ops: Adapter
    dtype: str
    start: int = 0

    def __len__(self) -> int:
        return int(self.data.shape[0])

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def precision(self) -> str:
        """The float type that holds these values."""
        return "float32" if self.dtype in NARROW_FLOATS or "float8" in self.dtype else "float64"

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def entry_count(self) -> int:
        """About how many numbers are stored."""
        return len(self) * self.width

    @property
    def mostly_zero(self) -> bool:
        """Whether these are sparse rows, with so few entries that sparse products win."""
        return self.is_sparse and self.entry_count <= _MOSTLY_ZERO * len(self) * self.width

    def position(self, row: int) -> int:
        """Where a row is in the argument that the user passed."""
        return self.start + row

    def take(self, rows: slice | Host) -> Array:
        return self.ops.take_rows(self.data, rows)

    def host(self, rows: slice | Host) -> Host:
        """Some rows in NumPy, in `precision`."""
        return np.asarray(self.ops.to_host(self.take(rows)), dtype=self.precision)

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        """Some rows on the device of `ops`. They may share the user's memory."""
        if ops == self.ops:
            return ops.astype(self.take(rows), dtype)
        values = self.ops.to_host(self.take(rows))
        if ops.on_gpu and ops.has_float64 and _ON_EVERY_GPU.fullmatch(values.dtype.name):
            return ops.astype(ops.from_host(values, values.dtype.name), dtype)  # a faster cast
        return ops.from_host(values, dtype)

    def sparse_block(self, rows: slice | Host) -> Any:
        """Some rows as a CSR matrix, if they are `mostly_zero`."""
        raise NotImplementedError

    def device_bytes(self, work: Workspace) -> float:
        """The size of a copy on the workspace's GPU. It is infinite if none is worth making."""
        moves = work.ops.on_gpu and self.ops != work.ops and not self.is_sparse
        return len(self) * self.width * np.dtype(self.precision).itemsize if moves else math.inf

    def on_device(self, work: Workspace) -> "Rows":
        """These rows, with a copy on the workspace's device, from which blocks are then read."""
        ops, spans = work.ops, row_blocks(len(self), work.block_rows(self.width, self.precision))
        with ops.context():
            blocks = (self.block(span, ops, self.precision) for span in spans)
            copy = ops.stack_rows(blocks, (len(self), self.width), self.precision)
        both = self, Rows(copy, self.name, self.layout, ops, self.precision)
        return UploadedRows(both, self.name, self.layout, self.ops, self.dtype, self.start)

    def select(self, rows: slice | Host) -> "Rows":
        """Some rows, left where they are."""
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return SelectedRows((self, rows), self.name, self.layout, self.ops, self.dtype)

    def subset(self, rows: Host) -> "Rows":
        """Some rows, copied to the host."""
        return Rows(self.host(rows), self.name, self.layout, adapter_named("numpy"), self.precision)

    def check_finite(self) -> None:
        """Name the first NaN or infinity. Called once a result has shown that there may be one."""
        for rows in row_blocks(len(self), max(1, 2**22 // self.width)):
            block = self.host(rows)
            for row, column in np.argwhere(~np.isfinite(block))[:1]:
                where = f"{self.name}[:, {column}]"
                raise missing_value(where, block[row, column], self.position(rows.start + row))


class SparseRows(Rows):
    """A SciPy CSR matrix."""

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


class DaskRows(Rows):
    """A Dask array, whose rows are fetched on request."""

    def take(self, rows: slice | Host) -> Array:
        block = self.data[rows].compute()
        return host_array(block.toarray() if hasattr(block, "toarray") else block, self.name)

    def select(self, rows: slice | Host) -> Rows:
        return replace(self, data=self.data[rows])

    def device_bytes(self, work: Workspace) -> float:
        return math.inf


class SelectedRows(Rows):
    """Some other `Rows`, in any order. `data` is those, and the position of each row in them."""

    def __len__(self) -> int:
        return len(self.data[1])

    @property
    def is_sparse(self) -> bool:
        return bool(self.data[0].is_sparse)

    @property
    def entry_count(self) -> int:
        return int(self.data[0].entry_count * len(self) // len(self.data[0]))

    def _in_source(self, rows: slice | Host) -> slice | Host:
        """A slice where the rows are consecutive there, which spares a copy."""
        at: Host = self.data[1][rows]
        consecutive = isinstance(rows, slice) and len(at) and np.all(np.diff(at) == 1)
        return slice(int(at[0]), int(at[-1]) + 1) if consecutive else at

    def take(self, rows: slice | Host) -> Array:
        return self.data[0].take(self._in_source(rows))

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        return self.data[0].block(self._in_source(rows), ops, dtype)

    def sparse_block(self, rows: slice | Host) -> Any:
        return self.data[0].sparse_block(self._in_source(rows))

    def device_bytes(self, work: Workspace) -> float:
        return float(self.data[0].device_bytes(work) * len(self) / len(self.data[0]))

    def subset(self, rows: Host) -> Rows:
        subset: Rows = self.data[0].subset(self.data[1][rows])
        return subset

    def position(self, row: int) -> int:
        return int(self.data[0].position(self.data[1][row]))


class UploadedRows(Rows):
    """`data` is some other `Rows`, and their copy on a GPU. Each device reads its own."""

    def __len__(self) -> int:
        return len(self.data[0])

    def take(self, rows: slice | Host) -> Array:
        return self.data[0].take(rows)

    def block(self, rows: slice | Host, ops: Adapter, dtype: str) -> Array:
        return self.data[ops == self.data[1].ops].block(rows, ops, dtype)

    def device_bytes(self, work: Workspace) -> float:
        return math.inf

    def position(self, row: int) -> int:
        return int(self.data[0].position(row))


class UnreadRows(Rows):
    """An X of which only the number of rows is known, such as one that another model will read."""

    @classmethod
    def of(cls, X: Any) -> "UnreadRows":
        return cls(X, "X", Layout(1), adapter_named("numpy"), "float64")

    def __len__(self) -> int:
        return row_count(self.data)

    def take(self, rows: slice | Host) -> Array:
        raise NotImplementedError

    def select(self, rows: slice | Host) -> Rows:
        return replace(self, data=take_rows(self.data, np.arange(len(self))[rows]))


def row_count(X: Any) -> int:
    """The number of rows of an array, a frame or a list."""
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def take_rows(X: Any, rows: Host) -> Any:
    """Some rows of an array, a frame or a list, in the same form."""
    import narwhals.stable.v2 as nw
    from sklearn.utils import _safe_indexing  # documented, despite its name

    frame = nw.from_native(X, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(frame, nw.DataFrame | nw.Series) and frame.implementation.is_pyarrow():
        return X.take(rows)  # which scikit-learn 1.6 cannot
    return _safe_indexing(X, rows)
