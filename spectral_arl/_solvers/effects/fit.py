"""The fit of a large table to one set of rows, in three stages.

    labels ~ each variable's effect + a kernel on those effects + the effects of some pairs

Each stage fits what the ones before it leave. Nothing here sees the label of any other row, except
to score a setting, so a fit without a fold gives honest values on it.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from ..._core.workspace import Workspace
from ..._data.dataset import Dataset
from ..._mapping.maps import Affine, Map
from .additive import Term, backfit, pair_effects
from .interactions import KernelStage, Points, landmarks_among, learn_coordinates
from .maps import Lookup, SumOfEffects
from .sample import LabelAxes, TableSample

TRIAL_ROWS = 20_000  # the most rows on which coordinates are learned, or settings are scored
_KERNEL_ROWS = 40_000  # the kernel is fitted to at least so many rows, if there are so many
_ROWS_FOR_A_LANDMARK = 50  # and to at least so many for each landmark
_KERNEL_SHARE = 8  # and to at least one row in so many


def kernel_rows(rows: int, landmarks: int) -> int:
    """Return how many of a fit's `rows` go to the kernel, whose unknowns are far fewer."""
    return min(rows, max(_KERNEL_ROWS, _ROWS_FOR_A_LANDMARK * landmarks, rows // _KERNEL_SHARE))


@dataclass(frozen=True)
class FittedLabels:
    """A `map` from a row to its fitted T = [Y S], and its `values` on every row of the sample."""

    map: Map
    values: Host


class TableFit:
    """A fit to some rows of a sample, with its additive stage and the kernel's coordinates done.

    `at` has the numbers of those rows within the sample. They are kept in a random order, so that
    the first few are a fair subsample.
    """

    def __init__(
        self, sample: TableSample, at: Host, data: Dataset, seed: int, work: Workspace
    ) -> None:
        self._sample = sample
        self._seed = seed
        self._work = work
        self.at = np.random.default_rng([seed, 2]).permutation(at)
        labels = sample.labels[self.at]
        self.axes = LabelAxes.of(labels, sample.weights_of(self.at), data)
        terms = self._terms()
        effects = backfit(terms, self.axes.along(labels), self.axes, sample.worth)
        self._additive = Lookup.of_variables(effects)
        self._strengths = np.array(
            [
                term.counts @ effect**2 @ self.axes.importance**2
                for term, effect in zip(terms, effects, strict=True)
            ]
        )
        residuals = self._residuals(self.at[:TRIAL_ROWS])
        small = work.for_small_problems()
        self._coordinates = learn_coordinates(terms, effects, residuals, self.axes, seed, small)

    def _terms(self) -> list[Term]:
        """Return one term for each variable, on the rows of this fit."""
        sample = self._sample
        weights = sample.weights_of(self.at)
        variables = zip(sample.codes(self.at), sample.knots.sizes, sample.is_category, strict=True)
        return [
            Term.of(codes, size, weights, not unordered) for codes, size, unordered in variables
        ]

    def _residuals(self, at: Host) -> Host:
        """Return what the additive stage leaves of the labels, in the sample's rows `at`."""
        fitted = self._sample.outputs(self._additive, at, self._work.on_host())
        return np.asarray(self.axes.along(self._sample.labels[at]) - fitted)

    def points(self, at: Host) -> Points:
        """Return the kernel's inputs and targets for the sample's rows `at`."""
        coordinates = self._sample.outputs(self._coordinates, at, self._work.on_host())
        return Points(coordinates, self._residuals(at), self._sample.weights_of(at))

    def kernel_stage(self, landmarks: int, gamma: float) -> KernelStage:
        """Choose so many `landmarks`, and add up the moments of their kernel with the residuals."""
        points = self.points(self.at[: kernel_rows(len(self.at), landmarks)])
        chosen = landmarks_among(points, landmarks, self._seed, self._work)
        return KernelStage.of(points, chosen, gamma, self._work)

    def finished(self, stage: KernelStage, noise: float) -> FittedLabels:
        """Solve the kernel `stage`, fit pairs to what it leaves, and sum the three stages.

        The kernel's ridge is `noise` over the number of its rows.
        """
        sample, axes = self._sample, self.axes
        host = self._work.on_host()
        kernel = self._coordinates.then(stage.features.then(stage.fits([noise])[0]))
        values = sample.outputs(self._additive, None, host)
        values += sample.outputs(kernel, None, self._work.for_small_problems())
        residuals = axes.along(sample.labels[self.at]) - values[self.at]
        parts = [self._additive, kernel]
        if pairs := pair_effects(self._terms(), self._strengths, residuals, axes, sample.worth):
            parts.append(pairs)
            values += sample.outputs(pairs, None, host)
        whole = SumOfEffects(sample.knots, tuple(parts), stage.gamma)
        return FittedLabels(
            whole.then(Affine(axes.from_axes, axes.mean)), values @ axes.from_axes + axes.mean
        )
