"""Columns that are no features: those that are empty, and those that only identify a row."""

from .._data.classes import is_whole, like_an_identifier
from .._data.column import FRAME_INDEX, IDENTIFIER
from .cells import Cells
from .columns.time import hold_times
from .text.forms import is_fraction


def why_useless(cells: Cells) -> str:
    """Return the reason to leave a column out of a new model, or "" if it is a feature."""
    column = cells.column
    name = str(column.key)
    if column.length or column.declared == "feature":
        return ""
    if cells.is_empty and not (column.categories and cells.among is None):
        return "has no values"
    if column.declared or column.categorical:
        return ""
    is_named = bool(IDENTIFIER.fullmatch(name))
    if is_named and _has_fractions(cells):
        return ""
    if FRAME_INDEX.fullmatch(name):
        return "a data frame's index"
    if not (is_named or cells.are_text):
        return ""
    distinct = len(cells.distinct[0])
    if not (is_named and distinct == cells.count) and not like_an_identifier(distinct, cells.count):
        return ""
    if not is_named and (cells.hold_numbers() or hold_times(cells)):
        return ""
    return f"{distinct:,} distinct values, like an identifier"


def _has_fractions(cells: Cells) -> bool:
    if cells.are_text:
        return any(map(is_fraction, cells.trimmed[:1000]))
    return cells.values.dtype.kind == "f" and not is_whole(cells.values)
