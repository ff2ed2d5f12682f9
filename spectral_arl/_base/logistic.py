"""A multinomial logistic regression on a few thousand rows, to turn scores into probabilities."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import whitener
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._mapping.maps import Affine

_MOST_ROWS = 4000
_NEWTON_UNKNOWNS = 500  # above which a Hessian costs more than the steps that it saves
_NEWTON_STEPS = 50
_HESSIAN_ROWS = 3000
_NEGLIGIBLE = 1e-3  # a fall in the loss, summed over the rows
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
    """Fit a multinomial logistic regression to `rows`, as the map from inputs to logits.

    The logits are a (x `guess`) + x D + b, for a row's inputs x, a number a, a matrix D and offsets
    b. `guess`, of shape (r, classes), gives a score that is already good but for its scale, so D is
    shrunk to 0, as far as a quarter of the rows finds best. That serves many classes with few rows,
    and also ordered classes, whose middle ones least squares never predicts. A `cautious` fit has
    no D, and keeps away from 0 and 1.
    """
    weights = rows.weights / rows.weights.sum()
    mean = weights @ rows.inputs
    centred = rows.inputs - mean
    white = whitener(centred.T @ (weights[:, None] * centred), 1e-10)
    n = len(weights)
    unknowns = white.shape[1] * rows.count
    if guess is None:
        guess = np.zeros((len(mean), rows.count))
    guess = guess / (np.sqrt(weights @ np.sum((centred @ guess) ** 2, axis=1)) or 1)
    smoothing = 0.1 if cautious else 1 / (n + 2)
    problem = _Logistic(centred @ white, centred @ guess, rows, smoothing)
    start = None
    if cautious or unknowns > 2 * n:
        precision = np.inf
    elif 200 * unknowns < n:
        precision = _PRECISIONS[-1]
    else:
        precision, start = _validated_precision(problem, weights)
    a, b, D = problem.split(problem.solve(weights, precision, start))
    matrix = a * guess
    if D.size:
        matrix = matrix + white @ D
    return Affine(matrix, b - mean @ matrix)


class _Logistic:
    """The loss of `fit_logits` on whitened `inputs`. Its unknowns are [a, b, D], as one vector.

    Each row's class is right with probability 1 - `smoothing`, which keeps the logits finite.
    """

    def __init__(self, inputs: Host, scores: Host, rows: LabelledRows, smoothing: float) -> None:
        self._inputs = np.ascontiguousarray(inputs.T)
        self._scores = np.ascontiguousarray(scores.T)
        self._count = rows.count
        self._targets = np.full(self._scores.shape, smoothing / rows.count)
        self._targets[rows.classes, np.arange(len(inputs))] += 1 - smoothing

    def split(self, unknowns: Host) -> tuple[float, Host, Host]:
        """The parts a, b and D of the vector of `unknowns`."""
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

    def _hessian(self, unknowns: Host, weights: Host) -> Host:
        """The Hessian of the loss, estimated from a few thousand of the rows."""
        from scipy.special import softmax

        a, b, D = self.split(unknowns)
        few = slice(None, None, -(-len(weights) // _HESSIAN_ROWS))
        scores, inputs = self._scores[:, few], self._inputs[: len(D), few]
        p = softmax(a * scores + b[:, None] + D.T @ inputs, axis=0)
        shares = weights[few] * weights.sum() / (weights[few].sum() or 1)
        k = self._count
        terms = np.vstack([np.ones(len(shares)), inputs])
        # Each row adds J'(diag(p) - p p')J, where J is the derivative of its logits.
        means = np.vstack(
            [np.sum(p * scores, axis=0), (terms[:, None] * p).reshape(-1, len(shares))]
        )
        hessian = -(means * shares) @ means.T
        hessian[0, 0] += shares @ np.sum(p * scores**2, axis=0)
        hessian[0, 1:] += (terms @ (shares * p * scores).T).ravel()
        hessian[1:, 0] = hessian[0, 1:]
        for j, own in enumerate(shares * p):
            hessian[1 + j :: k, 1 + j :: k] += (terms * own) @ terms.T
        return np.asarray(hessian)

    def solve(self, weights: Host, precision: float, start: Host | None) -> Host:
        """The unknowns that minimise the loss, under a normal prior on D of this `precision`.

        An infinite precision leaves D out. `a` is never negative: a larger guess is no less likely.
        """
        from scipy.optimize import minimize

        free = 0 if precision == np.inf else len(self._inputs) * self._count
        prior = np.r_[np.zeros(1 + self._count), np.full(free, precision / len(weights))]

        def objective(unknowns: Host) -> tuple[float, Host]:
            value, gradient = self.loss(unknowns, weights)
            return value + prior @ unknowns**2 / 2, gradient + prior * unknowns

        if start is None:
            shares = self._targets @ weights
            start = np.r_[0.0, np.log(shares / shares.max())]
        start = np.pad(start, (0, len(prior) - len(start)))
        if len(start) <= _NEWTON_UNKNOWNS:
            enough = _NEGLIGIBLE / len(weights)
            return _newton(
                objective, lambda x: self._hessian(x, weights) + np.diag(prior), start, enough
            )
        bounds = [(0, None)] + [(None, None)] * (len(start) - 1)
        options = {"maxiter": 200, "ftol": 1e-9, "gtol": 1e-6}
        return np.asarray(minimize(objective, start, jac=True, bounds=bounds, options=options).x)


def _validated_precision(problem: _Logistic, weights: Host) -> tuple[float, Host]:
    """The prior precision that does best on a held-out quarter of the rows, and its solution."""
    held = np.random.default_rng(0).random(len(weights)) < 0.25
    solution = None
    tried = []
    for precision in _PRECISIONS:  # each starts from the last one's answer
        solution = problem.solve(~held * weights, precision, solution)
        tried.append((problem.loss(solution, held * weights)[0], precision, solution))
    _, precision, solution = min(tried, key=lambda entry: entry[0])
    return precision, solution


def _newton(
    objective: Callable[[Host], tuple[float, Host]],
    hessian: Callable[[Host], Host],
    x: Host,
    enough: float,
) -> Host:
    """Minimise a convex `objective` to within `enough`, by damped Newton steps from `x`.

    The objective gives its value and its gradient. The first unknown is kept from going below 0.
    """
    value, gradient = objective(x)
    curvature = hessian(x)
    damping = 1e-3
    for _ in range(_NEWTON_STEPS):
        matrix = curvature + damping * np.eye(len(x))
        step = np.linalg.solve(matrix, gradient)
        if step[0] > x[0]:  # the best step that stops at the bound
            step[1:] = np.linalg.solve(matrix[1:, 1:], gradient[1:] - matrix[1:, 0] * x[0])
            step[0] = x[0]
        if step @ gradient < enough and damping < 1e-4:
            break
        found = objective(x - step)
        if found[0] <= value:
            gain = value - found[0]
            x = x - step
            damping = max(damping / 10, 1e-9)
            # Where the fall was as foreseen, the Hessian still serves.
            if abs(2 * gain - step @ gradient) > 0.1 * gain:
                curvature = hessian(x)
            value, gradient = found
        else:
            damping = max(30 * damping, 1e-5)
    return x


def calibration_rows(data: Dataset, among: Host | bool, work: Workspace) -> LabelledRows:
    """Draw a few thousand rows from the mask `among`, with their positions as their inputs.

    Rare classes get as many rows as they can fill, and weights restore each class's share.
    """
    classes = data.target.columns[0]
    count = data.target.attributes[0].width
    weights = np.ones(len(data)) if data.weights is None else data.weights
    most = min(_MOST_ROWS, work.memory // (200 * data.label_width))
    order = np.random.default_rng(0).permutation(np.flatnonzero(among & (weights > 0)))
    shuffled = classes[order]
    each = max(2, most // count)
    edges = np.cumsum(np.bincount(shuffled, minlength=count))[:-1]
    firsts = [part[:each] for part in np.split(np.argsort(shuffled, kind="stable"), edges)]
    rows = np.sort(order[np.concatenate(firsts)])
    totals, drawn = (np.bincount(classes[at], weights[at], count) for at in (slice(None), rows))
    return LabelledRows(
        rows, classes[rows], weights[rows] * totals[classes[rows]] / drawn[classes[rows]], count
    )
