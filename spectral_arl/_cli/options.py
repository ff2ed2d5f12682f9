"""Options that several commands share, and their way of reporting."""

import argparse
import codecs
import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spectral_arl_backends import NAMES

from .._advice import Setting, spelled
from .._data.layout import Layout
from .._data.values import aligned
from .._errors import escaped, require_extra
from .._files.atomic import check_writable
from .._tables.sources.dialect import TableOptions
from .._tables.text.times import ORDERS

if TYPE_CHECKING:
    from .._tables.sources.table import Table


def add_columns(parser: Any, flag: str, description: str, **settings: Any) -> None:
    """An option that takes column names: separated by commas, or by repeating it."""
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
    """Those of the command, and any that the model with this `layout` was fitted with."""
    for package in ("pyarrow", "chardet"):
        require_extra(package, "cli", "Reading a table")
    if len(set(args.names)) != len(args.names) or "" in args.names:
        raise ValueError(f"--names must be distinct and not empty; got {','.join(args.names)}.")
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
    options = replace(_table_options(args, layout), **changes)
    from .._tables.sources.reader import read_table

    return read_table(Path(path), options)


def batches_from(
    path: Path, args: argparse.Namespace, layout: Layout, stem: str
) -> Iterator["Table"]:
    options = replace(_table_options(args, layout), stem=stem)
    from .._tables.sources.reader import table_batches

    return table_batches(path, options)


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or would cost an input."""
    if output is None:
        return
    if re.search(r"[\x00-\x1f\x7f-\x9f]", str(output)):
        raise ValueError(
            f"The output {str(output)!r} has a control character. Choose another name."
        )
    check_writable(output)
    for path in filter(None, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {output} would replace the input. Choose another name.")


def in_flags(text: str) -> str:
    """`text`, with each setting that it carries spelled as the command line takes it."""
    return spelled(text, _flag)


def _flag(setting: Setting) -> str:
    if setting.name == "words":
        return str(setting.value)
    if setting.name == "command":
        return f"spectral-arl {setting.value}"
    if setting.name == "standardize":  # which is the default here
        return "Leave out --no-standardize"
    value = (
        f" {setting.value:g}"
        if isinstance(setting.value, float)
        else f" {setting.value}" * (setting.value is not None)
    )
    return setting.name and f"--{setting.name.replace('_', '-')}{value}"


def notes_of(table: "Table") -> list[str]:
    """The notes on a file, with their advice in flags."""
    return list(map(in_flags, table.notes))


def as_lines(text: str) -> str:
    """`text`, with nothing left in it that a terminal would act on, but its line breaks."""
    return "\n".join(map(escaped, text.split("\n")))


class Printer:
    """Prints lines as they come or, with --json, one object at the end."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._json = args.json
        self._fields: dict[str, Any] = {}

    def add(self, text: object = None, **fields: Any) -> None:
        self._fields |= fields
        if text is not None and not self._json:
            print(as_lines(str(text)), flush=True)

    def reading(self, table: "Table", report: Sequence[tuple[str, str, str]] = ()) -> None:
        """How the file was read."""
        rows = []
        for (role, how), run in groupby(report, key=lambda entry: entry[1:]):
            names = [entry[0] for entry in run]
            many = [f"{names[0]} ... {names[-1]} ({len(names)} columns)"]
            rows += [(name, role, how) for name in (many if len(names) > 20 else names)]
        lines = [f"Read {len(table):,} rows of {escaped(table.source)}", *aligned(rows)]
        notes = notes_of(table)
        self.add(
            "\n  ".join(lines + [f"Note: {note}" for note in notes]),
            rows=len(table),
            columns=[dict(zip(("name", "role", "read_as"), row, strict=True)) for row in report],
            notes=notes,
        )

    def finish(self) -> None:
        if self._json:
            print(json.dumps(self._fields, indent=2))
