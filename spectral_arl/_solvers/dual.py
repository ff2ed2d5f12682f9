"""Ridge regression on the exact n x n kernel matrix: choose a method, run it, check its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.linalg import norm

from spectral_arl_backends import Host

from .._advice import python_only, setting
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.sparse import CentredSparse
from .._data.split import FOLDS
from .._errors import LostPrecision
from .._input.matrices import read_rows
from .._kernels import ScaledKernel
from .._maps import Affine, CentredColumns, KernelFeatures, Map
from .._moments.covariances import Covariances, label_covariances, output_covariances
from .._precision import MIXED_ERROR, inverse_spread, limit_spread
from .._projection import Projection, RowReader, host_outputs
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
    folds_beside,
    kernel_cost,
    label_bytes,
    needs_eigh,
    pass_cost,
)
from .cg import solve_cg
from .plan import DIRECT, Attempt, Plan, Task, run
from .tiles import KernelMatrix, indefinite, solve_cholesky, solve_eigh, tile_size

_CG_USUAL_STEPS = 30  # a Cholesky factorisation must cost more than this for CG to be tried
_MIXED_STEPS = 200  # after which float64 takes over
_MIXED_ROWS = 4000  # below which even slow float64 takes no time
# On a CPU and on a GPU. Beyond them, recomputing the kernel takes hours, and must be asked for.
_CG_MOST_ROWS = {False: 100_000, True: 2_000_000}
_HUGE_ROWS = 20_000  # from which float32 rows get mixed precision, and stop at its accuracy
_MIXED_TOLERANCE = MIXED_ERROR / 2
_FOLD_TOLERANCE = {True: 5e-3, False: 5e-2}  # of a fit that is scored, and of one to calibrate on
_RECOMPUTE = 1e-10  # the error of a method's own K V, above which the product is formed outright
_UNSOLVED = 1e-2  # the residual, relative to the labels, above which a factorisation has failed
_SEARCH_ROWS = 1500  # on which the ridge is chosen
_ROUGH_TOLERANCE = 5e-4  # of a fit that is only scored
NYSTROM = setting("landmarks", python="solver=sa.Nystrom()")


@dataclass(frozen=True, kw_only=True)
class DualSolver(Solver):
    """V = (K + n ridge I)^+ T, for the centred kernel matrix K. The model stores the rows."""

    method: str = "auto"
    tol: float = 1e-5
    copies_of_x: ClassVar[int] = 4  # made on the way to a model that stores it

    def memory_needed(
        self, attempt: Attempt, data: Dataset, work: Workspace, fits: int = 2
    ) -> float:
        """The peak: while so many `fits` are solved, or afterwards, while the model is made."""
        n, d = len(data), max(data.rows.width, self.scaled.width)
        model = 8 * n * (self.copies_of_x * d + 4 * fits * data.label_width)
        small = label_bytes(data.label_width, d, FOLDS) + 8 * 128 * d
        return max(self._solve_bytes(attempt, data, work, fits), model) + small

    def _solve_bytes(self, attempt: Attempt, data: Dataset, work: Workspace, fits: int) -> float:
        n, d, size = (
            len(data),
            max(data.rows.width, self.scaled.width),
            np.dtype(attempt.dtype).itemsize,
        )
        tile = min(n, tile_size(work, d))
        matrices = {
            "cholesky": n * (n + tile) / 2,
            "eigh": (7 if work.ops.on_gpu else 5) * n**2,
            "cg": 0,
        }
        vectors = 14 * (data.label_width + 1) * (fits if attempt.method == "cg" else 1)
        operands = (
            2 * n * d * size
            if n * d * size < work.memory / 32
            else min(n * d * size, work.memory / 8)
        )
        return (
            size * (matrices[attempt.method] + 4 * tile * (tile + d)) + 8 * n * vectors + operands
        )

    def cost(self, task: Task) -> float:
        """That of conjugate gradients, which is what a large problem gets."""
        data, ops, attempt = task.data, task.work.ops, self.plan(task)[0]
        entries, size = len(data) ** 2 / 2, np.dtype(attempt.dtype).itemsize
        recomputed = max(0.0, 1 - 0.7 * task.work.memory / (size * entries))
        steps, kernel = _CG_USUAL_STEPS * size / 4, kernel_cost(self.scaled, data)
        columns = data.label_width * (FOLDS if task.every_fold else 1)
        each = kernel * (1 + steps * recomputed) + steps * pass_cost(columns, ops.on_gpu)
        return entries * each * (1 if size == 4 else ops.float64_slowdown)

    def _methods(self, task: Task, dtype: str) -> Plan:
        """The attempts in one precision, from the fastest to the surest."""
        if task.ridge == 0 and self.method in ("cholesky", "cg"):
            raise needs_eigh(self.method)
        if self.method != "auto" or task.ridge == 0:
            return (Attempt("eigh" if task.ridge == 0 else self.method, dtype),)
        data, cholesky = task.data, Attempt("cholesky", dtype)
        if self.memory_needed(cholesky, data, task.work) > task.work.memory:
            return (
                Attempt("cg", dtype)
                if len(data) <= _CG_MOST_ROWS[task.work.ops.on_gpu]
                else cholesky,
            )
        # A pass is bound by memory: it costs as much as 60 operations an entry, or 4 a column.
        steps = len(data) // (3 * max(60, 4 * data.label_width))
        return (
            (Attempt("cg", dtype, steps=steps), cholesky)
            if steps >= _CG_USUAL_STEPS
            else (cholesky,)
        )

    def plan(self, task: Task) -> Plan:
        """Conjugate gradients correct the rounding that builds up in a float32 factorisation."""
        wide, large = self._methods(task, "float64"), len(task.data) >= _MIXED_ROWS
        narrow = task.in_float32(self._methods(task, "float32")[0])
        huge = (
            task.precision == "float32" and len(task.data) >= _HUGE_ROWS and self.method == "auto"
        )
        wanted = huge or task.dtype == "float32" or (task.avoids_float64 and large)
        if not wanted or task.ridge == 0 or self.method not in ("auto", "cg"):
            return (narrow, *wide) if task.precision == "float32" else wide
        mixed = task.iterating("float32", expected=True, steps=_MIXED_STEPS)
        if narrow.method == "cg" or (large and task.ridge is None):
            return mixed, *wide
        return narrow, mixed, *wide

    def check_memory(self, task: Task) -> None:
        if task.data.is_distributed:
            raise ValueError(
                f"solver=sa.Exact({self.method!r}) needs all of X in one place, but X is a Dask"
                " array. Use sa.Nystrom() or sa.RandomFeatures(), or pass X.compute()."
            )
        self._check_attempt(task, self.plan(task)[0])

    def _check_attempt(self, task: Task, attempt: Attempt) -> None:
        rows, method, work = len(task.data), attempt.method, task.work
        if method == "eigh":
            check_eigh(work.ops, rows, 'Use a ridge above 0 and method="auto", or sa.Nystrom().')
        advice = "Use " + NYSTROM
        if method != "cg" and task.ridge != 0:
            advice += python_only(', or sa.Exact(method="cg"), which recomputes the kernel')
        job = f"The exact solver ({method}) on {rows:,} rows"
        work.check_memory(self.memory_needed(attempt, task.data, work), job, advice + ".")

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> RidgeRegression:
        self.check_reach(attempt)
        return DualRegression(self, task, self.plan(task)[-1] if attempt == DIRECT else attempt)

    def kernel_at(self, ridge: float) -> ScaledKernel:
        return self.scaled

    def expansion(self, scaled: ScaledKernel, data: Dataset, weights: Host, work: Workspace) -> Map:
        """The map x -> the sum over the rows a of k(x, a) times their `weights`."""
        present = data.present()
        return KernelFeatures(scaled, data.rows.host(present)).then(Affine.linear(weights[present]))

    def outputs(self, expansion: Map, K: KernelMatrix, weights: Host, rows: Host) -> Host:
        """What the `expansion` of these `weights` gives, in float64, on a few of the `rows`.

        The kernel is symmetric, so those few serve as its landmarks, and all the others stream by
        in blocks. No float64 copy of the whole table is made.
        """
        data, ops = K.data, K.work.ops
        few = KernelFeatures(K.scaled, data.rows.host(rows))
        reader = RowReader.of(few, data.rows, ops, "float64", "float64")
        spans = row_blocks(len(data), K.work.block_rows(reader.footprint))
        parts = (
            ops.matmul(ops.from_host(weights[at]).T, reader.read(data.rows, at)) for at in spans
        )
        return ops.to_host(sum(parts)).T

    def solve(
        self, task: Task, labels: Covariances, attempt: Attempt, others: Sequence[Host] = ()
    ) -> list[Solution]:
        """The fit to all the task's rows, whose labels have the moments `labels`.

        Conjugate gradients also give a rough fit to the first sets of rows that `others` marks.
        """
        self._check_attempt(task, attempt)
        data, work, ridge, method = task.data, task.work, task.ridge or 0.0, attempt.method
        n, scaled = len(data), self.kernel_at(ridge)
        masks = [np.ones(n, bool), *(others if method == "cg" else ())]
        while (
            len(masks) > 2 and self.memory_needed(attempt, data, work, len(masks)) > work.memory / 2
        ):
            masks.pop()  # which is then solved on its own
        each = [labels, *(label_covariances(data.select(m.nonzero()[0]), work) for m in masks[1:])]
        K = KernelMatrix(data, scaled, work, attempt.dtype)
        d, shift = K.sqrt_weights[:, None], n * ridge
        Ts = [
            m[:, None] * d * _whitened(data, own, work) for m, own in zip(masks, each, strict=True)
        ]
        if method == "cg":
            spare = 0.85 * (work.memory - self._solve_bytes(attempt, data, work, len(masks)))
            systems = list(zip(masks, Ts, strict=True))
            tolerances = self._tolerance(attempt, n), _FOLD_TOLERANCE[task.validate]
            V, KV = solve_cg(K, systems, shift, tolerances, attempt.steps, spare)
        else:
            V, KV = (solve_eigh if method == "eigh" else solve_cholesky)(K, Ts[0], shift)
            K.release()

        every, first = self.expansion(scaled, data, d * V, work), Ts[0].shape[1]
        sample = data.sample(work)
        outputs = d[sample] * self.outputs(every, K, d * V, sample)[:, :first]
        error, dtype = _mean_square(outputs - KV[sample, :first]), attempt.dtype
        if dtype == "float64" and not np.trace(error) <= _RECOMPUTE**2 * _spread(KV[:, :first], d):
            KV = work.ops.to_host(K.multiply(work.ops.from_host(V)))
            error = _mean_square(outputs - KV[sample, :first])
        solutions: list[Solution] = []
        stop = 0
        for inside, moments, T in zip(masks, each, Ts, strict=True):
            at = slice(stop, stop := stop + T.shape[1])
            kept = inside[:, None] * d
            weight, mean = float(np.sum(kept**2)), kept.T @ KV[:, at] / np.sum(kept**2)
            F = inside[:, None] * (KV[:, at] - d @ mean)
            rounding = error if not solutions else np.zeros((T.shape[1],) * 2)
            found = Regression(F.T @ T / weight, F.T @ F / weight, rounding, moments.label_whitener)
            if not solutions:
                left = norm(T - F - shift * V[:, at])
                found, dtype = _checked(found, every.steps[0].width, attempt, (left, norm(F)))
                if dtype == "float64" and method == "cholesky" and not left <= _UNSOLVED * norm(T):
                    raise indefinite(K, shift)
                dtype = max(dtype, task.precision) if attempt.mixed else dtype
            centred = every.then(Affine(np.eye(every.width)[:, at], -mean[0]))
            projection = Projection(centred, data.rows.layout, dtype, work.gpu)
            fitted = KV[:, at] / np.where(d > 0, d, np.inf) - mean
            solutions.append(Solution(projection, found, moments, method, fitted))
        return solutions

    def _tolerance(self, attempt: Attempt, rows: int) -> float:
        """Steps on a huge matrix are costly, so by default they stop at mixed accuracy."""
        is_default = (self.method, self.tol) == (DualSolver.method, DualSolver.tol)
        return _MIXED_TOLERANCE if is_default and attempt.mixed and rows >= _HUGE_ROWS else self.tol

    def solve_roughly(self, task: Task) -> Solution:
        """A fit that is only scored on other rows, for which mixed precision is ample."""
        plan, solver, labels = self.plan(task), self, label_covariances(task.data, task.work)
        if plan[0].dtype == "float32" and plan[0].method == "cg" and self.method == "auto":
            solver = replace(self, tol=max(self.tol, _ROUGH_TOLERANCE))
            plan = task.iterating("float32", True, _MIXED_STEPS), *plan[1:]
        return run(plan, partial(solver.solve, task, labels), task.work, quiet=True)[0]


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
        primal = scaled.scale[:, None] ** 2 * column_sums(data.rows, scaled.shift, weights, work)
        return CentredColumns(scaled.shift).then(Affine.linear(primal))

    def outputs(self, expansion: Map, K: KernelMatrix, weights: Host, rows: Host) -> Host:
        return host_outputs(expansion, K.data.rows, rows, K.work)


def column_sums(rows: Rows, shift: Host, weights: Host, work: Workspace) -> Host:
    """(X - shift)' weights."""
    if rows.mostly_zero:
        return CentredSparse.of(rows.sparse_block(slice(None)), shift).adjoint(weights)
    ops, origin = work.ops, work.ops.from_host(shift)
    spans = row_blocks(len(rows), work.block_rows(rows.width))
    blocks = ((rows.block(at, ops, "float64") - origin, weights[at]) for at in spans)
    return ops.to_host(sum(ops.matmul(x.T, ops.from_host(w)) for x, w in blocks))


class DualRegression(RidgeRegression):
    """Each fold costs most of another fit, so ridges are compared on a subsample."""

    data: Dataset

    def __init__(self, solver: DualSolver, task: Task, attempt: Attempt) -> None:
        data, work = self.data, self.work = task.data, task.work
        self._solver, self._task, self._attempt, self.mixed = solver, task, attempt, attempt.mixed
        self._rule, self.labels = solver.rule_of_thumb(data, work), label_covariances(data, work)
        folds = np.unique(self.fold_numbers()[data.present()]).tolist()
        self.folds = folds if task.validate and len(folds) > 1 else []
        self.iterates = attempt.method == "cg"
        self._beside: dict[tuple[int, float], Solution] = {}  # by fold and ridge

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
        return self.data.folds_of_present(FOLDS)

    def starting_ridges(self) -> list[float]:
        return [self._rule]

    def solve(self, ridge: float) -> Solution:
        task, numbers = replace(self._task, ridge=ridge), self.fold_numbers()
        folds = folds_beside(self, task)
        others = [(numbers != k) & (numbers >= 0) for k in folds]
        whole, *rough = self._solver.solve(task, self.labels, self._attempt, others)
        self._beside = {(k, ridge): solution for k, solution in zip(folds, rough, strict=False)}
        return whole

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        numbers, work = self.fold_numbers(), self.work
        held_out = replace(self.data, folds=np.where(numbers == fold, 0, -1))
        if solution := self._beside.get((fold, ridge)):
            held_out = replace(held_out, rows=read_rows(solution.fitted))
            same = Affine.linear(np.eye(held_out.rows.width))
            return solution, output_covariances(same, held_out, work.on_host())[0]
        rest = np.flatnonzero((numbers != fold) & (numbers >= 0))
        if not self.folds:  # a fit to a third of the rows costs a tenth as much, or less
            most = max(_SEARCH_ROWS, len(numbers) // 3)
            rest = np.sort(np.random.default_rng(fold).permutation(rest)[:most])
        train = self.data.select(rest)
        larger = ridge * self.labels.count / len(train)
        dtype = "float64" if self._attempt.dtype == "float64" else self._task.dtype
        solution = self._solver.solve_roughly(Task(train, work, larger, dtype=dtype))
        solution = replace(solution, fitted=None)  # which were those of other rows
        return solution, output_covariances(solution.projection.map, held_out, work)[0]


def _whitened(data: Dataset, labels: Covariances, work: Workspace) -> Host:
    """T, centred and whitened by these moments."""
    white = labels.label_whitener
    spans = row_blocks(len(data), work.block_rows(len(white)))
    return np.concatenate([(data.label_block(span) - labels.t_mean) @ white for span in spans])


def _checked(
    found: Regression, rank: int, attempt: Attempt, sizes: tuple[Any, Any]
) -> tuple[Regression, str]:
    """`found` and its map's type, if it is accurate. `sizes` are the residual's and the fit's."""
    if attempt.mixed:
        if not sizes[0] <= MIXED_ERROR * sizes[1]:
            raise LostPrecision("their residual stays too large")
        return accept_mixed(found, rank, MIXED_ERROR)
    if attempt.dtype == "float32":
        check_float32(found, rank)
    return found, attempt.dtype


def _mean_square(differences: Host) -> Host:
    return np.asarray(differences.T @ differences / len(differences))


def _spread(KV: Host, d: Host) -> float:
    return float(np.sum((KV - d @ (d.T @ KV) / len(d)) ** 2) / len(d))
