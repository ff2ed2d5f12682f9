"""The kernel between the rows and Nystrom's landmarks, in blocks, for conjugate gradients."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import LostPrecision
from .._core.precision import EPS
from .._core.workspace import row_blocks
from .._mapping.maps import Affine, Arrays, Map
from .._mapping.projection import RowReader
from .._moments.blocks import Features, rough_mean
from .._moments.covariances import covariances, output_covariances
from .._moments.sums import moved
from .base import Solution, accept_mixed, relative_error, rounding_error
from .conjugate_gradients import Operator
from .iterative import FeatureMatrix, rescored
from .kept_blocks import KeptBlocks
from .landmarks import Landmarks
from .plan import Attempt, Task
from .threads import affordable_threads

ROWS_FOR_A_LANDMARK = 6  # in the subsample whose covariance is the preconditioner
# With fewer rows for each landmark, and at least so many landmarks, that subsample is too costly.
_FEW_ROWS = 40
_MANY_LANDMARKS = 2500
_LANDMARKS_SHIFT = 4  # times the ridge, as the landmarks misjudge the weakest directions
_CACHED = 2**22  # bytes of a block that is still in the cache for its second product


def preconditions_by_landmarks(rows: int, landmarks: int) -> bool:
    """Whether the covariance of a subsample would cost more than the passes that it saves."""
    return rows < _FEW_ROWS * landmarks and landmarks >= _MANY_LANDMARKS


def _transposed_product(ops: Adapter, block: Array, R: Array) -> Array:
    """The product R' block."""
    return ops.matmul(R.T, block)


class KernelBlocks(FeatureMatrix):
    """Nystrom's features A = (K_nm - a rough mean) L^-T, which are never formed as a whole.

    K_nm is the kernel between the rows and the landmarks, and L is the Cholesky factor of the
    landmarks' own kernel matrix.

    Only the blocks of K_nm are in the attempt's type. L is applied to the other operand, in
    float64, and nothing squares the condition number in float32. As many blocks as fit in `memory`
    bytes are kept, and the others are recomputed in each pass. Where the device fuses the kernel
    with its products, there are no blocks.
    """

    steps = 100

    def __init__(
        self, landmarks: Landmarks, task: Task, attempt: Attempt, seed: int, memory: float
    ) -> None:
        self._task, self._data, self._work = task, task.data, task.work
        self._features = landmarks.features
        self._dtype = attempt.dtype
        self.mixed = attempt.mixed
        self.width = self._features.width
        if self.mixed:
            self.tolerance, self.fold_tolerance = 1e-4, 3e-3
            self.max_error = attempt.max_error
            self._factor, self._jitter = landmarks.for_float32(task.work.ops)
        else:
            self.tolerance, self.fold_tolerance = 1e-10, 1e-8
            self.max_error = 1e-8
            self._factor, self._jitter = landmarks.factor, 0.0
        if not task.validate:
            self.fold_tolerance *= 4  # which is ample to calibrate on

        self._by_landmarks = preconditions_by_landmarks(len(task.data), self.width)
        if self._by_landmarks:
            self._covariance = self._landmarks_covariance()
        else:
            self._covariance = self._subsample_covariance(seed)
        # The Cholesky factor of the preconditioner, and the ridge that it was made for.
        self._preconditioner_factor: Array = None
        self._preconditioner_ridge = 0.0

        footprint = self._place_features()
        length = task.work.block_rows(footprint, self._dtype)
        sample = task.data.sample(task.work)[:length]
        self._centre = rough_mean(task.work.ops.to_host(self._block(sample, None)))
        self._origin = task.work.ops.from_host(self._centre, self._dtype)
        self._plan_passes(length, footprint, memory)

    def _place_features(self) -> int:
        """Put the landmarks on the device, and return how many numbers a row takes on the way.

        Dense rows go straight to the adapter, with `_arrays`, if it knows this kind of kernel.
        Any others go through `_reader`.
        """
        rows, ops = self._data.rows, self._work.ops
        self._input_dtype = max(self._dtype, rows.precision)
        self._kind = self._features.kernel._kind
        self._arrays: Arrays = {}
        if self._kind and not rows.mostly_zero:
            self._arrays = self._features.place(ops, self._dtype, self._input_dtype).arrays
            return self._features.footprint
        self._reader = RowReader.of(self._features, rows, ops, self._dtype, self._input_dtype)
        return self._reader.footprint

    def _plan_passes(self, length: int, footprint: int, memory: float) -> None:
        """Cut the rows into spans, and decide how many blocks to keep and threads to run.

        `length` is the usual number of rows in a block, and `memory` the bytes for kept blocks.
        """
        data, work, ops, dtype = self._data, self._work, self._work.ops, self._dtype
        row_bytes = self.width * np.dtype(dtype).itemsize
        columns = self._arrays["landmarks"].shape[1] if self._arrays else 0
        entries = len(data) * self.width
        self._is_fused = columns > 0 and ops.fuses(self._kind, dtype, columns, entries)
        if self._is_fused:
            length = max(length, work.memory // (256 * (columns + data.label_width)))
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
        """Estimate the features' covariance from the landmarks alone.

        As in Falkon (Rudi et al., 2017), the landmarks' own features are the rows of L.
        """
        ops, L = self._work.ops, self._factor
        # It only sets the pace, so float32 will do where the ridge stands above its rounding.
        size = float(ops.to_host(L[0, 0])) ** 2
        if (self._task.ridge or 0) > 4 * EPS["float32"] * size:
            L = self._as_block_dtype(L)
        mean = ops.column_sums(L)[:, None] / self.width
        covariance = ops.triangular_gram(L)
        covariance /= self.width
        return ops.subtract_product(covariance, mean, mean)

    def _subsample_covariance(self, seed: int) -> Array:
        """Estimate the features' covariance from a few random rows for each landmark."""
        data = self._data
        work = replace(self._work, progress=False)
        rows = np.sort(data.draw(ROWS_FOR_A_LANDMARK * self._features.width, seed + 1))
        whitened = Features(self._features, self._factor, self._dtype)
        return moved(covariances(data.select(rows), work, whitened).total().xx, work.ops)

    def _left(self, rows: slice | Host) -> Array:
        """Some `rows` on the device, prepared as the left operand of the kernel."""
        ops = self._work.ops
        block = self._data.rows.block(rows, ops, self._input_dtype)
        return self._features.left(ops, self._arrays, block, self._dtype)

    def _block(self, rows: slice | Host, less: Array | None) -> Array:
        """The block of K_nm for some `rows`, minus the row vector `less` if there is one."""
        if self._arrays:
            return self._work.ops.kernel_values(
                self._kind, self._left(rows), self._arrays["landmarks"], less
            )
        block = self._reader.read(self._data.rows, rows)
        return block if less is None else block - less

    def _each_block(self, job: Callable[[slice, Operator, Operator], Array]) -> Iterator[Array]:
        """Call `job` on each span of rows, and yield its results in order.

        It also gets the two products with the span's centred block B: W -> B W and R -> R'B.
        """
        ops = self._work.ops
        recomputes = len(self._kept) < len(self._spans)

        def on_span(span: slice) -> Array:
            if self._is_fused:
                return job(span, *self._fused(self._left(span)))
            block = self._kept.get(span.start, partial(self._block, span, self._origin))
            return job(span, partial(ops.matmul, block), partial(_transposed_product, ops, block))

        spans = self._work.track(self._spans, "kernel") if recomputes else self._spans
        return ops.side_by_side(on_span, spans, self._threads)

    def _fused(self, left: Array) -> tuple[Operator, Operator]:
        """The products W -> B W and R -> R'B for the rows `left`, without forming their block B."""
        ops, right = self._work.ops, self._arrays["landmarks"]
        zeros = 0 * left[:, 0]

        def times(W: Array) -> Array:
            return ops.kernel_product(self._kind, left, right, W, (zeros, self._origin))

        def adjoint(R: Array) -> Array:
            return ops.kernel_product(self._kind, right, left, R, (self._origin, zeros)).T

        return times, adjoint

    def _as_block_dtype(self, x: Array) -> Array:
        return self._work.ops.astype(x, self._dtype)

    def _unwhitened(self, U: Array) -> Array:
        """L^-T U, which turns weights on the features into weights on the columns of K_nm."""
        return self._work.ops.solve_triangular(self._factor, U, transpose=True)

    def _whitened_sum(self, parts: Iterator[Array]) -> Array:
        """A'R, from the `parts` R'B of all the blocks B, which are added up in float64."""
        ops = self._work.ops
        total: Array = sum(ops.astype(part, "float64") for part in parts)
        return ops.solve_triangular(self._factor, total.T)

    def times(self, U: Array) -> Array:
        ops = self._work.ops
        W = self._as_block_dtype(self._unwhitened(U))
        parts = self._each_block(lambda at, times, adjoint: times(W))
        return ops.stack_rows(parts, (len(self._data), W.shape[1]), "float64")

    def adjoint(self, R: Array) -> Array:
        ops = self._work.ops
        R = self._as_block_dtype(R)
        return self._whitened_sum(
            self._each_block(lambda at, times, adjoint: adjoint(ops.take_rows(R, at)))
        )

    def normal(self, U: Array, weights: Array) -> Array:
        ops = self._work.ops
        W = self._as_block_dtype(self._unwhitened(U))
        weights = self._as_block_dtype(weights)
        return self._whitened_sum(
            self._each_block(
                lambda at, times, adjoint: adjoint(times(W) * ops.take_rows(weights, at))
            )
        )

    def preconditioner(self, ridge: float) -> Operator:
        ops = self._work.ops
        if self._preconditioner_ridge != ridge:
            # Free the last factor before the next is made.
            self._preconditioner_ridge, self._preconditioner_factor = 0.0, None
            shift = ridge * _LANDMARKS_SHIFT if self._by_landmarks else ridge
            self._preconditioner_factor = self._shifted_factor(shift)
            self._preconditioner_ridge = ridge
        L = self._preconditioner_factor
        dtype = ops.dtype_name(self._covariance)

        def apply(R: Array) -> Array:
            half = ops.solve_triangular(L, ops.astype(R, dtype))
            return ops.astype(ops.solve_triangular(L, half, transpose=True), "float64")

        return apply

    def _shifted_factor(self, least: float) -> Array:
        """The Cholesky factor of the covariance plus `least` I, or a larger shift if it must."""
        ops = self._work.ops
        for shift in least * 10.0 ** np.arange(4):  # rounding may leave negative eigenvalues
            matrix = ops.add_diagonal(self._covariance * 1.0, float(shift))
            if (factor := ops.cholesky(matrix, consume=True)) is not None:
                return factor
        raise LostPrecision("the ridge is lost in the rounding of the preconditioner")

    def as_map(self, U: Array) -> Map:
        W = self._work.ops.to_host(self._as_block_dtype(self._unwhitened(U))).astype("float64")
        return self._features.then(Affine(W, -self._centre @ W))

    def solution_error(self, U: Array, residual: Array, cross: Array, ridge: float) -> float:
        """The relative change that one more step, without jitter, would make in the fit."""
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
