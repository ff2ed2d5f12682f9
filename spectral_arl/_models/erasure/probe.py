"""What two quick nonlinear probes find of the groups in an eraser's output."""

from collections.abc import Sequence

import numpy as np

from spectral_arl_backends import Host

from ..._audit.metrics import aucs
from ..._workspace import Workspace

_RIDGE = 0.3
_TREES = 30  # for each fold
_FEWEST_ROWS, _MOST_ROWS = 500, 4000  # between which the memory decides
_WIDEST = 3  # a column's spread over the median one, above which it would blind the kernel


def probe_rows(available: int, columns: int, groups: int, work: Workspace) -> int:
    """How many of the `available` rows the probes take."""

    def need(rows: int) -> int:
        return 8 * rows * (5 * rows + 4 * columns + _TREES * groups)

    rows = min(available, _MOST_ROWS)
    while rows > _FEWEST_ROWS and need(rows) > work.memory:
        rows = max(_FEWEST_ROWS, rows * 9 // 10)
    job = f"The nonlinear eraser's probe on {rows:,} rows"
    work.check_memory(need(rows), job, "Allow more memory.")
    return rows


def probe_auc(Z: Host, groups: Host, attributes: Sequence[Host], folds: Host, seed: int) -> float:
    """The better AUC of kernel ridge regression and a forest, with each fold held out in turn.

    The kernel finds smooth differences in an embedding, and the trees find thresholds in a table.
    The `groups` cross the classes of the `attributes`. Each of those is scored alone as well, so
    that one that is hidden does not make up for one that is not.
    """
    T = _one_hot(groups)
    Z = Z - Z.mean(axis=0)
    members = [folds == k for k in np.unique(folds)]
    scores = _kernel_scores(Z, T - T.mean(axis=0), members), _forest_scores(Z, T, members, seed)
    found = [0.5]
    for classes in map(_one_hot, (groups, *attributes)):
        if classes.shape[1] > 1:
            found += [_mean_auc(score @ (T.T @ classes > 0), classes) for score in scores]
    return max(found)


def _one_hot(codes: Host) -> Host:
    return np.asarray(codes[:, None] == np.unique(codes), "float64")


def _mean_auc(scores: Host, classes: Host) -> float:
    """Over the classes, or weighted by their sizes if that is more: rare ones may be unlearned."""
    each = [estimate.value for estimate, _ in aucs(scores, classes.argmax(axis=1)).values()]
    return float(max(np.mean(each), each @ classes.mean(axis=0)))


def _kernel_scores(Z: Host, T: Host, members: list[Host]) -> Host:
    """With G = (K + ridge I)^-1, a fit without the rows k predicts T_k - G_kk^-1 (G T)_k there."""
    from sklearn.metrics.pairwise import rbf_kernel

    spread = Z.std(axis=0)
    if spread.any():
        widest = _WIDEST * np.median(spread[spread > 0])
        Z = Z * (widest / np.maximum(spread, widest))
    K = rbf_kernel(Z, gamma=1 / (Z.var(axis=0).sum() or 1))
    K[np.diag_indices(len(K))] += _RIDGE
    G, scores = np.linalg.inv(K), T.copy()
    for k in members:
        scores[k] -= np.linalg.solve(G[np.ix_(k, k)], G[k] @ T)
    return scores


def _forest_scores(Z: Host, T: Host, members: list[Host], seed: int) -> Host:
    from sklearn.ensemble import ExtraTreesRegressor

    Z, scores = Z / np.where(Z.any(axis=0), np.abs(Z).max(axis=0), 1), np.zeros(T.shape)
    forest = ExtraTreesRegressor(
        _TREES, min_samples_leaf=3, max_features="sqrt", random_state=seed % 2**32
    )
    for k in members:
        scores[k] = forest.fit(Z[~k], T[~k]).predict(Z[k]) - T[~k].mean(axis=0)
    return scores
