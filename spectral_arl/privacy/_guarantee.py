"""The terms of a round, the noise that they call for, and the guarantee that results."""

import math
from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.errors import InvalidValueError
from .._files.archive import Node, Tree
from ._budget import check_privacy, gaussian_mu
from ._schema import Schema, check_schema, read_schema, write_schema
from ._sums import RADIUS, on_diagonal, step

PROTOCOLS = ("masked", "cape", "conventional", "local", "pooled")

_MARGIN = 1 + 1e-6  # covers rounding here, and the gap between discrete and continuous noise
_TRUSTED = {"cape": "the noise generator", "pooled": "the curator, who sees every row"}


@dataclass(frozen=True)
class Guarantee:
    """The differential privacy of a release, against the aggregator and some colluding sites.

    Attributes
    ----------
    epsilon, delta : float
        The release is (epsilon, delta)-differentially private.
    adjacency, rows_per_person
        The unit protected, as in `Schema`.
    protocol : str
        How the noise was added, as in `simulate`.
    sites, colluders : int
        The number of sites, and how many of them may share all they know with the aggregator.
        Where no site relies on another's noise, `colluders` is all the others.
    noise : float
        The standard deviation of the noise on the diagonal of the released sum of w w', where w
        is a clipped record with a constant before it, as in `simulate`.
    simulation : bool
        If True the noise can be regenerated, and the rest says only what a real round would give.
    """

    epsilon: float
    delta: float
    adjacency: str
    rows_per_person: int
    protocol: str
    sites: int
    colluders: int
    noise: float
    simulation: bool

    def __str__(self) -> str:
        rows = "one row" if self.rows_per_person == 1 else f"up to {self.rows_per_person} rows"
        change = "replacing" if self.adjacency == "replace" else "adding or removing"
        protocol = f"{self.protocol} protocol"
        if self.protocol in _TRUSTED:
            protocol += f", trusting {_TRUSTED[self.protocol]}"
        text = (
            f"epsilon={self.epsilon:g}, delta={self.delta:g} for {change} {rows}, against the"
            f" aggregator and {self.colluders} of {self.sites} sites ({protocol})"
        )
        if self.simulation:
            return f"simulation, not private. A real round would give {text}"
        return text


@dataclass(frozen=True)
class Terms:
    """The public settings of a round, and the noise that follows from them.

    Noise is measured in the units of the integer sums of q q', which `_sums.py` defines. The
    yardstick is a curator: one trusted party who holds all the rows, and adds the least noise that
    gives the guarantee.
    """

    schema: Schema
    epsilon: float
    delta: float
    bound: float
    protocol: str
    sites: int
    colluders: int

    def __post_init__(self) -> None:
        check_schema(self.schema)
        epsilon, delta = check_privacy(self.epsilon, self.delta)
        bound = checks.number("bound", self.bound, 1e-100, 1e100)
        checks.choice("protocol", self.protocol, PROTOCOLS)
        colluders = checks.integer("colluders", self.colluders, 0)
        if self.protocol not in ("masked", "cape"):
            colluders = self.sites - 1
        elif colluders >= self.sites:
            raise InvalidValueError(
                f"colluders={colluders} leaves none of the {self.sites} sites honest. Use at most"
                f" {self.sites - 1}."
            )
        if self.protocol == "cape" and not delta:
            raise InvalidValueError(
                'protocol="cape" needs delta above 0. For delta=0, use "masked".'
            )
        settled = {"epsilon": epsilon, "delta": delta, "bound": bound, "colluders": colluders}
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @property
    def honest(self) -> int:
        """The fewest sites that keep their noise secret from the aggregator."""
        return self.sites - self.colluders

    @property
    def sensitivity(self) -> float:
        """How far one person can move the sum: in Frobenius norm, or in 1-norm if delta = 0."""
        replace = self.schema.adjacency == "replace"
        if self.delta:
            factor = math.sqrt(2) if replace else 1
        else:
            factor = (self.schema.width + 2) / 2 * (2 if replace else 1)
        return RADIUS**2 * factor * self.schema.rows_per_person

    @property
    def scale(self) -> float:
        """A curator's noise level: the Gaussian's sigma on the diagonal, or Laplace's scale."""
        strength = gaussian_mu(self.epsilon, self.delta) if self.delta else self.epsilon
        return _MARGIN * self.sensitivity / strength

    @property
    def off_diagonal(self) -> float:
        """The ratio of the noise off the diagonal of the sum to the noise on it.

        The Frobenius norm counts each entry off the diagonal twice, so those need less Gaussian
        noise.
        """
        return math.sqrt(0.5) if self.delta else 1.0

    def sigmas(self, shares: int = 1) -> Host:
        """For each entry, the sigma of one of `shares` Gaussians that add up to a curator's."""
        pattern = np.where(on_diagonal(self.schema.width), 1, self.off_diagonal)
        return np.asarray(pattern * (self.scale / math.sqrt(shares)))

    @property
    def excess(self) -> float:
        """The standard deviation of the release's noise, as a multiple of a curator's."""
        S, c = self.sites, self.colluders
        variances = {
            "masked": S / (S - c),
            "cape": S * (2 * S - c) / ((S + 1) * (S - c)),  # kappa^2
            "conventional": S,
        }
        return math.sqrt(variances.get(self.protocol, 1))

    @property
    def noise(self) -> float:
        """The standard deviation of the noise on the diagonal of the released sum."""
        return self.scale * self.excess * (1 if self.delta else math.sqrt(2))

    def guarantee(self, simulation: bool) -> Guarantee:
        """The guarantee that these terms give, with its noise in the units of a record."""
        return Guarantee(
            self.epsilon,
            self.delta,
            self.schema.adjacency,
            self.schema.rows_per_person,
            self.protocol,
            self.sites,
            self.colluders,
            self.noise * step(self.bound) ** 2,
            simulation,
        )


def write_terms(terms: Terms) -> Tree:
    return {
        "epsilon": terms.epsilon,
        "delta": terms.delta,
        "bound": terms.bound,
        "protocol": terms.protocol,
        "sites": terms.sites,
        "colluders": terms.colluders,
        "schema": write_schema(terms.schema),
    }


def read_terms(node: Node) -> Terms:
    return Terms(
        read_schema(node.node("schema")),
        node.get("epsilon", float),
        node.get("delta", float),
        node.get("bound", float),
        node.get("protocol", str),
        checks.integer("sites", node.get("sites", int)),
        node.get("colluders", int),
    )
