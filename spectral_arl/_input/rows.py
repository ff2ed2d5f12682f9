"""X, in whatever form it came: the columns that a model expects, and dense blocks of rows."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for, adapter_named

from .. import _checks
from .._errors import UnseenWarning, warn
from .._files.archive import Node, Tree
from .._workspace import Workspace, row_blocks
from .columns import (
    Column,
    VectorEntry,
    as_number,
    factorized,
    frame_columns,
    host_array,
    listing,
    missing_value,
    refuse_masked,
    same_numbers,
    stacked,
)

_NARROW = ("float32", "float16", "bfloat16")
_FEW_CATEGORIES = 50
_MOST_CATEGORIES = 1000
_MOSTLY_ZERO = 0.05  # the share of entries, above which dense blocks multiply faster
_ON_EVERY_GPU = (
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "bool",
)


@dataclass(frozen=True)
class Field:
    """A named column: one number, or one indicator for each of its sorted `categories`.

    `length` is that of the vector that it is one entry of, if any.
    """

    name: str
    categories: tuple[str, ...] | None = None
    length: int = 0

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Layout:
    """`width` numbers a row, made from `fields` if the model was fitted on a data frame."""

    width: int
    fields: tuple[Field, ...] | None = None

    @property
    def names(self) -> list[str]:
        """A name for each of the numbers."""
        if self.fields is None:
            return [f"x{j}" for j in range(self.width)]
        return [
            name
            for f in self.fields
            for name in ([f"{f.name}={c}" for c in f.categories] if f.categories else [f.name])
        ]

    @property
    def indicators(self) -> Host:
        """Which of the numbers stand for a category."""
        if self.fields is None:
            return np.zeros(self.width, dtype=bool)
        return np.repeat([bool(f.categories) for f in self.fields], [f.width for f in self.fields])

    def write(self) -> Tree:
        return {"columns": self.width, "fields": self.fields and list(map(asdict, self.fields))}

    @classmethod
    def read(cls, node: Node) -> "Layout":
        named = tuple(map(_read_field, node.nodes("fields"))) if node.has("fields") else None
        width = _checks.integer("columns", node.get("columns", int))
        if named is not None and sum(field.width for field in named) != width:
            raise ValueError("the fields do not add up to the columns")
        if repeated := _repeated(named or ()):
            warn(
                f"This model has several features named {repeated}, and was fitted on only one of"
                " each. It gives the results that it always did. Fit it again to use them all."
            )
        return cls(width, named)


def _read_field(node: Node) -> Field:
    categories = node.items("categories", str) if node.has("categories") else None
    if categories is not None and (not categories or list(categories) != sorted(set(categories))):
        raise ValueError("categories are not distinct and sorted")
    return Field(node.get("name", str), categories, node.get("length", int))


def like_an_identifier(distinct: int, rows: int) -> bool:
    """Whether a column of text has too many values to be categories."""
    return distinct > min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, rows / 2))


def learn_layout(columns: list[Column], name: str) -> Layout:
    fields = tuple(_learn_field(column, name) for column in columns)
    if repeated := _repeated(fields):
        raise ValueError(f"{name} has several columns named {repeated}. Give each its own name.")
    return Layout(sum(field.width for field in fields), fields)


def _repeated(fields: Iterable[Field]) -> str:
    return listing(name for name, count in Counter(f.name for f in fields).items() if count > 1)


def _learn_field(column: Column, name: str) -> Field:
    label, values = f"{name}[{column.key!r}]", column.values
    if isinstance(values, VectorEntry):
        return Field(str(column.key), None, column.length)
    values, _ = factorized(values, label)
    if not column.categorical and values.dtype.kind not in "US":
        return Field(str(column.key), None, column.length)
    categories = np.union1d(values.astype(str), np.array(column.categories, dtype=str))
    count, rows = len(categories), len(column.values)
    if not column.categorical and like_an_identifier(count, rows):
        raise ValueError(
            f"{label} is text with {count} distinct values in {rows} rows"
            f" ({listing(categories, 3)}), like an identifier. Leave it out, convert it to numbers,"
            " or make it categorical to get one feature for each value."
        )
    if not column.categorical:
        _warn_of_numbers_as_text(categories.tolist(), label)
    return Field(str(column.key), tuple(categories.tolist()), column.length)


def _warn_of_numbers_as_text(categories: list[str], label: str) -> None:
    """One mark for a missing value turns a whole column into text when a file is read."""
    words = [text for text in categories if as_number(text) is None]
    if len(categories) - len(words) > max(2, len(words)):
        warn(
            f"{label} is text, so each of its {len(categories)} values is a category, but they look"
            f" like numbers{f' (except {listing(words)})' * bool(words)}. Convert it to numbers, or"
            " make it categorical to confirm."
        )


def encode_fields(
    columns: list[Column], fields: tuple[Field, ...], name: str, closed: bool
) -> list[Any]:
    """For each field, its numbers or its categories' positions.

    A category that was never seen is -1, or an error if the categories are `closed`.
    """
    lengths = {field.name: field.length for field in fields}
    # Of two columns with one name, the one whose vector has the fitted length is meant.
    given = {c.key: c for c in sorted(columns, key=lambda c: c.length == lengths.get(str(c.key)))}
    if missing := [field.name for field in fields if field.name not in given]:
        raise ValueError(
            f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
            f" It has {listing(given, 20)}. Columns are matched by name."
        )
    return [_encode(given[f.name], f, f"{name}[{f.name!r}]", closed) for f in fields]


def _encode(column: Column, field: Field, label: str, closed: bool) -> Any:
    if column.length and field.length and column.length != field.length:
        raise ValueError(
            f"{label} is an entry of a vector of length {column.length}, but the model was fitted"
            f" on length {field.length}. Give vectors from the same source."
        )
    values = column.values
    if isinstance(values, VectorEntry):
        if field.categories is None:
            return values
        values = stacked(values.series)[:, values.position]
    values, positions = factorized(values, label)
    if field.categories is None:
        if values.size and values.dtype.kind not in "biuf":
            raise TypeError(
                f"{label} holds {listing(values[:3].astype(str))} of type {values.dtype}, where"
                " numbers are needed. Convert the column to numbers."
            )
        return values if values.size else np.zeros(0)
    if positions is None:
        values, positions = np.unique(values, return_inverse=True)
    values, known = _as_text(values, field.categories), np.array(field.categories)
    codes = np.minimum(np.searchsorted(known, values), len(known) - 1)
    unseen = known[codes] != values
    if unseen.any():
        count = np.count_nonzero(unseen[positions])
        found = f"{label} has {count} rows with new categories ({listing(values[unseen])})."
        if closed:
            raise ValueError(f"{found} Make it a categorical that lists them all from the start.")
        effect = "The model never saw them, so they count as none of the known ones."
        warn(f"{found} {effect}", UnseenWarning)
    return np.where(unseen, -1, codes).astype(np.min_scalar_type(-len(known)))[positions]


def _as_text(values: Host, known: tuple[str, ...]) -> Host:
    """Spelled as the `known` categories are, if the type has changed: 1.0 and True are both 1."""
    if values.dtype.kind not in "biuf":
        return values.astype(str)
    labels = values.astype(str).tolist()
    same = same_numbers(set(labels) - set(known), known)
    return np.array([same.get(label, label) for label in labels], dtype=str)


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
        if ops.on_gpu and ops.has_float64 and values.dtype.name in _ON_EVERY_GPU:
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
        ops, spans = work.ops, row_blocks(len(self), work.block_rows(self.width))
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
            column = part(values)[:, None]
            wide = column == np.arange(field.width) if field.categories else column
            block[:, start : start + field.width] = wide
            start += field.width
        return block


class DaskRows(Rows):
    """A Dask array, whose rows are fetched on request."""

    def take(self, rows: slice | Host) -> Array:
        block = self.data[rows].compute()
        return host_array(block, self.name)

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


def read_rows(X: Any, name: str = "X", layout: Layout | None = None, batch: bool = False) -> Rows:
    """Rows to learn from: a matrix that matches `layout`, if there is one.

    Only a `batch` of a longer series may be empty. It may not bring new categories.
    """
    rows, axes = read_batches(X, name, layout, closed=batch)
    if len(axes) != 1:
        raise ValueError(
            f"{name} must have one row for each sample; got shape {(*axes, rows.width)}."
            f" Use {name}.reshape(-1, 1) for one feature, or {name}.reshape(len({name}), -1)"
            " to flatten each sample."
        )
    if not len(rows) and not batch:
        raise ValueError(f"{name} has no rows (shape {(0, rows.width)}). Give at least two.")
    return replace(rows, data=rows.ops.detach(rows.data))


def read_batches(
    X: Any, name: str, layout: Layout | None, closed: bool = False
) -> tuple[Rows, tuple[int, ...]]:
    """X as rows, and the leading axes that they were folded from."""
    # A module that another thread is still importing has no names yet, and so no instances.
    sparse, dask = sys.modules.get("scipy.sparse"), sys.modules.get("dask.array")
    host = adapter_named("numpy")
    kind: type[Rows] = Rows
    lengths = {field.name: field.length for field in layout.fields or ()} if layout else None
    if sparse and hasattr(sparse, "issparse") and sparse.issparse(X):
        kind, ops, X = SparseRows, host, X.tocsr()
    elif dask and hasattr(dask, "Array") and isinstance(X, dask.Array):
        kind, ops = DaskRows, host
        X = X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X
    elif (columns := frame_columns(X, lengths, lazy=True)) is not None and _holds_rows(
        X, columns, layout
    ):
        rows = _frame_rows(columns, name, layout, closed)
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
    if layout and layout.indicators.any():
        raise TypeError(
            f"{name} is an array, but the model was fitted on a data frame with text columns."
            " Pass a data frame with the same column names."
        )
    if layout and shape[-1] != layout.width:
        raise ValueError(
            f"{name} has {shape[-1]} columns (shape {shape}), but the model was fitted on"
            f" {layout.width}. Pass the same columns, in the same order, along the last axis."
        )
    return layout or Layout(shape[-1])


def _frame_rows(columns: list[Column], name: str, layout: Layout | None, closed: bool) -> Rows:
    if layout is None or layout.fields is None:
        _check_width((len(columns[0].values) if columns else 0, len(columns)), name, layout)
        learned = learn_layout(columns, name)
        if layout and learned.indicators.any():
            raise TypeError(
                f"{name} has text or categorical columns, but the model was fitted on an array"
                " of numbers. Encode them as you did for the fit."
            )
        layout = learned
    fields = layout.fields or ()
    data = encode_fields(columns, fields, name, closed)
    numeric = {v.dtype.name for v, field in zip(data, fields, strict=True) if not field.categories}
    dtype = "float32" if numeric and numeric <= set(_NARROW) else "float64"
    return FrameRows(data, name, layout, adapter_named("numpy"), dtype)
