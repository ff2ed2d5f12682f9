"""Every solver gives NumPy's answer on every library. ci/gpu runs this file on a card."""

import pickle

import numpy as np
import pytest
from support import RBF, SOLVERS, close, every_solver, few_rows_to_erase, make

import spectral_arl as sa
from spectral_arl_backends import to_host

widths = pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 1e-3)])


@widths
@every_solver
def test_agrees_with_the_reference(xp, settings, dtype, tolerance):
    X, y, s = make()
    new = make(seed=1)[0]
    expected = sa.fit(X, y, s, lam=0.6, **settings)
    given = xp(X, dtype)
    encoder = sa.fit(given, xp(y, "int32"), s, lam=0.6, **settings)
    Z = encoder.transform(xp(new, dtype))
    assert encoder.backend == xp.name
    assert xp.owns(Z)
    assert xp.ops.dtype_name(Z) == dtype
    close(Z, expected.transform(new), tolerance)
    close(encoder.train, expected.train, tolerance)
    close(given, X.astype(dtype), 0)
    if settings["ridge"] and settings["kernel"] in ("linear", RBF) and "backend" not in settings:
        assert encoder._projection.dtype == dtype  # float32 must really have run


@pytest.mark.parametrize("method", ["cholesky", "cg"])
def test_several_tiles_with_weights(xp, method):
    X, y, s = make()
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    settings = SOLVERS[method] | {"sample_weight": weights}
    small = sa.Backend(memory_limit=800_000)  # tiles of 50 rows
    close(
        sa.fit(xp(X), y, s, backend=small, **settings).transform(X),
        sa.fit(X, y, s, **settings).transform(X),
        1e-7,
    )


@widths
def test_wide_features_in_several_blocks(xp, dtype, tolerance):
    X, y, s = make(1500, 520)
    settings = {"kernel": "linear", "ridge": 0.1}
    encoder = sa.fit(xp(X, dtype), y, s, backend=sa.Backend(memory_limit="30MB"), **settings)
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), tolerance)


@pytest.mark.parametrize("settings", [{}, {"kernel": "linear"}], ids=["rbf", "linear"])
def test_defaults_make_the_same_choices(xp, settings):
    X, y, s = make()
    encoder, expected = sa.fit(xp(X), y, s, **settings), sa.fit(X, y, s, **settings)
    close(encoder.transform(X), expected.transform(X), 1e-7)
    close(encoder.validation, expected.validation, 1e-7)
    close(encoder.evaluate(xp(X), y, s), expected.train, 1e-7)
    assert (encoder.predict(xp(X)) == expected.predict(X)).all()


def test_host_rows_run_on_a_named_backend(xp):
    if xp.name == "array_api_strict":
        pytest.skip("array-api-strict is not a named backend")
    X, y, s = make()
    encoder = sa.fit(X, y, s, backend=xp.name, **SOLVERS["nystrom"])
    Z = encoder.transform(X)
    assert (encoder.backend, type(Z)) == (xp.name, np.ndarray)
    close(Z, sa.fit(X, y, s, **SOLVERS["nystrom"]).transform(X), 1e-7)
    close(pickle.loads(pickle.dumps(encoder)).transform(X), Z, 1e-10)
    assert sa.fit(xp(X), y, s, backend="numpy", **SOLVERS["nystrom"]).backend == "numpy"


def test_a_saved_encoder_runs_anywhere(xp, tmp_path):
    X, y, s = make()
    encoder = sa.fit(xp(X), y, s, **SOLVERS["nystrom"])
    encoder.save(tmp_path / "model.npz")
    loaded = sa.load(tmp_path / "model.npz")
    close(loaded.transform(X), encoder.transform(xp(X)), 1e-12)
    close(loaded.transform(xp(X)), encoder.transform(X), 1e-12)


def test_leading_axes_and_single_rows(xp):
    X, y, s = make()
    encoder = sa.fit(X, y, s, **SOLVERS["nystrom"])
    Z = encoder.transform(X)
    close(encoder.transform(xp(X.reshape(3, 50, 5))), Z.reshape(3, 50, 2), 1e-10)
    close(encoder.transform(xp(X[7])), Z[7], 1e-10)
    assert tuple(encoder.transform(xp(X[:0])).shape) == (0, 2)


@pytest.mark.parametrize("name", ["linear", "laplacian"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_found(xp, name, bad):
    X, y, s = make()
    encoder = sa.fit(X, y, s, **SOLVERS[name])
    X[17, 3] = bad
    for call in (encoder.transform, lambda X: sa.fit(X, y, s, **SOLVERS[name])):
        with pytest.raises(ValueError, match=r"X\[:, 3\] contains (NaN|inf) at row 17"):
            call(xp(X))


@widths
def test_a_failed_cholesky_is_noticed(xp, dtype, tolerance):
    with xp.ops.context():
        assert xp.ops.cholesky(xp([[1.0, 2.0], [2.0, 1.0]], dtype)) is None
        close(xp.ops.cholesky(xp([[4.0, 2.0], [2.0, 2.0]], dtype)), [[2, 0], [1, 1]], tolerance)


def test_a_kernel_function_gets_the_arrays_of_the_backend(xp):
    def quadratic(A, B):
        assert xp.owns(A)
        assert xp.owns(B)
        base = 0.2 * A @ B.T + 1
        return base * base

    X, y, s = make()
    expected = sa.fit(X, y, s, kernel=sa.Polynomial(degree=2, gamma=0.2), ridge=1e-3)
    encoder = sa.fit(xp(X), y, s, kernel=quadratic, ridge=1e-3)
    close(encoder.transform(xp(X)), expected.transform(X), 1e-7)


@widths
def test_erase_and_cca(xp, dtype, tolerance):
    X, _, s = make()
    Y = X[:, :3] + make(seed=1)[0][:, :3] * [0.5, 1, 2]
    erased = sa.erase(xp(X, dtype), s).transform(xp(X, dtype))
    assert xp.owns(erased)
    close(erased, sa.erase(X, s).transform(X), tolerance)
    for settings in ({}, {"kernel": RBF, "solver": sa.Nystrom(40), "ridge": 1e-2}):
        model = sa.cca(xp(X, dtype), xp(Y, dtype), n_components=3, **settings)
        expected = sa.cca(X, Y, n_components=3, **settings)
        assert model.backend == xp.name
        close(model.transform_y(xp(Y, dtype)), expected.transform_y(Y), tolerance)
        close(model.score(xp(X, dtype), xp(Y, dtype)), expected.score(X, Y), tolerance)


def test_batches(xp):
    X, y, s = make()
    settings = {"kernel": RBF, "solver": sa.Nystrom(X[:40])}
    moments = sa.Moments(**settings)
    for rows in (slice(75), slice(75, None)):
        moments.update(xp(X[rows]), y[rows], s[rows])
    encoder = moments.frontier(ridge=1e-3).encoder()
    assert encoder.backend == xp.name
    close(encoder.transform(X), sa.fit(X, y, s, ridge=1e-3, **settings).transform(X), 1e-7)


def test_nonlinear_refinement(xp):
    rng = np.random.default_rng(0)
    s, signal = rng.integers(0, 2, 600), rng.normal(size=600)
    X = np.column_stack([signal * (1 + 2 * s), signal + 2 * rng.normal(size=600), s])
    refined = sa.fit(
        xp(X), signal, s, kernel="linear", ridge=1e-3, adversary=sa.Nonlinear(strength=100)
    )
    plain = sa.fit(X, signal, s, kernel="linear", ridge=1e-3)

    def spread_ratio(encoder):
        Z = to_host(encoder.transform(xp(X)))
        return Z[s == 1].std() / Z[s == 0].std()

    assert refined.backend == xp.name
    assert spread_ratio(plain) > 2
    assert 0.8 < spread_ratio(refined) < 1.25


@pytest.mark.parametrize("solver", [sa.Nystrom(40, "cg"), "auto"], ids=["nystrom", "defaults"])
@pytest.mark.parametrize("adversary", ["linear", "auto"])
def test_float32_with_validation_agrees(xp, solver, adversary):
    X, y, s = make(300)
    if adversary == "auto":  # with more classes it cuts bands, whose k-means rounding can sway
        y = y > 0
    given = {"solver": solver, "adversary": adversary}
    encoder = sa.fit(xp(X, "float32"), y, s, **given, backend=sa.Backend(dtype="float32"))
    expected = sa.fit(X, y, s, **given, backend=sa.Backend(dtype="float64"))
    assert encoder.backend == xp.name
    close(encoder.transform(X), expected.transform(X), 3e-3)
    close(encoder.predict_proba(xp(X)), expected.predict_proba(X), 1e-2)


@few_rows_to_erase
def test_many_classes_and_wide_rows(xp):
    X, _, s = make(600)
    y = sa.Classes(np.digitize(X[:, 2], np.linspace(-2, 2, 49)))
    close(
        sa.fit(xp(X), y, s, **SOLVERS["linear"]).weights,
        sa.fit(X, y, s, **SOLVERS["linear"]).weights,
        1e-7,
    )
    X, y, s = make(40, 500)
    close(sa.erase(xp(X), y).transform(X), sa.erase(X, y).transform(X), 1e-7)
    linear = SOLVERS["linear"]
    close(sa.fit(xp(X), y, s, **linear).weights, sa.fit(X, y, s, **linear).weights, 1e-7)


def test_a_certified_encoder(xp):
    X, y, s = make(3000)
    settings = SOLVERS["nystrom"] | {"adversary": sa.Certified(levels=3)}
    encoder, expected = sa.fit(xp(X), y, s, **settings), sa.fit(X, y, s, **settings)
    Z = encoder.transform(xp(X))
    assert (encoder.backend, xp.owns(Z)) == (xp.name, True)
    assert np.mean(np.abs(to_host(Z) - expected.transform(X)) < 0.05) > 0.97
    close(encoder.certificate.advantage, expected.certificate.advantage, 0.02)
    close(sa.certify(Z, s).advantage, sa.certify(expected.transform(X), s).advantage, 0.02)


def test_cca_under_a_ridge_that_shrinks_some_columns_to_nothing(xp):
    X, scales = make(2000, 4)[0], [1e-5, 1e-6, 1e3, 1e-4]
    views = X * scales, (X + make(2000, 4, 1)[0] * [0.3, 0.5, 1, 2]) * scales
    with pytest.warns(UserWarning, match="for their units alone"):
        found, expected = sa.cca(*map(xp, views), ridge=1), sa.cca(*views, ridge=1)
    close(found.correlations, expected.correlations, 1e-4)


@widths
def test_the_table_kernel(xp, dtype, tolerance):
    X, y, s = make()
    X = X.astype(dtype)
    for solver in (sa.Exact(), sa.Nystrom(40)):
        settings = {"kernel": "table", "ridge": 1e-3, "solver": solver}
        encoder, expected = (
            sa.fit(xp(X, dtype), y, s, **settings),
            sa.fit(X.astype(float), y, s, **settings),
        )
        close(encoder.transform(xp(X, dtype)), expected.transform(X.astype(float)), tolerance)


def test_leakage_noise_and_a_layer_on_the_device(xp):
    X, y, s = make()
    close(sa.leakage(xp(X), s), sa.leakage(X, s), 1e-9)
    close(sa.erase(xp(X), s, noise=1).transform(xp(X)), sa.erase(X, s, noise=1).transform(X), 1e-7)
    torch = pytest.importorskip("torch")
    encoder = sa.fit(xp(X), y, s, **SOLVERS["laplacian"])
    device = "cuda" if xp.ops.on_gpu and torch.cuda.is_available() else "cpu"
    close(encoder.to_torch().to(device)(torch.tensor(X, device=device)), encoder.transform(X), 1e-9)
