"""Context managers that add to an error the site or file at fault, or the extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._core.errors import InvalidTypeError, InvalidValueError, Refusal


@contextmanager
def naming(subject: str, *expected: type[Exception]) -> Iterator[None]:
    """Start the message of any refusal, or of a library's `expected` errors, with `subject`."""
    try:
        yield
    except MemoryError:
        raise
    except (ValueError, TypeError) as error:
        if not isinstance(error, (Refusal, *expected)):
            raise
        kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
        raise kind(f"{subject}: {error}") from error


@contextmanager
def needing(package: str) -> Iterator[None]:
    """Turn a failure to import `package` into advice to install the privacy extra."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"A real round needs {package}, which cannot be imported ({error}). Run"
            ' pip install ".[privacy]" in the clone. sa.privacy.simulate works without it.'
        ) from error
