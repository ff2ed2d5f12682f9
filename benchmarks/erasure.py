"""What the audit's probes find in erased embeddings, against what is kept of them.

Of the shuffled rows, 55% fit the eraser, 30% train the probes, and the rest score them.
"""

import time
import warnings
from itertools import product

import numpy as np
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import spectral_arl as sa
from spectral_arl._probes.families import FAMILIES, predictions
from spectral_arl._probes.features import prepare

from . import data, tables
from .report import command_line, markdown, write_csv

ERASERS = [(None, 0), ("linear", 0), ("linear", 0.8), ("linear", 1.6)]
ERASERS += [("nonlinear", noise) for noise in (0, 0.8, 1.6)]
NEIGHBOURS = 10


def protocol(rows: int) -> tuple[slice, slice, slice]:
    a, b = int(0.55 * rows), int(0.85 * rows)
    return slice(0, a), slice(a, b), slice(b, rows)


def mean_auc(s: np.ndarray, scores: np.ndarray) -> float:
    return float(np.mean([roc_auc_score(s == g, score) for g, score in enumerate(scores.T)]))


def probe_aucs(Z: np.ndarray, s: np.ndarray, seed: int) -> dict[str, float]:
    _, train, test = protocol(len(Z))
    inputs, found = prepare(Z, np.arange(len(Z))[train], "float64"), {}
    for family in FAMILIES:
        rows = inputs.seen_by(family)
        scores = predictions(family, rows[train], s[train], s.max() + 1, rows[test], seed)
        found[family] = mean_auc(s[test], scores)
    return found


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
    task = np.nan
    if y is not None:
        unit = Z / Z[train].var(axis=0).mean() ** 0.5
        task = (
            LogisticRegression(C=0.01, max_iter=1000)
            .fit(unit[train], y[train])
            .score(unit[test], y[test])
        )
    return {
        "variance kept": variance_kept(X, Z, train, test),
        "neighbours kept": neighbours_kept(X[test], Z[test], 0 * s[test]),
        "the same within groups": neighbours_kept(X[test], Z[test], s[test]),
        "task accuracy": task,
    }


def trial(X, y, s, adversary: str | None, noise: float, seed: int) -> dict:
    order = np.random.default_rng(seed).permutation(len(X))
    X, y, s, fit = (
        X[order],
        None if y is None else y[order],
        s[order].astype(int),
        protocol(len(X))[0],
    )
    start, Z, stated = time.perf_counter(), X, np.nan
    if adversary:
        eraser = sa.erase(X[fit], s[fit], adversary=adversary, noise=noise, seed=seed)
        Z, stated = eraser.transform(X), eraser.held_out_auc or np.nan
    own = {"held_out_auc": stated, "seconds": time.perf_counter() - start}
    aucs = probe_aucs(Z, s, seed)
    return aucs | {"best AUC": max(aucs.values())} | measure(X, y, s, Z) | own


def summary(trials: list[dict]) -> dict:
    """Over the seeds: each probe's highest AUC, and the mean of all else."""
    worst = (*FAMILIES, "best AUC")
    return {
        k: float((np.max if k in worst else np.mean)([t[k] for t in trials])) for k in trials[0]
    }


def draw(rows: list[dict], path) -> None:
    from matplotlib.figure import Figure

    keys = ("variance kept", "neighbours kept", "the same within groups", "task accuracy")
    figure = Figure((11, 2.9), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharey=True), keys, strict=True):
        for j, name in enumerate(dict.fromkeys(row["data"] for row in rows)):
            for eraser, style in (("linear", "--x"), ("nonlinear", "-o")):
                own = [r for r in rows if (r["data"], r["eraser"]) == (name, eraser)]
                x, auc = ([r[k] for r in own] for k in (key, "best AUC"))
                axes.plot(x, auc, style, color=f"C{j}", markersize=4, label=f"{name}, {eraser}")
        axes.set(xlabel=key, ylim=(0.5, 1))
    figure.axes[0].set_ylabel("the best probe's AUC for S")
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
    parser = command_line(__doc__, "a few generated rows")
    parser.add_argument("--seeds", type=int, default=3)
    args, rows = parser.parse_args(), []
    warnings.filterwarnings("ignore", "A nonlinear probe")
    if args.quick:
        sets, seeds = {"generated": data.gaussian(600, 12, "float64")}, 1
    else:
        sets, seeds = {name: data.embeddings(name) for name in ("words", "reviews")}, args.seeds
    for (name, arrays), (adversary, noise) in product(sets.items(), ERASERS):
        found = summary(
            [trial(*arrays, adversary, noise, k) for k in range(seeds if adversary else 1)]
        )
        rows.append({"data": name, "eraser": adversary or "none", "noise": noise} | found)
    write_csv(args.out / "erasure.csv", rows)
    draw(rows, args.out / "erasure.png")
    cells = [
        [f"{v:.3f}".replace("nan", "") if isinstance(v, float) else v for v in r.values()]
        for r in rows
    ]
    print(markdown(list(rows[0]), cells))
    if not args.quick:
        threshold_on_adult()


if __name__ == "__main__":
    main()
