"""What every type of column gives: how it is learned, encoded, described and saved."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from spectral_arl_backends import Host

from ..._core import checks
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
class FitContext:
    """The circumstances in which a field is learned.

    A model that sees all its rows at once `can_fill` their gaps. Sums over batches cannot. `notes`
    collects what the user should be told. With `keep_spelling`, texts that differ only in form stay
    apart.
    """

    can_fill: bool
    notes: Notes
    keep_spelling: bool = False


@dataclass(frozen=True, kw_only=True)
class Field(ABC):
    """The fitted reading of one named column, which turns its cells into features.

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
    def learn(cls, cells: Cells, context: FitContext) -> "Field | None":
        """Learn the field that reads these cells, or return None if they are of another kind."""

    @abstractmethod
    def encode(self, column: Column, label: str, policy: Policy, notes: Notes) -> Any:
        """Encode the column in a compact form, with an entry for each row, that `numbers` takes."""

    @abstractmethod
    def numbers(self, encoded: Host) -> Host:
        """Expand some encoded rows to features, of shape (rows, width). A gap stays NaN."""

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The name of each feature."""

    @abstractmethod
    def description(self, column: Column, encoded: Any) -> str:
        """Say how the column was read, for a command's report."""

    @classmethod
    @abstractmethod
    def _read(cls, node: Node) -> dict[str, Any]:
        """Restore the subclass's own settings, from what `write` gave."""

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(self.names)

    @property
    def indicators(self) -> list[bool]:
        """For each feature, whether it stands for a category or for a missing value."""
        return [j > 0 for j in range(self.width)]

    @property
    def is_one_number(self) -> bool:
        """Whether one column of an array could stand for this field."""
        return False

    @property
    def plain_range(self) -> tuple[float, float]:
        """The range of the numbers that `encode` would return as they are, with no note."""
        return np.inf, -np.inf

    @property
    def fill(self) -> float:
        """The value that fills a missing number, or NaN if there is none."""
        return np.nan

    def footnotes(self) -> Iterator[tuple[str, str]]:
        """Yield what a model's repr says of this field: a line's start, and an entry in it."""
        return iter(())

    def write(self) -> Tree:
        """Return the field as a part of a model's file."""
        return {"kind": self.kind, **asdict(self)}

    @staticmethod
    def read(node: Node) -> "Field":
        """Restore a field of any kind from what `write` gave."""
        kind = Field.kinds[checks.choice("kind", node.get("kind", str), Field.kinds)]
        return kind(
            name=node.get("name", str),
            length=node.get("length", int),
            indicator=node.get("indicator", bool),
            gap_share=checks.number("gap_share", node.get("gap_share", float), 0, 1),
            missing=node.items("missing", str),
            **kind._read(node),
        )


def common_settings(cells: Cells, gaps: Host, context: FitContext) -> dict[str, Any]:
    """Return the arguments that every `Field` takes, for cells that have these `gaps`."""
    if cells.among is not None:
        gaps = gaps & cells.among
    if not context.can_fill or cells.column.length:
        cells.refuse_gaps(gaps)
    return {
        "name": str(cells.column.key),
        "length": cells.column.length,
        "indicator": bool(gaps.any()),
        "gap_share": np.count_nonzero(gaps) / max(1, cells.count),
        "missing": cells.source.missing,
    }


def with_gaps_counted(description: str, gaps: Host) -> str:
    """Add the number of `gaps`, if there are any, to a field's `description`."""
    return f"{description}; {gaps.sum():,} missing" if gaps.any() else description
