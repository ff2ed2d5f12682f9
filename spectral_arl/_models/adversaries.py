"""The adversaries, as users choose them."""

from dataclasses import dataclass
from typing import Any

from .. import _checks


@dataclass(frozen=True, kw_only=True)
class Nonlinear:
    """Refine the encoder until nonlinear adversaries also learn little of S.

    The result is a local optimum. Its protection is measured, not proven: check it with `audit`.

    Parameters
    ----------
    strength : float, optional
        The share of Y's variance worth giving up for each share of S's that is hidden. Useful
        values run from about 1 to 300. By default, the least that hides as well as any does on
        validation rows. If none hides S, Z is then halved in width until one does, unless
        `n_components` was given.

    Examples
    --------
    >>> Nonlinear(strength=30)
    Nonlinear(strength=30.0)
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        if self.strength is not None:
            strength = _checks.number("strength", self.strength, open_low=True)
            object.__setattr__(self, "strength", strength)


def as_adversary(adversary: Any) -> Nonlinear | None:
    """None stands for "linear"."""
    if isinstance(adversary, Nonlinear):
        return adversary
    name = _checks.choice("adversary", adversary, ("linear", "nonlinear"), "sa.Nonlinear(...)")
    return Nonlinear() if name == "nonlinear" else None


def refuse_nonlinear(adversary: Any, where: str) -> None:
    if as_adversary(adversary):
        raise ValueError(
            f'adversary="nonlinear" cannot be used with {where}: it refines one encoder by many'
            ' passes over the rows themselves. Call sa.fit(X, Y, S, adversary="nonlinear") on'
            " rows in memory."
        )
