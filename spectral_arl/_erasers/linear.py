"""The linear eraser: the least change to X that leaves it uncorrelated with S."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.model import Origin
from .._core.advice import command, setting
from .._core.errors import InvalidValueError, LostPrecision, warn
from .._core.precision import EPS, WHOLLY_ERASED, dominated, inverse_spread, spectral_norm
from .._core.workspace import Workspace
from .._data.classes import FEW_CLASSES
from .._data.dataset import Dataset
from .._data.labels import Attribute, column_names
from .._mapping.kernels import LINEAR, ScaledKernel
from .._mapping.maps import Affine, CentredColumns, Map, Residual
from .._mapping.projection import host_outputs
from .._moments.columns import column_statistics
from .._moments.covariances import Covariances, Folds, label_covariances
from .._solvers.base import Solution
from .._solvers.dual import LinearDualSolver, column_sums
from .._solvers.equations import Penalty
from .._solvers.plan import Attempt, Task, run
from .._solvers.primal import LinearSolver, PrimalRegression
from .._solvers.settings import Exact
from .._solvers.tiles import KernelMatrix
from .._theory.spectral import Objective, Spectrum, fitted_basis
from .eigenvalues import median_above_rounding, median_correlation_eigenvalue
from .eraser import Eraser

_ENOUGH_ROWS = 20  # for each column, above which ridge="auto" is 0
_NEARLY_ALL = 1e-3  # of the variance of S that X leaves unexplained
_SAME_DIRECTION = 1e-5  # the sine of an angle
_CLOSE_IN_FLOAT32 = 0.1
_MANY_COLUMNS = 500  # below which their covariance is quick to form and factor
KEEP = setting("keep")
FIT = command("fit")
_INSTEAD_OF_KEEP = "Leave " + KEEP + " out, or use " + FIT + ", which trades one against the other."


@dataclass(frozen=True)
class ColumnMoments:
    """The moments of the columns of X, with `xt` as their covariance with the labels.

    `variance` is 0 where a column `is_constant`, or varies only by rounding.
    """

    mean: Host
    variance: Host
    is_constant: Host
    xt: Host
    covariance_with: Callable[[Host], Host]  # the covariance of X with X weights
    precision: str


@dataclass(frozen=True)
class LabelFit:
    """The ridge regression of the labels on the columns of X, from which an eraser follows."""

    solution: Solution
    X: ColumnMoments
    ridge: float
    effective_rows: float
    work: Workspace

    def eraser(
        self, scores: Map, loadings: Host, sensitive: Sequence[Attribute]
    ) -> tuple[Eraser, float, Host]:
        """The eraser x - scores(x) loadings, for linear `scores`.

        Also returns the mean squared change of a row, and the variance that each column keeps.
        """
        X, solution = self.X, self.solution
        varies = X.variance > 0
        weights = scores.steps[-1].arrays()["weights"]
        cross = X.covariance_with(weights)
        with_change = weights.T @ cross @ loadings  # the scores' covariance with what is subtracted
        left = X.variance - np.sum(loadings * (2 * cross.T - with_change), axis=0)
        # A column that varies only by rounding is made constant, in case that rounding follows S.
        kept = np.where(varies, left >= WHOLLY_ERASED * X.variance, X.is_constant)
        residual = Residual(scores, loadings, kept.astype(float), np.where(kept, 0, X.mean))
        origin = Origin(solver=Exact(), backend=self.work.ops.name)
        eraser = Eraser(
            _projection=replace(solution.projection, map=residual, dtype="float64"),
            _origin=origin.completed(solution.labels, self.ridge, solution.method, len(kept)),
            _sensitive=tuple(column_names(sensitive)),
            _precision=X.precision,
            _variance=X.variance,
        )
        return eraser, float(np.sum(loadings * with_change)), left * (kept & varies)


Finish = Callable[[LabelFit], Eraser]


def erase_linearly(
    data: Dataset, ridge: float | None, work: Workspace, dtype: str | None = "float64"
) -> Eraser:
    """Remove `data.sensitive`, and keep any `data.target`. A `ridge` of None is chosen."""
    finish = partial(least_change, sensitive=data.sensitive.attributes)
    return erase_by(finish, data, ridge, work, dtype)


def erase_by(
    finish: Finish, data: Dataset, ridge: float | None, work: Workspace, dtype: str | None
) -> Eraser:
    """Regress the labels of `data` on X, and let `finish` make an eraser of that.

    `finish` may raise `LostPrecision`, and is then given a more precise regression.
    """
    if ridge != 0 and (wide := _erase_few_rows(finish, data, ridge, work)):
        return wide
    solver = LinearSolver.of(data.rows.width)
    task = Task(data, work, dtype=dtype)
    solver.check_memory(task)

    def job(attempt: Attempt) -> Eraser:
        return finish(fit_labels(solver.regression(task, attempt), ridge, data.effective_rows))

    return run(solver.plan(task), job, work)


def warn_of_limits(eraser: Eraser, rows: int, count: float) -> None:
    """Warn if `rows` that are worth `count` leave S in new rows, or if much of X was removed.

    The means that an eraser evens out have sampling errors, which new rows do not share. With d
    columns and n rows, those leave a leakage of about d / (n + d) of an S that X shows clearly.
    """
    columns = int(eraser._loadings.any(axis=0).sum())
    rank, given = eraser.rank, eraser._given is not None
    if eraser._loss:
        warn(eraser._loss)
    if 0 < count < 2 * columns and rank < columns:
        worth = ""
        if count < 0.9 * rows:
            worth = f"By their weights or groups, {rows:,} rows count as fewer. "
        outcome = "removed from" if given else "uncorrelated with"
        warn(
            f"{worth}{count:,.0f} rows are too few to erase S from {columns:,} columns. It is"
            f" {outcome} these rows, but in new ones a linear adversary can still find much of it"
            f" (a leakage of up to about {columns / (count + columns):.2f}). Use several times as"
            " many rows as columns, or reduce the columns first, and check fresh rows with "
            + command("audit")
            + "."
        )
    if not given and is_much(rank, columns):
        warn(
            f"The eraser removes {rank:,} of the {columns:,} directions of X: one for each class or"
            " column of S, even where the classes differ only by chance. Merge small classes or, if"
            " there is a target to keep, use " + FIT + "."
        )


def is_much(rank: int, columns: int) -> bool:
    """Whether so many directions are too many to remove without a word, though some are left."""
    return max(FEW_CLASSES, columns / 4) < rank < columns


def fit_labels(
    regression: PrimalRegression, ridge: float | None, effective_rows: float
) -> LabelFit:
    """Solve the regression of S, after any Y, with a ridge that has no units."""
    features, work, equations = regression.features, regression.work, regression.equations
    moments = features.of_columns(regression.labels)
    variance = moments.variance if features.to_columns else equations.variance
    if ridge is None:
        share = _ridge_share(moments.count, effective_rows, np.count_nonzero(equations.variance))
        ridge = share and share * median_correlation_eigenvalue(equations)
    if ridge:  # a column that is S itself gets no penalty, and so is still removed whole
        unexplained = unexplained_variance(variance, moments)
        penalty = (
            Penalty() if features.to_columns else replace(features.penalty, diagonal=unexplained)
        )
        features = replace(features, penalty=penalty)
        regression = PrimalRegression(features, Folds((regression.labels,)), work)
    solution = regression.solve(ridge)
    if features.dtype == "float32" and spectral_norm(solution.regression.ft) > 1 - _NEARLY_ALL:
        raise LostPrecision("X holds S almost exactly, and rounding errors would still show it")

    def covariance_with(weights: Host) -> Host:
        return moments.ops.to_host(moments.ops.matmul(moments.xx, moments.ops.from_host(weights)))

    precision = features.penalty.columns or "float64"
    columns = ColumnMoments(
        moments.x_mean, variance, moments.variance == 0, moments.xt, covariance_with, precision
    )
    return LabelFit(solution, columns, ridge, effective_rows, work)


def least_change(fit: LabelFit, sensitive: Sequence[Attribute]) -> Eraser:
    """Subtract from X what the fitted values of S predict of it."""
    solution, X = fit.solution, fit.X
    U = fitted_basis(solution.regression)
    varies = X.variance > 0
    loadings = (varies[:, None] * X.xt @ (solution.regression.whitener @ U)).T
    if kept_width := len(solution.labels.tt) - sum(attribute.width for attribute in sensitive):
        exposed, G = _sparing_target(solution, kept_width)
        loadings, U = exposed.T @ loadings, U @ G
    scores = solution.projection.times(U)
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = scores.times(np.linalg.inv(loadings @ scores.linear_weights("weights")))
    eraser, change, left = fit.eraser(scores.map, loadings, sensitive)
    if kept_width:
        _warn_of_large_change(change, X.variance.sum())
    if not left.any():
        warn(
            "Nothing of X is left: every direction of it is correlated with S, as when S has more"
            " classes than X has columns. Use fewer classes, or "
            + FIT
            + " with a target and a budget."
        )
    return replace(eraser, _keeps_target=kept_width > 0)


def _sparing_target(solution: Solution, p: int) -> tuple[Host, Host]:
    """Two bases in the outputs H = F U: of their covariance with S, and of the scores to subtract.

    The scores have no covariance with Y, the first `p` labels, so subtracting them changes none.
    """
    tt = solution.labels.tt
    spectrum = Spectrum(solution.regression, tt, Objective(p, np.ones(len(tt)), 0))
    target, exposed = spectrum.useful, spectrum.exposed
    G = exposed - target @ (target.T @ exposed)
    sine = np.linalg.svd(G, compute_uv=False).min(initial=1)
    if sine < _CLOSE_IN_FLOAT32 and solution.projection.dtype == "float32":
        raise LostPrecision("X covaries with keep and with S in nearly the same direction")
    if sine < _SAME_DIRECTION:
        raise InvalidValueError(
            "S cannot be removed while "
            + KEEP
            + " is kept: X covaries with both in one direction, which"
            " would have to vanish and to stay. That happens when one of them decides part of the"
            " other, or X has fewer columns than they have classes. " + _INSTEAD_OF_KEEP
        )
    # The share of each column of Y that X explains, and the part of that which goes with S.
    unit = inverse_spread(np.diagonal(tt)[:p])
    before, lost = (
        np.sum((spectrum.coefficients(B) * unit) ** 2, axis=0) for B in (target, exposed)
    )
    if np.any(large := (lost > before / 2) & (lost > 0.05)):
        j = np.argmax(lost * large)
        warn(
            "The covariance with " + KEEP + " stays, but the task does not: a linear model explains"
            f" {before[j]:.0%} of the variance of one of its classes or columns from X, and"
            f" {before[j] - lost[j]:.0%} from the erased rows. They go with S, so any eraser of S"
            " loses that much. To hide S only within their classes, use "
            + FIT
            + " with "
            + setting("criterion", "equalized_odds")
            + "."
        )
    return exposed, G


def _warn_of_large_change(change: float, variance: float) -> None:
    """Warn if the mean squared `change` of a row exceeds the rows' total `variance`."""
    if change > variance:
        warn(
            "To keep the covariance with "
            + KEEP
            + f", rows move by {(change / variance) ** 0.5:.3g} times"
            " their own spread, as X covaries with that and with S in nearly the same direction. "
            + _INSTEAD_OF_KEEP
        )


def unexplained_variance(variance: Host, moments: Covariances) -> Host:
    """What least squares on the labels leaves of each column's `variance`."""
    explained = np.sum((moments.xt @ moments.label_whitener) ** 2, axis=1)
    return np.asarray(np.maximum(variance - explained, 0))


def _erase_few_rows(
    finish: Finish, data: Dataset, ridge: float | None, work: Workspace
) -> Eraser | None:
    """The eraser that `erase_by` gives, from n x n matrices.

    It is None unless X is wide, and has no extreme rows and no column that the labels decide.
    """
    rows, n = data.rows, len(data)
    if data.is_distributed or rows.width < max(_MANY_COLUMNS, 2 * n):
        return None
    unscaled = LinearDualSolver(scaled=ScaledKernel.unscaled(LINEAR, rows.width))
    if unscaled.memory_needed(Attempt("eigh"), data, work) > work.memory:
        return None
    with work.ops.job():
        X, labels = column_statistics(data, work), label_covariances(data, work)
        shares = (np.ones(n) if data.weights is None else data.weights)[:, None] / n

        def solver(variance: Host) -> LinearDualSolver:
            """The solver for the columns, each divided by the root of its `variance`."""
            return LinearDualSolver(scaled=ScaledKernel(LINEAR, X.mean, inverse_spread(variance)))

        def covariance_with(weights: Host) -> Host:
            scores = CentredColumns(X.mean).then(Affine.linear(weights))
            return column_sums(
                rows, X.mean, shares * host_outputs(scores, rows, np.arange(n), work), work
            )

        if len(dominated(X.variance, X.usual[1])):
            return None
        xt = column_sums(
            rows, X.mean, shares * (data.label_block(slice(None)) - labels.t_mean), work
        )
        unexplained = unexplained_variance(X.variance, replace(labels, xt=xt))
        if np.any(unexplained < _NEARLY_ALL * X.variance):
            return None
        if ridge is None:
            # The rows' inner products have the eigenvalues of the columns' correlations, times n.
            K = KernelMatrix(data, solver(X.variance).scaled, work, "float64").dense()
            median = median_above_rounding(work.ops.to_host(work.ops.eigh(K)[0]) / n, "float64")
            ridge = median * _ridge_share(
                labels.count, data.effective_rows, np.count_nonzero(X.variance)
            )
        # Such a ridge would be lost in the rounding of the kernel matrix.
        if ridge <= EPS["float64"] ** 0.5 * X.variance @ inverse_spread(unexplained) ** 2:
            return None
        task = Task(data, work, ridge)
        solution = solver(unexplained).solve(task, labels, Attempt("cholesky"))[0]
        columns = ColumnMoments(
            X.mean, X.variance, X.reach == 0, xt, covariance_with, rows.precision
        )
        return finish(LabelFit(solution, columns, ridge, data.effective_rows, work))


def _ridge_share(rows: float, effective_rows: float, columns: Any) -> float:
    """The default ridge over the median eigenvalue of the columns' correlations.

    Sampling drives the smallest eigenvalues toward 0 as the rows approach the columns in number,
    and new rows then vary far more along them than the training rows did. The median is the scale
    of the eigenvalues that can be trusted, and a few strong factors do not move it.
    """
    if effective_rows <= rows / 4:  # only under very uneven weights
        rows = effective_rows
    return float(2 * min(1, 2 * columns / rows) ** 2) if 0 < rows <= _ENOUGH_ROWS * columns else 0.0
