"""A stand-in for CuPy 14 that runs on NumPy, and has the hazards that CuPy has on a GPU.

- Its arrays do not convert to NumPy or mix with NumPy's, and each wait for the device is counted.
- Arrays are created on the current device, whatever device= says, and do not mix across devices.
- Factorisations run in true float32. A failed Cholesky returns a finite buffer, unless asked.
- syrk is wrong for a strided input, and solve_triangular casts b and overwrites it when allowed.
- Arrays take memory from a pool, which keeps what is freed until it is told, and can run out.
- Once TF32 is on, the operands of a float32 product keep only 10 bits of their fractions.
- A RawKernel is compiled for the host, with a thread for each of a block's threads.
- An upload holds a pinned buffer, rounded up to a power of two, until the host has waited for it.

The time inside its arithmetic is counted, so that a benchmark can tell the host's time from the
device's. It shows nothing of cuSOLVER's numerics, limits or speed.
"""

import contextlib
import ctypes
import functools
import importlib
import operator
import shutil
import subprocess
import sys
import tempfile
import time
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
import scipy.spatial

state = SimpleNamespace()


def reset():
    vars(state).update(
        device=0, raising=False, waits=0, largest_upload=0, largest_download=0, factor_copies=0
    )
    vars(state).update(free=2**33, pool_limit=0, status=0, capability="90", foreign_pool=0)
    vars(state).update(uploaded=0, downloaded=0, pinned=[], most_pinned=0, upload_waits=0)
    vars(state).update(seconds=0.0, calls=0, compiles=True, staging=[], float64_slowdown=1)
    vars(state).update(narrow_sums=0)
    vars(state).update(live={}, used=0, pooled=0, most_used=0, launches=0, spoils_kernels=False)


class OutOfMemoryError(MemoryError):
    pass


def allocate(host):
    """Count the memory behind `host`, until NumPy frees it."""
    while isinstance(host.base, np.ndarray):
        host = host.base
    if id(host) in state.live:
        return
    if state.used + host.nbytes > min(state.free, state.pool_limit or state.free):
        raise OutOfMemoryError(f"Out of memory allocating {host.nbytes:,} bytes")
    state.live[id(host)], state.used = host.nbytes, state.used + host.nbytes
    state.pooled, state.most_used = max(state.pooled, state.used), max(state.most_used, state.used)
    weakref.finalize(host, deallocate, state.live, id(host))


def deallocate(live, key):
    state.used -= live.pop(key) * (live is state.live)


class Device:
    def __init__(self, id=None):
        self.id = state.device if id is None else id

    def __enter__(self):
        self.before, state.device = state.device, self.id

    def __exit__(self, *_):
        state.device = self.before

    @property
    def mem_info(self):
        return state.free - state.pooled, max(2**34, state.free)

    @property
    def compute_capability(self):
        return state.capability


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.uploaded = None

    def record(self):
        self.uploaded = state.uploaded

    def synchronize(self):
        state.upload_waits += 1
        state.pinned = [(end, size) for end, size in state.pinned if end > self.uploaded]


class CompileException(Exception):
    pass


def unwrap(value):
    if isinstance(value, ndarray):
        assert value.device.id == state.device, "an array was used outside its device's context"
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def lift(function):
    def lifted(*args, device=None, **settings):
        if not state.compiles:
            raise CompileException("nvrtc: error: invalid value for --gpu-architecture (-arch)")
        args, settings = unwrap(args), {k: unwrap(v) for k, v in settings.items()}
        with np.errstate(all="ignore"):
            start = time.perf_counter()
            result = function(*args, **settings)
            state.seconds += time.perf_counter() - start
        state.calls += 1
        return wrap(result)

    return lifted


class ndarray:
    __array_ufunc__ = None

    def __init__(self, host, device=None):
        self.host, self.device = host, device or Device()
        allocate(host)

    shape = property(lambda self: self.host.shape)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    T = property(lambda self: ndarray(self.host.T, self.device))
    astype = lift(np.ndarray.astype)

    def __del__(self):
        """A card's pool takes memory back at once, where the host must unmap it."""
        start = time.perf_counter()
        del self.host
        state.seconds += time.perf_counter() - start

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        return bool(asnumpy(self))

    def __float__(self):
        return float(asnumpy(self))


def _define_operators():
    for name in ["add", "sub", "mul", "truediv", "matmul"]:
        function = getattr(operator, name)
        setattr(ndarray, f"__{name}__", lift(function))
        setattr(ndarray, f"__r{name}__", lift(lambda a, b, f=function: f(b, a)))
        setattr(ndarray, f"__i{name}__", lift(getattr(operator, f"i{name}")))
    for name in ["neg", "gt", "pow", "getitem", "setitem"]:
        setattr(ndarray, f"__{name}__", lift(getattr(operator, name)))


_define_operators()

COMPUTE_TYPE_DEFAULT, COMPUTE_TYPE_TF32 = 1, 7
compute_types = {}


def get_compute_type(dtype):
    return compute_types.get(dtype, COMPUTE_TYPE_DEFAULT)


def set_compute_type(dtype, compute_type):
    compute_types[dtype] = compute_type


def product_in_compute_type(a, b):
    if get_compute_type("float32") == COMPUTE_TYPE_TF32 and a.dtype == b.dtype == "float32":
        a, b = ((x.view("int32") & -(2**13)).view("float32") for x in (a, b))
    return a @ b


ndarray.__matmul__ = lift(product_in_compute_type)


def asarray(host):
    state.largest_upload = max(state.largest_upload, host.size)
    state.uploaded += host.nbytes
    state.pinned.append((state.uploaded, 2 ** (host.nbytes - 1).bit_length()))
    if host.nbytes > 4096:
        state.most_pinned = max(state.most_pinned, sum(size for _, size in state.pinned))
    if not state.staging:
        return ndarray(np.array(host))
    # The host copies into a pinned buffer, which CuPy's pool reuses. The rest is the card's work.
    staged = state.staging[0][: host.nbytes].view(host.dtype).reshape(host.shape)
    staged[...] = host
    return lift(staged.copy)()


def asnumpy(x):
    state.waits, state.pinned = state.waits + 1, []
    state.downloaded += x.host.nbytes
    state.largest_download = max(state.largest_download, x.host.size)
    return x.host.copy()


@contextlib.contextmanager
def errstate(*, linalg):
    state.raising = linalg == "raise"
    try:
        yield
    finally:
        state.raising = False


def cholesky(a):
    factor, info = scipy.linalg.get_lapack_funcs("potrf", (a,))(a, lower=True)
    state.waits += state.raising  # for the status
    if info and state.raising:
        raise np.linalg.LinAlgError("Error reported by potrf in cuSOLVER")
    return np.abs(np.tril(a)) + np.eye(len(a), dtype=a.dtype) if info else factor.copy(order="C")


def eigh(a):
    state.waits += state.raising
    return scipy.linalg.eigh(a, driver="evd")


def total(a, axis=None, **settings):
    """Counts the sums down a tall, narrow array, which leave most of a card idle."""
    state.narrow_sums += axis == 0 and a.ndim == 2 and len(a) > 100 * a.shape[1] >= 100
    return np.sum(a, axis, **settings)


def ReductionKernel(in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name):
    assert (map_expr, reduce_expr, identity) == ("x * x", "a + b", "0")
    return lift(lambda x, axis: np.vecdot(x, x, axis=axis))


def syrk(trans, a, out=None, alpha=1.0, beta=0.0, lower=False):
    assert out.dtype == a.dtype
    product = a.T @ a if trans == "T" else a @ a.T
    if not (a.flags.c_contiguous and out.flags.c_contiguous):
        product = product[::-1]
    triangle = np.tri(len(out), dtype=bool)
    np.copyto(out, alpha * product + beta * out, where=triangle if lower else triangle.T)
    return out


def gemm(transa, transb, a, b, out=None, alpha=1.0, beta=0.0):
    assert a.dtype == b.dtype == out.dtype
    out[...] = alpha * (a.T if transa == "T" else a) @ (b.T if transb == "T" else b) + beta * out
    return out


def solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False
):
    state.factor_copies += not a.flags.f_contiguous
    x = scipy.linalg.solve_triangular(a, b.astype(a.dtype), trans, lower, check_finite=False)
    if overwrite_b:
        b[...] = np.nan
    return np.asfortranarray(x)


def ElementwiseKernel(in_params, out_params, operation, name):
    """The adapter has two. Their sources are compiled and run by tests of their own."""

    def rbf(product, less, out):
        return np.subtract(np.exp(product), less + state.spoils_kernels, out=out)

    def laplacian(left, right, columns, count, less, out):
        assert (left.flags.c_contiguous, right.flags.c_contiguous) == (True, True)
        assert right.shape == (columns, count)
        return rbf(-scipy.spatial.distance.cdist(left, right.T, "cityblock"), less, out)

    return lift({"rbf_values": rbf, "laplacian_values": laplacian}[name])


ON_HOST = """
#include <barrier>
#include <cmath>
#include <thread>
#include <vector>
using std::exp, std::fabs;
struct Index { int x, y; };
thread_local Index threadIdx, blockIdx;
std::barrier<>* barrier;
#define __global__
#define __shared__ static
#define __syncthreads() barrier->arrive_and_wait()
%s
extern "C" void launch(int width, int height, int threads, T* a, T* b, T* c, T* d, T* e,
                       double* out, long long rows, long long count, long long share) {
    std::barrier<> together(threads);
    barrier = &together;
    std::vector<std::jthread> running;
    for (int t = 0; t < threads; ++t) running.emplace_back([=] {
        for (int block = 0; block < width * height; ++block) {
            threadIdx = {t, 0}, blockIdx = {block %% width, block / width};
            kernel_product(a, b, c, d, e, out, rows, count, share);
        }
    });
}
"""


@functools.cache
def compiled(source):
    if not shutil.which("g++"):
        raise CompileException("there is no C++ compiler")
    with tempfile.TemporaryDirectory() as folder:
        flags = "-std=c++20", "-shared", "-fPIC", "-pthread", "-x", "c++", "-"
        subprocess.run(["g++", *flags, "-o", f"{folder}/k.so"], input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/k.so")


def RawKernel(code, name):
    def launch(grid, block, arguments):
        arrays, sizes = unwrap(arguments[:6]), arguments[6:]
        assert all(a.flags.c_contiguous for a in arrays) and len({a.dtype for a in arrays[:5]}) == 1
        assert all(type(size) is np.int64 for size in sizes)
        pointers = (a.ctypes for a in arrays)
        compiled(ON_HOST % code).launch(*grid, *block, *pointers, *map(ctypes.c_longlong, sizes))
        arrays[5][...] += state.spoils_kernels
        state.launches += 1

    return launch


def alloc(size):
    """From another library's pool, which has `foreign_pool` bytes free."""
    assert size > state.free, "the pool would grow"
    if size > state.foreign_pool:
        raise MemoryError("std::bad_alloc: out_of_memory")


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cudaError {status}")
        self.status = status


def device_count():
    if state.status:
        raise CUDARuntimeError(state.status)
    return 2


def modules():
    linalg = SimpleNamespace(
        cholesky=lift(cholesky),
        eigh=lift(eigh),
        eigvalsh=lift(np.linalg.eigvalsh),
        qr=lift(lambda a: tuple(np.linalg.qr(a))),
        diagonal=lift(np.linalg.diagonal),
    )
    runtime = SimpleNamespace(
        getDeviceCount=device_count,
        getDeviceProperties=lambda device: {"name": b"Test double"},
        CUDARuntimeError=CUDARuntimeError,
        is_hip=False,
    )
    pool = SimpleNamespace(
        free_bytes=lambda: state.pooled - state.used,
        used_bytes=lambda: state.used,
        get_limit=lambda: state.pool_limit,
        free_all_blocks=lambda: setattr(state, "pooled", state.used),
    )
    pool.malloc = object()
    cuda = SimpleNamespace(
        Device=Device,
        Event=Event,
        runtime=runtime,
        alloc=alloc,
        get_allocator=lambda: alloc if state.foreign_pool else pool.malloc,
        compiler=SimpleNamespace(CompileException=CompileException),
    )
    standard = "abs all concat cos exp isfinite max maximum ones_like reshape sin stack take"
    standard += " argmin argsort equal flip matrix_transpose min minimum sqrt where zeros_like"
    standard += " argmax log"
    own = "arange ascontiguousarray empty exp eye ones tril zeros"
    contents = {
        "cupy": {name: lift(getattr(np, name)) for name in own.split()}
        | {"ndarray": ndarray, "asarray": asarray, "asnumpy": asnumpy, "linalg": linalg}
        | {"cuda": cuda, "ElementwiseKernel": ElementwiseKernel, "RawKernel": RawKernel}
        | {"ReductionKernel": ReductionKernel, "__version__": "14.2.0"}
        | {"get_default_memory_pool": lambda: pool},
        "cupy.cublas": {"syrk": lift(syrk), "gemm": lift(gemm)},
        "cupy._core._routines_linalg": {
            "COMPUTE_TYPE_DEFAULT": COMPUTE_TYPE_DEFAULT,
            "COMPUTE_TYPE_TF32": COMPUTE_TYPE_TF32,
            "get_compute_type": get_compute_type,
            "set_compute_type": set_compute_type,
        },
        "cupyx": {"errstate": errstate},
        "cupyx.scipy.linalg": {"solve_triangular": lift(solve_triangular)},
        "array_api_compat.cupy": {name: lift(getattr(np, name)) for name in standard.split()}
        | {"linalg": linalg, "sum": lift(total)},
    }
    for name, content in contents.items():
        module = ModuleType(name)
        vars(module).update(content)
        yield name, module


def install(monkeypatch):
    """Yields the double's state, whose `adapter` is on the second of its two devices."""
    import array_api_compat

    reset()
    for name, module in modules():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(array_api_compat, "cupy", sys.modules["array_api_compat.cupy"], False)
    ours = "spectral_arl_backends._cupy"
    monkeypatch.delitem(sys.modules, ours, raising=False)
    state.adapter = importlib.import_module(ours).connect(1)
    slowdown = property(lambda _: state.float64_slowdown)
    monkeypatch.setattr(type(state.adapter), "float64_slowdown", slowdown)
    yield state
    del sys.modules[ours]
