"""The adapt command: an eraser for a site that was not in the fit."""

import argparse
from pathlib import Path
from typing import Any

from .._base.model import load
from .._core.errors import InvalidValueError, warn
from .._erasers.eraser import Eraser
from .new_rows import model_rows
from .options import add_columns, add_dates, add_json, add_table_options, check_output, table_from
from .printing import Printer, in_flags


def register(commands: Any) -> None:
    about = "make an eraser for a new site, from that site's rows, which need no labels"
    parser = commands.add_parser("adapt", help=about, description=about)
    parser.add_argument("model", type=Path, help="from erase --given or --clusters")
    parser.add_argument("data", type=Path, help="the table, with rows of the new site alone")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="an .npz")
    add_columns(parser, "--ignore", "leave these out, for a model whose columns have no names")
    add_dates(add_table_options(parser))
    add_json(parser)
    parser.set_defaults(run=run_adapt)


def run_adapt(args: argparse.Namespace) -> None:
    """Adapt a saved eraser to the rows of one new site, and save the result."""
    check_output(args.output, args.data, args.model)
    model = load(args.model)
    if not isinstance(model, Eraser):
        raise InvalidValueError(
            f"{args.model} is not an eraser. Make one with erase --given or --clusters."
        )
    table = table_from(args.data, args)
    for name in model._sensitive:
        if name in table.arrays and (count := len(table.arrays[name].drop_null().unique())) > 1:
            warn(
                f"Column {name!r} has {count:,} values, but adapt finds one offset for all rows."
                " Adapt to each site on its own rows."
            )
    rows = model_rows(table, model._projection.layout, args.ignore)
    table.notes.refuse_empty_columns()
    adapted = model.adapt(rows)
    adapted.save(args.output)
    summary = in_flags(repr(adapted))
    printer = Printer(args)
    printer.reading(table)
    printer.add(summary, summary=summary)
    printer.add(f"Saved {args.output}", output=str(args.output))
    printer.finish()
