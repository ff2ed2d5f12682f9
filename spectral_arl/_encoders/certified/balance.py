"""Soft assignments of rows to a few points, such that every group fills the points alike.

A row's weights over the points are the soft minimum of its costs c_j(x) + m_j . g(x), where g(x)
has its expected, centred group indicators. The multipliers m are those of the constraint that no
point's weight is correlated with S, and maximise a smooth concave dual. This follows Chzhen, Hebiri
and Taturyan (arXiv 2407.15453), whose rows are assigned to the points at random.

Rows are columns here: costs have the shape (points, rows), and g the shape (labels, rows).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from ..._core.workspace import row_blocks
from ..._mapping.maps import Map
from .maps import Levels

MOST_UNKNOWNS = 1600  # for a full Newton step. Beyond it, each point takes its own.
_FEW_ROWS = 5000  # the subsample that serves for the first temperatures, and for every Hessian
_STEPS = 25  # at most, in each optimisation
_PRECISION = 0.2  # of the balance, in standard errors of its sampling noise
# In whitened labels, this penalises a group's multipliers by 20 / (its rows), over all the points.
_PENALTY = 20.0


@dataclass(frozen=True)
class ExpectedLabels:
    """Each row's expected target y(x) and expected groups g(x), both out of fold.

    `t` holds the true group indicators, which g(x) estimates. All three arrays have a column for
    each row of the data.

    y(x) is scaled so that Y has total variance 1, and `t` is whitened. `classes` lists, for each
    attribute of classes in Y, its entries of y(x) and their means.
    """

    y: Host
    g: Host
    t: Host
    classes: Sequence[tuple[slice, Host]]

    def __len__(self) -> int:
        return int(self.y.shape[1])


@dataclass(frozen=True)
class Banding:
    """An assignment of rows to bands, by way of cells.

    `costs` maps [y(x) g(x)] to a cost for each cell, and a row belongs to its cheapest cell.
    `of_cells` is the band of each cell, and `of_rows` that of each row that was balanced.
    """

    costs: Map
    of_cells: Host
    of_rows: Host

    @property
    def count(self) -> int:
        """The number of bands."""
        return int(self.of_cells.max()) + 1

    def to(self, values: Host) -> Map:
        """The map that takes a row's [y(x) g(x)] to `values`[band of that row]."""
        return self.costs.then(Levels(values[self.of_cells]))


@dataclass(frozen=True)
class Dual:
    """The dual problem for the multipliers m, given the rows' `costs` and expected groups `g`.

    Both are float32, whose rounding is far below the sampling noise of the balance.
    """

    costs: Host
    g: Host
    penalty: float

    @classmethod
    def of(cls, costs: Host, rows: ExpectedLabels, slack: float = 0.0) -> "Dual":
        """The dual problem for `rows` with these `costs`.

        A positive `slack` relaxes the balance: the points' covariances with S may then add up to
        about `slack` times m.
        """
        penalty = _PENALTY / costs.size + slack / len(costs)
        return cls((costs - costs.min(axis=0)).astype("float32"), rows.g.astype("float32"), penalty)

    def thinned(self) -> "Dual":
        """The dual problem on a subsample of the rows.

        g(x) is centred again on those rows, or the dual would have no maximum.
        """
        few = _subsample(len(self.costs), self.costs.shape[1], len(self.g))
        costs, g = (np.ascontiguousarray(a[:, few]) for a in (self.costs, self.g))
        return Dual(
            costs, g - g.mean(axis=1, keepdims=True), max(self.penalty, _PENALTY / costs.size)
        )

    def at(self, m: Host, temperature: float) -> tuple[float, Host]:
        """The value of the dual at `m`, and each row's weights over the points.

        The value is mean(soft minimum of the costs) - penalty |m|^2 / 2.
        """
        w = m.astype("float32") @ self.g
        w += self.costs
        least = w.min(axis=0)
        w -= least
        w *= np.float32(-1 / temperature)
        total = np.exp(np.maximum(w, -30, out=w), out=w).sum(axis=0)
        w /= total
        value = np.mean(least, dtype=float) - temperature * np.mean(np.log(total), dtype=float)
        return float(value - self.penalty * np.sum(m**2) / 2), w

    def annealed(self, temperatures: Host) -> Host:
        """The multipliers that maximise the dual at the last of the `temperatures`.

        Each temperature is solved on a subsample, starting from the answer at the one before. The
        last is then solved again on all rows.
        """
        m = np.zeros((len(self.costs), len(self.g)))
        thinned = self.thinned()
        for temperature in temperatures:
            m = thinned.maximum(m, temperature)
        return self.maximum(m, temperature)

    def maximum(self, m: Host, temperature: float) -> Host:
        """The multipliers that maximise the dual, by damped Newton steps that start at `m`."""
        n = self.costs.shape[1]
        value, w = self.at(m, temperature)
        damping = 1e-4 / temperature
        hessian = None
        for _ in range(_STEPS):
            gradient = w @ self.g.T / n - self.penalty * m
            if np.sum(gradient**2) <= _PRECISION**2 * len(self.g) / n * np.mean(w.max(axis=0)):
                break
            if hessian is None:
                hessian = _sensitivity(w, self.g, self.g, temperature)
            tried = m + _solve(hessian, self.penalty + damping, gradient)
            tried_value, tried_w = self.at(tried, temperature)
            if tried_value > value:
                m, value, w = tried, tried_value, tried_w
                damping /= 8
                hessian = None
            else:
                damping *= 8
        return m

    def corrected(self, m: Host, t: Host, temperature: float, hard: bool) -> Host:
        """Move `m` until the points covary with the true labels `t` no more than by chance.

        That mends what g(x) gets wrong, by Levenberg and Marquardt's method. If rows go to one
        point each, the weights are `hard`, and only their derivatives are the soft ones.
        """

        def imbalance(m: Host) -> tuple[Host, Host, float]:
            """The points' covariances with t, the soft weights, and the former's squared noise."""
            soft = self.at(m, temperature)[1]
            w = _one_hot(soft.argmax(axis=0), len(m)) if hard else soft
            chance = np.sum(w**2, axis=0) @ np.sum(t**2, axis=0) / t.shape[1] ** 2
            return w @ t.T / t.shape[1], soft, float(chance)

        residual, w, chance = imbalance(m)
        damping = 1e-3
        J = None
        for _ in range(_STEPS):
            if np.sum(residual**2) <= chance or damping > 100:
                break
            if J is None:
                J = _sensitivity(w, t, self.g, temperature)
            normal, right = J.mT @ J, J.mT @ residual.reshape(*J.shape[:2], 1)
            scale = np.mean(np.diagonal(normal, 0, 1, 2)) + self.penalty**2
            tried = m + _solve(normal, damping * scale, right).reshape(m.shape)
            tried_residual, tried_w, tried_chance = imbalance(tried)
            if np.sum(tried_residual**2) < np.sum(residual**2):
                m, residual, w, chance = tried, tried_residual, tried_w, tried_chance
                damping /= 5
                J = None
            else:
                damping *= 8
        return m


def _one_hot(cells: Host, count: int) -> Host:
    """The indicators of the rows' `cells`, of shape (count, rows)."""
    return np.asarray(cells == np.arange(count)[:, None], dtype="float32")


def _subsample(points: int, rows: int, labels: int) -> slice:
    """Evenly spaced rows, enough of them to estimate `points` x `labels` multipliers."""
    return slice(None, None, -(-rows // max(_FEW_ROWS, 10 * points * labels)))


def _sensitivity(w: Host, labels: Host, g: Host, temperature: float) -> Host:
    """Minus the derivative in m of the points' covariances with `labels`, as a stack of blocks.

    With `labels` = g, that is minus the Hessian of the dual.
    """
    count, q = len(w), len(g)
    every = np.arange(w.shape[1])
    scale = 1 / (len(every) * temperature)
    # A row that has settled on one point adds next to nothing.
    undecided = every[w.max(axis=0) < 0.999]
    rows = undecided[_subsample(count, max(1, len(undecided)), q)]
    scale *= len(undecided) / max(1, len(rows))
    if count * q > MOST_UNKNOWNS:  # twice the diagonal blocks bound the whole
        blocks = []
        for own in w:
            at = rows[own[rows] > 1e-4]
            blocks.append((labels[:, at] * (2 * own[at] * (1 - own[at]))) @ g[:, at].T)
        return np.asarray(scale * np.array(blocks))
    # Rows that are near one point are near few others, so only those take part in their product.
    rows = rows[np.argsort(w[:, rows].argmax(axis=0))]
    matrix = np.zeros((count, q, count, q))
    for span in row_blocks(len(rows), 256):
        at = rows[span]
        near = np.flatnonzero(w[:, at].max(axis=1) > 1e-4)
        own = w[np.ix_(near, at)][:, None]
        left, right = own * labels[:, at], own * g[:, at]
        block = -np.tensordot(left, right, (2, 2))
        block[np.arange(len(near)), :, np.arange(len(near))] += left @ g[:, at].T
        matrix[np.ix_(near, np.arange(q), near, np.arange(q))] += block
    return scale * matrix.reshape(1, count * q, count * q)


def _solve(blocks: Host, diagonal: float, right: Host) -> Host:
    """Solve (B + `diagonal` I) x = `right`, where B is block diagonal with these `blocks`."""
    matrices = blocks + diagonal * np.eye(blocks.shape[1])
    return np.linalg.solve(matrices, right.reshape(*blocks.shape[:2], 1)).reshape(right.shape)
