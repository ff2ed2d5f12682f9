"""Ridge regression on the exact n x n kernel matrix: choose a method, run it, check its answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.linalg import norm

from spectral_arl_backends import Host

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._input.sparse import CentredSparse
from .._kernels import ScaledKernel
from .._maps import Affine, CentredColumns, KernelFeatures, Map
from .._moments.covariances import Covariances, label_covariances, output_covariances
from .._precision import MIXED_ERROR, inverse_spread, limit_spread
from .._projection import Projection, host_outputs
from .._spectral import Regression
from .._workspace import Workspace, row_blocks
from .approximate import TuningSubsample
from .base import (
    RidgeRegression,
    Solution,
    Solver,
    accept_mixed,
    check_eigh,
    check_float32,
    label_bytes,
    needs_eigh,
)
from .cg import NotConverged, solve_cg
from .tiles import KernelMatrix, indefinite, solve_cholesky, solve_eigh, tile_size

_CG_STEPS = 1000  # when there is nothing to fall back on
_CG_USUAL_STEPS = 30  # a Cholesky factorisation must cost more than this for CG to be tried
_MIXED_STEPS = 200  # after which float64 takes over
_MIXED_ROWS = 4000  # below which even slow float64 takes no time
_CG_MOST_ROWS = 100_000  # beyond which recomputing the kernel takes hours, and must be asked for
_RECOMPUTE = 1e-10  # the error of a method's own K V, above which the product is formed outright
_UNSOLVED = 1e-2  # the residual, relative to the labels, above which a factorisation has failed
_SEARCH_ROWS = 1500  # on which the ridge is chosen
_FOLDS = 5
_ROUGH_TOLERANCE = 5e-4


@dataclass(frozen=True, kw_only=True)
class DualSolver(Solver):
    """V = (K + n ridge I)^+ T, for the centred kernel matrix K. The model stores the rows."""

    method: str = "auto"
    tol: float = 1e-5
    copies_of_x: ClassVar[int] = 4  # made on the way to a model that stores it

    def memory_needed(self, method: str, data: Dataset, work: Workspace) -> float:
        """The bytes that `method` needs."""
        n, d = len(data), max(data.rows.width, self.scaled.width)
        tile = min(n, tile_size(work, d))
        matrices = {
            "cholesky": n * (n + tile) / 2,
            "eigh": (7 if work.ops.on_gpu else 5) * n**2,
            "cg": 0,
        }[method]
        vectors = 12 * (data.label_width + 1) + self.copies_of_x * d
        small = label_bytes(data.label_width, d, _FOLDS) + 8 * 128 * d
        return work.itemsize * (matrices + 4 * tile * (tile + d)) + 8 * n * vectors + small

    def choose_method(
        self, data: Dataset, ridge: float, rank: int, work: Workspace
    ) -> tuple[str, int]:
        """The method for labels of this `rank`, or a refusal if there is not the memory for it.

        For conjugate gradients, also the steps after which Cholesky takes over, or 0 if it cannot.
        """
        if not ridge and self.method in ("cholesky", "cg"):
            raise needs_eigh(self.method)
        # A pass is bound by memory: it costs as much as 60 operations an entry, or 4 a column.
        steps = len(data) // (3 * max(60, 4 * rank))
        if work.mixed:
            method, steps = "cg", _MIXED_STEPS
        elif self.method != "auto" or not ridge:
            method, steps = self.method if ridge else "eigh", 0
        elif self.memory_needed("cholesky", data, work) > work.memory:
            method, steps = "cg" if len(data) <= _CG_MOST_ROWS else "cholesky", 0
        else:
            method = "cg" if steps >= _CG_USUAL_STEPS else "cholesky"
        if method == "eigh":
            check_eigh(
                work.ops, len(data), 'Use a ridge above 0 and method="auto", or sa.Nystrom().'
            )
        also = ', or sa.Exact(method="cg"), which recomputes the kernel' if method != "cg" else ""
        job = f"The exact solver ({method}) on {len(data):,} rows"
        advice = f"Use solver=sa.Nystrom(){also if ridge else ''}."
        work.check_memory(self.memory_needed(method, data, work), job, advice)
        return method, steps

    def check_memory(
        self, data: Dataset, ridge: float | None, validate: bool, work: Workspace
    ) -> None:
        if data.is_distributed:
            raise ValueError(
                f"solver=sa.Exact({self.method!r}) needs all of X in one place, but X is a Dask"
                " array. Use sa.Nystrom() or sa.RandomFeatures(), or pass X.compute()."
            )
        self.choose_method(data, 1.0 if ridge is None else ridge, data.label_width, work)

    def attempts(
        self, data: Dataset, ridge: float | None, validate: bool, work: Workspace
    ) -> list[Workspace]:
        """Conjugate gradients correct the rounding that builds up in a float32 factorisation."""
        direct, large = super().attempts(data, ridge, validate, work), len(data) >= _MIXED_ROWS
        wanted = work.backend.dtype == "float32" or (work.avoids_float64 and large)
        if not wanted or ridge == 0 or self.method not in ("auto", "cg"):
            return direct
        mixed = work.iterating("float32", promised=True)
        iterates = self.choose_method(data, 1.0, data.label_width, work)[0] == "cg"
        return (
            [mixed]
            if iterates or (large and ridge is None)
            else [replace(work, dtype="float32"), mixed]
        )

    def regression(
        self, data: Dataset, ridge: float | None, validate: bool, work: Workspace
    ) -> RidgeRegression:
        if self.columns and work.dtype == "float32":
            self.columns.check_float32(self.scaled, work.mixed)
        return DualRegression(self, data, validate, work)

    def kernel_at(self, ridge: float) -> ScaledKernel:
        return self.scaled

    def expansion(self, scaled: ScaledKernel, data: Dataset, weights: Host, work: Workspace) -> Map:
        """The map x -> the sum over the rows a of k(x, a) times their `weights`."""
        present = data.present()
        return KernelFeatures(scaled, data.rows.host(present)).then(Affine.linear(weights[present]))

    def solve(self, data: Dataset, labels: Covariances, ridge: float, work: Workspace) -> Solution:
        """The fit to all of `data`, whose labels have the moments `labels`."""
        n, scaled, white = len(data), self.kernel_at(ridge), labels.label_whitener
        K = KernelMatrix(data, scaled, work)
        d, shift = K.sqrt_weights[:, None], n * ridge
        spans = row_blocks(n, work.block_rows(len(white)))
        T = d * np.concatenate([(data.label_block(span) - labels.t_mean) @ white for span in spans])
        V, KV, method = self._solve_system(K, T, ridge)

        fitted = self.expansion(scaled, data, d * V, work)
        error = _error(fitted, K, KV)
        if work.dtype == "float64" and not np.trace(error) <= _RECOMPUTE**2 * _spread(KV, d):
            KV = work.ops.to_host(K.multiply(work.ops.from_host(V)))
            error = _error(fitted, K, KV)
        mean = d.T @ KV / n
        F = KV - d @ mean
        regression = Regression(F.T @ T / n, F.T @ F / n, error, white)
        dtype = work.dtype
        if work.mixed:
            if not norm(T - F - shift * V) <= MIXED_ERROR * norm(F):
                raise LostPrecision("their residual stays too large")
            regression, dtype = accept_mixed(regression, fitted.steps[0].width, MIXED_ERROR)
            dtype = max(dtype, work.backend.dtype or data.rows.precision)
        elif work.dtype == "float32":
            check_float32(regression, fitted.steps[0].width)
        elif method == "cholesky" and not norm(T - F - shift * V) <= _UNSOLVED * norm(T):
            raise indefinite(K, shift)
        centred = fitted.then(Affine(np.eye(fitted.width), -mean[0]))
        projection = Projection(centred, data.rows.layout, dtype, work.gpu)
        return Solution(projection, regression, labels, method)

    def solve_roughly(self, data: Dataset, ridge: float, work: Workspace) -> Solution:
        """A fit that is only scored on other rows, for which mixed precision is ample."""
        labels, free = label_covariances(data, work), work.backend.dtype != "float64"
        iterates = self.choose_method(data, ridge, labels.label_whitener.shape[1], work)[0] == "cg"
        if free and iterates and self.method == "auto" and self.columns:
            with suppress(LostPrecision):
                self.columns.check_float32(self.scaled, mixed=True)
                rough = replace(self, tol=max(self.tol, _ROUGH_TOLERANCE))
                return rough.solve(data, labels, ridge, work.iterating("float32", promised=False))
        return self.solve(data, labels, ridge, work)

    def _solve_system(self, K: KernelMatrix, T: Host, ridge: float) -> tuple[Host, Host, str]:
        """V, K V, and the method that found them."""
        method, patience = self.choose_method(K.data, ridge, T.shape[1], K.work)
        if method == "cg":
            spare = 0.85 * (K.work.memory - self.memory_needed(method, K.data, K.work))
            try:
                return *solve_cg(
                    K, T, len(K) * ridge, self.tol, patience or _CG_STEPS, spare
                ), method
            except NotConverged:
                if K.work.mixed:
                    raise LostPrecision(f"they do not converge in {patience} steps") from None
                if not patience:
                    raise
                method = "cholesky"
            finally:
                K.release()
        return *(solve_eigh if method == "eigh" else solve_cholesky)(K, T, len(K) * ridge), method


class LinearDualSolver(DualSolver):
    """The dual solve for a linear kernel on many columns. The model has a weight for each."""

    copies_of_x = 0

    def kernel_at(self, ridge: float) -> ScaledKernel:
        """With no ridge, bring the columns' scales close enough together to judge the rank."""
        if ridge or not self.columns:
            return self.scaled
        scale = self.scaled.scale
        spread = np.sqrt(self.columns.variance) * scale
        return replace(self.scaled, scale=scale * limit_spread(spread) * inverse_spread(spread**2))

    def expansion(self, scaled: ScaledKernel, data: Dataset, weights: Host, work: Workspace) -> Map:
        spans = row_blocks(len(data), work.in_float64().block_rows(data.rows.width))
        if data.rows.mostly_zero:
            primal = CentredSparse.of(data.rows.sparse_block(slice(None)), scaled.shift).adjoint(
                weights
            )
        else:
            ops, shift = work.ops, work.ops.from_host(scaled.shift)
            blocks = ((data.rows.block(at, ops, "float64") - shift, weights[at]) for at in spans)
            primal = ops.to_host(sum(ops.matmul(x.T, ops.from_host(w)) for x, w in blocks))
        return CentredColumns(scaled.shift).then(Affine.linear(scaled.scale[:, None] ** 2 * primal))


class DualRegression(RidgeRegression):
    """Each fold costs most of another fit, so ridges are compared on a subsample."""

    data: Dataset

    def __init__(self, solver: DualSolver, data: Dataset, validate: bool, work: Workspace) -> None:
        self._solver, self.data, self.work = solver, data, work
        self._rule, self.labels = solver.rule_of_thumb(data, work), label_covariances(data, work)
        self.folds = np.unique(self.fold_numbers()[data.present()]).tolist() if validate else []
        self.folds = self.folds if len(self.folds) > 1 else []

    @property
    def scored_folds(self) -> Sequence[int]:
        train = self.fold_numbers() > min(self.folds, default=0)
        return self.folds[:1] if all(y.varies(train) for y in self.data.labels) else []

    def for_search(self) -> RidgeRegression | None:
        """In the subsample every row is a landmark, so that Nystrom's method is exact."""
        if not self.folds:
            return None
        small = TuningSubsample.draw(self._solver, self.data, _SEARCH_ROWS, _SEARCH_ROWS, self.work)
        return small.regression(self._solver.scaled) if small else None

    def fold_numbers(self) -> Host:
        """Rows of no weight are in none."""
        present, numbers = self.data.present(), np.full(len(self.data), -1)
        numbers[present] = self.data.select(present).fold_numbers(_FOLDS)
        return numbers

    def starting_ridges(self) -> list[float]:
        return [self._rule]

    def solve(self, ridge: float) -> Solution:
        return self._solver.solve(self.data, self.labels, ridge, self.work)

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        numbers, work = self.fold_numbers(), self.work
        rest = np.flatnonzero((numbers != fold) & (numbers >= 0))
        if not self.folds:  # a fit to a third of the rows costs a tenth as much, or less
            rest = np.sort(
                np.random.default_rng(fold).permutation(rest)[
                    : max(_SEARCH_ROWS, len(numbers) // 3)
                ]
            )
        train = self.data.select(rest)
        larger = ridge * self.labels.count / len(train)
        solution = self._solver.solve_roughly(train, larger, work)
        held_out = replace(self.data, folds=np.where(numbers == fold, 0, -1))
        return solution, output_covariances(solution.projection.map, held_out, work)[0]


def _error(fitted: Map, K: KernelMatrix, KV: Host) -> Host:
    """The covariance of the difference between KV and what the encoder gives, on a few rows."""
    sample = K.data.sample(K.work)
    outputs = host_outputs(fitted, K.data.rows, sample, K.work)
    difference = K.sqrt_weights[sample, None] * outputs - KV[sample]
    return np.asarray(difference.T @ difference / len(sample))


def _spread(KV: Host, d: Host) -> float:
    return float(np.sum((KV - d @ (d.T @ KV) / len(d)) ** 2) / len(d))
