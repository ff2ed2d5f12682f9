"""A result that means nothing, or that a few values decide, is right or comes with a warning."""

from functools import partial

import numpy as np
import pytest
from oracle import canonical_correlations, least_squares_error, one_hot
from support import SOLVERS, close, few_rows_to_erase, make, shared

import spectral_arl as sa
from benchmarks import data

X, y, s = make(1200, 6)
NOISE = np.random.default_rng(7).normal(size=(1200, 40))
VIEW = X[:, :4] * [1.1, 0.9, 0.7, 0.6] + NOISE[:, :4]
extreme = pytest.mark.filterwarnings("ignore:On validation rows")


@pytest.mark.parametrize(
    "settings", [{}, {"kernel": "linear"}, {"solver": sa.Nystrom(50)}], ids=repr
)
def test_validation_that_is_no_better_than_a_constant(settings):
    with pytest.warns(UserWarning, match="no better than a constant. X may say nothing about Y"):
        sa.fit(X, y[::-1], s, **settings)
    with pytest.warns(UserWarning, match="no better than a constant"):
        sa.frontier(NOISE, VIEW[:, 0] - NOISE[:, 0], s, **settings).encoder(lam=0)


def test_the_other_causes_of_a_useless_encoder():
    with pytest.warns(UserWarning, match="constant. Nearly all that X says about Y also reveals S"):
        sa.fit(X, X[:, 0] + NOISE[:, 0], X[:, 0], kernel="linear")
    with pytest.warns(UserWarning, match="constant. It overfits: raise the ridge"):
        sa.fit(
            np.hstack([X, NOISE])[:900].repeat(1, 0),
            X[:900, 3] + NOISE[::-1, 0][:900] * 2,
            s[:900],
            kernel="laplacian",
            ridge=1e-12,
        )


@few_rows_to_erase
def test_one_huge_weight():
    weights = np.r_[1e6, np.ones(1199)]
    for call in (
        lambda w: sa.fit(X, y, s, sample_weight=w, **SOLVERS["linear"]),
        lambda w: sa.erase(X, s, sample_weight=w),
        lambda w: sa.cca(X, VIEW, sample_weight=w),
        lambda w: sa.Moments().update(X, S=s, sample_weight=w).eraser(),
        lambda w: sa.fit(X, y, s, **SOLVERS["linear"]).evaluate(X, y, s, sample_weight=w),
    ):
        with pytest.warns(UserWarning, match="the 1,200 rows count as only 1,"):
            call(weights)
        call(np.exp(NOISE[:, 0]))


@pytest.mark.parametrize(
    "settings",
    [{"kernel": "rbf", "ridge": 1e-4}, {"kernel": "laplacian", "ridge": 1e-3}],
    ids=repr,
)
def test_kernel_cca_of_independent_noise(settings):
    with pytest.warns(UserWarning, match=r"0\.9\d, may mean nothing.*would reach about 0\.9"):
        sa.cca(NOISE[:500, :20], NOISE[:500, 20:], solver=sa.Nystrom(1000), **settings)
    with pytest.warns(UserWarning, match="may mean nothing"):
        sa.cca(NOISE[:500, :20], NOISE[:500, 20:], **settings)
    assert sa.cca(X[:500], X[:500] + 0.3 * NOISE[:500, :6], kernel="rbf", ridge=1e-2).n_components


def test_linear_cca_of_many_columns_of_noise():
    left, right = NOISE[:100, :20], NOISE[:100, 20:]
    for call in (lambda: sa.cca(left, right), sa.Moments().update(left, right).cca):
        with pytest.warns(UserWarning, match="may mean nothing"):
            call()


def with_code(rows, code=999999999, at=17):
    rows = rows.copy()
    rows[at] = code
    return rows


def by_qr(A, B):
    Qa, Qb = (np.linalg.qr(np.column_stack([np.ones(len(M)), M]))[0][:, 1:] for M in (A, B))
    return np.linalg.svd(Qa.T @ Qb, compute_uv=False)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("code", "at"), [(999999999, 17), (-9999999, slice(17, None, 30))])
def test_cca_with_rows_of_a_code_for_missing(xp, dtype, code, at):
    rows = with_code(X, code, at).astype(dtype)
    expected = by_qr(rows.astype(float), VIEW)
    assert expected[2] > 0.4
    with pytest.warns(UserWarning, match=r"6 columns of X.*'x\d' is -?\d{7,10} at row 17"):
        model = sa.cca(xp(rows, dtype), xp(VIEW))
    close(model.correlations, expected, 1e-6)
    Z = model.transform_x(rows.astype(float))
    close(model.x_loadings, np.corrcoef(rows.T, Z.T)[:6, 6:], 1e-6)
    with pytest.warns(UserWarning, match="6 columns of Y"):
        close(sa.cca(xp(VIEW), xp(rows, dtype)).correlations, expected, 1e-6)


@extreme
def test_fit_and_erase_with_such_a_row():
    rows = with_code(np.column_stack([X, X[:, 0] + X[:, 1], np.full(1200, 3.0)]))
    tamed = rows - rows[:, :1]  # the same span, with the code in one column only
    tamed[:, 0] = rows[:, 0] / 1e8
    least = least_squares_error(tamed, one_hot(y)) / one_hot(y).var(axis=0).sum()
    for settings, tolerance in [({"ridge": 0}, 1e-7), ({}, 1e-3), ({"standardize": True}, 1e-3)]:
        with pytest.warns(UserWarning, match="A few extreme values"):
            encoder = sa.fit(rows, y, s, kernel="linear", lam=0, **settings)
        assert encoder.train.target_mse == pytest.approx(least, abs=tolerance)
    with pytest.warns(UserWarning, match="A few extreme values"):
        clean = sa.erase(rows[:, :6], s).transform(rows[:, :6])
    others = np.arange(1200) != 17
    assert canonical_correlations(clean[others], s[others, None])[0] < 1e-5


@extreme
def test_extremes_that_cannot_be_solved_around_are_named():
    with pytest.warns(UserWarning, match=r"'x\d' is 999999999 at row 17"):
        sa.fit(with_code(X), y, s, kernel="rbf", solver=sa.Nystrom(20), lam=0, ridge=1e-3)
    with pytest.raises(ValueError, match=r"At row 17, S\[:, 0\] is 1e\+09 and S\[:, 1\]"):
        sa.fit(X, y, with_code(VIEW), **SOLVERS["linear"])
    moments = sa.Moments().update(X[20:], VIEW[20:]).update(with_code(X)[17:18], VIEW[17:18])
    with pytest.raises(ValueError, match="their sums lose the other rows"):
        moments.cca()
    with pytest.warns(UserWarning, match="extreme"), pytest.raises(ValueError, match="no digits"):
        sa.cca(with_code(X, 1e20), VIEW)


def test_heavy_tails_and_probabilities_are_not_extremes():
    logits = 12 * NOISE[:, :10]
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    for rows in (np.exp(2 * X), shares):
        close(sa.cca(rows, VIEW).correlations, canonical_correlations(rows, VIEW), 1e-7)


SHARES = NOISE**2 / np.sum(NOISE**2, axis=1, keepdims=True)
ROUNDED = {
    "shares that add up to 1": SHARES.cumsum(axis=1)[:, -1],
    "a few units in the last place": 0.3 + np.spacing(0.3) * np.round(9 * NOISE[:, 0]),
    "a difference that should be 0": (X[:, 0] + X[:, 1]) - X[:, 0] - X[:, 1],
}


@pytest.mark.parametrize("column", ROUNDED.values(), ids=ROUNDED)
@pytest.mark.parametrize("name", ["linear", "linear-pinv", "nystrom"])
def test_a_column_that_varies_only_by_rounding_is_constant(column, name):
    assert np.ptp(column) > 0
    encoder = sa.fit(np.column_stack([X, column]), y, s, standardize=True, **SOLVERS[name])
    new = np.column_stack([X, column + 1e-9])
    close(
        encoder.transform(new),
        sa.fit(X, y, s, standardize=True, **SOLVERS[name]).transform(X),
        1e-8,
    )


def test_an_empty_encoder_names_its_own_cause():
    three = sa.Classes(np.digitize(X[:, 0] + X[:, 1] ** 3 + NOISE[:, 0], [-1, 0, 1]))
    with pytest.raises(
        ValueError, match=r"takes up to 3 dimensions.*have only 2 .*Add columns"
    ) as caught:
        sa.fit(X[:, :2], y, three, **SOLVERS["linear"])
    assert "function of S" not in str(caught.value)
    with pytest.raises(ValueError, match="because Y is a function of S"):
        sa.fit(X, y > 0, y, **SOLVERS["linear"])


def test_a_date_in_float32_is_not_taken_for_rounding():
    day = np.arange(1200) % 12
    rows = np.column_stack([20240101 + day, X]).astype("float32")
    assert sa.fit(rows, day > 5, s, lam=0, **SOLVERS["linear"]).train.target_mse < 0.3


def test_a_probability_that_is_rarely_large_is_no_extreme_value():
    rows = 1 / (1 + np.exp([25, 0, 0] - X[:, :3] * [12, 1, 1]))
    assert rows[:, 0].std() > 1e6 * np.median(rows[:, 0])
    close(
        sa.erase(rows, s).transform(rows),
        sa.Moments().update(rows, S=s).eraser().transform(rows),
        1e-9,
    )


def confounded(n, agreement, seed):
    """An embedding in which the domain S is plain to see, and agrees with Y in so many rows."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    s = np.where(rng.random(n) < agreement, y, 1 - y)
    X = rng.normal(size=(n, 200))
    X[:, :2] += np.c_[1.5 * y, 3 * s]
    return X, y, s


@pytest.mark.parametrize("kernel", [sa.RBF(0.005), sa.Laplacian(0.01)], ids=repr)
def test_a_fit_that_memorises_s_says_so(kernel):
    fit = partial(
        sa.fit, *confounded(800, 0.9, 0), ridge=1e-7, criterion="equalized_odds", solver=sa.Exact()
    )
    with pytest.warns(UserWarning, match="hidden on the training rows only"):
        encoder = fit(kernel=kernel, adversary="linear")
    assert encoder.train.leakage < 1e-9 < 0.05 < encoder.evaluate(*confounded(4000, 0.9, 1)).leakage
    assert fit(kernel=kernel, lam=0).n_components == 1  # it claims nothing, so it does not warn


@pytest.mark.slow
def test_tuning_counts_what_leaks_on_held_out_rows():
    shared("reviews.npz")
    X, y, s = data.embeddings("reviews")
    train, test = np.split(np.flatnonzero(s < 2), [3000])
    train = train[(s[train] == y[train]) | (np.random.default_rng(0).random(3000) < 1 / 9)]
    encoder = sa.fit(X[train], y[train], s[train], criterion="equalized_odds")
    right, cell = encoder.predict(X[test]) == y[test], 2 * y[test] + s[test]
    assert min(right[cell == k].mean() for k in range(4)) > 0.47
    assert encoder.evaluate(X[test], y[test], s[test]).leakage < 0.25


def test_an_eraser_from_too_few_rows_says_what_new_rows_keep():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=20_100)
    X = rng.normal(size=(20_100, 300)) + s[:, None]
    with pytest.warns(UserWarning, match=r"100 rows are too few.*up to about 0\.75"):
        eraser = sa.erase(X[:100], s[:100])
    assert 0.5 < sa.leakage(eraser.transform(X[100:]), s[100:]) < 0.85


@pytest.mark.filterwarnings("ignore:To keep the covariance")
def test_an_eraser_that_removes_much_of_x_or_the_task_says_so():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="removes 49 of the 64 directions"):
        sa.erase(rng.normal(size=(3000, 64)), sa.Classes(np.arange(3000) % 50))
    X, y, s = confounded(4000, 0.9, 0)
    with pytest.warns(UserWarning, match="stays, but the task does not"):
        Z = sa.erase(X[:, :5], s, keep=y).transform(X[:, :5])
    assert sa.leakage(Z, y) < sa.leakage(X[:, :5], y) / 2


def test_rows_of_one_sequence_count_as_fewer_only_if_they_are_alike():
    rng = np.random.default_rng(0)
    s, tokens = rng.integers(2, size=60), rng.normal(size=(60, 20, 200))
    assert sa.erase(tokens, s).rank == 1
    with pytest.warns(UserWarning, match="1,200 rows count as fewer"):
        sa.erase(tokens + rng.normal(size=(60, 1, 200)), s)


def test_an_auc_on_a_few_people_says_how_far_luck_reaches():
    rng, person = np.random.default_rng(0), np.arange(20).repeat(8)
    X = rng.normal(size=(20, 3))[person] + 0.05 * rng.normal(size=(160, 3))
    assert "by luck up to 1.00" in repr(
        sa.erase(X, person % 2, adversary="nonlinear", groups=person)
    )
