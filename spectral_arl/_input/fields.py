"""From the columns of a data frame to a layout, and to that layout's numbers and categories."""

from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._advice import python_only
from .._errors import RangeWarning, UnseenWarning, warn
from .classes import FEW_CLASSES
from .columns import (
    IDENTIFIER,
    MISSING_LABELS,
    Column,
    VectorEntry,
    as_number,
    factorized,
    gaps_in,
    listing,
    missing_value,
    same_numbers,
    stacked,
    stray_text,
)
from .layout import GAP, UNSEEN, Field, Layout, repeated_names
from .times import UnreadableTime, kind_of_text, text_days, typed_days

_FEW_CATEGORIES = 50
_MOST_CATEGORIES = 1000
_FAR_SHARE = 0.05  # of the rows


def like_an_identifier(distinct: int, rows: int) -> bool:
    """Whether a column of text has too many values to be categories."""
    return distinct > min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, rows / 2))


def learn_layout(columns: list[Column], name: str, fitting: bool, among: Host | None) -> Layout:
    """From the rows `among`, or from all. Only when `fitting` a model can gaps be filled."""
    fields = tuple(_learn_field(c, f"{name}[{c.key!r}]", fitting, among) for c in columns)
    if repeated := repeated_names(fields):
        raise ValueError(f"{name} has several columns named {repeated}. Give each its own name.")
    return Layout(sum(field.width for field in fields), fields)


def _learn_field(column: Column, label: str, fitting: bool, among: Host | None) -> Field:
    field = Field(str(column.key), None, column.length)
    if isinstance(column.values, VectorEntry):
        return field
    cells = _Cells(column, label, among)
    if not fitting or column.length:
        cells.refuse_gaps()
    field = replace(field, indicator=bool(cells.gaps.any()))
    if among is not None and not len(cells.values):  # it shows no more than its type
        whole = _Cells(column, label)
        if column.categorical or (whole.are_text and not whole.are_times):
            return replace(field, categories=("",))
        return _with_usual_values(replace(field, time=whole.are_times), cells.values)
    if cells.are_times:
        days, order = cells.days(column.date_order or "")
        field = replace(field, time=True, date_order=order)
        return _with_usual_values(field, days) if fitting else field
    if not (cells.are_text or (column.categorical and (len(cells.values) or column.categories))):
        if fitting:
            _warn_of_identifier(cells, field.name)
        return _with_usual_values(field, cells.values) if fitting and not column.length else field
    # The list in a categorical's type was made from all the rows, so a split cannot use it.
    listed = np.array(column.categories if among is None else (), dtype=str)
    categories = np.union1d(_as_text(cells.distinct()[0], column.categories), listed)
    if not column.categorical:
        _check_text(cells)
    return replace(field, categories=tuple(categories.tolist()))


def _with_usual_values(field: Field, values: Host) -> Field:
    """The ends are rounded outward, so that a model does not hold its most extreme rows' cells."""
    values = values[~gaps_in(values)].astype("float64")
    if not len(values):
        return replace(field, usual=(0.0, 0.0, 0.0))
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
    return replace(field, usual=(low, middle, high))


class _Cells:
    """A column without its `gaps`. Text is held as its distinct `values`, and their `positions`.

    With `among`, it has only those rows.
    """

    def __init__(self, column: Column, label: str, among: Host | None = None) -> None:
        values = column.values
        self.column, self.label = column, label
        self.gaps = gaps_in(values) if values.ndim == 1 else np.zeros(len(values), bool)
        among = np.ones(len(values), bool) if among is None else among
        kept, self.gaps, self.count = among & ~self.gaps, among & self.gaps, int(among.sum())
        self._rows = None if kept.all() else np.flatnonzero(kept)
        if self._rows is not None:
            values = values[self._rows] if len(self._rows) else np.zeros(0, "float32")
        typed = None if column.categorical else typed_days(values)
        dated = typed is not None and values.dtype.kind != "m"  # a duration is a plain number
        self._typed = dated or column.date_order is not None
        values = values if typed is None else typed
        self.values, self.positions = factorized(values, label, self._rows)

    @property
    def are_text(self) -> bool:
        return self.values.dtype.kind in "US"

    @property
    def are_times(self) -> bool:
        if self._typed or not self.are_text or self.column.categorical:
            return self._typed
        return kind_of_text(self.distinct()[0].astype(str).tolist()) == "times"

    def distinct(self) -> tuple[Host, Host]:
        """The distinct values, and the position among them of each row that has one."""
        if self.positions is None:
            return np.unique(self.values, return_inverse=True)
        return self.values, self.positions

    def row_of(self, position: int) -> int:
        """The first row with one of the distinct values."""
        row = int(np.argmax(self.distinct()[1] == position))
        return row if self._rows is None else int(self._rows[row])

    def with_gaps(self, values: Host, gap: float) -> Host:
        """A value for every row, from those for the rows that have one."""
        if self._rows is None:
            return values
        dtype = np.result_type(values, "float32" if np.isnan(gap) else "int8")
        whole = np.full(len(self.gaps), gap, dtype)
        whole[self._rows] = values
        return whole

    def refuse_gaps(self) -> None:
        if self.gaps.any():
            row = int(self.gaps.argmax())
            raise missing_value(self.label, self.column.values[row], row)

    def days(self, order: str) -> tuple[Host, str]:
        if self._typed or not len(self.values):
            return self.values.astype("float64"), order
        if not self.are_text:
            raise TypeError(
                f"{self.label} held dates in the fit, but now holds"
                f" {listing(self.values[:3])}. Give dates."
            )
        texts, positions = self.distinct()
        try:
            days, order = text_days(texts.astype(str).tolist(), order)
        except UnreadableTime as error:
            fix = " Convert it, as pandas.to_datetime(..., dayfirst=True) does, or use categories."
            where = f"{str(texts[error.position])!r} at row {self.row_of(error.position)}"
            raise ValueError(
                f"{self.label} has {where}, {error.cause}{fix * error.is_ambiguous}"
            ) from None
        return days[positions], order


def _warn_of_identifier(cells: _Cells, name: str) -> None:
    values = cells.values
    if not (IDENTIFIER.fullmatch(name) and values.dtype.kind in "iuf") or np.any(values % 1):
        return
    count = len(np.unique(values))
    if count == len(values) > FEW_CLASSES or like_an_identifier(count, len(values)):
        warn(
            f"{cells.label} has {count:,} distinct whole numbers, like an identifier, but is used"
            " as a feature. Leave it out"
            + python_only(", as the command line does, or rename it to confirm")
            + "."
        )


def _check_text(cells: _Cells) -> None:
    """One mark for a missing value turns a whole column into text when a file is read."""
    label, (values, positions) = cells.label, cells.distinct()
    texts, rows = values.astype(str).tolist(), cells.count
    words = np.flatnonzero([as_number(text) is None for text in texts])
    numbers = len(texts) - len(words)
    if len(words) and numbers > max(FEW_CLASSES, 4 * len(words)):
        first = int(positions[np.isin(positions, words).argmax()])
        raise stray_text(label, texts[first], cells.row_of(first))
    if like_an_identifier(len(texts), rows):
        raise ValueError(
            f"{label} is text with {len(texts)} distinct values in {rows} rows"
            f" ({listing(sorted(texts), 3)}), like an identifier. Leave it out, convert it to"
            " numbers or dates, or make it categorical to get one feature for each value."
        )
    if numbers > max(2, len(words)):
        others = listing(sorted(texts[j] for j in words))
        kind, remark = "numbers", f" (except {others})" * bool(others)
    elif kind_of_text(texts) == "doubtful times":
        kind, remark = "dates", ", of which not all can be read (a year needs four digits)"
    else:
        return
    warn(
        f"{label} is text, so each of its {len(texts)} values is a category, but they look like"
        f" {kind}{remark}. Convert it to {kind}, or make it categorical to confirm."
    )


def encode_fields(
    columns: list[Column], fields: tuple[Field, ...], name: str, if_new: str
) -> list[Any]:
    """For each field, its numbers or its categories' positions.

    A missing number is NaN. A category may be `GAP` or `UNSEEN`. `if_new` says what to do about
    values that the fields do not expect: "refuse", "warn" or "allow".
    """
    lengths = {field.name: field.length for field in fields}
    # Of two columns with one name, the one whose vector has the fitted length is meant.
    given = {c.key: c for c in sorted(columns, key=lambda c: c.length == lengths.get(str(c.key)))}
    if missing := [field.name for field in fields if field.name not in given]:
        raise ValueError(
            f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
            f" It has {listing(given, 20)}. Columns are matched by name."
        )
    return [_encode(given[f.name], f, f"{name}[{f.name!r}]", if_new) for f in fields]


def _encode(column: Column, field: Field, label: str, if_new: str) -> Any:
    if column.length and field.length and column.length != field.length:
        raise ValueError(
            f"{label} is an entry of a vector of length {column.length}, but the model was fitted"
            f" on length {field.length}. Give vectors from the same source."
        )
    if isinstance(entry := column.values, VectorEntry):
        if field.categories is None:
            return entry
        column = replace(column, values=stacked(entry.series)[:, entry.position])
    if not len(column.values):
        return np.zeros(0)
    cells = _Cells(replace(column, categorical=bool(field.categories)), label)
    if if_new == "refuse" or not (field.categories or field.usual):
        cells.refuse_gaps()
    if field.categories:
        return _positions(cells, field, field.categories, if_new)
    numbers = cells.days(field.date_order)[0] if field.time else _numbers(cells)
    if if_new != "allow":
        _warn_of_gaps(cells, field)
        _warn_if_far(numbers, field, label)
    return cells.with_gaps(numbers, np.nan)


def _numbers(cells: _Cells) -> Host:
    if cells.are_times:
        raise TypeError(f"{cells.label} holds dates, but held numbers in the fit. Give numbers.")
    if cells.are_text:
        texts = cells.distinct()[0].astype(str).tolist()
        for j in (j for j, text in enumerate(texts) if as_number(text) is None):
            raise stray_text(cells.label, texts[j], cells.row_of(j))
        raise TypeError(
            f"{cells.label} holds {listing(texts[:3])} as text, where numbers are needed. Convert"
            " the column to numbers."
        )
    return cells.values


def _positions(cells: _Cells, field: Field, categories: tuple[str, ...], if_new: str) -> Host:
    values, positions = cells.distinct()
    values, known = _as_text(values, categories), np.array(categories)
    codes = np.minimum(np.searchsorted(known, values), len(known) - 1)
    unseen = known[codes] != values
    if unseen.any() and if_new != "allow":
        count = np.count_nonzero(unseen[positions])
        found = f"{cells.label} has {count} rows with new categories ({listing(values[unseen])})."
        if if_new == "refuse":
            raise ValueError(f"{found} Make it a categorical that lists them all from the start.")
        warn(
            f"{found} The model never saw them, so they count as none of the known ones.",
            UnseenWarning,
        )
    # A file's marks for a missing value are categories, which a data frame has as missing values.
    marks = [j for j, text in enumerate(categories) if text.lower() in MISSING_LABELS]
    if not marks and if_new != "allow":
        _warn_of_gaps(cells, field)
    codes = np.where(unseen, UNSEEN, codes).astype(np.min_scalar_type(-len(known) - 1))
    return cells.with_gaps(codes[positions], GAP if field.indicator or not marks else marks[0])


def _warn_of_gaps(cells: _Cells, field: Field) -> None:
    if not field.indicator and cells.gaps.any():
        warn(gaps_note(cells.label, int(cells.gaps.sum()), field), UnseenWarning)


def gaps_note(label: str, count: int, field: Field) -> str:
    return (
        f"{label} has {count:,} missing values, where the fit saw none. They were filled by"
        f" {field.fill_text}."
    )


def _warn_if_far(values: Host, field: Field, label: str) -> None:
    """Of rows beyond the fit's range by more than its width, or mostly of another magnitude."""
    low, middle, high = field.usual or (0, 0, 0)
    if low == high or not len(values) or (values.min() >= low and values.max() <= high):
        return
    far = values[(values < 2 * low - high) | (values > 2 * high - low)]
    typical = float(np.median(values.astype("float64")))
    sizes = sorted([abs(typical), abs(middle)])
    if len(far) >= _FAR_SHARE * len(values):
        typical = float(np.median(far.astype("float64")))
    elif low <= typical <= high or low * high < 0 or sizes[1] < 10 * sizes[0] or len(values) < 5:
        return
    message = (
        f"{label} lies far outside its range in the fit, about {field.shown(low)} to"
        f" {field.shown(high)}: it has values such as {field.shown(typical)}. Check its units."
    )
    warn(message, RangeWarning)


def _as_text(values: Host, known: tuple[str, ...]) -> Host:
    """Spelled as the `known` categories are, if the type has changed: 1.0 and True are both 1."""
    if values.dtype.kind not in "biuf":
        return values.astype(str)
    labels = values.astype(str).tolist()
    same = same_numbers(set(labels) - set(known), known)
    return np.array([same.get(label, label) for label in labels], dtype=str)
