"""Which rows belong together, where the user has not said: copies, and the rows of one person."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import python_only
from .._core.errors import InvalidValueError
from .column import Column
from .copies import Contents, find_copied_rows
from .people import People, find_people
from .split import GROUPS

_CONFIRM = python_only(" If the rows are independent, pass groups=np.arange(len(X)).")


@dataclass(frozen=True)
class Units:
    """The sets of rows that belong together.

    `numbers` has each row's unit, or is None if each row is its own. `copies` marks the rows that
    only repeat others, and do not count. `people` is the column that the units were taken from, if
    any.
    """

    numbers: Host | None = None
    copies: Host | None = None
    people: People | None = None

    @classmethod
    def of_copies(cls, X: Contents, labels: Sequence[Host], thorough: bool) -> "Units":
        """Make a unit of each row and its copies. The arguments are as in `find_copied_rows`."""
        found = find_copied_rows(X, labels, thorough)
        return cls(found.units, found.extra) if found else cls()

    def of_rows(self, count: int) -> Host:
        """The unit of each of the `count` rows."""
        return np.arange(count) if self.numbers is None else self.numbers

    def with_people(self, columns: Sequence[Column], S: Sequence[Host]) -> "Units":
        """Make each person a unit, if one of the `columns` names who the rows are from."""
        counted = np.arange(len(S[0])) if self.copies is None else np.flatnonzero(~self.copies)
        people = find_people(columns, S, counted)
        return Units(people.numbers, self.copies, people) if people else self


def _finding(people: People) -> str:
    """Say that a column names people, as the start of a warning or an error."""
    return (
        f"The column {people.key!r} says who each row is from: the rows of each of its"
        f" {people.count:,} values are alike, and are not independent."
    )


def note_of_people(people: People) -> str:
    """Return the warning for a column that names people, and was taken as the groups."""
    left_out = ", and is no feature" if people.names else ""
    return (
        f"{_finding(people)} It was taken as "
        + GROUPS
        + f"{left_out}. Pass it so to confirm that."
        + _CONFIRM
    )


def refusal_of_people(people: People) -> ValueError:
    """Return the error for a column that names people, in an X that cannot go without it."""
    leave_out = ", and leave it out of X" if people.names else ""
    return InvalidValueError(
        f"{_finding(people)} A certificate that took them to be would be false. Pass it as "
        + GROUPS
        + f"{leave_out}."
        + _CONFIRM
    )
