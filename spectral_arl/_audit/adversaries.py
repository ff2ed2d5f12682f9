"""The model families, from scikit-learn, which is imported only when an audit runs."""

import warnings
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .variables import Variable

FAMILIES = ("linear", "boosted trees", "neural network")
_STOPPING_ROWS = 200  # below which a tenth of the rows is too few to stop early on


def predictions(family: str, Z: Host, variable: Variable, new_Z: Host, seed: int) -> Host:
    """Train on Z and `variable`. For `new_Z`, give a probability for each class, or numbers."""
    values, classes = variable.values, variable.count
    if classes and len(np.unique(values)) == 1:
        return np.tile(np.arange(classes) == values[0], (len(new_Z), 1)).astype(float)
    if classes:
        # A class of one row cannot be divided for early stopping, so that row is given twice.
        single = np.bincount(values)[values] == 1
        Z, values = np.concatenate([Z, Z[single]]), np.concatenate([values, values[single]])
    if family == "neural network":
        Z, new_Z = Z.astype("float32"), new_Z.astype("float32")
    counts = np.unique(values, return_counts=True)[1] if classes else np.array([len(values)])
    stop = len(Z) >= max(_STOPPING_ROWS, 20 * len(counts))
    model = _model(family, variable, len(Z), stop, seed)
    mean, spread = (0, 1) if classes else (values.mean(), values.std() or 1)
    _fit(model, Z, values if classes else ((values - mean) / spread).astype(Z.dtype))
    if not classes:
        return np.asarray(model.predict(new_Z).astype(float) * spread + mean)
    probabilities = np.zeros((len(new_Z), classes))
    probabilities[:, model.classes_] = model.predict_proba(new_Z)
    return probabilities


def _fit(model: Any, Z: Host, values: Host) -> None:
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


def _model(family: str, variable: Variable, rows: int, stop: bool, seed: int) -> Any:
    from sklearn import ensemble, linear_model, neural_network

    classes = variable.count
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
            early_stopping=stop,
            random_state=seed,
        )
    network = neural_network.MLPClassifier if classes else neural_network.MLPRegressor
    # Rows to visit in all. Other readings and combinations can be many, so each gets half.
    visits = 300_000 if variable.sources else 600_000
    # Its own early stopping watches accuracy, which stays flat while a minority class is learnt.
    return network(
        hidden_layer_sizes=(64, 64),
        alpha=1e-3 if rows > 2000 else 0.1,
        batch_size=min(rows, max(64, min(512, rows // 30))),
        learning_rate_init=3e-3 if rows > 1000 else 5e-3,
        max_iter=int(np.clip(visits // rows, 15, 80)),
        random_state=seed,
    )
