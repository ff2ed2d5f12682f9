"""The data file of a command, with its optional file of labels."""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._input.columns import listing
from .._tables.notation import spelling_key
from .options import add_columns, add_table_options, table_from

if TYPE_CHECKING:
    from .._tables.table import Table


def add_source(parser: argparse.ArgumentParser) -> Any:
    """Add the file and the options for reading it. Returns the group of options on columns."""
    parser.add_argument("data", type=Path, help="the table, with one row for each sample")
    add_table_options(parser)
    group = parser.add_argument_group("columns", "Separate several names by commas.")
    group.add_argument(
        "--labels", type=Path, metavar="FILE", help="more columns, for the same rows in order"
    )
    add_columns(group, "--ignore", "leave these out")
    group.add_argument(
        "--drop-missing", action="store_true", help="drop rows that lack a number or a label"
    )
    return group


def read_source(
    path: Path, labels: Path | None, args: argparse.Namespace
) -> tuple["Table", list[str]]:
    """The table with the columns of `labels` beside its own, and the names of those."""
    table = table_from(path, args)
    if labels is None:
        return table, []
    try:
        more = table_from(labels, args, names=None, delimiter=None, skip_rows=None)
    except ValueError as error:
        only = "A file of labels needs a header: of the options, it takes --decimal and --encoding."
        raise ValueError(f"{error} ({only})") from None
    table = table.join(more, f"{labels.stem}.")
    return table, list(table.joined)


@contextmanager
def counting_unseen(notes: list[str]) -> Iterator[dict[str, Counter[str]]]:
    """Counts of new categories, which become one note for each column in place of many warnings."""
    unseen: dict[str, Counter[str]] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows with new categories")
        yield unseen
    for name, counts in unseen.items():
        notes.append(
            f"{name}: {counts.total():,} rows have categories that the model never saw, and count"
            f" as none of the known ones: {listing(counts)}"
        )


def read_for_model(
    path: Path, labels: Path | None, model: Any, args: argparse.Namespace
) -> tuple["Table", tuple[Any, Any, Any]]:
    """(X, Y, S) for a saved model. Its own label columns are used, unless others are named."""
    table, extra = read_source(path, labels, args)
    from .._tables.roles import Reading, model_features, model_label

    schema, layout = getattr(model, "_schema", None), model._projection.layout
    sides = {side: getattr(schema, side, ()) for side in ("target", "sensitive")}
    known = {a.key: a for attributes in sides.values() for a in attributes if a.key}
    names = {side: getattr(args, side) or [a.key for a in sides[side] if a.key] for side in sides}
    present = set(map(spelling_key, table.names))
    if not (args.target or present & set(map(spelling_key, names["target"]))) and names["target"]:
        table.notes.append(f"it has no column {listing(names['target'])}, so only S is audited")
        names["target"] = []
    if not names["sensitive"]:
        raise ValueError("This model does not name its sensitive column. Pass --sensitive.")
    known = {table.find(k): a for k, a in known.items() if any(k in n for n in names.values())}
    names = {side: [table.find(name) for name in given] for side, given in names.items()}
    both = names["target"] + names["sensitive"]
    numeric = [table.find(f.name) for f in layout.fields or () if f.categories is None]
    reading = Reading(table, numeric=[name for name in numeric if name not in both])
    if args.drop_missing:
        unnamed = [
            n for n in table.names if n not in (*both, *extra, *map(table.find, args.ignore))
        ]
        reading.drop_missing(numeric if layout.fields else unnamed, both)
    table = reading.table
    Y, S = (
        {
            n: model_label(table, n, known[n]) if n in known else reading.label(n, side)
            for n in given
        }
        for side, given in names.items()
    )
    with counting_unseen(table.notes) as unseen:
        X = model_features(table, layout, [*both, *extra, *args.ignore], unseen)
    return table, (X, Y or None, S)
