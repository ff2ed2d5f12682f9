"""A fitted function of rows, in the form from which a layer of a network is made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ._standard import Adapter, Array, Host


@dataclass(frozen=True, eq=False)
class RowFunction:
    """A fitted map as a pure function, with what a PyTorch or JAX layer needs to know of it.

    ``apply(ops, arrays, rows, dtype)`` maps rows of shape (n, `columns`) to (n, `width`). A layer
    holds its arrays in `dtype`, and never in a type narrower than `narrowest`. `cancels` is True if
    large terms cancel in the map's products, so that they cannot run in TF32. `name` says what was
    fitted, for messages.
    """

    apply: Callable[[Adapter, Mapping[str, Array], Array, str], Array]
    columns: int
    width: int
    dtype: str
    narrowest: str
    cancels: bool
    name: str

    def __call__(self, ops: Adapter, arrays: Mapping[str, Array], x: Array, dtype: str) -> Array:
        """Apply the map along the last axis of `x`. Both `x` and the `arrays` have this `dtype`."""
        shape = x.shape
        if not shape or shape[-1] != self.columns:
            raise ValueError(
                f"The {self.name} takes {self.columns} columns along the last axis; got shape"
                f" {tuple(shape)}. Pass the columns of the fit, in the same order."
            )
        if len(shape) == 2:
            return self.apply(ops, arrays, x, dtype)
        rows = self.apply(ops, arrays, x.reshape(-1, self.columns), dtype)
        return rows.reshape(*shape[:-1], self.width)

    def __str__(self) -> str:
        return f"{self.name}, in_features={self.columns}, out_features={self.width}"


HostArrays = Mapping[str, Host]
