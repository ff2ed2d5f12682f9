"""Choose the ridge and the kernel's width, by validation inside the training rows.

Each starts from a scale-free rule, climbs a coarse grid, and moves only if the folds agree that it
should. Validation on few rows is noisy, and misleads where the rows follow a design.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import add

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ._features.bases import Space
from ._features.covariances import Covariances, Folds
from ._features.kernels import Custom, Scaled
from ._features.landmarks import draw_landmarks
from ._features.stream import class_moments, covariances_by_fold, fold_of
from ._features.survey import kernel_variance, sample_rows
from ._input.dataset import Dataset, LabelSchema
from ._precision import whitener
from ._solvers.feature_sets import FeatureSet, nystrom_set
from ._solvers.normal import NormalEquations, Penalty
from ._tradeoff.scores import label_units
from ._tradeoff.spectrum import Spectrum
from ._tradeoff.validation import Fold, Validation
from ._workspace import Workspace

FEWEST_ROWS = 30
_RIDGE_STEPS = range(-5, 7)  # powers of 10, times the rule
_WIDTH_STEPS = range(-3, 6)  # powers of 4, times the rule's gamma
_WIDTH_SAMPLE = (4000, 400)  # rows and landmarks
_STAND_IN_ROWS = 1500
_FAR_SMALLER = 1e-4  # a column's variance, over the median one
_SMALLEST_GAIN = 1e-4  # in explained variance: less is not worth another step


def fold_count(features: int) -> int:
    """Each fold costs an m x m factorisation for every ridge that is tried."""
    return 5 if features <= 1000 else 3


def rule_of_thumb(variance: float, rows: int) -> float:
    """The ridge at which one row's noise weighs as much as the features' `variance`."""
    return variance / rows


def typical_variances(equations: NormalEquations, penalty: Penalty) -> list[float]:
    """The variance in the rule: of all whitened features, or of the median raw column.

    A far smaller column follows. The ridge would shut it out, and no single step would show that.
    """
    if not penalty.columns:
        return [float(equations.variance.sum())]
    variances = 1 / equations.diagonal[equations.diagonal > 0]
    if not len(variances):
        return [1.0]
    median, least = float(np.median(variances)), float(variances.min())
    return [median, least] if least < _FAR_SMALLER * median else [median]


def climb(merit: Callable[[int], Host], steps: range) -> int:
    """The step of locally greatest merit if it clearly beats step 0, and 0 otherwise."""
    best = 0
    for direction in (1, -1):
        while best + direction in steps and (
            merit(best + direction).mean() > merit(best).mean() + _SMALLEST_GAIN
        ):
            best += direction
    return best if clearly_beats(merit(best), merit(0)) else 0


def clearly_beats(merit: Host, other: Host) -> bool:
    """Whether the mean gain over the folds exceeds its standard error."""
    gain = merit - other
    return bool(gain.mean() > gain.std(ddof=1) / np.sqrt(len(gain)))


class CrossValidation:
    """Fits on all folds but one, for any ridge."""

    def __init__(
        self,
        folds: Folds,
        features: FeatureSet,
        dtype: str,
        schema: LabelSchema,
        scale_labels: bool,
    ) -> None:
        self._folds, self._features, self._schema = folds, features, schema
        parts = folds.present
        others = (reduce(add, parts[:k] + parts[k + 1 :]) for k in range(len(parts)))
        self._equations = [NormalEquations(rest, features.penalty, dtype) for rest in others]
        self.total: Covariances = self._equations[0].moments + parts[0]
        self._units = label_units(self.total.tt, schema, scale_labels)
        self._done: dict[float, list[tuple[Fold, Host]]] = {}

    def _fits(self, ridge: float) -> list[tuple[Fold, Host]]:
        """Each fold, with the weights that give its outputs."""
        if ridge not in self._done:
            pairs = zip(self._equations, self._folds.present, strict=True)
            self._done[ridge] = [self._fit(*pair, ridge) for pair in pairs]
        return self._done[ridge]

    def _fit(
        self, equations: NormalEquations, held_out: Covariances, ridge: float
    ) -> tuple[Fold, Host]:
        train = equations.moments
        # The best ridge falls as 1 / n, so fewer rows get a larger one.
        inverse, _ = equations.inverse(ridge * self.total.weight / train.weight)
        regression = equations.regress(inverse, whitener(train.tt))
        spectrum = Spectrum(regression, train, self._schema, self._units)
        weights = regression.weights @ spectrum.outputs
        return Fold(spectrum, held_out.map_features(weights, -train.x_mean @ weights)), weights

    def at(self, ridge: float) -> Validation:
        return Validation(tuple(fold for fold, _ in self._fits(ridge)), self._schema, self._units)

    def on_rows(self, ridge: float, data: Dataset, work: Workspace) -> Validation:
        """`at`, with the moments within classes, which take another pass over `data`."""
        if data.sensitive.strata is None:
            return self.at(ridge)
        number, folds = fold_of(np.arange(len(data)), len(self._folds.parts)), []
        present = [k for k, part in enumerate(self._folds.parts) if part]
        for k, (fold, weights) in zip(present, self._fits(ridge), strict=True):
            outputs = self._features.projection(
                weights, self.total.x_mean, data.rows.layout, "float64"
            )
            folds.append(replace(fold, classes=class_moments(outputs, data, work.ops, number == k)))
        return Validation(tuple(folds), self._schema, self._units)

    def best_ridge(self, rule: float, *others: float) -> float:
        """The best near `rule`, unless the best near one of the `others` clearly beats it."""
        merit = cache(lambda ridge: self.at(ridge).merit())

        def near(start: float) -> float:
            return start * 10.0 ** climb(lambda step: merit(start * 10.0**step), _RIDGE_STEPS)

        best = near(rule)
        for ridge in map(near, others):
            best = ridge if clearly_beats(merit(ridge) - _SMALLEST_GAIN, merit(best)) else best
        return best


def can_validate(folds: Folds) -> bool:
    return len(folds.present) > 1 and sum(part.count for part in folds.present) >= FEWEST_ROWS


@dataclass(frozen=True)
class Trial:
    """A small copy of a problem, solved with Nystrom features in float64."""

    data: Dataset
    landmarks: Host
    schema: LabelSchema
    scale_labels: bool
    work: Workspace
    shrink: float  # its rows, over those of the whole problem

    def merit(self, space: Space, ridge: float | None) -> Host:
        ridge, fits = self._cross_validate(space, ridge)
        return fits.at(ridge).merit()

    def validate(self, space: Space, ridge: float | None) -> tuple[float, Validation]:
        """The ridge for the whole problem, chosen if it is None, and the folds at that ridge."""
        ridge, fits = self._cross_validate(space, ridge)
        return ridge * self.shrink, fits.on_rows(ridge, self.data, self.work)

    def _cross_validate(self, space: Space, ridge: float | None) -> tuple[float, CrossValidation]:
        data, work = self.data, self.work
        features = nystrom_set(space, self.landmarks, 0.0, work)
        count = fold_count(len(self.landmarks))
        folds = covariances_by_fold(data, work, features.features, folds=count)
        fits = CrossValidation(folds, features, "float64", self.schema, self.scale_labels)
        if ridge is not None:
            return ridge / self.shrink, fits
        variance = kernel_variance(space, data.rows.host(sample_rows(data)), work)
        return fits.best_ridge(rule_of_thumb(variance, len(data))), fits


def make_trial(
    data: Dataset,
    space: Space,
    schema: LabelSchema,
    scale_labels: bool,
    seed: int,
    work: Workspace,
    size: tuple[int, int] = (_STAND_IN_ROWS, _STAND_IN_ROWS),
) -> Trial | None:
    """At most `size` rows and landmarks, or None if validation would mean nothing."""
    affordable = min(int((work.memory / 200) ** 0.5), work.memory // (64 * data.rows.width))
    rows, landmarks = min(size[0], 10 * affordable), min(size[1], affordable)
    rows = landmarks if size[0] == size[1] else rows
    small = data.subset(np.sort(data.draw(rows, seed)))
    if len(small) < FEWEST_ROWS or not all(y.varies(slice(None)) for y in small.labels):
        return None
    # On the host, small problems are quick, and every backend makes the same choice.
    ops = work.ops if isinstance(space.kernel, Custom) else adapter_named("numpy")
    work = replace(work.in_float64(), ops=ops, progress=False)
    anchors = draw_landmarks(small, landmarks, seed)
    return Trial(small, anchors, schema, scale_labels, work, len(small) / len(data.present()))


def best_width(
    data: Dataset,
    space: Space,
    ridge: float | None,
    schema: LabelSchema,
    scale_labels: bool,
    seed: int,
    work: Workspace,
) -> Space:
    """`space` with the gamma that validates best on a subsample, each at its own best ridge."""
    trial = make_trial(data, space, schema, scale_labels, seed, work, _WIDTH_SAMPLE)
    kernel = space.kernel
    if trial is None or len(trial.landmarks) < 2 or not isinstance(kernel, Scaled):
        return space

    def widened(step: int) -> Space:
        return replace(space, kernel=replace(kernel, gamma=(kernel.gamma or 1) * 4.0**step))

    return widened(climb(cache(lambda k: trial.merit(widened(k), ridge)), _WIDTH_STEPS))
