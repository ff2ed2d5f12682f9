"""The rows that an audit trains on, and the rows that it scores on.

Rows that belong together are one *unit*: those of one of the user's `groups`, or else the copies
of one row. A unit stays on one side, and counts as one observation in tests and intervals.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._input.labels import FEW_CLASSES
from .sample import Sample
from .variables import Variable

FEWEST_ROWS = 20
_FEWEST_UNITS = 5
_LEVEL_ROWS = 10  # for each distinct Z, on average, from which Z is taken to be discrete
_LEVEL_SHARE = 0.01  # of the rows, from which one value is a level of Z, as a score of 0 may be
_MOST_COPIES = 100  # of a row, on average
_AGREEMENT = 2.0  # standard errors by which equal rows must share S, to be taken for copies


@dataclass(frozen=True, eq=False)
class Split:
    """Positions of rows. `new` are those of `test` that no adversary has seen a copy of.

    `units` numbers each row's unit. `copies` numbers each distinct row, if rows have copies.
    """

    train: Host
    test: Host
    new: Host
    units: Host
    copies: Host | None
    overlaps: bool = False  # so few test rows are new that the seen ones are scored too

    def covers(self, variable: Variable) -> bool:
        return variable.varies(self.train) and variable.varies(self.test)


def split_rows(sample: Sample, rng: np.random.Generator) -> Split:
    # Given groups, equal rows in two of them are two people's, and what they reveal is a leak.
    rows, copies = np.arange(len(sample.Z)), _copies(sample) if sample.groups is None else None
    units = next(u for u in (sample.groups, copies, rows) if u is not None)
    if sample.test_start is None:
        held = _hold_out(units, sample.sensitive, rng)
        sides = rows[held], rows[~held]
        if units is copies and not all(s.varies(side) for s in sample.sensitive for side in sides):
            # A value that a whole class shares is what that class looks like, and not a copy.
            units, copies = rows, None
            held = _hold_out(units, sample.sensitive, rng)
    else:
        held = rows >= sample.test_start
    train, test = rows[~held], rows[held]
    _check(sample, train, test)
    if copies is None:
        return Split(train, test, test, units, None)
    new = test[~np.isin(copies[test], copies[train])]
    if len(new) < FEWEST_ROWS or not all(s.varies(new) for s in sample.sensitive):
        return Split(train, test, test, units, copies, overlaps=True)
    return Split(train, test, new, units, copies)


def _hold_out(units: Host, sensitive: list[Variable], rng: np.random.Generator) -> Host:
    """Which rows to score on: every other unit in each class of S, so that small ones are halved.

    The choice does not look at Z or Y, which keeps the permutation test exact.
    """
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    codes = [attribute.coarse().values[first] for attribute in sensitive]
    codes.sort(key=lambda c: -np.unique(c, return_counts=True)[1].min())  # the rarest sorts first
    order = np.lexsort([rng.permutation(len(first)), *codes])
    held = np.zeros(len(first), dtype=bool)
    held[order[::2]] = True
    return np.asarray(held[unit])


def _check(sample: Sample, train: Host, test: Host) -> None:
    if sample.groups is not None:
        counts = [len(np.unique(sample.groups[rows])) for rows in (train, test)]
        if min(counts) < _FEWEST_UNITS:
            raise ValueError(
                f"An audit needs at least {_FEWEST_UNITS} groups to train on and as many to score"
                f" on; got {counts[0]} and {counts[1]}. groups= names the person or sequence that"
                " each row comes from. The attribute to hide goes in S."
            )
    if min(len(train), len(test)) < FEWEST_ROWS:
        raise ValueError(
            f"An audit needs at least {FEWEST_ROWS} rows to train on and as many to score on; got"
            f" {len(train)} and {len(test)}."
        )
    target, sensitive = (
        [v.name for v in variables if not (v.varies(train) and v.varies(test))]
        for variables in (sample.target, sample.sensitive)
    )
    if thin := target + sensitive * (len(sensitive) == len(sample.sensitive)):
        raise ValueError(
            f"{', '.join(thin)} is constant on the rows to train on, or on those to score on, so it"
            " cannot be audited. Give more rows on which it varies."
        )


def _copies(sample: Sample) -> Host | None:
    """One number for the rows that are copies of each other, or None if no rows are.

    Equal values of Z are not copies if they are common, like the levels of a discrete Z: what a
    level reveals, it reveals of new rows too. Nor are they if they share S no more often than any
    two rows do, like rounded scores. But many measurements that each repeat a few dozen times, and
    always with the same S, are copies.
    """
    Z = np.ascontiguousarray(sample.Z + 0.0)  # which makes -0.0 and 0.0 the same bytes
    keys = Z.view(np.dtype((np.void, Z.itemsize * Z.shape[1]))).ravel()
    _, first, value, counts = np.unique(keys, True, True, True)
    if len(counts) <= FEW_CLASSES:
        return None
    if len(counts) <= len(Z) / _LEVEL_ROWS:
        one_s = all(np.array_equal(s.values[first][value], s.values) for s in sample.sensitive)
        measured = not np.array_equal(Z, np.round(Z))
        return value if one_s and measured and counts.mean() <= _MOST_COPIES else None
    level = counts[value] >= max(FEWEST_ROWS, _LEVEL_SHARE * len(Z))
    apart = np.where(level, len(counts) + np.arange(len(Z)), value)
    copies = np.unique(apart, return_inverse=True)[1]
    codes = [s.coarse().values for s in sample.sensitive]
    if Z.shape[1] == 1:  # equal scores share S a little whenever the score leaks
        codes = [own for own in codes if _mostly_shared(copies, own)]
    return copies if any(_agreement(copies, own) > _AGREEMENT for own in codes) else None


def _mostly_shared(copies: Host, codes: Host) -> bool:
    """Whether equal rows differ in class less than half as often as any two rows do."""
    p, sizes = np.bincount(codes) / len(codes), np.bincount(copies)
    cells = np.unique(copies * len(p) + codes, return_counts=True)[1]
    pairs = sizes @ (sizes - 1)
    return bool(pairs - cells @ (cells - 1) < pairs * (1 - p @ p) / 2)


def _agreement(copies: Host, codes: Host) -> float:
    """By how many standard errors pairs of equal rows share a class more often than chance."""
    p, others = np.bincount(codes) / len(codes), np.bincount(copies)[copies] - 1
    cells = np.unique(copies * len(p) + codes, return_counts=True)[1]
    # The sum, over ordered pairs, of the product of their centred indicators.
    excess = cells @ (cells - 1) - 2 * others @ p[codes] + others.sum() * (p @ p)
    variance = 2 * others.sum() * (p @ p - 2 * np.sum(p**3) + (p @ p) ** 2)
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0
