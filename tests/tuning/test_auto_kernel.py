"""kernel="auto", and what linear models do about units and wild cells."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from support import close, make

import spectral_arl as sa
from spectral_arl._encoders.certified.holdout import held_out_rows
from spectral_arl._mapping.kernels import TableKernel

rng = np.random.default_rng(0)
X, y, s = make(400, 6)
WIDE = rng.normal(size=(400, 128))
IS_WILD = rng.random(400) < 0.05


def with_wild_cells(rows, columns=1):
    rows = rows.copy()
    rows[IS_WILD, :columns] = -9999
    return rows


ONE_SCALE = {
    "normal columns": X,
    "the same in a frame": pd.DataFrame(X).add_prefix("x"),
    "an embedding": WIDE / np.linalg.norm(WIDE, axis=1, keepdims=True),
    "an embedding in one column": pd.DataFrame({"vector": list(WIDE)}),
    "an embedding beside a category": pd.DataFrame(WIDE).add_prefix("x").assign(c=[*"ab"] * 200),
    "rectified features": np.maximum(WIDE - np.linspace(-1, 2.5, 128), 0),
    "fewer rectified features": np.maximum(WIDE[:, :64] - np.linspace(-1, 2, 64), 0),
    "principal components": WIDE[:, :20] / np.arange(1, 21),
    "pixels": load_digits().data[:400],
    "standardised columns": load_diabetes().data[:400],
    "indicators": 1.0 * (WIDE[:, :20] > np.linspace(0, 2, 20)),
    "sparse counts": scipy.sparse.csr_array(rng.poisson(0.03, (400, 600))),
}
MIXED = {
    "one column in other units": X * [1, 1, 1, 1, 1, 100],
    "one tiny column": X * [1, 1, 1, 1, 1, 0.01],
    "falling units": WIDE[:, :9] * 10.0 ** -np.arange(9),
    "whole numbers beside fractions": np.c_[X, X[:, 0].round()],
    "text": pd.DataFrame(X).add_prefix("x").assign(c=[*"ab"] * 200),
    "gaps": pd.DataFrame(X).add_prefix("x").mask(X > 2),
    "wild cells": with_wild_cells(X),
    "wild cells in every column": with_wild_cells(X, 6),
    "a common code in every column": np.where(WIDE[:, -6:] > 0.5, -9999, X),
    "an embedding beside an amount": np.c_[WIDE, 1e4 * X[:, 0]],
    "an embedding with wild cells": with_wild_cells(WIDE),
    "a wide table with many tiny columns": WIDE * np.where(np.arange(128) < 40, 1e-3, 1),
    "sparse indicators beside an amount": scipy.sparse.csr_array(np.c_[WIDE > 2, 1e4 * X[:, 0]]),
    "tumours": load_breast_cancer().data[:400],
    "wines": load_wine().data,
}


@pytest.mark.filterwarnings("ignore:.*no better than a constant", "ignore:.*held-out rows")
@pytest.mark.parametrize("name", ONE_SCALE | MIXED)
def test_the_kernel_suits_the_columns_and_nothing_warns_of_units(name):
    rows = (ONE_SCALE | MIXED)[name]
    count = rows.shape[0]
    encoder = sa.fit(rows, y[:count], s[:count], lam=0, ridge=0, solver=sa.Nystrom(20))
    assert type(encoder.kernel) is (TableKernel if name in MIXED else sa.RBF)


@pytest.mark.parametrize("name", ["normal columns", "text"])
def test_every_way_in_takes_the_same_default(name):
    rows = (ONE_SCALE | MIXED)[name]
    encoder = sa.fit(rows, y, s, lam=1)
    assert sa.frontier(rows, y, s).kernel == encoder.kernel
    estimator = sa.sklearn.SpectralARL(lam=1).fit(rows, y, sensitive_features=s)
    assert estimator.encoder_.kernel == encoder.kernel
    again = sa.fit(rows, y, s, lam=1, kernel=encoder.kernel, solver=encoder.solver)
    close(again.transform(rows), encoder.transform(rows), 1e-8)


def test_the_commands_take_the_same_default(cli):
    MIXED["text"].assign(y=y, s=s).to_csv("rows.csv", index=False)
    words = ("fit", "rows.csv", "--target", "y", "--sensitive", "s", "--lam", "0", "-o")
    cli(*words, "auto.npz")
    cli(*words, "gamma.npz", "--gamma", "0.1")
    assert type(sa.load("auto.npz").kernel) is TableKernel
    assert sa.load("gamma.npz").kernel == sa.RBF(0.1)


def test_columns_on_one_scale_give_the_same_model_from_a_file_and_from_a_frame(cli):
    frame = pd.DataFrame(X * np.linspace(1, 2, 6)).add_prefix("x")
    frame.assign(y=y, s=s).to_csv("rows.csv", index=False)
    words = ("fit", "rows.csv", "--target", "y", "--sensitive", "s", "--lam", "0", "-o")
    cli(*words, "auto.npz")
    cli(*words, "rbf.npz", "--kernel", "rbf")
    for path, standardize in [("auto.npz", False), ("rbf.npz", True)]:
        expected = sa.fit(frame, y, s, lam=0, standardize=standardize)
        close(sa.load(path).transform(frame), expected.transform(frame), 1e-6)


@pytest.mark.filterwarnings("ignore:.*certificate")
def test_held_out_rows_do_not_choose_the_kernel():
    rows, target, sensitive = make(1200, 4)
    held = held_out_rows(sa.Certified(), 0, np.arange(1200))
    for wild, kind in ((held, sa.RBF), (~held, TableKernel)):
        changed = rows.copy()
        changed[np.flatnonzero(wild)[:30], 3] = -9999
        found = sa.fit(changed, target > 0, sensitive, adversary="any", solver=sa.Nystrom(30))
        assert type(found.kernel) is kind


def regression(rows, columns):
    """So few rows for their columns that a ridge matters, in units that hide the useful ones."""
    rng = np.random.default_rng(1)
    plain = rng.normal(size=(rows + 2000, columns))
    target = plain[:, :10].sum(axis=1) + 3 * rng.normal(size=len(plain))
    return plain, plain * 10.0 ** np.linspace(-3, 3, columns), target


def test_units_do_not_harm_a_linear_fit_that_chooses_its_ridge():
    plain, scaled, target = regression(150, 80)
    scores = []
    for rows in (plain, scaled):
        encoder = sa.fit(rows[:150], target[:150], s[:150], kernel="linear", lam=0)
        scores.append(np.corrcoef(encoder.predict(rows[150:]), target[150:])[0, 1])
        assert ("standardize=True" in repr(encoder)) == (rows is scaled)
    assert scores[1] > scores[0] - 0.02


def test_units_do_not_harm_a_cca_that_chooses_its_ridges():
    plain, scaled, target = regression(150, 80)
    second, scores = np.c_[target, X[rng.integers(400, size=len(target)), :2]], []
    for rows in (plain, scaled):
        model = sa.cca(rows[:150], second[:150], ridge="auto", n_components=1)
        scores.append(model.score(rows[150:], second[150:]))
        assert ("standardize=True" in repr(model)) == (rows is scaled)
    assert scores[1] > scores[0] - 0.02


def test_one_column_in_a_small_unit_is_not_lost_among_many():
    plain = np.random.default_rng(2).normal(size=(2400, 151))
    target = plain[:, :1] + 0.5 * plain[:, -1:]
    scaled = plain[:, :150] * np.r_[1e-3, np.ones(149)]
    scores = [
        sa.cca(rows[:400], target[:400], ridge="auto").score(rows[400:], target[400:])
        for rows in (plain[:, :150], scaled)
    ]
    assert scores[1] > scores[0] - 0.02
    with pytest.warns(UserWarning, match=r"ridge=0.1 shrinks some .*\('x0'\)"):
        sa.cca(scaled, target, ridge=0.1)


def test_an_embeddings_dead_columns_are_not_taken_for_other_units():
    rare = 1e-3 * (WIDE[:, :1] > 2)
    sa.cca(np.c_[WIDE, 1e-8 * X[:, :2], rare], X[:, :2] + WIDE[:, :2], ridge=0.1)  # no warning


LINEAR_MODELS = {
    "fit": lambda rows, **more: sa.fit(rows, y, s, kernel="linear", lam=0, **more),
    "cca": lambda rows, **more: sa.cca(rows, X[:, :2] + WIDE[:, :2], **more),
    "cca, second view": lambda rows, **more: sa.cca(X[:, :2] + WIDE[:, :2], rows, **more),
}


@pytest.mark.parametrize("fit", LINEAR_MODELS.values(), ids=LINEAR_MODELS)
def test_a_given_ridge_does_not_mute_a_column_in_silence(fit):
    rows = X * [1e-3, 1, 1, 1, 1, 1]
    with pytest.warns(UserWarning, match=r"ridge=0.01 shrinks some .*\('x0'\).*standardize=True"):
        fit(rows, ridge=0.01)
    fit(rows, ridge=0.01, standardize=True)
    fit(rows, ridge=1e-9)
    fit(X, ridge=10.0)


@pytest.mark.parametrize("fit", LINEAR_MODELS.values(), ids=LINEAR_MODELS)
@pytest.mark.parametrize("more", [{}, {"ridge": "auto"}, {"ridge": 0.01, "standardize": True}])
def test_wild_cells_do_not_harm_a_linear_model_in_silence(fit, more):
    with pytest.warns(UserWarning, match=rf"{IS_WILD.sum()} of 400 cells .* 'x0'.* -9999"):
        fit(with_wild_cells(X), **more)


CODED = {
    "a third of a column": np.c_[np.where(WIDE[:, -1] > 0.4, -9999, X[:, 0]), X[:, 1:]],
    "most of a column": np.c_[np.where(WIDE[:, -1] > -0.4, -9999, X[:, 0]), X[:, 1:]],
    "a rare indicator": with_wild_cells(np.c_[WIDE[:, -1] > 1.7, X]),
    "every column of an embedding": np.where(WIDE[::-1] > 1.6, -9999, WIDE),
}


@pytest.mark.filterwarnings("ignore:.*no better than a constant", "ignore:.*chance")
@pytest.mark.parametrize("fit", LINEAR_MODELS.values(), ids=LINEAR_MODELS)
@pytest.mark.parametrize("rows", CODED.values(), ids=CODED)
def test_a_code_is_warned_of_however_many_cells_it_fills(fit, rows):
    with pytest.warns(UserWarning, match="cells set the scale") as caught:
        fit(rows, ridge="auto")
    count = np.sum(rows[:, 0] == -9999)
    assert str(caught[0].message).startswith(f"{count} of 400 cells set the scale of 'x0'")
