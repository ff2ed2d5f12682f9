"""A table with the columns of a second file, such as its labels, beside its own."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ..._data.classes import FEW_CLASSES
from ..._data.column import IDENTIFIER
from .table import Table


def joined(table: Table, other: Table, prefix: str) -> Table:
    """Add the columns of `other`, row for row. A name that both have gets the `prefix`."""
    if len(other) != len(table):
        raise ValueError(
            f"{other.source} has {len(other):,} rows, but {table.source} has {len(table):,}."
        )
    for name in (name for name in other.names if name not in other.faults):
        _check_order(table, other, name)
    renamed = {name: prefix + name if name in table.arrays else name for name in other.names}
    arrays = {renamed[name]: array for name, array in other.arrays.items()}
    table.notes.extend(other.notes, f"{other.source}: ")
    return replace(
        table,
        arrays=table.arrays | arrays,
        joined=dict.fromkeys(arrays, replace(other, arrays={})),
        lengths=table.lengths | {renamed[name]: n for name, n in other.lengths.items()},
        faults=table.faults | {renamed[name]: fault for name, fault in other.faults.items()},
        categorical=table.categorical | {renamed[name] for name in other.categorical},
        texts=table.texts | {renamed[name] for name in other.texts},
    )


def _check_order(table: Table, other: Table, name: str) -> None:
    """Refuse a column of `other` that shows its rows to be in another order than the table's.

    It does if the table has the same cells in another order, under any heading, and nowhere in the
    same order. Under another heading they must be too many to be classes.
    """
    if pa.types.is_floating(other.arrays[name].type) and name not in table.arrays:
        return
    theirs, candidates = other.as_text(name), [name] if name in table.arrays else []
    if len(pc.unique(theirs)) > FEW_CLASSES:
        candidates += [
            n for n, array in table.arrays.items() if not pa.types.is_floating(array.type)
        ]
    reordered = None
    for own in (own for own in candidates if own not in table.faults):
        if (mine := table.as_text(own)).equals(theirs):
            return
        is_identifier = own == name and IDENTIFIER.fullmatch(name)
        if is_identifier or (
            mine.index(theirs[0]).as_py() >= 0 and mine.sort().equals(theirs.sort())
        ):
            reordered = reordered or (own, mine)
    if reordered:
        own, mine = reordered
        row = pc.not_equal(mine, theirs).index(True).as_py()
        raise ValueError(
            f"{other.cell(name, row)}, but {table.source} has {mine[row].as_py()!r} in {own!r}. Put"
            " both files in the same order."
        )
