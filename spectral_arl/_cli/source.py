"""The data file of a command, with its optional file of labels."""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import RangeWarning, UnseenWarning, all_or_faults, escaped
from .._input.columns import listing
from .._input.fields import gaps_note
from .._input.layout import Layout
from .options import add_columns, add_dates, add_table_options, table_from

if TYPE_CHECKING:
    from .._tables.table import Table


def add_source(parser: argparse.ArgumentParser, required: bool = True) -> Any:
    """Add the file and the options for reading it. Returns the group of options on columns."""
    data = parser.add_argument("data", type=Path, help="the table, with one row for each sample")
    data.required = required
    add_dates(add_table_options(parser))
    group = parser.add_argument_group("columns", "Separate several names by commas.")
    group.add_argument(
        "--labels", type=Path, metavar="FILE", help="more columns, for the same rows in order"
    )
    add_columns(group, "--ignore", "leave these out")
    group.add_argument(
        "--drop-missing",
        action="store_true",
        help="drop rows that lack a label; a missing feature is filled",
    )
    return group


def read_source(
    path: Path, labels: Path | None, args: argparse.Namespace, layout: Layout | None = None
) -> tuple["Table", list[str]]:
    """The table with the columns of `labels` beside its own, and the names of those."""
    table = table_from(path, args, layout)
    if labels is None:
        return table, []
    try:
        more = table_from(
            labels, args, layout, names=None, delimiter=None, skip_rows=None, sheet=None, stem="y"
        )
    except ValueError as error:
        only = (
            "A file of labels needs a header, and takes only --decimal, --encoding and --missing."
        )
        raise ValueError(f"{error} ({only})") from None
    table = table.join(more, f"{labels.stem}.")
    return table, list(table.joined)


@contextmanager
def already_noted() -> Iterator[None]:
    """Silence a model's warnings of new categories and classes, which are in a table's notes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenWarning)
        yield


@contextmanager
def counting_unseen(notes: list[str], layout: Layout) -> Iterator[dict[str, Counter[str | None]]]:
    """Counts of new categories and gaps, which become notes in place of a warning for each batch.

    A column that lies far outside its range gets one warning, however many batches do.
    """
    unseen: dict[str, Counter[str | None]] = {}
    with already_noted():
        show, columns = warnings.showwarning, set()

        def once(message: Any, category: Any, *where: Any, **more: Any) -> None:
            column = str(message).partition(" lies far")[0]
            if category is not RangeWarning or column not in columns:
                show(message, category, *where, **more)
            columns.add(column)

        warnings.showwarning = once
        yield unseen
    for field in layout.fields or ():
        counts = unseen.get(field.name, Counter())
        if gaps := counts.pop(None, 0):
            notes.append(gaps_note(escaped(field.name), gaps, field))
        if counts:
            notes.append(
                f"{escaped(field.name)}: {counts.total():,} rows have categories that the model"
                f" never saw, and count as none of the known ones: {listing(counts)}"
            )


def read_for_model(
    path: Path,
    labels: Path | None,
    model: Any,
    args: argparse.Namespace,
    per_row: Sequence[str] = (),
    with_target: bool = True,
) -> tuple["Table", tuple[Any, Any, Any]]:
    """(X, Y, S) for a saved model. Its own label columns are used, unless others are named.

    `per_row` are further columns that the caller will read, such as the groups.
    """
    schema, layout = getattr(model, "_schema", None), model._projection.layout
    table, extra = read_source(path, labels, args, layout)
    from .._tables import expected

    hidden = args.sensitive or getattr(model, "_sensitive", ())
    target, sensitive = expected.label_names(table, schema, args.target, hidden, with_target)
    per_row = [table.find(name) for name in per_row]
    others = [*extra, *args.ignore, *per_row]
    if args.drop_missing:
        table = expected.without_missing(table, layout, target + sensitive + per_row, others)
    with counting_unseen(table.notes, layout) as unseen:
        jobs: list[Any] = [
            partial(expected.model_labels, table, target, schema, "target"),
            partial(expected.model_labels, table, sensitive, schema, "sensitive"),
            partial(expected.model_features, table, layout, target + sensitive + others, unseen),
        ]
        Y, S, X = all_or_faults(jobs)
    return table, (X, Y or None, S)
