"""Gaussian differential privacy: the noise that a round needs, and what rounds cost together."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _checks

# Outside this range the two terms of `_log_delta` cancel beyond what float64 resolves.
_EPSILON_RANGE = (1e-4, 1e12)


def check_privacy(epsilon: Any, delta: Any) -> tuple[float, float]:
    epsilon = _checks.number("epsilon", epsilon, *_EPSILON_RANGE)
    delta = _checks.number("delta", delta, 0, 1)
    if delta == 1:
        raise ValueError("delta=1 guarantees nothing. Use 0, or a value far below 1 / rows.")
    return epsilon, delta


def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest mu that is (epsilon, delta)-private."""
    return _boundary(lambda mu: _log_delta(mu, epsilon) <= math.log(delta))[0]


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The smallest epsilon for which mu is (epsilon, delta)-private."""
    if not mu or _log_delta(mu, 0) <= math.log(delta):
        return 0.0
    return _boundary(lambda epsilon: _log_delta(mu, epsilon) > math.log(delta))[1]


def _log_delta(mu: float, epsilon: float) -> float:
    """The logarithm of Phi(mu/2 - epsilon/mu) - exp(epsilon) Phi(-mu/2 - epsilon/mu)."""
    from scipy.special import log_ndtr

    first = float(log_ndtr(mu / 2 - epsilon / mu))
    second = float(log_ndtr(-mu / 2 - epsilon / mu)) + epsilon
    # Where rounding hides the difference, the first term alone is an upper bound.
    return first + math.log(-math.expm1(second - first)) if second < first else first


def _boundary(holds: Callable[[float], bool]) -> tuple[float, float]:
    """Neighbouring positive floats, of which `holds` is true for the lower and not the higher."""
    low = high = 1.0
    while holds(high):
        low, high = high, 2 * high
    while not holds(low):
        low, high = low / 2, low
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low, high


Cost = tuple[float, float]  # a round's epsilon and delta

_ROUNDING = 1 + 1e-9  # by which a total may pass the budget; each round's noise has 1e-6 to spare


@dataclass(frozen=True)
class Budget:
    """A site's total (epsilon, delta), and how much of it is gone.

    Rounds with delta above 0 compose as Gaussians, mu^2 = sum of mu_i^2, which costs less than the
    sum of their epsilons. Rounds with delta = 0 add their epsilons to that.

    Attributes
    ----------
    epsilon, delta : float
    spent : float
        The epsilon of all rounds so far, at `delta`.
    left : float
        The largest epsilon that one more round can have, at `delta`.
    rounds : int
        How many were charged.
    """

    epsilon: float
    delta: float
    spent: float
    left: float
    rounds: int

    def __str__(self) -> str:
        return (
            f"Spent epsilon={self.spent:.4g} of {self.epsilon:g}, at delta={self.delta:g}, in"
            f" {self.rounds} round{'s' * (self.rounds != 1)}. One more round at that delta can have"
            f" epsilon={math.floor(self.left * _ROUNDING * 1e4) / 1e4:g}."
        )


def budget_after(costs: Sequence[Cost], epsilon: float, delta: float) -> Budget:
    pure, mu = _compose(costs)
    left = max(0.0, epsilon - pure)
    if mu:
        room = gaussian_mu(left, delta) ** 2 - mu**2 if left else 0.0
        left = gaussian_epsilon(math.sqrt(max(0.0, room)), delta)
    return Budget(epsilon, delta, total_epsilon(costs, delta), left, len(costs))


def total_epsilon(costs: Sequence[Cost], delta: float) -> float:
    pure, mu = _compose(costs)
    if not mu:
        return pure
    return pure + gaussian_epsilon(mu, delta) if delta else math.inf


def check_affordable(costs: Sequence[Cost], cost: Cost, epsilon: float, delta: float) -> None:
    if cost[1] and not delta:
        raise ValueError(
            f"The round has delta={cost[1]:g}, but this site's budget has delta=0. Ask for a"
            " manifest with delta=0."
        )
    if (total := total_epsilon([*costs, cost], delta)) > epsilon * _ROUNDING:
        raise ValueError(
            f"The budget does not cover a round with epsilon={cost[0]:g} and delta={cost[1]:g},"
            f" which would bring the total to {total:.4g}. {budget_after(costs, epsilon, delta)}"
        )


def _compose(costs: Sequence[Cost]) -> tuple[float, float]:
    """The epsilon of the rounds with delta = 0, and the mu of the others."""
    pure = math.fsum(epsilon for epsilon, delta in costs if not delta)
    return pure, math.hypot(*(gaussian_mu(epsilon, delta) for epsilon, delta in costs if delta))
