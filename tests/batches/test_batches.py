"""`Moments`: batches give the models that one fit on all their rows gives."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import RBF, close, make

import spectral_arl as sa

X, y, s = make(400)
FIXED = {
    "linear": {"kernel": "linear"},
    "standardized": {"kernel": "linear", "standardize": True},
    "nystrom": {"kernel": RBF, "solver": sa.Nystrom(X[:40])},
    "polynomial": {"kernel": sa.Polynomial(degree=2, gamma=0.2), "solver": sa.Nystrom(X[:40])},
    "random-features": {"kernel": RBF, "solver": sa.RandomFeatures(40), "seed": 3},
}


@pytest.mark.parametrize("settings", FIXED.values(), ids=FIXED)
def test_batches_that_lack_classes_give_the_frontier_of_one_fit(settings):
    weights, names = np.random.default_rng(0).random(400), np.array(["z", "aa", "m"])[y]
    batches = np.split(np.lexsort((s, y)), [1, 1, 60, 250])
    parts = [
        sa.Moments(**settings).update(X[r] + 0, names[r], s[r], sample_weight=weights[r])
        for r in batches
    ]
    total = pickle.loads(pickle.dumps(sum(parts)))
    assert (total.n_samples, parts[0].n_samples) == (400, 1)
    encoder = total.frontier(ridge=1e-4).encoder(lam=0.5)
    expected = sa.fit(X, names, s, sample_weight=weights, ridge=1e-4, lam=0.5, **settings)
    close(encoder.transform(X), expected.transform(X), 1e-8)
    close(encoder.train, expected.train, 1e-10)
    # Batches give no probabilities, so they predict by least squares.
    by_least_squares = replace(expected, _calibration=None).predict(X)
    assert encoder.predict(X).tolist() == by_least_squares.tolist()


def test_batches_in_order_choose_the_same_linear_ridge():
    moments = sa.Moments()
    for rows in np.split(np.arange(400), [33, 200]):
        moments.update(X[rows] + 1e6, y[rows], s[rows])
    encoder, expected = moments.frontier().encoder(), sa.fit(X + 1e6, y, s, kernel="linear")
    close(encoder.transform(X + 1e6), expected.transform(X + 1e6), 1e-7)
    close(encoder.validation, expected.validation, 1e-8)


def test_attributes_are_matched_by_name():
    moments = sa.Moments().update(X[:200], y[:200], {"s": s[:200], "v": X[:200, 4]})
    moments.update(X[200:], y[200:], {"v": X[200:, 4], "s": s[200:]})
    expected = sa.fit(X, y, {"s": s, "v": X[:, 4]}, kernel="linear", ridge=0)
    close(moments.frontier(ridge=0).encoder().transform(X), expected.transform(X), 1e-9)


def test_erasers_and_cca_from_batches():
    Y = np.round(3 * (X[:, :2] + make(400, seed=1)[0][:, :2])).astype(int)
    erasing, views, both = sa.Moments(), sa.Moments(), sa.Moments()
    for rows in np.split(np.argsort(s), 4):
        erasing.update(X[rows], S=s[rows])
        views.update(X[rows], Y[rows])
        both.update(X[rows], sa.Numeric(Y[rows]), s[rows])
    for moments in (erasing, both):
        close(moments.eraser().transform(X), sa.erase(X, s).transform(X), 1e-10)
    for moments in (views, both):
        close(moments.cca(ridge=0.1).transform_y(Y), sa.cca(X, Y, ridge=0.1).transform_y(Y), 1e-10)


def test_a_result_does_not_follow_later_batches_and_a_bad_batch_changes_nothing():
    moments = sa.Moments().update(X[:200], y[:200], s[:200])
    front = moments.frontier(ridge=0)
    before = front.encoder().transform(X)
    with pytest.raises(ValueError, match=r"X\[:, 0\] contains NaN at row 200"):
        moments.update(X * np.nan, y, s)
    close(moments.frontier(ridge=0).encoder().transform(X), before, 0)
    moments.update(X[200:], y[200:], s[200:])
    close(front.encoder().transform(X), before, 0)


def filled(**settings):
    return sa.Moments(**settings).update(X, y, s)


def text(*values):
    return pd.DataFrame({"city": np.resize(values, 400), "x": X[:, 0]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sa.Moments().frontier(), "Call update first"),
        (lambda: sa.Moments(kernel=RBF), "fixed before the first batch"),
        (lambda: sa.Moments(kernel="rbf", solver=sa.RandomFeatures(8)), "pass a gamma"),
        (lambda: sa.Moments(backend=sa.Backend(dtype="float32")), "cannot take dtype"),
        (lambda: filled().frontier(adversary="nonlinear"), "second moments alone"),
        (lambda: filled().update(X[:, :3], y, s), "X has 3 columns"),
        (lambda: filled().update(X, S=s), "Earlier batches had X and Y and S"),
        (lambda: filled().update(X, y, s + 0.5), "S holds numbered classes in one batch"),
        (lambda: filled().cca(), "needs a Y of numbers"),
        (lambda: filled(**FIXED["nystrom"]).eraser(), "An eraser is linear"),
        (lambda: filled() + filled(standardize=True), "same features"),
        (
            lambda: filled(**FIXED["nystrom"]) + filled(kernel=RBF, solver=sa.Nystrom(X[1:41])),
            "same features",
        ),
        (lambda: sa.Moments().update(X, S=s).frontier(), r"frontier\(\) needs Y"),
        (lambda: sa.Moments().update(X, y, 0 * s).frontier(), "S is constant"),
        (
            lambda: sa.Moments().update(X, y, s * 1.0).update(X, y, s * 2.0).frontier(),
            "3 distinct whole values",
        ),
        (
            lambda: sa.Moments().update(text("a", "b"), y, s).update(text("a", "c"), y, s),
            r"new categories \('c'\).*lists them all",
        ),
        (lambda: sa.Moments.from_covariances(np.eye(2), [2, 0], [0, 0], 1, 1), "semi-definite"),
        (lambda: sa.Moments.from_covariances(np.eye(2), [0.5], [0, 0], 1, 1), "xy must have shape"),
        (
            lambda: sa.Moments.from_covariances(1, 0.5, 0.1, 1, 1) + filled(),
            "same features|no rows",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_ranks_are_judged_by_the_narrowest_batch():
    rows = np.column_stack([X, X[:, 0] + X[:, 1]]) + 100
    batches = (rows[:10], y[:10], s[:10]), (rows[10:].astype("float32"), y[10:], s[10:])
    first, second = (sa.Moments().update(*batch) for batch in batches)
    expected = sa.fit(rows, y, s, kernel="linear", ridge=0).transform(rows.round(2))
    for moments in (first + second, first.update(*batches[1])):
        close(moments.frontier(ridge=0).encoder().transform(rows.round(2)), expected, 1e-3)


def test_no_repr_shows_a_landmark():
    assert repr(sa.Nystrom(X[:40])) == "Nystrom(landmarks=<rows of shape (40, 5)>)"
