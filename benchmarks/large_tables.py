"""The default fit of large tables, beside LightGBM with its defaults, told the categories."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor

import spectral_arl as sa

from . import data, tables
from .report import command_line, markdown

CODES = ["OCCP", "POBP", "RELP", "COW", "MAR", "shop", "customer"]
TREES = {"verbose": -1, "n_jobs": 0}  # every core, unless OMP_NUM_THREADS limits both sides


def census() -> list[tuple]:
    """The training file, and the first 100,000 test rows. Sex is no feature."""
    paths = [data.FOLDER / f"acs-income-{part}.parquet" for part in ("train", "test")]
    if not paths[0].exists():
        raise SystemExit(
            f"The census is not in {data.FOLDER}. Set SPECTRAL_ARL_DATA to its folder."
        )
    parts = pd.read_parquet(paths[0]), pd.read_parquet(paths[1])[:100_000]
    return [(p.drop(columns=["PINCP", "SEX"]), p.PINCP > 0, p.SEX == 2) for p in parts]


def orders(rows: int, target: str, seed: int = 0) -> tuple:
    """Generated orders: codes stored as floats, text, heavy tails, gaps, and columns of noise.

    The target is "binary", "numeric" or "classes", of which there are eight. It has effects of
    single columns, and interactions, of which one shows in neither of its columns alone.
    """
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(12345)
    popularity = 1 / np.arange(5, 805)
    shop = rng.choice(800, rows, p=popularity / popularity.sum())
    product, channel = rng.integers(60, size=rows), rng.integers(5, size=rows)
    z = rng.standard_normal((12, rows))
    z[1] = 0.6 * z[0] + 0.8 * z[1]
    hour, is_gap = rng.integers(24, size=rows), rng.random(rows) < 0.15
    X = pd.DataFrame(
        {
            "shop": fixed.permutation(9000)[shop].astype(float),
            "product": pd.Categorical.from_codes(product, [f"p{k}" for k in range(60)]),
            "channel": pd.Categorical.from_codes(channel, list("abcde")),
            "amount": np.exp(4 + 1.5 * z[0]).round(2),
            "income": np.where(is_gap, np.nan, np.exp(10 + z[1])),
            "age": np.clip(45 + 14 * z[2], 18, 95).round(),
            "hour": hour,
            "score": np.where(rng.random(rows) < 0.05, -9999, 600 + 80 * z[3]),
            "east": z[4],
            "north": 1000 * z[5],
            "customer": rng.integers(3000, size=rows).astype(float),
        }
        | {f"noise{k}": np.sinh(k * z[6 + k] / 2 + z[6 + k]) for k in range(6)}
    )
    of_shop, of_product = fixed.standard_normal((2, 800))[:, shop], fixed.normal(size=60)[product]
    terms = np.array(
        [
            0.8 * of_shop[0],
            0.6 * of_product,
            np.tanh(z[0]),
            np.where(is_gap, -0.7, 0.5 * z[1]),
            0.4 * z[2] ** 2,
            0.5 * np.sin(hour * np.pi / 6),
            0.6 * z[3],
            1.2 * np.tanh(2 * z[4]) * np.tanh(2 * z[5]),
            0.6 * of_product * z[0],
            0.8 * (channel == 2) * z[2],
            1.0 * (z[3] > 0.5) * (z[0] < 0),
        ]
    )
    s = 0.5 * of_shop[0] + 0.5 * of_shop[1] + 0.5 * z[1] + rng.standard_normal(rows) > 0
    if target == "classes":
        scores = fixed.standard_normal((8, len(terms))) @ terms
        return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=0), s
    total = terms.sum(axis=0) + 0.6 * rng.logistic(size=rows)
    return X, total if target == "numeric" else total > 0.5, s


def generated(rows: int, target: str) -> list[tuple]:
    return [orders(rows, target), orders(min(rows, 50_000), target, seed=1)]


def with_categories(train: pd.DataFrame, test: pd.DataFrame) -> list[pd.DataFrame]:
    """Both tables with their text and their codes marked as categories, as LightGBM needs."""
    names = [name for name in train if name in CODES or train[name].dtype.kind not in "iuf"]
    types = {name: pd.CategoricalDtype(sorted(train[name].dropna().unique())) for name in names}
    return [train.astype(types), test.astype(types)]


def timed(fit: Callable, rounds: int) -> tuple:
    """The last model, and the least of the seconds that it took."""
    seconds = []
    for _ in range(rounds):
        start, model = time.perf_counter(), fit()
        seconds.append(time.perf_counter() - start)
    return model, min(seconds)


def score(y: np.ndarray, predicted: np.ndarray) -> str:
    if y.dtype.kind == "f":
        return f"R2 {1 - np.mean((y - predicted) ** 2) / y.var():.3f}"
    return f"{100 * np.mean(y == predicted):.2f}%"


def unprotected(sources: dict[str, Callable], rounds: int) -> str:
    rows = []
    for name, source in sources.items():
        (X, y, s), (new, new_y, _) = source()
        (marked, new_marked), new_y = with_categories(X, new), np.asarray(new_y)
        trees = (LGBMRegressor if new_y.dtype.kind == "f" else LGBMClassifier)(**TREES)
        ours, seconds = timed(partial(sa.fit, X, y, s, lam=0), rounds)
        trees, theirs = timed(partial(trees.fit, marked, y), rounds)
        scores = score(new_y, ours.predict(new)), score(new_y, trees.predict(new_marked))
        times = f"{seconds:.2f}", f"{theirs:.2f}", f"{seconds / theirs:.1f}"
        rows.append([name, f"{len(X):,}", *scores, *times])
    header = [
        "table",
        "rows",
        "score",
        "LightGBM's score",
        "seconds",
        "LightGBM's seconds",
        "ratio",
    ]
    return markdown(header, rows)


def certified(source: Callable, rounds: int) -> str:
    (X, y, s), (new, new_y, _) = source()
    marked, new_marked = with_categories(X, new)
    ours, seconds = timed(partial(sa.fit, X, y, s, adversary="any"), rounds)
    trees = sa.sklearn.CertifiedClassifier(LGBMClassifier(**TREES))
    trees, theirs = timed(partial(trees.fit, marked, y, s), rounds)
    found = [
        ('`adversary="any"`', ours.predict(new), ours.certificate, seconds),
        (
            "`CertifiedClassifier` over LightGBM",
            trees.predict(new_marked),
            trees.certificate_,
            theirs,
        ),
    ]
    rows = [
        [name, score(np.asarray(new_y), decided), f"{proof.advantage:.3f}", f"{taken:.1f}"]
        for name, decided, proof, taken in found
    ]
    return markdown(["model", "accuracy", "certificate", "seconds"], rows)


def growth(sizes: list[int]) -> str:
    """The seconds of a fit, and in a second run its peak memory, on ever more generated rows."""
    rows, (new, new_y, _) = [], orders(min(50_000, sizes[-1]), "binary", seed=1)
    for size in sizes:
        fit = partial(sa.fit, *orders(size, "binary"), lam=0)
        encoder, seconds = timed(fit, 1)
        tracemalloc.start()
        fit()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        accuracy = score(new_y, encoder.predict(new))
        rows.append([f"{size:,}", accuracy, f"{seconds:.1f}", f"{peak / 1e6:,.0f}"])
    return markdown(["rows", "accuracy", "seconds", "peak memory, MB"], rows)


def main() -> None:
    parser = command_line(__doc__, "small generated tables")
    parts = ["unprotected", "certified", "growth"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--rounds", type=int, default=2, help="fits, of which the fastest counts")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, rounds = (10_000, 1) if args.quick else (200_000, args.rounds)
    sources = {
        f"orders, {target}": partial(generated, rows, target)
        for target in ("binary", "numeric", "classes")
    }
    if not args.quick:
        small = {
            "raw Adult": partial(tables.adult, 0),
            "home-equity loans": partial(tables.loans, 0),
        }
        sources = {"census": census} | sources | small
    jobs = {
        "unprotected": partial(unprotected, sources, rounds),
        "certified": partial(certified, next(iter(sources.values())), rounds),
        "growth": partial(
            growth, [10_000, 20_000] if args.quick else [300_000, 1_000_000, 3_000_000]
        ),
    }
    for name in args.only:
        text = jobs[name]()
        (args.out / f"large-tables-{name}.md").write_text(text + "\n")
        print(text, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
