"""Fit all of Adult on the Nystrom path, with tuned defaults, and score it on the test rows."""

import argparse
import time
import warnings

from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import spectral_arl as sa

from . import data
from .report import markdown

MODES = {
    "RBF, lam = 0": {"lam": 0},
    "RBF, nonlinear adversary": {"adversary": "nonlinear"},
    "linear, lam = 0": {"kernel": "linear", "lam": 0},
    "linear": {"kernel": "linear"},
    "linear, equalized odds": {"kernel": "linear", "criterion": "equalized_odds"},
    "linear, nonlinear adversary": {"kernel": "linear", "adversary": "nonlinear"},
}


def score(name: str, settings: dict, train: tuple, test: tuple) -> list[str]:
    (X, y, s), (X_test, y_test, s_test) = train, test
    start = time.perf_counter()
    encoder = sa.fit(X, y, s, **settings)
    seconds = time.perf_counter() - start
    Z, Z_test = encoder.transform(X), encoder.transform(X_test)
    predicted = LogisticRegression().fit(Z, y).predict(Z_test)
    guess = HistGradientBoostingClassifier(random_state=0).fit(Z, s).predict_proba(Z_test)[:, 1]

    def gap(rows) -> str:
        first, second = (predicted[rows & (s_test == group)].mean() for group in (0, 1))
        return f"{abs(first - second):.3f}"

    return [
        name,
        encoder.backend,
        f"{seconds:.1f}",
        f"{(predicted == y_test).mean():.2%}",
        f"{encoder.evaluate(*test).leakage:.5f}",
        f"{roc_auc_score(s_test, guess):.3f}",
        gap(y_test >= 0),
        f"{gap(y_test == 0)}, {gap(y_test == 1)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["numpy", "jax"])
    parser.add_argument("--modes", action="store_true", help="also fit the other modes, on NumPy")
    args = parser.parse_args()
    warnings.simplefilter("error", sa.BackendFallbackWarning)
    train, test = data.splits("adult")
    runs = [("RBF (the defaults)", {"backend": backend}) for backend in args.backends]
    rows = [score(*run, train, test) for run in runs + list(MODES.items()) * args.modes]
    header = ["encoder", "backend", "seconds", "accuracy", "leakage", "tree AUC", "parity gap"]
    print(markdown([*header, "error-rate gaps"], rows))


if __name__ == "__main__":
    main()
