"""Tell the copies of a row, as oversampling makes them, from rows that are merely equal.

Equal rows, with equal labels, are of one *kind*. Where chance makes rows equal, as in a table of
few categories, it makes many more that are equal in all but one part. A kind that has no such
neighbours is *lone*: chance would not have repeated it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import row_blocks
from .classes import FEW_CLASSES, cross, few_values, is_whole
from .column import Column, VectorEntry, stacked
from .hashes import BLOCK_CELLS, bits_of, hashed_rows, hashed_sparse_rows, rows_at_once
from .rows import Rows

_PARTS = 4  # of X. The labels are one more.
_LONE = 0.05  # rows like it that a kind's neighbours lead one to expect, below which it is lone
_OVERSAMPLED = 1.25  # rows of each lone kind, on average, in a class that was oversampled
_FEWEST_LONE = 10  # kinds in a class, by which to judge that
_LEAST_LONE_SHARE = 0.1  # of the class's kinds, which must be lone too
_COMMON = 20  # times the rows of its class's usual kind, in one that is a value such as "all zero"
_SCREENED = 15  # times the root of the rows. They show copies that are 1% of all, 9 times in 10.
_LABEL_FACTOR = np.uint64(3)  # a factor, lest a label be mistaken for an equal column of X
_SAMPLE_ROWS = 200  # rows, on which most columns show a fraction, or a value twice
_SCREENED_COLUMNS = 32  # at least, of each view


class Contents(Protocol):
    """The rows of X, in a form in which they can be compared by their hashes."""

    def __len__(self) -> int: ...

    def part_hashes(self) -> Host:
        """Return for each row the hash of each of a few runs of its columns, its *parts*."""

    def quick_hashes(self, rows: Host) -> Host:
        """Return a cheap hash of each of some rows. Equal rows share it, and others may."""


@dataclass(frozen=True)
class ViewContents:
    """The numbers of one or two `views`, side by side, for comparing their rows."""

    views: Sequence[Rows]

    def __len__(self) -> int:
        return len(self.views[0])

    def part_hashes(self) -> Host:
        return np.hstack([_parts_of(view) for view in self.views])

    def quick_hashes(self, rows: Host) -> Host:
        view = self.views[0]
        if view.is_sparse:
            return hashed_sparse_rows(view.sparse_block(rows))[:, 0]
        step = max(1, view.width // _SCREENED_COLUMNS)
        hashes = []
        at_once = len(rows) if view.ops.on_gpu else rows_at_once(view)
        with view.ops.context():
            for span in row_blocks(len(rows), at_once):
                block = view.ops.to_host(view.take(rows[span])[:, ::step])
                hashes.append(hashed_rows(bits_of(block.astype("float64")))[:, 0])
        return np.concatenate(hashes)


def _parts_of(view: Rows) -> Host:
    """Hash each part of each row of one view."""
    if view.is_sparse:
        return hashed_sparse_rows(view.sparse_block(slice(0, len(view))), _PARTS)
    spans = row_blocks(len(view), rows_at_once(view))
    return np.concatenate([hashed_rows(bits_of(view.host(span)), _PARTS) for span in spans])


class TableContents:
    """The cells of a table, for comparing its rows before any column is interpreted.

    A column that numbers the rows is left out, since it would hide their copies.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        own = [c.values for c in columns if not getattr(c.values, "position", 0)]
        self._columns = [values for values in own if not _names_rows(values)] or own
        self._at_once = max(256, BLOCK_CELLS // len(columns))

    def __len__(self) -> int:
        return len(self._columns[0])

    def part_hashes(self) -> Host:
        return np.concatenate([self._parts(span) for span in row_blocks(len(self), self._at_once)])

    def quick_hashes(self, rows: Host) -> Host:
        spans = row_blocks(len(rows), self._at_once)
        return np.concatenate([self._parts(rows[span]).sum(axis=1) for span in spans])

    def _parts(self, rows: slice | Host) -> Host:
        def words(values: Host | VectorEntry) -> Host:
            if isinstance(values, VectorEntry):  # the first entry stands for the whole vector
                return hashed_rows(bits_of(stacked(values.series[rows])))
            return bits_of(values[rows])

        return hashed_rows(np.column_stack([words(v) for v in self._columns]), _PARTS)


def _names_rows(values: Host | VectorEntry) -> bool:
    """Whether a column gives each row a number or a text of its own, and so tells copies apart."""
    if isinstance(values, VectorEntry) or (
        values.dtype.kind == "f" and not is_whole(values[:_SAMPLE_ROWS])
    ):
        return False
    return all(np.diff(np.sort(bits_of(part))).all() for part in (values[:_SAMPLE_ROWS], values))


@dataclass(frozen=True)
class Copies:
    """The copies among some rows.

    `units` has a number for each row, which its copies share. `extra` marks the rows that only
    repeat others, and so do not count.
    """

    units: Host
    extra: Host


def find_copied_rows(X: Contents, labels: Sequence[Host], thorough: bool) -> Copies | None:
    """Find the copies among the rows of X with their columns of `labels`, or None if it has none.

    Unless the search is `thorough`, it ends if a sample of the rows shows no two that are equal.
    """
    count = len(X)
    label_hashes = np.zeros(count, "uint64")
    for column in labels:  # one at a time, as there may be hundreds
        label_hashes += hashed_rows(bits_of(column)[:, None])[:, 0]
        label_hashes *= _LABEL_FACTOR
    if not thorough and not _sample_has_equal_rows(X, label_hashes):
        return None
    parts = np.column_stack([X.part_hashes(), label_hashes])
    _, first, kinds, sizes = np.unique(
        parts.sum(axis=1), return_index=True, return_inverse=True, return_counts=True
    )
    if not max(FEW_CLASSES, count**0.5) < len(first) < count:
        return None
    codes = [np.unique(c[first], return_inverse=True)[1] for c in labels if _are_classes(c)]
    classes = cross([np.zeros(len(first), "int64"), *codes])[1]
    kept = _rows_that_count(parts[first], _Kinds(sizes, classes, first))
    if np.array_equal(kept, sizes):
        return None
    rows = np.arange(count)
    order = np.argsort(kinds, kind="stable")
    ranks = np.empty(count, "int64")  # of each row among those of its kind
    ranks[order] = rows - (np.cumsum(sizes) - sizes)[kinds[order]]
    units = np.where((kept < sizes)[kinds], first[kinds], rows)
    return Copies(np.unique(units, return_inverse=True)[1], ranks >= kept[kinds])


def _sample_has_equal_rows(X: Contents, label_hashes: Host) -> bool:
    """Whether two rows in a random sample may be equal, in X and in their labels."""
    size = min(len(X), int(_SCREENED * len(X) ** 0.5))
    sample = np.sort(np.random.default_rng(0).choice(len(X), size, replace=False))
    return not np.diff(np.sort(X.quick_hashes(sample) + label_hashes[sample])).all()


def _are_classes(values: Host) -> bool:
    """Whether a column of labels is classes, or a number with so few values that it acts so."""
    return values.dtype.kind != "f" or len(few_values(values)) <= FEW_CLASSES


def _have_neighbours(parts: Host, j: int) -> Host:
    """Mark the kinds of row that chance may well have repeated, given all but their part j.

    `parts` has the hashes of each kind. The rows like a kind that chance gives are estimated as the
    number of other kinds that equal it outside part j, times the share of kinds with its part j.
    """

    def others_sharing(hashes: Host) -> Host:
        _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        return np.asarray(counts[inverse] - 1)

    neighbours = others_sharing(parts.sum(axis=1) - parts[:, j])
    if not neighbours.any():
        return np.zeros(len(parts), bool)
    return np.asarray(neighbours * others_sharing(parts[:, j]) >= _LONE * len(parts))


class _Kinds(NamedTuple):
    """The kinds of row: how many rows each has, its class of the labels, and its first row."""

    sizes: Host
    classes: Host
    first: Host

    def mean_in_class(self, values: Host, among: Host) -> Host:
        """For each kind, average `values` over the kinds of its class that `among` marks."""
        counts = np.maximum(np.bincount(self.classes, among), 1)
        return np.asarray((np.bincount(self.classes, values * among) / counts)[self.classes])


def _rows_that_count(parts: Host, kinds: _Kinds) -> Host:
    """Return how many of each kind's rows are originals, from the hashes of the kinds' `parts`."""
    sizes = kinds.sizes
    lone = np.ones(len(parts), bool)
    may_be_oversampled = kinds.mean_in_class(sizes, lone).max() >= _OVERSAMPLED

    def chance_repeats() -> bool:
        """Whether so many kinds have neighbours that chance explains many equal rows."""
        return bool(np.count_nonzero(~lone) > np.count_nonzero(lone & (sizes > 1)) / 2)

    for j in range(parts.shape[1]):
        lone &= ~_have_neighbours(parts, j)
        if chance_repeats() and not may_be_oversampled:
            return sizes
    copied = lone & (sizes < _COMMON * np.exp(kinds.mean_in_class(np.log(sizes), lone)))
    factors = _oversampling(kinds, copied)
    if chance_repeats():  # then a copy cannot be known by itself
        copied &= factors > 1
    return np.where(copied, 1, _thinned(kinds, factors))


def _oversampling(kinds: _Kinds, lone: Host) -> Host:
    """Estimate from its `lone` kinds how often each kind's class was repeated. It is 1 if not."""
    factors = kinds.mean_in_class(kinds.sizes, lone)
    needed = np.maximum(_FEWEST_LONE, _LEAST_LONE_SHARE * np.bincount(kinds.classes))
    is_judged = np.bincount(kinds.classes, lone) >= needed
    return np.where(is_judged[kinds.classes] & (factors >= _OVERSAMPLED), factors, 1)


def _thinned(kinds: _Kinds, factors: Host) -> Host:
    """Divide each kind's number of rows by its factor, and round so that errors do not add up."""
    order = np.lexsort([kinds.first, factors > 1])
    kept = np.empty_like(kinds.sizes)
    kept[order] = np.diff(np.ceil(np.cumsum((kinds.sizes / factors)[order])), prepend=0)
    return np.asarray(np.minimum(kept, kinds.sizes))
