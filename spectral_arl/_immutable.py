"""Immutability for fitted objects."""

from dataclasses import fields
from typing import Any

import numpy as np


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
        return type(self), tuple(getattr(self, f.name) for f in fields(self) if f.init)  # type: ignore[arg-type]
