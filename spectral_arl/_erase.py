"""Remove S from X, and keep everything else."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._errors import LostPrecision, warn
from ._features.covariances import Covariances
from ._features.kernels import Linear
from ._features.projection import Residual
from ._features.stream import covariances
from ._immutable import Immutable
from ._input.dataset import read_sensitive_set
from ._input.rows import Layout
from ._origin import Made, Origin, Saved
from ._precision import WHOLLY_ERASED, whitener
from ._solvers.choice import admit_moments
from ._solvers.feature_sets import FeatureSet, linear_set
from ._solvers.normal import NormalEquations
from ._solvers.settings import Exact
from ._solvers.solution import solve_moments
from ._workspace import Backend, Workspace, open_workspace

_NEARLY_ALL = 1e-3  # of the variance of S that X leaves unexplained


@dataclass(frozen=True, eq=False, repr=False)
class Eraser(Made, Saved, Immutable):
    """The smallest change to X that leaves it uncorrelated with S. Made by `erase` and `load`."""

    _projection: Residual
    _origin: Origin

    @property
    def rank(self) -> int:
        """The number of directions that are removed."""
        return len(self._projection.loadings)

    @property
    def feature_names(self) -> list[str]:
        """A name for each column of the output. A text column has one for each category."""
        return self._projection.layout.names

    def transform(self, X: Any) -> Any:
        """X without S, of the same shape. Types and devices are as in `Encoder.transform`."""
        return self._projection.transform(X, self._origin.runner)

    def __repr__(self) -> str:
        return (
            f"Eraser(columns={self._projection.width}, rank={self.rank},"
            f" backend={self.backend!r})\n  On {self._origin.where}, no linear adversary beats"
            " a constant. A nonlinear one may recover much of S: run sa.audit."
        ) + self._origin.footnotes()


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
    rows = data.rows
    work = open_workspace(backend, rows.ops, rows.precision, progress)
    admit_moments(Exact(), rows.width, rows.width, data.label_width, True, 1, work)
    features = linear_set(rows, Exact(), standardize=False)

    def job(work: Workspace) -> Eraser:
        return make_eraser(features, covariances(data, work, features.features), rows.layout, work)

    return work.run(job)


def make_eraser(
    features: FeatureSet, moments: Covariances, layout: Layout, work: Workspace
) -> Eraser:
    """From the moments of X's own columns with S alone."""
    penalty = replace(features.penalty, standardized=False)
    equations = NormalEquations(moments, penalty, work.dtype)
    solution = solve_moments(features, equations, 0.0, layout)
    outputs = solution.regression.outputs()  # with no ridge, these are white
    scores = solution.projection.then(outputs)
    loadings = np.asarray((moments.xt @ whitener(moments.tt) @ outputs).T)
    if work.dtype == "float32" and np.linalg.norm(solution.regression.ft, 2) > 1 - _NEARLY_ALL:
        raise LostPrecision("X holds S almost exactly, and rounding errors would still show it")
    kept = np.sum(loadings**2, axis=0) <= (1 - WHOLLY_ERASED) * equations.variance
    if not np.any(kept & (equations.variance > 0)):
        warn(
            "Nothing of X is left: every direction of it is correlated with S, as when S has more"
            " classes than X has columns. Use fewer classes, or sa.fit with a target and a budget."
        )
    parts = loadings, kept.astype(float), np.where(kept, 0, moments.x_mean)
    # Whatever share of a score is left in the output is all that varies in its direction, so least
    # squares would find it. It must be removed exactly, and in float64.
    scores = scores.then(np.linalg.inv(loadings @ scores.weights))
    residual = Residual(scores.basis, scores.weights, scores.offset, layout, "float64", *parts)
    return Eraser(residual, Origin.of(Linear(), solution.solver, 0.0, moments, False, work))
