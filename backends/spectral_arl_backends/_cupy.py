"""The adapter for CuPy 14, which calls cuBLAS, cuSOLVER and our own CUDA code.

Only `to_host` and the checks of a factorisation wait for the device to finish. A large upload waits
for the one before the last, which keeps the device busy.
"""

import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupy._core._routines_linalg import (
    COMPUTE_TYPE_DEFAULT,
    COMPUTE_TYPE_TF32,
    get_compute_type,
    set_compute_type,
)

from . import _cuda
from ._host import SharedSetting
from ._numpy import HOST
from ._standard import Adapter, Array, Host, Unavailable, fill_rows

_INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver, which also means no driver at all
_INSTALL = "pip install 'cupy-cuda13x[ctk]' (cupy-cuda12x for a CUDA 12 driver)"
_SMALL_UPLOAD = 2**16  # bytes
_LARGEST_UPLOAD = 2**26  # bytes. Each is staged in pinned host memory until the device takes it.
_WORTH_FUSING = 1e8  # with fewer entries in a kernel matrix, compiling takes longer than it saves
_ENOUGH_BLOCKS = 2048  # this many blocks of threads fill any card
_uploads = threading.local()


def _suspend_tf32(undo: ExitStack) -> None:
    """Turn off TF32 for float32 products, and put on `undo` the call that restores it.

    CuPy reads CUPY_TF32 once, into a setting of the whole process that has no public name.
    """
    if get_compute_type("float32") == COMPUTE_TYPE_TF32:
        undo.callback(set_compute_type, "float32", COMPUTE_TYPE_TF32)
        set_compute_type("float32", COMPUTE_TYPE_DEFAULT)


_FULL_PRECISION = SharedSetting(_suspend_tf32)


class CuPyAdapter(Adapter):
    """CuPy on one card, whose number is `device`."""

    @property
    def on_gpu(self) -> bool:
        return True

    @property
    def has_float64(self) -> bool:
        return True

    @property
    def compute_capability(self) -> str:
        if cupy.cuda.runtime.is_hip:  # an AMD card
            return ""
        digits = cupy.cuda.Device(self.device).compute_capability
        return f"{digits[:-1]}.{digits[-1]}" if digits else ""

    def describe(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self.device)["name"].decode())

    @contextmanager
    def context(self) -> Iterator[None]:
        # Arrays are created on the current device, whatever device= says.
        with cupy.cuda.Device(self.device), _FULL_PRECISION:
            yield

    def free_memory(self) -> int:
        with self.context():
            free, total = cupy.cuda.Device(self.device).mem_info
            pool = cupy.get_default_memory_pool()
            if cupy.cuda.get_allocator() != pool.malloc:
                return _largest_allocation(free, total)
            free += pool.free_bytes()
            if limit := pool.get_limit():
                free = min(free, limit - pool.used_bytes())
            return int(free)

    def astype(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def from_host(self, x: Host, dtype: str = "float64") -> Array:
        with self.context():
            size = x.size * np.dtype(dtype).itemsize
            if size <= _LARGEST_UPLOAD:
                return _upload(x, dtype)
            step = max(1, len(x) * _LARGEST_UPLOAD // size)
            parts = (_upload(x[start : start + step], dtype) for start in range(0, len(x), step))
            return fill_rows(cupy.empty(x.shape, dtype), parts)

    def to_host(self, x: Array) -> Host:
        host: Host = cupy.asnumpy(x)
        return host

    def take_rows(self, x: Array, rows: slice | Host) -> Array:
        with self.context():
            return super().take_rows(x, rows)

    def stack_rows(self, blocks: Iterable[Array], shape: tuple[int, int], dtype: str) -> Array:
        return fill_rows(cupy.empty(shape, dtype), blocks)

    def kernel_values(self, kind: str, a: Array, b: Array, less: Array | None = None) -> Array:
        dtype = self.dtype_name(a)
        if not _passes_self_test(self, kind, dtype, 0):
            return super().kernel_values(kind, a, b, less)
        return _elementwise(kind, a, b, cupy.zeros(1, dtype) if less is None else less)

    def fuses(self, kind: str, dtype: str, width: int, entries: float) -> bool:
        suits = (
            kind in _cuda.ELEMENTWISE and width <= _cuda.WIDEST_POINT and entries >= _WORTH_FUSING
        )
        return suits and _passes_self_test(self, kind, dtype, width)

    def kernel_product(
        self, kind: str, a: Array, b: Array, weights: Array, less: tuple[Array, Array]
    ) -> Array:
        rows, width = a.shape
        count = b.shape[0]
        dtype = self.dtype_name(a)
        blocks = -(-rows // _cuda.THREADS)
        # If `a` has too few rows to fill the card, the rows of `b` are divided into shares too.
        share = max(_cuda.TILE, -(-count * min(blocks, _ENOUGH_BLOCKS) // _ENOUGH_BLOCKS))
        grid = (blocks, -(-count // share))
        results = []
        a, b, *offsets = map(cupy.ascontiguousarray, (a, b, *less))
        for start in range(0, weights.shape[1], _cuda.MOST_COLUMNS):
            given = weights[:, start : start + _cuda.MOST_COLUMNS]
            columns = -(-given.shape[1] // 4) * 4  # rounded up, as each size is compiled anew
            padded, out = (
                cupy.zeros((count, columns), dtype),
                cupy.empty((grid[1], rows, columns), "float64"),
            )
            padded[:, : given.shape[1]] = given
            arguments = a, b, padded, *offsets, out, *np.array([rows, count, share], "int64")
            _raw_kernel(kind, dtype, width, columns)(grid, (_cuda.THREADS,), arguments)
            results.append(xp.sum(out, axis=0)[:, : given.shape[1]])
        return xp.concat(results, axis=1)

    def release(self) -> None:
        with self.context():
            cupy.get_default_memory_pool().free_all_blocks()

    def column_sums(self, x: Array) -> Array:
        """The sum of each column of `x`, as a product with a vector of ones.

        CuPy's own sum would give each column of a tall, narrow array to a few threads.
        """
        return cupy.ones(x.shape[0], x.dtype) @ x

    def exp_product(self, a: Array, b: Array) -> Array:
        product = a @ b.T
        return cupy.exp(product, out=product)

    def subtract_square(self, c: Array, a: Array) -> Array:
        syrk = import_module("cupy.cublas").syrk
        a, c = map(cupy.ascontiguousarray, (a, c))
        return syrk("N", a, out=c, alpha=-1.0, beta=1.0, lower=True)

    def subtract_product(self, c: Array, a: Array, b: Array) -> Array:
        a, b, c = (cupy.ascontiguousarray(x) for x in (a, b, c))
        return import_module("cupy.cublas").gemm("N", "T", a, b, out=c, alpha=-1.0, beta=1.0)

    def add_gram(self, total: Any, block: Array) -> Any:
        """Add block' block to `total`, with cuBLAS's symmetric rank-k update (syrk).

        `total` is a C-ordered matrix whose lower triangle holds the sum, and whose upper one is 0.
        """
        # The wrapper of syrk is only right for a C-ordered block and a C-ordered out.
        syrk = import_module("cupy.cublas").syrk
        block = cupy.ascontiguousarray(block)
        shape = (block.shape[1],) * 2
        if total is None:
            total = cupy.zeros(shape, dtype="float64")
        if block.dtype == total.dtype:
            return syrk("T", block, out=total, alpha=1.0, beta=1.0, lower=True)
        total += syrk("T", block, out=cupy.zeros(shape, dtype=block.dtype), lower=True)
        return total

    def finish_gram(self, total: Array) -> Array:
        total += cupy.tril(total, -1).T
        return total

    def add_diagonal(self, a: Array, values: Array | float) -> Array:
        index = cupy.arange(a.shape[0])
        a[index, index] += values
        return a

    def _cholesky(self, a: Array, consume: bool) -> Array:
        """The lower Cholesky factor of `a`, with NaN on its diagonal if the factorisation failed.

        CuPy reports a failure only if it waits for the device. If not, it returns its unfinished
        buffer. In the row where a factorisation stopped, the squares add up to more than the
        diagonal of `a`, so the failure can be found and marked on the device.
        """
        with cupyx.errstate(linalg="ignore"):
            factor = cupy.linalg.cholesky(a)
        rounding = 4 * (a.shape[0] + 16) * float(np.finfo(a.dtype).eps)
        diagonal = xp.linalg.diagonal(a)
        error = xp.abs(_squares_of_rows()(factor, axis=1) - diagonal)
        marks = xp.where(error > rounding * diagonal, np.nan, 0.0)
        return self.add_diagonal(factor, marks.astype(a.dtype))

    def solve_triangular(
        self, factor: Array, b: Array, *, transpose: bool = False, consume: bool = False
    ) -> Array:
        # A C-ordered factor would be copied on every call; its transpose is not.
        return import_module("cupyx.scipy.linalg").solve_triangular(
            factor.T, b, trans="N" if transpose else "T", lower=False, overwrite_b=consume
        )

    def eigh(self, a: Array) -> tuple[Array, Array]:
        with cupyx.errstate(linalg="raise"):
            values, vectors = cupy.linalg.eigh(a)
        return values, vectors


@cache
def _raw_kernel(kind: str, dtype: str, width: int, columns: int) -> Any:
    """The fused product of a kernel matrix with weights, compiled once for these sizes."""
    return cupy.RawKernel(_cuda.kernel_product(kind, dtype, width, columns), "kernel_product")


@cache
def _squares_of_rows() -> Any:
    """A CUDA reduction that sums squares along an axis, without storing the squares."""
    return cupy.ReductionKernel("T x", "T total", "x * x", "a + b", "total = a", "0", "squares")


@cache
def _elementwise_kernel(kind: str) -> Any:
    return cupy.ElementwiseKernel(*_cuda.ELEMENTWISE[kind], f"{kind}_values")


def _elementwise(kind: str, a: Array, b: Array, less: Array) -> Array:
    """The kernel matrix between the rows of `a` and `b`, minus the row `less`, by our CUDA code."""
    if kind == "rbf":
        product = a @ b.T
        return _elementwise_kernel(kind)(product, less, product)
    left, right = cupy.ascontiguousarray(a), cupy.ascontiguousarray(b.T)
    values = cupy.empty((a.shape[0], b.shape[0]), a.dtype)
    return _elementwise_kernel(kind)(left, right, *right.shape, less, values)


@cache
def _passes_self_test(ops: CuPyAdapter, kind: str, dtype: str, width: int) -> bool:
    """Whether our CUDA code runs on this card and agrees with NumPy. It warns if not.

    The test is run once, on a small random problem. It tries the fused product for points of this
    `width` or, if `width` is 0, the elementwise code.
    """
    rng = np.random.default_rng(0)
    size = width or 3
    shapes = (131, size), (70, size), (70, 5), (131,), (70,)
    a, b, weights, *less = (rng.random(shape).astype(dtype) / size for shape in shapes)
    expected = HOST.kernel_values(kind, a, b, less[1])
    A, B, W, first, second = (ops.from_host(x, dtype) for x in (a, b, weights, *less))
    try:
        if width:
            expected = (expected - less[0][:, None]) @ weights
            found = ops.kernel_product(kind, A, B, W, (first, second))
        else:
            found = _elementwise(kind, A, B, second)
        error = np.abs(ops.to_host(found) - expected).max() / np.abs(expected).max()
        if error < 100 * np.finfo(dtype).eps:
            return True
        cause = f"is wrong by {error:.1e}"
    except (cupy.cuda.compiler.CompileException, RuntimeError) as failure:
        cause = f"does not run ({str(failure).strip()[:200]})"
    warnings.warn(
        f"On {ops.describe()}, our CUDA code for the {kind} kernel {cause}, so CuPy's own slower"
        " operations take its place. Please report this.",
        stacklevel=2,
    )
    return False


def _upload(x: Host, dtype: str) -> Array:
    """Copy `x` to the current device, as a C-ordered array of this `dtype`.

    A large upload first waits for the one before the last. So at most three are in pinned host
    memory, however far behind the device is.
    """
    x = x.astype(dtype, order="C", copy=False)
    if x.nbytes < _SMALL_UPLOAD:
        return cupy.asarray(x)
    pending = vars(_uploads).setdefault("events", deque())
    if len(pending) == 2:
        pending.popleft().synchronize()
    array = cupy.asarray(x)
    pending.append(cupy.cuda.Event(block=True, disable_timing=True))
    pending[-1].record()
    return array


def _largest_allocation(free: int, total: int) -> int:
    """Estimate the free bytes under another allocator, by trying ever smaller allocations.

    Such an allocator, for example RMM's pool, may hold most of the card and not say what is free.
    Only sizes above the driver's `free` bytes are tried, so the pool cannot grow to serve them.
    """
    size = total
    while (size := size * 7 // 8) > free:
        with suppress(MemoryError):
            cupy.cuda.alloc(size)
            return size
    return int(free)


def owning(x: Array) -> Adapter:
    """The adapter for the card that holds the CuPy array `x`."""
    return CuPyAdapter(xp, x.device.id)


def _device_count() -> int:
    """The number of CUDA devices. Raises `Unavailable` if there is no driver or no device."""
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise Unavailable(
                "the NVIDIA driver is missing, or older than CuPy's CUDA version. Install a current"
                " driver, or the CuPy build (cuda12x or cuda13x) that nvidia-smi's version allows."
            ) from error
        raise Unavailable(
            f"no CUDA device is visible ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from error


def connect(device: int | str | None) -> Adapter:
    """The adapter for a card's number, or for the current card if `device` is None or "gpu".

    Raises `Unavailable` if CuPy cannot run there.
    """
    if int(cupy.__version__.split(".")[0]) < 14:
        raise Unavailable(f"the CuPy package is version {cupy.__version__}, not 14: {_INSTALL}.")
    count = _device_count()
    if device == "cpu":
        raise Unavailable('CuPy has no device "cpu". Use backend="numpy".')
    number = cupy.cuda.Device().id if device in (None, "gpu") else int(str(device))
    if number >= count:
        raise Unavailable(f"there is no CUDA device {number}: choose one of 0 to {count - 1}.")
    return _tested_adapter(number)


@cache
def _tested_adapter(number: int) -> Adapter:
    """The adapter for card `number`, once a tiny product and factorisation have run on it.

    That test waits for the device, so its success is cached.
    """
    adapter = CuPyAdapter(xp, number)
    try:
        with adapter.context():  # the bare wheel loads, but has no cuBLAS, cuSOLVER or compiler
            adapter.cholesky(adapter.finish_gram(adapter.add_gram(None, cupy.eye(2))))
    except (ImportError, OSError, RuntimeError) as error:
        message = f"CuPy cannot run its CUDA libraries ({error}). To add them: {_INSTALL}."
        raise Unavailable(message) from error
    except cupy.cuda.compiler.CompileException as error:
        raise Unavailable(
            f"CuPy cannot compile for {adapter.describe()} ({str(error).strip()[:200]}). CUDA 13"
            " needs compute capability 7.5 or later: for an older card, install cupy-cuda12x."
        ) from error
    return adapter
