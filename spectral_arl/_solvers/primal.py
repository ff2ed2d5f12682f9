"""Ridge regression on a finite set of features, from their second moments."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from spectral_arl_backends import Array, Host

from .._core.errors import LostPrecision
from .._core.precision import EPS, FLOAT32_LABELS, spectral_norm
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._mapping.kernels import LINEAR, ScaledKernel
from .._mapping.maps import KernelFeatures
from .._moments.covariances import Covariances, Folds, constant_rows, covariances
from .base import (
    FEWER_LABELS,
    RidgeRegression,
    Solution,
    Solver,
    calibration_folds,
    check_eigh,
    check_float32,
    label_bytes,
)
from .equations import NormalEquations, Penalty, Request, Solved, solve_together
from .features import FeatureSet, column_features, feature_moments
from .plan import DIRECT, Attempt, Task

_MATRICES = 7  # m x m arrays in float64, at the peak of a solve
_EIGH_MATRICES = 5  # further such arrays, for an eigendecomposition
_FAR_SMALLER = 1e-4  # a column with less than this share of the median variance is far smaller


class PrimalRegression(RidgeRegression):
    """Solves for W = (C + ridge P)^+ C_xt, from the covariances of `features` in each fold.

    C is the covariance of the features, C_xt their covariance with the labels, and P the matrix of
    their `Penalty`.

    `rule` is the rule of thumb for the ridge, which by default is taken from the covariances.
    """

    def __init__(
        self,
        features: FeatureSet,
        moments: Folds,
        work: Workspace,
        *,
        data: Dataset | None = None,
        method: str = "auto",
        rule: float | None = None,
    ) -> None:
        self.features, self.work, self.data = features, work, data
        self._moments, self._method, self._rule = moments, method, rule
        present = {k: part for k, part in enumerate(moments.parts) if part}
        rows = sum(part.count for part in present.values())
        can_validate = len(present) > 1 and rows >= MIN_ROWS_TO_VALIDATE
        self.folds = list(present) if can_validate else []
        self.feature_count = features.map.width
        self._equations_without: dict[int, NormalEquations] = {}
        first = next(iter(present))
        if can_validate:  # the sum of the other folds is needed anyway
            self.labels = self._without(first).moments + present[first]
        else:
            self.labels = moments.total()
        self.equations = features.equations(self.labels)

    def leading(self, count: int) -> "PrimalRegression":
        """The regression on the first `count` landmarks, from the same moments."""
        features = self.features
        own = slice(min(count, features.map.width))
        kernel = features.map
        assert isinstance(kernel, KernelFeatures)
        factor = None if features.factor is None else features.factor[own, own]
        matrix = None if features.penalty.matrix is None else features.penalty.matrix[own, own]
        kernel = replace(kernel, landmarks=kernel.landmarks[own])
        features = replace(features, map=kernel, factor=factor, penalty=Penalty(matrix))
        parts = tuple(part and part.leading(own.stop) for part in self._moments.parts)
        return PrimalRegression(features, Folds(parts), self.work, data=self.data, rule=self._rule)

    def _without(self, fold: int) -> NormalEquations:
        """The normal equations of all the folds but one, which are cached."""
        if fold not in self._equations_without:
            rest = (part for k, part in enumerate(self._moments.parts) if part and k != fold)
            self._equations_without[fold] = self.features.equations(reduce(add, rest))
        return self._equations_without[fold]

    def fold_numbers(self) -> Host:
        return self._fold_numbers

    @cached_property
    def _fold_numbers(self) -> Host:
        assert self.data is not None
        count = len(self._moments.parts) if self.folds else calibration_folds(self.data)
        return self.data.fold_numbers(count)

    def starting_ridges(self) -> list[float]:
        """The ridges from which a search starts: `rule` if given, or else a variance over n.

        That variance is the sum over all whitened features, or that of the median raw column.

        The ridge would shut out a far smaller column, and no single step of a search would show
        that, so such a column gives a second start.
        """
        if self._rule:
            return [self._rule]
        equations, rows = self.equations, self.labels.count
        if self.features.to_columns:  # these features have variance 1 on the usual rows
            penalties = equations.ops.to_host(equations.ops.xp.linalg.diagonal(equations.penalty))
            return [1 / float(np.median(penalties[penalties > 0])) / rows]
        if not self.features.penalty.columns:
            return [float(equations.variance.sum()) / rows]
        variances = 1 / equations.diagonal[equations.diagonal > 0]
        if not len(variances):
            return [1 / rows]
        median = float(np.median(variances)) / rows
        least = float(variances.min()) / rows
        return [median, least] if least < _FAR_SMALLER * median else [median]

    def solve(self, ridge: float) -> Solution:
        varying = int(np.sum(self.equations.variance > 0))
        if not varying:
            raise constant_rows("X")
        (solved,) = solve_together([self._request(self.equations, ridge)], self._method)
        solution = self._solution(solved, self.labels)
        if self.features.dtype == "float32":
            spread = np.sqrt(np.diagonal(self.labels.tt))[:, None]
            if spectral_norm(spread * self.labels.label_whitener) ** 2 * FLOAT32_LABELS > 1:
                raise LostPrecision("columns of Y and S are nearly dependent")
            check_float32(solution.regression, varying)
        return solution

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        return self.solve_without_each([fold], ridge)[0]

    def solve_without_each(
        self, folds: Sequence[int], ridge: float
    ) -> list[tuple[Solution, Covariances]]:
        """Solve without each of the `folds`, with one wait for the device for all of them."""
        splits = [self._split(fold) for fold in folds]
        requests = [
            self._request(equations, ridge * self.labels.weight / equations.moments.weight, part)
            for equations, part in splits
        ]
        found = []
        for (equations, part), solved in zip(splits, solve_together(requests), strict=True):
            train, weights = equations.moments, solved.weights
            held_out = part.mapped(weights, -train.x_mean @ weights, solved.extras[1])
            found.append((self._solution(solved, train), held_out))
        return found

    def _split(self, fold: int) -> tuple[NormalEquations, Covariances]:
        """The equations of the other folds, and the moments of this one."""
        if fold in self.folds and (held_out := self._moments.parts[fold]):
            return self._without(fold), held_out
        return self._split_off(fold)

    def _split_off(self, fold: int) -> tuple[NormalEquations, Covariances]:
        """Read one fold again, and take its moments away from those of all the rows."""
        assert self.data is not None
        data = replace(self.data, folds=np.where(self.fold_numbers() == fold, 0, -1))
        part = covariances(data, replace(self.work, progress=False), self.features).total()
        rest = self.labels + replace(part, count=-part.count, weight=-part.weight)
        # Whatever varies only in that fold is left with rounding errors, which must count as zero.
        noise = (100 * EPS[self.features.dtype]) ** 0.5
        varies = np.diagonal(rest.tt) > 100 * EPS["float64"] * np.diagonal(self.labels.tt)
        floor = np.maximum(
            self.features.penalty.floor, noise * np.sqrt(abs(self.equations.variance))
        )
        penalty = replace(self.features.penalty, floor=floor)
        rest = replace(rest, xt=rest.xt * varies, tt=rest.tt * np.outer(varies, varies))
        return NormalEquations(rest, penalty, self.features.dtype), part

    def _request(self, equations: NormalEquations, ridge: float, *others: Covariances) -> Request:
        """A request to solve `equations`, with the `extras` that the host will need.

        Those are the unwhitened weights, then the fitted values' covariance on each of `others`.
        """

        def extras(weights: Array) -> list[Array]:
            unwhitened = self.features.unwhitened(weights, equations.ops)
            return [unwhitened, *(moments.covariance_of(weights) for moments in others)]

        return Request(equations, ridge, extras)

    def _solution(self, solved: Solved, moments: Covariances) -> Solution:
        """The `Solution` for weights that were `solved` on rows with these `moments`."""
        weights, unwhitened = solved.weights, solved.extras[0]
        projection = self.features.projection(weights, moments.x_mean, self.work, unwhitened)
        return Solution(projection, solved.regression, moments, solved.method)


@dataclass(frozen=True, kw_only=True)
class PrimalSolver(Solver):
    """A solver that works from the second moments of `count` features.

    `noun` names those features, and `advice` says what to do if they need too much memory.
    """

    count: int
    most_folds: int = FOLDS
    noun: ClassVar[str]
    copies: ClassVar[int] = 6  # how many arrays of `count` rows, each as wide as X, a fit holds
    advice: str

    @abstractmethod
    def features(
        self, data: Dataset, ridge: float, work: Workspace, dtype: str = "float64"
    ) -> FeatureSet:
        """The features, in a form whose moments are accurate enough for `ridge` and any larger."""

    def approximates(self, data: Dataset) -> bool:
        return 4 * self.count < len(data)

    @property
    def fold_count(self) -> int:
        """The number of folds for cross-validation, which is smaller with many features.

        Each fold costs an m x m factorisation for every ridge that is tried.
        """
        return min(self.most_folds, FOLDS if self.count <= 1000 else 3)

    def validation_folds(self, task: Task) -> int:
        """The number of folds that this task validates on, which is 0 if it does not."""
        return self.fold_count if task.validate else 0

    def memory_needed(self, task: Task, solves: bool = True) -> tuple[int, int]:
        """The bytes that a fit needs for the features, and the bytes for the labels.

        Unless it `solves` for an encoder, the labels need no more than their own moments.
        """
        data, count = task.data, self.count
        folds = self.validation_folds(task)
        labels = data.label_width
        width = max(data.rows.width, self.scaled.width)
        matrices = _MATRICES + 2 * max(0, folds - 1)
        if task.ridge == 0:
            matrices += _EIGH_MATRICES
        need = 8 * (matrices * count**2 + (self.copies * count + 128) * width)
        if solves and data.target.attributes:
            return need, label_bytes(labels, count, folds or 2)
        return need, 8 * (8 + 3 * folds) * labels * (labels + 2 * count)

    def check_memory(self, task: Task, solves: bool = True) -> None:
        need, for_labels = self.memory_needed(task, solves)
        data, work, count, labels = task.data, task.work, self.count, task.data.label_width
        job = f"A fit with {count:,} {self.noun}"
        if labels > 0:
            job += f" and {labels:,} label columns"
        advice = self.advice if need > for_labels else FEWER_LABELS
        work.check_memory(need + for_labels, job, advice)
        if task.ridge == 0 and data.target.attributes:
            check_eigh(work.ops, count, "Use a ridge above 0.")


@dataclass(frozen=True, kw_only=True)
class LinearSolver(PrimalSolver):
    """Solves the linear regression, whose features are the columns of X."""

    method: str = "auto"
    noun = "columns"
    copies = 4
    advice: str = "Use fewer columns, or allow more memory."

    @classmethod
    def of(cls, columns: int, standardize: bool = False, **settings: Any) -> "LinearSolver":
        """A solver for an X with this number of `columns`."""
        scaled = ScaledKernel.unscaled(LINEAR, columns)
        return cls(scaled=scaled, count=columns, standardize=standardize, **settings)

    def adapted(self, data: Dataset, work: Workspace) -> Self:
        """Return the solver unchanged, as the moments give the columns' means and scales."""
        return self

    def features(
        self, data: Dataset, ridge: float, work: Workspace, dtype: str = "float64"
    ) -> FeatureSet:
        return column_features(data, self.standardize, work, dtype)

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> PrimalRegression:
        data, work = task.data, task.work
        folds = self.fold_count if task.validate else 1
        columns = self.features(data, 0.0, work, attempt.dtype)
        (features,), moments = feature_moments([columns], data, folds, work)
        return PrimalRegression(features, moments, work, data=data, method=self.method)
