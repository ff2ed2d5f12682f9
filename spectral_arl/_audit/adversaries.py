"""The model families, from scikit-learn, which is imported only when an audit runs."""

import warnings
from typing import Any

import numpy as np

from spectral_arl_backends import Host

FAMILIES = ("linear", "boosted trees", "neural network")
_STOPPING_ROWS = 200  # below which a tenth of the rows is too few to stop early on


def predictions(
    family: str, Z: Host, values: Host, new_Z: Host, classes: int | None, seed: int
) -> Host:
    """Train on (Z, values). For `new_Z`, give a probability for each of `classes`, or numbers."""
    from sklearn.exceptions import ConvergenceWarning

    if classes and len(np.unique(values)) == 1:
        return np.tile(np.arange(classes) == values[0], (len(new_Z), 1)).astype(float)
    counts = np.unique(values, return_counts=True)[1] if classes else np.array([len(values)])
    stop = len(Z) >= max(_STOPPING_ROWS, 20 * len(counts)) and counts.min() >= 2
    model = _model(family, classes, len(Z), bool(stop), seed)
    mean, spread = (0, 1) if classes else (values.mean(), values.std() or 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the budget of steps is deliberate
        model.fit(Z, values if classes else (values - mean) / spread)
    if not classes:
        return np.asarray(model.predict(new_Z) * spread + mean)
    probabilities = np.zeros((len(new_Z), classes))
    probabilities[:, model.classes_] = model.predict_proba(new_Z)
    return probabilities


def _model(family: str, classes: int | None, rows: int, stop: bool, seed: int) -> Any:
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
        rounds = int(np.clip(1500 // classes, 20, 100)) if classes else 100  # a tree for each class
        return trees(
            max_iter=rounds,
            max_bins=int(np.clip(rows // 10, 32, 255)),
            min_samples_leaf=int(np.clip(rows // 40, 2, 20)),
            early_stopping=stop,
            random_state=seed,
        )
    network = neural_network.MLPClassifier if classes else neural_network.MLPRegressor
    # Its own early stopping watches accuracy, which stays flat while a minority class is learnt.
    return network(
        hidden_layer_sizes=(64, 64),
        alpha=1e-3 if rows > 2000 else 0.1,
        batch_size=min(rows, max(32, min(512, rows // 30))),
        learning_rate_init=3e-3,
        max_iter=int(np.clip(600_000 // rows, 15, 80)),
        random_state=seed,
    )
