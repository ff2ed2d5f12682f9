"""A private adversarial encoder on Adult over 10 sites: accuracy and leakage against epsilon.

python -m benchmarks.private_adult [--quick] [--out DIR]
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import spectral_arl as sa
import spectral_arl.privacy

from . import data
from .report import command_line, markdown, write_csv

SITES = 10
ONES = 14  # in each row: one for each of the census's questions
FEATURES = {
    "linear": {},
    "random features": {"kernel": sa.RBF(gamma=1 / 64), "solver": sa.RandomFeatures(256)},
}
METRICS = {
    "accuracy": "accuracy for income",
    "leakage": "linear leakage of sex",
    "auc": "boosted-tree AUC for sex",
}

Rows = tuple[np.ndarray, ...]


def schema_for(features: dict, columns: int) -> sa.privacy.Schema:
    """Every record has length 1: 0.8^2 from X, and 0.6^2 / 2 from each label. None is clipped."""
    X = sa.privacy.View(columns, weight=0.8 if features else 0.8 / ONES**0.5, **features)
    label = sa.privacy.View(classes=[0, 1], weight=0.6)
    return sa.privacy.Schema(X, label, label)


def measure(front: sa.Frontier, lam: float, test: Rows) -> dict[str, float]:
    """On the test rows. The trees learn from one half of them, and are scored on the other."""
    encoder, (X, y, s) = front.encoder(lam=lam), test
    Z, half = encoder.transform(X), len(X) // 2
    trees = HistGradientBoostingClassifier(max_iter=30, random_state=0).fit(Z[:half], s[:half])
    return {
        "accuracy": float(np.mean(encoder.predict(X) == y)),
        "leakage": encoder.evaluate(X, y, s).leakage,
        "auc": roc_auc_score(s[half:], trees.predict_proba(Z[half:])[:, 1]),
    }


def experiment(train: Rows, test: Rows, epsilons: tuple, repeats: int) -> Iterator[dict]:
    """An infinite epsilon stands for the non-private encoder."""
    sites = list(zip(*(np.array_split(part, SITES) for part in train), strict=True))
    for name, features in FEATURES.items():
        schema = schema_for(features, train[0].shape[1])
        fronts = {
            epsilon: [
                sa.privacy.simulate(sites, epsilon=epsilon, schema=schema, seed=seed).frontier()
                for seed in range(repeats)
            ]
            for epsilon in epsilons
        }
        fronts[np.inf] = [sa.frontier(*train, **{"kernel": "linear"} | features)]
        for lam in (1, 0):
            for epsilon, drawn in fronts.items():
                found = [measure(front, lam, test) for front in drawn]
                means = {metric: np.mean([f[metric] for f in found]) for metric in METRICS}
                yield {"features": name, "lam": lam, "epsilon": epsilon} | means


def plot(results: list[dict], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    curves = list(dict.fromkeys((r["features"], r["lam"]) for r in results))
    for axes, (metric, label) in zip(figure.subplots(1, 3), METRICS.items(), strict=True):
        for j, curve in enumerate(curves):
            *private, exact = (r for r in results if (r["features"], r["lam"]) == curve)
            x, y = ([r[key] for r in private] for key in ("epsilon", metric))
            axes.plot(x, y, f"C{j}.-", label="{}, lam = {}".format(*curve))
            axes.axhline(exact[metric], color=f"C{j}", linestyle="--", linewidth=1)
        axes.set(xscale="log", xlabel="epsilon (delta = 1e-5)", ylabel=label)
        axes.set_yscale("log" if metric == "leakage" else "linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"{title} over {SITES} sites, on test rows. Dashed: not private.")
    figure.savefig(path, dpi=90)


def main() -> None:
    args = command_line(__doc__, "generated rows, and few points").parse_args()
    if args.quick:
        rows = data.census_like(8000)
        train, test = (tuple(v[part] for v in rows) for part in (slice(6000), slice(6000, None)))
        title, epsilons, repeats = "Generated census rows", (1, 5), 1
    else:
        train, test = data.splits("adult")
        title, epsilons, repeats = "Adult", (0.1, 0.2, 0.5, 1, 2, 5, 10), 10
    with threadpool_limits(1):  # the matrices are too small for threads to pay
        results = list(experiment(train, test, epsilons, repeats))
    write_csv(args.out / "private-adult.csv", results)
    plot(results, title, args.out / "private-adult.png")
    print(f"{title}: the majority class is {max(test[1].mean(), 1 - test[1].mean()):.1%}")
    line = "{features}|{lam}|{epsilon:g}|{accuracy:.1%}|{leakage:.4f}|{auc:.3f}"
    header = ["features", "lam", "epsilon", "accuracy", "leakage", "tree AUC"]
    print(markdown(header, [line.format(**result).split("|") for result in results]))
    print(f"Wrote private-adult.csv and private-adult.png to {args.out}")


if __name__ == "__main__":
    main()
