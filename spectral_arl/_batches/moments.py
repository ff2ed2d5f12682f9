"""`Moments`: the public accumulator, and the models that follow from it."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import ForkSafeLock, adapter_named

from .._base.adversaries import require_linear
from .._base.model import Origin
from .._cca.model import CCA
from .._cca.pairs import Chance, make_cca
from .._core import checks
from .._core.errors import InvalidTypeError, InvalidValueError
from .._core.workspace import Backend, Workspace, as_backend, connect, open_workspace
from .._data.dataset import Dataset
from .._data.labels import NO_LABELS
from .._data.rows import Rows
from .._data.weights import read_weights
from .._encoders.frontier import Frontier, make_frontier
from .._erasers.eraser import Eraser
from .._erasers.linear import fit_labels, least_change, warn_of_limits
from .._erasers.sites import as_rank, site_ridge, without_offsets
from .._input.alignment import check_aligned
from .._input.datasets import same_length
from .._input.labels import read_labels
from .._input.matrices import read_rows
from .._input.tokens import Tokens
from .._mapping.kernels import LINEAR, KernelArgument
from .._moments.covariances import Folds, covariances
from .._solvers.base import FEWER_LABELS, label_bytes
from .._solvers.features import FeatureSet, column_features
from .._solvers.plan import Task
from .._solvers.primal import PrimalRegression, PrimalSolver
from .._solvers.settings import Exact, FeatureSettings, Nystrom, SolverSettings, as_ridge
from .sums import BatchSums, check_batch, given_covariances
from .waiting import WaitingBatches, held_copy

_lock = ForkSafeLock()


class Moments:
    """The sums that `fit`, `erase` and `cca` need, taken in batches, in float64.

    With the same kernel, solver and numeric ridge, the result is that of one call on all the rows.
    Memory does not grow with their number. Small batches are copied, and wait in this object until
    they make 4,096 rows, or 65,536 on a GPU, so they cost little more than large ones. A pickle
    holds only sums.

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
        solver: SolverSettings | str = "auto",
        backend: Backend | str | None = None,
        standardize: bool = False,
        seed: int = 0,
    ) -> None:
        self._settings = FeatureSettings.of(kernel, solver, standardize, seed).by_default(Exact())
        self._backend = as_backend(backend)
        self._features: tuple[FeatureSet, ...] = ()  # of X, and of Y if it is a second view
        self._sums: BatchSums | None = None
        self._waiting: WaitingBatches | None = None
        self._check_settings()

    def _check_settings(self) -> None:
        """Refuse settings that need all the rows at once, or a second pass over them."""
        kernel = self._settings.kernel
        solver = self._settings.solver
        if self._backend.dtype == "float32":
            raise InvalidValueError(
                'Moments cannot take dtype="float32": a batch cannot be read again if float32'
                " proves inaccurate. Leave dtype out, or call fit on a memory-mapped array."
            )
        if kernel == LINEAR and isinstance(solver, Exact):
            return
        if kernel._on_steps:
            raise InvalidValueError(
                'kernel="table" takes its knots from all the rows, so Moments cannot use it. Call'
                " fit, which also reads memory-mapped and Dask arrays."
            )
        drawn = isinstance(solver, Nystrom) and isinstance(solver.landmarks, int)
        if isinstance(solver, Exact) or drawn:
            raise InvalidValueError(
                f"Moments needs features that are fixed before the first batch; got {solver!r}."
                " Pass solver=sa.Nystrom(landmarks=rows), with rows drawn from all the data, or"
                " solver=sa.RandomFeatures()."
            )
        if kernel._needs_gamma or self._settings.standardize:
            raise InvalidValueError(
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

        Returns
        -------
        Moments
            Ready for `frontier`, `eraser` or `cca`. No rows can be added to it.
        """
        moments = cls()
        sums = given_covariances(xx, xy, xs, yy, ss, x_mean, y_mean)
        moments._features = (moments._columns(read_rows(sums.folds.total().x_mean[None])),)
        moments._sums = sums
        return moments

    @property
    def n_samples(self) -> int:
        """The number of rows that have been passed to `update` so far."""
        with _lock:
            added = self._sums.count if self._sums else 0
            return added + len(self._waiting or ())

    def update(self, X: Any, Y: Any = None, S: Any = None, *, sample_weight: Any = None) -> Self:
        """Add a batch of rows. After an error, this batch has not been added.

        A NaN in a small batch on a GPU is reported by a later call, which leaves that batch out.
        A class may be absent from any batch. Several threads may call this at once.

        Parameters
        ----------
        X : shape (n, d) or (..., d)
            In any form that `fit` takes, with labels and weights to match.
        Y, S : shape (n,) or (n, attributes), optional
            Give both for `frontier` or ``eraser(given=True)``, S alone for `eraser`, or Y alone, as
            a second view of shape (n, d_y), for `cca`.
        sample_weight : shape (n,), optional
            On one scale for all batches.

        Returns
        -------
        Moments
            This object.
        """
        with _lock:
            if not self._features:  # the first batch fixes them, so the others must wait for it
                return self._add(X, Y, S, sample_weight)
        return self._add(X, Y, S, sample_weight)

    def _add(self, X: Any, Y: Any, S: Any, sample_weight: Any) -> Self:
        """Read and check one batch. Hold it back if it is small, and otherwise add it now."""
        data, names = self._read(X, Y, S, sample_weight)
        if not len(data):
            return self
        check_batch(data)
        check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
        work = open_workspace(self._backend, data.rows.ops)
        solver = self._settings.primal(data, work, "Moments")
        solver.check_memory(Task(data, work, None, names == "YS"), solves=False)
        if self._sums and (held := held_copy(data, self._settings.kernel, work)):
            with _lock:
                if self._waiting and not self._waiting.takes(held, work):
                    self._add_waiting()
                waiting = self._waiting or WaitingBatches(self._sums.attributes, work)
                self._waiting = waiting.plus(held, names)
            return self
        self._add_waiting()  # so that the labels are checked against theirs
        self._add_rows(data, names, work)
        return self

    def _add_rows(self, data: Dataset, names: str, work: Workspace) -> None:
        """Compute the moments of `data`, whose labels are `names`, and add them to the sums."""
        solver = self._settings.primal(data, work, "Moments")
        with work.ops.job():
            features = self._features or self._first_features(solver, data, work)
            fold_count = solver.fold_count if names == "YS" else 1  # only a frontier validates
            folds = covariances(data, work, *features, folds=fold_count)
            sums = BatchSums.of(data, names, folds.on(adapter_named("numpy")), self._sums, work)
            precisions = [rows.precision for rows in data.views]
            with _lock:
                self._sums = self._sums + sums if self._sums else sums
                self._features = _as_coarse_as(self._features or features, precisions)

    def _add_waiting(self) -> None:
        """Add the batches that were held back. If some are bad, drop them and raise an error."""
        with _lock:
            waiting = self._waiting
            if not waiting:
                return
            try:
                self._add_rows(waiting.joined(), "".join(waiting.attributes), waiting.work)
            except ValueError as error:
                self._waiting = waiting.without_bad_batches() or None
                lost = len(waiting) - len(self._waiting or ())
                raise InvalidValueError(
                    f"{error} That is in an earlier batch, which lay on a GPU and was not"
                    f" checked until now. Its {lost:,} rows were left out, and all others are"
                    " kept: repeat this call."
                ) from None
            self._waiting = None

    def __getstate__(self) -> dict[str, Any]:
        """Add the waiting batches first, so that a pickle or a copy holds sums, and no row."""
        with _lock:
            self._add_waiting()
            return dict(vars(self))

    def _first_features(
        self, solver: PrimalSolver, data: Dataset, work: Workspace
    ) -> tuple[FeatureSet, ...]:
        """The features of each view, which the first batch, `data`, fixes for all the others."""
        if not solver.scaled.kernel._is_built_in:
            solver.rule_of_thumb(data, work)  # this raises if the user's function is no kernel
        first = solver.features(data, 0.0, work).on(adapter_named("numpy"))
        return first, *map(self._columns, data.views[1:])

    def _columns(self, rows: Rows) -> FeatureSet:
        """The linear features of a view, which are the columns of its `rows`."""
        return column_features(Dataset(rows), self._settings.standardize, Workspace.on(rows.ops))

    def _read(self, X: Any, Y: Any, S: Any, sample_weight: Any) -> tuple[Dataset, str]:
        """The arguments of `update` as a dataset, and the names of its labels: "Y", "S" or "YS"."""
        names = "".join(name for name, value in (("Y", Y), ("S", S)) if value is not None)
        if not names:
            raise InvalidValueError("update needs Y, S or both beside X.")
        if self._sums:
            self._sums.check_addable(names)
        # A view's layout is None until a batch has fixed it.
        x_layout, y_layout, *_ = [*(features.layout for features in self._features), None, None]
        tokens = Tokens.read(X, sample_weight, x_layout, batch=True)
        if S is not None:
            tokens = tokens.labelled({"Y": Y, "S": S}, batch=True)
        rows = tokens.rows
        start = self.n_samples
        sequences = tokens.sequences
        groups = None if sequences is None else start + sequences
        data = Dataset(replace(rows, start=start), groups=groups)
        if names == "Y":
            second = tokens.second_view(Y, y_layout)
            same_length(rows, second)
            data = replace(data, second_view=second)
        elif len(rows):
            Y, S = tokens.labels(Y, "Y"), tokens.labels(S, "S")
            target = NO_LABELS if Y is None else read_labels(Y, "Y", len(rows))
            data = replace(data, target=target, sensitive=read_labels(S, "S", len(rows)))
        return replace(data, weights=read_weights(tokens.weights, len(rows))), names

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows. Neither operand changes."""
        if not isinstance(other, Moments):
            return NotImplemented
        if not self._same_features(other):
            raise InvalidValueError(
                f"Only moments of the same features can be added; got {self!r} and {other!r}."
                " Make both with the same kernel, solver, landmarks, seed and order of columns."
            )
        with _lock:
            self._add_waiting()
            other._add_waiting()
            total = copy.copy(self if self._sums else other)
            if self._sums and other._sums:
                total._sums = self._sums + other._sums
                precisions = (features.penalty.columns for features in other._features)
                total._features = _as_coarse_as(self._features, precisions)
        return total

    def _same_features(self, other: "Moments") -> bool:
        """Whether both have the same settings and, where both have rows, the same feature maps."""
        settings = self._settings, other._settings
        mine, theirs = ((s.kernel, type(s.solver), s.standardize) for s in settings)
        return mine == theirs and all(
            a.layout == b.layout
            and all(map(np.array_equal, a.map.arrays().values(), b.map.arrays().values()))
            for a, b in zip(self._features, other._features, strict=False)
        )

    def __radd__(self, other: int) -> "Moments":
        """Add these moments to 0, so that the built-in `sum`, which starts from 0, works."""
        return copy.copy(self) if other == 0 else NotImplemented

    def frontier(
        self, *, ridge: float | str = "auto", scale_labels: bool = True, adversary: str = "linear"
    ) -> Frontier:
        """The optimal encoders for all the rows so far.

        Parameters
        ----------
        ridge, scale_labels, adversary
            As in `spectral_arl.frontier`.

        Returns
        -------
        Frontier
            Its `encoder` gives one trade-off, and its `curve` scores many.
        """
        require_linear(adversary, "second moments alone")
        sums, work = self._ready("frontier", "YS")
        given = as_ridge(ridge)  # None for "auto"
        scale_labels = checks.flag("scale_labels", scale_labels)
        if given is None and not sums.count:  # known covariances have no sampling noise
            given = 0.0
        schema = replace(sums.schema(), scale_labels=scale_labels)
        labels = sum(schema.widths)
        folds = len(sums.folds.parts) if given is None else 0
        need = label_bytes(labels, self._features[0].map.width, folds)
        work.check_memory(need, f"A frontier with {labels:,} label columns", FEWER_LABELS)
        with work.ops.job():
            parts = sums.folds if given is None else Folds((sums.folds.total(),))
            parts = parts.on(work.ops)
            solver = self._settings.solver
            method = solver.method if isinstance(solver, Exact) else "auto"
            regression = PrimalRegression(self._features[0], parts, work, method=method)
            return make_frontier(regression, schema, given, Origin.of(self._settings, work))

    def eraser(
        self, *, ridge: float | str = "auto", given: bool = False, rank: int | None = None
    ) -> Eraser:
        """The map that removes S from all the rows so far.

        Parameters
        ----------
        ridge : "auto" or float
            As in `erase`.
        given : bool
            Remove only what S adds to the Y of `update`, as ``erase(X, S, given=Y)`` does.
        rank : int, optional
            As in `erase`.

        Returns
        -------
        Eraser
            Its `transform` maps rows of shape (..., d) to rows of the same shape.
        """
        if not isinstance(given, bool | np.bool_):
            raise InvalidTypeError(
                f"given must be True or False here; got a {type(given).__name__}. Pass Y with each"
                " batch, as in update(X, Y, S), and then call eraser(given=True)."
            )
        rank = as_rank(rank, given)
        chosen = as_ridge(ridge)
        sums, work = self._ready("eraser", "YS" if given else "S")
        if given and not sums.count:
            raise InvalidValueError(
                "given=True needs the covariance of Y with S, which from_covariances does not take."
                " Add the rows with update."
            )
        features = self._features[0]
        if not features.penalty.columns:
            raise InvalidValueError('An eraser is linear. Gather the moments with kernel="linear".')
        features = replace(features, penalty=replace(features.penalty, standardized=False))
        with work.ops.job():
            moments = Folds((sums.folds.total() if given else sums.only("S"),)).on(work.ops)
            regression = PrimalRegression(features, moments, work)
            rows = sums.effective_rows
            if given:
                fit = fit_labels(regression, site_ridge(chosen, rows, features.map.width), rows)
                eraser = without_offsets(fit, sums.attributes["Y"], sums.attributes["S"], rank)
            else:
                eraser = least_change(fit_labels(regression, chosen, rows), sums.attributes["S"])
        warn_of_limits(eraser, sums.count, sums.effective_rows)
        return eraser

    def cca(self, *, n_components: int | None = None, ridge: float = 0) -> CCA:
        """The canonical correlation analysis of all the rows so far, with a linear kernel on Y.

        Parameters
        ----------
        n_components, ridge
            As in `spectral_arl.cca`, but the ridge is one number.

        Returns
        -------
        CCA
            It has `correlations` of shape (n_components,), and maps the rows of each view to
            shape (..., n_components).
        """
        sums, work = self._ready("cca", "Y")
        if isinstance(ridge, str) and ridge == "auto":
            raise InvalidValueError(
                'Moments.cca cannot take ridge="auto", as it keeps no folds of two views. Give a'
                " number, or call sa.cca, which also reads memory-mapped and Dask arrays."
            )
        origin = replace(Origin.of(self._settings, work), ridge=checks.number("ridge", ridge))
        most = None if n_components is None else checks.integer("n_components", n_components)
        with work.ops.job():
            moments = sums.only("Y").on(work.ops)
            # If Y came as labels, it has no features yet, and its own columns serve.
            y_columns = self._columns(read_rows(moments.t_mean[None], "Y"))
            x, y, *_ = *self._features, y_columns
            return make_cca((x, y), moments, work, origin, None, most, chance=Chance(moments.count))

    def _ready(self, method: str, needs: str) -> tuple[BatchSums, Workspace]:
        """The sums of all batches, checked for the labels that `method` needs, and a workspace."""
        self._add_waiting()
        sums = self._sums
        if not (sums and sums.folds.present):
            raise InvalidValueError(f"{method}() needs rows with some weight. Call update first.")
        sums.check_ready(method, needs)
        if self._features[0].penalty.columns:
            sums.check_extremes()
        ops, _ = connect(self._backend, adapter_named("numpy"))  # update has warned of a fallback
        return sums, Workspace.open(self._backend, ops)

    def __repr__(self) -> str:
        kernel = self._settings.kernel._argument
        solver = self._settings.solver
        if solver and self._features and kernel != "linear":
            solver = solver._as_run("auto", self._features[0].map.width)
        return f"Moments(kernel={kernel!r}, solver={solver!r}, n_samples={self.n_samples})"


def _as_coarse_as(
    features: tuple[FeatureSet, ...], precisions: Iterable[str | None]
) -> tuple[FeatureSet, ...]:
    """Mark each view's linear `features` as float32, if its entry of `precisions` is float32.

    Ranks must be judged by the narrowest type that any batch of the view had.
    """
    marked = []
    for view, precision in zip(features, precisions, strict=True):
        if view.penalty.columns and precision == "float32":
            view = replace(view, penalty=replace(view.penalty, columns="float32"))
        marked.append(view)
    return tuple(marked)
