"""Notice when an eraser of all that goes with S has merged clusters that were well apart."""

from collections.abc import Iterator

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import warn
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .effects import CLUSTERS, GIVEN
from .eraser import Eraser

_SPLITS = 12  # from the top of the tree of clusters
_FEWEST_ROWS = 15  # of a cluster, in the sample
_SHARED = 0.2  # of the smaller cluster, which the other matches with rows of the same classes of S
_APART = 5.0  # standard deviations between clusters. The halves of a uniform column are 3.5 apart.
_VISIBLE = 0.5  # their squared distance over the variance within them, in all columns together
_MERGED = 2.5  # standard deviations, below which two clusters hardly have a dip between them


def warn_of_merged_clusters(data: Dataset, eraser: Eraser, work: Workspace) -> None:
    """Warn if two clusters of some rows are apart in X, and not in the eraser's output.

    Clusters that are classes of S are meant to merge, so those do not count.
    """
    at = data.sample(work)
    if data.sensitive.attributes[0].classes is None or len(at) < 2 * _FEWEST_ROWS:
        return
    X = data.rows.host(at).astype("float64")
    S = data.sensitive.columns[0][at]
    Z = eraser._without_noise.place_on_host()(X)
    if not np.ptp(Z, axis=0).any():  # which has a warning of its own
        return
    for a, b in _sibling_clusters(X):
        shared = np.minimum(*(np.bincount(S[rows], minlength=S.max() + 1) for rows in (a, b))).sum()
        if shared < _SHARED * min(len(a), len(b)) or not _stand_out(X[a], X[b]):
            continue
        before, after = _separation(X[a], X[b]), _separation(Z[a], Z[b])
        if before > _APART and after < _MERGED:
            warn(
                "The eraser has merged clusters that were well apart: two that share classes of S"
                f" were {before:.0f} standard deviations apart, and are now {after:.1f}. It removes"
                " all that goes with S. If S is a site or a batch, and those differ in their mix of"
                " cases, use " + CLUSTERS + ", or pass the cases' classes as " + GIVEN + "."
            )
            return


def _sibling_clusters(X: Host) -> Iterator[tuple[list[int], list[int]]]:
    """The rows on the two sides of each of the first splits in Ward's tree, unless they are few."""
    from scipy.cluster.hierarchy import linkage

    X = X - X.mean(axis=0)
    products = X @ X.T
    squares = np.diagonal(products)[:, None] + np.diagonal(products) - 2 * products
    distances = np.sqrt(np.maximum(squares[np.triu_indices(len(X), 1)], 0))
    joined = linkage(distances, "ward")[:, :2].astype(int).tolist()
    clusters = [[row] for row in range(len(X))]
    for a, b in joined:
        clusters.append(clusters[a] + clusters[b])
    for a, b in reversed(joined[-_SPLITS:]):
        if min(len(clusters[a]), len(clusters[b])) >= _FEWEST_ROWS:
            yield clusters[a], clusters[b]


def _separation(A: Host, B: Host) -> float:
    """The distance between two clusters' means, in their standard deviations along that line."""
    gap = A.mean(axis=0) - B.mean(axis=0)
    square = gap @ gap - A.var(axis=0).sum() / len(A) - B.var(axis=0).sum() / len(B)  # less noise
    if square <= 0:
        return 0.0
    line = gap / np.linalg.norm(gap)
    along = (np.var(A @ line) + np.var(B @ line)) / 2
    return float(np.sqrt(square / max(along, 1e-6 * square)))


def _stand_out(A: Host, B: Host) -> bool:
    """Whether two clusters stand out in X as a whole, unlike the two values of one of its flags."""
    gap = A.mean(axis=0) - B.mean(axis=0)
    return bool(gap @ gap > _VISIBLE * (A.var(axis=0).sum() + B.var(axis=0).sum()) / 2)
