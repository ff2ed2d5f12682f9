"""The columns that a model expects of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._files.archive import Tree


@dataclass(frozen=True)
class Layout:
    """`width` numbers a row. A model of a table has a `TableLayout` instead.

    They have no names, except the `var_names` of an `AnnData` object.
    """

    width: int
    fields: tuple[Any, ...] | None = None
    var_names: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """A name for each of the numbers."""
        return list(self.var_names) or [f"x{j}" for j in range(self.width)]

    @property
    def indicators(self) -> Host:
        """Which of the numbers stand for a category, or for a missing value."""
        return np.zeros(self.width, dtype=bool)

    @property
    def needs_frame(self) -> bool:
        """Whether a row of an array could not stand for these columns."""
        return False

    @property
    def lengths(self) -> dict[str, int]:
        """For each named column, the length of the vector that it is an entry of, or 0."""
        return {}

    def footnotes(self) -> str:
        """Lines for a repr, on what is done to the columns beyond reading them."""
        return ""

    def write(self) -> Tree:
        named = {"var_names": list(self.var_names)} if self.var_names else {}
        return {"columns": self.width, "fields": None} | named
