"""The options that several commands share, and the opening of the files that they name."""

import argparse
import codecs
import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spectral_arl_backends import NAMES

from .._core.errors import InvalidValueError, require_extra
from .._data.layout import Layout
from .._files.atomic import check_writable
from .._tables.sources.dialect import TableOptions
from .._tables.text.times import ORDERS

if TYPE_CHECKING:
    from .._tables.sources.table import Table


def add_columns(parser: Any, flag: str, description: str, **settings: Any) -> None:
    """Add an option that takes column names, separated by commas or by repeating the option."""
    parser.add_argument(
        flag,
        type=_split,
        action="extend",
        default=[],
        metavar="COLUMNS",
        help=description,
        **settings,
    )


def _split(text: str) -> list[str]:
    """Split a list of names at its commas, except for those inside quotes, as in CSV."""
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) or [""]]


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"give one character, or tab, not {text!r}")
    return text


def _encoding(text: str) -> str:
    try:
        b"\0\0\0\0".decode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is unknown; try utf-8 or cp1252") from None
    return codecs.lookup(text).name


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number, at least 0, not {text!r}")
    return int(text)


def add_table_options(parser: argparse.ArgumentParser) -> Any:
    """Add the options that say how to read a table's file, and return their group."""
    group = parser.add_argument_group(
        "reading the file",
        "CSV or TSV, also gzipped, .xlsx, Parquet or .npy. Most of this is worked out for you.",
    )
    add_columns(group, "--names", "the names of all columns, for a file with no header")
    group.add_argument("--delimiter", type=_delimiter, help="one character, or tab")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="either . or ,")
    group.add_argument("--encoding", type=_encoding, help="such as utf-8 or cp1251")
    group.add_argument("--skip-rows", type=_count, metavar="N", help="lines above the table")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    about = "also read this as a missing value; repeat it for several"
    group.add_argument("--missing", action="append", default=[], metavar="WORD", help=about)
    return group


def add_dates(group: Any) -> None:
    group.add_argument(
        "--dates", choices=ORDERS, help="whether 01/02/2024 has the day or the month first"
    )


def add_backend(parser: Any) -> None:
    parser.add_argument(
        "--backend", choices=[*NAMES, "auto"], default="numpy", help="(default: %(default)s)"
    )


def add_groups(parser: Any) -> None:
    about = "says which person each row is from, so that a person's rows count as one"
    parser.add_argument("--groups", metavar="COLUMN", help=about)


def add_column_types(parser: Any) -> None:
    add_columns(parser, "--categorical", "read these as classes, even if they hold numbers")
    add_columns(parser, "--numeric", "read these as numbers, even if they have few values")


def add_crossed(parser: Any) -> None:
    about = "make one class of every combination of the sensitive columns"
    parser.add_argument("--crossed", action="store_true", help=about)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object instead")


def _table_options(args: argparse.Namespace, layout: Layout | None) -> TableOptions:
    """How to read a file: by the command's flags, and as the model with any `layout` was fitted."""
    for package in ("pyarrow", "chardet"):
        require_extra(package, "cli", "Reading a table")
    if len(set(args.names)) != len(args.names) or "" in args.names:
        raise InvalidValueError(
            f"--names must be distinct and not empty; got {','.join(args.names)}."
        )
    names = tuple(args.names) or None
    fields = (layout and layout.fields) or ()
    missing = [*args.missing, *(word for field in fields for word in field.missing)]
    return TableOptions(
        names,
        args.delimiter,
        args.decimal,
        args.encoding,
        args.skip_rows,
        getattr(args, "dates", None) or "",
        sheet=args.sheet,
        missing=tuple(dict.fromkeys(missing)),
        categories=frozenset(c for field in fields for c in getattr(field, "categories", ())),
        categorical=tuple(getattr(args, "categorical", ())),
    )


def table_from(
    path: str | Path, args: argparse.Namespace, layout: Layout | None = None, **changes: Any
) -> "Table":
    """Read the whole table at `path`, with `changes` to the options that `args` gives."""
    options = replace(_table_options(args, layout), **changes)
    from .._tables.sources.reader import read_table

    return read_table(Path(path), options)


def batches_from(
    path: Path, args: argparse.Namespace, layout: Layout, stem: str
) -> Iterator["Table"]:
    """Read the table at `path` in batches. An array's columns are named `stem` and a number."""
    options = replace(_table_options(args, layout), stem=stem)
    from .._tables.sources.reader import table_batches

    return table_batches(path, options)


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work, an `output` that cannot be written or is one of the `inputs`."""
    if output is None:
        return
    if re.search(r"[\x00-\x1f\x7f-\x9f]", str(output)):
        raise InvalidValueError(
            f"The output {str(output)!r} has a control character. Choose another name."
        )
    check_writable(output)
    for path in filter(None, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise InvalidValueError(
                f"The output {output} would replace the input. Choose another name."
            )
