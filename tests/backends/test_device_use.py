"""What a fit asks of a GPU and of its host, over the CuPy double, and in JAX and PyTorch."""

import gc
import itertools
import os
import pickle
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cupy_double
import numpy as np
import pytest
from support import RBF, SOLVERS, close, make

import spectral_arl as sa
from spectral_arl._moments.partitions import _Subtotal
from spectral_arl._solvers.base import Solver
from spectral_arl_backends import _numpy, _standard, adapter_named

X, y, s = make()


@pytest.fixture
def host_products(monkeypatch):
    """The sizes of the matrices that NumPy's adapter multiplies or factors."""
    sizes = [0]
    for name in ("matmul", "add_gram", "_cholesky", "svd"):
        original = getattr(_numpy.NumPyAdapter, name)

        def counted(self, *arguments, original=original):
            sizes.extend(a.size for a in arguments if isinstance(a, np.ndarray))
            return original(self, *arguments)

        monkeypatch.setattr(_numpy.NumPyAdapter, name, counted)
    return sizes


@pytest.mark.parametrize("solver", [sa.Nystrom(100), sa.Exact()], ids=["nystrom", "exact"])
def test_the_searches_run_on_the_card(fake_cupy, host_products, solver):
    rows, y, s = make(1600, 20)
    encoder = sa.fit(rows, y, s, solver=solver, backend="cupy")
    assert max(host_products) < 1600 * 20
    expected = sa.fit(rows, y, s, solver=solver)
    assert encoder.ridge == pytest.approx(expected.ridge)
    close(encoder.transform(rows), expected.transform(rows), 1e-7)


def test_ccas_decomposition_runs_on_the_card(fake_cupy, host_products):
    rows = make(900, 200)[0]
    views = rows[:, :120], rows[:, 120:] + rows[:, :80] * np.linspace(0, 2, 80)
    model = sa.cca(*views, backend="cupy")
    assert max(host_products) == 0
    close(model.x_weights, sa.cca(*views).x_weights, 1e-7)


@pytest.mark.parametrize(
    ("settings", "free"),
    [
        ({"kernel": sa.RBF(1e-5), "solver": sa.Nystrom(50)}, 2**33),
        ({"kernel": "linear"}, 2**33),
        ({"kernel": "linear"}, 2**23),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_x_is_sent_once_as_it_lies(fake_cupy, monkeypatch, settings, free, dtype):
    rows, y, s = make(40_000, 100)
    rows, gathered = (20 * rows).astype(dtype), []
    expected = sa.fit(rows, y, s, **settings).transform(rows[:99])

    def take_rows(self, x, at):
        gathered.append(0 if isinstance(at, slice) else len(at))
        return x[at]

    monkeypatch.setattr(_numpy.NumPyAdapter, "take_rows", take_rows)
    fake_cupy.free = free
    encoder = sa.fit(rows, y, s, backend="cupy", **settings)
    assert fake_cupy.uploaded < 1.3 * rows.nbytes + 250 * len(rows)
    assert sum(gathered) < len(rows) / 4
    close(encoder.transform(rows[:99]), expected, 1e-3)


@pytest.mark.parametrize(
    ("slowdown", "rows", "is_exact"),
    [
        (None, 4_001, False),
        (64, 4_000, True),
        (64, 4_001, False),
        (1, 12_000, True),
        (1, 12_001, False),
    ],
)
def test_auto_is_exact_only_at_no_ridge_and_on_more_rows_on_a_card(
    fake_cupy, monkeypatch, slowdown, rows, is_exact
):
    def report(self, data, work):
        raise StopIteration(not hasattr(self, "count"))

    monkeypatch.setattr(Solver, "adapted", report)
    fake_cupy.float64_slowdown, fake_cupy.free = slowdown, 24 * 10**9
    for ridge, expected in ((0, is_exact), ("auto", False)):
        with pytest.raises(StopIteration) as chosen:
            sa.fit(*make(rows), ridge=ridge, lam=1, backend="cupy" if slowdown else "numpy")
        assert chosen.value.value == expected


def test_the_speed_of_float64_is_measured_and_recorded(fake_cupy, monkeypatch, tmp_path):
    clock = [0.0]

    def matmul(self, a, b):
        clock[0] += 30 if a.dtype == "float64" else 1
        return a

    with monkeypatch.context() as patch:
        patch.setattr(type(fake_cupy.adapter), "matmul", matmul)
        patch.setattr(_standard, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
        assert _standard._measured_slowdown.__wrapped__(fake_cupy.adapter) == 32
    fake_cupy.float64_slowdown = 32
    sa.fit(X, y, s, backend="cupy", **SOLVERS["nystrom"]).save(tmp_path / "model")
    assert "float64 took 32 times" in repr(sa.load(tmp_path / "model"))


def test_transform_keeps_to_the_limit_of_the_fit(fake_cupy):
    rows, _, s = make(60_000, 40)
    eraser = sa.erase(rows[:2000], s[:2000], backend=sa.Backend("cupy", memory_limit="4MB"))
    fake_cupy.pool_limit, fake_cupy.downloaded = 4 * 10**6, 0
    close(eraser.transform(rows), sa.erase(rows[:2000], s[:2000]).transform(rows), 1e-9)
    assert fake_cupy.downloaded > 4 * fake_cupy.pool_limit
    with fake_cupy.adapter.context(), pytest.raises(cupy_double.OutOfMemoryError):
        fake_cupy.adapter.from_host(rows)


@pytest.mark.parametrize("settings", [{}, {"solver": sa.Nystrom(100)}, {"solver": sa.Exact("cg")}])
def test_the_pool_is_released_after_a_fit(fake_cupy, settings):
    gc.disable()  # which must not be what frees the arrays
    try:
        sa.fit(*make(600), backend="cupy", **settings)
    finally:
        gc.enable()
    assert fake_cupy.pooled < fake_cupy.most_used / 50


def test_an_extreme_cell_is_found_without_downloading_x(fake_cupy):
    rows, y, s = make(20_000, 50)
    rows[777, 3] = 1e9
    with pytest.warns(UserWarning, match="'x3' is 1000000000 at row 777"):
        sa.fit(fake_cupy.adapter.from_host(rows), y, s, **SOLVERS["linear"])
    assert fake_cupy.downloaded < rows.nbytes / 4


@pytest.mark.parametrize("on_card", [False, True])
def test_small_batches_do_not_wait_for_the_card(fake_cupy, on_card):
    (rows, _, s), moments = make(3200), sa.Moments(backend=sa.Backend("cupy", device=1))
    put = fake_cupy.adapter.from_host if on_card else np.asarray
    moments.update(put(rows[:32]), S=s[:32])
    fake_cupy.waits = 0
    for start in range(32, 3200, 32):
        moments.update(put(rows[start : start + 32]), S=s[start : start + 32])
    assert fake_cupy.waits == 0
    with pytest.raises(ValueError, match="contains NaN at row 3200"):
        moments.update(put(np.nan * rows[:32]), S=s[:32]).eraser()
    close(moments.eraser().transform(rows), sa.erase(rows, s).transform(rows), 1e-9)


def test_torch_uploads_through_pinned_memory_and_waits_two_back(torch, monkeypatch):
    from spectral_arl_backends import _torch

    waited, count = [], itertools.count()

    def record_event():
        return SimpleNamespace(synchronize=partial(waited.append, next(count)))

    monkeypatch.setattr(_torch, "_uploads", threading.local())
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: SimpleNamespace(record_event=record_event)
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.clone())
    for k in range(4):
        close(_torch._upload(torch.tensor(X + k), "cpu"), X + k, 0)
    assert waited == [0, 1]


def test_the_laplacian_kernel_in_torch_exports(torch):
    encoder, rows = sa.fit(X, y, s, **SOLVERS["laplacian"]), torch.tensor(X, requires_grad=True)
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(
        encoder.to_torch(), (rows[:4].detach().requires_grad_(),), dynamic_shapes=shapes
    )
    close(program.module()(rows), encoder.transform(X), 1e-10)


def test_uploads_wait_for_the_card(fake_cupy, monkeypatch):
    monkeypatch.setattr("spectral_arl_backends._cupy._LARGEST_UPLOAD", 2**18)
    rows = make(20_000, 100)[0]
    with fake_cupy.adapter.context():
        close(fake_cupy.adapter.from_host(rows), rows, 0)
    assert fake_cupy.most_pinned <= 3 * 2**18 + 4096 < rows.nbytes / 10


def test_a_card_that_cupy_cannot_compile_for_is_passed_over(fake_cupy):
    fake_cupy.compiles = False
    with pytest.warns(sa.BackendFallbackWarning, match=r"cannot compile for Test double.*cuda12x"):
        sa.fit(X, y, s, backend="cupy", **SOLVERS["linear"])
    assert sa.fit(X, y, s, backend="auto", **SOLVERS["linear"]).backend != "cupy"


def test_another_librarys_pool_counts_as_free(fake_cupy):
    fake_cupy.free, fake_cupy.foreign_pool = 2**28, 2**33
    assert 0.85 * 2**33 < fake_cupy.adapter.free_memory() <= 2**33
    fake_cupy.foreign_pool = 2**20
    assert fake_cupy.adapter.free_memory() == 2**28 - fake_cupy.pooled


@pytest.mark.parametrize(
    "settings", [SOLVERS["eigh"], SOLVERS["linear-pinv"], {"solver": sa.Nystrom(40), "ridge": 0}]
)
def test_a_matrix_too_large_for_cudas_eigh_is_refused(fake_cupy, monkeypatch, settings):
    monkeypatch.setattr("spectral_arl_backends._standard._LARGEST_CUDA_EIGH", 4)
    cupy_double.reset()
    with pytest.raises(ValueError, match=r"reported to fail above 4\. Use a ridge above 0"):
        sa.fit(X, y, s, backend="cupy", **settings)
    assert fake_cupy.uploaded < X.nbytes


def test_the_laplacian_kernel_is_one_call_for_any_number_of_columns(fake_cupy):
    def calls(columns):
        rows, y, s = make(150, columns)
        cupy_double.reset()
        sa.fit(
            rows,
            y,
            s,
            adversary="linear",
            backend="cupy",
            kernel=sa.Laplacian(1 / columns),
            ridge=1e-3,
            solver=sa.Exact(),
        )
        return fake_cupy.calls

    calls(5)  # which checks our CUDA code
    assert calls(5) == calls(300)


def test_the_laplacian_gradient_in_torch_is_taken_in_pieces(monkeypatch):
    torch, sizes = pytest.importorskip("torch"), []
    encoder, whole = sa.fit(X, y, s, **SOLVERS["laplacian"]), torch.cdist

    def gradient():
        rows = torch.tensor(X + 0.1, requires_grad=True)
        encoder.transform(rows).sum().backward()
        return rows.grad

    expected = gradient()
    monkeypatch.setattr("spectral_arl_backends._torch._CDIST_BUFFER", 10_000)
    monkeypatch.setattr(
        torch, "cdist", lambda a, b, p: sizes.append(len(a) * b.numel()) or whole(a, b, p)
    )
    close(gradient(), expected, 1e-12)
    assert max(sizes) <= 10_000


def test_the_laplacian_gradient_in_jax_holds_no_cube():
    jax = pytest.importorskip("jax")
    rows, y, s = make(200, 300)
    encoder = sa.fit(rows, y, s, kernel=sa.Laplacian(0.003), ridge=1e-3)
    gradient = jax.jit(jax.grad(lambda a: encoder.transform(a).sum()))
    compiled = gradient.lower(jax.numpy.asarray(rows)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 200 * 200 * 300 / 5


def test_tf32_stays_off_until_the_last_of_two_jobs_ends():
    torch = pytest.importorskip("torch")
    ops, inside, done = adapter_named("torch", "cpu"), threading.Event(), threading.Event()

    def first_job():
        with ops.context():
            inside.set()
            done.wait()

    torch.set_float32_matmul_precision("high")
    try:
        (first := threading.Thread(target=first_job)).start()
        inside.wait()
        with ops.context():
            done.set()
            first.join()
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        done.set()
        torch.set_float32_matmul_precision("highest")


SHARDED = """
import jax, numpy as np, spectral_arl as sa
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support import RBF, close, make
X, y, s = make(160, 6)
settings = dict(kernel=RBF, ridge=1e-3, lam=1, solver=sa.Nystrom(30))
expected = sa.fit(X, y, s, **settings).transform(X)
for kind, spec in [("Explicit", ("a",)), ("Explicit", (None, "a"))]:
    mesh = jax.make_mesh((2,), ("a",), axis_types=(getattr(AxisType, kind),))
    def put(values, spec=spec):
        return jax.device_put(values, NamedSharding(mesh, PartitionSpec(*spec)))
    encoder = sa.fit(put(X), put(y, ("a",)), s, **settings)
    close(encoder.transform(put(X)), expected, 1e-3)
    close(encoder.transform(put(X.reshape(8, 20, 6))), expected.reshape(8, 20, 2), 1e-3)
    with jax.set_mesh(mesh):
        close(jax.jit(encoder.transform)(put(X)), expected, 1e-3)
close(sa.erase(put(X), s).transform(put(X)), sa.erase(X, s).transform(X), 1e-3)
"""


@pytest.mark.slow
def test_jax_arrays_that_are_sharded_over_devices():
    pytest.importorskip("jax")
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    folder, command = Path(__file__).parents[1], [sys.executable, "-c", SHARDED]
    subprocess.run(command, check=True, cwd=folder, env=os.environ | settings)


def test_dask_adds_partitions_up_on_the_card(fake_cupy, monkeypatch):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    rows, y, s = make(4000)
    settings, totals, plus = {"kernel": RBF, "solver": sa.Nystrom(100)}, [], _Subtotal.plus
    monkeypatch.setattr(_Subtotal, "plus", lambda *pair: totals.append(plus(*pair)) or totals[-1])
    monkeypatch.setattr(fake_cupy, "device", 1)
    with dask.config.set(scheduler="synchronous"):
        encoder = sa.fit(da.from_array(rows, (500, 5)), y, s, backend="cupy", **settings)
    close(encoder.transform(rows[:9]), sa.fit(rows, y, s, **settings).transform(rows[:9]), 1e-7)
    folds = next(total for total in totals if hasattr(total.summary, "parts"))
    assert folds.summary.parts[0].ops.name == "cupy"
    assert sys.getsizeof(folds) > 5 * 8 * 100**2
    assert pickle.loads(pickle.dumps(folds)).summary.parts[0].ops.name == "numpy"
