"""A default model holds nobody's row: not in its file, its pickle or its layers."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from support import RBF, close, make

import spectral_arl as sa
from spectral_arl._encoders.problem import Problem
from spectral_arl._solvers import settings
from spectral_arl._solvers.bisection import near_groups
from spectral_arl._tuning import sizing
from spectral_arl._tuning.validation import CrossValidation
from spectral_arl_backends import adapter_named

X, y, s = make(300)
GIVEN = {"kernel": RBF, "ridge": 1e-3, "lam": 0}


def quadratic(A, B):
    return (1 + A @ B.T / 5) ** 2


def landmarks(model):
    return model._projection.map.steps[0].landmarks


def gap(points, rows):
    """The least distance between a point and a row."""
    return cdist(points, rows).min()


def assert_holds_no_row(model, rows, folder):
    model.save(folder / "model")
    with np.load(folder / "model") as archive:
        tables = [a for a in archive.values() if a.shape[1:] == rows.shape[1:]]
    assert min(gap(table, rows) for table in tables) > 1e-4
    pickled = pickle.dumps(model)
    assert not any(row.tobytes() in pickled for row in rows if row.any())
    assert "It stores" not in repr(model)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "polynomial", "table", quadratic])
def test_no_kernel_stores_a_row_or_loses_much_by_it(kernel, tmp_path):
    encoder = sa.fit(X, y, s, kernel=kernel, lam=0)
    assert_holds_no_row(encoder, X, tmp_path)
    exact = sa.fit(X, y, s, kernel=kernel, lam=0, solver=sa.Exact())
    new = make(4000, seed=1)
    assert encoder.evaluate(*new).target_mse < exact.evaluate(*new).target_mse + 0.02


@pytest.mark.parametrize("solver", [sa.Exact(), sa.Nystrom(50)], ids=repr)
def test_the_check_notices_the_solvers_that_do_store_rows(solver, tmp_path):
    encoder = sa.fit(X, y, s, solver=solver, **GIVEN)
    with pytest.raises(AssertionError):
        assert_holds_no_row(encoder, X, tmp_path)
    assert "It stores" in repr(sa.load(tmp_path / "model"))
    assert "It stores" in repr(sa.frontier(X, y, s, solver=solver, kernel=RBF, ridge=1e-3))


@pytest.mark.parametrize("n", [3, 4, 6, 9, 11, 40, 12_000])
def test_no_number_of_rows_stores_one(n, tmp_path):
    rows = make(n)[0]
    encoder = sa.fit(rows, rows[:, 0], np.arange(n) % 2 == 0, **GIVEN)
    assert_holds_no_row(encoder, rows, tmp_path)


@pytest.mark.parametrize("form", ["sparse", "frame", "dask", "float32"])
def test_no_form_of_rows_is_stored(form, tmp_path):
    rows = np.hstack([X, np.zeros((len(X), 120))])
    if form == "sparse":
        given = scipy.sparse.csr_array(rows)
    elif form == "frame":
        given = pytest.importorskip("pandas").DataFrame(rows).add_prefix("x")
    elif form == "dask":
        given = pytest.importorskip("dask.array").from_array(rows, chunks=100)
    else:
        given = rows.astype("float32")
    encoder = sa.fit(given, y, s, **GIVEN)
    assert_holds_no_row(encoder, rows, tmp_path)
    close(landmarks(encoder), landmarks(sa.fit(rows, y, s, **GIVEN)), 1e-4)


def test_a_gpu_finds_the_same_landmarks(fake_cupy, tmp_path):
    encoder = sa.fit(X, y, s, backend="cupy", **GIVEN)
    assert_holds_no_row(encoder, X, tmp_path)
    close(landmarks(encoder), landmarks(sa.fit(X, y, s, **GIVEN)), 1e-9)


def test_a_layer_holds_no_row(torch):
    for solver, holds in (("auto", False), (sa.Exact(), True)):
        encoder = sa.fit(X, y, s, solver=solver, **GIVEN)
        scaled = encoder._projection.map.steps[0].scaled
        buffers = [b.numpy() for b in encoder.to_torch().buffers()]
        (stored,) = [b[:, :5] for b in buffers if b.shape[1:] == (7,)]
        assert (gap(stored, (X - scaled.shift) * scaled.multiplier) < 1e-4) == holds


@pytest.mark.parametrize("adversary", ["nonlinear", "any"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_adversary_stores_a_row(adversary, tmp_path):
    rows = make(1200)
    encoder = sa.fit(*rows, kernel=RBF, ridge=1e-3, adversary=adversary)
    assert_holds_no_row(encoder, rows[0], tmp_path)


@pytest.mark.parametrize("ridge", [1e-2, "auto"])
def test_kernel_cca_stores_neither_view(ridge, tmp_path):
    Y = np.sin(X[:, :3]) + 0.3 * make(300, 3, seed=1)[0]
    model = sa.cca(X, Y, kernel="rbf", ridge=ridge, n_components=2)
    for view in (X, Y):
        assert_holds_no_row(model, view, tmp_path)
    again = sa.cca(
        X, Y, kernel=model.kernel, ridge=model.ridge, solver=model.solver, n_components=2
    )
    close(again.transform_x(X), model.transform_x(X), 1e-7)


@pytest.mark.parametrize("jitter", [0, 1e-7])
@pytest.mark.parametrize("different", [3, 12, 200])
def test_a_mean_is_not_of_copies(different, jitter):
    rng = np.random.default_rng(0)
    rows = X[rng.integers(different, size=2000)] + jitter * rng.normal(size=(2000, 5))
    encoder = sa.fit(rows, rows[:, 0], rng.random(2000) < 0.5, **GIVEN)
    assert gap(landmarks(encoder), rows) > 0.01
    assert encoder.train.target_mse < 0.05


def test_near_copies_may_be_most_of_the_rows():
    rows = X.copy()
    rows[:200] = X[0] + 1e-7 * X[:200]
    assert gap(landmarks(sa.fit(rows, y, s, **GIVEN)), rows) > 0.01


def test_rows_in_clusters_that_lie_far_apart_are_no_copies():
    rows = X + 1e4 * (np.arange(len(X)) % 2)[:, None]
    found, exact = (sa.fit(rows, y, s, solver=own, **GIVEN) for own in ("auto", sa.Exact()))
    assert found.train.target_mse < exact.train.target_mse + 0.03


def test_a_mean_of_rows_on_a_grid_is_not_on_it():
    rows = np.random.default_rng(0).integers(12, size=(2000, 2)).astype(float)
    encoder = sa.fit(rows, np.sin(rows[:, 0]), rows[:, 1] > 5, **GIVEN)
    assert gap(landmarks(encoder), rows) > 1e-4


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kernel", [RBF, "table"], ids=["rbf", "table"])
def test_an_outlier_pulls_no_landmark_towards_itself(kernel):
    rows = X.copy()
    rows[7], rows[8, 2] = 1e4 * np.arange(1, 6), -1e3
    rows[20:22, 0] = -1e4  # a pair, of which neither stands out alone
    assert np.abs(landmarks(sa.fit(rows, y, s, **GIVEN | {"kernel": kernel}))).max() < 20


def test_a_kernel_of_counts_gets_no_negative_landmark():
    def overlap(A, B):
        return np.sqrt(A) @ np.sqrt(B).T

    assert landmarks(sa.fit(X**2, y, s, **GIVEN | {"kernel": overlap})).min() >= 0


@pytest.mark.parametrize("total", [5, 9, 203, 1000])
def test_groups_are_near_and_use_each_point_once(total):
    rng = np.random.default_rng(0)
    points = rng.random((total, 2))
    groups = near_groups(points, total // 5, adapter_named("numpy"), rng)
    assert sorted(groups[groups >= 0]) == list(range(total))
    assert (groups >= 0).sum(axis=1).min() >= 5
    assert points[groups[:, :5]].std(axis=1).mean() < 1.5 / total**0.5


def out_of_fold(rows, kernel="rbf", solver="auto", ridge="auto"):
    problem = Problem.read(
        (*rows, None, None),
        settings.FeatureSettings.of(kernel, solver, False, 0),
        ridge=ridge,
        criterion="demographic_parity",
        scale_labels=True,
        backend=None,
        progress=False,
    )
    problem = replace(problem, task=replace(problem.task, validate=True, every_fold=True))

    def predictions(regression, ridge):
        folds = CrossValidation(regression, problem.schema, True)
        return len(regression.folds), folds.predictions(ridge, np.arange(len(rows[0])))

    return problem.tuned().run(predictions)


@pytest.mark.parametrize(("five_fold_rows", "folds"), [(10_000, 5), (500, 3)])
def test_the_reported_solver_gives_the_same_folds(monkeypatch, five_fold_rows, folds):
    monkeypatch.setattr(settings, "_FIVE_FOLD_ROWS", five_fold_rows)
    monkeypatch.setattr(sizing, "_FIRST", 100)
    rows = make(800)
    found = sa.fit(*rows, adversary="linear")
    first, again = out_of_fold(rows), out_of_fold(rows, found.kernel, found.solver, found.ridge)
    assert first[0] == again[0] == folds
    close(again[1], first[1], 1e-7)


def test_the_solver_is_saved_and_survives_redundant_landmarks(tmp_path):
    given = GIVEN | {"kernel": sa.Polynomial(degree=2, gamma=0.2)}
    sa.fit(X, y, s, **given).save(tmp_path / "model")
    encoder = sa.load(tmp_path / "model")
    assert len(landmarks(encoder)) == 21  # the monomials of five columns, up to degree 2
    assert encoder.solver == sa.Nystrom(300, means=True) != sa.Nystrom(300)
    close(sa.fit(X, y, s, solver=encoder.solver, **given).transform(X), encoder.transform(X), 0)


def test_an_older_file_still_says_that_it_stores_rows():
    older = map(sa.load, sorted((Path(__file__).parents[1] / "fixtures").rglob("*nystrom*.npz")))
    assert {(model.solver.means, "It stores" in repr(model)) for model in older} == {(False, True)}


def test_no_ridge_is_still_the_papers_exact_solution():
    assert sa.fit(X, y, s, kernel=quadratic, ridge=0, lam=0).solver == sa.Exact("eigh")


def test_means_cannot_be_asked_of_given_landmarks():
    with pytest.raises(ValueError, match="means=True makes its own landmarks"):
        sa.Nystrom(X[:10], means=True)
