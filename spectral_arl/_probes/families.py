"""The families of probes. scikit-learn is imported only when one is trained."""

import warnings
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.workspace import row_blocks
from .._data.split import equal_rows

FAMILIES = ("linear", "boosted trees", "neural network", "nearest neighbours", "quadratic")
"""What erasure leaves is often too fine for the first three, and plain to the last two."""

_MOST_COMPARED_ROWS = 20_000  # for the last two, whose cost grows faster than the rows
_NEIGHBOURS = 100
_LARGEST_SYSTEM = 4000  # rows, in one of the quadratic probe's kernel matrices
_STOPPING_ROWS = 200  # below which a tenth of the rows is too few to stop early on


def predictions(
    family: str,
    Z: Host,
    values: Host,
    classes: int | None,
    new_Z: Host,
    seed: int,
    effort: float = 1.0,
) -> Host:
    """Train a probe of this `family` on Z and `values`, and predict them for `new_Z`.

    Z must be standardised. `values` are numbers if `classes` is None, and otherwise codes below
    `classes`. The result is a number for each new row, or a score for each class. `effort` scales
    the network's training.
    """
    if classes and len(np.unique(values)) == 1:
        return np.tile(np.arange(classes) == values[0], (len(new_Z), 1)).astype(float)
    if family in ("nearest neighbours", "quadratic"):
        return _by_comparing_rows(family, Z, values, classes, new_Z, seed)
    if classes:
        # A class of one row cannot be divided for early stopping, so that row is given twice.
        single = np.bincount(values)[values] == 1
        Z, values = np.concatenate([Z, Z[single]]), np.concatenate([values, values[single]])
    if family == "boosted trees" and Z.shape[1] > 2:
        # Heavier tails show in a row's length, which no few cuts of single columns can follow.
        Z, new_Z = (np.column_stack([rows, np.linalg.norm(rows, axis=1)]) for rows in (Z, new_Z))
    if family == "neural network":
        Z, new_Z = Z.astype("float32"), new_Z.astype("float32")
    present = len(np.unique(values)) if classes else 1
    stop_early = len(Z) >= max(_STOPPING_ROWS, 20 * present)
    model = _model(family, classes, len(Z), stop_early, seed, effort)
    if not classes:
        mean, spread = values.mean(), values.std() or 1
        _fit(model, Z, ((values - mean) / spread).astype(Z.dtype))
        return np.asarray(model.predict(new_Z).astype(float) * spread + mean)
    _fit(model, Z, values)
    probabilities = np.zeros((len(new_Z), classes))
    probabilities[:, model.classes_] = model.predict_proba(new_Z)
    return probabilities


def _by_comparing_rows(
    family: str, Z: Host, values: Host, classes: int | None, new_Z: Host, seed: int
) -> Host:
    """The `predictions` of the nearest-neighbour or the quadratic probe, from a sample of Z."""
    rows = np.random.default_rng(seed).permutation(len(Z))[:_MOST_COMPARED_ROWS]
    T = values[rows, None]
    if classes:
        T = np.equal(T, np.arange(classes)).astype(float)
    probe = _quadratic if family == "quadratic" else _neighbours
    found = probe(Z[rows], T - T.mean(axis=0), new_Z) + T.mean(axis=0)
    return np.asarray(found if classes else found[:, 0])


def _neighbours(Z: Host, T: Host, new_Z: Host) -> Host:
    """The mean of T over each new row's nearest rows, with weight 1 / k for the k-th nearest.

    Those weights serve tight clusters and broad ones alike. Rows are compared by the cosine, after
    one constant column is added, without which a Z of few columns would lose its lengths.
    """
    from scipy.sparse import csr_array
    from sklearn.neighbors import NearestNeighbors

    def on_sphere(rows: Host) -> Host:
        rows = np.column_stack([rows, np.full(len(rows), 2.0)])
        return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))

    # Equal rows are looked up once: a search among many ties is slow, and must not tell them apart.
    first, position, _ = equal_rows(new_Z)
    weights = 1 / np.arange(1, min(_NEIGHBOURS, len(Z)) + 1)
    search = NearestNeighbors(n_neighbors=len(weights)).fit(on_sphere(Z))
    found = []
    for span in row_blocks(len(first), 4096):
        near = search.kneighbors(on_sphere(new_Z[first[span]]), return_distance=False)
        entries = (
            np.tile(weights / weights.sum(), len(near)),
            near.ravel(),
            len(weights) * np.arange(len(near) + 1),
        )
        found.append(csr_array(entries, (len(near), len(Z))) @ T)
    return np.concatenate(found)[position]


def _quadratic(Z: Host, T: Host, new_Z: Host) -> Host:
    """Predict T by ridge regression on all products of two whitened columns of Z.

    The kernel is (u'v)^2, where u is a whitened row's direction, beside a constant and its length.
    Many rows are divided into parts, whose fits are averaged.
    """
    from scipy.linalg import cholesky, solve, solve_triangular

    # The floor keeps directions in which Z has only rounding from counting like the others.
    factor = cholesky(Z.T @ Z / len(Z) + 0.1 * np.eye(Z.shape[1]), lower=True)

    def prepared(rows: Host) -> Host:
        white = solve_triangular(factor, rows.T, lower=True).T
        squares = 1 + np.sum(white**2, axis=1, keepdims=True)
        length = np.log(squares / (1 + Z.shape[1]))
        return np.hstack([white / np.sqrt(squares), np.full_like(length, 0.2), 0.5 * length])

    U = prepared(Z)
    weights = np.empty(T.shape)
    for span in row_blocks(len(U), min(_LARGEST_SYSTEM, 200 + 2 * U.shape[1] ** 2)):
        K = U[span] @ U[span].T
        K *= K
        K[np.diag_indices(len(K))] += 0.3
        weights[span] = solve(K.T, T[span], overwrite_a=True, assume_a="pos") * (len(K) / len(U))
    first, position, _ = equal_rows(new_Z)
    V = prepared(new_Z[first])
    return np.column_stack([np.sum(V @ ((U.T * w) @ U) * V, axis=1) for w in weights.T])[position]


def _fit(model: Any, Z: Host, values: Host) -> None:
    """Fit a scikit-learn `model` without its expected warnings, and let Ctrl-C stop it."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the budget of steps is deliberate
        warnings.filterwarnings("ignore", "The number of unique classes")  # the user was asked
        # The network turns Ctrl-C into this warning, and would pass for trained.
        warnings.filterwarnings("error", "Training interrupted")
        try:
            model.fit(Z, values)
        except UserWarning as warning:
            if isinstance(warning.__context__, KeyboardInterrupt):
                raise warning.__context__ from None
            raise


def _model(
    family: str, classes: int | None, rows: int, stop_early: bool, seed: int, effort: float
) -> Any:
    """An unfitted scikit-learn model of this `family`, sized for so many `rows` and `classes`."""
    from sklearn import ensemble, linear_model, neural_network

    if family == "linear":
        if classes:
            return linear_model.LogisticRegression(max_iter=500)
        return linear_model.RidgeCV(np.geomspace(1e-3, 1e4, 8))
    if family == "boosted trees":
        trees = (
            ensemble.HistGradientBoostingClassifier
            if classes
            else ensemble.HistGradientBoostingRegressor
        )
        each_round = classes if classes and classes > 2 else 1  # a tree for each class
        rounds = int(np.clip(min(300 // each_round, rows // 4), 15, 100))
        return trees(
            max_iter=rounds,
            learning_rate=min(0.25, 10 / rounds),
            l2_regularization=1.0,  # or a rare class's leaves take huge steps
            max_leaf_nodes=int(np.clip(rows // 10, 6, 31)),
            max_bins=int(np.clip(rows // 10, 32, 255)),
            min_samples_leaf=int(np.clip(rows // 40, 2, 20)),
            early_stopping=stop_early,
            random_state=seed,
        )
    network = neural_network.MLPClassifier if classes else neural_network.MLPRegressor
    visits = 600_000 * effort  # rows, in all
    # Its own early stopping watches accuracy, which stays flat while a minority class is learnt.
    return network(
        hidden_layer_sizes=(64, 64),
        alpha=1e-3 if rows > 2000 else 0.1,
        batch_size=min(rows, max(64, min(512, rows // 30))),
        learning_rate_init=3e-3 if rows > 1000 else 5e-3,
        max_iter=int(np.clip(visits // rows, 15, 80)),
        random_state=seed,
    )
