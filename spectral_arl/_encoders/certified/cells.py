"""For several classes or numbers: many balanced cells, which are merged into any number of bands.

A row goes to the cell j that minimises |y(x) - c_j|^2 + m_j . g(x). Merging cells never increases
the total variation between two groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from ..._maps import Affine
from .balance import Banding, Dual, Predictions, members

_CLUSTERED_ROWS = 5000


@dataclass(frozen=True)
class Cells:
    """A row's cost in each cell is `slopes` y(x) + `offsets` + `m` g(x)."""

    rows: Predictions
    slopes: Host
    offsets: Host
    m: Host

    @classmethod
    def around(cls, centres: Host, rows: Predictions) -> "Cells":
        """Cost: the squared distance from a centre, plus the error rate of its likeliest class.

        The second term puts a boundary between cells where the best decision changes.
        """
        slopes, offsets = -2 * centres, np.sum(centres**2, axis=1)
        for part, mean in rows.classes:
            likeliest = np.argmax(centres[:, part] + mean, axis=1)
            slopes[np.arange(len(centres)), part.start + likeliest] -= 1
            offsets -= mean[likeliest]
        return cls(rows, slopes, offsets, np.zeros((len(centres), len(rows.g))))

    @classmethod
    def balanced(cls, rows: Predictions, count: int, seed: int, slack: float) -> "Cells":
        y = rows.y[:, :: -(-len(rows) // max(_CLUSTERED_ROWS, 50 * count))]
        centres, spread = _k_means(np.ascontiguousarray(y), count, np.random.default_rng(seed))
        cells, coldest = cls.around(centres, rows), 0.1 * spread
        dual = Dual.of(cells._costs(), rows, slack)
        m = dual.annealed(np.geomspace(max(0.1, coldest), coldest, 5))
        return replace(cells, m=m if slack else dual.corrected(m, rows.t, coldest, hard=True))

    def _costs(self) -> Host:
        return np.asarray(self.slopes @ self.rows.y + self.m @ self.rows.g + self.offsets[:, None])

    @cached_property
    def _merged(self) -> tuple[Affine, Host, list[Host]]:
        """The costs of the cells that have rows, each row's cell, and their band at each count."""
        from scipy.sparse import csr_array

        used, cells, sizes = np.unique(self._costs().argmin(axis=0), False, True, True)
        costs = Affine(np.hstack([self.slopes, self.m])[used].T, self.offsets[used])
        sums = csr_array((np.ones(len(cells)), (cells, np.arange(len(cells))))) @ self.rows.y.T
        return costs, cells, _merges(sums, sizes.astype(float), self.rows)

    def cut(self, levels: int | Sequence[float], for_y: float) -> Banding:
        assert isinstance(levels, int), "shares need an order"
        costs, cells, merges = self._merged
        bands = np.unique(merges[max(0, len(merges) - levels)], return_inverse=True)[1]
        return Banding(costs, bands, bands[cells])


def _merges(sums: Host, sizes: Host, rows: Predictions) -> list[Host]:
    """Ward's method, counting wrong decisions too: each cell's band after each number of merges."""

    def worth(sums: Host, sizes: Host) -> Host:
        right = (
            np.max(sums[:, part] + np.outer(sizes, mean), axis=1) for part, mean in rows.classes
        )
        return np.asarray(np.sum(sums**2, axis=1) / sizes + sum(right))

    def losses(j: Any) -> Host:
        apart = worth(sums, sizes)
        found = apart + apart[j] - worth(sums + sums[j], sizes + sizes[j])
        return np.where((bands == own) & (own != j), found, np.inf)

    bands = own = np.arange(len(sizes))
    table, history = np.array([losses(j) for j in own]), [bands]
    for _ in own[1:]:
        a, b = np.unravel_index(table.argmin(), table.shape)
        sums[a], sizes[a] = sums[a] + sums[b], sizes[a] + sizes[b]
        history.append(bands := np.where(bands == b, a, bands))
        table[a] = table[:, a] = losses(a)
        table[b] = table[:, b] = np.inf
    return history


def _k_means(y: Host, count: int, rng: np.random.Generator) -> tuple[Host, float]:
    """Centres from a greedy k-means++ start, and the mean squared distance from them."""
    lengths = np.sum(y**2, axis=0)

    def distances(points: Host) -> Host:
        return np.asarray(
            np.maximum(lengths - 2 * points @ y + np.sum(points**2, axis=1)[:, None], 0)
        )

    centres = y[:, rng.integers(y.shape[1], size=1)].T
    nearest = distances(centres)[0]
    while len(centres) < count and nearest.sum() > 1e-12 * lengths.sum():
        tried = y[:, rng.choice(len(nearest), 8, p=nearest / nearest.sum())].T
        after = np.minimum(distances(tried), nearest)
        best = after.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), after[best]
    for _ in range(10):
        inside = members(distances(centres).argmin(axis=0), len(centres))
        inside = inside[inside.any(axis=1)]
        centres = inside @ y.T / inside.sum(axis=1, keepdims=True)
    return centres, float(
        max(distances(centres).min(axis=0).mean(), lengths.mean() / (4 * count) ** 2)
    )
