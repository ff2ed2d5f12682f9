"""Erasure against nonlinear probes, with noise, and with a target to keep."""

import pickle

import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from support import close, few_rows_to_erase, make, shared

import spectral_arl as sa
from benchmarks import data, erasure
from spectral_arl._erasers import transport
from spectral_arl._erasers.trial import best_auc
from spectral_arl.sklearn import Eraser


def clouds(n=4000, d=8, groups=2, seed=0, stretch=3.0):
    """Gaussian groups that lie apart, and are each stretched along a column of their own."""
    rng = np.random.default_rng(seed)
    s = rng.integers(groups, size=n)
    X = rng.normal(size=(n, d)) * (1 + (stretch - 1) * np.eye(d)[s]) + 6 * np.eye(d)[-1 - s]
    return X @ np.linalg.qr(np.random.default_rng(1).normal(size=(d, d)))[0], s


def quadratic_auc(Z, s):
    half = len(s) // 2
    p = (
        QuadraticDiscriminantAnalysis(reg_param=1e-3)
        .fit(Z[:half], s[:half])
        .predict_proba(Z[half:])
    )
    return np.mean([roc_auc_score(s[half:] == g, p[:, g]) for g in range(p.shape[1])])


def covariance(A, B):
    return (A - A.mean(axis=0)).T @ (B - B.mean(axis=0)) / len(A)


def nonlinear(X, s, **settings):
    return sa.erase(X, s, adversary="nonlinear", **settings)


@pytest.mark.parametrize("groups", [2, 3])
def test_a_difference_in_spread_is_erased_on_new_rows(groups):
    (X, s), (new, new_s) = clouds(groups=groups), clouds(groups=groups, seed=5)
    eraser = nonlinear(X, s)
    assert quadratic_auc(sa.erase(X, s).transform(new), new_s) > 0.85
    assert quadratic_auc(eraser.transform(new), new_s) < 0.6
    assert eraser.held_out_auc < 0.6
    close(covariance(eraser.transform(X), np.eye(groups)[s]), np.zeros((8, groups)), 1e-12)
    assert (eraser.adversary, eraser.rank, eraser.noise) == ("nonlinear", groups - 1, 0)
    assert f"AUC {eraser.held_out_auc:.2f}" in repr(eraser)


@pytest.mark.filterwarnings("ignore:A nonlinear probe")
def test_sampling_error_in_the_covariances_is_not_turned_into_a_leak(monkeypatch):
    (X, s), (new, new_s) = clouds(600, 60, stretch=1), clouds(6000, 60, seed=5, stretch=1)
    shrunk = quadratic_auc(nonlinear(X, s).transform(new), new_s)
    monkeypatch.setattr(transport, "_confirmed_ratios", lambda ratios, held_out: ratios)
    assert shrunk - 0.5 < (quadratic_auc(nonlinear(X, s).transform(new), new_s) - 0.5) / 2


def variance_kept(X, s, adversary):
    """The share of X's variance that least squares recovers from new rows, once they are erased."""
    fit, train, test = erasure.protocol(len(X))
    Z = sa.erase(X[fit], s[fit], adversary=adversary).transform(X)
    return erasure.variance_kept(X, Z, train, test)


@pytest.mark.parametrize("groups", [2, 3])
def test_it_keeps_most_of_the_variance_that_a_linear_eraser_keeps(groups):
    X, s = clouds(groups=groups)
    assert variance_kept(X, s, "nonlinear") > 0.8 * variance_kept(X, s, "linear")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A nonlinear probe")
@pytest.mark.parametrize(("name", "least"), [("words", 0.94), ("reviews", 0.7)])
def test_real_embeddings_keep_most_of_their_variance(name, least):
    shared(f"{name}.npz")
    X, _, s = data.embeddings(name)
    assert variance_kept(X, s, "nonlinear") >= least


@pytest.mark.slow
def test_the_stated_auc_is_near_that_of_neighbours_on_as_many_fresh_rows():
    shared("words.npz")
    X, _, s = data.embeddings("words")
    eraser = nonlinear(X[:5000], s[:5000], noise=0.8)
    Z, s = eraser.transform(X[5000:10_000]), s[5000:10_000]
    probe = KNeighborsClassifier(20, weights="distance", metric="cosine").fit(Z[:1600], s[:1600])
    found = roc_auc_score(s[1600:], probe.predict_proba(Z[1600:])[:, 1])
    assert found > 0.65
    assert eraser.held_out_auc > found - 0.04


@pytest.mark.slow
def test_near_copies_of_a_person_are_not_taken_for_a_leak():
    rng, person = np.random.default_rng(0), np.arange(150).repeat(12)
    X = rng.normal(size=(150, 10))[person] + 0.05 * rng.normal(size=(1800, 10))
    s = rng.integers(2, size=150)[person]
    with pytest.warns(UserWarning, match="still finds S.*pass groups="):
        assert nonlinear(X, s).held_out_auc > 0.95
    assert nonlinear(X, s, groups=person).held_out_auc < 0.75
    estimator = Eraser(adversary=sa.Nonlinear()).fit(X, sensitive_features=s, groups=person)
    assert estimator.eraser_.held_out_auc < 0.75
    with pytest.raises(ValueError, match=r"strength=3.0, discrete=False\) is for sa.fit"):
        sa.erase(X, s, adversary=sa.Nonlinear(strength=3))


def test_the_columns_units_and_origins_do_not_matter():
    X, s = clouds(1000)
    X = np.column_stack([X, np.full(1000, 3.0)])
    units = np.logspace(-4, 4, 9)
    plain = nonlinear(X, s, noise=0.5).transform(X)
    close(
        nonlinear(X * units + units * 50, s, noise=0.5).transform(X * units + units * 50) / units
        - 50,
        plain,
        1e-4,
    )
    close(plain[:, -1], X[:, -1], 0)


def test_what_it_cannot_hide_is_reported():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=2000)
    X = np.column_stack([s, rng.integers(2, size=(2000, 2)), rng.normal(size=(2000, 4))])
    X[:, 1] = np.where(rng.random(2000) < 0.9, X[:, 2] != s, X[:, 1])
    with pytest.warns(UserWarning, match=r"still finds S with AUC 0\.9.*Raise noise"):
        nonlinear(X[:, 1:], s)
    assert nonlinear(X[:, 1:], s, noise=2).held_out_auc < 0.65


def flat_group(n=1600):
    """One group lies in a plane, which no move of bounded stretch can fill out."""
    rng = np.random.default_rng(0)
    s, X = rng.integers(2, size=n), rng.normal(size=(n, 30))
    X[s == 1, :15] = X[s == 1, :2] @ rng.normal(size=(2, 15)) / 2**0.5
    return X, s


@pytest.mark.parametrize("others", ["rare classes", "another attribute"])
def test_what_is_hidden_does_not_make_up_for_what_is_not(others):
    X, s = flat_group()
    rare = np.where(np.arange(len(s)) < 60, 2 + np.arange(len(s)) % 6, s)
    S = rare if others == "rare classes" else {"s": s, "site": np.arange(len(s)) % 4}
    with pytest.warns(UserWarning, match="still finds S"):
        assert nonlinear(X, S).held_out_auc > 0.95


@pytest.mark.slow
def test_heavier_tails_are_found():
    """Equal means and covariances leave them, and no one column shows much of them."""
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2000)
    scale = np.where(group, np.exp(0.4 * rng.normal(size=2000)), 1)
    eraser = sa.erase(rng.normal(size=(2000, 40)) * scale[:, None], group, adversary="nonlinear")
    assert eraser.held_out_auc > 0.72


@pytest.mark.slow
def test_massive_columns_do_not_blind_the_probe():
    rng = np.random.default_rng(0)
    s, Z = rng.integers(2, size=600), rng.normal(size=(600, 100))
    Z += 3 * (s * rng.choice([-1, 1], 600))[:, None] * rng.choice([-0.1, 0.1], 100)
    massive, folds = np.hstack([Z, 1e3 * rng.normal(size=(600, 2))]), np.arange(600) % 5
    plain = best_auc(Z, [s], folds, "float64", 0)
    assert plain > 0.7 and best_auc(massive, [s], folds, "float64", 0) > plain - 0.05


def test_numbers_and_several_attributes_make_groups():
    X, s = clouds(2000)
    age = X[:, 0] + np.random.default_rng(0).normal(size=2000)
    Z = nonlinear(X, {"site": s, "age": age}).transform(X)
    close(covariance(Z, np.column_stack([s, age])), np.zeros((8, 2)), 1e-11)


def test_rows_of_weight_zero_and_a_class_of_one_row():
    X, s = clouds(1000)
    s[7], weights = 2, np.arange(1000) < 800
    other = np.where(weights[:, None], X, 5 - X)
    a, b = (nonlinear(rows, s, sample_weight=weights).transform(X) for rows in (X, other))
    close(a, b, 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_library_agrees(xp, dtype):
    X, s = clouds(500, 4)
    X = X.astype(dtype)
    expected, eraser = (nonlinear(rows, s, noise=0.5) for rows in (X, xp(X, dtype)))
    Z = eraser.transform(xp(X, dtype))
    assert xp.owns(Z) and eraser.backend == xp.name
    close(Z, expected.transform(X), 1e-4)


def test_it_is_saved_whole(tmp_path):
    X, s = clouds(500)
    eraser = nonlinear(X, s, noise=0.3)
    eraser.save(tmp_path / "eraser.npz")
    for copy in (sa.load(tmp_path / "eraser.npz"), pickle.loads(pickle.dumps(eraser))):
        close(copy.transform(X), eraser.transform(X), 0)
        assert repr(copy) == repr(eraser)


def test_noise_has_its_size_and_depends_only_on_the_row_and_the_seed():
    X, s = (
        np.random.default_rng(0).normal(size=(5000, 6)) * np.logspace(-2, 3, 6),
        np.arange(5000) % 2,
    )
    noise = (sa.erase(X, s, noise=0.7).transform(X) - sa.erase(X, s).transform(X)) / X.std(axis=0)
    close(np.cov(np.hstack([noise / 0.7, X / X.std(axis=0)]).T), np.eye(12), 0.07)
    assert abs(np.mean((noise / 0.7) ** 4) - 3) < 0.15  # as for a Gaussian
    eraser, other = sa.erase(X, s, noise=0.7), sa.erase(X, s, noise=0.7, seed=1)
    Z = eraser.transform(X)
    close(eraser.transform(X[17]) / X.std(axis=0), Z[17] / X.std(axis=0), 1e-10)
    assert np.std((other.transform(X) - Z) / X.std(axis=0)) > 0.9


def test_keep_is_the_least_change_that_leaves_the_covariance_with_the_target(xp):
    X, y, s = make(400, 8)
    Y, S = np.eye(3)[y][:, 1:], s[:, None]
    eraser = sa.erase(xp(X), s, keep=y, ridge=0)
    Z = eraser.transform(X)
    close(covariance(Z, S), np.zeros((8, 1)), 1e-12)
    close(covariance(Z, Y), covariance(X, Y), 1e-12)
    assert np.abs(covariance(sa.erase(X, s).transform(X), Y) - covariance(X, Y)).max() > 0.01
    # Least squares under the constraints W'[C_xs C_xy] = [1 0], by Lagrange's method.
    C, B = covariance(X, X), covariance(X, np.hstack([S, Y]))
    W = np.linalg.solve(C, B) @ np.linalg.inv(B.T @ np.linalg.solve(C, B))[:, :1]
    close(Z, X - (X - X.mean(axis=0)) @ W @ B[:, :1].T, 1e-10)
    assert eraser.rank == 1 and "covariance with Y" in repr(eraser)


@pytest.mark.parametrize(
    ("n", "d", "dtype"), [(60, 40, "float64"), (60, 600, "float64"), (900, 20, "float32")]
)
@few_rows_to_erase
def test_keep_holds_with_any_ridge_shape_and_weights(n, d, dtype):
    X, y, s = make(n, d)
    X, Y, weights = X.astype(dtype), X[:, 3:5] ** 3, np.arange(n) % 3
    Z = sa.erase(X, {"s": s, "y": y}, keep=Y, sample_weight=weights).transform(X)
    X, Y, Z, s = (a.repeat(weights, axis=0).astype(float) for a in (X, Y, Z, s[:, None]))
    tolerance = 1e-10 if dtype == "float64" else 1e-4
    close(covariance(Z, Y), covariance(X, Y), tolerance)
    close(covariance(Z, s), np.zeros((d, 1)), tolerance)


@pytest.mark.filterwarnings("ignore:The covariance with keep stays")
def test_keep_says_why_it_cannot():
    X, y, s = make(400, 8)
    for rows, keep in [(X, s), (X, 2 * y + s), (X[:, :2], y), (X.astype("float32"), s)]:
        with pytest.raises(ValueError, match="would have to vanish and to stay"):
            sa.erase(rows, s, keep=sa.Classes(keep))
    with pytest.warns(UserWarning, match="times their own spread"):
        assert sa.erase(X, X[:, 0], keep=X[:, 0] + 0.05 * X[:, 1]).rank == 1


@pytest.mark.filterwarnings("ignore:The covariance with keep stays")
def test_a_linear_eraser_shows_its_matrices():
    X, y, s = make()
    for rows in (X + 100, (X + 100).astype("float32")):
        eraser = sa.erase(rows, y, keep=s)
        rows = rows.astype("float64")
        close(
            rows - (rows - eraser.mean) @ eraser.weights @ eraser.loadings,
            eraser.transform(rows),
            1e-10,
        )
    with pytest.raises(AttributeError, match="no noise"):
        _ = sa.erase(X, s, noise=1).weights


def test_a_threshold_can_beat_a_linear_eraser_and_its_repr_says_so():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=4000)
    X = np.column_stack([s + 0.3 * rng.normal(size=4000), rng.random(4000) < 0.02 + 0.02 * s])
    eraser = sa.erase(X, s)
    assert abs(roc_auc_score(s, X[:, 1]) - 0.5) < 0.02
    assert roc_auc_score(s, -eraser.transform(X)[:, 1]) > 0.9
    assert "convex loss" in repr(eraser) and "threshold" in repr(eraser)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adversary": "any"}, "adversary must be one of 'linear', 'nonlinear'"),
        ({"noise": -1}, "noise must be a finite number, at least 0"),
        ({"keep": np.arange(150) % 2, "adversary": "nonlinear"}, "keep works with"),
        ({"keep": np.zeros(150)}, "keep is constant.*nothing to keep"),
        ({"keep": np.zeros(9)}, "keep has 9 rows"),
        ({"adversary": "nonlinear", "sample_weight": np.arange(150) < 50}, "at least 100 rows"),
        (
            {"adversary": "nonlinear", "backend": sa.Backend(memory_limit=4000)},
            "nonlinear eraser of 5",
        ),
        ({"adversary": "nonlinear", "S": sa.Classes(np.arange(150) % 101)}, "up to 100 groups"),
        ({"adversary": "nonlinear", "S": np.arange(150) == 3}, "nearly all rows"),
    ],
)
def test_refusals(settings, message):
    X, _, s = make()
    with pytest.raises((ValueError, MemoryError), match=message):
        sa.erase(X, **{"S": s} | settings)


def test_a_nan_is_named():
    X, s = clouds(400)
    for row in range(20, 24):  # one of them is held out of the trial fit
        with pytest.raises(ValueError, match=rf"X\[:, 2\].* row {row}"):
            nonlinear(np.where(np.outer(np.arange(400) == row, np.arange(8) == 2), np.nan, X), s)


def test_the_estimator_and_the_command(cli):
    import pandas as pd

    X, s = clouds(600)
    expected = nonlinear(X, s, noise=0.5, seed=3)
    estimator = sa.sklearn.Eraser(adversary="nonlinear", noise=0.5, random_state=3)
    close(estimator.fit_transform(X, sensitive_features=s), expected.transform(X), 0)
    assert not hasattr(estimator, "partial_fit")
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(s=s)
    table.to_csv("rows.csv", index=False)
    command = ["erase", "rows.csv", "--sensitive", "s", "-o", "eraser.npz"]
    assert "AUC" in cli(*command, "--adversary", "nonlinear", "--noise", 0.5, "--seed", 3)
    close(sa.load("eraser.npz").transform(X), expected.transform(X), 1e-6)
    y = np.random.default_rng(0).normal(size=600)
    table.assign(y=y).to_csv("rows.csv", index=False)
    cli(*command, "--keep", "y")
    close(sa.load("eraser.npz").transform(X), sa.erase(X, s, keep=y).transform(X), 1e-9)
