"""predict_proba: calibrated on held-out rows, a function of Z alone, and saved."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from support import RBF, SOLVERS, close, dataset, every_solver, make, rows_for

import spectral_arl as sa
from spectral_arl.sklearn import SpectralARLClassifier, SpectralARLRegressor

X, y, s = make(900)
NEW, new_y, _ = make(10_000, seed=1)


def best_loss(encoder, rows, labels):
    """That of a logistic regression on Z which is fitted to the very rows that it is scored on."""
    Z = encoder.transform(rows)
    return log_loss(labels, LogisticRegression().fit(Z, labels).predict_proba(Z))


@every_solver
def test_nearly_as_good_as_z_allows(settings, tmp_path):
    new = rows_for(settings, NEW)
    encoder = sa.fit(rows_for(settings, X), y, s, **settings)
    found = encoder.predict_proba(new)
    close(found.sum(axis=1), np.ones(len(NEW)), 1e-12)
    assert log_loss(new_y, found) < best_loss(encoder, new, new_y) + 0.03
    encoder.save(tmp_path / "model")
    for copy in (sa.load(tmp_path / "model"), pickle.loads(pickle.dumps(encoder))):
        close(copy.predict_proba(new), found, 0)


@pytest.mark.parametrize(
    ("rows", "columns", "settings"),
    [
        (900, 10, {"kernel": sa.RBF(0.1), "ridge": 1e-7, "solver": sa.Exact()}),
        (3000, 10, {"kernel": sa.RBF(0.3), "ridge": 1e-7, "solver": sa.Exact()}),
        (900, 10, {"kernel": sa.RBF(0.1), "ridge": 1e-7, "solver": sa.Nystrom(500, means=True)}),
        (900, 10, {"kernel": sa.RBF(0.1), "ridge": 1e-8, "solver": sa.RandomFeatures(300)}),
        (600, 400, {"kernel": "linear", "ridge": 0}),
        (300, 600, {"kernel": "linear", "ridge": 1e-3}),
        (900, 10, {"kernel": "linear", "ridge": 1e4}),
        (900, 10, {"kernel": "linear", "adversary": sa.Nonlinear(strength=1)}),
    ],
)
def test_an_encoder_that_memorises_is_not_overconfident(rows, columns, settings):
    W, labels, group = make(rows + 5000, columns)
    encoder = sa.fit(
        W[:rows], labels[:rows] == 0, group[:rows], **{"adversary": "linear"} | settings
    )
    new, truth = W[rows:], labels[rows:] == 0
    assert log_loss(truth, encoder.predict_proba(new)) < best_loss(encoder, new, truth) + 0.03


def test_it_is_a_function_of_z_alone():
    encoder = sa.fit(X, y, s, n_components=1, **SOLVERS["linear"])
    sideways = np.linalg.svd(encoder.weights)[0][:, 1]
    close(encoder.predict_proba(NEW + 3 * sideways), encoder.predict_proba(NEW), 1e-10)
    assert encoder.predict_proba(NEW.reshape(4, -1, 5)).shape == (4, 2500, 3)
    assert encoder.predict_proba(NEW[0]).shape == (3,)


def test_a_rare_class_and_weights():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60_000, 4))
    truth = expit(1.5 * rows[:, 0] - 6)
    labels, group = rng.random(60_000) < truth, rows[:, 1] > 0
    for settings in ({}, {"ridge": 1e-3}):
        found = sa.fit(rows, labels, group, kernel="linear", **settings).predict_proba(rows)[:, 1]
        assert np.mean(np.abs(found - truth)) < 0.3 * truth.mean()
    weighted = sa.fit(rows, labels, group, kernel="linear", sample_weight=1 + 9 * labels)
    assert weighted.predict_proba(rows)[:, 1].mean() == pytest.approx(
        expit(1.5 * rows[:, 0] - 6 + np.log(10)).mean(), rel=0.15
    )


@pytest.mark.slow
def test_a_persons_rows_stay_in_one_fold():
    person = np.arange(300).repeat(5)
    rows = make(300, 10)[0][person] + 0.01 * make(1500, 10, seed=2)[0]
    _, labels, group = (values[person] for values in make(300, 10))
    new, truth, _ = make(5000, 10, seed=3)
    for solver in ("auto", sa.Nystrom(400)):
        grouped, plain = (
            sa.fit(rows, labels, group, solver=solver, groups=g) for g in (person, None)
        )
        assert (
            log_loss(truth, grouped.predict_proba(new))
            < log_loss(truth, plain.predict_proba(new)) - 0.2
        )
        assert np.mean(grouped.predict(new) == truth) > np.mean(plain.predict(new) == truth)


def test_the_classifier_keeps_the_middle_of_ordered_classes():
    rows = make(6000, 6)[0]
    grade = np.digitize(rows[:, 0] + rows[:, 1] + 0.3 * rows[:, 5], [-1, 0, 1])
    rows, group = rows[:, :5], rows[:, 2] > 0
    model = SpectralARLClassifier(kernel="linear").fit(
        rows[:2000], grade[:2000], sensitive_features=group[:2000]
    )
    assert np.array_equal(model.encoder_.predict(rows), model.predict_proba(rows).argmax(axis=1))
    Z = model.transform(rows)
    logistic = LogisticRegression().fit(Z[:2000], grade[:2000]).score(Z[2000:], grade[2000:])
    assert model.score(rows[2000:], grade[2000:]) > logistic - 0.01 > 0.78


@pytest.mark.parametrize("adversary", ["linear", "any"])
def test_the_estimators_are_scored_by_scikit_learn(adversary):
    rows, labels, group = make(3000)
    table = pd.DataFrame(rows).add_prefix("x").assign(sex=np.where(group, "m", "f"))
    settings = {
        "kernel": RBF,
        "solver": sa.Nystrom(50),
        "sensitive_columns": "sex",
        "adversary": adversary,
    }
    target = pd.Series(np.where(labels == 1, "yes", "no"))
    assert (
        cross_val_score(
            SpectralARLClassifier(**settings), table, target, scoring="roc_auc", cv=3
        ).min()
        > 0.75
    )
    whole = np.round(30 * rows[:, 2]).astype(int)
    assert cross_val_score(SpectralARLRegressor(**settings), table, whole, cv=3).min() > 0.7


@pytest.mark.slow
def test_german():
    train, (rows, labels, _) = dataset("german")
    constant = log_loss(labels, np.full(len(labels), np.mean(train[1] == train[1].max())))
    assert log_loss(labels, sa.fit(*train, standardize=True).predict_proba(rows)) < constant - 0.06


def test_encoders_that_have_no_probabilities_say_why():
    old = sa.load(Path(__file__).parents[1] / "fixtures" / "models" / "v1-encoder-exact.npz")
    for encoder in (old, sa.Moments().update(X, y, s).frontier().encoder()):
        with pytest.raises(ValueError, match="must be refitted for probabilities"):
            encoder.predict_proba(X)
    with pytest.raises(ValueError, match="need a Y that is one attribute of classes"):
        sa.fit(X, X[:, 2], s, **SOLVERS["linear"]).predict_proba(X)


def test_a_pickle_holds_no_rows():
    encoder = sa.fit(*make(5000), kernel="linear")
    assert len(pickle.dumps(encoder)) < 4000


def test_no_class_that_was_seen_is_ruled_out():
    target = np.digitize(X[:, 2], [-1, 0, 1])  # which X decides
    for adversary in ("linear", sa.Nonlinear(strength=1)):
        encoder = sa.fit(X, target, s, kernel="linear", adversary=adversary)
        assert encoder.predict_proba(30 * NEW).min() > 0.1 / len(X)
