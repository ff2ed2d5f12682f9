"""The certified estimators over models that come fitted, and over the boosting libraries."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from benchmarks.simulations import applicants, distance, features
from spectral_arl import Certified
from spectral_arl.sklearn import CertifiedClassifier, CertifiedRegressor

pytestmark = pytest.mark.filterwarnings(
    "ignore:The certificate is too weak", "ignore:The groups could"
)
OWN, OTHER, FRESH = (applicants(np.random.default_rng(k), 1600, 0.5) for k in range(3))
FOREST = RandomForestClassifier(10, random_state=0)
FEW = {"n_estimators": 25, "n_jobs": 1}
SETTINGS = {"adversary": Certified(levels=4), "cv": 2}


def given(table):
    return features(table), table.y.astype(int)


def check(model, rows=None):
    bands = model.transform(features(FRESH) if rows is None else rows)
    assert distance(bands, FRESH.minority) < min(0.12, model.certificate_.advantage)
    assert roc_auc_score(FRESH.y, bands[:, 0]) > 0.7


def boosted(name, **settings):
    library, kind = name.split(".")
    quiet = {"verbose": -1} if library == "lightgbm" else {}
    return getattr(pytest.importorskip(library), kind)(**FEW | quiet | settings)


@pytest.mark.parametrize(
    "estimator",
    [FOREST, DecisionTreeClassifier(), HistGradientBoostingRegressor(max_iter=40)],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore:There are . bands")  # which is all that one tree can give
@pytest.mark.parametrize("seen", [1600, 1300])
def test_rows_that_a_frozen_model_has_memorised_are_refused(estimator, seen):
    kind = CertifiedClassifier if hasattr(estimator, "predict_proba") else CertifiedRegressor
    model = kind(FrozenEstimator(estimator.fit(*given(OWN[:seen]))), **SETTINGS)
    with pytest.raises(
        ValueError, match=r"has been fitted on these rows.*Give rows that it was not"
    ):
        model.fit(*given(OWN), OWN.minority)
    model.fit(*given(OTHER), OTHER.minority)
    assert distance(model.transform(FRESH), FRESH.minority) < model.certificate_.advantage


def test_a_frozen_step_of_a_pipeline_is_checked_too():
    scaled = StandardScaler().fit_transform(features(OWN))
    pipeline = make_pipeline(StandardScaler(), FrozenEstimator(FOREST.fit(scaled, OWN.y)))
    with pytest.raises(ValueError, match="has been fitted on these rows"):
        CertifiedClassifier(pipeline, **SETTINGS).fit(*given(OWN), OWN.minority)


def test_a_frozen_model_that_is_better_for_having_seen_more_rows_is_not_refused():
    forest = FOREST.fit(*given(applicants(np.random.default_rng(5), 12_000, 0.5)))
    check(CertifiedClassifier(FrozenEstimator(forest), **SETTINGS).fit(*given(OWN), OWN.minority))


def test_a_frozen_lightgbm_gets_its_columns_by_name():
    spaced = {"x0": "x 0"}
    trees = boosted("lightgbm.LGBMClassifier").fit(features(OWN).rename(columns=spaced), OWN.y)
    model, X = CertifiedClassifier(FrozenEstimator(trees), **SETTINGS), features(OTHER)
    model.fit(X.rename(columns=spaced).iloc[:, ::-1], OTHER.y, OTHER.minority)
    check(model, features(FRESH).rename(columns=spaced).sample(frac=1, axis=1, random_state=0))
    with pytest.raises(ValueError, match="lacks the columns 'x_0', which the frozen model"):
        model.fit(X, OTHER.y, OTHER.minority)


@pytest.mark.parametrize("row", range(6))  # some are held out, and the others are in a fold
def test_xgboost_fits_a_class_that_some_rows_lack(row):
    y = np.where(np.arange(len(OWN)) == row, 1, 2 * OWN.y)
    model = CertifiedClassifier(boosted("xgboost.XGBClassifier", n_estimators=4), cv=2)
    assert set(model.fit(features(OWN), y, OWN.minority).predict(features(FRESH))) == {0, 2}
    assert model.estimator_.classes_.tolist() == [0, 1, 2]


def stopped_early(name, **settings):
    watched = {"eval_set": [given(FRESH)]} | ({"verbose": False} if "xgb" in name else {})
    return FrozenEstimator(boosted(name, n_estimators=500, **settings).fit(*given(OWN), **watched))


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize("case", range(5))
def test_settings_of_the_target_do_not_stop_the_model_of_s(case):
    stop = pytest.importorskip("xgboost").callback.EarlyStopping(rounds=3)
    estimator = [
        lambda: stopped_early("lightgbm.LGBMClassifier", early_stopping=3),
        lambda: stopped_early("xgboost.XGBClassifier", callbacks=[stop]),
        lambda: boosted("xgboost.XGBRegressor", objective="reg:logistic", max_depth=3),
        lambda: boosted("lightgbm.LGBMRegressor", objective="cross_entropy"),
        lambda: boosted("lightgbm.LGBMRegressor", objective="binary"),
    ][case]()
    kind = CertifiedClassifier if case < 2 else CertifiedRegressor
    model = kind(estimator, **SETTINGS).fit(*given(OTHER), OTHER.minority)
    check(model)
    assert model._scorers[1].model.n_estimators < 500


@pytest.mark.parametrize("kind", [CertifiedClassifier, CertifiedRegressor])
@pytest.mark.parametrize("name", ["lightgbm.LGBMClassifier", "xgboost.XGBClassifier"])
def test_a_native_booster_is_a_frozen_model(name, kind):
    fitted = boosted(name).fit(*given(OWN))
    booster = fitted.booster_ if "light" in name else fitted.get_booster()
    model = kind(booster if kind is CertifiedClassifier else FrozenEstimator(booster), **SETTINGS)
    check(model.fit(features(OTHER).iloc[:, ::-1], OTHER.y.astype(int), OTHER.minority))
    assert "frozen" in repr(model.certificate_)


def test_what_is_no_estimator_is_refused():
    with pytest.raises(TypeError, match="must be a scikit-learn estimator, or the Booster"):
        CertifiedClassifier(lambda X: X).fit(*given(OWN), OWN.minority)


def test_an_arrow_table_is_read_as_a_frame_is():
    def fitted(form):
        model = CertifiedClassifier(LogisticRegression(), **SETTINGS)
        model.fit(form(features(OWN)), form(OWN)["y"], form(OWN)["minority"])
        return model.transform(form(features(FRESH)))

    assert np.array_equal(fitted(pa.Table.from_pandas), fitted(pd.DataFrame))
