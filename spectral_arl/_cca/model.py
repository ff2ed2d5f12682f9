"""The fitted CCA."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._features.bases import Columns, Sections, Stored
from .._features.kernels import KernelArgument, as_argument
from .._features.projection import Projection
from .._features.stream import Features, covariances
from .._immutable import Immutable
from .._input.dataset import read_views
from .._origin import Made, Origin, Saved
from .._precision import rank_cutoff
from .._solvers.settings import Exact, Nystrom, RandomFeatures, Solver
from .._workspace import Backend, Workspace


@dataclass(frozen=True, eq=False, repr=False)
class CCA(Made, Saved, Immutable):
    """Pairs of maps of X and of Y whose outputs are most correlated. Made by `cca` and `load`.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        Of each pair of outputs, on the training rows. With a ridge they need not descend.
    """

    correlations: Host
    _x: Projection
    _y: Projection
    _x_loadings: Host
    _y_loadings: Host
    _origin: Origin

    @property
    def n_components(self) -> int:
        return len(self.correlations)

    @property
    def kernel(self) -> tuple[KernelArgument, KernelArgument]:
        """Those of X and of Y, each with the gamma that was used."""
        return _kernel(self._x.basis), _kernel(self._y.basis)

    @property
    def solver(self) -> tuple[Solver, Solver]:
        """Those of X and of Y."""
        return _solver(self._x.basis), _solver(self._y.basis)

    @property
    def ridge(self) -> float:
        return self._origin.ridge

    @property
    def x_weights(self) -> Host:
        """Shape (d, n_components): Zx = (X - mean) x_weights. For a linear kernel only."""
        return _linear(self._x, self._x.weights, "x_weights")

    @property
    def y_weights(self) -> Host:
        return _linear(self._y, self._y.weights, "y_weights")

    @property
    def x_loadings(self) -> Host:
        """The correlation of each column of X with each of Zx. For a linear kernel only."""
        return _linear(self._x, self._x_loadings, "x_loadings")

    @property
    def y_loadings(self) -> Host:
        return _linear(self._y, self._y_loadings, "y_loadings")

    def transform(self, X: Any, Y: Any) -> tuple[Any, Any]:
        """(Zx, Zy), each of mean 0 and variance 1 on the training rows."""
        return self.transform_x(X), self.transform_y(Y)

    def transform_x(self, X: Any) -> Any:
        """Zx alone. Types and devices are as in `Encoder.transform`."""
        return self._x.transform(X, self._origin.runner)

    def transform_y(self, Y: Any) -> Any:
        return self._y.transform(Y, self._origin.runner, "Y")

    def score(self, X: Any, Y: Any) -> float:
        """The sum of the pairs' signed correlations on these rows. Chance is 0.

        Each view's outputs are first orthogonalised in order, so that nothing counts twice.
        """
        data = read_views(X, Y, None, self._x.layout, self._y.layout)
        work = Workspace.open(Backend(), self._x.device_for(data.rows, None), "float64")
        with work.ops.job():
            moments = covariances(data, work, Features(self._x), Features(self._y))
            xx = work.ops.to_host(moments.xx)
        return float(np.trace(_gram_schmidt(xx).T @ moments.xt @ _gram_schmidt(moments.tt)))

    def __repr__(self) -> str:
        values = np.array2string(self.correlations, precision=3, threshold=10, max_line_width=200)
        settings = self._origin.describe(self.kernel, self.solver)
        return (
            f"CCA(n_components={self.n_components}, {settings})\n"
            f"  correlations on {self._origin.where}: {values}"
        ) + self._origin.footnotes(max(self._x.stored_rows, self._y.stored_rows))


def _kernel(basis: Stored) -> KernelArgument:
    return "linear" if isinstance(basis, Columns) else as_argument(basis.space.kernel)


def _solver(basis: Stored) -> Solver:
    if isinstance(basis, Columns):
        return Exact()
    return Nystrom(basis.width) if isinstance(basis, Sections) else RandomFeatures(basis.width)


def _linear(projection: Projection, values: Host, name: str) -> Host:
    projection.require_linear(name)
    return values


def _gram_schmidt(covariance: Host) -> Host:
    """Upper triangular R with R'C R = I, but for a zero column where one adds nothing new."""
    R = np.eye(len(covariance))
    for j in range(len(R)):
        R[:, j] -= R[:, :j] @ (R[:, :j].T @ covariance[:, j])
        variance = R[:, j] @ covariance @ R[:, j]
        R[:, j] *= variance**-0.5 if variance > rank_cutoff(len(R)) * covariance[j, j] else 0
    return R
