"""Our CUDA code: compiled by NVRTC, run on the host, and checked at first use."""

import ctypes
import re
import shutil
import sys

import cupy_double
import numpy as np
import pytest
from support import RBF, close, make

import spectral_arl as sa
from spectral_arl_backends import _cuda, adapter_named

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
kinds = pytest.mark.parametrize("kind", _cuda.ELEMENTWISE)
HOST = adapter_named("numpy")


def as_function(kind, ctype):
    """An elementwise kernel's body, as CuPy would wrap it, for the element i."""
    inputs, _, body = _cuda.ELEMENTWISE[kind]
    parameters = re.sub(r"raw T", "const T*", inputs).replace("int64", "long long")
    head = f"typedef {ctype} T; DEVICE T one(long long i, {parameters})"
    return f"{head} {{ T value; {body} return value; }}"


@kinds
@pytest.mark.parametrize(("dtype", "ctype"), [("float32", "float"), ("float64", "double")])
def test_nvrtc_compiles_the_largest_kernels_for_a_card(kind, dtype, ctype):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    fused = _cuda.kernel_product(kind, dtype, _cuda.WIDEST_POINT, _cuda.MOST_COLUMNS)

    def compiles(source):
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=sm_90"])
        return status == nvrtc.nvrtcResult.NVRTC_SUCCESS

    assert compiles(fused)
    assert compiles(as_function(kind, ctype).replace("DEVICE", "__device__"))
    assert not compiles(fused.replace("#define TILE 64", "#define TILE 640"))  # shared memory


@needs_compiler
@kinds
def test_the_elementwise_source_gives_the_dense_values(kind):
    a, b, less = np.split(make(11)[0], [7, 10])
    b, less, right = b.copy(), less[0, :3].copy(), b.T.copy()
    source = "#include <cmath>\nusing std::exp, std::fabs;\n" + as_function(kind, "double")
    one = cupy_double.compiled(source.replace("DEVICE", 'extern "C"')).one
    one.restype, whole, real = ctypes.c_double, ctypes.c_longlong, ctypes.c_double
    found = [
        one(whole(i), real((a @ b.T).flat[i]), real(less[i % 3]))
        if kind == "rbf"
        else one(whole(i), a.ctypes, right.ctypes, whole(5), whole(3), real(less[i % 3]))
        for i in range(21)
    ]
    close(np.reshape(found, (7, 3)), HOST.kernel_values(kind, a, b, less), 1e-12)


@needs_compiler
@kinds
@pytest.mark.parametrize(("rows", "count", "columns"), [(1, 1, 1), (300, 131, 35)])
def test_the_fused_source_gives_the_dense_product(fake_cupy, kind, rows, count, columns):
    rng, ops = np.random.default_rng(0), fake_cupy.adapter
    shapes = (rows, 7), (count, 7), (count, columns), (rows,), (count,)
    a, b, W, *less = arrays = [0.3 * rng.normal(size=shape) for shape in shapes]
    with ops.context():
        A, B, V, *offsets = map(ops.from_host, arrays)
        found = ops.kernel_product(kind, A, B, V, offsets)
    close(found, (HOST.kernel_values(kind, a, b, less[1]) - less[0][:, None]) @ W, 1e-12)


@pytest.fixture
def fusing(fake_cupy, monkeypatch):
    module = sys.modules["spectral_arl_backends._cupy"]
    monkeypatch.setattr(module, "_WORTH_FUSING", 0)
    monkeypatch.setattr(module, "_ENOUGH_BLOCKS", 2)
    return fake_cupy


@needs_compiler
@pytest.mark.parametrize(
    ("kernel", "solver", "dtype", "tolerance"),
    [
        (RBF, sa.Nystrom(40, "cg"), "float32", 3e-3),
        (sa.Laplacian(0.2), sa.Exact("cg", tol=1e-9), "float64", 1e-7),
    ],
)
def test_a_fit_through_the_fused_kernel(fusing, kernel, solver, dtype, tolerance):
    X, y, s = make()
    settings = {"kernel": kernel, "ridge": 1e-2, "solver": solver, "sample_weight": 1 + y}
    encoder = sa.fit(X, y, s, backend=sa.Backend("cupy", dtype=dtype), **settings)
    assert fusing.launches > 5
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), tolerance)


def test_a_kernel_that_is_wrong_on_this_card_is_not_used(fusing):
    X, y, s = make()
    settings, fusing.spoils_kernels = (
        {"kernel": RBF, "ridge": 1e-2, "solver": sa.Nystrom(40, "cg")},
        True,
    )
    with pytest.warns(
        UserWarning, match="our CUDA code for the rbf kernel (is wrong|does not run)"
    ):
        encoder = sa.fit(X, y, s, backend="cupy", **settings)
    assert fusing.launches <= 1
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), 1e-3)
