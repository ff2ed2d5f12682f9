"""`cca`: two views -> their features -> one covariance -> canonical pairs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._base.model import Origin, as_pair
from .._core import checks
from .._core.advice import setting
from .._core.errors import InvalidTypeError, InvalidValueError
from .._core.workspace import Backend, Workspace, open_workspace, releases_device
from .._data.dataset import Dataset
from .._data.split import FOLDS, MIN_UNITS, shuffled
from .._input.datasets import read_views
from .._mapping.kernels import LINEAR, KernelArgument
from .._moments.covariances import covariances
from .._moments.scales import check_linear_scales
from .._solvers.features import feature_moments
from .._solvers.plan import Attempt, Task, run
from .._solvers.settings import Exact, FeatureSettings, SolverSettings, as_ridge
from .model import CCA
from .pairs import Chance, make_cca, validate_pairs
from .ridges import choose_ridges, in_better_units

_LANDMARKS = 1000  # for each view, by default
_MIN_ROWS_FOR_AUTO = 5 * FOLDS


@releases_device
def cca(
    X: Any,
    Y: Any,
    *,
    n_components: int | None = None,
    ridge: float | str | tuple[float, float] = 0,
    kernel: KernelArgument | tuple[KernelArgument, KernelArgument] = "linear",
    solver: SolverSettings | str | tuple[SolverSettings | str, SolverSettings | str] = "auto",
    backend: Backend | str | None = None,
    standardize: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> CCA:
    """Find the pairs of directions along which two views of the same samples correlate most.

    This is canonical correlation analysis. The pairs come from the singular vectors of
    (C_x + ridge I)^-1/2 C_xy (C_y + ridge I)^-1/2, where C is a covariance.

    It costs one pass over the rows, and n (d_x + d_y)^2 operations. For batches, see `Moments.cca`.

    Parameters
    ----------
    X, Y : arrays of shapes (n, d_x) and (n, d_y)
        Two views of the same samples, in any form that `fit` takes for X.
    n_components : int, optional
        The number of pairs. By default it is the smaller of the two views' ranks.
    ridge : float, pair of floats or "auto"
        Added to the covariance of each view. It is needed with a nonlinear kernel, or where a view
        has about as many columns as rows. "auto" chooses one for each view by the held-out
        correlations of the first `n_components` pairs, or of the first 10. It also standardises
        columns of mixed units, if that validates better.
    kernel, solver
        As in `fit`, or a pair with one for each view. A nonlinear kernel takes `Nystrom` or
        `RandomFeatures`. "auto" is up to 1,000 landmarks, which are rows only if the ridge is 0.
    groups : shape (n,), optional
        Which person, or other unit, each row is from. A unit's rows stay in one fold under
        ``ridge="auto"``, and count as one where a correlation is compared with chance.
    backend, standardize, sample_weight, seed, progress
        As in `fit`.

    Returns
    -------
    CCA
        It has `correlations` of shape (n_components,), and maps each view to (..., n_components).

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> images = load_digits().images
    >>> left, right = images[:, :, :4].reshape(-1, 32), images[:, :, 4:].reshape(-1, 32)
    >>> cca(left, right, n_components=3).correlations.round(2)
    array([0.82, 0.8 , 0.7 ])
    """
    given, seed = _given_ridges(ridge), checks.integer("seed", seed, 0)
    most = None if n_components is None else checks.integer("n_components", n_components)
    settings = _view_settings(kernel, solver, standardize, seed)
    data = read_views(X, Y, sample_weight, groups).with_copies_together()
    largest_ridge = max(given, default=None)
    settings = [view.with_landmarks(_LANDMARKS, data, largest_ridge) for view in settings]
    views = data.each_view()
    work = open_workspace(backend, data.rows.ops, progress)
    is_linear = all(view.kernel == LINEAR for view in settings)
    # No estimate of float32's error covers two nonlinear views, or folds.
    dtype = work.backend.dtype if is_linear and given else "float64"
    task = Task(data, work, min(given or [0.0]), not given, dtype)
    with work.ops.job():
        settings = [s.with_kernel_for(view, work) for s, view in zip(settings, views, strict=True)]
        units_differ = _check_scales(settings, views, given, work)
    may_standardize = is_linear and not given and units_differ
    solvers = [s.primal(view, work, "Kernel CCA") for s, view in zip(settings, views, strict=True)]
    larger = max(solvers, key=lambda solver: solver.count)
    both = replace(larger, count=solvers[0].count + solvers[1].count)
    both.check_memory(replace(task, data=max(views, key=lambda view: view.rows.width)))
    count = 1 if given else larger.fold_count
    if not given:
        _check_validation(data)
        data = replace(data, folds=data.folds_of_present(count))

    def job(attempt: Attempt) -> CCA:
        features = [
            solver.adapted(view, work).features(view, 0.0, work, attempt.dtype)
            for solver, view in zip(solvers, views, strict=True)
        ]
        features, folds = feature_moments(features, data, count, work)

        def paired_at_random() -> Host:
            """Return the views' covariance after the second view's rows have been shuffled."""
            order = np.arange(len(data))
            present = data.present()
            order[present] = present[shuffled(data.units[present], np.random.default_rng(seed))]
            second = views[1].rows.select(order)
            return covariances(replace(data, second_view=second), work, *features).total().xt

        origin = Origin.of(settings[0], work)
        if may_standardize and all(view.penalty.columns for view in features):
            plain = features
            features, ridges = in_better_units(plain, folds, most, work)
            origin = replace(origin, standardize=features is not plain)
        else:
            ridges = given or choose_ridges(features, folds, most, work)[0]
        origin = replace(origin, ridge=ridges[0])
        chance = None  # chosen ridges are judged on held-out rows instead
        if given:
            at_random = None if is_linear or data.is_distributed else paired_at_random
            chance = Chance(_independent_rows(data, work), at_random)
        y_ridge = ridges[1] if len(ridges) > 1 else None
        model = make_cca(
            features,
            folds.total(),
            work,
            origin,
            settings[1].solver,
            most,
            y_ridge=y_ridge,
            chance=chance,
        )
        if given:
            return model
        held_out = validate_pairs(features, folds, ridges, model.n_components, work)
        return replace(model, held_out_correlations=held_out)

    return run(task.direct_plan(), job, work)


def _check_scales(
    settings: list[FeatureSettings],
    views: Sequence[Dataset],
    ridges: tuple[float, ...],
    work: Workspace,
) -> bool:
    """Warn of the scales of the linear views, and say whether either has mixed units."""
    each_ridge = (ridges[0], ridges[-1]) if ridges else (0.0, 0.0)
    units_differ = [
        check_linear_scales(view, ridge, own.standardize, work)
        for own, view, ridge in zip(settings, views, each_ridge, strict=True)
        if own.kernel == LINEAR
    ]
    return any(units_differ)


def _independent_rows(data: Dataset, work: Workspace) -> int:
    """Count the rows, or as many independent ones as they are worth if they are in groups."""
    if data.groups is None:
        return len(data.present())
    return round(data.independent_rows(work))


def _check_validation(data: Dataset) -> None:
    """Refuse ridge="auto" where the rows, or their groups, are too few to hold some out."""
    rows, units = len(data.present()), data.unit_count
    if rows < _MIN_ROWS_FOR_AUTO or units < MIN_UNITS:
        raise InvalidValueError(
            setting("ridge", "auto")
            + f" needs at least {_MIN_ROWS_FOR_AUTO} rows, in at least {MIN_UNITS} groups, to hold"
            f" some out; got {rows}, in {units}. Give more, or a number as the ridge."
        )


def _given_ridges(ridge: Any) -> tuple[float, ...]:
    """Check `ridge`, and return one for both views, one for each, or none if it is "auto"."""
    if isinstance(ridge, tuple | list):
        if any(isinstance(value, str) for value in ridge):
            raise InvalidTypeError(
                f'A pair of ridges must be two numbers; got ridge={ridge!r}. Pass ridge="auto" to'
                " choose both."
            )
        return tuple(checks.number("ridge", value) for value in as_pair("ridge", ridge))
    value = as_ridge(ridge)
    return () if value is None else (value,)


def _view_settings(kernel: Any, solver: Any, standardize: Any, seed: int) -> list[FeatureSettings]:
    """Return each view's checked settings, and refuse a solver that neither view would use.

    One solver that is given for both views applies to whichever has a nonlinear kernel.
    """
    pairs = zip(as_pair("kernel", kernel), as_pair("solver", solver), (seed, seed + 1), strict=True)
    given = [FeatureSettings.of(k, s, standardize, own_seed) for k, s, own_seed in pairs]
    used = [replace(view, solver=None) if view.kernel == LINEAR else view for view in given]
    for view in given:
        is_used = any(view.solver is other.solver for other in used)
        if not is_used and not isinstance(view.solver, Exact | None):
            raise InvalidValueError(
                f"solver=sa.{type(view.solver).__name__}(...) approximates a nonlinear kernel, but"
                ' its view has kernel="linear". Pass kernel="rbf", or leave solver out.'
            )
    return used
