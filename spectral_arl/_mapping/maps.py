"""Fitted functions of a row: features, affine maps, residuals, and chains of them.

A map is named arrays on the host, one pure function of those arrays and a block of rows, and a
saved form. Whatever else is done with a map, such as reading data frames, working in blocks or
running on Dask, is written once for all of them, in `Projection`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np

from spectral_arl_backends import NAMES, Adapter, Array, Host, Unavailable, adapter_named

from .._core.checks import Immutable
from .._core.errors import InvalidValueError
from .._data.sparse import CentredSparse
from .._files.archive import FileError, Node, Tree
from .kernels import LINEAR, Kernel, ScaledKernel

Arrays = Mapping[str, Array]
SparseFunction = Callable[[Any], Host]  # from a CSR matrix to float64

_BEFORE_ROUNDING = ("shift", "scale")  # the arrays that meet the rows in their own precision


class Map(Immutable, ABC):
    """A function from rows to `width` numbers each. A subclass's `kind` names it in files."""

    kind: ClassVar[str]
    kinds: ClassVar[dict[str, type["Map"]]] = {}
    is_many_small_steps: ClassVar[bool] = False  # if so, it takes longer to compile than to run

    def __init_subclass__(cls) -> None:
        Map.kinds[cls.kind] = cls

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of outputs."""

    @abstractmethod
    def arrays(self) -> dict[str, Host]:
        """Return all the arrays that `apply` uses, by name."""

    @abstractmethod
    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        """Map `rows` to a new array of `dtype`, given the map's `arrays` on the same device."""

    def write(self) -> Tree:
        """Return the saved form, which `read` reads. By default it is the arrays."""
        return {"kind": self.kind, **self.arrays()}

    @classmethod
    @abstractmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> "Map":
        """Read a saved map of rows of `columns` numbers. `supplied` is any kernel of the user."""

    @property
    def steps(self) -> tuple["Map", ...]:
        """The maps that this one applies in turn, which is just itself unless it is a `Chain`."""
        return (self,)

    @property
    def kernel(self) -> Kernel:
        """The kernel whose features the map starts from."""
        return LINEAR

    @property
    def stored_rows(self) -> int:
        """How many rows of the data the map holds."""
        return 0

    @property
    def footprint(self) -> int:
        """The most numbers for each row in any array that `apply` makes."""
        return self.width

    def then(self, after: "Map") -> "Map":
        """Return the map that applies this one, and then `after`."""
        return Chain(self.steps + after.steps)

    def on_sparse(self) -> SparseFunction | None:
        """Return the map as a function of sparse rows, or None if it needs them dense."""
        return None

    def combined(self, weights: Host, mean: Host, dtype: str) -> "Map":
        """Return the map x -> (self(x) - mean) weights, to be evaluated in `dtype` or wider."""
        return self.then(Affine(weights, -mean @ weights))

    def place(self, ops: Adapter, dtype: str = "float64", input_dtype: str = "") -> "PlacedMap":
        """Put the map on a device, for blocks of `input_dtype`, which is `dtype` by default.

        A wider `input_dtype` lets a large common offset be subtracted before rows are rounded.
        """
        return PlacedMap(self, ops, self.arrays_on(ops, dtype, input_dtype or dtype), dtype)

    def place_on_host(self) -> "PlacedMap":
        """Return the map as a function of NumPy rows."""
        return self.place(adapter_named("numpy"))

    def arrays_on(self, ops: Adapter, dtype: str, input_dtype: str) -> dict[str, Array]:
        """Return the map's `arrays` on a device, in the types that `placed_arrays` gives them."""
        return placed_arrays(ops, self.arrays(), dtype, input_dtype)


def read_map(node: Node, columns: int, supplied: Kernel | None) -> Map:
    """Read a saved map of any kind, for rows of `columns` numbers."""
    return Map.kinds[node.get("kind", str)].read(node, columns, supplied)


@dataclass(frozen=True)
class PlacedMap:
    """A map with its arrays on a device, as a function of a block of rows."""

    map: Map
    ops: Adapter
    arrays: Arrays
    dtype: str

    def __call__(self, rows: Array) -> Array:
        return self.map.apply(self.ops, self.arrays, rows, self.dtype)


@dataclass(frozen=True, eq=False)
class CentredColumns(Map):
    """The map x -> x - shift, which gives the features of a linear model."""

    shift: Host
    kind = "columns"

    @property
    def width(self) -> int:
        return len(self.shift)

    def arrays(self) -> dict[str, Host]:
        return {"shift": self.shift}

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        return ops.astype(rows - arrays["shift"], dtype)

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        return cls(node.array("shift", columns))

    def combined(self, weights: Host, mean: Host, dtype: str) -> Map:
        # Subtracting before multiplying keeps the digits of data far from the origin.
        shift = (self.shift + mean).astype(dtype).astype("float64")
        return CentredColumns(shift).then(Affine(weights, (shift - self.shift - mean) @ weights))


def scaled_rows(ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
    """Return the rows as a `ScaledKernel` with these `arrays` sees them, rounded to `dtype`."""
    if "sources" not in arrays:
        return ops.astype((rows - arrays["shift"]) * arrays["scale"], dtype)
    xp = ops.xp
    heights = arrays["heights"]
    ramps = (xp.take(rows, arrays["sources"], axis=1) - arrays["shift"]) * arrays["scale"]
    ramps = xp.minimum(xp.maximum(ops.astype(ramps, dtype), 0 * heights), xp.ones_like(heights))
    return ramps * heights


def softmax(xp: Any, logits: Array) -> Array:
    """Turn each row of `logits` into probabilities."""
    odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)


def placed_arrays(ops: Adapter, arrays: Arrays, dtype: str, input_dtype: str) -> dict[str, Array]:
    """Copy named `arrays` to a device, each in the type that its name calls for.

    Indices become int32, the arrays that meet the raw rows `input_dtype`, and the rest `dtype`.
    """

    def type_of(name: str) -> str:
        last = name.rpartition(".")[2]
        if last == "sources" or last.endswith("_index"):
            return "int32"
        return input_dtype if last in _BEFORE_ROUNDING else dtype

    with ops.untraced():
        return {name: ops.from_host(array, type_of(name)) for name, array in arrays.items()}


@dataclass(frozen=True, eq=False)
class KernelFeatures(Map):
    """The map from x to k(x, a), for each row a of `landmarks`.

    For the exact solver the landmarks are all the training rows. `are_rows` is False if they were
    made so as to be no rows of the data.
    """

    scaled: ScaledKernel
    landmarks: Host
    are_rows: bool = True
    kind = "kernel"

    @property
    def width(self) -> int:
        return len(self.landmarks)

    @property
    def kernel(self) -> Kernel:
        return self.scaled.kernel

    @property
    def stored_rows(self) -> int:
        return self.width if self.are_rows else 0

    @property
    def footprint(self) -> int:
        return int(max(*self.landmarks.shape, self.scaled.width))

    @cached_property
    def _operands(self) -> Host:
        """The landmarks as the right operand of the kernel."""
        return np.asarray(self.kernel._right(np, self._scaled_landmarks()))

    def _scaled_landmarks(self) -> Host:
        host = adapter_named("numpy")
        arrays = self.scaled.arrays()
        with host.context():
            return np.asarray(scaled_rows(host, arrays, self.landmarks, "float64"))

    def arrays(self) -> dict[str, Host]:
        return self.scaled.arrays() | {"landmarks": self._operands}

    def arrays_on(self, ops: Adapter, dtype: str, input_dtype: str) -> dict[str, Array]:
        """Return the arrays on a device. A GPU gets the raw landmarks, and scales them itself."""
        if not (ops.on_gpu and ops.has_float64):
            return super().arrays_on(ops, dtype, input_dtype)
        with ops.context(), ops.untraced():
            rows = ops.astype(ops.from_host(self.landmarks, self.landmarks.dtype.name), "float64")
            wide = placed_arrays(ops, self.scaled.arrays(), "float64", "float64")
            operands = self.kernel._right(ops.xp, scaled_rows(ops, wide, rows, "float64"))
            arrays = placed_arrays(ops, self.scaled.arrays(), dtype, input_dtype)
            return arrays | {"landmarks": ops.astype(operands, dtype)}

    def on_sparse(self) -> SparseFunction | None:
        if not self.kernel._takes_sparse_rows:
            return None
        columns = np.ascontiguousarray(self._scaled_landmarks().T)
        lengths = np.einsum("ij,ij->j", columns, columns)

        def evaluate(block: Any) -> Host:
            rows = CentredSparse.of(block, self.scaled.shift, self.scaled.multiplier)
            return self.kernel._of_products(rows.times(columns), rows.squared_lengths(), lengths)

        return evaluate

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        return self.kernel._between(ops, self.left(ops, arrays, rows, dtype), arrays["landmarks"])

    def left(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        """Turn `rows` into the left operand of the kernel."""
        return self.kernel._left(ops.xp, scaled_rows(ops, arrays, rows, dtype))

    def matrix(self, ops: Adapter) -> Array:
        """Compute the landmarks' own kernel matrix, in float64."""
        rows = ops.astype(ops.from_host(self.landmarks, self.landmarks.dtype.name), "float64")
        arrays = placed_arrays(ops, self.scaled.arrays(), "float64", "float64")
        points = scaled_rows(ops, arrays, rows, "float64")
        kernel = self.kernel
        return kernel._between(ops, kernel._left(ops.xp, points), kernel._right(ops.xp, points))

    def write(self) -> Tree:
        check = None if self.kernel._is_built_in else self._fingerprint()
        own = {"landmarks": self.landmarks, "are_rows": self.are_rows, "check": check}
        return {"kind": self.kind, **self.scaled.write(), **own}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        scaled = ScaledKernel.read(node, columns, supplied)
        features = cls(scaled, node.array("landmarks", None, columns), node.get("are_rows", bool))
        if node.node("kernel").get("name", str) == "custom":
            features._check_fingerprint(node.array("check", None, None))
        return features

    def _fingerprint(self) -> Host:
        """Evaluate the user's kernel on a few landmarks, in its own library if possible."""
        ops = adapter_named("numpy")
        if self.kernel._library in NAMES:
            with suppress(Unavailable):
                ops = adapter_named(self.kernel._library)
        with ops.context():
            return ops.to_host(replace(self, landmarks=self.landmarks[:8]).matrix(ops))

    def _check_fingerprint(self, saved: Host) -> None:
        """Refuse a supplied kernel that does not give the values `saved` with the model."""
        try:
            same = np.allclose(self._fingerprint(), saved, 1e-4, 1e-6 * np.abs(saved).max())
        except Exception as error:
            raise FileError(f"kernel fails on the model's rows: {error!r}") from error
        if not same:
            raise FileError(
                "kernel is not the function that this model was fitted with: it gives other values"
                " on the stored landmarks. Pass the same function, with the same parameters, or"
                " for CCA the same pair."
            )


@dataclass(frozen=True, eq=False)
class FourierFeatures(Map):
    """Random Fourier features: [cos(u F), sin(u F)] / sqrt(columns of F).

    Here u is a scaled row, and F holds the `frequencies`. Unlike cosines with random phases, such
    pairs give an encoder that does not depend on the shift.
    """

    scaled: ScaledKernel
    frequencies: Host
    kind = "fourier"

    @classmethod
    def draw(cls, scaled: ScaledKernel, count: int, seed: int) -> "FourierFeatures":
        """Draw `count` random features, whose inner products approximate the kernel."""
        shape = (len(scaled.shift), count // 2)
        return cls(scaled, scaled.kernel._frequencies(np.random.default_rng(seed), shape))

    @property
    def width(self) -> int:
        return 2 * int(self.frequencies.shape[1])

    @property
    def kernel(self) -> Kernel:
        return self.scaled.kernel

    @property
    def footprint(self) -> int:
        return max(self.width, len(self.frequencies))

    def arrays(self) -> dict[str, Host]:
        return self.scaled.arrays() | {"frequencies": self.frequencies}

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        phases = ops.matmul(scaled_rows(ops, arrays, rows, dtype), arrays["frequencies"])
        return self._waves(ops.xp, phases)

    def on_sparse(self) -> SparseFunction | None:
        if self.kernel._on_steps:
            return None
        shift, scale = self.scaled.shift, self.scaled.multiplier
        return lambda X: self._waves(np, CentredSparse.of(X, shift, scale).times(self.frequencies))

    def _waves(self, xp: Any, phases: Array) -> Array:
        return xp.concat([xp.cos(phases), xp.sin(phases)], axis=1) * (2 / self.width) ** 0.5

    def write(self) -> Tree:
        return {"kind": self.kind, **self.scaled.write(), "frequencies": self.frequencies}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        scaled = ScaledKernel.read(node, columns, supplied)
        return cls(scaled, node.array("frequencies", scaled.width, None))


@dataclass(frozen=True, eq=False)
class Affine(Map):
    """The map x -> x weights + offset."""

    weights: Host
    offset: Host
    kind = "affine"

    @classmethod
    def linear(cls, weights: Host) -> "Affine":
        """Build the map x -> x weights."""
        return cls(weights, np.zeros(weights.shape[1]))

    @property
    def width(self) -> int:
        return len(self.offset)

    def arrays(self) -> dict[str, Host]:
        return {"weights": self.weights, "offset": self.offset}

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        return ops.matmul(rows, arrays["weights"]) + arrays["offset"]

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        weights = node.array("weights", columns, None)
        return cls(weights, node.array("offset", weights.shape[1]))

    def then(self, after: Map) -> Map:
        if isinstance(after, Affine):  # one product in place of two
            return Affine(self.weights @ after.weights, self.offset @ after.weights + after.offset)
        return super().then(after)


@dataclass(frozen=True, eq=False)
class Softmax(Map):
    """The map that turns each block of logits into probabilities, and passes other entries on.

    `blocks` has the number of entries in each block. A block of a single entry holds no logits.
    """

    blocks: tuple[int, ...]
    kind = "softmax"

    @property
    def width(self) -> int:
        return sum(self.blocks)

    def arrays(self) -> dict[str, Host]:
        return {}

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        xp = ops.xp
        parts = []
        for start, stop in pairwise(accumulate(self.blocks, initial=0)):
            part = rows[:, start:stop]
            parts.append(softmax(xp, part) if stop - start > 1 else part)
        return xp.concat(parts, axis=1)

    def write(self) -> Tree:
        return {"kind": self.kind, "blocks": self.blocks}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        blocks = node.items("blocks", int)
        if sum(blocks) != columns or min(blocks) < 1:
            raise InvalidValueError("the blocks do not add up to the columns")
        return cls(blocks)


@dataclass(frozen=True, eq=False)
class Residual(Map):
    """The map x -> (x - scores(x) `loadings`) `kept` + `fill`, which erases part of a row.

    `kept` is 0 for a column that is removed whole, and `fill` is then its mean. The subtraction
    would leave rounding errors there that still follow the column, and any scaler would restore it.
    """

    scores: Map
    loadings: Host
    kept: Host
    fill: Host
    kind = "residual"

    @property
    def width(self) -> int:
        return len(self.kept)

    @property
    def footprint(self) -> int:
        return max(self.width, self.scores.footprint)

    def arrays(self) -> dict[str, Host]:
        own = {"loadings": self.loadings, "kept": self.kept, "fill": self.fill}
        return own | prefixed("scores", self.scores.arrays())

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        scores = self.scores.apply(ops, under("scores", arrays), rows, dtype)
        kept = arrays["kept"]
        residual = ops.less_product(
            ops.astype(rows, dtype) * kept, scores, (arrays["loadings"] * kept).T
        )
        residual += arrays["fill"]
        return residual

    def write(self) -> Tree:
        return {"kind": self.kind, **vars(self), "scores": self.scores.write()}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        scores = read_map(node.node("scores"), columns, supplied)
        loadings = node.array("loadings", scores.width, columns)
        return cls(scores, loadings, node.array("kept", columns), node.array("fill", columns))


@dataclass(frozen=True, eq=False)
class Chain(Map):
    """A map that applies several `maps` in turn."""

    maps: tuple[Map, ...]
    kind = "chain"

    @property
    def steps(self) -> tuple[Map, ...]:
        return self.maps

    @property
    def width(self) -> int:
        return self.maps[-1].width

    @property
    def kernel(self) -> Kernel:
        return self.maps[0].kernel

    @property
    def stored_rows(self) -> int:
        return sum(step.stored_rows for step in self.maps)

    @property
    def footprint(self) -> int:
        return max(step.footprint for step in self.maps)

    def arrays(self) -> dict[str, Host]:
        named = (prefixed(str(j), step.arrays()) for j, step in enumerate(self.maps))
        return {name: array for arrays in named for name, array in arrays.items()}

    def arrays_on(self, ops: Adapter, dtype: str, input_dtype: str) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for j, step in enumerate(self.maps):
            arrays |= prefixed(str(j), step.arrays_on(ops, dtype, input_dtype))
        return arrays

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        for j, step in enumerate(self.maps):
            rows = step.apply(ops, under(str(j), arrays), rows, dtype)
        return rows

    def on_sparse(self) -> SparseFunction | None:
        match self.maps:
            case CentredColumns(shift), Affine(weights, offset), *rest:
                first: SparseFunction | None = partial(_centred_product, shift, weights, offset)
            case start, *rest:
                first = start.on_sparse()
        if first is None or not rest:
            return first
        after = Chain(tuple(rest)).place_on_host()
        return lambda block: after(first(block))

    def write(self) -> Tree:
        return {"kind": self.kind, "steps": [step.write() for step in self.maps]}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        maps: list[Map] = []
        for step in node.nodes("steps"):
            maps.append(read_map(step, maps[-1].width if maps else columns, supplied))
        return maps[0].then(cls(tuple(maps[1:])))

    def then(self, after: Map) -> Map:
        return Chain(self.maps[:-1] + self.maps[-1].then(after).steps)


def _centred_product(shift: Host, weights: Host, offset: Host, block: Any) -> Host:
    """Compute (block - shift) weights + offset for a sparse `block`, without making it dense."""
    return np.asarray(CentredSparse.of(block, shift).times(weights) + offset)


def prefixed(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """Put `prefix` before the name of each array, so that a map can hold those of its parts."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, Array]:
    """Pick the arrays whose names have this `prefix`, and take it off, which undoes `prefixed`."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
