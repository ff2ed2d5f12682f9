"""Exact integer noise for a real round, from OpenDP and the operating system. It has no seed."""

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
    """Draw one site's noise, for each entry of its sums.

    The noise of any `terms.honest` sites adds up to what a trusted curator would add: discrete
    Gaussian noise, or discrete Laplace noise if delta = 0.
    """
    count = len(on_diagonal(terms.schema.width))
    if not terms.delta:
        up, down = negative_binomial(terms.scale, terms.honest, 2 * count).reshape(2, count)
        return np.asarray(up - down)
    sigmas = terms.sigmas(terms.honest)
    noise = np.empty(count, "int64")
    for sigma in np.unique(sigmas):
        noise[sigmas == sigma] = sample("gaussian", float(sigma), int(np.sum(sigmas == sigma)))
    return noise


def sample(law: str, scale: float, count: int) -> Host:
    """Draw `count` integers from the discrete "gaussian" or "laplace" `law`.

    The probability of k is proportional to exp(-k^2 / (2 scale^2)), or to exp(-|k| / scale).
    """
    return np.array(_measurement(law, scale)([0] * count), dtype="int64")


def _measurement(law: str, scale: float) -> Any:
    """OpenDP's function that adds noise of this `law` and `scale` to a list of integers."""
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
    """Draw `count` integers from the negative binomial law NB(1 / shares, exp(-1 / scale)).

    The sum of `shares` such draws is geometric, and the difference of two geometric variables is
    discrete Laplace noise.
    """
    laplace = sample("laplace", scale, count)
    geometric = np.where(laplace < 0, -1 - laplace, laplace)  # each side alone is geometric
    return np.array([_thinned(total, shares) for total in geometric.tolist()], dtype="int64")


def _thinned(total: int, shares: int) -> int:
    """Turn a geometric `total` into a negative binomial draw, in exact integer arithmetic.

    `total` is cut into the cycles of a random permutation, and each is kept one time in `shares`.
    For a geometric total, the numbers of cycles of each length are independent Poisson variables.
    Thinning divides their rates by `shares`, which is what makes the sum negative binomial.
    """
    kept = 0
    while total:
        length, lot = divmod(secrets.randbelow(total * shares), shares)
        if lot == 0:
            kept += length + 1
        total -= length + 1
    return kept
