"""The linear eraser: the least change to X that leaves it uncorrelated with S."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from ..._errors import LostPrecision, warn
from ..._input.dataset import Dataset
from ..._input.labels import Attribute, column_names
from ..._maps import Residual
from ..._moments.covariances import Covariances, Folds
from ..._precision import WHOLLY_ERASED, spectral_norm
from ..._solvers.base import Solution
from ..._solvers.eigenvalues import median_above_rounding, median_correlation_eigenvalue
from ..._solvers.equations import Penalty
from ..._solvers.primal import LinearSolver, PrimalRegression
from ..._solvers.settings import Exact
from ..._solvers.wide import WideRows
from ..._spectral import Objective, Spectrum, fitted_basis
from ..._workspace import Workspace
from ..base import Origin
from .eraser import Eraser

_ENOUGH_ROWS = 20  # for each column, above which ridge="auto" is 0
_NEARLY_ALL = 1e-3  # of the variance of S that X leaves unexplained
_SAME_DIRECTION = 1e-5  # the sine of an angle
_CLOSE_IN_FLOAT32 = 0.1


def erase_linearly(data: Dataset, ridge: float | None, work: Workspace) -> Eraser:
    """Remove `data.sensitive`, and keep any `data.target`. A `ridge` of None is chosen."""
    solver, weights = LinearSolver.of(data.rows.width), data.weights
    effective = len(data) if weights is None else len(data) ** 2 / (weights @ weights)
    if ridge != 0 and (wide := _erase_few_rows(data, ridge, effective, work)):
        return wide
    solver.check_memory(data, 0.0, False, work)
    return work.run(
        lambda work: make_eraser(
            solver.regression(data, 0.0, False, work), data.sensitive.attributes, ridge, effective
        )
    )


def make_eraser(
    regression: PrimalRegression,
    sensitive: Sequence[Attribute],
    ridge: float | None,
    effective_rows: float,
) -> Eraser:
    """From the regression of S, after any Y to keep, on the columns of X."""
    features, work, equations = regression.features, regression.work, regression.equations
    moments = features.of_columns(regression.labels)
    variance = moments.variance if features.to_columns else equations.variance
    if ridge is None:
        share = _ridge_share(moments.count, effective_rows, np.count_nonzero(equations.variance))
        ridge = share and share * median_correlation_eigenvalue(equations)
    if ridge:  # a column that is S itself gets no penalty, and so is still removed whole
        unexplained = _unexplained(variance, moments)
        penalty = (
            Penalty() if features.to_columns else replace(features.penalty, diagonal=unexplained)
        )
        features = replace(features, penalty=penalty)
        regression = PrimalRegression(features, Folds((regression.labels,)), work)
    solution = regression.solve(ridge)
    if work.dtype == "float32" and spectral_norm(solution.regression.ft) > 1 - _NEARLY_ALL:
        raise LostPrecision("X holds S almost exactly, and rounding errors would still show it")

    def covariance_with(weights: Host) -> Host:
        return moments.ops.to_host(moments.ops.matmul(moments.xx, moments.ops.from_host(weights)))

    precision = features.penalty.columns or "float64"
    columns = _Columns(
        moments.x_mean, variance, moments.variance, moments.xt, covariance_with, precision
    )
    return _eraser(solution, columns, sensitive, ridge, work)


@dataclass(frozen=True)
class _Columns:
    """The moments of X. `variance` is `raw_variance`, or 0 where that is only rounding."""

    mean: Host
    variance: Host
    raw_variance: Host
    xt: Host
    covariance_with: Callable[[Host], Host]  # the covariance of X with X weights
    precision: str


def _eraser(
    solution: Solution, X: _Columns, sensitive: Sequence[Attribute], ridge: float, work: Workspace
) -> Eraser:
    """Subtract from X what the fitted values of S predict of it."""
    U, varies = fitted_basis(solution.regression), X.variance > 0
    loadings = (varies[:, None] * X.xt @ (solution.regression.whitener @ U)).T
    if kept_width := len(solution.labels.tt) - sum(attribute.width for attribute in sensitive):
        exposed, G = _sparing_target(solution, kept_width, work)
        loadings, U = exposed.T @ loadings, U @ G
    scores = solution.projection.times(U)
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = scores.times(np.linalg.inv(loadings @ scores.linear_weights("weights")))
    weights = scores.linear_weights("weights")
    cross = X.covariance_with(weights)
    with_change = weights.T @ cross @ loadings  # the scores' covariance with what is subtracted
    removed = np.sum(loadings * (2 * cross.T - with_change), axis=0)
    if kept_width:
        _warn_of_large_change(np.sum(loadings * with_change), X.variance.sum())
    kept = X.raw_variance - removed >= WHOLLY_ERASED * X.variance
    # A column that varies only by rounding is made constant, in case that rounding follows S.
    kept = np.where(varies, kept, X.raw_variance == 0)
    if not np.any(kept & varies):
        warn(
            "Nothing of X is left: every direction of it is correlated with S, as when S has more"
            " classes than X has columns. Use fewer classes, or sa.fit with a target and a budget."
        )
    residual = Residual(scores.map, loadings, kept.astype(float), np.where(kept, 0, X.mean))
    origin = Origin(solver=Exact(), backend=work.ops.name)
    origin = origin.completed(solution.labels, ridge, solution.method, len(kept))
    return Eraser(
        _projection=replace(scores, map=residual, dtype="float64"),
        _origin=origin,
        _sensitive=tuple(column_names(sensitive)),
        _precision=X.precision,
        _keeps_target=kept_width > 0,
    )


def _sparing_target(solution: Solution, p: int, work: Workspace) -> tuple[Host, Host]:
    """Two bases in the outputs H = F U: of their covariance with S, and of the scores to subtract.

    The scores have no covariance with Y, the first `p` labels, so subtracting them changes none.
    """
    tt = solution.labels.tt
    spectrum = Spectrum(solution.regression, tt, Objective(p, np.ones(len(tt)), 0))
    target, exposed = spectrum.useful, spectrum.exposed
    G = exposed - target @ (target.T @ exposed)
    sine = np.linalg.svd(G, compute_uv=False).min(initial=1)
    if sine < _CLOSE_IN_FLOAT32 and work.dtype == "float32":
        raise LostPrecision("X covaries with keep and with S in nearly the same direction")
    if sine < _SAME_DIRECTION:
        raise ValueError(
            "S cannot be removed while keep is kept: X covaries with both in one direction, which"
            " would have to vanish and to stay. That happens when one of them decides part of the"
            " other, or X has fewer columns than they have classes. Leave keep out, or use"
            " sa.fit(X, Y, S), which trades one against the other."
        )
    return exposed, G


def _warn_of_large_change(change: float, variance: float) -> None:
    if change > variance:
        warn(
            f"To keep the covariance with keep, rows move by {(change / variance) ** 0.5:.3g} times"
            " their own spread, as X covaries with keep and with S in nearly the same direction."
            " Leave keep out, or use sa.fit(X, Y, S), which trades one against the other."
        )


def _unexplained(variance: Host, moments: Covariances) -> Host:
    """What least squares on S leaves of each column's `variance`."""
    explained = np.sum((moments.xt @ moments.label_whitener) ** 2, axis=1)
    return np.asarray(np.maximum(variance - explained, 0))


def _erase_few_rows(
    data: Dataset, ridge: float | None, effective_rows: float, work: Workspace
) -> Eraser | None:
    """The same eraser from n x n matrices. None unless X is wide, and has nothing unusual."""
    with work.ops.job():
        if (X := WideRows.read(data, work)) is None:
            return None
        unexplained = _unexplained(X.variance, X.labels)
        if np.any(unexplained < _NEARLY_ALL * X.variance):
            return None
        if ridge is None:
            share = _ridge_share(X.labels.count, effective_rows, np.count_nonzero(X.variance))
            ridge = share * median_above_rounding(X.correlation_eigenvalues(), work.dtype)
        if (solution := X.solve(ridge * unexplained)) is None:
            return None
        columns = _Columns(
            X.mean, X.variance, X.raw_variance, X.labels.xt, X.covariance_with, data.rows.precision
        )
        return _eraser(solution, columns, data.sensitive.attributes, ridge, work)


def _ridge_share(rows: float, effective_rows: float, columns: Any) -> float:
    """The default ridge over the median eigenvalue of the columns' correlations.

    Sampling drives the smallest eigenvalues toward 0 as the rows approach the columns in number,
    and new rows then vary far more along them than the training rows did. The median is the scale
    of the eigenvalues that can be trusted, and a few strong factors do not move it.
    """
    rows = rows if effective_rows > rows / 4 else effective_rows  # only under very uneven weights
    return float(2 * min(1, 2 * columns / rows) ** 2) if 0 < rows <= _ENOUGH_ROWS * columns else 0.0
