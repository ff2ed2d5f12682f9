"""Guards on values: checks of settings, and read-only arrays in fitted objects.

Each check returns a plain Python value, which cannot widen a float32 array.
"""

import math
from collections.abc import Collection
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np


def number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, open_low: bool = False
) -> float:
    """`value` as a finite float from `low` (excluded if `open_low`) to `high`."""
    value = _scalar(value)
    rule = f"above {low:g}" if open_low else f"at least {low:g}"
    rule += f" and at most {high:g}" if high < math.inf else ""
    message = f"{name} must be a finite number, {rule}; got {name}={value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    result = float(value)
    if not (math.isfinite(result) and low <= result <= high) or (open_low and result == low):
        raise ValueError(message)
    return result


def share(name: str, value: Any) -> float:
    """`value` as a float strictly between 0 and 1."""
    result = number(name, value, -math.inf)
    if not 0 < result < 1:
        raise ValueError(f"{name} must be above 0 and below 1; got {name}={value!r}.")
    return result


def integer(name: str, value: Any, low: int = 1) -> int:
    """`value` as an int of at least `low`."""
    value = _scalar(value)
    message = f"{name} must be a whole number, at least {low}; got {name}={value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if int(value) < low:
        raise ValueError(message)
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {name}={value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str], otherwise: str = "") -> str:
    """`value` as one of `options`. `otherwise` describes what else the argument accepts."""
    if isinstance(value, str) and value in options:
        return value
    allowed = ", ".join(map(repr, options)) + (f", or {otherwise}" if otherwise else "")
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {allowed}; got {name}={value!r}.")


def _scalar(value: Any) -> Any:
    """A zero-dimensional array of any library as a Python scalar; anything else unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


class Immutable:
    """Base of a frozen dataclass that owns its arrays: they are copied, and read-only."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if isinstance(value, np.ndarray):
                owned = np.array(value, order="C")
                owned.setflags(write=False)
                object.__setattr__(self, name, owned)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields alone, not caches, and freeze the arrays again on loading."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.init}  # type: ignore[arg-type]
        return _rebuild, (type(self), values)


def _rebuild(kind: type, values: dict[str, Any]) -> Any:
    return kind(**values)
