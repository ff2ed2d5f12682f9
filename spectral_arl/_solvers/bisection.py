"""Put near points into small groups of equal size, by cutting their cloud in half again and again.

The size of every cell is known beforehand, so the host never waits to learn where a cut fell.
"""

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

_POWER_STEPS = 3  # of power iteration, towards a cell's longest axis


def near_groups(points: Array, count: int, ops: Adapter, rng: np.random.Generator) -> Host:
    """Deal the `points` into `count` groups of neighbours, whose sizes differ by at most 1.

    Each row of the result has the positions of one group's points, padded with -1.
    """
    total, width = points.shape
    edges = np.arange(count + 1) * total // count
    order = ops.from_host(np.arange(total), "int64")
    cuts = np.array([0, count])  # the numbers of the groups at which the cells so far begin and end
    while len(cuts) <= count:
        start = ops.from_host(rng.standard_normal((width, 1)))
        order = _sorted_in_cells(points, order, edges[cuts], start, ops)
        cuts = np.union1d(cuts, (cuts[:-1] + cuts[1:]) // 2)
    places, inside = _padded(edges)
    return np.where(inside, ops.to_host(order)[places], -1)


def _padded(edges: Host) -> tuple[Host, Host]:
    """The positions in each cell between these `edges`, as rows padded to one length.

    Also returns a mask of the entries that are not padding.
    """
    sizes = np.diff(edges)[:, None]
    offsets = np.arange(sizes.max())
    return edges[:-1, None] + np.minimum(offsets, sizes - 1), offsets < sizes


def _sorted_in_cells(points: Array, order: Array, edges: Host, axes: Array, ops: Adapter) -> Array:
    """Rearrange `order` so that each cell's points are sorted along its longest axis.

    The cells lie between the `edges` of `order`, and `axes` is the first guess at that axis.
    """
    xp = ops.xp
    places, inside = _padded(edges)
    members = ops.take_rows(order, places.ravel())
    cells = xp.reshape(xp.take(points, members, axis=0), (*places.shape, points.shape[1]))
    cells -= xp.sum(cells, axis=1, keepdims=True) / places.shape[1]
    for _ in range(_POWER_STEPS):
        axes = xp.matrix_transpose(cells) @ (cells @ axes)
        axes = axes / xp.sqrt(xp.sum(axes * axes, axis=1, keepdims=True))
    heights = (cells @ axes)[:, :, 0] + ops.from_host(np.where(inside, 0, np.inf))
    ranked = xp.argsort(heights, axis=1) + ops.from_host(edges[:-1, None], "int64")
    return xp.take(order, ops.take_rows(xp.reshape(ranked, (-1,)), np.flatnonzero(inside)), axis=0)
