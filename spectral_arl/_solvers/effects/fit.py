"""The fit of a large table to one set of rows, in three stages.

    labels ~ each variable's effect + a kernel on those effects + the effects of some pairs

Each stage fits what the ones before it leave. Nothing here sees the label of any other row, except
to score a setting, so a fit without a fold gives honest values on it.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from ..._data.dataset import Dataset
from ..._maps import Affine, Map
from ..._workspace import Workspace
from .additive import Term, backfit, pair_effects
from .interactions import KernelStage, Points, landmarks_among, learn_coordinates
from .maps import Lookup, SumOfEffects
from .sample import LabelAxes, Sample

TRIAL_ROWS = 20_000  # on which coordinates are learned, and on which settings are scored
_KERNEL_ROWS, _ROWS_FOR_A_LANDMARK = 40_000, 50
_KERNEL_SHARE = 8  # the kernel is fitted to at least one row in so many


def kernel_rows(rows: int, landmarks: int) -> int:
    """How many of its `rows` a fit gives to the kernel, which has far fewer unknowns than those."""
    return min(rows, max(_KERNEL_ROWS, _ROWS_FOR_A_LANDMARK * landmarks, rows // _KERNEL_SHARE))


@dataclass(frozen=True)
class Fitted:
    """A `map` from a row to its fitted T = [Y S], and its `values` on every row of the sample."""

    map: Map
    values: Host


class TableFit:
    """The additive stage and the kernel's coordinates, for the rows `at` some places of a sample.

    Those places are kept in a random order, so that their first few are a fair subsample.
    """

    def __init__(self, sample: Sample, at: Host, data: Dataset, seed: int, work: Workspace) -> None:
        self._sample, self._seed, self._work = sample, seed, work
        self.at = np.random.default_rng([seed, 2]).permutation(at)
        labels = sample.labels[self.at]
        self.axes = LabelAxes.of(labels, sample.weights_of(self.at), data)
        terms = self._terms()
        effects = backfit(terms, self.axes.along(labels), self.axes, sample.worth)
        self._additive = Lookup.of_variables(effects)
        pairs = zip(terms, effects, strict=True)
        self._strengths = np.array([t.counts @ e**2 @ self.axes.importance**2 for t, e in pairs])
        residuals, small = self._residuals(self.at[:TRIAL_ROWS]), work.for_small_problems()
        self._coordinates = learn_coordinates(terms, effects, residuals, self.axes, seed, small)

    def _terms(self) -> list[Term]:
        sample, weights = self._sample, self._sample.weights_of(self.at)
        variables = zip(sample.codes(self.at), sample.knots.sizes, sample.is_category, strict=True)
        return [
            Term.of(codes, size, weights, not unordered) for codes, size, unordered in variables
        ]

    def _residuals(self, at: Host) -> Host:
        fitted = self._sample.outputs(self._additive, at, self._work.on_host())
        return np.asarray(self.axes.along(self._sample.labels[at]) - fitted)

    def points(self, at: Host) -> Points:
        """What the kernel sees of the sample's rows `at` some places."""
        coordinates = self._sample.outputs(self._coordinates, at, self._work.on_host())
        return Points(coordinates, self._residuals(at), self._sample.weights_of(at))

    def kernel_stage(self, landmarks: int, gamma: float) -> KernelStage:
        points = self.points(self.at[: kernel_rows(len(self.at), landmarks)])
        chosen = landmarks_among(points, landmarks, self._seed, self._work)
        return KernelStage.of(points, chosen, gamma, self._work)

    def finished(self, stage: KernelStage, noise: float) -> Fitted:
        """The whole fit, with the kernel `stage` at a ridge of `noise` over its number of rows."""
        sample, axes, host = self._sample, self.axes, self._work.on_host()
        kernel = self._coordinates.then(stage.features.then(stage.fits([noise])[0]))
        values = sample.outputs(self._additive, None, host)
        values += sample.outputs(kernel, None, self._work.for_small_problems())
        residuals = axes.along(sample.labels[self.at]) - values[self.at]
        parts = [self._additive, kernel]
        if pairs := pair_effects(self._terms(), self._strengths, residuals, axes, sample.worth):
            parts.append(pairs)
            values += sample.outputs(pairs, None, host)
        whole = SumOfEffects(sample.knots, tuple(parts), stage.gamma)
        return Fitted(whole.then(Affine(axes.back, axes.mean)), values @ axes.back + axes.mean)
