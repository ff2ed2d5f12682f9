"""The check of the GPU run's fits accepts a right encoder, and finds each kind of wrong one."""

from dataclasses import replace

import numpy as np
import pytest
from support import make

import spectral_arl as sa
from benchmarks import optimality
from spectral_arl._mapping.maps import Affine, Chain
from spectral_arl._solvers.kernel_blocks import KernelBlocks

X, y, s = make(1200, 10)
SOLVERS = {"exact": sa.Exact("cholesky"), "nystrom": sa.Nystrom(200, "direct")}


@pytest.fixture(params=[(name, lam) for name in SOLVERS for lam in (0, 1)], ids=str)
def asked(request):
    name, lam = request.param
    return {"kernel": sa.RBF(0.05), "ridge": 1e-4, "solver": SOLVERS[name], "lam": lam}


def violations(encoder, asked):
    return optimality.violations(optimality.errors(encoder, X, y, s, asked))


def with_weights(encoder, change):
    features, affine = encoder._projection.map.steps
    changed = Chain((features, Affine(*change(affine.weights, affine.offset))))
    return replace(encoder, _projection=replace(encoder._projection, map=changed))


def test_a_right_fit_has_only_rounding_errors(asked):
    errors = optimality.errors(sa.fit(X, y, s, **asked), X, y, s, asked)
    assert np.max(list(errors.values())) < 1e-8, errors


def test_the_solution_for_another_ridge_is_found(asked):
    """Its map evaluates rightly, is white and hides S, so only the conditions show it."""
    assert violations(sa.fit(X, y, s, **asked | {"ridge": 1.2e-4}), asked) == ["solve"]


def test_a_fit_that_drops_its_last_rows_is_found(asked):
    encoder = sa.fit(X, y, s, sample_weight=1.0 * (np.arange(len(X)) < 1190), **asked)
    if isinstance(encoder.solver, sa.Exact):  # which does not store those rows
        padded = with_weights(encoder, lambda W, b: (np.vstack([W, np.zeros((10, 2))]), b))
        features, affine = padded._projection.map.steps
        whole = Chain((replace(features, landmarks=X), affine))
        encoder = replace(encoder, _projection=replace(encoder._projection, map=whole))
    assert "solve" in violations(encoder, asked)


def test_another_trade_off_is_found(asked):
    other = sa.fit(X, y, s, **asked | {"lam": 0.5})
    assert violations(other, asked) == ["solve" if asked["lam"] == 0 else "correlation with S"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda W, b: (W[:, :1], b[:1]), "columns"),
        (lambda W, b: (W, b + 0.02), "mean"),
        (lambda W, b: (1.02 * W, 1.02 * b), "covariance"),
    ],
)
def test_a_wrong_last_step_is_found(asked, change, expected):
    assert violations(with_weights(sa.fit(X, y, s, **asked), change), asked) == [expected]


def test_a_wrong_kernel_is_found_though_the_fit_is_true_to_it(asked, monkeypatch):
    monkeypatch.setattr(sa.RBF, "_unit", lambda kernel: (2.02 * kernel.gamma) ** 0.5)
    assert "outputs" in violations(sa.fit(X, y, s, **asked), asked)


def test_an_error_that_is_not_a_number_is_a_violation():
    assert optimality.violations({"solve": np.nan, "mean": 0.0}) == ["solve"]


@pytest.mark.parametrize("hessian_cost", [1e12, 0], ids=["all rows", "fewest rows"])
def test_the_error_of_gradients_that_stop_early_is_measured(hessian_cost, monkeypatch):
    X, y, s = make(6000, 10)
    asked = {"kernel": sa.RBF(0.05), "ridge": 1e-4, "lam": 0}
    right = sa.fit(X, y, s, solver=sa.Nystrom(200, "direct"), **asked).transform(X)
    monkeypatch.setattr(KernelBlocks, "steps", 2)
    monkeypatch.setattr(KernelBlocks, "solution_error", lambda *_: 0.0)
    monkeypatch.setattr(optimality, "_HESSIAN_COST", hessian_cost)
    early = sa.fit(X, y, s, solver=sa.Nystrom(200, "cg"), **asked)
    Z = early.transform(X)
    true_error = np.std(Z - right @ np.linalg.lstsq(right, Z)[0], axis=0).max()
    errors = optimality.errors(early, X, y, s, asked)
    assert "solve" in optimality.violations(errors)
    assert 0.7 * true_error < errors["solve"] < 2 * true_error
