"""A regression to solve, the ways in which to attempt it, and the one loop that tries them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from .._data.dataset import Dataset
from .._errors import LostPrecision, warn
from .._precision import MIXED_ERROR, UNASKED_MIXED_ERROR
from .._workspace import Workspace

_SLOW = 4  # times the time of float32
_log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Attempt:
    """One way to solve: a `method`, with its large products in `dtype`.

    In `mixed` precision, conjugate gradients work in float64 on blocks of the kernel in float32,
    and Z may be wrong by `max_error`. They give way to the next attempt after `steps`, if that is
    set. If the user counts on this attempt, `warning` says, around the reason, that it failed.
    """

    method: str = "direct"
    dtype: str = "float64"
    mixed: bool = False
    max_error: float = MIXED_ERROR
    steps: int = 0
    warning: str = ""

    def __str__(self) -> str:
        precision = "mixed precision" if self.mixed else self.dtype
        return f'"{self.method}" in {precision}'


Plan = tuple[Attempt, ...]
"""Attempts, from the fastest to the most accurate. The last is in float64."""

DIRECT = Attempt()
"""A solver's surest method, in float64."""


@dataclass(frozen=True)
class Task:
    """A ridge regression on `data`. A `ridge` of None is still to be chosen.

    With `validate` its folds are kept apart. `dtype` is the precision that was asked for, if any.
    With `every_fold`, a fit without each fold will be wanted, however costly.
    """

    data: Dataset
    work: Workspace
    ridge: float | None = 0.0
    validate: bool = False
    dtype: str | None = "float64"
    every_fold: bool = False

    @property
    def precision(self) -> str:
        """The type that was asked for, or else that of the rows."""
        return self.dtype or max(view.precision for view in self.data.views)

    @property
    def avoids_float64(self) -> bool:
        """Whether float32 was asked for, or nothing was and the card's float64 is slow."""
        return self.dtype == "float32" or (
            not self.dtype and self.work.ops.float64_slowdown > _SLOW
        )

    def in_float32(self, attempt: Attempt = DIRECT) -> Attempt:
        asked = 'dtype="float32" is not accurate enough here ({}), so float64 ran.'
        warning = asked if self.dtype == "float32" else attempt.warning
        return replace(attempt, dtype="float32", warning=warning)

    def iterating(self, dtype: str, expected: bool, steps: int = 0) -> Attempt:
        """Conjugate gradients. Unless the user has `expected` them, they must be more accurate."""
        warning = (
            f"Conjugate gradients in {dtype} are not accurate enough here ({{}}), so a direct solve"
            " ran, in float64. A larger ridge avoids that."
        )
        limit = MIXED_ERROR if expected else UNASKED_MIXED_ERROR
        attempt = Attempt("cg", dtype, dtype == "float32", limit, steps, warning * expected)
        return self.in_float32(attempt) if attempt.mixed else attempt

    def direct_plan(self) -> Plan:
        return (self.in_float32(), DIRECT) if self.precision == "float32" else (DIRECT,)


def run(plan: Plan, job: Callable[[Attempt], T], work: Workspace, quiet: bool = False) -> T:
    """The result of `job` in the first attempt that is accurate enough.

    Every attempt that gives way is logged at the level INFO, whether or not it also warns.
    """
    with work.ops.job():
        for attempt, following in pairwise(plan):
            try:
                return job(attempt)
            except LostPrecision as reason:
                # A record that held the exception would keep the attempt's arrays alive.
                _log.info("The method %s gave way to %s: %s.", attempt, following, str(reason))
                if attempt.warning and following.dtype == "float64" and not quiet:
                    warn(attempt.warning.format(reason))
        return job(plan[-1])
