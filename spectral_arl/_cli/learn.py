"""The commands that learn from a table: fit, frontier, erase and cca."""

import argparse
from collections import Counter
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.adversaries import Adversary, resolved
from .._base.fingerprint import Fingerprint
from .._cca.fit import cca
from .._cca.model import CCA
from .._data.labels import Crossed
from .._data.rows import Rows
from .._data.units import Units
from .._data.values import aligned, listing
from .._encoders.fit import fit, frontier
from .._encoders.problem import scrutiny_for
from .._erasers.erase import NOT_BOTH, erase
from .._errors import Faults, all_or_faults
from .._input.matrices import read_rows
from .._input.tables import Scrutiny, learn_table
from .._tables.columns.time import TimeField
from .._tables.writer import csv_file
from . import model_options
from .new_rows import read_for_model
from .options import (
    Printer,
    add_column_types,
    add_columns,
    add_crossed,
    add_groups,
    add_json,
    check_output,
    in_flags,
    notes_of,
)
from .reading import Reading
from .source import add_source, read_source


def register(commands: Any) -> None:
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

    parser = _command(commands, "frontier", run_frontier, "score the whole trade-off")
    _add_labels(parser)
    model_options.add_model(parser)
    model_options.add_objective(parser)
    parser.add_argument("--points", type=int, default=11, help="values of lam (default: 11)")
    parser.add_argument("--test", type=Path, metavar="FILE", help="also score these other rows")
    parser.add_argument("--test-labels", type=Path, metavar="FILE", help="as --labels, for --test")
    parser.add_argument("-o", "--output", type=Path, metavar="CSV", help="also write the curve")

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

    parser = _command(
        commands, "cca", run_cca, "canonical correlations between two sets of columns"
    )
    add_columns(parser, "--y", "the columns of the second view (default: those of --labels)")
    model_options.add_model(parser, kernel="linear", ridge="0")
    parser.add_argument("--n-components", type=int, metavar="N", help="(default: all)")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL", help="also save the model")


def _command(commands: Any, name: str, run: Any, about: str) -> argparse.ArgumentParser:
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


def _reading(args: argparse.Namespace, **roles: list[str]) -> tuple[Reading, dict[str, list[str]]]:
    """The file, and the columns of each of `roles`, of "features" and of those "not asked for"."""
    tests = (getattr(args, name, None) for name in ("test", "test_labels"))
    check_output(args.output, args.data, args.labels, *tests)
    table, extra = read_source(args.data, args.labels, args)
    roles |= {"groups": [args.groups]} if args.groups else {}
    table.find_all([*chain(*roles.values()), *args.ignore, *args.features])
    roles = {role: [table.find(n) for n in names or extra] for role, names in roles.items()}
    ignored, chosen = ([table.find(n) for n in names] for names in (args.ignore, args.features))
    claimed = Counter(chain(*roles.values(), ignored, chosen))
    if twice := [name for name, count in claimed.items() if count > 1]:
        raise ValueError(f"Column {twice[0]!r} is named twice. Give each column one use.")
    if extra and claimed.keys().isdisjoint(extra):
        raise ValueError(f"No column of {args.labels} is used. Its columns are {listing(extra)}.")
    nonlinear = getattr(args, "nonlinear", ())
    reading = Reading(table, args.categorical, args.numeric, args.keep_spelling, nonlinear)
    if others := set(reading.nonlinear) - set(roles.get("sensitive", ())):
        raise ValueError(f"--nonlinear is for columns of --sensitive; got {listing(others)}.")
    unused = [name for name in table.names if name not in claimed]
    features = chosen or [name for name in unused if name not in extra]
    if args.drop_missing:
        labels = [n for role in ("target", "sensitive", "groups") for n in roles.get(role, [])]
        # CCA has no labels, so there the flag drops the rows that would have been filled.
        unfilled = [name for name in features if name in table.lengths or "view" in roles]
        reading.drop_missing(unfilled + roles.get("view", []), labels)
    left = ignored + [name for name in unused if name not in features]
    return reading, roles | {"features": features, "not asked for": left}


def _report(args: argparse.Namespace, reading: Reading, columns: dict[str, list[str]]) -> Printer:
    printer, described = Printer(args), {name for name, _, _ in reading.report}
    left = [name for name in columns["not asked for"] if name not in described]
    printer.reading(
        reading.table, reading.report + [(n, "left out", "not asked for") for n in left]
    )
    return printer


def _start(
    args: argparse.Namespace, adversary: Adversary = "linear", **roles: list[str]
) -> tuple[Printer, dict[str, Any]]:
    """The printer, and the arguments X, S and groups, with Y if the command has a target."""
    reading, columns = _reading(args, **roles)
    of_labels, values, units = Faults(), dict[str, dict[str, Host]](), None
    if args.groups:
        with of_labels.of("groups"):
            units = Units(reading.groups(columns["groups"][0]))
    for role in roles:
        with of_labels.of(role):
            values[role] = reading.values(columns[role])
    faults, scrutiny = Faults(), Scrutiny() if of_labels else scrutiny_for(adversary, args.seed)
    with faults.of("X"):
        frame = reading.frame(columns["features"], bool(args.features))
        labels = [list(own.values()) for own in values.values()]
        others = reading.other_columns([*columns["features"], *chain(*values.values())])
        X, units = learn_table(frame, labels, units, scrutiny, others=others)
    Faults(faults | of_labels).report()
    assert units
    given: dict[str, Any] = {"X": X, "groups": units}
    if "target" in roles:  # the other criteria compare rows within classes
        is_free = getattr(args, "criterion", "demographic_parity") == "demographic_parity"
        given["Y"] = reading.labels(
            values["target"], "target", X if is_free else None, units.numbers
        )
    if args.crossed:
        given["S"] = Crossed(reading.labels(values["sensitive"], "sensitive"))
    else:
        given["S"] = reading.labels(values["sensitive"], "sensitive", X, units.numbers)
    reading.describe(frame, X, "feature", units.people)
    return _report(args, reading, columns), given


def _finish(printer: Printer, model: Any, output: Path | None, **fields: Any) -> None:
    text = in_flags(repr(model))
    views = [model._x, model._y] if isinstance(model, CCA) else [model._projection]
    gapped = (f for view in views for f in view.layout.fields or () if f.indicator)
    fills = {
        f.name: f.shown(f.fill) if isinstance(f, TimeField) else f.fill
        for f in gapped
        if not np.isnan(f.fill)
    }
    printer.add(text, summary=text, backend=model.backend, fills=fills, **fields)
    if output:
        model.save(output)
        printer.add(f"Saved {output}", output=str(output))
    printer.finish()


def _with_fingerprint(model: Any, X: Rows) -> Any:
    """By which the audit command notices the training rows. A certified fit has made its own."""
    if model._origin.fingerprint:
        return model
    return replace(model, _origin=replace(model._origin, fingerprint=Fingerprint.of(X)))


def run_fit(args: argparse.Namespace) -> None:
    settings = model_options.model(args) | model_options.trade_off(args)
    trade_offs = args.lam, args.max_leakage, args.min_adversary_mse
    adversary = resolved(settings["adversary"], settings["kernel"], trade_offs)
    printer, given = _start(args, adversary, target=args.target, sensitive=args.sensitive)
    encoder = fit(**given, **settings, **model_options.objective(args, given["Y"]))
    encoder = _with_fingerprint(encoder, given["X"])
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
    if not 2 <= args.points <= 10_001:
        raise ValueError(f"--points must be from 2 to 10001; got {args.points}.")
    printer, given = _start(args, target=args.target, sensitive=args.sensitive)
    settings = model_options.model(args) | model_options.objective(args, given["Y"])
    front = frontier(**given, **settings)
    lams = np.linspace(0, 1, args.points)
    curve = {name: values.tolist() for name, values in asdict(front.curve(lams)).items()}
    if args.test:
        reading, X, Y, S = read_for_model(args.test, args.test_labels, front, args)
        notes = notes_of(reading.table)
        printer.add("\n".join(f"Note on {args.test}: {n}" for n in notes) or None, test_notes=notes)
        held_out = asdict(front.curve(lams, X=X, Y=Y, S=S))
        curve |= {
            f"test_{k}": held_out[k].tolist() for k in ("target_mse", "adversary_mse", "leakage")
        }
    rows = list(zip(*curve.values(), strict=True))
    cells = [[f"{round(value, 6):g}" for value in row] for row in rows]
    printer.add(front, summary=repr(front), bounds=asdict(front.bounds))
    printer.add("\n".join(aligned([list(curve), *cells])), curve=curve)
    if args.output:
        with csv_file(args.output, list(curve)) as write:
            write(rows)
    printer.finish()


def run_erase(args: argparse.Namespace) -> None:
    if args.keep and args.given:
        raise ValueError(NOT_BOTH)
    if args.clusters and (args.keep or args.given):
        raise ValueError(
            "--clusters is for rows with no target. Leave it out, or --given or --keep."
        )
    roles = {"target": target} if (target := args.keep or args.given) else {}
    printer, given = _start(args, **roles, sensitive=args.sensitive)
    given["given" if args.given else "keep"] = given.pop("Y", None)
    if args.clusters:
        given["given"] = "clusters"
    eraser = erase(**given, **model_options.eraser(args))
    eraser = _with_fingerprint(eraser, given["X"])
    _finish(
        printer,
        eraser,
        args.output,
        rank=eraser.rank,
        ridge=eraser.ridge,
        held_out_auc=eraser.held_out_auc,
    )


def run_cca(args: argparse.Namespace) -> None:
    if not (args.y or args.labels):
        raise ValueError("Name the second view: --y COLUMNS, or --labels FILE.")
    reading, columns = _reading(args, view=args.y)
    frames = [
        reading.frame(columns["features"], bool(args.features)),
        reading.frame(columns["view"], True),
    ]
    if set(columns["view"]) <= reading.table.joined.keys():  # under the names in their own file
        for column in frames[1].columns:
            column.key = str(column.key).removeprefix(f"{args.labels.stem}.")
    X, Y = all_or_faults(partial(read_rows, frame, fitting=True) for frame in frames)
    reading.describe(frames[0], X, "feature")
    reading.describe(frames[1], Y, "second view")
    groups = reading.groups(columns["groups"][0]) if args.groups else None
    printer = _report(args, reading, columns)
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
