"""Find a column that names who each row is from, by its values and whatever it is called.

Rows with the same name share S, and usually much else. So do rows of the same age, but only as much
as rows of the next age do. So pairs of rows with one value are compared with pairs whose values are
neighbours in their order, and with pairs that are drawn at random.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from spectral_arl_backends import Host

from .classes import FEW_CLASSES
from .column import IDENTIFIER, Column, VectorEntry, stacked
from .values import gaps_in

_PAIRS = 1000
_COMPARED_COLUMNS = 24
_SAMPLE_ROWS = 200  # rows, on which most columns of measurements show a fraction
_REPEATED = 0.05  # of the rows, which must share their value with another
_FEWEST_REPEATED = 8  # values
# These are shares of the difference between two random rows.
_SAME = 0.02  # that errors leave in what is fixed for a person, such as sex
_NEARLY_SAME = 0.15  # that is left in what changes a little, such as age
_SHARED = 0.6  # that is left in what changes now and then, such as an insurer
_CLOSER = 0.25  # by which a person's rows must be closer than those of neighbouring values
_MUCH_CLOSER = 0.5  # the same, where the values look like a measure
_STANDARD_ERRORS = 4
_IN_TURN = 3  # the usual step between the numbers of people, of whom some were left out


class _Appearance(IntEnum):
    """What a column's values look like, from the most to the least like names."""

    NAME = 0  # text, or numbers that were issued in turn or are headed "id"
    RANDOM = 1  # numbers that are spread evenly, as those that were issued at random are
    MEASURE = 2


@dataclass(frozen=True)
class People:
    """The people that a table's rows are from, as its column `key` tells them apart.

    `numbers` has each row's person, from 0. `names` are the columns that only name people, and so
    are no features. A number that is fixed for a person, such as a salary, can be the key, and is
    not a name.
    """

    key: str
    names: tuple[str, ...]
    numbers: Host

    @property
    def count(self) -> int:
        """The number of people."""
        return int(self.numbers.max()) + 1


def find_people(columns: Sequence[Column], S: Sequence[Host], counted: Host) -> People | None:
    """Find the column that says who each row is from, judging by the `counted` rows.

    Of several, the one that looks most like names wins, and then the one with the most values.
    """
    if len(columns) < 2:
        return None
    found: dict[_Appearance, dict[str, Host]] = {}
    for column in filter(_may_name, columns):
        codes = _ordered_codes(column.values)
        if (pairs := _RowPairs.draw(str(column.key), codes, counted)) is None:
            continue
        appearance = _appearance_of(column)
        others = [other.values for other in columns if other is not column]
        if _are_one_person(pairs, appearance, others, S):
            found.setdefault(appearance, {})[str(column.key)] = codes
    if not found:
        return None
    keys = found[min(found)]
    key = max(keys, key=lambda name: keys[name].max())
    for name, codes in keys.items():  # such as a household, which holds whole people
        if codes.max() < keys[key].max() and _determines(keys[key], codes):
            key = name
    return People(key, () if min(found) == _Appearance.MEASURE else tuple(keys), keys[key])


def names_of_groups(columns: Sequence[Column], groups: Host) -> tuple[str, ...]:
    """Name the `columns` that only say again which of many `groups` each row is in."""
    if not FEW_CLASSES < groups.max() + 1 < len(groups):
        return ()
    first = np.unique(groups, return_index=True)[1]
    names = []
    for column in filter(_may_name, columns):
        if np.array_equal(column.values[first][groups], column.values):
            is_one_to_one = _ordered_codes(column.values[first]).max() + 1 == len(first)
            if is_one_to_one and _appearance_of(column) == _Appearance.NAME:
                names.append(str(column.key))
    return tuple(names) if len(names) < len(columns) else ()


def _may_name(column: Column) -> bool:
    """Whether a column holds text, dates or whole numbers."""
    values = column.values
    if column.length or values.ndim != 1:
        return False
    if values.dtype.kind == "f":
        return not any(np.any(part > np.floor(part)) for part in (values[:_SAMPLE_ROWS], values))
    return bool(values.dtype.kind in "iuUSOTM")


def _ordered_codes(values: Host) -> Host:
    """Return each row's position among the sorted values. Each gap gets a position of its own."""
    gaps = gaps_in(values)
    present = values[~gaps]
    if values.dtype.kind in "iufM":
        own = np.unique(present, return_inverse=True)[1]
    else:
        texts = list(map(str, present.tolist()))
        order = {text: k for k, text in enumerate(sorted(set(texts), key=_in_natural_order))}
        own = np.fromiter(map(order.__getitem__, texts), "int64", len(texts))
    codes = np.cumsum(gaps) + own.max(initial=-1)
    codes[~gaps] = own
    return np.asarray(codes)


def _in_natural_order(text: str) -> tuple[str, str]:
    """Return a sorting key by which "p9" comes before "p10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def _appearance_of(column: Column) -> _Appearance:
    """Judge from its type, its heading and the spacing of its values what a column looks like."""
    if column.values.dtype.kind == "M":
        return _Appearance.MEASURE
    if column.values.dtype.kind not in "iuf" or IDENTIFIER.fullmatch(str(column.key)):
        return _Appearance.NAME
    values = np.unique(column.values[np.isfinite(column.values)]).astype("float64")
    if np.median(np.diff(values)) <= _IN_TURN:
        return _Appearance.NAME
    evenly = np.linspace(values[0], values[-1], len(values))
    is_even = np.abs(values - evenly).max() <= 2 * np.ptp(values) / len(values) ** 0.5
    return _Appearance.RANDOM if is_even else _Appearance.MEASURE


def _determines(codes: Host, other: Host) -> bool:
    """Whether all the rows that share one of the `codes` share their `other` code too."""
    of_codes = np.zeros(codes.max() + 1, "int64")
    of_codes[codes] = other
    return bool(np.array_equal(of_codes[codes], other))


class _Differences(NamedTuple):
    """How far apart rows are in one column, for each value of a column that may name people.

    `same` is the mean distance between two rows with that value, and `near` that to a row with a
    neighbouring value. Both are shares of the distance to a random row.
    """

    same: Host
    near: Host

    def are_closer(self, least: float) -> bool:
        """Whether rows of one value are closer than those of neighbours, by `least` or more."""
        gain = self.near - self.same
        return bool(gain.mean() >= max(least, _STANDARD_ERRORS * gain.std() / len(gain) ** 0.5))


@dataclass(frozen=True)
class _RowPairs:
    """Sampled `rows`, each paired with a row of the `same` value, a `near` one and a `random` one.

    Each has the shape (values, draws). If the values `are_few`, they may be classes such as
    countries, which recur in new rows as people do not.
    """

    rows: Host
    same: Host
    near: Host
    random: Host
    are_few: bool

    @classmethod
    def draw(cls, name: str, codes: Host, counted: Host) -> "_RowPairs | None":
        """Draw pairs from the `counted` rows, unless their `codes` are few or seldom repeat."""
        sizes = np.bincount(codes[counted])
        sizes = sizes[sizes > 0]
        repeated = np.flatnonzero(sizes > 1)
        if len(sizes) <= FEW_CLASSES or len(repeated) < _FEWEST_REPEATED:
            return None
        if sizes[repeated].sum() < _REPEATED * len(counted):
            return None
        order = counted[np.argsort(codes[counted], kind="stable")]
        starts = np.cumsum(sizes) - sizes  # of each value's rows in that order
        rng = np.random.default_rng(0)
        chosen = rng.permutation(repeated)[:_PAIRS, None]
        shape = (len(chosen), _PAIRS // len(chosen))
        first = rng.integers(sizes[chosen], size=shape)
        second = (first + rng.integers(1, sizes[chosen], size=shape)) % sizes[chosen]
        neighbours = np.abs(chosen + rng.choice([-1, 1], shape))
        neighbours = np.where(neighbours < len(sizes), neighbours, chosen - 1)
        near = starts[neighbours] + rng.integers(sizes[neighbours])
        many: float = FEW_CLASSES
        if not IDENTIFIER.fullmatch(name):
            many = max(many, len(counted) ** 0.5 / 2)
        return cls(
            rows=order[starts[chosen] + first],
            same=order[starts[chosen] + second],
            near=order[near],
            random=rng.choice(counted, shape),
            are_few=len(repeated) < many,
        )

    def differences(self, values: Host | VectorEntry) -> _Differences | None:
        """Measure how far apart the pairs are in one column, or return None if it is constant.

        Numbers differ by their ranks, and texts by 0 or 1.
        """
        at = np.stack([self.rows, self.same, self.near, self.random])
        if isinstance(values, VectorEntry):
            own = stacked(values.series[at.ravel()])[:, values.position]
        else:
            own = values[at.ravel()]
        if own.dtype.kind in "biufMm":
            _, codes, counts = np.unique(own, return_inverse=True, return_counts=True)
            ranks = (np.cumsum(counts) - counts / 2)[codes].reshape(at.shape)
            apart = np.abs(ranks[1:] - ranks[0])
        else:
            texts = np.array(list(map(str, own.tolist())), object).reshape(at.shape)
            apart = texts[1:] != texts[0]
        same, near, random = apart.mean(axis=2)
        return _Differences(same / random.mean(), near / random.mean()) if random.any() else None


def _are_one_person(
    pairs: _RowPairs,
    appearance: _Appearance,
    others: Sequence[Host | VectorEntry],
    S: Sequence[Host],
) -> bool:
    """Whether the rows of one value share enough of S, and of the `others`, to be one person's."""
    attributes = list(filter(None, map(pairs.differences, S)))
    left_in_s = min((own.same.mean() for own in attributes), default=1)
    if left_in_s > (_NEARLY_SAME if pairs.are_few else _SHARED):
        return False
    is_like_a_name = appearance != _Appearance.MEASURE and not pairs.are_few
    if is_like_a_name and any(a.same.mean() <= _SAME and a.are_closer(_CLOSER) for a in attributes):
        return True
    some = others[:: math.ceil(len(others) / _COMPARED_COLUMNS)]
    features = list(filter(None, map(pairs.differences, some)))
    if pairs.are_few or left_in_s > _NEARLY_SAME:
        # What is looked up by a postcode or a product is equal in its rows, whoever they are of.
        features = [own for own in features if own.same.mean() > _SAME]
    least = _MUCH_CLOSER if appearance == _Appearance.MEASURE else _CLOSER
    return bool(features) and _Differences(*np.mean(features, axis=0)).are_closer(least)
