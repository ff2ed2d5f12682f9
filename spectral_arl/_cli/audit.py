"""The audit command, for a saved model or for columns that were made elsewhere."""

import argparse
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._audit.run import audit_sample
from .._audit.sample import read_sample
from .._audit.variables import Variable
from .._base.model import load
from .._cca.model import CCA
from .._data.labels import Classes
from .._data.rows import Rows
from .._data.values import listing
from .._encoders.encoder import Encoder
from .._erasers.eraser import Eraser
from .._errors import all_or_faults
from .._input.matrices import read_rows
from .._tables.cells import with_plain_numbers
from .._tables.layout import Frame
from .._tables.text.spelling import spelling_key
from .new_rows import read_for_model
from .options import (
    Printer,
    add_column_types,
    add_columns,
    add_groups,
    add_json,
    check_output,
    in_flags,
    notes_of,
)
from .reading import Reading
from .source import add_source, read_source

Arguments = dict[str, Any]  # of `audit`


def register(commands: Any) -> None:
    about = "test whether Z reveals a column, and compare decisions between its groups"
    parser = commands.add_parser(
        "audit",
        help=about,
        description=about,
        usage="%(prog)s MODEL TABLE [options]\n"
        "       %(prog)s TABLE --columns COLUMNS --sensitive COLUMNS [options]",
    )
    parser.add_argument("model", type=Path, help="from fit or erase; with --columns, leave it out")
    # A lone file arrives as `model`. With nargs="?", no option could stand between the two.
    group = add_source(parser, required=False)
    add_columns(group, "--columns", "audit these as Z, such as someone else's scores")
    add_columns(group, "--target", "(default: the model's)")
    add_columns(group, "--sensitive", "(default: the model's)")
    group.add_argument(
        "--decisions",
        metavar="COLUMN",
        help="what was decided for each row (default: the model's predictions)",
    )
    add_groups(group)
    add_column_types(group)
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write it as a page")
    parser.add_argument("--seed", type=int, default=0, help="(default: 0)")
    parser.add_argument("--fail-on-leak", action="store_true", help="exit with 3 if S leaks")
    add_json(parser)
    parser.set_defaults(run=run_audit)


def run_audit(args: argparse.Namespace) -> int:
    check_output(args.report, args.model, args.data, args.labels)
    model, printer = _model(args), Printer(args)
    if model is None:
        reading, given, fitted_on = *_from_columns(args, printer), ""
    else:
        reading, given, fitted_on = _from_model(model, args, printer)
    given["S"] = {name: _either_way(name, labels, reading) for name, labels in given["S"].items()}
    sample = read_sample(
        given["Z"], given["Y"], given["S"], None, given.get("decisions"), given.get("groups")
    )
    if isinstance(model, Encoder):
        sample = replace(sample, predicted=_predictions(model, given["Z"], reading))
    report = audit_sample(sample, args.seed)
    notes = list(map(in_flags, report.notes))
    if fitted_on:
        notes.insert(0, fitted_on)
    report = replace(report, notes=tuple(notes), on_training_rows=bool(fitted_on))
    whole = replace(
        report, notes=(*notes_of(reading.table), *notes)
    )  # the table's are printed above
    printer.add(report, **whole.to_dict())
    if args.report:
        whole.save(args.report, model=model)
        printer.add(f"Saved {args.report}", report=str(args.report))
    printer.finish()
    return 3 if args.fail_on_leak and report.leaks else 0


def _model(args: argparse.Namespace) -> Encoder | Eraser | None:
    if args.data is None:
        if not ((args.columns or args.decisions) and args.sensitive):
            raise ValueError(
                f"Only {args.model} was given. Give a model and a table or, with a table alone,"
                " --columns and --sensitive."
            )
        return None
    if args.columns:
        raise ValueError("--columns takes the place of a model. Give one or the other.")
    model: Encoder | Eraser | CCA = load(args.model)
    if isinstance(model, CCA):
        raise ValueError(f"{args.model} is a CCA model, which hides nothing. Use one from fit.")
    return model


def _per_row(args: argparse.Namespace) -> list[str]:
    return [name for name in (args.decisions, args.groups) if name]


def _read_per_row(args: argparse.Namespace, reading: Reading) -> Arguments:
    given, find = {}, reading.table.find
    if args.decisions:
        given["decisions"] = (
            _labels(reading, [find(args.decisions)], "decisions").popitem()[1].values
        )
    if args.groups:
        given["groups"] = reading.groups(find(args.groups))
    return given


def _from_columns(args: argparse.Namespace, printer: Printer) -> tuple[Reading, Arguments]:
    table, _ = read_source(args.model, args.labels, args)
    columns, target, sensitive, per_row = (
        list(dict.fromkeys(map(table.find, names)))
        for names in (args.columns or [args.decisions], args.target, args.sensitive, _per_row(args))
    )
    reading = Reading(table, args.categorical, args.numeric)
    if args.drop_missing:
        reading.drop_missing(columns, target + sensitive + per_row)
    jobs: list[Any] = [
        partial(_audited, reading, columns),
        partial(_labels, reading, target, "target"),
        partial(_labels, reading, sensitive, "sensitive"),
        partial(_read_per_row, args, reading),
    ]
    Z, Y, S, more = all_or_faults(jobs)
    printer.reading(reading.table, reading.report)
    return reading, {"Z": Z, "Y": Y or None, "S": S, **more}


def _audited(reading: Reading, names: list[str]) -> Frame:
    """The columns of Z. Integers that float64 would round keep their digits."""
    frame = reading.frame(names, are_chosen=True)
    frame = replace(frame, columns=list(map(with_plain_numbers, frame.columns)))
    reading.describe(frame, read_rows(frame), "audited")
    return frame


def _labels(reading: Reading, names: list[str], role: str) -> dict[str, Any]:
    return reading.labels(reading.values(names), role)


def _from_model(
    model: Encoder | Eraser, args: argparse.Namespace, printer: Printer
) -> tuple[Reading, Arguments, str]:
    """The last is a note, if the model was fitted on these rows."""
    reading, X, Y, S = new = read_for_model(args.data, args.labels, model, args, _per_row(args))
    table, given = reading.table, {"Z": model.transform(X), **_read_per_row(args, reading)}
    if not args.groups and (people := new.units(None).people):
        given["groups"] = people.numbers
    own_labels = Y and not (args.target or args.sensitive)
    scores = model.evaluate(X, Y, S) if isinstance(model, Encoder) and own_labels else None
    shared = _training_rows(model, X)
    given |= _as_declared(reading, Y, S)
    printer.reading(table, [entry for entry in reading.report if entry[1] == "groups"])
    if scores:
        which = "these rows, which it was fitted on" if shared == len(table) else "these rows"
        printer.add(f"Linear scores on {which}: {scores}", scores=asdict(scores))
    share = "these rows" if shared == len(table) else f"roughly {shared:,} of these rows"
    note = (
        f"The model was fitted on {share}, so it can look both more useful and safer here than it"
        " is. Audit rows that it has not seen."
    )
    return reading, given, note if shared else ""


def _predictions(model: Encoder, Z: Host, reading: Reading) -> tuple[Variable, ...]:
    """What `predict` gives for each of the model's targets, named as the table spells it."""
    columns = model._decode(Z.astype("float64")).reshape(len(Z), -1).T
    spellings = {spelling_key(name): name for name in reading.table.names}
    found = []
    for attribute, values in zip(model._schema.target, columns, strict=True):
        name, classes = attribute.key or attribute.label, attribute.classes
        if name not in reading.table.names:
            name = spellings.get(spelling_key(name), name)
        if classes is None:
            found.append(Variable.named(name, None, values.astype("float64")))
        else:
            codes = np.searchsorted(classes, values.astype(classes.dtype))
            found.append(Variable.named(name, classes, codes))
    return tuple(found)


def _as_declared(reading: Reading, Y: Any, S: Any) -> Arguments:
    declared = {*reading.categorical, *reading.numeric}
    if others := declared - {*(Y or ()), *S}:
        raise ValueError(
            f"The model decides how {listing(others)} is read. With a model, --categorical and"
            " --numeric are for the target and the sensitive columns."
        )
    return {
        key: labels and labels | _labels(reading, [n for n in labels if n in declared], role)
        for key, role, labels in (("Y", "target", Y), ("S", "sensitive", S))
    }


def _either_way(name: str, labels: Any, reading: Reading) -> Any:
    """Whole numbers that no flag declares go to the audit bare, which then tries both readings."""
    return (
        labels.values if isinstance(labels, Classes) and name not in reading.categorical else labels
    )


def _training_rows(model: Encoder | Eraser, rows: Rows) -> int:
    """About how many of the `rows` the model was fitted on."""
    origin = model._origin
    if origin.fingerprint:
        return origin.fingerprint.shared_with(rows)
    if len(rows) != origin.rows:
        return 0
    # A fit centres its scores, so their mean is 0 on its own rows, and about 1 / sqrt(n) on others.
    Z = model._projection.on_host(rows)
    Z = rows.host(slice(0, len(rows))) - Z if isinstance(model, Eraser) else Z
    centred = np.linalg.norm(Z.mean(axis=0)) < 1e-3 * np.linalg.norm(Z.std(axis=0)) / len(Z) ** 0.5
    return len(rows) if centred else 0
