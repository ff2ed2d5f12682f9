"""What the benchmarks need of CuPy, beyond what the tests' double gives the adapter."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import pytest

from spectral_arl_backends import Adapter


def is_double(ops: Adapter) -> bool:
    return ops.describe() == "Test double"


@contextmanager
def in_place_of_cupy() -> Iterator[None]:
    """Run our CuPy adapter, and the bare routines, over the tests' double."""
    from tests import cupy_double

    with pytest.MonkeyPatch.context() as patch, contextmanager(cupy_double.install)(patch):
        extend(cupy_double, patch)
        yield


def extend(double: ModuleType, patch: pytest.MonkeyPatch) -> None:
    """Give an installed `double` CuPy's memory hooks, and a wait for the device."""
    hooks, allocate = [], double.allocate

    class MemoryHook:
        def __enter__(self) -> "MemoryHook":
            hooks.append(self)
            return self

        def __exit__(self, *_: object) -> None:
            hooks.remove(self)

    def allocate_and_tell(host: object) -> None:
        allocate(host)
        for hook in hooks:
            hook.malloc_postprocess(device_id=double.state.device)

    patch.setattr(double, "allocate", allocate_and_tell)
    patch.setattr(sys.modules["cupy"].cuda, "MemoryHook", MemoryHook, raising=False)
    # The double's arithmetic has finished by the time that it returns.
    patch.setattr(double.Device, "synchronize", lambda device: None, raising=False)
