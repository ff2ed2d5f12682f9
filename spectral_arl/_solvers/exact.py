"""The regression on the exact kernel: choose a method, run it, and check its answer."""

from dataclasses import replace

import numpy as np

from spectral_arl_backends import Host

from .._features.bases import Columns, Sections, Space
from .._features.kernels import Linear
from .._features.projection import Projection
from .._features.survey import sample_rows
from .._input.dataset import Dataset
from .._workspace import Workspace, row_blocks
from . import cg, cholesky, eigh
from .regression import Regression
from .settings import Exact, needs_eigh
from .tiles import KernelMatrix, tile_size

_CG_STEPS = 1000  # when there is nothing to fall back on
_CG_USUAL_STEPS = 30  # a Cholesky factorisation must cost more than this for CG to be tried
_CG_MOST_ROWS = 100_000  # beyond which recomputing the kernel takes hours, and must be asked for
_RECOMPUTE = 1e-10  # the error of a method's own K V, above which the product is formed outright
_UNSOLVED = 1e-2


def memory_needed(method: str, data: Dataset, labels: int, stored: bool, work: Workspace) -> float:
    """Bytes for `method`. `stored` says whether the encoder keeps the rows."""
    n, d, tile = len(data), data.rows.width, min(len(data), tile_size(work, data.rows.width))
    matrices = {
        "cholesky": n * (n + tile) / 2,
        "eigh": (7 if work.ops.on_gpu else 5) * n**2,
        "cg": 0,
    }[method]
    vectors = 12 * (labels + 1) + 4 * d * stored
    return work.itemsize * (matrices + 4 * tile * (tile + d)) + 8 * n * vectors


def choose_method(
    solver: Exact, ridge: float, data: Dataset, labels: int, stored: bool, work: Workspace
) -> tuple[str, int]:
    """The method, and for CG the steps after which Cholesky takes over (0 if it cannot)."""
    if not ridge and solver.method in ("cholesky", "cg"):
        raise needs_eigh(solver.method)
    if solver.method != "auto" or not ridge:
        return solver.method if ridge else "eigh", 0
    if memory_needed("cholesky", data, labels, stored, work) > work.memory:
        return "cg" if len(data) <= _CG_MOST_ROWS else "cholesky", 0
    # A pass is bound by memory: it costs what 60 operations an entry would, or 4 for each column.
    steps = len(data) // (3 * max(60, 4 * labels))
    return ("cg", steps) if steps >= _CG_USUAL_STEPS else ("cholesky", 0)


def admit(
    solver: Exact, ridge: float, data: Dataset, labels: int, stored: bool, work: Workspace
) -> tuple[str, int, float]:
    """`choose_method`'s answer and the bytes that it needs, unless they are too many."""
    method, patience = choose_method(solver, ridge, data, labels, stored, work)
    need = memory_needed(method, data, labels, stored, work)
    also = ', or sa.Exact(method="cg"), which recomputes the kernel' if method != "cg" else ""
    job = f"The exact solver ({method}) on {len(data):,} rows"
    work.require(need, job, f"Use solver=sa.Nystrom(){also if ridge else ''}.")
    return method, patience, need


def regress(
    data: Dataset, T: Host, space: Space, solver: Exact, ridge: float, work: Workspace
) -> tuple[Projection, Regression, Exact]:
    """The regression of the centred, whitened labels T, and the solver that ran."""
    n, stored = len(data), not isinstance(space.kernel, Linear)
    method, patience, need = admit(solver, ridge, data, T.shape[1], stored, work)
    K = KernelMatrix(data, space, work)
    d, shift = K.root[:, None], n * ridge
    T = d * T
    if method == "cg":
        try:
            V, KV = cg.solve(K, T, shift, solver.tol, patience or _CG_STEPS, work.memory - need)
        except cg.NotConverged:
            if not patience:
                raise
            method = "cholesky"
        K.release()
    if method != "cg":
        V, KV = (eigh if method == "eigh" else cholesky).solve(K, T, shift)

    projection = _projection(data, space, d * V, work)
    error = _error(projection, K, KV)
    if work.dtype == "float64" and not np.trace(error) <= _RECOMPUTE**2 * _spread(KV, d):
        KV = work.ops.to_host(K.multiply(work.ops.from_host(V)))
        error = _error(projection, K, KV)
    mean = d.T @ KV / n
    F = KV - d @ mean
    if ridge and work.dtype == "float64" and method == "cholesky":
        _check_solved(T - F - shift * V, T, K, shift)
    regression = Regression(projection.weights, F.T @ T / n, F.T @ F / n, error)
    return replace(projection, offset=-mean[0]), regression, replace(solver, method=method)


def _projection(data: Dataset, space: Space, weights: Host, work: Workspace) -> Projection:
    rows, offset = data.rows, np.zeros(weights.shape[1])
    if not isinstance(space.kernel, Linear):
        present = data.present()
        basis = Sections(space, rows.host(present))
        return Projection(basis, weights[present], offset, rows.layout, work.dtype)
    spans = row_blocks(len(rows), work.block_rows(rows.width))
    primal = sum((rows.host(span) - space.shift).T @ weights[span] for span in spans)
    weights = space.scale[:, None] ** 2 * primal
    return Projection(Columns(space.shift), weights, offset, rows.layout, work.dtype)


def _error(projection: Projection, K: KernelMatrix, KV: Host) -> Host:
    """The covariance of the difference between KV and what the encoder gives, on a few rows."""
    ops, sample = K.work.ops, sample_rows(K.data)
    exact = replace(projection).place(ops, "float64", "float64")  # a copy, whose cache is dropped
    spans = row_blocks(len(sample), K.work.block_rows(projection.footprint))
    parts = [ops.to_host(exact(K.data.rows.block(sample[s], ops, "float64"))) for s in spans]
    difference = K.root[sample, None] * np.concatenate(parts) - KV[sample]
    return np.asarray(difference.T @ difference / len(sample))


def _spread(KV: Host, d: Host) -> float:
    return float(np.sum((KV - d @ (d.T @ KV) / len(d)) ** 2) / len(d))


def _check_solved(residual: Host, T: Host, K: KernelMatrix, shift: float) -> None:
    if not np.linalg.norm(residual) <= _UNSOLVED * np.linalg.norm(T):
        raise cholesky.indefinite(K, shift)
