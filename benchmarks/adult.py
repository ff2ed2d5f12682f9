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
    "RBF, linear adversary": {"adversary": "linear"},
    "RBF, nonlinear adversary": {"adversary": "nonlinear"},
    "RBF, any adversary": {"adversary": "any"},
    "linear, lam = 0": {"kernel": "linear", "lam": 0},
    "linear": {"kernel": "linear"},
    "linear, equalized odds": {"kernel": "linear", "criterion": "equalized_odds"},
    "linear, nonlinear adversary": {"kernel": "linear", "adversary": "nonlinear"},
    "linear, any adversary": {"kernel": "linear", "adversary": "any"},
}


def row_numbers(X: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    """For the training rows and for the test rows, numbers that only equal rows share."""
    return np.split(np.unique(np.vstack([X, X_test]), axis=0, return_inverse=True)[1], [len(X)])


def tree_aucs(Z: np.ndarray, Z_test: np.ndarray, train: tuple, test: tuple) -> list[str]:
    """For sex: on all the test rows, and on those that repeat no training row."""
    guess = HistGradientBoostingClassifier(random_state=0).fit(Z, train[2]).predict_proba(Z_test)
    known, numbers = row_numbers(train[0], test[0])
    new = ~np.isin(numbers, known)
    return [f"{roc_auc_score(test[2][rows], guess[rows, 1]):.3f}" for rows in (slice(None), new)]


def random_code(train: tuple, test: tuple) -> list[str]:
    """The control: a Z that says nothing, except that equal rows are equal."""
    numbers = row_numbers(train[0], test[0])
    code = np.random.default_rng(0).normal(size=(sum(map(len, numbers)), 1))
    aucs = tree_aucs(code[numbers[0]], code[numbers[1]], train, test)
    return ["a random number for each distinct row", *[""] * 4, *aucs, "", ""]


def score(name: str, settings: dict, train: tuple, test: tuple) -> tuple[list[str], np.ndarray]:
    """A row of the table, and Z for the test rows."""
    (X, y, s), (X_test, y_test, s_test) = train, test
    start = time.perf_counter()
    encoder = sa.fit(X, y, s, **settings)
    seconds = time.perf_counter() - start
    Z, Z_test = encoder.transform(X), encoder.transform(X_test)
    predicted = LogisticRegression().fit(Z, y).predict(Z_test)

    def gap(rows) -> str:
        first, second = (predicted[rows & (s_test == group)].mean() for group in (0, 1))
        return f"{abs(first - second):.3f}"

    return [
        name,
        encoder.backend,
        f"{seconds:.1f}",
        f"{(predicted == y_test).mean():.2%}",
        f"{encoder.evaluate(*test).leakage:.5f}",
        *tree_aucs(Z, Z_test, train, test),
        gap(y_test >= 0),
        f"{gap(y_test == 0)}, {gap(y_test == 1)}",
    ], Z_test


def plot(codes: dict, s: np.ndarray, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    sex = np.where(s == np.bincount(s).argmax(), "men", "women")
    panels = {
        "RBF, linear adversary": 'adversary="linear": equal means',
        "RBF (the defaults)": "The default: equal shapes",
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
    header = ["encoder", "backend", "seconds", "accuracy", "leakage", "tree AUC"]
    header += ["on unrepeated rows", "parity gap", "error-rate gaps"]
    print(markdown(header, [*rows, random_code(train, test)]))


if __name__ == "__main__":
    main()
