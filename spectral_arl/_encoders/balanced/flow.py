"""A continuous balance: small moves of z, after which every group has the same distribution of it.

Let t be a row's whitened group indicators, and g(x) their expectation. Each step puts Gaussian
bumps phi on some rows of z, measures the imbalance b = cov(phi(z), t), and moves every row down the
gradient in z of phi(z) A g(x). A is one damped Gauss-Newton step toward b = 0. The bumps narrow
from step to step. A move needs only g(x), so new rows need no S.
"""

import math
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from ..._core.errors import InvalidValueError
from ..._core.workspace import Workspace
from ..._files.archive import Node, Tree
from ..._mapping.kernels import Kernel
from ..._mapping.maps import Arrays, Map, prefixed, read_map, under

USUAL_STRENGTH = 30.0
_USUAL_STEPS, _MOST_STEPS = 20, 100
_NARROWEST = 0.04  # the last bumps' width, for a z of total variance 1
_BUMPS = 32, 96  # for one column of z, and at most
_PACE = 0.7  # of a full step
_DAMPING = 0.005
_CHANCE = 0.5  # standard deviations of the chi-square, within which a step is skipped
_FAINT = 1e-4  # of the largest variance of the bumps, below which a combination is not tested


def _bumps(ops: Adapter, u: Array, centres: Array) -> tuple[Array, Array]:
    """The Gaussian bumps exp(e), and e = -|u - c|^2 / 2, for each row u and each centre c."""
    xp = ops.xp
    half, of_centres = (-0.5 * xp.sum(a * a, axis=1, keepdims=True) for a in (u, centres))
    left = xp.concat([u, half, xp.ones_like(half)], axis=1)
    right = xp.concat([centres, xp.ones_like(of_centres), of_centres], axis=1)
    exponents = ops.matmul(left, right.T)
    return xp.exp(exponents), exponents


def _moved(ops: Adapter, u: Array, g: Array, bumps: Array, centres: Array, A: Array) -> Array:
    """Each row u, moved down the gradient of `bumps` A g, by a length softly limited to 1."""
    xp = ops.xp
    pulls = bumps * ops.matmul(g, A.T)
    sums = ops.matmul(pulls, xp.concat([centres, xp.ones_like(centres[:, :1])], axis=1))
    gradient = sums[:, :-1] - sums[:, -1:] * u
    return u - gradient / xp.sqrt(1 + xp.sum(gradient * gradient, axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Beside(Map):
    """A map that puts the outputs of the maps `first` and `second` side by side."""

    first: Map
    second: Map
    kind = "beside"

    @property
    def width(self) -> int:
        return self.first.width + self.second.width

    @property
    def footprint(self) -> int:
        return max(self.width, self.first.footprint, self.second.footprint)

    def arrays(self) -> dict[str, Host]:
        return prefixed("first", self.first.arrays()) | prefixed("second", self.second.arrays())

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        parts = [m.apply(ops, under(name, arrays), rows, dtype) for name, m in vars(self).items()]
        return ops.xp.concat(parts, axis=1)

    def write(self) -> Tree:
        return {"kind": self.kind, "first": self.first.write(), "second": self.second.write()}

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        return cls(*(read_map(node.node(name), columns, supplied) for name in ("first", "second")))


@dataclass(frozen=True, eq=False)
class Flow(Map):
    """A map that takes [z g] to the balanced z, by one move for each of the `widths`.

    Step k works on z / widths[k], with the bumps' `centres`[k] and the matrix A in `pulls`[k].
    """

    widths: Host
    centres: Host
    pulls: Host
    kind = "flow"

    @property
    def width(self) -> int:
        return int(self.centres.shape[2])

    @property
    def footprint(self) -> int:
        return int(max(2 * self.centres.shape[1], self.width + self.pulls.shape[2]))

    def arrays(self) -> dict[str, Host]:
        return dict(vars(self))

    def apply(self, ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
        z = rows[:, : self.width] * 1  # a copy, even if there are no steps
        g = rows[:, self.width :]
        for k in range(len(self.widths)):
            width, centres, A = (arrays[name][k, ...] for name in ("widths", "centres", "pulls"))
            u = z / width
            z = width * _moved(ops, u, g, _bumps(ops, u, centres)[0], centres, A)
        return z

    @classmethod
    def read(cls, node: Node, columns: int, supplied: Kernel | None) -> Map:
        widths = node.array("widths", None)
        centres = node.array("centres", len(widths), None, None)
        _, count, width = centres.shape
        if not (0 < width <= columns and np.all(widths > 0)):
            raise InvalidValueError("the flow does not match its inputs")
        return cls(widths, centres, node.array("pulls", len(widths), count, columns - width))


def fit_flow(
    z: Host, g: Host, t: Host, independent: float, strength: float, seed: int, work: Workspace
) -> Flow:
    """Fit the flow that balances z, on rows that are worth so many `independent` ones.

    t has the rows' whitened group indicators, and g their expectations.

    z has total variance 1. A greater `strength` takes more steps, and up to the usual one reaches
    narrower bumps.
    """
    ops = work.ops
    rng = np.random.default_rng([seed, 3])
    n, r = z.shape
    planned = min(_MOST_STEPS, math.ceil(_USUAL_STEPS * (strength / USUAL_STRENGTH) ** 0.5))
    narrowest = _NARROWEST ** min(1.0, planned / _USUAL_STEPS)
    count = min(n, _BUMPS[0] * r, _BUMPS[1])
    imbalance = _Imbalance(ops, g, t, independent)
    if not g.size:  # nothing of S can be predicted, so there is nothing to balance
        planned = 0
    current = ops.from_host(z)
    widths, centres, pulls = [], [], []
    for width in work.track(np.geomspace(1, narrowest, planned).tolist(), "balance"):
        u = current / width
        placed = ops.take_rows(u, rng.choice(n, count, replace=False))
        bumps, exponents = _bumps(ops, u, placed)
        on_host, A = imbalance.step(bumps, exponents, placed, _DAMPING * width**2)
        if A.any():
            current = width * _moved(ops, u, imbalance.g, bumps, placed, ops.from_host(A))
            widths.append(width)
            centres.append(on_host)
            pulls.append(A)
    return Flow(
        np.array(widths),
        np.reshape(centres, (len(widths), count, r)),
        np.reshape(pulls, (len(widths), count, g.shape[1])),
    )


class _Imbalance:
    """The rows' labels t and expectations g on a device, against which bumps are measured."""

    def __init__(self, ops: Adapter, g: Host, t: Host, independent: float) -> None:
        self._ops = ops
        self._independent = independent
        n = len(g)
        self.g = ops.from_host(g)
        self._t_and_one = ops.from_host(np.column_stack([t - t.mean(axis=0), np.ones(n)]) / n)
        # How far each row can be moved, and how much of that each column of g accounts for.
        mobility = np.sum(g**2, axis=1, keepdims=True)
        self._variance = np.mean(g**2, axis=0)
        self._mobility = ops.from_host(mobility / (mobility.sum() or 1))
        self._noise = ops.from_host(np.sum(t**2, axis=1, keepdims=True) / n)

    def step(
        self, bumps: Array, exponents: Array, centres: Array, damping: float
    ) -> tuple[Host, Host]:
        """Take one damped Gauss-Newton step against the covariance of the `bumps` with t.

        Returns the `centres`, copied to the host, and the step's matrix A, which is 0 if chance
        explains the imbalance.
        """
        ops = self._ops
        sums = ops.matmul(self._t_and_one.T, bumps)
        centred = bumps - sums[-1:, :]
        mobile = bumps * self._mobility
        pairs = [
            (centred, centred),
            (centred * self._noise, centred),
            (mobile, bumps),
            (mobile * exponents, bumps),
        ]
        own, sums, scatter, noise, plain, weighted = ops.all_to_host(
            [centres, sums, *(ops.matmul(a.T, b) for a, b in pairs)]
        )
        b = sums[:-1].T
        covariance = scatter / bumps.shape[0]
        # The gradients' inner products: 2 (u - c).(u - d) = |u - c|^2 + |u - d|^2 - |c - d|^2.
        apart = np.sum((own[:, None] - own) ** 2, axis=2)
        G = -weighted - weighted.T - apart * plain / 2
        floor = _FAINT * np.trace(covariance) / len(G) * np.eye(len(G))
        share = self._beyond_chance(b, covariance + floor, noise)
        if not share:
            return own, np.zeros_like(b)
        matrices = self._variance[:, None, None] * G + damping * (covariance + floor)
        return own, _PACE * share * np.linalg.solve(matrices, b.T[:, :, None])[:, :, 0].T

    def _beyond_chance(self, b: Host, covariance: Host, noise: Host) -> float:
        """The share of the imbalance's chi-square that is real, or 0 if it may all be chance."""
        if not np.trace(covariance) > 0:
            return 0.0
        solved = np.linalg.solve(covariance, np.hstack([b, noise]))
        found = np.sum(b * solved[:, : b.shape[1]])
        ratios = solved[:, b.shape[1] :]
        expected = np.trace(ratios) / self._independent
        spread = np.sqrt(2 * np.sum(ratios * ratios.T) / b.shape[1]) / self._independent
        return float(1 - expected / found) if found > expected + _CHANCE * spread else 0.0
