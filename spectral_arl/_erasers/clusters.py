"""Find classes for the site eraser where there are no labels.

The search is that of Harmony (Korsunsky et al., 2019). Soft k-means by cosine, with a bias toward
the clusters in which a row's site is scarce, alternates with a removal of the sites' offsets
within the clusters. Here a cluster's offsets are shrunk toward those that all clusters share.
"""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import InvalidValueError
from .._core.precision import inverse_spread
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.labels import Attribute, Labels
from .._mapping.maps import Affine, CentredColumns
from .._mapping.projection import host_outputs
from .._moments.covariances import constant_rows, too_large
from .effects import CLUSTERS
from .eraser import Eraser
from .pairs import crossed, erase_by_class

_FEWEST_ROWS_PER_CLUSTER = 30
_USUAL_CLUSTERS = 20
_ROWS_PER_CLUSTER = 150  # beyond the usual number of clusters
_MOST_CLUSTERS = 40
_MOST_PAIRS = 500  # of a cluster and a site, which set the time that `transform` takes
_SAMPLE_ROWS = 40_000
_SAMPLE_PER_COLUMN = 20
_SAMPLE_PER_SITE = 500
_STARTING_ROWS = 3000  # from which the principal axes and the first centres are found
_MOST_AXES = 50
_ROUNDS = 10  # removals of the offsets
_STEPS = 2  # of k-means, before each removal
_SHARPNESS = 20.0  # log odds for each unit of cosine: Harmony's 2 / sigma
_DIVERSITY = 2.0  # the strength of the bias: Harmony's theta
_OWN_RIDGE = 0.2  # on a pair's own offset, as a share of the rows that it should have
_SITE_RIDGE = 0.01  # on a site's offset, as a share of its rows
_TINY = 1e-9  # keeps an empty cluster, or a row at the origin, finite


def erase_by_cluster(
    data: Dataset,
    ridge: float | None,
    work: Workspace,
    dtype: str | None,
    *,
    rank: int | None,
    seed: int,
) -> Eraser:
    """The nonlinear eraser of `data.sensitive`, given clusters that are found in X."""
    present = data.present()
    rng = np.random.default_rng([seed, 3])
    if len(present) < 2 * _FEWEST_ROWS_PER_CLUSTER:
        raise InvalidValueError(
            CLUSTERS
            + f" needs at least {2 * _FEWEST_ROWS_PER_CLUSTER} rows; got {len(present)}. Give"
            " more rows, or their classes."
        )
    data.rows.check_finite()
    data = replace(data, sensitive=data.sensitive.binned(present))
    sites = crossed(data.sensitive, present, "S").columns[0]
    at = _sample(present, sites[present], data.rows.width, work, rng)
    if len(at) < len(data):
        data, sites = data.select(at), sites[at]
    with work.ops.job():
        found = _find_clusters(data, sites, work, rng)
    names, codes = np.unique(found, return_inverse=True)
    Y = Labels((Attribute("clusters", classes=names),), (codes,))
    return erase_by_class(replace(data, target=Y), ridge, work, dtype, rank=rank, are_clusters=True)


def _sample(
    present: Host, sites: Host, columns: int, work: Workspace, rng: np.random.Generator
) -> Host:
    """The rows to fit on, in order. Large sites are thinned to one size, and small ones are not."""
    sizes = np.bincount(sites)
    wanted = max(_SAMPLE_ROWS, _SAMPLE_PER_COLUMN * columns)
    most = max(_SAMPLE_PER_SITE, wanted // len(sizes))
    if len(present) <= wanted:
        most *= 4  # which bounds the padding of the small sites
    always = min(sizes.max(), _SAMPLE_PER_SITE)

    def bytes_for_a_row_of_each_site(rows: int) -> int:
        numbers = 8 * min(columns, _MOST_AXES) + 6 * _cluster_count(rows, len(sizes))
        return 8 * numbers * len(sizes)

    need = always * bytes_for_a_row_of_each_site(always * len(sizes))
    work.check_memory(need, "The search for clusters", "Allow more memory.")
    most = min(most, max(always, work.memory // bytes_for_a_row_of_each_site(len(present))))
    order = rng.permutation(len(present))
    return np.sort(present[order[_places(sites[order]) < most]])


def _places(sites: Host) -> Host:
    """For each row, how many rows of its site come before it."""
    order, sizes = np.argsort(sites, kind="stable"), np.bincount(sites)
    places = np.empty(len(sites), "int64")
    places[order] = np.arange(len(sites)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places


def _find_clusters(data: Dataset, sites: Host, work: Workspace, rng: np.random.Generator) -> Host:
    """Cluster the rows of `data`, which are from these `sites`, and number each by its cluster."""
    ops, places = work.ops, _places(sites)
    scores = _leading_scores(data, work, rng)
    count = _cluster_count(data.effective_rows, sites.max() + 1)
    shape = sites.max() + 1, places.max() + 1
    rows, weights = np.zeros((*shape, scores.shape[1])), np.zeros((*shape, 1))
    rows[sites, places] = scores
    weights[sites, places, 0] = 1 if data.weights is None else data.weights
    search = _Search(ops, ops.from_host(rows), ops.from_host(weights))
    members = search.run(ops.from_host(_first_centres(scores, count, rng)))
    return np.asarray(ops.to_host(ops.xp.argmax(members, axis=2))[sites, places])


def _cluster_count(rows: float, sites: int) -> int:
    """How many clusters to look for. More rows can show more types, and finer offsets."""
    affordable = min(rows // _ROWS_PER_CLUSTER, _MOST_PAIRS // sites, _MOST_CLUSTERS)
    wanted = max(_USUAL_CLUSTERS, affordable)
    return int(np.clip(rows // _FEWEST_ROWS_PER_CLUSTER, 2, wanted))


def _leading_scores(data: Dataset, work: Workspace, rng: np.random.Generator) -> Host:
    """The centred rows, on their leading principal axes if they are wide, at a scale near 1."""
    from sklearn.utils.extmath import randomized_svd

    count = min(_STARTING_ROWS, max(_MOST_AXES, work.memory // (64 * data.rows.width)))
    few = data.rows.host(np.sort(data.draw(count, _seed(rng)))).astype("float64")
    mean = few.mean(axis=0)
    if not np.ptp(few, axis=0).any():
        raise constant_rows(data.rows.name)
    few -= mean
    variance = np.mean(few**2, axis=0)
    if not np.isfinite(variance.sum()):
        raise too_large(data.rows.name)
    scale = _column_scales(variance)
    few *= scale
    if data.rows.width <= _MOST_AXES:
        axes = np.eye(data.rows.width)
    else:
        axes = randomized_svd(few, _MOST_AXES, n_iter=4, random_state=_seed(rng))[2].T
    map = CentredColumns(mean).then(Affine.linear(scale[:, None] * axes))
    return host_outputs(map, data.rows, np.arange(len(data)), work)


def _column_scales(variance: Host) -> Host:
    """Factors that bring the columns' mean `variance` to 1, and let no column outweigh the rest.

    A column in other units, such as a sequencing depth beside principal components, would alone
    decide the clusters. So none keeps more variance than all would have, were they like the median.
    """
    varying = variance[variance > 0]
    limit = len(varying) * np.quantile(varying, 0.5, method="lower")
    limited = np.minimum(variance, limit)
    return np.asarray(np.sqrt(limited / limited.mean()) * inverse_spread(variance))


def _first_centres(scores: Host, count: int, rng: np.random.Generator) -> Host:
    """Up to `count` centres, from k-means on the directions of some of the rows."""
    from sklearn.cluster import KMeans

    few = scores[rng.permutation(len(scores))[:_STARTING_ROWS]]
    few = few * inverse_spread(np.sum(few**2, axis=1, keepdims=True))
    count = min(count, len(np.unique(few.round(6), axis=0)))
    means = KMeans(count, n_init=1, max_iter=10, random_state=_seed(rng)).fit(few)
    return np.asarray(means.cluster_centers_)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@dataclass(frozen=True)
class _Search:
    """The search for clusters that hold the sites in their usual mix.

    `rows` has the shape (sites, rows of a site, columns), and is padded with rows of no weight.
    In that shape, the sums over every site are one product, and nothing waits for the device.
    """

    ops: Adapter
    rows: Array
    weights: Array

    def run(self, centres: Array) -> Array:
        """Alternate soft k-means, from `centres`, with removals of the sites' offsets.

        Returns each row's weight, shared out among the clusters, in the shape (sites, rows of a
        site, clusters).
        """
        xp = self.ops.xp
        corrected, bias = self.rows, 0.0
        for _ in range(_ROUNDS):
            directions = self._unit(corrected)
            for _ in range(_STEPS):
                # The cosines are bounded, so the odds cannot overflow.
                odds = xp.exp(directions @ (_SHARPNESS * self._unit(centres)).T + bias)
                total = xp.sum(odds, axis=2, keepdims=True)
                members = odds * (self.weights / total)
                counts, expected = self._counts(members)
                wanted = _DIVERSITY * xp.log((expected + 1) / (counts + expected + 1))
                bias = (bias + wanted[:, None, :]) / 2  # a whole step would oscillate
                centres = xp.sum(xp.matrix_transpose(members) @ directions, axis=0)
            corrected = self.rows - odds @ self._offsets(members) / total
        return members

    def _unit(self, vectors: Array) -> Array:
        """The `vectors`, scaled to length 1."""
        xp = self.ops.xp
        return vectors / (xp.sqrt(xp.sum(vectors * vectors, axis=-1, keepdims=True)) + _TINY)

    def _counts(self, members: Array) -> tuple[Array, Array]:
        """The rows of each site in each cluster, and as many as an even mix would give."""
        xp = self.ops.xp
        counts = xp.sum(members, axis=1) + _TINY
        shares = xp.sum(counts, axis=1, keepdims=True) / xp.sum(counts)
        return counts, shares * xp.sum(counts, axis=0)

    def _offsets(self, members: Array) -> Array:
        """The offset of each site in each cluster: that of least squares, plus a shrunk own one."""
        ops, xp = self.ops, self.ops.xp
        counts, expected = self._counts(members)
        sums = xp.matrix_transpose(members) @ self.rows
        sizes, totals = xp.sum(counts, axis=0), xp.sum(sums, axis=0)
        # The normal equations of the sites' offsets, with the clusters' means eliminated.
        shares = counts / sizes
        normal = ops.add_diagonal(-(shares @ counts.T), (1 + _SITE_RIDGE) * xp.sum(counts, axis=1))
        factor = ops.start_cholesky(normal)
        half = ops.solve_triangular(factor, xp.sum(sums, axis=1) - shares @ totals)
        shared = ops.solve_triangular(factor, half, transpose=True)
        means = (totals - counts.T @ shared) / sizes[:, None]
        own = sums - counts[..., None] * (means + shared[:, None, :])
        return shared[:, None, :] + own / (counts + _OWN_RIDGE * expected)[..., None]
