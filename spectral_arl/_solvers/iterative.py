"""Ridge regression by conjugate gradients, on features whose covariance is never formed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Array, Host

from .._core.errors import LostPrecision
from .._data.dataset import Dataset
from .._data.split import MIN_ROWS_TO_VALIDATE
from .._mapping.maps import Affine, Map
from .._mapping.projection import Projection
from .._moments.covariances import Covariances, too_large
from .._theory.spectral import Regression
from .base import RidgeRegression, Solution, calibration_folds, folds_beside
from .conjugate_gradients import Iteration, Operator, columns_to_continue, conjugate_gradients
from .plan import Task

_ALL_ROWS = -2  # a fold number that no row has, so the fit without it is the fit to all rows


class FeatureMatrix(ABC):
    """The n x m features A of the rows, roughly centred, on which the penalty is the identity.

    All arguments and results are on the device, in float64.
    """

    width: int
    steps: int  # the most steps that conjugate gradients may take
    tolerance: float  # the residual at which they stop, relative to the right-hand side
    fold_tolerance: float  # the looser tolerance of a fit that is only scored
    max_error: float  # the largest `solution_error` that is accepted
    mixed: bool = False  # whether A is in float32

    @abstractmethod
    def times(self, U: Array) -> Array:
        """The product A U."""

    @abstractmethod
    def adjoint(self, R: Array) -> Array:
        """The product A'R."""

    def normal(self, U: Array, weights: Array) -> Array:
        """The product A'(weights * A U), with a weight for each row and column of A U."""
        return self.adjoint(weights * self.times(U))

    @abstractmethod
    def preconditioner(self, ridge: float) -> Operator:
        """An operator close to (C + ridge I)^-1, for the covariance C of the features."""

    @abstractmethod
    def as_map(self, U: Array) -> Map:
        """The map from a row of X to its row of A U."""

    @abstractmethod
    def solution_error(self, U: Array, residual: Array, cross: Array, ridge: float) -> float:
        """Estimate the relative error of U, from its `residual` and right-hand side `cross`."""

    def checked(self, solution: Solution) -> Solution:
        """Return the fit to all the rows, or raise `LostPrecision` if its rounding is too large."""
        return solution


def iterative_bytes(data: Dataset, features: int, folds: int) -> int:
    """The bytes of conjugate gradients' arrays, with a row for each row of X or each feature."""
    columns = data.label_width * (1 + max(1, folds))
    return 8 * (len(data) * (5 * columns + 6 * data.label_width) + 12 * features * columns)


@dataclass(frozen=True)
class _Systems:
    """The normal equations of several fits, side by side, with a column for each whitened label.

    For each column, `weights` has the rows' shares in its fit, `means` the features' mean in that
    fit, and `cross` their covariance with the label. `labels` has each fit's moments.
    """

    labels: list[Covariances]
    weights: Array
    means: Array
    cross: Array

    @property
    def widths(self) -> list[int]:
        """The number of columns of each fit."""
        return [labels.label_whitener.shape[1] for labels in self.labels]


class IterativeRegression(RidgeRegression):
    """Solves for U = (C + ridge I)^-1 C_xt by conjugate gradients on a `FeatureMatrix`.

    C is the covariance of the features, and C_xt their covariance with the labels. The fits without
    each fold share their passes over the features. Scores come from the fitted values that were
    reached, so they hold however early a fit stops.
    """

    data: Dataset
    iterates = True

    def __init__(self, matrix: FeatureMatrix, task: Task, folds: int, rule: float) -> None:
        """`folds` is how many folds to validate on, or 0. `rule` is the ridge to start from."""
        data, ops = task.data, task.work.ops
        self.data, self.work = data, task.work
        self._matrix, self._task, self._rule = matrix, task, rule
        self.mixed = matrix.mixed
        self.feature_count = matrix.width
        self._numbers = data.fold_numbers(folds or calibration_folds(data))
        self._weights = np.ones(len(data)) if data.weights is None else data.weights
        present = np.flatnonzero(np.bincount(self._numbers, self._weights)).tolist()
        can_validate = folds and len(present) > 1 and len(data.present()) >= MIN_ROWS_TO_VALIDATE
        self.folds = present if can_validate else []
        self._T = data.placed_labels(slice(None), ops)
        self._systems: dict[tuple[int, ...], _Systems] = {}
        # The results of `solve_without` by fold, all for the last ridge that was solved.
        self._held_out: dict[int, tuple[Solution, Covariances]] = {}
        self._held_out_ridge = 0.0
        self.labels = self._moments(self._T[:, :1], self._numbers >= 0)

    def fold_numbers(self) -> Host:
        return self._numbers

    def starting_ridges(self) -> list[float]:
        return [self._rule]

    @property
    def scored_folds(self) -> Sequence[int]:
        """Every fold is scored if the ridge is still to be chosen, and otherwise the first."""
        return self.folds if self._task.ridge is None else self.folds[:1]

    def solve(self, ridge: float) -> Solution:
        """Fit all the rows, and in the same passes each wanted fold that is not yet solved."""
        wanted = folds_beside(self, self._task)
        others = [k for k in wanted if not self._is_solved(k, ridge)]
        return self._matrix.checked(self._solve((_ALL_ROWS, *others), ridge))

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        if not self._is_solved(fold, ridge):
            self._solve(tuple(self.folds) if fold in self.folds else (fold,), ridge)
        return self._held_out[fold]

    def _is_solved(self, fold: int, ridge: float) -> bool:
        return self._held_out_ridge == ridge and fold in self._held_out

    def _solve(self, folds: tuple[int, ...], ridge: float) -> Solution:
        """Fit without each of the `folds`, keep the held-out results, and return the first fit."""
        matrix = self._matrix
        systems = self._systems_without(folds)
        U, multiply = self._iterate(systems, ridge, folds[0] == _ALL_ROWS)
        if folds[0] == _ALL_ROWS:
            own, cross = (a[:, : systems.widths[0]] for a in (U, systems.cross))
            error = matrix.solution_error(own, cross - multiply(own), cross, ridge)
            if not error <= matrix.max_error:
                raise LostPrecision(f"their residual stays at {error:.1e}")
        F = matrix.times(U)
        if self._held_out_ridge != ridge:
            self._held_out_ridge = ridge
            self._held_out = {}
        solutions = []
        edges = pairwise(accumulate(systems.widths, initial=0))
        for k, labels, (a, b) in zip(folds, systems.labels, edges, strict=True):
            solution, mean = self._solution(U[:, a:b], F[:, a:b], self._numbers != k, labels)
            solutions.append(solution)
            if k != _ALL_ROWS:
                held_out = self._moments(F[:, a:b], self._numbers == k)
                self._held_out[k] = (
                    replace(solution, fitted=self.work.ops.to_host(F[:, a:b]) - mean),
                    replace(held_out, x_mean=held_out.x_mean - mean),
                )
        return solutions[0]

    def _shares(self, among: Host) -> Array:
        """Each row's share of the weight of the rows `among`, as a column on the device."""
        ops = self.work.ops
        weights = ops.astype(ops.from_host(among[:, None], "int8"), "float64")
        if self.data.weights is not None:
            weights = weights * ops.from_host(self.data.weights[:, None])
        return weights / ops.xp.sum(weights)

    def _moments(self, F: Array, among: Host) -> Covariances:
        """The covariances of the columns of F and the labels, on the rows that `among` marks."""
        ops, xp = self.work.ops, self.work.ops.xp
        shares = self._shares(among)
        c = F.shape[1]
        counted = among & (self._weights > 0)
        both = xp.concat([F, self._T], axis=1)
        origin = ops.take_rows(both, np.array([counted.argmax()]))  # a constant becomes exactly 0
        both -= origin
        mean = ops.matmul(shares.T, both)
        both -= mean
        joint, (mean,) = ops.all_to_host([ops.matmul((shares * both).T, both), origin + mean])
        if not np.isfinite(joint[c:, c:]).all():
            raise too_large("Y or S")
        sizes = int(counted.sum()), float(self._weights @ among)
        blocks = joint[:c, :c], joint[:c, c:], joint[c:, c:]
        return Covariances(*sizes, mean[:c], mean[c:], *blocks, frozenset([ops.name]))

    def _systems_without(self, folds: tuple[int, ...]) -> _Systems:
        """The normal equations of the fits without each of the `folds`. The last are cached."""
        if folds not in self._systems:
            ops, xp = self.work.ops, self.work.ops.xp
            labels = [self._moments(self._T[:, :1], self._numbers != k) for k in folds]
            shares = [self._shares(self._numbers != k) for k in folds]
            white = [
                w * ops.matmul(self._T - ops.from_host(t.t_mean), ops.from_host(t.label_whitener))
                for w, t in zip(shares, labels, strict=True)
            ]
            sums = self._matrix.adjoint(xp.concat(shares + white, axis=1))
            fit = ops.from_host(
                np.repeat(np.arange(len(folds)), [w.shape[1] for w in white]), "int64"
            )
            weights, means = (
                xp.take(a.T, fit, axis=0).T for a in (xp.concat(shares, axis=1), sums)
            )
            self._systems = {folds: _Systems(labels, weights, means, sums[:, len(folds) :])}
        return self._systems[folds]

    def _iterate(
        self, systems: _Systems, ridge: float, has_full_fit: bool
    ) -> tuple[Array, Operator]:
        """Solve the `systems`, and return U and the operator that multiplies by their matrices.

        With `has_full_fit`, the first system is the fit to all the rows. It has the tighter
        tolerance, and goes on after the others have stopped.
        """
        ops, matrix = self.work.ops, self._matrix
        fit_ridges = [ridge * self.labels.weight / labels.weight for labels in systems.labels]
        ridges = ops.from_host(np.repeat(fit_ridges, systems.widths))
        first = systems.widths[0] if has_full_fit else 0
        goals: Host | None = None  # each column's squared residual at convergence

        def multiply(U: Array) -> Array:
            means, weights = systems.means[:, : U.shape[1]], systems.weights[:, : U.shape[1]]
            mean_part = means * ops.column_sums(means * U)
            return matrix.normal(U, weights) - mean_part + ridges[: U.shape[1]] * U

        def active_columns(iteration: Iteration) -> int:
            nonlocal goals
            energy = iteration.energy
            if goals is None:  # they are relative to the residuals before the first step
                in_full_fit = np.arange(len(energy)) < first
                tolerance = np.where(in_full_fit, matrix.tolerance, matrix.fold_tolerance)
                goals = tolerance**2 * np.maximum(energy, 1e-4 * energy.max(initial=0))
            return columns_to_continue(energy > goals[: len(energy)], first)

        inverse = matrix.preconditioner(fit_ridges[0])
        U, _ = conjugate_gradients(
            multiply, inverse, systems.cross, active_columns, matrix.steps, self.work
        )
        return U, multiply

    def _solution(
        self, U: Array, F: Array, among: Host, labels: Covariances
    ) -> tuple[Solution, Host]:
        """The solution with weights U on the rows `among`, and the mean there of F = A U.

        The solution's fitted values are F less that mean.
        """
        moments = self._moments(F, among)
        layout = self.data.rows.layout
        zeros = np.zeros_like(moments.xx)
        unknown = Regression(zeros, zeros, zeros, labels.label_whitener)
        projection = Projection(self._matrix.as_map(U), layout, "float64", self.work.gpu)
        return rescored(Solution(projection, unknown, labels, "cg"), moments), moments.x_mean


def rescored(solution: Solution, moments: Covariances) -> Solution:
    """Centre and score `solution` by the `moments` of its fitted values with the labels."""
    regression = replace(
        solution.regression, ft=moments.xt @ solution.regression.whitener, ff=moments.xx
    )
    centred = solution.projection.then(Affine(np.eye(len(moments.xx)), -moments.x_mean))
    return replace(solution, projection=centred, regression=regression)
