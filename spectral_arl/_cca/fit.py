"""`cca`: from two views to their moments."""

from typing import Any

from .. import _checks
from .._features.kernels import Kernel, KernelArgument, Linear, as_kernel
from .._features.stream import covariances
from .._features.survey import kernel_variance, make_space, survey_rows
from .._input.dataset import Dataset, read_views
from .._origin import Origin
from .._solvers.choice import admit_moments, feature_count
from .._solvers.feature_sets import FeatureSet, kernel_set, linear_set
from .._solvers.settings import Exact, Nystrom, RandomFeatures, Solver, as_solver
from .._workspace import Backend, Workspace, open_workspace
from .model import CCA
from .solve import make_cca

_LANDMARKS = 1000  # for each view, by default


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
    solvers = _solvers([as_solver(s) for s in _pair("solver", solver)], kernels)
    data = read_views(X, Y, sample_weight)
    views = [Dataset(rows, weights=data.weights) for rows in data.views]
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


def _solvers(given: list[Solver | None], kernels: list[Kernel]) -> list[Solver]:
    chosen = [_solver(solver, kernel) for solver, kernel in zip(given, kernels, strict=True)]
    for solver in given:
        if isinstance(solver, Nystrom | RandomFeatures) and not any(solver is s for s in chosen):
            raise ValueError(
                f"solver=sa.{type(solver).__name__}(...) approximates a nonlinear kernel, but its"
                ' view has kernel="linear". Pass kernel="rbf", or leave solver out.'
            )
    return chosen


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
