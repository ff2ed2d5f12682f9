"""The solvers that approximate a kernel by a finite set of features: Nystrom's, and Fourier's."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._kernels import ScaledKernel
from .._maps import FourierFeatures
from .._moments.covariances import covariances
from .._precision import EPS, UNWHITENED_ERROR, WHITENED_NOISE
from .._workspace import Workspace
from .base import FEWEST_ROWS, Solution, Solver, check_float32, label_bytes
from .landmarks import draw_landmarks, factor_landmarks
from .primal import FeatureSet, Penalty, PrimalRegression, PrimalSolver

_FEWEST_LANDMARKS = 2  # in a subsample, below which a comparison of kernels means nothing


class _ApproximateSolver(PrimalSolver):
    def regression(
        self, data: Dataset, ridge: float | None, validate: bool, work: Workspace
    ) -> PrimalRegression:
        if self.columns and work.dtype == "float32":
            self.columns.check_float32(self.scaled)
        return _ApproximateRegression(self, data, ridge, validate, work)


class _ApproximateRegression(PrimalRegression):
    """It can read the rows again, if the ridge that is chosen needs more accurate moments."""

    data: Dataset

    def __init__(
        self,
        solver: PrimalSolver,
        data: Dataset,
        ridge: float | None,
        validate: bool,
        work: Workspace,
    ) -> None:
        self._solver, rule = solver, solver.rule_of_thumb(data, work)
        features = solver.features(data, rule if ridge is None else ridge, work)
        moments = covariances(data, work, features, folds=solver.fold_count if validate else 1)
        super().__init__(features, moments, work, data=data, rule=rule)

    def solve(self, ridge: float) -> Solution:
        if ridge < self.features.least_ridge:
            return self._solver.regression(self.data, ridge, False, self.work).solve(ridge)
        solution = super().solve(ridge)
        if self.work.dtype == "float32":  # the map itself must be accurate too, not just the fit
            ops, fitted = self.work.ops, solution.projection.map
            block = ops.from_host(self.data.rows.host(self.data.sample(self.work)))
            narrow, wide = (ops.to_host(fitted.place(ops, t, "float64")(block)) for t in EPS)
            error = (narrow - wide).T @ (narrow - wide) / len(wide)
            check_float32(replace(solution.regression, error=error), solution.feature_count)
        return solution


@dataclass(frozen=True, kw_only=True)
class FourierSolver(_ApproximateSolver):
    noun = "random features"
    advice: str = "Use sa.RandomFeatures with fewer features."

    def features(self, data: Dataset, ridge: float, work: Workspace) -> FeatureSet:
        drawn = FourierFeatures.draw(self.scaled, self.count, self.seed)
        return FeatureSet(drawn, layout=data.rows.layout)


@dataclass(frozen=True, kw_only=True)
class NystromSolver(_ApproximateSolver):
    """The features are the kernel at `landmarks`, or else at `count` rows that are drawn."""

    landmarks: Host | None = None
    noun = "landmarks"
    advice: str = "Use sa.Nystrom with fewer landmarks."

    def features(self, data: Dataset, ridge: float, work: Workspace) -> FeatureSet:
        """Forming K_nm' K_nm squares the condition number.

        Whitening each block by the landmarks' Cholesky factor prevents that but doubles the work,
        so it is skipped where the conditioning makes that safe.
        """
        ops, rows = work.ops, self.landmarks
        rows = draw_landmarks(data, self.count, self.seed) if rows is None else rows
        landmarks = factor_landmarks(self.scaled, rows, ops)
        plain = FeatureSet(landmarks.features, layout=data.rows.layout)
        size = float(ops.to_host(ops.xp.linalg.diagonal(landmarks.matrix)).mean())
        rounding = EPS[work.dtype] * landmarks.amplification * size
        if work.dtype == "float64":
            if ridge >= (least := rounding / UNWHITENED_ERROR):
                return replace(plain, penalty=Penalty(landmarks.matrix), least_ridge=least)
            return replace(plain, factor=landmarks.factor)
        if ridge < (least := EPS["float32"] * rounding / WHITENED_NOISE):
            raise LostPrecision("the ridge is too small for landmarks so close together")
        # The weights must be unwhitened by the same rounded factor that whitens the blocks.
        factor = ops.astype(ops.astype(landmarks.factor, "float32"), "float64")
        return replace(plain, factor=factor, least_ridge=least)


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
        """Draw at most so many rows and landmarks. None if they are too few to validate on."""
        labels, width = data.label_width, data.rows.width + data.label_width
        memory = max(0, work.memory - label_bytes(labels, 0, 5))
        affordable = min(int((memory / 200) ** 0.5), memory // (128 * width + 500 * labels))
        rows = min(
            rows, affordable if rows == landmarks else min(10 * affordable, memory // (32 * width))
        )
        small = data.subset(np.sort(data.draw(rows, solver.seed)))
        if len(small) < FEWEST_ROWS or not all(y.varies(slice(None)) for y in small.labels):
            return None
        if small.groups is not None and not small.groups.any():  # one group makes only one fold
            return None
        chosen = draw_landmarks(small, min(landmarks, affordable), solver.seed)
        # On the host, small problems are quick, and every backend makes the same choice.
        host = work.on_host()
        host = host if solver.scaled.kernel._library == "numpy" else replace(host, ops=work.ops)
        return cls(small, chosen, host) if len(chosen) >= _FEWEST_LANDMARKS else None

    def regression(self, scaled: ScaledKernel) -> PrimalRegression:
        solver = NystromSolver(scaled=scaled, count=len(self.landmarks), landmarks=self.landmarks)
        return solver.regression(self.data, 0.0, True, self.work)
