"""Checks of the user's settings, and a base class that makes a fitted object's arrays read-only.

Each check takes the argument's name, for its error message, and its value. It returns a plain
Python value, since a NumPy scalar could widen a float32 array.
"""

import math
from collections.abc import Collection
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import InvalidTypeError, InvalidValueError


def number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, open_low: bool = False
) -> float:
    """Check that `value` is a finite number from `low` to `high`, and return it as a float.

    With `open_low`, `low` itself is refused.
    """
    value = _scalar(value)
    rule = f"above {low:g}" if open_low else f"at least {low:g}"
    if high < math.inf:
        rule += f" and at most {high:g}"
    message = f"{name} must be a finite number, {rule}; got {name}={value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InvalidTypeError(message)
    result = float(value)
    if not (math.isfinite(result) and low <= result <= high) or (open_low and result == low):
        raise InvalidValueError(message)
    return result


def share(name: str, value: Any) -> float:
    """Check that `value` is strictly between 0 and 1, and return it as a float."""
    result = number(name, value, -math.inf)
    if not 0 < result < 1:
        raise InvalidValueError(f"{name} must be above 0 and below 1; got {name}={value!r}.")
    return result


def integer(name: str, value: Any, low: int = 1) -> int:
    """Check that `value` is a whole number of at least `low`, and return it as an int."""
    value = _scalar(value)
    message = f"{name} must be a whole number, at least {low}; got {name}={value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InvalidTypeError(message)
    if int(value) < low:
        raise InvalidValueError(message)
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Check that `value` is True or False, and return it as a bool."""
    if not isinstance(value, bool | np.bool_):
        raise InvalidTypeError(f"{name} must be True or False; got {name}={value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str], otherwise: str = "") -> str:
    """Check that `value` is one of the strings `options`, and return it.

    `otherwise` tells the error message what else the argument accepts.
    """
    if isinstance(value, str) and value in options:
        return value
    allowed = ", ".join(map(repr, options))
    if otherwise:
        allowed += f", or {otherwise}"
    error = InvalidValueError if isinstance(value, str) else InvalidTypeError
    raise error(f"{name} must be one of {allowed}; got {name}={value!r}.")


def _scalar(value: Any) -> Any:
    """Turn a zero-dimensional array of any library into a Python scalar, and leave all else."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


class Immutable:
    """The base of a frozen dataclass that keeps read-only copies of the arrays it is given."""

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
