"""One column of a file or a frame, without its gaps, and what its text stands for."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import either
from .._core.errors import InvalidTypeError, InvalidValueError
from .._data.classes import like_an_identifier
from .._data.column import Column, VectorEntry
from .._data.values import factorized, gaps_in, texts_of
from .source import FRAME, LazyText, Source
from .text.amounts import NO_NUMBER, PLAIN, STRAY, Notation, NumberText
from .text.forms import number_text
from .text.spelling import MISSING_NUMBERS, Unreadable, are_among
from .text.times import DATE, typed_days

DROP_ROWS = "Fill it in, or pass --drop-missing to leave such rows out."
_WHICH_MARK = either(
    " Convert the column to numbers.", " Say which the decimal mark is: --decimal . or --decimal ,"
)


class Cells:
    """The cells of one column that have a value, and what their text stands for.

    `gaps` marks the other rows. Text is held as its distinct `values`, with each row's position
    among them in `positions`. Other columns have one of the `values` for each row, and no
    `positions`.

    `label` names the column in messages. If `among` marks some rows, only those are looked at.
    `count` is the number of rows that are looked at.
    """

    def __init__(self, column: Column, label: str, among: Host | None = None) -> None:
        self.column, self.label, self.among = column, label, among
        self.source: Source = column.source or FRAME
        values = column.values
        length = len(values)
        self.count = length if among is None else int(among.sum())
        is_plain = isinstance(values, np.ndarray) and values.ndim == 1
        self.gaps = gaps_in(values) if is_plain else np.zeros(length, bool)
        kept = ~self.gaps
        if among is not None:
            kept = among & kept
            self.gaps = among & self.gaps
        self._rows = None if kept.all() else np.flatnonzero(kept)
        self.are_dates = self.are_durations = self.are_text = False
        self.values: Host = np.zeros(0, "float32")
        self.positions: Host | None = None
        if not kept.any() or isinstance(values, VectorEntry):
            return
        if isinstance(values, LazyText):
            self._take_text(*values.coded())
        else:
            self._take_values(values if self._rows is None else values[self._rows])

    def _take_text(self, texts: Host, positions: Host) -> None:
        """Store a file's column, from its distinct `texts` and each row's position among them."""
        if self._rows is not None:
            used, positions = np.unique(positions[self._rows], return_inverse=True)
            texts = texts[used]
        self.values, self.positions = texts, positions
        self.are_text = True

    def _take_values(self, values: Host) -> None:
        """Store typed values that have no gaps. Dates and durations become days."""
        if values.dtype == object and all(isinstance(value, timedelta) for value in values):
            values = values.astype("m8[us]")
        days = None if self.column.categorical else typed_days(values)
        self.are_durations = days is not None and values.dtype.kind == "m"
        self.are_dates = days is not None and not self.are_durations
        values = _as_one_type(values) if days is None else days
        if (
            values.dtype.kind == "f"
            and (infinite := np.isinf(values)).any()
            and self.source.is_file
        ):
            row = self._row(int(infinite.argmax()))
            raise self.fault(values[infinite][0], row, "which is not finite. Correct it.")
        self.values, self.positions = factorized(values, self.label, self._rows)
        self.are_text = self.values.dtype.kind in "US"

    @classmethod
    def parsed(
        cls, column: Column, label: str, among: Host | None = None, decimal: str = ""
    ) -> "Cells":
        """Make the cells of a column, which are numbers already if a file has nothing else there.

        That spares parsing them one by one.

        `decimal` is the mark that the column is expected to have.
        """
        return cls(with_plain_numbers(column, decimal), label, among)

    @cached_property
    def distinct(self) -> tuple[Host, Host]:
        """The distinct values, and the position among them of each row that has one."""
        if self.positions is None:
            return np.unique(self.values, return_inverse=True)
        return self.values, self.positions

    @cached_property
    def texts(self) -> list[str]:
        """The distinct values, as text."""
        return texts_of(self.distinct[0])

    @cached_property
    def trimmed(self) -> list[str]:
        """The distinct values as text, without spaces around them."""
        return [text.strip() for text in self.texts]

    @cached_property
    def sizes(self) -> Host:
        """The number of rows that have each of the distinct values."""
        return np.bincount(self.distinct[1], minlength=len(self.texts))

    @cached_property
    def number_text(self) -> NumberText:
        """The distinct texts, parsed as numbers."""
        return NumberText(self.texts, self.sizes)

    @cached_property
    def marks(self) -> Host:
        """A mask of the distinct texts that stand for a missing number or date, as NA does."""
        return np.array([text.lower() in MISSING_NUMBERS for text in self.trimmed], bool)

    @property
    def is_empty(self) -> bool:
        """Whether every cell is a gap, or a mark for one."""
        return not len(self.values) or (self.are_text and bool(self.marks.all()))

    def rows_of(self, distinct: Host, gap: Any) -> Host:
        """Expand an entry for each `distinct` value to one for each row. A gap gets `gap`."""
        return self.with_gaps(distinct[self.distinct[1]], gap)

    def with_gaps(self, values: Host, gap: Any) -> Host:
        """Expand the `values` of the rows that have one to all the rows. The others get `gap`."""
        if self._rows is None:
            return values
        dtype = np.result_type(values, "float32" if isinstance(gap, float) else "int8")
        whole = np.full(len(self.gaps), gap, dtype)
        whole[self._rows] = values
        return whole

    def without(self, words: Collection[str]) -> "Cells":
        """Make a gap of each cell that is one of the user's `words`, unless the source has."""
        if not words or self.source.missing:
            return self
        marked = are_among(self.distinct[0], words)
        if not marked.any():
            return self
        values = np.where(self.rows_of(marked, False).astype(bool), None, self.column.values)
        return Cells(replace(self.column, values=values), self.label, self.among)

    def refuse_gaps(self, gaps: Host | None = None, advice: str = DROP_ROWS) -> None:
        """Refuse the first of the `gaps`, which are by default the cells that have no value."""
        gaps = self.gaps if gaps is None else gaps
        if gaps.any():
            row = int(gaps.argmax())
            values = self.column.values
            if isinstance(values, LazyText):
                values = self.values[self.positions]
            raise self.source.gap_error(self.label, values[row], gaps, advice)

    def fault(
        self, value: Any, row: int, cause: str, kind: type[Exception] = InvalidValueError
    ) -> Exception:
        """Return the error for one cell. `cause` ends the sentence that names it and its value."""
        return kind(self.source.cell(self.label, value, row) + ", " + cause)

    def fault_of(
        self, position: int, cause: str, kind: type[Exception] = InvalidValueError
    ) -> Exception:
        """Return the error for the first cell that has the distinct text at `position`."""
        row = self._row(int(np.argmax(self.distinct[1] == position)))
        return self.fault(self.texts[position], row, cause, kind)

    def _row(self, position: int) -> int:
        """Convert a position among the rows that have a value to one among all the rows."""
        return position if self._rows is None else int(self._rows[position])

    def hold_numbers(self, can_fill: bool = True) -> bool:
        """Whether the column is meant as numbers, though some of its cells may be wrong.

        Where a source has types, whoever keeps bare numbers as text may mean codes. Those stay
        categories, unless the text has an excuse, such as an NA that the reader did not know.
        """
        if self.column.declared in ("numbers", "categories"):
            return self.column.declared == "numbers"
        if self.column.categorical and (len(self.values) or self.column.categories):
            return False
        if not self.are_text:
            return True
        text = self.number_text
        if text.kind == "categories" or not self.source.typed:
            return text.kind != "categories"
        if text.are_bare and not text.rows("word", "constant", *STRAY):
            if text.rows("gap") and (can_fill or text.has_many_numbers):
                return True
            return not text.are_digits and like_an_identifier(len(self.texts), self.count)
        is_plain = text.kind == "numbers" and (can_fill or not text.rows("word", "gap"))
        return is_plain or text.has_many_numbers or text.are_measures

    def numbers(self, expected: Notation, for_model: bool, new_words: bool = False) -> "Numbers":
        """Read every row as a number. Text is read in the `expected` notation, where that is set.

        Unless they are `for_model`, the user can still choose to read the column in another way.
        With `new_words`, a word that is not expected is a gap.
        """
        if not self.are_text:
            return Numbers(self.with_gaps(self.values, np.nan), None, PLAIN)
        source = self.source
        known = source.known_format
        earlier = known.notation
        hints = replace(source.decimal, earlier=earlier.decimal, for_model=for_model)
        expected = replace(expected, unit=expected.unit or earlier.unit)
        try:
            values, words, found = self.number_text.read(expected, hints, new_words)
        except Unreadable as error:
            raise self._unreadable_number(error, for_model) from None
        if (infinite := np.isinf(values)).any():
            raise self.fault_of(int(infinite.argmax()), "which is not finite. Correct it.")
        if source.private and found.decimal and not hints.declared:
            marked = [text.count(",") + text.count(".") // 2 > 0 for text in self.texts]
            raise self.fault_of(int(np.argmax(marked)), "which is no plain number." + _WHICH_MARK)
        known.notation = Notation(found.decimal or earlier.decimal, found.unit or earlier.unit)
        return Numbers(self.rows_of(values, np.nan), self.rows_of(words, -1), found)

    def _unreadable_number(self, error: Unreadable, for_model: bool) -> Exception:
        """Return the error for a text that is no number, with advice that suits the cause."""
        if error.is_ambiguous:
            return self.fault_of(error.position, error.cause + _WHICH_MARK)
        if error.cause != NO_NUMBER:
            return self.fault_of(error.position, error.cause)
        cause: str = (
            "where numbers are needed. Correct it or, if it stands for no value, "
            + either("make it NaN in a data frame.", "read it as a gap with --missing.")
        )
        if DATE.match(self.trimmed[error.position]):
            cause = "which is a date, where numbers are needed. Correct it."
        elif not for_model and self.number_text.may_be_codes:
            cause += " If the column holds codes, " + either(
                "make it categorical.", "pass --categorical."
            )
        return self.fault_of(error.position, cause, InvalidTypeError)


class Numbers(NamedTuple):
    """A column read as numbers.

    `values` has each row's number or NaN. If it was text, `words` has each row's position among the
    words of the `notation`, or -1.
    """

    values: Host
    words: Host | None
    notation: Notation

    @property
    def gaps(self) -> Host:
        """A mask of the rows that have neither a number nor a word."""
        gaps = np.isnan(self.values)
        return np.asarray(gaps if self.words is None else gaps & (self.words < 0))


def with_plain_numbers(column: Column, decimal: str = "") -> Column:
    """Replace a file's text by its numbers, if it is all plain numbers and gaps."""
    text = column.values
    if not isinstance(text, LazyText) or column.declared == "categories" or column.categorical:
        return column
    hints = column.source.decimal
    known = column.source.known_format
    shown = hints.declared or hints.elsewhere or ("," if hints.doubts_point else ".")
    if column.source.typed or "," in (decimal, known.notation.decimal, shown):
        return column
    if (numbers := text.plain_numbers()) is None or np.isnan(numbers).all():
        return column
    if np.any(numbers > np.floor(numbers)):
        known.notation = replace(known.notation, decimal=".")
    elif text.has_leading_zeros():  # they may be codes
        return column
    return replace(column, values=numbers)


def _as_one_type(values: Host) -> Host:
    """Convert to text a column that mixes text with numbers or dates, as a spreadsheet's does."""
    types = set(map(type, values)) if values.dtype == object else set()
    if (
        len(types) < 2
        or str not in types
        or not all(issubclass(t, str | Real | Decimal | date) for t in types)
    ):
        return values
    return np.array([str(v) if isinstance(v, str) else number_text(v) for v in values], object)
