"""A fitted function of rows as a PyTorch module."""

from collections.abc import Callable
from typing import Any, Self

import array_api_compat.torch as xp
import torch

from ._layer import HostArrays, RowFunction
from ._torch import TorchAdapter

_OPS = TorchAdapter(xp, None)  # a map makes no array of its own, and so needs no device


class Layer(torch.nn.Module):  # type: ignore[misc]
    """A fitted map of the last axis. It has buffers, and no parameters."""

    def __init__(self, function: RowFunction, arrays: HostArrays) -> None:
        super().__init__()
        self._function = function
        self._names = {name: _buffer_name(name) for name in arrays}
        self._first = next(self._names[n] for n, a in arrays.items() if a.dtype.kind == "f")
        with torch.inference_mode(False):  # an inference tensor cannot enter autograd later
            for name, array in arrays.items():
                dtype = getattr(torch, function.dtype) if array.dtype.kind == "f" else torch.int64
                self.register_buffer(self._names[name], torch.tensor(array, dtype=dtype))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Map the last axis of `x`, in float32 or wider. The result has the float type of `x`."""
        if not isinstance(x, torch.Tensor):
            raise TypeError(
                f"The layer takes a tensor; got {type(x).__name__}. Use torch.as_tensor, or the"
                " model's transform. If a block returns a tuple, pass its first item."
            )
        buffers: Any = self._buffers
        arrays = {name: buffers[own] for name, own in self._names.items()}
        given = x.dtype
        held = buffers[self._first].dtype  # every floating-point buffer has the type of the first
        if given is torch.float64 or held is torch.float64:
            dtype, name = torch.float64, "float64"
        else:
            dtype, name = torch.float32, "float32"
        if held is not dtype:
            arrays = {k: a.to(dtype) if a.is_floating_point() else a for k, a in arrays.items()}
        rows = x if given is dtype else x.to(dtype)
        device = "cpu" if x.is_cpu else x.device.type
        if device != "meta" and (self._function.cancels or torch.is_autocast_enabled(device)):
            with TorchAdapter(xp, x.device).context():
                Z: torch.Tensor = self._function(_OPS, arrays, rows, name)
        else:
            Z = self._function(_OPS, arrays, rows, name)
        return Z if given is dtype or not given.is_floating_point else Z.to(given)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Convert the buffers with `fn`, but never to a type narrower than the map allows.

        PyTorch calls this for `to`, `half` and the like. Rounded further, the map would be wrong.
        """
        narrowest = getattr(torch, self._function.narrowest)

        def convert(buffer: torch.Tensor) -> torch.Tensor:
            converted = fn(buffer)
            least = narrowest if buffer.is_floating_point() else buffer.dtype
            if converted.dtype in (least, buffer.dtype) or (
                converted.dtype is torch.float64 and buffer.is_floating_point()
            ):
                return converted
            return buffer.to(converted.device, least)

        super()._apply(convert, recurse)
        return self

    def extra_repr(self) -> str:
        return str(self._function)


def _buffer_name(name: str) -> str:
    """Turn an array's `name` into an identifier, which a buffer of an exported graph needs."""
    name = name.replace(".", "_")
    return f"step{name}" if name[0].isdigit() else name
