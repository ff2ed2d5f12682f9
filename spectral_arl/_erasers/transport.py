"""Move each group of S to the mean and covariance of all, with no need to know a row's group.

1. Predict each row's group probabilities p, by least squares and a calibration out of fold.
2. Take each group's mean and covariance, with p as the weights of the rows.
3. Keep as much of each covariance's difference from the pooled one as held-out rows confirm.
4. Find the linear optimal transport of each group to the pooled Gaussian, and mix those by p.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._base.adversaries import NONLINEAR
from .._base.logistic import calibration_rows, fit_logits
from .._core.errors import InvalidValueError
from .._core.precision import inverse_spread
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.labels import NO_LABELS, Labels
from .._data.split import FOLDS
from .._mapping.maps import Affine, CentredColumns, Map, Softmax
from .._mapping.projection import host_outputs
from .._moments.blocks import Features
from .._moments.covariances import Covariances, Folds, covariances
from .._solvers.base import Solution, check_eigh
from .._solvers.plan import Task
from .._solvers.primal import LinearSolver, PrimalRegression
from .maps import Transport
from .pairs import crossed

_MOST_GROUPS = 100
_MATRICES = 20  # of d x d numbers, at the peak, beside four for each group
_LEAST_RIDGE = 0.01  # of the classifier, on columns of variance 1
_FLOOR = 0.1  # added to the variance of 1 of each column, so that no direction is stretched far
_MIN_GROUP_ROWS = 10  # held out, below which only its mean is moved
_NEGLIGIBLE = 0.01  # of a group's mean probability: rows below that are not read for it


def groups_of(S: Labels, present: Host) -> Labels:
    """Attributes of classes, crossed into one on the rows that are `present`."""
    groups = crossed(S, present, "S")
    if groups.widths[0] > _MOST_GROUPS:
        raise InvalidValueError(
            NONLINEAR + f" takes up to {_MOST_GROUPS} groups, as it moves each by a matrix"
            f" of its own, but S makes {groups.widths[0]:,}. Merge classes, or give fewer"
            " attributes."
        )
    return groups


def check_size(rows: int, columns: int, groups: int, work: Workspace) -> None:
    """Refuse a transport whose matrices would not fit in memory."""
    fix = "Use fewer columns or groups, or allow more memory."
    job = f"A nonlinear eraser of {columns:,} columns and {groups} groups"
    matrices = (_MATRICES + 4 * groups) * columns**2
    probabilities = 2 * rows * groups
    work.check_memory(8 * (matrices + probabilities), job, fix)
    check_eigh(work.ops, columns, "Use fewer columns.")


def fit_transport(data: Dataset, groups: Labels, work: Workspace) -> tuple[Transport, Host]:
    """Fit the transport of the `groups`. Also returns the variance of each column of X."""
    data = replace(data, target=groups, sensitive=NO_LABELS)
    regression = LinearSolver.of(data.rows.width, True).regression(
        Task(data, work, None, validate=True)
    )
    whole = regression.features.of_columns(regression.labels)
    variance = whole.variance if regression.features.to_columns else regression.equations.variance
    mean, scale, spread = whole.x_mean, inverse_spread(variance), np.sqrt(variance)
    logits = _classifier(regression, data, work)
    del regression, whole

    probabilities = logits.then(Softmax((logits.width,)))
    p = host_outputs(probabilities, data.rows, present := data.present(), work)
    parts = [_group_moments(data, present, column, work) for column in p.T]
    pooled = _Pooled.of(parts, scale, work.ops.for_matrices)
    moves, offsets = [], []
    for part in parts:
        own = part.total()
        A = pooled.transport(part)
        moves.append((A - np.eye(len(A))) * spread)
        offsets.append((mean - own.x_mean) * scale @ A * spread)

    shift, affine = (step.arrays() for step in logits.steps)
    bias = affine["offset"] + (mean - shift["shift"]) @ affine["weights"]
    weights = spread[:, None] * affine["weights"]
    return Transport(mean, scale, weights, bias, np.array(moves), np.array(offsets)), variance


def _classifier(regression: PrimalRegression, data: Dataset, work: Workspace) -> Map:
    """Step 1: the linear map from a row to the logits of its group."""
    ridge = _LEAST_RIDGE + data.rows.width / regression.labels.count

    def predictions(solution: Solution) -> Map:
        """The map to a solution's predictions, less its own shares of the groups.

        Those shares would count against the rows that it left out.
        """
        return solution.predictor().then(Affine(np.eye(data.label_width), -solution.labels.t_mean))

    rows, numbers = calibration_rows(data, True, work), regression.fold_numbers()
    inputs = np.zeros((len(rows.inputs), rows.count))
    for fold in np.unique(numbers[rows.inputs]).tolist():
        held = numbers[rows.inputs] == fold
        fit = regression.solve_without(fold, ridge)[0]
        inputs[held] = host_outputs(predictions(fit), data.rows, rows.inputs[held], work)
    calibration: Affine = fit_logits(replace(rows, inputs=inputs), np.eye(rows.count))
    return predictions(regression.solve(ridge)).then(calibration)


def _group_moments(data: Dataset, present: Host, p: Host, work: Workspace) -> Folds:
    """Step 2: the moments of X under the weights `p`, in two folds of 80% and 20% of the rows."""
    weights = np.zeros(len(data))
    weights[present] = np.where(p >= _NEGLIGIBLE * p.mean(), p, 0)
    if data.weights is not None:
        weights *= data.weights
    folds = np.where(weights > 0, data.fold_numbers(FOLDS) == 0, -1)
    columns = Features(CentredColumns(np.zeros(data.rows.width)))
    return covariances(replace(data, weights=weights, folds=folds), work, columns, folds=2)


@dataclass(frozen=True)
class _Pooled:
    """The covariance C within groups, of the columns times `scale`, with its two `roots`.

    Those are C^1/2 and C^-1/2. `folds` has the whitener on the first fold, and C on the second.
    """

    ops: Adapter
    scale: Array
    roots: tuple[Array, Array]
    folds: tuple[Array, Array] | None

    @classmethod
    def of(cls, groups: list[Folds], scale: Host, ops: Adapter) -> "_Pooled":
        placed = ops.from_host(scale)
        whole = _within([group.total() for group in groups], placed)
        root, inverse = _powers(ops, whole, 0.5, -0.5)
        folds = None
        if complete := [group.present for group in groups if len(group.present) == 2]:
            first, second = (_within(list(fold), placed) for fold in zip(*complete, strict=True))
            folds = _powers(ops, first, -0.5)[0], second
        return cls(ops, placed, (root, inverse), folds)

    def transport(self, group: Folds) -> Host:
        """Step 4: A = R (R C_g R)^-1/2 R with R = C^1/2, the least move that turns C_g into C."""
        ops = self.ops
        R, white = self.roots
        held = group.parts[1]
        if not (self.folds and group.parts[0] and held and held.weight >= _MIN_GROUP_ROWS):
            return np.eye(R.shape[0])
        values, vectors = ops.eigh(white @ _within([group.total()], self.scale) @ white)
        ratios = _confirmed_ratios(ops.to_host(values), self._held_out_ratios(group))
        factor = R @ (R @ vectors) * ops.from_host(np.sqrt(ratios))
        return ops.to_host(R @ _powers(ops, factor @ factor.T, -0.5)[0] @ R)

    def _held_out_ratios(self, group: Folds) -> Host:
        """The group's variance over the pooled one, along directions found on the other rows."""
        assert self.folds
        ops = self.ops
        white, pooled = self.folds
        first, second = (_within([part], self.scale) for part in group.present)
        V = white @ ops.eigh(white @ first @ white)[1]
        own, whole = (ops.to_host(ops.xp.sum(V * (C @ V), axis=0)) for C in (second, pooled))
        return np.asarray(own / whole)


def _confirmed_ratios(ratios: Host, held_out: Host) -> Host:
    """Step 3: ascending variance `ratios`, with their logarithms shrunk where they are chance.

    Undoing a difference that is only sampling error would give new rows a real one, and so show
    their group. Where a share r of a logarithm recurs on held-out rows, 1 - (1 - r)^2 of it is
    kept. That is more than r, as the directions that were tried come from fewer rows.
    """
    from scipy.optimize import isotonic_regression

    found, confirmed = np.log(ratios), np.log(isotonic_regression(held_out).x)
    share = np.clip(confirmed * found / np.maximum(found**2, 1e-12), 0, 1)
    return np.asarray(np.exp(found * (1 - (1 - share) ** 2)))


def _within(groups: list[Covariances], scale: Array) -> Array:
    """The mean covariance within `groups` of the columns times `scale`, above the floor."""
    total = sum(group.weight for group in groups)
    mean = reduce(add, (group.xx * (group.weight / total) for group in groups))
    return groups[0].ops.add_diagonal(scale[:, None] * mean * scale, _FLOOR)


def _powers(ops: Adapter, matrix: Array, *exponents: float) -> list[Array]:
    """A positive definite `matrix`, raised to each of the `exponents`."""
    values, vectors = ops.eigh(matrix)
    values = ops.to_host(values)
    values = np.maximum(values, 1e-15 * values[-1])
    return [vectors * ops.from_host(values**exponent) @ vectors.T for exponent in exponents]
