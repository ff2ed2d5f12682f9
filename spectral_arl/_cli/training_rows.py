"""A file's rows and labels, as the arguments of a new fit."""

import argparse
from collections import Counter
from itertools import chain
from typing import Any

from spectral_arl_backends import Host

from .._base.adversaries import Adversary
from .._core.errors import Faults, InvalidValueError
from .._data.labels import Crossed
from .._data.units import Units
from .._data.values import listing
from .._encoders.problem import scrutiny_for
from .._input.tables import Scrutiny, learn_table
from .options import check_output
from .printing import ColumnReport, Printer
from .reading import Reading
from .source import read_source

Roles = dict[str, list[str]]  # the names of the columns that have each role


def assign_roles(args: argparse.Namespace, **roles: list[str]) -> tuple[Reading, Roles]:
    """Open the command's table, and give each of its columns one role.

    Each keyword is a role, with the columns that the user named for it. If none were named, it
    takes those of the file of labels. The result also has the roles "features", "not asked for"
    and, with --groups, "groups".
    """
    test_files = (getattr(args, name, None) for name in ("test", "test_labels"))
    check_output(args.output, args.data, args.labels, *test_files)
    table, from_labels = read_source(args.data, args.labels, args)
    if args.groups:
        roles["groups"] = [args.groups]
    table.find_all([*chain(*roles.values()), *args.ignore, *args.features])
    roles = {role: [table.find(n) for n in names or from_labels] for role, names in roles.items()}
    ignored = [table.find(name) for name in args.ignore]
    chosen = [table.find(name) for name in args.features]

    claimed = Counter(chain(*roles.values(), ignored, chosen))
    if twice := [name for name, count in claimed.items() if count > 1]:
        raise InvalidValueError(f"Column {twice[0]!r} is named twice. Give each column one use.")
    if from_labels and claimed.keys().isdisjoint(from_labels):
        raise InvalidValueError(
            f"No column of {args.labels} is used. Its columns are {listing(from_labels)}."
        )
    nonlinear = getattr(args, "nonlinear", ())
    reading = Reading(table, args.categorical, args.numeric, args.keep_spelling, nonlinear)
    if others := set(reading.nonlinear) - set(roles.get("sensitive", ())):
        raise InvalidValueError(
            f"--nonlinear is for columns of --sensitive; got {listing(others)}."
        )

    unused = [name for name in table.names if name not in claimed]
    features = chosen or [name for name in unused if name not in from_labels]
    if args.drop_missing:
        labels = [n for role in ("target", "sensitive", "groups") for n in roles.get(role, [])]
        # CCA has no labels, so there the flag drops the rows that would have been filled.
        unfilled = [name for name in features if name in table.lengths or "view" in roles]
        reading.drop_missing(unfilled + roles.get("view", []), labels)
    left_out = ignored + [name for name in unused if name not in features]
    return reading, roles | {"features": features, "not asked for": left_out}


def print_reading(args: argparse.Namespace, reading: Reading, columns: Roles) -> Printer:
    """Print how each column was read or why it was left out, and return the command's printer."""
    described = {entry.name for entry in reading.report}
    left_out = [
        ColumnReport(name, "left out", "not asked for")
        for name in columns["not asked for"]
        if name not in described
    ]
    printer = Printer(args)
    printer.reading(reading.table, reading.report + left_out)
    return printer


def read_for_fit(
    args: argparse.Namespace, adversary: Adversary = "linear", **roles: list[str]
) -> tuple[Printer, dict[str, Any]]:
    """Read the command's table as the keyword arguments of a fit, and print how it was read.

    Returns the printer, and the arguments X, S and groups, with Y if `roles` has a "target". The
    `adversary` decides how closely to look for rows that belong to one person.
    """
    reading, columns = assign_roles(args, **roles)

    # Faults are gathered, so that one run reports those of the labels and of the features.
    label_faults = Faults()
    units = None
    if args.groups:
        with label_faults.of("groups"):
            units = Units(reading.groups(columns["groups"][0]))
    values: dict[str, dict[str, Host]] = {}
    for role in roles:
        with label_faults.of(role):
            values[role] = reading.values(columns[role])
    scrutiny = Scrutiny() if label_faults else scrutiny_for(adversary, args.seed)
    feature_faults = Faults()
    with feature_faults.of("X"):
        frame = reading.frame(columns["features"], bool(args.features))
        labels = [list(of_role.values()) for of_role in values.values()]
        others = reading.other_columns([*columns["features"], *chain(*values.values())])
        X, units = learn_table(frame, labels, units, scrutiny, others=others)
    Faults(feature_faults | label_faults).report()

    assert units
    arguments: dict[str, Any] = {"X": X, "groups": units}
    if "target" in roles:
        # The other criteria compare rows within classes, so X has no say in whether Y is a number.
        x_decides = getattr(args, "criterion", "demographic_parity") == "demographic_parity"
        arguments["Y"] = reading.labels(
            values["target"], "target", X if x_decides else None, units.numbers
        )
    if args.crossed:
        arguments["S"] = Crossed(reading.labels(values["sensitive"], "sensitive"))
    else:
        arguments["S"] = reading.labels(values["sensitive"], "sensitive", X, units.numbers)
    reading.describe(frame, X, "feature", units.people)
    return print_reading(args, reading, columns), arguments
