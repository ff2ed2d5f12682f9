"""The exact kernel regression by eigendecomposition, which allows a ridge of 0."""

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision
from .._features.survey import not_psd
from .._precision import KERNEL_RANK, NOT_PSD
from .tiles import KernelMatrix


def solve(K: KernelMatrix, T: Host, shift: float) -> tuple[Host, Host]:
    """V = (H K H + shift I)^+ T and K V, where H projects out the unit vector e along `K.root`."""
    ops, xp, dtype = K.work.ops, K.work.ops.xp, K.work.dtype
    if dtype == "float32" and not shift:
        raise LostPrecision("ridge=0 needs the rank of the kernel matrix")
    e = K.root[:, None] / np.linalg.norm(K.root)
    matrix = K.dense()
    trace = float(ops.to_host(xp.linalg.diagonal(matrix)).sum())
    Ke = ops.to_host(ops.matmul(matrix, ops.from_host(e, dtype)))
    a = Ke - e * (e.T @ Ke) / 2  # H K H = K - a e' - e a'
    pair = (ops.from_host(np.hstack(columns), dtype) for columns in ([a, e], [e, a]))
    values, vectors = ops.eigh(ops.subtract_product(matrix, *pair))
    values = ops.to_host(values).astype("float64")[:, None]
    if values[0] < -NOT_PSD[dtype] * trace:
        raise not_psd(f"its eigenvalues on X run from {values[0, 0]:.3g} to {values[-1, 0]:.3g}")
    # The most negative eigenvalue shows how much rounding the matrix really holds.
    resolved = values + shift > max(KERNEL_RANK * trace, -4 * values[0, 0])
    inverse = np.where(resolved, 1 / np.where(resolved, values + shift, 1), 0)
    parts = inverse * ops.to_host(ops.matmul(vectors.T, ops.from_host(T, dtype)))
    both = ops.matmul(vectors, ops.from_host(np.hstack([parts, values * parts]), dtype))
    V, fitted = np.hsplit(ops.to_host(both).astype("float64"), 2)
    V = V - e @ (e.T @ V)
    return V, fitted + e @ (Ke.T @ V)
