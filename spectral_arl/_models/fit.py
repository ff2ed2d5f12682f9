"""`fit` and `frontier`: rows -> features -> one ridge regression -> one small problem -> a map."""

from dataclasses import dataclass, replace
from typing import Any

from .. import _checks
from .._errors import InsufficientMemoryError
from .._input.dataset import Criterion, Dataset, LabelSchema, as_criterion, read_training_set
from .._input.whole_numbers import warn_of_quantities
from .._kernels import LINEAR, KernelArgument
from .._solvers.base import Solver
from .._solvers.settings import FeatureSettings, Nystrom, SolverSettings, as_ridge
from .._tuning import choose_gamma
from .._workspace import Backend, Workspace, open_workspace
from .adversaries import Adversary, Certified, Nonlinear, as_adversary, require_linear
from .base import Origin
from .certified.build import HoldOut, certified_encoder
from .encoder import Encoder
from .frontier import Frontier, TradeOff, make_frontier
from .nonlinear.refine import Refinement, check_refinement


def fit(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "rbf",
    solver: SolverSettings | str = "auto",
    ridge: float | str = "auto",
    lam: float | None = None,
    max_leakage: float | None = None,
    min_adversary_mse: float | None = None,
    n_components: int | None = None,
    adversary: Adversary = "linear",
    criterion: Criterion = "demographic_parity",
    backend: Backend | str | None = None,
    standardize: bool = False,
    scale_labels: bool = True,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Encoder:
    """The encoder Z(X) that minimises (1 - lam) J_y - lam J_s, in closed form.

    J_y and J_s are the mean squared errors of the best linear predictors of Y and of S from Z. The
    cost is that of one ridge regression. Z has at most as many columns as Y has rank: one, for a
    binary target. To keep a whole embedding, see `erase`.

    Parameters
    ----------
    X : shape (n, d)
        An array of any backend, a list, a data frame, a SciPy sparse matrix or a Dask array. A
        frame may have text, dates and missing values.
    Y, S : shape (n,) or (n, attributes), or a dict of columns
        The target, and what to hide. Text, booleans, categoricals and integers are classes. Floats
        are numbers. `Classes` and `Numeric` say otherwise, and `Crossed` combines attributes.
    kernel : {"rbf", "table", "linear", "polynomial", "laplacian"}, a kernel object, or a function
        "table" is for columns of mixed units: it sees only the order of each column's values.
        A function ``kernel(A, B)`` gets two matrices of rows, as arrays of the backend.
    solver : "auto", Exact, Nystrom or RandomFeatures
        "auto" is exact for a linear kernel and up to 10,000 rows, and otherwise Nystrom with 2,000
        landmarks. On a GPU both numbers are 2 to 4 times larger.
    ridge : "auto" or float
        Added to the features' covariance; scikit-learn's alpha is n times this. 0 is the paper's
        pseudo-inverse. "auto", like a missing gamma, is chosen by validation.
    lam : float from 0 to 1, optional
        0 ignores S. 1, the default, allows no linear leakage.
    max_leakage, min_adversary_mse : float, optional
        In place of `lam`: the most useful encoder found that meets this budget on the training
        rows. `Frontier.encoder` meets one on other rows.
    n_components : int, optional
        The most columns that Z may have.
    adversary : {"linear", "nonlinear", "any"}, Nonlinear or Certified
        Whom S is hidden from. "linear" is the closed form. "nonlinear" refines it, with no proof.
        "any" gives a Z with a few values, and a `certificate` that holds against everyone.
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"} or EqualOpportunity
        Hide S overall, within each class of Y, or within its positive class.
    backend : {"numpy", "cupy", "jax", "torch", "auto"} or Backend, optional
        By default, that of X. One that cannot be used gives way to NumPy, with a
        `BackendFallbackWarning`.
    standardize : bool
        Scale each numeric column of X to variance 1.
    scale_labels : bool
        Scale each attribute to total variance 1, so that `lam` does not depend on units. False is
        the paper's objective.
    sample_weight : shape (n,), optional
        A weight of 2 counts a row twice, except where rows are drawn: for folds and landmarks.
    groups : shape (n,), optional
        Which person, or other unit, each row is from. A unit's rows stay together in validation
        and in the rows that are held out for a certificate, which counts them as one.
    seed : int
        For landmarks, random features and subsamples.
    progress : bool, optional
        By default, long steps show a bar at a terminal or in a notebook.

    Returns
    -------
    Encoder
        Its `transform` maps rows of shape (..., d) to Z of shape (..., n_components).

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> encoder = fit(X, y, X[:, 1] > 0)
    >>> encoder.transform(X).shape
    (442, 1)
    >>> encoder.train.leakage < 1e-12
    True
    """
    wanted = TradeOff.of(lam, max_leakage, min_adversary_mse, n_components)
    adversary = as_adversary(adversary)
    if adversary != "linear" and (wanted.name, wanted.value) != ("lam", 1):
        name, own = (
            ("any", "Certified(max_advantage")
            if isinstance(adversary, Certified)
            else ("nonlinear", "Nonlinear(strength")
        )
        raise ValueError(
            f'adversary="{name}" cannot be used with {wanted}, which is a trade-off with a linear'
            f" adversary. Set its own with adversary=sa.{own}=...)."
        )
    problem = Problem.read(
        (X, Y, S, sample_weight, groups),
        FeatureSettings.of(kernel, solver, standardize, seed),
        ridge=ridge,
        criterion=criterion,
        scale_labels=scale_labels,
        backend=backend,
        progress=progress,
    )
    if isinstance(adversary, Certified):
        return _fit_certified(problem, adversary, wanted.n_components)
    if isinstance(adversary, Nonlinear):
        return _fit_nonlinear(problem, wanted, adversary)
    return problem.solve(*problem.tuned_solver())._useful_encoder(wanted)


def frontier(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "rbf",
    solver: SolverSettings | str = "auto",
    ridge: float | str = "auto",
    adversary: str = "linear",
    criterion: Criterion = "demographic_parity",
    backend: Backend | str | None = None,
    standardize: bool = False,
    scale_labels: bool = True,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Frontier:
    """The optimal encoders for every lam, at the cost of one.

    Parameters
    ----------
    X : shape (n, d)
    Y, S : shape (n,) or (n, attributes), or a dict of columns
        The rows, their target and what to hide, as in `fit`.
    kernel, solver, ridge, criterion, backend
        As in `fit`.
    standardize, scale_labels, sample_weight, groups, seed, progress
        As in `fit`.
    adversary : "linear"
        The only one that has a closed form for every trade-off.

    Returns
    -------
    Frontier
        Its `encoder` gives one trade-off, and its `curve` scores many.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> front = frontier(X, y, X[:, 1] > 0, kernel="linear", ridge=0)
    >>> front.curve([0, 1]).leakage.round(4)
    array([0.0036, 0.    ])
    >>> round(front.encoder(max_leakage=0.001).train.leakage, 6)
    0.001
    """
    require_linear(adversary, "frontier")
    problem = Problem.read(
        (X, Y, S, sample_weight, groups),
        FeatureSettings.of(kernel, solver, standardize, seed),
        ridge=ridge,
        criterion=criterion,
        scale_labels=scale_labels,
        backend=backend,
        progress=progress,
    )
    return problem.solve(*problem.tuned_solver())


@dataclass(frozen=True)
class Problem:
    """The checked arguments of a fit. `ridge` is None where it is to be chosen."""

    data: Dataset
    schema: LabelSchema
    settings: FeatureSettings
    ridge: float | None
    work: Workspace
    needs_folds: bool = False

    @classmethod
    def read(
        cls,
        given: tuple[Any, Any, Any, Any, Any],
        settings: FeatureSettings,
        *,
        ridge: Any,
        criterion: Any,
        scale_labels: Any,
        backend: Any,
        progress: Any,
    ) -> "Problem":
        """`given` is X, Y, S, the weights and the groups."""
        ridge, scale_labels = as_ridge(ridge), _checks.flag("scale_labels", scale_labels)
        data, schema = read_training_set(*given, as_criterion(criterion))
        work = open_workspace(backend, data.rows.ops, data.rows.precision, progress)
        if schema.criterion == "demographic_parity":  # the others need classes
            warn_of_quantities(data, settings.kernel == LINEAR, work.memory)
        problem = cls(data, replace(schema, scale_labels=scale_labels), settings, ridge, work)
        return problem._on_device()

    def _on_device(self) -> "Problem":
        """A kernel fit reads X several times, so a GPU gets it once, if it has room to spare."""
        data, work, size = self.data, self.work, self.data.rows.device_bytes(self.work)
        if self.settings.kernel == LINEAR or size > work.memory / 4:
            return self
        rest = replace(work, memory=int(work.memory - size))
        solver = self.settings.chosen_for(data, self.ridge, rest).resolve(data, rest)
        try:
            solver.check_memory(data, self.ridge, True, rest)
        except InsufficientMemoryError:
            return self
        return replace(self, data=replace(data, rows=data.rows.on_device(work)), work=rest)

    @property
    def tunes_gamma(self) -> bool:
        """At ridge=0, which is the paper's problem, nothing is tuned."""
        return self.settings.kernel._needs_gamma and self.ridge != 0

    @property
    def validates(self) -> bool:
        return self.ridge is None or self.tunes_gamma or self.needs_folds

    def tuned_solver(self) -> tuple[Solver, Origin]:
        """The solver, with its kernel scaled for the rows, and the record of its settings."""
        data, work = self.data, self.work
        settings = self.settings.chosen_for(data, self.ridge, work)
        solver = settings.resolve(data, work)
        solver.check_memory(data, self.ridge, self.validates, work)
        with work.ops.job():
            solver = solver.adapted(data, work)
            if self.tunes_gamma:
                solver = choose_gamma(solver, data, self.schema, self.ridge, work)
        return solver, Origin.of(settings, work)

    def solve(self, solver: Solver, origin: Origin) -> Frontier:
        def job(work: Workspace) -> Frontier:
            regression = solver.regression(self.data, self.ridge, self.validates, work)
            return make_frontier(regression, self.schema, self.ridge, origin)

        return self.work.run(job, solver.attempts(self.data, self.ridge, self.validates, self.work))


def _fit_nonlinear(problem: Problem, wanted: TradeOff, adversary: Nonlinear) -> Encoder:
    """The spectral solution, then its refinement over the same features."""
    data, work = problem.data, problem.work.in_float64()
    problem = replace(problem, settings=problem.settings.by_default(Nystrom()), work=work)
    primal = problem.settings.primal(data, work, 'adversary="nonlinear"')
    check_refinement(primal, data, work)
    solver, origin = problem.tuned_solver()
    spectral = problem.solve(solver, origin)._useful_encoder(wanted)
    with work.ops.job():
        features = replace(primal, scaled=solver.scaled).features(data, spectral.ridge, work)
        refinement = Refinement(spectral, features, data, solver.seed, work)
        return refinement.run(adversary.strength, may_narrow=wanted.n_components is None)


def _fit_certified(problem: Problem, adversary: Certified, most: int | None) -> Encoder:
    """The same regression, without the rows that are held out, and then levels in its place."""
    split = HoldOut.draw(problem.data, problem.schema, adversary, problem.settings.seed)
    split.check_attainable()
    split.balancing_rows(problem.work)  # which refuses a job that is too large
    problem = replace(problem, data=split.fitting, schema=split.schema, needs_folds=True)
    solver, origin = problem.tuned_solver()

    def job(work: Workspace) -> Encoder:
        regression = solver.regression(split.fitting, problem.ridge, True, work)
        return certified_encoder(split, regression, problem.ridge, origin, most)

    return problem.work.run(job, solver.attempts(split.fitting, problem.ridge, True, problem.work))
