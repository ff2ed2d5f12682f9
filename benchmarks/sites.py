"""Removing a site and keeping the task, beside ComBat and Harmony; new sites; memory; speed.

The first 60% of the rows fit, and the rest are scored. ComBat is told the site of each new row, and
Harmony runs on all rows with their sites. Our erasers see neither the site nor the class of a new
row, and "clusters" sees no class at all.
"""

import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from combatlearn import ComBat
from harmonypy import run_harmony
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import spectral_arl as sa

from . import data
from .report import command_line, markdown, write_csv

ADVERSARIES = ("linear", "nonlinear")
ADAPTING_ROWS = 100


def generated(rows: int, columns: int, sites: int, classes: int) -> tuple[np.ndarray, ...]:
    """Float32 Gaussian rows about a class's mean plus a site's. Each site favours one class."""
    rng = np.random.default_rng(0)
    s = rng.integers(sites, size=rows)
    y = np.where(rng.random(rows) < 0.3, s % classes, rng.integers(classes, size=rows))
    X = rng.standard_normal((rows, columns), "float32")
    for codes, count in ((y, classes), (s, sites)):
        X += (4 / columns**0.5 * rng.standard_normal((count, columns), "float32"))[codes]
    return X, y, s


def tissue(rows: int, batches: int, lacking: int) -> tuple[np.ndarray, ...]:
    """Rows like 30 principal components of cells, of ten unequal types in four lineages.

    Each batch lacks some types, and has an offset of its own for each of the others.
    """
    rng, types, columns = np.random.default_rng(0), 10, 30
    decay = (1 + np.arange(columns) / 3) ** -0.5

    def vectors(*shape: int) -> np.ndarray:
        return rng.normal(size=(*shape, columns)) * decay

    shares = (0.7 ** np.arange(types) + 0.02) * rng.gamma(4, size=(batches, types))
    for own in shares:
        own[rng.choice(types, lacking, replace=False)] = 0
    s = rng.integers(batches, size=rows)
    edges = shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True)
    y = np.sum(rng.random((rows, 1)) > edges[s], axis=1)
    means = 3 * vectors(4)[np.arange(types) % 4] + 1.3 * vectors(types)
    offsets = 2 * vectors(batches) + 0.8 * vectors(types, batches)
    within = rng.normal(size=(rows, columns)) + 0.7 * rng.normal(size=(rows, 1)) * vectors(types)[y]
    return means[y] + offsets[y, s] + within, y, s


def labelled(name: str) -> tuple[np.ndarray, ...]:
    found = data.load(name)
    return found["X"].astype(float), found["y"].astype(int), found["s"].astype(int)


def harmony(X: np.ndarray, s: np.ndarray) -> np.ndarray:
    return run_harmony(X, {"site": s.astype(str)}, "site", verbose=False).Z_corr


def combat(X: np.ndarray, s: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Without the class as a covariate, as new rows would then need theirs."""
    frame = pd.DataFrame(X)
    return np.asarray(ComBat(pd.Series(s)).fit(frame.iloc[fit]).transform(frame))


def corrections(X, y, s, fit: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    yield "nothing", X
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The eraser has merged clusters")
        plain = sa.erase(X[fit], s[fit])
    yield "erase(X, S)", plain.transform(X)
    yield "ComBat", combat(X, s, fit)
    yield "Harmony", harmony(X, s)
    yield "clusters", sa.erase(X[fit], s[fit], given="clusters").transform(X)
    for adversary in ADVERSARIES:
        yield adversary, sa.erase(X[fit], s[fit], given=y[fit], adversary=adversary).transform(X)


def classifier(Z: np.ndarray, y: np.ndarray):
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)).fit(Z, y)


def from_other_sites(Z: np.ndarray, s: np.ndarray) -> float:
    """The share of each row's 15 nearest neighbours, by cosine, that are of another site."""
    search = NearestNeighbors(n_neighbors=15, metric="cosine").fit(Z - Z.mean(axis=0))
    return float(np.mean(s[search.kneighbors()[1]] != s[:, None]))


def compare(name: str, X, y, s, keep=None) -> Iterator[dict]:
    """`keep` chooses among the fitting rows. The last figure is the audit's, on the scored rows."""
    fit, test = np.split(np.arange(len(X)), [int(0.6 * len(X))])
    fit = fit if keep is None else fit[keep[fit]]
    for method, Z in corrections(X, y, s, fit):
        (found,) = sa.audit(Z[test], y[test], sa.Classes(s[test])).robustness
        yield {
            "data": name,
            "method": method,
            "accuracy": classifier(Z[fit], y[fit]).score(Z[test], y[test]),
            "robustness index": found.index,
            "neighbours from other sites": from_other_sites(Z[test], s[test]),
            "highest AUC for S in a class": max(c.auc.value for c in found.within_classes),
        }


def new_sites(X, y, s, subsets: int) -> Iterator[dict]:
    """Each site is left out in turn, and adapted on its own fitting rows of some classes.

    For each number of classes short of all, so many random `subsets` are drawn at each site. A
    subset is scored on all the site's rows that were not adapted on, so that one row is no cliff.
    """
    rng = np.random.default_rng(7)
    is_fit, classes = np.arange(len(X)) < int(0.6 * len(X)), y.max() + 1
    counts = [count for count in (9, 8, 5, 3, 1) if count < classes]
    found: dict[tuple[str, int], list[dict]] = {}
    for site in range(s.max() + 1):
        fit = is_fit & (s != site)
        raw = classifier(X[fit], y[fit])
        chosen = [rng.permutation(classes)[:count] for count in counts for _ in range(subsets)]
        for name in (*ADVERSARIES, "clusters"):
            given = "clusters" if name == "clusters" else y[fit]
            adversary = "linear" if name == "linear" else "nonlinear"
            eraser = sa.erase(X[fit], s[fit], given=given, adversary=adversary)
            model = classifier(eraser.transform(X[fit]), y[fit])
            for there in (np.arange(classes), *chosen):
                own = (s == site) & np.isin(y, there)
                rows = np.flatnonzero(own & is_fit)[:ADAPTING_ROWS]
                test = own & ~is_fit
                if len(there) < classes:
                    test = np.setdiff1d(np.flatnonzero(own), rows)
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    adapted = eraser.adapt(X[rows])
                found.setdefault((name, len(there)), []).append(
                    {
                        "no removal": raw.score(X[test], y[test]),
                        "not adapted": model.score(eraser.transform(X[test]), y[test]),
                        "adapted": model.score(adapted.transform(X[test]), y[test]),
                        "held back": any("cannot tell" in str(w.message) for w in caught),
                    }
                )
    for (name, count), trials in found.items():
        table = pd.DataFrame(trials)
        change = table["adapted"] - table["not adapted"]
        worst = {"worst change": change.min(), "over 3 points lost": int(np.sum(change < -0.03))}
        sizes = {"eraser": name, "classes there": count, "trials": len(table)}
        yield sizes | table.mean().to_dict() | worst


def growth(rows: int, site_counts: tuple[int, ...]) -> Iterator[dict]:
    """The peak of NumPy's allocations in a nonlinear fit with 50 classes and 64 columns."""
    for sites in site_counts:
        X, y, s = generated(rows, 64, sites, 50)
        tracemalloc.start()
        sa.erase(X, sa.Classes(s), given=sa.Classes(y), adversary="nonlinear")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {"rows": rows, "pairs": 50 * sites, "peak MB": round(peak / 1e6)}


def least_seconds(jobs: dict[str, Callable], repeats: int) -> dict[str, float]:
    """The jobs take turns, so that a slow spell of the machine touches them all."""
    found = dict.fromkeys(jobs, np.inf)
    for name in list(jobs) * repeats:
        start = time.perf_counter()
        jobs[name]()
        found[name] = min(found[name], time.perf_counter() - start)
    return found


def speed(scale: float, repeats: int) -> Iterator[dict]:
    def fit(X, y, s, adversary: str) -> sa.Eraser:
        if adversary == "clusters":
            return sa.erase(X, s, given="clusters")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Projecting out the sites' offsets brings classes")
            return sa.erase(X, s, given=y, adversary=adversary)

    def fit_and_transform(X, y, s, adversary: str) -> np.ndarray:
        return fit(X, y, s, adversary).transform(X)

    for rows, columns, label, peer, ours, names in (
        (200_000, 768, "erase(X, S)", sa.erase, fit, ADVERSARIES),
        (100_000, 50, "Harmony", harmony, fit_and_transform, (*ADVERSARIES, "clusters")),
    ):
        X, y, s = generated(int(scale * rows), columns, 20, 10)
        jobs = {name: partial(ours, X, y, s, name) for name in names}
        times = least_seconds({label: partial(peer, X, s)} | jobs, repeats)
        job = f"{ours.__name__.replace('_', ' ')}, {len(X):,} x {columns}"
        for name, seconds in times.items():
            ratio = seconds / times[label]
            yield {"job": job, "method": name, "seconds": seconds, "over the first": ratio}


def main() -> None:
    parser = command_line(__doc__, "a few generated rows")
    parser.add_argument("--only", choices=["removal", "new-sites", "growth", "speed"])
    args = parser.parse_args()

    def removal() -> Iterator[dict]:
        if args.quick:
            yield from compare("generated", *generated(600, 12, 2, 2))
            return
        yield from compare("cells", *labelled("cells"))
        X, y, s = labelled("speakers")
        yield from compare("speakers", X, y, s)
        yield from compare("speakers, skewed", X, y, s, (np.arange(len(X)) % 4 == 0) | (s == y % 6))
        yield from compare("tissue", *tissue(5000, 6, 2))

    parts = {
        "removal": removal,
        "new-sites": lambda: new_sites(
            *(generated(1200, 12, 3, 4) if args.quick else labelled("speakers")),
            subsets=1 if args.quick else 5,
        ),
        "growth": lambda: growth(2000, (5,)) if args.quick else growth(50_000, (50, 100, 200)),
        "speed": lambda: speed(0.02, 1) if args.quick else speed(1, 3),
    }
    for name in [args.only] if args.only else parts:
        rows = list(parts[name]())
        write_csv(args.out / f"sites-{name}.csv", rows)
        cells = [[f"{v:.3f}" if isinstance(v, float) else v for v in r.values()] for r in rows]
        print(markdown(list(rows[0]), cells), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
