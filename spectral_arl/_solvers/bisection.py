"""Put near points into small groups of equal size, by cutting their cloud in half again and again.

The size of every cell is known beforehand, so the host never waits to learn where a cut fell.
"""

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

_POWER_STEPS = 3  # towards a cell's longest axis


def near_groups(points: Array, count: int, ops: Adapter, rng: np.random.Generator) -> Host:
    """The positions of the points in each of `count` groups, as rows that are padded with -1."""
    total, width = points.shape
    edges = np.arange(count + 1) * total // count
    order, cuts = ops.from_host(np.arange(total), "int64"), np.array([0, count])
    while len(cuts) <= count:
        start = ops.from_host(rng.standard_normal((width, 1)))
        order = _sorted_in_cells(points, order, edges[cuts], start, ops)
        cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
    places, inside = _padded(edges)
    return np.where(inside, ops.to_host(order)[places], -1)


def _padded(edges: Host) -> tuple[Host, Host]:
    """A row of places for each cell between these `edges`, and which of them are not padding."""
    sizes = np.diff(edges)[:, None]
    offsets = np.arange(sizes.max())
    return edges[:-1, None] + np.minimum(offsets, sizes - 1), offsets < sizes


def _sorted_in_cells(points: Array, order: Array, edges: Host, axes: Array, ops: Adapter) -> Array:
    """`order`, with each cell's points sorted along its longest axis, which starts as `axes`."""
    xp, (places, inside) = ops.xp, _padded(edges)
    members = ops.take_rows(order, places.ravel())
    cells = xp.reshape(xp.take(points, members, axis=0), (*places.shape, points.shape[1]))
    cells -= xp.sum(cells, axis=1, keepdims=True) / places.shape[1]
    for _ in range(_POWER_STEPS):
        axes = xp.matrix_transpose(cells) @ (cells @ axes)
        axes = axes / xp.sqrt(xp.sum(axes * axes, axis=1, keepdims=True))
    heights = (cells @ axes)[:, :, 0] + ops.from_host(np.where(inside, 0, np.inf))
    ranked = xp.argsort(heights, axis=1) + ops.from_host(edges[:-1, None], "int64")
    return xp.take(order, ops.take_rows(xp.reshape(ranked, (-1,)), np.flatnonzero(inside)), axis=0)
