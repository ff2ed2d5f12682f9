"""What every solver is, and what it returns.

A `Solver` is the user's settings, resolved for one problem. Given rows, it sets up a
`RidgeRegression`, which gives a `Solution` for any ridge, on all rows or without one fold.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from spectral_arl_backends import Adapter, Host

from .._core.advice import setting
from .._core.errors import InvalidValueError, LostPrecision
from .._core.precision import EPS, FLOAT32_ERROR, inverse_spread
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.split import FOLDS, MIN_ROWS_TO_VALIDATE
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import Affine, Map
from .._mapping.projection import Projection, host_outputs
from .._moments.columns import (
    ColumnStatistics,
    column_statistics,
    column_steps,
    kernel_variance,
    scale_kernel,
)
from .._moments.covariances import Covariances
from .._moments.scales import warn_of_extremes, warn_of_scales
from .._theory.spectral import Regression
from .plan import DIRECT, Attempt, Plan, Task

_ROWS_FOR_A_FEATURE = 20  # with no more, a fit may memorise S
FEWER_LABELS = "Use fewer classes or columns in Y and S, or allow more memory."


@dataclass(frozen=True)
class Solution:
    """One solved regression, whose `projection` maps a row to its fitted labels.

    Those labels are whitened, as in `regression`. `labels` has the moments of the rows that were
    fitted, and `method` names the factorisation. `fitted` has the fitted values of every row, held
    out or not, if the solve gave them anyway.
    """

    projection: Projection
    regression: Regression
    labels: Covariances
    method: str
    fitted: Host | None = None

    def values(self, data: Dataset, rows: Host, work: Workspace) -> Host:
        """Return the fitted values of some `rows` of the regression's data."""
        if self.fitted is None:
            return host_outputs(self.projection.map, data.rows, rows, work)
        return np.asarray(self.fitted[rows])

    @property
    def feature_count(self) -> int:
        return self.projection.map.steps[0].width

    def predictor(self) -> Map:
        """Return the map from a row to its fitted T = [Y S], in the labels' own units."""
        return self.projection.map.then(self.to_labels)

    @property
    def to_labels(self) -> Affine:
        """The map from the whitened fitted values to the labels' own units."""
        return Affine(self.regression.whitener.T @ self.labels.tt, self.labels.t_mean)


class RidgeRegression(ABC):
    """The regression of the labels on the features of some rows, for any ridge.

    Attributes
    ----------
    data : Dataset or None
        The rows, or None if only their moments were given.
    labels : Covariances
        The moments of all the rows, of which only those of the labels are needed.
    folds : sequence of int
        The numbers of the folds to validate on. If it is empty and the rows are at hand, folds
        can still be left out, one at a time and more cheaply, to calibrate probabilities.
    """

    data: Dataset | None
    work: Workspace
    mixed: bool = False  # whether it is solved in mixed precision
    iterates: bool = False  # whether its folds are solved in the passes of the whole
    labels: Covariances
    folds: Sequence[int]
    feature_count: float = math.inf

    @property
    def scored_folds(self) -> Sequence[int]:
        """The folds on which validation scores are worth their cost."""
        return self.folds

    def for_search(self) -> "RidgeRegression | None":
        """Return the regression on which to try many ridges: this one, or one on a subsample.

        It is None if there is nothing to search with, or no need to.
        """
        return self if self.folds else None

    @abstractmethod
    def fold_numbers(self) -> Host:
        """Return the fold of each row of `data`."""

    @abstractmethod
    def starting_ridges(self) -> list[float]:
        """Return the rule of thumb for the ridge, and any other value to start a search from."""

    @abstractmethod
    def solve(self, ridge: float) -> Solution:
        """Fit all the rows at this `ridge`."""

    @abstractmethod
    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        """Fit the other folds, and return that fit with the moments of its values on this `fold`.

        `ridge` is that for all the rows. The best ridge falls as 1 / n, so the fit takes more.
        """

    def solve_without_each(
        self, folds: Sequence[int], ridge: float
    ) -> list[tuple[Solution, Covariances]]:
        """Do `solve_without` for each of several `folds`, which some solvers can do together."""
        return [self.solve_without(fold, ridge) for fold in folds]


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """A way to solve one problem. `columns` is None until the rows have been read."""

    scaled: ScaledKernel
    standardize: bool = False
    seed: int = 0
    columns: ColumnStatistics | None = None

    def adapted(self, data: Dataset, work: Workspace) -> Self:
        """Centre and scale the kernel for these rows, and give its gamma a default."""
        kernel = self.scaled.kernel
        columns = self.columns or column_statistics(data, work)
        if kernel._on_steps:
            steps = column_steps(data, columns, self.seed, work)
            scaled = ScaledKernel.on_steps(kernel, steps, self.approximates(data))
        else:
            if self.columns:  # kernel="auto" has read them, and found them to be on one scale
                warn_of_extremes(data.rows, columns.variance, *columns.usual)
            else:
                warn_of_scales(data.rows, columns, kernel, self.standardize)
            scaled = scale_kernel(kernel, columns, data.rows, self.standardize)
        kernel_variance(scaled, columns.sample, work)  # which refuses what is no kernel
        return replace(self, scaled=scaled, columns=columns)

    def approximates(self, data: Dataset) -> bool:
        """Say whether the solver has far fewer features than the exact kernel has on these rows."""
        return False

    def rule_of_thumb(self, data: Dataset, work: Workspace) -> float:
        """Return the ridge at which one row's noise weighs as much as the features' variance."""
        sample = self.columns.sample if self.columns else data.rows.host(data.sample(work))
        return kernel_variance(self.scaled, sample, work) / len(data.present())

    def cost(self, task: Task) -> float:
        """Estimate a fit's time in operations of a large float32 product, or return infinity."""
        return math.inf

    def plan(self, task: Task) -> Plan:
        """List the attempts to make in turn, until one is accurate enough."""
        return task.direct_plan()

    @abstractmethod
    def check_memory(self, task: Task) -> None:
        """Refuse a `regression` that cannot run, before it allocates."""

    @abstractmethod
    def regression(self, task: Task, attempt: Attempt = DIRECT) -> RidgeRegression:
        """Read the rows, and set up their regression as the `attempt` says."""

    def check_reach(self, attempt: Attempt) -> None:
        """Raise `LostPrecision` if the `attempt` is in float32, and some rows lie too far out."""
        if self.columns and attempt.dtype == "float32":
            self.columns.check_float32(self.scaled, attempt.mixed)


def folds_beside(regression: RidgeRegression, task: Task) -> list[int]:
    """List the folds without which a fit will be wanted too: to score, calibrate or find leaks."""
    data = task.data
    numbers = regression.fold_numbers()
    present = data.present()
    if regression.folds:
        wanted = regression.folds if task.every_fold else regression.scored_folds
    elif data.unit_count >= 2 * MIN_ROWS_TO_VALIDATE and (
        data.has_classes or may_memorise(regression)
    ):
        wanted = [int(numbers[present].min())]
    else:
        wanted = []
    rests = {k: present[numbers[present] != k] for k in wanted}
    return [
        k for k, rest in rests.items() if len(rest) and all(y.varies(rest) for y in data.labels)
    ]


def may_memorise(regression: RidgeRegression) -> bool:
    """Say whether a regression has so many features that it may hide S on its own rows alone."""
    data = regression.data
    return bool(data and data.unit_count <= _ROWS_FOR_A_FEATURE * regression.feature_count)


def pass_cost(columns: int, on_gpu: bool) -> float:
    """Return the cost, for each entry of a stored block, of the two products in one pass.

    The unit is an operation of a large float32 product. The products are bound by memory until
    their `columns` are many.
    """
    return min(math.inf if on_gpu else 40 + 10 * columns, 130 + 4 * columns)


def kernel_cost(scaled: ScaledKernel, data: Dataset) -> float:
    """Return the cost of one value of the kernel, in operations of a large float32 product."""
    product = 0 if data.rows.mostly_zero else 2 * scaled.width
    return product + 200


def label_bytes(labels: int, features: int, folds: int) -> int:
    """Return the bytes of the small problem for so many label columns, and of each fold's copy."""
    return 8 * (2 + folds) * labels * (10 * labels + 6 * features)


def calibration_folds(data: Dataset) -> int:
    """Return how many folds to deal the rows into, when they are left out only to calibrate."""
    return int(np.clip(len(data) // 1000, FOLDS, 30))


def relative_error(ff: Host, error: Host, rank: int) -> float:
    """Return the most that `error` moves any of the `rank` strongest directions, over its spread.

    Both matrices are covariances: `ff` of the fitted values, and `error` of their error.
    """
    if not (np.isfinite(ff).all() and np.isfinite(error).all()):
        raise LostPrecision("the solution overflows")
    values, vectors = np.linalg.eigh(ff)
    unit = vectors[:, -rank:] * inverse_spread(values[-rank:])
    largest = max(0.0, np.linalg.eigvalsh(unit.T @ error @ unit)[-1])
    return float(largest**0.5) if values[-rank:][0] > 0 else math.inf


def check_float32(regression: Regression, rank: int, limit: float = FLOAT32_ERROR) -> None:
    """Raise `LostPrecision` if rounding may have moved Z by more than the `limit`."""
    if not relative_error(regression.ff, regression.error, rank) <= limit:
        raise LostPrecision("the problem is too ill-conditioned")


def accept_mixed(regression: Regression, rank: int, limit: float) -> tuple[Regression, str]:
    """Check a result of mixed precision, and return it with the float type that its map needs."""
    check_float32(regression, rank, limit)
    narrow = relative_error(regression.ff, regression.error, rank) <= FLOAT32_ERROR
    dtype = "float32" if narrow else "float64"
    # Directions are later dropped by their size beside `error`, on the scale of FLOAT32_ERROR.
    return replace(regression, error=regression.error * (FLOAT32_ERROR / limit) ** 2), dtype


def rounding_error(fitted: Map, data: Dataset, work: Workspace) -> Host:
    """Return the covariance of a map's error in float32, against float64, on a few rows."""
    ops = work.ops
    block = data.rows.block(data.sample(work), ops, "float64")
    narrow, wide = (fitted.place(ops, dtype, "float64")(block) for dtype in EPS)
    error = ops.to_host(ops.astype(narrow, "float64") - wide)
    return np.asarray(error.T @ error / len(error))


def needs_eigh(method: str) -> ValueError:
    """Return the error for ridge=0 with a `method` that cannot solve it."""
    return InvalidValueError(
        f"ridge=0 needs an eigendecomposition, not method={method!r}."
        ' Use sa.Exact(method="eigh"), or a ridge above 0.'
    )


def check_eigh(ops: Adapter, size: int, advice: str) -> None:
    """Refuse the eigendecomposition of a matrix of `size` rows, if the device may fail at it."""
    if size > ops.largest_eigh:
        raise InvalidValueError(
            f"This fit needs the eigendecomposition of a matrix of {size:,} rows, and CUDA's is"
            f" reported to fail above {ops.largest_eigh:,}. {advice} Or use "
            + setting("backend", "numpy")
            + "."
        )
