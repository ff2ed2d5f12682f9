"""Raise the penalty in steps, choose its strength on held-out rows, and refit on all rows."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from spectral_arl_backends import Host

from ..._advice import command, setting
from ..._base.adversaries import LINEAR_ADVERSARY, NONLINEAR, Nonlinear, require_linear
from ..._base.logistic import calibration_rows
from ..._errors import warn
from ..._input.dataset import Criterion, Dataset, condition_on_target
from ..._input.labels import quantile_knots
from ..._input.split import MIN_ROWS_TO_HOLD_OUT
from ..._maps import Affine
from ..._moments.covariances import Covariances, class_covariances, covariances
from ..._projection import Projection, host_outputs
from ..._solvers.features import FeatureSet
from ..._solvers.plan import Task
from ..._solvers.primal import PrimalSolver
from ..._workspace import Workspace
from ..calibration import Calibration
from ..encoder import Encoder
from .dependence import draw_frequencies
from .descent import Descent, MeasuredRows

_MOST_ROWS = 50_000  # on which the dependence is measured; the rest count through their moments
_FOLDS = 4  # one of which is held out
_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_KNOTS = 4  # for a number in S: its ends and its tertiles
_NEGLIGIBLE = 5e-4  # of the variance of S
_NOTICEABLE = 1e-2


@dataclass(frozen=True)
class Step:
    """The weights at one strength, with the dependence `remaining` on the training rows.

    On validation rows, a fresh adversary finds `excess` beyond chance, give or take `spread`.
    `leak` is what nearest neighbours find there, or 0 if that is not noticeable.
    """

    strength: float
    weights: Host
    remaining: float
    excess: float
    spread: float
    leak: float


def check_refinement(solver: PrimalSolver, data: Dataset, work: Workspace) -> None:
    """Refuse a refinement that cannot run, before any work is done."""
    if data.is_distributed:
        require_linear("nonlinear", "a Dask array")
    if (rows := len(data.present())) < MIN_ROWS_TO_HOLD_OUT:
        raise ValueError(
            NONLINEAR
            + f" needs at least {MIN_ROWS_TO_HOLD_OUT} rows to measure what leaks; got {rows}. Use "
            + LINEAR_ADVERSARY
            + "."
        )
    solver.check_memory(Task(data, work, validate=True))
    need = 4 * min(rows, _MOST_ROWS) * (2 * solver.count + 2000 + 6 * data.label_width)
    job = NONLINEAR + f" with {solver.count:,} {solver.noun}"
    work.check_memory(need, job, solver.advice + " Or use fewer rows.")


class Refinement:
    """The search for a better encoder than `spectral`, over the same `features`."""

    def __init__(
        self, spectral: Encoder, features: FeatureSet, data: Dataset, seed: int, work: Workspace
    ) -> None:
        self.spectral, self.features, self.data, self.work = spectral, features, data, work
        self.expanded = _with_functions_of_numbers(data, spectral.criterion)
        self.rng = np.random.default_rng(seed)
        self.rows = np.sort(data.draw(_MOST_ROWS, seed))
        self.is_held = data.fold_numbers(_FOLDS)[self.rows] == 0
        held, *rest = covariances(data, work, features, folds=_FOLDS).parts
        if held is None or not any(rest):
            raise ValueError('adversary="nonlinear" needs more rows with a weight above 0.')
        self.held, self.train = held, reduce(add, filter(None, rest))

    def run(self, strength: float | None, may_narrow: bool) -> Encoder:
        """Refine the encoder. With no `strength` choose one, and if `may_narrow` Z's width too."""
        chosen = self._choose(strength, may_narrow)
        if chosen.leak:
            failed = f"strength={strength:g} did not hide" if strength else "No strength hid"
            warn(
                f"{failed} S from a nonlinear adversary: on validation rows one still explains"
                f" {chosen.leak:.1%} of an attribute's variance. Run "
                + command("audit")
                + ", and try more rows, a larger ridge or a smaller "
                + setting("n_components")
                + "."
            )
        total = self.train + self.held
        descent = self._descent(total, self.rows)
        W = descent.adopt(chosen.weights)
        W = descent.minimise(W, chosen.strength, self._frequencies(W.shape[1]))
        return self._encoder(descent.whitener @ W, total, chosen)

    def _choose(self, strength: float | None, may_narrow: bool) -> Step:
        descent = self._descent(self.train, self.rows[~self.is_held])
        rank = self.spectral.n_components
        if strength:
            ladder = (*(s for s in _STRENGTHS if s < strength), strength)
            return self._path(descent, rank, ladder, 0)[-1]
        while True:
            chosen = _weakest_that_hides(self._path(descent, rank, _STRENGTHS, _NEGLIGIBLE / 10))
            if not (chosen.leak and may_narrow and rank > 1):
                return chosen
            # Columns that say little of Y are whitened like the rest, and their fine detail leaks.
            rank = (rank + 1) // 2

    def _path(
        self, descent: Descent, rank: int, strengths: tuple[float, ...], enough: float
    ) -> list[Step]:
        """Each of `strengths` in turn, until less than `enough` dependence remains."""
        W, test_frequencies, steps = descent.spectral(rank), self._frequencies(rank), []
        for strength in self.work.track(strengths, f"nonlinear adversary, {rank} columns"):
            frequencies = self._frequencies(rank)
            W = descent.minimise(W, strength, frequencies)
            weights, remaining = descent.whitener @ W, descent.remaining(W, frequencies)
            encode = self._projection(weights, self.train).map
            sample = MeasuredRows(encode, self.expanded, self.rows[self.is_held], self.work)
            found = sample.measure(np.eye(W.shape[1]), test_frequencies)
            (chance, spread), (leak, noise) = found.chance(), sample.neighbours()
            leak *= leak > max(_NOTICEABLE, 3 * noise)
            steps.append(Step(strength, weights, remaining, found.explained - chance, spread, leak))
            if remaining < enough:
                break
        return steps

    def _descent(self, moments: Covariances, rows: Host) -> Descent:
        return Descent(self.spectral, self.features, moments, self.expanded, rows, self.work)

    def _frequencies(self, rank: int) -> Host:
        """Fresh ones each time, so that Z cannot hide between a fixed few."""
        return draw_frequencies(rank, len(self.rows), self.rng)

    def _projection(self, weights: Host, moments: Covariances) -> Projection:
        return self.features.projection(weights, moments.x_mean, self.work)

    def _calibration(self, weights: Host, held: Host, coefficients: Host) -> Calibration | None:
        """From the predictions, on the rows `held` out, of the encoder that has these `weights`."""
        if not self.data.has_classes:
            return None
        moments, rows = (
            self.train.map_features(weights),
            calibration_rows(self.data, held, self.work),
        )
        fitted = np.linalg.lstsq(moments.xx, moments.xt[:, : rows.count])[0]
        predictor = self._projection(weights @ fitted, self.train).map
        inputs = host_outputs(predictor, self.data.rows, rows.inputs, self.work)
        return Calibration(replace(rows, inputs=inputs), Affine.linear(coefficients))

    def _encoder(self, weights: Host, total: Covariances, chosen: Step) -> Encoder:
        objective, outputs = self.spectral._schema.objective, total.map_features(weights)
        train, p = outputs.scored(objective), objective.p
        G = train.whitened(np.linalg.pinv(train.factor) @ np.linalg.svd(train.y)[0])  # best first
        tried, held = self._projection(chosen.weights, total), self.data.fold_numbers(_FOLDS) == 0
        classes = class_covariances(tried.map, self.data, self.work, held)
        held_out = self.held.map_features(chosen.weights).scored(objective, classes)
        return replace(
            self.spectral,
            eigenvalues=np.zeros(G.shape[1]),
            train=train.scores(G),
            validation=held_out.scores(np.eye(chosen.weights.shape[1])),
            _projection=self._projection(weights @ G, total),
            _predictor=Affine(G.T @ outputs.xt[:, :p], total.t_mean[:p]),
            _calibration=self._calibration(chosen.weights, held, G.T @ outputs.xt[:, :p]),
            _adversary=Nonlinear(strength=chosen.strength),
        )


def _with_functions_of_numbers(data: Dataset, criterion: Criterion) -> Dataset:
    """Each number in S as hat functions, or Z could reveal its distance from the middle."""
    Y, S = data.target, data.sensitive
    attributes = tuple(
        replace(a, knots=quantile_knots(values, data.weights, _KNOTS))
        if a.classes is None and a.knots is None
        else a
        for a, values in zip(S.attributes, S.columns, strict=True)
    )
    S = condition_on_target(criterion, Y, replace(S, attributes=attributes), data.weights)
    return replace(data, sensitive=S)


def _weakest_that_hides(steps: list[Step]) -> Step:
    """The first step that hides as well as any, within the noise of the measurements.

    Validation rows are few, so they miss small leaks. Those that still show on the training rows
    are certain, and count too.
    """
    steps = [step for step in steps if step.leak == min(s.leak for s in steps)]
    least = max(0.0, min(step.excess for step in steps))
    good = [s for s in steps if s.excess <= least + max(_NEGLIGIBLE, s.spread)]
    floor = min(step.remaining for step in good)  # with few weights to move, this is mostly chance
    return next(s for s in good if s.remaining <= floor + max(_NEGLIGIBLE, floor / 2))
