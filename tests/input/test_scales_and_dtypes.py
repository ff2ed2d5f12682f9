"""Extreme scales, repeated rows, constant columns and every dtype give the right result."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from support import SOLVERS, close, every_solver, make, rows_for

import spectral_arl as sa

KERNELS = ["linear", "rbf", "polynomial", "laplacian"]


def encode(X, y, s, rows=None, **settings):
    return sa.fit(X, y, s, **{"adversary": "linear"} | settings).transform(
        X if rows is None else rows
    )


@pytest.mark.parametrize("ridge", ["auto", 1e-6, 0])
@pytest.mark.parametrize("landmarks", ["count", "rows"])
def test_repeated_rows_in_float32(ridge, landmarks):
    X, y, s = (np.concatenate([v] * 6) for v in make(10, 3, seed=2))
    X = X.astype("float32")
    settings = {"solver": sa.Nystrom(40 if landmarks == "count" else X[:40]), "ridge": ridge}
    encoder = sa.fit(X, y, s, adversary="linear", **settings)
    assert encoder.solver == sa.Nystrom(10)
    close(encoder.transform(X), encode(X.astype("float64"), y, s, **settings), 1e-4)


def test_nearly_repeated_landmarks_are_dropped():
    X, y, s = make()
    near = np.concatenate([X[:30], X[:30] + 1e-9])
    encoder = sa.fit(
        X, y, s, adversary="linear", kernel=sa.RBF(0.2), ridge=1e-5, solver=sa.Nystrom(near)
    )
    assert encoder.solver == sa.Nystrom(30)
    expected = encode(X, y, s, kernel=sa.RBF(0.2), ridge=1e-5, solver=sa.Nystrom(X[:30]))
    close(encoder.transform(X), expected, 1e-7)


@pytest.mark.parametrize(
    "solver", [sa.Exact(), sa.Nystrom(600), sa.Nystrom(40), sa.Nystrom(600, means=True)], ids=repr
)
@pytest.mark.parametrize("ridge", [1e-3, 1e-8])
def test_float32_is_accurate_where_the_kernel_matrix_is_nearly_singular(solver, ridge):
    X, y, s = make(600, 3)
    X, settings = X.astype("float32"), {"kernel": sa.RBF(0.1), "solver": solver, "ridge": ridge}
    close(encode(X, y, s, **settings), encode(X.astype("float64"), y, s, **settings), 1e-3)


def test_nystrom_on_every_row_is_exact_however_ill_conditioned():
    X, y, s = make(600, 3)
    settings = {"kernel": sa.RBF(0.1), "ridge": 1e-5}
    encoder = sa.fit(X, y, s, adversary="linear", solver=sa.Nystrom(5000), **settings)
    assert encoder.solver.landmarks < 300
    close(encoder.transform(X), encode(X, y, s, solver=sa.Exact(), **settings), 1e-5)


@pytest.mark.parametrize("name", [n for n in SOLVERS if "polynomial" not in n and "red" not in n])
def test_a_large_offset_in_float32(name):
    X, y, s = make(d=3)
    shifted = (X + 10_000).astype("float32")
    unshifted = shifted - np.float32(10_000)  # exact, so both hold the same information
    close(encode(shifted, y, s, **SOLVERS[name]), encode(unshifted, y, s, **SOLVERS[name]), 1e-3)


def test_float64_data_keeps_its_digits_when_run_in_float32():
    X, y, s = make()
    backend = sa.Backend(dtype="float32")
    close(
        encode(X + 1e9, y, s, backend=backend, **SOLVERS["nystrom"]),
        encode(X, y, s, **SOLVERS["nystrom"]),
        1e-3,
    )


def test_float32_that_was_asked_for_and_will_not_do_says_so():
    X, y, s = make()
    with pytest.warns(UserWarning, match="float32.*not accurate enough.*float64 ran"):
        Z = encode(X, y, s, backend=sa.Backend(dtype="float32"), **SOLVERS["polynomial-pinv"])
    close(Z, encode(X, y, s, **SOLVERS["polynomial-pinv"]), 1e-12)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("factor", [1e-3, 1e6])
def test_units_do_not_matter_with_the_defaults(kernel, factor):
    X, _, _ = make()
    y, s = X[:, 0] + np.sin(2 * X[:, 1]), X[:, 0] - X[:, 2] ** 2
    expected = encode(X, y, s, kernel=kernel, lam=0.5)
    for scaled in [(X * factor, y, s), (X, y * factor, s), (X, y, s * factor)]:
        close(encode(*scaled, kernel=kernel, lam=0.5), expected, 1e-6)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("factor", [1e-25, 1e25])
def test_extreme_units_in_float32(kernel, factor):
    X, _, s = make()
    y = X[:, 1] + X[:, 2]
    expected = encode(X, y, s, kernel=kernel)
    close(encode((X * factor).astype("float32"), y, s, kernel=kernel), expected, 1e-3)
    close(encode(X.astype("float32"), y * factor, s, kernel=kernel), expected, 1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-8), ("float32", 1e-3)])
@pytest.mark.parametrize("shape", ["full rank", "duplicated", "wide"])
def test_columns_of_very_different_scales(shape, dtype, tolerance):
    X, y, s = make(60, 90) if shape == "wide" else make(d=6)
    X = np.hstack([X, X[:, :2]]) if shape == "duplicated" else X
    scales = np.resize([1e6, 1, 1e3, 1, 1e-3, 1], X.shape[1])
    settings = {"kernel": "linear", "ridge": 0, "lam": 0.5}
    close(
        encode((X * scales).astype(dtype), y, s, **settings), encode(X, y, s, **settings), tolerance
    )


def test_labels_of_very_different_scales_in_the_papers_objective():
    X, y, s = make()
    settings = {"kernel": "linear", "ridge": 0, "scale_labels": False}
    encoder = sa.fit(X, y == 0, 1e7 * s.astype(float), lam=0.5, **settings)
    close(encoder.transform(X), encode(X, y == 0, s, lam=1, **settings), 1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "name", [n for n in SOLVERS if "poly" not in n and "r" not in n[:1] and "red" not in n]
)
def test_constant_columns_change_nothing(name, dtype):
    X, y, s = make()
    padded = np.column_stack([X, np.full(len(X), 0.1), np.zeros(len(X))]).astype(dtype)
    labels = np.column_stack([y, np.full(len(X), 7)]), {"s": s, "level": np.full(len(X), 0.1)}
    close(encode(padded, *labels, **SOLVERS[name]), encode(X, y, s, **SOLVERS[name]), 1e-3)


def test_a_column_that_is_constant_but_for_rounding_is_not_a_feature():
    X, y, s = make()
    shares = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    assert np.ptp(shares.sum(axis=1)) > 0
    padded = np.column_stack([X, shares.sum(axis=1)])
    settings = SOLVERS["linear-pinv"]
    close(encode(padded, y, s, **settings), encode(X, y, s, **settings), 1e-10)


@every_solver
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "bool", "float16", ">f8"])
def test_types_of_x(settings, dtype):
    X, y, s = make()
    X = (X > 0 if dtype == "bool" else np.round(np.abs(X) * 2)).astype(dtype)
    Z = encode(X, y, s, **settings)
    assert Z.dtype == ("float16" if dtype == "float16" else "float64")
    close(Z, encode(X.astype("float64"), y, s, **settings), 4e-3 if dtype == "float16" else 1e-12)


@every_solver
def test_containers_are_read_and_never_written(settings, tmp_path):
    X, y, s = make()
    expected, original = encode(X, y, s, **settings), X.copy()
    np.save(tmp_path / "X.npy", X)
    strided = np.repeat(X[::-1], 2, axis=1)[::-1, ::2]
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for form in (
        X.tolist(),
        list(X),
        strided,
        np.asfortranarray(X),
        mapped,
        scipy.sparse.coo_array(X),
    ):
        close(encode(form, y.tolist(), tuple(s), **settings), expected, 1e-9)
    close(X, original, 0)


def test_sparse_rows_are_never_dense_all_at_once():
    import tracemalloc

    X = scipy.sparse.random_array(
        (20_000, 2000), density=0.002, rng=np.random.default_rng(0)
    ).tocsr()
    y, s = X[:, :500].sum(axis=1), X[:, 400:900].sum(axis=1)
    tracemalloc.start()
    encoder = sa.fit(
        X, y, s, adversary="linear", kernel=sa.RBF(0.3), ridge=1e-4, solver=sa.Nystrom(100)
    )
    encoder.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 8 / 3


def test_standardize_is_scaling_by_hand():
    X, y, s = make()
    raw = X * [1, 10, 1000, 0.01, 1] + 50
    scaled = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    for settings in SOLVERS.values():
        expected = encode(scaled, y, s, **settings)
        close(encode(raw, y, s, standardize=True, **settings), expected, 1e-7)


def test_unequal_scales_get_a_warning():
    X, y, s = make()
    with pytest.warns(UserWarning, match=r"sees only 1 of 5 \('x2'\).*standardize=True") as caught:
        sa.fit(X * [1, 1, 1000, 1, 1], y, s, kernel="rbf")
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        rare = np.random.default_rng(0).random((150, 40)) < 0.01
        sa.fit(np.column_stack([X > 0, rare]), y, s, kernel="rbf")


@every_solver
def test_a_weight_of_two_counts_a_row_twice(settings):
    X, y, s = make()
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    if isinstance(settings.get("solver"), sa.Nystrom):
        settings = settings | {"solver": replace(settings["solver"], landmarks=X[:40])}
    if settings == SOLVERS["table"]:
        pytest.skip("its knots are the quantiles of rows that are drawn, whatever their weights")
    X, rows = rows_for(settings, X), np.repeat(np.arange(len(X)), weights)
    repeated = X[rows], y[rows], s[rows]
    weighted = sa.fit(X, y, s, sample_weight=weights * 0.3, lam=0.5, **settings)
    plain = sa.fit(*repeated, lam=0.5, **settings)
    close(weighted.transform(X), plain.transform(X), 1e-7)
    close(plain.evaluate(X, y, s, sample_weight=weights), plain.train, 1e-8)


def test_the_smallest_problems():
    encoder = sa.fit([[0.0], [1.0]], ["a", "b"], [0, 1], lam=0)
    assert encoder.predict([[0.1], [0.9]]).tolist() == ["a", "b"]
    X, y, s = make()
    rare = np.arange(150) == 7  # absent from the training rows of one fold
    for kernel in ("linear", "rbf"):
        with pytest.warns(UserWarning, match="no better than a constant"):
            assert sa.fit(X, rare, s, kernel=kernel, adversary="linear").n_components == 1
        assert sa.fit(X, y, rare, kernel=kernel, adversary="linear").train.leakage < 1e-15
        with pytest.warns(UserWarning, match="no better than a constant"):
            assert sa.fit(rare[:, None], y, s, kernel=kernel, lam=0).n_components == 1


def test_fitted_objects_are_immutable_and_own_their_arrays():
    X, y, s = make()
    rows = X.copy()
    for solver in ("auto", sa.Nystrom(rows[:30])):
        rows[:] = X
        encoder = sa.fit(
            rows, y, s, adversary="linear", kernel=sa.RBF(0.2), ridge=1e-3, solver=solver
        )
        before = encoder.transform(X)
        rows[:] = 0
        close(encoder.transform(X), before, 0)
    with pytest.raises(AttributeError):
        encoder.lam = 0
    with pytest.raises(ValueError, match="read-only"):
        encoder.eigenvalues[0] = 1


def test_the_rounding_of_a_dependent_float32_column_is_not_a_feature():
    X, y, s = make()
    X = (X + 100).astype("float32")
    padded, settings = np.column_stack([X, X[:, 0] + X[:, 1]]), SOLVERS["linear-pinv"]
    close(encode(padded, y, s, **settings), encode(X, y, s, **settings), 1e-3)


def test_a_label_that_is_constant_but_for_rounding_is_ignored():
    X, y, s = make()
    S = {"s": s, "level": np.where(X[:, 1] > 0, 0.1 + 0.2, 0.3)}
    close(encode(X, y, S, **SOLVERS["linear"]), encode(X, y, s, **SOLVERS["linear"]), 1e-10)


@pytest.mark.parametrize(
    "solver", [sa.Exact(), sa.Nystrom(100), sa.Nystrom(100, means=True)], ids=repr
)
@pytest.mark.parametrize("hazard", ["far rows", "Y nearly S"])
def test_float32_hazards_that_a_sample_of_rows_misses(solver, hazard):
    X, y, s = make(3000, 20)
    if hazard == "far rows":
        X[30:40, 3] += 3000
    else:
        y = s + 1e-4 * X[:, 1]
    X, settings = X.astype("float32"), {"kernel": sa.RBF(0.025), "ridge": 1e-3, "solver": solver}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The columns of X differ|.* cells set the scale")
        close(encode(X, y, s, **settings), encode(X.astype("float64"), y, s, **settings), 1e-3)
