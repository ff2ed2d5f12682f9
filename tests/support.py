"""Data and comparisons that several test files use."""

import os
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import spectral_arl as sa
from spectral_arl._mapping.kernels import TableKernel
from spectral_arl_backends import to_host

DATA = Path(os.environ.get("SPECTRAL_ARL_DATA", Path(__file__).parents[2] / "shared" / "data"))
RBF = sa.RBF(gamma=0.15)

# One table of solvers: a new entry inherits every test that loops over it.
SOLVERS = {
    "linear": {"kernel": "linear", "ridge": 1e-3},
    "linear-pinv": {"kernel": "linear", "ridge": 0},
    "cholesky": {"kernel": RBF, "ridge": 1e-3, "solver": sa.Exact("cholesky")},
    "eigh": {"kernel": RBF, "ridge": 1e-3, "solver": sa.Exact("eigh")},
    "cg": {"kernel": RBF, "ridge": 1e-3, "solver": sa.Exact("cg", tol=1e-10)},
    "polynomial-pinv": {"kernel": sa.Polynomial(degree=2, gamma=0.2), "ridge": 0},
    "laplacian": {"kernel": sa.Laplacian(gamma=0.2), "ridge": 1e-3, "solver": sa.Exact()},
    "nystrom": {"kernel": RBF, "ridge": 1e-3, "solver": sa.Nystrom(40)},
    "nystrom-redundant": {
        "kernel": sa.Polynomial(degree=2, gamma=0.2),
        "ridge": 1e-3,
        "solver": sa.Nystrom(40),
    },
    "random-features": {"kernel": RBF, "ridge": 1e-3, "solver": sa.RandomFeatures(40)},
    "iterative-nystrom": {
        "kernel": RBF,
        "ridge": 1e-3,
        "solver": sa.Nystrom(40, "cg"),
        "backend": sa.Backend(dtype="float64"),
    },
    "sparse": {"kernel": "linear", "ridge": 1e-3, "solver": sa.Exact("cg", tol=1e-10)},
    "table": {"kernel": TableKernel(0.1), "ridge": 1e-3, "solver": sa.Exact()},
}
SOLVERS = {name: settings | {"adversary": "linear"} for name, settings in SOLVERS.items()}
every_solver = pytest.mark.parametrize("settings", SOLVERS.values(), ids=SOLVERS)


few_rows_to_erase = pytest.mark.filterwarnings("ignore:.* rows are too few to erase")


def make(n=150, d=5, seed=0):
    """X, a target of three classes and a binary attribute, which are related."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    noise = rng.standard_normal((3, n))
    s = (X[:, 0] + 0.5 * X[:, 1] ** 2 + 0.5 * noise[0] > 0.5).astype(int)
    scores = [X[:, 0] + X[:, 1] + 0.5 * noise[1], X[:, 2] + X[:, 0] * X[:, 1] + noise[2], 0 * s]
    return X, np.argmax(scores, axis=0), s


def rows_for(settings, X):
    """X as it takes to reach this solver: for the sparse one, beside many empty columns."""
    if settings != SOLVERS["sparse"]:
        return X
    return scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 2100))], "csr")


def shared(name):
    """The path of a file of public data, or a skip."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}; set SPECTRAL_ARL_DATA")
    return DATA / name


def dataset(name):
    with np.load(shared(f"{name}.npz")) as data:
        return [tuple(data[f"{v}_{part}"] for v in "Xys") for part in ("train", "test")]


def close(actual, expected, tolerance):
    actual, expected = (
        to_host(astuple(v) if hasattr(v, "leakage") else v) for v in (actual, expected)
    )
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def close_up_to_sign(actual, expected, tolerance):
    close(actual, expected * np.sign(np.sum(actual * expected, axis=0)), tolerance)
