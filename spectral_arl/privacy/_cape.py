"""The capeCCA protocol (Imtiaz and Sarwate), simulated as three kinds of party and their messages.

The stages and symbols are those of the poster. There are S sites, and site s sends its statistic
plus three noise terms, E_s + F_s + G_s. The first two cancel or are removed at the aggregator. The
statistics are sums, not averages, so sites can differ in size. `tau` holds the standard deviation
of the noise in one message, for each entry.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host


@dataclass
class NoiseGenerator:
    """The trusted party, which deals noise that cancels over the sites."""

    tau: Host
    rng: np.random.Generator

    def deal(self, sites: int) -> list[Host]:
        """Stage 1: draw an E_s for each site, of variance (1 - 1/S) tau^2. They sum to zero."""
        draws = self.tau * self.rng.standard_normal((sites, len(self.tau)))
        return list(draws - draws.mean(axis=0))


class Aggregator:
    """The untrusted party that adds up the messages."""

    def __init__(self, tau: Host, rng: np.random.Generator, sites: int) -> None:
        """Stage 1: draw an F_s for each site, of variance (1 - 1/S) tau^2."""
        self.dealt = list(tau * (1 - 1 / sites) ** 0.5 * rng.standard_normal((sites, len(tau))))

    def combine(self, messages: Sequence[Host]) -> Host:
        """Stage 3: add the messages and take away each F_s. Only the noise G_s remains."""
        return np.asarray(sum(m - F for m, F in zip(messages, self.dealt, strict=True)))


class CapeSite:
    """A party that holds rows, of which `statistic` is the sum."""

    def __init__(self, statistic: Host, tau: Host, rng: np.random.Generator, sites: int) -> None:
        """Stage 1: draw the site's own noise G_s, of variance tau^2 / S."""
        self.statistic = statistic
        self.G = tau / sites**0.5 * rng.standard_normal(len(tau))

    def message(self, E: Host, F: Host) -> Host:
        """Stage 2: the statistic with all three noise terms, as the aggregator receives it."""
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
    """Run all three stages on the sites' `statistics`. Each party has its own random stream."""
    count = len(statistics)
    generator_rng, aggregator_rng, *site_rngs = rng.spawn(count + 2)
    generator = NoiseGenerator(tau, generator_rng)
    aggregator = Aggregator(tau, aggregator_rng, count)
    sites = [CapeSite(s, tau, own, count) for s, own in zip(statistics, site_rngs, strict=True)]
    E, F = generator.deal(count), aggregator.dealt
    messages = [site.message(e, f) for site, e, f in zip(sites, E, F, strict=True)]
    return Transcript(E, F, [site.G for site in sites], messages, aggregator.combine(messages))
