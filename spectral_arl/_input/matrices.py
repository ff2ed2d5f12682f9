"""Read X, in whatever form it came, as `Rows`."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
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

from .._core.errors import InvalidTypeError, InvalidValueError
from .._data.column import Column
from .._data.layout import Layout
from .._data.rows import ArrayRows, DaskRows, Rows, SparseRows
from .._data.values import host_array, is_missing, listing, missing_value, refuse_masked
from .._tables.columns.field import Policy
from .._tables.layout import Frame, TableLayout
from .annotated import column_order, matrix_of, var_names
from .forms import frame_columns


def read_rows(
    X: Any,
    name: str = "X",
    layout: Layout | None = None,
    batch: bool = False,
    fitting: bool = False,
) -> Rows:
    """Read X as rows to learn from: a matrix that matches `layout`, if there is one.

    Only a `batch` of a longer series may be empty. It may not bring new categories. With
    `fitting`, these are all the rows of a new model, which learns how to fill a frame's gaps.
    """
    return as_training_rows(*read_batches(X, name, layout, batch, fitting), batch)


def as_training_rows(rows: Rows, axes: tuple[int, ...], batch: bool) -> Rows:
    """Check that `rows` came from an array with one leading axis, and drop autograd's history."""
    name = rows.name
    if len(axes) != 1:
        if axes:
            fix = f"{name}.reshape(-1, {rows.width}) for a row for each token"
            fix += ", or pool each sequence"
        else:
            fix = f"{name}.reshape(-1, 1) for one feature"
        raise InvalidValueError(
            f"{name} must have one row for each sample; got shape {(*axes, rows.width)}. Use {fix}."
        )
    if not len(rows) and not batch:
        raise InvalidValueError(f"{name} has no rows (shape {(0, rows.width)}). Give at least two.")
    if isinstance(rows, ArrayRows):
        return replace(rows, data=rows.ops.detach(rows.data))
    return rows


def read_batches(
    X: Any, name: str, layout: Layout | None, closed: bool = False, fitting: bool = False
) -> tuple[Rows, tuple[int, ...]]:
    """Read X as rows, and return them with the shape of the leading axes that they were in.

    A `closed` table may bring no gap and no new category. With `fitting`, these are all the rows of
    a new model.
    """
    if isinstance(X, Rows):
        return X, (len(X),)
    names = var_names(X)
    X = matrix_of(X, name, _fitted_names(layout) if names else ())
    if is_sparse_tensor(X):
        X = to_scipy(X) if X.ndim == 2 else densified(X)
    # A module that another thread is still importing has no names yet, and so no instances.
    sparse, dask = sys.modules.get("scipy.sparse"), sys.modules.get("dask.array")
    host = adapter_named("numpy")
    if names and layout is None:
        layout = Layout(len(names), var_names=names)
    if sparse and hasattr(sparse, "issparse") and sparse.issparse(X):
        return _array_rows(SparseRows, X.tocsr(), host, name, layout)
    if dask and hasattr(dask, "Array") and isinstance(X, dask.Array):
        if np.isnan(X.shape).any():
            X = X.copy().compute_chunk_sizes()
        if fitting and _is_better_gathered(X):
            return read_batches(X.compute(), name, layout)
        return _array_rows(DaskRows, X, host, name, layout)
    policy: Policy = "learned" if fitting else "noted"
    if closed:
        policy = "refused"
    if (table := _read_if_table(X, name, layout, policy)) is not None:
        return table
    X = _numbers(X, name)
    return _array_rows(ArrayRows, X, adapter_for(X) or host, name, layout)


def _array_rows(
    kind: type[ArrayRows], X: Any, ops: Adapter, name: str, layout: Layout | None
) -> tuple[Rows, tuple[int, ...]]:
    """Check the type and width of an array, and flatten its leading axes, whose shape is kept."""
    dtype = ops.dtype_name(X)
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
        raise InvalidTypeError(
            f"{name} has type {dtype}, but must hold real numbers. Convert it, or pass a data"
            " frame, whose text columns are encoded for you."
        )
    shape = tuple(map(int, X.shape))
    layout = _check_width(shape, name, layout)
    if len(shape) != 2:
        flat = (int(np.prod(shape[:-1])), shape[-1])
        with ops.context():
            X = ops.reshape(X, flat) if kind is ArrayRows else X.reshape(flat)
    return kind(name, layout, ops, dtype, data=X), shape[:-1]


def _read_if_table(
    X: Any, name: str, layout: Layout | None, policy: Policy
) -> tuple[Rows, tuple[int, ...]] | None:
    """Read a table, or one row of it, as `read_batches` does. Return None for any other X."""
    lengths = layout.lengths if layout else None
    columns = frame_columns(X, lengths, lazy=True)
    if columns is not None and _holds_rows(X, columns, layout):
        frame = X if isinstance(X, Frame) else Frame(columns)
        rows = _table_rows(frame, name, layout, policy)
        return rows, (len(rows),)
    if columns and layout and layout.fields and hasattr(X, "to_frame") and hasattr(X, "iloc"):
        # One row of a pandas frame, whose index holds the columns' names.
        frame = Frame(frame_columns(X.to_frame().T, lengths) or [])
        return _table_rows(frame, name, layout, policy), ()
    return None


def _fitted_names(layout: Layout | None) -> Sequence[str]:
    """The names of a fit's columns, if it had any, and a matrix can stand for them."""
    if layout is None or layout.needs_frame:
        return ()
    return layout.names if layout.fields else layout.var_names


def known_to_numpy(X: Any, name: str, expected: Sequence[str] = ()) -> Any:
    """X, in a form that NumPy or SciPy takes if it is an `AnnData` or has sparse Dask chunks.

    The columns of an `AnnData` are put in the order of any `expected` names.
    """
    X = matrix_of(X, name, expected)
    has_sparse_chunks = hasattr(getattr(X, "_meta", None), "tocsr")
    return X.compute() if has_sparse_chunks else X


def _is_better_gathered(X: Any) -> bool:
    """Whether a Dask array has fewer rows than columns, and is small beside the free memory.

    It is then smaller than the covariance that each worker would send, which is singular too.
    """
    is_wide = X.ndim > 1 and math.prod(X.shape[:-1]) < X.shape[-1]
    return bool(is_wide and 4 * X.nbytes < adapter_named("numpy").free_memory())


def _holds_rows(X: Any, columns: list[Column], layout: Layout | None) -> bool:
    """Whether X has a row for each sample, and is not a single row of a frame.

    A frame has, and so has a series of embeddings, or of a model's only column.
    """
    if hasattr(X, "columns") or columns[0].length:
        return True
    return bool(layout and [field.name for field in layout.fields or ()] == [columns[0].key])


def _table_rows(frame: Frame, name: str, layout: Layout | None, policy: Policy) -> Rows:
    """Read a table by `layout`. A model of an array takes one of plain numbers, by position."""
    if isinstance(layout, TableLayout):
        return frame.rows(name, layout, policy)
    columns = frame.columns
    if order := column_order([str(c.key) for c in columns], _fitted_names(layout), name):
        columns = [columns[j] for j in order]
        frame = replace(frame, columns=columns)
    _check_width((len(columns[0].values) if columns else 0, len(columns)), name, layout)
    rows = frame.rows(name, None, policy)
    if layout and rows.layout.needs_frame:
        raise InvalidTypeError(
            f"{name} has text or categorical columns, or dates, but the model was fitted on an"
            " array of numbers. Encode them as you did for the fit."
        )
    return rows


def _numbers(X: Any, name: str) -> Array:
    """Return X as an array of numbers, or raise an error that names the first cell that is none."""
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
    if X.ndim == 2:
        _refuse_odd_cell(X, name)
    raise InvalidTypeError(
        f"{name} must be a rectangular array of real numbers, but holds text, other objects or"
        " rows of different lengths. Convert it, or pass a data frame, whose text columns are"
        " encoded for you."
    )


def _refuse_odd_cell(X: Host, name: str) -> None:
    """Name the first gap or stray text in a matrix of objects, unless a text column comes first."""
    for row, column in np.ndindex(X.shape):
        value = X[row, column]
        label = f"{name}[:, {column}]"
        if is_missing(value):
            raise missing_value(label, value, row)
        if isinstance(value, str) and not all(isinstance(v, str) for v in X[:, column]):
            raise InvalidTypeError(
                f"{label} has {listing([value])} at row {row}, where numbers are needed. Correct it"
                " or, if it stands for no value, make it NaN in a data frame."
            )
        if isinstance(value, str):
            return


def _check_width(shape: Sequence[int], name: str, layout: Layout | None) -> Layout:
    """Check an array's `shape` against a fitted `layout`. Return that layout, or else a new one."""
    if not shape or not shape[-1]:
        raise InvalidValueError(
            f"{name} has no rows or no columns (shape {shape}). Give one row for each sample."
        )
    if layout and layout.needs_frame:
        raise InvalidTypeError(
            f"{name} is an array, but the model was fitted on a data frame with text columns, dates"
            " or missing values. Pass a data frame with the same column names."
        )
    if layout and shape[-1] != layout.width:
        raise InvalidValueError(
            f"{name} has {shape[-1]} columns (shape {shape}), but the model was fitted on"
            f" {layout.width}. Pass the same columns, in the same order, along the last axis."
        )
    return layout or Layout(shape[-1])
