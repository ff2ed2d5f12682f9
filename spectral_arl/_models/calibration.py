"""Probabilities of classes, from a logistic regression on out-of-fold predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._input.dataset import Dataset
from .._maps import Affine, Map
from .._precision import whitener
from .._projection import host_outputs
from .._spectral import Spectrum
from .._tuning import CrossValidation
from .._workspace import Workspace

_FEWEST_ROWS = 60  # below which folds say too little, and the training rows themselves are used
_ENOUGH_ROWS = 300  # held out, beyond which no further fold is worth a fit of its own
_ENOUGH_RARE_ROWS = 100  # the same, outside the commonest class
_MOST_FOLDS = 5
_MOST_ROWS = 4000
_PRECISIONS = (np.inf, 30.0, 1.0, 0.01)  # of the prior on each coefficient, for uncorrelated inputs


@dataclass(frozen=True)
class LabelledRows:
    """`inputs` of shape (n, r), with each row's class among `count`, and its weight."""

    inputs: Host
    classes: Host
    weights: Host
    count: int

    def subset(self, rows: Host) -> "LabelledRows":
        return LabelledRows(self.inputs[rows], self.classes[rows], self.weights[rows], self.count)


def fit_logits(rows: LabelledRows, guess: Host | None, cautious: bool = False) -> Affine:
    """A multinomial logistic regression, as the map from inputs to logits.

    The logits are a inputs `guess` + inputs D + b. `guess` (r x classes) gives a score that is
    already good but for its scale, so D is shrunk to 0, as far as a quarter of the rows finds best.
    That serves many classes with few rows, and also ordered classes, whose middle ones least
    squares never predicts. A `cautious` fit has no D, and keeps away from 0 and 1.
    """
    weights = rows.weights / rows.weights.sum()
    mean = weights @ rows.inputs
    centred = rows.inputs - mean
    white = whitener(centred.T @ (weights[:, None] * centred), 1e-10)
    n, unknowns = len(weights), white.shape[1] * rows.count
    guess = np.zeros((len(mean), rows.count)) if guess is None else guess
    guess = guess / (np.sqrt(weights @ np.sum((centred @ guess) ** 2, axis=1)) or 1)
    problem = _Logistic(centred @ white, centred @ guess, rows, 0.1 if cautious else 1 / (n + 2))
    if cautious or unknowns > 2 * n:
        precision = np.inf
    elif 200 * unknowns < n:
        precision = _PRECISIONS[-1]
    else:
        held = np.random.default_rng(0).random(n) < 0.25
        losses = [
            problem.loss(problem.solve(~held * weights, p), held * weights)[0] for p in _PRECISIONS
        ]
        precision = _PRECISIONS[int(np.argmin(losses))]
    a, b, D = problem.split(problem.solve(weights, precision))
    matrix = a * guess + (white @ D if D.size else 0)
    return Affine(matrix, b - mean @ matrix)


class _Logistic:
    """The loss of `fit_logits` on whitened `inputs`. Its unknowns are [a, b, D], as one vector.

    Each row's class is right with probability 1 - `smoothing`, which keeps the logits finite.
    """

    def __init__(self, inputs: Host, scores: Host, rows: LabelledRows, smoothing: float) -> None:
        self._inputs, self._scores = np.ascontiguousarray(inputs.T), np.ascontiguousarray(scores.T)
        self._count = rows.count
        self._targets = np.full(self._scores.shape, smoothing / rows.count)
        self._targets[rows.classes, np.arange(len(inputs))] += 1 - smoothing

    def split(self, unknowns: Host) -> tuple[float, Host, Host]:
        k = self._count
        return unknowns[0], unknowns[1 : k + 1], unknowns[k + 1 :].reshape(-1, k)

    def loss(self, unknowns: Host, weights: Host) -> tuple[float, Host]:
        """The weighted cross-entropy, and its gradient."""
        a, b, D = self.split(unknowns)
        inputs = self._inputs[: len(D)]
        logits = a * self._scores + b[:, None] + D.T @ inputs
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        value = weights @ (np.log(total) - np.sum(self._targets * logits, axis=0))
        slopes = (odds / total - self._targets) * weights
        parts = [np.vdot(slopes, self._scores)], slopes.sum(axis=1), (inputs @ slopes.T).ravel()
        return float(value), np.concatenate(parts)

    def solve(self, weights: Host, precision: float) -> Host:
        from scipy.optimize import minimize

        free = 0 if precision == np.inf else len(self._inputs) * self._count
        prior = np.r_[np.zeros(1 + self._count), np.full(free, precision / len(weights))]

        def objective(unknowns: Host) -> tuple[float, Host]:
            value, gradient = self.loss(unknowns, weights)
            return value + prior @ unknowns**2 / 2, gradient + prior * unknowns

        shares = self._targets @ weights
        start = np.r_[0.0, np.log(shares / shares.max()), np.zeros(free)]
        bounds = [(0, None)] + [(None, None)] * (
            len(start) - 1
        )  # a larger guess is never less likely
        options = {"maxiter": 200, "ftol": 1e-9, "gtol": 1e-6}
        return np.asarray(minimize(objective, start, jac=True, bounds=bounds, options=options).x)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The map from Z to the logits of the classes of Y.

    Fitting it costs more than the rest of an encoder does, so until it is first needed this holds
    held-out `rows`, whose inputs are predictions of Y, and the `predictor` that makes those from Z.
    """

    rows: LabelledRows | None
    predictor: Map
    cautious: bool = False

    @classmethod
    def fitted(cls, logits: Map) -> "Calibration":
        return cls(None, logits)

    @cached_property
    def logits(self) -> Map:
        if self.rows is None:
            return self.predictor
        return self.predictor.then(fit_logits(self.rows, np.eye(self.rows.count), self.cautious))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no row's class."""
        return Calibration, (None, self.logits)


@dataclass(frozen=True)
class HeldOutRows:
    """Some rows' outputs H under the fits that did not see them, to calibrate any trade-off.

    With `in_sample`, the rows were too few for folds, and the one fit is that to all of them.
    """

    folds: tuple[tuple[Spectrum, LabelledRows], ...]
    in_sample: bool

    @classmethod
    def of(
        cls, validation: CrossValidation, ridge: float, outputs: Map, spectrum: Spectrum
    ) -> "HeldOutRows | None":
        """None unless the rows are at hand, and Y is one attribute of classes.

        `outputs` gives the H, and `spectrum` is that, of the fit to all the rows.
        """
        data, work = validation.regression.data, validation.regression.work
        if data is None or not has_classes(data):
            return None
        numbers = validation.regression.fold_numbers()
        chosen = (
            _folds_to_use(validation, ridge, numbers) if len(data.present()) >= _FEWEST_ROWS else []
        )
        rows = calibration_rows(data, np.isin(numbers, chosen) if chosen else True, work)
        # These few rows are not worth compiling anything for.
        on_host = not work.ops.on_gpu and outputs.kernel._library == "numpy"
        work, folds = work.on_host() if on_host else work, []
        for k in chosen or [-1]:
            part = rows
            if chosen:
                solution, fold = validation.fit_without(ridge, k)
                spectrum, part = fold.spectrum, rows.subset(numbers[rows.inputs] == k)
                outputs = solution.projection.times(spectrum.U).map
            folds.append(
                (
                    spectrum,
                    replace(part, inputs=host_outputs(outputs, data.rows, part.inputs, work)),
                )
            )
        return cls(tuple(folds), not chosen)

    def calibration(self, lam: float, rank: int, predictor: Affine) -> Calibration:
        """Each fold's encoder has its own axes, so their rows meet as predictions of Y."""
        inputs = [rows.inputs @ spectrum.predictor(lam, rank) for spectrum, rows in self.folds]
        parts = [rows for _, rows in self.folds]
        classes, weights = (
            np.concatenate([p.classes for p in parts]),
            np.concatenate([p.weights for p in parts]),
        )
        rows = LabelledRows(np.concatenate(inputs), classes, weights, parts[0].count)
        return Calibration(rows, Affine.linear(predictor.weights), self.in_sample)


def has_classes(data: Dataset) -> bool:
    """Whether Y is one attribute of classes."""
    return [attribute.classes is not None for attribute in data.target.attributes] == [True]


def _folds_to_use(validation: CrossValidation, ridge: float, numbers: Host) -> list[int]:
    """All that have been fitted already, and as many more as it takes to have enough rows."""
    data = validation.regression.data
    assert data is not None
    present, chosen = data.present(), []
    numbers, classes = numbers[present], data.target.columns[0][present]
    counts = np.zeros(data.target.widths[0], "int64")
    for k in np.flatnonzero(np.bincount(numbers))[:_MOST_FOLDS].tolist():
        enough = counts.sum() >= _ENOUGH_ROWS and counts.sum() - counts.max() >= _ENOUGH_RARE_ROWS
        if enough and not validation.has_fit(ridge, k):
            continue
        rests = (present[:most][numbers[:most] != k] for most in (1000, None))  # the first is quick
        if any(len(rest) > 1 and all(y.varies(rest) for y in data.labels) for rest in rests):
            chosen.append(k)
            counts += np.bincount(classes[numbers == k], minlength=len(counts))
    return chosen


def calibration_rows(data: Dataset, among: Host | bool, work: Workspace) -> LabelledRows:
    """A few thousand of the rows `among`, whose inputs are their positions.

    Rare classes get as many rows as they can fill, and weights restore each class's share.
    """
    classes, count = data.target.columns[0], data.target.attributes[0].width
    weights = np.ones(len(data)) if data.weights is None else data.weights
    most = min(_MOST_ROWS, work.memory // (200 * data.label_width))
    order = np.random.default_rng(0).permutation(np.flatnonzero(among & (weights > 0)))
    shuffled, each = classes[order], max(2, most // count)
    edges = np.cumsum(np.bincount(shuffled, minlength=count))[:-1]
    firsts = [part[:each] for part in np.split(np.argsort(shuffled, kind="stable"), edges)]
    rows = np.sort(order[np.concatenate(firsts)])
    totals, drawn = (np.bincount(classes[at], weights[at], count) for at in (slice(None), rows))
    return LabelledRows(
        rows, classes[rows], weights[rows] * totals[classes[rows]] / drawn[classes[rows]], count
    )
