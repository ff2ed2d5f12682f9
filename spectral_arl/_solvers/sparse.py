"""The linear regression on sparse rows of many columns, by products with those rows alone."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InsufficientMemoryError
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.sparse import CentredSparse
from .._data.split import FOLDS
from .._mapping.kernels import LINEAR, ScaledKernel
from .._mapping.maps import Affine, CentredColumns, Map
from .._moments.columns import ColumnStatistics, column_statistics, scale_kernel
from .._moments.scales import warn_of_extremes
from .base import RidgeRegression, Solver, label_bytes
from .conjugate_gradients import Operator
from .iterative import FeatureMatrix, IterativeRegression, iterative_bytes
from .plan import DIRECT, Attempt, Plan, Task

_FEW_LABELS = 64  # columns, above which one factorisation is quicker than iterating for each


class SparseColumns(FeatureMatrix):
    """The columns of a sparse X that vary, centred and scaled. SciPy multiplies them."""

    steps = 3000
    tolerance = 1e-10
    fold_tolerance = 1e-4
    max_error = 1e-8

    def __init__(self, scaled: ScaledKernel, columns: ColumnStatistics, data: Dataset) -> None:
        self._scaled = scaled
        self._used = np.flatnonzero(columns.variance * scaled.scale)
        shift, scale = scaled.shift[self._used], scaled.scale[self._used]
        self._rows = CentredSparse.of(
            data.rows.sparse_block(slice(None))[:, self._used], shift, scale
        )
        self.width = len(self._used)
        self._variance = columns.variance[self._used, None] * scale[:, None] ** 2

    def times(self, U: Host) -> Host:
        return self._rows.times(U)

    def adjoint(self, R: Host) -> Host:
        return self._rows.adjoint(R)

    def preconditioner(self, ridge: float) -> Operator:
        """Divide each column by its variance plus the ridge, unless X is wider than it is tall.

        With more columns than rows, scaling them would lead out of the rows' span.
        """
        rows, columns = self._rows.matrix.shape
        if columns > rows:
            return lambda R: R
        inverse = 1 / (self._variance + ridge)
        return lambda R: inverse * R

    def solution_error(self, U: Host, residual: Host, cross: Host, ridge: float) -> float:
        """The norm of the residual over that of `cross`, with each column in its own units.

        A large column would otherwise hide the others' residuals.
        """
        scale = (self._variance + ridge) ** -0.5
        return float(np.linalg.norm(scale * residual) / (np.linalg.norm(scale * cross) or 1))

    def as_map(self, U: Host) -> Map:
        weights = np.zeros((len(self._scaled.shift), U.shape[1]))
        weights[self._used] = self._scaled.scale[self._used, None] * U
        return CentredColumns(self._scaled.shift).then(Affine.linear(weights))


@dataclass(frozen=True, kw_only=True)
class SparseSolver(Solver):
    """Solves the linear regression on sparse rows by conjugate gradients, on the host.

    The `direct` solver takes over if they fail, or if there is no ridge. Unless they were `asked`
    for, it also runs where it would be quicker.
    """

    direct: Solver
    asked: bool = False

    def adapted(self, data: Dataset, work: Workspace) -> Self:
        columns = column_statistics(data, work, with_sample=False)
        warn_of_extremes(data.rows, columns.variance, *columns.usual)
        scaled = scale_kernel(LINEAR, columns, data.rows, self.standardize)
        return replace(self, scaled=scaled, columns=columns)

    def _is_direct(self, task: Task) -> bool:
        """Whether to skip conjugate gradients: with no ridge, or many labels and enough memory."""
        if task.ridge == 0:
            return True
        if task.data.label_width > _FEW_LABELS and not self.asked:
            with suppress(InsufficientMemoryError):
                self.direct.check_memory(task)
                return True
        return False

    def check_memory(self, task: Task) -> None:
        if self._is_direct(task):
            return self.direct.check_memory(task)
        data = task.data
        folds = FOLDS if task.validate else 0
        entries, columns = data.rows.entry_count, data.rows.width
        need = 48 * entries + 160 * columns + iterative_bytes(data, columns, folds)
        need += label_bytes(data.label_width, columns, folds)
        job = f"A fit on {entries:,} sparse entries and {data.label_width:,} label columns"
        return task.work.check_memory(need, job, "Use fewer rows or classes, or allow more memory.")

    def plan(self, task: Task) -> Plan:
        if self._is_direct(task):
            return (DIRECT,)
        return task.cg_attempt("float64", expected=self.asked), DIRECT

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> RidgeRegression:
        assert self.columns
        data, work = task.data, task.work
        if attempt is not DIRECT:
            rule = float(self.columns.variance @ self.scaled.scale**2) / len(data.present())
            matrix = SparseColumns(self.scaled, self.columns, data)
            on_host = replace(task, work=replace(work.on_host(), progress=work.progress))
            return IterativeRegression(matrix, on_host, FOLDS if task.validate else 0, rule)
        direct = replace(self.direct, standardize=self.standardize, seed=self.seed)
        task = replace(task, dtype="float64")
        try:
            direct.check_memory(task)
        except InsufficientMemoryError as error:
            raise InsufficientMemoryError(
                "Conjugate gradients did not converge on the sparse rows. Raise the ridge, or pass"
                f" standardize=True. A direct solve cannot take over: {error}"
            ) from None
        return direct.adapted(data, work).regression(task)
