"""A column of dates or times, typed or as text, which is read as days since 1970."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import Host

from ..._core import checks
from ..._core.advice import either
from ..._core.errors import InvalidTypeError
from ..._data.column import Column
from ..._data.values import listing
from ..._files.archive import Node
from ..cells import Cells, Numbers
from ..text.amounts import PLAIN
from ..text.spelling import Unreadable
from ..text.times import kind_of_text, text_days
from .field import Field, FitContext, Policy, common_settings, with_gaps_counted
from .number import NumberField, usual_values

_ORDER_NAMES = {"dmy": "dates, day first", "mdy": "dates, month first", "": "dates"}
_WHICH_ORDER = either(
    " Convert it, as pandas.to_datetime(..., dayfirst=True) does, or use categories.",
    " Say which comes first: --dates dmy or --dates mdy.",
)


@dataclass(frozen=True, kw_only=True)
class TimeField(NumberField):
    """A column of dates, read as days since 1970 in UTC.

    Its text has day and month in the `date_order`, if the fit saw that.
    """

    date_order: str = field(default="", compare=False)

    kind: ClassVar[str] = "time"
    rank: ClassVar[int] = 20

    @classmethod
    def learn(cls, cells: Cells, context: FitContext) -> Field | None:
        if not hold_times(cells):
            return None
        days, order = _days(cells, "")
        usual = usual_values(days) if context.can_fill else None
        return cls(**common_settings(cells, np.isnan(days), context), usual=usual, date_order=order)

    @property
    def is_one_number(self) -> bool:
        return False

    @property
    def plain_range(self) -> tuple[float, float]:
        return np.inf, -np.inf

    def shown(self, value: float) -> str:
        return str(np.datetime64(int(value), "D"))

    def _numbers_of(self, cells: Cells, policy: Policy) -> Numbers:
        return Numbers(_days(cells, self.date_order)[0], None, PLAIN)

    def description(self, column: Column, encoded: Any) -> str:
        return with_gaps_counted(_ORDER_NAMES[self.date_order], np.isnan(encoded))

    def footnotes(self) -> Iterator[tuple[str, str]]:
        yield from super().footnotes()
        yield "Read as times, in days", repr(self.name)

    @classmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        order = checks.choice("date_order", node.get("date_order", str), _ORDER_NAMES)
        return super()._read(node) | {"date_order": order}


def hold_times(cells: Cells) -> bool:
    """Whether the column is meant as dates or months, though some of its cells may be wrong.

    Where a source has types, text that is only much like dates stays categories.
    """
    if cells.column.categorical or cells.column.declared == "categories" or not cells.are_text:
        return cells.are_dates and cells.column.declared != "categories"
    kind = kind_of_text(_present(cells)[1])
    return kind == "times" or (kind == "doubtful times" and not cells.source.typed)


def _present(cells: Cells) -> tuple[Host, list[str]]:
    """Return the positions of the distinct texts that are no marks for a gap, and those texts."""
    at = np.flatnonzero(~cells.marks)
    return at, [cells.trimmed[j] for j in at.tolist()]


def _days(cells: Cells, expected: str) -> tuple[Host, str]:
    """Read each row as days or NaN, and return those with the order of day and month.

    The user's own order comes first, then the one that is `expected`, then that of earlier batches.
    """
    known = cells.source.known_format
    order = cells.source.date_order or expected or known.date_order
    if cells.are_dates or not len(cells.values):
        return cells.with_gaps(cells.values.astype("float64"), np.nan), order
    if not cells.are_text:
        raise InvalidTypeError(
            f"{cells.label} held dates in the fit, but now holds {listing(cells.values[:3])}. Give"
            " dates."
        )
    at, texts = _present(cells)
    days = np.full(len(cells.texts), np.nan)
    try:
        days[at], known.date_order = text_days(texts, order)
    except Unreadable as error:
        if error.is_ambiguous and (order := _order_in_any_batch(cells)):
            return _days(cells, order)
        cause = error.cause
        if error.is_ambiguous:
            cause += _WHICH_ORDER
        elif not any(map(str.isdigit, texts[error.position])):
            cause += either("", " If it stands for no date, read it as a gap with --missing.")
        raise cells.fault_of(int(at[error.position]), cause) from None
    return cells.rows_of(days, np.nan), known.date_order


def _order_in_any_batch(cells: Cells) -> str:
    """Search all the batches of the file for the order of day and month. Return "" for none."""
    for column in cells.source.other_batches():
        with suppress(Unreadable):
            if order := text_days(_present(Cells(column, cells.label))[1])[1]:
                return order
    return ""
