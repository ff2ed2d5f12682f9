"""How Y and S are read, and the fairness criteria."""

import numpy as np
import pandas as pd
import pytest
from oracle import canonical_correlations, one_hot
from sklearn.linear_model import LogisticRegression
from support import SOLVERS, close, dataset, make

import spectral_arl as sa

LINEAR = {"kernel": "linear", "ridge": 0}
X, y, s = make(400)
age = 40 + 10 * X[:, 3] + 5 * X[:, 1]


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["high", "low", "mid"]),
        np.array(["high", "low", "mid"], dtype=object),
        np.array([-5, 7, 2**40]),
        np.array([b"a", b"b", b"c"]),
        np.array([0.5, 1.5, 2.5]),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_classes_come_back_as_they_were_given(classes, tmp_path):
    given = sa.Classes(classes[y]) if classes.dtype == float else classes[y]
    sa.fit(X, given, s, **LINEAR).save(tmp_path / "model.npz")
    predicted = sa.load(tmp_path / "model.npz").predict(X)
    assert predicted.tolist() == classes[sa.fit(X, y, s, **LINEAR).predict(X)].tolist()


def test_predictions_are_least_squares_on_z():
    encoder = sa.fit(X, {"kind": np.array(list("abc"))[y], "age": age}, s, lam=0.5, **LINEAR)
    design = np.column_stack([encoder.transform(X), np.ones(len(X))])
    fitted = design @ np.linalg.lstsq(design, np.column_stack([one_hot(y), age]))[0]
    kind, number = encoder.predict(X).T
    assert kind.tolist() == np.array(list("abc"))[fitted[:, :3].argmax(axis=1)].tolist()
    close(number.astype(float), fitted[:, 3], 1e-9)
    assert sa.fit(X, y[:, None], s, **LINEAR).predict(X).shape == (400, 1)
    assert sa.fit(X, y == 1, s, **LINEAR).predict(X[0]).dtype == bool


def test_several_attributes_in_any_container():
    sex = np.where(s, "m", "f")
    forms = [
        {"sex": sex, "age": age},
        pd.DataFrame({"sex": pd.Categorical(s), "age": age}),
        [sa.Classes(s.astype(float)), sa.Numeric(age)],
        [[a, b] for a, b in zip(sex.tolist(), age.tolist(), strict=True)],
    ]
    encoders = [sa.fit(X, y, S, **LINEAR) for S in forms]
    Z = encoders[0].transform(X)
    assert canonical_correlations(Z, np.column_stack([s, age]))[0] < 1e-10
    assert encoders[0].train.adversary_mse == pytest.approx(2)
    for encoder in encoders[1:]:
        close(encoder.transform(X), Z, 1e-9)
    close(encoders[0].evaluate(X, y, {"age": age, "sex": sex}), encoders[0].train, 1e-10)


def test_many_integers_are_classes_with_a_warning():
    codes = np.arange(400) % 25
    with pytest.warns(UserWarning, match=r"S holds 25 distinct integers.*sa.Numeric\(S\)"):
        front = sa.frontier(X, y, codes, scale_labels=False, **LINEAR)
    assert front.bounds.adversary_mse[1] == pytest.approx(24 / 25)


def test_leakage_sees_one_small_exposed_group():
    groups = np.where(np.arange(400) < 4, 10, np.arange(400) % 10)
    marked = np.column_stack([X, groups == 10])
    scores = sa.fit(marked, groups == 10, groups, lam=0, **LINEAR).train
    assert scores.adversary_mse > 0.98
    assert scores.leakage == pytest.approx(1)


def test_a_class_that_is_new_on_held_out_rows_counts():
    encoder = sa.fit(X, y, s, **LINEAR)
    Z = encoder.transform(X)
    new = np.where(Z[:, 0] > 1, 2, s)
    expected = canonical_correlations(Z, one_hot(new))[0] ** 2
    with pytest.warns(UserWarning, match=r"S has classes that the fit never saw \(2\)"):
        assert encoder.evaluate(X, y, new).leakage == pytest.approx(expected)
    assert expected > 0.3


def test_nonlinear_dependence_on_a_number():
    rng = np.random.default_rng(0)
    years = rng.uniform(20, 70, 2000)
    middle = (years - 45) ** 2 / 200
    features = np.column_stack([middle, years, rng.normal(size=2000)]) + 0.1 * rng.normal(
        size=(2000, 3)
    )
    features = np.column_stack([features, rng.normal(size=(2000, 12))])
    target = middle + features[:, 2]
    plain = sa.fit(features, target, years, **LINEAR)
    wide = sa.fit(features, target, sa.Numeric(years, nonlinear=True), **LINEAR)
    assert canonical_correlations(plain.transform(features), middle[:, None])[0] > 0.6
    assert canonical_correlations(wide.transform(features), middle[:, None])[0] < 0.02
    close(wide.evaluate(features, target, years), wide.train, 1e-9)


@pytest.mark.parametrize(
    ("criterion", "hidden"),
    [
        ("equalized_odds", [0, 1, 2]),
        (sa.EqualOpportunity(positive=2), [2]),
        ("demographic_parity", []),
    ],
)
def test_criteria_equalise_means_within_classes(criterion, hidden, tmp_path):
    weights = np.random.default_rng(0).random(400)
    encoder = sa.fit(X, y, s, criterion=criterion, sample_weight=weights, **LINEAR)
    Z = encoder.transform(X)
    for c in range(3):
        a, b = (np.average(Z, axis=0, weights=weights * (y == c) * (s == g)) for g in (0, 1))
        assert (np.abs(a - b).max() < 1e-10) == (c in hidden)
    encoder.save(tmp_path / "model.npz")
    loaded = sa.load(tmp_path / "model.npz")
    assert loaded.criterion == criterion
    close(loaded.evaluate(X, y, s, sample_weight=weights), encoder.train, 1e-10)


@pytest.mark.slow
def test_equalized_odds_on_adult():
    (X, y, s), (X_test, y_test, s_test) = dataset("adult")
    encoder = sa.fit(X, y, s, kernel="linear", criterion="equalized_odds")
    predicted = LogisticRegression().fit(encoder.transform(X), y).predict(encoder.transform(X_test))
    for c in (0, 1):
        rates = [predicted[(y_test == c) & (s_test == g)].mean() for g in (0, 1)]
        assert np.ptp(rates) < 0.06


def test_the_knots_of_a_nonlinear_number_follow_the_weights():
    weights = np.where(age < 35, 0, np.arange(400) % 3)
    rows = make(400, 14)[0]

    def fitted(X, y, age, **settings):
        return sa.fit(X, y, sa.Numeric(age, nonlinear=True), lam=0.5, **LINEAR, **settings)

    repeated = fitted(*(np.repeat(v, weights, axis=0) for v in (rows, y, age)))
    close(fitted(rows, y, age, sample_weight=weights).weights, repeated.weights, 1e-9)


def test_bins_are_classes():
    bins = pd.qcut(pd.Series(age), 3)
    expected = sa.fit(X, y, bins.cat.codes, **LINEAR).weights
    for S in (bins, bins.array):
        close(sa.fit(X, y, S, **LINEAR).weights, expected, 1e-10)


def test_numbers_cannot_stand_in_for_the_classes_of_the_fit():
    with pytest.raises(ValueError, match="S held classes in the fit, but now holds numbers"):
        sa.fit(X, y, s, **LINEAR).evaluate(X, y, age)


def within_classes(Z, Y, S, classes):
    return max(canonical_correlations(Z[c == Y], one_hot(S[c == Y]))[0] ** 2 for c in classes)


@pytest.mark.parametrize("name", ["linear", "cholesky", "nystrom"])
@pytest.mark.parametrize(
    ("criterion", "classes"),
    [("equalized_odds", [0, 1, 2]), (sa.EqualOpportunity(positive=1), [1])],
)
def test_leakage_and_its_budget_hold_within_each_class(xp, name, criterion, classes):
    front = sa.frontier(xp(X), y, s, criterion=criterion, **SOLVERS[name])
    for encoder in (front.encoder(lam=0), front.encoder(max_leakage=0.01)):
        expected = within_classes(encoder.transform(X), y, s, classes)
        assert encoder.train.leakage == pytest.approx(expected, abs=1e-8)
    assert expected <= 0.01 + 1e-8
    new, Y, S = make(300, seed=1)
    expected = within_classes(encoder.transform(new), Y, S, classes)
    assert encoder.evaluate(new, Y, S).leakage == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (5000, {"kernel": "linear"}),
        (1400, {"kernel": sa.RBF(0.01)}),
        (2000, {"kernel": sa.RBF(0.01)}),
    ],
)
def test_a_rare_class_does_not_dilute_its_leak_on_validation_rows(rows, settings):
    rng = np.random.default_rng(0)
    Y, S = rng.random(rows) < 0.1, rng.random(rows) < 0.5
    X = (Y * (1 + 0.5 * S) + rng.normal(size=rows) * np.where(Y, 0.02, 0.5))[:, None]
    encoder = sa.fit(X, Y, S, lam=0, criterion="equal_opportunity", **settings)
    assert min(encoder.train.leakage, encoder.validation.leakage) > 0.9


def test_a_z_that_is_constant_within_each_class_leaks_nothing_there():
    rows = np.column_stack([(y == 0) + s, s])
    encoder = sa.fit(rows, y == 0, s, criterion="equalized_odds", **LINEAR)
    assert encoder.train.leakage < 1e-12


@pytest.mark.parametrize(
    ("Y", "S", "message"),
    [
        (s, y / 3, "S holds floats with 3 distinct values.*read as numbers"),
        (np.array(["no", "No", "yes"])[y], s, "read 'no' as 'No', as they differ only in case"),
    ],
)
def test_doubtful_labels_get_a_warning(Y, S, message):
    with pytest.warns(UserWarning, match=message):
        sa.fit(X, Y, S, **LINEAR)


def test_extreme_labels_and_weights():
    with pytest.raises(ValueError, match="S varies by so little"):
        sa.fit(X, y, age * 1e-170, **LINEAR)
    heavy = sa.fit(X, y, s, sample_weight=np.full(len(X), 1e307), **LINEAR)
    close(heavy.transform(X), sa.fit(X, y, s, **LINEAR).transform(X), 1e-10)


def test_a_class_too_small_to_measure_is_named_and_does_not_decide_the_leakage():
    Y = np.where(np.arange(len(y)) < 3, 7, y)
    S = np.where(np.arange(len(y)) < 3, np.arange(len(y)) % 2, s)
    with pytest.warns(UserWarning, match="classes 7 of Y have under 30 rows"):
        encoder = sa.fit(X, Y, S, lam=0, criterion="equalized_odds", **LINEAR)
    expected = within_classes(encoder.transform(X), Y, S, [0, 1, 2])
    assert encoder.train.leakage == pytest.approx(expected)
