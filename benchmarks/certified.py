"""The certified encoder on public data, beside fairlearn's ThresholdOptimizer."""

import time
import warnings

import numpy as np
import pandas as pd
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import spectral_arl as sa

from . import data
from .report import command_line, markdown


def raw_adult() -> list[tuple]:
    return [
        (t.drop(columns=["income", "sex", "fnlwgt"]), t.income.to_numpy(int), t.sex.to_numpy(str))
        for t in data.raw_adult()
    ]


def reviews() -> list[tuple]:
    columns = data.embeddings("reviews")
    return [tuple(v[rows] for v in columns) for rows in (slice(5418), slice(5418, None))]


SETS = {  # the rows, and the settings that they need
    "Adult": (lambda: data.splits("adult"), {}),
    "Adult, raw": (raw_adult, {"kernel": "rbf", "standardize": True}),
    "reviews": (reviews, {}),
    "mixture": (lambda: data.splits("gaussians"), {}),
    "German": (lambda: data.splits("german"), {"kernel": "rbf", "standardize": True}),
    "Yale B": (lambda: data.splits("yaleb"), {}),
    "CIFAR-100": (lambda: data.splits("cifar100"), {}),
}


def scores(Z, decided, ranked, y, s) -> list[str]:
    """Accuracy, AUC for Y, the decisions' parity gap, and the bound on these rows."""
    rates = pd.crosstab(s, decided, normalize="index")
    auc = f"{roc_auc_score(y, ranked):.3f}" if len(np.unique(y)) == 2 else ""
    bound = sa.certify(Z, sa.Classes(s)).advantage
    return [
        f"{np.mean(decided == y):.2%}",
        auc,
        f"{np.ptp(rates, axis=0).max():.3f}",
        f"{bound:.3f}",
    ]


def ours(train, test, **settings) -> list[str]:
    (X, y, s), (X_test, y_test, s_test) = train, test
    try:
        encoder = sa.fit(X, sa.Classes(y), sa.Classes(s), **settings)
    except ValueError as error:
        if "is empty" not in str(error):
            raise
        return ["refused: Z would be empty", *[""] * 5]
    ranked, certificate = encoder.predict_proba(X_test)[:, -1], encoder.certificate
    found = scores(encoder.transform(X_test), encoder.predict(X_test), ranked, y_test, s_test)
    return [*found, f"{certificate.advantage:.3f}", certificate.levels]


def thresholds(train, test) -> list[str]:
    """Boosted trees on three quarters of the rows, and each group's thresholds on the rest."""
    (X, y, s), (X_test, y_test, s_test) = train, test
    if isinstance(X, pd.DataFrame):
        X, X_test = pd.get_dummies(X).align(
            pd.get_dummies(X_test), join="left", axis=1, fill_value=0
        )
    X, X_test, y, y_test = (
        np.asarray(X, float),
        np.asarray(X_test, float),
        y == y.max(),
        y_test == y.max(),
    )
    held = np.random.default_rng(0).random(len(y)) < 0.25
    trees = HistGradientBoostingClassifier(random_state=0).fit(X[~held], y[~held])
    model = ThresholdOptimizer(estimator=trees, prefit=True, predict_method="predict_proba")
    model.fit(X[held], y[held].astype(int), sensitive_features=s[held])
    decided = model.predict(X_test, sensitive_features=s_test, random_state=0)
    return [*scores(decided, decided, decided, y_test, s_test), "", 2]


def cost(train, rounds: int = 3) -> None:
    seconds = {"linear": [], "any": []}
    for adversary in list(seconds) * rounds:
        start = time.perf_counter()
        sa.fit(*train, adversary=adversary)
        seconds[adversary].append(time.perf_counter() - start)
    linear, certified = map(min, seconds.values())
    print(f"\nOn Adult: {certified:.1f} s, or {certified / linear:.2f} times the closed form.\n")


def proxies() -> None:
    """How often husbands are approved, and how often the same rows are if they say Wife."""
    (train, (X, _, _)), table = raw_adult(), []
    husbands = X[X.relationship == "Husband"]
    for name, settings in {
        "`lam=0`": {"lam": 0},
        **{f'`"{a}"`': {"adversary": a} for a in ("linear", "auto", "any")},
    }.items():
        encoder = sa.fit(*train, kernel="rbf", standardize=True, **settings)
        both = husbands, husbands.assign(relationship="Wife")
        table.append([name, *(f"{encoder.predict(rows).mean():.0%}" for rows in both)])
    print(markdown(["adversary", "as Husband", "as Wife"], table))


def main() -> None:
    quick, table = command_line(__doc__, "generated rows only").parse_args().quick, []
    warnings.simplefilter("ignore", UserWarning)  # the table shows which certificates are weak
    sets = (
        {"generated": (lambda: [data.census_like(1500, k) for k in (0, 1)], {})} if quick else SETS
    )
    for name, (load, settings) in sets.items():
        train, test = load()
        table.append([name, '`adversary="any"`', *ours(train, test, adversary="any", **settings)])
        if name == "Adult":
            loose = sa.Certified(max_advantage=0.1)
            table.append(["", "`max_advantage=0.1`", *ours(train, test, adversary=loose)])
        if len(np.unique(train[1])) == 2:
            table.append(["", "`ThresholdOptimizer`", *thresholds(train, test)])
    header = ["data", "method", "accuracy", "AUC for Y", "parity gap", "bound on the test rows"]
    print(markdown([*header, "its own certificate", "levels"], table), flush=True)
    if not quick:
        proxies()
        cost(data.splits("adult")[0])


if __name__ == "__main__":
    main()
