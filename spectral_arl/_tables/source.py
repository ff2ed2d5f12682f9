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
        """Return the distinct texts, as objects, and each row's position among them."""

    @abstractmethod
    def plain_numbers(self) -> Host | None:
        """Return the numbers, with NaN for gaps, or None unless a program wrote them all."""

    @abstractmethod
    def has_leading_zeros(self) -> bool:
        """Whether any cell starts as 007 does."""


@dataclass
class KnownFormat:
    """The notation and the order of dates that earlier batches of a file have shown of a column."""

    notation: Notation = PLAIN
    date_order: str = ""


@dataclass(frozen=True)
class Source:
    """The origin of a column. This class is a data frame's, and `FileSource` is a file's.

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
    def known_format(self) -> KnownFormat:
        """The format that this column's batches share. A frame is one batch, so it starts anew."""
        return KnownFormat()

    def other_batches(self) -> Iterator[Column]:
        """Yield this column in each batch of its file, from the first."""
        return iter(())

    def label(self, argument: str, key: str | None) -> str:
        """Name the column, for a message."""
        return f"{argument}[{key!r}]"

    def cell(self, label: str, value: Any, row: int) -> str:
        """Name one cell and its value, as the start of a message."""
        return f"{label} has {listing([value])} at row {row}"

    def gap_error(self, label: str, value: Any, gaps: Host, advice: str) -> ValueError:
        """Return the error for `gaps` that cannot be filled. The first has this `value`."""
        return missing_value(label, value, int(gaps.argmax()))


FRAME = Source()
