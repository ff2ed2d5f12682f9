"""Simulate every party of a round in one process, with noise that is not secret."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidTypeError, InvalidValueError, warn
from .._core.workspace import Backend
from . import _cape
from ._errors import naming
from ._guarantee import Terms
from ._records import Records, numeric_schema
from ._release import Release
from ._schema import Schema
from ._sums import exact_sum, excess_distorted, on_diagonal, workspace_for


def simulate(
    sites: Sequence[Sequence[Any]],
    *,
    epsilon: float = 1.0,
    delta: float = 1e-5,
    bound: float = 1.0,
    protocol: str = "masked",
    colluders: int = 1,
    seed: int | None = None,
    schema: Schema | None = None,
    backend: Backend | str | None = None,
) -> Release:
    """Simulate a private round among sites in one process, and return what it would release.

    A record z is one row of all the views, clipped to |z| <= bound. The release is a noisy sum of
    w w' over all records, where w = [bound / 3, z], which gives their count, mean and covariance.

    Use it to choose epsilon and to compare protocols. Its noise can be regenerated, so the release
    and every model made from it are marked "simulation, not private".

    Parameters
    ----------
    sites : list of tuples
        (X, Y) or (X, Y, S) for each site. A site may have any number of rows, or none.
    epsilon, delta : float
        The differential privacy of the round. With delta = 0 the noise is Laplace's, and grows with
        the number of columns.
    bound : float
        The length to which a record is clipped, after the schema's transforms.
    protocol : {"masked", "cape", "conventional", "local", "pooled"}
        "masked" has the noise of a real round. "cape" needs a trusted noise generator. In
        "conventional" each site adds a curator's noise. "local" uses the first site's rows alone.
        "pooled" is a trusted curator with all the rows.
    colluders : int
        How many sites may share all they know with the aggregator.
    seed : int, optional
        The seed of the noise. By default each call draws afresh.
    schema : Schema, optional
        The public description of the columns. By default all columns are numbers, and enter a
        record as they are.
    backend : str or Backend, optional
        Where the products are added up. The result is the same, to the bit.

    Returns
    -------
    Release
        The noisy mean, of shape (D,), and covariance, of shape (D, D), of all sites' records.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(0, 0.2, (30_000, 3))
    >>> Y = X[:, :2] + rng.normal(0, 0.15, (30_000, 2))
    >>> sites = [(X[:500], Y[:500]), (X[500:9000], Y[500:9000]), (X[9000:], Y[9000:])]
    >>> simulate(sites, epsilon=1, seed=0).cca().correlations.round(1)
    array([0.8, 0.8])
    """
    _check_sites(sites)
    rng = np.random.default_rng(None if seed is None else checks.integer("seed", seed, 0))
    schema = numeric_schema(sites) if schema is None else schema
    terms = Terms(schema, epsilon, delta, bound, protocol, len(sites), colluders)
    work = None
    sums = []
    excess = 0.0
    for j, views in enumerate(sites):
        with naming(f"sites[{j}]"):
            records = Records(schema, views)
        work = work or workspace_for(records, backend)
        with naming(f"sites[{j}]"):
            sums.append(exact_sum(records, terms.bound, work))
        excess += excess_distorted(records, terms.bound)
    if excess > 0:
        warn(
            f"Most records are over twice as long as bound={terms.bound:g}, so clipping distorts"
            " them, and a model will not suit raw rows. Raise bound, or give a schema whose shifts"
            " and scales bring a record near that length."
        )
    assert work is not None
    return Release(noisy_total(sums, terms, rng), terms, work.ops.name, None)


def _check_sites(sites: Any) -> None:
    """Refuse `sites` unless it lists, for one site or more, the same two or three views."""
    rule = "sites must be a list with one tuple (X, Y) or (X, Y, S) for each site"
    if not isinstance(sites, list | tuple):
        raise InvalidTypeError(f"{rule}; got {type(sites).__name__}.")
    if not sites:
        raise InvalidValueError(f"{rule}; got no sites.")
    for j, views in enumerate(sites):
        if not isinstance(views, list | tuple):
            raise InvalidTypeError(f"{rule}; sites[{j}] is a {type(views).__name__}.")
        if len(views) not in (2, 3) or len(views) != len(sites[0]):
            raise InvalidValueError(f"{rule}, the same at all; sites[{j}] has {len(views)} views.")


def noisy_total(sums: list[Host], terms: Terms, rng: np.random.Generator) -> Host:
    """The total that the aggregator gets from the sites' exact `sums`, under the terms' protocol.

    Masks cancel exactly, so they are left out.
    """
    if terms.protocol == "cape":
        return _cape.run(sums, terms.excess * terms.sigmas(), rng).total
    if terms.protocol == "pooled":
        senders = [np.sum(sums, axis=0)]
    elif terms.protocol == "local":
        senders = sums[:1]
    else:
        senders = sums
    shares = terms.honest if terms.protocol == "masked" else 1
    return np.asarray(np.sum(senders, axis=0) + seeded_noise(terms, shares, len(senders), rng))


def seeded_noise(terms: Terms, shares: int, senders: int, rng: np.random.Generator) -> Host:
    """The total noise of `senders` parties, any `shares` of whom add up to a curator's noise."""
    shape = on_diagonal(terms.schema.width).shape
    if terms.delta:
        sigmas = terms.sigmas(shares)
        return np.asarray(sum(sigmas * rng.standard_normal(shape) for _ in range(senders)))
    # At these scales a negative binomial is a gamma variable, rounded.
    draws = (rng.gamma(1 / shares, terms.scale, (2, *shape)) for _ in range(senders))
    return np.asarray(sum(up - down for up, down in draws))
