"""Second moments that grow batch by batch."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import adapter_named

from .. import _checks
from .._cca.model import CCA
from .._cca.solve import make_cca
from .._erase import Eraser, make_eraser
from .._features.covariances import Covariances, Folds
from .._features.kernels import KernelArgument, Linear, Scaled, as_argument, as_kernel
from .._features.stream import covariances_by_fold
from .._frontier import Frontier, make_frontier
from .._input.dataset import Dataset, check_aligned, read_weights, same_length
from .._input.labels import NO_LABELS, read_labels
from .._input.rows import read_rows
from .._nonlinear.settings import refuse_nonlinear
from .._origin import Origin
from .._problem import solve_folds
from .._solvers.choice import admit_moments, feature_count
from .._solvers.feature_sets import linear_set
from .._solvers.settings import Exact, Nystrom, Solver, as_ridge, as_solver
from .._tuning import fold_count
from .._workspace import Backend, Workspace, as_backend, connect, open_workspace
from .setup import Setup, set_up
from .tally import Tally, check_batch, given_covariances


class Moments:
    """The sums that `fit`, `erase` and `cca` need, taken in batches, in float64.

    With the same kernel, solver and numeric ridge, the result is that of one call on all the rows.
    Memory does not grow with their number. Each update also costs a few passes over an m x m
    matrix, for m features, so use batches of thousands of rows.

    Parameters
    ----------
    kernel : str, kernel or function
        The kernel of X, as in `fit`, but linear by default. No batch can speak for the others, so
        a gamma must be given.
    solver : "auto", Nystrom or RandomFeatures
        For a nonlinear kernel, `RandomFeatures`, or `Nystrom` with the landmark rows themselves.
    backend, seed
        As in `fit`.
    standardize : bool
        As in `fit`, for a linear kernel only.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> first, second = Moments(), Moments()
    >>> _ = first.update(X[:200], y[:200], X[:200, 1] > 0)
    >>> _ = second.update(X[200:], y[200:], X[200:, 1] > 0)
    >>> round((first + second).frontier(ridge=0).encoder(lam=1).train.target_mse, 3)
    0.484
    """

    def __init__(
        self,
        *,
        kernel: KernelArgument = "linear",
        solver: Solver | str = "auto",
        backend: Backend | str | None = None,
        standardize: bool = False,
        seed: int = 0,
    ) -> None:
        self._kernel, self._solver = as_kernel(kernel), as_solver(solver) or Exact()
        self._backend, self._seed = as_backend(backend), _checks.integer("seed", seed, 0)
        self._standardize = _checks.flag("standardize", standardize)
        self._setup: Setup | None = None
        self._tally: Tally | None = None
        self._check_settings()

    def _check_settings(self) -> None:
        kernel, solver = self._kernel, self._solver
        if self._backend.dtype == "float32":
            raise ValueError(
                'Moments cannot take dtype="float32": a batch cannot be read again if float32'
                " proves inaccurate. Leave dtype out, or call fit on a memory-mapped array."
            )
        if isinstance(kernel, Linear) and isinstance(solver, Exact):
            return
        drawn = isinstance(solver, Nystrom) and isinstance(solver.landmarks, int)
        if isinstance(solver, Exact) or drawn:
            raise ValueError(
                f"Moments needs features that are fixed before the first batch; got {solver!r}."
                " Pass solver=sa.Nystrom(landmarks=rows), with rows drawn from all the data, or"
                " solver=sa.RandomFeatures()."
            )
        if (isinstance(kernel, Scaled) and kernel.gamma is None) or self._standardize:
            raise ValueError(
                "Moments cannot learn a kernel's gamma, or standardize its input, from one batch."
                " Scale X yourself, and pass a gamma, as in kernel=sa.RBF(gamma=0.1)."
            )

    @classmethod
    def from_covariances(
        cls, xx: Any, xy: Any, xs: Any, yy: Any, ss: Any, *, x_mean: Any = None, y_mean: Any = None
    ) -> "Moments":
        """The moments of a known distribution, for the linear encoder of the paper's Theorem 3.

        Each column of Y and S is a number. ``ridge="auto"`` is 0, as there is no sampling noise.

        Parameters
        ----------
        xx, xy, xs, yy, ss : arrays of shapes (d, d), (d, p), (d, q), (p, p) and (q, q)
            The covariances of X, of X with Y, of X with S, of Y, and of S.
        x_mean, y_mean : arrays of shapes (d,) and (p,), optional
            Zero by default.
        """
        moments, tally = cls(), given_covariances(xx, xy, xs, yy, ss, x_mean, y_mean)
        rows = read_rows(tally.folds.total().x_mean[None])
        moments._setup = Setup((linear_set(rows, Exact(), False),), (rows.layout,))
        moments._tally = tally
        return moments

    @property
    def n_samples(self) -> int:
        """The number of rows so far."""
        return self._tally.count if self._tally else 0

    def update(self, X: Any, Y: Any = None, S: Any = None, *, sample_weight: Any = None) -> Self:
        """Add a batch, and return this object. After an error, it is unchanged.

        Give Y and S for `frontier`, S alone for `eraser`, or Y alone, as a second view, for `cca`.
        A class may be absent from any batch.
        """
        data, names = self._read(X, Y, S, sample_weight)
        if not len(data):
            return self
        check_batch(data)
        check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
        work = open_workspace(self._backend, data.rows.ops, "float64")
        count = feature_count(self._solver, np.iinfo(int).max, data.rows.width)
        folds = fold_count(count) if names == "YS" else 1
        admit_moments(self._solver, count, data.rows.width, data.label_width, False, folds, work)
        with work.ops.job():
            settings = self._kernel, self._solver, self._standardize, self._seed
            setup = self._setup or set_up(data, *settings, work)
            setup = setup.as_coarse_as(rows.precision for rows in data.views)
            first, *second = (features.features for features in setup.features)
            sums = covariances_by_fold(data, work, first, second[0] if second else None, folds)
            tally = Tally.of(data, names, sums.on(adapter_named("numpy")))
            self._setup, self._tally = setup, self._tally + tally if self._tally else tally
        return self

    def _read(self, X: Any, Y: Any, S: Any, sample_weight: Any) -> tuple[Dataset, str]:
        names = "Y" * (Y is not None) + "S" * (S is not None)
        if not names:
            raise ValueError("update needs Y, S or both beside X.")
        if self._tally:
            self._tally.check_addable(names)
        layouts = self._setup.layouts if self._setup else (None, None)
        rows = read_rows(X, "X", layouts[0], batch=True)
        data = Dataset(replace(rows, start=self.n_samples))
        if names == "Y":
            second = read_rows(Y, "Y", layouts[1], batch=True)
            same_length(rows, second)
            data = replace(data, second_view=second)
        elif len(rows):
            target = NO_LABELS if Y is None else read_labels(Y, "Y", len(rows))
            data = replace(data, target=target, sensitive=read_labels(S, "S", len(rows)))
        return replace(data, weights=read_weights(sample_weight, len(rows))), names

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows. Neither operand changes."""
        if not isinstance(other, Moments):
            return NotImplemented
        if not self._same_features(other):
            raise ValueError(
                f"Only moments of the same features can be added; got {self!r} and {other!r}."
                " Make both with the same kernel, solver, landmarks, seed and order of columns."
            )
        total = copy.copy(self if self._tally else other)
        if self._tally and other._tally and self._setup and other._setup:
            total._tally = self._tally + other._tally
            total._setup = self._setup.as_coarse_as(
                f.penalty.columns for f in other._setup.features
            )
        return total

    def _same_features(self, other: "Moments") -> bool:
        mine, theirs = ((m._kernel, type(m._solver), m._standardize) for m in (self, other))
        a, b = self._setup, other._setup
        return mine == theirs and (a is None or b is None or a.matches(b))

    def __radd__(self, other: int) -> "Moments":
        """So that the built-in sum, which starts from 0, works."""
        return copy.copy(self) if other == 0 else NotImplemented

    def frontier(
        self, *, ridge: float | str = "auto", scale_labels: bool = True, adversary: str = "linear"
    ) -> Frontier:
        """As `spectral_arl.frontier`, on all the rows so far."""
        refuse_nonlinear(adversary, "second moments alone")
        setup, tally, work = self._ready("frontier", "YS")
        penalty, scale_labels = as_ridge(ridge), _checks.flag("scale_labels", scale_labels)
        penalty = 0.0 if penalty is None and not tally.count else penalty
        schema, features = tally.schema(), setup.features[0]
        with work.ops.job():
            folds = tally.folds if penalty is None else Folds((tally.folds.total(),))
            solution, fits = solve_folds(
                features,
                folds.on(work.ops),
                penalty,
                None,
                schema,
                scale_labels,
                setup.layouts[0],
                "float64",
            )
            validation = fits.at(solution.ridge) if fits else None
            origin = self._origin(solution.solver, solution.ridge, solution.labels, work)
            return make_frontier(solution, validation, schema, scale_labels, origin)

    def eraser(self) -> Eraser:
        """As `erase`, on all the rows so far."""
        setup, tally, work = self._ready("eraser", "S")
        if not isinstance(self._solver, Exact):
            raise ValueError('An eraser is linear. Gather the moments with kernel="linear".')
        with work.ops.job():
            moments = tally.only("S").on(work.ops)
            return make_eraser(setup.features[0], moments, setup.layouts[0], work)

    def cca(self, *, n_components: int | None = None, ridge: float = 0) -> CCA:
        """As `spectral_arl.cca`, on all the rows so far. The kernel of Y is linear."""
        setup, tally, work = self._ready("cca", "Y")
        ridge = _checks.number("ridge", ridge)
        most = None if n_components is None else _checks.integer("n_components", n_components)
        with work.ops.job():
            moments = tally.only("Y").on(work.ops)
            if len(setup.features) == 1:
                rows = read_rows(moments.t_mean[None], "Y")
                second = linear_set(rows, Exact(), self._standardize)
                setup = Setup((*setup.features, second), (*setup.layouts, rows.layout))
            (first, second), (x, y) = setup.features, setup.layouts
            origin = self._origin(first.solver, ridge, moments, work)
            return make_cca((first, second), (x, y), moments, most, origin, "float64")

    def _ready(self, method: str, needs: str) -> tuple[Setup, Tally, Workspace]:
        if not (self._setup and self._tally and self._tally.folds.present):
            raise ValueError(f"{method}() needs rows with some weight. Call update first.")
        self._tally.check_ready(method, needs)
        ops, _ = connect(self._backend, adapter_named("numpy"))  # update has warned of a fallback
        return self._setup, self._tally, Workspace.open(self._backend, ops, "float64")

    def _origin(self, solver: Solver, ridge: float, sums: Covariances, work: Workspace) -> Origin:
        return Origin.of(self._kernel, solver, ridge, sums, self._standardize, work)

    def __repr__(self) -> str:
        solver = self._setup.features[0].solver if self._setup else self._solver
        kernel = as_argument(self._kernel)
        return f"Moments(kernel={kernel!r}, solver={solver!r}, n_samples={self.n_samples})"
