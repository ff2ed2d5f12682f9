"""The two balances, as maps from a regression's fitted values to Z: a flow, and bands."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from ..._base.adversaries import Certified, Nonlinear
from ..._core.precision import leading_signs, whitener
from ..._core.workspace import Workspace
from ..._data.criteria import LabelSchema
from ..._mapping.maps import Affine, Map
from ..certified.bound import comparisons
from ..certified.build import band_means
from ..certified.search import Search
from .flow import USUAL_STRENGTH, Beside, fit_flow
from .sample import BalanceSample


@dataclass(frozen=True)
class Balance:
    """A fitted balance, whose `map` takes fitted values to Z, before Z is whitened.

    `adversary` has the settings that were used. For bands, `means` has the mean of Y in each.
    """

    map: Map
    adversary: Nonlinear
    means: Host | None = None

    def outputs(self, values: Host) -> Host:
        """Z before it is whitened, for rows with these fitted `values`."""
        return np.asarray(self.map.place_on_host()(values))


def balance(
    sample: BalanceSample, schema: LabelSchema, how: Nonlinear, rank: int, work: Workspace
) -> Balance:
    """Fit the balance that `how` names. A continuous one has at most `rank` columns."""
    if how.discrete:
        return _bands(sample, schema, how, work)
    return _flow(sample, schema, how.strength or USUAL_STRENGTH, rank, work)


def _bands(sample: BalanceSample, schema: LabelSchema, how: Nonlinear, work: Workspace) -> Balance:
    """Bands that every group fills alike, cut as for a certified encoder, but not certified."""
    expected, data = sample.expectations, sample.groups
    compared = comparisons(data.sensitive, data.groups, schema.strata, work, only_present=True)
    banding = Search(expected.rows, data, compared, Certified(), np.inf, sample.seed).best()
    means = band_means(banding.of_rows, data)
    return Balance(expected.map.then(banding.to(means)), how, means)


def _flow(
    sample: BalanceSample, schema: LabelSchema, strength: float, rank: int, work: Workspace
) -> Balance:
    """A flow that starts from the first `rank` principal axes of the fitted values of Y."""
    expected = sample.expectations
    rows = expected.rows
    start = _principal_axes(sample, schema.objective.units[: schema.target_width], rank)
    z = start.place_on_host()(sample.values)
    independent = sample.worth * len(sample)
    small = work.for_small_problems()
    flow = fit_flow(z, rows.g.T, rows.t.T, independent, strength, sample.seed, small)
    to_g = expected.map.then(Affine.linear(np.eye(expected.map.width)[:, len(rows.y) :]))
    return Balance(Beside(start, to_g).then(flow), Nonlinear(strength=strength))


def _principal_axes(sample: BalanceSample, units: Host, rank: int) -> Affine:
    """The map to the first `rank` axes of the fitted values of Y, with a total variance of 1."""
    mean = sample.of_target.mean(axis=0)
    scaled = (sample.of_target - mean) * units
    covariance = scaled.T @ scaled / len(scaled)
    count = max(1, min(rank, whitener(covariance, 1e-9).shape[1]))
    values, vectors = (a[..., ::-1][..., :count] for a in np.linalg.eigh(covariance))
    weights = units[:, None] * vectors * leading_signs(vectors) / (values.sum() ** 0.5 or 1)
    return Affine(np.eye(sample.values.shape[1], len(mean)) @ weights, -mean @ weights)
