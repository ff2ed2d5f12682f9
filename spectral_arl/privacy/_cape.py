"""capeCCA (Imtiaz and Sarwate), as its three kinds of party and their messages.

The stages are those of the poster. They act on sums, not averages, so sites can differ in size.
`tau` holds the noise level of one message, for each entry.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host


@dataclass
class Generator:
    """The trusted party."""

    tau: Host
    rng: np.random.Generator

    def deal(self, sites: int) -> list[Host]:
        """Stage 1: an E_s for each site, of variance (1 - 1/S) tau^2. They sum to zero."""
        draws = self.tau * self.rng.standard_normal((sites, len(self.tau)))
        return list(draws - draws.mean(axis=0))


class Aggregator:
    def __init__(self, tau: Host, rng: np.random.Generator, sites: int) -> None:
        """Stage 1: an F_s for each site, of variance (1 - 1/S) tau^2."""
        self.dealt = list(tau * (1 - 1 / sites) ** 0.5 * rng.standard_normal((sites, len(tau))))

    def combine(self, messages: Sequence[Host]) -> Host:
        """Stage 3: only the sites' own G_s remain."""
        return np.asarray(sum(m - F for m, F in zip(messages, self.dealt, strict=True)))


class Site:
    def __init__(self, statistic: Host, tau: Host, rng: np.random.Generator, sites: int) -> None:
        """Stage 1: G_s, of variance tau^2 / S."""
        self.statistic, self.G = statistic, tau / sites**0.5 * rng.standard_normal(len(tau))

    def message(self, E: Host, F: Host) -> Host:
        """Stage 2."""
        return np.asarray(self.statistic + E + F + self.G)


@dataclass(frozen=True)
class Transcript:
    """All that was drawn and sent, with one item for each site, and the aggregator's result."""

    E: list[Host]
    F: list[Host]
    G: list[Host]
    messages: list[Host]
    total: Host


def run(statistics: Sequence[Host], tau: Host, rng: np.random.Generator) -> Transcript:
    count = len(statistics)
    first, second, *others = rng.spawn(count + 2)
    generator, aggregator = Generator(tau, first), Aggregator(tau, second, count)
    sites = [Site(s, tau, own, count) for s, own in zip(statistics, others, strict=True)]
    E, F = generator.deal(count), aggregator.dealt
    messages = [site.message(e, f) for site, e, f in zip(sites, E, F, strict=True)]
    return Transcript(E, F, [site.G for site in sites], messages, aggregator.combine(messages))
