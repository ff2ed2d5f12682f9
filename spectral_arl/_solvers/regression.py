"""What every solver returns."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision
from .._precision import FLOAT32_ERROR, inverse_spread, rank_cutoff

_TRUSTED = 1e3  # times its own error, which a fitted direction must reach to be kept


@dataclass(frozen=True)
class Regression:
    """Fitted values F = features `weights` of the whitened labels T, with their second moments.

    `ft` is F'T / n, `ff` is F'F / n, and `error` estimates the covariance of the rounding in F.
    """

    weights: Host
    ft: Host
    ff: Host
    error: Host

    def check_float32(self, rank: int) -> None:
        """Demand that rounding is small beside each of the `rank` strongest directions of F."""
        if not (np.isfinite(self.ff).all() and np.isfinite(self.error).all()):
            raise LostPrecision("the solution overflows")
        values, vectors = np.linalg.eigh(self.ff)
        unit = vectors[:, -rank:] * inverse_spread(values[-rank:])
        error = np.linalg.eigvalsh(unit.T @ self.error @ unit)[-1] ** 0.5
        if values[-rank:][0] <= 0 or not error <= FLOAT32_ERROR:
            raise LostPrecision("the problem is too ill-conditioned")

    def outputs(self) -> Host:
        """U = A^+, where T'F / n = A'A without its null space. F U spans every optimal encoder."""
        values, vectors = np.linalg.eigh((self.ft + self.ft.T) / 2)
        variance, noise = (np.sum(vectors * (m @ vectors), axis=0) for m in (self.ff, self.error))
        cutoff = rank_cutoff(len(values))
        keep = (
            (values > cutoff * values.max(initial=0))
            & (variance > np.maximum(cutoff * variance.max(initial=0), _TRUSTED**2 * noise))
            & (values**2 > cutoff * variance)  # the squared correlation, whatever the shrinkage
        )
        return np.asarray(vectors[:, keep] / np.sqrt(values[keep]))
