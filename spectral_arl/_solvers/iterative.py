"""Ridge regression by conjugate gradients, on features whose covariance is never formed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Array, Host

from .._data.dataset import Dataset
from .._data.split import MIN_ROWS_TO_VALIDATE
from .._errors import LostPrecision
from .._maps import Affine, Map
from .._moments.covariances import Covariances, too_large
from .._projection import Projection
from .._spectral import Regression
from .._workspace import Workspace
from .base import RidgeRegression, Solution, calibration_folds, folds_beside
from .plan import Task

Operator = Callable[[Array], Array]

_ALL_ROWS = -2  # as the fold that is left out, since no row is in it


class FeatureMatrix(ABC):
    """The n x m features A of the rows, roughly centred, on which the penalty is the identity.

    All arguments and results are on the device, in float64.
    """

    width: int
    steps: int  # the most that conjugate gradients may take
    tolerance: float  # of the residual, relative to the right-hand side
    fold_tolerance: float  # the same, for a fit that is only scored
    max_error: float  # the `solution_error` that is accepted
    mixed: bool = False  # whether A is in float32

    @abstractmethod
    def times(self, U: Array) -> Array:
        """A U."""

    @abstractmethod
    def adjoint(self, R: Array) -> Array:
        """A'R."""

    def normal(self, U: Array, weights: Array) -> Array:
        """A'(weights * A U), with weights for each row and column."""
        return self.adjoint(weights * self.times(U))

    @abstractmethod
    def preconditioner(self, ridge: float) -> Operator:
        """About (C + ridge I)^-1, for the covariance C of the features."""

    @abstractmethod
    def as_map(self, U: Array) -> Map:
        """The map from a row of X to its row of A U."""

    @abstractmethod
    def solution_error(self, U: Array, residual: Array, cross: Array, ridge: float) -> float:
        """About how far U is from the solution for `cross`, given its `residual`, as a share."""

    def checked(self, solution: Solution) -> Solution:
        """The fit to all the rows, once its rounding is known to be small."""
        return solution


def iterative_bytes(data: Dataset, features: int, folds: int) -> int:
    """The memory of the arrays with a row for each row of the data, or for each feature."""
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
        return [labels.label_whitener.shape[1] for labels in self.labels]


class IterativeRegression(RidgeRegression):
    """U = (C + ridge I)^-1 C_xt. The fits without each fold share their passes over the features.

    Scores come from the fitted values that were reached, so they hold however early a fit stops.
    """

    data: Dataset
    iterates = True

    def __init__(self, matrix: FeatureMatrix, task: Task, folds: int, rule: float) -> None:
        """`folds` is how many to validate on, or 0."""
        data, work, ops, self.mixed = task.data, task.work, task.work.ops, matrix.mixed
        self._matrix, self.data, self._rule, self.work = matrix, data, rule, work
        self._task, self.feature_count = task, matrix.width
        self._numbers = data.fold_numbers(folds or calibration_folds(data))
        self._weights = np.ones(len(data)) if data.weights is None else data.weights
        present = np.flatnonzero(np.bincount(self._numbers, self._weights)).tolist()
        self.folds = (
            present
            if folds and len(present) > 1 and len(data.present()) >= MIN_ROWS_TO_VALIDATE
            else []
        )
        self._T = data.placed_labels(slice(None), ops)
        self._systems: dict[tuple[int, ...], _Systems] = {}
        self._held_out: tuple[float, dict[int, tuple[Solution, Covariances]]] = 0.0, {}
        self.labels = self._moments(self._T[:, :1], self._numbers >= 0)

    def fold_numbers(self) -> Host:
        return self._numbers

    def starting_ridges(self) -> list[float]:
        return [self._rule]

    @property
    def scored_folds(self) -> Sequence[int]:
        return self.folds if self._task.ridge is None else self.folds[:1]

    def solve(self, ridge: float) -> Solution:
        """The folds that are wanted, and are not solved yet, share its passes."""
        wanted = folds_beside(self, self._task)
        others = [k for k in wanted if self._held_out[0] != ridge or k not in self._held_out[1]]
        return self._matrix.checked(self._solve((_ALL_ROWS, *others), ridge))

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        if self._held_out[0] != ridge or fold not in self._held_out[1]:
            self._solve(tuple(self.folds) if fold in self.folds else (fold,), ridge)
        return self._held_out[1][fold]

    def _solve(self, folds: tuple[int, ...], ridge: float) -> Solution:
        """Fit without each of the `folds`, and return the first fit. The held-out ones are kept."""
        matrix, systems = self._matrix, self._systems_without(folds)
        U, multiply = self._iterate(systems, ridge, folds[0] == _ALL_ROWS)
        if folds[0] == _ALL_ROWS:
            own, cross = (a[:, : systems.widths[0]] for a in (U, systems.cross))
            error = matrix.solution_error(own, cross - multiply(own), cross, ridge)
            if not error <= matrix.max_error:
                raise LostPrecision(f"their residual stays at {error:.1e}")
        F, solutions = matrix.times(U), []
        self._held_out = ridge, self._held_out[1] if self._held_out[0] == ridge else {}
        edges = pairwise(accumulate(systems.widths, initial=0))
        for k, labels, (a, b) in zip(folds, systems.labels, edges, strict=True):
            solution, mean = self._solution(U[:, a:b], F[:, a:b], self._numbers != k, labels)
            solutions.append(solution)
            if k != _ALL_ROWS:
                held_out = self._moments(F[:, a:b], self._numbers == k)
                self._held_out[1][k] = (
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
        """Of the columns of F with the labels, on the rows `among`."""
        ops, xp, shares, c = self.work.ops, self.work.ops.xp, self._shares(among), F.shape[1]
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

    def _iterate(self, systems: _Systems, ridge: float, is_final: bool) -> tuple[Array, Operator]:
        """U, and the product with the systems' matrices. If it `is_final`, the first goes on."""
        ops, matrix = self.work.ops, self._matrix
        each = [ridge * self.labels.weight / labels.weight for labels in systems.labels]
        ridges, first = ops.from_host(np.repeat(each, systems.widths)), systems.widths[0] * is_final
        goals: list[Host] = []

        def multiply(U: Array) -> Array:
            means, weights = systems.means[:, : U.shape[1]], systems.weights[:, : U.shape[1]]
            mean_part = means * ops.column_sums(means * U)
            return matrix.normal(U, weights) - mean_part + ridges[: U.shape[1]] * U

        def unsettled(step: Step) -> int:
            energy = step.energy
            if not goals:
                tolerance = np.where(
                    np.arange(len(energy)) < first, matrix.tolerance, matrix.fold_tolerance
                )
                goals.append(tolerance**2 * np.maximum(energy, 1e-4 * energy.max(initial=0)))
            return still_needed(energy > goals[0][: len(energy)], first)

        inverse = matrix.preconditioner(each[0])
        return conjugate_gradients(
            multiply, inverse, systems.cross, unsettled, matrix.steps, self.work
        )[0], multiply

    def _solution(
        self, U: Array, F: Array, among: Host, labels: Covariances
    ) -> tuple[Solution, Host]:
        """The fit to the rows `among`, whose fitted values are F less the mean that is returned."""
        moments, layout = self._moments(F, among), self.data.rows.layout
        zeros = np.zeros_like(moments.xx)
        unknown = Regression(zeros, zeros, zeros, labels.label_whitener)
        projection = Projection(self._matrix.as_map(U), layout, "float64", self.work.gpu)
        return rescored(Solution(projection, unknown, labels, "cg"), moments), moments.x_mean


def rescored(solution: Solution, moments: Covariances) -> Solution:
    """`solution`, centred and scored by these `moments` of its fitted values with the labels."""
    regression = replace(
        solution.regression, ft=moments.xt @ solution.regression.whitener, ff=moments.xx
    )
    centred = solution.projection.then(Affine(np.eye(len(moments.xx)), -moments.x_mean))
    return replace(solution, projection=centred, regression=regression)


@dataclass(frozen=True)
class Step:
    """What the host learns of each column before a step of conjugate gradients.

    `energy` is R' precondition(R) for the residual R, `curvature` is P'A P for the last direction
    P, and `measures` are those that the caller asked for.
    """

    energy: Host
    curvature: Host
    measures: list[Host]


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    B: Array,
    unsettled: Callable[[Step], int],
    steps: int,
    work: Workspace,
    measure: Callable[[Array, Array], list[Array]] = lambda U, residual: [],
) -> tuple[Array, Array]:
    """U with A U = B, for the columns of B side by side, and the residual R = B - A U.

    Before each step, `unsettled` says how many of the first columns go on, so the operators must
    take any number of the first columns. That is the step's only wait for the device.
    """
    ops, xp = work.ops, work.ops.xp

    def ratios(a: Array, b: Array) -> Array:
        """a / b, and 0 for a column that has nothing left to solve."""
        return xp.where(b > 0, a / xp.where(b > 0, b, xp.ones_like(b)), xp.zeros_like(a))

    U, direction, residual = xp.zeros_like(B), xp.zeros_like(B), B
    energy = curvature = ops.from_host(np.zeros(B.shape[1]))
    settled = []
    for count in work.track(range(steps + 1), "conjugate gradients"):
        guess = precondition(residual)
        energy, before = ops.column_sums(residual * guess), energy
        known = ops.all_to_host([energy, curvature, *measure(U, residual)])
        if not (width := unsettled(Step(known[0], known[1], known[2:]))) or count == steps:
            break
        direction = guess + ratios(energy, before) * direction
        if width < energy.shape[0]:
            settled.append((U[:, width:], residual[:, width:]))
            U, residual, direction = (a[:, :width] for a in (U, residual, direction))
            energy = energy[:width]
        image = multiply(direction)
        curvature = ops.column_sums(direction * image)
        step = ratios(energy, curvature)
        U, residual = U + step * direction, residual - step * image
    U, residual = (
        xp.concat(list(a), axis=1) for a in zip((U, residual), *settled[::-1], strict=True)
    )
    return U, residual


def still_needed(unsolved: Host, first: int) -> int:
    """How many columns go on: all while any after the `first` is `unsolved`, and then those."""
    return len(unsolved) if unsolved[first:].any() else first * bool(unsolved.any())
