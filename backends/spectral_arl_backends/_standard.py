"""The adapter interface, implemented with the array API standard alone."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias, TypeVar

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from ._host import ONE_THREAD_POOL, free_host_memory

Array: TypeAlias = Any
"""An array of any library."""
Host: TypeAlias = NDArray[Any]
"""A NumPy array."""

T = TypeVar("T")
R = TypeVar("R")

_log = logging.getLogger(__name__)
_TIMED_SIZE = 2048  # the rows of a product that takes any card far longer than a launch does
_RESOLVED_SQUARE = 1e-9  # over this share of the largest eigenvalue, a vector keeps 7 digits
_LARGEST_CUDA_EIGH = 23_000  # the rows above which cuSOLVER is reported to fail


class Unavailable(Exception):
    """A library or device cannot be used. The message names the cause and the fix."""


@dataclass(frozen=True)
class Adapter:
    """One array library on one device.

    Every method here is correct for any library that follows the standard. Subclasses override
    what their library does faster, or reports differently. Types are named by strings such as
    ``"float32"``. An argument that a method *consumes* may be overwritten: use the result only.
    """

    xp: Any
    device: Any

    @property
    def name(self) -> str:
        """The name of the array library, such as "numpy"."""
        return str(self.xp.__name__).removeprefix("array_api_compat.").partition(".")[0]

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def fixed_shapes(self) -> bool:
        """Whether each new array shape costs a compilation."""
        return False

    @property
    def for_matrices(self) -> "Adapter":
        """The adapter for one-off algebra, such as that on the covariance of the features."""
        return self

    @property
    def has_float64(self) -> bool:
        info = self.xp.__array_namespace_info__()
        return "float64" in info.dtypes(device=self.device, kind="real floating")

    @property
    def compute_capability(self) -> str:
        """The compute capability of an NVIDIA card, such as "8.9", or "" for any other device."""
        return ""

    @property
    def float64_slowdown(self) -> int:
        """The time of a product in float64 over that in float32, as a power of 2.

        On a GPU it is measured once, as it runs from 1 to 64, and a card's name does not give it.
        """
        return _measured_slowdown(self) if self.on_gpu else 2

    @property
    def largest_eigh(self) -> float:
        """The most rows of a matrix that `eigh` may be given."""
        return _LARGEST_CUDA_EIGH if self.compute_capability else math.inf

    def describe(self) -> str:
        """Describe the device in words."""
        return str(self.device)

    def context(self) -> AbstractContextManager[Any]:
        """Select the device and full precision. All other methods expect to run inside it."""
        # Callers check results for NaN and infinity, because most libraries give no warning.
        return np.errstate(all="ignore")

    @contextmanager
    def job(self) -> Iterator[None]:
        """Enter `context`, for work that mixes large products with small algebra on the host."""
        with self.context(), np.errstate(all="ignore"), ONE_THREAD_POOL:
            yield

    def free_memory(self) -> int:
        """Return the bytes that are free on the device."""
        return free_host_memory()

    def side_by_side(self, work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
        """Yield the results of `work` on the `items`, in order. Up to `most` may run at once."""
        return map(work, items)

    def storage(self, size: int, dtype: str) -> Callable[[Array], Array]:
        """Return a function that moves blocks, of `size` numbers in all, to lasting storage."""
        return lambda block: block

    # Types and transfers

    def dtype_name(self, x: Array) -> str:
        return str(x.dtype).rpartition(".")[2]

    def default_float(self) -> str:
        """Name the type of a result whose input was not floating-point. Ask outside `context`."""
        return "float64" if self.has_float64 else "float32"

    def astype(self, x: Array, dtype: str) -> Array:
        return self.xp.astype(x, getattr(self.xp, dtype), copy=False)

    def from_host(self, x: Host, dtype: str = "float64") -> Array:
        """Put `x` on the device. The result may share memory with `x`: never write to it."""
        return self.xp.asarray(np.ascontiguousarray(x, dtype=dtype), device=self.device)

    def untraced(self) -> AbstractContextManager[Any]:
        """Return a context whose new arrays may outlive the caller's tracing or autograd."""
        return nullcontext()

    def to_host(self, x: Array) -> Host:
        """Return `x` as a NumPy array, which waits for the device."""
        host = self.xp.__array_namespace_info__().default_device()
        return np.from_dlpack(array_api_compat.to_device(x, host))

    def all_to_host(self, arrays: Sequence[Array]) -> list[Host]:
        """Bring several arrays of one type to the host, and wait for a GPU only once."""
        if not self.on_gpu:
            return [self.to_host(x) for x in arrays]
        joined = self.to_host(self.xp.concat([self.xp.reshape(x, (-1,)) for x in arrays]))
        parts = np.split(joined, np.cumsum([math.prod(x.shape) for x in arrays[:-1]], dtype=int))
        return [part.reshape(x.shape) for part, x in zip(parts, arrays, strict=True)]

    def detach(self, x: Array) -> Array:
        """Return `x` without its autograd history."""
        return x

    def least_of_rows(self, x: Array) -> Array:
        """Return the position of the first least entry in each row."""
        return self.xp.argmin(x, axis=1)

    def is_traced(self, x: Array) -> bool:
        """Say whether `x` only stands for an array, while a function is compiled or mapped."""
        return False

    def take_rows(self, x: Array, rows: slice | Host) -> Array:
        """Return the rows of `x` in a slice, or at positions that are given on the host."""
        if isinstance(rows, slice):
            return x[rows, ...]
        return self.xp.take(x, self.from_host(rows, "int64"), axis=0)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        return self.xp.reshape(x, shape)

    def stack_rows(self, blocks: Iterable[Array], shape: tuple[int, int], dtype: str) -> Array:
        """Put the `blocks` one under another, as an array of this `shape` and `dtype`."""
        parts = [self.astype(block, dtype) for block in blocks]
        return parts[0] if len(parts) == 1 else self.xp.concat(parts, axis=0)

    def all_finite(self, x: Array) -> bool:
        """Return False if `x` is known to hold NaN or infinity. A traced array is not known to."""
        return bool(self.xp.all(self.xp.isfinite(x)))

    def differentiable(self, f: Callable[[Array, str], Array], x: Array, dtype: str) -> Array:
        """Call ``f(x, dtype)`` inside `context`, in a form that the library can differentiate."""
        with self.context():
            return f(x, dtype)

    # Products

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def column_sums(self, x: Array) -> Array:
        """Sum each column of a matrix, which may be tall and narrow."""
        return self.xp.sum(x, axis=0)

    def exp_product(self, a: Array, b: Array) -> Array:
        """Compute the exponential of each entry of a b'."""
        return self.xp.exp(a @ b.T)

    def kernel_values(self, kind: str, a: Array, b: Array, less: Array | None = None) -> Array:
        """Return a new array with a kernel's values between the rows of `a` and those of `b`.

        They are exp(a b') for the `kind` "rbf", and exp(-distances) for "laplacian". If `less` is
        given, it is subtracted from each row.
        """
        values = self.exp_product(a, b) if kind == "rbf" else self.xp.exp(-self.l1_distances(a, b))
        if less is not None:
            values -= less
        return values

    def fuses(self, kind: str, dtype: str, width: int, entries: float) -> bool:
        """Say whether `kernel_product` serves so many `entries`, between points of this `width`."""
        return False

    def kernel_product(
        self, kind: str, a: Array, b: Array, weights: Array, less: tuple[Array, Array]
    ) -> Array:
        """Multiply a centred kernel matrix by `weights` in float64, without storing the matrix.

        The matrix is `kernel_values` - less[0][:, None] - less[1]. Only an adapter that `fuses` has
        this method.
        """
        raise NotImplementedError

    def release(self) -> None:
        """Hand the memory that the library has cached back to the device."""

    def subtract_product(self, c: Array, a: Array, b: Array) -> Array:
        """Compute c - a b'. Consumes `c`."""
        c -= a @ b.T
        return c

    def less_product(self, c: Array, a: Array, b: Array) -> Array:
        """Compute c - a b', in a form that the library can differentiate, trace and map."""
        return c - a @ b.T

    def subtract_square(self, c: Array, a: Array) -> Array:
        """Compute c - a a', of which only `cholesky` may read the result. Consumes `c`."""
        return self.subtract_product(c, a, a)

    def sparse_product(self, positions: Host, values: Host, width: int, b: Array) -> Array:
        """Compute A'b, where each row of A has `width` entries, and is zero but for its `values`.

        `positions` has the column of each value. A is built on the device, where a product takes
        less time than a scatter would, and adds up in a fixed order.
        """
        xp = self.xp
        dtype = self.dtype_name(b)
        columns = self.from_host(np.arange(width), "int32")
        where, what = self.from_host(positions, "int32"), self.from_host(values, dtype)
        A: Array = 0.0
        for j in range(positions.shape[1]):
            A = A + self.astype(xp.equal(where[:, j : j + 1], columns), dtype) * what[:, j : j + 1]
        return self.matmul(A.T, b)

    def weighted_rows(self, table: Array, index: Array, weights: Array) -> Array:
        """For each row i of `index`, sum weights[i, j] table[index[i, j]] over j."""
        xp = self.xp
        rows = xp.take(table, xp.reshape(index, (-1,)), axis=0)
        rows = xp.reshape(rows, (-1, index.shape[1], table.shape[1]))
        return xp.sum(rows * weights[:, :, None], axis=1)

    def l1_distances(self, a: Array, b: Array) -> Array:
        """Compute the city-block distance between each row of `a` and each row of `b`."""
        total = self.xp.abs(a[:, :1] - b[:, :1].T)
        for j in range(1, a.shape[1]):
            total += self.xp.abs(a[:, j : j + 1] - b[:, j : j + 1].T)
        return total

    def centred(self, block: Array, origin: Array, scales: Array | None, dtype: str) -> Array:
        """Return block - origin as a new array of `dtype`, with its rows times any `scales`."""
        result = self.astype(block - origin, dtype)
        if scales is not None:
            result *= scales
        return result

    def add_gram(self, total: Any, block: Array) -> Any:
        """Add block' block to `total`, in float64. Consumes `total`, which starts as None.

        Only `finish_gram` can read `total`. Without a symmetric rank-k update, multiplying the
        column panels on and below the diagonal saves most of the same work.
        """
        panels = [block[:, columns] for columns in panel_columns(block.shape[1])]
        products = [
            self.astype(self.matmul(left.T, right), "float64")
            for i, left in enumerate(panels)
            for right in panels[: i + 1]
        ]
        if total is not None:
            for i, earlier in enumerate(total):
                products[i] += earlier
        return products

    def finish_gram(self, total: Any) -> Array:
        """Return the full symmetric matrix that `add_gram` has added up. Consumes `total`."""

        def tile(i: int, j: int) -> Array:
            return total[i * (i + 1) // 2 + j] if j <= i else tile(j, i).T

        panels = range(int((2 * len(total)) ** 0.5))
        strips = [self.xp.concat([tile(i, j) for j in panels], axis=1) for i in panels]
        return self.xp.concat(strips, axis=0)

    def triangular_gram(self, factor: Array) -> Array:
        """Return L'L as a new array, for a lower triangular `factor` L."""
        return self.astype(self.finish_gram(self.add_gram(None, factor)), self.dtype_name(factor))

    def add_diagonal(self, a: Array, values: Array | float) -> Array:
        """Compute a + diag(values). Consumes `a`."""
        a += self.xp.eye(a.shape[0], dtype=a.dtype, device=self.device) * values
        return a

    # Factorisations

    def cholesky(self, a: Array, *, consume: bool = False) -> Array | None:
        """Return the lower Cholesky factor of `a`, or None if it is not positive definite.

        Both triangles of the symmetric `a` must be filled.
        """
        factor = self.start_cholesky(a, consume=consume)
        pivots = self.to_host(self.xp.linalg.diagonal(factor))
        return factor if np.all(np.isfinite(pivots) & (pivots > 0)) else None

    def start_cholesky(self, a: Array, *, consume: bool = False) -> Array:
        """Factor `a` with no wait for the device. A failure leaves NaN, or 0, on the diagonal."""
        try:
            return self._cholesky(a, consume)
        except np.linalg.LinAlgError:
            return a * math.nan

    def _cholesky(self, a: Array, consume: bool) -> Array:
        return self.xp.linalg.cholesky(a)

    def solve_triangular(
        self, factor: Array, b: Array, *, transpose: bool = False, consume: bool = False
    ) -> Array:
        """Compute L^-1 b, or L^-T b, for a lower `factor` L and a matrix `b` of the same type."""
        return self.xp.linalg.solve(factor.T if transpose else factor, b)

    def eigh(self, a: Array) -> tuple[Array, Array]:
        """Return the ascending eigenvalues and the column eigenvectors of a full symmetric `a`."""
        values, vectors = self.xp.linalg.eigh(a)
        return values, vectors

    def svd(self, a: Array, count: int) -> tuple[Array, Array, Array]:
        """Return U, s and V of a = U diag(s) V', for the `count` largest singular values.

        cuSOLVER's SVD is slow, and is reported to fail on large matrices, so this takes U from the
        eigenvectors of a a'. That squares the values' range, so the host takes over if it is wide.
        """
        if a.shape[0] > a.shape[1]:
            V, values, U = self.svd(a.T, count)
            return U, values, V
        squares, U = self.eigh(self.finish_gram(self.add_gram(None, a.T)))
        squares = self.to_host(squares)
        if not squares[-count] > _RESOLVED_SQUARE * squares[-1]:
            _log.info("An SVD gave way to the host's: its values span too wide a range.")
            U, values, V = map(self.from_host, host_svd(self.to_host(a), count))
            return U, values, V
        U = self.xp.flip(U, axis=1)[:, :count]
        V, triangle = self.xp.linalg.qr(self.matmul(a.T, U))
        values = self.to_host(self.xp.linalg.diagonal(triangle))
        return U, self.from_host(np.abs(values)), V * self.from_host(np.where(values < 0, -1, 1))


@cache
def _measured_slowdown(ops: Adapter) -> int:
    """Time one product in float64 and in float32, and round the ratio to a power of 2."""

    def seconds(dtype: str) -> float:
        column = ops.from_host(np.linspace(0, 1, _TIMED_SIZE)[:, None], dtype)
        a = column * column.T
        times = []
        for _ in range(4):  # the first may compile, and another job may hold up any one
            start = time.perf_counter()
            ops.to_host(ops.matmul(a, a)[:1, :1])
            times.append(time.perf_counter() - start)
        return min(times)

    with ops.context():
        return int(2 ** max(0, round(math.log2(seconds("float64") / seconds("float32")))))


def host_svd(a: Host, count: int) -> tuple[Host, Host, Host]:
    """Return U, s and V of a = U diag(s) V' by SciPy, for the `count` largest singular values."""
    from scipy.linalg import svd

    U, values, Vt = svd(a, full_matrices=False, check_finite=False)
    return U[:, :count], values[:count], Vt[:count].T


def panel_columns(width: int) -> list[slice]:
    """Split `width` columns into ranges that are wide enough for products at full speed."""
    count = 8 if width >= 4000 else max(1, min(4, width // 250))
    return [slice(a, b) for a, b in pairwise(width * i // count for i in range(count + 1))]


def fill_rows(out: Array, blocks: Iterable[Array]) -> Array:
    """Write the `blocks` into `out`, one under another, holding only one of them at a time."""
    start = 0
    for block in blocks:
        out[start : start + block.shape[0]] = block
        start += block.shape[0]
    return out
