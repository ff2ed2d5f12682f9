"""CSV output."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._files.atomic import atomic_write
from .notation import POINT

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """`cell`, with a quote in front if a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) and not POINT.match(cell) else cell


@contextmanager
def csv_file(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Iterable[Iterable[Any]]], None]]:
    """A function that writes rows to `path`, which appears only if all of them are written."""
    if path.suffix.lower() in (".npy", ".npz", ".parquet", ".tsv", ".xlsx"):
        raise ValueError(f"The output is comma-separated text, so name it .csv, not {path.name}.")
    with atomic_write(path) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="", write_through=True)
        try:
            writer = csv.writer(text)
            writer.writerow(map(as_text, header))
            yield writer.writerows
        finally:
            text.detach()
