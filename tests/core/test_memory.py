"""`memory_limit` is a contract: a job stays within it, or is refused before it allocates."""

import os
import subprocess
import sys
import tracemalloc
import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from support import RBF, make

import spectral_arl as sa

PER_ROW = 128  # the bytes of positions, folds and weights that the limit does not cover
NYSTROM = {"solver": sa.Nystrom(100)}
LINEAR = {"kernel": "linear"}


def check(call, megabytes, rows):
    """Returns whether the job ran."""
    backend, ran = sa.Backend(memory_limit=f"{megabytes}MB"), True
    tracemalloc.start()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            call(backend)
    except MemoryError:
        ran = False
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < megabytes * 1e6 + PER_ROW * rows, f"{peak / 1e6:.1f} of {megabytes} MB"
    return ran


def check_at_the_least_limit(call, rows, most=400):
    """The limit is hardest to keep where it is barely enough."""
    megabytes = 2
    while not check(call, megabytes, rows):
        megabytes = int(megabytes * 1.3 + 1)
        assert megabytes < most


@pytest.fixture(scope="module", autouse=True)
def imports_are_not_the_jobs_memory():
    X, y, s = make(300)
    sa.fit(pd.DataFrame(X), y, s, adversary="nonlinear", **LINEAR)
    sa.fit(pl.DataFrame(X), y, s, kernel="laplacian", max_leakage=0.01)
    sa.cca(pa.table({"a": X[:, 0]}), X)
    sa.erase(X, s, adversary="nonlinear", noise=2)


table = cache(make)
WORDS = np.array([f"a category with a long name, number {j}" for j in range(8)])


def text(X):
    return {f"c{j}": WORDS[(X[:, j] * 3).astype(int) % 8].tolist() for j in range(4)} | {
        "x": X[:, 0]
    }


FORMS = {
    "float32": lambda X: X.astype("float32"),
    "int8": lambda X: (X * 20).astype("int8"),
    "Fortran": np.asfortranarray,
    "sparse": lambda X: scipy.sparse.csr_array(X * (X > 1)),
    "pandas": pd.DataFrame,
    "pandas vectors": lambda X: pd.DataFrame({"emb": list(X)}),
    "pandas lists": lambda X: pd.DataFrame({"emb": X.tolist()}),
    "Polars vectors": lambda X: pl.DataFrame({"emb": X}),
    "Polars lists": lambda X: pl.DataFrame({"emb": X.tolist()}),
    "Arrow lists": lambda X: pa.table({"emb": list(X)}),
    "pandas text": lambda X: pd.DataFrame(text(X)),
    "pandas categories": lambda X: pd.DataFrame(text(X)).astype({"c0": "category"}),
    "Polars text": lambda X: pl.DataFrame(text(X)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.slow
def test_every_form_of_x(form):
    X, y, s = table(20_000, 64)
    rows = form(X)
    assert check(lambda backend: sa.fit(rows, y, s, backend=backend, **LINEAR), 3, len(X))
    assert check(lambda backend: sa.erase(rows, s, backend=backend), 3, len(X))


def numbers(X, count):
    return X[:, :5] @ np.random.default_rng(1).normal(size=(5, count)) + make(len(X), count, 2)[0]


def classes(X, count):
    return sa.Classes((X[:, 2] * 50).astype(int) % count)


# rows, columns, and the arguments that differ from a plain fit
MODES = {
    "defaults": (6000, 5, lambda X: {}),
    "exact": (1700, 5, lambda X: {"solver": sa.Exact()}),
    "exact, small": (600, 5, lambda X: {"solver": sa.Exact()}),
    "eigh": (500, 5, lambda X: {"kernel": RBF, "ridge": 0, "solver": sa.Exact()}),
    "cg": (2000, 5, lambda X: {"kernel": RBF, "ridge": 1e-3, "solver": sa.Exact("cg")}),
    "Nystrom by cg": (20_000, 5, lambda X: {"solver": sa.Nystrom(200, "cg")}),
    "sparse, wide": (500, 3000, lambda X: LINEAR | {"X": scipy.sparse.csr_array(X * (X > 2))}),
    "sparse, tall": (8000, 300, lambda X: LINEAR | {"X": scipy.sparse.csr_array(X * (X > 2))}),
    "table": (6000, 8, lambda X: NYSTROM | {"kernel": "table"}),
    "table, exact": (900, 8, lambda X: {"kernel": "table", "solver": sa.Exact()}),
    "Laplacian": (10_000, 20, lambda X: NYSTROM | {"kernel": "laplacian"}),
    "polynomial": (10_000, 20, lambda X: NYSTROM | {"kernel": "polynomial"}),
    "random features": (10_000, 20, lambda X: {"solver": sa.RandomFeatures(200)}),
    "linear": (3000, 400, lambda X: LINEAR),
    "linear, no ridge": (3000, 400, lambda X: LINEAR | {"ridge": 0}),
    "linear, wide": (300, 3000, lambda X: LINEAR),
    "gamma on 2,000 columns": (4000, 2000, lambda X: NYSTROM),
    "weights": (20_000, 20, lambda X: NYSTROM | {"sample_weight": X[:, 0] ** 2}),
    "equalized odds": (20_000, 20, lambda X: NYSTROM | {"criterion": "equalized_odds"}),
    "equalized odds, many groups": (
        20_000,
        100,
        lambda X: LINEAR | {"criterion": "equalized_odds", "S": classes(X, 20)},
    ),
    "100 numbers": (20_000, 20, lambda X: LINEAR | {"Y": numbers(X, 100)}),
    "100 numbers, Nystrom": (8000, 20, lambda X: NYSTROM | {"Y": numbers(X, 100)}),
    "100 numbers, exact": (1600, 20, lambda X: {"Y": numbers(X, 100), "solver": sa.Exact()}),
    "100 classes and a budget": (
        10_000,
        120,
        lambda X: LINEAR | {"Y": classes(X, 100), "S": X[:, 2] > 0, "max_leakage": 1e-3},
    ),
    "text labels": (20_000, 20, lambda X: LINEAR | {"S": pd.Series(text(X)["c0"])}),
    "a nonlinear number": (
        20_000,
        20,
        lambda X: LINEAR | {"S": sa.Numeric(X[:, 1], nonlinear=True)},
    ),
    "any adversary": (20_000, 8, lambda X: LINEAR | {"adversary": "any"}),
    "any adversary, many classes": (
        6000,
        8,
        lambda X: (
            NYSTROM | {"adversary": sa.Certified(levels=12), "Y": classes(X, 12), "S": X[:, 0]}
        ),
    ),
    "settings given": (20_000, 300, lambda X: LINEAR | {"ridge": 1e-3}),
    "the default, with a flow": (20_000, 8, lambda X: NYSTROM | {"Y": X[:, 0] * X[:, 1]}),
    "the default, with bands": (20_000, 8, lambda X: NYSTROM | {"Y": classes(X, 12), "S": X[:, 0]}),
    "nonlinear adversary": (2000, 8, lambda X: LINEAR | {"adversary": sa.Nonlinear(strength=1)}),
}


@pytest.mark.parametrize(("n", "d", "settings"), MODES.values(), ids=MODES)
@pytest.mark.slow
def test_every_mode_of_fit(n, d, settings):
    X, y, s = make(n, d)
    arguments = {"X": X, "Y": y, "S": s} | settings(X)
    check_at_the_least_limit(lambda backend: sa.fit(**arguments, backend=backend), n)


def batches(X, y, s, backend):
    moments = sa.Moments(backend=backend)
    for rows in (slice(1500), slice(1500, None)):
        moments.update(X[rows], y[rows], s[rows])
    return moments.frontier(), moments.eraser()


OTHERS = {
    "erase": lambda X, y, s, backend: sa.erase(X, s, backend=backend),
    "erase, no ridge": lambda X, y, s, backend: sa.erase(X, s, ridge=0, backend=backend),
    "erase, few rows": lambda X, y, s, backend: sa.erase(
        X.reshape(300, -1), s[:300], backend=backend
    ),
    "cca": lambda X, y, s, backend: sa.cca(X[:, :150], X[:, 100:], backend=backend),
    "kernel cca": lambda X, y, s, backend: sa.cca(
        X[:, :9], X[:, 5:], kernel="rbf", ridge=1e-3, backend=backend, **NYSTROM
    ),
    "Moments": batches,
    "erase, keep": lambda X, y, s, backend: sa.erase(X, s, keep=y, backend=backend),
    "erase, given": lambda X, y, s, backend: sa.erase(X, s, given=y, backend=backend),
    "erase, by class": lambda X, y, s, backend: sa.erase(
        X, s, given=y, adversary="nonlinear", backend=backend
    ),
    "erase, noise": lambda X, y, s, backend: sa.erase(X, s, noise=1, backend=backend),
    "cca, chosen ridges": lambda X, y, s, backend: sa.cca(
        X[:, :150], X[:, 100:], ridge="auto", backend=backend
    ),
    "kernel cca, chosen ridges": lambda X, y, s, backend: sa.cca(
        X[:, :9], X[:, 5:], kernel="rbf", ridge="auto", backend=backend, **NYSTROM
    ),
}


@pytest.mark.parametrize("call", OTHERS.values(), ids=OTHERS)
def test_the_other_models(call):
    data = table(3000, 300)
    check_at_the_least_limit(lambda backend: call(*data, backend), 3000)


@pytest.mark.parametrize(
    ("n", "d", "groups", "adversary"),
    [
        (12_000, 8, 2, "linear"),
        (12_000, 8, 2, "nonlinear"),
        (600, 200, 2, "nonlinear"),
        (2000, 8, 30, "nonlinear"),
    ],
    ids=["the waves", "the probe's rows", "the columns", "the groups"],
)
@pytest.mark.slow
def test_noisy_and_nonlinear_erasers(n, d, groups, adversary):
    X, S = table(n, d)[0], sa.Classes(np.arange(n) % groups)
    check_at_the_least_limit(
        lambda backend: sa.erase(X, S, adversary=adversary, noise=0.5, backend=backend), n
    )


@pytest.mark.parametrize(("d", "sites", "classes"), [(8, 60, 10), (200, 40, 5), (60, 300, 2)])
@pytest.mark.parametrize("adversary", ["linear", "nonlinear"])
@pytest.mark.slow
def test_many_sites_and_classes(d, sites, classes, adversary):
    X, rng = table(6000, d)[0], np.random.default_rng(0)
    S, Y = (sa.Classes(rng.integers(count, size=6000)) for count in (sites, classes))
    check_at_the_least_limit(
        lambda backend: sa.erase(X, S, given=Y, adversary=adversary, backend=backend), 6000
    )


def test_the_check_notices_a_job_that_takes_too_much():
    with pytest.raises(AssertionError, match=r"8\.0 of 2 MB"):
        check(lambda backend: np.ones(10**6), 2, 1000)


def test_a_refusal_gives_advice_that_the_call_can_take():
    X, y, s = make(500, 600)
    small = sa.Backend(memory_limit="2MB")
    for call in (
        lambda: sa.erase(X, s, backend=small),
        lambda: sa.cca(X, X, backend=small),
        lambda: sa.Moments(backend=small).update(X, y, s),
    ):
        with pytest.raises(MemoryError, match=r"Use fewer columns, or allow more memory\.$"):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v")
def test_ulimit_is_respected():
    script = (
        "import resource, psutil, numpy as np, spectral_arl as sa\n"
        "X = np.random.default_rng(0).normal(size=(9000, 3))\n"
        "settings = dict(X=X, Y=X[:, 0], S=X[:, 1], kernel=sa.RBF(0.1), ridge=1e-3)\n"
        "sa.fit(**settings, solver=sa.Nystrom(50))\n"
        "limit = psutil.Process().memory_info().vms + 300 * 2**20\n"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit))\n"
        "print(sa.fit(**settings).solver)\n"
        "sa.fit(**settings, solver=sa.Exact('cholesky'))\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ
    )
    assert done.stdout.startswith("Nystrom")
    assert "The exact solver (cholesky) on 9,000 rows needs" in done.stderr


def test_many_classes_are_charged_for_what_they_take():
    X, y, _ = make(3000, 20)
    S = sa.Classes(np.arange(3000) % 300)
    assert check(lambda backend: sa.erase(X, S, backend=backend), 12, 3000)
    assert check(lambda backend: sa.Moments(backend=backend).update(X, y, S), 24, 3000)
    assert check(lambda backend: sa.fit(X, S, y, lam=0, backend=backend, **LINEAR), 64, 3000)
    with pytest.raises(MemoryError, match="Use fewer classes"):
        sa.fit(X, S, y, backend=sa.Backend(memory_limit="12MB"), **LINEAR)
