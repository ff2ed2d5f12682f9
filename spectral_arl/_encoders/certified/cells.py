"""Bands for a Y without an order: many balanced cells, merged into any number of bands.

Y is then more than two classes, or several attributes.

A row goes to the cell j that minimises |y(x) - c_j|^2 + m_j . g(x). Merging cells never increases
the total variation between two groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from ..._data.split import equal_rows
from ..._mapping.maps import Affine
from .balance import Banding, Dual, ExpectedLabels

_CLUSTERED_ROWS = 5000
_RESOLUTION = 1e-4  # to which k-means rounds the points, relative to their typical length


@dataclass(frozen=True)
class BalancedCells:
    """A partition of the `rows` into cells, each row going to the one that costs it least.

    A row's costs are `slopes` y(x) + `offsets` + `m` g(x).
    """

    rows: ExpectedLabels
    slopes: Host
    offsets: Host
    m: Host

    @classmethod
    def around(cls, centres: Host, rows: ExpectedLabels) -> "BalancedCells":
        """Cells around `centres` in the space of y(x), not yet balanced.

        A row's cost is its squared distance from the centre, plus the probability that the centre's
        likeliest class is wrong for it.

        The second term puts a boundary between cells where the best decision changes.
        """
        slopes = -2 * centres
        offsets = np.sum(centres**2, axis=1)
        for part, mean in rows.classes:
            likeliest = np.argmax(centres[:, part] + mean, axis=1)
            slopes[np.arange(len(centres)), part.start + likeliest] -= 1
            offsets -= mean[likeliest]
        return cls(rows, slopes, offsets, np.zeros((len(centres), len(rows.g))))

    @classmethod
    def balanced(cls, rows: ExpectedLabels, count: int, seed: int, slack: float) -> "BalancedCells":
        """At most `count` k-means cells of y(x), moved until every group fills them alike.

        A positive `slack` allows some imbalance, as in `Dual.of`.
        """
        y = rows.y[:, :: -(-len(rows) // max(_CLUSTERED_ROWS, 50 * count))]
        centres, spread = _k_means(y.T, count, seed)
        cells = cls.around(centres, rows)
        coldest = 0.1 * spread
        dual = Dual.of(cells._costs(), rows, slack)
        m = dual.annealed(np.geomspace(max(0.1, coldest), coldest, 5))
        if not slack:
            m = dual.corrected(m, rows.t, coldest, hard=True)
        return replace(cells, m=m)

    def _costs(self) -> Host:
        """Each row's cost in each cell, of shape (cells, rows)."""
        return np.asarray(self.slopes @ self.rows.y + self.m @ self.rows.g + self.offsets[:, None])

    @cached_property
    def _merged(self) -> tuple[Affine, Host, list[Host]]:
        """The map to the costs of the occupied cells, each row's cell, and the `_merges`."""
        from scipy.sparse import csr_array

        cheapest = self._costs().argmin(axis=0)
        used, cells, sizes = np.unique(cheapest, return_inverse=True, return_counts=True)
        costs = Affine(np.hstack([self.slopes, self.m])[used].T, self.offsets[used])
        sums = csr_array((np.ones(len(cells)), (cells, np.arange(len(cells))))) @ self.rows.y.T
        return costs, cells, _merges(sums, sizes.astype(float), self.rows)

    def cut(self, levels: int | Sequence[float], for_y: float) -> Banding:
        """Merge the cells into at most `levels` bands. `for_y` matters only to a score."""
        assert isinstance(levels, int), "shares need an order"
        costs, cells, merges = self._merged
        bands = np.unique(merges[max(0, len(merges) - levels)], return_inverse=True)[1]
        return Banding(costs, bands, bands[cells])


def _merges(sums: Host, sizes: Host, rows: ExpectedLabels) -> list[Host]:
    """Each cell's band after 0, 1, 2, ... merges, by Ward's method.

    `sums` has the sum of y(x) in each cell, and `sizes` its number of rows. Both are overwritten. A
    merge's loss counts the decisions that it makes wrong, as well as the variance that it loses.
    """

    def merit(sums: Host, sizes: Host) -> Host:
        """Each band's explained sum of squares, plus its expected number of right decisions."""
        right = (
            np.max(sums[:, part] + np.outer(sizes, mean), axis=1) for part, mean in rows.classes
        )
        return np.asarray(np.sum(sums**2, axis=1) / sizes + sum(right))

    def losses(j: Any) -> Host:
        """The merit that band j loses by merging with each band that is left."""
        apart = merit(sums, sizes)
        found = apart + apart[j] - merit(sums + sums[j], sizes + sizes[j])
        return np.where((bands == own) & (own != j), found, np.inf)

    bands = own = np.arange(len(sizes))
    table = np.array([losses(j) for j in own])
    history = [bands]
    for _ in own[1:]:
        a, b = np.unravel_index(table.argmin(), table.shape)
        sums[a] += sums[b]
        sizes[a] += sizes[b]
        bands = np.where(bands == b, a, bands)
        history.append(bands)
        table[a] = table[:, a] = losses(a)
        table[b] = table[:, b] = np.inf
    return history


def _k_means(points: Host, count: int, seed: int) -> tuple[Host, float]:
    """At most `count` centres for the rows of `points`, and the mean squared distance from them.

    That distance sets the temperature of the balance, so it is kept above 0 even where every point
    is a centre.
    """
    from sklearn.cluster import KMeans

    mean_square = float(np.mean(np.sum(points**2, axis=1)))
    # Points that differ only by rounding must not get a centre each.
    step = _RESOLUTION * (mean_square**0.5 or 1)
    points = np.ascontiguousarray(step * np.round(points / step))
    clusters = min(count, len(equal_rows(points)[0]))
    least_spread = mean_square / (4 * count) ** 2
    if clusters == 1:
        return points[:1], least_spread
    # scikit-learn's Lloyd would change the number of BLAS threads for the whole process, under any
    # other job that is running. Its Elkan finds the same centres, and leaves BLAS alone.
    state = int(np.random.default_rng(seed).integers(2**32))
    model = KMeans(clusters, n_init=1, max_iter=10, algorithm="elkan", random_state=state)
    with _openmp_pools().limit(limits=1):  # several threads would add up in no fixed order
        model.fit(points)
    return model.cluster_centers_, max(model.inertia_ / len(points), least_spread)


@cache
def _openmp_pools() -> Any:
    """The OpenMP libraries that are loaded. scikit-learn must have been imported first."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="openmp")
