"""Gaussian differential privacy: the noise that a round needs, and what rounds cost together.

A Gaussian mechanism is described by one number, mu: the sensitivity of its statistic over the
standard deviation of its noise. Each mu gives a whole curve of (epsilon, delta) guarantees.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._core import checks
from .._core.errors import InvalidValueError

# Outside this range the two terms of `_log_delta` cancel beyond what float64 resolves.
_EPSILON_RANGE = (1e-4, 1e12)


def check_privacy(epsilon: Any, delta: Any) -> tuple[float, float]:
    """Check a user's `epsilon` and `delta`, and return them as floats."""
    epsilon = checks.number("epsilon", epsilon, *_EPSILON_RANGE)
    delta = checks.number("delta", delta, 0, 1)
    if delta == 1:
        raise InvalidValueError("delta=1 guarantees nothing. Use 0, or a value far below 1 / rows.")
    return epsilon, delta


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu whose Gaussian mechanism is (epsilon, delta)-private."""
    return _boundary(lambda mu: _log_delta(mu, epsilon) <= math.log(delta))[0]


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The smallest epsilon for which a Gaussian mechanism with `mu` is (epsilon, delta)-private."""
    if not mu or _log_delta(mu, 0) <= math.log(delta):
        return 0.0
    return _boundary(lambda epsilon: _log_delta(mu, epsilon) > math.log(delta))[1]


def _log_delta(mu: float, epsilon: float) -> float:
    """The logarithm of the delta that a Gaussian mechanism with `mu` has at `epsilon`.

    That delta is Phi(mu/2 - epsilon/mu) - exp(epsilon) Phi(-mu/2 - epsilon/mu), where Phi is the
    normal distribution function.
    """
    from scipy.special import log_ndtr

    first = float(log_ndtr(mu / 2 - epsilon / mu))
    second = float(log_ndtr(-mu / 2 - epsilon / mu)) + epsilon
    # Where rounding hides the difference, the first term alone is an upper bound.
    return first + math.log(-math.expm1(second - first)) if second < first else first


def _boundary(holds: Callable[[float], bool]) -> tuple[float, float]:
    """Bisect for adjacent positive floats, of which `holds` is true for the first alone."""
    low = high = 1.0
    while holds(high):
        low, high = high, 2 * high
    while not holds(low):
        low, high = low / 2, low
    while low < (middle := (low + high) / 2) < high:
        if holds(middle):
            low = middle
        else:
            high = middle
    return low, high


Cost = tuple[float, float]  # a round's epsilon and delta

# The factor by which rounding may take a total past the budget. Each round's noise has 1e-6 spare.
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class Budget:
    """A site's total (epsilon, delta), and how much of it is gone.

    Rounds with delta above 0 compose as Gaussians, mu^2 = sum of mu_i^2, which costs less than the
    sum of their epsilons. Rounds with delta = 0 add their epsilons to that.

    Attributes
    ----------
    epsilon, delta : float
        The budget for all rounds together.
    spent : float
        The epsilon of all rounds so far, at `delta`.
    left : float
        The largest epsilon that one more round can have, at `delta`.
    rounds : int
        The number of rounds that have been charged.
    """

    epsilon: float
    delta: float
    spent: float
    left: float
    rounds: int

    def __str__(self) -> str:
        rounds = "1 round" if self.rounds == 1 else f"{self.rounds} rounds"
        left = math.floor(self.left * _ROUNDING * 1e4) / 1e4  # rounded down, to be affordable
        return (
            f"Spent epsilon={self.spent:.4g} of {self.epsilon:g}, at delta={self.delta:g}, in"
            f" {rounds}. One more round at that delta can have epsilon={left:g}."
        )


def budget_after(costs: Sequence[Cost], epsilon: float, delta: float) -> Budget:
    """What is spent and left of a budget of (epsilon, delta) after rounds with these `costs`."""
    pure, mu = _compose(costs)
    left = max(0.0, epsilon - pure)
    if mu:
        room = gaussian_mu(left, delta) ** 2 - mu**2 if left else 0.0
        left = gaussian_epsilon(math.sqrt(max(0.0, room)), delta)
    return Budget(epsilon, delta, total_epsilon(costs, delta), left, len(costs))


def total_epsilon(costs: Sequence[Cost], delta: float) -> float:
    """The epsilon, at `delta`, of all the rounds with these `costs` together."""
    pure, mu = _compose(costs)
    if not mu:
        return pure
    return pure + gaussian_epsilon(mu, delta) if delta else math.inf


def check_affordable(costs: Sequence[Cost], cost: Cost, epsilon: float, delta: float) -> None:
    """Refuse a round whose `cost`, after the earlier `costs`, would exceed (epsilon, delta)."""
    if cost[1] and not delta:
        raise InvalidValueError(
            f"The round has delta={cost[1]:g}, but this site's budget has delta=0. Ask for a"
            " manifest with delta=0."
        )
    if (total := total_epsilon([*costs, cost], delta)) > epsilon * _ROUNDING:
        raise InvalidValueError(
            f"The budget does not cover a round with epsilon={cost[0]:g} and delta={cost[1]:g},"
            f" which would bring the total to {total:.4g}. {budget_after(costs, epsilon, delta)}"
        )


def _compose(costs: Sequence[Cost]) -> tuple[float, float]:
    """Compose rounds: the total epsilon of those with delta = 0, and the total mu of the others."""
    pure = math.fsum(epsilon for epsilon, delta in costs if not delta)
    return pure, math.hypot(*(gaussian_mu(epsilon, delta) for epsilon, delta in costs if delta))
