"""From the columns of a data frame to a layout, and to that layout's numbers and categories."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._advice import python_only
from .._errors import RangeWarning, UnseenWarning, all_or_faults, warn
from .amounts import STRAY, Notation
from .cells import Cells
from .classes import FEW_CLASSES, like_an_identifier
from .columns import IDENTIFIER, Column, listing
from .layout import GAP, UNSEEN, Field, Layout, repeated_names
from .series import SHORT_FRAME, VectorEntry, stacked
from .spelling import are_among, known_spellings, same_values
from .times import kind_of_text

_FAR_SHARE = 0.05  # of the rows


def learn_layout(columns: list[Column], name: str, fitting: bool, among: Host | None) -> Layout:
    """From the rows `among`, or from all. Only when `fitting` a model can gaps be filled."""
    jobs = (partial(_learn_field, c, f"{name}[{c.key!r}]", fitting, among) for c in columns)
    fields = tuple(all_or_faults(jobs))
    if repeated := repeated_names(fields):
        raise ValueError(f"{name} has several columns named {repeated}. Give each its own name.")
    return Layout(sum(field.width for field in fields), fields)


def _learn_field(column: Column, label: str, fitting: bool, among: Host | None) -> Field:
    field = Field(str(column.key), None, column.length, missing=column.missing if fitting else None)
    if isinstance(column.values, VectorEntry):
        return field
    cells = Cells(column, label, among)
    if cells.are_times:
        cells = cells.without_marks()
    elif cells.are_text and not column.categorical and _holds_numbers(cells, fitting):
        notation = Notation(words=cells.number_text.words if fitting else ())
        cells = Cells(cells.as_numbers(notation), label, among)
    if not fitting or column.length:
        cells.refuse_gaps()
    field = replace(field, indicator=bool(cells.gaps.any()), notation=cells.column.notation)
    if among is not None and not len(cells.values):  # it shows no more than its type
        whole = Cells(column, label)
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
    if not column.categorical:
        _check_text(cells)
    # The list in a categorical's type was made from all the rows, so a split cannot use it.
    categories = {
        *_spelled(cells, column.categories),
        *(column.categories if among is None else ()),
    }
    if fitting:  # as in a file, spaces around a value mean nothing, and an empty one is a gap
        categories = set(map(str.strip, categories))
    if fitting and "" in categories and len(categories) > 1:
        field, categories = replace(field, indicator=True), categories - {""}
    return replace(field, categories=tuple(sorted(categories)))


def _holds_numbers(cells: Cells, fitting: bool) -> bool:
    """Whether text is read as numbers, as a file's would be.

    Whoever keeps bare numbers as text may mean codes, so those stay categories, with a warning. So
    do a few numbers among other texts, or among gaps that cannot be filled.
    """
    text = cells.number_text
    if text.kind == "categories":
        return False
    if text.are_bare and not text.rows("word", *STRAY):
        are_measured = not text.are_digits and like_an_identifier(len(cells.texts), cells.count)
        return are_measured or (text.has_many_numbers and text.rows("gap") > 0)
    is_plain = text.kind == "numbers" and (fitting or not text.rows("word", "gap"))
    return is_plain or text.has_many_numbers or text.are_measures


def _with_usual_values(field: Field, values: Host) -> Field:
    """The ends are rounded outward, so that a model does not hold its most extreme rows' cells."""
    values = values.astype("float64")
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


def _warn_of_identifier(cells: Cells, name: str) -> None:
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


def _check_text(cells: Cells) -> None:
    """Refuse, or warn, if text may not be meant as categories."""
    label, texts, rows, written = cells.label, cells.texts, cells.count, cells.number_text
    if like_an_identifier(len(texts), rows):
        raise ValueError(
            f"{label} is text with {len(texts)} distinct values in {rows} rows"
            f" ({listing(sorted(texts), 3)}), like an identifier. Leave it out, convert it to"
            " numbers or dates, or make it categorical to get one feature for each value."
        )
    if written.kind != "categories" and written.distinct("number") > 2:
        others = listing(sorted(written.others))
        kind, remark = "numbers", f" (except {others})" * bool(others)
    elif kind_of_text(texts) == "doubtful times":
        kind, remark = "dates", ", of which not all can be read (a year needs four digits)"
    else:
        return
    warn(
        f"{label} is text, so each of its {len(texts)} values is a category, but they look like"
        f" {kind}{remark}. Convert it to {kind}, or make it categorical to confirm."
    )


def encode_fields(columns: list[Column], layout: Layout, name: str, if_new: str) -> list[Any]:
    """For each field, its numbers or its categories' positions.

    A missing number is NaN. A category may be `GAP` or `UNSEEN`. `if_new` says what to do about
    values that the fields do not expect: "refuse", "warn" or "allow".
    """
    fields, lengths = layout.fields or (), layout.lengths
    # Of two columns with one name, the one whose vector has the fitted length is meant.
    given = {c.key: c for c in columns}
    if len(given) < len(columns):
        given |= {c.key: c for c in columns if c.length == lengths.get(str(c.key))}
    if missing := [field.name for field in fields if field.name not in given]:
        raise ValueError(
            f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
            f" It has {listing(given, 20)}. Columns are matched by name."
        )
    found = [given[field.name] for field in fields]
    values, doubtful = [c.values for c in found], np.flatnonzero(~_need_nothing(found, layout))
    jobs = (
        partial(_encode, found[j], fields[j], f"{name}[{fields[j].name!r}]", if_new)
        for j in doubtful
    )
    for j, encoded in zip(doubtful, all_or_faults(jobs), strict=True):
        values[j] = encoded
    return values


def _need_nothing(columns: list[Column], layout: Layout) -> Host:
    """Which columns of a short frame are plain numbers in their usual range, checked at once."""
    plain = np.array(
        [
            isinstance(c.values, np.ndarray)
            and c.values.dtype.kind in "biuf"
            and c.values.ndim == 1
            and not (c.length or c.date_order is not None or c.notation.unit)
            and not (f.categories or f.time or f.missing or f.notation.words)
            for c, f in zip(columns, layout.fields or (), strict=True)
        ],
        bool,
    )
    if not plain.any() or len(columns) * len(columns[0].values) > SHORT_FRAME:
        return np.zeros_like(plain)
    block = np.array([columns[j].values for j in np.flatnonzero(plain).tolist()]).T
    low, _, high = layout.usual[:, plain]
    plain[plain] = np.all(np.isfinite(block) & ~(block < low) & ~(block > high), axis=0)
    return plain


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
    cells = Cells(replace(column, categorical=bool(field.categories)), label)
    if field.missing and not field.length and not column.missing:
        cells = cells.without(partial(are_among, words=field.missing))
    if field.time:
        cells = cells.without_marks()
    elif not field.categories:
        cells = _as_numbers(cells, field, if_new)
    if if_new == "refuse" or not (field.categories or field.usual):
        cells.refuse_gaps()
    if field.categories:
        return _positions(cells, field, if_new)
    numbers = cells.days(field.date_order)[0] if field.time else cells.values
    if if_new != "allow":
        _warn_of_gaps(label, int(cells.gaps.sum()), field)
        _warn_if_far(numbers, field, label)
    numbers, words = cells.with_gaps(numbers, np.nan), cells.column.words
    if not field.notation.words:
        return numbers
    words = np.full(len(numbers), -1) if words is None else words
    return np.column_stack([numbers.astype("float64"), words])


def _as_numbers(cells: Cells, field: Field, if_new: str) -> Cells:
    label = cells.label
    if cells.are_times:
        raise TypeError(f"{label} holds dates, but held numbers in the fit. Give numbers.")
    if cells.are_text:
        cells = Cells(cells.as_numbers(field.notation, True, new_words=if_new == "allow"), label)
    is_new_percentage = cells.column.notation.unit == "%" != field.notation.unit
    if is_new_percentage and field.usual and abs(field.usual[1]) > 1:
        raise ValueError(
            f"{label} holds percentages, which are read as fractions, but the fit had numbers such"
            f" as {field.fill_text}. Write them as in the fit."
        )
    return cells


def _spelled(cells: Cells, known: Collection[str]) -> list[str]:
    """The distinct values as the `known` categories spell them: 1.0 and True may both be 1."""
    same = same_values(cells.texts, known, numbers=not cells.are_text)
    return [same.get(text, text) for text in cells.texts]


def _positions(cells: Cells, field: Field, if_new: str) -> Host:
    known, texts, rows = field.positions, _spelled(cells, field.positions), cells.distinct[1]
    marks = () if field.missing is None else field.gap_marks
    if marks and not known.keys() >= set(texts):  # as in a file
        texts = [text.strip() for text in texts]
        same = known_spellings(texts, field.categories or ())
        same = {text: other for text, other in same.items() if other in known}
        same = same_values(texts, known) | same
        texts = [same.get(text, text) for text in texts]
    found = [known.get(t, field.gap_position if t.lower() in marks else UNSEEN) for t in texts]
    codes = np.array(found, np.min_scalar_type(-len(known) - 1))[rows]
    if UNSEEN in found and if_new != "allow":
        new = listing(text for text, code in zip(texts, found, strict=True) if code == UNSEEN)
        start = f"{cells.label} has {np.sum(codes == UNSEEN)} rows with new categories ({new})."
        if if_new == "refuse":
            raise ValueError(f"{start} Make it a categorical that lists them all from the start.")
        warn(
            f"{start} The model never saw them, so they count as none of the known ones.",
            UnseenWarning,
        )
    codes = cells.with_gaps(codes, field.gap_position)
    if if_new != "allow":
        _warn_of_gaps(cells.label, int(np.count_nonzero(codes == GAP)), field)
    return codes


def _warn_of_gaps(label: str, count: int, field: Field) -> None:
    if count and not field.indicator:
        warn(gaps_note(label, count, field), UnseenWarning)


def gaps_note(label: str, count: int, field: Field) -> str:
    return (
        f"{label} has {count:,} missing values, where the fit saw none. They were"
        f" filled by {field.fill_text}."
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
