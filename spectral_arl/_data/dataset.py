"""Rows with their labels, their weights and their groups."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.precision import inverse_spread
from .._core.workspace import Workspace
from .copies import Contents, ViewContents
from .labels import NO_LABELS, Labels
from .rows import DaskRows, Rows
from .split import deal, renumbered
from .units import Units

_SAMPLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of X, with the labels Y and S or, for CCA, with a second view of the same samples.

    `weights` have mean 1. Rows with the same number in `groups` belong together, as one person's
    visits do. `copies` marks those that only repeat another of their group. `folds` has each row's
    fold, or -1 for none, if folds are not simply dealt out.
    """

    rows: Rows
    _: KW_ONLY
    target: Labels = NO_LABELS
    sensitive: Labels = NO_LABELS
    second_view: Rows | None = None
    weights: Host | None = None
    groups: Host | None = None
    copies: Host | None = None
    folds: Host | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> list[Labels]:
        """Y and S, or whichever of them this dataset has."""
        return [labels for labels in (self.target, self.sensitive) if labels.attributes]

    @property
    def has_classes(self) -> bool:
        """Whether Y is one attribute of classes."""
        return [attribute.classes is not None for attribute in self.target.attributes] == [True]

    @property
    def views(self) -> list[Rows]:
        """X alone or, for CCA, X and the second view."""
        return [self.rows] if self.second_view is None else [self.rows, self.second_view]

    def each_view(self) -> list["Dataset"]:
        """Return one dataset for each view, with that view as its rows."""
        return [replace(self, rows=rows, second_view=None) for rows in self.views]

    @property
    def units(self) -> Host:
        """Each row's unit: its group, or else its own position among all the user's rows."""
        return self.rows.start + np.arange(len(self)) if self.groups is None else self.groups

    @property
    def unit_count(self) -> int:
        """The number of units that have a row of positive weight."""
        if self.groups is None:
            return len(self.present())
        return len(np.unique(self.groups[self.present()]))

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size: (sum of the weights)^2 / (sum of their squares)."""
        if self.weights is None:
            return len(self)
        return float(len(self) ** 2 / (self.weights @ self.weights))

    def independent_rows(self, work: Workspace) -> float:
        """Estimate how many independent rows would give X's covariance with the rest as precisely.

        That is Kish's design effect: a unit's rows count as fewer only as far as they are alike,
        both in X and in the labels or the second view. It is judged on a few pairs of them.
        """
        if self.groups is None:
            return self.effective_rows
        order = self.draw(len(self), 0)
        order = order[np.argsort(self.groups[order], kind="stable")]
        pairs = np.flatnonzero(np.diff(self.groups[order]) == 0)
        pairs = np.random.default_rng(0).permutation(pairs)[: len(self.sample(work))]
        if len(pairs) < 2:
            return self.effective_rows
        at = np.r_[order[pairs], order[pairs + 1]]
        other = self.sensitive.block(at) if self.second_view is None else self.second_view.host(at)
        alike = _likeness(self.rows.host(at)) * _likeness(other)
        sizes = np.bincount(self.groups[order])
        return float(self.effective_rows / (1 + (sizes @ sizes / sizes.sum() - 1) * alike))

    @property
    def is_distributed(self) -> bool:
        """Whether any view is a Dask array."""
        return any(isinstance(view, DaskRows) for view in self.views)

    @property
    def label_width(self) -> int:
        """The number of columns of the encoded labels T = [Y S]."""
        return sum(self.target.widths + self.sensitive.widths)

    def label_block(self, rows: slice | Host) -> Host:
        """Return some rows of the encoded labels T = [Y S]."""
        return np.concatenate([labels.block(rows) for labels in self.labels], axis=1)

    def placed_labels(self, rows: slice | Host, ops: Adapter) -> Array:
        """Return some rows of T on a device. A GPU is sent the class codes, and encodes them."""
        if not ops.on_gpu:
            return ops.from_host(self.label_block(rows))
        parts = [part for labels in self.labels for part in labels.placed(rows, ops)]
        return ops.xp.concat(parts, axis=1)

    def label_entries(self, rows: slice | Host) -> tuple[Host, Host]:
        """Return the columns and values of the entries of T that may not be zero, for some rows."""
        positions, values = zip(*(labels.entries(rows) for labels in self.labels), strict=True)
        starts = (0, sum(self.target.widths))
        moved = [at + j for at, j in zip(positions, starts, strict=False)]
        return np.hstack(moved), np.hstack(values)

    def present(self) -> Host:
        """Return the positions of the rows that count: those whose weight is not zero."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def originals(self) -> Host:
        """Return the positions of the rows that count, and are not copies of others."""
        present = self.present()
        return present if self.copies is None else present[~self.copies[present]]

    def with_units(self, units: Units) -> "Dataset":
        """Return this dataset with the groups and the copies that were found among its rows."""
        return replace(self, groups=units.numbers, copies=units.copies)

    def with_copies_together(self) -> "Dataset":
        """Make the copies of each row one group, unless the rows have groups already.

        A Dask array is left alone, as looking for copies would take another pass over it.
        """
        if self.groups is not None or self.is_distributed:
            return self
        return self.with_units(self.find_copies(ViewContents(self.views), thorough=False))

    def find_copies(self, X: Contents, thorough: bool) -> Units:
        """Find the copies among the rows of X, which have this dataset's labels and weights."""
        labels = [column for own in self.labels for column in own.columns]
        if self.weights is not None:
            labels.append(self.weights > 0)
        return Units.of_copies(X, labels, thorough)

    def draw(self, count: int, seed: int) -> Host:
        """Draw the positions of up to `count` different rows that count, in random order."""
        rng = np.random.default_rng(seed)
        if self.weights is None:
            return rng.choice(len(self), min(count, len(self)), replace=False)
        present = self.present()
        return rng.choice(present, min(count, len(present)), replace=False)

    def sample(self, work: Workspace) -> Host:
        """The positions of a few rows that count, in order. They are fewer if memory is short."""
        width = sum(view.width for view in self.views) + self.label_width
        affordable = min(work.memory // (128 * width), int((work.memory / 64) ** 0.5))
        return np.sort(self.draw(min(_SAMPLE_ROWS, max(16, affordable)), 0))

    def fold_numbers(self, count: int) -> Host:
        """Return each row's fold, out of `count`."""
        return deal(self.units, count) if self.folds is None else self.folds

    def folds_of_present(self, count: int) -> Host:
        """Return each row's fold, or -1 for a row of no weight, so that no fold has only those."""
        present = self.present()
        numbers = np.full(len(self), -1)
        numbers[present] = deal(renumbered(self.units[present]), count)
        return numbers

    def select(self, rows: Host) -> "Dataset":
        """Return the dataset of some rows, with their labels. X is not copied."""
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        groups = None if self.groups is None else renumbered(self.groups[rows])
        Y, S = self.target.subset(rows), self.sensitive.subset(rows)
        copies = None if self.copies is None else self.copies[rows]
        X = self.rows.select(rows)
        return Dataset(X, target=Y, sensitive=S, weights=weights, groups=groups, copies=copies)

    def subset(self, rows: Host) -> "Dataset":
        """Return the dataset of some rows, with those rows of X copied to the host."""
        return replace(self.select(rows), rows=self.rows.subset(rows))


def _likeness(rows: Host) -> float:
    """The mean correlation of the rows' first half with their second, less its standard error."""
    with np.errstate(all="ignore"):
        rows = np.nan_to_num(rows - rows.mean(axis=0))
        spread = inverse_spread(np.mean(rows**2, axis=0))
        a, b = np.split(rows * spread, 2)
        each = np.sum(a * b, axis=1) / max(1, np.count_nonzero(spread))
    return float(np.clip(np.nan_to_num(each.mean() - each.std() / len(each) ** 0.5), 0, 1))
