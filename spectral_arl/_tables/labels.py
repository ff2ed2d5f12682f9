"""A file's column as labels, which may have no gaps."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._data.classes import is_whole, like_an_identifier
from .._data.column import Column
from .._data.labels import Attribute, Classes, Numeric
from .._data.values import listing
from .cells import DROP_ROWS, Cells
from .columns.category import as_known, merged_spellings
from .columns.number import in_stored_units
from .columns.time import hold_times
from .layout import label_of
from .notes import Notes
from .text.amounts import PLAIN
from .text.spelling import missing_labels


def label_values(column: Column, notes: Notes, keep_spelling: bool = False) -> Host:
    """Read a column of labels for a new model, as numbers or as texts."""
    cells = _cells(column)
    if cells.hold_numbers():
        return label_numbers(column)
    is_declared = column.declared == "categories"
    _refuse_missing(cells, known=set(cells.texts) - {""} if is_declared else ())
    if not is_declared and like_an_identifier(len(cells.texts), cells.count):
        raise InvalidValueError(
            f"Column {column.key!r} has {len(cells.texts):,} distinct texts, like an identifier."
            " Choose another column, or insist with --categorical."
        )
    texts = cells.texts
    if not (keep_spelling or column.categorical):
        texts = merged_spellings(texts, cells.sizes, cells.label, notes)
    return cells.rows_of(np.array(texts), "")


def labels_as_fitted(column: Column, attribute: Attribute, notes: Notes) -> Classes | Numeric:
    """Read a column of labels as it was read in the fit, where it became this `attribute`."""
    classes = attribute.classes
    if classes is None or attribute.edges is not None:
        return Numeric(label_numbers(column))
    if classes.dtype.kind in "iuf":
        values = label_numbers(column)
        are_integers = classes.dtype.kind != "f" and is_whole(values)
        values = values.astype("int64" if are_integers else np.result_type(classes, "float32"))
    else:
        classes = classes.astype(str)
        cells = Cells(column, label_of(column, ""))
        _refuse_missing(cells, classes.tolist())
        known = as_known(cells.texts, classes.tolist(), cells.label, notes)
        values = cells.rows_of(np.array(known), "")
    if not np.isin(values, classes).any():
        cause = f"but the model knows only {listing(classes)}. Spell the labels as in the fit."
        raise _cells(column).fault(values[0], 0, cause)
    return Classes(values)


def label_numbers(column: Column, advice: str = DROP_ROWS) -> Host:
    """Read labels as numbers, in the file's own units. `advice` says what to do about a gap."""
    cells = _cells(replace(column, values=in_stored_units(column.values), categorical=False))
    found = cells.numbers(PLAIN, for_model=False)
    cells.refuse_gaps(found.gaps, advice)
    return found.values.astype("float64")


def label_texts(column: Column, known: Collection[str] = (), advice: str = DROP_ROWS) -> Cells:
    """Read labels as they are written. Refuse a mark for a gap, unless it is a `known` class."""
    cells = Cells(column, label_of(column, ""))
    _refuse_missing(cells, known, advice)
    return cells


def missing_rows(column: Column, is_label: bool) -> Host:
    """Mark the rows that lack a label, or a feature's number or date.

    A feature of text lacks nothing, since its gaps are a category.
    """
    cells = _cells(column)
    if not cells.are_text:
        return cells.gaps
    if cells.hold_numbers() or (not is_label and hold_times(cells)):
        return cells.rows_of(cells.marks, True)
    return _missing(cells, ()) & is_label


def _cells(column: Column) -> Cells:
    return Cells.parsed(column, label_of(column, ""))


def _missing(cells: Cells, known: Collection[str]) -> Host:
    """Mark the rows that are gaps, or whose text marks one and is not a `known` class."""
    marks = missing_labels(cells.texts)
    absent = np.array([text.lower() in marks and text not in known for text in cells.texts], bool)
    return cells.rows_of(absent, True).astype(bool)


def _refuse_missing(cells: Cells, known: Collection[str], advice: str = DROP_ROWS) -> None:
    if (missing := _missing(cells, known)).any():
        cause = f"a missing label ({missing.sum():,} found). {advice}"
        raise cells.fault(None, int(missing.argmax()), cause)
