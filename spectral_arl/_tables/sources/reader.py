"""CSV and TSV (also gzipped), .xlsx, Parquet and .npy files, whole or in batches."""

import gzip
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spectral_arl_backends import adapter_named

from ..._core.errors import InvalidValueError
from ..cells import Cells
from ..text.spelling import spelling_key
from ..totals import TOTAL_WORD, refuse_subtotals
from .delimited import text_batches
from .dialect import TableOptions
from .foot import without_foot
from .limits import require_memory
from .table import Table
from .text_file import open_bytes
from .typed_files import npy_batches, parquet_batches
from .workbook import sheet_batches, unpacked_size

_HDF5 = b"\x89HDF"
_USER_BLOCK = 512  # bytes that may precede the signature of HDF5, as in MATLAB's files
_NOT_TABLES = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx, with no password",
    b"BZh9": "compressed, and not by gzip. Unpack it first",
    b"\xfd7zXZ": "compressed, and not by gzip. Unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed, and not by gzip. Unpack it first",
    _HDF5: "an HDF5 file, such as an .h5ad. Export it as Parquet, or read it from Python",
    b"ARROW1": "an Arrow or Feather file. Save the table as Parquet",
    b"SQLite": "a database. Export the table as CSV",
    b"%PDF": "a PDF. Export the table as CSV",
}


def table_batches(path: Path, options: TableOptions, whole: bool = False) -> Iterator[Table]:
    """Yield a file's rows in order, as tables that share one list of notes.

    With `whole`, a file that would not fit in memory is refused at once.
    """
    batches = _batches(path, options, whole)
    again = partial(_batches, path, options, whole=False)
    shared: dict[str, Any] = {"again": again, "known_formats": {}}
    return map(_without_subtotals, without_foot(replace(batch, **shared) for batch in batches))


def _without_subtotals(table: Table) -> Table:
    """Return `table`, or raise an error if some of its rows are the totals of others."""
    options = table.options
    if options.private:
        return table
    names = [name for name in table.names if name not in table.faults]
    declared = set(map(spelling_key, options.categorical))
    for name in names:
        if not _may_mention_totals(table.arrays[name]):
            continue
        cells = Cells(table.column(name), name)
        is_confirmed = (
            name in table.categorical
            or spelling_key(name) in declared
            or all(text in options.categories for text in cells.texts if TOTAL_WORD.search(text))
        )
        refuse_subtotals(cells, map(table.column, names), is_confirmed)
    return table


def _may_mention_totals(array: Any) -> bool:
    """Whether an Arrow array is text with "total" in its bytes, which is quick to search."""
    if not pa.types.is_string(array.type):
        return False
    letters = (array.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return b"otal" in letters or b"OTAL" in letters


def _batches(path: Path, options: TableOptions, whole: bool) -> Iterator[Table]:
    """Tell a file's format from its first bytes, and start the reader for it."""
    if path.exists() and not path.is_file():
        raise InvalidValueError(f"{path} is not a regular file. Save the table to a file first.")
    with open_bytes(path) as stream:
        start = stream.read(_USER_BLOCK + len(_HDF5))
        packed = isinstance(stream, gzip.GzipFile)
    if start[_USER_BLOCK:] == _HDF5 and not options.private:
        start = _HDF5
    if packed and start.startswith((b"PAR1", b"\x93NUMPY", b"PK\x03\x04")):
        raise InvalidValueError(f"{path} is compressed, and is not text. Unpack it first.")
    for magic, what in _NOT_TABLES.items():
        if start.startswith(magic):
            raise InvalidValueError(f"{path} is {what}.")
    if start.startswith(b"PK\x03\x04"):
        require_memory(path, unpacked_size(path) // 2)  # most of that is markup
        return sheet_batches(path, options)
    if whole:
        require_memory(path, path.stat().st_size)
    if start.startswith(b"PAR1"):
        return parquet_batches(path, options, whole)
    if start.startswith(b"\x93NUMPY"):
        return npy_batches(path, options)
    return text_batches(path, options)


def read_table(path: Path, options: TableOptions) -> Table:
    """Read a whole file as one table."""
    free = adapter_named("numpy").free_memory()
    batches = []
    size = 0
    for batch in table_batches(path, options, whole=True):
        batches.append(replace(batch, verbatim={}))
        size += sum(array.nbytes for array in batch.arrays.values())
        require_memory(path, size // 2, free)  # a compressed file's own size says little
    arrays = {n: pa.concat_arrays([b.arrays[n] for b in batches]) for n in batches[0].names}
    lines = np.concatenate([batch.lines for batch in batches])
    faults = {name: fault for batch in batches[::-1] for name, fault in batch.faults.items()}
    return replace(
        batches[0], arrays=arrays, lines=lines, faults=faults, again=None, known_formats={}
    )
