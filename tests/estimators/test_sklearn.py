"""The estimators, under scikit-learn's checks and in its pipelines and searches."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import RBF, close, make

import spectral_arl as sa
from spectral_arl.sklearn import (
    CCA,
    CertifiedClassifier,
    CertifiedRegressor,
    Eraser,
    SpectralARL,
    SpectralARLClassifier,
    SpectralARLRegressor,
)

X, y, s = make(300)
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(sex=np.where(s, "m", "f"))


class Renamed(CCA):
    """Gets the ordinary transformer checks, which scikit-learn replaces for the name CCA."""


def exceptions(estimator):
    if type(estimator) is CCA:
        reason = "fit_transform gives Zx alone, not scikit-learn's pair, so that it fits a Pipeline"
        return {"check_transformer_general": reason, "check_transformer_data_not_an_array": reason}
    return {}


@pytest.mark.filterwarnings("ignore::UserWarning")  # the checks' tiny random data earns several
@parametrize_with_checks(
    [
        SpectralARL(sensitive_columns=0, lam=0.1, kernel=RBF, ridge=1e-3),
        SpectralARL(sensitive_columns=0, lam=0.1, kernel="linear", ridge=1e-3),
        SpectralARLClassifier(sensitive_columns=0, lam=0.1, kernel=RBF, ridge=1e-3),
        SpectralARLRegressor(sensitive_columns=0, lam=0.1, kernel=RBF, ridge=1e-3),
        SpectralARLClassifier(sensitive_columns=0, kernel="linear", ridge=1e-3),
        SpectralARLRegressor(sensitive_columns=0, kernel="linear", ridge=1e-3),
        CertifiedClassifier(LogisticRegression(), sensitive_columns=0, cv=2),
        CertifiedRegressor(LinearRegression(), sensitive_columns=0, cv=2),
        Eraser(sensitive_columns=0),
        CCA(ridge=1e-3),
        Renamed(ridge=1e-3),
    ],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_cca_in_a_pipeline():
    Y = X[:, :2] + make(300, seed=1)[0][:, :2]
    pipeline = make_pipeline(CCA(2), LinearRegression()).fit(X, Y)
    close(pipeline.predict(X), LinearRegression().fit(X, Y).predict(X), 1e-10)


def test_s_as_an_argument_or_as_columns():
    given = {"lam": 0.5, "solver": sa.Exact()}
    expected = sa.fit(X, y, s, **given).transform(X)
    close(SpectralARL(**given).fit_transform(X, y, sensitive_features=s), expected, 0)
    named = SpectralARL(**given, sensitive_columns="sex").fit(FRAME, y)
    for rows in (FRAME, FRAME.drop(columns="sex"), FRAME.iloc[:, ::-1]):
        close(pickle.loads(pickle.dumps(named)).transform(rows), expected, 1e-10)
    both = np.column_stack([X, s])
    close(SpectralARL(**given, sensitive_columns=[-1]).fit_transform(both, y), expected, 1e-10)
    with pytest.raises(ValueError, match="exactly one way"):
        SpectralARL().fit(X, y)
    with pytest.raises(ValueError, match="sensitive_columns has 'age'"):
        SpectralARL(sensitive_columns=["age"]).fit(FRAME, y)


def test_a_grid_search_routes_s_to_each_fold():
    pipeline = make_pipeline(SpectralARL(kernel="linear"), LogisticRegression())
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"spectralarl__lam": [0, 1]}, cv=3, error_score="raise")
        search.fit(X, y, sensitive_features=s)
    assert search.best_params_ == {"spectralarl__lam": 0}
    pipeline.fit(X, y, spectralarl__sensitive_features=s)
    assert pipeline[0].encoder_.train.leakage < 1e-15


def test_feature_names_and_frames_out():
    Z = SpectralARL(sensitive_columns="sex").set_output(transform="pandas").fit_transform(FRAME, y)
    assert list(Z) == ["spectralarl0", "spectralarl1"]
    clean = Eraser(sensitive_columns="sex").set_output(transform="pandas").fit_transform(FRAME)
    assert list(clean) == list("abcde")
    close(clean.to_numpy(), sa.erase(X, s).transform(X), 1e-10)
    wide = Eraser().set_output(transform="pandas").fit_transform(FRAME, sensitive_features=y)
    assert list(wide)[-2:] == ["sex=f", "sex=m"]


def test_partial_fit_exists_where_batches_can_work():
    Y = X[:, :2] + make(300, seed=1)[0][:, :2]
    for estimator, target, S in [
        (SpectralARL(kernel="linear", ridge=0.01), y, s),
        (
            SpectralARL(kernel=RBF, solver=sa.RandomFeatures(30), ridge=0.01, adversary="linear"),
            y,
            s,
        ),
        (Eraser(), y, s),
        (CCA(), Y, None),
    ]:

        def extra(rows, S=S):
            return {} if S is None else {"sensitive_features": S[rows]}

        whole = sklearn.clone(estimator).fit(X, target, **extra(slice(None)))
        for rows in np.split(np.argsort(s), 6):
            estimator.partial_fit(X[rows], target[rows], **extra(rows))
        close(estimator.transform(X), whole.transform(X), 1e-8)
        with pytest.warns(UserWarning, match="starts afresh"):
            whole.partial_fit(X, target, **extra(slice(None)))
    assert not hasattr(SpectralARL(), "partial_fit")
    assert not hasattr(SpectralARL(kernel=RBF, solver=sa.RandomFeatures(30)), "partial_fit")
    assert not hasattr(SpectralARL(kernel="linear", adversary="nonlinear"), "partial_fit")


def test_masks_and_integer_names_find_the_right_column():
    table = pd.DataFrame(np.insert(X, 2, s, axis=1), columns=range(1, 7))
    mask, expected = [False, False, True, False, False, False], sa.erase(X, s).transform(X)
    for rows in (table, table.to_numpy()):
        close(Eraser(sensitive_columns=mask).fit_transform(rows), expected, 1e-10)
    close(
        Eraser(sensitive_columns=30).fit_transform(table.rename(columns=lambda c: 10 * c)),
        expected,
        1e-10,
    )
    with pytest.raises(ValueError, match="name of one column and the position of another"):
        Eraser(sensitive_columns=3).fit(table)


def test_cca_keeps_a_categorical_series_as_classes():
    assert CCA().fit(X, pd.Series(y, dtype="category")).cca_.n_components == 2


@pytest.mark.parametrize("scaled", [False, True])
def test_classes_that_became_floats_are_still_hidden_as_classes(scaled):
    table = np.column_stack([X, y])
    steps = [StandardScaler()] * scaled + [Eraser(sensitive_columns=5)]
    clean = make_pipeline(*steps).fit_transform(table)
    for group in range(3):
        close(clean[y == group].mean(axis=0), clean.mean(axis=0), 1e-10)


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series])
def test_marked_labels_are_split_by_cross_validation(kind):
    model = make_pipeline(SpectralARL(kernel="linear"), LinearRegression())
    plain, marked = (
        cross_val_score(model, X, X[:, 3], params={"spectralarl__sensitive_features": S})
        for S in (y, sa.Classes(kind(y.astype(float))))
    )
    close(marked, plain, 1e-12)


def test_batches_use_the_seed_of_a_fit():
    model = SpectralARL(
        kernel=RBF, solver=sa.RandomFeatures(20), ridge=1e-3, lam=1, random_state=np.int64(5)
    )
    whole = sklearn.clone(model).fit_transform(X, y, sensitive_features=s)
    close(model.partial_fit(X, y, sensitive_features=s).transform(X), whole, 1e-9)


def test_a_number_that_first_looked_like_classes_is_refused_in_a_later_batch():
    table = np.column_stack([X, np.where(np.arange(300) < 97, 0, X[:, 0])])
    eraser = Eraser(sensitive_columns=5).partial_fit(table[:100])
    with pytest.raises(ValueError, match="read as classes, but now has over 20"):
        eraser.partial_fit(table[100:])


@pytest.mark.parametrize(
    ("estimator", "change"),
    [
        (SpectralARL(kernel="linear", sensitive_columns=0), {"lam": 0}),
        (Eraser(sensitive_columns=0), {"ridge": 10}),
        (CCA(), {"ridge": 10}),
    ],
)
def test_set_params_changes_nothing_until_the_next_fit(estimator, change):
    Y = X[:, :2] + X[:, 1:3] ** 3
    expected = sklearn.clone(estimator).partial_fit(X, Y).transform(X)
    changed = sklearn.clone(estimator).partial_fit(X, Y).set_params(**change)
    close(changed.transform(X), expected, 0)
    refitted = sklearn.clone(changed).fit(X, Y).transform(X)
    assert np.abs(refitted - expected).max() > 1e-3
    close(
        changed.partial_fit(X, Y).transform(X), refitted, 0.05 * np.abs(refitted - expected).max()
    )


def test_the_features_cannot_change_between_batches():
    model = SpectralARL(kernel=RBF, solver=sa.Nystrom(X[:20]), lam=1).partial_fit(
        X, y, sensitive_features=s
    )
    model.set_params(solver=sa.Nystrom(X[:20].copy())).partial_fit(X, y, sensitive_features=s)
    with pytest.raises(ValueError, match=r"kernel was RBF\(gamma=0.15\) for the earlier batches"):
        model.set_params(kernel=sa.RBF(1)).partial_fit(X, y, sensitive_features=s)


def test_landmarks_are_compared_by_value():
    for rows in (X, FRAME, X.tolist()):
        assert sa.Nystrom(rows[:9]) == sa.Nystrom(rows[:9].copy())
        assert hash(sa.Nystrom(rows[:9])) == hash(sa.Nystrom(rows[:9].copy()))
        assert sa.Nystrom(rows[:9]) not in (
            sa.Nystrom(rows[1:10]),
            sa.Nystrom(rows[:8]),
            sa.Nystrom(9),
        )


def test_an_eraser_names_each_entry_of_a_column_of_vectors():
    frame = pd.DataFrame({"age": X[:, 0], "emb": list(X[:, 1:3]), "sex": s})
    clean = Eraser(sensitive_columns="sex").set_output(transform="pandas").fit_transform(frame)
    assert list(clean) == ["age", "emb0", "emb1"]
