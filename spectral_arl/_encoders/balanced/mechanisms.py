"""The two balances, as maps from a regression's fitted values to Z: a flow, and bands."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._base.adversaries import Certified, Nonlinear
from ..._data.criteria import LabelSchema
from ..._maps import Affine, Map
from ..._precision import leading_signs, whitener
from ..._workspace import Workspace
from ..certified.bound import comparisons
from ..certified.build import band_means
from ..certified.search import Search
from .flow import USUAL_STRENGTH, Beside, fit_flow
from .sample import Sample


@dataclass(frozen=True)
class Balance:
    """`map` takes fitted values to Z, before that is whitened. Bands have the `means` of Y."""

    map: Map
    adversary: Nonlinear
    means: Host | None = None

    def outputs(self, values: Host) -> Host:
        return np.asarray(self.map.place(adapter_named("numpy"))(values))


def balance(
    sample: Sample, schema: LabelSchema, how: Nonlinear, rank: int, work: Workspace
) -> Balance:
    """Fit the balance that `how` names. A continuous one has at most `rank` columns."""
    expected, seed = sample.expectations, sample.seed
    rows = expected.rows
    if how.discrete:
        S, units = sample.groups.sensitive, sample.groups.groups
        compared = comparisons(S, units, schema.strata, work, only_present=True)
        banding = Search(rows, sample.groups, compared, Certified(), np.inf, seed).best()
        means = band_means(banding.of_rows, sample.groups)
        return Balance(expected.map.then(banding.to(means)), how, means)
    start = _principal_axes(sample, schema.objective.units[: schema.target_width], rank)
    z, p = start.place(adapter_named("numpy"))(sample.values), len(rows.y)
    strength, independent = how.strength or USUAL_STRENGTH, sample.worth * len(sample)
    flow = fit_flow(z, rows.g.T, rows.t.T, independent, strength, seed, work.for_small_problems())
    to_g = expected.map.then(Affine.linear(np.eye(expected.map.width)[:, p:]))
    return Balance(Beside(start, to_g).then(flow), Nonlinear(strength=strength))


def _principal_axes(sample: Sample, units: Host, rank: int) -> Affine:
    """The map to the first `rank` axes of the fitted values of Y, with a total variance of 1."""
    mean = sample.of_target.mean(axis=0)
    scaled = (sample.of_target - mean) * units
    covariance = scaled.T @ scaled / len(scaled)
    count = max(1, min(rank, whitener(covariance, 1e-9).shape[1]))
    values, vectors = (a[..., ::-1][..., :count] for a in np.linalg.eigh(covariance))
    weights = units[:, None] * vectors * leading_signs(vectors) / (values.sum() ** 0.5 or 1)
    return Affine(np.eye(sample.values.shape[1], len(mean)) @ weights, -mean @ weights)
