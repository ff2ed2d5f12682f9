"""`CCA`: the fitted pair of maps that a canonical correlation analysis returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.model import Model, Origin
from .._core.errors import InvalidValueError
from .._core.workspace import Workspace
from .._files.archive import Node, Tree
from .._input.datasets import read_views
from .._mapping.kernels import Kernel, KernelArgument
from .._mapping.layers import layer
from .._mapping.projection import Projection
from .._moments.blocks import Features
from .._moments.covariances import covariances
from .._solvers.settings import SolverSettings, read_solver
from .ridges import gram_schmidt


@dataclass(frozen=True, eq=False, repr=False)
class CCA(Model):
    """Pairs of maps of X and of Y whose outputs are most correlated. Made by `cca` and `load`.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        The correlation of each pair of outputs on the training rows. With a ridge, they need not
        be in descending order.
    held_out_correlations : array of shape (n_components,) or None
        The correlation of each pair on folds that were held out in turn, which is what to expect
        on new rows. It is None unless ``ridge="auto"``.
    """

    correlations: Host
    _x: Projection
    _y: Projection
    _x_loadings: Host
    _y_loadings: Host
    _y_solver: SolverSettings
    _origin: Origin
    _y_ridge: float | None = None  # if each view has its own
    held_out_correlations: Host | None = None
    _kind = "cca"

    @property
    def ridge(self) -> Any:
        """The ridge as it was given or, with "auto", the pair that was chosen for X and for Y."""
        return self._origin.ridge if self._y_ridge is None else (self._origin.ridge, self._y_ridge)

    @property
    def n_components(self) -> int:
        """The number of pairs of canonical variates."""
        return len(self.correlations)

    @property
    def kernel(self) -> tuple[KernelArgument, KernelArgument]:
        """The kernels of X and of Y, each with the gamma that was used."""
        return self._x.map.kernel._argument, self._y.map.kernel._argument

    @property
    def solver(self) -> tuple[SolverSettings, SolverSettings]:
        """The solvers of X and of Y, each with its number of features."""
        return self._origin.solver, self._y_solver

    @property
    def x_weights(self) -> Host:
        """The weights for which ``Zx = (X - mean) @ x_weights``.

        The shape is (d_x, n_components). They exist only if the kernel of X is linear.
        """
        return self._x.linear_weights("x_weights")

    @property
    def y_weights(self) -> Host:
        """The weights for which ``Zy = (Y - mean) @ y_weights``.

        The shape is (d_y, n_components). They exist only if the kernel of Y is linear.
        """
        return self._y.linear_weights("y_weights")

    @property
    def x_loadings(self) -> Host:
        """The correlation of each column of X with each of its canonical variates, Zx.

        The shape is (d_x, n_components). They exist only if the kernel of X is linear.
        """
        self._x.linear_weights("x_loadings")  # raises unless the kernel is linear
        return self._x_loadings

    @property
    def y_loadings(self) -> Host:
        """The correlation of each column of Y with each of its canonical variates, Zy.

        The shape is (d_y, n_components). They exist only if the kernel of Y is linear.
        """
        self._y.linear_weights("y_loadings")  # raises unless the kernel is linear
        return self._y_loadings

    def transform(self, X: Any, Y: Any) -> tuple[Any, Any]:
        """Map both views to their canonical variates.

        Parameters
        ----------
        X, Y : shapes (..., d_x) and (..., d_y)
            Rows of the two views.

        Returns
        -------
        Zx, Zy : arrays of shape (..., n_components)
            Each column has mean 0 and variance 1 on the training rows.
        """
        return self.transform_x(X), self.transform_y(Y)

    def transform_x(self, X: Any) -> Any:
        """Map rows of X alone to their canonical variates.

        Parameters
        ----------
        X : shape (..., d_x)
            Rows of the first view.

        Returns
        -------
        Zx : array of shape (..., n_components)
            Types and devices are as in `Encoder.transform`.
        """
        return self._x.transform(X)

    def transform_y(self, Y: Any) -> Any:
        """Map rows of Y alone to their canonical variates.

        Parameters
        ----------
        Y : shape (..., d_y)
            Rows of the second view.

        Returns
        -------
        Zy : array of shape (..., n_components)
            Types and devices are as in `Encoder.transform`.
        """
        return self._y.transform(Y, "Y")

    def to_torch(self) -> tuple[Any, Any]:
        """Export the two maps as PyTorch modules, as `Encoder.to_torch` does.

        Returns
        -------
        x, y : torch.nn.Module
            The modules that compute `transform_x` and `transform_y`.
        """
        return layer("torch", self._x, "view X"), layer("torch", self._y, "view Y")

    def to_jax(self) -> tuple[Any, Any]:
        """Export the two maps as callable pytrees of JAX, as `Encoder.to_jax` does.

        Returns
        -------
        x, y : callable pytree
            The functions that compute `transform_x` and `transform_y`.
        """
        return layer("jax", self._x, "view X"), layer("jax", self._y, "view Y")

    def score(self, X: Any, Y: Any) -> float:
        """The sum of the pairs' signed correlations on these rows.

        Each view's outputs are first orthogonalised in order, so that nothing counts twice.

        Parameters
        ----------
        X, Y : shapes (n, d_x) and (n, d_y)
            The two views of the same samples.

        Returns
        -------
        float
            The sum, which is at most `n_components`, and about 0 for unrelated views.
        """
        data = read_views(X, Y, None, None, self._x.layout, self._y.layout)
        work = Workspace.on(data.rows.ops)
        with work.ops.job():
            moments = covariances(data, work, Features(self._x.map), Features(self._y.map)).total()
            xx = work.ops.to_host(moments.xx)
        return float(np.trace(gram_schmidt(xx).T @ moments.xt @ gram_schmidt(moments.tt)))

    def __repr__(self) -> str:
        settings = self._origin.describe(self.kernel, self.solver, self.ridge)
        lines = [f"CCA(n_components={self.n_components}, {settings})"]
        found = {self._origin.where: self.correlations, "held-out rows": self.held_out_correlations}
        for where, values in found.items():
            if values is not None:
                text = np.array2string(values, 200, 3, suppress_small=True, threshold=10)
                lines.append(f"  correlations on {where}: {text}")
        stored = max(self._x.map.stored_rows, self._y.map.stored_rows)
        return "\n".join(lines) + self._origin.footnotes(self._x, self._y, stored_rows=stored)

    def _write(self) -> Tree:
        return {
            "correlations": self.correlations,
            "x": self._x.write(),
            "y": self._y.write(),
            "x_loadings": self._x_loadings,
            "y_loadings": self._y_loadings,
            "y_solver": self._y_solver._write(),
            "y_ridge": self._y_ridge,
            "held_out_correlations": self.held_out_correlations,
        }

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        x, y = (Projection.read(node.node(view), k) for view, k in zip("xy", kernels, strict=True))
        if x.width != y.width:
            raise InvalidValueError("the views have different numbers of components")
        x_loadings = node.array("x_loadings", x.map.steps[0].width, x.width)
        y_loadings = node.array("y_loadings", y.map.steps[0].width, x.width)
        correlations = node.array("correlations", x.width)
        solver = read_solver(node.node("y_solver"))
        y_ridge = node.get("y_ridge", float) if node.has("y_ridge") else None
        held_out = None
        if node.has("held_out_correlations"):
            held_out = node.array("held_out_correlations", x.width)
        return cls(correlations, x, y, x_loadings, y_loadings, solver, origin, y_ridge, held_out)
