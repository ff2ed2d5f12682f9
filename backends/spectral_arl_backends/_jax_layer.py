"""A fitted function of rows as a callable pytree of JAX."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

from ._jax import JaxAdapter
from ._layer import HostArrays, RowFunction
from ._standard import Array

_OPS = JaxAdapter(jnp, None)


@dataclass(frozen=True)
class _Static:
    """The static part of a layer's pytree: everything but its floating-point arrays.

    Only `digest`, a hash of the arrays, is compared, so layers of one model are equal in any
    process. `positions` has the integer arrays, which `jax.grad` would refuse as leaves.
    """

    digest: bytes
    function: Any = field(default=None, compare=False)
    positions: HostArrays = field(default_factory=dict, compare=False, repr=False)


class Layer:
    """A fitted map of the last axis. Its leaves are the `arrays`, which are also attributes."""

    def __init__(self, function: RowFunction, arrays: HostArrays) -> None:
        digest = hashlib.sha256(repr({k: a.shape for k, a in arrays.items()}).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
        positions = {k: a for k, a in arrays.items() if a.dtype.kind != "f"}
        dtype = jax.dtypes.canonicalize_dtype(function.dtype)
        self._static = _Static(digest.digest(), function, positions)
        self.arrays = {k: jnp.array(a, dtype) for k, a in arrays.items() if k not in positions}

    def __call__(self, x: Array) -> Array:
        """Map the last axis of `x`, in float32 or wider. The result has the float type of `x`."""
        x = jnp.asarray(x)
        static = self._static
        wide = any(a.dtype == jnp.float64 for a in (x, *self.arrays.values()))
        dtype = jax.dtypes.canonicalize_dtype(jnp.float64 if wide else jnp.float32)
        arrays = {k: jnp.asarray(a, dtype) for k, a in self.arrays.items()}
        arrays |= {k: jnp.asarray(a) for k, a in static.positions.items()}
        with jax.default_matmul_precision("highest"):
            Z = static.function(_OPS, arrays, x.astype(dtype), dtype.name)
        return Z.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else Z

    def __getattr__(self, name: str) -> Array:
        try:
            return vars(self)["arrays"][name]
        except KeyError:
            raise AttributeError(f"The layer has no array {name!r}.") from None

    def __repr__(self) -> str:
        return f"Layer({self._static.function})"


def _from_leaves(static: _Static, children: Any) -> Layer:
    """Rebuild a layer from its flattened pytree, whose leaves may be tracers or placeholders."""
    layer = object.__new__(Layer)
    layer._static = static
    (layer.arrays,) = children
    return layer


jax.tree_util.register_pytree_with_keys(
    Layer,
    lambda layer: ([(jax.tree_util.GetAttrKey("arrays"), layer.arrays)], layer._static),
    _from_leaves,
)
export.register_pytree_node_serialization(
    Layer,
    serialized_name="spectral_arl.Layer",
    serialize_auxdata=lambda static: static.digest,
    deserialize_auxdata=_Static,
)
