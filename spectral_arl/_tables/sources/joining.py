"""A table with the columns of a second file, such as its labels, beside its own."""

from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._core.errors import InvalidValueError
from ..._data.classes import FEW_CLASSES
from ..._data.column import IDENTIFIER
from .table import Table

_SAMPLE_ROWS = 200  # on which most columns of measurements show a fraction
_PADDED = r"^(?:0[0-9]+|[0-9]+\.0)$"


def joined(table: Table, other: Table, prefix: str) -> Table:
    """Add the columns of `other`, row for row. A name that both have gets the `prefix`."""
    if len(other) != len(table):
        raise InvalidValueError(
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
    """Refuse the column `name` of `other` if it shows the two files to be in different orders.

    It does if the table has the same cells in another order, under any heading, and nowhere in the
    same order. Under another heading they must be too many to be classes.
    """
    is_shared = name in table.arrays
    if not is_shared and _has_fractions(other.arrays[name]):
        return
    theirs = _comparable(other.as_text(name))
    candidates = [name] if is_shared else []
    if len(pc.unique(theirs)) > FEW_CLASSES:
        candidates += [own for own, array in table.arrays.items() if not _has_fractions(array)]
    reordered = None
    for own in candidates:
        if own in table.faults:
            continue
        mine = _comparable(table.as_text(own))
        if mine.equals(theirs):
            return
        is_identifier = own == name and IDENTIFIER.fullmatch(name)
        if reordered is None and (is_identifier or _are_permuted(mine, theirs)):
            reordered = own, pc.not_equal(mine, theirs).index(True).as_py()
    if reordered:
        own, row = reordered
        raise InvalidValueError(
            f"{other.cell(name, row)}, but {table.source} has {table.as_text(own)[row].as_py()!r}"
            f" in {own!r}. Put both files in the same order."
        )


def _has_fractions(array: Any) -> bool:
    """Whether the first values of an Arrow array are floats that are not all whole."""
    if not pa.types.is_floating(array.type):
        return False
    first = array[:_SAMPLE_ROWS]
    return bool(pc.any(pc.not_equal(first, pc.floor(first))).as_py())


def _comparable(texts: Any) -> Any:
    """Arrow text in which 007 and 7.0 are both 7, since programs write one identifier either way.

    Only a column that has such a spelling is rewritten, as that is slow.
    """
    is_padded = pc.or_(pc.starts_with(texts, "0"), pc.ends_with(texts, ".0"))
    if not pc.any(pc.match_substring_regex(texts.filter(is_padded), _PADDED)).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^0*([0-9]+)(?:\.0)?$", r"\1")


def _are_permuted(first: Any, second: Any) -> bool:
    """Whether two Arrow arrays hold the same cells. One is looked up first, to spare sorting."""
    return bool(first.index(second[0]).as_py() >= 0 and first.sort().equals(second.sort()))
