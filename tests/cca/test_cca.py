"""Linear and kernel CCA, against the QR method and statsmodels."""

import numpy as np
import pytest
from oracle import canonical_correlations
from scipy.linalg import qr, sqrtm
from support import close, close_up_to_sign, make

import spectral_arl as sa

X = make(400, 6)[0] @ make(6, 6, seed=3)[0] + 5
Y = X[:, :4] * [1, 0.5, 0.2, 0] + make(400, 4, seed=1)[0]


def test_equals_the_qr_method():
    (Qx, Rx), (Qy, Ry) = (qr(v - v.mean(axis=0), mode="economic") for v in (X, Y))
    U, values, Vt = np.linalg.svd(Qx.T @ Qy, full_matrices=False)
    model = sa.cca(X, Y)
    close(model.correlations, values, 1e-8)
    close_up_to_sign(model.x_weights, np.linalg.solve(Rx, U) * 20, 1e-8)
    close_up_to_sign(model.y_weights, np.linalg.solve(Ry, Vt.T) * 20, 1e-8)
    Zx, Zy = model.transform(X, Y)
    close(Zx.T @ Zy / 400, np.diag(values), 1e-8)
    close(model.x_loadings, np.corrcoef(X.T, Zx.T)[:6, 6:], 1e-8)
    close(model.y_loadings, np.corrcoef(Y.T, Zy.T)[:4, 4:], 1e-8)
    assert model.score(X, Y) == pytest.approx(values.sum())


def test_equals_statsmodels():
    theirs = pytest.importorskip("statsmodels.multivariate.cancorr").CanCorr(Y, X)
    model = sa.cca(X, Y)
    close(model.correlations, theirs.cancorr, 1e-8)
    close_up_to_sign(model.x_weights, theirs.x_cancoef * 20, 1e-8)


def test_a_ridge():
    C = np.cov(X.T, Y.T, bias=True)
    Wx, Wy = (np.linalg.inv(sqrtm(c + 0.5 * np.eye(len(c)))) for c in (C[:6, :6], C[6:, 6:]))
    U = np.linalg.svd(Wx @ C[:6, 6:] @ Wy)[0]
    expected = (X - X.mean(axis=0)) @ Wx @ U[:, :3]
    model = sa.cca(X, Y, n_components=3, ridge=0.5)
    Zx, Zy = model.transform(X, Y)
    close_up_to_sign(Zx, expected / expected.std(axis=0), 1e-8)
    close(model.correlations, np.mean(Zx * Zy, axis=0), 1e-10)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_rank_deficient_identical_and_unequally_scaled_views(dtype):
    redundant = np.column_stack([X, X[:, 0], np.ones(400)]) * [1e6, 1, 1, 1e-3, 1, 1, 1, 1]
    close(
        sa.cca(redundant.astype(dtype), Y.astype(dtype)).correlations,
        canonical_correlations(X, Y),
        1e-5,
    )
    close(sa.cca(redundant.astype(dtype), redundant.astype(dtype)).correlations, np.ones(6), 1e-6)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_more_components_than_the_rank(ridge):
    with pytest.raises(
        ValueError, match="n_components=5 is more than the rank of the smaller view, 4"
    ):
        sa.cca(X, np.hstack([Y, Y]), n_components=5, ridge=ridge)


def test_wide_views_warn_without_a_ridge():
    wide = make(30, 40)[0]
    with pytest.warns(UserWarning, match="mean nothing.*ridge"):
        close(sa.cca(wide, Y[:30]).correlations, np.ones(4), 1e-8)
    with pytest.warns(UserWarning, match="may mean nothing"):
        assert sa.cca(wide, Y[:30], ridge=10).correlations.max() < 0.95


def test_the_score_is_signed_and_counts_nothing_twice():
    model, noise = sa.cca(X, Y, n_components=3), make(400, 4, seed=5)[0]
    assert model.score(X, -Y) == pytest.approx(-model.score(X, Y))
    assert abs(model.score(X, noise)) < 0.3
    line = X[:, :1]  # every output is then the same column, up to sign
    assert abs(model.score(line * np.ones(6), line * np.ones(4))) == pytest.approx(1)


@pytest.mark.parametrize("solver", ["auto", sa.RandomFeatures(200)], ids=repr)
def test_kernel_cca_finds_what_linear_cca_cannot(solver, tmp_path):
    u = np.random.default_rng(0).uniform(-2, 2, (1000, 2))
    v = u[:, :1] ** 2 + 0.1 * make(1000)[0][:, :1]
    model = sa.cca(u[:500], v[:500], n_components=1, kernel="rbf", solver=solver, ridge=1e-4)
    assert sa.cca(u[:500], v[:500]).score(u[500:], v[500:]) < 0.2
    assert model.score(u[500:], v[500:]) > 0.98
    model.save(tmp_path / "cca.npz")
    close(sa.load(tmp_path / "cca.npz").transform_x(u), model.transform_x(u), 0)
    assert not hasattr(model, "x_weights")


def test_refusals():
    for call, message in [
        (lambda: sa.cca(X, Y[:9]), "Y has 9 rows, but X has 400"),
        (lambda: sa.cca(X, Y * np.nan), r"Y\[:, 0\] contains NaN"),
        (lambda: sa.cca(X, 0 * Y), "Y is constant"),
        (
            lambda: sa.cca(X, Y, kernel="rbf", solver=sa.Exact()),
            r"solver=sa.Exact\(\) does not have",
        ),
        (lambda: sa.cca(X, Y).transform(X, X), "Y has 6 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_each_view_has_its_own_kernel(tmp_path):
    with pytest.warns(UserWarning, match="mostly fits noise"):
        sa.cca(X, Y, kernel=("linear", sa.RBF(2)), solver=sa.Nystrom(100)).save(tmp_path / "m")
    model = sa.load(tmp_path / "m")
    assert (model.kernel, model.solver) == (("linear", sa.RBF(2)), (sa.Exact(), sa.Nystrom(100)))
    with pytest.raises(ValueError, match='its view has kernel="linear"'):
        sa.cca(X, Y, solver=sa.RandomFeatures(64))


def test_rows_with_no_weight_do_not_count():
    with pytest.warns(UserWarning, match="on only 8 rows"):
        sa.cca(X, Y, sample_weight=np.arange(400) < 8)
