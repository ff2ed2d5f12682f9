"""What two quick nonlinear probes find of the groups in an eraser's output."""

import numpy as np

from spectral_arl_backends import Host

from ..._audit.metrics import aucs, mean_auc

_RIDGE = 0.3
_TREES = 30  # for each fold


def probe_auc(Z: Host, groups: Host, folds: Host, seed: int) -> float:
    """The better AUC of kernel ridge regression and a forest, with each fold held out in turn.

    The kernel finds smooth differences in an embedding, and the trees find thresholds in a table.
    """
    found, groups = np.unique(groups, return_inverse=True)
    T = np.eye(len(found))[groups]
    Z = Z - Z.mean(axis=0)
    members = [folds == k for k in np.unique(folds)]
    scores = _kernel_scores(Z, T - T.mean(axis=0), members), _forest_scores(Z, T, members, seed)
    return max(0.5, *(mean_auc(aucs(score, groups)).value for score in scores))


def _kernel_scores(Z: Host, T: Host, members: list[Host]) -> Host:
    """With G = (K + ridge I)^-1, a fit without the rows k predicts T_k - G_kk^-1 (G T)_k there."""
    from sklearn.metrics.pairwise import rbf_kernel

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
