"""Z as the models see it: in standard units, with wild cells tamed and thin directions enlarged."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._precision import inverse_spread

_WILD = 30.0  # median deviations, beyond which a cell grows only as its logarithm
_LARGEST = 1e100  # whose square is still finite
_THIN = 0.05  # the variance of a direction, beside a column's, that a regularised model overlooks
_THINNEST = {"float32": 4e-6, "float64": 1e-10}  # relative spreads that may be only rounding
_FEW_DIRECTIONS = 8


@dataclass(frozen=True, eq=False)
class ProbeInputs:
    """The `width` columns of Z, and then its thin directions, the thinnest first."""

    values: Host
    width: int

    def seen_by(self, family: str) -> Host:
        """Hundreds of thin directions, as embeddings have, would drown trees and networks."""
        return self.values[:, : None if family == "linear" else self.width + _FEW_DIRECTIONS]


def prepare(Z: Host, train: Host, precision: str) -> ProbeInputs:
    """Every statistic comes from the `train` rows, and none from labels."""
    centre = np.quantile(Z[train], 0.5, axis=0, method="lower")
    with np.errstate(over="ignore"):
        deviations = Z - centre
        spread = np.array([_usual_size(column) for column in deviations[train].T])
        scaled = np.clip(deviations / spread, -_LARGEST, _LARGEST)
    thin = _thin_directions(scaled, train, 1 + np.abs(centre) / spread, precision)
    values = _tamed(np.hstack([scaled, thin]))
    values -= values[train].mean(axis=0)
    return ProbeInputs(values * inverse_spread(values[train].var(axis=0)), Z.shape[1])


def _usual_size(deviations: Host) -> float:
    """The median of those that are not 0, so that a rare flag has a size too."""
    sizes = np.abs(deviations[deviations != 0])
    if not len(sizes):
        return np.inf
    middle = (len(sizes) - 1) // 2
    return float(min(np.partition(sizes, middle)[middle], np.finfo(float).max))


def _tamed(values: Host) -> Host:
    """Unchanged but for wild cells, which keep their order."""
    wild = np.abs(values) > _WILD
    values[wild] = np.sign(values[wild]) * (_WILD + np.log(np.abs(values[wild]) / _WILD))
    return values


def _thin_directions(scaled: Host, train: Host, magnitudes: Host, precision: str) -> Host:
    """Principal components of little variance, such as the difference of two near copies."""
    usual = scaled[train]
    usual = usual[np.abs(usual).max(axis=1) <= _WILD]
    rows, width = usual.shape
    if width < 2 or rows < 2 * width:
        return scaled[:, :0]
    mean, scale = usual.mean(axis=0), inverse_spread(usual.var(axis=0))
    # The covariance would square the spreads, and lose those below 1e-8.
    triangle = np.linalg.qr((usual - mean) * scale / np.sqrt(rows), mode="r")
    _, spreads, axes = np.linalg.svd(triangle)
    chance = (1 - np.sqrt(width / rows)) ** 2  # the least variance that independent columns show
    rounding = _THINNEST[precision] * np.maximum(
        np.linalg.norm(axes * magnitudes * scale, axis=1), 1
    )
    thin = np.flatnonzero((spreads**2 < _THIN * chance) & (spreads > rounding))[::-1]
    return np.asarray(((scaled - mean) * scale) @ (axes[thin].T / spreads[thin]))
