"""One column of a data frame, without its gaps, and its text as dates or as numbers."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from .amounts import NO_NUMBER, DecimalHints, Notation, NumberText
from .columns import Column, as_one_type, factorized, gaps_in, listing, missing_value, stray_text
from .series import texts_of
from .spelling import MISSING_NUMBERS, Unreadable
from .times import kind_of_text, text_days, typed_days


class Cells:
    """A column without its `gaps`. Text is held as its distinct `values`, and their `positions`.

    With `among`, it has only those rows. A row with a word in place of its number is no gap, but
    is left out too.
    """

    def __init__(self, column: Column, label: str, among: Host | None = None) -> None:
        values = column.values
        self.column, self.label, self._among = column, label, among
        self.gaps = gaps_in(values) if values.ndim == 1 else np.zeros(len(values), bool)
        kept, self.count = ~self.gaps, len(values)
        if column.words is not None:
            self.gaps &= column.words < 0
        if among is not None:
            kept, self.gaps, self.count = among & kept, among & self.gaps, int(among.sum())
        self._rows = None if kept.all() else np.flatnonzero(kept)
        if self._rows is not None:
            values = values[self._rows] if len(self._rows) else np.zeros(0, "float32")
        if values.dtype == object and len(values) and all(isinstance(v, timedelta) for v in values):
            values = values.astype("m8[us]")
        typed = None if column.categorical else typed_days(values)
        dated = typed is not None and values.dtype.kind != "m"  # a duration is a plain number
        self._typed = dated or column.date_order is not None
        values = as_one_type(values) if typed is None else typed
        self.values, self.positions = factorized(values, label, self._rows)

    @property
    def are_text(self) -> bool:
        return self.values.dtype.kind in "US"

    @cached_property
    def are_times(self) -> bool:
        if self._typed or not self.are_text or self.column.categorical:
            return self._typed
        texts = [text for text in self._trimmed if text.lower() not in MISSING_NUMBERS]
        return kind_of_text(texts) == "times"

    @cached_property
    def distinct(self) -> tuple[Host, Host]:
        """The distinct values, and the position among them of each row that has one."""
        if self.positions is None:
            return np.unique(self.values, return_inverse=True)
        return self.values, self.positions

    @cached_property
    def texts(self) -> list[str]:
        return texts_of(self.distinct[0])

    @cached_property
    def _trimmed(self) -> list[str]:
        return [text.strip() for text in self.texts]

    @cached_property
    def number_text(self) -> NumberText:
        return NumberText(self.texts, np.bincount(self.distinct[1]))

    def row_of(self, position: int) -> int:
        """The first row with one of the distinct values."""
        row = int(np.argmax(self.distinct[1] == position))
        return row if self._rows is None else int(self._rows[row])

    def with_gaps(self, values: Host, gap: float) -> Host:
        """A value for every row, from those for the rows that have one."""
        if self._rows is None:
            return values
        dtype = np.result_type(values, "float32" if np.isnan(gap) else "int8")
        whole = np.full(len(self.gaps), gap, dtype)
        whole[self._rows] = values
        return whole

    def without(self, are_gaps: Callable[[Host], Host]) -> "Cells":
        """These cells, with a gap for each distinct value that `are_gaps` marks."""
        values, positions = self.distinct
        if not (marked := are_gaps(values)).any():
            return self
        rows = self.with_gaps(marked[positions], False).astype(bool)
        column = replace(self.column, values=np.where(rows, None, self.column.values))
        return Cells(column, self.label, self._among)

    def without_marks(self) -> "Cells":
        """Dates, with a gap for each text such as NA."""
        if not self.are_text:
            return self
        marked = np.array([text.lower() in MISSING_NUMBERS for text in self._trimmed])
        return self.without(lambda _: marked)

    def refuse_gaps(self) -> None:
        if self.gaps.any():
            row = int(self.gaps.argmax())
            raise missing_value(self.label, self.column.values[row], row)

    def as_numbers(
        self, expected: Notation, for_model: bool = False, new_words: bool = False
    ) -> Column:
        """The column of numbers that this text stands for. The rest is as in `NumberText.read`."""
        hints = DecimalHints(for_model=for_model)
        try:
            values, words, notation = self.number_text.read(expected, hints, new_words)
        except Unreadable as error:
            text, row = self.texts[error.position], self.row_of(error.position)
            if error.cause == NO_NUMBER:
                may_be_codes = not for_model and self.number_text.may_be_codes
                raise stray_text(self.label, text, row, may_be_codes) from None
            fix = " Convert the column to numbers." * error.is_ambiguous
            raise ValueError(
                f"{self.label} has {text!r} at row {row}, {error.cause}{fix}"
            ) from None
        at = self.distinct[1]
        values, words = self.with_gaps(values[at], np.nan), self.with_gaps(words[at], -1)
        return replace(self.column, values=values, notation=notation, words=words)

    def days(self, order: str) -> tuple[Host, str]:
        if self._typed or not len(self.values):
            return self.values.astype("float64"), order
        if not self.are_text:
            raise TypeError(
                f"{self.label} held dates in the fit, but now holds"
                f" {listing(self.values[:3])}. Give dates."
            )
        try:
            days, order = text_days(self._trimmed, order)
        except Unreadable as error:
            fix = " Convert it, as pandas.to_datetime(..., dayfirst=True) does, or use categories."
            where = f"{self.texts[error.position]!r} at row {self.row_of(error.position)}"
            raise ValueError(
                f"{self.label} has {where}, {error.cause}{fix * error.is_ambiguous}"
            ) from None
        return days[self.distinct[1]], order
