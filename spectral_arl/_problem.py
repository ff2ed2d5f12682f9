"""One fit, from checked arguments to a frontier."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ._features.bases import Space
from ._features.covariances import Folds
from ._features.kernels import Kernel, Scaled
from ._features.stream import class_moments, covariances_by_fold, fold_of, output_moments
from ._features.survey import Survey, kernel_variance, make_space, survey_rows
from ._frontier import Frontier, make_frontier
from ._input.dataset import Dataset, LabelSchema
from ._input.rows import Layout
from ._origin import Origin
from ._solvers import choice
from ._solvers.feature_sets import FeatureSet, kernel_set, linear_set
from ._solvers.normal import NormalEquations
from ._solvers.settings import Exact, Solver
from ._solvers.solution import Solution, check_transform, solve_exact, solve_moments
from ._tradeoff.scores import label_units
from ._tradeoff.spectrum import Spectrum
from ._tradeoff.validation import Fold, Validation
from ._tuning import (
    CrossValidation,
    best_width,
    can_validate,
    fold_count,
    make_trial,
    rule_of_thumb,
    typical_variances,
)
from ._workspace import Workspace

Solved = tuple[Solution, Validation | None]


class Setting(NamedTuple):
    """The survey of X, the kernel with its width settled, and the ridge's rule of thumb."""

    survey: Survey
    space: Space
    rule: float


@dataclass(frozen=True)
class Problem:
    """`ridge` is None where it is to be chosen."""

    data: Dataset
    schema: LabelSchema
    kernel: Kernel
    solver: Solver
    ridge: float | None
    standardize: bool
    scale_labels: bool
    seed: int

    @property
    def tunes_width(self) -> bool:
        """At ridge=0, which is the paper's problem, nothing is tuned."""
        return isinstance(self.kernel, Scaled) and self.kernel.gamma is None and self.ridge != 0

    @property
    def folds(self) -> int:
        if self.ridge is not None and not self.tunes_width:
            return 1
        return fold_count(choice.feature_count(self.solver, len(self.data), self.data.rows.width))

    def solve(self, work: Workspace, setting: Setting | None = None) -> Frontier:
        choice.admit(self.kernel, self.solver, self.ridge, self.data, self.folds, work)
        kernel, solver = self.kernel, self.solver
        if isinstance(solver, Exact) and choice.is_primal(kernel, solver, self.data):
            features = linear_set(self.data.rows, solver, self.standardize)
            solution, validation = work.run(lambda w: self._from_moments(features, None, w))
        else:
            known = setting or self.prepare(work)
            solution, validation = work.run(lambda w: self._with_kernel(known, w))
            kernel = known.space.kernel
        origin = Origin.of(
            kernel, solution.solver, solution.ridge, solution.labels, self.standardize, work
        )
        return make_frontier(
            solution, validation, self.schema, self.scale_labels, origin, self.data
        )

    def prepare(self, work: Workspace) -> Setting:
        data = self.data
        with work.ops.job():
            survey = survey_rows(data, work)
            space = make_space(self.kernel, survey, data, self.standardize)
            if self.tunes_width:
                space = best_width(
                    data, space, self.ridge, self.schema, self.scale_labels, self.seed, work
                )
            variance = kernel_variance(space, survey.sample, work)
        return Setting(survey, space, rule_of_thumb(variance, len(data.present())))

    def _from_moments(self, features: FeatureSet, rule: float | None, work: Workspace) -> Solved:
        folds = covariances_by_fold(self.data, work, features.features, folds=self.folds)
        layout = self.data.rows.layout
        solution, fits = solve_folds(
            features, folds, self.ridge, rule, self.schema, self.scale_labels, layout, work.dtype
        )
        return solution, fits.on_rows(solution.ridge, self.data, work) if fits else None

    def _with_kernel(self, setting: Setting, work: Workspace) -> Solved:
        if work.dtype == "float32":
            setting.survey.check_float32(setting.space)
        return (self._exact if isinstance(self.solver, Exact) else self._approximate)(setting, work)

    def _approximate(self, setting: Setting, work: Workspace) -> Solved:
        assert not isinstance(self.solver, Exact)
        survey, space, rule = setting
        ridge = rule if self.ridge is None else self.ridge
        features = kernel_set(space, self.solver, self.data, ridge, self.seed, work)
        solution, validation = self._from_moments(features, rule, work)
        if solution.ridge < features.least_ridge:  # validation chose one that needs more care
            settled = replace(self, kernel=space.kernel, ridge=solution.ridge)
            return settled._approximate(setting, work)[0], validation
        check_transform(solution, survey.sample, work)
        return solution, validation

    def _exact(self, setting: Setting, work: Workspace) -> Solved:
        """The ridge is chosen on a subsample, where every row can be a landmark."""
        assert isinstance(self.solver, Exact)
        (survey, space, rule), data = setting, self.data
        ridge, validation, trial = rule if self.ridge is None else self.ridge, None, None
        if self.folds > 1:
            trial = make_trial(data, space, self.schema, self.scale_labels, self.seed, work)
        if trial:
            ridge, validation = trial.validate(space, self.ridge)
        solution = solve_exact(space, survey.variance, self.solver, data, ridge, work)
        if trial and trial.shrink < 1:
            validation = self._hold_out(survey, space, solution, work)
        return solution, validation

    def _hold_out(
        self, survey: Survey, space: Space, solution: Solution, work: Workspace
    ) -> Validation | None:
        """Validate the exact solver itself, once, on a fifth of the rows."""
        assert isinstance(self.solver, Exact)
        present = self.data.present()
        held = fold_of(np.arange(len(present)), 5) == 0
        train, test = self.data.subset(present[~held]), self.data.subset(present[held])
        if not all(labels.varies(slice(None)) for labels in train.labels):
            return None
        ridge = solution.ridge * len(present) / len(train)
        part = solve_exact(space, survey.variance, self.solver, train, ridge, work)
        units = label_units(solution.labels.tt, self.schema, self.scale_labels)
        spectrum = Spectrum(part.regression, part.labels, self.schema, units)
        outputs = part.projection.then(spectrum.outputs), test, work.ops
        fold = Fold(spectrum, output_moments(*outputs), class_moments(*outputs))
        return Validation((fold,), self.schema, units)


def solve_folds(
    features: FeatureSet,
    folds: Folds,
    ridge: float | None,
    rule: float | None,
    schema: LabelSchema,
    scale_labels: bool,
    layout: Layout,
    dtype: str,
) -> tuple[Solution, CrossValidation | None]:
    """Solve from moments. With no `ridge`, start from `rule`, or from the features' own rule."""
    fits = None
    if can_validate(folds):
        fits = CrossValidation(folds, features, dtype, schema, scale_labels)
    equations = NormalEquations(fits.total if fits else folds.total(), features.penalty, dtype)
    if ridge is None:
        variances, count = typical_variances(equations, features.penalty), equations.moments.count
        rules = [rule] if rule else [rule_of_thumb(variance, count) for variance in variances]
        ridge = fits.best_ridge(*rules) if fits else rules[0]
    return solve_moments(features, equations, ridge, layout), fits
