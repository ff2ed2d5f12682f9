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

from .._workspace import row_blocks
from .classes import FEW_CLASSES, cross, few_values, is_whole
from .column import Column, VectorEntry, stacked
from .hashes import BLOCK_CELLS, bits_of, hashed_rows, hashed_sparse_rows, rows_at_once
from .rows import Rows

_PARTS = 4  # of X. The labels are one more.
_LONE = 0.05  # rows like it that a kind's neighbours lead one to expect, below which it is lone
_OVERSAMPLED = 1.25  # rows of each lone kind, on average, in a class that was oversampled
_FEWEST_LONE = 10, 0.1  # kinds, and their share of a class, by which to judge that
_COMMON = 20  # times the rows of its class's usual kind, in one that is a value such as "all zero"
_SCREENED = 15  # times the root of the rows. They show copies that are 1% of all, 9 times in 10.
_APART = np.uint64(3)  # a factor, lest a label be mistaken for an equal column of X
_GLANCE = 200  # rows, on which most columns show a fraction, or a value twice
_SCREENED_COLUMNS = 32  # at least, of each view


class Contents(Protocol):
    """The rows of X, as they are compared."""

    def __len__(self) -> int: ...

    def parts(self) -> Host:
        """For each row, the hash of each of a few runs of its columns."""

    def glance(self, rows: Host) -> Host:
        """For some rows, a hash that equal ones share, and that others may."""


@dataclass(frozen=True)
class ViewContents:
    """The numbers of one or two `views`, side by side."""

    views: Sequence[Rows]

    def __len__(self) -> int:
        return len(self.views[0])

    def parts(self) -> Host:
        return np.hstack([_parts_of(view) for view in self.views])

    def glance(self, rows: Host) -> Host:
        view = self.views[0]
        if view.is_sparse:
            return hashed_sparse_rows(view.sparse_block(rows))[:, 0]
        step, hashes = max(1, view.width // _SCREENED_COLUMNS), []
        at_once = len(rows) if view.ops.on_gpu else rows_at_once(view)
        with view.ops.context():
            for span in row_blocks(len(rows), at_once):
                block = view.ops.to_host(view.take(rows[span])[:, ::step])
                hashes.append(hashed_rows(bits_of(block.astype("float64")))[:, 0])
        return np.concatenate(hashes)


def _parts_of(view: Rows) -> Host:
    if view.is_sparse:
        return hashed_sparse_rows(view.sparse_block(slice(0, len(view))), _PARTS)
    spans = row_blocks(len(view), rows_at_once(view))
    return np.concatenate([hashed_rows(bits_of(view.host(span)), _PARTS) for span in spans])


class TableContents:
    """The cells of a table, before any of its columns is interpreted."""

    def __init__(self, columns: Sequence[Column]) -> None:
        own = [c.values for c in columns if not getattr(c.values, "position", 0)]
        self._columns = [values for values in own if not _names_rows(values)] or own
        self._at_once = max(256, BLOCK_CELLS // len(columns))

    def __len__(self) -> int:
        return len(self._columns[0])

    def parts(self) -> Host:
        return np.concatenate([self._parts(span) for span in row_blocks(len(self), self._at_once)])

    def glance(self, rows: Host) -> Host:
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
        values.dtype.kind == "f" and not is_whole(values[:_GLANCE])
    ):
        return False
    return all(np.diff(np.sort(bits_of(part))).all() for part in (values[:_GLANCE], values))


@dataclass(frozen=True)
class Copies:
    """Each row's unit, which its copies share, and which rows are `extra` to those that count."""

    units: Host
    extra: Host


def find_copied_rows(X: Contents, labels: Sequence[Host], thorough: bool) -> Copies | None:
    """The copies among the rows of X with their columns of `labels`, or None if there are none.

    Unless the search is `thorough`, it ends if a sample of the rows shows no two that are equal.
    """
    count, of_labels = len(X), np.zeros(len(X), "uint64")
    if labels:
        of_labels = hashed_rows(np.column_stack([bits_of(c) for c in labels]))[:, 0]
    if not thorough:
        size = min(count, int(_SCREENED * count**0.5))
        few = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        if np.diff(np.sort(X.glance(few) + _APART * of_labels[few])).all():
            return None
    parts = np.column_stack([X.parts(), _APART * of_labels])
    _, first, kinds, sizes = np.unique(parts.sum(axis=1), True, True, True)
    if not max(FEW_CLASSES, count**0.5) < len(first) < count:
        return None
    classes = [np.unique(c[first], return_inverse=True)[1] for c in labels if _are_classes(c)]
    cells = cross([np.zeros(len(first), "int64"), *classes])[1]
    kept = _rows_that_count(parts[first], _Kinds(sizes, cells, first))
    if np.array_equal(kept, sizes):
        return None
    rows, order = np.arange(count), np.argsort(kinds, kind="stable")
    ranks = np.empty(count, "int64")
    ranks[order] = rows - (np.cumsum(sizes) - sizes)[kinds[order]]
    units = np.where((kept < sizes)[kinds], first[kinds], rows)
    return Copies(np.unique(units, return_inverse=True)[1], ranks >= kept[kinds])


def _are_classes(values: Host) -> bool:
    return values.dtype.kind != "f" or len(few_values(values)) <= FEW_CLASSES


def _have_neighbours(parts: Host, j: int) -> Host:
    """Which of these different rows chance may well have made, given all but their part j."""

    def others(words: Host) -> Host:
        _, inverse, counts = np.unique(words, return_inverse=True, return_counts=True)
        return np.asarray(counts[inverse] - 1)

    twins = others(parts.sum(axis=1) - parts[:, j])
    return twins * others(parts[:, j]) >= _LONE * len(parts) if twins.any() else twins > 0


class _Kinds(NamedTuple):
    """For each kind of row: how many rows it has, its class of the labels, and its first row."""

    sizes: Host
    cells: Host
    first: Host

    def mean_in_class(self, values: Host, among: Host) -> Host:
        """For each kind, the mean of `values` over those of its class that are `among` some."""
        counts = np.maximum(np.bincount(self.cells, among), 1)
        return np.asarray((np.bincount(self.cells, values * among) / counts)[self.cells])


def _rows_that_count(parts: Host, kinds: _Kinds) -> Host:
    """How many of each kind's rows are originals."""
    sizes, lone = kinds.sizes, np.ones(len(parts), bool)
    may_be_oversampled = kinds.mean_in_class(sizes, lone).max() >= _OVERSAMPLED

    def chance_repeats() -> bool:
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
    """How often the rows of each kind's class were repeated, as its `lone` kinds show, or 1."""
    factors, (fewest, share) = kinds.mean_in_class(kinds.sizes, lone), _FEWEST_LONE
    is_judged = np.bincount(kinds.cells, lone) >= np.maximum(
        fewest, share * np.bincount(kinds.cells)
    )
    return np.where(is_judged[kinds.cells] & (factors >= _OVERSAMPLED), factors, 1)


def _thinned(kinds: _Kinds, factors: Host) -> Host:
    """Each kind's rows over its factor, rounded so that the errors do not add up."""
    order, kept = np.lexsort([kinds.first, factors > 1]), np.empty_like(kinds.sizes)
    kept[order] = np.diff(np.ceil(np.cumsum((kinds.sizes / factors)[order])), prepend=0)
    return np.asarray(np.minimum(kept, kinds.sizes))
