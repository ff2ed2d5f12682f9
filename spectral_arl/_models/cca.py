"""Canonical correlation analysis, from the same second moments as an encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from .. import _checks
from .._errors import LostPrecision, warn
from .._files.archive import Node, Tree
from .._input.dataset import Dataset, read_views
from .._kernels import LINEAR, Kernel, KernelArgument
from .._moments.covariances import Covariances, Features, constant_rows, covariances
from .._precision import EPS, FLOAT32_ERROR, inverse_spread, leading_signs, rank_cutoff
from .._projection import Projection
from .._solvers.primal import FeatureSet, NormalEquations
from .._solvers.settings import Exact, FeatureSettings, Nystrom, SolverSettings, read_solver
from .._workspace import Backend, Workspace, open_workspace
from .base import Model, Origin, as_pair

_LANDMARKS = 1000  # for each view, by default


@dataclass(frozen=True, eq=False, repr=False)
class CCA(Model):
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
    _y_solver: SolverSettings
    _origin: Origin
    _kind = "cca"

    @property
    def n_components(self) -> int:
        return len(self.correlations)

    @property
    def kernel(self) -> tuple[KernelArgument, KernelArgument]:
        """Those of X and of Y, each with the gamma that was used."""
        return self._x.map.kernel._argument, self._y.map.kernel._argument

    @property
    def solver(self) -> tuple[SolverSettings, SolverSettings]:
        """Those of X and of Y."""
        return self._origin.solver, self._y_solver

    @property
    def x_weights(self) -> Host:
        """Shape (d, n_components): Zx = (X - mean) x_weights. For a linear kernel only."""
        return self._x.linear_weights("x_weights")

    @property
    def y_weights(self) -> Host:
        return self._y.linear_weights("y_weights")

    @property
    def x_loadings(self) -> Host:
        """The correlation of each column of X with each of Zx. For a linear kernel only."""
        self._x.linear_weights("x_loadings")
        return self._x_loadings

    @property
    def y_loadings(self) -> Host:
        self._y.linear_weights("y_loadings")
        return self._y_loadings

    def transform(self, X: Any, Y: Any) -> tuple[Any, Any]:
        """(Zx, Zy), each of mean 0 and variance 1 on the training rows."""
        return self.transform_x(X), self.transform_y(Y)

    def transform_x(self, X: Any) -> Any:
        """Zx alone. Types and devices are as in `Encoder.transform`."""
        return self._x.transform(X)

    def transform_y(self, Y: Any) -> Any:
        return self._y.transform(Y, "Y")

    def score(self, X: Any, Y: Any) -> float:
        """The sum of the pairs' signed correlations on these rows. Chance is 0.

        Each view's outputs are first orthogonalised in order, so that nothing counts twice.
        """
        data = read_views(X, Y, None, self._x.layout, self._y.layout)
        work = Workspace.on(data.rows.ops)
        with work.ops.job():
            moments = covariances(data, work, Features(self._x.map), Features(self._y.map)).total()
            xx = work.ops.to_host(moments.xx)
        return float(np.trace(_gram_schmidt(xx).T @ moments.xt @ _gram_schmidt(moments.tt)))

    def __repr__(self) -> str:
        values = np.array2string(self.correlations, precision=3, threshold=10, max_line_width=200)
        settings = self._origin.describe(self.kernel, self.solver)
        return (
            f"CCA(n_components={self.n_components}, {settings})\n"
            f"  correlations on {self._origin.where}: {values}"
        ) + self._origin.footnotes(max(self._x.map.stored_rows, self._y.map.stored_rows))

    def _write(self) -> Tree:
        return {
            "correlations": self.correlations,
            "x": self._x.write(),
            "y": self._y.write(),
            "x_loadings": self._x_loadings,
            "y_loadings": self._y_loadings,
            "y_solver": self._y_solver._write(),
        }

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        x, y = (Projection.read(node.node(view), k) for view, k in zip("xy", kernels, strict=True))
        if x.width != y.width:
            raise ValueError("the views have different numbers of components")
        x_loadings = node.array("x_loadings", x.map.steps[0].width, x.width)
        y_loadings = node.array("y_loadings", y.map.steps[0].width, x.width)
        correlations, solver = (
            node.array("correlations", x.width),
            read_solver(node.node("y_solver")),
        )
        return cls(correlations, x, y, x_loadings, y_loadings, solver, origin)


def _gram_schmidt(covariance: Host) -> Host:
    """Upper triangular R with R'C R = I, but for a zero column where one adds nothing new."""
    R = np.eye(len(covariance))
    for j in range(len(R)):
        R[:, j] -= R[:, :j] @ (R[:, :j].T @ covariance[:, j])
        variance = R[:, j] @ covariance @ R[:, j]
        R[:, j] *= variance**-0.5 if variance > rank_cutoff(len(R)) * covariance[j, j] else 0
    return R


def cca(
    X: Any,
    Y: Any,
    *,
    n_components: int | None = None,
    ridge: float = 0,
    kernel: KernelArgument | tuple[KernelArgument, KernelArgument] = "linear",
    solver: SolverSettings | str | tuple[SolverSettings | str, SolverSettings | str] = "auto",
    backend: Backend | str | None = None,
    standardize: bool = False,
    sample_weight: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> CCA:
    """The singular vectors of (C_x + ridge I)^-1/2 C_xy (C_y + ridge I)^-1/2.

    It costs one pass over the rows, and n (d_x + d_y)^2 operations. For batches, see `Moments.cca`.

    Parameters
    ----------
    X, Y : arrays of shapes (n, d_x) and (n, d_y)
        Two views of the same samples, in any form that `fit` takes for X.
    n_components : int, optional
        By default, as many as the smaller rank.
    ridge : float
        Needed with a nonlinear kernel, or where a view has about as many columns as rows.
    kernel, solver
        As in `fit`, or a pair with one for each view. A nonlinear kernel takes `Nystrom` (by
        default with 1,000 landmarks) or `RandomFeatures`.
    backend, standardize, sample_weight, seed, progress
        As in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> images = load_digits().images
    >>> left, right = images[:, :, :4].reshape(-1, 32), images[:, :, 4:].reshape(-1, 32)
    >>> cca(left, right, n_components=3).correlations.round(2)
    array([0.82, 0.8 , 0.7 ])
    """
    ridge, seed = _checks.number("ridge", ridge), _checks.integer("seed", seed, 0)
    most = None if n_components is None else _checks.integer("n_components", n_components)
    settings = _view_settings(kernel, solver, standardize, seed)
    data = read_views(X, Y, sample_weight)
    views = [Dataset(rows, weights=data.weights) for rows in data.views]
    work = open_workspace(backend, data.rows.ops, max(v.rows.precision for v in views), progress)
    if any(view.kernel != LINEAR for view in settings):
        work = work.in_float64()  # no error estimate covers two nonlinear views in float32
    solvers = [s.primal(view, work, "Kernel CCA") for s, view in zip(settings, views, strict=True)]
    larger = max(solvers, key=lambda solver: solver.count)
    both = replace(larger, count=solvers[0].count + solvers[1].count)
    both.check_memory(max(views, key=lambda view: view.rows.width), ridge, False, work)

    def job(work: Workspace) -> CCA:
        x, y = (
            solver.adapted(view, work).features(view, 0.0, work)
            for solver, view in zip(solvers, views, strict=True)
        )
        moments, origin = covariances(data, work, x, y).total(), Origin.of(settings[0], work)
        return make_cca(
            (x, y), moments, work, replace(origin, ridge=ridge), settings[1].solver, most
        )

    return work.run(job)


def _view_settings(kernel: Any, solver: Any, standardize: Any, seed: int) -> list[FeatureSettings]:
    """One solver that is given for both views applies to whichever has a nonlinear kernel."""
    pairs = zip(as_pair("kernel", kernel), as_pair("solver", solver), (seed, seed + 1), strict=True)
    given = [FeatureSettings.of(k, s, standardize, own_seed) for k, s, own_seed in pairs]
    used = [replace(view, solver=None) if view.kernel == LINEAR else view for view in given]
    for unused in (view.solver for view in given if not any(view.solver is u.solver for u in used)):
        if not isinstance(unused, Exact | None):
            raise ValueError(
                f"solver=sa.{type(unused).__name__}(...) approximates a nonlinear kernel, but its"
                ' view has kernel="linear". Pass kernel="rbf", or leave solver out.'
            )
    return [view.by_default(Nystrom(_LANDMARKS)) for view in used]


class _WhitenedView:
    """One view, with the `whitener` of its regularised covariance."""

    def __init__(
        self, name: str, features: FeatureSet, moments: Covariances, ridge: float, work: Workspace
    ) -> None:
        equations = NormalEquations(moments, features.penalty, work.dtype)
        if not np.any(equations.variance > 0):
            raise constant_rows(name)
        self.features, self.moments, self.work = features, moments, work
        self.variance, self.whitener = equations.variance, equations.whitener(ridge)

    def outputs(self, vectors: Host) -> tuple[Host, Host, Host]:
        """Weights for whitened `vectors` that give variance 1, their loadings, and their scaling.

        The scaling is 0 for a direction in which the view does not vary, which a ridge lets in.
        """
        ops, weights = self.moments.ops, _multiply(self.whitener, vectors)
        cross = ops.to_host(ops.matmul(self.moments.xx, ops.from_host(weights)))
        variance = np.sum(weights * cross, axis=0)
        unit = inverse_spread(variance) * (variance > rank_cutoff(len(weights)) * variance.max())
        return weights * unit, inverse_spread(self.variance)[:, None] * cross * unit, unit

    def projection(self, weights: Host) -> Projection:
        # Rounding the covariances moves an output's variance by about eps |sd * weights|^2.
        rounding = EPS[self.work.dtype] * np.max(self.variance @ weights**2)
        if self.work.dtype == "float32" and rounding > FLOAT32_ERROR / 10:
            raise LostPrecision("the problem is too ill-conditioned")
        return self.features.projection(weights, self.moments.x_mean, self.work)


def _multiply(a: Host, b: Host) -> Host:
    return np.asarray(adapter_named("numpy").matmul(a, b))


def make_cca(
    features: tuple[FeatureSet, FeatureSet],
    moments: Covariances,
    work: Workspace,
    origin: Origin,
    y_solver: SolverSettings | None,
    most: int | None,
) -> CCA:
    """Up to `most` pairs, from the `moments` of two views' `features`, at `origin.ridge`."""
    from scipy.linalg import svd

    swapped = replace(moments, x_mean=moments.t_mean, xx=moments.ops.from_host(moments.tt))
    x = _WhitenedView("X", features[0], moments, origin.ridge, work)
    y = _WhitenedView("Y", features[1], swapped, origin.ridge, work)
    whitened = _multiply(_multiply(x.whitener.T, moments.xt), y.whitener)
    U, values, Vt = svd(whitened, full_matrices=False)
    x_weights, x_loadings, x_unit = x.outputs(U[:, :most])
    y_weights, y_loadings, y_unit = y.outputs(Vt[:most].T)
    keep = x_unit * y_unit > 0
    origin = origin.completed(moments, origin.ridge, "auto", features[0].map.width)
    _check_counts(most, int(keep.sum()), x, y, origin)
    signs = leading_signs(x_loadings[:, keep])
    return CCA(
        np.minimum(1, values[:most] * x_unit * y_unit)[keep],
        x.projection(x_weights[:, keep] * signs),
        y.projection(y_weights[:, keep] * signs),
        x_loadings[:, keep] * signs,
        y_loadings[:, keep] * signs,
        (y_solver or Exact())._as_run("auto", features[1].map.width),
        origin,
    )


def _check_counts(
    most: int | None, found: int, x: _WhitenedView, y: _WhitenedView, origin: Origin
) -> None:
    if most and most > found:
        raise ValueError(
            f"n_components={most} is more than the rank of the smaller view, {found}."
            f" Ask for at most {found}, or leave n_components out."
        )
    if origin.ridge or not origin.rows:
        return
    x_rank, y_rank = x.whitener.shape[1], y.whitener.shape[1]
    linear = all(view.features.map.kernel == LINEAR for view in (x, y))
    if x_rank + y_rank >= origin.rows:
        warn(
            f"X and Y have ranks {x_rank} and {y_rank} on only {origin.rows} rows, so correlations"
            " of 1 arise whatever the data, and mean nothing. Pass a ridge above 0."
        )
    elif not linear and x_rank + y_rank > origin.rows / 10:
        warn("Kernel CCA with ridge=0 mostly fits noise. Pass a ridge, such as 1e-4.")
