"""What rounds cost together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ._calibration import gaussian_epsilon, gaussian_mu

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
