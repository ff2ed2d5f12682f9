"""Removing a site while a target is held fixed, and adapting to a new site."""

import pickle
import tracemalloc
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import close, few_rows_to_erase, shared

import spectral_arl as sa
from spectral_arl.sklearn import Eraser

both = pytest.mark.parametrize("adversary", ["linear", "nonlinear"])


def hospitals(n=600, d=12, sites=4, own=0.5):
    """Three classes, of which each site favours one, and the classes' means.

    Each site has an offset, and each class one of size `own` at each site.
    """
    rng = np.random.default_rng(0)
    s = rng.integers(sites, size=n)
    y = np.where(rng.random(n) < 0.5, s % 3, rng.integers(3, size=n))
    means, offsets = 2 * rng.normal(size=(3, d)), rng.normal(size=(sites, d))
    X = means[y] + offsets[s] + own * rng.normal(size=(3, sites, d))[y, s]
    return X + rng.normal(size=(n, d)), y, s, means


X, y, s, MEANS = hospitals()
AGE = 50 + 3 * s + 8 * np.random.default_rng(1).normal(size=len(X))


def new_site(shares, n=150, size=1.0):
    """Rows with these shares of the classes, their classes, and their offset."""
    rng = np.random.default_rng(2)
    classes, offset = rng.choice(3, n, p=shares), size * rng.normal(size=12)
    return MEANS[classes] + offset + rng.normal(size=(n, 12)), classes, offset


NEW = new_site([0.2, 0.3, 0.5])[0]


@cache
def fitted(adversary):
    return sa.erase(X, s, given=y, adversary=adversary)


def indicators(codes):
    return 1.0 * (codes[:, None] == np.unique(codes))


def residual(A, T):
    T = np.column_stack([np.ones(len(T)), T])
    return A - T @ np.linalg.lstsq(T, A, rcond=1e-10)[0]


def dense_linear(X, Y, S, rank=None, ridge=None):
    """With a `ridge`, the slopes on Y are spared."""
    spread = residual(X, np.hstack([Y, S])).std(axis=0)
    U, sizes, _ = np.linalg.svd(residual(S, Y), full_matrices=False)
    V = np.linalg.svd(U[:, sizes > 1e-8].T @ X / spread, full_matrices=False)[2][:rank]
    weights, L = (V / spread).T, V * spread
    if ridge is not None:
        T, C = np.hstack([Y, S]), np.cov(residual(X, np.hstack([Y, S])).T, bias=True)
        B = np.linalg.lstsq(T - T.mean(axis=0), X, rcond=1e-10)[0][: Y.shape[1]]
        signal = np.atleast_2d(np.cov(((Y - Y.mean(axis=0)) @ B).T, bias=True))
        total = signal + (C + ridge * np.diag(np.diag(C))) / (1 + ridge)
        kept = scipy.linalg.null_space(L)
        weights -= kept @ np.linalg.solve(kept.T @ total @ kept, kept.T @ signal @ weights)
    return lambda rows: rows - (rows - X.mean(axis=0)) @ weights @ L


def dense_nonlinear(X, y, s, ridge, rank=None, worth=1):
    """Each row counts as `worth` rows."""
    Y, S = indicators(y), indicators(s)
    classes, sites = np.vsplit(np.linalg.lstsq(np.hstack([Y, S]), X, rcond=1e-10)[0], [3])
    classes, sites = classes + S.mean(axis=0) @ sites, sites - S.mean(axis=0) @ sites
    means, offsets, counts = [], [], []
    for k, g in np.ndindex(3, len(sites)):
        own = X[(y == k) & (s == g)] - classes[k] - sites[g]
        offsets.append(sites[g] + own.sum(axis=0) / (len(own) + 3 / worth))
        means.append(classes[k] + offsets[-1])
        counts.append(worth * len(own) + 1)
    C = np.cov(residual(X, indicators(3 * s + y)).T, bias=True)
    precision = np.linalg.inv((C + ridge * np.diag(np.diag(C))) / (1 + ridge))

    def transform(rows):
        apart = rows[:, None] - np.array(means)
        p = softmax(np.log(counts) - np.sum(apart @ precision * apart, axis=2) / 2, axis=1)
        return dense_linear(X, Y, S, rank)(rows - p @ np.array(offsets))

    return transform


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize(
    ("given", "Y"),
    [
        (y, indicators(y)),
        (AGE, AGE[:, None]),
        (pd.DataFrame({"grade": y, "age": AGE}), np.column_stack([indicators(y), AGE])),
    ],
    ids=["classes", "a number", "both"],
)
def test_the_linear_eraser_is_the_dense_one(given, Y, rank):
    eraser = sa.erase(X, s, given=given, rank=rank)
    ridge = None if given is y else eraser.ridge
    close(eraser.transform(NEW), dense_linear(X, Y, indicators(s), rank, ridge)(NEW), 1e-9)
    assert f"held fixed, along {rank or 3} directions" in repr(eraser)
    Z = X - (X - eraser.mean) @ eraser.weights @ eraser.loadings
    close(eraser.transform(X), Z, 1e-10)
    left = np.abs(residual(indicators(s), Y).T @ Z).max() / len(X)
    assert (eraser.rank, left < 1e-10) == (rank or 3, rank is None)
    assert f"{1 - Z.var(axis=0).sum() / X.var(axis=0).sum():.1%} of the variance" in repr(eraser)


@pytest.mark.parametrize("rank", [None, 3, 1, 0])
def test_the_nonlinear_eraser_is_the_dense_one_even_with_empty_pairs(rank):
    keep = (y != 1) | (s != 2)
    keep[np.flatnonzero((y == 0) & (s == 1))[1:]] = False
    rows = X[keep]
    eraser = sa.erase(rows, s[keep], given=y[keep], adversary="nonlinear", rank=rank)
    close(
        eraser.transform(X),
        dense_nonlinear(rows, y[keep], s[keep], eraser.ridge, eraser.rank)(X),
        1e-8,
    )
    assert rank in (None, eraser.rank)
    removed = 1 - eraser.transform(rows).var(axis=0).sum() / rows.var(axis=0).sum()
    assert f"{removed:.1%} of the variance" in repr(eraser)
    assert (eraser.adversary, eraser.held_out_auc) == ("nonlinear", None)


@few_rows_to_erase
@pytest.mark.parametrize("columns", [100, 520], ids=["by columns", "by rows"])
def test_more_columns_than_rows(columns):
    rows, classes, sites, _ = hospitals(90, columns)
    rows, new, labels = rows[:80] / 10, rows[80:] / 10, (classes[:80], sites[:80])
    linear = sa.erase(rows, labels[1], given=labels[0])
    close(linear.transform(new), dense_linear(rows, *map(indicators, labels))(new), 1e-9)
    other = sa.erase(rows, labels[1], given=labels[0], adversary="nonlinear")
    close(other.transform(new), dense_nonlinear(rows, *labels, other.ridge)(new), 1e-7)


def test_the_class_survives_where_plain_erasure_loses_it():
    rng = np.random.default_rng(0)
    site = rng.integers(3, size=2000)
    kind = np.where(site == 2, rng.integers(2, size=2000), site)
    rows = rng.normal(size=(2000, 4)) + 6 * np.column_stack([kind, indicators(site)])

    def accuracy(eraser):
        Z = eraser.transform(rows)
        return LogisticRegression().fit(Z[:1000], kind[:1000]).score(Z[1000:], kind[1000:])

    assert accuracy(sa.erase(rows[:1000], site[:1000])) < 0.85
    assert accuracy(sa.erase(rows[:1000], site[:1000], given=kind[:1000])) > 0.99


def test_only_the_nonlinear_eraser_removes_offsets_that_differ_by_class():
    rows, classes, sites, _ = hospitals(3000, own=1.5)

    def left(adversary):
        eraser = sa.erase(rows[:1500], sites[:1500], given=classes[:1500], adversary=adversary)
        Z, k, g = eraser.transform(rows[1500:]), classes[1500:], sites[1500:]
        return np.var(residual(Z, indicators(k)) - residual(Z, indicators(3 * g + k)))

    assert left("nonlinear") < 0.05 * left("linear")


@both
def test_the_units_and_origin_of_a_column_change_nothing(adversary):
    scale = 10.0 ** np.arange(-6, 6)
    eraser = sa.erase((X + 100) * scale, s, given=y, adversary=adversary)
    for found, expected in (
        (eraser, fitted(adversary)),
        (eraser.adapt((NEW + 100) * scale), fitted(adversary).adapt(NEW)),
    ):
        close(found.transform((NEW + 100) * scale) / scale - 100, expected.transform(NEW), 1e-7)


@both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_columns_that_are_constant_or_a_label(adversary, dtype):
    rows = np.column_stack([X, np.full(len(X), 0.1), s, y]).astype(dtype)
    Z = sa.erase(rows, s, given=y, adversary=adversary).transform(rows)
    assert np.ptp(Z[:, -3]) == np.ptp(Z[:, -2]) == 0
    close(Z[:, -1], y, 1e-6)


@both
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-3)])
def test_every_library_gives_the_same_eraser(xp, adversary, dtype, tolerance):
    with xp.ops.context():
        rows, new = xp(X, dtype), xp(NEW, dtype)
    eraser, expected = sa.erase(rows, s, given=y, adversary=adversary), fitted(adversary)
    assert eraser.backend == xp.name and xp.owns(eraser.transform(new))
    close(eraser.transform(new), expected.transform(NEW), tolerance)
    close(eraser.adapt(new).transform(new), expected.adapt(NEW).transform(NEW), tolerance)


@both
def test_weights_are_repeated_rows(adversary):
    weights = np.where(s == 3, 0, 1 + np.arange(len(X)) % 2)
    at = np.repeat(np.arange(len(X)), weights)
    weighted = sa.erase(X, s, given=y, sample_weight=weights, adversary=adversary)
    if adversary == "linear":
        expected = dense_linear(X[at], indicators(y[at]), indicators(s[at]))
    else:  # the shrinkage counts rows by Kish's sample size
        worth = weights.sum() / (weights @ weights)
        expected = dense_nonlinear(X[at], y[at], s[at], weighted.ridge, worth=worth)
    close(weighted.transform(NEW), expected(NEW), 1e-9)
    masked = sa.erase(X, s, given=y, sample_weight=s < 3, adversary=adversary)
    subset = sa.erase(X[s < 3], s[s < 3], given=y[s < 3], adversary=adversary)
    mixed, real = np.vstack([X[:50], NEW]), np.arange(200) >= 50
    close(masked.transform(NEW), subset.transform(NEW), 1e-9)
    close(
        masked.adapt(mixed, sample_weight=real).transform(X), subset.adapt(NEW).transform(X), 1e-9
    )


@both
def test_tokens_groups_sparse_rows_and_small_blocks(adversary):
    expected = fitted(adversary)
    padded = np.concatenate([X.reshape(100, 6, 12), np.full((100, 1, 12), np.nan)], axis=1)
    S, Y = (np.column_stack([v.reshape(100, 6), np.full(100, -100)]) for v in (s, y))
    for eraser in (
        sa.erase(padded, S, given=Y, sample_weight=S >= 0, adversary=adversary),
        sa.erase(X, s, given=y, groups=np.arange(600) // 2, adversary=adversary),
        sa.erase(scipy.sparse.csr_array(X), s, given=y, adversary=adversary),
        sa.erase(X, s, given=y, backend=sa.Backend(memory_limit="200kB"), adversary=adversary),
    ):
        close(eraser.transform(NEW), expected.transform(NEW), 1e-9)
        assert repr(eraser) == repr(expected)
    adapted = expected.adapt(padded, sample_weight=S >= 0)
    close(adapted.transform(NEW), expected.adapt(X).transform(NEW), 1e-9)


@both
def test_dask(adversary):
    rows = pytest.importorskip("dask.array").from_array(X, chunks=(250, 5))
    eraser = sa.erase(rows, s, given=y, adversary=adversary)
    close(eraser.transform(NEW), fitted(adversary).transform(NEW), 1e-9)
    close(eraser.adapt(rows).transform(NEW), fitted(adversary).adapt(X).transform(NEW), 1e-9)


def test_moments_of_one_site_at_a_time():
    moments = sum(sa.Moments().update(X[s == g], y[s == g], s[s == g]) for g in range(4))
    eraser, expected = moments.eraser(given=True, rank=2), sa.erase(X, s, given=y, rank=2)
    close(eraser.transform(NEW), expected.transform(NEW), 1e-9)
    close(eraser.adapt(NEW).transform(NEW), expected.adapt(NEW).transform(NEW), 1e-9)
    close(moments.eraser().transform(NEW), sa.erase(X, s).transform(NEW), 1e-9)
    with pytest.raises(TypeError, match=r"update\(X, Y, S\).*eraser\(given=True\)"):
        moments.eraser(given=y)
    with pytest.raises(ValueError, match="needs Y"):
        sa.Moments().update(X, S=s).eraser(given=True)
    with pytest.raises(ValueError, match="needs the covariance of Y with S"):
        sa.Moments.from_covariances(np.eye(2), [0.5, 0], [0, 0.5], 1.0, 1.0).eraser(given=True)


def test_the_estimator():
    estimator = Eraser(given=True, adversary="nonlinear", sensitive_columns=12)
    found = estimator.fit_transform(np.column_stack([X, s]), y)
    close(found, fitted("nonlinear").transform(X), 1e-9)
    batched = Eraser(given=True, rank=2)
    for rows in np.split(np.arange(600), 2):
        batched.partial_fit(X[rows], y[rows], sensitive_features=s[rows])
    close(batched.transform(X), sa.erase(X, s, given=y, rank=2).transform(X), 1e-9)
    with pytest.raises(ValueError, match="requires y to be passed"):
        Eraser(given=True).fit(X, sensitive_features=s)
    with pytest.raises(TypeError, match="given=True, and the target as the y"):
        Eraser(given=y).fit(X, y, sensitive_features=s)


def test_the_commands(cli):
    columns = [f"c{j}" for j in range(12)]
    table = pd.DataFrame(X, columns=columns).assign(grade=y, site=np.array(list("abcd"))[s])
    table.to_csv("sites.csv", index=False)
    pd.DataFrame(NEW, columns=columns).to_csv("new.csv", index=False)
    erase = "erase", "sites.csv", "--sensitive", "site", "-o", "e.npz"
    printed = cli(*erase, "--given", "grade", "--adversary", "nonlinear", "--rank", 2)
    assert "of the variance of X" in printed and "use spectral-arl adapt" in printed
    assert "on 150 rows" in cli("adapt", "e.npz", "new.csv", "-o", "a.npz")
    assert "'site' has 4 values" in cli("adapt", "e.npz", "sites.csv", "-o", "b.npz")
    cli("transform", "a.npz", "new.csv", "-o", "z.csv")
    expected = sa.erase(X, s, given=y, adversary="nonlinear", rank=2).adapt(NEW)
    close(pd.read_csv("z.csv").to_numpy(), expected.transform(NEW), 1e-8)
    assert "--keep or --given" in cli(*erase, "--given", "grade", "--keep", "c0", code=2)
    assert "--rank works with --given" in cli(*erase, "--rank", 2, code=2)
    cli(*erase, "--ignore", "grade")
    assert "fitted with --given" in cli("adapt", "e.npz", "new.csv", "-o", "a.npz", code=2)


@both
@pytest.mark.parametrize("noise", [0, 0.5])
def test_a_saved_eraser_can_be_adapted_and_saved_again(adversary, noise, tmp_path):
    eraser = sa.erase(X, s, given=y, adversary=adversary, noise=noise)
    for model in (eraser, adapted := eraser.adapt(NEW)):
        model.save(tmp_path / "model")
        for copy in (sa.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            close(copy.transform(NEW), model.transform(NEW), 0)
            close(copy.adapt(NEW).transform(NEW), adapted.transform(NEW), 0)
            assert (repr(copy), copy.adversary) == (repr(model), adversary)
    added = adapted.transform(NEW) - fitted(adversary).adapt(NEW).transform(NEW)
    assert np.std(added / X.std(axis=0)) == pytest.approx(noise, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"given": s % 2}, "cannot be told apart.*each site has one class"),
        ({"given": s % 2, "adversary": "nonlinear"}, "cannot be told apart.*one class"),
        ({"given": 1.37 * np.float32(s) + 1e-5 * AGE}, "cannot be told apart.*one value"),
        ({"given": {"age": AGE, "ill": s > 1}}, r"given\['ill'\] and S cannot be told apart"),
        ({"given": 3 * s + y}, "cannot be told apart.*each class comes from one site"),
        ({"given": np.where(y, AGE, np.nan)}, "given contains NaN at row"),
        ({"given": 0 * y}, "given is constant"),
        ({"given": y[1:]}, "given has 599 rows"),
        ({"given": AGE, "adversary": "nonlinear"}, "must hold classes.*into narrow bins"),
        ({"given": y, "keep": y}, "keep or given, not both"),
        ({"given": y, "rank": 0}, "rank must be a whole number, at least 1"),
        ({"given": "grade"}, "got the text 'grade'.*the column itself"),
        ({"given": "clusters", "keep": y}, "keep or given, not both"),
        ({"rank": 2}, "rank works with given only"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        sa.erase(X, s, **settings)


@pytest.mark.parametrize(("adversary", "rank"), [("linear", None), ("linear", 3), ("nonlinear", 3)])
def test_a_site_with_a_class_of_its_own_keeps_that_class(adversary, rank):
    classes = np.where(s == 3, 3, y)
    with pytest.warns(UserWarning, match="partly confounded.*100.0%.*left in X"):
        eraser = sa.erase(X, s, given=classes, adversary=adversary, rank=rank)
    assert eraser.rank == 2
    assert np.linalg.norm(eraser.transform(X)[s == 3].mean(axis=0) - X.mean(axis=0)) > 2


def test_sites_that_hardly_overlap_in_age():
    with pytest.warns(UserWarning, match="partly confounded.*poorly known"):
        sa.erase(X, s, given=AGE + 100 * s)


def test_hundreds_of_sites_lose_only_the_directions_in_which_they_differ():
    rng = np.random.default_rng(0)
    site, age = rng.integers(200, size=4000), rng.normal(size=4000)
    rows = rng.normal(size=(4000, 30))
    rows[:, :2] += 3 * rng.normal(size=(200, 2))[site]
    rows[:, 2] += 3 * age
    for rank in (None, 2):
        Z = sa.erase(rows, sa.Classes(site), given=age, rank=rank).transform(rows)
        assert np.std(Z - rows * (np.arange(30) > 1), axis=0).max() < 0.1  # from 3, in two
    offsets = rng.normal(size=(200, 30))
    with pytest.warns(UserWarning, match="Nothing of X is left.*Set rank below 30"):
        sa.erase(rows + offsets[site], sa.Classes(site), given=age)
    with pytest.warns(UserWarning, match="removes 24 of the 60 directions.*Set rank"):
        wide = np.hstack([rows, rng.normal(size=(4000, 30))])
        sa.erase(wide + rng.normal(size=(25, 60))[site % 25], sa.Classes(site % 25), given=age)


@both
@pytest.mark.parametrize("real", [0, 1, 3])
def test_only_differences_beyond_chance_are_removed(adversary, real):
    rng = np.random.default_rng(real)
    classes, sites = rng.integers(2, size=4000), rng.integers(8, size=4000)
    rows = rng.normal(size=(4000, 10)) + 1.2 * classes[:, None] * (np.arange(10) > 2)
    rows[:, :real] += 0.5 * rng.normal(size=(8, real))[sites]
    fit = rows[:2000], sa.Classes(sites[:2000])

    def accuracy(Z):
        return classifier(Z[:2000], classes[:2000]).score(Z[2000:], classes[2000:])

    eraser = sa.erase(*fit, given=classes[:2000], adversary=adversary)
    assert eraser.rank == real or (adversary == "nonlinear" and eraser.rank < real)
    assert accuracy(eraser.transform(rows)) > accuracy(rows) - 0.01


@few_rows_to_erase
@pytest.mark.parametrize(("n", "d"), [(2000, 3), (300, 100), (100, 100), (60, 200)])
def test_chance_is_seldom_taken_for_an_offset_whatever_the_shape(n, d):
    rng, ranks = np.random.default_rng(0), []
    for _ in range(10):
        rows = rng.normal(size=(n, d)) + rng.random() * rng.normal(size=(n, 1))
        sites, classes = rng.integers(5, size=n), rng.integers(2, size=n)
        ranks.append(sa.erase(rows * np.arange(1, d + 1), sites, given=classes).rank)
    assert sum(ranks) <= 1


def test_an_eraser_of_no_direction_can_be_saved_and_adapted(tmp_path):
    rows = np.random.default_rng(0).normal(size=X.shape) + MEANS[y]
    sa.erase(rows, s, given=y).save(tmp_path / "model")
    eraser = sa.load(tmp_path / "model")
    assert eraser.rank == 0 and "along 0 directions" in repr(eraser)
    close(eraser.transform(NEW), NEW, 1e-12)
    close(eraser.adapt(rows + 1).transform(rows + 1), rows, 0.05)


@pytest.mark.parametrize("gaps", ["none", "ten rows"])
def test_it_is_said_when_the_offsets_span_every_column(gaps):
    rng = np.random.default_rng(0)
    classes, sites = rng.integers(2, size=2000), rng.integers(20, size=2000)
    rows = rng.normal(size=(2000, 6)) + rng.normal(size=(20, 6))[sites]
    if gaps == "ten rows":  # which add six columns of marks, all alike
        rows[:10] = np.nan
    with pytest.warns(UserWarning, match="Nothing of X is left.*Set rank below"):
        sa.erase(pd.DataFrame(rows), sa.Classes(sites), given=classes)
    with pytest.warns(UserWarning, match="Nothing of X is left"):
        sa.erase(np.tile(rows[10:], 2), sa.Classes(sites[10:]), given=classes[10:])
    wider = np.column_stack([np.tile(rows[10:], 2), rng.normal(size=1990)])
    with pytest.warns(UserWarning, match=r"Little of X is left.*12 of its 13 columns"):
        sa.erase(wider, sa.Classes(sites[10:]), given=classes[10:])


def with_codes(columns):
    rows = X.copy()
    rows[5:20, columns] = -9999
    return rows, np.r_[:5, 20:600]


@pytest.mark.parametrize("columns", [2, slice(None)], ids=["one column", "whole rows"])
@pytest.mark.parametrize(
    "settings", [{"given": y}, {"given": y, "adversary": "nonlinear"}, {"given": "clusters"}]
)
def test_a_code_for_missing_is_left_out_of_the_offsets(settings, columns):
    rows, usual = with_codes(columns)
    with pytest.warns(UserWarning, match="15 of the 600 rows.*-9999 at row 5.*left out of the fit"):
        eraser = sa.erase(rows, s, **settings)
    if settings["given"] is y:
        settings = settings | {"given": y[usual]}
    close(eraser.transform(NEW), sa.erase(X[usual], s[usual], **settings).transform(NEW), 1e-9)


def test_codes_in_most_rows_are_refused():
    rows = X.copy()
    rows[np.arange(480), np.arange(480) % 12] = -9999
    with pytest.raises(ValueError, match=r"480 of the 600 rows.*too many to leave out"):
        sa.erase(rows, s, given=y)


def test_heavy_tails_and_a_far_site_are_no_codes():
    sites = np.where(np.arange(600) < 40, 4, s)
    rows = np.column_stack([X, 1000 * (sites == 4) + AGE / 8, np.exp(2 * AGE / 8 - 12)])
    assert "600 training rows" in repr(sa.erase(rows, sites, given=y, adversary="nonlinear"))


@pytest.mark.parametrize("weighted", [False, True])
def test_more_pairs_than_columns_give_the_dense_eraser(xp, weighted):
    rows, classes, sites, _ = hospitals(3000, 12, 80)
    weights = 1 + weighted * (np.arange(3000) % 2)
    with xp.ops.context():
        placed = xp(rows)
    settings = {"adversary": "nonlinear", "rank": 2, "sample_weight": weights}
    eraser = sa.erase(placed, sa.Classes(sites), given=classes, **settings)
    at, worth = np.repeat(np.arange(3000), weights), weights.sum() / (weights @ weights)
    expected = dense_nonlinear(rows[at], classes[at], sites[at], eraser.ridge, 2, worth)
    close(eraser.transform(NEW), expected(NEW), 1e-8)


@pytest.mark.slow
def test_memory_grows_in_step_with_the_pairs():
    rng, peaks = np.random.default_rng(0), []
    rows = rng.normal(size=(50_000, 64))
    for count in (50, 200):
        classes, sites = (sa.Classes(rng.integers(k, size=len(rows))) for k in (50, count))
        tracemalloc.start()
        sa.erase(rows, sites, given=classes, adversary="nonlinear")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(4 * peaks[0], 300e6)


def test_more_sites_than_columns_cost_the_nonlinear_eraser_no_classes():
    rows, classes, sites, _ = hospitals(6000, 10, 24)
    rows, new = np.split(rows, 2)
    eraser = sa.erase(rows, sa.Classes(sites[:3000]), given=classes[:3000], adversary="nonlinear")
    Z, later = map(eraser.transform, (rows, new))
    assert classifier(Z, classes[:3000]).score(later, classes[3000:]) > 0.98
    assert robustness_index(later[:600], classes[3000:3600], sites[3000:3600]) > 0.95


def test_directions_that_confuse_the_classes_are_reported_or_spared():
    rng = np.random.default_rng(0)
    classes, sites = rng.integers(2, size=4000), sa.Classes(rng.integers(12, size=4000))
    rows = rng.normal(size=(4000, 30)) + 0.55 * classes[:, None]
    rows += 0.2 * rng.normal(size=(12, 30))[sites.values]  # small, but beyond chance
    with pytest.warns(UserWarning, match="brings classes of given closer"):
        Z = sa.erase(rows, sites, given=classes).transform(rows)
    spared = sa.erase(rows, sites, given=classes, adversary="nonlinear").transform(rows)
    before, linear, nonlinear = (
        classifier(A, classes).score(A, classes) for A in (rows, Z, spared)
    )
    assert linear < before - 0.02 < before - 0.01 < nonlinear


@pytest.mark.parametrize("seed", range(5))
def test_noise_in_the_means_of_classes_is_no_harm(seed):
    rng = np.random.default_rng(seed)
    classes, sites = (sa.Classes(rng.integers(count, size=300)) for count in (4, 6))
    for adversary in ("linear", "nonlinear"):
        rows = rng.normal(size=(300, 20)) + rng.normal(size=(6, 20))[sites.values]
        eraser = sa.erase(rows, sites, given=classes, adversary=adversary)
        assert eraser.rank == 5


def test_a_direction_that_all_sites_share_goes_at_some_cost():
    rng = np.random.default_rng(0)
    classes, sites = rng.integers(2, size=4000), rng.integers(6, size=4000)
    rows = rng.normal(size=(4000, 8)) + classes[:, None]
    rows[:, 0] += 4 * sites
    eraser = sa.erase(rows, sa.Classes(sites), given=classes, adversary="nonlinear")
    new = rows[:500] + 30 * np.eye(8)[0]
    assert eraser.rank == 1
    assert abs(eraser.transform(new)[:, 0].mean() - rows[:, 0].mean()) < 0.5


@both
def test_one_confounded_column_of_a_frame_is_refused(adversary):
    with pytest.raises(ValueError, match=r"given\['ill'\] and S cannot be told apart"):
        sa.erase(X, s, given=pd.DataFrame({"grade": y, "ill": s > 1}), adversary=adversary)


@both
def test_adapting_to_clusters_does_not_depend_on_their_names(adversary):
    rng = np.random.default_rng(0)
    stage, site = rng.integers(8, size=2400), np.arange(2400) // 600
    rows = rng.normal(size=(2400, 20)) + 0.7 * rng.normal(size=(4, 20))[site]
    rows[:, 0] += 5 * stage
    Z = [
        sa.erase(rows[:1800], site[:1800], given=names[stage[:1800]], adversary=adversary)
        .adapt(rows[1800:])
        .transform(rows[1800:])
        for names in np.array([list("abcdefgh"), list("dgahcfbe")])
    ]
    close(*Z, 1e-6)


def test_the_audit_finds_an_offset_that_differs_by_class():
    rng = np.random.default_rng(0)
    classes, site = rng.integers(8, size=1600), rng.integers(2, size=1600)
    offsets = rng.normal(size=(8, 40))
    offsets *= 1.5 / np.linalg.norm(offsets, axis=1, keepdims=True)
    rows = rng.normal(size=(1600, 40)) + (site - 0.5)[:, None] * offsets[classes]
    (found,) = sa.audit(rows, classes, site).robustness  # in which the classes do not show
    assert np.mean([within.auc.value for within in found.within_classes]) > 0.7


def test_offsets_along_the_target_are_reported():
    rows = np.random.default_rng(0).normal(size=(600, 4))
    rows[:, 0] += 3 * (y > 0) + 10 * (s > 1)
    with pytest.warns(UserWarning, match="directions that carry given.*rank=0"):
        sa.erase(rows, s > 1, given=y > 0)
    Z = sa.erase(rows, s > 1, given=y > 0, adversary="nonlinear", rank=0).transform(rows)
    assert np.corrcoef(Z[:, 0], y > 0)[0, 1] > 0.8


ONE_CLASS = pytest.param(
    [0, 1, 0], marks=pytest.mark.filterwarnings("ignore:These rows cannot tell")
)


@pytest.mark.parametrize("shares", [[1 / 3] * 3, [0.9, 0.08, 0.02], [0, 0.5, 0.5], ONE_CLASS])
@both
def test_adapting_is_as_good_as_knowing_the_classes(adversary, shares):
    rows, classes, offset = new_site(shares)
    plain, known, sites, _ = hospitals(own=0)
    eraser = sa.erase(plain, sites, given=known, adversary=adversary)
    Z = eraser.transform(plain)
    usual = np.array([Z[known == k].mean(axis=0) for k in range(3)])[classes]
    before, after, centred = (
        np.linalg.norm(np.mean(found - usual, axis=0))
        for found in (
            eraser.transform(rows),
            eraser.adapt(rows).transform(rows),
            eraser.transform(rows - rows.mean(axis=0) + plain.mean(axis=0)),
        )
    )
    assert after < 0.05 and before > np.linalg.norm(offset) / 2
    assert centred > 2 or min(shares) > 0.3


@both
@pytest.mark.parametrize("known", [True, False], ids=["a known offset", "a new offset"])
@pytest.mark.parametrize(("count", "there"), [(2, 1), (2, 2), (6, 1), (6, 3), (6, 6)])
def test_adapting_to_overlapping_classes_does_no_harm(adversary, known, count, there):
    rng = np.random.default_rng(0)
    means, offsets = rng.normal(size=(count, 32)) * 0.15, rng.normal(size=(5, 32))
    classes, sites = rng.integers(count, size=3000), rng.integers(4, size=3000)
    rows = means[classes] + offsets[sites] + rng.normal(size=(3000, 32))
    eraser = sa.erase(rows, sites, given=sa.Classes(classes), adversary=adversary)
    model, truth = classifier(eraser.transform(rows), classes), rng.integers(there, size=2000)
    new = means[truth] + offsets[1 if known else 4] + rng.normal(size=(2000, 32))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "These rows cannot tell")
        adapted = eraser.adapt(new)
    before, after = (model.score(e.transform(new), truth) for e in (eraser, adapted))
    assert after > before - 0.03


@both
def test_a_direction_in_doubt_is_left_and_the_others_are_adapted(adversary):
    rng = np.random.default_rng(0)
    tumour, sites = rng.integers(2, size=4000), rng.integers(3, size=4000)
    rows = (
        rng.normal(size=(4000, 4)) + np.outer(tumour, [1, 0, 0, 0]) + np.outer(sites, [0, 1, 0, 0])
    )
    eraser = sa.erase(rows, sites, given=tumour, adversary=adversary)
    new = rows[(tumour == 1) & (sites == 2)] + [0, 0, 2, 0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "These rows cannot tell")
        means = eraser.adapt(new).transform(new).mean(axis=0)
    assert abs(means[0] - 1) < 0.15 and abs(means[2]) < 0.1


def test_adapting_keeps_an_older_site_older():
    rng = np.random.default_rng(0)
    site = np.arange(1500) % 5
    age = 45 + 30 * (site == 4) + 8 * rng.normal(size=1500)
    slope, offsets = np.r_[np.full(10, -0.1), np.zeros(10)], 2 * rng.normal(size=(5, 20))
    offsets[4, :10] = 0  # along the slope, no one could tell this offset from age
    rows, fit = np.outer(age, slope) + offsets[site] + rng.normal(size=(1500, 20)), site < 4
    eraser = sa.erase(rows[fit], site[fit], given=age[fit])
    Z, adapted = eraser.transform(rows), eraser.adapt(rows[~fit]).transform(rows[~fit])
    line = LinearRegression().fit(age[fit, None], Z[fit])
    expected = line.predict(age[~fit, None])
    older = np.linalg.norm(expected.mean(axis=0) - Z[fit].mean(axis=0))
    errors = [np.linalg.norm(np.mean(found - expected, axis=0)) for found in (adapted, Z[~fit])]
    assert errors[0] < 0.25 * older and errors[0] < 0.3 * errors[1]


def scans():
    """Correlated columns in mixed units, whole years of age, sites, and the slopes on age."""
    rng = np.random.default_rng(0)
    site = np.arange(1600) % 16
    age = 15 + 4 * site + rng.integers(-12, 13, size=1600)
    slopes, units = -0.04 * rng.random(60), 10 ** rng.uniform(-1, 4, 60)
    offsets = 0.4 * rng.normal(size=(16, 60)) + 0.4 * rng.normal(size=(16, 1))
    noise = 0.7 * rng.normal(size=(1600, 60)) + 0.6 * rng.normal(size=(1600, 1))
    return (np.outer(age, slopes) + offsets[site] + noise) * units, age, site, slopes * units


def test_correlated_columns_keep_most_of_their_slopes_on_age():
    rows, age, site, slopes = scans()
    Z = sa.erase(rows[:800], site[:800], given=sa.Numeric(age[:800])).transform(rows[800:])
    kept = np.polyfit(age[800:], Z, 1)[0] / slopes
    assert 0.7 < np.median(kept) < 1  # an orthogonal projection keeps about a quarter


@pytest.mark.parametrize("years", [1, 10])
@both
def test_ages_that_are_read_as_classes_keep_an_older_site_older(adversary, years):
    rows, age, site, _ = scans()
    fit = site != 14
    eraser = sa.erase(
        rows[fit], site[fit], given=sa.Classes(age[fit] // years), adversary=adversary
    )
    line = LinearRegression().fit(eraser.transform(rows[fit]), age[fit])
    before, after = (
        line.predict(e.transform(rows[~fit])) for e in (eraser, eraser.adapt(rows[~fit]))
    )
    assert abs(after.mean() - before.mean()) < 2 and after.mean() > 62  # of 71; the fit's is 43


def test_two_lineages_of_classes_are_no_number():
    rng = np.random.default_rng(0)
    kind, site = rng.integers(6, size=900), rng.integers(3, size=900)
    means = 4 * np.column_stack([indicators(kind), 4 * (kind > 2), indicators(site)])
    rows = means + rng.normal(size=means.shape)
    eraser, new = sa.erase(rows, site, given=kind), rows[kind % 3 > 0]
    assert np.abs(eraser.adapt(new).transform(new) - eraser.transform(new)).max() < 0.2


@both
def test_an_adapted_eraser_is_a_fixed_map_and_adapts_afresh(adversary):
    eraser = fitted(adversary)
    before, adapted = eraser.transform(NEW), eraser.adapt(NEW)
    close(adapted.transform(NEW[:1]), adapted.transform(NEW)[:1], 1e-12)
    close(eraser.adapt(X[s == 0]).adapt(NEW).transform(NEW), adapted.transform(NEW), 0)
    close(eraser.transform(NEW), before, 0)
    assert "adapted to one new site, on 150 rows" in repr(adapted)
    assert not hasattr(adapted, "weights")


def test_adapt_says_what_it_cannot_do():
    eraser = fitted("linear")
    with pytest.warns(UserWarning, match="12 rows are too few.*at least 30"):
        eraser.adapt(NEW[:12])
    with pytest.warns(UserWarning, match="cannot tell.*its mix.*lacks some"):
        eraser.adapt(new_site([1, 0, 0], size=0)[0] + (MEANS[1] - MEANS[0]) / 2)
    with pytest.raises(ValueError, match="Only an eraser that was fitted with given"):
        sa.erase(X, s).adapt(NEW)
    with pytest.raises(ValueError, match="has 11 columns"):
        eraser.adapt(NEW[:, 1:])
    for model in (eraser, sa.erase(X, s, given=AGE)):
        with pytest.raises(ValueError, match=r"X\[:, 0\] contains NaN at row 150"):
            model.adapt(np.vstack([NEW, np.nan * NEW]))


def robustness_index(Z, y, s, units=None):
    Z = Z - Z.mean(axis=0)
    Z = Z / np.linalg.norm(Z, axis=1, keepdims=True)
    units = np.arange(len(Z)) if units is None else units
    near = np.argsort(np.where(units[:, None] == units, 2, -Z @ Z.T), axis=1)[:, :15]
    same_class, same_site = y[near] == y[:, None], s[near] == s[:, None]
    return np.sum(same_class & ~same_site) / np.sum(same_class != same_site)


@pytest.mark.slow
def test_the_audit_tells_a_site_from_its_classes():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 3)) + np.column_stack([4 * y, 3 * (y == 2) * (s > 1), 0 * y])
    site = np.where(y == 0, rng.random(600) < 0.15, s > 1)
    report = sa.audit(rows, {"grade": y}, {"site": site})
    (found,) = report.robustness
    assert found.index == pytest.approx(robustness_index(rows, y, site), abs=1e-12)
    aucs = {within.label: within.auc for within in found.within_classes}
    assert report.leaks and aucs[1].low < 0.5 < aucs[1].high and aucs[2].value > 0.95
    line = f"Classes of grade against site: robustness index {found.index:.3f}"
    assert line in repr(report) and line in report._repr_html_()
    assert report.to_dict()["robustness"][0]["within_classes"][-1]["label"] == 2

    units = np.arange(600) // 3
    tiles, labels = rows[units] + 0.01 * rows, (y[units], site[units])
    (found,) = sa.audit(tiles, *labels, groups=units).robustness
    assert found.index == pytest.approx(robustness_index(tiles, *labels, units), abs=1e-12)
    assert sa.audit(rows[:, 1], y, site).robustness[0].index is None
    assert sa.audit(rows[:100], AGE[:100], site[:100]).robustness == ()


def public(name):
    with np.load(shared(f"{name}.npz")) as found:
        return found["X"].astype(float), found["y"].astype(int), found["s"].astype(int)


def classifier(Z, y):
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000)).fit(Z, y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "skewed", "linear", "nonlinear"),
    [
        ("cells", False, (0.995, 0.99), (0.995, 0.99)),
        ("speakers", False, (0.97, 0.82), (0.975, 0.93)),
        ("speakers", True, (0.95, 0.80), (0.96, 0.905)),
    ],
)
def test_public_data(name, skewed, linear, nonlinear):
    X, y, s = public(name)
    fit, test = np.split(np.arange(len(X)), [int(0.6 * len(X))])
    fit = fit[(fit % 4 == 0) | (s[fit] == y[fit] % 6)] if skewed else fit
    for adversary, (accuracy, index) in {"linear": linear, "nonlinear": nonlinear}.items():
        Z = sa.erase(X[fit], s[fit], given=y[fit], adversary=adversary).transform(X)
        assert classifier(Z[fit], y[fit]).score(Z[test], y[test]) >= accuracy
        assert robustness_index(Z[test], y[test], s[test]) >= index


@pytest.mark.slow
def test_each_speaker_left_out():
    X, y, s = public("speakers")
    early, scores = np.arange(len(X)) < 1800, []
    for new in (s == speaker for speaker in range(6)):
        fit, test = early & ~new, ~early & new
        eraser = sa.erase(X[fit], s[fit], given=y[fit], adversary="nonlinear")
        Z = eraser.adapt(X[new][:100]).transform(X[test])
        scores.append(classifier(eraser.transform(X[fit]), y[fit]).score(Z, y[test]))
    assert np.mean(scores) >= 0.85
