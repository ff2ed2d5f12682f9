"""`spectral-arl privacy`: one command for each step of a round among sites."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..privacy import Manifest, Site, aggregate
from ..privacy._errors import naming
from ..privacy._schema import ADJACENCIES
from .options import add_backend, add_table_options, table_from
from .site_schema import read_schema, views_from

_DEFAULT = "(default: %(default)s)"


def register(commands: Any) -> None:
    summary = "learn from several sites' rows, with differential privacy and no trusted party"
    parser = commands.add_parser("privacy", help=summary, description=f"The steps to {summary}.")
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True)

    def step(name: str, run: Callable[[argparse.Namespace], None], text: str, *inputs: str) -> Any:
        """Add a step that `run` carries out, with these positional `inputs` from `_INPUTS`."""
        parser = steps.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        parser.set_defaults(run=run)
        for given in inputs:
            count, description = _INPUTS[given]
            parser.add_argument(given, type=Path, nargs=count, help=description)
        return parser

    init = step("init", _init, "make a site's identity and ledger, once", "folder")
    init.add_argument("--name", required=True, help="what the other parties call this site")
    _add_privacy(init, "for all rounds together")
    limits = init.add_argument_group("limits", "The site refuses a manifest that protects less.")
    _add_colluders(limits)
    limits.add_argument("--adjacency", choices=ADJACENCIES, default="add_remove", help=_DEFAULT)
    limits.add_argument("--rows-per-person", type=int, default=1, metavar="K", help=_DEFAULT)

    step("trust", _trust, "accept other sites as partners", "folder", "identities")
    distrust = step("distrust", _distrust, "stop accepting a site as a partner", "folder")
    distrust.add_argument("name", help="the site's name")

    manifest = step("manifest", _manifest, "write the terms of a new round", "identities")
    manifest.add_argument("--schema", type=Path, required=True, help="the views, in a TOML file")
    _add_privacy(manifest, "for this round")
    manifest.add_argument("--bound", type=float, default=1.0, help=f"longest record {_DEFAULT}")
    _add_colluders(manifest)
    _add_output(manifest, "manifest")

    review = step("review", _review, "show a manifest, and how many rows it clips", "manifest")
    review.add_argument("data", type=Path, nargs="?", help="this site's rows; nothing is sent")
    add_table_options(review)

    key = step("key", _key, "agree to a round, and publish a round key", "folder", "manifest")
    _add_output(key, "round key")

    text = "charge the budget, and write this site's noisy, masked sums"
    contribute = step("contribute", _contribute, text, "folder", "manifest", "data")
    contribute.add_argument(
        "--keys", type=Path, nargs="+", required=True, help="every site's round key, and your own"
    )
    _add_output(contribute, "message")
    contribute.add_argument(
        "--force", action="store_true", help="even with no rows, or most far beyond the bound"
    )
    add_backend(contribute)
    add_table_options(contribute)

    total = step("aggregate", _aggregate, "add up the messages", "manifest", "messages")
    _add_output(total, "release (.npz)")

    step("budget", _budget, "show what a site has spent, and what is left", "folder")


# The nargs and the help of each positional argument.
_INPUTS = {
    "folder": (None, "the site's own folder, which holds its secrets"),
    "identities": ("+", "the identity.json of each site"),
    "manifest": (None, "the round's manifest"),
    "data": (None, "this site's rows, as a table with the manifest's columns"),
    "messages": ("+", "one from each site"),
}


def _add_privacy(parser: Any, scope: str) -> None:
    parser.add_argument("--epsilon", type=float, required=True, help=scope)
    parser.add_argument("--delta", type=float, required=True, help=f"{scope}; it may be 0")


def _add_colluders(parser: Any) -> None:
    description = f"how many sites may side with the aggregator {_DEFAULT}"
    parser.add_argument("--colluders", type=int, default=1, metavar="C", help=description)


def _add_output(parser: Any, what: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help=f"the {what} to write")


def _init(args: argparse.Namespace) -> None:
    site = Site.create(
        args.folder,
        name=args.name,
        epsilon=args.epsilon,
        delta=args.delta,
        colluders=args.colluders,
        adjacency=args.adjacency,
        rows_per_person=args.rows_per_person,
    )
    print(f"Site {site.name} has the fingerprint {site.fingerprint}.")
    print(f"Share {args.folder / site.identity.name}, and nothing else in that folder.")


def _trust(args: argparse.Namespace) -> None:
    for name, fingerprint in Site(args.folder).trust(args.identities).items():
        print(f"Trusted site {name}, whose fingerprint is {fingerprint}.")
    print("Confirm each fingerprint with its owner before you publish a round key.")
    print("If one differs, run: spectral-arl privacy distrust FOLDER NAME")


def _distrust(args: argparse.Namespace) -> None:
    Site(args.folder).distrust(args.name)
    print(f"Site {args.name} is no longer trusted.")


def _manifest(args: argparse.Namespace) -> None:
    manifest = Manifest.create(
        args.identities,
        schema=read_schema(args.schema),
        epsilon=args.epsilon,
        delta=args.delta,
        bound=args.bound,
        colluders=args.colluders,
    )
    manifest.save(args.output)
    print(f"{manifest}\nWrote {args.output}")


def _review(args: argparse.Namespace) -> None:
    manifest = Manifest.load(args.manifest)
    print(manifest)
    if args.data:
        table = table_from(args.data, args, private=True)
        _print_clipping(manifest, views_from(table, manifest.schema), len(table))


def _print_clipping(manifest: Manifest, views: tuple[Any, ...], rows: int) -> None:
    rate = manifest.clipping_rate(views)
    print(f"The bound clips {rate:.1%} of these {rows:,} rows. Keep both numbers local.")


def _key(args: argparse.Namespace) -> None:
    site, manifest = Site(args.folder), Manifest.load(args.manifest)
    site.publish_key(manifest, out=args.output)
    print(f"Site {site.name} agrees to {manifest.guarantee}.")
    print(f"Wrote {args.output}. Send it to every other site.")


def _contribute(args: argparse.Namespace) -> None:
    site, manifest = Site(args.folder), Manifest.load(args.manifest)
    with naming(f"Site {site.name!r}"):
        table = table_from(args.data, args, private=True)
        views = views_from(table, manifest.schema)
        _print_clipping(manifest, views, len(table))
    site.contribute(
        manifest, views, keys=args.keys, out=args.output, backend=args.backend, force=args.force
    )
    print(f"Wrote {args.output}. Send it to the aggregator.\n{site.budget}")


def _aggregate(args: argparse.Namespace) -> None:
    release = aggregate(args.manifest, args.messages)
    release.save(args.output)
    print(f"{release}\nWrote {args.output}")


def _budget(args: argparse.Namespace) -> None:
    site = Site(args.folder)
    print(f"Site {site.name}, fingerprint {site.fingerprint}\n{site.budget}")
