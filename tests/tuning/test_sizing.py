"""solver="auto" takes as many landmarks as pay, and iterative fits solve their folds in passing."""

import numpy as np
import pytest
from sklearn.metrics import log_loss
from support import RBF, close, make

import spectral_arl as sa
from spectral_arl._solvers import cg, dual, iterative, kernel_blocks, tiles
from spectral_arl._tuning import sizing


@pytest.fixture
def small(monkeypatch):
    """The same decisions, at a twentieth of the size."""
    monkeypatch.setattr(sizing, "_FIRST", 24)
    monkeypatch.setattr(sizing, "_LAST", 96)


def waves(n, frequency, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6))
    y = np.sin(frequency * X[:, :3]).prod(axis=1) + X[:, 3] / 3 + 0.15 * rng.normal(size=n)
    return X, y, X[:, 5] > 0


def error(encoder, frequency):
    X, y, _ = waves(2000, frequency, 1)
    return np.mean((encoder.predict(X) - y) ** 2)


def test_a_simple_target_takes_few_landmarks(small):
    encoder = sa.fit(*waves(2000, 0))
    assert encoder.solver.landmarks <= 48
    assert "More landmarks" not in repr(encoder)
    assert error(encoder, 0) < 1.05 * error(sa.fit(*waves(2000, 0), solver=sa.Nystrom(400)), 0)


@pytest.mark.parametrize("call", [sa.fit, sa.frontier], ids=["fit", "frontier"])
def test_an_intricate_target_takes_many(small, call):
    found = call(*waves(2000, 1.3))
    encoder = found.encoder() if call is sa.frontier else found
    assert encoder.solver.landmarks > 96
    assert error(encoder, 1.3) < 0.8 * error(sa.fit(*waves(2000, 1.3), solver=sa.Nystrom(96)), 1.3)


def test_a_certified_encoder_takes_many_too(small):
    encoder = sa.fit(*waves(2400, 1.3), adversary="any")
    assert encoder.solver.landmarks > 96


def test_it_stops_at_its_cost_and_says_so(small, monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "_MOST_COST", 1)
    sa.fit(*waves(2000, 1.3)).save(tmp_path / "model")
    encoder = sa.load(tmp_path / "model")
    assert encoder.solver.landmarks == 96
    assert "More landmarks would have helped" in repr(encoder)


def test_the_fit_that_was_scored_is_that_of_the_named_solver(small):
    encoder = sa.fit(*waves(2000, 0))
    given = {"kernel": encoder.kernel, "ridge": encoder.ridge, "solver": encoder.solver}
    X = waves(50, 0, 1)[0]
    close(encoder.transform(X), sa.fit(*waves(2000, 0), **given).transform(X), 1e-7)


@pytest.mark.parametrize(
    "solver", [sa.Nystrom(100, "cg"), sa.Exact("cg")], ids=["nystrom", "exact"]
)
@pytest.mark.parametrize("adversary", ["linear", "any"])
def test_probabilities_take_no_second_solve(monkeypatch, solver, adversary):
    solves, original = [], iterative.conjugate_gradients
    for module in (iterative, cg):
        monkeypatch.setattr(
            module, "conjugate_gradients", lambda *a: solves.append(1) or original(*a)
        )
    (X, y, s), (new, new_y, _) = make(2000), make(4000, seed=1)
    given = {"kernel": RBF, "ridge": 1e-4, "adversary": adversary}
    found = log_loss(new_y, sa.fit(X, y, s, solver=solver, **given).predict_proba(new))
    assert len(solves) == 1
    direct = sa.fit(X, y, s, solver=sa.Nystrom(100, "direct"), **given)
    assert found < log_loss(new_y, direct.predict_proba(new)) + 0.03


def test_the_landmarks_alone_precondition_a_fit_with_many_of_them(monkeypatch):
    monkeypatch.setattr(kernel_blocks, "_MANY_LANDMARKS", 1)
    monkeypatch.delattr(kernel_blocks.KernelBlocks, "_subsample_covariance")
    X, y, s = make(2000, 20)
    for ridge in (1e-4, 1e-7):
        given = {"kernel": sa.RBF(0.02), "ridge": ridge}
        pair = (
            sa.fit(X, y, s, adversary="linear", solver=sa.Nystrom(300, m), **given)
            for m in ("cg", "direct")
        )
        close(*(encoder.transform(X) for encoder in pair), 3e-3)


def test_many_float32_rows_never_see_the_kernel_in_float64(monkeypatch):
    monkeypatch.setattr(dual, "_HUGE_ROWS", 100)
    monkeypatch.setattr(dual, "_CG_USUAL_STEPS", 1)
    types, tile = set(), tiles.KernelMatrix.tile
    (X, y, s), given = make(2000, 20), {"kernel": sa.RBF(0.02), "ridge": 1e-4}
    expected = sa.fit(X, y, s, adversary="linear", solver=sa.Exact("cholesky"), **given).transform(
        X
    )
    monkeypatch.setattr(
        tiles.KernelMatrix, "tile", lambda K, *at: types.add(K.dtype) or tile(K, *at)
    )
    encoder = sa.fit(X.astype("float32"), y, s, adversary="linear", solver=sa.Exact(), **given)
    assert (types, "mixed precision" in repr(encoder)) == ({"float32"}, True)
    assert np.sqrt(np.mean((encoder.transform(X) - expected) ** 2)) < 3e-3


def test_a_fit_that_explains_little_as_yet_goes_on(small, monkeypatch):
    monkeypatch.setattr(sizing, "_WORTH_DOUBLING", 0.05)
    rng = np.random.default_rng(0)
    X = rng.choice([-1.0, 1.0], (3000, 10))
    y = (X[:, :3].prod(axis=1) > 0) ^ (rng.random(3000) < 0.15)
    encoder = sa.fit(X, y, rng.random(3000) < 0.5, kernel=sa.RBF(0.5), ridge=1e-4)
    assert encoder.solver.landmarks >= 96
    assert encoder.ridge == 1e-4


@pytest.mark.filterwarnings("ignore:The certificate is too weak")
def test_folds_that_do_not_fit_beside_the_whole_are_solved_apart():
    X, _, s = make(1500, 4)
    y = sa.Classes(np.digitize(X[:, 2], np.quantile(X[:, 2], np.arange(1, 20) / 20)))
    given = {"kernel": RBF, "ridge": 1e-2, "solver": sa.Exact("cg")}
    backend, adversary = sa.Backend(memory_limit="18MB"), sa.Certified(levels=3)
    assert sa.fit(X, y, s, adversary=adversary, backend=backend, **given).certificate.levels == 3
