"""What was done to a table beyond reading it. Python warns of it, and a command prints it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._core.errors import InvalidValueError, warn
from .._data.values import listing

_RARE = 0.1  # the share of gaps that any column may have in new rows
_UNLIKELY = 2e-5  # so five gaps in a row are, in a column that had few


class _Gaps(NamedTuple):
    """The gaps of one column in new rows, as `Notes.count_gaps` describes them."""

    rows: int
    fill: str | None
    usual_share: float


class Notes:
    """The notes on one table, which may be read in many batches. Each is given once.

    `left_out` has the reason for each column that is no feature, by its label.
    """

    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        self._texts: dict[Any, tuple[str, bool]] = {}
        self._new: dict[str, Counter[str]] = {}
        self._gaps: dict[str, _Gaps] = {}
        self._rows = 0

    def remark(self, text: str) -> None:
        """Note a routine step, of which Python does not warn."""
        self._texts.setdefault(text, (text, False))

    def caution(self, text: str, about: Any = None) -> None:
        """Note something that the user should check, unless there is a note `about` it already."""
        self._texts.setdefault(about or text, (text, True))

    def count_rows(self, rows: int) -> None:
        """Count a batch of new rows, among which gaps and new categories are then counted."""
        self._rows += rows

    def count_new(self, label: str, categories: Mapping[str, int]) -> None:
        """Count rows of categories that the model never saw."""
        self._new.setdefault(label, Counter()).update(categories)

    def count_gaps(self, label: str, rows: int, fill: str | None, usual_share: float) -> None:
        """Count gaps, of which the fit had the `usual_share`. `fill` is given if it had none."""
        earlier = self._gaps[label].rows if label in self._gaps else 0
        self._gaps[label] = _Gaps(earlier + rows, fill, usual_share)

    def refuse_empty_columns(self) -> None:
        """Refuse a feature that has no value in any new row, unless the fit makes that likely."""
        for label, gaps in self._gaps.items():
            if gaps.rows == self._rows and max(gaps.usual_share, _RARE) ** gaps.rows < _UNLIKELY:
                raise InvalidValueError(
                    f"{label} is empty in all {gaps.rows:,} rows, but the model relies on it. Check"
                    " that it was exported, and that any formulas in it were calculated. If these"
                    " rows truly lack it, give them together with a row that has it."
                )

    def extend(self, other: "Notes", prefix: str) -> None:
        """Add the notes on another file, each after the `prefix`."""
        for text in other:
            self.remark(prefix + text)

    def warn(self) -> None:
        """Give a Python warning for each column that was left out, and for each caution."""
        for label, reason in self.left_out.items():
            warn(
                f"{label} was left out: {reason}. Drop it to confirm that or, to use it, make it"
                " categorical or rename it."
            )
        for text, is_caution in self._all():
            if is_caution:
                warn(text)

    def __iter__(self) -> Iterator[str]:
        return (text for text, _ in self._all())

    def _all(self) -> Iterator[tuple[str, bool]]:
        """Yield the text of each note, and whether it is a caution."""
        yield from self._texts.values()
        for label, counts in self._new.items():
            start = f"{label} has {counts.total():,} rows with new categories ({listing(counts)})"
            yield f"{start}, which the model never saw. They count as none of the known ones.", True
        for label, gaps in self._gaps.items():
            if gaps.fill is not None:
                start = f"{label} has {gaps.rows:,} missing values, where the fit saw none."
                yield f"{start} They were filled by {gaps.fill}.", True
