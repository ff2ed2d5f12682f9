"""CSV and Parquet output."""

import csv
import gzip
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import InvalidValueError
from .._files.atomic import atomic_write
from .text.forms import form_of

_ROW_GROUP = 2**25  # bytes
_NOT_CSV = (".npy", ".npz", ".parquet", ".tsv", ".xlsx")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """Put a quote in front of `cell` if a spreadsheet would run it as a formula."""
    if not cell.startswith(_FORMULA_STARTS):
        return cell
    form = form_of(cell)
    is_signed_number = "." in form.marks and cell[1:] == form.digits and not form.digits.isalpha()
    return cell if is_signed_number and cell[0] in "+-" else f"'{cell}"


@contextmanager
def csv_file(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Iterable[Iterable[Any]]], None]]:
    """Yield a function that writes rows to `path`. The file appears only if all are written."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in _NOT_CSV:
        raise InvalidValueError(
            f"The output is comma-separated text, so name it .csv, not {path.name}."
        )
    with atomic_write(path) as file, _packed(file, path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="", write_through=True)
        try:
            writer = csv.writer(text)
            writer.writerow(map(as_text, header))
            yield writer.writerows
        finally:
            text.detach()


def _packed(file: Any, path: Path) -> Any:
    """Wrap `file` in gzip if the name of `path` asks for that."""
    return gzip.GzipFile("", "wb", 6, file) if path.suffix.lower() == ".gz" else nullcontext(file)


@contextmanager
def table_file(path: Path, header: Sequence[str]) -> Iterator[Callable[[list[Any]], None]]:
    """Yield a function that writes NumPy or Arrow columns to `path`, as Parquet or as CSV."""
    if path.suffix.lower() != ".parquet":
        with csv_file(path, header) as write:
            yield lambda columns: write(zip(*map(_cells, columns), strict=True))
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    with atomic_write(path) as stream, ExitStack() as stack:
        writers: list[Any] = []
        waiting: list[Any] = []

        def flush() -> None:
            group = pa.concat_tables(waiting)
            if not writers:
                writers.append(stack.enter_context(pq.ParquetWriter(stream, group.schema)))
            writers[0].write_table(group)
            waiting.clear()

        def add(columns: list[Any]) -> None:
            if sum(table.nbytes for table in waiting) > _ROW_GROUP:
                flush()
            waiting.append(pa.table(columns, names=list(header)))

        yield add
        flush()


def _cells(column: Any) -> Iterable[str]:
    """Write a NumPy or Arrow column as texts that no spreadsheet would run."""
    if not isinstance(column, np.ndarray):
        return (as_text(cell or "") for cell in column.cast("string").to_pylist())
    cells = column.astype(str).tolist()
    return cells if column.dtype.kind == "f" else map(as_text, cells)
