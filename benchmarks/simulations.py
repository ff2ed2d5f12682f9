"""How often a certificate fails, in seeded simulations whose true total variation is known."""

import re
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator

import spectral_arl as sa
from spectral_arl._cli.main import main as run_command

from .report import command_line, markdown


def known_levels(seed, sizes, levels=4, repeats=1, declared=True) -> tuple[float, float]:
    """(bound, truth) for groups of these sizes, in people, who each have `repeats` equal rows."""
    rng = np.random.default_rng(seed)
    tilts = np.linspace(-0.6, 0.6, len(sizes))
    shares = (1 + np.outer(tilts, np.resize([1, -1], levels))) / levels
    Z = np.concatenate([rng.choice(levels, n, p=p) for n, p in zip(sizes, shares, strict=True)])
    S, person = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(Z)).repeat(repeats)
    certificate = sa.certify(Z[person], sa.Classes(S[person]), groups=person if declared else None)
    return certificate.advantage, np.abs(shares[0] - shares[-1]).sum() / 2


def population(shares) -> tuple[np.ndarray, np.ndarray]:
    """3,000 kinds of row, and the probability of each kind with each group."""
    kinds = np.random.default_rng(0).normal(size=(3000, 3))
    odds = np.exp(np.outer(kinds[:, 0] + kinds[:, 1], np.linspace(-1, 1, len(shares))))
    odds /= odds.sum(axis=1, keepdims=True)
    return kinds, odds / odds.sum(axis=0) * shares


def fitted(seed, people, shares, repeats=1, **settings):
    """(bound, truth) for an encoder that is fitted to a sample of the `population`."""
    (kinds, joint), rng = population(np.array(shares)), np.random.default_rng(seed)
    kind, S = np.divmod(rng.choice(joint.size, people, p=joint.ravel()), len(shares))
    y = kinds[kind, 0] + kinds[kind, 2] + 0.5 * rng.normal(size=people)
    person = np.arange(people).repeat(repeats)
    X, y, S, adversary = kinds[kind][person], y[person], S[person], sa.Certified(**settings)
    encoder = sa.fit(
        X, y, sa.Classes(S), kernel="linear", adversary=adversary, groups=person, seed=seed
    )
    level = np.unique(encoder.transform(kinds), return_inverse=True)[1].ravel()
    histograms = np.array([np.bincount(level, column) / column.sum() for column in joint.T])
    truth = np.abs(histograms[:, None] - histograms).sum(axis=2).max() / 2
    return encoder.certificate.advantage, truth


def memorised(seed, rows=400) -> tuple[float, float]:
    """(bound, truth) for decisions on the rows of their fit. One group's rows lie far apart."""
    rng = np.random.default_rng(seed)
    S, coin = rng.random((2, 6 * rows)) < 0.5
    X = rng.normal(size=(6 * rows, 3)) * np.where(S, 30, 1)[:, None]
    given = {"kernel": sa.RBF(10), "solver": sa.Exact(), "ridge": 1e-7, "lam": 0}
    decided = sa.fit(X[:rows], coin[:rows], S[:rows], **given).predict(X)
    new, in_group = decided[rows:], S[rows:]
    truth = abs(new[in_group].mean() - new[~in_group].mean())
    return sa.certify(decided[:rows], S[:rows]).advantage, truth


def residents(rng, rows: int, gaps: bool) -> pd.DataFrame:
    """The majority lives in 12 towns, and each of the minority in a town of their own."""
    minority, skill = rng.random(rows) < 0.3, rng.normal(size=rows)
    town = np.where(minority, rng.integers(12, 2**40, rows), rng.integers(12, size=rows))
    y = skill + 0.7 * minority + 0.5 * rng.normal(size=rows) > 0.3
    # Some gaps are so rare that the held-out rows may be the only ones to have any.
    income = np.where(gaps * (rng.random(rows) < 0.002 * minority), np.nan, rng.random(rows))
    skill = np.where(gaps * (rng.random(rows) < 0.05 + 0.2 * minority), np.nan, skill)
    columns = {"skill": skill, "income": income, "town": np.char.add("t", town.astype(str))}
    return pd.DataFrame(columns | {"y": y, "minority": minority})


def from_frame(seed, gaps=False, town="str", kernel="rbf", in_file=False, rows=1500):
    """(bound, truth) for a table. The truth is counted on 10,000 fresh rows, to about 0.02."""
    rng, names = np.random.default_rng(seed), ["skill", "income", "town"]
    table, fresh = residents(rng, rows, gaps).astype({"town": town}), residents(rng, 10_000, gaps)
    if in_file:
        encoder = by_command(table, seed, "--kernel", kernel, "--no-standardize")
    else:
        encoder = sa.fit(
            table[names], table.y, table.minority, kernel=kernel, adversary="any", seed=seed
        )
    return encoder.certificate.advantage, distance(encoder.transform(fresh), fresh.minority)


def by_command(table: pd.DataFrame, seed: int, *flags: str):
    """The encoder that the command fits to a file of the table, to keep y and hide minority."""
    with TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        source, model = f"{folder}/table.csv", f"{folder}/model.npz"
        table.to_csv(source, index=False)
        roles = ["--target", "y", "--sensitive", "minority", "--adversary", "any"]
        run_command(["fit", source, *roles, *flags, "--seed", str(seed), "-o", model])
        return sa.load(model)


def distance(Z: np.ndarray, minority) -> float:
    """The total variation between the two groups' histograms of Z."""
    shares = pd.crosstab(Z[:, 0], np.asarray(minority), normalize="columns")
    return np.abs(shares[True] - shares[False]).sum() / 2


def applicants(rng, people: int, share: float = 0.1, visits: int = 1) -> pd.DataFrame:
    """Eight features, of which several show the minority. A person's visits are similar."""
    minority, person = rng.random(people) < share, np.arange(people).repeat(visits)
    X = rng.normal(size=(people, 8)) + 0.5 * np.outer(minority, np.arange(8) < 4)
    y = X[:, 0] + X[:, 1] * X[:, 4] + X[:, 5] + rng.normal(size=people) > 1
    X = X[person] + 0.1 * (visits > 1) * rng.normal(size=(len(person), 8))
    table = pd.DataFrame(X).add_prefix("x").assign(y=y[person], minority=minority[person])
    return table.assign(who=rng.permutation(people)[person]) if visits > 1 else table


def features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=["y", "minority"])


def oversampled(seed, by="minority", rows=3000):
    """(bound, truth) for rows of which those marked `by` were drawn again, up to half of all."""
    rng = np.random.default_rng(seed)
    table, fresh = applicants(rng, rows), applicants(rng, 20_000)
    few = table[table[by]]
    table = pd.concat([table, few.sample(rows - 2 * len(few), replace=True, random_state=seed)])
    encoder = sa.fit(features(table), table.y, table.minority, adversary="any", seed=seed)
    return encoder.certificate.advantage, distance(encoder.transform(fresh), fresh.minority)


def patients(seed, in_file=False, people=600):
    """(bound, truth) for 8 visits of each person, whom a column names that is not declared."""
    rng = np.random.default_rng(seed)
    table, fresh = applicants(rng, people, 0.5, visits=8), applicants(rng, 20_000, 0.5)
    if in_file:
        encoder = by_command(table.assign(who="P" + table.who.astype(str)), seed)
    else:
        encoder = sa.fit(features(table), table.y, table.minority, adversary="any", seed=seed)
    return encoder.certificate.advantage, distance(encoder.transform(fresh), fresh.minority)


def frozen_forest(seed, on_its_own_rows: bool, rows=3000):
    """(bound, truth) for a forest that was fitted beforehand."""
    rng = np.random.default_rng(seed)
    own, other, fresh = (applicants(rng, n, 0.5) for n in (rows, rows, 20_000))
    forest = RandomForestClassifier(30, random_state=seed).fit(features(own), own.y)
    table = own if on_its_own_rows else other
    model = sa.sklearn.CertifiedClassifier(FrozenEstimator(forest), random_state=seed)
    model.fit(features(table), table.y, table.minority)
    return model.certificate_.advantage, distance(model.transform(fresh), fresh.minority)


def reordered(seed, rows=3000):
    """(bound, truth) for an S whose rows are in another order than those of X."""
    rng = np.random.default_rng(seed)
    table, fresh = applicants(rng, rows, 0.5), applicants(rng, 20_000, 0.5)
    S = table.minority.sample(frac=1, random_state=seed)
    encoder = sa.fit(features(table), table.y, S, adversary="any", seed=seed)
    return encoder.certificate.advantage, distance(encoder.transform(fresh), fresh.minority)


def certified_again(seed, rows=3000):
    """(bound, truth) for `encoder.certify` on half of the fit's own rows."""
    rng = np.random.default_rng(seed)
    table, fresh = applicants(rng, rows, 0.5), applicants(rng, 20_000, 0.5)
    encoder = sa.fit(features(table), table.y, table.minority, adversary="any", seed=seed)
    bound = encoder.certify(features(table[::2]), table.minority[::2]).advantage
    return bound, distance(encoder.transform(fresh), fresh.minority)


EVERYDAY = {
    "a group of 10% oversampled to half": oversampled,
    "a class of Y oversampled to half": partial(oversampled, by="y"),
    "8 visits a person, with a column of their numbers": patients,
    "the same as a file, with names as text": partial(patients, in_file=True),
    "a frozen forest, on other rows": partial(frozen_forest, on_its_own_rows=False),
    "a frozen forest, on its own rows": partial(frozen_forest, on_its_own_rows=True),
    "S in another order than X": reordered,
    "`encoder.certify` on the fit's own rows": certified_again,
}
FRAMES = {
    "a frame with rare categories": from_frame,
    "the same as a `Categorical`": partial(from_frame, town="category"),
    "with gaps too": partial(from_frame, gaps=True),
    'with gaps, `kernel="table"`': partial(from_frame, gaps=True, kernel="table"),
    "the command, with rare categories": partial(from_frame, in_file=True),
    "the command, with gaps, `--kernel table`": partial(
        from_frame, gaps=True, kernel="table", in_file=True
    ),
}
CASES = {
    "`certify`, equal groups": partial(known_levels, sizes=[500, 500]),
    "`certify`, groups of 40 and 4,000": partial(known_levels, sizes=[40, 4000]),
    "`certify`, 30 groups": partial(known_levels, sizes=[150] * 30, levels=2),
    "`certify`, 20 rows a person": partial(known_levels, sizes=[100, 100], repeats=20),
    "`fit`, equal groups": partial(fitted, people=1200, shares=[0.5, 0.5]),
    "`fit`, a group of 4%": partial(fitted, people=2000, shares=[0.04, 0.96]),
    "`fit`, 8 groups": partial(fitted, people=2400, shares=[1 / 8] * 8),
    "`fit`, 5 rows a person": partial(fitted, people=500, shares=[0.5, 0.5], repeats=5),
    "`fit`, `max_advantage=0.3`": partial(
        fitted, people=1200, shares=[0.5, 0.5], max_advantage=0.3
    ),
}
CONTROLS = {
    "wrongly: 20 rows a person, without `groups=`": partial(
        known_levels, sizes=[100, 100], repeats=20, declared=False
    ),
    "wrongly: `certify` on the rows of the fit": memorised,
}


REFUSALS = "cannot be certified", "been fitted on these rows", "was fitted on", "different orders"


def simulate(case, runs: int) -> np.ndarray:
    """A (bound, truth) for each run that gave a certificate, and was not refused."""
    found = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The certificate is too weak|On the held-out rows")
        warnings.filterwarnings("ignore", ".*(never saw|the fit saw none|who each row is from)")
        for seed in range(runs):
            try:
                found.append(case(seed))
            except ValueError as error:
                if not any(words in str(error) for words in REFUSALS):
                    raise
    return np.array(found).reshape(-1, 2)


def main() -> None:
    parser = command_line(__doc__, "a few runs of each")
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    args, table = parser.parse_args(), []
    plans = [(CASES, 400, 5), (FRAMES, 100, 1), (EVERYDAY, 20, 1), (CONTROLS, 400, 5)]
    for cases, usual, quick in plans:
        runs = quick if args.quick else usual
        for name in filter(re.compile(args.only).search, cases):
            bound, truth = simulate(cases[name], runs).T
            figures = ["", "", ""]
            if len(bound):
                figures = [f"{truth.mean():.3f}", f"{bound.mean():.3f}", np.sum(truth > bound)]
            table.append([name, runs, runs - len(bound), *figures])
    print(markdown(["case", "runs", "refused", "mean truth", "mean bound", "false"], table))


if __name__ == "__main__":
    main()
