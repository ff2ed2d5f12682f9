"""The sparse arrays of PyTorch and JAX, in any of their layouts."""

import sys
from typing import Any

from ._select import to_host
from ._standard import Array


def is_sparse_tensor(x: object) -> bool:
    if hasattr(type(x), "__torch_function__"):
        return "sparse" in str(getattr(x, "layout", ""))
    return isinstance(x, getattr(sys.modules.get("jax.experimental.sparse"), "JAXSparse", ()))


def densified(x: Any) -> Any:
    """A sparse tensor as a dense one of its own library. Anything else is returned as it is."""
    if not is_sparse_tensor(x):
        return x
    return x.to_dense() if hasattr(x, "to_dense") else x.todense()


def stored_values(x: Any) -> Array:
    """A dense array with the library, device and autograd history of a sparse tensor."""
    return x.to_sparse_coo().coalesce().values() if hasattr(x, "to_dense") else x.data


def to_scipy(x: Any) -> Any:
    """A sparse matrix of PyTorch or JAX, as a SciPy CSR array on the host."""
    from scipy.sparse import csr_array

    if hasattr(x, "to_dense"):
        x = x.detach().to_sparse_coo().coalesce()
        if x.dense_dim():
            return csr_array(_widened(x.to_dense()))
        values, indices = x.values(), to_host(x.indices())
    elif getattr(x, "n_sparse", 0) == 2:
        x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
        values, indices = x.data, to_host(x.indices).T
    else:
        return csr_array(_widened(x.todense()))
    inside = (indices[0] < x.shape[0]) & (indices[1] < x.shape[1])  # JAX pads with others
    return csr_array((_widened(values)[inside], tuple(indices[:, inside])), tuple(x.shape))


def _widened(values: Array) -> Any:
    """SciPy has no floats narrower than float32."""
    host = to_host(values)
    return host.astype("float32") if "float" in host.dtype.name and host.itemsize < 4 else host
