"""What nonlinear probes find in erased embeddings, against what is kept of them.

The first 55% of the rows fit the eraser, the next 30% train the probes, and the rest score them.
"""

import time
import warnings
from itertools import product

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier

import spectral_arl as sa

from . import data, tables
from .report import command_line, markdown, write_csv

NOISES = (0, 0.4, 0.7, 0.8, 0.9, 1.1, 1.5, 2.0, 2.5)
NEIGHBOURS = 10
GOAL = 0.65  # the AUC at which the methods are compared
NEAR_GOAL = {"linear": (1.5, 1.75, 2.0), "nonlinear": (0.65, 0.78, 0.9)}  # noises around it


def protocol(rows: int) -> tuple[slice, slice, slice]:
    a, b = int(0.55 * rows), int(0.85 * rows)
    return slice(0, a), slice(a, b), slice(b, rows)


def mean_auc(s: np.ndarray, scores: np.ndarray) -> float:
    return float(np.mean([roc_auc_score(s == g, score) for g, score in enumerate(scores.T)]))


def kernel_auc(Z: np.ndarray, s: np.ndarray, train: slice, test: slice) -> float:
    T = np.eye(s.max() + 1)[s[train]]
    probe = KernelRidge(0.3, kernel="rbf", gamma=1 / Z[train].var(axis=0).sum())
    return mean_auc(s[test], probe.fit(Z[train], T - T.mean(axis=0)).predict(Z[test]))


def network_auc(Z: np.ndarray, s: np.ndarray, train: slice, test: slice) -> float:
    Z = ((Z - Z[train].mean(axis=0)) / Z[train].var(axis=0).mean() ** 0.5).astype("float32")
    probe = MLPClassifier((256,), random_state=0).fit(Z[train], s[train])
    return mean_auc(s[test], probe.predict_proba(Z[test]))


def variance_kept(X: np.ndarray, Z: np.ndarray, train: slice, test: slice) -> float:
    """The share that least squares recovers from Z, on rows that it was not fitted to."""
    errors = LinearRegression().fit(Z[train], X[train]).predict(Z[test]) - X[test]
    return float(1 - np.mean(errors**2) / X[test].var(axis=0).mean())


def neighbours_kept(X: np.ndarray, Z: np.ndarray, groups: np.ndarray) -> float:
    """The share of each row's nearest rows in its own group that still are its nearest."""
    shares = []
    for g in np.unique(groups):
        before, after = (
            NearestNeighbors(n_neighbors=NEIGHBOURS).fit(A[groups == g]).kneighbors()[1]
            for A in (X, Z)
        )
        shares += list((before[:, :, None] == after[:, None, :]).any(axis=2).mean(axis=1))
    return float(np.mean(shares))


def measure(X: np.ndarray, y: np.ndarray | None, s: np.ndarray, Z: np.ndarray) -> dict:
    _, train, test = protocol(len(X))
    task = None
    if y is not None:
        unit = Z / Z[train].var(axis=0).mean() ** 0.5
        task = (
            LogisticRegression(C=0.01, max_iter=1000)
            .fit(unit[train], y[train])
            .score(unit[test], y[test])
        )
    return {
        "kernel AUC": kernel_auc(Z, s, train, test),
        "network AUC": network_auc(Z, s, train, test),
        "variance kept": variance_kept(X, Z, train, test),
        "neighbours kept": neighbours_kept(X[test], Z[test], 0 * s[test]),
        "the same within groups": neighbours_kept(X[test], Z[test], s[test]),
        "task accuracy": task,
    }


def curves(name: str, X: np.ndarray, y: np.ndarray | None, s: np.ndarray, noises: tuple) -> list:
    fit, rows = protocol(len(X))[0], []
    blank = {"own AUC": None, "seconds": None}
    rows.append({"data": name, "eraser": "none", "noise": 0} | measure(X, y, s, X) | blank)
    for adversary in ("linear", "nonlinear"):
        for noise in noises:
            start = time.perf_counter()
            eraser = sa.erase(X[fit], s[fit], adversary=adversary, noise=noise)
            own = {"own AUC": eraser.held_out_auc, "seconds": time.perf_counter() - start}
            row = {"data": name, "eraser": adversary, "noise": noise}
            rows.append(row | measure(X, y, s, eraser.transform(X)) | own)
            if worst(rows[-1]) < GOAL - 0.04:
                break
    return rows


def worst(row: dict) -> float:
    return max(row["kernel AUC"], row["network AUC"])


def at_goal(X: np.ndarray, s: np.ndarray, adversary: str, noises: tuple, seed: int) -> list[float]:
    """The noise at which the better probe has the AUC `GOAL`, and the variance kept there."""
    (fit, train, test), found = protocol(len(X)), []
    for noise in reversed(noises):
        Z = sa.erase(X[fit], s[fit], adversary=adversary, noise=noise, seed=seed).transform(X)
        auc = max(probe(Z, s, train, test) for probe in (kernel_auc, network_auc))
        found.append([auc, noise, variance_kept(X, Z, train, test)])
    aucs, *others = np.transpose(found)
    return [float(np.interp(GOAL, aucs, values, np.nan, np.nan)) for values in others]


def draw(rows: list[dict], path) -> None:
    from matplotlib.figure import Figure

    keys = ("variance kept", "neighbours kept", "the same within groups", "task accuracy")
    figure = Figure((11, 2.9), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharey=True), keys, strict=True):
        for j, name in enumerate(dict.fromkeys(row["data"] for row in rows)):
            for eraser, style in (("linear", "--x"), ("nonlinear", "-o")):
                own = [r for r in rows if (r["data"], r["eraser"]) == (name, eraser) and r[key]]
                x, auc = [r[key] for r in own], list(map(worst, own))
                axes.plot(x, auc, style, color=f"C{j}", markersize=4, label=f"{name}, {eraser}")
        axes.set(xlabel=key, ylim=(0.5, 1))
    figure.axes[0].set_ylabel("the better probe's AUC for S")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100)


def threshold_on_adult() -> None:
    """One column as the score for sex, before and after a linear eraser, on the test rows."""
    (X, _, s), (X_test, _, s_test) = tables.adult(0)
    eraser = sa.erase(X, s)
    erased = eraser.transform(X_test)[:, eraser.feature_names.index("loss")]
    before, after = (roc_auc_score(s_test == "Female", score) for score in (X_test["loss"], erased))
    print(f"Adult, capital-loss as a score for sex: AUC {before:.3f}, and erased {after:.3f}")


def main() -> None:
    args = command_line(__doc__, "a few generated rows").parse_args()
    warnings.filterwarnings("ignore", "A nonlinear probe|Stochastic Optimizer")
    if args.quick:
        X, y, s = data.gaussian(600, 12, "float64")
        sets = {"generated": (X, y, s.astype(int))}
    else:
        sets = {name: data.embeddings(name) for name in ("words", "reviews")}
    noises = NOISES[:2] if args.quick else NOISES
    rows = [row for name, arrays in sets.items() for row in curves(name, *arrays, noises)]
    write_csv(args.out / "erasure.csv", rows)
    draw(rows, args.out / "erasure.png")
    cells = [
        [f"{v:.3g}" if isinstance(v, float) else "" if v is None else v for v in r.values()]
        for r in rows
    ]
    print(markdown(list(rows[0]), cells))
    table = []
    for (name, (X, _, s)), (adversary, near) in product(sets.items(), NEAR_GOAL.items()):
        found = np.array([at_goal(X, s, adversary, near, k) for k in range(1 if args.quick else 5)])
        spans = [f"{v.mean():.3f} ({v.min():.3f} to {v.max():.3f})" for v in found.T]
        table.append([name, adversary, *spans])
    print(markdown(["data", "eraser", f"noise for AUC {GOAL}", "variance kept"], table))
    if not args.quick:
        threshold_on_adult()


if __name__ == "__main__":
    main()
