"""Refuse rows that are subtotals of others. A few of them make any two columns correlate."""

import re
from collections.abc import Iterable

import numpy as np

from spectral_arl_backends import Host

from .cells import Cells

TOTAL_WORD = re.compile(r"(?i)\b(?:sub-? ?)?totals?\b")
_ENOUGH_ROWS = 20  # to show how large a sample's number can be
_ROUNDING = 0.005  # of a sum, whose terms may each have been rounded


def refuse_subtotals(cells: Cells, numbers: Iterable[Host]) -> None:
    """Refuse the rows that these `cells` call totals, if other columns' `numbers` bear that out.

    Total may also be a name like any other, as of a firm or of a kind of surgery.
    """
    called = np.array([bool(TOTAL_WORD.search(text)) for text in cells.texts], bool)
    if not called.any() or called.all():
        return
    marked = cells.rows_of(called, False).astype(bool)
    if any(_are_sums(values.astype("float64"), marked) for values in numbers):
        raise cells.fault_of(
            int(cells.distinct[1][called[cells.distinct[1]]][0]),
            f"which is a row of totals, not a sample ({marked.sum():,} found). Remove such rows.",
        )


def _are_sums(values: Host, marked: Host) -> bool:
    """Whether most `marked` values add up the rows before or after them, or dwarf the others."""
    at, own = np.flatnonzero(marked), values[marked]
    others = np.nan_to_num(np.where(marked, 0, values))
    if np.isnan(own).all() or not others.any():
        return False
    if len(values) - len(own) >= _ENOUGH_ROWS and np.nanmedian(abs(own)) > 2 * abs(others).max():
        return True
    edges = np.r_[0, at, len(values)]
    sums, sizes = np.diff(np.r_[0, np.cumsum(others)][edges]), np.diff(np.r_[-1, edges[1:]]) - 1
    for runs in (slice(-1), slice(1, None)):
        agree = np.isclose(own, sums[runs], _ROUNDING, 0) & (own != 0) & (sizes[runs] > 1)
        if 2 * agree.sum() > len(own) and len(np.unique(own[agree])) >= min(3, len(own)):
            return True
    return False
