"""Parquet and .npy files, whose columns have types."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._core.errors import InvalidValueError, escaped
from ..._data.values import texts_of
from ..notes import Notes
from .dialect import MOST_COLUMNS, TableOptions
from .frames import entry_names
from .limits import require_memory
from .table import Table

_BATCH_CELLS = 2**19
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
# For each of pandas' frequencies, NumPy's unit, how many make a period, and where period 0 starts.
_PERIODS = {
    "Y-DEC": ("Y", 1, 0),
    "A-DEC": ("Y", 1, 0),
    "Q-DEC": ("M", 3, 0),
    "M": ("M", 1, 0),
    "W-SUN": ("D", 7, -10),
    "D": ("D", 1, 0),
    "h": ("h", 1, 0),
    "min": ("m", 1, 0),
    "s": ("s", 1, 0),
}


class _FlatColumn(NamedTuple):
    """A column of numbers or text. `length` is that of the embedding that it is an entry of.

    `original` is the column in the file's own type, if that was converted to text.
    """

    name: str
    cells: Any
    length: int = 0
    original: Any = None


def parquet_batches(path: Path, options: TableOptions, whole: bool) -> Iterator[Table]:
    """Yield the rows of a Parquet file as tables. With `whole`, check first that all would fit."""
    import pyarrow.parquet as pq

    notes = Notes()
    try:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**16)
        if whole:
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            values = sum(g.column(j).num_values for g in groups for j in range(g.num_columns))
            require_memory(path, 4 * values)
        schema, rows = file.schema_arrow, file.metadata.num_rows
        _check_shape(path, rows, len(schema), options)
        categorical = _categorical(schema)
        batches = file.iter_batches(4096) if rows else [pa.RecordBatch.from_pylist([], schema)]
        unreadable = names = None  # which the first batch decides
        start = 1
        for batch in batches:
            flat, unreadable = _readable(path, batch, unreadable, notes)
            table = _typed(path, flat, start, options, notes)
            pairs = zip(options.names or [column.name for column in flat], flat, strict=True)
            table = replace(
                table, categorical=frozenset(n for n, c in pairs if c.name in categorical)
            )
            names = names or table.names
            if names != table.names:
                raise InvalidValueError(
                    f"{path}: a column's lists change their length at row {start}."
                )
            yield table
            start += len(batch)
    except pa.ArrowException as error:
        raise InvalidValueError(f"{path} cannot be read as Parquet: {error}") from None


def _categorical(schema: Any) -> set[str]:
    """Name the columns of categories. Arrow's type shows those of text, and pandas the others."""
    recorded = (schema.pandas_metadata or {}).get("columns", ())
    names = {c.get("field_name") for c in recorded if c.get("pandas_type") == "categorical"}
    return names | {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _readable(
    path: Path, batch: Any, unreadable: set[str] | None, notes: Notes
) -> tuple[list[_FlatColumn], set[str]]:
    """Flatten a batch's columns, and return them with the names of those that are `unreadable`.

    The first batch, for which that is None, decides which those are. They are given no values.
    """
    parts: list[list[_FlatColumn]] = []
    found = set(unreadable or ())
    for field, column in zip(batch.schema, batch.columns, strict=True):
        name = field.name
        try:
            if name not in found:
                parts.append(_flat(path, name, _unwrapped(field, column)))
        except (ValueError, pa.ArrowException) as error:
            if unreadable is not None:
                raise InvalidValueError(
                    f"{path}: column {name!r} cannot be read. {error}"
                ) from None
            found.add(name)
            notes.remark(
                escaped(f"{name}: has no values that can be read, being of type {column.type}")
            )
        if name in found:
            parts.append([_FlatColumn(name, pa.repeat("", len(batch)))])
    lengths = [(n, part[0].length) for n, part in zip(batch.schema.names, parts, strict=True)]
    pairs = zip(chain(*parts), chain(*entry_names(lengths)), strict=True)
    return [c._replace(name=name) if name.endswith("]") else c for c, name in pairs], found


def _unwrapped(field: Any, column: Any) -> Any:
    """Convert a tensor to a flat list, in the order of its storage, and a period to its start."""
    name = getattr(field.type, "extension_name", "")
    if name == "arrow.fixed_shape_tensor":
        return column.storage
    # Arrow knows pandas' types only once pandas has used them.
    recorded = field.metadata or {}
    if name == "pandas.period":
        frequency, column = field.type.freq, column.storage
    elif recorded.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(recorded[b"ARROW:extension:metadata"])["freq"]
    else:
        return column
    if frequency not in _PERIODS:
        raise InvalidValueError(
            f"Its periods have the frequency {frequency!r}. Save their first days."
        )
    unit, length, origin = _PERIODS[frequency]
    starts = (length * column.fill_null(0).to_numpy() + origin).astype(f"M8[{unit}]")
    return pa.array(starts.astype("M8[s]"), mask=column.is_null().to_numpy(zero_copy_only=False))


def _flat(path: Path, name: str, column: Any) -> list[_FlatColumn]:
    """Convert a column to numbers or text, or a column of embeddings to one for each entry."""
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return [
            _FlatColumn(name, column.cast(pa.float32()) if pa.types.is_float16(kind) else column)
        ]
    if pa.types.is_duration(kind):
        return [_FlatColumn(name, column)]
    if _is_text_in_bytes(column):
        texts = texts_of(column.fill_null(b"").to_numpy(zero_copy_only=False))
        return [_FlatColumn(name, pa.array(texts, pa.string()), original=column)]
    if not pa.types.is_nested(kind):
        return [_FlatColumn(name, pc.fill_null(column.cast(pa.string()), ""), original=column)]
    lengths = pc.unique(pc.list_value_length(column)).to_pylist()
    if len(lengths) != 1 or not lengths[0]:
        raise InvalidValueError(
            f"{path}: the lists in column {name!r} differ in length, or are missing."
        )
    entries = column.flatten()
    return _vector(path, name, (entries[j :: lengths[0]] for j in range(lengths[0])))


def _is_text_in_bytes(column: Any) -> bool:
    """Whether bytes are like names in any encoding, and not like images, which have zeros."""
    if column.type not in (pa.binary(), pa.large_binary()):
        return False
    letters, zeros = (pc.any(pc.match_substring_regex(column, p)) for p in ("[A-Za-z]", r"\x00"))
    return bool(letters.as_py()) and not zeros.as_py()


def _vector(path: Path, name: str, entries: Iterable[Any]) -> list[_FlatColumn]:
    """Name the `entries` of an embedding name0, name1 and so on, and record its length in each."""
    flat = [c for j, entry in enumerate(entries) for c in _flat(path, f"{name}{j}", entry)]
    return [column._replace(length=len(flat)) for column in flat]


def npy_batches(path: Path, options: TableOptions) -> Iterator[Table]:
    """Yield the rows of a .npy vector or matrix as tables, from a memory map."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except Exception as error:  # a damaged header raises whatever its parser does
        raise InvalidValueError(
            f"{path} cannot be read as an array without pickle: {error}"
        ) from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biufU":
        raise InvalidValueError(
            f"{path} has shape {array.shape} and type {array.dtype}. Save a matrix of numbers, with"
            " one row for each sample."
        )
    array = array[:, None] if array.ndim == 1 else array
    _check_shape(path, len(array), array.shape[1], options)
    notes = Notes()
    step = max(4096, _BATCH_CELLS // array.shape[1])
    for start in range(0, max(1, len(array)), step):
        block = np.ascontiguousarray(array[start : start + step].T, array.dtype.newbyteorder("="))
        flat = _vector(path, options.stem, map(pa.array, block))
        yield _typed(path, flat, start + 1, options, notes)


def _check_shape(path: Path, rows: int, columns: int, options: TableOptions) -> None:
    if not (rows or options.private) or not 0 < columns <= MOST_COLUMNS:
        raise InvalidValueError(
            f"{path} has {rows:,} rows and {columns:,} columns. A table needs some rows, and from 1"
            f" to {MOST_COLUMNS:,} columns."
        )


def _typed(
    path: Path, flat: list[_FlatColumn], start: int, options: TableOptions, notes: Notes
) -> Table:
    """Make a table of `flat` columns, whose first row is number `start` in the file."""
    names = options.names or [column.name for column in flat]
    if len(names) != len(flat):
        raise InvalidValueError(
            f"{path} has {len(flat)} columns, but {len(names)} distinct names. Check --names."
        )
    lengths = {} if options.names else {c.name: c.length for c in flat if c.length}
    lines = start + np.arange(len(flat[0].cells))
    table = Table.of(str(path), zip(names, (c.cells for c in flat), strict=True), lines, options)
    typed = {n: c.original for n, c in zip(names, flat, strict=True) if c.original is not None}
    texts = frozenset(name for name, array in typed.items() if array.type in _TEXT_TYPES)
    verbatim = table.verbatim | typed
    return replace(table, unit="row", notes=notes, lengths=lengths, verbatim=verbatim, texts=texts)
