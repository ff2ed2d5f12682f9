"""Apply a fitted map to whatever the user passes: any array library, data frames, batches, Dask."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from spectral_arl_backends import (
    Adapter,
    Array,
    Host,
    adapter_for,
    adapter_named,
    densified,
    is_sparse_tensor,
    stored_values,
    to_scipy,
)

from .._core import checks
from .._core.errors import InvalidValueError
from .._core.precision import EPS
from .._core.workspace import Workspace, block_rows, row_blocks
from .._data.layout import Layout
from .._data.rows import ArrayRows, DaskRows, Rows
from .._files.archive import Node, Tree
from .._input.matrices import read_batches
from .._tables.layout import read_layout
from .kernels import Kernel
from .maps import Affine, CentredColumns, Chain, Map, PlacedMap, SparseFunction, read_map

_CACHED = 2**16  # numbers in a block that stays in a core's cache from one step to the next
_SHARED = 2**19  # the numbers in a block that one thread takes
_SHORTEST_BLOCK = 512  # the fewest rows in such a block


@dataclass(frozen=True)
class RowReader:
    """A map on a device. `read` gives its outputs for the rows at some positions.

    `footprint` counts the numbers that each row takes on the way.
    """

    read: Callable[[Rows, slice | Host], Array]
    footprint: int

    @classmethod
    def of(cls, map: Map, rows: Rows, ops: Adapter, dtype: str, input_dtype: str) -> "RowReader":
        """Prepare `map` for rows of the same form as `rows`. The types are as in `Map.place`."""
        if rows.mostly_zero and (sparse := map.on_sparse()):
            footprint = max(_widest_output(map), 4 * rows.entry_count // len(rows))
            return cls(lambda X, at: ops.from_host(sparse(X.sparse_block(at)), dtype), footprint)
        if ops.fixed_shapes and not ops.on_gpu and map.steps[0].is_many_small_steps:
            on_host = cls.of(map, rows, adapter_named("numpy"), dtype, input_dtype).read
            return cls(lambda X, at: ops.from_host(on_host(X, at), dtype), map.footprint)
        if ops.fixed_shapes and not ops.on_gpu and len(map.steps) > 2:
            # The small steps after the features' weights take far longer to compile than to run.
            first = cls.of(Chain(map.steps[:2]), rows, ops, dtype, input_dtype).read
            rest = Chain(map.steps[2:]).place(adapter_named("numpy"), dtype)
            return cls(
                lambda X, at: ops.from_host(rest(ops.to_host(first(X, at))), dtype), map.footprint
            )
        placed = map.place(ops, dtype, input_dtype)
        return cls(lambda X, at: placed(X.block(at, ops, input_dtype)), map.footprint)


@dataclass(frozen=True, eq=False)
class Projection:
    """A `map` of rows that have the columns `layout`.

    `dtype` is the narrowest type in which the map is known to be accurate. `gpu` is the device
    that ran the fit, with its memory, which NumPy rows are sent to while this process lives.
    """

    map: Map
    layout: Layout
    dtype: str
    gpu: Workspace | None = None
    _placed: dict[tuple[Adapter, str], PlacedMap] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Projection, (self.map, self.layout, self.dtype)

    @property
    def width(self) -> int:
        return self.map.width

    def then(self, after: Map) -> "Projection":
        """Return the projection that applies this map, and then `after`."""
        return replace(self, map=self.map.then(after))

    def times(self, matrix: Host) -> "Projection":
        """Return this projection, with its outputs multiplied by `matrix`."""
        return self.then(Affine.linear(matrix))

    def linear_weights(self, name: str) -> Host:
        """Return W, if the map is (x - mean) W. Otherwise say that there is no attribute `name`."""
        match self.map.steps:
            case CentredColumns(), Affine(weights):
                return weights
        raise AttributeError(f'{name} exist only with kernel="linear". Use transform.')

    def write(self) -> Tree:
        return {**self.layout.write(), "dtype": self.dtype, "map": self.map.write()}

    @classmethod
    def read(cls, node: Node, supplied: Kernel | None) -> "Projection":
        layout = read_layout(node)
        dtype = checks.choice("dtype", node.raw("dtype"), ("float32", "float64"))
        return cls(read_map(node.node("map"), layout.width, supplied), layout, dtype)

    def device_for(self, rows: Rows) -> Adapter:
        """Choose where `rows` are transformed: where they are, or on `gpu` for dense NumPy rows."""
        travels = rows.ops.name == "numpy" and not rows.mostly_zero
        return self.gpu.ops if self.gpu and travels else rows.ops

    def on_host(self, X: Any, name: str = "X") -> Host:
        """Apply the map to X, and return a NumPy array in float64."""
        rows, batch = read_batches(X, name, self.layout)
        ops = self.device_for(rows)
        with rows.ops.context():
            dtype = "float64" if ops.has_float64 else "float32"
            Z = self._apply(rows, ops, dtype, dtype)
        return np.asarray(rows.ops.to_host(Z), dtype="float64").reshape(*batch, self.width)

    def transform(self, X: Any, name: str = "X") -> Any:
        """Apply the map to X, and keep X's library, device, float type and leading axes."""
        if is_sparse_tensor(X):
            return self._of_sparse_tensor(X, name)
        rows, batch = read_batches(X, name, self.layout)
        out = rows.dtype if "float" in rows.dtype else rows.ops.default_float()
        if isinstance(rows, DaskRows):
            blocks = rows.data.rechunk({1: -1})
            chunks = (blocks.chunks[0], (self.width,))
            meta = np.empty((0, 0), out)
            task = partial(self.transform, name=name)
            return blocks.map_blocks(task, chunks=chunks, meta=meta).reshape(*batch, self.width)
        ops = self.device_for(rows)
        precision = rows.precision if "float" in rows.dtype else out
        needs_float64 = "float64" in (self.dtype, precision)

        def run(data: Array, dtype: str) -> Array:
            own = replace(rows, data=data) if isinstance(rows, ArrayRows) else rows
            Z = self._apply(own, ops, dtype, out if out in EPS else dtype)
            return rows.ops.reshape(rows.ops.astype(Z, out), (*batch, self.width))

        dtype = "float64" if needs_float64 and ops.has_float64 else "float32"
        data = rows.data if isinstance(rows, ArrayRows) else None
        return rows.ops.differentiable(run, data, dtype)

    def _of_sparse_tensor(self, X: Any, name: str) -> Array:
        """Transform a sparse tensor through SciPy, or densely if traced or differentiated."""
        values = stored_values(X)
        ops = adapter_for(values)
        assert ops
        if X.ndim != 2 or ops.is_traced(values) or getattr(values, "requires_grad", False):
            return self.transform(densified(X), name)
        given = ops.dtype_name(values)
        out = given if "float" in given else ops.default_float()
        Z = self.transform(to_scipy(X), name)
        with ops.context():
            return ops.astype(ops.from_host(Z, out if out in EPS else "float32"), out)

    def _apply(self, rows: Rows, ops: Adapter, dtype: str, out: str) -> Array:
        """Compute the outputs block by block in `dtype`, and return them in the type `out`."""
        xp = ops.xp
        count = len(rows)
        travels = ops is not rows.ops  # from the host to a GPU, and back
        if not count:
            return rows.ops.from_host(np.zeros((0, self.width)), dtype)
        total: Array = 0.0  # of all inputs and outputs, so that one check finds NaN or infinity

        def outputs() -> Iterator[Array]:
            nonlocal total
            if rows.mostly_zero and (sparse := self._on_sparse):
                for span in row_blocks(count, block_rows(ops, _widest_output(self.map), "float64")):
                    block = rows.sparse_block(span)
                    Z = sparse(block)
                    total = total + block.data.sum(dtype="float64") + Z.sum()
                    yield Z
                return
            function = self._placed_map(ops, dtype)
            most = self.gpu.block_rows(self.map.footprint) if self.gpu and travels else count
            for span in row_blocks(count, min(most, _transform_rows(function))):
                block = rows.block(span, ops, dtype)
                Z = function(block)
                # A kernel can turn an infinite row into a finite one.
                total = total + xp.sum(block) + xp.sum(Z)
                yield Z

        with ops.context():
            blocks = (ops.to_host(ops.astype(Z, out)) for Z in outputs()) if travels else outputs()
            Z = rows.ops.stack_rows(blocks, (count, self.width), out)
            if not ops.all_finite(total):
                rows.check_finite()
                if not rows.ops.all_finite(Z):
                    raise InvalidValueError(
                        f"{rows.name} holds values too large to transform in {dtype}. Check that"
                        " it has the units of the training rows."
                    )
            return Z

    def _placed_map(self, ops: Adapter, dtype: str) -> PlacedMap:
        """Put the map on a device, and keep it for later calls.

        Arrays that belong to a trace are not kept, because they die with it.
        """
        if function := self._placed.get((ops, dtype)):
            return function
        function = self.map.place(ops, dtype)
        if not any(ops.is_traced(array) for array in function.arrays.values()):
            self._placed[ops, dtype] = function
        return function

    @cached_property
    def _on_sparse(self) -> SparseFunction | None:
        return self.map.on_sparse()


def _widest_output(map: Map) -> int:
    """Return the most numbers for each row that `map` makes from sparse rows."""
    return max(1, *(step.width for step in map.steps if not isinstance(step, CentredColumns)))


def _transform_rows(function: PlacedMap) -> int:
    """Return how many rows to transform at once.

    NumPy makes a pass for each step, so with little to multiply, its blocks stay in the cache.
    """
    rows = block_rows(function.ops, function.map.footprint, function.dtype)
    if function.ops.name == "numpy" and sum(a.size for a in function.arrays.values()) < _CACHED:
        return min(rows, max(1, _CACHED // function.map.footprint))
    return rows


def outputs_on(map: Map, rows: Rows, positions: Host | None, work: Workspace) -> Iterator[Array]:
    """Yield the outputs of `map` in float64 for the `rows` at some `positions`, block by block.

    If `positions` is None, all the rows are read, one slice at a time, which needs no copy.
    """
    reader = RowReader.of(map, rows, work.ops, "float64", "float64")
    length = work.block_rows(reader.footprint)
    if positions is None:
        return (reader.read(rows, span) for span in row_blocks(len(rows), length))
    at_once = 1
    # Threads share out blocks that stay in the cache. A user's kernel may not be safe on them.
    if work.ops.name == rows.ops.name == "numpy" and map.kernel._is_built_in:
        short = max(_SHORTEST_BLOCK, _SHARED // reader.footprint)
        if len(positions) > 2 * length and not isinstance(rows, DaskRows):
            length = min(length, short)
            at_once = work.memory // (128 * short * reader.footprint)
    spans = row_blocks(len(positions), length)
    return work.ops.side_by_side(lambda span: reader.read(rows, positions[span]), spans, at_once)


def host_outputs(map: Map, rows: Rows, positions: Host, work: Workspace) -> Host:
    """Return the outputs of `map` for the `rows` at some `positions`, as one NumPy array."""
    if not len(positions):
        return np.zeros((0, map.width))
    ops, blocks = work.ops, outputs_on(map, rows, positions, work)
    if 32 * len(positions) * map.width < work.memory:  # one copy to the host, and so one wait
        return ops.to_host(ops.xp.concat(list(blocks), axis=0))
    return np.concatenate([ops.to_host(block) for block in blocks])
