"""The solvers as users choose them, and the one place where a choice becomes a `Solver`."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

from .._core import checks
from .._core.advice import setting
from .._core.errors import InvalidValueError
from .._core.precision import MANY_LABELS
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.split import FOLDS
from .._files.archive import Node, Tree
from .._input.matrices import read_rows
from .._mapping.kernels import AUTO, LINEAR, RBF, Kernel, ScaledKernel, TableKernel, as_kernel
from .._moments.blocks import rough_mean
from .._moments.columns import ColumnStatistics, column_statistics
from .._moments.one_scale import has_mixed_kinds, has_mixed_units
from .approximate import FourierSolver, NystromSolver
from .base import Solver
from .dual import NYSTROM, DualSolver, LinearDualSolver
from .effects.knots import variable_count
from .effects.solver import FEWEST_ROWS, FEWEST_UNITS, EffectsSolver
from .landmarks import distinct
from .plan import Attempt, Task
from .primal import LinearSolver, PrimalSolver
from .sparse import SparseSolver

_SPARSE_COLUMNS = 2000  # above which a linear fit on sparse rows forms no square matrix
_FEWEST_LANDMARKS = 250  # below which solver="auto" would rather refuse than guess
_FEWEST_MEANS = 64  # the landmarks that solver="auto" takes, however few the rows
# Beyond so many landmarks, one for each row costs several times what the exact solver does.
_CHEAP_MEANS = 4000
_FIVE_FOLD_ROWS = 10_000  # above which three folds judge means of rows well enough
_MEDIUM_TABLE = 2000  # the rows from which `Effects` often beats the kernel on steps
_LARGE_TABLE = 10_000  # the rows from which it is also far faster
_WIDEST_TABLE = 500  # the most variables for `Effects`, and the most columns of a sparse table


@dataclass(frozen=True)
class _DefaultsWithoutRidge:
    """At ridge=0, solver="auto" is exact up to `exact_rows`, and then takes `landmarks`."""

    exact_rows: int
    landmarks: int

    @classmethod
    def of(cls, task: Task) -> "_DefaultsWithoutRidge":
        if task.data.rows.is_sparse:  # the encoder stores its rows dense
            return cls(2_000, 2_000)
        if not task.work.gpu:
            return cls(4_000, 2_000)
        slow = replace(task, dtype=None).avoids_float64
        return cls(4_000, 4_000) if slow else cls(12_000, 8_000)


def most_means(data: Dataset) -> int:
    """Return the most landmarks that solver="auto" takes: one for each row, or every other one."""
    rows = len(data.present())
    return max(_FEWEST_MEANS, min(rows, _CHEAP_MEANS), rows // 2)


class SolverSettings(ABC):
    """The base of the solvers that users choose among, which hold settings and no data.

    The methods are private because users pass these objects, but never call them.
    """

    @abstractmethod
    def _primal(self, scaled: ScaledKernel, data: Dataset) -> PrimalSolver | None:
        """Return the solver that works from second moments, or None for infinite features."""

    def _resolve(self, scaled: ScaledKernel, data: Dataset) -> Solver:
        """Return the solver that suits these rows best."""
        return self._primal(scaled, data) or DualSolver(scaled=scaled)

    def _as_run(self, method: str, features: int) -> "SolverSettings":
        """Return these settings, with the method and the number of features that were used."""
        return self

    @abstractmethod
    def _write(self) -> Tree:
        """Return the saved form, which `read_solver` reads."""


@dataclass(frozen=True)
class Exact(SolverSettings):
    """Solve with no approximation of the kernel.

    The encoder stores every training row, unless the kernel is linear.

    Parameters
    ----------
    method : {"auto", "cholesky", "eigh", "cg"}
        "cholesky" takes n^3 / 3 operations and half an n x n array. "eigh" is about 20 times
        slower, takes 5 such arrays, and is the only one that allows ``ridge=0``. "cg"
        (preconditioned conjugate gradients) takes some tens of passes over the kernel matrix,
        and recomputes what does not fit in memory. "auto" takes the fastest that applies.
    tol : float
        The residual, relative to the fitted values, at which conjugate gradients stop. A linear
        fit on sparse rows, whose steps are cheap, always goes on to 1e-10. In mixed precision on
        20,000 rows or more, the default method and tol stop at 1.5e-3.

    Examples
    --------
    >>> Exact(method="cholesky")
    Exact(method='cholesky', tol=1e-05)
    """

    method: str = "auto"
    _: KW_ONLY
    tol: float = 1e-5

    def __post_init__(self) -> None:
        checks.choice("method", self.method, ("auto", "cholesky", "eigh", "cg"))
        object.__setattr__(self, "tol", checks.number("tol", self.tol, 0, 0.1, open_low=True))

    def _primal(self, scaled: ScaledKernel, data: Dataset) -> PrimalSolver | None:
        linear = scaled.kernel == LINEAR
        return LinearSolver.of(data.rows.width, method=self.method) if linear else None

    def _resolve(self, scaled: ScaledKernel, data: Dataset) -> Solver:
        primal = self._primal(scaled, data)
        narrow = data.rows.width <= len(data) or data.is_distributed
        sparse = primal and data.rows.mostly_zero and data.rows.width > _SPARSE_COLUMNS
        method = "auto" if sparse and self.method == "cg" else self.method
        direct: Solver
        if primal and narrow and method != "cg":
            direct = LinearSolver.of(data.rows.width, method=method, advice="Use " + NYSTROM + ".")
        else:
            dual = LinearDualSolver if primal else DualSolver
            direct = dual(scaled=scaled, method=method, tol=self.tol)
        if sparse and method == "auto":
            return SparseSolver(scaled=scaled, direct=direct, asked=self.method == "cg")
        return direct

    def _as_run(self, method: str, features: int) -> SolverSettings:
        return replace(self, method=method)

    def _write(self) -> Tree:
        return {"name": "exact", "method": self.method, "tol": self.tol}


@dataclass(frozen=True, eq=False)
class Nystrom(SolverSettings):
    """The best encoder made of the kernel at m landmarks, from a few m x m arrays.

    Parameters
    ----------
    landmarks : int or array of shape (m, d)
        How many distinct rows of X to draw, or the rows themselves. The encoder stores them,
        except those that the others already span.
    method : {"auto", "direct", "cg"}
        "direct" adds up the m x m covariance, in n m^2 operations. "cg" (preconditioned conjugate
        gradients) takes about a dozen passes over the n x m kernel, in float32 unless the backend
        asks for float64, and recomputes what does not fit in memory. Z is then within about 1e-3
        of the direct solution. "auto" takes "cg" where that is clearly faster, and compares equal
        to either. `cca` and `Moments` need the covariance itself, and ignore the method.
    means : bool
        Store no row of X, as ``solver="auto"`` does. Each landmark is then a mean of five or more
        near rows, which are all different and are in no other mean. Where the rows are too few for
        that, the other landmarks are random points around the means. This is no formal privacy.

    Examples
    --------
    >>> Nystrom(landmarks=500)
    Nystrom(landmarks=500)
    >>> Nystrom(4000, method="cg")
    Nystrom(landmarks=4000, method='cg')
    >>> Nystrom(500, means=True)
    Nystrom(landmarks=500, means=True)
    """

    landmarks: Any = 2000
    method: str = "auto"
    _: KW_ONLY
    means: bool = False

    def __post_init__(self) -> None:
        checks.choice("method", self.method, ("auto", "direct", "cg"))
        given = self.landmarks
        if isinstance(given, Number | str | None) or getattr(given, "ndim", None) == 0:
            object.__setattr__(self, "landmarks", checks.integer("landmarks", given))
        object.__setattr__(self, "means", checks.flag("means", self.means))
        if self.means and not isinstance(self.landmarks, int):
            raise InvalidValueError(
                "means=True makes its own landmarks, but landmarks holds rows. Give their number,"
                " as in sa.Nystrom(500, means=True), or leave means out."
            )

    def __eq__(self, other: object) -> bool:
        """Landmark rows are compared by value, in whatever form they were given."""
        if not isinstance(other, Nystrom):
            return NotImplemented
        if {self.method, other.method} == {"direct", "cg"} or self.means != other.means:
            return False
        if self.landmarks is other.landmarks:
            return True
        pair = self.landmarks, other.landmarks
        if any(isinstance(given, int) for given in pair):
            return type(pair[0]) is type(pair[1]) and pair[0] == pair[1]
        a, b = (read_rows(given, "landmarks") for given in pair)
        return a.layout == b.layout and np.array_equal(a.host(slice(None)), b.host(slice(None)))

    def __hash__(self) -> int:
        return hash(self.landmarks if isinstance(self.landmarks, int) else None)

    def __repr__(self) -> str:
        """Show no landmark's values, which may be a person's row."""
        given = self.landmarks
        shown = given if isinstance(given, int) else f"<rows of shape {np.shape(given)}>"
        method = "" if self.method == "auto" else f", method={self.method!r}"
        means = ", means=True" if self.means else ""
        return f"Nystrom(landmarks={shown}{method}{means})"

    def _primal(self, scaled: ScaledKernel, data: Dataset) -> NystromSolver:
        if self.means:
            folds = FOLDS if len(data) <= _FIVE_FOLD_ROWS else 3
            return NystromSolver(scaled=scaled, count=self.landmarks, means=True, most_folds=folds)
        if isinstance(self.landmarks, int):
            return NystromSolver(scaled=scaled, count=min(self.landmarks, len(data)))
        given = read_rows(self.landmarks, "landmarks", data.rows.layout)
        given.check_finite()
        rows = distinct(given.host(slice(0, len(given))), np.arange(len(given)), len(given))
        if scaled.kernel._shift_invariant:  # batches have no other mean to centre on
            scaled = replace(scaled, shift=rough_mean(rows.astype("float64")))
        return NystromSolver(scaled=scaled, count=len(given), landmarks=rows)

    def _resolve(self, scaled: ScaledKernel, data: Dataset) -> Solver:
        return replace(self._primal(scaled, data), method=self.method)

    def _as_run(self, method: str, features: int) -> SolverSettings:
        """Record the method and the landmarks that were used.

        Means keep the number that was asked for, since the groups of rows depend on it.
        """
        count = self.landmarks if self.means else features
        return Nystrom(count, method if method in ("auto", "cg") else "direct", means=self.means)

    def _write(self) -> Tree:
        own = {"count": self.landmarks, "method": self.method, "means": self.means}
        return {"name": "nystrom", **own}


@dataclass(frozen=True)
class RandomFeatures(SolverSettings):
    """Random Fourier features of an RBF or Laplacian kernel. The encoder stores no training row.

    Parameters
    ----------
    n_features : int
        The number m of features, rounded up to whole pairs of a sine and a cosine. The cost is
        that of `Nystrom` with m landmarks, which is usually more accurate.

    Examples
    --------
    >>> RandomFeatures(4096)
    RandomFeatures(n_features=4096)
    """

    n_features: int = 4096

    def __post_init__(self) -> None:
        count = checks.integer("n_features", self.n_features)
        object.__setattr__(self, "n_features", count + count % 2)

    def _primal(self, scaled: ScaledKernel, data: Dataset) -> PrimalSolver:
        return FourierSolver(scaled=scaled, count=self.n_features)

    def _write(self) -> Tree:
        return {"name": "random_features", "count": self.n_features}


@dataclass(frozen=True)
class Effects(SolverSettings):
    """Fit a large table by each column's effect, an RBF kernel on those, and effects of pairs.

    It finds out which numbers are codes, and which columns matter. Time and memory grow in step
    with the rows, and the encoder stores none of them. It needs ``kernel="table"`` or "auto", and a
    ridge above 0, and computes in float64.

    Parameters
    ----------
    landmarks : int, optional
        The number of the kernel's landmarks, which are means of rows. By default it is 400, and up
        to 1,600 if that pays.
    rows : int, optional
        The most rows that shape the model, drawn at random. By default, all that the memory holds.
        The scores and the whitening of Z always take every row.

    Examples
    --------
    >>> Effects(landmarks=800)
    Effects(landmarks=800, rows=None)
    """

    landmarks: int | None = None
    _: KW_ONLY
    rows: int | None = None

    def __post_init__(self) -> None:
        for name, least in (("landmarks", 2), ("rows", FEWEST_ROWS)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.integer(name, value, least))

    def _primal(self, scaled: ScaledKernel, data: Dataset) -> PrimalSolver | None:
        raise InvalidValueError(
            "sa.Effects learns its features from Y and S, so only fit and frontier can use it."
            " Use sa.Nystrom()."
        )

    def _resolve(self, scaled: ScaledKernel, data: Dataset) -> EffectsSolver:
        if not isinstance(scaled.kernel, TableKernel):
            raise InvalidValueError(
                f'sa.Effects needs kernel="table"; got kernel={scaled.kernel._argument!r}. Leave'
                " out the kernel, or the solver."
            )
        return EffectsSolver(scaled=scaled, count=self.landmarks, rows=self.rows)

    def _write(self) -> Tree:
        return {"name": "effects", "count": self.landmarks, "rows": self.rows}


def read_solver(node: Node) -> SolverSettings:
    """Read the settings of a solver from a saved model."""
    name = node.get("name", str)
    if name == "effects":
        rows = node.get("rows", int) if node.has("rows") else None
        return Effects(node.get("count", int), rows=rows)
    if name == "exact":
        return Exact(node.get("method", str), tol=node.get("tol", float))
    if name == "nystrom":
        return Nystrom(
            node.get("count", int), node.get("method", str), means=node.get("means", bool)
        )
    return {"random_features": RandomFeatures}[name](node.get("count", int))


def as_solver(solver: Any) -> SolverSettings | None:
    """Check the argument `solver`, and return None for "auto"."""
    if isinstance(solver, SolverSettings):
        return solver
    others = "sa.Exact(), sa.Nystrom(), sa.RandomFeatures(), sa.Effects()"
    checks.choice("solver", solver, ["auto"], others)
    return None


def as_ridge(ridge: Any) -> float | None:
    """Check the argument `ridge`, and return None for "auto"."""
    if isinstance(ridge, str):
        checks.choice("ridge", ridge, ["auto"], "a number of at least 0")
        return None
    return checks.number("ridge", ridge)


def _affordable_landmarks(width: int, memory: int) -> int:
    """Return how many landmarks of this `width` a direct fit can hold in so many bytes."""
    count = min(int((memory / 160) ** 0.5), memory // (64 * width))
    while 130 * count**2 + 56 * width * count > memory:  # the square matrices, and the landmarks
        count = count * 9 // 10
    return max(_FEWEST_LANDMARKS, count)


@dataclass(frozen=True)
class FeatureSettings:
    """The checked arguments that say which features of X to use. `solver` is None for "auto".

    `columns` has the statistics of the rows, if choosing the kernel has taken a pass for them.
    """

    kernel: Kernel
    solver: SolverSettings | None
    standardize: bool
    seed: int
    columns: ColumnStatistics | None = None

    @classmethod
    def of(cls, kernel: Any, solver: Any, standardize: Any, seed: Any) -> "FeatureSettings":
        """Check the user's arguments. `Effects` settles kernel="auto" as the table kernel."""
        standardize = checks.flag("standardize", standardize)
        kernel, solver = as_kernel(kernel), as_solver(solver)
        if kernel == AUTO and isinstance(solver, Effects):
            kernel = TableKernel()
        return cls(kernel, solver, standardize, checks.integer("seed", seed, 0))

    def with_kernel_for(self, data: Dataset, work: Workspace) -> "FeatureSettings":
        """Replace kernel="auto": by "table" for columns of mixed kinds or units, or by "rbf"."""
        if self.kernel != AUTO:
            return self
        if data.rows.is_sparse and data.rows.width > _WIDEST_TABLE:  # counts of words or events
            return replace(self, kernel=RBF())
        if has_mixed_kinds(data.rows.layout):
            return replace(self, kernel=TableKernel())
        columns = column_statistics(data, work)
        kernel = TableKernel() if has_mixed_units(data.rows.layout, columns) else RBF()
        return replace(self, kernel=kernel, columns=columns)

    def by_default(self, approximate: SolverSettings) -> "FeatureSettings":
        """Replace solver="auto" by `Exact` for a linear kernel, and otherwise by `approximate`."""
        if self.solver:
            return self
        return replace(self, solver=Exact() if self.kernel == LINEAR else approximate)

    def with_landmarks(self, most: int, data: Dataset, ridge: float | None) -> "FeatureSettings":
        """Do `by_default` with up to `most` landmarks, which are rows only at ridge=0."""
        if ridge == 0:
            return self.by_default(Nystrom(most))
        return self.by_default(Nystrom(min(most, most_means(data)), means=True))

    def may_take_effects(self, task: Task) -> bool:
        """Say whether the solver is "auto", and `Effects` suits this table and the memory."""
        data = task.data
        if self.solver or not isinstance(self.kernel, TableKernel) or task.ridge == 0:
            return False
        if len(data.present()) < _MEDIUM_TABLE or data.unit_count < FEWEST_UNITS:
            return False
        if variable_count(data.rows.layout) > _WIDEST_TABLE or data.label_width > MANY_LABELS:
            return False
        solver = EffectsSolver(scaled=self._scaled(data, task.work))
        return solver.least_memory(data) <= task.work.memory

    def chosen_for(self, task: Task) -> "FeatureSettings":
        """Replace solver="auto" as `fit` does, going by the rows, ridge, device and memory."""
        if self.solver or self.kernel == LINEAR:
            return self.by_default(Exact())
        data, work = task.data, task.work
        scaled = self._scaled(data, work)
        if self.may_take_effects(task) and len(data.present()) >= _LARGE_TABLE:
            return self.by_default(Effects())
        affordable = _affordable_landmarks(scaled.width, work.memory)
        if task.ridge != 0:
            return self.with_landmarks(min(Nystrom().landmarks, affordable), data, task.ridge)
        defaults = _DefaultsWithoutRidge.of(task)
        need = DualSolver(scaled=scaled).memory_needed(Attempt("eigh"), data, work)
        if len(data) <= defaults.exact_rows and need <= work.memory and not data.is_distributed:
            return self.by_default(Exact())
        return self.by_default(Nystrom(min(defaults.landmarks, affordable)))

    def resolve(self, task: Task) -> Solver:
        """Turn these settings into the `Solver` that suits the task's rows."""
        solver = (self.solver or Exact())._resolve(self._scaled(task.data, task.work), task.data)
        return replace(solver, standardize=self.standardize, seed=self.seed, columns=self.columns)

    def primal(self, data: Dataset, work: Workspace, purpose: str) -> PrimalSolver:
        """Turn these settings into a solver with explicit features, which some `purpose` needs."""
        solver = (self.solver or Exact())._primal(self._scaled(data, work), data)
        if solver is None:
            raise InvalidValueError(
                purpose
                + " works from a finite set of features, which "
                + setting("exact", python="solver=sa.Exact()")
                + " does not have. Use "
                + setting("landmarks", python="sa.Nystrom()")
                + ", which is exact when every row is a landmark."
            )
        return replace(solver, standardize=self.standardize, seed=self.seed, columns=self.columns)

    def _scaled(self, data: Dataset, work: Workspace) -> ScaledKernel:
        return ScaledKernel.unscaled(self.kernel._for_library(work.ops.name), data.rows.width)
