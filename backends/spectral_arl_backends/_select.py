"""Find an adapter, importing only the library that is asked for."""

import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from ._layer import HostArrays, RowFunction
from ._standard import Adapter, Array, Host, Unavailable

NAMES = ("numpy", "cupy", "jax", "torch")

_INSTALL = {
    "numpy": "pip install numpy scipy",
    "cupy": "pip install 'cupy-cuda13x[ctk]' (cupy-cuda12x for a CUDA 12 driver)",
    "jax": "pip install jax (for a GPU, 'jax[cuda13]')",
    "torch": "pip install torch",
}
_ARRAY_TYPES = {"numpy": "ndarray", "cupy": "ndarray", "jax": "Array"}


def adapter_for(x: object) -> Adapter | None:
    """The adapter for the library and device of `x`, or None if `x` is not an array."""
    if hasattr(type(x), "requires_grad_") and hasattr(type(x), "__torch_function__"):
        from ._torch import owning  # torch.compile cannot follow a search of sys.modules

        return owning(x)
    for name, array_type in _ARRAY_TYPES.items():
        if isinstance(x, getattr(sys.modules.get(name), array_type, ())):
            adapter: Adapter = _module(name).owning(x)
            return adapter
    if hasattr(x, "__array_namespace__") and not isinstance(x, np.generic):
        return Adapter(array_api_compat.array_namespace(x), array_api_compat.device(x))
    return None


def to_host(x: Array) -> Host:
    """Convert an array of any library, or a nested list, to a NumPy array."""
    owner = adapter_for(x)
    return owner.to_host(x) if owner else np.asarray(x)


def adapter_named(name: str, device: int | str | None = None) -> Adapter:
    """The adapter for the library `name` on "cpu", "gpu", a GPU's number, or its default device.

    Raises `Unavailable` if the library or the device cannot be used.
    """
    try:
        module = _module(name)
    except (ImportError, OSError) as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == name
        cause = "is not installed" if missing else f"does not load ({error})"
        raise Unavailable(f"the {name} package {cause}. To add it: {_INSTALL[name]}.") from error
    adapter: Adapter = module.connect(device)
    return adapter


def best_adapter(device: int | str | None = None) -> Adapter:
    """The adapter for the first library that has a working GPU, and otherwise for NumPy."""
    if device == "cpu":
        return adapter_named("numpy")
    names = ["cupy", "torch"]
    # JAX reserves most of a card when it starts, so it is tried last, and only with a GPU plugin.
    if find_spec("jax_plugins"):
        names.append("jax")
    for name in names:
        with suppress(Unavailable):
            return adapter_named(name, "gpu" if device is None else device)
    return adapter_named("numpy")


def layer_in(name: str, function: RowFunction, arrays: HostArrays) -> Any:
    """Make `function` and its `arrays` into a layer of the library `name`, "torch" or "jax".

    Raises ImportError if that library is not installed.
    """
    if not find_spec(name):
        raise ImportError(f"to_{name}() needs the {name} package. To add it: {_INSTALL[name]}.")
    return import_module(f"{__package__}._{name}_layer").Layer(function, arrays)


def _module(name: str) -> ModuleType:
    """The module that holds the adapter for the library `name`, imported at first use.

    `connect` is the last name that each such module defines. If it is absent, another thread is
    still importing the module, and `import_module` waits for that to finish.
    """
    path = f"{__package__}._{name}"
    module = sys.modules.get(path)
    return module if module and hasattr(module, "connect") else import_module(path)
