"""A regression of [Y S] on X, with its fitted values on rows that each fit did not see."""

from dataclasses import dataclass, replace
from functools import partial

from spectral_arl_backends import Host

from .._base.model import Origin
from .._core.errors import InvalidValueError
from .._data.dataset import Dataset
from .._mapping.projection import Projection, host_outputs
from .._solvers.base import RidgeRegression, Solution
from .._tuning.validation import choose_ridge
from .certified.expectations import final_where_common
from .problem import TunedProblem


@dataclass(frozen=True)
class OutOfFold:
    """A fitted regression of the labels of `data` on X, with its out-of-fold predictions.

    `projection` is the fit to all the rows. `values` has a prediction for each of the positions
    `rows`, made by the fit that left out that row's fold.
    """

    projection: Projection
    data: Dataset
    rows: Host
    values: Host
    origin: Origin

    @classmethod
    def of(
        cls, regression: RidgeRegression, whole: Solution, rows: Host, values: Host, origin: Origin
    ) -> "OutOfFold":
        """Join the fit to all the rows, `whole`, with the out-of-fold `values` at `rows`.

        Rows that have many copies take the whole fit's values instead: see `final_where_common`.
        """
        data = regression.data
        final = whole.predictor()
        assert data is not None
        values = final_where_common(
            values, lambda at: host_outputs(final, data.rows, rows[at], regression.work)
        )
        return cls(replace(whole.projection, map=final), data, rows, values, origin)

    @property
    def of_target(self) -> Host:
        """The out-of-fold predictions of Y, without those of S."""
        return self.values[:, : sum(self.data.target.widths)]

    def relabelled(self, data: Dataset, tuned: TunedProblem) -> "OutOfFold":
        """Solve the regression again, at the same ridge, for `data` with other groups in S."""
        if data is self.data:
            return self
        problem = tuned.problem
        every_fold = 2 * len(self.rows) > len(data) or problem.task.every_fold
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
    """Solve the `regression` on all the rows and without each fold, with matching shrinkage.

    The map that hides S is fitted to the folds' predictions, and applied to those of the whole fit,
    so both must be shrunk alike. A fold's fit has only a share of the rows, so the whole fit takes
    the folds' ridge divided by that share. A `ridge` that is given is that of the whole fit.
    """
    chosen, folds = choose_ridge(regression, tuned.problem.schema, ridge, hides=False)
    count = len(folds.regression.folds)
    if not count:
        raise InvalidValueError(
            "Hiding S needs rows enough to validate on. Give more rows or groups."
        )
    share = (count - 1) / count
    if folds.regression is regression and regression.iterates:  # one ridge, for one shared solve
        share = 1.0
    if ridge is None:
        for_folds = chosen
        ridge = chosen / share
    else:
        for_folds = ridge * share
    whole = regression.solve(ridge)
    origin = tuned.origin.solved_by(whole, ridge, regression.mixed)
    return OutOfFold.of(regression, whole, rows, folds.predictions(for_folds, rows), origin)
