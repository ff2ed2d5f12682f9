"""The results are the paper's."""

from dataclasses import astuple
from functools import partial

import numpy as np
import pytest
from oracle import Paper, canonical_correlations, least_squares_error, one_hot, ridge_encoder
from scipy.optimize import minimize
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from support import close, close_up_to_sign, dataset, every_solver, make, rows_for

import spectral_arl as sa

PAPER = {"ridge": 0, "scale_labels": False}
POLYNOMIAL = (
    sa.Polynomial(degree=2, gamma=0.3, coef0=2),
    partial(polynomial_kernel, degree=2, gamma=0.3, coef0=2),
)


def redundant(X):
    return np.column_stack([X, 3 * X[:, 0] - X[:, 1], X[:, 2], np.ones(len(X))])


CASES = {
    "linear": ("linear", None, "auto", make(80, 6)[0]),
    "rank-deficient": ("linear", None, "auto", redundant(make(80, 6)[0])),
    "wide": ("linear", None, "auto", make(80, 130)[0] * np.linspace(1, 9, 130)),
    "polynomial": (*POLYNOMIAL, "auto", make(80, 4)[0]),
    "polynomial-nystrom": (*POLYNOMIAL, sa.Nystrom(50), make(80, 4)[0]),
    "rbf": (sa.RBF(0.7), partial(rbf_kernel, gamma=0.7), "auto", make(80, 6)[0]),
    "laplacian": (sa.Laplacian(0.5), partial(laplacian_kernel, gamma=0.5), "auto", make(80, 6)[0]),
    "own": (POLYNOMIAL[1], POLYNOMIAL[1], "auto", make(80, 4)[0]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_equals_the_literal_algorithm(case):
    kernel, function, solver, X = case
    _, y, s = make(80, 6)
    paper = Paper(X, one_hot(y), one_hot(s), function)
    front = sa.frontier(X, y, s, kernel=kernel, solver=solver, **PAPER)
    new = X[:20] + np.random.default_rng(1).normal(size=X[:20].shape) / 2  # off the rows' span too
    close(astuple(front.bounds), paper.bounds(), 1e-8)
    for lam in (0, 0.2, 0.5, 0.9):
        values, G = paper.eigenpairs(lam)
        encoder = front.encoder(lam=lam)
        close(encoder.eigenvalues, values / len(X), 1e-8)
        close(astuple(encoder.train)[:2], paper.errors(G), 1e-8)
        close_up_to_sign(encoder.transform(new), paper.encode(G, new), 1e-8)


def test_given_covariances_give_the_encoder_of_the_samples():
    X, y, s = make(200, 6)
    X, Y, S = redundant(X), one_hot(y), one_hot(s)
    C, (d, p) = np.cov(np.hstack([X, Y, S]).T, bias=True), (9, 12)
    blocks = C[:d, :d], C[:d, d:p], C[:d, p:], C[d:p, d:p], C[p:, p:]
    paper = Paper(X, Y, S)
    expected = paper.encode(paper.eigenpairs(0.4)[1], X)
    for dtype, tolerance in [("float64", 1e-8), ("float32", 1e-4)]:
        given = (block.astype(dtype) for block in blocks)
        moments = sa.Moments.from_covariances(*given, x_mean=X.mean(axis=0))
        encoder = moments.frontier(scale_labels=False).encoder(lam=0.4)
        close_up_to_sign(encoder.transform(X), expected, tolerance)
    assert "the given covariances" in repr(encoder)


def test_no_random_or_trained_encoder_is_better():
    X, y, s = make(200, 6)
    Y, S, lam = one_hot(y), one_hot(s), 0.4

    def objective(weights):
        Z = X @ weights.reshape(6, -1)
        return (1 - lam) * least_squares_error(Z, Y) - lam * least_squares_error(Z, S)

    encoder = sa.fit(X, y, s, kernel="linear", lam=lam, **PAPER)
    best, rng = objective(encoder.weights), np.random.default_rng(0)
    assert min(objective(rng.normal(size=6 * r)) for r in (1, 2, 3) for _ in range(100)) > best
    trained = min(minimize(objective, rng.normal(size=6 * r)).fun for r in (1, 2, 3))
    assert best - 1e-12 <= trained < best + 1e-6


@every_solver
@pytest.mark.parametrize("lam", [0, 0.5, 1])
def test_scores_are_those_of_least_squares_on_the_returned_z(settings, lam):
    X, y, s = make()
    X, (new, *labels) = rows_for(settings, X), make(seed=1)
    encoder = sa.fit(X, y, s, lam=lam, scale_labels=False, **settings)
    for rows, scores in [((X, y, s), encoder.train), ((rows_for(settings, new), *labels), None)]:
        Z, Y, S = encoder.transform(rows[0]), one_hot(rows[1]), one_hot(rows[2])
        errors = least_squares_error(Z, Y), least_squares_error(Z, S)
        expected = (*errors, canonical_correlations(Z, S)[0] ** 2)
        close(scores or encoder.evaluate(*rows), expected, 1e-9)
    Z = encoder.transform(X)
    close(Z.mean(axis=0), np.zeros(encoder.n_components), 1e-9)
    close(Z.T @ Z / len(Z), np.eye(encoder.n_components), 1e-9)
    assert (encoder.train.leakage < 1e-18) == (lam == 1)


@pytest.mark.parametrize("solver", [sa.Exact("cholesky"), sa.Exact("eigh"), sa.Nystrom(150)])
@pytest.mark.parametrize("ridge", [1e-4, 1e7])
def test_a_ridge_means_what_a_dense_solve_means(solver, ridge):
    X, y, s = make()
    expected = ridge_encoder(rbf_kernel(X, gamma=0.3), one_hot(y), one_hot(s), ridge, 0.3)
    encoder = sa.fit(
        X, y, s, kernel=sa.RBF(0.3), solver=solver, ridge=ridge, lam=0.3, scale_labels=False
    )
    close(canonical_correlations(encoder.transform(X), expected), np.ones(2), 1e-10)


def test_random_features_approach_their_kernel():
    X, y, s = make()
    for kernel in (sa.RBF(0.15), sa.Laplacian(0.2)):
        exact = sa.fit(
            X, y, s, adversary="linear", kernel=kernel, ridge=0.03, solver=sa.Exact()
        ).transform(X)
        solvers = sa.RandomFeatures(20), sa.RandomFeatures(1500)
        few, many = (
            sa.fit(X, y, s, adversary="linear", kernel=kernel, ridge=0.03, solver=v)
            for v in solvers
        )
        assert canonical_correlations(many.transform(X), exact).min() > 0.99
        assert canonical_correlations(few.transform(X), exact).min() < 0.95


def test_lam_one_is_the_limit():
    X, y, s = make()
    front = sa.frontier(X, y, s, kernel="linear", **PAPER)
    close(front.encoder(lam=1).transform(X), front.encoder(lam=1 - 1e-7).transform(X), 1e-5)
    assert front.encoder(lam=1).train.target_mse == pytest.approx(front.bounds.target_mse[1])


def test_fewer_components_are_the_first_ones():
    X, y, s = make()
    front = sa.frontier(X, y, s, kernel=sa.RBF(0.2), ridge=1e-3)
    full, first = front.encoder(lam=0.3), front.encoder(lam=0.3, n_components=1)
    assert (full.n_components, front.encoder(n_components=9).n_components) == (2, 2)
    close(first.transform(X), full.transform(X)[:, :1], 1e-12)


def test_z_rises_with_the_positive_class():
    X, y, s = make()
    for target in (y == 0, y != 0):
        Z = sa.fit(X, target, s, kernel="linear", ridge=0).transform(X)
        assert Z[target].mean() > 0


def test_a_target_that_is_a_function_of_s_leaves_nothing_at_lam_one():
    X, y, s = make()
    s = 2 * y + s
    front = sa.frontier(X, y, s, kernel=sa.RBF(0.2), ridge=1e-3)
    assert front.curve([0, 1]).n_components.tolist() == [2, 0]
    with pytest.warns(UserWarning, match="empty"):
        empty = front.encoder(lam=1)
    assert empty.transform(X).shape == (150, 0)
    close(empty.evaluate(X, y, s), (1, 1, 0), 1e-12)
    with pytest.raises(ValueError, match=r"lam=1 the encoder is empty.*function of S.*max_leakage"):
        sa.fit(X, y, s)


def test_features_that_say_nothing_give_no_encoder():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 10) * 0.1
    with pytest.raises(ValueError, match="no feature of X is correlated with Y"):
        sa.fit(X, (X[:, 0] != X[:, 1]), np.arange(40) < 20, kernel="linear", ridge=0, lam=0)


@pytest.mark.slow
def test_adult_has_the_reference_errors():
    (X, y, s), _ = dataset("adult")
    curve = sa.frontier(X, y, s, kernel="linear", **PAPER).curve([0, 0.5, 1])
    close(curve.target_mse, [0.228701, 0.239007, 0.246260], 5e-7)
    close(curve.adversary_mse, [0.385278, 0.435074, 0.438270], 5e-7)
