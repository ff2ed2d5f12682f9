"""Choose the gamma, landmarks and ridge of a large table's kernel, on one held-out fold."""

from dataclasses import dataclass
from functools import cache

from spectral_arl_backends import Host

from ..._core.workspace import Workspace
from .fit import TRIAL_ROWS, TableFit
from .interactions import NOISES, TRIAL_LANDMARKS, KernelStage, Points, landmarks_among

FIRST_LANDMARKS = 400
MOST_LANDMARKS = 1600
_GAMMA = 0.4  # where the search starts
_GAMMA_STEPS = range(-2, 4)  # the powers of 3 that it may be multiplied by
_SMALLEST_GAIN = 1e-3  # the share of the remaining error, for which gamma takes another step
_WORTH_DOUBLING = 0.02  # the share of that error that the last doubling of landmarks removed


@dataclass(frozen=True)
class Tuner:
    """A search for the kernel of a `fit`, scored on some `held` rows that the fit has not seen."""

    fit: TableFit
    held: Points
    seed: int
    work: Workspace

    def errors(self, stage: KernelStage) -> Host:
        """Return the held-out error of a kernel `stage` at each of the `NOISES`."""
        fits = stage.fits(NOISES)
        importance = self.fit.axes.importance
        return self.held.errors(fits, stage.features, importance, self.work.for_small_problems())

    def gamma(self) -> float:
        """Find the gamma at which a small kernel does best, going downhill from a usual one."""
        points = self.fit.points(self.fit.at[:TRIAL_ROWS])
        work = self.work.for_small_problems()
        landmarks = landmarks_among(points, TRIAL_LANDMARKS, self.seed, work)

        @cache
        def error(step: int) -> float:
            stage = KernelStage.of(points, landmarks, _GAMMA * 3.0**step, work)
            return float(self.errors(stage).min())

        best = 0
        for direction in (1, -1):
            while best + direction in _GAMMA_STEPS and (
                error(best + direction) < error(best) * (1 - _SMALLEST_GAIN)
            ):
                best += direction
        return _GAMMA * 3.0**best

    def stage(self, gamma: float, fewest: int, most: int) -> tuple[KernelStage, float]:
        """Double the landmarks from `fewest` while that pays, up to `most`.

        Return the last kernel stage, and the one of the `NOISES` that suits it best.
        """
        count = fewest
        while True:
            stage = self.fit.kernel_stage(count, gamma)
            errors = self.errors(stage)
            if 2 * count > most or not self._has_gained(stage, errors.min()):
                return stage, float(NOISES[errors.argmin()])
            count *= 2

    def _has_gained(self, stage: KernelStage, error: float) -> bool:
        """Say whether a `stage` with this `error` clearly beats the first half of its landmarks."""
        before = self.errors(stage.leading(stage.features.width // 2)).min()
        return bool(error < before * (1 - _WORTH_DOUBLING))
