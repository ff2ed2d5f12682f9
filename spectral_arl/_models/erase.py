"""Remove S from X, and keep everything else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision, warn
from .._files.archive import Node, Tree
from .._input.dataset import Dataset, read_sensitive_set
from .._input.labels import Attribute, column_names
from .._kernels import Kernel
from .._maps import Residual
from .._moments.covariances import Covariances, Folds
from .._precision import WHOLLY_ERASED, spectral_norm
from .._projection import Projection
from .._solvers.base import Solution
from .._solvers.eigenvalues import median_above_rounding, median_correlation_eigenvalue
from .._solvers.equations import Penalty
from .._solvers.primal import LinearSolver, PrimalRegression
from .._solvers.settings import Exact, as_ridge
from .._solvers.wide import WideRows
from .._spectral import fitted_basis
from .._workspace import Backend, Workspace, open_workspace
from .base import Model, Origin

_ENOUGH_ROWS = 20  # for each column, above which ridge="auto" is 0
_NEARLY_ALL = 1e-3  # of the variance of S that X leaves unexplained


@dataclass(frozen=True, eq=False, repr=False)
class Eraser(Model):
    """The smallest change to X that leaves it uncorrelated with S. Made by `erase` and `load`."""

    _projection: Projection
    _origin: Origin
    _sensitive: tuple[str, ...] = ()  # the columns of S, if they had names
    _kind = "eraser"

    @property
    def rank(self) -> int:
        """The number of directions that are removed."""
        return len(self._projection.map.arrays()["loadings"])

    @property
    def feature_names(self) -> list[str]:
        """A name for each column of the output. A text column has one for each category."""
        return self._projection.layout.names

    def transform(self, X: Any) -> Any:
        """Remove S from rows. S itself is not needed.

        Parameters
        ----------
        X : shape (..., d)
            Rows with the columns of the fit, in any form that `fit` takes.

        Returns
        -------
        array of shape (..., d)
            With the columns `feature_names`. Types and devices are as in `Encoder.transform`.
        """
        return self._projection.transform(X)

    def __repr__(self) -> str:
        return (
            f"Eraser(columns={self._projection.width}, rank={self.rank},"
            f" ridge={self.ridge:.3g}, backend={self.backend!r})\n  On {self._origin.where}, no"
            " linear adversary beats a constant. A nonlinear one may recover much of S: run"
            " sa.audit."
        ) + self._origin.footnotes(self._projection)

    def _write(self) -> Tree:
        return {"projection": self._projection.write(), "sensitive": list(self._sensitive)}

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        return cls(
            Projection.read(node.node("projection"), None), origin, node.items("sensitive", str)
        )


def erase(
    X: Any,
    S: Any,
    *,
    ridge: float | str = "auto",
    backend: Backend | str | None = None,
    sample_weight: Any = None,
    progress: bool | None = None,
) -> Eraser:
    """The map x - C_xs (C_sx C^+ C_xs)^+ C_sx C^+ (x - mean), for data with no target.

    On the training rows, its output has no covariance with S, whatever the ridge. With
    ``ridge=0``, C is the covariance of X, and no affine map does that with less change to those
    rows: it is LEACE (Belrose et al., 2023). It costs n d min(n, d) operations. For batches, see
    `Moments.eraser`.

    Parameters
    ----------
    X : array of shape (n, d)
        In any form that `fit` takes.
    S : shape (n,) or (n, attributes), or a dict of columns
        What to remove, as in `fit`.
    ridge : "auto" or float
        The diagonal of C is raised by this share of the variance that S leaves unexplained in each
        column, so it has no units. Without it, a fit on about as many rows as columns ruins new
        rows. "auto" is 0 above 20 rows for each column, and grows as the rows get fewer.
    backend, sample_weight, progress
        As in `fit`.

    Returns
    -------
    Eraser
        Its `transform` maps rows of shape (..., d) to rows of the same shape.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 1.0], [6.0, 3.0], [1.0, 5.0], [5.0, 5.0]])
    >>> group = np.array([0, 0, 1, 1, 0, 1])
    >>> clean = erase(X, group).transform(X)
    >>> np.allclose(clean[group == 0].mean(axis=0), clean[group == 1].mean(axis=0))
    True
    """
    given, data = as_ridge(ridge), read_sensitive_set(X, S, sample_weight)
    work = open_workspace(backend, data.rows.ops, data.rows.precision, progress)
    solver, weights = LinearSolver.of(data.rows.width), data.weights
    effective = len(data) if weights is None else len(data) ** 2 / (weights @ weights)
    if given != 0 and (wide := _erase_few_rows(data, given, effective, work)):
        return wide
    solver.check_memory(data, 0.0, False, work)
    return work.run(
        lambda work: make_eraser(
            solver.regression(data, 0.0, False, work), data.sensitive.attributes, given, effective
        )
    )


def make_eraser(
    regression: PrimalRegression,
    sensitive: Sequence[Attribute],
    ridge: float | None,
    effective_rows: float,
) -> Eraser:
    """From the regression of S alone on the columns of X. A `ridge` of None is chosen."""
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

    columns = _Columns(moments.x_mean, variance, moments.variance, moments.xt, covariance_with)
    return _eraser(solution, columns, sensitive, ridge, work)


@dataclass(frozen=True)
class _Columns:
    """The moments of X. `variance` is `raw_variance`, or 0 where that is only rounding."""

    mean: Host
    variance: Host
    raw_variance: Host
    xt: Host
    covariance_with: Callable[[Host], Host]  # the covariance of X with X weights


def _eraser(
    solution: Solution, X: _Columns, sensitive: Sequence[Attribute], ridge: float, work: Workspace
) -> Eraser:
    """Subtract from X what the fitted values of S predict of it."""
    U, varies = fitted_basis(solution.regression), X.variance > 0
    loadings = (varies[:, None] * X.xt @ (solution.regression.whitener @ U)).T
    scores = solution.projection.times(U)
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = scores.times(np.linalg.inv(loadings @ scores.linear_weights("weights")))
    weights = scores.linear_weights("weights")
    cross = X.covariance_with(weights)
    removed = np.sum(loadings * (2 * cross.T - weights.T @ cross @ loadings), axis=0)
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
        replace(scores, map=residual, dtype="float64"), origin, tuple(column_names(sensitive))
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
        columns = _Columns(X.mean, X.variance, X.raw_variance, X.labels.xt, X.covariance_with)
        return _eraser(solution, columns, data.sensitive.attributes, ridge, work)


def _ridge_share(rows: float, effective_rows: float, columns: Any) -> float:
    """The default ridge over the median eigenvalue of the columns' correlations.

    Sampling drives the smallest eigenvalues toward 0 as the rows approach the columns in number,
    and new rows then vary far more along them than the training rows did. The median is the scale
    of the eigenvalues that can be trusted, and a few strong factors do not move it.
    """
    rows = rows if effective_rows > rows / 4 else effective_rows  # only under very uneven weights
    return float(2 * min(1, 2 * columns / rows) ** 2) if 0 < rows <= _ENOUGH_ROWS * columns else 0.0
