"""X, in whatever form it came, read a block of rows at a time."""

import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import (
    Adapter,
    Array,
    Host,
    adapter_for,
    adapter_named,
    densified,
    is_sparse_tensor,
    to_scipy,
)

from .._workspace import Workspace, row_blocks
from .columns import (
    Column,
    Frame,
    frame_columns,
    host_array,
    is_missing,
    missing_value,
    refuse_masked,
    stray_text,
)
from .fields import encode_fields, learn_layout
from .layout import Layout
from .series import VectorEntry, stacked

_NARROW = ("float32", "float16", "bfloat16")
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
        return "float32" if self.dtype in _NARROW or "float8" in self.dtype else "float64"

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


class FrameRows(Rows):
    """A data frame, as one array of numbers or category positions for each field."""

    def __len__(self) -> int:
        return len(self.data[0])

    def take(self, rows: slice | Host) -> Array:
        vectors: dict[int, Host] = {}

        def part(values: Any) -> Any:
            if not isinstance(values, VectorEntry):
                return values[rows]
            if (key := id(values.series)) not in vectors:
                vectors[key] = stacked(values.series[rows]).reshape(count, -1)
            return vectors[key][:, values.position]

        count = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        block, start = np.empty((count, self.width), self.precision), 0
        for field, values in zip(
            self.layout.fields or (), self.data if count else (), strict=False
        ):
            if field.width == 1 and not field.categories:
                block[:, start] = part(values)
            else:
                block[:, start : start + field.width] = field.numbers(part(values))
            start += field.width
        np.copyto(block, self.layout.fills, where=np.isnan(block))
        return block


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


def read_rows(
    X: Any,
    name: str = "X",
    layout: Layout | None = None,
    batch: bool = False,
    fitting: bool = False,
) -> Rows:
    """Rows to learn from: a matrix that matches `layout`, if there is one.

    Only a `batch` of a longer series may be empty. It may not bring new categories. With
    `fitting`, these are all the rows of a new model, which learns how to fill a frame's gaps.
    """
    return as_training_rows(*read_batches(X, name, layout, batch, fitting), batch)


def as_training_rows(rows: Rows, axes: tuple[int, ...], batch: bool) -> Rows:
    """`rows`, which were folded from the leading `axes`, without any autograd history."""
    name = rows.name
    if len(axes) != 1:
        fix = (
            f"{name}.reshape(-1, {rows.width}) for a row for each token, or pool each sequence"
            if axes
            else f"{name}.reshape(-1, 1) for one feature"
        )
        raise ValueError(
            f"{name} must have one row for each sample; got shape {(*axes, rows.width)}. Use {fix}."
        )
    if not len(rows) and not batch:
        raise ValueError(f"{name} has no rows (shape {(0, rows.width)}). Give at least two.")
    return replace(rows, data=rows.ops.detach(rows.data))


def read_batches(
    X: Any, name: str, layout: Layout | None, closed: bool = False, fitting: bool = False
) -> tuple[Rows, tuple[int, ...]]:
    """X as rows, and the leading axes that they were folded from."""
    if isinstance(X, Rows):
        return X, (len(X),)
    X = _matrix_of_anndata(X, name)
    if is_sparse_tensor(X):
        X = to_scipy(X) if X.ndim == 2 else densified(X)
    # A module that another thread is still importing has no names yet, and so no instances.
    sparse, dask = sys.modules.get("scipy.sparse"), sys.modules.get("dask.array")
    host = adapter_named("numpy")
    kind: type[Rows] = Rows
    lengths = layout.lengths if layout else None
    if sparse and hasattr(sparse, "issparse") and sparse.issparse(X):
        kind, ops, X = SparseRows, host, X.tocsr()
    elif dask and hasattr(dask, "Array") and isinstance(X, dask.Array):
        kind, ops = DaskRows, host
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
        if fitting and _is_better_gathered(X):
            return read_batches(X.compute(), name, layout)
    elif (columns := frame_columns(X, lengths, lazy=True)) is not None and _holds_rows(
        X, columns, layout
    ):
        rows = _frame_rows(
            columns, name, layout, closed, fitting, X.fitting if isinstance(X, Frame) else None
        )
        return rows, (len(rows),)
    elif columns and layout and layout.fields and hasattr(X, "to_frame") and hasattr(X, "iloc"):
        # One row of a pandas frame, whose index holds the columns' names.
        return _frame_rows(frame_columns(X.to_frame().T, lengths) or [], name, layout, closed), ()
    else:
        X = _numbers(X, name)
        ops = adapter_for(X) or host
    dtype = ops.dtype_name(X)
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
        raise TypeError(
            f"{name} has type {dtype}, but must hold real numbers. Convert it, or pass a data"
            " frame, whose text columns are encoded for you."
        )
    shape = tuple(map(int, X.shape))
    layout = _check_width(shape, name, layout)
    if len(shape) != 2:
        flat = (int(np.prod(shape[:-1])), shape[-1])
        with ops.context():
            X = ops.reshape(X, flat) if kind is Rows else X.reshape(flat)
    return kind(X, name, layout, ops, dtype), shape[:-1]


def _matrix_of_anndata(X: Any, name: str) -> Any:
    """The matrix of an `AnnData` object, and any other X as it is.

    A sparse matrix that is backed by a file is loaded, and stays sparse.
    """
    anndata: Any = getattr(sys.modules.get("anndata"), "AnnData", ())
    if isinstance(X, anndata):
        X = X.X
        if X is None:
            raise ValueError(
                f"{name} is an AnnData object with no matrix X. Pass one of its layers, or an"
                ' embedding such as .obsm["X_pca"].'
            )
    is_backed = type(X).__module__.startswith("anndata.") and hasattr(X, "to_memory")
    return X.to_memory() if is_backed else X


def known_to_numpy(X: Any, name: str) -> Any:
    """X, in a form that NumPy or SciPy takes if it is an `AnnData` or has sparse Dask chunks."""
    X = _matrix_of_anndata(X, name)
    has_sparse_chunks = hasattr(getattr(X, "_meta", None), "tocsr")
    return X.compute() if has_sparse_chunks else X


def _is_better_gathered(X: Any) -> bool:
    """Whether a Dask array has fewer rows than columns, and is small beside the free memory.

    It is then smaller than the covariance that each worker would send, which is singular too.
    """
    is_wide = X.ndim > 1 and math.prod(X.shape[:-1]) < X.shape[-1]
    return bool(is_wide and 4 * X.nbytes < adapter_named("numpy").free_memory())


def _holds_rows(X: Any, columns: list[Column], layout: Layout | None) -> bool:
    """A frame does, and so does a series of embeddings, or of a model's only column."""
    if hasattr(X, "columns") or columns[0].length:
        return True
    return bool(layout and [field.name for field in layout.fields or ()] == [columns[0].key])


def _numbers(X: Any, name: str) -> Array:
    refuse_masked(X, name)
    if adapter_for(X) and not isinstance(X, np.ndarray):
        return X
    X = host_array(X, name) if not isinstance(X, np.ndarray) else np.asarray(X)
    if X.dtype != object:
        return X
    try:
        if not any(isinstance(value, str | bytes) for value in X.flat):
            return X.astype("float64")
    except (TypeError, ValueError):
        pass
    for row, column in np.ndindex(X.shape) if X.ndim == 2 else ():
        value, label = X[row, column], f"{name}[:, {column}]"
        if is_missing(value):
            raise missing_value(label, value, row)
        if isinstance(value, str) and not all(isinstance(v, str) for v in X[:, column]):
            raise stray_text(label, value, row)
        if isinstance(value, str):
            break
    raise TypeError(
        f"{name} must be a rectangular array of real numbers, but holds text, other objects or"
        " rows of different lengths. Convert it, or pass a data frame, whose text columns are"
        " encoded for you."
    )


def _check_width(shape: Sequence[int], name: str, layout: Layout | None) -> Layout:
    if not shape or not shape[-1]:
        raise ValueError(
            f"{name} has no rows or no columns (shape {shape}). Give one row for each sample."
        )
    if layout and layout.needs_frame:
        raise TypeError(
            f"{name} is an array, but the model was fitted on a data frame with text columns, dates"
            " or missing values. Pass a data frame with the same column names."
        )
    if layout and shape[-1] != layout.width:
        raise ValueError(
            f"{name} has {shape[-1]} columns (shape {shape}), but the model was fitted on"
            f" {layout.width}. Pass the same columns, in the same order, along the last axis."
        )
    return layout or Layout(shape[-1])


def _frame_rows(
    columns: list[Column],
    name: str,
    layout: Layout | None,
    closed: bool,
    fitting: bool = False,
    among: Host | None = None,
) -> Rows:
    if layout is None or layout.fields is None:
        _check_width((len(columns[0].values) if columns else 0, len(columns)), name, layout)
        learned = learn_layout(columns, name, fitting, among)
        if layout and learned.needs_frame:
            raise TypeError(
                f"{name} has text or categorical columns, or dates, but the model was fitted on an"
                " array of numbers. Encode them as you did for the fit."
            )
        layout = learned
    fields = layout.fields or ()
    data = encode_fields(
        columns, layout, name, "refuse" if closed else "allow" if fitting else "warn"
    )
    numeric = {v.dtype for v, field in zip(data, fields, strict=True) if not field.categories}
    dtype = "float32" if numeric and all(t.name in _NARROW for t in numeric) else "float64"
    return FrameRows(data, name, layout, adapter_named("numpy"), dtype)
