"""The columns of X that a model expects, and the numbers that a data frame turns into."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._errors import UnseenWarning, warn
from .columns import Column, listing, plain
from .spelling import as_number, same_numbers

_FEW_CATEGORIES = 50
_MOST_CATEGORIES = 1000


@dataclass(frozen=True)
class Field:
    """A named column: one number, or one indicator for each of its sorted `categories`.

    `length` is that of the vector that it is one entry of, if any.
    """

    name: str
    categories: tuple[str, ...] | None = None
    length: int = 0

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)


@dataclass(frozen=True)
class Layout:
    """`width` numbers a row, made from `fields` if the model was fitted on a data frame."""

    width: int
    fields: tuple[Field, ...] | None = None

    @property
    def names(self) -> list[str]:
        """A name for each of the numbers."""
        if self.fields is None:
            return [f"x{j}" for j in range(self.width)]
        return [
            name
            for f in self.fields
            for name in ([f"{f.name}={c}" for c in f.categories] if f.categories else [f.name])
        ]

    @property
    def indicators(self) -> Host:
        """Which of the numbers stand for a category."""
        if self.fields is None:
            return np.zeros(self.width, dtype=bool)
        return np.repeat([bool(f.categories) for f in self.fields], [f.width for f in self.fields])


def like_an_identifier(distinct: int, rows: int) -> bool:
    """Whether a column of text has too many values to be categories."""
    return distinct > min(_MOST_CATEGORIES, max(_FEW_CATEGORIES, rows / 2))


def learn_layout(columns: list[Column], name: str) -> Layout:
    fields = tuple(_learn_field(column, name) for column in columns)
    return Layout(sum(field.width for field in fields), fields)


def _learn_field(column: Column, name: str) -> Field:
    label = f"{name}[{column.key!r}]"
    values = plain(column.values, label)
    if not column.categorical and values.dtype.kind not in "US":
        return Field(str(column.key), None, column.length)
    categories = np.union1d(values.astype(str), np.array(column.categories, dtype=str))
    count = len(categories)
    if not column.categorical and like_an_identifier(count, len(values)):
        raise ValueError(
            f"{label} is text with {count} distinct values in {len(values)} rows"
            f" ({listing(categories, 3)}), like an identifier. Leave it out, convert it to numbers,"
            " or make it categorical to get one feature for each value."
        )
    if not column.categorical:
        _warn_of_numbers_as_text(categories.tolist(), label)
    return Field(str(column.key), tuple(categories.tolist()), column.length)


def _warn_of_numbers_as_text(categories: list[str], label: str) -> None:
    """One mark for a missing value turns a whole column into text when a file is read."""
    words = [text for text in categories if as_number(text) is None]
    if len(categories) - len(words) > max(2, len(words)):
        warn(
            f"{label} is text, so each of its {len(categories)} values is a category, but they look"
            f" like numbers{f' (except {listing(words)})' * bool(words)}. Convert it to numbers, or"
            " make it categorical to confirm."
        )


def encode_fields(
    columns: list[Column], fields: tuple[Field, ...], name: str, closed: bool
) -> list[Host]:
    """For each field, its numbers or its categories' positions.

    A category that was never seen is -1, or an error if the categories are `closed`.
    """
    given = {column.key: column for column in columns}
    if missing := [field.name for field in fields if field.name not in given]:
        raise ValueError(
            f"{name} lacks the columns {listing(missing, 20)}, which the model was fitted on."
            f" It has {listing(given, 20)}. Columns are matched by name."
        )
    return [_encode(given[f.name], f, f"{name}[{f.name!r}]", closed) for f in fields]


def _encode(column: Column, field: Field, label: str, closed: bool) -> Host:
    if column.length and field.length and column.length != field.length:
        raise ValueError(
            f"{label} is an entry of a vector of length {column.length}, but the model was fitted"
            f" on length {field.length}. Give vectors from the same source."
        )
    values = plain(column.values, label)
    if field.categories is None:
        if values.size and values.dtype.kind not in "biuf":
            raise TypeError(
                f"{label} holds {listing(values[:3].astype(str))} of type {values.dtype}, where"
                " numbers are needed. Convert the column to numbers."
            )
        return values if values.size else np.zeros(0)
    values, known = _as_text(values, field.categories), np.array(field.categories)
    codes = np.minimum(np.searchsorted(known, values), len(known) - 1)
    unseen = known[codes] != values
    if unseen.any():
        counts = Counter(values[unseen].tolist())
        found = f"{label} has {unseen.sum()} rows with new categories ({listing(counts)})."
        if closed:
            raise ValueError(f"{found} Make it a categorical that lists them all from the start.")
        effect = "The model never saw them, so they count as none of the known ones."
        warn(f"{found} {effect}", UnseenWarning)
    return np.where(unseen, -1, codes)


def _as_text(values: Host, known: tuple[str, ...]) -> Host:
    """Spelled as the `known` categories are, if the type has changed: 1.0 and True are both 1."""
    if values.dtype.kind not in "biuf":
        return values.astype(str)
    distinct, positions = np.unique(values, return_inverse=True)
    labels = distinct.astype(str).tolist()
    same = same_numbers(set(labels) - set(known), known)
    return np.array([same.get(label, label) for label in labels], dtype=str)[positions]
