"""What the shortest call keeps of Y and shows of S on fresh rows, and how long it takes.

Accuracy is that of a logistic regression on Z. The AUC is the better of boosted trees' and nearest
neighbours'. All three train on half of the test rows, shuffled, and are scored on the rest.
"""

import re
import time
import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import spectral_arl as sa

from . import data
from .report import command_line, markdown

FITS = {
    "lam=0": {"lam": 0},
    "linear": {"adversary": "linear"},
    "default": {},
    "nonlinear": {"adversary": "nonlinear"},
}


def shuffled(parts, count: int, seed: int) -> list[list[np.ndarray]]:
    """`count` random rows to fit, and the rest to test."""
    order = np.random.default_rng(seed).permutation(len(parts[0]))
    return [[part[at] for part in parts] for at in (order[:count], order[count:])]


def speakers(seed: int):
    stored = data.load("speakers")
    X = stored["X"].astype(float)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return shuffled((X, stored["y"], stored["s"]), 1650, seed)


def fashion(count: int, seed: int):
    train, test = data.fashion()
    return shuffled(train, count, seed)[0], test


def yale(seed: int):
    return [(X / 255, sa.Classes(y), s) for X, y, s in data.splits("yaleb")]


SETS = {
    "Adult": lambda seed: data.splits("adult"),
    "mixture": lambda seed: data.splits("gaussians"),
    "speakers": speakers,
    "Fashion-MNIST, 15,000": lambda seed: fashion(15_000, seed),
    "Yale B": yale,
    "reviews": lambda seed: shuffled(data.embeddings("reviews"), 6000, seed),
    "Fashion-MNIST, 60,000": lambda seed: data.fashion(),
}
GENERATED = {"generated": lambda seed: shuffled(data.gaussian(2400, 5, "float64"), 1200, seed)}


def probed(Z: np.ndarray, y: np.ndarray, s: np.ndarray, seed: int) -> tuple[float, float]:
    """The accuracy for Y, and the better AUC for S, which for several groups is their mean."""
    Z, new, y, new_y, s, new_s = train_test_split(Z, y, s, test_size=0.5, random_state=seed)
    accuracy = LogisticRegression(max_iter=1000).fit(Z, y).score(new, new_y)
    aucs = []
    for model in (HistGradientBoostingClassifier(random_state=seed), KNeighborsClassifier(25)):
        p = model.fit(Z, s).predict_proba(new)
        aucs.append(
            np.mean([roc_auc_score(new_s == c, p[:, j]) for j, c in enumerate(model.classes_)])
        )
    return float(accuracy), float(max(aucs))


def measure(rows, settings: dict, seed: int) -> dict:
    train, (X, y, s) = rows
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start = time.perf_counter()
        encoder = sa.fit(*train, seed=seed, progress=False, **settings)
        seconds = time.perf_counter() - start
    accuracy, auc = probed(encoder.transform(X), getattr(y, "values", y), s, seed)
    return {
        "accuracy": accuracy,
        "auc": auc,
        "own": encoder.held_out_auc or np.nan,
        "seconds": seconds,
        "ran": f"{encoder.adversary}, {encoder.n_components} columns",
        "warned": any("not safe" in str(w.message) for w in caught),
    }


def summary(runs: list[dict]) -> list[str]:
    accuracy, auc, own, seconds = (
        np.array([run[key] for run in runs]) for key in ("accuracy", "auc", "own", "seconds")
    )
    figures = accuracy.mean(), accuracy.min(), auc.mean(), auc.max(), own.mean(), np.median(seconds)
    ran = " or ".join(sorted({run["ran"] for run in runs}))
    return [*(f"{value:.3f}" for value in figures), str(sum(run["warned"] for run in runs)), ran]


def main() -> None:
    parser = command_line(__doc__, "one small generated table")
    parser.add_argument("--only", default="", help="a regular expression for the data's names")
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    parser.add_argument("--seeds", type=int, default=4)
    args, lines = parser.parse_args(), []
    sa.fit(*data.gaussian(1000, 3, "float64"), adversary="nonlinear")  # imports are not a fit's
    for name, rows_for in (GENERATED if args.quick else SETS).items():
        if re.search(args.only, name):
            rows = [rows_for(seed) for seed in range(1 if args.quick else args.seeds)]
            for fit in args.fits:
                runs = [measure(own, FITS[fit], seed) for seed, own in enumerate(rows)]
                lines.append([name, fit, *summary(runs)])
    header = ["data", "fit", "accuracy", "lowest", "AUC", "highest", "the fit's own AUC", "seconds"]
    table = markdown([*header, "warned", "what ran"], lines)
    (args.out / "hiding.md").write_text(table + "\n")
    print(table)


if __name__ == "__main__":
    main()
