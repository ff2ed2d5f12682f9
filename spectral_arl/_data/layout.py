"""The columns that a model expects of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._files.archive import Tree


@dataclass(frozen=True)
class Layout:
    """Rows of `width` numbers. A model of a table has a `TableLayout` instead.

    The numbers have no names, unless they came with the `var_names` of an `AnnData` object.
    """

    width: int
    fields: tuple[Any, ...] | None = None
    var_names: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The name of each feature."""
        return list(self.var_names) or [f"x{j}" for j in range(self.width)]

    @property
    def indicators(self) -> Host:
        """A mask of the features that stand for a category, or for a missing value."""
        return np.zeros(self.width, dtype=bool)

    @property
    def needs_frame(self) -> bool:
        """Whether new rows must be a table, because an array could not stand for its columns."""
        return False

    @property
    def lengths(self) -> dict[str, int]:
        """A map from each named column to the length of the vector that it is an entry of, or 0."""
        return {}

    def footnotes(self) -> str:
        """Return lines for a model's repr, on what is done to the columns beyond reading them."""
        return ""

    def write(self) -> Tree:
        """Return the layout as a part of a model's file."""
        named = {"var_names": list(self.var_names)} if self.var_names else {}
        return {"columns": self.width, "fields": None} | named
