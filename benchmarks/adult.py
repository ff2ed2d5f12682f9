"""Fit all of Adult on the Nystrom path, with tuned defaults, and score it on the test rows."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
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


def score(name: str, settings: dict, train: tuple, test: tuple) -> tuple[list[str], np.ndarray]:
    """A row of the table, and Z for the test rows."""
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
    ], Z_test


def plot(codes: dict, s: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    sex = np.where(s == np.bincount(s).argmax(), "men", "women")
    panels = {
        "RBF (the defaults)": "The closed form: equal means",
        "RBF, nonlinear adversary": 'adversary="nonlinear": equal shapes',
    }
    for ax, (name, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        sa.plot.groups(codes[name], sex, before=codes["RBF, lam = 0"], ax=ax).set_title(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["numpy", "jax"])
    parser.add_argument("--modes", action="store_true", help="also fit the other modes, on NumPy")
    parser.add_argument("--out", type=Path, default=Path("reports"), help="for their plot")
    args = parser.parse_args()
    warnings.simplefilter("error", sa.BackendFallbackWarning)
    train, test = data.splits("adult")
    runs = [("RBF (the defaults)", {"backend": backend}) for backend in args.backends]
    rows, codes = zip(
        *(score(*run, train, test) for run in runs + list(MODES.items()) * args.modes), strict=True
    )
    if args.modes:
        named = {row[0]: Z for row, Z in zip(rows, codes, strict=True)}
        plot(named, test[2], args.out / "groups.png")
    header = ["encoder", "backend", "seconds", "accuracy", "leakage", "tree AUC", "parity gap"]
    print(markdown([*header, "error-rate gaps"], rows))


if __name__ == "__main__":
    main()
