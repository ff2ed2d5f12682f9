"""The fitted functions of a large table: values looked up at its knots, and their sum."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from ..._core.errors import InvalidValueError
from ..._files.archive import Node, Tree
from ..._mapping.kernels import Kernel, TableKernel
from ..._mapping.maps import Arrays, Map, prefixed, read_map, under
from .knots import Knots, read_sizes


@dataclass(frozen=True, eq=False)
class Lookup(Map):
    """A sum of piecewise linear `terms`, as a map of a row's positions among the knots.

    `sizes` has the number of knots of each variable. Each row of `terms` names one variable, or a
    pair. The `table` has, for each term in turn, a row of outputs for each knot, or each pair of
    knots. Between knots it is interpolated linearly.
    """

    sizes: Host
    terms: Host
    table: Host
    kind = "lookup"
    is_many_small_steps = True

    @classmethod
    def of_variables(cls, tables: list[Host]) -> "Lookup":
        """Build the sum of one function of each variable, from each one's values at its knots."""
        sizes = np.array([len(table) for table in tables])
        return cls(sizes, np.arange(len(sizes))[:, None], np.vstack(tables))

    @property
    def width(self) -> int:
        return int(self.table.shape[1])

    @property
    def footprint(self) -> int:
        count, order = self.terms.shape
        return int(count * 2**order * max(2, self.width))

    def arrays(self) -> dict[str, Host]:
        sizes = self.sizes[self.terms]
        cells = sizes.prod(axis=1)
        return {
            "table": self.table,
            "start_index": np.cumsum(cells) - cells,
            "variable_index": self.terms.T,
            "stride_index": (cells[:, None] // sizes.cumprod(axis=1)).T,
            "last_index": sizes.T - 2,
        }

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        xp = ops.xp
        start = arrays["start_index"]
        # A corner is a row of the table and its weight. Each variable of a term doubles them.
        corners: list[tuple[Array, Array]] = [(start, 1.0)]
        for axis in range(self.terms.shape[1]):
            positions = xp.take(rows, arrays["variable_index"][axis, :], axis=1)
            # NaN must give a valid index, and reach the outputs through the weights.
            known = xp.where(positions > 0, positions, xp.zeros_like(positions))
            whole = ops.astype(known, ops.dtype_name(start))
            lower = xp.minimum(whole, arrays["last_index"][axis, :])
            above = positions - ops.astype(lower, dtype)
            stride = arrays["stride_index"][axis, :]
            offset = lower * stride
            sides = [(offset, 1 - above), (offset + stride, above)]
            corners = [
                (at + step, weight * share) for at, weight in corners for step, share in sides
            ]
        index, weights = (xp.concat(list(parts), axis=1) for parts in zip(*corners, strict=True))
        return ops.weighted_rows(arrays["table"], index, weights)

    def write(self) -> Tree:
        return {"kind": self.kind, "sizes": self.sizes, "terms": self.terms, "table": self.table}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        sizes, terms = read_sizes(node, columns), node.array("terms", None, None, kinds="i")
        if terms.shape[1] > 2 or not 0 <= terms.min() <= terms.max() < columns:
            raise InvalidValueError("a term is not of one or two variables that exist")
        return cls(sizes, terms, node.array("table", int(sizes[terms].prod(axis=1).sum()), None))


@dataclass(frozen=True, eq=False)
class SumOfEffects(Map):
    """The sum of some `parts`, each a map of a row's positions among the `knots`.

    `gamma` is that of the part that is a kernel.
    """

    knots: Knots
    parts: tuple[Map, ...]
    gamma: float
    kind = "effects"
    is_many_small_steps = True

    @property
    def width(self) -> int:
        return self.parts[0].width

    @property
    def kernel(self) -> Kernel:
        return TableKernel(self.gamma)

    @property
    def footprint(self) -> int:
        return max(len(self.knots.selector), *(part.footprint for part in self.parts))

    def arrays(self) -> dict[str, Host]:
        arrays = self.knots.arrays()
        for j, part in enumerate(self.parts):
            arrays |= prefixed(str(j), part.arrays())
        return arrays

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        positions = self.knots.positions(ops, arrays, rows, dtype)
        total = self.parts[0].apply(ops, under("0", arrays), positions, dtype)
        for j, part in enumerate(self.parts[1:], 1):
            total = total + part.apply(ops, under(str(j), arrays), positions, dtype)
        return total

    def write(self) -> Tree:
        parts = [part.write() for part in self.parts]
        return {"kind": self.kind, "knots": self.knots.write(), "parts": parts, "gamma": self.gamma}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        knots = Knots.read(node.node("knots"), columns)
        parts = tuple(read_map(part, len(knots.sizes), supplied) for part in node.nodes("parts"))
        if len({part.width for part in parts}) != 1:
            raise InvalidValueError("the parts of a sum differ in width")
        return cls(knots, parts, node.get("gamma", float))
