"""Where a job runs: its device, memory, blocks of rows and progress bars."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from spectral_arl_backends import NAMES, Adapter, Unavailable, adapter_named, best_adapter

from . import checks
from .errors import BackendFallbackWarning, InsufficientMemoryError, InvalidValueError, warn

T = TypeVar("T")
P = ParamSpec("P")

# The adapters that the current call has used, for `releases_device`.
_devices: ContextVar[set[Adapter]] = ContextVar("devices")

_PATIENCE = 1.0  # seconds before a progress bar that nobody asked for appears
_USABLE = 0.85  # the share of free memory that a job may use; allocators and libraries need some
_BYTES = {"": 1, **{p: 1000 ** (i + 1) for i, p in enumerate("kmgt")}}
_BYTES |= {p + "i": 1024 ** (i + 1) for i, p in enumerate("kmgt")}


@dataclass(frozen=True)
class Backend:
    """The array library to compute with, and its device, precision and memory limit.

    Parameters
    ----------
    name : {"numpy", "cupy", "jax", "torch", "auto"} or None
        None follows X. "auto" takes the first library that has a working GPU, otherwise NumPy.
    device : int or str, optional
        "cpu", "cuda", "cuda:1", or a GPU's number. By default, the device of X if X belongs to
        this library, otherwise the library's first GPU if it has one.
    dtype : {"float32", "float64"}, optional
        The precision of the large products. By default float32 for float32 and 16-bit X, and
        float64 for the rest, but mixed precision for a large kernel fit where that is much faster.
        A problem that float32 cannot solve accurately is redone in float64.
    memory_limit : int or str, optional
        The most memory that a fit allocates on the device, in bytes or as in "2GiB". By default,
        85% of what is free.

    Examples
    --------
    >>> Backend("cupy", dtype="float32", memory_limit="2GiB").memory_limit
    2147483648
    """

    name: str | None = None
    _: KW_ONLY
    device: int | str | None = None
    dtype: Any = None
    memory_limit: int | str | None = None

    def __post_init__(self) -> None:
        if self.name is not None:
            checks.choice("backend", self.name, (*NAMES, "auto"), "sa.Backend(...)")
        object.__setattr__(self, "device", _device(self.device))
        object.__setattr__(self, "dtype", _dtype(self.dtype))
        object.__setattr__(self, "memory_limit", _size(self.memory_limit))


def _device(device: Any) -> int | str | None:
    """Check the `device` argument, and return it as "cpu", "gpu", a GPU's number or None."""
    if device is None:
        return None
    match = re.fullmatch(r"(cpu)|(cuda|gpu)|(?:cuda:|gpu:)?(\d+)", str(device))
    if not match:
        raise InvalidValueError(
            f'device must be "cpu", "cuda", "cuda:1" or a GPU\'s number; got device={device!r}.'
        )
    is_cpu, is_any_gpu, number = match.groups()
    if is_cpu:
        return "cpu"
    if is_any_gpu:
        return "gpu"
    return int(number)


def _dtype(dtype: Any) -> str | None:
    """Check the `dtype` argument, which may be any library's type, and return its name."""
    if dtype is None:
        return None
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    return checks.choice("dtype", "float64" if dtype is float else name, ("float32", "float64"))


def _size(size: Any) -> int | None:
    """Check the `memory_limit` argument, and return it in bytes."""
    if isinstance(size, str):
        match = re.fullmatch(r"(\d+(?:\.\d*)?) ?((?:[kmgt]i?)?)b?", size.strip().lower())
        if not match:
            raise InvalidValueError(
                f'memory_limit must be bytes, or a size such as "2GiB"; got {size!r}.'
            )
        size = float(match[1]) * _BYTES[match[2]]
    return None if size is None else int(checks.number("memory_limit", size, 1))


def as_backend(backend: Backend | str | None) -> Backend:
    return backend if isinstance(backend, Backend) else Backend(backend)


def connect(backend: Backend, home: Adapter) -> tuple[Adapter, str]:
    """The adapter that `backend` asks for, given data on `home`, and a warning or "".

    If that library or device cannot be used, the adapter is NumPy's, and the warning says why.
    """
    name, device = backend.name or home.name, backend.device
    try:
        if device is None and (name == home.name or (name == "auto" and home.on_gpu)):
            if not home.has_float64:
                raise Unavailable(f"device {home.device} has no float64. Move X to the CPU.")
            return home, ""
        if name == "auto":
            return best_adapter(device), ""
        return adapter_named(name, device), ""
    except Unavailable as cause:
        reason = f'backend="{name}" cannot be used, so NumPy runs in its place: {cause}'
        return adapter_named("numpy"), reason


def bytes_text(size: float) -> str:
    """A number of bytes as a message shows it, such as "1.5 GiB"."""
    power = min(4, int(np.log2(max(size, 1))) // 10)
    return f"{size / 1024**power:.3g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


@dataclass(frozen=True)
class Workspace:
    """The device that a `Backend` resolves to on this machine, and what a job may use there.

    `ops` computes on the device, `memory` is the most bytes to allocate, and `progress` is as in
    `track`.
    """

    backend: Backend
    ops: Adapter
    memory: int
    progress: bool | None = False

    @classmethod
    def open(cls, backend: Backend, ops: Adapter, progress: bool | None = False) -> "Workspace":
        """A workspace on `ops` with the backend's memory limit, or else most of what is free."""
        return cls(backend, ops, int(backend.memory_limit or _USABLE * ops.free_memory()), progress)

    @classmethod
    def on(cls, ops: Adapter) -> "Workspace":
        """A workspace on `ops`, or on NumPy if that device has no float64."""
        return cls.open(Backend(), connect(Backend(), ops)[0])

    @property
    def gpu(self) -> "Workspace | None":
        """This workspace if it is on a GPU, or else None."""
        return self if self.ops.on_gpu else None

    def check_memory(self, size: float, job: str, fix: str) -> None:
        """Refuse a `job` that needs `size` bytes if they are not available, and advise `fix`."""
        if size > self.memory:
            have = "memory_limit allows" if self.backend.memory_limit else "the free memory is"
            raise InsufficientMemoryError(
                job + f" needs {bytes_text(size)}, but {have} {bytes_text(self.memory)}. " + fix
            )

    def block_rows(self, width: int, dtype: str = "float64") -> int:
        """How many rows of `width` numbers to work on at once, within the memory."""
        return max(1, min(block_rows(self.ops, width, dtype), self.memory // (128 * width)))

    def track(self, steps: Sequence[T], label: str) -> Iterable[T]:
        return track(steps, label, self.progress)

    def on_host(self) -> "Workspace":
        """This workspace in NumPy, with no progress bar, for small side problems."""
        return replace(self, ops=adapter_named("numpy"), progress=False)

    def for_small_problems(self) -> "Workspace":
        """A workspace with no progress bar for small side problems: on the GPU, or in NumPy.

        A GPU keeps them because it would otherwise wait for the host's arithmetic.
        """
        return replace(self, progress=False) if self.gpu else self.on_host()


def open_workspace(
    backend: Backend | str | None, home: Adapter, progress: bool | None = False
) -> Workspace:
    """The workspace for a user's `backend` and data on `home`. A fallback to NumPy warns."""
    backend = as_backend(backend)
    progress = None if progress is None else checks.flag("progress", progress)
    ops, fallback = connect(backend, home)
    if fallback:
        warn(fallback, BackendFallbackWarning)
    _devices.get(set()).add(ops)
    return Workspace.open(backend, ops, progress)


def releases_device(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that, when it ends, its GPUs get back the memory left in pools."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _devices.set(used := set[Adapter]())
        try:
            return function(*args, **kwargs)
        finally:
            _devices.reset(token)
            for ops in used:
                ops.release()

    return call


def block_rows(ops: Adapter, width: int, dtype: str) -> int:
    """How many rows of `width` numbers make a block that runs at full speed."""
    row_bytes = width * np.dtype(dtype).itemsize
    if ops.on_gpu:
        fastest = 2**29 // row_bytes
    else:  # the allocator reuses blocks under 32 MiB, and maps larger ones afresh each time
        fastest = max(2**24 // row_bytes, min(512, 2**27 // row_bytes))
    longest = 2**16 if ops.on_gpu else 2**13  # bounds the rounding of a float32 sum
    return max(1, min(fastest, longest))


def row_blocks(count: int, most: int) -> Iterator[slice]:
    """Cut `count` rows into slices of at most `most` rows, all of one length but the last."""
    size = -(-count // -(-count // most)) if count else 1
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def track(steps: Sequence[T], label: str, progress: bool | None) -> Iterable[T]:
    """Wrap `steps` in a progress bar if `progress` is True, or is None and someone is watching."""
    wants_bar = _watched() if progress is None else progress
    if not wants_bar:
        return steps
    from tqdm import tqdm

    if _in_notebook() and "ipywidgets" in sys.modules:
        from tqdm.notebook import tqdm
    bar: Iterable[T] = tqdm(steps, label, leave=False, delay=0 if progress else _PATIENCE)
    return bar


def _watched() -> bool:
    """Whether a person can see a progress bar, in a notebook or a terminal."""
    return _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
