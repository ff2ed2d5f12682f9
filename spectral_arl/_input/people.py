"""Find a column that names who each row is from, by its values and whatever it is called.

Rows with the same name share S, and usually much else. So do rows of the same age, but only as much
as rows of the next age do. So pairs of rows with one value are compared with pairs whose values are
neighbours in their order, and with pairs that are drawn at random.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from spectral_arl_backends import Host

from .classes import FEW_CLASSES
from .columns import IDENTIFIER, Column, gaps_in
from .series import VectorEntry, stacked

_PAIRS = 1000
_COMPARED_COLUMNS = 24
_GLANCE = 200  # rows, on which most columns of measurements show a fraction
_REPEATED = 0.05  # of the rows, which must share their value with another
# These are shares of the difference between two random rows.
_SAME = 0.02  # that is left in an attribute of a person, such as sex, by errors
_SHARED = 0.5  # that is left in one that changes a little, such as age
_CLOSER = 0.25  # by which a person's rows must be closer than those of neighbouring values
_MUCH_CLOSER = 0.5  # the same, where the values look like a measure
_STANDARD_ERRORS = 4
_IN_TURN = 3  # the usual step between the numbers of people, of whom some were left out


class _Look(IntEnum):
    """What a column's values look like, from the most to the least like names."""

    NAME = 0  # text, or numbers that were issued in turn or are headed "id"
    RANDOM = 1  # numbers that are spread evenly, as those that were issued at random are
    MEASURE = 2


@dataclass(frozen=True)
class People:
    """Each row's person, as a number from 0, by the column `key`. The `names` are no features.

    A number that is fixed for a person, such as a salary, can be the key, and is not a name.
    """

    key: str
    names: tuple[str, ...]
    numbers: Host

    @property
    def count(self) -> int:
        """The number of people."""
        return int(self.numbers.max()) + 1


def find_people(columns: Sequence[Column], S: Sequence[Host], counted: Host) -> People | None:
    """The people of a table, judged on its `counted` rows."""
    found: dict[_Look, dict[str, Host]] = {}
    for column in columns if len(columns) > 1 else ():
        if not _may_name(column):
            continue
        codes = _ordered_codes(column.values)
        if (at := _pairs(str(column.key), codes, counted)) is None:
            continue
        look, others = _look_of(column), [c.values for c in columns if c is not column]
        if _are_one_person(at, look, others, S):
            found.setdefault(look, {})[str(column.key)] = codes
    if not found:
        return None
    keys = found[min(found)]
    key = max(keys, key=lambda name: keys[name].max())
    for name, codes in keys.items():  # such as a household, which holds whole people
        if codes.max() < keys[key].max() and _determines(keys[key], codes):
            key = name
    return People(key, () if min(found) == _Look.MEASURE else tuple(keys), keys[key])


def _may_name(column: Column) -> bool:
    """Whether a column holds text or whole numbers."""
    values = column.values
    if column.length or values.ndim != 1 or column.date_order is not None:
        return False
    if values.dtype.kind == "f":
        return not any(np.any(part > np.floor(part)) for part in (values[:_GLANCE], values))
    return bool(values.dtype.kind in "iuUSOT")


def _ordered_codes(values: Host) -> Host:
    """Each row's position among the sorted values. Each gap gets a position of its own."""
    gaps = gaps_in(values)
    present = values[~gaps]
    if values.dtype.kind in "iuf":
        own = np.unique(present, return_inverse=True)[1]
    else:
        texts = list(map(str, present.tolist()))
        order = {text: k for k, text in enumerate(sorted(set(texts), key=_in_natural_order))}
        own = np.fromiter(map(order.__getitem__, texts), "int64", len(texts))
    codes = np.cumsum(gaps) + own.max(initial=-1)
    codes[~gaps] = own
    return np.asarray(codes)


def _in_natural_order(text: str) -> tuple[str, str]:
    """A key by which 9 sorts before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text


def _look_of(column: Column) -> _Look:
    if column.values.dtype.kind not in "iuf" or IDENTIFIER.fullmatch(str(column.key)):
        return _Look.NAME
    values = np.unique(column.values[np.isfinite(column.values)]).astype("float64")
    if np.median(np.diff(values)) <= _IN_TURN:
        return _Look.NAME
    evenly = np.linspace(values[0], values[-1], len(values))
    is_even = np.abs(values - evenly).max() <= 2 * np.ptp(values) / len(values) ** 0.5
    return _Look.RANDOM if is_even else _Look.MEASURE


def _determines(codes: Host, other: Host) -> bool:
    of_codes = np.zeros(codes.max() + 1, "int64")
    of_codes[codes] = other
    return bool(np.array_equal(of_codes[codes], other))


def _pairs(name: str, codes: Host, rows: Host) -> Host | None:
    """Some of the `rows`, a row with the same code for each, one with the next, and three others.

    None if the codes are too few, or repeat too seldom, to be those of people.
    """
    sizes = np.bincount(codes[rows])
    sizes, repeated = sizes[sizes > 0], np.flatnonzero(sizes[sizes > 0] > 1)
    # A few large classes, such as countries, recur in new rows. People do not.
    fewest = FEW_CLASSES if IDENTIFIER.fullmatch(name) else max(FEW_CLASSES, len(rows) ** 0.5 / 2)
    if len(repeated) < fewest or sizes[repeated].sum() < _REPEATED * len(rows):
        return None
    rng, order = np.random.default_rng(0), rows[np.argsort(codes[rows], kind="stable")]
    chosen, starts = rng.permutation(repeated)[:_PAIRS], np.cumsum(sizes) - sizes
    neighbours = np.where(chosen > 0, chosen - 1, 1)
    first = rng.integers(sizes[chosen])
    second = (first + rng.integers(1, sizes[chosen])) % sizes[chosen]
    beside = starts[neighbours] + rng.integers(sizes[neighbours])
    at = order[np.stack([starts[chosen] + first, starts[chosen] + second, beside])]
    return np.vstack([at, rng.choice(rows, (3, len(chosen)))])


def _are_one_person(
    at: Host, look: _Look, others: Sequence[Host | VectorEntry], S: Sequence[Host]
) -> bool:
    """Whether the first two of the `_pairs` share S and, for a measure, nearly all else too."""
    is_name = look != _Look.MEASURE
    attributes = [found for values in S if (found := _differences(values, at)) is not None]
    if is_name and any(own[0].mean() <= _SAME and _are_closer(own, _CLOSER) for own in attributes):
        return True
    if not any(same.mean() <= _SHARED for same, _ in attributes):
        return False
    some = others[:: -(-len(others) // _COMPARED_COLUMNS)]
    features = [found for values in some if (found := _differences(values, at)) is not None]
    least = _CLOSER if is_name else _MUCH_CLOSER
    return bool(features) and _are_closer(np.mean(features, axis=0), least)


def _differences(values: Host | VectorEntry, at: Host) -> Host | None:
    """How far the rows at[0] are from at[1] and from at[2], over how far they are from the rest.

    Numbers differ by their ranks, and other values by 0 or 1. None if the values are constant.
    """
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
        apart = 1.0 * (texts[1:] != texts[0])
    return np.asarray(apart[:2] / apart[2:].mean()) if apart[2:].any() else None


def _are_closer(differences: Host, least: float) -> bool:
    """Whether the pairs of one value are closer than those of neighbours, by `least` or more."""
    gain = differences[1] - differences[0]
    return bool(gain.mean() >= max(least, _STANDARD_ERRORS * gain.std() / len(gain) ** 0.5))
