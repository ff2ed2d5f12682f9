"""The settings that say which adversary S is to be hidden from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core import checks
from .._core.advice import setting
from .._core.errors import InvalidValueError
from .._mapping.kernels import LINEAR, Kernel


@dataclass(frozen=True, kw_only=True)
class Nonlinear:
    """Balance Z between the groups of S, so that nonlinear adversaries also learn little of it.

    The protection is measured on held-out rows, and not proven: check it with `audit`.

    Parameters
    ----------
    strength : float, optional
        How far a continuous Z is balanced. More hides more, and useful values run from about 1 to
        300. By default it is 30 and, while S still shows, Z is halved in width, unless
        `n_components` was given.
    discrete : bool
        Let Z take only a few values, which every group fills alike. That hides S far better where
        Y has several classes.

    Examples
    --------
    >>> Nonlinear(strength=30)
    Nonlinear(strength=30.0, discrete=False)
    """

    strength: float | None = None
    discrete: bool = False

    def __post_init__(self) -> None:
        checks.flag("discrete", self.discrete)
        if self.strength is None:
            return
        if self.discrete:
            raise InvalidValueError(
                "strength is for a continuous Z. Leave it out with discrete=True."
            )
        strength = checks.number("strength", self.strength, open_low=True)
        object.__setattr__(self, "strength", strength)


@dataclass(frozen=True, kw_only=True)
class Certified:
    """Hide S from every adversary, and prove it on rows that are held out.

    Z takes a few values, which every group fills in the same proportions. The encoder's
    `certificate` bounds what anyone can learn of S from one row's Z.

    Parameters
    ----------
    levels : int, or a list of shares, optional
        How many values, or bands, Z takes. More keep more of Y, and weaken the certificate. By
        default the number is chosen on the fitting rows. For two classes, bands that you count are
        about equal in size, with an edge where the likelier class changes. For a number they are
        smaller in its tails. For either, a list that adds up to 1 gives each band's share of the
        rows instead, lowest score first. For two classes the score is the probability of the one
        that sorts last, so give Y as booleans, or check `classes`.
    max_advantage : float, optional
        Give the most useful encoder found whose certificate is at most this, or an error that says
        how many rows that would take. By default the groups are made as alike as they can be.
    confidence : float
        The probability, over the draw of the rows, that the certificate holds.
    holdout : float
        The share of the rows, or of `groups`, that is kept for the certificate and shapes nothing.

    Examples
    --------
    >>> Certified(max_advantage=0.1)
    Certified(levels=None, max_advantage=0.1, confidence=0.95, holdout=0.25)
    """

    levels: int | Sequence[float] | None = None
    max_advantage: float | None = None
    confidence: float = 0.95
    holdout: float = 0.25

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            n: checks.share(n, getattr(self, n)) for n in ("confidence", "holdout")
        }
        if np.ndim(self.levels) == 1:  # type: ignore[arg-type]
            checked["levels"] = _band_shares(self.levels)
        elif self.levels is not None:
            checked["levels"] = checks.integer("levels", self.levels, 2)
        if self.max_advantage is not None:
            checked["max_advantage"] = checks.share("max_advantage", self.max_advantage)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def band_count(adversary: Certified) -> int | None:
    """The number of bands that `adversary` asks for, or None if it leaves that to the fit."""
    levels = adversary.levels
    return len(levels) if isinstance(levels, Sequence) else levels


def _band_shares(given: Any) -> tuple[float, ...]:
    """The shares of the rows that were `given` as `levels`, checked."""
    shares = tuple(checks.number("levels", share, -np.inf) for share in given)
    if len(shares) < 2 or min(shares) <= 0 or abs(sum(shares) - 1) > 1e-3:
        raise InvalidValueError(
            "levels must be a number of bands, or their shares of the rows: two or more, each above"
            f" 0, that add up to 1; got levels={list(shares)}, which add up to {sum(shares):g}."
        )
    return shares


Adversary = Nonlinear | Certified | str
LINEAR_ADVERSARY, NONLINEAR, ANY = (setting("adversary", a) for a in ("linear", "nonlinear", "any"))


def as_adversary(adversary: Any) -> Adversary:
    """Check the argument `adversary`, and turn "nonlinear" and "any" into their settings.

    "auto" and "linear" have no settings, and stay strings.
    """
    if isinstance(adversary, Nonlinear | Certified):
        return adversary
    named: dict[str, Adversary] = {"auto": "auto", "linear": "linear"}
    named |= {"nonlinear": Nonlinear(), "any": Certified()}
    return named[
        checks.choice("adversary", adversary, named, "sa.Nonlinear(...), sa.Certified(...)")
    ]


def resolved(adversary: Any, kernel: Kernel, trade_offs: Sequence[float | None]) -> Adversary:
    """The checked `adversary`, with "auto" made "linear" where the paper's encoder is meant.

    A linear kernel means that, and so does any of the `trade_offs`, such as lam, that is not None.
    """
    checked = as_adversary(adversary)
    asks_for_the_paper = kernel == LINEAR or any(value is not None for value in trade_offs)
    return "linear" if checked == "auto" and asks_for_the_paper else checked


def require_linear(adversary: Any, where: str) -> None:
    """Refuse a nonlinear or certified `adversary`, which cannot be used with `where`."""
    if (checked := as_adversary(adversary)) not in ("auto", "linear"):
        name = ANY if isinstance(checked, Certified) else NONLINEAR
        raise InvalidValueError(
            name + f" cannot be used with {where}: it makes one encoder, by several passes over the"
            f" rows themselves. Call sa.fit(X, Y, S, {name}) on rows in memory."
        )
