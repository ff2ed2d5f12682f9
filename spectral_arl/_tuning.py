"""Cross-validation, and the choice by it of the ridge and of the kernel's gamma.

Each search starts from a scale-free rule, climbs a coarse grid, and moves only if the folds agree
that it should. Validation on few rows is noisy, and misleads where the rows follow a design.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add

import numpy as np

from spectral_arl_backends import Host

from ._input.dataset import Dataset, LabelSchema
from ._kernels import ScaledKernel
from ._moments.covariances import Covariances, class_covariances
from ._projection import host_outputs
from ._solvers.approximate import TuningSubsample
from ._solvers.base import RidgeRegression, Solution, Solver, label_bytes
from ._spectral import Objective, Scores, Spectrum
from ._workspace import Workspace

_RIDGE_STEPS = range(-5, 7)  # powers of 10, times the rule
_GAMMA_STEPS = range(-3, 6)  # powers of 4, times the rule's gamma
_GAMMA_SAMPLE = (4000, 400)  # rows and landmarks
_SMALLEST_GAIN = 1e-4  # in explained variance: less is not worth another step


@dataclass(frozen=True)
class Fold:
    """The fit without one fold, and the moments of its outputs H with the labels on that fold.

    `classes` has those moments within each class of Y, where S is hidden within classes.
    """

    spectrum: Spectrum
    target_mean: Host
    held_out: Covariances
    classes: Sequence[Covariances] = ()


@dataclass(frozen=True)
class Validation:
    """Scores on held-out folds at one ridge, for any trade-off, from second moments alone.

    Each fold's encoder has its own axes, so folds are compared by their predictions of Y.
    """

    folds: tuple[Fold, ...]
    objective: Objective

    def scores(self, lam: float, rank: int) -> Scores:
        """The means over folds of the predictions' own J_y, and of what they reveal of S.

        Pooling the folds would hide leakage: their covariances with S cancel by construction.
        """
        unit, rows = self.objective.units[: self.objective.p], []
        for fold in self.folds:
            predictor, p = fold.spectrum.predictor(lam, rank), len(unit)
            fit, *classes = (m.map_features(predictor) for m in (fold.held_out, *fold.classes))
            bias = fit.x_mean + fold.target_mean - fit.t_mean[:p]
            errors = np.diagonal(fit.xx - 2 * fit.xt[:, :p] + fit.tt[:p, :p]) + bias**2
            scores = fit.scored(self.objective, classes).scores(np.eye(p))
            rows.append([errors @ unit**2, scores.adversary_mse, scores.leakage])
        weights = [fold.held_out.weight for fold in self.folds]
        return Scores(*np.average(rows, axis=0, weights=weights).tolist())

    @property
    def constant_mse(self) -> float:
        """The `target_mse` of predicting the training rows' mean."""
        return self.scores(0, 0).target_mse

    def beats_chance(self, lam: float, rank: int) -> bool:
        """Whether the predictions covary with Y by more than twice the standard error of chance.

        That does not depend on their scale, which misleads where the rows follow a design.
        """
        unit, p, covariance, variance = (
            self.objective.units[: self.objective.p],
            self.objective.p,
            0.0,
            0.0,
        )
        for fold in self.folds:
            fit = fold.held_out.map_features(fold.spectrum.predictor(lam, rank) * unit)
            target = unit[:, None] * fit.tt[:p, :p] * unit
            covariance += fit.weight * float(np.diagonal(fit.xt[:, :p]) @ unit)
            variance += fit.weight**2 * float(np.sum(fit.xx * target)) / fit.count
        # Each pair of rows in different folds counts twice, which doubles the variance.
        return bool(covariance > 2 * (min(2, len(self.folds)) * max(variance, 0)) ** 0.5)

    def explained(self) -> Host:
        """For each fold, the share of Y's variance explained, averaged over lam = 0 and lam = 1.

        The predictions get one common factor first. It is Z that users train on, so its scale is
        of no interest, and the plain error would favour settings that merely predict less.
        """
        unit, parts = (
            self.objective.units[: self.objective.p] ** 2,
            [fold.held_out for fold in self.folds],
        )
        p, weights = len(unit), np.array([part.weight for part in parts])
        labels = reduce(add, (part.map_features(np.zeros((len(part.xx), 1))) for part in parts))
        explained = np.zeros(len(parts))
        for lam in (0, 1):
            fits = [f.held_out.map_features(f.spectrum.predictor(lam, None)) for f in self.folds]
            offsets = [(f.t_mean - labels.t_mean)[:p] for f in fits]
            cross = [np.diagonal(f.xt) + f.x_mean * o for f, o in zip(fits, offsets, strict=True)]
            gain, size = np.array(cross) @ unit, np.array([_mean_square(f) for f in fits]) @ unit
            if weights @ size > 0:
                factor = max(0, weights @ gain) / (weights @ size)
                explained += (2 * factor * gain - factor**2 * size) / 2
        return np.asarray(explained / (np.diagonal(labels.tt)[:p] @ unit))


def _mean_square(moments: Covariances) -> Host:
    return np.asarray(np.diagonal(moments.xx) + moments.x_mean**2)


class CrossValidation:
    """Fits of one regression without each of its folds, whichever solver made it."""

    def __init__(self, regression: RidgeRegression, schema: LabelSchema) -> None:
        self.regression = regression
        self._objective = schema.with_units(regression.labels.tt).objective
        self._fits: dict[tuple[float, int], tuple[Solution, Fold]] = {}

    def fit_without(self, ridge: float, k: int) -> tuple[Solution, Fold]:
        """The fit to all but fold `k`, at the `ridge` that suits all the rows."""
        if (ridge, k) not in self._fits:
            solution, held_out = self.regression.solve_without(k, ridge)
            spectrum = Spectrum(solution.regression, solution.labels.tt, self._objective)
            mean = solution.labels.t_mean[: self._objective.p]
            self._fits[ridge, k] = solution, Fold(spectrum, mean, held_out.map_features(spectrum.U))
        return self._fits[ridge, k]

    def has_fit(self, ridge: float, k: int) -> bool:
        return (ridge, k) in self._fits

    def explained(self, ridge: float) -> Host:
        """`Validation.explained`, by which settings are compared."""
        folds = tuple(self.fit_without(ridge, k)[1] for k in self.regression.scored_folds)
        return Validation(folds, self._objective).explained()

    def at(self, ridge: float) -> Validation | None:
        """The folds at `ridge`. Moments within classes of Y take another pass over the rows."""
        data, work, folds = self.regression.data, self.regression.work, []
        for k in self.regression.scored_folds:
            solution, fold = self.fit_without(ridge, k)
            if data is not None and data.sensitive.strata is not None:
                outputs = solution.projection.times(fold.spectrum.U).map
                among = self.regression.fold_numbers() == k
                fold = replace(fold, classes=class_covariances(outputs, data, work, among))
            folds.append(fold)
        return Validation(tuple(folds), self._objective) if folds else None

    def predictions(self, ridge: float, rows: Host) -> Host:
        """For each of `rows`, T = [Y S] as it is predicted by the fit without that row's fold."""
        regression, data = self.regression, self.regression.data
        assert data is not None
        numbers, found = regression.fold_numbers()[rows], np.empty((len(rows), data.label_width))
        for k in np.unique(numbers).tolist():
            predictor = self.fit_without(ridge, k)[0].predictor()
            found[numbers == k] = host_outputs(
                predictor, data.rows, rows[numbers == k], regression.work
            )
        return found

    def best_ridge(self) -> float:
        """The best near the first of the starting ridges, unless another start clearly beats it."""
        starts = self.regression.starting_ridges()
        tried: dict[float, Host] = {}
        features, labels = self.regression.labels.xt.shape
        size = label_bytes(labels, features, len(self.regression.folds))
        roomy = 8 * size < self.regression.work.memory

        def explained(ridge: float) -> Host:
            if ridge not in tried:
                tried[ridge] = self.explained(ridge)
                # The fits at the ridges that are likely to be chosen are kept, if there is room.
                likely = (starts[0], max(tried, key=lambda r: tried[r].mean())) if roomy else ()
                self._fits = {key: fit for key, fit in self._fits.items() if key[0] in likely}
            return tried[ridge]

        def near(start: float) -> float:
            return start * 10.0 ** _climb(lambda step: explained(start * 10.0**step), _RIDGE_STEPS)

        best = near(starts[0])
        for ridge in map(near, starts[1:]):
            if _clearly_beats(explained(ridge) - _SMALLEST_GAIN, explained(best)):
                best = ridge
        return best


def choose_ridge(
    regression: RidgeRegression, schema: LabelSchema, ridge: float | None
) -> tuple[float, CrossValidation]:
    """`ridge`, or the one that validates best if that is None, and the cross-validation."""
    search = regression.for_search()
    if search is None:
        ridge = regression.starting_ridges()[0] if ridge is None else ridge
        return ridge, CrossValidation(regression, schema)
    folds, share = CrossValidation(search, schema), search.labels.count / regression.labels.count
    ridge = folds.best_ridge() * share if ridge is None else ridge  # the best falls as 1 / n
    return ridge, folds if share == 1 else CrossValidation(regression, schema)


def choose_gamma(
    solver: Solver, data: Dataset, schema: LabelSchema, ridge: float | None, work: Workspace
) -> Solver:
    """`solver` with the gamma that validates best on a subsample, each at its own best ridge."""
    small = TuningSubsample.draw(solver, data, *_GAMMA_SAMPLE, work)
    if small is None:
        return solver

    def narrowed(step: int) -> ScaledKernel:
        return replace(solver.scaled, kernel=solver.scaled.kernel._with_gamma(4.0**step))

    @cache
    def explained(step: int) -> Host:
        folds = CrossValidation(small.regression(narrowed(step)), schema)
        share = len(small.data) / len(data.present())
        return folds.explained(folds.best_ridge() if ridge is None else ridge / share)

    return replace(solver, scaled=narrowed(_climb(explained, _GAMMA_STEPS)))


def _climb(score: Callable[[int], Host], steps: range) -> int:
    """The step with the locally best mean score if it clearly beats step 0, and 0 otherwise."""
    best = 0
    for direction in (1, -1):
        while best + direction in steps and (
            score(best + direction).mean() > score(best).mean() + _SMALLEST_GAIN
        ):
            best += direction
    return best if _clearly_beats(score(best), score(0)) else 0


def _clearly_beats(score: Host, other: Host) -> bool:
    """Whether the mean gain over the folds exceeds its standard error."""
    gain = score - other
    return bool(gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)))
