"""Certified bands on raw Adult and on the census, from boosted trees and from our own kernel."""

import time
import warnings

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import spectral_arl as sa

from . import data
from .report import command_line, markdown

LARGE = 1000  # test rows, in a group whose distance is measured
HIDDEN = {
    "sex": lambda t: {"sex": t.sex},
    "sex, race in three classes, age from 40": lambda t: {
        "sex": t.sex,
        "race": t.race.where(t.race.isin(["White", "Black"]), "Other"),
        "age": t.age >= 40,
    },
    "sex, five races, age as a number": lambda t: {
        "sex": t.sex,
        "race": t.race,
        "age": sa.Numeric(t.age),
    },
}
SEX, THREE, FINE = HIDDEN
TREES, KERNEL, PEER = "boosted trees", '`kernel="table"`', "`ThresholdOptimizer`"
CASES = [
    (TREES, SEX, {"levels": 10}),
    (TREES, THREE, {"levels": 10}),
    (KERNEL, THREE, {"levels": 10}),
    (KERNEL, THREE, {"levels": 20}),
    (KERNEL, FINE, {}),
    (TREES, SEX, {"levels": 2, "holdout": 0.4}),
    (PEER, SEX, {}),
    (PEER, THREE, {}),
]


def generated() -> list[pd.DataFrame]:
    X, y, s = data.gaussian(1500, 5, "float64")
    race, age = (
        np.array(["White", "Black", "Other"])[np.digitize(X[:, 0], [0, 1])],
        40 + 9 * X[:, 1],
    )
    table = pd.DataFrame(X).add_prefix("x").assign(income=y, sex=s, race=race, age=age)
    return [table[:1000], table[1000:]]


def distance(bands: np.ndarray, S: dict) -> float:
    """The largest total variation between two large groups of one attribute."""
    found = [0.0]
    for values in S.values():
        groups = pd.qcut(values.values, 4) if isinstance(values, sa.Numeric) else values
        counts = pd.crosstab(groups.to_numpy(), bands)
        shares = counts[counts.sum(axis=1) >= LARGE].apply(lambda r: r / r.sum(), axis=1).to_numpy()
        found.append(np.abs(shares[:, None] - shares).sum(axis=2).max(initial=0) / 2)
    return max(found)


def thresholds(trees, train: tuple, test: tuple, seed: int) -> np.ndarray:
    """Trees on three quarters of the rows, and each group's thresholds on the rest. It needs S."""
    (X, y, S), (new, _, new_S) = train, test
    S, new_S = pd.DataFrame(S).astype(str), pd.DataFrame(new_S).astype(str)
    held = np.random.default_rng(seed).random(len(y)) < 0.25
    model = ThresholdOptimizer(estimator=trees.fit(X[~held], y[~held]), prefit=True)
    model.fit(X[held], y[held].astype(int), sensitive_features=S[held])
    return model.predict(new, sensitive_features=new_S, random_state=seed)


def scores(tables: list, source: str, hidden: str, settings: dict, seed: int) -> list[float]:
    """The bands, AUC, accuracy, distance, certificate and seconds."""
    train, test = (
        (t.drop(columns=["income", "sex", "race", "age"]), t.income, HIDDEN[hidden](t))
        for t in tables
    )
    (X, y, S), adversary, start = test, sa.Certified(**settings), time.perf_counter()
    trees, bound = HistGradientBoostingClassifier(random_state=seed), np.nan
    if source == PEER:
        ranked = decided = thresholds(trees, train, test, seed)
    else:
        if source == TREES:
            model = sa.sklearn.CertifiedClassifier(trees, adversary=adversary, random_state=seed)
            bound = model.fit(*train).certificate_.advantage
        else:
            model = sa.fit(*train, kernel="table", adversary=adversary, seed=seed)
            bound = model.certificate.advantage
        ranked, decided = model.predict_proba(X)[:, 1], model.predict(X)
    found = roc_auc_score(y, ranked), 100 * np.mean(decided == y), distance(ranked, S)
    return [len(np.unique(ranked)), *found, bound, time.perf_counter() - start]


def by_oxonfair(trees, X: pd.DataFrame, y: np.ndarray, sex: np.ndarray, seed: int):
    """Models of Y and S on three quarters of the rows, and OxonFair's thresholds on the rest."""
    from oxonfair import FairPredictor, group_metrics

    held = np.random.default_rng(seed).random(len(y)) < 0.25
    of_y, of_s = (clone(trees).fit(X[~held], labels[~held]) for labels in (y, sex))
    rows = {"data": X[held], "target": y[held], "groups": sex[held]}
    model = FairPredictor(of_y, rows, inferred_groups=of_s)
    model.fit(group_metrics.accuracy, group_metrics.demographic_parity, 0.005)
    return lambda new: np.asarray(model.predict({"data": new})), np.nan


def by_our_bands(trees, X: pd.DataFrame, y: np.ndarray, sex: np.ndarray, seed: int):
    two = sa.Certified(levels=2)
    model = sa.sklearn.CertifiedClassifier(trees, adversary=two, random_state=seed).fit(X, y, sex)
    return model.predict, model.certificate_.advantage


def unprotected(trees, X: pd.DataFrame, y: np.ndarray, sex: np.ndarray, seed: int):
    return clone(trees).fit(X, y).predict, np.nan


def census_scores(quick: bool, seeds: int) -> None:
    """Decisions that hide sex, over LightGBM. No model is given anyone's sex for new rows."""
    from lightgbm import LGBMClassifier

    if quick:
        table = pd.concat(generated()).rename(columns={"income": "PINCP", "sex": "SEX"})
        table = table.drop(columns="race")
    else:
        table = pd.concat(data.census()).astype(dict.fromkeys(data.CENSUS_CODES, "category"))
    X, y, sex = table.drop(columns=["PINCP", "SEX"]), table.PINCP == 1, table.SEX == 1
    y, sex, cut = y.to_numpy(int), sex.to_numpy(int), 1000 if quick else -100_000
    methods = {"none": unprotected, "`CertifiedClassifier`": by_our_bands, "OxonFair": by_oxonfair}
    rows = []
    for name, method in methods.items():
        found = []
        for seed in range(seeds):
            trees, start = LGBMClassifier(verbose=-1, random_state=seed), time.perf_counter()
            decide, bound = method(trees, X[:cut], y[:cut], sex[:cut], seed)
            seconds, decided = time.perf_counter() - start, decide(X[cut:])
            gap = np.ptp([decided[sex[cut:] == group].mean() for group in (0, 1)])
            found.append([100 * np.mean(decided == y[cut:]), gap, bound, seconds])
        rows.append([name, *ranges(np.array(found), (1, 3, 3, 1))])
    print(markdown(["protection", "accuracy, %", "parity gap", "certificate", "seconds"], rows))


def ranges(found: np.ndarray, digits: tuple) -> list[str]:
    """The lowest and highest of each column, with so many digits."""
    ends = (
        [f"{e:.{d}f}" for e in (v.min(), v.max())] for v, d in zip(found.T, digits, strict=True)
    )
    return [" to ".join(dict.fromkeys(e)).replace("nan", "") for e in ends]


def cost_of_classes(rows: int, rounds: int) -> None:
    X, _, s = data.gaussian(rows, 50, "float64")
    rng, seconds = np.random.default_rng(0), {2: [], 100: []}
    for count in list(seconds) * rounds:
        y = np.argmax(X @ rng.normal(size=(50, count)) + rng.gumbel(size=(rows, count)), axis=1)
        start = time.perf_counter()
        sa.fit(X, sa.Classes(y), s, kernel="linear", adversary="any")
        seconds[count].append(time.perf_counter() - start)
    two, hundred = map(min, seconds.values())
    print(f"\n100 classes: {hundred:.1f} s, or {hundred / two:.1f} times the {two:.2f} s of two.")


def main() -> None:
    parser = command_line(__doc__, "a small generated table")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--only", type=int, nargs="*", help="rows of the table, from 0")
    parser.add_argument("--census", action="store_true", help="only the census rows")
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", UserWarning)  # the table shows which certificates are weak
    if args.census or args.quick:
        census_scores(args.quick, 1 if args.quick else args.seeds)
    if args.census:
        return
    tables, seeds = (generated(), 1) if args.quick else (data.raw_adult(), args.seeds)
    only = [0, 4, 6] if args.quick else range(len(CASES)) if args.only is None else args.only
    for source, hidden, settings in (CASES[k] for k in only):
        found = np.array([scores(tables, source, hidden, settings, k) for k in range(seeds)])
        rows.append([source, hidden, *ranges(found, (0, 3, 1, 3, 3, 0))])
    header = [
        "predictions from",
        "hidden",
        "bands",
        "AUC",
        "accuracy, %",
        "distance",
        "certificate",
    ]
    print(markdown([*header, "seconds"], rows), flush=True)
    if not args.only:
        cost_of_classes(*((3000, 1) if args.quick else (60_000, 3)))


if __name__ == "__main__":
    main()
