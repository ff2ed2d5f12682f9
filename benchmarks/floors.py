"""Bare BLAS and LAPACK routines of each library: what no implementation of a solver can beat."""

from types import SimpleNamespace

import numpy as np


def routines(backend: str, gpu: bool) -> SimpleNamespace:
    """The routines, with `put`, which moves an array to the device, and `wait` to synchronise."""
    return {"numpy": _numpy, "cupy": _cupy, "jax": _jax, "torch": _torch}[backend](gpu)


def _numpy(gpu: bool) -> SimpleNamespace:
    from scipy.linalg import eigh, get_blas_funcs, get_lapack_funcs

    return SimpleNamespace(
        put=np.asarray,
        wait=lambda x: x,
        product=lambda a, b: get_blas_funcs("gemm", (a,))(1.0, a.T, b.T, trans_a=True),
        cholesky=lambda a: get_lapack_funcs("potrf", (a,))(a.T, overwrite_a=True, clean=False),
        eigh=lambda a: eigh(a.T, driver="evd", check_finite=False),
        syrk=lambda a: get_blas_funcs("syrk", (a,))(1.0, a.T),
        trsm=lambda factor, a: get_blas_funcs("trsm", (a,))(1.0, factor.T, a.T, overwrite_b=True),
    )


def _cupy(gpu: bool) -> SimpleNamespace:
    import cupy
    from cupy import cublas
    from cupyx.scipy.linalg import solve_triangular

    return SimpleNamespace(
        put=cupy.asarray,
        wait=lambda x: cupy.cuda.Device().synchronize(),
        product=lambda a, b: a @ b.T,
        eye=cupy.eye,
        cholesky=cupy.linalg.cholesky,
        eigh=cupy.linalg.eigh,
        syrk=lambda a: cublas.syrk("T", a, out=cupy.zeros((a.shape[1],) * 2, a.dtype)),
        trsm=lambda factor, a: solve_triangular(factor.T, a.T, overwrite_b=True),
    )


def _jax(gpu: bool) -> SimpleNamespace:
    import jax
    from jax.lax import linalg

    jax.config.update("jax_enable_x64", True)  # this process runs one case
    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices("gpu" if gpu else "cpu")[0]

    def syrk(a):
        return linalg.symmetric_product(a.T, jax.numpy.zeros((a.shape[1],) * 2, a.dtype))

    return SimpleNamespace(
        put=lambda x: jax.device_put(x, device),
        wait=jax.block_until_ready,
        product=jax.jit(lambda a, b: a @ b.T),
        eye=lambda n: jax.numpy.eye(n, device=device),
        cholesky=jax.jit(lambda a: linalg.cholesky(a, symmetrize_input=False)),
        eigh=jax.jit(lambda a: linalg.eigh(a, symmetrize_input=False)),
        syrk=jax.jit(syrk),
        trsm=jax.jit(lambda factor, a: linalg.triangular_solve(factor, a, lower=True)),
    )


def _torch(gpu: bool) -> SimpleNamespace:
    import torch

    return SimpleNamespace(
        put=lambda x: torch.from_numpy(x).to("cuda" if gpu else "cpu"),
        wait=lambda x: gpu and torch.cuda.synchronize(),
        product=lambda a, b: a @ b.T,
        eye=lambda n: torch.eye(n, dtype=torch.float64, device="cuda"),
        cholesky=torch.linalg.cholesky,
        eigh=torch.linalg.eigh,
        syrk=lambda a: a.T @ a,  # PyTorch has no syrk
        trsm=lambda factor, a: torch.linalg.solve_triangular(factor, a, upper=False, left=False),
    )
