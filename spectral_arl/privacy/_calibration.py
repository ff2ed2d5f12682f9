"""Between (epsilon, delta) and mu, the sensitivity of a Gaussian release over its noise."""

import math
from collections.abc import Callable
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
