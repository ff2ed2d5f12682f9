"""The defaults on raw public tables, beside boosted trees; and the cost of reading one row."""

import time
import timeit
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import spectral_arl as sa

from . import data
from .report import command_line, markdown

ADULT = "age workclass fnlwgt education years marital occupation relationship race sex gain loss"
ADULT += " hours country income"
MODELS = {
    "RBF, lam = 0": {"kernel": "rbf", "standardize": True, "lam": 0},
    "lam = 0": {"lam": 0},
    "any adversary": {"adversary": "any"},
}


def adult(seed: int) -> list[tuple]:
    """The published split. Sex is no feature."""
    parts = [
        pd.read_csv(
            data.FOLDER / f"adult-{part}.csv",
            names=ADULT.split(),
            skipinitialspace=True,
            na_values="?",
        )
        for part in ("train", "test")
    ]
    return [(p.drop(columns=["sex", "income"]), p.income.str.startswith(">"), p.sex) for p in parts]


def loans(seed: int) -> list[tuple]:
    """4,000 shuffled rows, and the rest. REASON is no feature, and its gaps are a third class."""
    table = pd.read_csv(data.FOLDER / "hmeq.csv").sample(frac=1, random_state=seed)
    parts = table[:4000], table[4000:]
    return [(p.drop(columns=["BAD", "REASON"]), p.BAD == 1, p.REASON.fillna("?")) for p in parts]


def generated(seed: int) -> list[tuple]:
    X, y, s = data.gaussian(1500, 5, "float64")
    frame = pd.DataFrame(np.exp(X)).add_prefix("x").mask(X > 2)
    return [(frame[rows], y[rows], s[rows]) for rows in (slice(1000), slice(1000, None))]


def scores(name: str, train: tuple, test: tuple, seed: int) -> list[float]:
    """Accuracy, AUC, the bound on the test rows, and the seconds of the fit."""
    (X, y, s), start, bound = test, time.perf_counter(), np.nan
    if name in MODELS:
        model = sa.fit(*train, seed=seed, **MODELS[name])
    else:
        text = {column: "category" for column in X if not pd.api.types.is_numeric_dtype(X[column])}
        model = HistGradientBoostingClassifier(random_state=seed).fit(
            train[0].astype(text), train[1]
        )
        X = X.astype(text)
    seconds = time.perf_counter() - start
    if getattr(model, "certificate", None):
        bound = sa.certify(model.transform(X), s).advantage
    auc = roc_auc_score(y, model.predict_proba(X)[:, 1])
    return [100 * np.mean(model.predict(X) == y), auc, bound, seconds]


def one_row(name: str, X: pd.DataFrame, y, s) -> list[str]:
    """The milliseconds of `transform` on one row of a frame, and on the same row as an array."""
    model = sa.fit(X, y, s, kernel="linear", ridge=1e-3)
    numbers = np.random.default_rng(0).normal(size=(len(X), len(model.feature_names)))
    plain = sa.fit(numbers, y, s, kernel="linear", ridge=1e-3)
    calls = partial(model.transform, X[:1]), partial(plain.transform, numbers[:1])
    frame, array = (1000 * min(timeit.repeat(call, number=1, repeat=30)) for call in calls)
    return [name, f"{frame:.2f}", f"{array:.2f}", f"{frame / array:.1f}"]


def one_row_table(quick: bool) -> str:
    X, y, s = data.gaussian(2000, 768, "float64")
    rows = [one_row("768 columns", pd.DataFrame(X).add_prefix("x"), y, s)]
    source = generated if quick else adult
    rows.append(one_row(source.__name__, *source(0)[0]))
    return markdown(["one row of", "frame, ms", "array, ms", "ratio"], rows)


def main() -> None:
    parser = command_line(__doc__, "a small generated table")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--one-row", action="store_true", help="only time `transform` on one row")
    args, rows = parser.parse_args(), []
    warnings.simplefilter("ignore", UserWarning)
    print(one_row_table(args.quick), end="\n\n")
    if args.one_row:
        return
    for source in [generated] if args.quick else [adult, loans]:
        for name in [*MODELS, "boosted trees"]:
            found = np.array(
                [scores(name, *source(k), k) for k in range(1 if args.quick else args.seeds)]
            )
            cells = (
                ""
                if np.isnan(v).any()
                else f"{v.mean():.{d}f} ({v.min():.{d}f} to {v.max():.{d}f})"
                for v, d in zip(found.T, (2, 3, 3, 1), strict=True)
            )
            rows.append([source.__name__, name, *cells])
    text = markdown(["table", "model", "accuracy, %", "AUC", "bound", "seconds"], rows)
    (args.out / "tables.md").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
