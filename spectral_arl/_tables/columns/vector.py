"""One entry of a column of vectors, such as an embedding."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..._data.column import Column
from ..cells import Cells
from .field import Field, FitContext, common_settings
from .number import NumberField


@dataclass(frozen=True, kw_only=True)
class VectorField(NumberField):
    """One entry of a vector, which may not be missing. A frame's vectors are not copied whole."""

    kind: ClassVar[str] = "vector"
    rank: ClassVar[int] = 10

    @classmethod
    def learn(cls, cells: Cells, context: FitContext) -> Field | None:
        if not cells.column.length or cells.are_text or cells.column.declared == "categories":
            return None
        return cls(**common_settings(cells, cells.gaps, context))

    def description(self, column: Column, encoded: Any) -> str:
        return "numbers"
