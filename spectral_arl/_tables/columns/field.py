"""What every type of column gives: how it is learned, encoded, described and saved."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from spectral_arl_backends import Host

from ... import _checks
from ..._data.column import Column
from ..._files.archive import Node, Tree
from ..cells import Cells
from ..notes import Notes

Policy = Literal["learned", "noted", "refused"]
"""What becomes of a value that a field does not expect.

The rows that a field was learned from have any such value only where they were held out. In a
model's new rows it is noted. Sums over batches cannot take one, so there it is refused.
"""

FILLED = "Missing values get an indicator, and are filled"


@dataclass(frozen=True)
class Lesson:
    """What a field is learned for.

    A model that sees all its rows at once `can_fill` their gaps. Sums over batches cannot.
    """

    can_fill: bool
    notes: Notes
    keep_spelling: bool = False


@dataclass(frozen=True, kw_only=True)
class Field(ABC):
    """A named column, as a model reads it.

    `length` is that of the vector that it is one entry of, if any. With `indicator`, a last number
    says whether the value is missing, as it was in a `gap_share` of the fit's rows. `missing` has
    the user's further words for a gap.

    A subclass's `kind` names it in files. The kinds are offered each column by their `rank`.
    """

    name: str
    length: int = 0
    indicator: bool = False
    gap_share: float = field(default=0.0, compare=False)
    missing: tuple[str, ...] = field(default=(), compare=False)

    kind: ClassVar[str]
    rank: ClassVar[int]
    kinds: ClassVar[dict[str, type["Field"]]] = {}

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Field.kinds[cls.kind] = cls

    @classmethod
    @abstractmethod
    def learn(cls, cells: Cells, lesson: Lesson) -> "Field | None":
        """The field that reads these cells, or None if they are of another kind."""

    @abstractmethod
    def encode(self, column: Column, label: str, policy: Policy, notes: Notes) -> Any:
        """The column in a compact form, with an entry for each row, that `numbers` takes."""

    @abstractmethod
    def numbers(self, encoded: Host) -> Host:
        """The features of some encoded rows, of shape (rows, width). A gap stays NaN."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The name of each feature."""

    @abstractmethod
    def description(self, column: Column, encoded: Any) -> str:
        """How the column was read, for a command's report."""

    @classmethod
    @abstractmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        """The subclass's own settings, from what `write` gave."""

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(self.names)

    @property
    def indicators(self) -> list[bool]:
        """Which of the features stand for a category, or for a missing value."""
        return [j > 0 for j in range(self.width)]

    @property
    def is_one_number(self) -> bool:
        """Whether one column of an array could stand for it."""
        return False

    @property
    def plain_range(self) -> tuple[float, float]:
        """The range of the numbers that `encode` would return as they are, with no note."""
        return np.inf, -np.inf

    @property
    def fill(self) -> float:
        """What stands for a missing number, or NaN."""
        return np.nan

    def footnotes(self) -> Iterator[tuple[str, str]]:
        """What a repr says of it, as the start of a line and an entry in that line."""
        return iter(())

    def write(self) -> Tree:
        return {"kind": self.kind, **asdict(self)}

    @staticmethod
    def read(node: Node) -> "Field":
        kind = Field.kinds[_checks.choice("kind", node.get("kind", str), Field.kinds)]
        return kind(
            name=node.get("name", str),
            length=node.get("length", int),
            indicator=node.get("indicator", bool),
            gap_share=_checks.number("gap_share", node.get("gap_share", float), 0, 1),
            missing=node.items("missing", str),
            **kind._read(node),
        )


def common_settings(cells: Cells, gaps: Host, lesson: Lesson) -> dict[str, Any]:
    """The settings of `Field` itself, for cells that have these `gaps`."""
    if cells.among is not None:
        gaps = gaps & cells.among
    if not lesson.can_fill or cells.column.length:
        cells.refuse_gaps(gaps)
    return {
        "name": str(cells.column.key),
        "length": cells.column.length,
        "indicator": bool(gaps.any()),
        "gap_share": np.count_nonzero(gaps) / max(1, cells.count),
        "missing": cells.source.missing,
    }


def with_gaps_counted(description: str, gaps: Host) -> str:
    """A `Field.description`, with the number of `gaps` if there are any."""
    return f"{description}; {gaps.sum():,} missing" if gaps.any() else description
