"""What it costs that a default model stores no row: accuracy and time, beside a solver that does.

That solver is the exact one up to 10,000 rows, and beyond them Nystrom's method on as many rows as
the default has landmarks, with the default's gamma and ridge, so that its time has no tuning in it.
Every fit is at lam=0, and is scored by the accuracy of `predict`.
"""

import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import spectral_arl as sa

from . import data
from .folders import FOLDER
from .report import command_line, markdown, write_csv

_EXACT_ROWS = 10_000


def split(count: int, *columns: Any) -> list[tuple]:
    """The first `count` rows to train on, and the others to test on."""
    return [tuple(c[:count] for c in columns), tuple(c[count:] for c in columns)]


def speakers() -> list[tuple]:
    found = data.load("speakers")
    return split(1650, found["X"], found["y"], found["s"])


def loans() -> list[tuple]:
    import pandas as pd

    table = pd.read_csv(FOLDER / "hmeq.csv").sample(frac=1, random_state=0)
    y, s = (
        table.pop("BAD").to_numpy(),
        table["REASON"].fillna("").str.contains("Home", case=False).to_numpy(),
    )
    return split(4000, table, y, s)


def checkerboard(rows: int, side: int = 6) -> list[tuple]:
    """A cube of `side` cells each way, with a tenth of its labels flipped: 0.9 is the most."""
    rng, total = np.random.default_rng(0), rows + 5000
    X = rng.random((total, 3))
    y = (np.floor(side * X).sum(axis=1) % 2 == 0) ^ (rng.random(total) < 0.1)
    return split(rows, X, y, rng.random(total) < 0.5)


CASES: dict[str, tuple[Callable, dict]] = {
    "yaleb": (partial(data.splits, "yaleb"), {}),
    "yaleb, polynomial": (partial(data.splits, "yaleb"), {"kernel": "polynomial"}),
    "german": (partial(data.splits, "german"), {"kernel": "rbf", "standardize": True}),
    "speakers": (speakers, {"standardize": True}),
    "gaussians": (partial(data.splits, "gaussians"), {}),
    "hmeq, table": (loans, {"kernel": "table"}),
    "reviews": (lambda: split(7000, *data.embeddings("reviews")), {}),
    "cifar100": (partial(data.splits, "cifar100"), {}),
    "checkerboard, 10,000": (partial(checkerboard, 10_000), {}),
    "checkerboard, 10,001": (partial(checkerboard, 10_001), {}),
    "adult": (partial(data.splits, "adult"), {}),
    "fashion": (data.fashion, {}),
}
QUICK = {"generated": (lambda: split(600, *data.gaussian(1200, 8, "float64")), {})}


def measure(train: tuple, test: tuple, **settings: Any) -> tuple[sa.Encoder, float, float]:
    """The encoder, its accuracy, and the seconds that it took to fit."""
    X, y, s = train
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        start = time.perf_counter()
        encoder = sa.fit(X, sa.Classes(y), sa.Classes(s), lam=0, progress=False, **settings)
        seconds = time.perf_counter() - start
        return encoder, float(np.mean(encoder.predict(test[0]) == test[1])), seconds


def compare(name: str, load: Callable, settings: dict) -> dict:
    train, test = load()
    encoder, accuracy, seconds = measure(train, test, **settings)
    rows, landmarks = len(train[1]), encoder.solver.landmarks
    other: dict[str, Any] = {"solver": sa.Exact()}
    if rows > _EXACT_ROWS:
        other = {"solver": sa.Nystrom(landmarks), "kernel": encoder.kernel, "ridge": encoder.ridge}
    _, with_rows, their_seconds = measure(train, test, **settings | other)
    return {
        "data": name,
        "rows": rows,
        "landmarks": landmarks,
        "accuracy with rows": round(with_rows, 3),
        "accuracy by default": round(accuracy, 3),
        "seconds with rows": round(their_seconds, 1),
        "seconds by default": round(seconds, 1),
    }


def main() -> None:
    parser = command_line(__doc__, "a few generated rows")
    parser.add_argument("--only", default="", help="a regular expression for the data sets' names")
    args, results = parser.parse_args(), []
    for name, case in (QUICK if args.quick else CASES).items():
        if re.search(args.only, name):
            results.append(compare(name, *case))
            print(results[-1], file=sys.stderr, flush=True)
    write_csv(args.out / "no_rows.csv", results)
    print(markdown(list(results[0]), [list(found.values()) for found in results]))


if __name__ == "__main__":
    main()
