"""Cross-validation, and the choice by it of the ridge and of the kernel's gamma.

Each search starts from a scale-free rule, climbs a coarse grid, and moves only if the folds agree
that it should. Validation on few rows is noisy, and misleads where the rows follow a design.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import MANY_LABELS, inverse_spread, narrowed, spectral_norm, whitener
from .._data.criteria import LabelSchema
from .._mapping.kernels import ScaledKernel
from .._mapping.maps import Affine, KernelFeatures
from .._moments.covariances import Covariances, class_covariances
from .._solvers.approximate import TuningSubsample
from .._solvers.base import (
    RidgeRegression,
    Solution,
    Solver,
    folds_beside,
    label_bytes,
    may_memorise,
)
from .._solvers.plan import Task
from .._theory.spectral import Objective, Scores, Spectrum

_RIDGE_STEPS = range(-5, 7)  # powers of 10, times the rule
_GAMMA_STEPS = range(-3, 6)  # powers of 4, times the rule's gamma
_GAMMA_SAMPLE = (4000, 400)  # rows and landmarks
_LARGER_GAMMA_SAMPLE = (16_000, 1600)  # rows and landmarks, for a second look
_FAINT = 0.03  # the explained variance below which that look is taken
_SPACING_ROWS = 64  # the landmarks whose distance to the nearest other is measured
_LEAP_ERRORS = 2.0  # standard errors by which a distant gamma must win, as several are tried
_SMALLEST_GAIN = 1e-4  # in explained variance: less is not worth another step

TOLERATED_LEAKAGE = 0.025
"""The held-out leakage, beyond chance and that of the fitted rows, which is not penalised."""
_LEAKAGE_PRICE = 4.0  # the explained variance that a unit of further leakage costs


@dataclass(frozen=True)
class PredictionMoments:
    """The moments on a held-out fold of the predictions of Y, which are H `weights`.

    For each column of the predictions, it has the `mean`, the `variance`, and the `covariance` with
    the same column of Y.
    """

    weights: Host
    mean: Host
    variance: Host
    covariance: Host


@dataclass(frozen=True)
class Fold:
    """The fit without one fold, and the moments of its outputs H with the labels on that fold.

    `classes` has those moments within each class of Y, where S is hidden within classes.
    """

    spectrum: Spectrum
    target_mean: Host
    held_out: Covariances
    independent_rows: float  # how many independent rows the held-out ones are worth
    classes: Sequence[Covariances] = ()

    def prediction_moments(self, lam: float, rank: int | None) -> PredictionMoments:
        """Return the moments on this fold of the predictions of Y by the encoder at `lam`."""
        weights = self.spectrum.predictor(lam, rank)
        moments = self.held_out
        return PredictionMoments(
            weights,
            moments.x_mean @ weights,
            np.sum(weights * (moments.xx @ weights), axis=0),
            np.sum(weights * moments.xt[:, : weights.shape[1]], axis=0),
        )

    def excess_leakage(
        self, lam: float, rank: int | None, objective: Objective, caution: float = 0.0
    ) -> float:
        """Return the leakage on this fold that neither chance nor that in the fit explains.

        Within classes of Y, it is the mean over those, which needs no further pass over the rows.
        `caution` allows chance so many more standard errors.
        """
        G = self.spectrum.encoding(lam, rank)
        p = objective.p
        held = self.held_out.map_features(G)
        zz, zs, ss = held.xx, held.xt[:, p:], held.tt[p:, p:]
        share = 1.0  # of the rows, in which S is to be hidden
        if objective.within:  # take what Y explains out of both Z and S
            white = whitener(held.tt[:p, :p])
            zy, sy = held.xt[:, :p] @ white, held.tt[p:, :p] @ white
            zz, zs, ss = zz - zy @ zy.T, zs - zy @ sy.T, ss - sy @ sy.T
            share = max(float(held.t_mean[list(objective.within)].sum()), 1 / held.count)
        correlations = whitener(zz, 1e-9).T @ zs @ whitener(ss, 1e-9)
        standard_errors = caution + sum(size**0.5 for size in correlations.shape)
        chance = standard_errors / self.independent_rows**0.5
        found = min(1.0, spectral_norm(correlations) / share**0.5) - chance / share**0.5
        if lam < 1:
            found -= self.spectrum.train.scores(G).leakage ** 0.5 / share**0.5
        return max(0.0, found) ** 2


@dataclass(frozen=True)
class Validation:
    """Scores on held-out folds at one ridge, for any trade-off, from second moments alone.

    Each fold's encoder has its own axes, so folds are compared by their predictions of Y.
    """

    folds: tuple[Fold, ...]
    objective: Objective

    def scores(self, lam: float, rank: int) -> Scores:
        """Return the means over the folds of the predictions' J_y, and of what they reveal of S.

        Pooling the folds would hide leakage: their covariances with S cancel by construction.
        """
        rows = []
        for fold in self.folds:
            found = fold.prediction_moments(lam, rank)
            # With more labels than outputs, fewer columns span the same functions of H.
            span = narrowed(found.weights * inverse_spread(found.variance))
            fit, *classes = (m.map_features(span) for m in (fold.held_out, *fold.classes))
            scores = fit.scored(self.objective, classes).scores(np.eye(span.shape[1]))
            rows.append([self._error(fold, found), scores.adversary_mse, scores.leakage])
        return Scores(*np.average(rows, axis=0, weights=self._weights).tolist())

    @property
    def _weights(self) -> Host:
        return np.array([fold.held_out.weight for fold in self.folds])

    @property
    def _units(self) -> Host:
        return self.objective.units[: self.objective.p]

    def _error(self, fold: Fold, found: PredictionMoments) -> float:
        """Return the mean squared error on a `fold` of predictions that have these moments."""
        p = self.objective.p
        labels = fold.held_out
        bias = found.mean + fold.target_mean - labels.t_mean[:p]
        errors = found.variance - 2 * found.covariance + np.diagonal(labels.tt)[:p] + bias**2
        return float(errors @ self._units**2)

    @property
    def constant_mse(self) -> float:
        """The `target_mse` of predicting the training rows' mean."""
        nothing = PredictionMoments(*[np.zeros(1)] * 4)
        return float(
            np.average([self._error(f, nothing) for f in self.folds], weights=self._weights)
        )

    def beats_chance(self, lam: float, rank: int) -> bool:
        """Say whether the predictions covary with Y by over twice the standard error of chance.

        That does not depend on their scale, which misleads where the rows follow a design.
        """
        p = self.objective.p
        squares = self._units**2
        covariance = variance = 0.0
        for fold in self.folds:
            found = fold.prediction_moments(lam, rank)
            part = fold.held_out
            scaled = found.weights * squares
            covariance += part.weight * float(found.covariance @ squares)
            chance = np.sum(part.xx * (scaled @ part.tt[:p, :p] @ scaled.T))
            variance += part.weight**2 * float(chance) / part.count
        # Each pair of rows in different folds counts twice, which doubles the variance.
        return bool(covariance > 2 * (min(2, len(self.folds)) * max(variance, 0)) ** 0.5)

    def explained(self) -> Host:
        """Return each fold's share of Y's variance explained, averaged over lam = 0 and lam = 1.

        The predictions get one common factor first. It is Z that users train on, so its scale is
        of no interest, and the plain error would favour settings that merely predict less.
        """
        p = self.objective.p
        squares = self._units**2
        shares = self._weights / self._weights.sum()
        means = np.array([fold.held_out.t_mean[:p] for fold in self.folds])
        offsets = means - shares @ means
        variances = (
            np.array([np.diagonal(fold.held_out.tt)[:p] for fold in self.folds]) + offsets**2
        )
        explained = np.zeros(len(shares))
        for lam in (0, 1):
            found = [fold.prediction_moments(lam, None) for fold in self.folds]
            mean = np.array([f.mean for f in found])
            gain = (np.array([f.covariance for f in found]) + mean * offsets) @ squares
            size = (np.array([f.variance for f in found]) + mean**2) @ squares
            if shares @ size > 0:
                factor = max(0, shares @ gain) / (shares @ size)
                explained += (2 * factor * gain - factor**2 * size) / 2
        return np.asarray(explained / (shares @ variances @ squares))


class CrossValidation:
    """Fits of one regression without each of its folds, whichever solver made it."""

    def __init__(self, regression: RidgeRegression, schema: LabelSchema, hides: bool) -> None:
        self.regression = regression
        self._hides = hides
        self._objective = schema.with_scales(regression.labels.tt).objective
        self._fits: dict[tuple[float, int], tuple[Solution, Fold]] = {}
        self._worth_of_a_row = 1.0
        if data := regression.data:
            independent_rows = min(data.effective_rows, data.unit_count)
            self._worth_of_a_row = independent_rows / regression.labels.count
        self._scored = regression.scored_folds
        if _keeps_all(regression, schema):
            # One fold scores the fit well enough if no ridges are compared, and each is costly.
            self._scored = self._scored[:1]

    def fit_without(self, ridge: float, k: int) -> tuple[Solution, Fold]:
        """Return the fit to all but fold `k`, given the `ridge` that suits all the rows."""
        return self.fits_without(ridge, [k])[0]

    def fits_without(self, ridge: float, folds: Sequence[int]) -> list[tuple[Solution, Fold]]:
        """Return the fit without each of several `folds`, solving the new ones together."""
        if missing := [k for k in folds if (ridge, k) not in self._fits]:
            solved = self.regression.solve_without_each(missing, ridge)
            for k, (solution, held_out) in zip(missing, solved, strict=True):
                spectrum = Spectrum(solution.regression, solution.labels.tt, self._objective)
                mean = solution.labels.t_mean[: self._objective.p]
                rows = held_out.count * self._worth_of_a_row
                fold = Fold(spectrum, mean, held_out.map_features(spectrum.U), rows)
                self._fits[ridge, k] = solution, fold
        return [self._fits[ridge, k] for k in folds]

    def has_fit(self, ridge: float, k: int) -> bool:
        """Say whether the fit without fold `k` at this `ridge` has been made and kept."""
        return (ridge, k) in self._fits

    def leakage_checks(self, ridge: float) -> tuple[Fold, ...]:
        """Return the folds on which to look for leakage at this `ridge`.

        They are those that are fitted already. If there is none, and the fit could memorise its
        rows, one is fitted now.
        """
        found = tuple(fold for (own, _), (_, fold) in self._fits.items() if own == ridge)
        regression = self.regression
        data = regression.data
        if found or data is None or not (self._hides and may_memorise(regression)):
            return found
        wanted = folds_beside(regression, Task(data, regression.work))
        return tuple(self.fit_without(ridge, k)[1] for k in wanted[:1])

    def score(self, ridge: float) -> Host:
        """Return the score that settings are compared by, in each fold.

        It is `Validation.explained`, less a penalty. A fit that memorises S has no leakage on its
        own rows, and can explain more of Y on the others just because it leaks there. So if it
        `hides` S, what leaks there counts against it.
        """
        folds = tuple(fold for _, fold in self.fits_without(ridge, self._scored))
        excess = 0.0
        if self._hides and folds:
            leakages = [fold.excess_leakage(1, None, self._objective) for fold in folds]
            excess = float(np.mean(leakages))
        penalty = _LEAKAGE_PRICE * max(0.0, excess - TOLERATED_LEAKAGE)
        return Validation(folds, self._objective).explained() - penalty

    def at(self, ridge: float) -> Validation | None:
        """Return the validation at `ridge`, or None if no fold is scored.

        Moments within classes of Y take another pass over the rows.
        """
        data, work = self.regression.data, self.regression.work
        folds = []
        fits = self.fits_without(ridge, self._scored)
        for k, (solution, fold) in zip(self._scored, fits, strict=True):
            if data is not None and data.sensitive.strata is not None:
                outputs = solution.projection.times(fold.spectrum.U).map
                among = self.regression.fold_numbers() == k
                fold = replace(fold, classes=class_covariances(outputs, data, work, among))
            folds.append(fold)
        return Validation(tuple(folds), self._objective) if folds else None

    def predictions(self, ridge: float, rows: Host) -> Host:
        """Predict T = [Y S] for each of `rows`, by the fit without that row's fold."""
        return self._out_of_fold(ridge, rows, lambda solution, _: solution.to_labels)

    def predictions_with_encoder(self, ridge: float, rows: Host, rank: int) -> list[Host]:
        """Return `predictions`, and each fold's centred predictions of Y from Z at lam = 1."""

        def both(solution: Solution, fold: Fold) -> Affine:
            labels = solution.to_labels
            own = fold.spectrum.U @ fold.spectrum.predictor(1, rank)
            offset = np.pad(labels.offset, (0, own.shape[1]))
            return Affine(np.hstack([labels.weights, own]), offset)

        return np.hsplit(self._out_of_fold(ridge, rows, both), [-self._objective.p])

    def _out_of_fold(
        self, ridge: float, rows: Host, last: Callable[[Solution, Fold], Affine]
    ) -> Host:
        """Return the fitted values of `rows`, each by the fit without its fold and a `last` map."""
        regression = self.regression
        data = regression.data
        assert data is not None
        numbers = regression.fold_numbers()[rows]
        parts = []
        folds = np.unique(numbers).tolist()
        for k, (solution, fold) in zip(folds, self.fits_without(ridge, folds), strict=True):
            values = solution.values(data, rows[numbers == k], regression.work)
            step = last(solution, fold)
            parts.append(values @ step.weights + step.offset)
        return np.concatenate(parts)[np.argsort(np.argsort(numbers, kind="stable"))]

    def best_ridge(self) -> float:
        """Find the best ridge near the first start, or near another that clearly beats it."""
        starts = self.regression.starting_ridges()
        tried: dict[float, Host] = {}
        features, labels = self.regression.labels.xt.shape
        size = label_bytes(labels, features, len(self.regression.folds))
        roomy = 8 * size < self.regression.work.memory

        def explained(ridge: float) -> Host:
            if ridge not in tried:
                tried[ridge] = self.score(ridge)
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


def _keeps_all(regression: RidgeRegression, schema: LabelSchema) -> bool:
    """Say whether Y has so many classes that Z spans all the features, whatever the ridge."""
    classes = sum(a.width - 1 for a in schema.target if a.classes is not None)
    return classes >= max(MANY_LABELS, regression.feature_count)


def choose_ridge(
    regression: RidgeRegression, schema: LabelSchema, ridge: float | None, hides: bool
) -> tuple[float, CrossValidation]:
    """Return `ridge`, or the one that validates best if that is None, and the cross-validation."""
    keeps_all = _keeps_all(regression, schema)
    search = None
    if ridge is None and not keeps_all:
        search = regression.for_search()
    if search is None:
        if ridge is None:
            starts = regression.starting_ridges()
            ridge = starts[-1] if keeps_all else starts[0]
        return ridge, CrossValidation(regression, schema, hides)
    folds = CrossValidation(search, schema, hides)
    share = search.labels.count / regression.labels.count
    ridge = folds.best_ridge() * share  # the best falls as 1 / n
    return ridge, folds if share == 1 else CrossValidation(regression, schema, hides)


def validated_score(solver: Solver, task: Task, schema: LabelSchema, hides: bool) -> float:
    """Return a solver's mean `CrossValidation.score` at its ridge, or NaN if there are no folds."""
    regression = solver.regression(replace(task, validate=True))
    if not regression.folds:
        return math.nan
    ridge, folds = choose_ridge(regression, schema, task.ridge, hides)
    return float(folds.score(ridge).mean())


def choose_gamma(solver: Solver, task: Task, schema: LabelSchema, hides: bool) -> Solver:
    """Give `solver` the gamma that validates best on a subsample, each at its own best ridge."""
    data, ridge = task.data, task.ridge
    small = TuningSubsample.draw(solver, data, *_GAMMA_SAMPLE, task.work)
    if small is None:
        return solver

    def stepped(step: int) -> ScaledKernel:
        return replace(solver.scaled, kernel=solver.scaled.kernel._with_gamma(4.0**step))

    def explained_on(sample: TuningSubsample, step: int) -> Host:
        folds = CrossValidation(sample.regression(stepped(step)), schema, hides)
        share = len(sample.data) / len(data.present())
        return folds.score(folds.best_ridge() if ridge is None else ridge / share)

    explained = cache(partial(explained_on, small))
    finest = _finest_step(solver.scaled, small)
    best = _climb(explained, _GAMMA_STEPS)
    best = _leap(explained, best, range(max(best, 0) + 2, finest + 1))
    has_more_rows = len(data.present()) > len(small.data)
    if has_more_rows and _may_have_missed(explained, best, finest):
        larger = TuningSubsample.draw(solver, data, *_LARGER_GAMMA_SAMPLE, task.work) or small
        best = _leap(cache(partial(explained_on, larger)), best, range(finest, finest + 2))
    return replace(solver, scaled=stepped(best))


def _may_have_missed(score: Callable[[int], Host], best: int, finest: int) -> bool:
    """Say whether a narrow kernel lost, though it was ahead or though the winner explains little.

    What a subsample barely sees, it would find in one draw of the rows and miss in the next.
    """
    if finest < 2 or best >= finest:
        return False
    return bool(score(best).mean() < max(_FAINT, score(finest).mean()))


def _leap(score: Callable[[int], Host], best: int, steps: range) -> int:
    """Return the step `best`, or the summit near the best of the distant `steps` if far better.

    A fine pattern is invisible to every wide kernel, so no slope leads a climb towards it.
    """
    allowed = [step for step in steps if step in _GAMMA_STEPS]
    if not allowed:
        return best
    rival = max(allowed, key=lambda step: score(step).mean())
    if _clearly_beats(score(rival) - _SMALLEST_GAIN, score(best), _LEAP_ERRORS):
        return _summit(score, _GAMMA_STEPS, rival)
    return best


def _finest_step(scaled: ScaledKernel, small: TuningSubsample) -> int:
    """Find the step of gamma at which the kernel reaches only from a landmark to the next one.

    In many dimensions all distances are alike, and that is about step 0. Only rows of few
    dimensions lie close enough together to show a finer pattern.
    """
    if not (scaled.kernel._on_distances and scaled.kernel._is_built_in):
        return 0
    features = KernelFeatures(scaled, small.landmarks).place_on_host()
    values = features(small.landmarks[:_SPACING_ROWS])
    np.fill_diagonal(values, 0)
    nearest = np.clip(np.median(values.max(axis=1)), 0.1, 1 - 1e-9)
    return min(math.floor(-math.log(-math.log(nearest), 4)), _GAMMA_STEPS[-1])


def _climb(score: Callable[[int], Host], steps: range) -> int:
    """Return the step with the locally best mean score if it clearly beats step 0, or else 0."""
    best = _summit(score, steps, 0)
    return best if _clearly_beats(score(best), score(0)) else 0


def _summit(score: Callable[[int], Host], steps: range, start: int) -> int:
    """Find the step with the locally best mean score, going uphill from `start`."""
    best = start
    for direction in (1, -1):
        while best + direction in steps and (
            score(best + direction).mean() > score(best).mean() + _SMALLEST_GAIN
        ):
            best += direction
    return best


def _clearly_beats(score: Host, other: Host, errors: float = 1.0) -> bool:
    """Say whether the mean gain over the folds exceeds so many of its standard `errors`."""
    gain = score - other
    return bool(gain.mean() > errors * gain.std(ddof=1) / np.sqrt(len(gain)))
