"""NumPy, with SciPy's BLAS and LAPACK.

NumPy and SciPy each bring a BLAS with its own threads, which spin after a call and slow the other
one down. So every large product goes through SciPy's. That BLAS is column-major: a C-ordered
matrix is passed as its transpose, which costs no copy.

The exception is a pass over many blocks. There each of our threads takes whole blocks, on NumPy's
BLAS, which a job holds to one thread. Exponentials and page faults then use every core too.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import array_api_compat.numpy as xp
import numpy as np
import scipy.linalg
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from ._host import threads_for_numpy
from ._standard import Adapter, Host, R, T, Unavailable, fill_rows, host_svd

_SINGLE_THREADED = 2**16  # multiplications, below which BLAS wakes no thread
_WIDEST_SYRK = 12_000  # the threaded AVX-512 syrk of OpenBLAS 0.3.30 crashes by 20,000 columns
_THIN = 6  # columns, up to which a product for each beats one gemm, which repacks the large matrix
_FEW_ROWS = 64  # up to which a left operand is cheap to copy into the order that gemm does best on
_CACHED = 2**22  # bytes of a matrix that stay in the cache from one such product to the next
_MIRROR_TILE = 256  # a transposed copy of this size stays in the cache
_UNPACKED = 10**6  # multiplications, up to which OpenBLAS with AVX-512 reads a matrix where it lies
_NARROW = 24  # columns, up to which that beats repacking the matrix
_thread = threading.local()


class NumPyAdapter(Adapter):
    """The adapter for NumPy on the host, which calls BLAS and LAPACK in place where it can."""

    @property
    def has_float64(self) -> bool:
        return True

    def side_by_side(self, work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
        """Yield the results of `work` on the `items` in order, from one thread for each core.

        With too few items at once to fill the cores, BLAS shares out each product instead.
        """
        threads = threads_for_numpy()
        if not 1 < threads <= most:
            yield from map(work, items)
            return
        running: deque[Future[R]] = deque()
        with ThreadPoolExecutor(threads, initializer=_start_worker) as pool:
            for item in items:
                running.append(pool.submit(work, item))
                if len(running) == 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    def storage(self, size: int, dtype: str) -> Callable[[Host], Host]:
        """Return a function that moves blocks into one array of `size` numbers.

        One allocation gets huge pages, and goes back to the system whole when it is freed.
        """
        room = np.empty(size, dtype)
        used = 0
        lock = threading.Lock()

        def move(block: Host) -> Host:
            nonlocal used
            with lock:
                start = used
                used += block.size
            place = room[start : start + block.size].reshape(block.shape)
            place[...] = block
            return place

        return move

    def dtype_name(self, x: Host) -> str:
        return str(x.dtype.name)

    def astype(self, x: Host, dtype: str) -> Host:
        return x.astype(dtype, copy=False)

    def from_host(self, x: Host, dtype: str = "float64") -> Host:
        return np.ascontiguousarray(x, dtype=dtype)

    def to_host(self, x: Host) -> Host:
        return np.asarray(x)

    def take_rows(self, x: Host, rows: slice | Host) -> Host:
        return x[rows]

    def stack_rows(self, blocks: Iterable[Host], shape: tuple[int, int], dtype: str) -> Host:
        return np.asarray(fill_rows(np.empty(shape, dtype), blocks))

    def all_finite(self, x: Host) -> bool:
        return bool(np.isfinite(x).all())

    def matmul(self, a: Host, b: Host) -> Host:
        if a.size * b.shape[1] < _SINGLE_THREADED:
            return np.asarray(a @ b)
        if hasattr(_thread, "is_worker"):
            return _in_strips(a, b) if len(a) >= b.shape[1] else _in_strips(b.T, a.T).T
        if b.shape[1] <= _THIN and min(a.shape) >= 256:
            return _thin_product(a, b)
        if len(a) <= _THIN and min(b.shape) >= 256:
            return _thin_product(b.T, a.T).T
        a = np.ascontiguousarray(a) if len(a) <= _FEW_ROWS else a
        return _gemm(1.0, a, b, 0.0, np.empty((len(a), b.shape[1]), a.dtype))

    def exp_product(self, a: Host, b: Host) -> Host:
        product = self.matmul(a, b.T)
        np.exp(product, out=product)
        return product

    def subtract_product(self, c: Host, a: Host, b: Host) -> Host:
        return _gemm(-1.0, a, b.T, 1.0, c)

    def less_product(self, c: Host, a: Host, b: Host) -> Host:
        return self.subtract_product(c, a, b) if a.size else c

    def subtract_square(self, c: Host, a: Host) -> Host:
        operand, transposed = _column_major(a)
        syrk = get_blas_funcs("syrk", (c,))
        return np.asarray(syrk(-1.0, operand, 1.0, c.T, trans=transposed, overwrite_c=True).T)

    def sparse_product(self, positions: Host, values: Host, width: int, b: Host) -> Host:
        from scipy.sparse import csc_array

        starts = np.arange(len(b) + 1) * positions.shape[1]
        entries = values.astype(b.dtype).ravel(), positions.ravel(), starts
        return np.asarray(csc_array(entries, (width, len(b))) @ b)

    def weighted_rows(self, table: Host, index: Host, weights: Host) -> Host:
        if index.size * table.shape[1] < _SINGLE_THREADED:  # a sparse matrix is slow to set up
            return np.asarray(super().weighted_rows(table, index, weights))
        from scipy.sparse import csr_array

        starts = np.arange(len(index) + 1, dtype=index.dtype) * index.shape[1]
        entries = weights.ravel(), index.ravel(), starts
        return np.asarray(csr_array(entries, (len(index), len(table))) @ table)

    def l1_distances(self, a: Host, b: Host) -> Host:
        from scipy.spatial.distance import cdist  # slow to import

        return np.asarray(cdist(a, b, "cityblock"), dtype=a.dtype)

    def add_gram(self, total: Any, block: Host) -> Any:
        """Add block' block to `total`, a C-ordered matrix whose lower triangle holds the sum."""
        if block.shape[1] > _WIDEST_SYRK:
            return super().add_gram(total, block)
        if total is None:
            total = np.zeros((block.shape[1],) * 2)
        syrk = get_blas_funcs("syrk", (block,))
        operand, transposed = _column_major(block.T)
        if block.dtype == np.float64:
            return syrk(1.0, operand, 1.0, total.T, trans=transposed, overwrite_c=True).T
        product = np.zeros(total.shape, block.dtype, order="F")
        product = syrk(1.0, operand, 0.0, product, trans=transposed, overwrite_c=True).T
        for i in range(0, len(total), _MIRROR_TILE):
            lower = np.s_[i : i + _MIRROR_TILE, : i + _MIRROR_TILE]
            total[lower] += product[lower]
        return total

    def finish_gram(self, total: Any) -> Host:
        if isinstance(total, list):
            return np.asarray(super().finish_gram(total))
        for i in range(0, len(total), _MIRROR_TILE):
            band = slice(i, i + _MIRROR_TILE)
            total[:i, band] = total[band, :i].T
            total[band, band] = np.tril(total[band, band]) + np.tril(total[band, band], -1).T
        return np.asarray(total)

    def triangular_gram(self, factor: Host) -> Host:
        """Compute L'L by LAPACK's lauum, which takes a third of the work of syrk."""
        if len(factor) > _WIDEST_SYRK:
            return np.asarray(super().triangular_gram(factor))
        return self.finish_gram(get_lapack_funcs("lauum", (factor,))(factor.T, lower=False)[0].T)

    def add_diagonal(self, a: Host, values: Host | float) -> Host:
        a[np.diag_indices(len(a))] += values
        return a

    def _cholesky(self, a: Host, consume: bool = False) -> Host:
        if len(a) > _WIDEST_SYRK:  # potrf calls syrk
            k = len(a) // 2
            factor = np.zeros_like(a)
            factor[:k, :k] = first = self._cholesky(a[:k, :k])
            factor[k:, :k] = below = self.solve_triangular(first, a[k:, :k].T).T
            factor[k:, k:] = self._cholesky(self.subtract_product(a[k:, k:].copy(), below, below))
            return factor
        upper, info = get_lapack_funcs("potrf", (a,))(a.T, lower=False, overwrite_a=consume)
        if info:
            raise np.linalg.LinAlgError
        return np.asarray(upper.T)

    def solve_triangular(
        self, factor: Host, b: Host, *, transpose: bool = False, consume: bool = False
    ) -> Host:
        operand, flipped = _column_major(factor)
        trsm = get_blas_funcs("trsm", (factor,))
        return np.asarray(
            trsm(
                1.0,
                operand,
                b,
                lower=not flipped,
                trans_a=flipped != transpose,
                overwrite_b=consume,
            )
        )

    def eigh(self, a: Host) -> tuple[Host, Host]:
        values, vectors = scipy.linalg.eigh(a.T, driver="evd", check_finite=False)
        return values, vectors

    def svd(self, a: Host, count: int) -> tuple[Host, Host, Host]:
        return host_svd(a, count)


def _start_worker() -> None:
    """Mark this thread as a worker, for `matmul`, and silence NumPy's warnings in it."""
    _thread.is_worker = True
    np.seterr(all="ignore")


def _in_strips(a: Host, b: Host) -> Host:
    """Multiply a b on one thread: for a narrow b, in strips of a too small to be repacked."""
    height = _UNPACKED // b.size
    height -= height % (16 if height >= 16 else 4)
    if b.shape[1] > _NARROW or not height:
        return np.asarray(a @ b)
    b = np.ascontiguousarray(b)
    whole = len(a) - len(a) % height
    strips = a[:whole].reshape(-1, height, a.shape[1]) @ b
    return np.concatenate([strips.reshape(whole, b.shape[1]), a[whole:] @ b])


def _column_major(a: Host) -> tuple[Host, bool]:
    """Return `a` or its transpose as a column-major array, and whether it is the transpose."""
    return (a, False) if a.flags.f_contiguous else (np.ascontiguousarray(a).T, True)


def _thin_product(a: Host, b: Host) -> Host:
    """Multiply a b for a few columns of b, by matrix-vector products on slices of a."""
    operand, flipped = _column_major(a)
    gemv = get_blas_funcs("gemv", (a,))
    columns = np.ascontiguousarray(b.T, a.dtype)
    result = np.zeros((len(columns), len(a)), a.dtype)
    count = operand.shape[1]
    slices = math.ceil(operand.nbytes / _CACHED)
    step = math.ceil(count / slices)
    for start in range(0, count, step):
        span = slice(start, start + step)
        for total, column in zip(result, columns, strict=True):
            if flipped:
                total[span] = gemv(1.0, operand[:, span], column, trans=True)
            else:
                total += gemv(1.0, operand[:, span], column[span])
    return result.T


def _gemm(alpha: float, a: Host, b: Host, beta: float, c: Host) -> Host:
    """Overwrite `c` with alpha a b + beta c, which BLAS computes as its transpose."""
    left, flip_left = _column_major(b.T)
    right, flip_right = _column_major(a.T)
    gemm = get_blas_funcs("gemm", (c,))
    return np.asarray(gemm(alpha, left, right, beta, c.T, flip_left, flip_right, True).T)


HOST = NumPyAdapter(xp, "cpu")


def owning(x: Host) -> Adapter:
    """Return the adapter of a NumPy array, which is always that of the host."""
    return HOST


def connect(device: int | str | None) -> Adapter:
    """Return the host's adapter, or refuse any other `device`."""
    if device not in (None, "cpu"):
        raise Unavailable(f'NumPy has no device {device!r}. For a GPU, use backend="cupy".')
    return HOST
