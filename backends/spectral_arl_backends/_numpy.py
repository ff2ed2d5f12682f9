"""NumPy, with SciPy's BLAS and LAPACK.

NumPy and SciPy each bring a BLAS with its own threads, which spin after a call and slow the other
one down. So every large product goes through SciPy's. That BLAS is column-major: a C-ordered
matrix is passed as its transpose, which costs no copy.
"""

from typing import Any

import array_api_compat.numpy as xp
import numpy as np
import scipy.linalg
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from ._standard import Adapter, Host, Unavailable

_SINGLE_THREADED = 2**16  # multiplications, below which BLAS wakes no thread
_WIDEST_SYRK = 12_000  # the threaded AVX-512 syrk of OpenBLAS 0.3.30 crashes by 20,000 columns
_MIRROR_TILE = 256  # a transposed copy of this size stays in the cache


class NumPyAdapter(Adapter):
    @property
    def has_float64(self) -> bool:
        return True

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

    def all_finite(self, x: Host) -> bool:
        return bool(np.isfinite(x).all())

    def matmul(self, a: Host, b: Host) -> Host:
        if a.size * b.shape[1] < _SINGLE_THREADED:
            return np.asarray(a @ b)
        return _gemm(1.0, a, b, 0.0, np.empty((len(a), b.shape[1]), a.dtype))

    def exp_product(self, a: Host, b: Host) -> Host:
        product = self.matmul(a, b.T)
        np.exp(product, out=product)
        return product

    def subtract_product(self, c: Host, a: Host, b: Host) -> Host:
        return _gemm(-1.0, a, b.T, 1.0, c)

    def subtract_square(self, c: Host, a: Host) -> Host:
        operand, transposed = _column_major(a)
        syrk = get_blas_funcs("syrk", (c,))
        return np.asarray(syrk(-1.0, operand, 1.0, c.T, trans=transposed, overwrite_c=True).T)

    def l1_distances(self, a: Host, b: Host) -> Host:
        from scipy.spatial.distance import cdist  # slow to import

        return np.asarray(cdist(a, b, "cityblock"), dtype=a.dtype)

    def side_by_side(
        self, blocks: list[Host], origins: list[Host], scales: Host | None, dtype: str
    ) -> Host:
        edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
        joined = np.empty((len(blocks[0]), edges[-1] + 1), dtype)
        for block, origin, start, stop in zip(blocks, origins, edges, edges[1:], strict=False):
            np.subtract(block, origin, out=joined[:, start:stop])
        joined[:, -1] = 1
        if scales is not None:
            joined *= scales
        return joined

    def add_gram(self, total: Any, block: Host) -> Any:
        """`total` is a C-ordered matrix whose lower triangle holds the sum."""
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

    def add_diagonal(self, a: Host, values: Host | float) -> Host:
        a[np.diag_indices(len(a))] += values
        return a

    def _cholesky(self, a: Host) -> Host:
        if len(a) > _WIDEST_SYRK:  # potrf calls syrk
            k, factor = len(a) // 2, np.zeros_like(a)
            factor[:k, :k] = first = self._cholesky(a[:k, :k])
            factor[k:, :k] = below = self.solve_triangular(first, a[k:, :k].T).T
            factor[k:, k:] = self._cholesky(self.subtract_product(a[k:, k:].copy(), below, below))
            return factor
        upper, info = get_lapack_funcs("potrf", (a,))(a.T, lower=False)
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


def _column_major(a: Host) -> tuple[Host, bool]:
    """A column-major array, and whether it is the transpose of `a`."""
    return (a, False) if a.flags.f_contiguous else (np.ascontiguousarray(a).T, True)


def _gemm(alpha: float, a: Host, b: Host, beta: float, c: Host) -> Host:
    """alpha a b + beta c, in place of `c`, computed as its transpose."""
    (left, flip_left), (right, flip_right) = _column_major(b.T), _column_major(a.T)
    gemm = get_blas_funcs("gemm", (c,))
    return np.asarray(gemm(alpha, left, right, beta, c.T, flip_left, flip_right, True).T)


HOST = NumPyAdapter(xp, "cpu")


def owning(x: Host) -> Adapter:
    return HOST


def connect(device: int | str | None) -> Adapter:
    if device not in (None, "cpu"):
        raise Unavailable(f'NumPy has no device {device!r}. For a GPU, use backend="cupy".')
    return HOST
