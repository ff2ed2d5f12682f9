"""Exact integer noise, from OpenDP and the operating system. It has no seed."""

import secrets
import threading
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from ._errors import needing
from ._guarantee import Terms
from ._sums import on_diagonal

_FEATURES = threading.Lock()


def noise_share(terms: Terms) -> Host:
    """One site's noise. That of any `terms.honest` sites adds up to a curator's."""
    count = len(on_diagonal(terms.schema.width))
    if not terms.delta:
        up, down = negative_binomial(terms.scale, terms.honest, 2 * count).reshape(2, count)
        return np.asarray(up - down)
    noise, sigmas = np.empty(count, "int64"), terms.sigmas(terms.honest)
    for sigma in np.unique(sigmas):
        noise[sigmas == sigma] = sample("gaussian", float(sigma), int(np.sum(sigmas == sigma)))
    return noise


def sample(law: str, scale: float, count: int) -> Host:
    """Integers k with odds exp(-k^2 / (2 scale^2)) ("gaussian") or exp(-|k| / scale)."""
    return np.array(_measurement(law, scale)([0] * count), dtype="int64")


def _measurement(law: str, scale: float) -> Any:
    with needing("opendp"):
        from opendp import domains, measurements, metrics, mod

    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    # OpenDP keeps its opt-in for the whole process, so it is left as the caller had it.
    with _FEATURES:
        enabled = "contrib" in mod.GLOBAL_FEATURES
        mod.enable_features("contrib")
        try:
            if law == "gaussian":
                return measurements.make_gaussian(integers, metrics.l2_distance(T="i64"), scale)
            return measurements.make_laplace(integers, metrics.l1_distance(T="i64"), scale)
        finally:
            if not enabled:
                mod.disable_features("contrib")


def negative_binomial(scale: float, shares: int, count: int) -> Host:
    """Draws of NB(1 / shares, exp(-1 / scale)), of which `shares` add up to a geometric one."""
    laplace = sample("laplace", scale, count)
    geometric = np.where(laplace < 0, -1 - laplace, laplace)  # each side alone is geometric
    return np.array([_thinned(total, shares) for total in geometric.tolist()], dtype="int64")


def _thinned(total: int, shares: int) -> int:
    """Cut `total` into the cycles of a random permutation, and keep each one time in `shares`.

    For a geometric total, the numbers of cycles of each length are independent Poisson variables.
    Thinning divides their rates by `shares`, which is what makes the sum negative binomial.
    """
    kept = 0
    while total:
        length, lot = divmod(secrets.randbelow(total * shares), shares)
        kept += (length + 1) * (lot == 0)
        total -= length + 1
    return kept
