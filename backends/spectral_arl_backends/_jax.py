"""The adapter for JAX.

Each operation on a block is compiled once for its shape, and reuses its accumulator's memory.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ._numpy import HOST
from ._standard import Adapter, Array, Host, Unavailable

_INSTALL = "pip install 'jax[cuda13]' (cuda12 for a CUDA 12 driver)"


def _exp_product(a: Array, b: Array) -> Array:
    return jnp.exp(a @ b.T)


def _subtract_product(c: Array, a: Array, b: Array) -> Array:
    return c - a @ b.T


def _l1_distances(a: Array, b: Array) -> Array:
    """The city-block distances between the rows of `a` and `b`, added up column by column."""

    def add_column(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + jnp.abs(columns[0][:, None] - columns[1]), None

    start = jnp.zeros((a.shape[0], b.shape[0]), a.dtype)
    return lax.scan(jax.checkpoint(add_column), start, (a.T, b.T), unroll=8)[0]


def _centred(block: Array, origin: Array, scales: Array, dtype: str) -> Array:
    return Adapter(jnp, None).centred(block, origin, scales, dtype)


def _subtract_square(c: Array, a: Array) -> Array:
    """Compute c - a a' from three quarters of the product, as its two corners are transposes."""
    top, bottom = a[: len(a) // 2], a[len(a) // 2 :]
    corner = bottom @ top.T
    return c - jnp.block([[top @ top.T, corner.T], [corner, bottom @ bottom.T]])


def _add_triangle(total: Array, block: Array) -> Array:
    """Compute total + block' block as a symmetric product, which needs only one triangle."""
    zeros = jnp.zeros(total.shape, block.dtype)
    return total + lax.linalg.symmetric_product(block.T, zeros, symmetrize_output=True)


def _solve_triangular(factor: Array, b: Array, transpose: bool) -> Array:
    return lax.linalg.triangular_solve(factor, b, left_side=True, lower=True, transpose_a=transpose)


exp_product = jax.jit(_exp_product)
subtract_product = jax.jit(_subtract_product, donate_argnums=0)
l1_distances = jax.jit(_l1_distances)
centred = jax.jit(_centred, static_argnums=3)
subtract_square = jax.jit(_subtract_square, donate_argnums=0)
add_triangle = jax.jit(_add_triangle, donate_argnums=0)  # syrk on CUDA, a full product elsewhere
solve_triangular = jax.jit(_solve_triangular, static_argnums=2)


class JaxAdapter(Adapter):
    """JAX on one `device`, which is None for an array that is traced or on several devices."""

    @property
    def on_gpu(self) -> bool:
        platform = self.device.platform if self.device else jax.default_backend()
        return bool(platform != "cpu")

    @property
    def fixed_shapes(self) -> bool:
        return True

    @property
    def for_matrices(self) -> Adapter:
        """The adapter for one-off algebra: this one on a GPU, and NumPy's on a CPU.

        On a CPU, JAX takes longer to compile such a step than to run it, and calls the same LAPACK.
        """
        return self if self.on_gpu else HOST

    @property
    def has_float64(self) -> bool:
        return True

    @property
    def compute_capability(self) -> str:
        found = str(getattr(self.device or jax.devices()[0], "compute_capability", ""))
        return found if re.fullmatch(r"\d+\.\d", found) else ""  # AMD's cards have names here

    def describe(self) -> str:
        return str((self.device or jax.devices()[0]).device_kind)

    @contextmanager
    def context(self) -> Iterator[None]:
        # Both settings are thread-local. Without them JAX cuts float64 to float32, and float32
        # products to TF32, in silence.
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            yield

    def free_memory(self) -> int:
        statistics = (self.device or jax.devices()[0]).memory_stats()
        if not statistics:
            return super().free_memory()
        return int(statistics["bytes_limit"] - statistics["bytes_in_use"])

    def default_float(self) -> str:
        return str(jax.dtypes.canonicalize_dtype(np.float64))

    def from_host(self, x: Host, dtype: str = "float64") -> Array:
        with jax.enable_x64(True):
            return jax.device_put(np.ascontiguousarray(x, dtype=dtype), self.device)

    def untraced(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = jax.ensure_compile_time_eval()
        return context

    def to_host(self, x: Array) -> Host:
        return np.asarray(x)

    def detach(self, x: Array) -> Array:
        return lax.stop_gradient(x) if self.is_traced(x) else x

    def least_of_rows(self, x: Array) -> Array:
        # JAX traces argmin once more when it compiles, by when 64-bit types may be off again.
        positions = self.xp.arange(x.shape[1])
        is_least = x == x.min(axis=1, keepdims=True)
        return self.xp.where(is_least, positions, x.shape[1] - 1).min(axis=1)

    def is_traced(self, x: Array) -> bool:
        return isinstance(x, jax.core.Tracer)

    def take_rows(self, x: Array, rows: slice | Host) -> Array:
        with jax.enable_x64(True):
            spec = jax.typeof(x).sharding.spec
            if any(spec):  # x is sharded over a mesh with explicit axes
                return _take_sharded_rows(x, rows, spec)
            if isinstance(rows, slice) and self.is_traced(x):
                return x[rows]  # a 64-bit offset could not be transposed once x64 is off again
            if isinstance(rows, slice):  # a static slice would compile once for each offset
                start, stop, _ = rows.indices(x.shape[0])
                return lax.dynamic_slice_in_dim(x, start, stop - start)
            return super().take_rows(x, rows)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        if any(jax.typeof(x).sharding.spec) and x.shape != shape:
            return jnp.reshape(x, shape, out_sharding=_replicated(x))
        return jnp.reshape(x, shape)

    def all_finite(self, x: Array) -> bool:
        try:
            return super().all_finite(x)
        except jax.errors.TracerBoolConversionError:
            return True

    def differentiable(self, f: Callable[[Array, str], Array], x: Array, dtype: str) -> Array:
        run = partial(super().differentiable, f)
        if dtype == "float32" or jax.config.jax_enable_x64 or not self.is_traced(x):
            return run(x, dtype)

        # The backward pass runs after the context has closed, where float64 does not exist. So
        # values are computed in float64, and derivatives in float32.
        def narrow(x: Array) -> Array:
            return run(x, "float32")

        wide = jax.custom_jvp(self._mappable(lambda x: run(x, dtype)))
        wide.defjvp(lambda xs, tangents: (wide(*xs), jax.jvp(narrow, xs, tangents)[1]))
        return wide(x)

    def _mappable(self, f: Callable[[Array], Array]) -> Any:
        """Give `f` a rule for vmap, which would otherwise trace it again outside `context`."""

        def rule(size: int, mapped: Any, x: Array) -> tuple[Array, bool]:
            with self.context():
                return self._mappable(jax.vmap(f))(x), True

        function = jax.custom_batching.custom_vmap(f)
        function.def_vmap(rule)
        return function

    def exp_product(self, a: Array, b: Array) -> Array:
        return exp_product(a, b)

    def subtract_product(self, c: Array, a: Array, b: Array) -> Array:
        return subtract_product(c, a, b)

    def l1_distances(self, a: Array, b: Array) -> Array:
        return l1_distances(a, b)

    def subtract_square(self, c: Array, a: Array) -> Array:
        return subtract_square(c, a)

    def centred(self, block: Array, origin: Array, scales: Array | None, dtype: str) -> Array:
        return centred(block, origin, scales, dtype)

    def add_gram(self, total: Any, block: Array) -> Any:
        if not self.on_gpu:
            # XLA has no syrk for a CPU. SciPy's BLAS, on which JAX also runs its factorisations,
            # reads the block where it lies.
            return HOST.add_gram(total, np.asarray(block))
        if total is None:
            total = jnp.zeros((block.shape[1],) * 2, jnp.float64, device=self.device)
        # Stay one block ahead of the device at most, or queued blocks would fill its memory.
        return add_triangle(jax.block_until_ready(total), block)

    def finish_gram(self, total: Any) -> Array:
        return total if self.on_gpu else self.from_host(HOST.finish_gram(total))

    def solve_triangular(
        self, factor: Array, b: Array, *, transpose: bool = False, consume: bool = False
    ) -> Array:
        return solve_triangular(factor, b, transpose)


def _replicated(x: Array) -> Any:
    """The sharding that puts a whole copy of a result on every device of the mesh of `x`.

    JAX will not guess where a part of a sharded array belongs, so it has to be told.
    """
    mesh = (jax.typeof(x) if isinstance(x, jax.core.Tracer) else x).sharding.mesh
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())


def _take_sharded_rows(x: Array, rows: slice | Host, spec: Any) -> Array:
    """Select `rows` of an array that is sharded as `spec` says, and copy them to every device.

    If all the rows are wanted, and no other axis is sharded, `x` is returned as it is.
    """
    whole = isinstance(rows, slice) and rows.indices(len(x)) == (0, len(x), 1)
    if whole and not any(spec[1:]):
        return x
    positions = np.arange(*rows.indices(len(x))) if isinstance(rows, slice) else rows
    return x.at[positions.astype("int32")].get(out_sharding=_replicated(x))


def owning(x: Array) -> Adapter:
    """The adapter for the device that holds the JAX array `x`."""
    devices = () if isinstance(x, jax.core.Tracer) else x.devices()
    return JaxAdapter(jnp, next(iter(devices)) if len(devices) == 1 else None)


def connect(device: int | str | None) -> Adapter:
    """The adapter for "cpu", "gpu", a GPU's number, or JAX's default device if `device` is None.

    Raises `Unavailable` if JAX finds no such device.
    """
    if device is None:
        platform = None
    elif device == "cpu":
        platform = "cpu"
    else:
        platform = "gpu"
    number = device if isinstance(device, int) else 0
    try:
        return JaxAdapter(jnp, jax.devices(platform)[number])
    except (RuntimeError, IndexError) as error:
        raise Unavailable(
            f"JAX finds no device {device!r} ({error}). Check nvidia-smi, and {_INSTALL}."
        ) from error
