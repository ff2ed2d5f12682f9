"""Every division of the rows: into folds, and into those that are fitted and those held out.

Rows that belong together are one *unit*: those of one of the user's `groups`, the tokens of one
sequence, or the copies of one row. A unit always stays on one side. Whatever is learned from rows
is learned after the split, from the fitting side.
"""

from collections.abc import Sequence

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import setting
from .classes import FEW_CLASSES, is_whole

FOLDS = 5
MIN_ROWS_TO_VALIDATE = 30
MIN_ROWS_TO_HOLD_OUT = 100  # for a fit that is judged against nonlinear adversaries
MIN_UNITS = 5  # on either side
GROUPS = setting("groups", python="groups=")

_LEVEL_ROWS = 10  # for each distinct Z, on average, from which Z is taken to be discrete
_LEVEL_SHARE = 0.01  # of the rows, from which one value is a level of Z, as a score of 0 may be
_MOST_COPIES = 100  # of a row, on average
_AGREEMENT = 2.0  # standard errors by which equal rows must share S, to be taken for copies


def renumbered(units: Host) -> Host:
    """Number the distinct `units` from 0, with no gaps, and return each row's number."""
    return np.unique(units, return_inverse=True)[1]


def deal(units: Host, count: int) -> Host:
    """Assign each row to one of `count` folds, by the number of its unit alone.

    Each run of `count` units is dealt out in turn, from a start that has no period. So batches
    and partitions get the folds that the whole would, and no order of the rows lines up with them.
    """
    mixed = (units // count + 1).astype("uint64") * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((units + (mixed >> np.uint64(40)).astype("int64")) % count)


def hold_out(
    units: Host, share: float, rng: np.random.Generator, strata: Sequence[Host] = ()
) -> Host:
    """Mark the rows to hold out: those of a random `share` of the units.

    With `strata`, which are columns of classes, it is that share of each class, so that a small one
    is on both sides. Nothing else about the rows is looked at.
    """
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    ranks = rng.permutation(len(first))
    if not strata:
        return np.asarray(ranks < share * len(first))[unit]
    codes = [column[first] for column in strata]
    codes.sort(key=lambda c: -np.unique(c, return_counts=True)[1].min())  # the rarest sorts first
    held = np.empty(len(first), dtype=bool)
    held[np.lexsort([ranks, *codes])] = np.diff(np.ceil(share * np.arange(len(first) + 1))) > 0
    return np.asarray(held[unit])


def shuffled(units: Host, rng: np.random.Generator) -> Host:
    """Draw a random partner for each row, such that the rows of one unit get those of one other."""
    units = renumbered(units)
    order = np.argsort(units, kind="stable")
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    partner = rng.permutation(len(sizes))[units]
    rank_in_unit = np.argsort(order) - starts[units]
    return np.asarray(order[starts[partner] + rank_in_unit % sizes[partner]])


def equal_rows(Z: Host) -> tuple[Host, Host, Host]:
    """Group equal rows of Z. Return each group's first row, each row's group, and their sizes."""
    Z = np.ascontiguousarray(Z + 0.0)  # which makes -0.0 and 0.0 the same bytes
    as_bytes = Z.view(np.dtype((np.void, Z.itemsize * Z.shape[1]))).ravel()
    return np.unique(as_bytes, return_index=True, return_inverse=True, return_counts=True)[1:]


def find_copies(Z: Host, labels: Sequence[Host], codes: Sequence[Host]) -> Host | None:
    """Give the rows of Z that are copies of each other one number, or return None if none are.

    Equal values of Z are not copies if they are common, like the levels of a discrete Z: what a
    level reveals, it reveals of new rows too. Nor are they if they share S no more often than any
    two rows do, like rounded scores. But many measurements that each repeat a few dozen times, and
    always with the same S, are copies. `labels` has each attribute of S, and `codes` the same as
    classes.
    """
    first, value, counts = equal_rows(Z)
    if len(counts) <= FEW_CLASSES:
        return None
    if len(counts) <= len(Z) / _LEVEL_ROWS:
        one_s = all(np.array_equal(s[first][value], s) for s in labels)
        return value if one_s and not is_whole(Z) and counts.mean() <= _MOST_COPIES else None
    level = counts[value] >= max(2 * _LEVEL_ROWS, _LEVEL_SHARE * len(Z))
    apart = np.where(level, len(counts) + np.arange(len(Z)), value)
    copies = renumbered(apart)
    if Z.shape[1] == 1:  # equal scores share S a little whenever the score leaks
        codes = [own for own in codes if _mostly_shared(copies, own)]
    return copies if any(_agreement(copies, own) > _AGREEMENT for own in codes) else None


def _mostly_shared(copies: Host, codes: Host) -> bool:
    """Whether equal rows differ in class less than half as often as any two rows do."""
    p = np.bincount(codes) / len(codes)
    sizes = np.bincount(copies)
    cells = np.unique(copies * len(p) + codes, return_counts=True)[1]
    pairs = sizes @ (sizes - 1)
    return bool(pairs - cells @ (cells - 1) < pairs * (1 - p @ p) / 2)


def _agreement(copies: Host, codes: Host) -> float:
    """The z-score by which pairs of equal rows share a class more often than chance has it."""
    p = np.bincount(codes) / len(codes)
    others = np.bincount(copies)[copies] - 1
    cells = np.unique(copies * len(p) + codes, return_counts=True)[1]
    # The sum, over ordered pairs, of the product of their centred indicators.
    excess = cells @ (cells - 1) - 2 * others @ p[codes] + others.sum() * (p @ p)
    variance = 2 * others.sum() * (p @ p - 2 * np.sum(p**3) + (p @ p) ** 2)
    return float(excess / np.sqrt(variance)) if variance > 0 else 0.0
