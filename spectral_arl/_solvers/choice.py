"""Which solver runs, and whether there is memory for it."""

import numpy as np

from .._features.kernels import Kernel, Linear
from .._features.partitions import is_distributed
from .._input.dataset import Dataset
from .._input.rows import SparseRows
from .._workspace import Workspace
from . import exact
from .settings import Exact, Nystrom, RandomFeatures, Solver

_EXACT_ROWS = 10_000  # the most rows that solver="auto" solves exactly
_EIGH_ROWS = 4_000  # the same, at ridge=0
_FEWEST_LANDMARKS = 250  # below which solver="auto" would rather refuse than guess
_MATRICES = 7  # m x m arrays in float64, at the peak of a solve from moments
_EIGH_MATRICES = 5  # more, for an eigendecomposition


def is_primal(kernel: Kernel, solver: Solver, data: Dataset) -> bool:
    """Whether the covariance of X's own columns is the way to solve this problem."""
    direct = isinstance(solver, Exact) and solver.method != "cg"
    narrow = data.rows.width <= len(data) or is_distributed(data)
    return isinstance(kernel, Linear) and direct and narrow


def choose_solver(kernel: Kernel, ridge: float | None, data: Dataset, work: Workspace) -> Solver:
    """What solver="auto" stands for. Only a shortage of memory makes it depend on the machine."""
    if isinstance(kernel, Linear):
        return Exact()
    landmarks = Nystrom().landmarks
    most, method = (_EIGH_ROWS, "eigh") if ridge == 0 else (_EXACT_ROWS, "cholesky")
    if isinstance(data.rows, SparseRows):  # an exact encoder would store all of it, dense
        most = landmarks
    need = exact.memory_needed(method, data, data.label_width, True, work.in_float64())
    if len(data) <= most and need <= work.memory and not is_distributed(data):
        return Exact()
    affordable = min(int((work.memory / 160) ** 0.5), work.memory // (64 * data.rows.width))
    return Nystrom(min(landmarks, max(_FEWEST_LANDMARKS, affordable)))


def feature_count(solver: Solver, rows: int, columns: int) -> int:
    """How many features `solver` has, at most, where it works from moments."""
    if isinstance(solver, Nystrom):
        given = solver.landmarks
        return min(given, rows) if isinstance(given, int) else len(np.atleast_1d(given))
    return solver.n_features if isinstance(solver, RandomFeatures) else columns


def admit(
    kernel: Kernel, solver: Solver, ridge: float | None, data: Dataset, folds: int, work: Workspace
) -> None:
    """Refuse a job that cannot run, before it allocates."""
    if isinstance(solver, Exact) and not is_primal(kernel, solver, data):
        if is_distributed(data):
            raise ValueError(
                f"solver={solver!r} needs all of X in one place, but X is a Dask array."
                " Use sa.Nystrom() or sa.RandomFeatures(), or pass X.compute()."
            )
        stored = not isinstance(kernel, Linear)
        exact.admit(solver, 1.0 if ridge is None else ridge, data, data.label_width, stored, work)
    else:
        count = feature_count(solver, len(data), data.rows.width)
        admit_moments(solver, count, data.rows.width, data.label_width, ridge == 0, folds, work)


def admit_moments(
    solver: Solver, count: int, columns: int, labels: int, eigh: bool, folds: int, work: Workspace
) -> None:
    matrices = _MATRICES + 2 * (folds - 1) + _EIGH_MATRICES * eigh
    need = 8 * (matrices * (count + labels) ** 2 + 4 * count * columns)
    what, fix = {
        Exact: ("columns", "Use solver=sa.Nystrom()."),
        Nystrom: ("landmarks", "Use sa.Nystrom with fewer landmarks."),
        RandomFeatures: ("random features", "Use sa.RandomFeatures with fewer features."),
    }[type(solver)]
    work.require(need, f"A fit with {count:,} {what} and {labels:,} label columns", fix)
