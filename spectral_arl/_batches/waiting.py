"""Small batches, which are held back and then added to the moments together.

Each addition costs several passes over the covariance of the features, however few its rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.rows import ArrayRows, Rows
from .._input.labels import in_order
from .._mapping.kernels import Kernel
from .sums import Attributes, attributes_of, merged_attributes

_MOST_ROWS = {False: 4096, True: 2**16}  # the rows that may wait, by whether the work is on a GPU
_LARGEST_VALUE = 1e30  # if all values and weights are below this, no sum of squares overflows


def _room(data: Dataset, work: Workspace) -> int:
    """The number of rows like those of `data` that may wait, within the workspace's memory."""
    width = sum(view.width for view in data.views) + data.label_width
    return min(_MOST_ROWS[work.ops.on_gpu], work.memory // (64 * width))


def held_copy(data: Dataset, kernel: Kernel, work: Workspace) -> Dataset | None:
    """A copy of a small batch that is safe to add later, or None if it must be added now.

    To look at rows that lie on a GPU would be to wait for it, so those are checked later.
    """
    safe = kernel._is_built_in and kernel._shift_invariant
    if not safe or 2 * len(data) > _room(data, work) or data.is_distributed:
        return None
    ops = work.ops
    every = slice(0, len(data))
    with ops.context():  # multiplying by 1 makes a copy, in any library
        blocks = [view.block(every, ops, view.precision) * 1 for view in data.views]
    peaks = [float(np.abs(view.host(every)).max()) for view in data.views if not view.ops.on_gpu]
    rows = np.arange(len(data))  # unlike a slice, these copy the labels
    own = replace(data, target=data.target.subset(rows), sensitive=data.sensitive.subset(rows))
    numbers = [column for labels in own.labels for column in labels.columns]
    weights = None if data.weights is None else data.weights.copy()
    peaks += [float(np.abs(values).max()) for values in (*numbers, weights) if values is not None]
    if not all(peak < _LARGEST_VALUE for peak in peaks):  # NaN fails this test too
        return None
    first, *second = (
        ArrayRows(view.name, view.layout, ops, view.precision, view.start, data=block)
        for block, view in zip(blocks, data.views, strict=True)
    )
    return replace(own, rows=first, second_view=second[0] if second else None, weights=weights)


@dataclass(frozen=True)
class WaitingBatches:
    """Copies of small `batches`, of `count` rows in all, that are yet to be added to the sums.

    `attributes` are those of every batch so far, including the batches that were already added.
    """

    attributes: Attributes
    work: Workspace
    batches: tuple[Dataset, ...] = ()
    count: int = 0

    def __len__(self) -> int:
        return self.count

    def takes(self, data: Dataset, work: Workspace) -> bool:
        """Whether the batch `data` fits, and has the same device and types as the others."""
        pairs = zip(data.views, self.batches[0].views, strict=True)
        alike = all((a.ops, a.dtype) == (b.ops, b.dtype) for a, b in pairs)
        return alike and len(self) + len(data) <= _room(data, work)

    def plus(self, data: Dataset, names: str) -> "WaitingBatches":
        """These batches and `data`. Raises an error if its labels do not match theirs."""
        attributes, _ = merged_attributes(self.attributes, attributes_of(data, names))
        return WaitingBatches(attributes, self.work, (*self.batches, data), len(self) + len(data))

    def without_bad_batches(self) -> "WaitingBatches":
        """These batches, without any that holds NaN, infinity or a value that is far too large."""

        def in_range(rows: Rows) -> bool:
            return bool(np.abs(rows.host(slice(0, len(rows)))).max() < _LARGEST_VALUE)

        good = tuple(batch for batch in self.batches if all(map(in_range, batch.views)))
        return replace(self, batches=good, count=sum(map(len, good)))

    def joined(self) -> Dataset:
        """All the waiting batches as one dataset, with its rows on the workspace's device."""
        ops = self.work.ops
        batches = self.batches
        with ops.context():
            first, *second = (
                replace(parts[0], data=ops.xp.concat([part.data for part in parts], axis=0))
                for parts in zip(*(batch.views for batch in batches), strict=True)
            )
        weights = None
        if any(batch.weights is not None for batch in batches):
            each = [np.ones(len(b)) if b.weights is None else b.weights for b in batches]
            weights = np.concatenate(each)
        groups = None
        if any(batch.groups is not None for batch in batches):
            groups = np.concatenate([batch.units for batch in batches])
        return Dataset(
            first,
            target=self._labels("Y", [batch.target for batch in batches]),
            sensitive=self._labels("S", [batch.sensitive for batch in batches]),
            second_view=second[0] if second else None,
            weights=weights,
            groups=groups,
        )

    def _labels(self, name: str, parts: list[Labels]) -> Labels:
        """Join the batches' labels of `name`, "Y" or "S", renumbering classes to match."""
        attributes = self.attributes.get(name, ())
        columns: list[list[Host]] = [[] for _ in attributes]
        for part in parts:
            order = in_order([a.key for a in part.attributes], attributes, name)
            for column, attribute, j in zip(columns, attributes, order, strict=True):
                own = part.attributes[j].classes
                values = part.columns[j]
                if own is not None and attribute.classes is not None:
                    values = np.searchsorted(attribute.classes, own)[values]
                column.append(values)
        return Labels(attributes, tuple(map(np.concatenate, columns)), parts[0].flat)
