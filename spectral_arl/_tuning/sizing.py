"""How many landmarks `solver="auto"` takes: as many as pay, up to `most_means`.

Landmarks in a random order are nested, so one fit's moments also score its first half. Small fits
grow while the last doubling gained. Beyond those, the gains are extrapolated, and the size is
limited by a cost that follows from the shapes and the device.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._data.criteria import LabelSchema
from .._data.dataset import Dataset
from .._solvers.approximate import NystromSolver
from .._solvers.base import RidgeRegression, kernel_cost
from .._solvers.plan import Task
from .._solvers.primal import PrimalRegression
from .._solvers.settings import most_means
from .validation import CrossValidation, choose_ridge

_FIRST = 500  # landmarks in the first fit that is scored
_LAST = 2000  # the most landmarks in such a fit
_WORTH_DOUBLING = 0.01  # the share of the remaining error that doubling the landmarks must remove
_COSTLY = 4e12  # for each so many operations, a doubling must remove that share once more
_DECAY = 0.7  # the gain of a doubling, over that of the one before
_NO_ERROR = 1e-3  # the share of Y's variance below which an error counts as none
_CLEAR_GAIN = 3e-3  # the share of Y's variance above which a gain is not noise
_TRIAL_COST = 4e11  # the operations that a trial may take on a CPU
_MOST_COST = 1e13  # the operations in a fit that nobody asked to be so large: a minute or two
_GPU_SPEED = 50  # the speed of a GPU over that of a CPU


@dataclass(frozen=True)
class ChosenLandmarks:
    """The `solver` and `ridge` to use, and their `regression` if a trial has made it already.

    `score` is the validation score of the largest trial.
    """

    solver: NystromSolver
    ridge: float
    score: float
    regression: RidgeRegression | None = None
    more_would_help: bool = False


def choose_size(
    solver: NystromSolver, task: Task, schema: LabelSchema, hides: bool
) -> ChosenLandmarks | None:
    """Choose the number of landmarks by trial fits, or return None if they cannot be validated.

    The `solver` that is given has as many landmarks as a direct fit can afford.
    """
    if most_means(task.data) <= _FIRST:
        return None
    last = min(_LAST, solver.count)
    count = min(_FIRST, last)
    while True:
        trial = replace(solver, count=count, method="direct")
        data = _trial_rows(trial, task)
        share = len(data.present()) / len(task.data.present())
        trial_task = Task(data, task.work, task.ridge and task.ridge / share, validate=True)
        if not all(labels.varies(slice(None)) for labels in data.labels):
            return None
        regression = trial.regression(trial_task)
        if not (isinstance(regression, PrimalRegression) and regression.folds):
            return None
        ridge, folds = choose_ridge(regression, schema, trial_task.ridge, hides)
        half = CrossValidation(regression.leading(count // 2), schema, hides)
        score = float(folds.score(ridge).mean())
        before = float(half.score(ridge).mean())
        # Where little is explained yet, a clear gain is set against that, as more should follow.
        scale = min(1 - score, 2 * score) if score - before > _CLEAR_GAIN else 1 - score
        gain = (score - before) / max(scale, _NO_ERROR) / share**0.5  # more rows would gain more
        if gain * _DECAY <= _WORTH_DOUBLING or count == last:
            break
        count = min(last, count * (4 if gain * _DECAY**2 > _WORTH_DOUBLING else 2))
    ridge = task.ridge or ridge * share
    task = replace(task, ridge=ridge, validate=True)
    small = replace(solver, count=count)
    chosen, next_gain = _extrapolated(small, gain, task)
    reusable = chosen is small and share == 1 and task.dtype != "float32"
    return ChosenLandmarks(
        chosen, ridge, score, regression if reusable else None, next_gain > _WORTH_DOUBLING
    )


def _speed(task: Task) -> float:
    """Return the speed of the task's device, over that of a CPU."""
    return _GPU_SPEED if task.work.gpu else 1


def _trial_rows(trial: NystromSolver, task: Task) -> Dataset:
    """Return all the rows for a `trial`, or a subsample if they would cost over twice its limit."""
    data, m = task.data, trial.count
    cost_of_a_row = task.work.ops.float64_slowdown * m * (m + kernel_cost(trial.scaled, data))
    count = max(10 * m, int(_TRIAL_COST * _speed(task) / cost_of_a_row))
    return data if len(data) <= 2 * count else data.select(np.sort(data.draw(count, trial.seed)))


def _extrapolated(solver: NystromSolver, gain: float, task: Task) -> tuple[NystromSolver, float]:
    """Return the largest solver that is worth its cost, and what one more doubling should gain.

    `gain` is that of the last doubling, which led to `solver`.
    """
    most = most_means(task.data)
    while solver.count < most:
        gain *= _DECAY
        # A model stores its landmarks dense, so sparse rows get no more.
        if gain <= _WORTH_DOUBLING or task.data.rows.is_sparse:
            return solver, gain
        larger = replace(solver, count=min(2 * solver.count, most))
        cost = _cost(larger, task) / _speed(task)
        if cost > _MOST_COST or gain < _WORTH_DOUBLING * (1 + cost / _COSTLY):
            return solver, gain
        solver = larger
    return solver, 0.0


def _cost(solver: NystromSolver, task: Task) -> float:
    """Return the operations of a fit, or infinity if the memory cannot hold it."""
    try:
        solver.check_memory(task)
    except ValueError:  # it is too large
        return math.inf
    return solver.cost(task)
