"""What a fit leaves to the host of a GPU, and how the host's own threads share a pass."""

import threading

import numpy as np
import pytest
import threadpoolctl
from support import RBF, SOLVERS, close, make

import spectral_arl as sa
from spectral_arl._data.criteria import with_criterion
from spectral_arl._data.labels import Attribute
from spectral_arl._input.datasets import read_training_set
from spectral_arl._input.tables import Scrutiny
from spectral_arl._solvers import kernel_blocks, tiles
from spectral_arl._solvers.landmarks import distinct
from spectral_arl_backends import _numpy, adapter_named

HOST = adapter_named("numpy")
ITERATIVE = pytest.mark.parametrize("solver", [sa.Exact("cg"), sa.Nystrom(60, "cg")], ids=repr)


def test_a_default_fit_seldom_waits_for_the_card(fake_cupy):
    encoder = sa.fit(*make(12_000, 60), backend="cupy")
    assert encoder.adversary != "linear"
    assert fake_cupy.waits < 100


@ITERATIVE
def test_conjugate_gradients_wait_once_a_step_and_sum_no_tall_array(fake_cupy, monkeypatch, solver):
    steps, wait = [], type(fake_cupy.adapter).all_to_host
    monkeypatch.setattr(
        type(fake_cupy.adapter), "all_to_host", lambda *a: steps.append(1) or wait(*a)
    )
    sa.fit(*make(2000), kernel=RBF, ridge=1e-6, lam=1, solver=solver, backend="cupy")
    assert len(steps) > 10
    assert fake_cupy.waits < len(steps) + 25
    assert fake_cupy.narrow_sums == 0


def test_an_exact_fit_sends_x_only_once(fake_cupy):
    X, y, s = make(6000, 300)
    sa.fit(X, y, s, kernel=sa.RBF(1e-3), ridge=1e-3, lam=1, solver=sa.Exact("cg"), backend="cupy")
    assert X.nbytes < fake_cupy.uploaded < 1.6 * X.nbytes


def test_the_card_encodes_the_labels(fake_cupy, monkeypatch):
    lengths, encode = [], Attribute.encode
    monkeypatch.setattr(Attribute, "encode", lambda a, v: lengths.append(len(v)) or encode(a, v))
    sa.fit(*make(20_000), backend="cupy", lam=1, **SOLVERS["nystrom"])
    assert 0 < sum(lengths) < 4000


@pytest.mark.parametrize("criterion", ["demographic_parity", "equalized_odds"])
def test_the_cards_labels_are_the_hosts(fake_cupy, criterion):
    (X, y, s), ops, rows = make(600), fake_cupy.adapter, np.arange(5, 90, 3)
    S = {"group": s, "age": sa.Numeric(X[:, 0], nonlinear=True), "height": X[:, 1]}
    data = read_training_set(X, {"Y": y, "S": S}, None, None, Scrutiny())
    data = with_criterion(data, criterion)[0]
    with ops.context():
        close(data.placed_labels(rows, ops), data.label_block(rows), 0)


def test_a_failed_cholesky_is_marked_without_a_wait(fake_cupy):
    ops = fake_cupy.adapter
    with ops.context():
        fake_cupy.waits = 0
        good, bad = (ops.start_cholesky(ops.from_host(np.array([[2, x], [x, 2]]))) for x in (1, 3))
    assert fake_cupy.waits == 0
    assert np.isfinite(ops.to_host(good)).all()
    assert np.isnan(np.diagonal(ops.to_host(bad))).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["linear", "linear-pinv", "nystrom", "nystrom-redundant"])
def test_jax_can_do_the_algebra_that_it_leaves_to_numpy_on_a_cpu(jax, monkeypatch, name):
    """On a GPU it does, and nothing else would test that."""
    from spectral_arl_backends._jax import JaxAdapter

    X, y, s = make()
    monkeypatch.setattr(JaxAdapter, "for_matrices", property(lambda self: self))
    found, expected = (sa.fit(X, y, s, lam=0.6, backend=b, **SOLVERS[name]) for b in ("jax", None))
    close(found.transform(X), expected.transform(X), 1e-7)


@ITERATIVE
def test_threads_share_a_pass_and_do_not_change_its_result(monkeypatch, solver):
    (X, y, s), workers, start = make(2200), set(), _numpy._start_worker
    settings = {"kernel": RBF, "ridge": 1e-3, "lam": 1, "solver": solver, "sample_weight": 1 + y}
    settings["backend"] = sa.Backend(dtype="float64", memory_limit="20MB")
    monkeypatch.setattr(tiles, "tile_size", lambda *_: 96)
    monkeypatch.setattr(kernel_blocks, "_CACHED", 0)
    monkeypatch.setattr(_numpy, "_SINGLE_THREADED", 0)
    monkeypatch.setattr(
        _numpy, "_start_worker", lambda: workers.add(threading.get_ident()) or start()
    )
    monkeypatch.setattr(_numpy, "threads_for_numpy", lambda: 1)
    alone = sa.fit(X, y, s, **settings).transform(X)
    assert not workers
    monkeypatch.setattr(_numpy, "threads_for_numpy", lambda: 2)
    shared = sa.fit(X, y, s, **settings).transform(X)
    assert workers
    close(shared, alone, 1e-7)


def test_a_limit_on_blas_limits_our_threads():
    with threadpoolctl.threadpool_limits(1), HOST.job():
        threads = set(HOST.side_by_side(lambda _: threading.get_ident(), range(20), 20))
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("shape", [(1000, 900, 7), (7, 1000, 900), (3, 40_000, 20), (99, 500, 30)])
def test_products_in_strips_are_the_plain_ones(shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    close(_numpy._in_strips(a, b), a @ b, 1e-9)
    close(_numpy._in_strips(b.T, a.T), b.T @ a.T, 1e-9)


def test_distinct_rows_are_told_apart_when_their_sums_are_equal():
    rows = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, -0.0], [2.0, 2.0], [0.0, 1.0], [5.0, 1.0]])
    close(distinct(rows, np.arange(6), 9), rows[[0, 1, 3, 5]], 0)
    close(distinct(rows, np.arange(6)[::-1], 3), rows[[5, 4, 3]], 0)
