"""Our CUDA code: compiled by NVRTC, compared with float64, and checked at first use.

The tests that take `card` run the code on a real card if there is one, and otherwise on the host.
"""

import ctypes
import re
import shutil
import sys

import cupy_double
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import RBF, close, make

import spectral_arl as sa
from benchmarks import fallbacks, optimality
from benchmarks.double import is_double
from spectral_arl_backends import _cuda, adapter_named

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
kinds = pytest.mark.parametrize("kind", _cuda.ELEMENTWISE)
widths = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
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


@pytest.fixture
def fusing(card, monkeypatch):
    """The adapter's module, set to fuse the kernel with its products however small they are."""
    module = sys.modules["spectral_arl_backends._cupy"]
    monkeypatch.setattr(module, "_WORTH_FUSING", 0)
    if is_double(card):
        if not shutil.which("g++"):
            pytest.skip("needs a card or a C++ compiler")
        monkeypatch.setattr(module, "_ENOUGH_BLOCKS", 2)
    return module


@pytest.fixture
def fused_rows(card, fusing, monkeypatch):
    """The number of rows in each product that the fused kernel forms."""
    rows, product = [], type(card).kernel_product

    def counted(self, kind, a, *others):
        rows.append(a.shape[0])
        return product(self, kind, a, *others)

    monkeypatch.setattr(type(card), "kernel_product", counted)
    return rows


def operands(dtype, *shapes):
    """Arrays in float64 that `dtype` holds exactly, small enough for no exponent to be extreme."""
    rng = np.random.default_rng(0)
    return [rng.uniform(-0.2, 0.2, shape).astype(dtype).astype("float64") for shape in shapes]


def dense_values(kind, a, b):
    return np.exp(a @ b.T if kind == "rbf" else -cdist(a, b, "cityblock"))


@kinds
@widths
@pytest.mark.parametrize(("rows", "count", "width"), [(1, 1, 1), (1031, 517, 60)])
def test_the_elementwise_kernels_agree_with_float64(
    card, kind, dtype, tolerance, rows, count, width
):
    a, b, less = arrays = operands(dtype, (rows, width), (count, width), (count,))
    with card.context():  # in which a fallback to CuPy's own operations would warn, and so fail
        found = card.kernel_values(kind, *(card.from_host(x, dtype) for x in arrays))
    assert card.dtype_name(found) == dtype
    close(found, dense_values(kind, a, b) - less, tolerance)


@kinds
@widths
@pytest.mark.parametrize(
    ("rows", "count", "width", "columns"),
    [
        (1, 1, 1, 1),
        (300, 131, _cuda.WIDEST_POINT, 35),
        (300_001, 131, 22, 3),
        (131, 300_001, 22, 3),
    ],
    ids=["smallest", "widest", "tall", "adjoint"],
)
def test_the_fused_kernel_agrees_with_float64(
    card, fusing, kind, dtype, tolerance, rows, count, width, columns
):
    if is_double(card):  # which takes a thread of the host for each of the card's
        rows, count = min(rows, 301), min(count, 301)
    shapes = (rows, width), (count, width), (count, columns), (rows,), (count,)
    a, b, W, *less = arrays = operands(dtype, *shapes)
    with card.context():
        A, B, V, *offsets = (card.from_host(x, dtype) for x in arrays)
        found = card.kernel_product(kind, A, B, V, offsets)
    expected = (dense_values(kind, a, b) - less[1] - less[0][:, None]) @ W
    close(found, expected, tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-3), ("float64", 1e-7)])
def test_a_nystrom_fit_through_the_fused_kernel_is_optimal(card, fused_rows, dtype, tolerance):
    rows, landmarks = (150, 40) if is_double(card) else (50_000, 1000)
    X, y, s = make(rows, 20)
    settings = {"kernel": sa.RBF(1 / 40), "ridge": 1e-3, "solver": sa.Nystrom(landmarks, "cg")}
    with fallbacks.recorded() as gave_way:
        where = sa.Backend("cupy", dtype=dtype)
        encoder = sa.fit(X, y, s, adversary="linear", backend=where, **settings)
    assert gave_way == fallbacks.Fallbacks()
    assert min(fused_rows.count(rows), fused_rows.count(landmarks)) > 2
    errors = optimality.errors(encoder, X, y, s, settings)
    assert np.max(list(errors.values())) < tolerance, errors


@pytest.mark.parametrize(
    ("kernel", "solver", "dtype", "tolerance"),
    [
        (RBF, sa.Nystrom(40, "cg"), "float32", 3e-3),
        (sa.Laplacian(0.2), sa.Exact("cg", tol=1e-9), "float64", 1e-7),
    ],
)
def test_a_weighted_fit_through_the_fused_kernel(fused_rows, kernel, solver, dtype, tolerance):
    X, y, s = make()
    settings = {"kernel": kernel, "ridge": 1e-2, "solver": solver, "sample_weight": 1 + y}
    settings |= {"adversary": "linear"}
    with fallbacks.recorded() as gave_way:
        encoder = sa.fit(X, y, s, backend=sa.Backend("cupy", dtype=dtype), **settings)
    assert gave_way == fallbacks.Fallbacks()
    assert len(fused_rows) > 5
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), tolerance)


def test_a_kernel_that_is_wrong_on_this_card_is_not_used(fake_cupy, monkeypatch):
    monkeypatch.setattr("spectral_arl_backends._cupy._WORTH_FUSING", 0)
    X, y, s = make()
    settings = {"kernel": RBF, "ridge": 1e-2, "solver": sa.Nystrom(40, "cg"), "adversary": "linear"}
    fake_cupy.spoils_kernels = True
    with pytest.warns(
        UserWarning, match="our CUDA code for the rbf kernel (is wrong|does not run)"
    ):
        encoder = sa.fit(X, y, s, backend="cupy", **settings)
    assert fake_cupy.launches <= 1
    close(encoder.transform(X), sa.fit(X, y, s, **settings).transform(X), 1e-3)
