"""What a site eraser keeps of its fit, so that it can be adapted to a new site."""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.checks import Immutable
from .._core.errors import InvalidValueError
from .._files.archive import Node, Tree
from .._mapping.maps import Map, read_map

PRIOR_ROWS = 3.0
"""The offset of one class at one site is shrunk toward the site's, as if by this many more rows."""


@dataclass(frozen=True, eq=False)
class SiteModel(Immutable):
    """What an eraser that was fitted with `given` knows of Y and of sites.

    The scores (x - `mean`) `weights` hold all that the eraser's outputs say of Y, and have unit
    covariance for a fixed Y and site. Between sites, each score's mean has the variance
    `offset_variance`.

    If Y is classes, `shares` has their shares of the rows, and `effects` their means less `mean`.
    Otherwise `shares` is None, and `effects` has the slope of X on each whitened column of Y.

    `removed` is the share of the variance of X that the eraser removes. `first` is the step that a
    nonlinear eraser takes before its projection, as it was fitted. `clusters` counts the classes if
    they were found, and is 0 if they were given. Unless it `is_guarded`, as one from an old file is
    not, `adapt` takes the likeliest mix of classes at any risk.
    """

    mean: Host
    weights: Host
    effects: Host
    shares: Host | None
    offset_variance: float
    removed: float = 0.0
    adapted_rows: int = 0
    first: Map | None = None
    clusters: int = 0
    is_guarded: bool = True

    @property
    def centres(self) -> Host:
        """The `effects` in the scores: for classes, the mean score of each."""
        return np.asarray(self.effects @ self.weights)

    def scores(self, X: Host) -> Host:
        """The scores of some rows of X."""
        return np.asarray((X - self.mean) @ self.weights)

    @classmethod
    def read(cls, node: Node, columns: int) -> "SiteModel":
        effects = node.array("effects", None, columns)
        variance = node.get("offset_variance", float)
        shares = node.array("shares", len(effects)) if node.has("shares") else None
        if variance <= 0 or not len(effects) or (shares is not None and shares.min() <= 0):
            raise InvalidValueError("the sites' variance and the classes' shares must be positive")
        first = node.optional("first", lambda own: read_map(own, columns, None))
        if first and first.width != columns:
            raise InvalidValueError("the first step does not match the columns")
        return cls(
            node.array("mean", columns),
            node.array("weights", columns, None),
            effects,
            shares,
            variance,
            node.get("removed", float),
            node.get("adapted_rows", int),
            first,
            node.get("clusters", int),
            node.get("is_guarded", bool),
        )

    def write(self) -> Tree:
        return vars(self) | {"first": self.first and self.first.write()}
