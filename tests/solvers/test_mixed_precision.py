"""Conjugate gradients on float32 blocks of the kernel, against the direct float64 solve."""

import numpy as np
import pytest
from support import RBF, close, dataset, make

import spectral_arl as sa
from spectral_arl._solvers import approximate, dual
from spectral_arl._solvers.kernel_blocks import KernelBlocks

X, y, s = make(3000)
FLOAT32 = sa.Backend(dtype="float32")
CG, DIRECT = sa.Nystrom(150, "cg"), sa.Nystrom(150, "direct")
CASES = {
    "given": {"kernel": RBF, "ridge": 1e-6},
    "tuned": {},
    "weights": {"sample_weight": np.arange(3000) % 3, "kernel": "laplacian"},
    "groups": {"groups": np.arange(3000) // 7, "kernel": RBF, "lam": 0.5},
    "equalized odds": {"criterion": "equalized_odds", "kernel": RBF},
    "numbers": {"Y": X[:, :3] ** 2 * [1, 1e3, 1e-3], "kernel": RBF, "standardize": True},
    "Y holds S": {"Y": 2 * (y > 0) + s, "kernel": RBF},
    "redundant landmarks": {"kernel": sa.Polynomial(degree=2, gamma=0.2)},
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 3e-3), ("float64", 1e-6)])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_agrees_with_the_direct_solve(case, dtype, tolerance):
    arguments = {"X": X, "Y": y, "S": s} | case
    encoder = sa.fit(adversary="linear", **arguments, solver=CG, backend=sa.Backend(dtype=dtype))
    expected = sa.fit(adversary="linear", **arguments, solver=DIRECT)
    assert (encoder.solver.method, expected.solver.method) == ("cg", "direct")
    assert ("mixed precision" in repr(encoder)) == (dtype is None)
    assert encoder.ridge == pytest.approx(expected.ridge)
    close(encoder.transform(X), expected.transform(X), tolerance)
    if expected.validation:
        close(encoder.validation, expected.validation, tolerance)


def test_the_scores_are_those_of_the_map_that_is_returned():
    encoder = sa.fit(X, y, s, adversary="linear", kernel=RBF, ridge=1e-7, solver=CG)
    close(encoder.evaluate(X, y, s), encoder.train, 1e-10)
    assert encoder.evaluate(X, y, s).leakage < 1e-18


def test_out_of_fold_predictions_give_probabilities_and_certificates():
    for settings in ({"ridge": 1e-5}, {}):
        pair = [
            sa.fit(X, y, s, adversary="linear", kernel=RBF, solver=solver, **settings)
            for solver in (CG, DIRECT)
        ]
        close(*(encoder.predict_proba(X) for encoder in pair), 1e-2)
    adversary = sa.Certified(levels=3)
    pair = [sa.fit(X, y, s, kernel=RBF, solver=one, adversary=adversary) for one in (CG, DIRECT)]
    assert pair[0].solver.method == "cg"
    close(*(encoder.validation.target_mse for encoder in pair), 0.02)


def test_blocks_are_kept_where_they_fit_and_recomputed_otherwise():
    sizes = []

    def kernel(A, B):
        sizes.append(len(A))
        return np.exp(0.3 * A @ B.T - 0.15 * (A * A).sum(1)[:, None] - 0.15 * (B * B).sum(1))

    def fit(limit):
        sizes.clear()
        backend = sa.Backend(memory_limit=limit, dtype="float64")
        encoder = sa.fit(
            rows,
            target,
            group,
            adversary="linear",
            kernel=kernel,
            ridge=1e-4,
            solver=CG,
            backend=backend,
        )
        return encoder.transform(X), sum(sizes) / len(rows)

    rows, target, group = make(20_000)
    (kept, once), (recomputed, often) = fit("200MB"), fit("20MB")
    assert once < 1.5 < 5 < often
    close(kept, recomputed, 1e-6)


def test_a_stalled_solve_falls_back_and_says_so(monkeypatch):
    monkeypatch.setattr(KernelBlocks, "steps", 2)
    with pytest.warns(UserWarning, match=r"residual stays at .* a direct solve ran, in float64"):
        encoder = sa.fit(X, y, s, adversary="linear", solver=CG, **CASES["given"])
    assert (encoder.solver.method, "mixed" in repr(encoder)) == ("direct", False)
    close(
        encoder.transform(X),
        sa.fit(X, y, s, adversary="linear", solver=DIRECT, **CASES["given"]).transform(X),
        0,
    )


@pytest.mark.parametrize("solver", [CG, sa.Exact()], ids=["nystrom", "exact"])
def test_a_ridge_that_float32_cannot_resolve_falls_back(solver):
    settings = {"kernel": sa.RBF(0.01), "ridge": 1e-13, "solver": solver}
    with pytest.warns(UserWarning, match='dtype="float32" is not accurate enough'):
        encoder = sa.fit(X[:600], y[:600], s[:600], adversary="linear", backend=FLOAT32, **settings)
    close(encoder.evaluate(X[:600], y[:600], s[:600]), encoder.train, 1e-5)


@pytest.mark.parametrize("solver", [sa.Nystrom(600), sa.Exact()], ids=["nystrom", "exact"])
def test_float32_is_kept_at_a_ridge_too_small_for_a_direct_solve(solver):
    X, y, s = make(1200, 8)
    given = {"kernel": sa.RBF(0.04), "ridge": 1e-5, "solver": solver}
    encoder = sa.fit(X, y, s, adversary="linear", **given, backend=FLOAT32)
    assert "mixed precision" in repr(encoder)
    assert (
        encoder.transform(X) - sa.fit(X, y, s, adversary="linear", **given).transform(X)
    ).std() < 2e-3


@pytest.mark.slow
def test_the_default_fit_on_adult_stays_in_float32():
    train, (X, y, _) = dataset("adult")
    narrow, wide = (
        sa.fit(*train, adversary="linear", backend=FLOAT32),
        sa.fit(*train, adversary="linear"),
    )
    assert narrow._projection.dtype == "float32" or "mixed precision" in repr(narrow)
    assert "mixed precision" in repr(
        sa.fit(*train, adversary="linear", solver=sa.Nystrom(2000), backend=FLOAT32)
    )
    close(np.mean(narrow.predict(X) == y), np.mean(wide.predict(X) == y), 0.001)


@pytest.mark.parametrize("solver", [sa.Nystrom(150), sa.Exact()], ids=["nystrom", "exact"])
def test_a_card_with_slow_float64_takes_mixed_precision_unasked(fake_cupy, monkeypatch, solver):
    monkeypatch.setattr(approximate, "_LARGE", 1e6)
    monkeypatch.setattr(dual, "_MIXED_ROWS", 100)

    def fit(slowdown, dtype=None):
        fake_cupy.float64_slowdown, backend = slowdown, sa.Backend("cupy", dtype=dtype)
        return sa.fit(
            X[:900],
            y[:900],
            s[:900],
            adversary="linear",
            kernel=RBF,
            solver=solver,
            backend=backend,
        )

    slow, fast = fit(64), fit(1)
    assert "mixed precision" in repr(slow)
    assert "mixed precision" not in repr(fast) + repr(fit(64, "float64"))
    close(slow.transform(X), fast.transform(X), 3e-3)


@pytest.mark.parametrize(
    ("rows", "landmarks", "classes", "iterates"),
    [
        (400_000, 2000, 2, True),
        (30_000, 2000, 2, False),
        (10**6, 500, 2, False),
        (400_000, 2000, 60, False),
    ],
)
def test_auto_iterates_only_where_that_clearly_wins(
    monkeypatch, rows, landmarks, classes, iterates
):
    def report(self, task, attempt):
        raise StopIteration(attempt.mixed)

    monkeypatch.setattr(approximate.NystromSolver, "regression", report)
    X, _, s = make(rows, 3)
    settings = {"kernel": RBF, "ridge": 1e-6, "solver": sa.Nystrom(landmarks)}
    with pytest.raises(StopIteration) as chosen:
        sa.fit(
            X,
            sa.Classes(np.arange(rows) % classes),
            s,
            adversary="linear",
            backend=sa.Backend(memory_limit="8GB"),
            **settings,
        )
    assert chosen.value.value == iterates


def test_the_method_is_checked_compared_and_saved(tmp_path):
    with pytest.raises(ValueError, match="method must be one of 'auto', 'direct', 'cg'"):
        sa.Nystrom(method="cholesky")
    with pytest.raises(ValueError, match=r'needs a ridge above 0.*method="direct"'):
        sa.fit(X, y, s, adversary="linear", solver=CG, ridge=0)
    assert CG == sa.Nystrom(150) == DIRECT != CG
    encoder = sa.fit(X, y, s, adversary="linear", solver=CG, **CASES["given"])
    encoder.save(tmp_path / "model")
    assert repr(sa.load(tmp_path / "model")) == repr(encoder)
    again = sa.cca(X, X**2, kernel=RBF, ridge=0.1, solver=encoder.solver)
    assert again.solver[0].method == "auto"
