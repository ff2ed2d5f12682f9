"""The coordinates in which rows are compared and averaged, and the way back to rows."""

from abc import ABC, abstractmethod

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.precision import inverse_spread
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import placed_arrays, scaled_rows


class Coordinates(ABC):
    """One number for each column of X, on the scale at which a kernel sees it, whatever gamma."""

    footprint: int  # the most numbers for each row in any array that `of` makes

    @abstractmethod
    def of(self, rows: Array) -> Array:
        """The coordinates of a block of rows, in float64."""

    @abstractmethod
    def rows(self, points: Array, dtype: str) -> Host:
        """The rows that have these coordinates."""


def coordinates_for(scaled: ScaledKernel, ops: Adapter) -> Coordinates:
    """The coordinates that suit a kernel: ranks if it sees steps, and otherwise scaled columns."""
    if scaled.sources is None:
        return _ScaledColumns(scaled, ops)
    return _Ranks(scaled, ops)


class _ScaledColumns(Coordinates):
    """The coordinates (x - shift) * scale. A column of scale 0 comes back as its shift."""

    def __init__(self, scaled: ScaledKernel, ops: Adapter) -> None:
        self._ops = ops
        self.footprint = scaled.width
        self._shift, self._scale = ops.from_host(scaled.shift), ops.from_host(scaled.scale)
        self._spread = ops.from_host(inverse_spread(scaled.scale**2))

    def of(self, rows: Array) -> Array:
        points = rows - self._shift
        points *= self._scale
        return points

    def rows(self, points: Array, dtype: str) -> Host:
        return self._ops.to_host(self._ops.astype(points * self._spread + self._shift, dtype))


class _Ranks(Coordinates):
    """Coordinates that count how many of each column's steps a row has climbed.

    An outlying value is then no more than the highest.
    """

    def __init__(self, scaled: ScaledKernel, ops: Adapter) -> None:
        assert scaled.sources is not None
        assert scaled.heights is not None
        self._ops, self._scaled = ops, scaled
        self.footprint = scaled.width
        # A column of k steps then spans sqrt(k) heights, as it does for the kernel.
        self._rises = scaled.heights / np.sqrt(np.bincount(scaled.sources)[scaled.sources])
        arrays = scaled.arrays() | {"heights": self._rises}
        self._arrays = placed_arrays(ops, arrays, "float64", "float64")

    def of(self, rows: Array) -> Array:
        ops = self._ops
        sources = np.asarray(self._scaled.sources)[:, None]
        steps = scaled_rows(ops, self._arrays, rows, "float64")
        return ops.sparse_product(sources, np.ones(sources.shape), rows.shape[1], steps.T).T

    def rows(self, points: Array, dtype: str) -> Host:
        """The rows that have these ranks, by interpolation within each step.

        The first and last steps go on without end: clipping could land on a row of the data.
        """
        scaled = self._scaled
        ranks = self._ops.to_host(points)
        rows = np.zeros(ranks.shape, dtype)
        for column in np.unique(np.asarray(scaled.sources)):
            own = np.flatnonzero(scaled.sources == column)
            climbed = ranks[:, column] / self._rises[own[0]]
            step = np.clip(np.floor(climbed), 0, len(own) - 1).astype(int)
            rows[:, column] = scaled.shift[own[step]] + (climbed - step) / scaled.scale[own[step]]
        return rows
