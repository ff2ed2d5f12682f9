"""Dask arrays, on a real cluster of processes on the loopback interface."""

import os
from pathlib import Path

import numpy as np
import pytest
from support import RBF, SOLVERS, close, make

import spectral_arl as sa

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X, y, s = make(3000)
CHUNKS = ((700, 0, 1, 299, 1100, 400, 500), (2, 3))


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **settings,
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def spread():
    return da.from_array(X, CHUNKS), da.from_array(y, 450), da.from_array(s, 1234)


@pytest.mark.parametrize(
    "settings",
    [SOLVERS[name] for name in ("linear-pinv", "nystrom", "nystrom-redundant", "random-features")]
    + [
        {
            "solver": sa.Nystrom(60),
            "standardize": True,
            "lam": 1,
            "sample_weight": np.arange(3000) % 3,
        }
    ]
    + [{"kernel": "linear", "criterion": sa.EqualOpportunity(positive=1), "lam": 0.5}],
)
@pytest.mark.slow
def test_equals_the_fit_in_memory(client, settings):
    encoder, expected = sa.fit(*spread(), **settings), sa.fit(X, y, s, **settings)
    Z = encoder.transform(spread()[0])
    assert isinstance(Z, da.Array)
    close(Z.compute(), expected.transform(X), 1e-8)
    close(encoder.evaluate(*spread()), expected.evaluate(X, y, s), 1e-8)


def test_erase_and_cca(client):
    rows, Y = spread()[0], X[:, :2] + make(3000, seed=1)[0][:, :2]
    close(sa.erase(rows, s).transform(X), sa.erase(X, s).transform(X), 1e-8)
    for second in (Y, da.from_array(Y, 777)):
        close(sa.cca(rows, second).transform_y(Y), sa.cca(X, Y).transform_y(Y), 1e-8)


def test_chunks_of_unknown_length(client):
    rows, keep = spread()[0], X[:, 4] > 0
    encoder = sa.fit(rows[rows[:, 4] > 0], y[keep], s[keep], **SOLVERS["linear"])
    close(encoder.weights, sa.fit(X[keep], y[keep], s[keep], **SOLVERS["linear"]).weights, 1e-8)


@pytest.mark.slow
def test_workers_run_the_backend_or_report_their_fallback(client):
    pytest.importorskip("jax")
    encoder = sa.fit(*spread(), backend=sa.Backend("jax", device="cpu"), **SOLVERS["linear"])
    assert encoder.backend == "jax"
    close(encoder.weights, sa.fit(X, y, s, **SOLVERS["linear"]).weights, 1e-8)
    with pytest.warns(sa.BackendFallbackWarning) as caught:
        encoder = sa.fit(*spread(), backend=sa.Backend("cupy", device=99), **SOLVERS["linear"])
    assert encoder.backend == "numpy"
    assert any("On a Dask worker" in str(warning.message) for warning in caught)


def test_refusals(client):
    with pytest.raises(ValueError, match="X is a Dask array"):
        sa.fit(*spread(), kernel=RBF, solver=sa.Exact())
    spoiled = X.copy()
    spoiled[2345, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[:, 1\] contains NaN at row 2345"):
        sa.fit(da.from_array(spoiled, CHUNKS), y, s, **SOLVERS["linear"])


def test_a_worker_that_dies_part_way(client, tmp_path):
    marker = str(tmp_path / "died")

    def load(block, block_id=None):
        if block_id == (5, 0) and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return block

    rows = spread()[0].map_blocks(load, meta=np.empty((0, 0)))
    encoder = sa.fit(rows, y, s, **SOLVERS["linear"])
    assert Path(marker).exists()
    close(encoder.transform(X), sa.fit(X, y, s, **SOLVERS["linear"]).transform(X), 1e-8)


@pytest.mark.parametrize("ridge", ["auto", 1e-3])
@pytest.mark.filterwarnings("ignore:.*no better than a constant")
def test_wide_float32_rows_give_the_fit_in_memory(ridge):
    rows, Y, S = make(60, 200)
    rows, new = rows.astype("float32"), make(20, 200, seed=1)[0]
    found, expected = (
        sa.fit(given, Y, S, kernel="linear", ridge=ridge)
        for given in (da.from_array(rows, 25), rows.astype("float64"))
    )
    close(found.transform(new), expected.transform(new), 1e-5)
