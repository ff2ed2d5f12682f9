"""The rows that shape the model of a large table, read once and kept as positions among knots."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._core.precision import inverse_spread, rank_cutoff
from ..._core.workspace import Workspace, row_blocks
from ..._data.dataset import Dataset
from ..._input.matrices import read_rows
from ..._mapping.maps import Map
from ..._mapping.projection import host_outputs
from ..._moments.covariances import constant_rows, too_large
from .knots import Knots, knots_of, positions_among, variables_of

_WEIGHT_OF_S = (
    0.3  # beside a weight of 1 for Y, where the two compete for one kernel or for the pairs
)
_LARGEST = 1e300  # a value, beyond which the gap between two knots may overflow


@dataclass(frozen=True)
class TableSample:
    """Some `rows` of a data set, with their `positions` among the `knots`, and their `labels`.

    `positions` has one row for each variable. The knots do not depend on the labels. A row counts
    as `worth` times its weight of an independent row.
    """

    knots: Knots
    is_category: Host
    rows: Host
    positions: Host
    labels: Host
    weights: Host | None
    worth: float

    @classmethod
    def read(cls, data: Dataset, most: int, seed: int, work: Workspace) -> "TableSample":
        """Read all the rows that have weight, or a random `most` of them, and choose the knots.

        Variables that do not vary are left out.
        """
        rows = data.present()
        if most < len(rows):
            rows = np.sort(data.draw(most, seed))
        selector, is_category = variables_of(data.rows.layout)
        # This array starts with the values, which their positions then overwrite, to save memory.
        positions = _variable_values(data, rows, selector, work)
        found = []
        for j, values in enumerate(positions):
            if is_category[j] and np.ptp(values):
                found.append(np.arange(selector[:, j].max() + 1))
            else:
                found.append(knots_of(values, len(positions)))
        varying = [j for j, own in enumerate(found) if len(own) > 1]
        if not varying:
            raise constant_rows(data.rows.name)
        for place, j in enumerate(varying):
            positions[place] = positions_among(found[j], positions[j])
        sizes = np.array([len(found[j]) for j in varying])
        knots = Knots(selector[:, varying], np.concatenate([found[j] for j in varying]), sizes)
        weights = None if data.weights is None else data.weights[rows]
        worth = data.independent_rows(work) / len(data)
        labels = data.label_block(rows)
        return cls(
            knots, is_category[varying], rows, positions[: len(varying)], labels, weights, worth
        )

    def outputs(self, map: Map, at: Host | None, work: Workspace) -> Host:
        """Apply a `map` of positions to the sample's rows `at`, or to all if that is None."""
        at = np.arange(len(self.rows)) if at is None else at
        return host_outputs(map, read_rows(self.positions.T), at, work)

    def codes(self, at: Host) -> list[Host]:
        """Return, for each variable, the number of the nearest knot in the sample's rows `at`."""
        return [np.rint(positions[at]).astype(np.intp) for positions in self.positions]

    def weights_of(self, at: Host) -> Host | None:
        """Return the weights of the sample's rows `at`, or None if no weights were given."""
        return None if self.weights is None else self.weights[at]


def _variable_values(data: Dataset, rows: Host, selector: Host, work: Workspace) -> Host:
    """Read the variables' values in some `rows`, as an array of shape (variables, rows)."""
    host = adapter_named("numpy")
    values = np.empty((selector.shape[1], len(rows)))
    length = work.block_rows(data.rows.width)
    if data.is_distributed:  # where each fetch is costly
        length = max(1, work.memory // (128 * data.rows.width))
    for span in row_blocks(len(rows), length):
        at = span if len(rows) == len(data) else rows[span]
        values[:, span] = host.matmul(data.rows.block(at, host, "float64"), selector).T
    if not -_LARGEST < values.min() <= values.max() < _LARGEST:
        data.rows.check_finite()
        raise too_large(data.rows.name)
    return values


@dataclass(frozen=True)
class LabelAxes:
    """The principal axes of Y and then those of S, after each attribute is scaled to variance 1.

    The labels along the axes are (T - `mean`) `to_axes`, and `from_axes` returns from there to T -
    `mean`. The first `target_count` axes are those of Y.
    """

    mean: Host
    to_axes: Host
    from_axes: Host
    target_count: int

    @classmethod
    def of(cls, labels: Host, weights: Host | None, data: Dataset) -> "LabelAxes":
        """Find the axes of `labels`, which are some rows of T = [Y S] from `data`."""
        from scipy.linalg import block_diag

        shares = np.ones(len(labels)) if weights is None else weights
        shares = shares / shares.sum()
        mean = labels[0] + shares @ (labels - labels[0])  # which is exact for a constant column
        centred = (labels - mean) * np.sqrt(shares)[:, None]
        covariance = centred.T @ centred
        to_axes, from_axes = [], []
        start = 0
        for side in (data.target, data.sensitive):
            own = slice(start, start + sum(side.widths))
            start = own.stop
            attribute = np.repeat(np.arange(len(side.widths)), side.widths)
            variance = np.bincount(attribute, np.diagonal(covariance)[own])[attribute]
            scale = inverse_spread(variance)
            values, vectors = np.linalg.eigh(scale[:, None] * covariance[own, own] * scale)
            vectors = vectors[:, values > 16 * rank_cutoff(len(values)) * values[-1]][:, ::-1]
            to_axes.append(scale[:, None] * vectors)
            from_axes.append(vectors.T * np.sqrt(variance))
        return cls(mean, block_diag(*to_axes), block_diag(*from_axes), to_axes[0].shape[1])

    @property
    def sides(self) -> list[slice]:
        """The axes of Y and those of S, leaving out a side that is constant."""
        both = slice(0, self.target_count), slice(self.target_count, len(self.from_axes))
        return [side for side in both if side.stop > side.start]

    @property
    def importance(self) -> Host:
        """The weight of each axis, where one choice has to serve them all."""
        return np.where(np.arange(len(self.from_axes)) < self.target_count, 1, _WEIGHT_OF_S)

    def leading(self, of_target: int, of_sensitive: int) -> Host:
        """Return the numbers of the first few axes of Y and of S, which stand for the rest."""
        first, second = np.split(np.arange(len(self.from_axes)), [self.target_count])
        return np.concatenate([first[:of_target], second[:of_sensitive]])

    def along(self, labels: Host) -> Host:
        """Return the coordinates of some rows of T along the axes."""
        return np.asarray((labels - self.mean) @ self.to_axes)
