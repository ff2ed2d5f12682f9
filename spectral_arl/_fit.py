"""`fit` and `frontier`."""

from typing import Any

from . import _checks
from ._encoder import Encoder
from ._features.kernels import KernelArgument, as_kernel
from ._frontier import Frontier, Request
from ._input.dataset import Criterion, as_criterion, read_training_set
from ._nonlinear.settings import Nonlinear, as_adversary, refuse_nonlinear
from ._nonlinear.start import fit_nonlinear, nonlinear_solver
from ._problem import Problem
from ._solvers.choice import choose_solver
from ._solvers.settings import Solver, as_ridge, as_solver
from ._workspace import Backend, Workspace, open_workspace


def fit(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "rbf",
    solver: Solver | str = "auto",
    ridge: float | str = "auto",
    lam: float | None = None,
    max_leakage: float | None = None,
    min_adversary_mse: float | None = None,
    n_components: int | None = None,
    adversary: Nonlinear | str = "linear",
    criterion: Criterion = "demographic_parity",
    backend: Backend | str | None = None,
    standardize: bool = False,
    scale_labels: bool = True,
    sample_weight: Any = None,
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
        An array of any backend, a list, a data frame, a SciPy sparse matrix or a Dask array.
    Y, S : shape (n,) or (n, attributes), or a dict of columns
        The target, and what to hide. Text, booleans, categoricals and integers are classes. Floats
        are numbers. `Classes` and `Numeric` say otherwise.
    kernel : {"rbf", "linear", "polynomial", "laplacian"}, RBF, Polynomial, Laplacian or function
        A function ``kernel(A, B)`` gets two matrices of rows, as arrays of the backend.
    solver : "auto", Exact, Nystrom or RandomFeatures
        "auto" is exact for a linear kernel and up to 10,000 rows, and otherwise Nystrom.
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
    adversary : {"linear", "nonlinear"} or Nonlinear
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
    seed : int
        For landmarks, random features and subsamples.
    progress : bool, optional
        By default, long steps show a bar at a terminal or in a notebook.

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
    request = Request.of(lam, max_leakage, min_adversary_mse, n_components)
    nonlinear = as_adversary(adversary)
    problem, work = _pose(
        X, Y, S, kernel, solver, ridge, criterion, backend, standardize, scale_labels,
        sample_weight, seed, progress, nonlinear,
    )  # fmt: skip
    if nonlinear:
        return fit_nonlinear(problem, request, nonlinear, work)
    return problem.solve(work)._useful_encoder(request)


def frontier(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "rbf",
    solver: Solver | str = "auto",
    ridge: float | str = "auto",
    adversary: str = "linear",
    criterion: Criterion = "demographic_parity",
    backend: Backend | str | None = None,
    standardize: bool = False,
    scale_labels: bool = True,
    sample_weight: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Frontier:
    """The optimal encoders for every lam, at the cost of one.

    The arguments are those of `fit`, less the trade-off. The adversary is always linear.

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
    refuse_nonlinear(adversary, "frontier")
    problem, work = _pose(
        X, Y, S, kernel, solver, ridge, criterion, backend, standardize, scale_labels,
        sample_weight, seed, progress, None,
    )  # fmt: skip
    return problem.solve(work)


def _pose(
    X: Any,
    Y: Any,
    S: Any,
    kernel: Any,
    solver: Any,
    ridge: Any,
    criterion: Any,
    backend: Any,
    standardize: Any,
    scale_labels: Any,
    sample_weight: Any,
    seed: Any,
    progress: Any,
    nonlinear: Nonlinear | None,
) -> tuple[Problem, Workspace]:
    kernel, ridge, solver = as_kernel(kernel), as_ridge(ridge), as_solver(solver)
    standardize = _checks.flag("standardize", standardize)
    scale_labels, seed = (
        _checks.flag("scale_labels", scale_labels),
        _checks.integer("seed", seed, 0),
    )
    data, schema = read_training_set(X, Y, S, sample_weight, as_criterion(criterion))
    work = open_workspace(backend, data.rows.ops, data.rows.precision, progress)
    if nonlinear:
        solver = nonlinear_solver(kernel, solver)
    solver = solver or choose_solver(kernel, ridge, data, work)
    return Problem(data, schema, kernel, solver, ridge, standardize, scale_labels, seed), work
