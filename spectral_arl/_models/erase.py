"""Remove S from X, and keep everything else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision, warn
from .._files.archive import Node, Tree
from .._input.dataset import read_sensitive_set
from .._input.labels import Attribute, column_names
from .._kernels import Kernel
from .._maps import Residual
from .._moments.covariances import Covariances, Folds
from .._precision import EPS, WHOLLY_ERASED, whitener
from .._projection import Projection
from .._solvers.primal import LinearSolver, NormalEquations, Penalty, PrimalRegression
from .._solvers.settings import Exact, as_ridge
from .._spectral import fitted_basis
from .._workspace import Backend, open_workspace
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
        ) + self._origin.footnotes()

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
    rows: it is LEACE (Belrose et al., 2023). It costs n d^2 operations. For batches, see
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
    features, work = regression.features, regression.work
    moments = features.of_columns(regression.labels)
    variance = moments.variance if features.to_columns else regression.equations.variance
    cross = (variance > 0)[:, None] * moments.xt @ whitener(moments.tt)
    ridge = _default_ridge(regression.equations, effective_rows) if ridge is None else ridge
    if ridge:  # a column that is S itself gets no penalty, and so is still removed whole
        unexplained = np.maximum(variance - np.sum(cross**2, axis=1), 0)
        penalty = (
            Penalty() if features.to_columns else replace(features.penalty, diagonal=unexplained)
        )
        features = replace(features, penalty=penalty)
        regression = PrimalRegression(features, Folds((regression.labels,)), work)
    solution = regression.solve(ridge)
    if work.dtype == "float32" and np.linalg.norm(solution.regression.ft, 2) > 1 - _NEARLY_ALL:
        raise LostPrecision("X holds S almost exactly, and rounding errors would still show it")
    U = fitted_basis(solution.regression)
    scores, loadings = solution.projection.times(U), np.asarray((cross @ U).T)
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = scores.times(np.linalg.inv(loadings @ scores.linear_weights("weights")))
    kept = (
        _variance_left(moments, scores.linear_weights("weights"), loadings)
        >= WHOLLY_ERASED * variance
    )
    # A column that varies only by rounding is made constant, in case that rounding follows S.
    kept = np.where(variance > 0, kept, moments.variance == 0)
    if not np.any(kept & (variance > 0)):
        warn(
            "Nothing of X is left: every direction of it is correlated with S, as when S has more"
            " classes than X has columns. Use fewer classes, or sa.fit with a target and a budget."
        )
    residual = Residual(scores.map, loadings, kept.astype(float), np.where(kept, 0, moments.x_mean))
    origin = Origin(solver=Exact(), backend=work.ops.name)
    origin = origin.completed(moments, ridge, solution.method, len(variance))
    return Eraser(
        replace(scores, map=residual, dtype="float64"), origin, tuple(column_names(sensitive))
    )


def _default_ridge(equations: NormalEquations, effective_rows: float) -> float:
    """Twice the median eigenvalue of the columns' correlations, and less above 2 rows a column.

    Sampling drives the smallest eigenvalues toward 0 as the rows approach the columns in number,
    and new rows then vary far more along them than the training rows did. The median is the scale
    of the eigenvalues that can be trusted, and a few strong factors do not move it.
    """
    ops, columns = equations.ops, np.count_nonzero(equations.variance)
    rows: float = equations.moments.count
    rows = rows if effective_rows > rows / 4 else effective_rows  # only under very uneven weights
    if not 0 < rows <= _ENOUGH_ROWS * columns:
        return 0.0
    values = ops.to_host(ops.eigh(equations.matrix)[0])
    values = values[values > 1e3 * EPS[equations.dtype] * values[-1]]
    return float(2 * values[(len(values) - 1) // 2] * min(1, 2 * columns / rows) ** 2)


def _variance_left(moments: Covariances, weights: Host, loadings: Host) -> Host:
    """The variance of each column of x - x weights loadings."""
    ops = moments.ops
    cross = ops.to_host(ops.matmul(moments.xx, ops.from_host(weights)))
    removed = np.sum(loadings * (2 * cross.T - weights.T @ cross @ loadings), axis=0)
    return np.asarray(moments.variance - removed)
