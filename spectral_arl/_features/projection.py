"""The fitted map x -> basis(x) weights + offset, on any array library."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._immutable import Immutable
from .._input.rows import DaskRows, Layout, Rows, read_batches
from .._workspace import block_rows, row_blocks
from .bases import BlockMap, Columns, Sections, Stored


@dataclass(frozen=True, eq=False)
class Projection(Immutable):
    """`dtype` is the narrowest type in which the map is known to be accurate."""

    basis: Stored
    weights: Host
    offset: Host
    layout: Layout
    dtype: str
    _placed: dict[tuple[Adapter, str, str], BlockMap] = field(default_factory=dict, init=False)

    @classmethod
    def centred(
        cls, basis: Stored, weights: Host, mean: Host, layout: Layout, dtype: str
    ) -> "Projection":
        """The map (basis(x) - mean) weights."""
        if isinstance(basis, Columns):
            # Subtracting before multiplying keeps the digits of data far from the origin.
            shift = (basis.shift + mean).astype(dtype).astype("float64")
            basis, mean = Columns(shift), basis.shift - shift + mean
        return cls(basis, weights, -mean @ weights, layout, dtype)

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    @property
    def footprint(self) -> int:
        return max(self.basis.footprint, self.width)

    @property
    def stored_rows(self) -> int:
        return self.basis.width if isinstance(self.basis, Sections) else 0

    def require_linear(self, name: str) -> None:
        if not isinstance(self.basis, Columns):
            raise AttributeError(f'{name} exist only with kernel="linear". Use transform.')

    def then(self, matrix: Host) -> "Projection":
        """This map, followed by multiplication with `matrix`."""
        return replace(self, weights=self.weights @ matrix, offset=self.offset @ matrix)

    def place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        if (ops, dtype, wide) not in self._placed:
            self._placed[ops, dtype, wide] = self._place(ops, dtype, wide)
        return self._placed[ops, dtype, wide]

    def _place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        basis = self.basis.place(ops, dtype, wide)
        weights, offset = ops.constant(self.weights, dtype), ops.constant(self.offset, dtype)
        return lambda block: ops.matmul(basis(block), weights) + offset

    @staticmethod
    def device_for(rows: Rows, runner: Adapter | None) -> Adapter:
        """Rows are transformed where they are, but NumPy rows go to `runner` if there is one."""
        return runner if runner and rows.ops.name == "numpy" else rows.ops

    def on_host(self, X: Any, runner: Adapter | None = None, name: str = "X") -> Host:
        """`transform`, as a NumPy array in float64."""
        rows, batch = read_batches(X, name, self.layout)
        ops = self.device_for(rows, runner)
        with rows.ops.context():
            Z = self._apply(rows, ops, "float64" if ops.has_float64 else "float32")
        return np.asarray(rows.ops.to_host(Z), dtype="float64").reshape(*batch, self.width)

    def transform(self, X: Any, runner: Adapter | None = None, name: str = "X") -> Any:
        """The map of X, in X's library, device, float type and leading axes."""
        rows, batch = read_batches(X, name, self.layout)
        out = rows.dtype if "float" in rows.dtype else rows.ops.default_float()
        if isinstance(rows, DaskRows):
            blocks = rows.data.rechunk({1: -1})
            chunks, meta = (blocks.chunks[0], (self.width,)), np.empty((0, 0), out)
            task = partial(self.transform, name=name)
            return blocks.map_blocks(task, chunks=chunks, meta=meta).reshape(*batch, self.width)
        ops = self.device_for(rows, runner)
        wide = "float64" in (self.dtype, rows.precision if "float" in rows.dtype else out)

        def run(data: Array, dtype: str) -> Array:
            Z = self._apply(replace(rows, data=data), ops, dtype)
            return rows.ops.xp.reshape(rows.ops.astype(Z, out), (*batch, self.width))

        dtype = "float64" if wide and ops.has_float64 else "float32"
        return rows.ops.differentiable(run, rows.data, dtype)

    def _apply(self, rows: Rows, ops: Adapter, dtype: str) -> Array:
        xp, count = ops.xp, len(rows)
        if not count:
            return rows.ops.from_host(np.zeros((0, self.width)), dtype)
        with ops.context():
            function, parts, total = self.place(ops, dtype, dtype), [], 0.0
            for span in row_blocks(count, block_rows(ops, self.footprint, dtype)):
                block = rows.block(span, ops, dtype)
                parts.append(function(block))
                total = total + xp.sum(block)  # a kernel can turn an infinite row into a finite one
            Z = parts[0] if len(parts) == 1 else xp.concat(parts, axis=0)
            if not ops.all_finite(total + xp.sum(Z)):
                rows.check_finite()
                if not ops.all_finite(Z):
                    raise ValueError(
                        f"{rows.name} holds values too large to transform in {dtype}. Check that"
                        " it has the units of the training rows."
                    )
            return Z if ops is rows.ops else ops.to_host(Z)


@dataclass(frozen=True, eq=False)
class Residual(Projection):
    """x -> (x - (basis(x) weights + offset) `loadings`) `kept` + `fill`.

    `kept` is 0 for a column that is removed whole, and `fill` is then its mean. The subtraction
    would leave rounding errors there that still follow the column, and any scaler would restore it.
    """

    loadings: Host
    kept: Host
    fill: Host

    @property
    def width(self) -> int:
        return self.layout.width

    def _place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        scores = super()._place(ops, dtype, wide)
        loadings, kept, fill = (
            ops.constant(a, dtype) for a in (self.loadings, self.kept, self.fill)
        )
        return lambda x: ops.astype(x - ops.matmul(scores(x), loadings), dtype) * kept + fill
