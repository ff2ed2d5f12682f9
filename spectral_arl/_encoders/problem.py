"""The checked arguments of a fit, and the steps from those to a solved regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from .. import _checks
from .._base.adversaries import Adversary, Certified
from .._base.model import Origin
from .._errors import InsufficientMemoryError
from .._input.dataset import LabelSchema, as_criterion, read_training_set
from .._input.whole_numbers import warn_of_quantities
from .._kernels import LINEAR
from .._solvers.base import RidgeRegression, Solver
from .._solvers.plan import Task, run
from .._solvers.settings import FeatureSettings, as_ridge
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
        held = (
            partial(held_out_rows, adversary, settings.seed)
            if isinstance(adversary, Certified)
            else None
        )
        data, schema = read_training_set(*given, as_criterion(criterion), held)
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

    def tuned_solver(self) -> tuple[Solver, Origin]:
        """`solver`, with its kernel scaled for the rows."""
        (solver, origin), task = self.solver(), self.task
        with task.work.ops.job():
            solver = solver.adapted(task.data, task.work)
            if _tunes_gamma(self.settings, task.ridge):
                solver = choose_gamma(solver, task, self.schema, self.hides)
        return solver, origin

    def run(self, solver: Solver, finish: Callable[[RidgeRegression], T]) -> T:
        """What `finish` makes of the regression, in the first attempt that is accurate enough."""
        task = self.task
        return run(solver.plan(task), lambda way: finish(solver.regression(task, way)), task.work)

    def solve(self, solver: Solver, origin: Origin) -> Frontier:
        schema, ridge = self.schema, self.task.ridge
        return self.run(
            solver, lambda found: make_frontier(found, schema, ridge, origin, self.hides)
        )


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
