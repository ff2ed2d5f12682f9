"""The data file of a command, with its optional file of labels."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._core.errors import InvalidValueError
from .._data.layout import Layout
from .options import add_columns, add_dates, add_table_options, table_from

if TYPE_CHECKING:
    from .._tables.sources.table import Table


def add_source(parser: argparse.ArgumentParser, required: bool = True) -> Any:
    """Add the file and the options for reading it. Returns the group of options on columns."""
    data = parser.add_argument("data", type=Path, help="the table, with one row for each sample")
    data.required = required
    add_dates(add_table_options(parser))
    group = parser.add_argument_group("columns", "Separate several names by commas.")
    group.add_argument(
        "--labels", type=Path, metavar="FILE", help="more columns, for the same rows in order"
    )
    add_columns(group, "--ignore", "leave these out")
    group.add_argument(
        "--drop-missing",
        action="store_true",
        help="drop rows that lack a label; a missing feature is filled",
    )
    return group


def read_source(
    path: Path, labels: Path | None, args: argparse.Namespace, layout: Layout | None = None
) -> tuple["Table", list[str]]:
    """Read a table, and join any file of `labels` to it. Also returns that file's columns."""
    table = table_from(path, args, layout)
    if labels is None:
        return table, []
    try:
        more = table_from(
            labels, args, layout, names=None, delimiter=None, skip_rows=None, sheet=None, stem="y"
        )
    except ValueError as error:
        only = (
            "A file of labels needs a header, and takes only --decimal, --encoding and --missing."
        )
        raise InvalidValueError(f"{error} ({only})") from None
    from .._tables.sources.joining import joined

    table = joined(table, more, f"{labels.stem}.")
    return table, list(table.joined)
