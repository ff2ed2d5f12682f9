"""The kernel between the rows and Nystrom's landmarks, in blocks, for conjugate gradients."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spectral_arl_backends import Array

from .._errors import LostPrecision
from .._maps import Affine, Map
from .._moments.blocks import Features, rough_mean
from .._moments.covariances import covariances, output_covariances
from .._precision import EPS
from .._projection import RowReader
from .._workspace import row_blocks
from .base import Solution, accept_mixed, relative_error, rounding_error
from .iterative import FeatureMatrix, Operator, rescored
from .landmarks import Landmarks
from .plan import Attempt, Task

ROWS_FOR_A_LANDMARK = 6  # in the subsample whose covariance is the preconditioner
_JITTER = EPS["float32"] / 8
_CACHED = 2**22  # bytes of a block that is still in the cache for its second product


class KernelBlocks(FeatureMatrix):
    """A = (K_nm - a rough mean) L^-T, for the landmarks' Cholesky factor L.

    Only the blocks of K_nm are in the attempt's type. L is applied to the other operand, in
    float64, and nothing squares the condition number in float32. As many blocks as fit in `memory`
    bytes are kept, and the others are recomputed in each pass.
    """

    steps = 100

    def __init__(
        self, landmarks: Landmarks, task: Task, attempt: Attempt, seed: int, memory: float
    ) -> None:
        self._features, self._factor = landmarks.features, landmarks.factor
        self._task, self._data, self._work = task, task.data, task.work
        self._dtype, self.mixed = attempt.dtype, attempt.mixed
        data, work, ops, dtype = task.data, task.work, task.work.ops, attempt.dtype
        row_bytes = self._features.width * np.dtype(dtype).itemsize
        self.tolerance, self.fold_tolerance = (1e-4, 3e-3) if self.mixed else (1e-10, 1e-8)
        self.max_error, self._jitter = attempt.max_error if self.mixed else 1e-8, 0.0
        if self.mixed:
            self._add_jitter(landmarks)
        self._covariance = self._subsample_covariance(seed)
        self._reader = RowReader.of(
            self._features, data.rows, ops, dtype, max(dtype, data.rows.precision)
        )
        length = work.block_rows(self._reader.footprint, dtype)
        sample = self._reader.read(data.rows, data.sample(work)[:length])
        self._centre = rough_mean(ops.to_host(sample))
        self._origin = ops.from_host(self._centre, dtype)
        if ops.name == "numpy":
            length = min(length, max(256, _CACHED // row_bytes))
        self._spans = list(row_blocks(len(data), length))
        self._room = int(memory // (self._spans[0].stop * row_bytes))
        self._kept: list[Array] = []

    def _add_jitter(self, landmarks: Landmarks) -> None:
        """Where landmarks are nearly redundant, a fit would use the blocks' rounding as features.

        Jitter of the size of that rounding, on their kernel matrix, makes doing so too costly.
        """
        ops, share = self._work.ops, _JITTER * self._features.width**0.5
        if share * landmarks.amplification > 1:
            self._jitter = share * float(
                ops.to_host(ops.xp.linalg.diagonal(landmarks.matrix)).mean()
            )
            self._factor = ops.cholesky(
                ops.add_diagonal(landmarks.matrix, self._jitter), consume=True
            )

    def _subsample_covariance(self, seed: int) -> Array:
        data, work = self._data, replace(self._work, progress=False)
        rows = np.sort(data.draw(ROWS_FOR_A_LANDMARK * self._features.width, seed + 1))
        whitened = Features(self._features, self._factor, self._dtype)
        return covariances(data.select(rows), work, whitened).total().xx

    def _blocks(self) -> Iterator[tuple[slice, Array]]:
        for j, span in enumerate(self._spans):
            if j < len(self._kept):
                yield span, self._kept[j]
                continue
            block = self._reader.read(self._data.rows, span)
            block -= self._origin
            if j < self._room:
                self._kept.append(block)
            yield span, block

    def _narrow(self, x: Array) -> Array:
        return self._work.ops.astype(x, self._dtype)

    def _unwhitened(self, U: Array) -> Array:
        return self._work.ops.solve_triangular(self._factor, U, transpose=True)

    def _whitened_sum(self, parts: Iterator[Array]) -> Array:
        ops = self._work.ops
        total: Array = sum(ops.astype(part, "float64") for part in parts)
        return ops.solve_triangular(self._factor, total.T)

    def times(self, U: Array) -> Array:
        ops, W = self._work.ops, self._narrow(self._unwhitened(U))
        parts = (ops.matmul(block, W) for _, block in self._blocks())
        return ops.stack_rows(parts, (len(self._data), W.shape[1]), "float64")

    def adjoint(self, R: Array) -> Array:
        ops, R = self._work.ops, self._narrow(R)
        return self._whitened_sum(
            ops.matmul(ops.take_rows(R, at).T, block) for at, block in self._blocks()
        )

    def normal(self, U: Array, weights: Array) -> Array:
        ops, W, weights = self._work.ops, self._narrow(self._unwhitened(U)), self._narrow(weights)
        return self._whitened_sum(
            ops.matmul((ops.matmul(block, W) * ops.take_rows(weights, at)).T, block)
            for at, block in self._blocks()
        )

    def preconditioner(self, ridge: float) -> Operator:
        ops = self._work.ops
        for shift in ridge * 10.0 ** np.arange(4):  # rounding may leave negative eigenvalues
            matrix = ops.add_diagonal(self._covariance * 1.0, float(shift))
            if (factor := ops.cholesky(matrix, consume=True)) is not None:
                return lambda R: ops.solve_triangular(
                    factor, ops.solve_triangular(factor, R), transpose=True
                )
        raise LostPrecision("the ridge is lost in the rounding of the preconditioner")

    def as_map(self, U: Array) -> Map:
        W = self._work.ops.to_host(self._narrow(self._unwhitened(U))).astype("float64")
        return self._features.then(Affine(W, -self._centre @ W))

    def solution_error(self, U: Array, residual: Array, cross: Array, ridge: float) -> float:
        """What one more step would change in the fitted values, without the jitter."""
        ops = self._work.ops
        excess = ridge * self._jitter * ops.solve_triangular(self._factor, self._unwhitened(U))
        step = self.preconditioner(ridge)(residual + excess)
        change, size = (
            ops.to_host(ops.matmul(a.T, ops.matmul(self._covariance, a))) for a in (step, U)
        )
        return relative_error(size, change, self._features.width)

    def checked(self, solution: Solution) -> Solution:
        data, work = self._data, self._work
        if not self.mixed:
            return solution
        fitted = solution.projection.map
        if data.rows.precision == "float64" and not self._task.avoids_float64:
            # One pass in float64 makes the scores, and the absence of leakage, exact.
            solution = rescored(solution, output_covariances(fitted, data, work)[0])
        measured = replace(solution.regression, error=rounding_error(fitted, data, work))
        regression, dtype = accept_mixed(measured, self._features.width, self.max_error)
        dtype = max(dtype, self._task.precision)
        return replace(
            solution, regression=regression, projection=replace(solution.projection, dtype=dtype)
        )
