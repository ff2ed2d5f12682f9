"""The certify command: measure a certified model's bound again, on later rows."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .._base.model import load
from .._core import checks
from .._core.errors import InvalidValueError
from .._data.values import listing
from .._encoders.certified.certificate import Certificate, rounded_up, weakest_pair_sentence
from .._encoders.encoder import Encoder
from .new_rows import read_for_model
from .options import add_columns, add_groups, add_json
from .printing import Printer
from .source import add_source


def register(commands: Any) -> None:
    about = "bound what a certified model's bands reveal on later rows, and show how they moved"
    parser = commands.add_parser("certify", help=about, description=about)
    parser.add_argument("model", type=Path, help="from fit --adversary any")
    group = add_source(parser)
    add_columns(group, "--sensitive", "(default: the model's)")
    add_columns(
        group, "--target", "for equalized odds and equal opportunity (default: the model's)"
    )
    add_groups(group)
    parser.add_argument(
        "--max-advantage", type=float, metavar="A", help="exit with 3 above this bound"
    )
    add_json(parser)
    parser.set_defaults(run=run_certify)


def run_certify(args: argparse.Namespace) -> int:
    """Certify a saved model on a table's rows, print the result, and return the exit code."""
    limit = args.max_advantage
    if limit is not None:
        limit = checks.share("--max-advantage", limit)
    model = load(args.model)
    if not (isinstance(model, Encoder) and model.certificate):
        raise InvalidValueError(
            f"{args.model} has no certificate. Fit it with --adversary any, or run spectral-arl"
            " audit."
        )
    per_row = [args.groups] if args.groups else []
    needs_target = bool(model.certificate.within)
    new = read_for_model(args.data, args.labels, model, args, per_row, needs_target)
    units = new.units(args.groups)
    printer = Printer(args)
    printer.reading(new.reading.table, new.reading.report)
    certificate = model.certify(new.X, new.S, groups=units, Y=new.Y)
    if limit and (absent := _absent(model.certificate, certificate)):
        raise InvalidValueError(
            f"These rows cannot be compared on {listing(absent)}, so --max-advantage cannot be"
            " checked. Give rows of every group that the fit had."
        )
    fails = limit is not None and certificate.advantage > limit
    printer.add(certificate, certificate=certificate.to_dict())
    printer.finish()
    if fails:
        print(
            f"spectral-arl: the bound of {rounded_up(certificate.advantage)} is above"
            f" --max-advantage {limit:g}."
            f" {weakest_pair_sentence(certificate.weakest, certificate.counts)}",
            file=sys.stderr,
        )
    return 3 if fails else 0


def _absent(fitted: Certificate, later: Certificate) -> list[str]:
    """The groups, as "attribute = group", that have rows in `fitted` and none in `later`."""
    return [
        f"{name} = {group}"
        for name, counts in fitted.counts.items()
        for group, rows in counts.items()
        if rows and not later.counts.get(name, {}).get(group)
    ]
