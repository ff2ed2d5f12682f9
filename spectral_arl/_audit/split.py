"""The rows that an audit trains on, and the rows that it scores on."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError
from .._data.split import GROUPS, MIN_UNITS, find_copies, hold_out
from .sample import Sample
from .variables import Variable

MIN_ROWS_TO_SCORE = 20  # and to train on


@dataclass(frozen=True, eq=False)
class Split:
    """The positions of the rows to `train` on and to `test` on.

    `new` has those of the test rows that no adversary has seen a copy of.

    `units` numbers each row's unit. `copies` numbers each distinct row, if rows have copies.
    """

    train: Host
    test: Host
    new: Host
    units: Host
    copies: Host | None
    overlaps: bool = False  # so few test rows are new that the seen ones are scored too

    def covers(self, variable: Variable) -> bool:
        """Whether `variable` varies on both the training and the test rows."""
        return variable.varies(self.train) and variable.varies(self.test)


def split_rows(sample: Sample, rng: np.random.Generator) -> Split:
    """Hold out a random half of the units, unless test rows were given."""
    rows = np.arange(len(sample.Z))
    codes = [s.coarse().values for s in sample.sensitive]
    copies = None
    # Given groups, equal rows in two of them are two people's, and what they reveal is a leak.
    if sample.groups is None:
        copies = find_copies(sample.Z, [s.values for s in sample.sensitive], codes)
    units = next(u for u in (sample.groups, copies, rows) if u is not None)
    if sample.test_start is None:
        held = hold_out(units, 0.5, rng, codes)  # not by Z or Y, which keeps the test exact
        sides = rows[held], rows[~held]
        if units is copies and not all(s.varies(side) for s in sample.sensitive for side in sides):
            # A value that a whole class shares is what that class looks like, and not a copy.
            units, copies = rows, None
            held = hold_out(units, 0.5, rng, codes)
    else:
        held = rows >= sample.test_start
    train, test = rows[~held], rows[held]
    _check(sample, train, test)
    if copies is None:
        return Split(train, test, test, units, None)
    new = test[~np.isin(copies[test], copies[train])]
    if len(new) < MIN_ROWS_TO_SCORE or not all(s.varies(new) for s in sample.sensitive):
        return Split(train, test, test, units, copies, overlaps=True)
    return Split(train, test, new, units, copies)


def _check(sample: Sample, train: Host, test: Host) -> None:
    """Refuse a split with too few rows or units on a side, or with nothing there to predict."""
    if sample.groups is not None:
        counts = [len(np.unique(sample.groups[rows])) for rows in (train, test)]
        if min(counts) < MIN_UNITS:
            raise InvalidValueError(
                f"An audit needs at least {MIN_UNITS} groups to train on and as many to score"
                f" on; got {counts[0]} and {counts[1]}. "
                + GROUPS
                + " names the person or sequence that each row comes from. The attribute to hide"
                " goes in S."
            )
    if min(len(train), len(test)) < MIN_ROWS_TO_SCORE:
        raise InvalidValueError(
            f"An audit needs at least {MIN_ROWS_TO_SCORE} rows to train on and as many to score on;"
            f" got {len(train)} and {len(test)}."
        )

    def constant_among(variables: list[Variable]) -> list[str]:
        return [v.name for v in variables if not (v.varies(train) and v.varies(test))]

    constant = constant_among(sample.target)
    sensitive = constant_among(sample.sensitive)
    if len(sensitive) == len(sample.sensitive):  # if only some are, the audit skips those
        constant += sensitive
    if constant:
        raise InvalidValueError(
            f"{', '.join(constant)} is constant on the rows to train on, or on those to score on,"
            " so it cannot be audited. Give more rows on which it varies."
        )
