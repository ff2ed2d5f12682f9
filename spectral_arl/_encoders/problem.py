"""The checked arguments of a fit, and the steps from those to a solved regression."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from .._base.adversaries import Adversary, Certified
from .._base.model import Origin
from .._core import checks
from .._core.errors import InsufficientMemoryError
from .._core.workspace import open_workspace
from .._data.criteria import LabelSchema, as_criterion, with_criterion
from .._input.datasets import read_training_set
from .._input.quantities import warn_of_quantities
from .._input.tables import Scrutiny
from .._mapping.kernels import LINEAR
from .._moments.scales import check_linear_scales
from .._solvers.approximate import NystromSolver
from .._solvers.base import RidgeRegression, Solver
from .._solvers.effects.solver import EffectsSolver
from .._solvers.plan import DIRECT, Attempt, Task, run
from .._solvers.settings import Effects, FeatureSettings, Nystrom, as_ridge
from .._tuning.sizing import choose_size
from .._tuning.validation import choose_gamma, validated_score
from .certified.holdout import held_out_rows
from .frontier import Frontier, make_frontier

T = TypeVar("T")
_CLEAR_GAIN = 0.002  # the share of Y's variance for which a linear fit is standardised unasked


@dataclass(frozen=True)
class Problem:
    """The rows, labels and settings of a fit, checked but not yet tuned.

    `hides` says whether the closed form is to hide S. If it is not, tuning does not count what
    leaks on held-out rows.
    """

    task: Task
    schema: LabelSchema
    settings: FeatureSettings
    hides: bool = True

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
        adversary: Adversary = "linear",
    ) -> "Problem":
        """Check the arguments of `fit`, and read what is `given`: X, Y, S, weights and groups."""
        X, Y, S, weights, groups = given
        ridge = as_ridge(ridge)
        scale_labels = checks.flag("scale_labels", scale_labels)
        criterion = as_criterion(criterion)
        scrutiny = scrutiny_for(adversary, settings.seed)
        is_certified = isinstance(adversary, Certified)
        data = read_training_set(X, {"Y": Y, "S": S}, weights, groups, scrutiny)
        # A certified fit gives the warnings later, of the rows that it does not hold out.
        data, schema = with_criterion(data, criterion, quiet=is_certified)
        work = open_workspace(backend, data.rows.ops, progress)
        if schema.criterion == "demographic_parity":  # the others need classes
            warn_of_quantities(data, settings.kernel == LINEAR, work.memory)
        validate = ridge is None or _tunes_gamma(settings, ridge)
        task = _on_device(Task(data, work, ridge, validate, work.backend.dtype), settings)
        return cls(task, replace(schema, scale_labels=scale_labels), settings)

    def solver(self) -> tuple[Solver, Origin]:
        """Return the solver and the record of its settings, or refuse a fit that cannot run."""
        settings = self.settings.chosen_for(self.task)
        solver = settings.resolve(self.task)
        solver.check_memory(self.task)
        return solver, Origin.of(settings, self.task.work)

    def tuned(self) -> "TunedProblem":
        """Choose every setting for the rows, except perhaps the ridge."""
        data, work = self.task.data, self.task.work
        self.solver()  # which refuses a job that is too large, before any row is read
        with work.ops.job():
            problem = replace(self, settings=self.settings.with_kernel_for(data, work))
            if problem.settings.kernel == LINEAR:
                problem = problem._in_better_units()
            return problem._with_tuned_solver()

    def _in_better_units(self) -> "Problem":
        """Standardise this linear problem, if its ridge is to be chosen and it does better so."""
        task, settings = self.task, self.settings
        differ = check_linear_scales(task.data, task.ridge or 0.0, settings.standardize, task.work)
        if task.ridge is not None or not differ:
            return self
        other = replace(self, settings=replace(settings, standardize=True))
        return other if other._score() > self._score() + _CLEAR_GAIN else self

    def _with_tuned_solver(self) -> "TunedProblem":
        """Scale the kernel, tune its gamma and, for solver="auto", take the landmarks that pay."""
        solver, origin = self.solver()
        task = self.task
        if isinstance(solver, EffectsSolver):
            ready = solver.regression(task)
            effects = Effects(ready.solver.count, rows=ready.solver.rows)
            return TunedProblem(self, ready.solver, replace(origin, solver=effects), ready)
        # On a table of medium size, `Effects` is a rival, which wins if it validates better.
        rival = replace(self, settings=replace(self.settings, solver=Effects()))
        rivals_score = rival._score() if self.settings.may_take_effects(task) else -math.inf
        solver = solver.adapted(task.data, task.work)
        if _tunes_gamma(self.settings, task.ridge):
            solver = choose_gamma(solver, task, self.schema, self.hides)
        size = None
        if not self.settings.solver and isinstance(solver, NystromSolver) and task.ridge != 0:
            size = choose_size(solver, task, self.schema, self.hides)
        if size is None:
            return TunedProblem(self, solver, origin)
        if rivals_score > size.score:
            del size  # whose regression would count against the rival's memory
            return rival._with_tuned_solver()
        chosen = Nystrom(size.solver.count, means=True)
        origin = replace(origin, solver=chosen, more_would_help=size.more_would_help)
        problem = replace(self, task=replace(task, ridge=size.ridge, validate=True))
        return TunedProblem(problem, size.solver, origin, size.regression)

    def _score(self) -> float:
        """Return the mean score of these settings on validation rows."""
        solver = self.solver()[0].adapted(self.task.data, self.task.work)
        return validated_score(solver, self.task, self.schema, self.hides)


@dataclass(frozen=True)
class TunedProblem:
    """A problem with its solver. `ready` is its regression, if tuning has made that already."""

    problem: Problem
    solver: Solver
    origin: Origin
    ready: RidgeRegression | None = None

    def run(self, finish: Callable[[RidgeRegression, float | None], T]) -> T:
        """Call `finish` with the regression and any given ridge, until an attempt succeeds."""
        task, solver = self.problem.task, self.solver

        def job(attempt: Attempt) -> T:
            return finish(self.ready or solver.regression(task, attempt), task.ridge)

        return run((DIRECT,) if self.ready else solver.plan(task), job, task.work)

    def frontier(self) -> Frontier:
        """Solve the regression, and return the encoders for every trade-off."""
        schema, hides = self.problem.schema, self.problem.hides
        return self.run(
            lambda found, ridge: make_frontier(found, schema, ridge, self.origin, hides)
        )


def scrutiny_for(adversary: Adversary, seed: int) -> Scrutiny:
    """Say how closely a fit against this `adversary` looks for rows that belong together."""
    if isinstance(adversary, Certified):
        return Scrutiny(people=True, held_out=partial(held_out_rows, adversary, seed))
    return Scrutiny(people=adversary != "linear")


def _tunes_gamma(settings: FeatureSettings, ridge: float | None) -> bool:
    """Say whether gamma is to be tuned. At ridge=0, which is the paper's problem, nothing is."""
    return settings.kernel._needs_gamma and ridge != 0


def _on_device(task: Task, settings: FeatureSettings) -> Task:
    """Move X to the GPU once, if it has room to spare, since a kernel fit reads X several times."""
    data, work = task.data, task.work
    size = data.rows.device_bytes(work)
    if settings.kernel == LINEAR or size > work.memory / 4:
        return task
    rest = replace(task, work=replace(work, memory=int(work.memory - size)))
    try:
        settings.chosen_for(rest).resolve(rest).check_memory(replace(rest, validate=True))
    except InsufficientMemoryError:
        return task
    return replace(rest, data=replace(data, rows=data.rows.on_device(work)))
