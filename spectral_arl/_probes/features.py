"""Z as the probes see it: standardised, with outliers compressed and thin directions enlarged.

A thin direction is a principal component of very little variance, in which S can hide.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import inverse_spread

_OUTLIER = 30.0  # median deviations, beyond which a value grows only as its logarithm
_LARGEST = 1e100  # whose square is still finite
_THIN = 0.05  # the variance of a direction, beside a column's, that a regularised model overlooks
_THINNEST = {"float32": 4e-6, "float64": 1e-10}  # relative spreads that may be only rounding
_FEW_DIRECTIONS = 8


@dataclass(frozen=True, eq=False)
class ProbeInputs:
    """The probes' inputs: the `width` columns of Z, then its thin directions, thinnest first."""

    values: Host
    width: int

    def seen_by(self, family: str) -> Host:
        """The columns that a probe of this `family` is given.

        Only the linear one gets every thin direction. Hundreds of them, as embeddings have, would
        drown trees and networks.
        """
        return self.values[:, : None if family == "linear" else self.width + _FEW_DIRECTIONS]


def prepare(Z: Host, train: Host, precision: str) -> ProbeInputs:
    """The probes' inputs for all rows of Z, which was given in the float type `precision`.

    Every statistic comes from the `train` rows, and none from labels.
    """
    centre = np.quantile(Z[train], 0.5, axis=0, method="lower")
    with np.errstate(over="ignore"):
        deviations = Z - centre
        spread = np.array([_median_deviation(column) for column in deviations[train].T])
        scaled = np.clip(deviations / spread, -_LARGEST, _LARGEST)
    thin = _thin_directions(scaled, train, 1 + np.abs(centre) / spread, precision)
    values = _compressed(np.hstack([scaled, thin]))
    values -= values[train].mean(axis=0)
    return ProbeInputs(values * inverse_spread(values[train].var(axis=0)), Z.shape[1])


def _median_deviation(deviations: Host) -> float:
    """The median size of the `deviations` that are not 0, so that a rare flag has a size too."""
    sizes = np.abs(deviations[deviations != 0])
    if not len(sizes):
        return np.inf
    middle = (len(sizes) - 1) // 2
    return float(min(np.partition(sizes, middle)[middle], np.finfo(float).max))


def _compressed(values: Host) -> Host:
    """Compress the outliers in `values` logarithmically, in place, which keeps their order."""
    far = np.abs(values) > _OUTLIER
    values[far] = np.sign(values[far]) * (_OUTLIER + np.log(np.abs(values[far]) / _OUTLIER))
    return values


def _thin_directions(scaled: Host, train: Host, magnitudes: Host, precision: str) -> Host:
    """The rows' coordinates along principal components of little variance, standardised.

    The difference of two near copies of a column is one. `magnitudes` has the size of each column's
    values over its spread, which tells how much of a direction may be only rounding.
    """
    usual = scaled[train]
    usual = usual[np.abs(usual).max(axis=1) <= _OUTLIER]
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
