"""A regression to solve, the ways in which to attempt it, and the one loop that tries them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

from .._core.errors import LostPrecision, warn
from .._core.precision import MIXED_ERROR, UNASKED_MIXED_ERROR
from .._core.workspace import Workspace
from .._data.dataset import Dataset

_SLOW = 4  # float64 counts as slow if it takes more than this many times as long as float32
_log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Attempt:
    """One way to solve a regression: a `method`, with its large products in `dtype`.

    In `mixed` precision, conjugate gradients work in float64 on blocks of the kernel in float32,
    and the outputs may have a relative error of `max_error`. They give way to the next attempt
    after `steps`, if that is set. If the user counts on this attempt, `warning` is the message to
    show when it fails, with "{}" where the reason goes.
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
        """The float type that was asked for, or else that of the rows."""
        return self.dtype or max(view.precision for view in self.data.views)

    @property
    def avoids_float64(self) -> bool:
        """Whether float32 was asked for, or no type was and the device's float64 is slow."""
        return self.dtype == "float32" or (
            not self.dtype and self.work.ops.float64_slowdown > _SLOW
        )

    def in_float32(self, attempt: Attempt = DIRECT) -> Attempt:
        """A copy of `attempt` in float32, which warns on failure if float32 was asked for."""
        warning = attempt.warning
        if self.dtype == "float32":
            warning = 'dtype="float32" is not accurate enough here ({}), so float64 ran.'
        return replace(attempt, dtype="float32", warning=warning)

    def cg_attempt(self, dtype: str, expected: bool, steps: int = 0) -> Attempt:
        """An attempt by conjugate gradients, which is in mixed precision if `dtype` is float32.

        If the user has `expected` them, their failure warns. If not, it is silent, and they must be
        more accurate.
        """
        warning = ""
        if expected:
            warning = (
                f"Conjugate gradients in {dtype} are not accurate enough here ({{}}), so a direct"
                " solve ran, in float64. A larger ridge avoids that."
            )
        limit = MIXED_ERROR if expected else UNASKED_MIXED_ERROR
        attempt = Attempt(
            "cg", dtype, mixed=dtype == "float32", max_error=limit, steps=steps, warning=warning
        )
        return self.in_float32(attempt) if attempt.mixed else attempt

    def direct_plan(self) -> Plan:
        """The plan of a direct solve in float64, after one in float32 if that is the precision."""
        return (self.in_float32(), DIRECT) if self.precision == "float32" else (DIRECT,)


def run(plan: Plan, job: Callable[[Attempt], T], work: Workspace, quiet: bool = False) -> T:
    """Call `job` with each attempt in turn, and return the first result that is accurate enough.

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
