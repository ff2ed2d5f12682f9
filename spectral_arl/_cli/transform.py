"""The transform command: apply a saved model to a table of any length, in batches."""

import argparse
from itertools import chain
from pathlib import Path
from typing import Any

from .._base.model import load
from .._cca.model import CCA
from .._core.errors import InvalidValueError
from .._data.values import listing
from .._encoders.encoder import Encoder
from .._erasers.eraser import Eraser
from .._mapping.projection import Projection
from .._tables.writer import table_file
from .new_rows import model_rows
from .options import add_columns, add_dates, add_json, add_table_options, batches_from, check_output
from .printing import Printer, notes_of


def register(commands: Any) -> None:
    about = "write Z for each row of a table, which needs neither Y nor S"
    parser = commands.add_parser("transform", help=about, description=about)
    parser.add_argument("model", type=Path, help="from fit, erase or cca")
    parser.add_argument("data", type=Path, help="the table; it is read in batches")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="FILE",
        help="a .csv, .csv.gz or .parquet",
    )
    add_columns(parser, "--id", "copy these columns to the output, before Z")
    add_columns(parser, "--ignore", "leave these out, for a model whose columns have no names")
    parser.add_argument("--predict", action="store_true", help="add the predicted target")
    parser.add_argument("--probabilities", action="store_true", help="add that of each class")
    parser.add_argument("--view", choices=["x", "y"], help="of a CCA model (default: x)")
    add_dates(add_table_options(parser))
    add_json(parser)
    parser.set_defaults(run=run_transform)


def run_transform(args: argparse.Namespace) -> None:
    """Write a saved model's output for each row of a table, one batch at a time."""
    check_output(args.output, args.data, args.model)
    model = load(args.model)
    _check_flags(args, model)
    projection = _projection(model, args.view)
    batches = batches_from(args.data, args, projection.layout, _stem(projection))
    first = next(batches)
    header = _header(args, model, projection)
    count = 0
    with table_file(args.output, header) as write:
        for table in chain([first], batches):
            X = model_rows(table, projection.layout, [*args.id, *args.ignore], batches)
            Z = projection.transform(X)
            columns = [*map(table.as_written, args.id), *Z.T]
            if args.predict:
                columns += list(model._decode(Z).reshape(len(table), -1).T)
            if args.probabilities:
                columns += list(model._probabilities(Z).T)
            write(columns)
            count += len(table)
        first.notes.refuse_empty_columns()
    notes = notes_of(first)
    lines = [f"Wrote {count:,} rows to {args.output}", *(f"Note: {n}" for n in notes)]
    printer = Printer(args)
    printer.add("\n  ".join(lines), rows=count, columns=header, notes=notes)
    printer.finish()


def _check_flags(args: argparse.Namespace, model: Any) -> None:
    """Refuse flags that ask for what this kind of model cannot give."""
    for flag in ("predict", "probabilities"):
        if getattr(args, flag) and not isinstance(model, Encoder):
            raise InvalidValueError(f"--{flag} needs a model from fit; {args.model} has no target.")
    if args.probabilities:
        model._require_probabilities()
    if args.view and not isinstance(model, CCA):
        raise InvalidValueError(f"--view needs a model from cca; {args.model} has one view.")


def _projection(model: Encoder | Eraser | CCA, view: str | None) -> Projection:
    """The model's map from rows to outputs. For CCA, it is that of the `view`, "x" or "y"."""
    if isinstance(model, CCA):
        return model._y if view == "y" else model._x
    return model._projection


def _stem(projection: Projection) -> str:
    """The letter with which to name the columns of an array, so that they match the model's.

    An array that was the file of labels in the fit had the columns y0, y1 and so on.
    """
    return "y" if projection.layout.names[0] == "y0" else "x"


def _header(args: argparse.Namespace, model: Any, projection: Projection) -> list[str]:
    """The names of the output's columns: any --id, then Z, predictions and probabilities."""
    header = list(args.id)
    if isinstance(model, Eraser):
        header += model.feature_names
    else:
        header += [f"z{j}" for j in range(projection.width)]
    if args.predict:
        header += [f"predicted_{a.key or f'y{j}'}" for j, a in enumerate(model._schema.target)]
    if args.probabilities:
        header += [f"probability_{name}" for name in model.classes]
    if len(set(header)) < len(header):
        raise InvalidValueError(
            f"The output would have two columns of one name: {listing(header, 9)}."
        )
    return header
