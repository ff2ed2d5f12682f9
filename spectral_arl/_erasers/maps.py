"""The maps around an eraser's linear step: a transport or offsets before it, and noise after it."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core.errors import InvalidValueError
from .._core.precision import inverse_spread
from .._files.archive import Node, Tree
from .._mapping.kernels import Kernel
from .._mapping.maps import Arrays, Map, prefixed, read_map, scaled_rows, softmax, under

_FEWEST_WAVES = 256  # whose sum is close to Gaussian
# Rows that differ by 2% of their spread get unrelated noise. Rounding to float32 hardly moves it.
_FREQUENCY = 100.0
_LEAST_LOG_ODDS = -50.0  # lower odds become subnormal in float32, which slows a product tenfold


class _MovesByGroup:
    """A map whose fields are all arrays, and which moves a row by its groups' `offsets`."""

    shift: Host
    offsets: Host

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def footprint(self) -> int:
        return int(max(self.offsets.shape))

    def arrays(self) -> dict[str, Host]:
        return dict(vars(self))


@dataclass(frozen=True, eq=False)
class Transport(_MovesByGroup, Map):
    """x + sum over groups g of p_g (u `moves`[g] + `offsets`[g]), for u = (x - `shift`) `scale`.

    The probabilities of the groups are p = softmax(u `weights` + `bias`).
    """

    shift: Host
    scale: Host
    weights: Host
    bias: Host
    moves: Host
    offsets: Host
    kind = "transport"

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        u = scaled_rows(ops, arrays, rows, dtype)
        p = softmax(ops.xp, ops.matmul(u, arrays["weights"]) + arrays["bias"])
        moved = ops.astype(rows, dtype) + ops.matmul(p, arrays["offsets"])
        for g in range(p.shape[1]):
            moved = moved + p[:, g : g + 1] * ops.matmul(u, arrays["moves"][g, ...])
        return moved

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        bias = node.array("bias", None)
        if not (groups := len(bias)):
            raise InvalidValueError("there are no groups")
        return cls(
            node.array("shift", columns),
            node.array("scale", columns),
            node.array("weights", columns, groups),
            bias,
            node.array("moves", groups, columns, columns),
            node.array("offsets", groups, columns),
        )


@dataclass(frozen=True, eq=False)
class LessOffsets(_MovesByGroup, Map):
    """x - p `offsets`, for probabilities p = softmax((x - `shift`) `weights` + `bias`)."""

    shift: Host
    weights: Host
    bias: Host
    offsets: Host
    kind = "offsets"

    @classmethod
    def gaussian(
        cls, mean: Host, weights: Host, centres: Host, shares: Host, offsets: Host
    ) -> "LessOffsets":
        """The map for groups in which the scores (x - `mean`) `weights` are Gaussian.

        Each group has a row of `centres` as its mean, unit covariance, and a prior that is
        proportional to its share.
        """
        bias = np.log(shares) - np.sum(centres**2, axis=1) / 2
        return cls(mean, weights @ centres.T, bias, offsets)

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        xp, bias = ops.xp, arrays["bias"]
        logits = ops.matmul(ops.astype(rows - arrays["shift"], dtype), arrays["weights"]) + bias
        logits = logits - xp.max(logits, axis=1, keepdims=True)
        odds = xp.exp(xp.maximum(logits, 0 * bias + _LEAST_LOG_ODDS))
        expected = ops.matmul(odds, arrays["offsets"]) / xp.sum(odds, axis=1, keepdims=True)
        return ops.astype(rows, dtype) - expected

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        if not (groups := len(bias := node.array("bias", None))):
            raise InvalidValueError("there are no groups")
        weights = node.array("weights", columns, groups)
        return cls(
            node.array("shift", columns), weights, bias, node.array("offsets", groups, columns)
        )


@dataclass(frozen=True, eq=False)
class Noise(Map):
    """`clean`(x) + sin(u `frequencies` + `phases`) `mixing`, for u = (x - `shift`) `scale`.

    The waves are so short that they act as independent noise for different rows. Yet one row always
    gets the same, so whoever sees it many times has nothing to average. Their slope is as large as
    it is meaningless, so gradients treat them as constant, as they would fresh noise.
    """

    clean: Map
    shift: Host
    scale: Host
    frequencies: Host
    phases: Host
    mixing: Host
    kind = "noise"

    @classmethod
    def draw(
        cls, clean: Map, mean: Host, variance: Host, precision: str, size: float, seed: int
    ) -> "Noise":
        """Uncorrelated noise of `size` standard deviations, for columns with these moments.

        The shift is exact in `precision`, as rounding it in a layer would move every wave.
        """
        rng, columns = np.random.default_rng([seed, 1]), len(mean)
        waves = max(columns, _FEWEST_WAVES)
        varying = int(np.count_nonzero(variance)) or 1
        frequencies = rng.normal(0, _FREQUENCY / varying**0.5, (columns, waves))
        orthonormal = np.linalg.qr(rng.standard_normal((waves, columns)))[0]
        mixing = orthonormal * size * np.sqrt(2 * variance)  # a wave has variance 1/2
        phases = rng.uniform(0, 2 * np.pi, waves)
        shift = mean.astype(precision).astype("float64")
        return cls(clean, shift, inverse_spread(variance), frequencies, phases, mixing)

    @staticmethod
    def memory_needed(columns: int) -> int:
        """The bytes that it takes to draw the noise, and then to erase linearly."""
        return 80 * columns * max(columns, _FEWEST_WAVES)

    @property
    def width(self) -> int:
        return len(self.shift)

    @property
    def footprint(self) -> int:
        return max(self.clean.footprint, len(self.phases))

    def arrays(self) -> dict[str, Host]:
        own = {name: value for name, value in vars(self).items() if name != "clean"}
        return own | prefixed("clean", self.clean.arrays())

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        u = scaled_rows(ops, arrays, ops.detach(rows), dtype)
        waves = ops.xp.sin(ops.matmul(u, arrays["frequencies"]) + arrays["phases"])
        clean = self.clean.apply(ops, under("clean", arrays), rows, dtype)
        return clean + ops.matmul(waves, arrays["mixing"])

    def write(self) -> Tree:
        return {"kind": self.kind, **vars(self), "clean": self.clean.write()}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        phases = node.array("phases", None)
        clean = read_map(node.node("clean"), columns, supplied)
        if clean.width != columns:
            raise InvalidValueError("the noise does not match its map")
        return cls(
            clean,
            node.array("shift", columns),
            node.array("scale", columns),
            node.array("frequencies", columns, len(phases)),
            phases,
            node.array("mixing", len(phases), columns),
        )
