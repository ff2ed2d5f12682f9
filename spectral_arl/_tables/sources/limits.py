"""The limit on the size of a file that is read whole."""

from pathlib import Path

from spectral_arl_backends import adapter_named

from ..._core.errors import InsufficientMemoryError
from ..._core.workspace import bytes_text

_GROWTH = 8  # the memory that a table and its conversions take, over its uncompressed size


def require_memory(path: Path, size: int, free: int | None = None) -> None:
    """Refuse to read a table of `size` bytes whole if the `free` memory could not hold it."""
    free = adapter_named("numpy").free_memory() if free is None else free
    if _GROWTH * size > free:
        raise InsufficientMemoryError(
            f"Reading {path} needs about {bytes_text(_GROWTH * size)}, but the free memory is"
            f" {bytes_text(free)}. Fit on a sample of its rows, or use sa.Moments from Python."
        )
