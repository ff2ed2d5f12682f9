"""The columns that a model expects, and the numbers that each of them becomes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._errors import warn
from .._files.archive import Node, Tree
from .amounts import PLAIN, Notation
from .columns import listing
from .spelling import MISSING_LABELS, missing_labels
from .times import ORDERS

UNSEEN, GAP = -1, -2  # in place of a category's position
_SHOWN = 20  # columns, in a repr


@dataclass(frozen=True)
class Field:
    """A named column: one number, or one indicator for each of its sorted `categories`.

    `length` is that of the vector that it is one entry of, if any. With `indicator`, one more
    number says whether the value is missing. A `time` is in days, and its text has day and month
    in the `date_order`, if the fit saw that. `usual` has a number's low end, median and high end in
    the fit. The median fills gaps, and the rows of each word of the `notation`.

    `missing` has the words that the user had read as gaps. It is None where no text is a gap: in
    sums, and in models of version 3.
    """

    name: str
    categories: tuple[str, ...] | None = None
    length: int = 0
    indicator: bool = False
    time: bool = False
    date_order: str = field(default="", compare=False)
    usual: tuple[float, ...] | None = field(default=None, compare=False)
    notation: Notation = PLAIN
    missing: tuple[str, ...] | None = field(default=None, compare=False)

    @cached_property
    def width(self) -> int:
        numbers = 1 + len(self.notation.words)
        return (numbers if self.categories is None else len(self.categories)) + self.indicator

    @cached_property
    def positions(self) -> dict[str, int]:
        return {category: j for j, category in enumerate(self.categories or ())}

    @cached_property
    def gap_marks(self) -> frozenset[str]:
        """The texts, in lower case, that are gaps unless they are among the categories."""
        return MISSING_LABELS if self.missing is None else missing_labels(self.categories or ())

    @cached_property
    def gap_position(self) -> int:
        """`GAP`, or a category such as ? by which the fit's rows marked their gaps.

        NA may be a name, so only models of version 3 take it for such a mark.
        """
        marks = MISSING_LABELS if self.missing is None else MISSING_LABELS - {"na"}
        found = (j for text, j in self.positions.items() if text.lower() in marks)
        return GAP if self.indicator else next(found, GAP)

    @property
    def expects_gaps(self) -> bool:
        return self.indicator or self.gap_position != GAP

    @property
    def names(self) -> list[str]:
        own = [] if self.categories else [self.name]
        own += [f"{self.name}={text}" for text in self.categories or self.notation.words]
        return own + [f"{self.name} is missing"] * self.indicator

    def numbers(self, values: Host) -> Host:
        """Shape (rows, width), from the positions of categories, or numbers. A gap stays NaN.

        Where there are words, each number has beside it the position of its word, or -1.
        """
        if self.categories:
            known = [*range(len(self.categories)), *[GAP] * self.indicator]
            return np.asarray(values[:, None] == np.array(known, values.dtype))
        numbers, words = values.T if self.notation.words else (values, np.full(len(values), -1))
        marked = [words == k for k in range(len(self.notation.words))]
        gaps = np.isnan(numbers) & (words < 0)
        return np.column_stack([numbers, *marked, *[gaps] * self.indicator])

    def shown(self, value: float) -> str:
        """One of its numbers, for a message."""
        return str(np.datetime64(int(value), "D")) if self.time else f"{value:.6g}"

    @property
    def fill_text(self) -> str:
        return self.shown(self.usual[1]) if self.usual else "none of the categories"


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
        return [name for f in self.fields for name in f.names]

    @property
    def indicators(self) -> Host:
        """Which of the numbers stand for a category, or for a missing value."""
        if self.fields is None:
            return np.zeros(self.width, dtype=bool)
        return np.array([bool(f.categories or j) for f in self.fields for j in range(f.width)])

    @property
    def needs_frame(self) -> bool:
        """Whether a row of an array could not stand for these columns."""
        return any(f.categories or f.width > 1 or f.time for f in self.fields or ())

    @cached_property
    def lengths(self) -> dict[str, int]:
        """For each field's name, the length of the vector that it is an entry of, or 0."""
        return {f.name: f.length for f in self.fields or ()}

    @cached_property
    def usual(self) -> Host:
        """The low end, median and high end of each field, or NaN. Its shape is (3, fields)."""
        return np.array([f.usual or (np.nan,) * 3 for f in self.fields or ()]).reshape(-1, 3).T

    @cached_property
    def fills(self) -> Host:
        """For each of the numbers, what fills its gaps, or NaN."""
        return np.repeat(self.usual[1], [f.width for f in self.fields or ()])

    def footnotes(self) -> str:
        """Lines for a repr, on what is done to the columns beyond reading them."""
        fills = [f"{f.name!r} by {f.fill_text}" for f in self.fields or () if f.indicator]
        times = [repr(f.name) for f in self.fields or () if f.time]
        written = [(f.name, f.notation) for f in self.fields or ()]
        lines = {
            "Read from text": [f"{n!r} as {w.description}" for n, w in written if w.unit],
            "Words among numbers get an indicator": [
                f"{word!r} in {name!r}" for name, w in written for word in w.words
            ],
            "Missing values get an indicator, and are filled": fills,
            "Read as times, in days": times,
        }
        return "".join(
            f"\n  {start}: {', '.join(parts[:_SHOWN])}{', ...' * (len(parts) > _SHOWN)}."
            for start, parts in lines.items()
            if parts
        )

    def write(self) -> Tree:
        return {"columns": self.width, "fields": self.fields and list(map(asdict, self.fields))}

    @classmethod
    def read(cls, node: Node) -> "Layout":
        named = tuple(map(_read_field, node.nodes("fields"))) if node.has("fields") else None
        width = _checks.integer("columns", node.get("columns", int))
        if named is not None and sum(field.width for field in named) != width:
            raise ValueError("the fields do not add up to the columns")
        if repeated := repeated_names(named or ()):
            warn(
                f"This model has several features named {repeated}, and was fitted on only one of"
                " each. It gives the results that it always did. Fit it again to use them all."
            )
        return cls(width, named)


def _read_field(node: Node) -> Field:
    categories = node.items("categories", str) if node.has("categories") else None
    if categories is not None and (not categories or list(categories) != sorted(set(categories))):
        raise ValueError("categories are not distinct and sorted")
    usual = node.items("usual", float) if node.has("usual") else None
    if usual is not None and len(usual) != 3:
        raise ValueError("a column's usual values are not three")
    order = _checks.choice("date_order", node.get("date_order", str), ("", *ORDERS))
    flags = node.get("indicator", bool), node.get("time", bool)
    written = node.node("notation")
    mark = _checks.choice("decimal", written.get("decimal", str), ("", ".", ","))
    notation = Notation(mark, written.get("unit", str), written.items("words", str))
    missing = node.items("missing", str) if node.has("missing") else None
    name, length = node.get("name", str), node.get("length", int)
    return Field(name, categories, length, *flags, order, usual, notation, missing)


def repeated_names(fields: Iterable[Field]) -> str:
    return listing(name for name, count in Counter(f.name for f in fields).items() if count > 1)
