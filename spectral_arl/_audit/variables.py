"""Attributes as the audit tries them: as given, read another way, and in combination."""

from dataclasses import dataclass, replace
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import EXACT_INTEGERS
from .._data.classes import crossed_classes, is_whole, joined_name, quartiles
from .._data.labels import Attribute
from .._data.whole_numbers import may_be_a_quantity, may_be_classes

_MOST_CELLS = 32  # of a combination that an adversary tells apart; the smallest others are pooled
MOST_COMBINATIONS = 16


@dataclass(frozen=True, eq=False)
class Variable:
    """An `attribute` with its `values` on all rows: numbers, or positions among its classes.

    `sources` names the user's attributes that it was derived from.
    """

    attribute: Attribute
    values: Host
    sources: tuple[str, ...] = ()

    @classmethod
    def named(
        cls, name: str, classes: Host | None, values: Host, sources: tuple[str, ...] = ()
    ) -> "Variable":
        """A variable that the audit makes itself, and so knows to be classes or a number."""
        return cls(Attribute(name, None, classes), values, sources)

    @property
    def name(self) -> str:
        return self.attribute.key or self.attribute.label

    @property
    def classes(self) -> Host | None:
        return self.attribute.classes

    @property
    def count(self) -> int | None:
        """The number of classes, or None for a number."""
        return None if self.classes is None else len(self.classes)

    @property
    def is_number(self) -> bool:
        """Whether this is a number, or has so many undeclared whole values that it may be one."""
        return self.classes is None or (
            self.attribute.is_ambiguous and may_be_a_quantity(len(self.classes))
        )

    def renamed(self, name: str) -> "Variable":
        return replace(self, attribute=replace(self.attribute, key=name))

    def label(self, code: int) -> Any:
        """The class with this `code`, as a plain value that JSON can hold."""
        label = np.asarray(self.classes)[code]
        return label.item() if label.dtype.kind in "biuf" else str(label)

    def varies(self, rows: Host) -> bool:
        """Whether the variable takes more than one value on these `rows`."""
        return bool(len(rows) and np.ptp(self.values[rows]))

    def numbers(self) -> Host:
        """Each row's value as a number. Any classes must themselves be numbers."""
        return self.values if self.classes is None else self.classes[self.values].astype("float64")

    def quartiles(self) -> "Variable":
        """This number cut into classes: its quartiles, or its values if it has at most four."""
        return Variable.named(
            f"{self.name} (quartile)", *quartiles(self.numbers()), sources=(self.name,)
        )

    def coarse(self) -> "Variable":
        """This variable as classes: its quartiles if it may be a number, and otherwise itself."""
        if self.is_number:
            return self.quartiles()
        return self


def two_values_as_classes(given: Variable) -> Variable:
    """A number that takes only two values, such as 1.0 and 2.0, as the two classes that it is."""
    if given.classes is not None or len(distinct := np.unique(given.values)) > 2:
        return given
    return Variable.named(given.name, distinct, np.searchsorted(distinct, given.values))


def with_whole_classes(given: Variable) -> Variable:
    """A variable whose classes, if they are floats such as 1.0 and 2.0, are named 1 and 2."""
    classes = given.classes
    if classes is None or classes.dtype.kind != "f" or not is_whole(classes):
        return given
    if np.abs(classes).max() >= EXACT_INTEGERS:
        return given
    return replace(given, attribute=replace(given.attribute, classes=classes.astype("int64")))


def readings(given: Variable) -> list[Variable]:
    """The attribute, and each other way to read it that can show a leak which the first hides.

    Fifty ages as classes hide a trend. Codes as numbers hide a class. And Z can tell "middle-aged"
    from the rest while the mean age is the same for every Z.
    """
    found = [given]
    sources = (given.name,)
    if given.classes is not None:
        if given.attribute.is_ambiguous and len(given.classes) > 4:
            found.append(
                Variable.named(f"{given.name} (number)", None, given.numbers(), sources=sources)
            )
        if given.is_number:
            found.append(given.quartiles())
        return found
    distinct, codes = np.unique(given.values, return_inverse=True)
    if len(distinct) > 2:
        found.append(given.quartiles())
    if given.attribute.is_ambiguous and len(distinct) > 4 and may_be_classes(distinct, len(codes)):
        found.append(Variable.named(f"{given.name} (classes)", distinct, codes, sources=sources))
    return found


def crossings(attributes: list[Variable]) -> list[Variable]:
    """Combinations of the attributes: all of them together, then pairs, triples and so on."""
    count = len(attributes)
    sizes = [count, *range(2, count)] if count > 1 else []
    subsets = chain.from_iterable(combinations(attributes, size) for size in sizes)
    return [_crossed(subset) for subset in sorted(islice(subsets, MOST_COMBINATIONS), key=len)]


def _crossed(attributes: tuple[Variable, ...]) -> Variable:
    """One variable whose classes are the combinations of the `attributes` that occur."""
    parts = [a.coarse() for a in attributes]
    sources = tuple(a.name for a in attributes)
    cells = crossed_classes([np.asarray(p.classes) for p in parts], [p.values for p in parts])
    return Variable.named(joined_name(sources), *cells, sources=sources)


def pooled(crossed: Variable) -> Variable:
    """Merge the smallest classes of a combination into one, which bounds an adversary's cost."""
    if crossed.classes is None or len(crossed.classes) <= _MOST_CELLS:
        return crossed
    largest = np.argsort(-np.bincount(crossed.values), kind="stable")[: _MOST_CELLS - 1]
    codes = np.full(len(crossed.classes), len(largest))
    codes[largest] = np.arange(len(largest))
    names = np.append(crossed.classes[largest], "all smaller combinations")
    return Variable.named(crossed.name, names, codes[crossed.values], sources=crossed.sources)
