"""`Effects` as a solver: its memory, its folds, and its fits as the paper's regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._core.advice import setting
from ..._core.errors import InvalidValueError
from ..._core.precision import rank_cutoff
from ..._core.workspace import Workspace
from ..._data.dataset import Dataset
from ..._input.matrices import read_rows
from ..._mapping.kernels import TableKernel
from ..._mapping.maps import Affine, CentredColumns
from ..._mapping.projection import Projection
from ..._moments.blocks import Features
from ..._moments.covariances import Covariances, covariances, label_covariances
from ..._theory.spectral import Regression
from ..base import RidgeRegression, Solution, Solver, label_bytes
from ..plan import DIRECT, Attempt, Plan, Task
from .additive import MOST_PAIRS, most_pair_cells
from .fit import TRIAL_ROWS, FittedLabels, TableFit, kernel_rows
from .interactions import MOST_COORDINATES, NOISES, KernelStage, most_candidates
from .knots import most_knots, variable_count
from .sample import TableSample
from .tuning import FIRST_LANDMARKS, MOST_LANDMARKS, Tuner

FOLDS = 3
FEWEST_ROWS = 100
FEWEST_UNITS = 10 * FOLDS
# From so many rows, one fold scores a fit well enough. The memory must hold at least so many.
_ENOUGH_ROWS = 10_000
_ROWS_FOR_A_LANDMARK = 10  # the fewest, unless the user gave the number of landmarks
# The operations that a kernel may take unasked: about a second's, or as many as the other stages.
_FREE_COST = 1e11
_COST_FOR_A_CELL = 5e4
_MATRICES = 8  # m x m arrays at the peak


@dataclass(frozen=True, kw_only=True)
class EffectsSolver(Solver):
    """The solver behind `Effects`, which fits `count` landmarks to at most `rows` rows.

    Either number is None until it has been chosen.
    """

    count: int | None = None
    rows: int | None = None

    def adapted(self, data: Dataset, work: Workspace) -> Self:
        """Return the solver unchanged, as the knots do away with the columns' means and scales."""
        return self

    def plan(self, task: Task) -> Plan:
        """Plan one attempt, in float64: large products take too little time for float32 to pay."""
        return (DIRECT,)

    def memory_needed(self, data: Dataset, rows: int, landmarks: int) -> int:
        """Return the bytes for a fit to so many `rows`, and for the fits without each fold."""
        layout = data.rows.layout
        labels = data.label_width
        variables = variable_count(layout)
        candidates = most_candidates(variables, int(layout.indicators.sum()), labels)
        each_row = 2 * variables + MOST_PAIRS + (8 + FOLDS) * labels + 8
        kernel = kernel_rows(rows, landmarks) * 2 * (MOST_COORDINATES + 2 * labels)
        trials = min(rows, TRIAL_ROWS) * (3 * candidates + 3 * len(NOISES) * labels + 200)
        tables = most_knots(layout, rows) * (MOST_COORDINATES + labels)
        tables += MOST_PAIRS * most_pair_cells(rows, labels) * labels + layout.width * variables
        fixed = _MATRICES * landmarks**2 + 3 * candidates**2 + (2 + FOLDS) * tables
        numbers = rows * each_row + max(kernel, trials) + fixed
        # The blocks of a pass take up to a quarter of the memory.
        return (8 * numbers + label_bytes(labels, labels, FOLDS)) * 4 // 3

    def least_memory(self, data: Dataset) -> int:
        """Return the bytes for the smallest fit that these settings allow."""
        rows = min(self.rows or _ENOUGH_ROWS, len(data.present()))
        return self.memory_needed(data, rows, self.count or FIRST_LANDMARKS)

    def check_memory(self, task: Task) -> None:
        data = task.data
        if task.ridge == 0:
            raise InvalidValueError(
                "sa.Effects needs a ridge above 0. Give one, or use sa.Exact()."
            )
        if len(data.present()) < FEWEST_ROWS or data.unit_count < FEWEST_UNITS:
            raise InvalidValueError(
                f"sa.Effects needs at least {FEWEST_ROWS} rows, in at least {FEWEST_UNITS} groups;"
                f" got {len(data.present())}, in {data.unit_count}. Use "
                + setting("solver", "auto")
                + "."
            )
        job = f"sa.Effects on {variable_count(data.rows.layout):,} columns"
        fix = "Give it fewer rows or landmarks, or allow more memory."
        task.work.check_memory(self.least_memory(data), job, fix)

    def regression(self, task: Task, attempt: Attempt = DIRECT) -> "EffectsRegression":
        """Cut the rows and the landmarks down to what the memory and the time allow, and tune."""
        data = task.data
        memory = task.work.memory
        present = len(data.present())
        fewest = self.count or FIRST_LANDMARKS
        rows = min(self.rows or present, present)
        while rows > _ENOUGH_ROWS and self.memory_needed(data, rows, fewest) > memory:
            rows = max(_ENOUGH_ROWS, rows * 4 // 5)
        most = self.count or min(MOST_LANDMARKS, rows // _ROWS_FOR_A_LANDMARK)
        budget = max(_FREE_COST, _COST_FOR_A_CELL * rows * variable_count(data.rows.layout))
        while most > fewest and (
            self.memory_needed(data, rows, most) > memory
            or kernel_rows(rows, most) * most**2 > budget
        ):
            most //= 2
        solver = replace(self, rows=rows if rows < present else self.rows)
        return EffectsRegression(solver, task, (min(fewest, most), most))


class EffectsRegression(RidgeRegression):
    """The regression of a large table. Each fold has a fit of its own, which never sees its labels.

    Settings are chosen on the first fold, with the fewest and the most `landmarks` that are given.
    The attribute `solver` then has all the chosen settings.
    """

    data: Dataset

    def __init__(self, solver: EffectsSolver, task: Task, landmarks: tuple[int, int]) -> None:
        data = self.data = task.data
        work = self.work = task.work
        self._sample = TableSample.read(data, solver.rows or len(data), solver.seed, work)
        self._seed = solver.seed
        self._fold_numbers = data.folds_of_present(FOLDS)
        self._sample_folds = self._fold_numbers[self._sample.rows]
        self.folds = np.flatnonzero(np.bincount(self._sample_folds)).tolist()
        self.labels = label_covariances(data, work)

        first = self._fit_without(self.folds[0])
        held = np.flatnonzero(self._sample_folds == self.folds[0])
        held = np.random.default_rng(solver.seed).permutation(held)[:TRIAL_ROWS]
        tuner = Tuner(first, first.points(held), solver.seed, work)
        kernel = solver.scaled.kernel
        assert isinstance(kernel, TableKernel)
        self._gamma = kernel.gamma or tuner.gamma()
        stage, self._noise = tuner.stage(self._gamma, *landmarks)
        self._started = {self.folds[0]: (first, stage)}  # which `_fitted` need not make again
        self.feature_count = self._count = stage.features.width
        scaled = replace(solver.scaled, kernel=TableKernel(self._gamma))
        self.solver = replace(solver, count=self._count, scaled=scaled)

    @property
    def scored_folds(self) -> Sequence[int]:
        return self.folds if len(self.data) < _ENOUGH_ROWS else self.folds[:1]

    def for_search(self) -> None:
        """Return None, for no search: the one starting ridge has been validated already."""

    def fold_numbers(self) -> Host:
        return np.asarray(np.maximum(self._fold_numbers, 0))

    def starting_ridges(self) -> list[float]:
        return [self._noise / self._kernel_rows]

    @property
    def _kernel_rows(self) -> int:
        return kernel_rows(len(self._sample.rows), self._count)

    def solve(self, ridge: float) -> Solution:
        fitted = self._fitted(None, ridge)
        return self._solution(fitted, reduce(add, self._moments(fitted).values()))[0]

    def solve_without(self, fold: int, ridge: float) -> tuple[Solution, Covariances]:
        fitted = self._fitted(fold, ridge)
        moments = self._moments(fitted)
        held_out = moments.pop(fold)
        solution, last = self._solution(fitted, reduce(add, moments.values()))
        return solution, held_out.map_features(last.weights, last.offset)

    def _fit_without(self, fold: int | None) -> TableFit:
        """Start a fit without a `fold`, or to the whole sample if that is None."""
        at = np.flatnonzero(self._sample_folds != fold)
        return TableFit(self._sample, at, self.data, self._seed, self.work)

    def _fitted(self, fold: int | None, ridge: float) -> FittedLabels:
        """Finish the fit without a `fold`, or to the whole sample if that is None."""
        stage: KernelStage
        if fold in self._started:
            fit, stage = self._started[fold]
        else:
            fit = self._fit_without(fold)
            stage = fit.kernel_stage(self._count, self._gamma)
        return fit.finished(stage, ridge * self._kernel_rows)

    def _has_every_row(self) -> bool:
        return len(self._sample.rows) == len(self.data)

    def _moments(self, fitted: FittedLabels) -> dict[int, Covariances]:
        """Return the moments of the fitted labels with the true ones, in each fold of the data."""
        data = replace(self.data, folds=self._fold_numbers)
        map = fitted.map
        if self._has_every_row():
            data = replace(data, rows=read_rows(fitted.values))
            map = CentredColumns(np.zeros(map.width))
        parts = covariances(data, self.work, Features(map), folds=FOLDS).parts
        return {k: part.on(adapter_named("numpy")) for k, part in enumerate(parts) if part}

    def _solution(self, fitted: FittedLabels, moments: Covariances) -> tuple[Solution, Affine]:
        """Return the solution for a fit with these `moments`, and its map from the fitted labels.

        The paper's problem needs fitted values whose covariance with the labels is symmetric, as a
        ridge regression's is. So the labels are regressed on the fit's principal components, each
        with the penalty that leaves it as shrunk as it was.
        """
        white = moments.label_whitener
        variances, vectors = np.linalg.eigh(white.T @ moments.xx @ white)
        varies = variances > rank_cutoff(len(variances)) * variances.max(initial=0)
        variances = variances[varies]
        components = white @ vectors[:, varies]
        cross = components.T @ moments.xt @ white
        penalised = np.maximum(variances, np.sum(cross * vectors[:, varies].T, axis=1))
        coefficients = cross / penalised[:, None]
        weights = components @ coefficients
        ft = coefficients.T @ cross
        ff = coefficients.T * variances @ coefficients
        last = Affine(weights, -moments.x_mean @ weights)
        projection = Projection(
            fitted.map.then(last), self.data.rows.layout, "float64", self.work.gpu
        )
        values = fitted.values @ weights + last.offset if self._has_every_row() else None
        regression = Regression(ft, ff, np.zeros_like(ff), white)
        return Solution(projection, regression, moments, "effects", values), last
