"""The paper's experiments, beside other methods, all under the same audit."""

import json
import time
import warnings
from importlib.util import find_spec

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import spectral_arl as sa

from . import data
from .report import command_line, markdown

DATA_SETS = ["gaussians", "adult", "german", "yaleb", "cifar100"]
# Where Y is a function of S nothing is left at lam = 1, so a point inside the curve is shown.
LAM = {"cifar100": 0.5}


def prepared(name: str, quick: bool) -> tuple[tuple, tuple]:
    train, test = (data.census_like(600, k) for k in (0, 1)) if quick else data.splits(name)
    X = train[0].astype(float)
    mean, scale = X.mean(axis=0), {"german": X.std(axis=0), "yaleb": 255}.get(name, 1)
    return tuple(((X - mean) / scale, y.astype(int), s.astype(int)) for X, y, s in (train, test))


def correlation_remover(X, s):
    """Its one setting, alpha, is left at 1: full removal, like lam = 1."""
    from fairlearn.preprocessing import CorrelationRemover

    classes = np.unique(s)[1:]
    model = CorrelationRemover(sensitive_feature_ids=list(range(len(classes))))
    model.fit(np.hstack([s[:, None] == classes, X]))
    return lambda X, s: model.transform(np.hstack([s[:, None] == classes, X]))


def adversarial_classifier(X, y, s, quick: bool):
    """The log-probabilities of fairlearn's network, with alpha and epochs chosen on a quarter of
    the rows, by accuracy less the accuracy that a linear adversary gains over the majority."""
    from fairlearn.adversarial import AdversarialFairnessClassifier

    def trained(rows, alpha, steps):
        model = AdversarialFairnessClassifier(
            backend="torch",
            predictor_model=[64, "leaky_relu"],
            adversary_model=[32, "leaky_relu"],
            alpha=alpha,
            epochs=max(1, steps * 128 // max(128, int(rows.sum()))),
            batch_size=128,
            learning_rate=3e-3,
            shuffle=True,
            random_state=0,
        ).fit(X[rows], y[rows], sensitive_features=s[rows])
        return model, lambda X, s=None: np.log(np.clip(model._raw_predict(X), 1e-9, 1))

    # Every class must stay among the training rows.
    held = np.zeros(len(X), dtype=bool)
    held[np.random.default_rng(0).permutation(len(X))[: len(X) // 4]] = True
    held[np.unique(y, return_index=True)[1]] = held[np.unique(s, return_index=True)[1]] = False

    def merit(fitted) -> float:
        model, encode = fitted
        adversary = LogisticRegression(max_iter=200).fit(encode(X[~held]), s[~held])
        gain = adversary.score(encode(X[held]), s[held]) - np.bincount(s[held]).max() / held.sum()
        return np.mean(model.predict(X[held]) == y[held]) - max(0, gain)

    grid = [(1.0, 20)] if quick else [(a, n) for a in (0.1, 1.0, 10.0) for n in (200, 1500)]
    tried = {setting: trained(~held, *setting) for setting in grid}
    best = max(grid, key=lambda setting: merit(tried[setting]))
    # Adversarial training is unstable: the same setting can collapse when it gets all the rows.
    return max(trained(np.ones(len(X), dtype=bool), *best), tried[best], key=merit)[1]


def methods(name: str, X, y, s, quick: bool) -> dict:
    """Each gives a function of the test rows' X and s. Only CorrelationRemover needs their s."""

    def ours(model):
        return lambda X, s: model.transform(X)

    def encoder(**settings):
        return lambda: ours(sa.fit(X, sa.Classes(y), sa.Classes(s), **settings))

    lam = LAM.get(name, 1)
    found = {
        "no protection (X)": lambda: lambda X, s: X,
        "LEACE (`sa.erase`, `ridge=0`)": lambda: ours(sa.erase(X, sa.Classes(s), ridge=0)),
        f"linear, lam = {lam}": encoder(kernel="linear", lam=lam),
        f"RBF, lam = {lam}": encoder(lam=lam),
        "RBF, the default": encoder(),
        "RBF, nonlinear adversary": encoder(adversary="nonlinear"),
    }
    if find_spec("fairlearn"):
        found["CorrelationRemover"] = lambda: correlation_remover(X, s)
        if find_spec("torch"):
            found["adversarial classifier"] = lambda: adversarial_classifier(X, y, s, quick)
    return found


def judge(fit, test: tuple) -> dict:
    X, y, s = test
    start = time.perf_counter()
    try:
        encode = fit()
    except ValueError as error:
        if "is empty" not in str(error):
            raise
        return {"refused": str(error)}
    seconds = time.perf_counter() - start
    return {"seconds": seconds} | sa.audit(encode(X, s), sa.Classes(y), sa.Classes(s)).to_dict()


def cells(result: dict) -> list[str]:
    if "refused" in result:
        return ["refused: Z would be empty", *[""] * 4]
    linear, *others = result["adversaries"]
    return [
        f"{max(f['score'] for f in result['utility']):.1%}",
        f"{max(f['accuracy'] for f in result['adversaries']):.1%}",
        f"{linear['score']:.3f}",
        f"{max(f['score'] for f in others):.3f}",
        "yes" if result["leaks"] else "no",
    ]


def adversary_errors(ax, front: sa.Frontier, test: tuple, title: str) -> None:
    """The supplement's figure 2b."""
    for bound in front.bounds.adversary_mse:
        line = ax.axhline(bound, color="0.6", linestyle="--")
    line.set_label("bounds")
    curves = {
        "training rows": front.curve(),
        "test rows": front.curve(**dict(zip("XYS", test, strict=True))),
    }
    for label, curve in curves.items():
        ax.plot(curve.lam, curve.adversary_mse, label=label)
    ax.set(title=title, xlabel="lam")


def main() -> None:
    parser = command_line(__doc__, "one small generated table")
    parser.add_argument("--data", nargs="+", choices=DATA_SETS, default=DATA_SETS)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn|fairlearn")
    names, results = ["generated"] if args.quick else args.data, {}
    figure = Figure(figsize=(1 + 2.6 * len(names), 5), layout="constrained")
    grid = figure.subplots(2, len(names), squeeze=False)
    for name, column in zip(names, grid.T, strict=True):
        (X, y, s), test = prepared(name, args.quick)
        results[name] = {
            m: judge(fit, test) for m, fit in methods(name, X, y, s, args.quick).items()
        }
        header = ["method", "target accuracy", "adversary accuracy"]
        header += ["linear AUC", "nonlinear AUC", "leak found"]
        majority = np.bincount(test[2]).max() / len(test[2])
        print(f"\n{name} (the commonest S is {majority:.1%} of the test rows)\n")
        print(markdown(header, [[m, *cells(r)] for m, r in results[name].items()]), flush=True)
        for ax, kernel in zip(column, ("linear", "rbf"), strict=True):
            front = sa.frontier(X, sa.Classes(y), sa.Classes(s), kernel=kernel)
            adversary_errors(ax, front, test, f"{name}, {kernel}")
            encode = front.encoder(lam=LAM.get(name, 1)).transform
            accuracy = (
                LogisticRegression(max_iter=1000).fit(encode(X), y).score(encode(test[0]), test[1])
            )
            print(f"{kernel}: a logistic regression on the training rows' Z scores {accuracy:.1%}")
            if name in ("adult", "generated") and kernel == "linear":  # figure 2a
                weights = Figure(figsize=(6, 4), layout="constrained")
                sa.plot.weights(front.encoder(lam=1), ax=weights.subplots())
                weights.savefig(args.out / "paper-weights.png", dpi=100)
    entries = grid[0, 0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=3, frameon=False)
    figure.supylabel("adversary's error")
    figure.savefig(args.out / "paper-curves.png", dpi=90)
    (args.out / "paper.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
