"""The solvers that approximate a kernel by a finite set of features: Nystrom's, and Fourier's."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._core.advice import setting
from .._core.errors import InvalidValueError, LostPrecision, warn
from .._core.precision import EPS, MIXED_ERROR, UNWHITENED_ERROR, WHITENED_NOISE
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import FourierFeatures
from .._moments.covariances import covariances
from .base import (
    RidgeRegression,
    Solution,
    Solver,
    check_float32,
    kernel_cost,
    label_bytes,
    pass_cost,
    rounding_error,
)
from .equations import Penalty
from .features import FeatureSet
from .iterative import IterativeRegression, iterative_bytes
from .kernel_blocks import ROWS_FOR_A_LANDMARK, KernelBlocks, preconditions_by_landmarks
from .landmarks import Landmarks, draw_landmarks, factor_landmarks
from .means import mean_landmarks
from .plan import DIRECT, Attempt, Plan, Task
from .primal import PrimalRegression, PrimalSolver

_LARGE = 1e10  # rows x landmarks^2, below which even slow float64 takes no time
# Two limits on the estimated time of conjugate gradients, as a multiple of the direct solve's.
_CLEAR_WIN = 0.7  # below it they are taken, even where float64 is fast
_HOPELESS = 16  # from it on they are skipped on a large problem, even where float64 is slow
_FEWEST_LANDMARKS = 2  # in a subsample, below which a comparison of kernels means nothing


class _ApproximateSolver(PrimalSolver):
    """A primal solver whose features approximate a kernel."""

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> RidgeRegression:
        self.check_reach(attempt)
        return _ApproximateRegression(self, task, attempt)


class _ApproximateRegression(PrimalRegression):
    """A regression on the moments of approximate kernel features.

    It reads the rows again if the ridge that is chosen needs more accurate moments.
    """

    data: Dataset

    def __init__(self, solver: PrimalSolver, task: Task, attempt: Attempt) -> None:
        data, work = task.data, task.work
        rule = solver.rule_of_thumb(data, work)
        self._read_again = partial(solver.regression, attempt=attempt)
        ridge = rule if task.ridge is None else task.ridge
        features = solver.features(data, ridge, work, attempt.dtype)
        moments = covariances(data, work, features, folds=solver.fold_count if task.validate else 1)
        super().__init__(features, moments, work, data=data, rule=rule)

    def solve(self, ridge: float) -> Solution:
        if ridge < self.features.least_ridge:
            return self._read_again(Task(self.data, self.work, ridge)).solve(ridge)
        solution = super().solve(ridge)
        if self.features.dtype == "float32":
            # The map itself must be accurate too, not just the fit.
            error = rounding_error(solution.projection.map, self.data, self.work)
            check_float32(replace(solution.regression, error=error), solution.feature_count)
        return solution


@dataclass(frozen=True, kw_only=True)
class FourierSolver(_ApproximateSolver):
    """Solves the regression on `count` random Fourier features."""

    noun = "random features"
    advice: str = (
        "Give " + setting("random_features", python="sa.RandomFeatures") + " fewer features."
    )

    def features(
        self, data: Dataset, ridge: float, work: Workspace, dtype: str = "float64"
    ) -> FeatureSet:
        drawn = FourierFeatures.draw(self.scaled, self.count, self.seed)
        return FeatureSet(drawn, dtype=dtype, layout=data.rows.layout)


@dataclass(frozen=True, kw_only=True)
class NystromSolver(_ApproximateSolver):
    """Solves the regression on Nystrom's features: the kernel between a row and landmarks.

    The landmarks are `landmarks` if those are given. Otherwise `count` rows are drawn, or with
    `means`, `count` points are made that are not rows of the data.
    """

    landmarks: Host | None = None
    means: bool = False
    method: str = "auto"
    noun = "landmarks"
    advice: str = "Give " + setting("landmarks", python="sa.Nystrom") + " fewer landmarks."

    def features(
        self, data: Dataset, ridge: float, work: Workspace, dtype: str = "float64"
    ) -> FeatureSet:
        """The kernel at the landmarks, whitened if that is needed for this `ridge` and `dtype`.

        Forming K_nm' K_nm squares the condition number. Whitening each block by the landmarks'
        Cholesky factor prevents that but doubles the work, so it is skipped where the conditioning
        makes that safe.
        """
        ops = self.scaled.kernel._adapter_for_matrices(work.ops)
        landmarks = self._landmarks(data, work, ops)
        plain = FeatureSet(landmarks.features, dtype=dtype, layout=data.rows.layout)
        rounding = EPS[dtype] * landmarks.amplification * landmarks.size
        if dtype == "float64":
            if ridge >= (least := rounding / UNWHITENED_ERROR):
                return replace(plain, penalty=Penalty(landmarks.matrix), least_ridge=least)
            return replace(plain, factor=landmarks.factor)
        if ridge < (least := EPS["float32"] * rounding / WHITENED_NOISE):
            raise LostPrecision("the ridge is too small for landmarks so close together")
        # The weights must be unwhitened by the same rounded factor that whitens the blocks.
        factor = ops.astype(ops.astype(landmarks.factor, "float32"), "float64")
        return replace(plain, factor=factor, least_ridge=least)

    def _landmarks(self, data: Dataset, work: Workspace, ops: Adapter) -> Landmarks:
        """Choose the landmarks, and factor their kernel matrix on the device of `ops`."""
        if self.landmarks is not None:
            rows = self.landmarks
        elif self.means:
            rows = mean_landmarks(data, self.scaled, self.count, self.seed, work)
        else:
            rows = draw_landmarks(data, self.count, self.seed)
        return factor_landmarks(self.scaled, rows, ops, are_rows=not self.means)

    def _spare_memory(self, task: Task) -> float:
        """The bytes that conjugate gradients leave free for keeping blocks of the kernel."""
        vectors = iterative_bytes(task.data, self.count, self.validation_folds(task))
        matrices = sum(self.memory_needed(replace(task, ridge=1.0, validate=False)))
        return 0.8 * task.work.memory - matrices - vectors

    def check_memory(self, task: Task, solves: bool = True) -> None:
        super().check_memory(task, solves)
        data, work = task.data, task.work
        if self.method == "cg" and task.ridge == 0:
            raise InvalidValueError(
                'sa.Nystrom(method="cg") needs a ridge above 0. Give one, or use method="direct".'
            )
        if self.method == "cg" and not data.is_distributed:
            job = f"Conjugate gradients on {len(data):,} rows and {data.label_width} label columns"
            need = work.memory - self._spare_memory(task)
            work.check_memory(need, job, 'Use sa.Nystrom(method="direct").')

    def plan(self, task: Task) -> Plan:
        """The attempts to make, by the method that was asked for or else the estimated costs."""
        data = task.data
        if self.method == "cg":
            if not data.is_distributed:
                return task.cg_attempt(task.dtype or "float32", expected=True), DIRECT
            warn('method="cg" needs X in one place, and X is a Dask array, so method="direct" ran.')
        cannot_iterate = task.ridge == 0 or task.dtype == "float64" or data.is_distributed
        if self.method != "auto" or cannot_iterate or self._spare_memory(task) < 0:
            return task.direct_plan()
        direct, iterative = self._costs(task)
        relative_cost = iterative / direct
        is_large = len(data) * self.count**2 >= _LARGE
        mixed = task.cg_attempt("float32", expected=task.avoids_float64)
        if self.means:  # which lie closer together than rows, so their weights cancel more
            mixed = replace(mixed, max_error=MIXED_ERROR)
        if task.dtype == "float32" or (task.avoids_float64 and is_large):
            attempts = []
            # Rounding in a direct float32 solve is too coarse for the ridges that validation finds.
            if not (is_large and (task.ridge is None or relative_cost < 1)):
                attempts.append(task.in_float32())
            if relative_cost < _HOPELESS or not is_large:
                attempts.append(mixed)
            return (*attempts, DIRECT)
        if is_large and relative_cost < _CLEAR_WIN:
            return mixed, DIRECT
        if is_large and task.work.ops.float64_slowdown == 1:
            # Where float64 products are as fast as any, whitening in float32 only doubles the work.
            return (DIRECT,)
        return task.direct_plan()

    def cost(self, task: Task) -> float:
        direct, iterative = self._costs(task)
        return iterative if self.plan(task)[0].method == "cg" else direct

    def _costs(self, task: Task) -> tuple[float, float]:
        """The estimated times of the direct solve and of conjugate gradients, as in `cost`."""
        data, ops = task.data, task.work.ops
        n, m = len(data), self.count
        labels = max(1, data.label_width - 2)
        kernel = kernel_cost(self.scaled, data)
        slowdown = ops.float64_slowdown
        recomputed = kernel * max(0.0, 1 - self._spare_memory(task) / (4 * n * m))
        searches = task.ridge is None
        folds = self.fold_count if searches or task.every_fold else 1

        solves = 1 + folds * (3 if searches else 1)
        # Whitening in float32 doubles the work, and takes over where float64 would do worse.
        direct = min(slowdown, 2) * n * m * (m + kernel) + slowdown * m**3 * (1 + solves) / 3

        def passes(count: int, fits: int) -> float:
            """The cost of `count` passes over the kernel that several `fits` share."""
            return count * n * m * (pass_cost(labels * fits, ops.on_gpu) + recomputed)

        if preconditions_by_landmarks(n, m):
            steps, subsample = 28, 0
        else:
            steps, subsample = 14, min(n, ROWS_FOR_A_LANDMARK * m)
        iterative = passes(steps, 1) + passes(steps // 2, folds) * (3 if searches else 0.5)
        iterative += slowdown * m**3 + 2 * m**2 * subsample
        # The kernel is computed once in float32, and may be again in float64 for exact scores.
        rescores = data.rows.precision == "float64" and not task.avoids_float64
        iterative += n * m * kernel * (1 + slowdown if rescores else 1)
        return direct, iterative

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> RidgeRegression:
        if attempt.method != "cg":
            return super().regression(task, attempt)
        self.check_reach(attempt)
        landmarks = self._landmarks(task.data, task.work, task.work.ops)
        rule = self.rule_of_thumb(task.data, task.work)
        blocks = KernelBlocks(landmarks, task, attempt, self.seed, self._spare_memory(task))
        return IterativeRegression(blocks, task, self.validation_folds(task), rule)


@dataclass(frozen=True)
class TuningSubsample:
    """A small copy of a problem, on which settings are compared by Nystrom's method in float64."""

    data: Dataset
    landmarks: Host
    work: Workspace

    @classmethod
    def draw(
        cls, solver: Solver, data: Dataset, rows: int, landmarks: int, work: Workspace
    ) -> "TuningSubsample | None":
        """Draw at most this many `rows` and `landmarks`, or None if too few to validate on."""
        labels = data.label_width
        width = max(data.rows.width, solver.scaled.width) + labels
        memory = max(0, work.memory - label_bytes(labels, 0, FOLDS))
        affordable = min(int((memory / 200) ** 0.5), memory // (128 * width + 500 * labels))
        if rows == landmarks:  # every row is to be a landmark
            rows = min(rows, affordable)
        else:
            rows = min(rows, 10 * affordable, memory // (32 * width))
        small = data.subset(np.sort(data.draw(rows, solver.seed)))
        if len(small) < MIN_ROWS_TO_VALIDATE:
            return None
        if not all(y.varies(slice(None)) for y in small.labels):
            return None
        if small.groups is not None and not small.groups.any():  # one group makes only one fold
            return None
        chosen = draw_landmarks(small, min(landmarks, affordable), solver.seed)
        small_work = work.for_small_problems()
        if solver.scaled.kernel._library != "numpy":
            small_work = replace(small_work, ops=work.ops)
        if small.rows.device_bytes(small_work) < math.inf:
            small = replace(small, rows=small.rows.on_device(small_work))
        return cls(small, chosen, small_work) if len(chosen) >= _FEWEST_LANDMARKS else None

    def regression(self, scaled: ScaledKernel) -> RidgeRegression:
        """The cross-validated regression on the subsample, with the kernel `scaled`."""
        solver = NystromSolver(scaled=scaled, count=len(self.landmarks), landmarks=self.landmarks)
        return solver.regression(Task(self.data, self.work, validate=True))
