"""What is particular to JAX, PyTorch and CuPy, and the fallback to NumPy."""

import ast
import importlib.util
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import cupy_double
import numpy as np
import pytest
from support import RBF, SOLVERS, close, every_solver, make

import spectral_arl as sa
import spectral_arl_backends

X, y, s = make()
differentiable = pytest.mark.parametrize(
    "name", ["linear", "nystrom", "laplacian", "random-features"]
)


def numeric_gradient(encoder, rows, step=1e-6):
    def total(shift):
        return encoder.transform(rows + shift).sum(axis=1)

    return np.column_stack([(total(e) - total(-e)) / (2 * step) for e in step * np.eye(5)])


@differentiable
@pytest.mark.slow
def test_jax_transformations(jax, name):
    encoder, new = sa.fit(X, y, s, **SOLVERS[name]), make(8, seed=1)[0]
    rows, slope = jax.numpy.asarray(new), numeric_gradient(encoder, new)

    def total(rows):
        return encoder.transform(rows).sum()

    for transform in (jax.jit(encoder.transform), encoder.transform, jax.vmap(encoder.transform)):
        assert transform(rows).dtype == "float32"
        close(transform(rows), encoder.transform(new), 1e-5)
    for gradient in (jax.grad(total), jax.jit(jax.grad(total)), jax.grad(jax.jit(total))):
        close(gradient(rows), slope, 1e-4)
    mapped = jax.vmap(encoder.transform)
    for gradient in (
        jax.jacfwd(total),
        jax.vmap(jax.grad(total)),
        jax.grad(lambda a: mapped(a).sum()),
    ):
        close(gradient(rows), slope, 1e-4)
    close(jax.jacrev(encoder.transform)(rows[0]).sum(axis=0), slope[0], 1e-4)
    close(jax.vmap(jax.jit(encoder.transform))(rows), encoder.transform(new), 1e-5)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_jit_gives_the_bands_of_a_certified_encoder(jax, dtype):
    rows, target, group = make(6000)
    encoder = sa.fit(rows, target, group, kernel="linear", adversary=sa.Certified(levels=3))
    new = X.astype(dtype)
    close(jax.jit(encoder.transform)(jax.numpy.asarray(new)), encoder.transform(new), 1e-6)


def test_jit_keeps_the_precision_of_an_ill_conditioned_encoder(jax):
    encoder = sa.fit(X, y, s, adversary="linear", kernel=sa.RBF(0.003), ridge=1e-11)
    rows = X.astype("float32")
    close(jax.jit(encoder.transform)(jax.numpy.asarray(rows)), encoder.transform(rows), 1e-5)


def test_jax_products_are_lowered_for_cuda_at_full_precision(jax):
    from spectral_arl_backends import _jax

    rows = jax.numpy.asarray(X)
    encoder, square = sa.fit(rows, y, s, **SOLVERS["nystrom"]), rows[:5]

    def lowered(function, *args):
        return jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()

    def marks(text):
        return {"HIGHEST" in line for line in text.splitlines() if "dot_general" in line}

    assert marks(lowered(lambda a: a @ a.T, rows)) == {False}
    assert marks(lowered(encoder.transform, rows)) == {True}
    assert marks(lowered(jax.grad(lambda a: encoder.transform(a).sum()), rows)) == {True}
    with spectral_arl_backends.adapter_for(rows).context():
        assert marks(lowered(_jax.exp_product, rows, rows)) == {True}
        assert marks(lowered(_jax.subtract_product, square, square, square)) == {True}
        total = jax.numpy.zeros((5, 5), "float64")
        assert "syrk" in lowered(_jax.add_triangle, total, rows)
        close(_jax.add_triangle(total, rows), X.T @ X, 1e-3)


@every_solver
@pytest.mark.slow
def test_jax_agrees_with_numpy_on_the_steps_that_only_a_gpu_takes(jax, settings, monkeypatch):
    monkeypatch.setattr("spectral_arl_backends._jax.JaxAdapter.on_gpu", True)
    encoder = sa.fit(X, y, s, **settings | {"backend": sa.Backend("jax", dtype="float64")})
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), 1e-7)


@pytest.mark.parametrize("name", ["linear", "nystrom"])
@pytest.mark.slow
def test_jax_compiles_nothing_for_more_blocks(jax, name, caplog):
    def compilations(n):
        caplog.clear()
        backend = sa.Backend("jax", memory_limit="1MB")
        rows, y, s = make(n)
        with jax.log_compiles():
            sa.fit(rows, y, s, backend=backend, **SOLVERS[name])
        return sum("Compiling" in record.message for record in caplog.records)

    jax.clear_caches()
    few, again, many = compilations(3000), compilations(3000), compilations(30_011)
    assert again == 0
    assert many < few


def test_bfloat16_and_integers_in_jax(jax):
    rows = jax.numpy.asarray(X, "bfloat16")
    encoder, wide = sa.fit(rows, y, s, **SOLVERS["nystrom"]), np.asarray(rows).astype(float)
    assert encoder.transform(rows).dtype == "bfloat16"
    assert encoder.transform(rows.astype("int32")).dtype == "float32"
    for fitted in (encoder, sa.fit(np.asarray(rows), y, s, **SOLVERS["nystrom"])):
        close(
            fitted.transform(wide), sa.fit(wide, y, s, **SOLVERS["nystrom"]).transform(wide), 1e-3
        )


@differentiable
def test_torch_autograd(torch, name):
    encoder = sa.fit(torch.tensor(X, requires_grad=True), y, s, **SOLVERS[name])
    new = make(8, seed=1)[0]
    rows = torch.tensor(new, requires_grad=True)
    with torch.inference_mode():  # this must not spoil the weights that are cached
        encoder.transform(rows)
    encoder.transform(rows).sum().backward()
    close(rows.grad, numeric_gradient(encoder, new), 1e-6)
    close(torch.vmap(encoder.transform)(rows), encoder.transform(new), 1e-12)


def test_bfloat16_in_torch(torch):
    rows = torch.tensor(X).bfloat16()
    labels = torch.tensor(X[:, 1], requires_grad=True).bfloat16()
    encoder, wide = sa.fit(rows, labels, s, **SOLVERS["nystrom"]), rows.double().numpy()
    assert encoder.transform(rows).dtype == torch.bfloat16
    close(
        encoder.transform(wide),
        sa.fit(wide, wide[:, 1], s, **SOLVERS["nystrom"]).transform(wide),
        1e-3,
    )


def test_torchs_reduced_precision_is_suspended_and_restored(torch):
    rows, y, s = make(400, 64)
    settings = {"kernel": sa.RBF(0.01), "ridge": 1e-3, "solver": sa.Nystrom(64)}
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            encoder = sa.fit(torch.tensor(rows).float(), y, s, **settings)
            Z = encoder.transform(torch.tensor(rows).float())
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    close(Z, sa.fit(rows, y, s, **settings).transform(rows), 1e-4)


@pytest.mark.parametrize("name", ["cupy", "jax", "torch"])
def test_a_missing_package_falls_back(name, monkeypatch):
    for module in [m for m in sys.modules if m.startswith(f"{name}.")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.delitem(sys.modules, f"spectral_arl_backends._{name}", raising=False)
    monkeypatch.setitem(sys.modules, name, None)
    message = f"NumPy runs in its place: the {name} package is not installed.*pip install"
    with pytest.warns(sa.BackendFallbackWarning, match=message):
        assert sa.fit(X, y, s, backend=name, **SOLVERS["linear"]).backend == "numpy"


@pytest.mark.parametrize(
    ("status", "device", "message"),
    [(35, None, "driver is missing"), (100, None, "no CUDA device is visible"), (0, 5, "device 5")],
)
def test_cupy_without_a_driver_or_device_falls_back(fake_cupy, status, device, message):
    fake_cupy.status = status
    with pytest.warns(sa.BackendFallbackWarning, match=message):
        encoder = sa.fit(X, y, s, backend=sa.Backend("cupy", device=device), **SOLVERS["linear"])
    assert encoder.backend == "numpy"


def test_cupy_without_cublas_falls_back(fake_cupy, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cublas", None)
    with pytest.warns(sa.BackendFallbackWarning, match=r"CUDA libraries.*\[ctk\]"):
        sa.fit(X, y, s, backend="cupy", **SOLVERS["linear"])


def test_auto_takes_a_gpu_and_is_quiet_without_one(fake_cupy):
    assert sa.fit(X, y, s, backend="auto", **SOLVERS["linear"]).backend == "cupy"
    on_cpu = sa.Backend("auto", device="cpu")
    assert sa.fit(X, y, s, backend=on_cpu, **SOLVERS["linear"]).backend == "numpy"
    absent = sa.Backend("auto", device=99)
    assert sa.fit(X, y, s, backend=absent, **SOLVERS["linear"]).backend == "numpy"


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_cupy_streams_host_rows_and_never_waits_inside_the_loop(fake_cupy, dtype):
    def waits(n):
        rows, y, s = make(n)
        cupy_double.reset()
        fake_cupy.free = 2**20  # far less than the rows
        sa.fit(rows.astype(dtype), y, s, backend="cupy", **SOLVERS["nystrom"])
        assert fake_cupy.largest_upload < 2**14
        assert fake_cupy.factor_copies == 0
        return fake_cupy.waits

    waits(500)  # in which our CUDA code is checked
    assert waits(2000) == waits(60_000)


@pytest.mark.parametrize(
    "settings",
    [
        SOLVERS["cholesky"],
        SOLVERS["eigh"],
        {"kernel": RBF, "ridge": 1e-6, "solver": sa.Nystrom(800)},
    ],
    ids=["cholesky", "eigh", "nystrom"],
)
def test_cupy_keeps_large_matrices_on_the_device(fake_cupy, settings):
    assert (
        sa.fit(*make(800), backend="cupy", **settings | {"adversary": "linear"}).backend == "cupy"
    )
    assert fake_cupy.largest_download < 800**2 / 2


def test_cupys_free_memory_respects_the_pool(fake_cupy):
    held = fake_cupy.adapter.from_host(np.zeros(2**7))
    fake_cupy.adapter.from_host(np.zeros(2**17))  # which the pool keeps
    assert fake_cupy.pooled > 2**20
    assert fake_cupy.adapter.free_memory() == 2**33 - held.host.nbytes
    fake_cupy.pool_limit = 2**30
    assert fake_cupy.adapter.free_memory() == 2**30 - 2**10


@pytest.fixture
def wheel():
    """The folder that holds the real CuPy, which needs no GPU to be read."""
    if (spec := importlib.util.find_spec("cupy")) is None:
        pytest.skip("CuPy is not installed")
    return Path(spec.origin).parents[1]


@pytest.mark.parametrize(
    ("path", "double"),
    [
        ("cupy/cublas.py", cupy_double.syrk),
        ("cupy/cublas.py", cupy_double.gemm),
        ("cupyx/scipy/linalg/_solve_triangular.py", cupy_double.solve_triangular),
    ],
)
def test_the_double_has_the_signatures_of_the_real_wheel(wheel, path, double):
    """These modules need cuBLAS to import, so they are parsed."""
    tree = ast.parse((wheel / path).read_text(encoding="utf-8"))
    (real,) = (node for node in tree.body if getattr(node, "name", "") == double.__name__)
    (ours,) = ast.parse(inspect.getsource(double)).body
    assert ast.unparse(ours.args) == ast.unparse(real.args)


def test_the_real_wheel_has_every_name_that_is_used(wheel):
    import array_api_compat.cupy as xp
    import cupy
    import cupyx

    folders = [Path(module.__file__).parent for module in (sa, spectral_arl_backends)]
    sources = "".join(p.read_text(encoding="utf-8") for f in folders for p in f.rglob("*.py"))
    used = set(re.findall(r"\b((?:xp|cupyx?)(?:\.\w+)+)\(", sources))
    assert {"xp.concat", "cupy.linalg.cholesky", "cupyx.errstate"} <= used
    for path in used:
        root, *names = path.split(".")
        found = {"xp": xp, "cupy": cupy, "cupyx": cupyx}[root]
        for name in names:
            found = getattr(found, name)
        assert callable(found)


def test_the_real_wheel_says_why_it_cannot_run(wheel):
    script = (
        "import spectral_arl as sa\n"
        "print(sa.fit([[0.0], [1.0]], [0, 1], [0, 1], lam=0, backend='cupy').backend)"
    )
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=hidden
    )
    assert done.stdout.strip() == "numpy"
    assert re.search("BackendFallbackWarning.*(driver is missing|no CUDA device)", done.stderr)
