"""A column of numbers, which may be written as money or percentages, with words among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import Host

from ..._core import checks
from ..._core.errors import InvalidTypeError, InvalidValueError
from ..._data.column import Column
from ..._files.archive import Node
from ..cells import DROP_ROWS, Cells, Numbers
from ..notes import Notes
from ..text.amounts import PLAIN, Notation
from .field import FILLED, Field, FitContext, Policy, common_settings, with_gaps_counted

_FAR_SHARE = 0.05  # of the rows
_NO_FILL = "This model has no value to fill it with. Fill it in, or fit again on a table."


@dataclass(frozen=True, kw_only=True)
class NumberField(Field):
    """A column that is one number, with an indicator for each word of its `notation`.

    `usual` has the low end, the median and the high end of the fit's numbers, if gaps can be
    filled. The median fills them, and the rows of each word. Durations are days or, with
    `stored_units`, are in the unit that their file stores.
    """

    usual: tuple[float, ...] | None = field(default=None, compare=False)
    notation: Notation = PLAIN
    stored_units: bool = field(default=False, compare=False)

    kind: ClassVar[str] = "number"
    rank: ClassVar[int] = 30

    @classmethod
    def learn(cls, cells: Cells, context: FitContext) -> Field | None:
        if not cells.hold_numbers(context.can_fill):
            return None
        words = cells.number_text.words if cells.are_text and context.can_fill else ()
        found = cells.numbers(Notation(words=words), for_model=False)
        return cls(
            **common_settings(cells, found.gaps, context),
            usual=usual_values(found.values) if context.can_fill else None,
            notation=found.notation,
        )

    @cached_property
    def names(self) -> list[str]:
        names = [self.name, *(f"{self.name}={word}" for word in self.notation.words)]
        return [*names, f"{self.name} is missing"] if self.indicator else names

    @property
    def is_one_number(self) -> bool:
        return self.width == 1

    @property
    def plain_range(self) -> tuple[float, float]:
        if self.missing or self.notation.words:
            return super().plain_range
        return (self.usual[0], self.usual[2]) if self.usual else (-np.inf, np.inf)

    @property
    def fill(self) -> float:
        return self.usual[1] if self.usual else np.nan

    def shown(self, value: float) -> str:
        """Write one value of this column, for a message."""
        return f"{value:.6g}"

    def encode(self, column: Column, label: str, policy: Policy, notes: Notes) -> Any:
        """Return the numbers and, if there are words, beside each its word's position or -1."""
        if self.stored_units and column.source:
            column = replace(column, values=in_stored_units(column.values))
        cells = Cells.parsed(column, label, decimal=self.notation.decimal)
        cells = cells.without(() if self.length else self.missing)
        found = self._numbers_of(cells, policy)
        if found.notation.unit:
            notes.remark(f"{label}: read as {found.notation.description}")
        if policy == "refused" or not self.usual:
            cells.refuse_gaps(found.gaps, DROP_ROWS if self.length else _NO_FILL)
        if policy == "noted":
            self._note_surprises(found, label, notes)
        if not self.notation.words:
            return found.values
        words = np.full(len(found.values), -1) if found.words is None else found.words
        return np.column_stack([found.values.astype("float64"), words])

    def _numbers_of(self, cells: Cells, policy: Policy) -> Numbers:
        """Read the cells as numbers, and refuse dates or percentages that the fit did not have."""
        if cells.are_dates:
            raise InvalidTypeError(
                f"{cells.label} holds dates, but held numbers in the fit. Give numbers."
            )
        found = cells.numbers(self.notation, policy != "learned", new_words=policy == "learned")
        if found.notation.unit == "%" != self.notation.unit and abs(self.fill) > 1:
            raise InvalidValueError(
                f"{cells.label} holds percentages, which are read as fractions, but the fit had"
                f" numbers such as {self.shown(self.fill)}. Write them as in the fit."
            )
        return found

    def _note_surprises(self, found: Numbers, label: str, notes: Notes) -> None:
        """Note the gaps in new rows, and values that lie far outside the range of the fit."""
        if gaps := int(np.count_nonzero(found.gaps)):
            fill = None if self.indicator else self.shown(self.fill)
            notes.count_gaps(label, gaps, fill, self.gap_share)
        low, _, high = self.usual or (0, 0, 0)
        if low >= high:
            return
        if (far := self._far_value(found.values[~np.isnan(found.values)])) is not None:
            notes.caution(
                f"{label} lies far outside its range in the fit, about {self.shown(low)} to"
                f" {self.shown(high)}: it has values such as {self.shown(far)}. Check its units.",
                about=(label, "range"),
            )

    def _far_value(self, values: Host) -> float | None:
        """Return a typical value if many lie far beyond the fit's range, or most differ tenfold."""
        assert self.usual
        low, middle, high = self.usual
        if not len(values) or (values.min() >= low and values.max() <= high):
            return None
        far = values[(values < 2 * low - high) | (values > 2 * high - low)]
        if len(far) >= _FAR_SHARE * len(values):
            return float(np.median(far.astype("float64")))
        typical = float(np.median(values.astype("float64")))
        smaller, larger = sorted([abs(typical), abs(middle)])
        if low <= typical <= high or low * high < 0 or larger < 10 * smaller or len(values) < 5:
            return None
        return typical

    def numbers(self, encoded: Host) -> Host:
        if self.notation.words:
            numbers, words = encoded.T
        else:
            numbers, words = encoded, np.full(len(encoded), -1)
        columns = [numbers, *(words == k for k in range(len(self.notation.words)))]
        if self.indicator:
            columns.append(np.isnan(numbers) & (words < 0))
        return np.column_stack(columns)

    def description(self, column: Column, encoded: Any) -> str:
        is_duration = isinstance(column.values, np.ndarray) and column.values.dtype.kind == "m"
        text = "durations, in days" if is_duration else "numbers"
        if not self.notation.words:
            return with_gaps_counted(text, np.isnan(encoded))
        numbers, words = encoded.T
        for k, word in enumerate(self.notation.words):
            text += f"; {np.sum(words == k):,} rows of {word!r} get an indicator"
        return with_gaps_counted(text, np.isnan(numbers) & (words < 0))

    def footnotes(self) -> Iterator[tuple[str, str]]:
        if self.notation.unit:
            yield "Read from text", f"{self.name!r} as {self.notation.description}"
        for word in self.notation.words:
            yield "Words among numbers get an indicator", f"{word!r} in {self.name!r}"
        if self.indicator:
            yield FILLED, f"{self.name!r} by {self.shown(self.fill)}"

    @classmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        usual = node.items("usual", float) if node.has("usual") else None
        if usual is not None and len(usual) != 3:
            raise InvalidValueError("a column's usual values are not three")
        written = node.node("notation")
        mark = checks.choice("decimal", written.get("decimal", str), ("", ".", ","))
        notation = Notation(mark, written.get("unit", str), written.items("words", str))
        return {
            "usual": usual,
            "notation": notation,
            "stored_units": node.get("stored_units", bool),
        }


def in_stored_units(values: Any) -> Any:
    """Convert durations to counts of their own unit, with NaN for a gap. Leave other values."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "m":
        return np.where(np.isnat(values), np.nan, values.view("int64"))
    return values


def usual_values(values: Host) -> tuple[float, float, float]:
    """The low end, the median and the high end of the values that are not NaN.

    The ends are rounded outward, so that a model does not hold its most extreme rows' cells.
    """
    values = values[~np.isnan(values)].astype("float64")
    if not len(values):
        return 0.0, 0.0, 0.0
    low, middle, high = np.quantile(values, [0, 0.5, 1], method="lower").tolist()
    if 1e-200 < high - low < 1e200 and not any(0 < abs(end) < 1e-200 for end in (low, high)):
        step = 2.0 ** np.floor(np.log2((high - low) / 8))
        # Near 0 the steps are finer, so that the range still shows the size of its values.
        fine = [
            min(step, 2.0 ** np.floor(np.log2(abs(end) / 4))) if end else step
            for end in (low, high)
        ]
        low = float(np.floor(low / fine[0]) * fine[0])
        high = float(np.ceil(high / fine[1]) * fine[1])
    return low, middle, high
