"""CertifiedClassifier and CertifiedRegressor, on top of other people's models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from certified_support import NEW, X, distance, few_rows, new_s, new_score, people, s, score
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVR
from sklearn.tree import DecisionTreeClassifier
from support import close

import spectral_arl as sa
from spectral_arl.sklearn import CertifiedClassifier, CertifiedRegressor

y, new_y = score > 0.5, new_score > 0.5
TEN = sa.Certified(levels=10)


def check(model, rows=NEW):
    """The groups fill the bands alike on new rows, and the bands still rank them."""
    bands = model.transform(rows)
    assert distance(bands, new_s) < min(0.07, model.certificate_.advantage)
    assert roc_auc_score(new_y, bands[:, 0]) > 0.92


def test_a_classifier_is_balanced_and_its_probabilities_are_true():
    model = CertifiedClassifier(LogisticRegression(), adversary=TEN).fit(X, y, s)
    check(model)
    assert distance(model.estimator_.predict(NEW), new_s) > 0.08
    bands, p = model.transform(NEW)[:, 0], model.predict_proba(NEW)[:, 1]
    assert np.unique(bands).tolist() == list(range(10))
    close(pd.Series(new_y).groupby(bands).mean().to_numpy(), np.unique(p), 0.06)
    assert (model.predict(NEW) == (p > 0.5)).all()
    close(pickle.loads(pickle.dumps(model)).transform(NEW[:9]), bands[:9, None], 0)
    later = model.certify(NEW, new_s)
    assert later.advantage == pytest.approx(sa.certify(bands, new_s).advantage)


def test_a_regressor():
    model = CertifiedRegressor(LinearRegression(), LogisticRegression()).fit(X, score, s)
    check(model)
    assert r2_score(new_score, model.predict(NEW)) > 0.75


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "xgboost.XGBClassifier",
        "xgboost.XGBRegressor",
        "lightgbm.LGBMClassifier",
        "lightgbm.LGBMRegressor",
    ],
)
def test_xgboost_and_lightgbm(name):
    module, kind = name.split(".")
    quiet = {"verbose": -1} if module == "lightgbm" else {}
    trees = getattr(pytest.importorskip(module), kind)(
        n_estimators=40, max_depth=4, n_jobs=1, **quiet
    )
    frame, new = (pd.DataFrame(rows).add_prefix("x") for rows in (X, NEW))
    if "Classifier" in kind:
        model = CertifiedClassifier(trees, adversary=TEN).fit(frame, y * 1, s)
    else:
        model = CertifiedRegressor(trees, adversary=TEN).fit(frame, score, s)
    check(model, new)


def test_a_frozen_model_is_not_fitted_again_and_its_certificate_says_what_it_assumes():
    rows, value, _ = people(3000, 7)
    fitted = LogisticRegression().fit(rows, value > 0.5)
    weights = fitted.coef_.copy()
    model = CertifiedClassifier(FrozenEstimator(fitted)).fit(X, y, s)
    check(model)
    close(model.estimator_.coef_, weights, 0)
    assert "only if the frozen model was fitted, and chosen, on other" in repr(model.certificate_)
    with pytest.raises(ValueError, match="the frozen estimator has False, True"):
        model.fit(X, np.where(y, "yes", "no"), s)


def test_a_pipeline_reads_its_own_frame_and_never_sees_the_sensitive_column():
    frame, new = (
        pd.DataFrame(rows[:, :2], columns=["a", "b"]).assign(
            job=np.where(rows[:, 2] > 0.5, "x", "y")
        )
        for rows in (X, NEW)
    )
    columns = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = CertifiedClassifier(make_pipeline(columns, RidgeClassifier()), sensitive_columns="sex")
    model.fit(frame.assign(sex=s), y)
    assert list(model.estimator_.feature_names_in_) == ["a", "b", "job"]
    check(model, new[["job", "b", "a"]])


def test_several_classes_and_equalized_odds():
    classes = np.array(["low", "mid", "top"])
    three, new_three = (classes[np.digitize(v, [-0.5, 1])] for v in (score, new_score))
    model = CertifiedClassifier(LogisticRegression()).fit(X, three, s)
    assert distance(model.transform(NEW), new_s) < 0.07
    assert model.score(NEW, new_three) > 0.7
    model = CertifiedClassifier(LogisticRegression(), criterion="equalized_odds").fit(X, y, s)
    assert model.certificate_.within == ("False", "True")
    for c in (False, True):
        assert distance(model.transform(NEW[new_y == c]), new_s[new_y == c]) < 0.07


def test_the_held_out_rows_shape_nothing():
    held = np.random.default_rng(0).permutation(8000) < 2000
    rows, value = np.where(held[:, None], NEW[:8000], X), np.where(held, new_y[:8000], y)
    group = np.where(held, new_s[:8000], s)
    a, b = (
        CertifiedClassifier(LogisticRegression()).fit(*d) for d in ((X, y, s), (rows, value, group))
    )
    close(a.predict_proba(NEW), b.predict_proba(NEW), 0)
    assert a.certificate_.advantage != b.certificate_.advantage


@few_rows
@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:There are . bands")
@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["a number", "a splitter"])
def test_with_groups_a_model_that_memorises_people_gets_a_true_certificate(cv):
    person = np.arange(1000).repeat(5)
    tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
    model = CertifiedClassifier(tree, cv=cv).fit(X[person], y[person], s[person], groups=person)
    assert all(count % 5 == 0 for count in model.certificate_.counts["S"].values())
    margin = np.sqrt(np.log(20) * 2 / 125 / 2)  # that of 250 people, and not of their rows
    assert model.certificate_.advantage > max(margin, distance(model.transform(NEW), new_s))


def test_mistakes():
    logistic = LogisticRegression()
    for model, error, message in [
        (
            CertifiedClassifier(LinearRegression()),
            TypeError,
            "needs a classifier.*CertifiedRegressor",
        ),
        (CertifiedRegressor(logistic), TypeError, "needs a regressor"),
        (CertifiedClassifier(logistic, adversary="linear"), ValueError, 'must be "any" or'),
        (CertifiedClassifier(logistic, cv=ShuffleSplit()), ValueError, "test each row once"),
        (CertifiedClassifier(logistic, FrozenEstimator(logistic)), TypeError, "give it unfrozen"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(X, y * 1, s)
    with pytest.raises(ValueError, match="sensitive_features"):
        CertifiedClassifier(HistGradientBoostingClassifier()).fit(X, y)


def test_a_model_that_is_sure_of_every_row_is_still_balanced():
    rows, new = X[:, :2], NEW[:, :2]
    model = CertifiedClassifier(LogisticRegression()).fit(
        rows, rows.sum(axis=1) > 0, rows[:, 0] > 0
    )
    assert distance(model.transform(new), new[:, 0] > 0) < 0.07


@few_rows
@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:There are . bands")
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_scorecard_of_few_distinct_rows_has_true_probabilities(wrapped, seed):
    rng = np.random.default_rng(seed)
    group = rng.random(48_000) < 0.5
    rows = np.digitize(rng.normal(size=(48_000, 3)) + np.outer(group, [1, 0.5, 0]), [0, 1]) * 1.0
    good = rows @ [1.5, 1, 0.7] + rng.logistic(size=48_000) > 3.5
    train = rows[:8000], good[:8000], group[:8000]
    if wrapped:
        model = CertifiedClassifier(LogisticRegression(), adversary=TEN).fit(*train)
    else:
        model = sa.fit(*train, kernel="linear", adversary=TEN)
    rates = pd.Series(good).groupby(model.predict_proba(rows)[:, 1]).agg(["mean", "size"])
    assert (abs(rates["mean"] - rates.index) < 0.01 + 2 / np.sqrt(rates["size"] / 8)).all()


def test_a_frozen_model_inside_another_is_found():
    rows, value, _ = people(3000, 7)
    frozen = FrozenEstimator(LogisticRegression().fit(rows, value > 0.5))
    model = CertifiedClassifier(CalibratedClassifierCV(frozen, cv=2)).fit(X, y, s)
    check(model)
    assert "only if the frozen model" in repr(model.certificate_)


@few_rows
@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:On the held-out rows")
def test_a_model_of_one_column_gets_the_warning_too():
    column = (X[:, 1] + 1.5 * s)[:, None]
    with pytest.warns(UserWarning, match="reverses its order"):
        CertifiedClassifier(LogisticRegression()).fit(column, column[:, 0] + X[:, 0] / 2 > 1, s)


def test_the_page_says_what_the_certificate_covers_and_its_fingerprint_survives_a_pickle(tmp_path):
    model = CertifiedClassifier(LogisticRegression()).fit(X, y, {"sex": s})
    rows, pages = NEW[:600], []
    report = sa.audit(
        model.transform(rows), None, {"race": rows[:, 1] > 0}, decisions=model.predict(rows)
    )
    for given in (model, pickle.loads(pickle.dumps(model)), make_pipeline("passthrough", model)):
        report.save(tmp_path / "a.html", model=given)
        pages.append((tmp_path / "a.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]
    assert "It covers sex, on rows" in pages[0] and "A gap on these rows is larger" in pages[0]
    assert "can be false if an earlier step" in pages[2] and "earlier step" not in pages[0]


@pytest.mark.parametrize(
    "estimator",
    [Lasso(), HistGradientBoostingRegressor(loss="absolute_error", max_iter=15, learning_rate=0.3)],
    ids=["a penalty in dollars", "a median"],
)
def test_settings_that_suit_only_y_do_not_blind_the_model_of_s(estimator):
    rows, dollars, group = skewed(8000, 0)
    model = CertifiedRegressor(estimator, adversary=sa.Certified(levels=6), cv=3)
    assert (
        model.fit(rows, dollars, group).score(*skewed(8000, 1)[:2]) > 0.35
    )  # a blind one gives 0.04


def test_a_loss_that_can_learn_s_is_kept():
    rows, dollars, group = skewed(8000, 0)
    estimator = LinearSVR(loss="squared_epsilon_insensitive", dual=False)
    assert CertifiedRegressor(estimator).fit(rows, dollars, group).score(rows, dollars) > 0.35


def skewed(n, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, 3))
    dollars = 1000 * (rows @ [1, 1, 0.5] + 0.7 * rng.normal(size=n))
    return rows, dollars, rows[:, 0] + rng.normal(size=n) > 1


@pytest.mark.filterwarnings("ignore:The groups could not", "ignore:On the held-out rows")
def test_a_blind_model_of_s_is_named():
    with pytest.warns(UserWarning, match="finds it less well.*attribute_estimator"):
        CertifiedRegressor(LinearRegression(), Lasso()).fit(*skewed(8000, 0))


@pytest.mark.parametrize("library", ["sklearn", "xgboost", "lightgbm"])
def test_a_frozen_model_of_three_classes_lends_a_copy_to_s(library):
    grade, few = np.digitize(score, [0, 1]), {"n_estimators": 10, "n_jobs": 1}
    module = pytest.importorskip(library)
    if library == "xgboost":
        estimator = module.XGBClassifier(**few)
    elif library == "lightgbm":
        estimator = module.LGBMClassifier(objective="multiclass", num_classes=3, verbose=-1, **few)
    else:
        estimator = make_pipeline(LogisticRegression(class_weight={"a": 2, "b": 1, "c": 1}))
        grade = np.array(list("abc"))[grade]
    frozen = FrozenEstimator(estimator.fit(X[:1000], grade[:1000]))
    before = repr(frozen)
    model = CertifiedClassifier(frozen, cv=3).fit(X[1000:], grade[1000:], s[1000:])
    assert distance(model.transform(NEW), new_s) < min(0.07, model.certificate_.advantage)
    assert repr(frozen) == before
