"""Cut the rows into levels that predict Y, and that every group fills in the same proportions.

A row goes to the level j that minimises |y(x) - c_j|^2 + m_j . g(x), where y(x) is its expected
target and g(x) its expected, centred group indicators. The centres c are the levels' means, and
the multipliers m are those of the constraint that no level is correlated with S. With a soft
minimum, m maximises a smooth concave dual. This follows Chzhen, Hebiri and Taturyan (arXiv
2407.15453), whose levels are fixed in advance and assigned at random.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

_ANNEALING_ROWS = 5000  # on which the centres are found. The balance is then taken on all.
_TEMPERATURES = np.geomspace(1, 0.1, 14)  # times the variance of y(x) that the levels leave
_MOST_UNKNOWNS = 300  # for a full Newton step. Beyond it, each level takes its own.
_SOFT_STEPS, _HARD_STEPS = 20, 40
_PRECISION = 0.05  # of the balance, in standard errors of its sampling noise


@dataclass(frozen=True)
class Predictions:
    """Out-of-fold y(x) and g(x), and the true labels `t` that g(x) estimates. Rows are columns.

    y(x) is scaled so that Y has total variance 1, and `t` is whitened. `classes` lists, for each
    attribute of classes in Y, its entries of y(x) and their means.
    """

    y: Host
    g: Host
    t: Host
    classes: Sequence[tuple[slice, Host]]

    def thinned(self, most: int) -> "Predictions":
        """At most so many rows, with g(x) centred again, without which the dual has no maximum."""
        step = -(-self.y.shape[1] // most)
        y, g, t = (np.ascontiguousarray(a[:, ::step]) for a in (self.y, self.g, self.t))
        return replace(self, y=y, g=g - g.mean(axis=1, keepdims=True), t=t)


@dataclass(frozen=True)
class Rule:
    """A row's cost in each level is `slopes` y(x) + `multipliers` g(x) + `offsets`."""

    slopes: Host
    offsets: Host
    multipliers: Host

    @classmethod
    def around(cls, centres: Host, multipliers: Host, rows: Predictions) -> "Rule":
        """Cost: the squared distance from a centre, plus the error rate of its likeliest class.

        The second term puts a boundary between levels where the best decision changes.
        """
        slopes, offsets = -2 * centres, np.sum(centres**2, axis=1)
        for part, mean in rows.classes:
            likeliest = np.argmax(centres[:, part] + mean, axis=1)
            slopes[np.arange(len(centres)), part.start + likeliest] -= 1
            offsets -= mean[likeliest]
        return cls(slopes, offsets, multipliers)

    def costs(self, rows: Predictions) -> Host:
        return np.asarray(self.slopes @ rows.y + self.multipliers @ rows.g + self.offsets[:, None])

    def levels(self, rows: Predictions) -> Host:
        return np.asarray(self.costs(rows).argmin(axis=0))


def balanced_levels(rows: Predictions, count: int, slack: float, seed: int) -> Rule:
    """A rule with at most `count` levels, whose covariances with S are about `slack` times m."""
    few = rows.thinned(max(_ANNEALING_ROWS, 100 * count))
    centres, spread = _k_means(few.y, count, np.random.default_rng(seed))
    rule = Rule.around(centres, np.zeros((len(centres), len(rows.g))), few)
    for temperature in spread * _TEMPERATURES:
        rule, shares = _maximise_dual(rule, few, temperature, slack)
        mass = shares.sum(axis=1)
        used = mass > min(1e-3 * mass.sum(), mass.max() / 2)
        centres = (shares @ few.y.T)[used] / mass[used, None]
        rule = Rule.around(centres, rule.multipliers[used], few)
    rule, _ = _maximise_dual(rule, rows, temperature, slack)
    return _balance_hard_levels(rule, rows, temperature, slack)


def _k_means(y: Host, count: int, rng: np.random.Generator) -> tuple[Host, float]:
    """Centres from a greedy k-means++ start, and the mean squared distance from them."""
    lengths = np.sum(y**2, axis=0)

    def distances(points: Host) -> Host:
        return np.asarray(
            np.maximum(lengths - 2 * points @ y + np.sum(points**2, axis=1)[:, None], 0)
        )

    centres = y[:, rng.integers(y.shape[1], size=1)].T
    nearest = distances(centres)[0]
    while len(centres) < count and nearest.sum() > 1e-12 * lengths.sum():
        tried = y[:, rng.choice(len(nearest), 8, p=nearest / nearest.sum())].T
        after = np.minimum(distances(tried), nearest)
        best = after.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), after[best]
    for _ in range(20):
        members = _indicators(distances(centres).argmin(axis=0), len(centres))
        members = members[members.any(axis=1)]
        centres = members @ y.T / members.sum(axis=1, keepdims=True)
    return centres, float(
        max(distances(centres).min(axis=0).mean(), lengths.mean() / (4 * count) ** 2)
    )


def _indicators(levels: Host, count: int) -> Host:
    return np.asarray(levels == np.arange(count)[:, None], dtype=float)


def _shares(costs: Host, temperature: float) -> tuple[Host, Host]:
    """Each row's share in each level, and the soft minimum of its costs."""
    least = costs.min(axis=0)
    odds = np.exp(np.maximum((least - costs) / temperature, -50))
    total = odds.sum(axis=0)
    return odds / total, least - temperature * np.log(total)


def _sensitivity(shares: Host, labels: Host, g: Host, temperature: float) -> Host:
    """Minus the derivative in m of the levels' covariances with `labels`, as a stack of blocks.

    With `labels` = g, that is minus the Hessian of the dual.
    """
    (count, n), q = shares.shape, len(g)
    undecided = shares.max(axis=0) < 0.999  # the others add next to nothing
    shares, labels, g = (a[:, undecided] for a in (shares, labels, g))
    if count * q > _MOST_UNKNOWNS:  # twice the diagonal blocks bound the whole
        blocks = [(labels * (2 * share * (1 - share))) @ g.T for share in shares]
        return np.asarray(np.array(blocks) / (n * temperature))
    left, right = ((shares[:, None] * a).reshape(count * q, g.shape[1]) for a in (labels, g))
    matrix = -left @ right.T
    for j in range(count):
        own = slice(j * q, (j + 1) * q)
        matrix[own, own] += left[own] @ g.T
    return np.asarray(matrix[None] / (n * temperature))


def _solve(blocks: Host, diagonal: float, right: Host) -> Host:
    matrices = blocks + diagonal * np.eye(blocks.shape[1])
    return np.linalg.solve(matrices, right.reshape(*blocks.shape[:2], 1)).reshape(right.shape)


def _maximise_dual(
    rule: Rule, rows: Predictions, temperature: float, slack: float
) -> tuple[Rule, Host]:
    """A damped Newton's method for m on mean(soft minimum of the costs) - slack |m|^2 / 2.

    Also returns each row's share in each level.
    """

    def evaluate(rule: Rule) -> tuple[float, Host]:
        shares, least = _shares(rule.costs(rows), temperature)
        return float(least.mean() - slack * np.sum(rule.multipliers**2) / 2), shares

    (value, shares), damping, hessian = evaluate(rule), 1e-3 / temperature, None
    for _ in range(_SOFT_STEPS * bool(len(rows.g))):
        gradient = shares @ rows.g.T / shares.shape[1] - slack * rule.multipliers
        if np.abs(gradient).max() < _PRECISION / shares.shape[1] ** 0.5:
            break
        if hessian is None:
            hessian = _sensitivity(shares, rows.g, rows.g, temperature)
        step = _solve(hessian, slack + damping, gradient)
        tried = replace(rule, multipliers=rule.multipliers + step)
        if (found := evaluate(tried))[0] > value:
            rule, (value, shares), damping, hessian = tried, found, damping / 8, None
        else:
            damping *= 8
    return rule, shares


def _balance_hard_levels(rule: Rule, rows: Predictions, temperature: float, slack: float) -> Rule:
    """Levenberg and Marquardt's method, on the covariances of the hard levels with the true S.

    That corrects for whatever g(x) gets wrong. The derivatives are those of the soft levels.
    """

    def imbalance(rule: Rule) -> Host:
        members = _indicators(rule.levels(rows), len(rule.offsets))
        return np.asarray(members @ rows.t.T / members.shape[1] - slack * rule.multipliers)

    left, damping, J = imbalance(rule), 1e-3, None
    for _ in range(_HARD_STEPS * bool(len(rows.g))):
        if np.abs(left).max() < _PRECISION / rows.t.shape[1] ** 0.5 or damping > 100:
            break
        if J is None:
            J = _sensitivity(_shares(rule.costs(rows), temperature)[0], rows.t, rows.g, temperature)
            J = J + slack * np.eye(J.shape[1])
        normal, right = J.mT @ J, J.mT @ left.reshape(*J.shape[:2], 1)
        step = _solve(normal, damping * np.mean(np.diagonal(normal, 0, 1, 2)), right)
        tried = replace(rule, multipliers=rule.multipliers + step.reshape(left.shape))
        if np.sum((found := imbalance(tried)) ** 2) < np.sum(left**2):
            rule, left, damping, J = tried, found, damping / 5, None
        else:
            damping *= 8
    return rule
