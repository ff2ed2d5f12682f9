"""Recognise and convert the sparse arrays of PyTorch and JAX, in any of their layouts."""

import sys
from typing import Any

from ._select import to_host
from ._standard import Array


def is_sparse_tensor(x: object) -> bool:
    """Whether `x` is a sparse array of PyTorch or JAX. Neither library is imported to find out."""
    if hasattr(type(x), "__torch_function__"):
        return "sparse" in str(getattr(x, "layout", ""))
    return isinstance(x, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ()))


def densified(x: Any) -> Any:
    """Convert a sparse tensor to a dense one of its own library. Anything else is left as it is."""
    if not is_sparse_tensor(x):
        return x
    return x.to_dense() if hasattr(x, "to_dense") else x.todense()


def stored_values(x: Any) -> Array:
    """The stored entries of a sparse tensor, as a dense array.

    It has the library, device and autograd history of the tensor.
    """
    return x.to_sparse_coo().coalesce().values() if hasattr(x, "to_dense") else x.data


def to_scipy(x: Any) -> Any:
    """Convert a sparse matrix of PyTorch or JAX to a SciPy CSR array on the host."""
    from scipy.sparse import csr_array

    if hasattr(x, "to_dense"):  # PyTorch spells it so, and JAX "todense"
        x = x.detach().to_sparse_coo().coalesce()
        if x.dense_dim():
            return csr_array(_widened(x.to_dense()))
        values, indices = x.values(), to_host(x.indices())
    elif getattr(x, "n_sparse", 0) == 2:
        x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
        values, indices = x.data, to_host(x.indices).T
    else:
        return csr_array(_widened(x.todense()))
    # JAX pads its entries with indices that are out of range.
    inside = (indices[0] < x.shape[0]) & (indices[1] < x.shape[1])
    return csr_array((_widened(values)[inside], tuple(indices[:, inside])), tuple(x.shape))


def _widened(values: Array) -> Any:
    """Copy `values` to the host, widening floats to float32 at least, as SciPy has no narrower."""
    host = to_host(values)
    return host.astype("float32") if "float" in host.dtype.name and host.itemsize < 4 else host
