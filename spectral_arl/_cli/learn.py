"""The commands that learn from a table: fit, frontier, erase and cca."""

import argparse
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._base.adversaries import resolved
from .._base.fingerprint import Fingerprint
from .._cca.fit import cca
from .._cca.model import CCA
from .._core.errors import InvalidValueError, all_or_faults
from .._data.rows import Rows
from .._data.values import aligned
from .._encoders.fit import fit, frontier
from .._erasers.erase import NOT_BOTH, erase
from .._input.matrices import read_rows
from .._tables.columns.time import TimeField
from .._tables.writer import csv_file
from . import model_options
from .new_rows import read_for_model
from .options import add_column_types, add_columns, add_crossed, add_groups, add_json
from .printing import Printer, in_flags, notes_of
from .source import add_source
from .training_rows import assign_roles, print_reading, read_for_fit


def register(commands: Any) -> None:
    _register_fit(commands)
    _register_frontier(commands)
    _register_erase(commands)
    _register_cca(commands)


def _register_fit(commands: Any) -> None:
    parser = _command(
        commands, "fit", run_fit, "learn an encoder that keeps one column and hides another"
    )
    parser.epilog = (
        "example: spectral-arl fit train.csv --target income --sensitive sex -o model.npz"
    )
    _add_labels(parser)
    model_options.add_model(parser)
    model_options.add_objective(parser)
    model_options.add_trade_off(parser)
    _add_model_output(parser)


def _register_frontier(commands: Any) -> None:
    parser = _command(commands, "frontier", run_frontier, "score the whole trade-off")
    _add_labels(parser)
    model_options.add_model(parser)
    model_options.add_objective(parser)
    parser.add_argument("--points", type=int, default=11, help="values of lam (default: 11)")
    parser.add_argument("--test", type=Path, metavar="FILE", help="also score these other rows")
    parser.add_argument("--test-labels", type=Path, metavar="FILE", help="as --labels, for --test")
    parser.add_argument("-o", "--output", type=Path, metavar="CSV", help="also write the curve")


def _register_erase(commands: Any) -> None:
    parser = _command(
        commands, "erase", run_erase, "learn to remove a column's trace from the others"
    )
    _add_labels(parser, target=False)
    add_columns(parser, "--keep", "columns whose covariance with the others must stay as it is")
    add_columns(parser, "--given", "the target: remove only what the sensitive columns add to it")
    parser.add_argument(
        "--clusters",
        action="store_true",
        help="as --given, for clusters that are found in the rows",
    )
    model_options.add_eraser(parser)
    _add_model_output(parser)


def _register_cca(commands: Any) -> None:
    parser = _command(
        commands, "cca", run_cca, "canonical correlations between two sets of columns"
    )
    add_columns(parser, "--y", "the columns of the second view (default: those of --labels)")
    model_options.add_model(parser, kernel="linear", ridge="0")
    parser.add_argument("--n-components", type=int, metavar="N", help="(default: all)")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL", help="also save the model")


def _command(commands: Any, name: str, run: Any, about: str) -> argparse.ArgumentParser:
    """Add a command that `run` carries out, with the options that all four share."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=about, description=about)
    parser.set_defaults(run=run)
    group = add_source(parser)
    add_columns(group, "--features", "the columns of X (default: all that have no other use)")
    add_groups(group)
    add_column_types(group)
    group.add_argument(
        "--keep-spelling",
        action="store_true",
        help="do not merge labels that differ only in case, spacing or a final full stop",
    )
    add_json(parser)
    return parser


def _add_labels(parser: argparse.ArgumentParser, target: bool = True) -> None:
    if target:
        add_columns(parser, "--target", "what Z must keep", required=True)
    add_columns(parser, "--sensitive", "what Z must hide", required=True)
    add_crossed(parser)
    add_columns(
        parser,
        "--nonlinear",
        'sensitive numbers of which curves, such as "middle-aged", are hidden too',
    )


def _add_model_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL", help="an .npz")


def _finish(printer: Printer, model: Any, output: Path | None, **fields: Any) -> None:
    """Print a fitted model, with further `fields` for --json, and save it to any `output`."""
    summary = in_flags(repr(model))
    printer.add(summary, summary=summary, backend=model.backend, fills=_fills(model), **fields)
    if output:
        model.save(output)
        printer.add(f"Saved {output}", output=str(output))
    printer.finish()


def _fills(model: Any) -> dict[str, Any]:
    """The value that replaces a missing one, for each column that had gaps in the fit."""
    projections = [model._x, model._y] if isinstance(model, CCA) else [model._projection]
    fills = {}
    for projection in projections:
        for field in projection.layout.fields or ():
            if field.indicator and not np.isnan(field.fill):
                is_time = isinstance(field, TimeField)
                fills[field.name] = field.shown(field.fill) if is_time else field.fill
    return fills


def _with_fingerprint(model: Any, X: Rows) -> Any:
    """The model with a fingerprint of X, by which the audit command notices the training rows.

    A certified fit has made its own, which is kept.
    """
    if model._origin.fingerprint:
        return model
    return replace(model, _origin=replace(model._origin, fingerprint=Fingerprint.of(X)))


def run_fit(args: argparse.Namespace) -> None:
    """Fit an encoder to a table, print it, and save it."""
    settings = model_options.model(args) | model_options.trade_off(args)
    trade_offs = args.lam, args.max_leakage, args.min_adversary_mse
    adversary = resolved(settings["adversary"], settings["kernel"], trade_offs)
    printer, data = read_for_fit(args, adversary, target=args.target, sensitive=args.sensitive)
    encoder = fit(**data, **settings, **model_options.objective(args, data["Y"]))
    encoder = _with_fingerprint(encoder, data["X"])
    _finish(
        printer,
        encoder,
        args.output,
        lam=encoder.lam,
        ridge=encoder.ridge,
        n_components=encoder.n_components,
        train=asdict(encoder.train),
        validation=asdict(encoder.validation) if encoder.validation else None,
        held_out_auc=encoder.held_out_auc,
        certificate=encoder.certificate.to_dict() if encoder.certificate else None,
    )


def run_frontier(args: argparse.Namespace) -> None:
    """Print the scores of a table's encoders at evenly spaced values of lam."""
    if not 2 <= args.points <= 10_001:
        raise InvalidValueError(f"--points must be from 2 to 10001; got {args.points}.")
    printer, data = read_for_fit(args, target=args.target, sensitive=args.sensitive)
    settings = model_options.model(args) | model_options.objective(args, data["Y"])
    front = frontier(**data, **settings)
    lams = np.linspace(0, 1, args.points)
    curve = {name: values.tolist() for name, values in asdict(front.curve(lams)).items()}
    if args.test:
        reading, X, Y, S = read_for_model(args.test, args.test_labels, front, args)
        notes = notes_of(reading.table)
        printer.add("\n".join(f"Note on {args.test}: {n}" for n in notes) or None, test_notes=notes)
        held_out = asdict(front.curve(lams, X=X, Y=Y, S=S))
        for score in ("target_mse", "adversary_mse", "leakage"):
            curve[f"test_{score}"] = held_out[score].tolist()
    rows = list(zip(*curve.values(), strict=True))
    cells = [[f"{round(value, 6):g}" for value in row] for row in rows]
    printer.add(front, summary=repr(front), bounds=asdict(front.bounds))
    printer.add("\n".join(aligned([list(curve), *cells])), curve=curve)
    if args.output:
        with csv_file(args.output, list(curve)) as write:
            write(rows)
    printer.finish()


def run_erase(args: argparse.Namespace) -> None:
    """Fit an eraser to a table, print it, and save it."""
    if args.keep and args.given:
        raise InvalidValueError(NOT_BOTH)
    if args.clusters and (args.keep or args.given):
        raise InvalidValueError(
            "--clusters is for rows with no target. Leave it out, or --given or --keep."
        )
    target = args.keep or args.given
    roles = {"target": target} if target else {}
    printer, data = read_for_fit(args, **roles, sensitive=args.sensitive)
    if args.keep:
        data["keep"] = data.pop("Y")
    elif args.given:
        data["given"] = data.pop("Y")
    elif args.clusters:
        data["given"] = "clusters"
    eraser = erase(**data, **model_options.eraser(args))
    eraser = _with_fingerprint(eraser, data["X"])
    _finish(
        printer,
        eraser,
        args.output,
        rank=eraser.rank,
        ridge=eraser.ridge,
        held_out_auc=eraser.held_out_auc,
    )


def run_cca(args: argparse.Namespace) -> None:
    """Fit CCA to two sets of a table's columns, print it, and save it if asked."""
    if not (args.y or args.labels):
        raise InvalidValueError("Name the second view: --y COLUMNS, or --labels FILE.")
    reading, columns = assign_roles(args, view=args.y)
    frames = [
        reading.frame(columns["features"], bool(args.features)),
        reading.frame(columns["view"], True),
    ]
    # A second view that is wholly from the file of labels keeps the names that it has there.
    if set(columns["view"]) <= reading.table.joined.keys():
        for column in frames[1].columns:
            column.key = str(column.key).removeprefix(f"{args.labels.stem}.")
    X, Y = all_or_faults(partial(read_rows, frame, fitting=True) for frame in frames)
    reading.describe(frames[0], X, "feature")
    reading.describe(frames[1], Y, "second view")
    groups = reading.groups(columns["groups"][0]) if args.groups else None
    printer = print_reading(args, reading, columns)
    model = cca(X, Y, n_components=args.n_components, groups=groups, **model_options.model(args))
    held_out = model.held_out_correlations
    _finish(
        printer,
        model,
        args.output,
        correlations=model.correlations.tolist(),
        held_out_correlations=None if held_out is None else held_out.tolist(),
        ridge=model.ridge,
    )
