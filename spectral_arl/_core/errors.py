"""The library's warnings and exceptions, and the gathering of several errors into one.

A refusal is an error that the package raises on purpose, because it cannot use its input.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, TypeVar

from .advice import Message

T = TypeVar("T")
_MOST_FAULTS = 20  # the most columns whose refusals one error lists
_HELD: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held", default=None)


class BackendFallbackWarning(UserWarning):
    """The backend that was named cannot be used here, so NumPy ran in its place."""


class Refusal(Exception):
    """This package refuses its input, on purpose. Any other error is a fault in the code."""


class InvalidValueError(Refusal, ValueError):
    """An argument or a file has a value that cannot be used."""


class InvalidTypeError(Refusal, TypeError):
    """An argument or a column is of a type that cannot be used."""


class InsufficientMemoryError(MemoryError, InvalidValueError):
    """A job was refused, before it allocated, because it would not fit."""


class EmptyEncoderError(InvalidValueError):
    """Nothing of Y can be kept. `encoder` has no columns, and predicts a constant."""

    encoder: Any = None

    def about(self, encoder: Any) -> "EmptyEncoderError":
        """Attach the empty `encoder`, for callers that can use it, and return this error."""
        self.encoder = encoder
        return self


class LostPrecision(Exception):
    """An attempt to solve was not accurate enough.

    The loop in `_solvers/plan.py` catches this and runs its next attempt, so no user sees it.
    """


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn in one line of plain text, pointing at the first caller outside this package."""
    if (held := _HELD.get()) is not None:
        held.append((message, category))
        return
    if not message.isprintable():
        parts = getattr(message, "parts", [message])
        message = Message(*(escaped(p) if isinstance(p, str) else p for p in parts))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("spectral_arl.", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def held_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Collect the arguments of this thread's calls of `warn`, for work that may be discarded."""
    held: list[tuple[str, type[Warning]]] = []
    token = _HELD.set(held)
    try:
        yield held
    finally:
        _HELD.reset(token)


def require_extra(package: str, extra: str, purpose: str) -> None:
    """Raise an ImportError that names the `extra` to install, if `package` is missing."""
    if find_spec(package) is None:
        raise ImportError(
            f"{purpose} needs {package}. In the clone of spectral_arl, run:"
            f' pip install ".[{extra}]"'
        )


class Faults(dict[Any, Exception]):
    """The first refusal of each of several columns, so that one run reports them all."""

    @contextmanager
    def of(self, column: Any) -> Iterator[None]:
        """Record a refusal from the `with` block under `column`, in place of raising it."""
        try:
            yield
        except Refusal as error:
            if len(self) == _MOST_FAULTS and column not in self:
                self[None] = InvalidValueError("More columns have faults than these.")
                self.report()
            self.setdefault(column, error)

    def report(self) -> None:
        """Raise the recorded refusals as one error, if there are any."""
        if self:
            raise self.together() from None

    def together(self) -> Exception:
        """One error whose message has each distinct recorded refusal on a line of its own."""
        if len(faults := list(self.values())) == 1:
            return faults[0]
        return type(faults[0])(Message("\n").join(dict.fromkeys(f.args[0] for f in faults)))


def all_or_faults(jobs: Iterable[Callable[[], T]]) -> list[T]:
    """Run every job and return the results, or raise all their refusals as one error."""
    results, faults = [], Faults()
    for number, job in enumerate(jobs):
        with faults.of(number):
            results.append(job())
    faults.report()
    return results


def escaped(text: str) -> str:
    """Make a user's text safe to print, by writing out line breaks and control characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
