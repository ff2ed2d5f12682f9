"""Ridge regression on a finite set of features, from their second moments."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import Any, ClassVar, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_for

from .._errors import LostPrecision
from .._input.dataset import Dataset
from .._input.rows import Layout
from .._kernels import LINEAR, ScaledKernel
from .._maps import Affine, CentredColumns
from .._moments.columns import warn_of_extremes
from .._moments.covariances import Covariances, Features, Folds, constant_rows, covariances, moved
from .._precision import (
    EPS,
    FLOAT32_LABELS,
    STANDARDIZED_ROUNDING,
    cancellation_floor,
    dominated,
    inverse_spread,
    is_constant,
    limit_spread,
    rank_cutoff,
    usual_spread,
    whitener,
)
from .._projection import Projection
from .._spectral import Regression
from .._workspace import Workspace
from .base import (
    FEWER_LABELS,
    FEWEST_ROWS,
    RidgeRegression,
    Solution,
    Solver,
    check_float32,
    label_bytes,
    needs_eigh,
)

_MATRICES = 7  # m x m arrays in float64, at the peak of a solve
_EIGH_MATRICES = 5  # more, for an eigendecomposition
_MOST_EXTREME = 1e12  # standard deviations of the usual rows
_FAR_SMALLER = 1e-4  # a column's variance, over the median one


@dataclass(frozen=True)
class Penalty:
    """The matrix P of the ridge: `matrix` if there is one, and otherwise a diagonal.

    That diagonal is a feature's variance where `standardized` is True, and `diagonal` elsewhere.
    `columns` names the precision of X when the features are its raw columns. Those have units of
    their own, which must not decide their rank, and one that varies by less than `floor`
    is constant.
    """

    matrix: Array = None
    columns: str | None = None
    standardized: Host | bool = False
    diagonal: Host | float = 1.0
    floor: Host | float = 0.0


@dataclass(frozen=True)
class InverseFactor:
    """The products with R and with R', where R R' inverts a matrix and R has `rank` columns."""

    apply: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    rank: int
    method: str


class NormalEquations:
    """C + ridge P for one set of covariances, scaled to a diagonal near 1, for any ridge."""

    def __init__(self, moments: Covariances, penalty: Penalty, dtype: str) -> None:
        ops = self.ops = moments.ops
        self.moments, self.dtype = moments, dtype
        variance = moments.variance
        self.penalty = None if penalty.matrix is None else moved(penalty.matrix, ops)
        if penalty.columns:
            mean = moments.x_mean * np.where(penalty.standardized, STANDARDIZED_ROUNDING, 1)
            constant = is_constant(variance, mean, penalty.columns, penalty.floor)
            variance = np.where(constant, 0, variance)
            self.scale = inverse_spread(variance)
            self.matrix = _scaled(moments.xx, self.scale, ops)
        else:
            self.scale, self.matrix = np.ones(len(variance)), moments.xx
        self.variance = variance
        eps = EPS[penalty.columns] if penalty.columns else 0.0
        self._rounding = np.minimum((eps * moments.x_mean * self.scale) ** 2 + eps**2, 1e-2)
        self.diagonal = np.where(penalty.standardized, variance, penalty.diagonal) * self.scale**2

    def solve(self, ridge: float, method: str = "auto") -> tuple[Host, Regression, str]:
        """The weights for the whitened labels, their fitted values' moments, and the method."""
        ops, scale, factor = self.ops, self.scale[:, None], self._inverse_factor(ridge, method)
        cross = self.moments.xt @ whitener(self.moments.tt)
        # Rounding perturbs entry (i, j) of C by about eps sd_i sd_j. Its effect on the fitted
        # values is estimated from a few random right-hand sides.
        spread = np.sqrt(np.maximum(self.variance, 0))[:, None]
        probes = spread * np.random.default_rng(0).standard_normal((len(spread), 4))
        right, count = ops.from_host(scale * np.hstack([cross, probes])), cross.shape[1]
        solved = scale * ops.to_host(factor.apply(factor.adjoint(right)))
        fitted = self.moments.map_features(solved).xx
        weights, gain = solved[:, :count], np.diagonal(fitted)[count:].mean()
        error = EPS[self.dtype] ** 2 * abs(gain) * (spread * weights).T @ (spread * weights)
        return weights, Regression(weights.T @ cross, fitted[:count, :count], error), factor.method

    def whitener(self, ridge: float) -> Host:
        """R with R'(C + ridge P) R = I, and as many columns as that matrix has rank."""
        factor = self._inverse_factor(ridge, "auto")
        identity = self.ops.from_host(np.eye(factor.rank))
        return np.asarray(self.scale[:, None] * self.ops.to_host(factor.apply(identity)))

    def _inverse_factor(self, ridge: float, method: str) -> InverseFactor:
        ops = self.ops
        if not ridge and method == "cholesky":
            raise needs_eigh(method)
        if self.penalty is None:
            # A constant column gets a row of the identity, or of zeros where rank is counted.
            diagonal = ridge * self.diagonal + ((self.scale == 0) & bool(ridge))
            matrix = ops.add_diagonal(self.matrix * 1.0, ops.from_host(diagonal))
        else:
            matrix = self.penalty * ridge
            matrix += self.matrix
        factor = _by_cholesky(matrix, ops) if ridge and method != "eigh" else None
        return factor or self._by_eigh(matrix)

    def _by_eigh(self, matrix: Array) -> InverseFactor:
        ops = self.ops
        values, vectors = ops.eigh(matrix)
        values = ops.to_host(values)
        # Rounding X to its own type leaves this much variance in a direction that has none.
        noise = ops.to_host(ops.matmul(ops.from_host(self._rounding[None]), vectors * vectors))[0]
        real = values > np.maximum(rank_cutoff(len(values)) * values[-1], noise)
        null, constant = int(np.sum(~real)), int(np.sum(self.scale == 0))
        weakest = values[min(constant, null, len(values) - 1)]
        if self.dtype == "float32" and weakest < 1e2 * EPS["float32"] * values[-1]:
            raise LostPrecision("the features are linearly dependent")
        inverse = ops.from_host(inverse_spread(values[real])[:, None])
        kept, lost = (ops.take_rows(vectors.T, np.flatnonzero(k)).T for k in (real, ~real))
        rescaled = null > constant and np.ptp(self.diagonal) > 0
        shorten = self._shortest(lost) if rescaled else lambda w: w
        return InverseFactor(
            lambda z: shorten(ops.matmul(kept, inverse * z)),
            lambda b: inverse * ops.matmul(kept.T, b),
            len(values) - null,
            "eigh",
        )

    def _shortest(self, null: Array) -> Callable[[Array], Array]:
        """Move scaled weights along `null` until they are shortest in the penalty's own units."""
        ops, metric = self.ops, limit_spread(np.sqrt(self.diagonal))
        units = ops.from_host(np.where(metric > 0, metric / metric.max(), 1)[:, None])
        basis, triangle = ops.xp.linalg.qr(units * null)
        return lambda w: (
            w - null @ ops.solve_triangular(triangle.T, basis.T @ (units * w), transpose=True)
        )


def _scaled(matrix: Array, scale: Host, ops: Adapter) -> Array:
    scaled = matrix * ops.from_host(scale)
    scaled *= ops.from_host(scale[:, None])
    return scaled


def _by_cholesky(matrix: Array, ops: Adapter) -> InverseFactor | None:
    """None if the ridge is lost in the rounding of `matrix`."""
    factor = ops.cholesky(matrix)
    if factor is None:
        return None
    pivots, diagonal = (ops.to_host(ops.xp.linalg.diagonal(m)) for m in (factor, matrix))
    if np.any(pivots**2 < rank_cutoff(len(pivots)) * diagonal):
        return None
    return InverseFactor(
        lambda z: ops.solve_triangular(factor, z, transpose=True),
        lambda b: ops.solve_triangular(factor, b),
        len(pivots),
        "cholesky",
    )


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
        self._without = {
            k: self._equations(reduce(add, (part for j, part in present.items() if j != k)))
            for k in self.folds
        }
        first = next(iter(present))
        self.labels = self._without[first].moments + present[first] if enough else moments.total()
        self.equations = self._equations(self.labels)

    def _equations(self, moments: Covariances) -> NormalEquations:
        return NormalEquations(moments, self.features.penalty, self.work.dtype)

    def fold_numbers(self) -> Host:
        assert self.data is not None
        small = int(np.clip(len(self.data) // 1000, 5, 30))
        return self.data.fold_numbers(len(self._moments.parts) if self.folds else small)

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
            if np.linalg.norm(spread * whitener(tt), 2) ** 2 * FLOAT32_LABELS > 1:
                raise LostPrecision("columns of Y and S are nearly dependent")
            check_float32(solution.regression, varying)
        return solution

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        equations, held_out = self._without.get(fold), self._moments.parts[fold * bool(self.folds)]
        if equations is None or held_out is None:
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

    @property
    def fold_count(self) -> int:
        """Each fold costs an m x m factorisation for every ridge that is tried."""
        return 5 if self.count <= 1000 else 3

    def check_memory(
        self,
        data: Dataset,
        ridge: float | None,
        validate: bool,
        work: Workspace,
        solves: bool = True,
    ) -> None:
        """Unless it `solves` for an encoder, the labels need no more than their own moments."""
        count, labels, folds = self.count, data.label_width, self.fold_count * validate
        matrices = _MATRICES + 2 * max(0, folds - 1) + _EIGH_MATRICES * (ridge == 0)
        need = 8 * (matrices * count**2 + (self.copies * count + 128) * data.rows.width)
        for_labels = 8 * (8 + 3 * folds) * labels * (labels + 2 * count)
        if solves and data.target.attributes:
            for_labels = label_bytes(labels, count, folds or 2)
        job = f"A fit with {count:,} {self.noun}" + f" and {labels:,} label columns" * (labels > 0)
        work.check_memory(
            need + for_labels, job, self.advice if need > for_labels else FEWER_LABELS
        )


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
