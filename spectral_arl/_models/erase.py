"""Remove S from X, and keep everything else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._errors import LostPrecision, warn
from .._files.archive import Node, Tree
from .._input.dataset import read_sensitive_set
from .._kernels import Kernel
from .._maps import Residual
from .._precision import WHOLLY_ERASED, whitener
from .._projection import Projection
from .._solvers.primal import LinearSolver, PrimalRegression
from .._solvers.settings import Exact
from .._spectral import fitted_basis
from .._workspace import Backend, open_workspace
from .base import Model, Origin

_NEARLY_ALL = 1e-3  # of the variance of S that X leaves unexplained


@dataclass(frozen=True, eq=False, repr=False)
class Eraser(Model):
    """The smallest change to X that leaves it uncorrelated with S. Made by `erase` and `load`."""

    _projection: Projection
    _origin: Origin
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
        """X without S, of the same shape. Types and devices are as in `Encoder.transform`."""
        return self._projection.transform(X)

    def __repr__(self) -> str:
        return (
            f"Eraser(columns={self._projection.width}, rank={self.rank},"
            f" backend={self.backend!r})\n  On {self._origin.where}, no linear adversary beats"
            " a constant. A nonlinear one may recover much of S: run sa.audit."
        ) + self._origin.footnotes()

    def _write(self) -> Tree:
        return {"projection": self._projection.write()}

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        return cls(Projection.read(node.node("projection"), None), origin)


def erase(
    X: Any,
    S: Any,
    *,
    backend: Backend | str | None = None,
    sample_weight: Any = None,
    progress: bool | None = None,
) -> Eraser:
    """The map x - C_xs (C_sx C_x^+ C_xs)^+ C_sx C_x^+ (x - mean), for data with no target.

    Of all affine maps whose output is uncorrelated with S, it changes X least. It is LEACE
    (Belrose et al., 2023), and is also `fit` with Y = X, a linear kernel and no ridge, followed
    by the reconstruction of X. It costs n d^2 operations. For batches, see `Moments.eraser`.

    Parameters
    ----------
    X : array of shape (n, d)
    S, backend, sample_weight, progress
        As in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 1.0], [6.0, 3.0], [1.0, 5.0], [5.0, 5.0]])
    >>> group = np.array([0, 0, 1, 1, 0, 1])
    >>> clean = erase(X, group).transform(X)
    >>> np.allclose(clean[group == 0].mean(axis=0), clean[group == 1].mean(axis=0))
    True
    """
    data = read_sensitive_set(X, S, sample_weight)
    work = open_workspace(backend, data.rows.ops, data.rows.precision, progress)
    solver = LinearSolver.of(data.rows.width)
    solver.check_memory(data, 0.0, False, work)
    return work.run(lambda work: make_eraser(solver.regression(data, 0.0, False, work)))


def make_eraser(regression: PrimalRegression) -> Eraser:
    """From the regression of S alone on the columns of X."""
    moments, variance, work = regression.labels, regression.equations.variance, regression.work
    solution = regression.solve(0.0)
    U = fitted_basis(solution.regression)  # with no ridge, these outputs are white
    loadings = np.asarray((moments.xt @ whitener(moments.tt) @ U).T)
    if work.dtype == "float32" and np.linalg.norm(solution.regression.ft, 2) > 1 - _NEARLY_ALL:
        raise LostPrecision("X holds S almost exactly, and rounding errors would still show it")
    kept = np.sum(loadings**2, axis=0) <= (1 - WHOLLY_ERASED) * variance
    if not np.any(kept & (variance > 0)):
        warn(
            "Nothing of X is left: every direction of it is correlated with S, as when S has more"
            " classes than X has columns. Use fewer classes, or sa.fit with a target and a budget."
        )
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = solution.projection.times(U)
    scores = scores.times(np.linalg.inv(loadings @ scores.linear_weights("weights")))
    residual = Residual(scores.map, loadings, kept.astype(float), np.where(kept, 0, moments.x_mean))
    origin = Origin(solver=Exact(), backend=work.ops.name)
    origin = origin.completed(moments, 0.0, solution.method, len(variance))
    return Eraser(replace(scores, map=residual, dtype="float64"), origin)
