"""The kernel between the rows and Nystrom's landmarks, in blocks, for conjugate gradients."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._errors import LostPrecision
from .._maps import Affine, Arrays, Map
from .._moments.blocks import Features, rough_mean
from .._moments.covariances import covariances, output_covariances
from .._moments.sums import moved
from .._precision import EPS
from .._projection import RowReader
from .._workspace import row_blocks
from .base import Solution, accept_mixed, relative_error, rounding_error
from .iterative import FeatureMatrix, Operator, rescored
from .kept_blocks import KeptBlocks
from .landmarks import Landmarks
from .plan import Attempt, Task
from .threads import affordable_threads

ROWS_FOR_A_LANDMARK = 6  # in the subsample whose covariance is the preconditioner
_FEW_ROWS, _MANY_LANDMARKS = 40, 2500
_LANDMARKS_SHIFT = 4  # times the ridge, as the landmarks misjudge the weakest directions
_CACHED = 2**22  # bytes of a block that is still in the cache for its second product


def preconditions_by_landmarks(rows: int, landmarks: int) -> bool:
    """Whether the covariance of a subsample would cost more than the passes that it saves."""
    return rows < _FEW_ROWS * landmarks and landmarks >= _MANY_LANDMARKS


def _transposed_product(ops: Adapter, block: Array, R: Array) -> Array:
    return ops.matmul(R.T, block)


class KernelBlocks(FeatureMatrix):
    """A = (K_nm - a rough mean) L^-T, for the landmarks' Cholesky factor L.

    Only the blocks of K_nm are in the attempt's type. L is applied to the other operand, in
    float64, and nothing squares the condition number in float32. As many blocks as fit in `memory`
    bytes are kept, and the others are recomputed in each pass. Where the device fuses the kernel
    with its products, there are no blocks.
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
        self.fold_tolerance *= 1 if task.validate else 4  # which is ample to calibrate on
        self.max_error, self._jitter = attempt.max_error if self.mixed else 1e-8, 0.0
        if self.mixed:
            self._factor, self._jitter = landmarks.for_float32(ops)
        self.width, self._inverse = self._features.width, (0.0, None)
        self._by_landmarks = preconditions_by_landmarks(len(data), self.width)
        self._covariance = (
            self._landmarks_covariance() if self._by_landmarks else self._subsample_covariance(seed)
        )
        self._input_dtype, self._kind = max(dtype, data.rows.precision), self._features.kernel._kind
        self._arrays: Arrays = {}
        if self._kind and not data.rows.mostly_zero:
            self._arrays = self._features.place(ops, dtype, self._input_dtype).arrays
        else:
            self._reader = RowReader.of(self._features, data.rows, ops, dtype, self._input_dtype)
        footprint = self._features.footprint if self._arrays else self._reader.footprint
        length = work.block_rows(footprint, dtype)
        self._centre = rough_mean(ops.to_host(self._block(data.sample(work)[:length], None)))
        self._origin = ops.from_host(self._centre, dtype)
        width = self._arrays["landmarks"].shape[1] if self._arrays else 0
        self._is_fused = bool(width) and ops.fuses(self._kind, dtype, width, len(data) * self.width)
        if self._is_fused:
            length = max(length, work.memory // (256 * (width + data.label_width)))
        elif ops.name == "numpy":
            length = min(length, max(256, _CACHED // row_bytes))
        self._spans = list(row_blocks(len(data), length))
        room = min(len(data), max(0, int(memory // row_bytes))) * self.width
        self._kept = KeptBlocks(ops, 0 if self._is_fused else room, dtype)
        block_bytes = 8 * self._spans[0].stop * footprint
        self._threads = affordable_threads(
            self._features.kernel, len(self._spans), block_bytes, work
        )

    def _landmarks_covariance(self) -> Array:
        """As in Falkon (Rudi et al., 2017): the landmarks' own features are the rows of L."""
        ops, L = self._work.ops, self._factor
        # It only sets the pace, so float32 will do where the ridge stands above its rounding.
        size = float(ops.to_host(L[0, 0])) ** 2
        L = self._narrow(L) if (self._task.ridge or 0) > 4 * EPS["float32"] * size else L
        mean = ops.column_sums(L)[:, None] / self.width
        covariance = ops.triangular_gram(L)
        covariance /= self.width
        return ops.subtract_product(covariance, mean, mean)

    def _subsample_covariance(self, seed: int) -> Array:
        data, work = self._data, replace(self._work, progress=False)
        rows = np.sort(data.draw(ROWS_FOR_A_LANDMARK * self._features.width, seed + 1))
        whitened = Features(self._features, self._factor, self._dtype)
        return moved(covariances(data.select(rows), work, whitened).total().xx, work.ops)

    def _left(self, rows: slice | Host) -> Array:
        ops = self._work.ops
        block = self._data.rows.block(rows, ops, self._input_dtype)
        return self._features.left(ops, self._arrays, block, self._dtype)

    def _block(self, rows: slice | Host, less: Array | None) -> Array:
        if self._arrays:
            return self._work.ops.kernel_values(
                self._kind, self._left(rows), self._arrays["landmarks"], less
            )
        block = self._reader.read(self._data.rows, rows)
        return block if less is None else block - less

    def _each_block(self, work: Callable[[slice, Operator, Operator], Array]) -> Iterator[Array]:
        """`work` on each span of rows, with the functions W -> B W and R -> R'B of its block B."""
        ops, is_long = self._work.ops, len(self._kept) < len(self._spans)

        def on_span(span: slice) -> Array:
            if self._is_fused:
                return work(span, *self._fused(self._left(span)))
            block = self._kept.get(span.start, partial(self._block, span, self._origin))
            return work(span, partial(ops.matmul, block), partial(_transposed_product, ops, block))

        spans = self._work.track(self._spans, "kernel") if is_long else self._spans
        return ops.side_by_side(on_span, spans, self._threads)

    def _fused(self, left: Array) -> tuple[Operator, Operator]:
        ops, right = self._work.ops, self._arrays["landmarks"]
        product, less = partial(ops.kernel_product, self._kind), (0 * left[:, 0], self._origin)
        return lambda W: product(
            left, right, W, less
        ), lambda R: product(right, left, R, less[::-1]).T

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
        parts = self._each_block(lambda at, times, adjoint: times(W))
        return ops.stack_rows(parts, (len(self._data), W.shape[1]), "float64")

    def adjoint(self, R: Array) -> Array:
        ops, R = self._work.ops, self._narrow(R)
        return self._whitened_sum(
            self._each_block(lambda at, times, adjoint: adjoint(ops.take_rows(R, at)))
        )

    def normal(self, U: Array, weights: Array) -> Array:
        ops, W, weights = self._work.ops, self._narrow(self._unwhitened(U)), self._narrow(weights)
        return self._whitened_sum(
            self._each_block(
                lambda at, times, adjoint: adjoint(times(W) * ops.take_rows(weights, at))
            )
        )

    def preconditioner(self, ridge: float) -> Operator:
        ops = self._work.ops
        if self._inverse[0] != ridge:
            self._inverse = 0.0, None  # which frees the last factor
            self._inverse = (
                ridge,
                self._shifted_factor(ridge * _LANDMARKS_SHIFT**self._by_landmarks),
            )
        L, dtype = self._inverse[1], ops.dtype_name(self._covariance)

        def apply(R: Array) -> Array:
            half = ops.solve_triangular(L, ops.astype(R, dtype))
            return ops.astype(ops.solve_triangular(L, half, transpose=True), "float64")

        return apply

    def _shifted_factor(self, least: float) -> Array:
        ops = self._work.ops
        for shift in least * 10.0 ** np.arange(4):  # rounding may leave negative eigenvalues
            matrix = ops.add_diagonal(self._covariance * 1.0, float(shift))
            if (factor := ops.cholesky(matrix, consume=True)) is not None:
                return factor
        raise LostPrecision("the ridge is lost in the rounding of the preconditioner")

    def as_map(self, U: Array) -> Map:
        W = self._work.ops.to_host(self._narrow(self._unwhitened(U))).astype("float64")
        return self._features.then(Affine(W, -self._centre @ W))

    def solution_error(self, U: Array, residual: Array, cross: Array, ridge: float) -> float:
        """What one more step would change in the fitted values, without the jitter."""
        ops = self._work.ops
        excess = ridge * self._jitter * ops.solve_triangular(self._factor, self._unwhitened(U))
        step = self.preconditioner(ridge)(residual + excess)
        both = (ops.astype(a, ops.dtype_name(self._covariance)) for a in (step, U))
        squares = [ops.matmul(a.T, ops.matmul(self._covariance, a)) for a in both]
        change, size = (square.astype("float64") for square in ops.all_to_host(squares))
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
