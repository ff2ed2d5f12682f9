"""Canonical correlation analysis, from the same second moments."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from . import _checks
from ._backend import Backend, Workspace, open_workspace
from ._errors import LostPrecision, warn
from ._features.covariances import Covariances
from ._features.kernels import Kernel, KernelArgument, Linear, as_kernel
from ._features.projection import Projection
from ._features.stream import Features, covariances
from ._features.survey import constant_rows, kernel_variance, make_space, survey_rows
from ._input.dataset import Dataset, read_views
from ._input.layout import Layout
from ._origin import Fitted, Origin, Saved
from ._precision import FLOAT32_ERROR, inverse_spread, rank_cutoff
from ._solvers.choice import admit_moments, feature_count
from ._solvers.feature_sets import FeatureSet, kernel_set, linear_set
from ._solvers.normal import NormalEquations
from ._solvers.settings import Exact, Nystrom, Solver, as_solver
from ._values import Immutable

_LANDMARKS = 1000  # for each view, by default


@dataclass(frozen=True, eq=False, repr=False)
class CCA(Fitted, Saved, Immutable):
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
        return (
            f"CCA(n_components={self.n_components}, {self._origin.describe()})\n"
            f"  correlations on {self._origin.where}: {values}"
        ) + self._origin.footnotes(max(self._x.stored_rows, self._y.stored_rows))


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


def cca(
    X: Any,
    Y: Any,
    *,
    n_components: int | None = None,
    ridge: float = 0,
    kernel: KernelArgument | tuple[KernelArgument, KernelArgument] = "linear",
    solver: Solver | str | tuple[Solver | str, Solver | str] = "auto",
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
    standardize = _checks.flag("standardize", standardize)
    most = None if n_components is None else _checks.integer("n_components", n_components)
    kernels = [as_kernel(k) for k in _pair("kernel", kernel)]
    solvers = [
        _solver(as_solver(s), k) for s, k in zip(_pair("solver", solver), kernels, strict=True)
    ]
    data = read_views(X, Y, sample_weight)
    views = [Dataset(rows, (), data.weights) for rows in data.views]
    work = open_workspace(backend, data.rows.ops, max(v.rows.precision for v in views), progress)
    counts = [
        feature_count(s, len(data), v.rows.width) for s, v in zip(solvers, views, strict=True)
    ]
    admit_moments(solvers[0], sum(counts), data.rows.width, 0, not ridge, 1, work)
    if not all(isinstance(k, Linear) for k in kernels):
        work = work.in_float64()  # no error estimate covers two nonlinear views in float32

    def job(work: Workspace) -> CCA:
        (used, first), (_, second) = (
            _features(views[j], kernels[j], solvers[j], standardize, seed + j, work) for j in (0, 1)
        )
        moments = covariances(data, work, first.features, second.features)
        origin = Origin.of(used, first.solver, ridge, moments, standardize, work)
        layouts = (views[0].rows.layout, views[1].rows.layout)
        return make_cca((first, second), layouts, moments, most, origin, work.dtype)

    return work.run(job)


def _pair(name: str, value: Any) -> tuple[Any, Any]:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be one value, or a pair for X and Y; got {value!r}.")
    return pair[0], pair[1]


def _solver(solver: Solver | None, kernel: Kernel) -> Solver:
    if isinstance(kernel, Linear):
        return Exact()
    if isinstance(solver, Exact):
        raise ValueError(
            "Kernel CCA works from features, so it has no solver=sa.Exact(). Use sa.Nystrom(),"
            " which is exact when every row is a landmark."
        )
    return solver or Nystrom(_LANDMARKS)


def _features(
    view: Dataset, kernel: Kernel, solver: Solver, standardize: bool, seed: int, work: Workspace
) -> tuple[Kernel, FeatureSet]:
    if isinstance(solver, Exact):
        return kernel, linear_set(view.rows, solver, standardize)
    survey = survey_rows(view, work)
    space = make_space(kernel, survey, view, standardize)
    kernel_variance(space, survey.sample, work)
    return space.kernel, kernel_set(space, solver, view, 0.0, seed, work)


def make_cca(
    features: tuple[FeatureSet, FeatureSet],
    layouts: tuple[Layout, Layout],
    moments: Covariances,
    most: int | None,
    origin: Origin,
    dtype: str,
) -> CCA:
    from scipy.linalg import svd

    swapped = replace(
        moments, x_mean=moments.t_mean, xx=moments.ops.from_host(moments.tt), xt=moments.xt.T
    )
    sides = [
        NormalEquations(m, f.penalty, dtype)
        for m, f in zip((moments, swapped), features, strict=True)
    ]
    for side, name in zip(sides, "XY", strict=True):
        if not np.any(side.variance > 0):
            raise constant_rows(name)
    (Rx, Ry), multiply = (s.whitener(origin.ridge) for s in sides), adapter_named("numpy").matmul
    U, values, Vt = svd(multiply(multiply(Rx.T, moments.xt), Ry), full_matrices=False)
    count = min(most or len(values), len(values))
    weights = [multiply(Rx, U[:, :count]), multiply(Ry, Vt[:count].T)]
    # The covariances of each view's features with its outputs.
    crosses = [
        s.ops.to_host(s.ops.matmul(s.moments.xx, s.ops.from_host(w)))
        for s, w in zip(sides, weights, strict=True)
    ]
    variances = np.array([np.sum(w * c, axis=0) for w, c in zip(weights, crosses, strict=True)])
    # A ridge gives weight to directions in which a view does not vary at all.
    keep = np.all(
        variances > rank_cutoff(len(Rx) + len(Ry)) * variances.max(axis=1, keepdims=True), axis=0
    )
    _check_counts(most, int(keep.sum()), Rx.shape[1], Ry.shape[1], origin)
    units = inverse_spread(variances[:, keep])
    loadings = [
        inverse_spread(s.variance)[:, None] * c[:, keep] * u
        for s, c, u in zip(sides, crosses, units, strict=True)
    ]
    signs = _signs(loadings[0])
    weights = [w[:, keep] * u * signs for w, u in zip(weights, units, strict=True)]
    if dtype == "float32":
        _check_float32(sides, weights)
    x, y = (
        f.projection(w, s.moments.x_mean, layout, dtype)
        for f, w, s, layout in zip(features, weights, sides, layouts, strict=True)
    )
    correlations = np.minimum(1, values[:count][keep] * units.prod(axis=0))
    return CCA(correlations, x, y, loadings[0] * signs, loadings[1] * signs, origin)


def _signs(loadings: Host) -> Host:
    """Each pair rises with the first feature of X that it correlates with (nearly) most."""
    strong = np.abs(loadings) >= 0.9 * np.abs(loadings).max(axis=0)
    return np.where(loadings[strong.argmax(axis=0), np.arange(loadings.shape[1])] < 0, -1, 1)


def _check_float32(sides: list[NormalEquations], weights: list[Host]) -> None:
    """Rounding the covariances moves an output's variance by about eps |sd * weights|^2."""
    for side, w in zip(sides, weights, strict=True):
        if np.finfo("float32").eps * np.max(side.variance @ w**2) > FLOAT32_ERROR / 10:
            raise LostPrecision("the problem is too ill-conditioned")


def _check_counts(most: int | None, found: int, x_rank: int, y_rank: int, origin: Origin) -> None:
    if most and most > found:
        raise ValueError(
            f"n_components={most} is more than the rank of the smaller view, {found}."
            f" Ask for at most {found}, or leave n_components out."
        )
    if origin.ridge or not origin.rows:
        return
    if x_rank + y_rank >= origin.rows:
        warn(
            f"X and Y have ranks {x_rank} and {y_rank} on only {origin.rows} rows, so correlations"
            " of 1 arise whatever the data, and mean nothing. Pass a ridge above 0."
        )
    elif not isinstance(origin.kernel, Linear) and x_rank + y_rank > origin.rows / 10:
        warn("Kernel CCA with ridge=0 mostly fits noise. Pass a ridge, such as 1e-4.")
