"""A table's variables, the knots of each, and where a row lies among those knots.

A *variable* is one column of numbers, or all the indicators of one column of categories, whose
value is then the category's number from 1, or 0 for one that was never seen. Its *position* is j
at its knot j, moves linearly between two knots, and stops at the first and the last.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from ..._core.errors import InvalidValueError
from ..._data.layout import Layout
from ..._files.archive import Node, Tree
from ..._mapping.maps import Arrays
from ..means import GROUP

_QUANTILES = 128
_MOST_KNOTS = 2**14  # the most common values that become knots of one variable
_ALL_KNOTS = 2**16  # the most that become knots of all the variables together
_TAIL_ROWS = 10  # the rows beyond the outermost quantile, so that no extreme cell is stored


def variables_of(layout: Layout) -> tuple[Host, Host]:
    """Return the matrix from a row to its variables' values, and which variables are categories."""
    widths: list[int] = []  # how many columns each variable has
    is_category: list[bool] = []
    if layout.fields is None:
        widths = [1] * layout.width
        is_category = [False] * layout.width
    else:
        for field in layout.fields:
            own = [field.width] if field.indicators[0] else [1] * field.width
            widths += own
            is_category += [field.indicators[0]] * len(own)
    selector = np.zeros((layout.width, len(widths)))
    numbers = np.concatenate([np.arange(1, width + 1) for width in widths])
    selector[np.arange(layout.width), np.repeat(np.arange(len(widths)), widths)] = numbers
    return selector, np.array(is_category)


def variable_count(layout: Layout) -> int:
    """Count the variables that `variables_of` would find, without building its matrix."""
    if layout.fields is None:
        return layout.width
    return sum(1 if field.indicators[0] else field.width for field in layout.fields)


def most_knots(layout: Layout, rows: int) -> int:
    """Bound the number of knots of all the variables together, in a table of so many `rows`."""
    variables = variable_count(layout)
    common = min(_most_common(rows, variables), rows // GROUP)
    return layout.width + variables * (common + _QUANTILES + 2 * rows.bit_length())


def _most_common(rows: int, variables: int) -> int:
    """Return how many of its common values one variable may have as knots."""
    return min(_MOST_KNOTS, min(_ALL_KNOTS, rows) // variables)


def knots_of(values: Host, variables: int) -> Host:
    """Choose the knots of a numeric variable from its `values`, in a table of so many `variables`.

    The knots are its common values, any of which may be a code, and its quantiles, which lie closer
    together in the tails.
    """
    distinct, counts = np.unique(values, return_counts=True)
    most = _most_common(len(values), variables)
    common = np.flatnonzero(counts >= GROUP)
    common = common[np.argsort(-counts[common], kind="stable")[:most]]
    rows = len(values)
    steps = min(_QUANTILES, max(2, rows // (2 * _TAIL_ROWS)))
    tails = _TAIL_ROWS * 2.0 ** np.arange(np.log2(rows / (2 * steps * _TAIL_ROWS)))
    ranks = np.concatenate([(np.arange(steps) + 0.5) * rows / steps, tails, rows - tails])
    return distinct[np.union1d(common, np.searchsorted(np.cumsum(counts), ranks))]


def positions_among(knots: Host, values: Host) -> Host:
    """Place one variable's `values` among its `knots` on the host, as `Knots.positions` would."""
    lower = np.searchsorted(knots[1:-1], values, side="right")
    fraction = (values - knots[lower]) / np.diff(knots)[lower]
    return np.asarray(lower + np.clip(fraction, 0, 1))


@dataclass(frozen=True, eq=False)
class Knots:
    """The knots of all the variables of a table.

    `values` has each variable's knots in turn, ascending, and `sizes` says how many each has.
    `selector` is the matrix from a row to its variables.
    """

    selector: Host
    values: Host
    sizes: Host

    def arrays(self) -> dict[str, Host]:
        """Return the arrays that `positions` needs, by name."""
        ends = np.cumsum(self.sizes)
        gaps = np.diff(self.values, append=0)
        gaps[ends - 1] = 1  # no interval starts at a variable's last knot
        return {
            "selector": self.selector,
            "knots": self.values,
            "gaps": gaps,
            "first_index": ends - self.sizes,
            "last_index": ends - 2,
        }

    def positions(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        """Find each row's position in each variable, by a bisection, which ONNX can express."""
        xp = ops.xp
        first = arrays["first_index"]
        values = ops.matmul(ops.astype(rows, dtype), arrays["selector"])

        def at(name: str, index: Array) -> Array:
            found = xp.take(arrays[name], xp.reshape(index, (-1,)), axis=0)
            return xp.reshape(found, (-1, len(self.sizes)))

        lower = first
        for power in reversed(range(max(1, int(self.sizes.max() - 2).bit_length()))):
            probe = xp.minimum(lower + 2**power, arrays["last_index"])
            lower = xp.where(at("knots", probe) > values, lower, probe)
        fraction = (values - at("knots", lower)) / at("gaps", lower)
        one = xp.ones_like(arrays["gaps"][:1])
        return ops.astype(lower - first, dtype) + xp.minimum(xp.maximum(fraction, 0 * one), one)

    def write(self) -> Tree:
        return {"selector": self.selector, "values": self.values, "sizes": self.sizes}

    @classmethod
    def read(cls, node: Node, columns: int) -> "Knots":
        sizes = read_sizes(node, None)
        values = node.array("values", int(sizes.sum()))
        knots = cls(node.array("selector", columns, len(sizes)), values, sizes)
        if knots.arrays()["gaps"].min() <= 0:
            raise InvalidValueError("a variable's knots do not ascend")
        return knots


def read_sizes(node: Node, variables: int | None) -> Host:
    """Read and check the saved number of knots of each variable."""
    sizes = node.array("sizes", variables, kinds="i").astype("int64")
    if not len(sizes) or not 2 <= sizes.min() <= sizes.max() < 2**31:
        raise InvalidValueError("a variable has too few knots, or too many")
    return sizes
