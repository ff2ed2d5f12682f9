"""The experiments of Imtiaz and Sarwate's poster: private CCA over 10 sites, by each protocol.

python -m benchmarks.poster [--quick] [--out DIR]

Centring, scaling and principal components come from the training rows and are treated as public.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import calinski_harabasz_score
from threadpoolctl import threadpool_limits

import spectral_arl as sa
import spectral_arl.privacy

from . import data
from .report import command_line, markdown, write_csv

SITES = 10
PLANTED = np.array([0.9, 0.7, 0.5, 0.3, 0.1])
PROTOCOLS = ("pooled", "masked", "cape", "conventional", "local")
HEADLINE = (0.2, 1, 5)
USUAL = {"epsilon": 1, "delta": 1e-5, "share": 1}
SWEEPS = {
    "epsilon": (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10),
    "delta": (1e-5, 1e-4, 1e-3, 1e-2, 5e-2),
    "share": (1 / 8, 1 / 4, 1 / 2, 1),
}
QUICK_SWEEPS = {"epsilon": HEADLINE, "delta": (1e-5, 1e-2), "share": (1 / 4, 1)}
METRICS = {
    "score": "held-out score",
    "error": "error in planted correlations",
    "clustering": "clustering index",
}

Views = tuple[np.ndarray, np.ndarray]


class Fold(NamedTuple):
    train: Views
    test: Views
    components: int
    planted: np.ndarray | None = None


def contiguous_folds(views: Views, keep: int = 0, standardize: bool = False) -> Iterator[Fold]:
    """Five folds, with each row of each view at length 1 / sqrt(2), after `keep` components."""
    rows = np.arange(len(views[0]))
    for test in np.array_split(rows, 5):
        train, ready = np.setdiff1d(rows, test), []
        for view in views:
            view = view - view[train].mean(axis=0)
            if standardize:
                view = view / view[train].std(axis=0)
            if keep:
                view = view @ np.linalg.eigh(np.cov(view[train].T))[1][:, : -keep - 1 : -1]
            ready.append(view / np.linalg.norm(view, axis=1, keepdims=True) / np.sqrt(2))
        yield Fold(tuple(v[train] for v in ready), tuple(v[test] for v in ready), 10)


def digits() -> Iterator[Fold]:
    images = load_digits().images
    return contiguous_folds((images[:, :, :4].reshape(-1, 32), images[:, :, 4:].reshape(-1, 32)))


def xrmb(standardize: bool = True) -> Iterator[Fold]:
    arrays = data.load("xrmb")
    return contiguous_folds((arrays["X"], arrays["Y"]), 25, standardize)


def planted(rows: int = 10_000, width: int = 10) -> Iterator[Fold]:
    """Gaussian views with the correlations PLANTED. A record's mean square length is 1/2."""
    rho = np.r_[PLANTED, np.zeros(width - len(PLANTED))]
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x, noise = rng.standard_normal((2, 2 * rows, width))
        views = []
        for view in (x, rho * x + np.sqrt(1 - rho**2) * noise):
            rotation = np.linalg.qr(rng.standard_normal((width, width)))[0]
            views.append(view @ rotation / np.sqrt(4 * width))
        train, test = (tuple(v[part] for v in views) for part in (slice(rows), slice(rows, None)))
        yield Fold(train, test, len(PLANTED), PLANTED)


def spread(views: Views, equal: bool = True) -> list[Views]:
    """Over the sites. Unequal ones halve in size, from half of all the rows downwards."""
    count = len(views[0])
    ends = np.arange(1, SITES) / SITES if equal else 1 - 0.5 ** np.arange(1, SITES)
    return list(zip(*(np.split(v, (count * ends).astype(int)) for v in views), strict=True))


def private_cca(fold: Fold, sites: list[Views], **settings: object) -> sa.CCA:
    with warnings.catch_warnings():  # the sweeps go as far as that on purpose
        warnings.filterwarnings("ignore", "The release cannot be told from pure noise")
        return sa.privacy.simulate(sites, **settings).cca(n_components=fold.components)


def clustering_index(Z: np.ndarray) -> float:
    """The poster's measure: Calinski and Harabasz's index of k-means clusters in the subspace."""
    return calinski_harabasz_score(Z, KMeans(10, n_init=1, random_state=0).fit_predict(Z))


def measure(model: sa.CCA, fold: Fold) -> dict[str, float]:
    found = {"score": model.score(*fold.test)}
    if fold.planted is None:
        return found | {"clustering": clustering_index(model.transform_x(fold.test[0]))}
    return found | {"error": float(np.sqrt(np.mean((model.correlations - fold.planted) ** 2)))}


def trial(fold: Fold, epsilon: float, delta: float, share: float, seed: int) -> dict[str, dict]:
    """Each method's metrics, for one draw of the rows and of the noise."""
    rng, count = np.random.default_rng(seed), len(fold.train[0])
    rows = np.sort(rng.choice(count, int(share * count), replace=False))
    train = tuple(view[rows] for view in fold.train)
    terms = {"epsilon": epsilon, "delta": delta, "seed": seed}
    models = {"non-private": sa.cca(*train, n_components=fold.components, ridge=1e-4)}
    models |= {p: private_cca(fold, spread(train), protocol=p, **terms) for p in PROTOCOLS}
    models["masked, unequal sites"] = private_cca(fold, spread(train, equal=False), **terms)
    models["masked, delta = 0"] = private_cca(fold, spread(train), **terms | {"delta": 0})
    found = {name: measure(model, fold) for name, model in models.items()}
    if fold.planted is None:
        basis = np.linalg.qr(rng.standard_normal((train[0].shape[1], fold.components)))[0]
        found["random subspace"] = {"clustering": clustering_index(fold.test[0] @ basis)}
    return found


def standard_error(numbers: list[float], folds: int) -> float:
    """Of the mean, from the draws of the noise alone: the folds are fixed."""
    draws = np.reshape(numbers, (-1, folds))
    if len(draws) < 2:
        return np.nan
    return float(np.sqrt(draws.var(axis=0, ddof=1).mean() / draws.size))


def experiment(name: str, folds: list[Fold], sweeps: dict, repeats: tuple) -> Iterator[dict]:
    """`repeats` counts the draws for each fold: at a point that is only plotted, and in a table."""
    for sweep, values in sweeps.items():
        for value in values:
            found, tabled = defaultdict(list), sweep == "epsilon" and value in HEADLINE
            for seed, fold in enumerate(folds * repeats[tabled]):
                for method, metrics in trial(fold, **USUAL | {sweep: value}, seed=seed).items():
                    for metric, number in metrics.items():
                        found[method, metric].append(number)
            rows = sweep == "share"
            x = int(value * len(folds[0].train[0])) if rows else value
            for (method, metric), numbers in found.items():
                where = {"data": name, "sweep": "rows" if rows else sweep, "x": x}
                summary = {"mean": np.mean(numbers), "se": standard_error(numbers, len(folds))}
                yield where | {"method": method, "metric": metric} | summary


def measured_noise(protocol: str, delta: float = 1e-5, repeats: int = 200) -> float:
    """The spread of the released sums off the diagonal, from sites with no rows and D = 50."""
    sites, draws = [(np.zeros((0, 25)), np.zeros((0, 25)))] * SITES, []
    for seed in range(repeats):
        release = sa.privacy.simulate(sites, protocol=protocol, delta=delta, seed=seed)
        sums = release.count * (release.covariance + np.outer(release.mean, release.mean))
        draws.append(sums[np.triu_indices(50, 1)])
    return float(np.std(draws))


def print_tables(results: list[dict]) -> None:
    tables = defaultdict(lambda: defaultdict(list))
    for r in results:
        if r["sweep"] == "epsilon" and r["x"] in HEADLINE:
            tables[r["data"], r["metric"]][r["method"]].append("{mean:.3f} ({se:.3f})".format(**r))
    for (name, metric), methods in tables.items():
        print(f"\n{name}: {METRICS[metric]} (standard error)\n")
        header = ["method", *(f"epsilon {epsilon}" for epsilon in HEADLINE)]
        print(markdown(header, [[method, *means] for method, means in methods.items()]))


def plot(results: list[dict], name: str, path: Path) -> None:
    from matplotlib.figure import Figure

    lines = defaultdict(lambda: defaultdict(list))
    for r in results:
        if r["data"] == name and "unequal" not in r["method"]:
            lines[r["metric"], r["sweep"]][r["method"]].append((r["x"], r["mean"]))
    metrics = list(dict.fromkeys(metric for metric, _ in lines))
    figure = Figure(figsize=(10, 5.8), layout="constrained")
    grid = figure.subplots(len(metrics), 3, sharex="col", sharey="row")
    baselines = {"non-private": "k--", "random subspace": "k:"}
    for row, metric in zip(grid, metrics, strict=True):
        for axes, sweep in zip(row, ("epsilon", "delta", "rows"), strict=True):
            for method, points in lines[metric, sweep].items():
                axes.plot(*zip(*points, strict=True), baselines.get(method, ".-"), label=method)
            axes.set_xscale("log")
            axes.grid(alpha=0.3)
        row[0].set_ylabel(METRICS[metric])
    sizes = [x for x, _ in lines["score", "rows"]["masked"]]
    grid[-1, 2].set_xticks(sizes, [f"{size:,}" for size in sizes])
    grid[-1, 2].minorticks_off()
    labels = ("epsilon (delta = 1e-5)", "delta (epsilon = 1)", "training rows (epsilon = 1)")
    for axes, label in zip(grid[-1], labels, strict=True):
        axes.set_xlabel(label)
    figure.legend(*grid[-1, 0].get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"Private CCA on {name}: {SITES} sites, 1 colluder")
    figure.savefig(path, dpi=90)


def main() -> None:
    args = command_line(__doc__, "one fold, few points, no XRMB").parse_args()
    sweeps, folds, repeats = (QUICK_SWEEPS, 1, (1, 2)) if args.quick else (SWEEPS, 5, (4, 20))
    sets = {"digits": digits(), "planted": planted()} | ({} if args.quick else {"xrmb": xrmb()})
    results = []
    with threadpool_limits(1):  # the matrices are too small for threads to pay
        for name, source in sets.items():
            results += experiment(name, list(source)[:folds], sweeps, repeats)
            plot(results, name, args.out / f"poster-{name}.png")
        if not args.quick:
            unscaled = list(xrmb(standardize=False))
            results += experiment("xrmb, unstandardised", unscaled, {"epsilon": HEADLINE}, repeats)
        draws = 10 if args.quick else 500
        noise = {protocol: measured_noise(protocol, repeats=draws) for protocol in PROTOCOLS}
        noise["masked, delta = 0"] = measured_noise("masked", 0, draws)
    write_csv(args.out / "poster.csv", results)
    print_tables(results)
    ratios = [[protocol, f"{size / noise['pooled']:.3f}"] for protocol, size in noise.items()]
    print("\n" + markdown(["protocol", "noise in the release, over pooled"], ratios))
    print(f"\nWrote poster.csv and the plots to {args.out}")


if __name__ == "__main__":
    main()
