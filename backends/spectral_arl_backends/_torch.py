"""The adapter for PyTorch."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch._subclasses import FakeTensor

from ._host import SharedSetting
from ._standard import Adapter, Array, Host, Unavailable

_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
# Uploads of between these numbers of bytes go through pinned memory.
_SMALL_UPLOAD = 2**16
_LARGEST_UPLOAD = 2**29
_L1_COLUMNS = 4  # the columns whose differences `l1_distances` holds at once
_uploads = threading.local()
_CDIST_BUFFER = 2**26  # numbers. On CUDA, cdist's gradient holds rows x landmarks x columns.


def _suspend_reduced_precision(undo: ExitStack) -> None:
    """Turn off TF32 and bfloat16 for float32 products, and put on `undo` what restores them.

    PyTorch has an old flag and new ones, and raises on reading them if they disagree.
    """
    libraries: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]
    chosen = [library.fp32_precision for library in libraries]
    if set(chosen) <= {"none", "ieee"}:
        return
    for library, precision in zip(libraries, chosen, strict=True):
        undo.callback(setattr, library, "fp32_precision", precision)
    with suppress(RuntimeError):  # they disagree already, so only the new ones were set
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


_FULL_PRECISION = SharedSetting(_suspend_reduced_precision)


class TorchAdapter(Adapter):
    """PyTorch on one `device`, which is a `torch.device`."""

    @property
    def on_gpu(self) -> bool:
        return bool(self.device.type != "cpu")

    @property
    def has_float64(self) -> bool:
        return self.device.type in ("cpu", "cuda")

    @property
    def compute_capability(self) -> str:
        if self.device.type != "cuda" or torch.version.hip:
            return ""
        return "{}.{}".format(*torch.cuda.get_device_capability(self.device))

    def describe(self) -> str:
        cuda = self.device.type == "cuda"
        return str(torch.cuda.get_device_name(self.device) if cuda else self.device)

    @contextmanager
    def context(self) -> Iterator[None]:
        """Undo, for the moment, the user's choice of autocast, TF32 or bfloat16 products."""
        kind = self.device.type
        is_cast = kind != "meta" and torch.is_autocast_enabled(kind)
        no_autocast = torch.autocast(kind, enabled=False) if is_cast else nullcontext()
        full_precision = nullcontext() if torch.compiler.is_compiling() else _FULL_PRECISION
        with no_autocast, full_precision:
            yield

    def free_memory(self) -> int:
        if self.device.type != "cuda":
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)

    def default_float(self) -> str:
        return str(torch.get_default_dtype()).removeprefix("torch.")

    def from_host(self, x: Host, dtype: str = "float64") -> Array:
        # PyTorch has no read-only tensors and no negative strides, not even on an axis of length 1.
        host = np.require(x, dtype, ["C", "W"])
        if any(stride < 0 for stride in host.strides):
            host = host.copy()
        tensor = torch.from_numpy(host)
        if self.device.type == "cuda" and _SMALL_UPLOAD <= host.nbytes <= _LARGEST_UPLOAD:
            return _upload(tensor, self.device)
        return tensor.to(self.device)

    def release(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def untraced(self) -> AbstractContextManager[Any]:
        """Leave inference mode, as a tensor that was made in it could not enter autograd later."""
        context: AbstractContextManager[Any] = torch.inference_mode(False)
        return context

    def to_host(self, x: Array) -> Host:
        x = x.detach().cpu()
        if x.dtype == torch.bfloat16:  # which NumPy lacks
            x = x.float()
        host: Host = x.numpy()
        return host

    def detach(self, x: Array) -> Array:
        return x.detach()

    def is_traced(self, x: Array) -> bool:
        if torch.compiler.is_compiling() or isinstance(x, FakeTensor):
            return True
        # Under torch.func, even a tensor from outside the function cannot be read on the host.
        return isinstance(x, torch.Tensor) and _is_wrapped(x.detach())

    def all_finite(self, x: Array) -> bool:
        if torch.compiler.is_compiling():
            return True
        try:
            return super().all_finite(x)
        except RuntimeError as error:
            if "vmap" not in str(error):
                raise
            return True

    def exp_product(self, a: Array, b: Array) -> Array:
        return (a @ b.T).exp_()

    def subtract_product(self, c: Array, a: Array, b: Array) -> Array:
        return c.addmm_(a, b.T, alpha=-1)

    def l1_distances(self, a: Array, b: Array) -> Array:
        # cdist cannot be exported, and on CUDA it gives each pair of rows a whole block of threads.
        if self.is_traced(a) or (a.is_cuda and not a.requires_grad):
            parts = zip(a.split(_L1_COLUMNS, 1), b.split(_L1_COLUMNS, 1), strict=True)
            return sum((left[:, None] - right).abs().sum(2) for left, right in parts)
        if not a.requires_grad:
            return torch.cdist(a, b, p=1)
        pieces = a.split(max(1, _CDIST_BUFFER // b.numel()))
        return torch.cat([torch.cdist(piece, b, p=1) for piece in pieces])

    def add_diagonal(self, a: Array, values: Array | float) -> Array:
        a.diagonal().add_(values)
        return a

    def _cholesky(self, a: Array, consume: bool) -> Array:
        factor, info = torch.linalg.cholesky_ex(a)
        factor.diagonal().masked_fill_(info != 0, torch.nan)
        return factor

    def solve_triangular(
        self, factor: Array, b: Array, *, transpose: bool = False, consume: bool = False
    ) -> Array:
        return torch.linalg.solve_triangular(factor.T if transpose else factor, b, upper=transpose)


def _upload(tensor: Array, device: Any) -> Array:
    """Copy `tensor` to a CUDA `device` through pinned memory, so that the host need not wait.

    It waits only for the upload before the last, which bounds the pinned memory in use.
    """
    pending = vars(_uploads).setdefault("events", deque())
    if len(pending) == 2:
        pending.popleft().synchronize()
    placed = tensor.pin_memory().to(device, non_blocking=True)
    pending.append(torch.cuda.current_stream(device).record_event())
    return placed


def owning(x: Array) -> Adapter:
    """The adapter for the device that holds the tensor `x`."""
    return TorchAdapter(xp, x.device)


def connect(device: int | str | None) -> Adapter:
    """The adapter for "cpu", "gpu" or a GPU's number. None means a GPU if there is one.

    Raises `Unavailable` if PyTorch cannot run there.
    """
    if device == "cpu" or (device is None and not torch.cuda.is_available()):
        return TorchAdapter(xp, torch.device("cpu"))
    if torch.version.cuda is None and torch.version.hip is None:
        raise Unavailable("the PyTorch package is a CPU build. Install a CUDA build of torch.")
    if not torch.cuda.is_available():
        raise Unavailable(
            "PyTorch finds no NVIDIA driver or device. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    number = device if isinstance(device, int) else torch.cuda.current_device()
    if number >= (count := torch.cuda.device_count()):
        raise Unavailable(f"there is no CUDA device {number}: choose one of 0 to {count - 1}.")
    return TorchAdapter(xp, torch.device("cuda", number))
