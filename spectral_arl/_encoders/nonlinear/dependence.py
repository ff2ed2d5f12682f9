"""A differentiable measure of how much S depends on Z, in any way."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from ..._precision import whitener

_FREQUENCIES = (0.25, 12.0)  # the range of their lengths, for a Z of variance 1
_SMOOTHING = 1e-2  # the adversary's ridge, for features of variance 1/2


def draw_frequencies(outputs: int, rows: int, rng: np.random.Generator) -> Host:
    """Random directions, with lengths spread evenly over several bandwidths."""
    count = min(40 * outputs, 160, max(40, rows // 8))
    directions = rng.standard_normal((outputs, count))
    low, high = _FREQUENCIES
    # Fine detail along one of many axes is mostly averaged away by the others.
    lengths = np.geomspace(low, max(2.0, high / outputs**0.5), count)
    return np.asarray(directions / np.linalg.norm(directions, axis=0) * lengths)


@dataclass(frozen=True)
class Measurement:
    """`explained` sums R^2 over the `columns` of the whitened S, on so many effective `rows`."""

    explained: float
    gradient: Array
    covariance: Host
    columns: int
    rows: float

    def chance(self) -> tuple[float, float]:
        """The mean and the standard deviation of `explained` if Z and S were independent."""
        values = np.linalg.eigvalsh(self.covariance)
        shares = values / (values + _SMOOTHING) / self.rows
        return self.columns * float(shares.sum()), float(
            np.sqrt(2 * self.columns * shares @ shares)
        )


class Dependence:
    """What a ridge regression on random Fourier features of Z explains of S, on fixed rows.

    This is HSIC with the features' covariance divided out: tr c'(C + eps I)^-1 c, where c is the
    covariance of the features with the whitened S. Dividing makes narrow bandwidths count as much
    as wide ones, and turns the value into a share of variance.
    """

    def __init__(self, S: Host, weights: Host, ops: Adapter) -> None:
        weights = weights / weights.sum()
        S = S - weights @ S
        S = S @ whitener(S.T @ (weights[:, None] * S))
        self.ops, self._rows = ops, 1 / float(weights @ weights)
        self._sqrt_weights = ops.from_host(np.sqrt(weights)[:, None], "float32")
        self._S = ops.from_host(np.sqrt(weights)[:, None] * S, "float32")

    def _mean(self, a: Array, b: Array) -> Host:
        """a'b on the host. It is a weighted mean if each carries the weights' square roots."""
        return self.ops.to_host(self.ops.matmul(a.T, b)).astype("float64")

    def _times(self, a: Array, b: Host) -> Array:
        return self.ops.matmul(a, self.ops.from_host(b, "float32"))

    def neighbours(self, Z: Array) -> tuple[float, float]:
        """The covariance of S with its mean over each row's nearest neighbours, and its noise.

        This estimates the same share of variance, but follows clusters that are too tight for the
        features. It has no gradient, so the encoder cannot learn to fool it.
        """
        from scipy.spatial import KDTree

        points, S = (self.ops.to_host(a).astype("float64") for a in (Z, self._S))
        points = points @ whitener(np.atleast_2d(np.cov(points.T)))
        if not points.shape[1]:
            return 0.0, 0.0
        count = max(1, int(len(points) ** 0.5 / 2))
        near = KDTree(points).query(points, count + 1)[1]
        others = near != np.arange(len(points))[:, None]  # among equal rows, any can come first
        pairs = np.array([np.sum(S * S[j], axis=1) for j in near.T]) * others.T
        # The noise comes from the pairs themselves: within a class of Y, S varies on few rows.
        return float(pairs.sum()) / count, float(np.sqrt(2 * np.sum(pairs**2))) / count

    def measure(self, Z: Array, frequencies: Host) -> Measurement:
        """The dependence, which no shift or scale of Z changes, and its gradient in Z."""
        ops, xp, scale = self.ops, self.ops.xp, self._sqrt_weights
        Z = Z - ops.from_host(self._mean(scale * scale, Z), "float32")
        values, vectors = np.linalg.eigh(self._mean(scale * Z, scale * Z))
        spreads = np.sqrt(np.maximum(values, 1e-6 * values[-1] + 1e-30))
        whiten = vectors / spreads @ vectors.T

        phases = self._times(Z, whiten @ frequencies)
        cos, sin = xp.cos(phases), xp.sin(phases)
        features = xp.concat([cos, sin], axis=1)
        features -= ops.from_host(self._mean(scale * scale, features), "float32")
        features *= scale
        C, c = (
            ops.to_host(ops.finish_gram(ops.add_gram(None, features))),
            self._mean(features, self._S),
        )
        adversary = np.linalg.solve(C + _SMOOTHING * np.eye(len(C)), c)

        # The adversary is optimal, so its own response drops out of the gradient.
        residual = 2 * scale * (self._S - self._times(features, adversary))
        on_cos, on_sin = np.split(adversary.T, 2, axis=1)
        slopes = cos * self._times(residual, on_sin) - sin * self._times(residual, on_cos)
        outer = self._times(slopes, frequencies.T)
        # Then through the whitening, (Z'Z)^-1/2, and through the mean.
        inner = vectors.T @ self._mean(Z, outer) @ vectors
        inner = (inner + inner.T) / (np.outer(spreads, spreads) * np.add.outer(spreads, spreads))
        gradient = self._times(outer, whiten) - scale * scale * self._times(
            Z, vectors @ inner @ vectors.T
        )
        gradient = gradient - scale * scale * xp.sum(gradient, axis=0)
        return Measurement(float(np.sum(c * adversary)), gradient, C, c.shape[1], self._rows)
