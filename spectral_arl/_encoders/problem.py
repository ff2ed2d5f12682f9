"""The checked arguments of a fit, and the steps from those to a solved regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from .. import _checks
from .._base.adversaries import Adversary, Certified
from .._base.model import Origin
from .._data.criteria import LabelSchema, as_criterion, with_criterion
from .._errors import InsufficientMemoryError
from .._input.datasets import read_training_set
from .._input.quantities import warn_of_quantities
from .._input.tables import Scrutiny
from .._kernels import LINEAR
from .._sizing import choose_size
from .._solvers.approximate import NystromSolver
from .._solvers.base import RidgeRegression, Solver
from .._solvers.plan import DIRECT, Attempt, Task, run
from .._solvers.settings import FeatureSettings, Nystrom, as_ridge
from .._tuning import choose_gamma
from .._workspace import open_workspace
from .certified.holdout import held_out_rows
from .frontier import Frontier, make_frontier

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    """Unless it `hides` S by the closed form, tuning does not count what leaks on held-out rows."""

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
        """`given` is X, Y, S, the weights and the groups."""
        ridge, scale_labels = as_ridge(ridge), _checks.flag("scale_labels", scale_labels)
        (X, Y, S, weights, groups), criterion = given, as_criterion(criterion)
        scrutiny, is_certified = (
            scrutiny_for(adversary, settings.seed),
            isinstance(adversary, Certified),
        )
        data = read_training_set(X, {"Y": Y, "S": S}, weights, groups, scrutiny)
        data, schema = with_criterion(data, criterion, quiet=is_certified)  # its fitting rows warn
        work = open_workspace(backend, data.rows.ops, progress)
        if schema.criterion == "demographic_parity":  # the others need classes
            warn_of_quantities(data, settings.kernel == LINEAR, work.memory)
        validate = ridge is None or _tunes_gamma(settings, ridge)
        task = _on_device(Task(data, work, ridge, validate, work.backend.dtype), settings)
        return cls(task, replace(schema, scale_labels=scale_labels), settings)

    def solver(self) -> tuple[Solver, Origin]:
        """The solver and the record of its settings, or a refusal if it cannot run."""
        settings = self.settings.chosen_for(self.task)
        solver = settings.resolve(self.task)
        solver.check_memory(self.task)
        return solver, Origin.of(settings, self.task.work)

    def tuned(self) -> "TunedProblem":
        """With the kernel scaled for the rows and, for solver="auto", the landmarks that pay."""
        (solver, origin), task, size = self.solver(), self.task, None
        with task.work.ops.job():
            solver = solver.adapted(task.data, task.work)
            if _tunes_gamma(self.settings, task.ridge):
                solver = choose_gamma(solver, task, self.schema, self.hides)
            if not self.settings.solver and isinstance(solver, NystromSolver) and task.ridge != 0:
                size = choose_size(solver, task, self.schema, self.hides)
        if size is None:
            return TunedProblem(self, solver, origin)
        chosen = Nystrom(size.solver.count, means=True)
        origin = replace(origin, solver=chosen, more_would_help=size.more_would_help)
        problem = replace(self, task=replace(task, ridge=size.ridge, validate=True))
        return TunedProblem(problem, size.solver, origin, size.regression)


@dataclass(frozen=True)
class TunedProblem:
    """A problem with its solver. `ready` is its regression, if tuning has made that already."""

    problem: Problem
    solver: Solver
    origin: Origin
    ready: RidgeRegression | None = None

    def run(self, finish: Callable[[RidgeRegression, float | None], T]) -> T:
        """What `finish` makes of the regression and any ridge, in the first attempt to succeed."""
        task, solver = self.problem.task, self.solver

        def job(attempt: Attempt) -> T:
            return finish(self.ready or solver.regression(task, attempt), task.ridge)

        return run((DIRECT,) if self.ready else solver.plan(task), job, task.work)

    def frontier(self) -> Frontier:
        schema, hides = self.problem.schema, self.problem.hides
        return self.run(
            lambda found, ridge: make_frontier(found, schema, ridge, self.origin, hides)
        )


def scrutiny_for(adversary: Adversary, seed: int) -> Scrutiny:
    """How closely a fit against this `adversary` looks for rows that belong together."""
    if isinstance(adversary, Certified):
        return Scrutiny(people=True, held_out=partial(held_out_rows, adversary, seed))
    return Scrutiny(people=adversary != "linear")


def _tunes_gamma(settings: FeatureSettings, ridge: float | None) -> bool:
    """At ridge=0, which is the paper's problem, nothing is tuned."""
    return settings.kernel._needs_gamma and ridge != 0


def _on_device(task: Task, settings: FeatureSettings) -> Task:
    """A kernel fit reads X several times, so a GPU gets it once, if it has room to spare."""
    data, work, size = task.data, task.work, task.data.rows.device_bytes(task.work)
    if settings.kernel == LINEAR or size > work.memory / 4:
        return task
    rest = replace(task, work=replace(work, memory=int(work.memory - size)))
    try:
        settings.chosen_for(rest).resolve(rest).check_memory(replace(rest, validate=True))
    except InsufficientMemoryError:
        return task
    return replace(rest, data=replace(data, rows=data.rows.on_device(work)))
