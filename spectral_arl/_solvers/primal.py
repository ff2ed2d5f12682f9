"""Ridge regression on a finite set of features, from their second moments."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from spectral_arl_backends import Array, Host

from .._data.dataset import Dataset
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._errors import LostPrecision
from .._kernels import LINEAR, ScaledKernel
from .._maps import KernelFeatures
from .._moments.covariances import Covariances, Folds, constant_rows, covariances
from .._precision import EPS, FLOAT32_LABELS, spectral_norm
from .._workspace import Workspace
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
_EIGH_MATRICES = 5  # more, for an eigendecomposition
_FAR_SMALLER = 1e-4  # a column's variance, over the median one


class PrimalRegression(RidgeRegression):
    """W = (C + ridge P)^+ C_xt, from the covariances of `features` in each fold.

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
        enough = (
            len(present) > 1
            and sum(part.count for part in present.values()) >= MIN_ROWS_TO_VALIDATE
        )
        self.folds = list(present) if enough else []
        self._equations_without: dict[int, NormalEquations] = {}
        first, self.feature_count = next(iter(present)), features.map.width
        self.labels = self._without(first).moments + present[first] if enough else moments.total()
        self.equations = features.equations(self.labels)

    def leading(self, count: int) -> "PrimalRegression":
        """The regression on the first `count` landmarks, from the same moments."""
        features, own = self.features, slice(min(count, self.features.map.width))
        kernel = features.map
        assert isinstance(kernel, KernelFeatures)
        factor, matrix = (
            None if a is None else a[own, own] for a in (features.factor, features.penalty.matrix)
        )
        kernel = replace(kernel, landmarks=kernel.landmarks[own])
        features = replace(features, map=kernel, factor=factor, penalty=Penalty(matrix))
        parts = tuple(part and part.leading(own.stop) for part in self._moments.parts)
        return PrimalRegression(features, Folds(parts), self.work, data=self.data, rule=self._rule)

    def _without(self, fold: int) -> NormalEquations:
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
        """By default (the variance of all whitened features, or of the median raw column) / n.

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
        median, least = float(np.median(variances)) / rows, float(variances.min()) / rows
        return [median, least] if least < _FAR_SMALLER * median else [median]

    def solve(self, ridge: float) -> Solution:
        varying, tt = int(np.sum(self.equations.variance > 0)), self.labels.tt
        if not varying:
            raise constant_rows("X")
        (solved,) = solve_together([self._request(self.equations, ridge)], self._method)
        solution = self._solution(solved, self.labels)
        if self.features.dtype == "float32":
            spread = np.sqrt(np.diagonal(tt))[:, None]
            if spectral_norm(spread * self.labels.label_whitener) ** 2 * FLOAT32_LABELS > 1:
                raise LostPrecision("columns of Y and S are nearly dependent")
            check_float32(solution.regression, varying)
        return solution

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        return self.solve_without_each([fold], ridge)[0]

    def solve_without_each(
        self, folds: Sequence[int], ridge: float
    ) -> list[tuple[Solution, Covariances]]:
        """The device is waited for once, for all the `folds`."""
        splits, found = list(map(self._split, folds)), []
        requests = [
            self._request(equations, ridge * self.labels.weight / equations.moments.weight, part)
            for equations, part in splits
        ]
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
        """Ask also for the unwhitened weights, and the fitted values' covariance on `others`."""

        def extras(weights: Array) -> list[Array]:
            unwhitened = self.features.unwhitened(weights, equations.ops)
            return [unwhitened, *(moments.covariance_of(weights) for moments in others)]

        return Request(equations, ridge, extras)

    def _solution(self, solved: Solved, moments: Covariances) -> Solution:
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
    copies: ClassVar[int] = 6  # of an array with a row of X for each feature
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
        """Each fold costs an m x m factorisation for every ridge that is tried."""
        return min(self.most_folds, FOLDS if self.count <= 1000 else 3)

    def memory_needed(self, task: Task, solves: bool = True) -> tuple[int, int]:
        """The bytes for the features, and for the labels.

        Unless it `solves` for an encoder, the labels need no more than their own moments.
        """
        data, count, folds = task.data, self.count, self.fold_count * task.validate
        labels = data.label_width
        width = max(data.rows.width, self.scaled.width)
        matrices = _MATRICES + 2 * max(0, folds - 1) + _EIGH_MATRICES * (task.ridge == 0)
        need = 8 * (matrices * count**2 + (self.copies * count + 128) * width)
        if solves and data.target.attributes:
            return need, label_bytes(labels, count, folds or 2)
        return need, 8 * (8 + 3 * folds) * labels * (labels + 2 * count)

    def check_memory(self, task: Task, solves: bool = True) -> None:
        need, for_labels = self.memory_needed(task, solves)
        data, work, count, labels = task.data, task.work, self.count, task.data.label_width
        job = f"A fit with {count:,} {self.noun}" + f" and {labels:,} label columns" * (labels > 0)
        work.check_memory(
            need + for_labels, job, self.advice if need > for_labels else FEWER_LABELS
        )
        if task.ridge == 0 and data.target.attributes:
            check_eigh(work.ops, count, "Use a ridge above 0.")


@dataclass(frozen=True, kw_only=True)
class LinearSolver(PrimalSolver):
    """The features are the columns of X."""

    method: str = "auto"
    noun = "columns"
    copies = 4
    advice: str = "Use fewer columns, or allow more memory."

    @classmethod
    def of(cls, columns: int, standardize: bool = False, **settings: Any) -> "LinearSolver":
        scaled = ScaledKernel.unscaled(LINEAR, columns)
        return cls(scaled=scaled, count=columns, standardize=standardize, **settings)

    def adapted(self, data: Dataset, work: Workspace) -> Self:
        """The moments themselves give the columns' means and scales."""
        return self

    def features(
        self, data: Dataset, ridge: float, work: Workspace, dtype: str = "float64"
    ) -> FeatureSet:
        return column_features(data, self.standardize, work, dtype)

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> PrimalRegression:
        data, work, folds = task.data, task.work, self.fold_count if task.validate else 1
        columns = self.features(data, 0.0, work, attempt.dtype)
        (features,), moments = feature_moments([columns], data, folds, work)
        return PrimalRegression(features, moments, work, data=data, method=self.method)
