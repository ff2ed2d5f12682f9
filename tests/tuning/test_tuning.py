"""The defaults, and the validation scores."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from support import close, dataset, make

import spectral_arl as sa
from spectral_arl._solvers.approximate import TuningSubsample
from spectral_arl._tuning import validation


def wiggly(n, seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (n, 2))
    return X, np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) > 0, X[:, 0] > 0


@pytest.mark.parametrize("solver", ["auto", sa.Nystrom(300), sa.RandomFeatures(300)], ids=repr)
def test_a_fine_pattern_gets_a_narrow_kernel(solver):
    train, (X, y, _) = wiggly(1000, 0), wiggly(1000, 1)
    rule = sa.RBF(1 / (2 * train[0].var(axis=0).sum()))
    assert np.mean(sa.fit(*train, solver=solver).predict(X) == y) > 0.85
    wide = sa.fit(*train, solver=solver, kernel=rule, ridge=1e-3, adversary="linear")
    assert np.mean(wide.predict(X) == y) < 0.65


def checkerboard(n, seed, side=6, columns=3, trend=0.0):
    """A tenth of the labels are flipped. With a `trend`, that share of the cube is one class."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, columns))
    y = (np.floor(side * X).sum(axis=1) % 2 == 0) | (X[:, 0] < trend)
    return X, y ^ (rng.random(n) < 0.1), rng.random(n) < 0.5


def board_accuracy(n, seed=0, **board):
    encoder = sa.fit(*checkerboard(n, seed, **board), adversary="linear")
    X, y, _ = checkerboard(5000, 99, **board)
    return np.mean(encoder.predict(X) == y)


@pytest.mark.parametrize("trend", [0, 0.25], ids=["alone", "beside a trend"])
def test_a_pattern_that_no_wide_kernel_sees_is_found(trend):
    assert board_accuracy(2500, side=12, columns=2, trend=trend) > 0.72


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_more_rows_do_not_make_a_checkerboard_worse(seed):
    found = [board_accuracy(n, seed) for n in (5000, 10_000, 10_001, 20_000)]
    assert found[0] > 0.65
    assert min(np.diff(found)) > -0.015  # two standard errors of the test rows


def test_a_pattern_that_a_subsample_barely_sees_gets_a_second_look(monkeypatch):
    monkeypatch.setattr(validation, "_GAMMA_SAMPLE", (400, 40))
    monkeypatch.setattr(validation, "_LARGER_GAMMA_SAMPLE", (2000, 300))
    assert board_accuracy(2000, side=12, columns=2) > 0.7
    monkeypatch.setattr(validation, "_may_have_missed", lambda *given: False)
    with pytest.warns(UserWarning, match="no better than a constant"):
        assert board_accuracy(2000, side=12, columns=2) < 0.55


def test_rows_of_many_dimensions_are_spared_the_narrow_kernels(monkeypatch):
    tried, regression = [], TuningSubsample.regression
    monkeypatch.setattr(
        TuningSubsample, "regression", lambda *given: tried.append(1) or regression(*given)
    )
    X, _, s = make(400, 30)
    sa.fit(X, X[:, 3] ** 2 + X[:, 4], s, adversary="linear")
    with_leaps = len(tried)
    monkeypatch.setattr(validation, "_finest_step", lambda *given: 0)
    sa.fit(X, X[:, 3] ** 2 + X[:, 4], s, adversary="linear")
    assert len(tried) == 2 * with_leaps > 0


@pytest.mark.parametrize("columns", [150, 400])
def test_noisy_wide_data_gets_a_large_ridge(columns):
    X, _, s = make(3000, columns)
    y = X.sum(axis=1) / columns**0.5 + np.random.default_rng(1).normal(size=3000)
    errors = [
        sa.fit(X[:200], y[:200], s[:200], kernel="linear", ridge=ridge)
        .evaluate(X[200:], y[200:], s[200:])
        .target_mse
        for ridge in ("auto", 1 / 200)
    ]
    assert errors[0] < errors[1] - 0.02


@pytest.mark.parametrize(("n", "solver"), [(600, "auto"), (2000, "auto"), (2000, sa.Nystrom(300))])
def test_validation_scores_predict_new_rows_where_training_scores_do_not(n, solver):
    X, y, s = make(n + 8000, 8)
    encoder = sa.fit(X[:n], y[:n], s[:n], solver=solver, ridge=1e-2 / n, lam=0.5)
    truth = np.mean((np.eye(3)[y[n:]] - _scores(encoder, X[:n], y[:n], X[n:])) ** 2) * 3
    truth /= np.eye(3)[y[:n]].var(axis=0).sum()
    assert abs(encoder.validation.target_mse - truth) < abs(encoder.train.target_mse - truth)
    assert encoder.validation.target_mse == pytest.approx(truth, abs=0.06)
    assert "on validation rows" in repr(encoder)


def _scores(encoder, X, y, new):
    design, later = (np.column_stack([encoder.transform(v), np.ones(len(v))]) for v in (X, new))
    return later @ np.linalg.lstsq(design, np.eye(3)[y])[0]


def test_validation_leakage_does_not_cancel_between_folds():
    X, y, s = make(1000)
    leakage = sa.fit(X, y, s, kernel="linear").validation.leakage
    assert leakage > 0.5 / 200  # two columns of noise on 200 rows show about 2 / 200


@pytest.mark.parametrize(("solver", "tolerance"), [(sa.Exact(), 1e-12), ("auto", 1e-9)], ids=repr)
def test_the_reported_settings_reproduce_the_fit(solver, tolerance):
    """Landmarks add up their moments fold by fold only while tuning, which rounds differently."""
    X, y, s = make()
    tuned = sa.fit(X, y, s, adversary="linear", solver=solver)
    again = sa.fit(
        X, y, s, adversary="linear", kernel=tuned.kernel, ridge=tuned.ridge, solver=tuned.solver
    )
    close(again.transform(X), tuned.transform(X), tolerance)
    assert again.validation is None


@pytest.mark.parametrize(("name", "least"), [("adult", 0.835), ("yaleb", 0.80)])
@pytest.mark.slow
def test_the_defaults_on_real_data(name, least):
    (X, y, s), (X_test, y_test, _) = dataset(name)
    encoder = sa.fit(X, sa.Classes(y), s, adversary="linear")
    model = LogisticRegression(max_iter=1000).fit(encoder.transform(X), y)
    assert model.score(encoder.transform(X_test), y_test) >= least


def test_a_tiny_column_is_used_by_a_linear_kernel_and_named_for_a_distance_kernel():
    X, _, s = make(1000, 6)
    y, rows = X[:, 3] + 0.3 * np.random.default_rng(1).normal(size=1000), X * [1, 1, 1, 1e-6, 1, 1]
    assert sa.fit(rows, y, s, kernel="linear").train.target_mse < 0.1
    with pytest.warns(UserWarning, match="does not see 'x3'. Pass standardize=True"):
        sa.fit(rows, y, s, lam=1, kernel=sa.RBF(0.1), ridge=1e-3, solver=sa.Exact())


def test_small_folds_are_called_pessimistic():
    assert "pessimistic" in repr(sa.fit(*make(100), kernel="linear"))
    assert "pessimistic" not in repr(sa.fit(*make(1000), kernel="linear"))
