"""Adapters that give each array library the operations that the array API standard lacks.

This package is internal to spectral_arl.
"""

from ._host import ForkSafeLock
from ._layer import RowFunction
from ._select import NAMES, adapter_for, adapter_named, best_adapter, layer_in, to_host
from ._sparse import densified, is_sparse_tensor, stored_values, to_scipy
from ._standard import Adapter, Array, Host, Unavailable

__all__ = [
    "NAMES",
    "Adapter",
    "Array",
    "ForkSafeLock",
    "Host",
    "RowFunction",
    "Unavailable",
    "adapter_for",
    "adapter_named",
    "best_adapter",
    "densified",
    "is_sparse_tensor",
    "layer_in",
    "stored_values",
    "to_host",
    "to_scipy",
]
