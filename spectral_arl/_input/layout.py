"""The columns that a model expects, and the numbers that each of them becomes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._errors import warn
from .._files.archive import Node, Tree
from .columns import listing
from .times import ORDERS

UNSEEN, GAP = -1, -2  # in place of a category's position
_SHOWN = 20  # columns, in a repr


@dataclass(frozen=True)
class Field:
    """A named column: one number, or one indicator for each of its sorted `categories`.

    `length` is that of the vector that it is one entry of, if any. With `indicator`, one more
    number says whether the value is missing. A `time` is in days, and its text has day and month
    in the `date_order`, if the fit saw that. `usual` has a number's low end, median and high end in
    the fit. The median fills gaps.
    """

    name: str
    categories: tuple[str, ...] | None = None
    length: int = 0
    indicator: bool = False
    time: bool = False
    date_order: str = field(default="", compare=False)
    usual: tuple[float, ...] | None = field(default=None, compare=False)

    @property
    def width(self) -> int:
        return (1 if self.categories is None else len(self.categories)) + self.indicator

    @property
    def names(self) -> list[str]:
        own = [f"{self.name}={c}" for c in self.categories] if self.categories else [self.name]
        return own + [f"{self.name} is missing"] * self.indicator

    def numbers(self, values: Host) -> Host:
        """Shape (rows, width), from numbers that may be NaN, or the positions of categories."""
        values = values[:, None]
        if self.categories:
            return np.asarray(
                values == np.r_[np.arange(len(self.categories)), [GAP] * self.indicator]
            )
        if self.usual is None or values.dtype.kind != "f":
            return np.hstack([values, 0 * values]) if self.indicator else values
        gaps = np.isnan(values)
        filled = np.where(gaps, np.float64(self.usual[1]), values) if gaps.any() else values
        return np.hstack([filled, gaps]) if self.indicator else filled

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
        return any(f.categories or f.indicator or f.time for f in self.fields or ())

    def footnotes(self) -> str:
        """Lines for a repr, on what is done to the columns beyond reading them."""
        fills = [f"{f.name!r} by {f.fill_text}" for f in self.fields or () if f.indicator]
        times = [repr(f.name) for f in self.fields or () if f.time]
        lines = {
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
    return Field(node.get("name", str), categories, node.get("length", int), *flags, order, usual)


def repeated_names(fields: Iterable[Field]) -> str:
    return listing(name for name, count in Counter(f.name for f in fields).items() if count > 1)
