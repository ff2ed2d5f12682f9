"""The maps between a regression's fitted values and the level of a row."""

from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement
from operator import mul

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from ..._core.errors import InvalidValueError
from ..._files.archive import Node
from ..._mapping.kernels import Kernel
from ..._mapping.maps import Arrays, Map


@dataclass(frozen=True, eq=False)
class Monomials(Map):
    """Products of the entries of x, once those are clipped to lie from `low` to `high`.

    With u = [x 1], the output is the product of u F over the matrices F in `factors`.
    """

    low: Host
    high: Host
    factors: Host
    kind = "monomials"

    @classmethod
    def up_to(cls, degree: int, rows: Host) -> "Monomials":
        """The monomials of degree 1 to `degree`, linear ones first, clipped to these `rows`."""
        r = rows.shape[1]
        terms = [
            (*entries, *[r] * (degree - d))
            for d in range(1, degree + 1)
            for entries in combinations_with_replacement(range(r), d)
        ]
        return cls(rows.min(axis=0), rows.max(axis=0), np.eye(r + 1)[terms].transpose(1, 2, 0))

    @property
    def width(self) -> int:
        return int(self.factors.shape[2])

    def arrays(self) -> dict[str, Host]:
        return dict(vars(self))

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        xp = ops.xp
        rows = xp.minimum(xp.maximum(rows, arrays["low"]), arrays["high"])
        rows = xp.concat([rows, xp.ones_like(rows[:, :1])], axis=1)
        return reduce(
            mul, (ops.matmul(rows, arrays["factors"][d, ...]) for d in range(len(self.factors)))
        )

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        factors = node.array("factors", None, columns + 1, None)
        if not len(factors):
            raise InvalidValueError("there are no factors")
        return cls(node.array("low", columns), node.array("high", columns), factors)


@dataclass(frozen=True, eq=False)
class Levels(Map):
    """A lookup: x holds a cost for each level, and the output is the cheapest one's `values`."""

    values: Host
    kind = "levels"

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def arrays(self) -> dict[str, Host]:
        return {"values": self.values}

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        values = ops.xp.take(arrays["values"], ops.least_of_rows(rows), axis=0)
        return values + 0 * ops.detach(rows[:, :1])  # so that a NaN does not pass for a level

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        return cls(node.array("values", columns, None))

    def then(self, after: Map) -> Map:
        """Chain a map by applying it to the `values` once, so that equal rows stay equal."""
        return Levels(after.place_on_host()(self.values))
