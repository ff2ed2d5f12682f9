"""Functions of a row, of which an encoder is a linear combination.

A basis is plain data on the host. `place` puts it on a device and returns a function from a block
of rows to a new array of `dtype`. Blocks come in the type `wide`, so that a large common offset is
taken out of them before they are rounded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from spectral_arl_backends import Adapter, Array, Host, adapter_named

from .._immutable import Immutable
from .kernels import Kernel

BlockMap = Callable[[Array], Array]


class Basis(Protocol):
    @property
    def width(self) -> int:
        """The number of functions."""

    @property
    def footprint(self) -> int:
        """The widest array that a block passes through."""

    def place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap: ...


@dataclass(frozen=True, eq=False)
class Space(Immutable):
    """A kernel on the columns (x - shift) * scale."""

    kernel: Kernel
    shift: Host
    scale: Host

    def points(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        shift = ops.constant(self.shift, wide)
        scale = ops.constant(self.scale * self.kernel._unit(), wide)
        return lambda block: ops.astype((block - shift) * scale, dtype)

    def matrix(self, rows: Host, ops: Adapter) -> Array:
        """The kernel matrix of a few rows, in float64."""
        return Sections(self, rows).place(ops, "float64", "float64")(ops.from_host(rows))


@dataclass(frozen=True, eq=False)
class Columns(Immutable):
    """x - shift: the basis of a linear encoder."""

    shift: Host

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def footprint(self) -> int:
        return self.width

    def place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        shift = ops.constant(self.shift, wide)
        return lambda block: ops.astype(block - shift, dtype)


@dataclass(frozen=True, eq=False)
class Sections(Immutable):
    """k(x, a) for each row a of `anchors`: all the training rows, or Nystrom's landmarks."""

    space: Space
    anchors: Host

    @property
    def width(self) -> int:
        return len(self.anchors)

    @property
    def footprint(self) -> int:
        return int(max(self.anchors.shape))

    def place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        kernel, host = self.space.kernel, adapter_named("numpy")
        anchors = self.space.points(host, "float64", "float64")(self.anchors)
        right = ops.constant(kernel._right(np, anchors), dtype)
        points = self.space.points(ops, dtype, wide)
        return lambda block: kernel._between(ops, kernel._left(ops.xp, points(block)), right)


@dataclass(frozen=True, eq=False)
class Waves(Immutable):
    """[cos(u'f), sin(u'f)] / sqrt(count) for a row's point u and `count` columns f.

    Unlike cosines with random phases, such pairs give an encoder that does not depend on the shift.
    """

    space: Space
    frequencies: Host

    @property
    def width(self) -> int:
        return 2 * int(self.frequencies.shape[1])

    @property
    def footprint(self) -> int:
        return max(self.width, len(self.frequencies))

    def place(self, ops: Adapter, dtype: str, wide: str) -> BlockMap:
        points, xp = self.space.points(ops, dtype, wide), ops.xp
        frequencies = ops.constant(self.frequencies, dtype)

        def waves(block: Array) -> Array:
            phases = ops.matmul(points(block), frequencies)
            return xp.concat([xp.cos(phases), xp.sin(phases)], axis=1) * (2 / self.width) ** 0.5

        return waves


Stored = Columns | Sections | Waves
"""The bases that a fitted model can hold."""
