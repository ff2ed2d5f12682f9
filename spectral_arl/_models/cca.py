"""Canonical correlation analysis, from the same second moments as an encoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host

from .. import _checks
from .._errors import LostPrecision, warn
from .._files.archive import Node, Tree
from .._input.dataset import Dataset, read_views
from .._kernels import LINEAR, Kernel, KernelArgument
from .._layers import layer
from .._moments.blocks import Features
from .._moments.covariances import Covariances, Folds, constant_rows, covariances
from .._precision import EPS, FLOAT32_ERROR, inverse_spread, leading_signs, rank_cutoff
from .._projection import Projection
from .._solvers.base import FEWEST_ROWS, check_eigh
from .._solvers.equations import NormalEquations
from .._solvers.primal import FeatureSet
from .._solvers.settings import (
    Exact,
    FeatureSettings,
    Nystrom,
    SolverSettings,
    as_ridge,
    read_solver,
)
from .._workspace import Backend, Workspace, open_workspace
from .base import Model, Origin, as_pair
from .cca_ridges import choose_ridges, gram_schmidt, without_each

_LANDMARKS = 1000  # for each view, by default
_FEWEST_TO_VALIDATE = 25  # rows
_PROBES = 16  # random vectors, for an estimate of a trace
_NOTICEABLE = 0.5  # a correlation that would be taken for a finding


@dataclass(frozen=True, eq=False, repr=False)
class CCA(Model):
    """Pairs of maps of X and of Y whose outputs are most correlated. Made by `cca` and `load`.

    Attributes
    ----------
    correlations : array of shape (n_components,)
        Of each pair of outputs, on the training rows. With a ridge they need not descend.
    held_out_correlations : array of shape (n_components,) or None
        With ``ridge="auto"``, the same on folds that were held out in turn: what to expect on new
        rows.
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
        """The ridge as it was given. With "auto", the pair that was chosen for X and for Y."""
        return self._origin.ridge if self._y_ridge is None else (self._origin.ridge, self._y_ridge)

    @property
    def n_components(self) -> int:
        """The number of pairs."""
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
        """Shape (d_x, n_components): Zx = (X - mean) x_weights. For a linear kernel only."""
        return self._x.linear_weights("x_weights")

    @property
    def y_weights(self) -> Host:
        """Shape (d_y, n_components): Zy = (Y - mean) y_weights. For a linear kernel only."""
        return self._y.linear_weights("y_weights")

    @property
    def x_loadings(self) -> Host:
        """Shape (d_x, n_components): the correlations of X with Zx. For a linear kernel only."""
        self._x.linear_weights("x_loadings")
        return self._x_loadings

    @property
    def y_loadings(self) -> Host:
        """Shape (d_y, n_components): the correlations of Y with Zy. For a linear kernel only."""
        self._y.linear_weights("y_loadings")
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

        Returns
        -------
        Zy : array of shape (..., n_components)
            Types and devices are as in `Encoder.transform`.
        """
        return self._y.transform(Y, "Y")

    def to_torch(self) -> tuple[Any, Any]:
        """`transform_x` and `transform_y` as modules, as in `Encoder.to_torch`.

        Returns
        -------
        x, y : torch.nn.Module
        """
        return layer("torch", self._x, "view X"), layer("torch", self._y, "view Y")

    def to_jax(self) -> tuple[Any, Any]:
        """`transform_x` and `transform_y` as callable pytrees, as in `Encoder.to_jax`.

        Returns
        -------
        x, y : callable pytree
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
            At most `n_components`. Chance is 0.
        """
        data = read_views(X, Y, None, self._x.layout, self._y.layout)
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
            raise ValueError("the views have different numbers of components")
        x_loadings = node.array("x_loadings", x.map.steps[0].width, x.width)
        y_loadings = node.array("y_loadings", y.map.steps[0].width, x.width)
        correlations, solver = (
            node.array("correlations", x.width),
            read_solver(node.node("y_solver")),
        )
        model = cls(correlations, x, y, x_loadings, y_loadings, solver, origin)
        held_out = "held_out_correlations"
        return replace(
            model,
            _y_ridge=node.get("y_ridge", float) if node.has("y_ridge") else None,
            held_out_correlations=node.array(held_out, x.width) if node.has(held_out) else None,
        )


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
    ridge : float, pair of floats or "auto"
        Needed with a nonlinear kernel, or where a view has about as many columns as rows. "auto"
        chooses one for each view by the held-out correlations of the first `n_components` pairs,
        or of the first 10.
    kernel, solver
        As in `fit`, or a pair with one for each view. A nonlinear kernel takes `Nystrom` (by
        default with 1,000 landmarks) or `RandomFeatures`.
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
    given, seed = _given_ridges(ridge), _checks.integer("seed", seed, 0)
    most = None if n_components is None else _checks.integer("n_components", n_components)
    settings = _view_settings(kernel, solver, standardize, seed)
    data = read_views(X, Y, sample_weight)
    views = [Dataset(rows, weights=data.weights) for rows in data.views]
    work = open_workspace(backend, data.rows.ops, max(v.rows.precision for v in views), progress)
    if not (is_linear := all(view.kernel == LINEAR for view in settings)) or not given:
        work = work.in_float64()  # no error estimate covers two nonlinear views, or folds
    solvers = [s.primal(view, work, "Kernel CCA") for s, view in zip(settings, views, strict=True)]
    larger = max(solvers, key=lambda solver: solver.count)
    both = replace(larger, count=solvers[0].count + solvers[1].count)
    widest = max(views, key=lambda view: view.rows.width)
    both.check_memory(widest, min(given or [0.0]), not given, work)
    if not given and len(data.present()) < _FEWEST_TO_VALIDATE:
        raise ValueError(
            f'ridge="auto" needs at least {_FEWEST_TO_VALIDATE} rows to hold some out; got'
            f" {len(data.present())}. Give more rows, or a number as the ridge."
        )
    count = 1 if given else larger.fold_count
    if not given and data.weights is not None:  # so that no fold has only rows of weight 0
        data = replace(data, groups=np.cumsum(data.weights > 0))

    def job(work: Workspace) -> CCA:
        x, y = (
            solver.adapted(view, work).features(view, 0.0, work)
            for solver, view in zip(solvers, views, strict=True)
        )
        folds = covariances(data, work, x, y, folds=count)
        moments, first = folds.total(), (x, y)
        x = solvers[0].refined(x, moments, views[0], work)
        y = solvers[1].refined(y, moments.swapped(), views[1], work)
        if x is not first[0] or y is not first[1]:
            folds = covariances(data, work, x, y, folds=count)
            moments = folds.total()

        def shuffled() -> Host:
            order, present = np.arange(len(data)), data.present()
            order[present] = np.random.default_rng(seed).permutation(present)
            second = views[1].rows.select(order)
            return covariances(replace(data, second_view=second), work, x, y).total().xt

        ridges = given or choose_ridges((x, y), folds, most, work)
        origin = replace(Origin.of(settings[0], work), ridge=ridges[0])
        model = make_cca(
            (x, y),
            moments,
            work,
            origin,
            settings[1].solver,
            most,
            y_ridge=ridges[1] if len(ridges) > 1 else None,
            shuffled=None if is_linear or data.is_distributed else shuffled,
            is_validated=not given,
        )
        if given:
            return model
        held_out = _held_out_correlations((x, y), folds, ridges, model.n_components, work)
        return replace(model, held_out_correlations=held_out)

    return work.run(job)


def _given_ridges(ridge: Any) -> tuple[float, ...]:
    """One for both views, one for each, or none if they are to be chosen."""
    if isinstance(ridge, tuple | list):
        if any(isinstance(value, str) for value in ridge):
            raise TypeError(
                f'A pair of ridges must be two numbers; got ridge={ridge!r}. Pass ridge="auto" to'
                " choose both."
            )
        return tuple(_checks.number("ridge", value) for value in as_pair("ridge", ridge))
    return () if (value := as_ridge(ridge)) is None else (value,)


def _held_out_correlations(
    features: tuple[FeatureSet, FeatureSet],
    folds: Folds,
    ridges: Sequence[float],
    count: int,
    work: Workspace,
) -> Host:
    """The mean over the folds. A pair that a fit to fewer rows lacks counts as 0."""
    total, ops = np.zeros(count), work.ops
    for train, held in without_each(folds):
        x = _WhitenedView("X", features[0], train, ridges[0], work)
        y = _WhitenedView("Y", features[1], train.swapped(), ridges[1], work)
        _, (a, _), (b, _) = _pairs(x, y, train.xt, count)
        xx = np.sum(a * ops.to_host(held.xx @ ops.from_host(a)), axis=0)
        xy, yy = np.sum(a * (held.xt @ b), axis=0), np.sum(b * (held.tt @ b), axis=0)
        varies = np.minimum(xx, yy) > rank_cutoff(len(a))  # each has variance 1 on the other folds
        total[: len(xy)] += np.clip(xy * inverse_spread(xx * yy * varies), -1, 1)
    return total / len(folds.present)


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
    """One view, with the `whitener` of its regularised covariance, on the device."""

    def __init__(
        self, name: str, features: FeatureSet, moments: Covariances, ridge: float, work: Workspace
    ) -> None:
        equations = NormalEquations(moments, features.penalty, work.dtype)
        if not np.any(equations.variance > 0):
            raise constant_rows(name)
        self.features, self.moments, self.work = features, moments, work
        self.variance, self.whitener = equations.variance, equations.placed_whitener(ridge)

    def outputs(self, vectors: Array) -> tuple[Host, Host, Host]:
        """Weights for whitened `vectors` that give variance 1, their loadings, and their scaling.

        The scaling is 0 for a direction in which the view does not vary, which a ridge lets in.
        """
        ops = self.moments.ops
        placed = ops.matmul(self.whitener, vectors)
        weights, cross = ops.to_host(placed), ops.to_host(ops.matmul(self.moments.xx, placed))
        variance = np.sum(weights * cross, axis=0)
        unit = inverse_spread(variance) * (variance > rank_cutoff(len(weights)) * variance.max())
        spreads = inverse_spread(self.variance)
        if back := self.features.to_columns:
            cross = back.weights.T @ cross
            spreads = inverse_spread(self.features.of_columns(self.moments).variance)
        return weights * unit, spreads[:, None] * cross * unit, unit

    def effective_rank(self) -> float:
        """(tr M)^2 / tr M^2 for the whitened covariance M: the rank that the ridge leaves."""
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (self.whitener.shape[1], _PROBES))
        ops = self.moments.ops
        cross = ops.matmul(self.moments.xx, ops.matmul(self.whitener, ops.from_host(probes)))
        image = ops.to_host(ops.matmul(self.whitener.T, cross))
        return float(np.sum(probes * image) ** 2 / np.sum(image**2) / _PROBES)

    def projection(self, weights: Host) -> Projection:
        # Rounding the covariances moves an output's variance by about eps |sd * weights|^2.
        rounding = EPS[self.work.dtype] * np.max(self.variance @ weights**2)
        if self.work.dtype == "float32" and rounding > FLOAT32_ERROR / 10:
            raise LostPrecision("the problem is too ill-conditioned")
        return self.features.projection(weights, self.moments.x_mean, self.work)


def make_cca(
    features: tuple[FeatureSet, FeatureSet],
    moments: Covariances,
    work: Workspace,
    origin: Origin,
    y_solver: SolverSettings | None,
    most: int | None,
    *,
    y_ridge: float | None = None,
    shuffled: Callable[[], Host] | None = None,
    is_validated: bool = False,
) -> CCA:
    """Up to `most` pairs, from the `moments` of two views' `features`.

    The ridge is `origin.ridge`, unless the second view has its own.
    `shuffled` gives the views' covariance with the rows paired at random, if the rows are at hand.
    """
    x = _WhitenedView("X", features[0], moments, origin.ridge, work)
    y = _WhitenedView(
        "Y", features[1], moments.swapped(), origin.ridge if y_ridge is None else y_ridge, work
    )
    correlations, (x_weights, x_loadings), (y_weights, y_loadings) = _pairs(x, y, moments.xt, most)
    if most and most > len(correlations):
        raise ValueError(
            f"n_components={most} is more than the rank of the smaller view, {len(correlations)}."
            f" Ask for at most {len(correlations)}, or leave n_components out."
        )
    origin = origin.completed(moments, origin.ridge, "auto", features[0].map.width)
    signs = leading_signs(x_loadings)
    projections = x.projection(x_weights * signs), y.projection(y_weights * signs)
    if origin.rows and len(correlations) and not is_validated:
        larger = replace(origin, ridge=max(origin.ridge, y_ridge or 0))
        _warn_of_chance(float(correlations[0]), x, y, larger, shuffled)
    y_solver = (y_solver or Exact())._as_run("auto", features[1].map.width)
    loadings = x_loadings * signs, y_loadings * signs
    return CCA(correlations, *projections, *loadings, y_solver, origin, y_ridge)


def _pairs(
    x: _WhitenedView, y: _WhitenedView, cross: Host, most: int | None
) -> tuple[Host, tuple[Host, Host], tuple[Host, Host]]:
    """The correlations, and each view's weights and loadings, for the covariance `cross`."""
    ops = x.moments.ops
    smaller = min(x.whitener.shape[1], y.whitener.shape[1])
    check_eigh(ops, smaller, "Use fewer features in one view.")
    whitened = ops.matmul(ops.matmul(x.whitener.T, ops.from_host(cross)), y.whitener)
    U, values, V = ops.svd(whitened, min(most or smaller, smaller))
    x_weights, x_loadings, x_unit = x.outputs(U)
    y_weights, y_loadings, y_unit = y.outputs(V)
    keep = x_unit * y_unit > 0
    return (
        np.minimum(1, ops.to_host(values) * x_unit * y_unit)[keep],
        (x_weights[:, keep], x_loadings[:, keep]),
        (y_weights[:, keep], y_loadings[:, keep]),
    )


def _warn_of_chance(
    first: float,
    x: _WhitenedView,
    y: _WhitenedView,
    origin: Origin,
    shuffled: Callable[[], Host] | None,
) -> None:
    """Warn if unrelated views would give about the same `first` correlation."""
    x_rank, y_rank, rows = x.whitener.shape[1], y.whitener.shape[1], origin.rows
    linear = all(view.features.map.kernel == LINEAR for view in (x, y))
    if not origin.ridge and x_rank + y_rank >= rows:
        warn(
            f"X and Y have ranks {x_rank} and {y_rank} on only {rows} rows, so correlations"
            " of 1 arise whatever the data, and mean nothing. Pass a ridge above 0."
        )
    elif not (origin.ridge or linear) and x_rank + y_rank > rows / 10:
        warn('Kernel CCA with ridge=0 mostly fits noise. Pass a ridge, such as 1e-4 or "auto".')
    elif (
        first > _NOTICEABLE
        and rows >= FEWEST_ROWS
        and _chance(x_rank, y_rank, rows) > _NOTICEABLE / 2
    ):
        if shuffled:  # a kernel's features are far from Gaussian: one odd row can have its own
            chance = float(_pairs(x, y, shuffled(), 3)[0].max(initial=0))
        else:
            chance = _chance(x.effective_rank(), y.effective_rank(), rows)
        if np.arctanh(min(first, 1 - 1e-9)) < 1.5 * np.arctanh(min(chance, 1 - 1e-9)):
            warn(
                f"The first correlation, {first:.2f}, may mean nothing: on {rows:,} rows and with"
                f" ridge={origin.ridge:g}, unrelated views would reach about {chance:.2f}. Raise"
                " the ridge or use more rows, and check the model's score on other rows."
            )


def _chance(x_rank: float, y_rank: float, rows: int) -> float:
    """The largest canonical correlation of independent Gaussians: the edge of Wachter's law."""
    a, b = x_rank / rows, y_rank / rows
    return 1.0 if a + b >= 1 else float((a * (1 - b)) ** 0.5 + (b * (1 - a)) ** 0.5)
