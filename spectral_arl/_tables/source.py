"""Where a column is from: how its cells are pointed to, and what is known of its spelling."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from spectral_arl_backends import Host

from .._data.column import Column
from .._data.values import listing, missing_value
from .text.amounts import PLAIN, DecimalHints, Notation


class LazyText(ABC):
    """The text of a file's column, which stays in the reader's own arrays until it is needed."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def coded(self) -> tuple[Host, Host]:
        """The distinct texts, as objects, and each row's position among them."""

    @abstractmethod
    def plain_numbers(self) -> Host | None:
        """The numbers, with NaN for a gap, if every cell is written as a program writes one."""

    @abstractmethod
    def has_leading_zeros(self) -> bool:
        """Whether any cell starts as 007 does."""


@dataclass
class Settled:
    """What the earlier batches of a file have shown of one column."""

    notation: Notation = PLAIN
    date_order: str = ""


@dataclass(frozen=True)
class Source:
    """A column of a data frame. `FileSource` says how a column of a file differs.

    In a `typed` source, text is text by someone's choice. `missing` has the user's further words
    for a gap, which the source has made gaps already, and `date_order` the user's order of day and
    month. No row of a `private` source may change how another is read.
    """

    typed: bool = True
    is_file: bool = False
    decimal: DecimalHints = field(default_factory=DecimalHints)
    date_order: str = ""
    missing: tuple[str, ...] = ()
    private: bool = False

    @property
    def settled(self) -> Settled:
        """What this column's batches share. A frame is one batch."""
        return Settled()

    def other_batches(self) -> Iterator[Column]:
        """This column in each batch of its file, from the first."""
        return iter(())

    def label(self, argument: str, key: str | None) -> str:
        """The column as a message names it."""
        return f"{argument}[{key!r}]"

    def cell(self, label: str, value: Any, row: int) -> str:
        """The start of a message about one cell."""
        return f"{label} has {listing([value])} at row {row}"

    def gap_error(self, label: str, value: Any, gaps: Host, advice: str) -> ValueError:
        """The error for `gaps` that cannot be filled. The first of them has this `value`."""
        return missing_value(label, value, int(gaps.argmax()))


FRAME = Source()
