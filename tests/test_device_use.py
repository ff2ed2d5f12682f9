"""What a fit asks of a GPU and of its host, over the CuPy double, and in JAX and PyTorch."""

import ctypes
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import cupy_double
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import RBF, SOLVERS, close, make

import spectral_arl as sa
from spectral_arl._moments.partitions import _Subtotal
from spectral_arl._solvers.base import Solver
from spectral_arl_backends import _numpy, adapter_named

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
    ("capability", "rows", "landmarks"),
    [
        (None, 10_001, 2000),
        ("89", 20_000, 0),
        ("89", 20_001, 4000),
        ("90", 40_000, 0),
        ("90", 40_001, 8000),
    ],
)
def test_auto_takes_more_rows_and_landmarks_on_a_card(
    fake_cupy, monkeypatch, capability, rows, landmarks
):
    def report(self, data, work):
        raise StopIteration(getattr(self, "count", 0))

    monkeypatch.setattr(Solver, "adapted", report)
    fake_cupy.capability, fake_cupy.free = capability, 24 * 10**9
    with pytest.raises(StopIteration) as chosen:
        sa.fit(*make(rows), backend="cupy" if capability else "numpy")
    assert chosen.value.value == landmarks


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
    assert fake_cupy.adapter.free_memory() == 2**28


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
        sa.fit(rows, y, s, backend="cupy", kernel=sa.Laplacian(1 / columns), ridge=1e-3)
        return fake_cupy.calls

    assert calls(5) == calls(300)


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_the_source_of_cupys_distance_kernel(fake_cupy, tmp_path):
    body = sys.modules["spectral_arl_backends._cupy"]._L1_DISTANCES
    (tmp_path / "l1.cc").write_text(
        'typedef double T; extern "C" void run(T* left, T* right, long columns, long count, T* out,'
        f" long size) {{ for (long i = 0; i < size; ++i) {{ T& total = out[i]; {body} }} }}"
    )
    subprocess.run(["g++", "-shared", "-fPIC", "l1.cc", "-o", "l1.so"], cwd=tmp_path, check=True)
    left, right, out = X[:7].copy(), X[7:10].T.copy(), np.zeros((7, 3))
    sizes = map(ctypes.c_long, right.shape)
    run = ctypes.CDLL(str(tmp_path / "l1.so")).run
    run(left.ctypes, right.ctypes, *sizes, out.ctypes, ctypes.c_long(out.size))
    close(out, cdist(X[:7], X[7:10], "cityblock"), 1e-14)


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
settings = dict(kernel=RBF, ridge=1e-3, solver=sa.Nystrom(30))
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
    folder, command = Path(__file__).parent, [sys.executable, "-c", SHARDED]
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


@pytest.mark.slow
def test_ci_gpu_fails_without_cupy(tmp_path):
    if not shutil.which("bash"):
        pytest.skip("needs bash")
    settings = {"PYTHON": sys.executable, "REPORTS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    script = Path(__file__).parents[1] / "ci" / "gpu"
    done = subprocess.run([script], capture_output=True, text=True, env=os.environ | settings)
    assert (done.returncode, "CuPy has no GPU here" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_gpu_benchmark_that_runs_out_of_time_fails(tmp_path):
    pytest.importorskip("jax")
    command = [sys.executable, "-m", "benchmarks.suite", "--plan", "rehearsal", "--deadline", "0"]
    root = Path(__file__).parents[1]
    done = subprocess.run(
        [*command, "--only", "small cholesky/numpy", "--out", tmp_path],
        capture_output=True,
        text=True,
        cwd=root,
    )
    assert (done.returncode, "1 cases did not run" in done.stderr) == (1, True)
