"""The audit command, for a saved model or for columns that were made elsewhere."""

import argparse
from dataclasses import asdict, dataclass, replace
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
from .._core.errors import InvalidValueError, all_or_faults
from .._data.labels import Classes
from .._data.rows import Rows
from .._data.values import listing
from .._encoders.encoder import Encoder
from .._erasers.eraser import Eraser
from .._input.matrices import read_rows
from .._tables.cells import with_plain_numbers
from .._tables.layout import Frame
from .._tables.text.spelling import spelling_key
from .new_rows import read_for_model
from .options import add_column_types, add_columns, add_groups, add_json, check_output
from .printing import Printer, in_flags, notes_of
from .reading import LabelColumns, Reading
from .source import add_source, read_source


@dataclass
class _Subject:
    """What is audited: Z, with its labels, and any decision and group for each row.

    `reading` is that of the file. `overlap_note` warns that the model was fitted on these rows.
    """

    reading: Reading
    Z: Any
    Y: LabelColumns | None
    S: LabelColumns
    decisions: Host | None
    groups: Host | None
    overlap_note: str = ""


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
    """Audit a model or some columns, print the report, and return the exit code."""
    check_output(args.report, args.model, args.data, args.labels)
    model = _model(args)
    printer = Printer(args)
    subject = _from_columns(args, printer) if model is None else _from_model(model, args, printer)
    reading = subject.reading
    S = {name: _bare_unless_declared(name, labels, reading) for name, labels in subject.S.items()}
    sample = read_sample(subject.Z, subject.Y, S, None, subject.decisions, subject.groups)
    if isinstance(model, Encoder):
        sample = replace(sample, predicted=_predictions(model, subject.Z, reading))
    report = audit_sample(sample, args.seed)

    notes = list(map(in_flags, report.notes))
    if subject.overlap_note:
        notes.insert(0, subject.overlap_note)
    report = replace(report, notes=tuple(notes), on_training_rows=bool(subject.overlap_note))
    # The table's own notes have been printed already, but the JSON and the page need them too.
    whole = replace(report, notes=(*notes_of(reading.table), *notes))
    printer.add(report, **whole.to_dict())
    if args.report:
        whole.save(args.report, model=model)
        printer.add(f"Saved {args.report}", report=str(args.report))
    printer.finish()
    return 3 if args.fail_on_leak and report.leaks else 0


def _model(args: argparse.Namespace) -> Encoder | Eraser | None:
    """Load the model to audit, or return None if the command was given only a table."""
    if args.data is None:
        if not ((args.columns or args.decisions) and args.sensitive):
            raise InvalidValueError(
                f"Only {args.model} was given. Give a model and a table or, with a table alone,"
                " --columns and --sensitive."
            )
        return None
    if args.columns:
        raise InvalidValueError("--columns takes the place of a model. Give one or the other.")
    model: Encoder | Eraser | CCA = load(args.model)
    if isinstance(model, CCA):
        raise InvalidValueError(
            f"{args.model} is a CCA model, which hides nothing. Use one from fit."
        )
    return model


def _per_row(args: argparse.Namespace) -> list[str]:
    """The columns that --decisions and --groups name."""
    return [name for name in (args.decisions, args.groups) if name]


def _read_per_row(args: argparse.Namespace, reading: Reading) -> tuple[Any, Host | None]:
    """Each row's decision and each row's group. Either is None if its flag was not given."""
    decisions = groups = None
    if args.decisions:
        name = reading.table.find(args.decisions)
        decisions = _labels(reading, [name], "decisions")[name].values
    if args.groups:
        groups = reading.groups(reading.table.find(args.groups))
    return decisions, groups


def _from_columns(args: argparse.Namespace, printer: Printer) -> _Subject:
    """Read the table's --columns as Z, or else its --decisions, and print how they were read."""
    table, _ = read_source(args.model, args.labels, args)  # a lone file arrives as `model`

    def find(names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(table.find, names)))

    columns = find(args.columns or [args.decisions])
    target = find(args.target)
    sensitive = find(args.sensitive)
    per_row = find(_per_row(args))
    reading = Reading(table, args.categorical, args.numeric)
    if args.drop_missing:
        reading.drop_missing(columns, target + sensitive + per_row)
    jobs: list[Any] = [
        partial(_audited, reading, columns),
        partial(_labels, reading, target, "target"),
        partial(_labels, reading, sensitive, "sensitive"),
        partial(_read_per_row, args, reading),
    ]
    Z, Y, S, (decisions, groups) = all_or_faults(jobs)
    printer.reading(reading.table, reading.report)
    return _Subject(reading, Z, Y or None, S, decisions, groups)


def _audited(reading: Reading, names: list[str]) -> Frame:
    """Read the columns `names` as Z. Integers that float64 would round keep their digits."""
    frame = reading.frame(names, are_chosen=True)
    frame = replace(frame, columns=list(map(with_plain_numbers, frame.columns)))
    reading.describe(frame, read_rows(frame), "audited")
    return frame


def _labels(reading: Reading, names: list[str], role: str) -> LabelColumns:
    """Read the columns `names` as classes or numbers, and report them under this `role`."""
    return reading.labels(reading.values(names), role)


def _from_model(model: Encoder | Eraser, args: argparse.Namespace, printer: Printer) -> _Subject:
    """Compute the model's Z for the table's rows, and print their reading and linear scores."""
    new = read_for_model(args.data, args.labels, model, args, _per_row(args))
    reading, X, Y, S = new
    table = reading.table
    Z = model.transform(X)
    decisions, groups = _read_per_row(args, reading)
    if not args.groups and (people := new.units(None).people):
        groups = people.numbers
    own_labels = Y and not (args.target or args.sensitive)
    scores = model.evaluate(X, Y, S) if isinstance(model, Encoder) and own_labels else None
    shared = _count_training_rows(model, X)
    Y, S = _as_declared(reading, Y, S)
    printer.reading(table, [entry for entry in reading.report if entry.role == "groups"])
    if scores:
        which = "these rows, which it was fitted on" if shared == len(table) else "these rows"
        printer.add(f"Linear scores on {which}: {scores}", scores=asdict(scores))
    return _Subject(reading, Z, Y, S, decisions, groups, _overlap_note(shared, len(table)))


def _overlap_note(shared: int, rows: int) -> str:
    """The warning that a model was fitted on `shared` of the audited `rows`, or "" if on none."""
    if not shared:
        return ""
    which = "these rows" if shared == rows else f"roughly {shared:,} of these rows"
    return (
        f"The model was fitted on {which}, so it can look both more useful and safer here than it"
        " is. Audit rows that it has not seen."
    )


def _predictions(model: Encoder, Z: Host, reading: Reading) -> tuple[Variable, ...]:
    """What `predict` gives for each of the model's targets, named as the table spells it."""
    columns = model._decode(Z.astype("float64")).reshape(len(Z), -1).T
    spellings = {spelling_key(name): name for name in reading.table.names}
    found = []
    for attribute, values in zip(model._schema.target, columns, strict=True):
        name = attribute.key or attribute.label
        classes = attribute.classes
        if name not in reading.table.names:
            name = spellings.get(spelling_key(name), name)
        if classes is None:
            found.append(Variable.named(name, None, values.astype("float64")))
        else:
            codes = np.searchsorted(classes, values.astype(classes.dtype))
            found.append(Variable.named(name, classes, codes))
    return tuple(found)


def _as_declared(
    reading: Reading, Y: LabelColumns | None, S: LabelColumns
) -> tuple[LabelColumns | None, LabelColumns]:
    """Y and S, with the columns that --categorical or --numeric name read again in that way."""
    declared = {*reading.categorical, *reading.numeric}
    if others := declared - {*(Y or ()), *S}:
        raise InvalidValueError(
            f"The model decides how {listing(others)} is read. With a model, --categorical and"
            " --numeric are for the target and the sensitive columns."
        )

    def read_again(labels: LabelColumns, role: str) -> LabelColumns:
        return labels | _labels(reading, [name for name in labels if name in declared], role)

    if Y:
        Y = read_again(Y, "target")
    return Y, read_again(S, "sensitive")


def _bare_unless_declared(name: str, labels: Any, reading: Reading) -> Any:
    """Unwrap a column of classes unless --categorical names it.

    The audit tries bare whole numbers both as classes and as a number.
    """
    if isinstance(labels, Classes) and name not in reading.categorical:
        return labels.values
    return labels


def _count_training_rows(model: Encoder | Eraser, rows: Rows) -> int:
    """Estimate how many of the `rows` the model was fitted on.

    Without a fingerprint, the answer is all of them or none.
    """
    origin = model._origin
    if origin.fingerprint:
        return origin.fingerprint.shared_with(rows)
    if len(rows) != origin.rows:
        return 0
    # A fit centres its scores, so their mean is 0 on its own rows, and about 1 / sqrt(n) on others.
    Z = model._projection.on_host(rows)
    if isinstance(model, Eraser):  # what it removes is centred
        Z = rows.host(slice(0, len(rows))) - Z
    centred = np.linalg.norm(Z.mean(axis=0)) < 1e-3 * np.linalg.norm(Z.std(axis=0)) / len(Z) ** 0.5
    return len(rows) if centred else 0
