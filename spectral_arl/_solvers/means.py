"""Landmarks that are no rows of the data: means of a few near rows, and random points near those.

No row is in two means, and the random points depend on the rows only through the means and one
covariance. So the landmarks are not a system of equations that could be solved for the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.precision import inverse_spread
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._mapping.kernels import ScaledKernel
from .bisection import near_groups
from .coordinates import Coordinates, coordinates_for

GROUP = 5  # the fewest different rows in a mean
_SPARE = 1.1  # groups are made for this many times the means that are wanted, as some are dropped
_CANDIDATES = 1.5  # this many times the rows that are wanted are drawn, as some are copies
_SKETCH_WIDTH = 32  # the number of leading axes along which rows are grouped
_SKETCH_ROWS = 256  # the number of rows from which those axes are found
_PROBES = 6  # the number of random directions, along all of which copies agree
# The next three are multiples of the rows' usual spread along such a direction.
_SAME = 2e-3  # rows that are closer than this count as copies
_TIE = 1e-6  # noise of this size breaks ties, where rounding would differ by device
_WILDEST = 1e12  # rows are pulled in to this distance, lest their powers overflow
# A row has pulled its mean away if it is farther from it than these multiples of the usual distance
_LONE = 2  # in its own group,
_REMOTE = 3  # and in all groups.
_RESOLVED = 1e-10  # a direction with less than this share of the largest variance is rounding


def mean_landmarks(
    data: Dataset, scaled: ScaledKernel, count: int, seed: int, work: Workspace
) -> Host:
    """Make `count` landmarks: as many means as the rows give, shuffled, then random points."""
    work = work.for_small_problems()
    rng = np.random.default_rng([seed, 1])
    wanted = GROUP * int(np.ceil(_SPARE * count))
    drawn = data.draw(int(_CANDIDATES * wanted), seed)
    rows = data.rows
    positions = np.sort(drawn)  # a file on disk is read from front to back
    if data.is_distributed:
        rows = rows.subset(positions)
        positions = np.arange(len(drawn))
    pool = _Pool(rows, positions, coordinates_for(scaled, work.ops), work)
    reach = 1 / scaled.kernel._unit() if scaled.kernel._on_distances else np.inf
    members = _groups(pool, np.argsort(np.argsort(drawn)), wanted, reach, rng)
    means, distances = _means(pool, members, rng)
    kept = np.flatnonzero(_hides_its_rows(distances, members >= 0, reach))[:count]
    points = work.ops.take_rows(means, kept)
    if len(kept) < count:
        around = _points_around(points, pool, members[kept], count, rng)
        points = work.ops.xp.concat([points, around], axis=0)
    landmarks = pool.coordinates.rows(points, rows.precision)
    if scaled.kernel._is_built_in:
        return landmarks
    # The user's kernel may be one of counts or histograms, which is not defined below 0.
    return np.where(pool.never_negative(), np.abs(landmarks), landmarks)


@dataclass(frozen=True)
class _Pool:
    """The rows that were drawn to be averaged, numbered from 0 by their ascending `positions`."""

    rows: Rows
    positions: Host
    coordinates: Coordinates
    work: Workspace

    def points(self, numbers: slice | Host) -> Array:
        """The coordinates of the rows with these `numbers`, on the device."""
        block = self.rows.block(self.positions[numbers], self.work.ops, "float64")
        return self.coordinates.of(block)

    def spans(self, count: int, rows_in_each: int = 1) -> Iterator[slice]:
        """Cut `count` items, such as groups, into blocks. Each item takes `rows_in_each` rows."""
        width = max(self.rows.width, self.coordinates.footprint)
        return row_blocks(count, self.work.block_rows(rows_in_each * width))

    def never_negative(self) -> Host:
        """A mask of the columns in which no row of the pool is negative."""
        spans = self.spans(len(self.positions))
        least = [self.rows.host(self.positions[span]).min(axis=0) for span in spans]
        return np.asarray(np.min(least, axis=0) >= 0)


def _groups(pool: _Pool, order: Host, most: int, reach: float, rng: np.random.Generator) -> Host:
    """Group near rows of the pool, using the first `most` in `order` that are not copies.

    Each row of the result has the numbers of one group's members, padded with -1, and the groups
    are in random order. Rows that the kernel tells apart are not copies, so its length scale
    `reach` limits what counts as close.
    """
    ops, width = pool.work.ops, pool.rows.width
    axes = _leading_axes(pool, order[:_SKETCH_ROWS], rng)
    directions = ops.xp.concat([ops.from_host(rng.standard_normal((width, _PROBES))), axes], axis=1)
    parts = [ops.matmul(pool.points(span), directions) for span in pool.spans(len(order))]
    sketch = ops.xp.concat(parts, axis=0)
    probes = ops.to_host(sketch[:, :_PROBES])[order]
    spread = min(reach, _usual_spread(probes[:, 0]))
    firsts = _first_of_copies(probes / (_SAME * spread), rng)[:most]
    different = order[firsts[np.argsort(probes[firsts, 0])]]  # whatever order the rows came in
    noise = rng.standard_normal((len(different), 1)), rng.standard_normal((1, axes.shape[1]))
    points = ops.take_rows(sketch, different)[:, _PROBES:] / spread
    points /= 1 + ops.xp.abs(points) / _WILDEST
    points += _TIE * ops.from_host(noise[0]) * ops.from_host(noise[1])
    groups = rng.permutation(near_groups(points, max(1, len(different) // GROUP), ops, rng))
    return np.where(groups >= 0, different[groups], -1)


def _leading_axes(pool: _Pool, sample: Host, rng: np.random.Generator) -> Array:
    """Orthonormal axes that span about the most variance of the `sample` of the pool's rows.

    They come from two steps of subspace iteration.
    """
    ops, width = pool.work.ops, pool.rows.width
    if width <= _SKETCH_WIDTH:
        return ops.from_host(np.eye(width))
    points = pool.points(np.sort(sample))
    points -= ops.column_sums(points) / len(sample)
    axes = ops.from_host(rng.standard_normal((width, _SKETCH_WIDTH)))
    for _ in range(2):
        axes = ops.xp.linalg.qr(ops.matmul(points.T, ops.matmul(points, axes)))[0]
    return axes


def _usual_spread(values: Host) -> float:
    """The distance from the median within which 90% of the other `values` lie.

    Outliers therefore do not affect it.
    """
    offsets = np.abs(values - np.median(values))
    offsets = offsets[offsets > 1e-12 * np.abs(values)]  # copies may differ by rounding
    return float(np.quantile(offsets, 0.9, method="lower")) if len(offsets) else 1.0


def _first_of_copies(points: Host, rng: np.random.Generator) -> Host:
    """The positions, in order, of the first point in each cell of a randomly shifted unit grid."""
    cells = np.floor(points + rng.random(points.shape[1])).view("uint64")
    mixed = (cells ^ (cells >> np.uint64(32))) @ rng.integers(2**63, size=_PROBES, dtype="uint64")
    return np.sort(np.unique(mixed, return_index=True)[1])


def _means(pool: _Pool, members: Host, rng: np.random.Generator) -> tuple[Array, Host]:
    """The weighted mean of each group of `members`, and each member's distance from it.

    The weights differ a little at random, because on a grid the plain mean of near rows is often a
    row.
    """
    ops, xp, size = pool.work.ops, pool.work.ops.xp, members.shape[1]
    shares = rng.uniform(0.8, 1.2, members.shape) * (members >= 0)
    shares /= shares.sum(axis=1, keepdims=True)
    means, squares = [], []
    for span in pool.spans(len(members), size):
        points = xp.reshape(pool.points(members[span].ravel()), (-1, size, pool.rows.width))
        mean = ops.from_host(shares[span, None, :]) @ points
        points -= mean
        points *= points
        means.append(mean[:, 0, :])
        squares.append(xp.sum(points, axis=2))
    return xp.concat(means, axis=0), np.sqrt(ops.to_host(xp.concat(squares, axis=0)))


def _hides_its_rows(distances: Host, inside: Host, reach: float) -> Host:
    """A mask of the means to keep, from their members' `distances`. Padding is not `inside`.

    A mean that one remote row has pulled away is dropped, as it shows where that row is. So is one
    that a few rows have pulled beyond the kernel's `reach`, where it is of no use.
    """
    distances = np.sort(np.where(inside, distances, 0), axis=1)
    farthest, usual = distances[:, -1], distances[:, -min(3, distances.shape[1])]
    stands_out = farthest > np.minimum(_LONE * usual, _REMOTE * reach)
    pulled = stands_out & (farthest > _REMOTE * np.median(usual))
    if pulled.all():  # the rows are so few that the columns' means show as much
        return np.ones(len(pulled), dtype=bool)
    return np.asarray(~pulled)


def _points_around(
    means: Array, pool: _Pool, members: Host, count: int, rng: np.random.Generator
) -> Array:
    """Draw the points that the `means` lack to make up `count` landmarks.

    Each is one of the means, taken in turn, plus noise with the covariance within the groups.
    """
    ops = pool.work.ops
    missing = count - len(members)
    group, place = (index[:count] for index in np.nonzero(members >= 0))
    numbers = members[group, place]
    offsets = ops.xp.concat([pool.points(numbers[s]) for s in pool.spans(len(numbers))], axis=0)
    offsets -= ops.take_rows(means, group)
    axes, spreads = _principal_axes(offsets, ops)
    # The symmetric root of the covariance does not depend on the signs or the order of its axes.
    noise = ops.matmul(ops.from_host(rng.standard_normal((missing, pool.rows.width))), axes)
    noise = ops.matmul(noise * ops.from_host(spreads), axes.T)
    return noise + ops.take_rows(means, np.arange(missing) % len(members))


def _principal_axes(offsets: Array, ops: Adapter) -> tuple[Array, Host]:
    """The principal axes of the `offsets`, and their root mean square along each.

    The axes are columns of length 1, or of length 0 where there is no spread.
    """
    count, width = offsets.shape
    tall = offsets if width <= count else offsets.T
    squares, axes = ops.eigh(ops.matmul(tall.T, tall))
    squares = ops.to_host(squares)
    squares = np.where(squares > _RESOLVED * squares[-1], squares, 0)
    if width > count:
        axes = ops.matmul(tall, axes * ops.from_host(inverse_spread(squares)))
    return axes, np.sqrt(squares / count)
