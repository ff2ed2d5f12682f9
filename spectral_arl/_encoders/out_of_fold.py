"""A regression of [Y S] on X, with its fitted values on rows that each fit did not see."""

from dataclasses import dataclass, replace
from functools import partial

from spectral_arl_backends import Host

from .._base.model import Origin
from .._data.dataset import Dataset
from .._projection import Projection, host_outputs
from .._solvers.base import RidgeRegression, Solution
from .._tuning import choose_ridge
from .certified.expectations import final_where_common
from .problem import TunedProblem


@dataclass(frozen=True)
class OutOfFold:
    """`projection` predicts the labels of `data`, and `values` do so out of fold, on `rows`."""

    projection: Projection
    data: Dataset
    rows: Host
    values: Host
    origin: Origin

    @classmethod
    def of(
        cls, regression: RidgeRegression, whole: Solution, rows: Host, values: Host, origin: Origin
    ) -> "OutOfFold":
        """From the fit to the `whole` of the rows, and the folds' `values`."""
        data, final = regression.data, whole.predictor()
        assert data is not None
        values = final_where_common(
            values, lambda at: host_outputs(final, data.rows, rows[at], regression.work)
        )
        return cls(replace(whole.projection, map=final), data, rows, values, origin)

    @property
    def of_target(self) -> Host:
        """The values for Y alone."""
        return self.values[:, : sum(self.data.target.widths)]

    def relabelled(self, data: Dataset, tuned: TunedProblem) -> "OutOfFold":
        """The same regression, at the same ridge, for `data` that has other groups in S."""
        if data is self.data:
            return self
        problem, every_fold = tuned.problem, 2 * len(self.rows) > len(data)
        every_fold = every_fold or problem.task.every_fold
        task = replace(problem.task, data=data, ridge=self.origin.ridge, every_fold=every_fold)
        problem = replace(problem, task=task, schema=problem.schema.for_labels_of(data))
        tuned.solver.check_memory(task)
        return regress(replace(tuned, problem=problem, ready=None), self.rows)


def regress(tuned: TunedProblem, rows: Host) -> OutOfFold:
    """Solve the problem, and predict some of its `rows` out of fold."""
    return tuned.run(partial(_regress, tuned, rows))


def _regress(
    tuned: TunedProblem, rows: Host, regression: RidgeRegression, ridge: float | None
) -> OutOfFold:
    """A balance is fitted to the folds' predictions, and applied to those of the whole.

    So that both are shrunk alike, the whole takes the ridge that the folds do, which is for fewer
    rows.
    """
    chosen, folds = choose_ridge(regression, tuned.problem.schema, ridge, hides=False)
    if not (count := len(folds.regression.folds)):
        raise ValueError("Hiding S needs rows enough to validate on. Give more rows or groups.")
    share = (count - 1) / count
    if folds.regression is regression and regression.iterates:  # one ridge, for one shared solve
        share = 1.0
    for_folds, ridge = (chosen, chosen / share) if ridge is None else (ridge * share, ridge)
    whole = regression.solve(ridge)
    origin = tuned.origin.solved_by(whole, ridge, regression.mixed)
    return OutOfFold.of(regression, whole, rows, folds.predictions(for_folds, rows), origin)
