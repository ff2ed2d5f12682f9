"""`fit` and `frontier`: rows -> features -> one ridge regression -> one small problem -> a map."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._base.adversaries import (
    ANY,
    NONLINEAR,
    Adversary,
    Certified,
    Nonlinear,
    require_linear,
    resolved,
)
from .._core.advice import setting
from .._core.errors import InvalidValueError, warn
from .._core.workspace import Backend, Workspace, releases_device
from .._data.criteria import Criterion
from .._data.dataset import Dataset
from .._mapping.kernels import KernelArgument
from .._mapping.projection import host_outputs
from .._solvers.settings import FeatureSettings, SolverSettings
from .._tables.columns.number import NumberField
from .balanced.build import fit_balanced
from .certified.build import fit_certified
from .certified.holdout import MAX_ADVANTAGE
from .encoder import Encoder
from .frontier import Frontier, TradeOff
from .problem import Problem

_LIKE_A_SCORE = 0.1  # Somers' D of a column for Y, which is an AUC of 0.55
_MANY_REVERSED = 0.02  # the share of the pairs of rows whose order Z may reverse with no warning


@releases_device
def fit(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "auto",
    solver: SolverSettings | str = "auto",
    ridge: float | str = "auto",
    lam: float | None = None,
    max_leakage: float | None = None,
    min_adversary_mse: float | None = None,
    n_components: int | None = None,
    adversary: Adversary = "auto",
    criterion: Criterion = "demographic_parity",
    backend: Backend | str | None = None,
    standardize: bool = False,
    scale_labels: bool = True,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Encoder:
    """Fit an encoder Z(X) that keeps Y and hides S, from one ridge regression.

    It starts from the closed form that minimises (1 - lam) J_y - lam J_s, where J_y and J_s are the
    mean squared errors of the best linear predictors of Y and of S from Z. By default it then looks
    for S in Z on held-out rows, and balances Z between the groups if S shows. Z has at most as many
    columns as Y has rank: one, for a binary target. To keep a whole embedding, see `erase`.

    Parameters
    ----------
    X : shape (n, d)
        An array of any backend, a list, a data frame, a SciPy sparse matrix or a Dask array. A
        frame may have text, dates and missing values.
    Y, S : shape (n,) or (n, attributes), or a dict of columns
        The target, and what to hide. Text, booleans, categoricals and integers are classes. Floats
        are numbers. `Classes` and `Numeric` say otherwise, and `Crossed` combines attributes.
    kernel : {"auto", "table", "rbf", "linear", "polynomial", "laplacian"}, object or function
        "auto" is "table" for columns of mixed kinds or units, and "rbf" for columns on one scale,
        such as an embedding. "table" needs no scaling, and no cleaning of wild cells.
        A function ``kernel(A, B)`` gets two matrices of rows, as arrays of the backend.
    solver : "auto", Exact, Nystrom, RandomFeatures or Effects
        "auto" is exact for a linear kernel, and `Effects` for a large table. Otherwise it is
        ``Nystrom(m, means=True)``, with as many landmarks as validation finds to pay. It stores no
        row of X unless the ridge is 0.
    ridge : "auto" or float
        Added to the features' covariance; scikit-learn's alpha is n times this. 0 is the paper's
        pseudo-inverse. "auto", like a missing gamma, is chosen by validation.
    lam : float from 0 to 1, optional
        The closed form's trade-off: 0 ignores S, and 1 allows no linear leakage.
    max_leakage, min_adversary_mse : float, optional
        In place of `lam`: the most useful encoder found that meets this budget on the training
        rows. `Frontier.encoder` meets one on other rows.
    n_components : int, optional
        The most columns that Z may have.
    adversary : {"auto", "linear", "nonlinear", "any"}, Nonlinear or Certified
        Whom S is hidden from. "linear" is the closed form, in which other models can still find S.
        "nonlinear" balances a continuous Z, with no proof. "any" gives a Z with a few values, and
        a `certificate` that holds against everyone. "auto" balances Z only if a probe finds S in
        the closed form. With `lam`, a budget or ``kernel="linear"``, it means "linear".
    criterion : {"demographic_parity", "equalized_odds", "equal_opportunity"} or EqualOpportunity
        Hide S overall, within each class of Y, or within its positive class.
    backend : {"numpy", "cupy", "jax", "torch", "auto"} or Backend, optional
        By default, that of X. One that cannot be used gives way to NumPy, with a
        `BackendFallbackWarning`.
    standardize : bool
        Scale each numeric column of X to variance 1. A linear fit that chooses its own ridge also
        does so unasked, if the columns have mixed units and validation prefers it.
    scale_labels : bool
        Scale each attribute to total variance 1, so that `lam` does not depend on units. False is
        the paper's objective.
    sample_weight : shape (n,), optional
        A weight of 2 counts a row twice, except where rows are drawn: for folds and landmarks.
    groups : shape (n,), optional
        Which person, or other unit, each row is from. A unit's rows stay together in validation
        and in the rows that are held out for a certificate, which counts them as one.
    seed : int
        The seed for landmarks, random features and subsamples.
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
    >>> encoder.held_out_auc < 0.6
    True
    """
    wanted = TradeOff.of(lam, max_leakage, min_adversary_mse, n_components)
    settings = FeatureSettings.of(kernel, solver, standardize, seed)
    adversary = resolved(adversary, settings.kernel, (lam, max_leakage, min_adversary_mse))
    _check_trade_off(wanted, adversary)
    problem = Problem.read(
        (X, Y, S, sample_weight, groups),
        settings,
        ridge=ridge,
        criterion=criterion,
        scale_labels=scale_labels,
        backend=backend,
        progress=progress,
        adversary=adversary,
    )
    if isinstance(adversary, Certified):
        encoder = fit_certified(problem, adversary, wanted.n_components)
    elif isinstance(adversary, Nonlinear):
        encoder = fit_balanced(problem, wanted, adversary)
    elif adversary == "auto":
        encoder = fit_balanced(problem, wanted, None)
    else:
        problem = replace(problem, hides=(wanted.name, wanted.value) != ("lam", 0))
        encoder = problem.tuned().frontier()._useful_encoder(wanted)
    if problem.hides and _reads_one_number(encoder):
        warn_if_reordered(encoder, problem.task.data, problem.task.work)
    return encoder


@releases_device
def frontier(
    X: Any,
    Y: Any,
    S: Any,
    *,
    kernel: KernelArgument = "auto",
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
    """Fit the optimal encoders for every `lam`, at the cost of one.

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
        This is the only adversary that has a closed form for every trade-off.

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
    return problem.tuned().frontier()


def _check_trade_off(wanted: TradeOff, adversary: Adversary) -> None:
    """Refuse a trade-off of the closed form beside an `adversary` that is not linear."""
    if adversary == "linear" or (wanted.name, wanted.value) == ("lam", 1):
        return
    if isinstance(adversary, Certified):
        name = ANY
        own = MAX_ADVANTAGE
    else:
        name = NONLINEAR
        own = setting("strength", python="adversary=sa.Nonlinear(strength=...)")
    raise InvalidValueError(
        name
        + " cannot be used with "
        + setting(wanted.name, wanted.value)
        + ", which is a trade-off with a linear adversary. Set its own with "
        + own
        + "."
    )


def _reads_one_number(encoder: Encoder) -> bool:
    """Say whether X is one numeric column, which has an indicator beside it if it has gaps."""
    layout = encoder._projection.layout
    fields = layout.fields or ()
    return layout.width == 1 or (len(fields) == 1 and isinstance(fields[0], NumberField))


def warn_if_reordered(encoder: Encoder, data: Dataset, work: Workspace) -> None:
    """Warn if X is one column that looks like a score, and Z changes the order of its rows.

    A lone column is usually some model's score, from which S is hidden only by reordering it.
    """
    if not data.target.is_ordered or not encoder.n_components:
        return
    rows = np.sort(data.draw(1000, 0))
    with work.ops.job():
        z = host_outputs(encoder._projection.map, data.rows, rows, work)[:, 0]
    x = data.rows.host(rows)[:, 0].astype("float64")
    y = data.target.block(rows)[:, -1]
    order, of_y, of_z = (np.sign(v[:, None] - v).astype("int8") for v in (x, y, np.round(z, 6)))
    agreement = np.sum(order * of_y) / max(1, np.count_nonzero(order * of_y))
    reversed_pairs = np.mean(order * of_z * np.sign(agreement) < 0)
    if abs(agreement) > _LIKE_A_SCORE and reversed_pairs > _MANY_REVERSED:
        warn(
            f"X is one column, like a score, and Z reverses its order for {reversed_pairs:.0%} of"
            " the pairs of rows, so a better score can get a worse Z. From a score alone, S can be"
            " hidden in no other way. To protect a model that you have, give it and its features"
            " to sa.sklearn.CertifiedClassifier or CertifiedRegressor."
        )
