"""Ridge regression on a finite set of features, from their second moments."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from spectral_arl_backends import Host, adapter_for

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._input.layout import Layout
from .._kernels import LINEAR, ScaledKernel
from .._maps import Affine, CentredColumns
from .._moments.blocks import Features
from .._moments.covariances import Covariances, Folds, constant_rows, covariances
from .._moments.scales import warn_of_extremes
from .._precision import (
    EPS,
    FLOAT32_LABELS,
    cancellation_floor,
    dominated,
    inverse_spread,
    is_constant,
    rank_cutoff,
    spectral_norm,
    usual_spread,
)
from .._projection import Projection
from .._workspace import Workspace
from .base import (
    FEWER_LABELS,
    FEWEST_ROWS,
    RidgeRegression,
    Solution,
    Solver,
    calibration_folds,
    check_eigh,
    check_float32,
    label_bytes,
)
from .equations import NormalEquations, Penalty

_MATRICES = 7  # m x m arrays in float64, at the peak of a solve
_EIGH_MATRICES = 5  # more, for an eigendecomposition
_MOST_EXTREME = 1e12  # standard deviations of the usual rows
_FAR_SMALLER = 1e-4  # a column's variance, over the median one


@dataclass(frozen=True, kw_only=True)
class FeatureSet(Features):
    """Features of rows with the columns `layout`, and the penalty that a ridge puts on them.

    Their moments are accurate enough for any ridge from `least_ridge` up. If they are the columns
    of X in another basis, `to_columns` maps them back.
    """

    layout: Layout
    penalty: Penalty = field(default_factory=Penalty)
    least_ridge: float = 0.0
    to_columns: Affine | None = None

    def of_columns(self, moments: Covariances) -> Covariances:
        """The `moments` of these features, in the basis that the user knows."""
        back = self.to_columns
        return moments.map_features(back.weights, back.offset) if back else moments

    def projection(self, weights: Host, mean: Host, work: Workspace) -> Projection:
        """The map (features(x) - mean) weights."""
        if (ops := adapter_for(self.factor)) is None:
            combined = self.map.combined(weights, mean, work.dtype)
        else:
            folded = ops.solve_triangular(self.factor, ops.from_host(weights), transpose=True)
            combined = self.map.then(Affine(ops.to_host(folded), -mean @ weights))
        return Projection(combined, self.layout, work.dtype, work.gpu)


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
        enough = len(present) > 1 and sum(part.count for part in present.values()) >= FEWEST_ROWS
        self.folds = list(present) if enough else []
        self._equations_without: dict[int, NormalEquations] = {}
        first, self.feature_count = next(iter(present)), features.map.width
        self.labels = self._without(first).moments + present[first] if enough else moments.total()
        self.equations = self._equations(self.labels)

    def _equations(self, moments: Covariances) -> NormalEquations:
        return NormalEquations(moments, self.features.penalty, self.work.dtype)

    def _without(self, fold: int) -> NormalEquations:
        if fold not in self._equations_without:
            rest = (part for k, part in enumerate(self._moments.parts) if part and k != fold)
            self._equations_without[fold] = self._equations(reduce(add, rest))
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
        solution, _ = self._solve(self.equations, ridge, self._method)
        if self.work.dtype == "float32":
            spread = np.sqrt(np.diagonal(tt))[:, None]
            if spectral_norm(spread * self.labels.label_whitener) ** 2 * FLOAT32_LABELS > 1:
                raise LostPrecision("columns of Y and S are nearly dependent")
            check_float32(solution.regression, varying)
        return solution

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        if fold in self.folds and (held_out := self._moments.parts[fold]):
            equations = self._without(fold)
        else:
            equations, held_out = self._split_off(fold)
        train = equations.moments
        solution, weights = self._solve(
            equations, ridge * self.labels.weight / train.weight, "auto"
        )
        return solution, held_out.map_features(weights, -train.x_mean @ weights)

    def _split_off(self, fold: int) -> tuple[NormalEquations, Covariances]:
        """Read one fold again, and take its moments away from those of all the rows."""
        assert self.data is not None
        data = replace(self.data, folds=np.where(self.fold_numbers() == fold, 0, -1))
        part = covariances(data, replace(self.work, progress=False), self.features).total()
        rest = self.labels + replace(part, count=-part.count, weight=-part.weight)
        # Whatever varies only in that fold is left with rounding errors, which must count as zero.
        noise = (100 * EPS[self.work.dtype]) ** 0.5
        varies = np.diagonal(rest.tt) > 100 * EPS["float64"] * np.diagonal(self.labels.tt)
        floor = np.maximum(
            self.features.penalty.floor, noise * np.sqrt(abs(self.equations.variance))
        )
        penalty = replace(self.features.penalty, floor=floor)
        return NormalEquations(
            replace(rest, xt=rest.xt * varies, tt=rest.tt * np.outer(varies, varies)),
            penalty,
            self.work.dtype,
        ), part

    def _solve(
        self, equations: NormalEquations, ridge: float, method: str
    ) -> tuple[Solution, Host]:
        weights, regression, method = equations.solve(ridge, method)
        projection = self.features.projection(weights, equations.moments.x_mean, self.work)
        return Solution(projection, regression, equations.moments, method), weights


@dataclass(frozen=True, kw_only=True)
class PrimalSolver(Solver):
    """A solver that works from the second moments of `count` features.

    `noun` names those features, and `advice` says what to do if they need too much memory.
    """

    count: int
    noun: ClassVar[str]
    copies: ClassVar[int] = 6  # of an array with a row of X for each feature
    advice: str

    @abstractmethod
    def features(self, data: Dataset, ridge: float, work: Workspace) -> FeatureSet:
        """The features, in a form whose moments are accurate enough for `ridge` and any larger."""

    def refined(
        self, features: FeatureSet, moments: Covariances, data: Dataset, work: Workspace
    ) -> FeatureSet:
        """`features`, or better ones if their `moments` show that the rows must be read again."""
        return features

    def approximates(self, data: Dataset) -> bool:
        return 4 * self.count < len(data)

    @property
    def fold_count(self) -> int:
        """Each fold costs an m x m factorisation for every ridge that is tried."""
        return 5 if self.count <= 1000 else 3

    def memory_needed(
        self, data: Dataset, ridge: float | None, validate: bool, solves: bool = True
    ) -> tuple[int, int]:
        """The bytes for the features, and for the labels.

        Unless it `solves` for an encoder, the labels need no more than their own moments.
        """
        count, labels, folds = self.count, data.label_width, self.fold_count * validate
        width = max(data.rows.width, self.scaled.width)
        matrices = _MATRICES + 2 * max(0, folds - 1) + _EIGH_MATRICES * (ridge == 0)
        need = 8 * (matrices * count**2 + (self.copies * count + 128) * width)
        if solves and data.target.attributes:
            return need, label_bytes(labels, count, folds or 2)
        return need, 8 * (8 + 3 * folds) * labels * (labels + 2 * count)

    def check_memory(
        self,
        data: Dataset,
        ridge: float | None,
        validate: bool,
        work: Workspace,
        solves: bool = True,
    ) -> None:
        need, for_labels = self.memory_needed(data, ridge, validate, solves)
        count, labels = self.count, data.label_width
        job = f"A fit with {count:,} {self.noun}" + f" and {labels:,} label columns" * (labels > 0)
        work.check_memory(
            need + for_labels, job, self.advice if need > for_labels else FEWER_LABELS
        )
        if ridge == 0 and data.target.attributes:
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

    def features(self, data: Dataset, ridge: float, work: Workspace) -> FeatureSet:
        layout = data.rows.layout
        floor = cancellation_floor(data.rows.host(data.sample(work)))
        penalty = Penalty(
            None, data.rows.precision, ~layout.indicators & self.standardize, floor=floor
        )
        return FeatureSet(CentredColumns(np.zeros(self.count)), layout=layout, penalty=penalty)

    def refined(
        self, features: FeatureSet, moments: Covariances, data: Dataset, work: Workspace
    ) -> FeatureSet:
        """A row that is extreme in several columns leaves their covariance no digits for the rest.

        The few directions of such rows are still accurate. With those shrunk to the scale of the
        usual rows, a second pass is as accurate as a QR factorisation.
        """
        penalty, ops, variance = features.penalty, moments.ops, moments.variance
        centre, spread = usual_spread(data.rows.host(data.sample(work)))
        if len(far := dominated(variance, spread)) and work.dtype == "float32":
            raise LostPrecision("a few rows lie far from the rest")
        warn_of_extremes(data.rows, variance, centre, spread)
        if len(far) < 2:
            return features
        fallback = np.minimum(np.sqrt(np.maximum(variance, 0)), np.median(spread[spread > 0]))
        spread = np.where(spread > 0, spread, fallback)
        spread *= ~is_constant(variance, moments.x_mean, data.rows.precision, penalty.floor)
        scale = inverse_spread(spread**2)
        values, vectors = np.linalg.eigh(scale[:, None] * ops.to_host(moments.xx) * scale)
        if values[-1] > _MOST_EXTREME**2:
            raise ValueError(
                f"{data.rows.name} has values over {_MOST_EXTREME:g} times as far out as the rest,"
                " which leaves float64 no digits for the other rows. Drop or correct them."
            )
        extreme = values > max(1e6, rank_cutoff(len(values)) * values[-1])
        V, size, identity = vectors[:, extreme], np.sqrt(values[extreme]), np.eye(len(values))
        forth = scale[:, None] * (identity + V * (1 / size - 1) @ V.T)
        back = Affine((identity + V * (size - 1) @ V.T) * spread, centre)
        diagonal = np.where(penalty.standardized, spread**2, 1)
        matrix = ops.from_host(forth.T * diagonal @ forth)
        mixed = CentredColumns(centre).then(Affine.linear(forth))
        return replace(features, map=mixed, penalty=Penalty(matrix), to_columns=back)

    def regression(
        self, data: Dataset, ridge: float | None, validate: bool, work: Workspace
    ) -> PrimalRegression:
        def on(features: FeatureSet) -> PrimalRegression:
            moments = covariances(data, work, features, folds=self.fold_count if validate else 1)
            return PrimalRegression(features, moments, work, data=data, method=self.method)

        first = on(self.features(data, 0.0, work))
        features = self.refined(first.features, first.labels, data, work)
        if features is first.features:
            return first
        del first  # whose matrices would otherwise count twice
        return on(features)
