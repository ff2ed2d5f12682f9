"""Ridge regression on the exact n x n kernel matrix: choose a method, run it, check its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.linalg import norm

from spectral_arl_backends import Array, Host

from .._core.advice import python_only, setting
from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import MIXED_ERROR, inverse_spread, limit_spread
from .._core.workspace import Workspace, row_blocks
from .._data.dataset import Dataset
from .._data.rows import Rows
from .._data.sparse import CentredSparse
from .._data.split import FOLDS
from .._input.matrices import read_rows
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import Affine, CentredColumns, KernelFeatures, Map
from .._mapping.projection import Projection, host_outputs, outputs_on
from .._moments.covariances import Covariances, label_covariances, output_covariances
from .._theory.spectral import Regression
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
from .factorisations import solve_cholesky, solve_eigh
from .plan import DIRECT, Attempt, Plan, Task, run
from .tiles import KernelMatrix, indefinite, tile_size

# CG stands for conjugate gradients. Mixed precision is CG in float64 on a kernel in float32.
_CG_USUAL_STEPS = 30  # a Cholesky factorisation must cost more steps than this for CG to be tried
_MIXED_STEPS = 200  # the most steps in mixed precision, after which float64 takes over
_MIXED_ROWS = 4000  # with fewer rows, even slow float64 takes no time
# With more rows than these, recomputing the kernel takes hours, so CG must be asked for.
_CG_MOST_ROWS_ON_CPU = 100_000
_CG_MOST_ROWS_ON_GPU = 2_000_000
_HUGE_ROWS = 20_000  # this many float32 rows get mixed precision, and CG stops at its accuracy
_MIXED_TOLERANCE = MIXED_ERROR / 2
_SCORED_FOLD_TOLERANCE = 5e-3  # of CG, for a fit without one fold that gives a validation score
_CALIBRATION_FOLD_TOLERANCE = 5e-2  # and for one that only calibrates probabilities
_ROUGH_TOLERANCE = 5e-4  # of CG, in `solve_roughly`
_RECOMPUTE = 1e-10  # the error of a method's own K V, above which the product is formed outright
_UNSOLVED = 1e-2  # the residual, relative to the labels, above which a factorisation has failed
_SEARCH_ROWS = 1500  # the size of the subsample on which the ridge is chosen
NYSTROM = setting("landmarks", python="solver=sa.Nystrom()")


@dataclass(frozen=True)
class _Fit:
    """One of the regressions that a solve takes on together.

    `inside` marks its rows, and `labels` has the moments of their labels. `T` is its right-hand
    side: the whitened labels times the roots of the rows' weights, with zeros in the other rows.
    `columns` is its place among the columns of the solution.
    """

    inside: Host
    labels: Covariances
    T: Host
    columns: slice


@dataclass(frozen=True)
class _DualWeights:
    """The solution V of all the fits side by side, and its product `KV` with the kernel matrix.

    `expansion` maps a new row to its uncentred fitted values. `error` is the covariance of the
    difference between that map and `KV` on a sample of the rows, for the first fit.
    """

    V: Host
    KV: Host
    expansion: Map
    error: Host


@dataclass(frozen=True, kw_only=True)
class DualSolver(Solver):
    """Solves for V = (K + n ridge I)^+ T, with K the centred kernel matrix and T the labels.

    The model stores the rows. `method` is "cholesky", "eigh", "cg" or "auto", and `tol` is the
    residual, relative to the fitted values, at which conjugate gradients stop.
    """

    method: str = "auto"
    tol: float = 1e-5
    copies_of_x: ClassVar[int] = 4  # that are made on the way to a model that stores X

    def memory_needed(
        self, attempt: Attempt, data: Dataset, work: Workspace, fits: int = 2
    ) -> float:
        """The peak bytes, while this number of `fits` is solved or while the model is made."""
        n, d = len(data), max(data.rows.width, self.scaled.width)
        model = 8 * n * (self.copies_of_x * d + 4 * fits * data.label_width)
        small = label_bytes(data.label_width, d, FOLDS) + 8 * 128 * d
        return max(self._solve_bytes(attempt, data, work, fits), model) + small

    def _solve_bytes(self, attempt: Attempt, data: Dataset, work: Workspace, fits: int) -> float:
        """The peak bytes while the attempt's method solves for this number of `fits`."""
        n, d = len(data), max(data.rows.width, self.scaled.width)
        itemsize = np.dtype(attempt.dtype).itemsize
        tile = min(n, tile_size(work, d))
        entries_by_method = {
            "cholesky": n * (n + tile) / 2,
            "eigh": (7 if work.ops.on_gpu else 5) * n**2,
            "cg": 0,
        }
        matrices = itemsize * (entries_by_method[attempt.method] + 4 * tile * (tile + d))
        vectors = 14 * (data.label_width + 1) * (fits if attempt.method == "cg" else 1)
        # `KernelMatrix` keeps the scaled rows for both sides of the kernel if they are small.
        x_bytes = n * d * itemsize
        operands = 2 * x_bytes if x_bytes < work.memory / 32 else min(x_bytes, work.memory / 8)
        return matrices + 8 * n * vectors + operands

    def cost(self, task: Task) -> float:
        """The estimated time of conjugate gradients, which is what a large problem gets."""
        data, ops = task.data, task.work.ops
        itemsize = np.dtype(self.plan(task)[0].dtype).itemsize
        entries = len(data) ** 2 / 2
        recomputed_share = max(0.0, 1 - 0.7 * task.work.memory / (itemsize * entries))
        steps = _CG_USUAL_STEPS * itemsize / 4
        columns = data.label_width * (FOLDS if task.every_fold else 1)
        evaluating = kernel_cost(self.scaled, data) * (1 + steps * recomputed_share)
        multiplying = steps * pass_cost(columns, ops.on_gpu)
        return entries * (evaluating + multiplying) * (1 if itemsize == 4 else ops.float64_slowdown)

    def _methods(self, task: Task, dtype: str) -> Plan:
        """The attempts in one precision, from the fastest to the surest."""
        if task.ridge == 0:
            if self.method in ("cholesky", "cg"):
                raise needs_eigh(self.method)
            return (Attempt("eigh", dtype),)
        if self.method != "auto":
            return (Attempt(self.method, dtype),)
        data, work = task.data, task.work
        cholesky = Attempt("cholesky", dtype)
        if self.memory_needed(cholesky, data, work) > work.memory:
            most_rows = _CG_MOST_ROWS_ON_GPU if work.ops.on_gpu else _CG_MOST_ROWS_ON_CPU
            if len(data) <= most_rows:
                return (Attempt("cg", dtype),)
            return (cholesky,)  # which `check_memory` refuses, with advice
        # This many steps cost as much as the factorisation. A pass is bound by memory: it costs
        # as much as 60 operations an entry, or 4 a column.
        steps = len(data) // (3 * max(60, 4 * data.label_width))
        if steps >= _CG_USUAL_STEPS:
            return Attempt("cg", dtype, steps=steps), cholesky
        return (cholesky,)

    def plan(self, task: Task) -> Plan:
        """The attempts to make: in float32 and mixed precision if they suit, then in float64.

        Mixed precision follows a float32 factorisation because conjugate gradients correct the
        rounding that builds up in one.
        """
        in_float64 = self._methods(task, "float64")
        in_float32 = task.in_float32(self._methods(task, "float32")[0])
        rows = len(task.data)
        is_large = rows >= _MIXED_ROWS
        is_huge = task.precision == "float32" and rows >= _HUGE_ROWS and self.method == "auto"
        wants_mixed = is_huge or task.dtype == "float32" or (task.avoids_float64 and is_large)
        if not wants_mixed or task.ridge == 0 or self.method not in ("auto", "cg"):
            return (in_float32, *in_float64) if task.precision == "float32" else in_float64
        mixed = task.cg_attempt("float32", expected=True, steps=_MIXED_STEPS)
        if in_float32.method == "cg" or (is_large and task.ridge is None):
            return mixed, *in_float64
        return in_float32, mixed, *in_float64

    def check_memory(self, task: Task) -> None:
        if task.data.is_distributed:
            raise InvalidValueError(
                f"solver=sa.Exact({self.method!r}) needs all of X in one place, but X is a Dask"
                " array. Use sa.Nystrom() or sa.RandomFeatures(), or pass X.compute()."
            )
        self._check_attempt(task, self.plan(task)[0])

    def _check_attempt(self, task: Task, attempt: Attempt) -> None:
        """Refuse an attempt that needs too much memory, or too large an eigendecomposition."""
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
        """The scaled kernel to use with this `ridge`."""
        return self.scaled

    def expansion(self, scaled: ScaledKernel, data: Dataset, weights: Host, work: Workspace) -> Map:
        """The map x -> the sum over the rows a of k(x, a) times their `weights`."""
        present = data.present()
        return KernelFeatures(scaled, data.rows.host(present)).then(Affine.linear(weights[present]))

    def outputs(self, expansion: Map, K: KernelMatrix, weights: Host, rows: Host) -> Host:
        """Evaluate the `expansion` of these `weights` on a few `rows` of the data, in float64.

        The kernel is symmetric, so those few serve as its landmarks, and all the others stream by
        in blocks. No float64 copy of the whole table is made.
        """
        data, ops = K.data, K.work.ops
        few = KernelFeatures(K.scaled, data.rows.host(rows))
        return _sum_over_rows(
            lambda block, own: ops.matmul(own.T, block), few, data.rows, weights, K.work
        ).T

    def solve(
        self, task: Task, labels: Covariances, attempt: Attempt, others: Sequence[Host] = ()
    ) -> list[Solution]:
        """Solve the regression on all the task's rows, whose labels have the moments `labels`.

        That fit is the first in the list. `others` has masks of further sets of rows. Conjugate
        gradients fit the first few of those too, roughly, and their solutions follow in order.
        """
        self._check_attempt(task, attempt)
        data, work = task.data, task.work
        ridge = task.ridge or 0.0
        shift = len(data) * ridge
        masks = self._rows_of_fits(task, attempt, others)
        moments = [labels]
        moments += [label_covariances(data.select(m.nonzero()[0]), work) for m in masks[1:]]
        K = KernelMatrix(data, self.kernel_at(ridge), work, attempt.dtype)
        fits = _set_up_fits(K, masks, moments)

        V, KV = self._run_method(K, fits, shift, task, attempt)
        weights = self._expanded(K, V, KV, fits[0].columns)
        del KV  # which `_expanded` may have replaced

        solutions, dtype = [], attempt.dtype
        for fit in fits:
            mean, F, regression = _fitted_values(K, weights, fit)
            if fit is fits[0]:  # the others are rough, so only this one is checked
                regression, dtype = _checked(K, weights, fit, F, regression, shift, attempt)
                if attempt.mixed:
                    dtype = max(dtype, task.precision)
            solutions.append(_solution(K, weights, fit, mean, regression, dtype, attempt.method))
        return solutions

    def _rows_of_fits(self, task: Task, attempt: Attempt, others: Sequence[Host]) -> list[Host]:
        """A mask of the rows of each fit to solve now: all rows, then the `others` that fit in.

        Only conjugate gradients solve several fits at once. A fit that is left out for want of
        memory is later solved on its own.
        """
        data, work = task.data, task.work
        masks = [np.ones(len(data), bool)]
        if attempt.method == "cg":
            masks += others
        while (
            len(masks) > 2 and self.memory_needed(attempt, data, work, len(masks)) > work.memory / 2
        ):
            masks.pop()
        return masks

    def _run_method(
        self, K: KernelMatrix, fits: list[_Fit], shift: float, task: Task, attempt: Attempt
    ) -> tuple[Host, Host]:
        """V and K V for the `fits`, by the attempt's method. `shift` is n times the ridge."""
        if attempt.method != "cg":
            factorise = solve_eigh if attempt.method == "eigh" else solve_cholesky
            V, KV = factorise(K, fits[0].T, shift)
            K.release()
            return V, KV
        spare = 0.85 * (K.work.memory - self._solve_bytes(attempt, K.data, K.work, len(fits)))
        fold_tolerance = _SCORED_FOLD_TOLERANCE if task.validate else _CALIBRATION_FOLD_TOLERANCE
        tolerances = self._tolerance(attempt, len(K)), fold_tolerance
        systems = [(fit.inside, fit.T) for fit in fits]
        return solve_cg(K, systems, shift, tolerances, attempt.steps, spare)

    def _expanded(self, K: KernelMatrix, V: Host, KV: Host, first: slice) -> _DualWeights:
        """Make the map of the weights V, and compare it with `KV` in the `first` fit's columns.

        Each method gets K V as a by-product. If that is inaccurate in float64, it is recomputed.
        """
        data, work, ops = K.data, K.work, K.work.ops
        d = K.sqrt_weights[:, None]
        expansion = self.expansion(K.scaled, data, d * V, work)
        sample = data.sample(work)
        outputs = d[sample] * self.outputs(expansion, K, d * V, sample)[:, first]
        error = _mean_square(outputs - KV[sample, first])
        if K.dtype == "float64":
            limit = _RECOMPUTE**2 * _total_variance(KV[:, first], d)
            if not np.trace(error) <= limit:
                KV = ops.to_host(K.multiply(ops.from_host(V)))
                error = _mean_square(outputs - KV[sample, first])
        return _DualWeights(V, KV, expansion, error)

    def _tolerance(self, attempt: Attempt, rows: int) -> float:
        """The residual at which conjugate gradients stop, for the fit to all the rows.

        Steps on a huge matrix are costly, so by default they stop at the accuracy of mixed
        precision.
        """
        is_default = (self.method, self.tol) == (DualSolver.method, DualSolver.tol)
        return _MIXED_TOLERANCE if is_default and attempt.mixed and rows >= _HUGE_ROWS else self.tol

    def solve_roughly(self, task: Task) -> Solution:
        """Solve a fit that is only scored on other rows, for which mixed precision is ample."""
        plan = self.plan(task)
        labels = label_covariances(task.data, task.work)
        solver = self
        if plan[0].dtype == "float32" and plan[0].method == "cg" and self.method == "auto":
            solver = replace(self, tol=max(self.tol, _ROUGH_TOLERANCE))
            plan = task.cg_attempt("float32", expected=True, steps=_MIXED_STEPS), *plan[1:]
        return run(plan, partial(solver.solve, task, labels), task.work, quiet=True)[0]


class LinearDualSolver(DualSolver):
    """The dual solve for a linear kernel on many columns. The model has a weight for each."""

    copies_of_x = 0

    def kernel_at(self, ridge: float) -> ScaledKernel:
        """The scaled kernel, whose columns are evened out if there is no ridge.

        Their scales must then lie close enough together for the rank to be judged.
        """
        if ridge or not self.columns:
            return self.scaled
        scale = self.scaled.scale
        spread = np.sqrt(self.columns.variance) * scale
        return replace(self.scaled, scale=scale * limit_spread(spread) * inverse_spread(spread**2))

    def expansion(self, scaled: ScaledKernel, data: Dataset, weights: Host, work: Workspace) -> Map:
        """The kernel expansion of `weights`, collapsed into one weight for each column of X."""
        primal = scaled.scale[:, None] ** 2 * column_sums(data.rows, scaled.shift, weights, work)
        return CentredColumns(scaled.shift).then(Affine.linear(primal))

    def outputs(self, expansion: Map, K: KernelMatrix, weights: Host, rows: Host) -> Host:
        return host_outputs(expansion, K.data.rows, rows, K.work)


def column_sums(rows: Rows, shift: Host, weights: Host, work: Workspace) -> Host:
    """The sum of the rows less `shift`, for each column of `weights`: (X - shift)' weights."""
    if rows.mostly_zero:
        return CentredSparse.of(rows.sparse_block(slice(None)), shift).adjoint(weights)
    return _sum_over_rows(
        lambda block, own: work.ops.matmul(block.T, own), CentredColumns(shift), rows, weights, work
    )


def _sum_over_rows(
    product: Callable[[Array, Array], Array],
    features: Map,
    rows: Rows,
    weights: Host,
    work: Workspace,
) -> Host:
    """The sum, over blocks of all `rows`, of the `product` of their `features` and `weights`."""
    total: Array = 0
    start = 0
    for block in outputs_on(features, rows, None, work):
        stop = start + block.shape[0]
        total = total + product(block, work.ops.from_host(weights[start:stop]))
        start = stop
        del block  # before the next one is computed
    return work.ops.to_host(total)


class DualRegression(RidgeRegression):
    """The exact kernel regression on some rows, solved afresh for each ridge.

    Each fold costs most of another fit, so ridges are compared on a subsample.
    """

    data: Dataset

    def __init__(self, solver: DualSolver, task: Task, attempt: Attempt) -> None:
        data, work = task.data, task.work
        self.data, self.work = data, work
        self._solver, self._task, self._attempt = solver, task, attempt
        self.mixed = attempt.mixed
        self._rule = solver.rule_of_thumb(data, work)
        self.labels = label_covariances(data, work)
        folds = np.unique(self.fold_numbers()[data.present()]).tolist()
        self.folds = folds if task.validate and len(folds) > 1 else []
        self.iterates = attempt.method == "cg"
        # The fits without one fold that the last `solve` gave too, by fold and ridge.
        self._fold_fits: dict[tuple[int, float], Solution] = {}

    @property
    def scored_folds(self) -> Sequence[int]:
        """Only the first fold is scored, and none if a label is constant on the other rows."""
        train = self.fold_numbers() > min(self.folds, default=0)
        return self.folds[:1] if all(y.varies(train) for y in self.data.labels) else []

    def for_search(self) -> RidgeRegression | None:
        """The regression on a subsample, by Nystrom's method with every row as a landmark.

        With all the rows as landmarks, that method is exact.
        """
        if not self.folds:
            return None
        small = TuningSubsample.draw(self._solver, self.data, _SEARCH_ROWS, _SEARCH_ROWS, self.work)
        return small.regression(self._solver.scaled) if small else None

    def fold_numbers(self) -> Host:
        return self.data.folds_of_present(FOLDS)

    def starting_ridges(self) -> list[float]:
        return [self._rule]

    def solve(self, ridge: float) -> Solution:
        task = replace(self._task, ridge=ridge)
        numbers = self.fold_numbers()
        folds = folds_beside(self, task)
        others = [(numbers != k) & (numbers >= 0) for k in folds]
        whole, *rough = self._solver.solve(task, self.labels, self._attempt, others)
        self._fold_fits = {(k, ridge): solution for k, solution in zip(folds, rough, strict=False)}
        return whole

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        numbers, work = self.fold_numbers(), self.work
        held_out = replace(self.data, folds=np.where(numbers == fold, 0, -1))
        if solution := self._fold_fits.get((fold, ridge)):
            held_out = replace(held_out, rows=read_rows(solution.fitted))
            identity = Affine.linear(np.eye(held_out.rows.width))
            return solution, output_covariances(identity, held_out, work.on_host())[0]
        rest = np.flatnonzero((numbers != fold) & (numbers >= 0))
        if not self.folds:  # a fit to a third of the rows costs a tenth as much, or less
            most = max(_SEARCH_ROWS, len(numbers) // 3)
            rest = np.sort(np.random.default_rng(fold).permutation(rest)[:most])
        train = self.data.select(rest)
        larger_ridge = ridge * self.labels.count / len(train)
        dtype = "float64" if self._attempt.dtype == "float64" else self._task.dtype
        solution = self._solver.solve_roughly(Task(train, work, larger_ridge, dtype=dtype))
        solution = replace(solution, fitted=None)  # these were numbered as the rows of `train`
        return solution, output_covariances(solution.projection.map, held_out, work)[0]


def _set_up_fits(K: KernelMatrix, masks: list[Host], moments: list[Covariances]) -> list[_Fit]:
    """The fit to the rows of each mask, whose labels have the corresponding `moments`."""
    d = K.sqrt_weights[:, None]
    fits, start = [], 0
    for inside, labels in zip(masks, moments, strict=True):
        T = inside[:, None] * d * _whitened_labels(K.data, labels, K.work)
        fits.append(_Fit(inside, labels, T, slice(start, start + T.shape[1])))
        start += T.shape[1]
    return fits


def _whitened_labels(data: Dataset, labels: Covariances, work: Workspace) -> Host:
    """The labels of all the rows, centred and whitened by the moments `labels`."""
    white = labels.label_whitener
    spans = row_blocks(len(data), work.block_rows(len(white)))
    return np.concatenate([(data.label_block(span) - labels.t_mean) @ white for span in spans])


def _fitted_values(
    K: KernelMatrix, weights: _DualWeights, fit: _Fit
) -> tuple[Host, Host, Regression]:
    """The mean of one fit's values on its rows, those values F once centred, and their moments.

    F is weighted and masked like `fit.T`. The moments claim no rounding error until `_checked`.
    """
    d = K.sqrt_weights[:, None]
    KV, T = weights.KV[:, fit.columns], fit.T
    kept = fit.inside[:, None] * d
    total = float(np.sum(kept**2))
    mean = kept.T @ KV / total
    F = fit.inside[:, None] * (KV - d @ mean)
    no_error = np.zeros((T.shape[1], T.shape[1]))
    regression = Regression(F.T @ T / total, F.T @ F / total, no_error, fit.labels.label_whitener)
    return mean, F, regression


def _checked(
    K: KernelMatrix,
    weights: _DualWeights,
    fit: _Fit,
    F: Host,
    regression: Regression,
    shift: float,
    attempt: Attempt,
) -> tuple[Regression, str]:
    """Refuse an inaccurate fit to all the rows, whose centred fitted values are F.

    Returns its `regression` with the rounding error filled in, and the type that its map needs.
    """
    regression = replace(regression, error=weights.error)
    residual = norm(fit.T - F - shift * weights.V[:, fit.columns])
    rank = weights.expansion.steps[0].width
    if attempt.mixed:
        if not residual <= MIXED_ERROR * norm(F):
            raise LostPrecision("their residual stays too large")
        return accept_mixed(regression, rank, MIXED_ERROR)
    if attempt.dtype == "float32":
        check_float32(regression, rank)
    elif attempt.method == "cholesky" and not residual <= _UNSOLVED * norm(fit.T):
        raise indefinite(K, shift)
    return regression, attempt.dtype


def _solution(
    K: KernelMatrix,
    weights: _DualWeights,
    fit: _Fit,
    mean: Host,
    regression: Regression,
    dtype: str,
    method: str,
) -> Solution:
    """One fit as a `Solution`: its columns of the map and of the fitted values, less `mean`."""
    d = K.sqrt_weights[:, None]
    selection = np.eye(weights.expansion.width)[:, fit.columns]
    centred = weights.expansion.then(Affine(selection, -mean[0]))
    projection = Projection(centred, K.data.rows.layout, dtype, K.work.gpu)
    fitted = weights.KV[:, fit.columns] / np.where(d > 0, d, np.inf) - mean
    return Solution(projection, regression, fit.labels, method, fitted)


def _mean_square(differences: Host) -> Host:
    """The uncentred covariance of the columns of `differences`."""
    return np.asarray(differences.T @ differences / len(differences))


def _total_variance(KV: Host, d: Host) -> float:
    """The summed variance of the columns of `KV`, whose rows carry the root weights `d`."""
    return float(np.sum((KV - d @ (d.T @ KV) / len(d)) ** 2) / len(d))
