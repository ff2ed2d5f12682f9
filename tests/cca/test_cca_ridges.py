"""The ridges of CCA: one for each view, and chosen by validation."""

import json

import numpy as np
import pytest
from support import close

import spectral_arl as sa
from spectral_arl.sklearn import CCA


def views(n, x_columns=80, y_columns=6, seed=0):
    """Two shared factors, under noise."""
    mixing, rng = np.random.default_rng(9), np.random.default_rng(seed)
    factors = rng.normal(size=(n, 2))
    return [
        factors @ mixing.normal(size=(2, d)) * size + rng.normal(size=(n, d))
        for d, size in [(x_columns, 0.4), (y_columns, 1)]
    ]


def correlations(model, X, Y):
    return np.array(
        [
            np.corrcoef(a, b)[0, 1]
            for a, b in zip(*(Z.T for Z in model.transform(X, Y)), strict=True)
        ]
    )


@pytest.mark.filterwarnings("ignore:The first correlation")
@pytest.mark.parametrize("columns", [80, 400])
def test_the_chosen_ridges_are_about_the_best_and_the_held_out_correlations_hold(columns):
    (X, Y), new = views(150, columns), views(4000, columns, seed=1)
    model = sa.cca(X, Y, n_components=2, ridge="auto")
    grid = np.logspace(-3, 2, 6)
    scores = [sa.cca(X, Y, n_components=2, ridge=(a, b)).score(*new) for a in grid for b in grid]
    assert model.score(*new) > max(scores) - 0.04 > min(scores)
    close(model.held_out_correlations, correlations(model, *new), 0.08)
    close(sa.cca(X, Y, n_components=2, ridge=model.ridge).correlations, model.correlations, 1e-12)


def test_unrelated_views_show_no_held_out_correlation():
    model = sa.cca(views(200)[0], views(200, y_columns=40, seed=1)[1], n_components=3, ridge="auto")
    assert np.abs(model.held_out_correlations).max() < 0.25 < model.correlations.min()


def test_each_ridge_follows_its_own_views_units(xp):
    X, Y = views(150, 30)
    model, scaled = sa.cca(X, Y, ridge="auto"), sa.cca(xp(X * 1e3), xp(Y / 10), ridge="auto")
    close(np.divide(scaled.ridge, model.ridge) / [1e6, 1e-2], [1, 1], 1e-9)
    close(scaled.held_out_correlations, model.held_out_correlations, 1e-7)


def test_a_pair_of_ridges_is_the_formula():
    X, Y = views(2000, 10)
    C = np.cov(np.hstack([X, Y]).T, bias=True)
    M = np.linalg.solve(C[:10, :10] + 2 * np.eye(10), C[:10, 10:])
    values, vectors = np.linalg.eig(M @ np.linalg.solve(C[10:, 10:] + 0.1 * np.eye(6), C[10:, :10]))
    best, found = (
        vectors[:, values.real.argmax()].real,
        sa.cca(X, Y, ridge=(2, 0.1)).x_weights[:, 0],
    )
    close(abs(best @ found), np.linalg.norm(found), 1e-10)


@pytest.mark.parametrize("solver", [sa.Nystrom(60), sa.RandomFeatures(60)])
def test_kernels_weights_and_files(solver, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    Y = np.column_stack([X[:, 0] ** 2, np.zeros(500)]) + 0.3 * rng.normal(size=(500, 2))
    model = sa.cca(
        X,
        Y,
        kernel="rbf",
        solver=solver,
        ridge="auto",
        n_components=2,
        sample_weight=np.arange(500) % 5,
    )
    assert model.held_out_correlations[0] > 0.9
    model.save(tmp_path / "cca.npz")
    assert repr(sa.load(tmp_path / "cca.npz")) == repr(model) and "held-out rows" in repr(model)


def test_where_nothing_is_validated():
    X, Y = views(400, 5)
    assert sa.cca(X, Y).held_out_correlations is None and sa.cca(X, Y, ridge=0.5).ridge == 0.5
    with pytest.raises(ValueError, match="at least 25 rows"):
        sa.cca(X[:20], Y[:20], ridge="auto")
    with pytest.raises(ValueError, match="keeps no folds"):
        sa.Moments().update(X, Y).cca(ridge="auto")
    with pytest.raises(ValueError, match="Y is constant"):
        sa.cca(X, 0 * Y, ridge="auto")


def test_the_command(cli):
    X, Y = views(200, 3, 2)
    np.savetxt("views.csv", np.hstack([X, Y]), delimiter=",", header="a,b,c,d,e", comments="")
    found = json.loads(cli("cca", "views.csv", "--y", "d,e", "--ridge", "auto", "--json"))
    expected = sa.cca(X, Y, ridge="auto", standardize=True)
    close(found["held_out_correlations"], expected.held_out_correlations, 1e-9)


def test_auto_is_for_both_views():
    with pytest.raises(TypeError, match=r'two numbers.*Pass ridge="auto" to choose both'):
        sa.cca(*views(100)[:2], ridge=("auto", 0.1))


def test_near_copies_of_a_person_do_not_relate_unrelated_views():
    rng, person = np.random.default_rng(0), np.arange(150).repeat(12)
    X, Y = rng.normal(size=(2, 150, 20))[:, person] + 0.05 * rng.normal(size=(2, 1800, 20))
    assert sa.cca(X, Y, ridge="auto").held_out_correlations[0] > 0.4
    assert abs(sa.cca(X, Y, ridge="auto", groups=person).held_out_correlations[0]) < 0.3
    assert abs(CCA(ridge="auto").fit(X, Y, groups=person).cca_.held_out_correlations[0]) < 0.3
    with pytest.warns(UserWarning, match="may mean nothing: on 1\\d\\d independent rows"):
        sa.cca(X, Y, groups=person)
    X = rng.normal(size=(1800, 20))  # whose groups are no more alike than other rows
    assert sa.cca(X, X + X[::-1, ::-1] / 2, groups=np.arange(1800) % 30).correlations[0] > 0.85
