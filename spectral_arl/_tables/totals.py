"""Refuse rows that are subtotals of others. A few of them make any two columns correlate."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import either
from .._data.column import Column
from .cells import Cells
from .text.amounts import PLAIN

TOTAL_WORD = re.compile(r"(?i)\b(?:sub-? ?)?totals?\b")
_ENOUGH_ROWS = 20  # to show how large a sample's number can be
_ROUNDING = 0.005  # of a sum, whose terms may each have been rounded


def refuse_subtotals(cells: Cells, columns: Iterable[Column], is_confirmed: bool) -> None:
    """Refuse the rows that `cells` call totals, if the numbers of the `columns` bear that out.

    Total may also be a name like any other, as of a firm or of a kind of surgery. So if the column
    `is_confirmed` to hold categories, its rows are refused only if they add up their neighbours,
    and not merely for being large.
    """
    is_total = np.array([bool(TOTAL_WORD.search(text)) for text in cells.texts], bool)
    if not is_total.any() or is_total.all():
        return
    marked = cells.rows_of(is_total, False).astype(bool)
    first = int(cells.distinct[1][is_total[cells.distinct[1]]][0])
    cause = f"which is a row of totals, not a sample ({marked.sum():,} found). Remove such rows."
    are_large = False
    for values in _numbers_in(columns):
        totals, others = values[marked], np.nan_to_num(np.where(marked, 0, values))
        if np.isnan(totals).all() or not others.any():
            continue
        if _add_up_neighbours(totals, others, marked):
            raise cells.fault_of(first, cause)
        if len(values) - len(totals) >= _ENOUGH_ROWS:
            are_large |= bool(np.nanmedian(abs(totals)) > 2 * abs(others).max())
    if are_large and not is_confirmed:
        remedy = either("make the column categorical.", "pass --categorical for the column.")
        raise cells.fault_of(first, f"{cause} If they are samples, only large, " + remedy)


def _numbers_in(columns: Iterable[Column]) -> Iterator[Host]:
    """Yield the values of each of the `columns` that holds numbers, typed or as text."""
    for column in columns:
        with suppress(ValueError, TypeError):  # such a fault is reported if the column is read
            cells = Cells.parsed(column, str(column.key))
            if len(cells.values) and not cells.are_dates and cells.hold_numbers():
                yield cells.numbers(PLAIN, for_model=False, new_words=True).values.astype("float64")


def _add_up_neighbours(totals: Host, others: Host, marked: Host) -> bool:
    """Whether most `totals` are the sums of the runs of rows before them, or of those after them.

    `others` is the whole column, with 0 in the `marked` rows, which hold the `totals`.
    """
    edges = np.r_[0, np.flatnonzero(marked), len(others)]
    sums = np.diff(np.r_[0, np.cumsum(others)][edges])
    sizes = np.diff(np.r_[-1, edges[1:]]) - 1
    for runs in (slice(-1), slice(1, None)):
        agree = np.isclose(totals, sums[runs], _ROUNDING, 0) & (totals != 0) & (sizes[runs] > 1)
        if 2 * agree.sum() > len(totals) and len(np.unique(totals[agree])) >= min(3, len(totals)):
            return True
    return False
