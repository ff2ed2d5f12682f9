"""The effects of a target Y and of the sites S on X, from one regression of X on both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Host

from .._core.advice import setting
from .._core.errors import InvalidValueError, warn
from .._core.precision import EPS, whitener
from .._data.classes import ALWAYS_CLASSES
from .._data.labels import Attribute
from .._moments.covariances import Covariances

GIVEN = setting("given")
CLUSTERS = setting("clusters", python='given="clusters"')

LEAST_SHARE = EPS["float64"] ** 0.75  # of a class that occurs
_OVERLAP = " Add sites whose cases overlap, or control samples that every site measured."
_CONFOUNDED = 1e-4  # of the variance of a contrast of Y or S, that the other leaves unexplained
_NEARLY_CONFOUNDED = 0.05  # the same share, at which its offset has 20 times the usual variance
_MAIN_AXIS = 1.5  # times the spread along the next one
_IN_ORDER = 0.9  # a correlation, which two lineages of classes, listed in turn, cannot reach
_STRAIGHT = 0.02  # the variance of the classes' means across their main axis, over that along it
_APART = 3.0  # standard deviations between neighbouring classes, from which they are clusters


@dataclass(frozen=True)
class Effects:
    """A row x is about its mean + (y - its mean) `target` + (s - its mean) `offsets`.

    `moments` are those of X with [Y S]. `added` is the covariance of X with the whitened residuals
    of S on Y, a row for each. `are_clusters` if the classes of Y were found, and not given.
    """

    Y: Sequence[Attribute]
    moments: Covariances
    target: Host
    offsets: Host
    added: Host
    are_clusters: bool = False

    @classmethod
    def of(
        cls, moments: Covariances, Y: Sequence[Attribute], are_clusters: bool = False
    ) -> "Effects":
        """Regress X on Y and S together, from the `moments` of X with [Y S].

        A contrast that could be due to either is left to Y, so that it stays in X.
        """
        p, tt = sum(attribute.width for attribute in Y), moments.tt
        yx, sx = np.vsplit(moments.xt.T, [p])
        Wy, Ws = whitener(tt[:p, :p]), whitener(tt[p:, p:])
        overlap = Wy.T @ tt[:p, p:] @ Ws
        left, V = np.linalg.eigh(np.eye(Ws.shape[1]) - overlap.T @ overlap)
        if are_clusters:
            _check_shared_clusters(left)
        else:
            check_each_attribute(Y, tt, Ws)
            _check_confounding(left)
        V = V[:, left > _CONFOUNDED] / np.sqrt(left[left > _CONFOUNDED])
        added = V.T @ (Ws.T @ sx - overlap.T @ (Wy.T @ yx))
        offsets = Ws @ V @ added
        target = Wy @ (Wy.T @ (yx - tt[:p, p:] @ offsets))
        return cls(Y, moments, target, offsets, added, are_clusters)

    @property
    def slopes(self) -> Host:
        """The slopes of X on the whitened columns of Y, a row for each."""
        yy = self.moments.tt[: len(self.target), : len(self.target)]
        return np.asarray((yy @ whitener(yy)).T @ self.target)

    @property
    def class_shares(self) -> Host | None:
        """Each class's share of the rows, or None unless Y is one attribute of classes."""
        if len(self.Y) > 1 or self.Y[0].classes is None:
            return None
        return self.moments.t_mean[: len(self.target)]

    def classes_leave_a_line(self, white: Host) -> bool:
        """Whether Y is classes whose means stray from their main axis by more than chance.

        `white` whitens X within a class and a site.
        """
        if (shares := self.class_shares) is None:
            return False
        means = (self.target - shares @ self.target) @ white
        main, *others = np.linalg.svd(np.sqrt(shares[:, None]) * means, compute_uv=False) ** 2
        chance = 2 * len(shares) * len(white) / self.moments.count  # twice its mean
        return bool(sum(others) - chance > _STRAIGHT * main)

    def with_ordered_classes_as_numbers(self, white: Host) -> "Effects":
        """These effects, with any classes that lie in order along one axis replaced by a number.

        Ages in whole years are read as classes, but are no clusters whose mix could be found.
        `white` whitens X within a class and a site.
        """
        from scipy.linalg import block_diag

        if self.are_clusters:
            return self
        Y, parts, p = [], [], len(self.target)
        for attribute, at in zip(self.Y, _columns_of(self.Y), strict=True):
            if _lie_in_order(self.target[at] @ white, self.moments.t_mean[at]):
                Y.append(Attribute(attribute.label))
                parts.append(np.linspace(0, 1, attribute.width)[:, None])
            else:
                Y.append(attribute)
                parts.append(np.eye(attribute.width))
        design = block_diag(*parts)
        if design.shape[1] == p:
            return self
        with_y = design.T @ self.moments.tt[:p, :p]
        W = whitener(with_y @ design)
        moments = self.moments.map_labels(block_diag(design, np.eye(len(self.offsets))))
        return replace(self, Y=Y, moments=moments, target=W @ W.T @ with_y @ self.target)


def _columns_of(Y: Sequence[Attribute]) -> list[slice]:
    """The columns that each attribute takes among those of Y."""
    return [slice(*ends) for ends in pairwise(accumulate((a.width for a in Y), initial=0))]


def _lie_in_order(means: Host, shares: Host) -> bool:
    """Whether the `means` of many classes follow their order along one main axis, and overlap."""
    order = np.flatnonzero(shares > LEAST_SHARE)
    if len(order) <= ALWAYS_CLASSES or not means.size:
        return False
    means = (means - shares @ means)[order]
    _, sizes, axes = np.linalg.svd(np.sqrt(shares[order, None]) * means, full_matrices=False)
    has_main_axis = sizes[0] > _MAIN_AXIS * sizes[1:].max(initial=0)
    along = means @ axes[0]
    overlap = np.median(np.abs(np.diff(along))) < _APART
    return bool(has_main_axis and overlap and abs(np.corrcoef(along, order)[0, 1]) > _IN_ORDER)


def check_each_attribute(Y: Sequence[Attribute], tt: Host, Ws: Host) -> None:
    """Refuse an attribute that S decides. `tt` is the covariance of [Y S], and `Ws` whitens S."""
    for attribute, at in zip(Y, _columns_of(Y), strict=True):
        overlap = whitener(tt[at, at]).T @ tt[at, -len(Ws) :] @ Ws
        if len(overlap) and np.linalg.eigvalsh(overlap @ overlap.T)[0] > 1 - _CONFOUNDED:
            raise InvalidValueError(
                f"{attribute.label} and S cannot be told apart: they are confounded, as when each"
                f" site has one {'value' if attribute.classes is None else 'class'}. Any difference"
                " between sites could be due to either." + _OVERLAP
            )


def _check_confounding(left: Host) -> None:
    """Refuse a Y that decides S, and warn of one that nearly decides a contrast between sites.

    `left` has the share of each contrast's variance that Y leaves unexplained, ascending.
    """
    if left[-1] <= _CONFOUNDED:
        raise InvalidValueError(
            GIVEN + " and S cannot be told apart: they are confounded, as when each class comes"
            " from one site. S then adds nothing that could be removed." + _OVERLAP
        )
    if left[0] < _NEARLY_CONFOUNDED:
        outcome = "left in X" if left[0] <= _CONFOUNDED else "poorly known"
        warn(
            GIVEN + f" and S are partly confounded: Y explains {min(1, 1 - left[0]):.1%} of one"
            " contrast between sites, as when a site shares no class, or no range of a number, with"
            f" the others. That contrast's offset is {outcome}." + _OVERLAP
        )


def _check_shared_clusters(left: Host) -> None:
    """Refuse or warn as `_check_confounding` does, for clusters, which a user cannot correct."""
    advice = (
        " Such a difference could be an offset or another kind of case. If you know the classes of"
        " some rows at each site, fit on those, with the classes as " + GIVEN + ". If all sites"
        " have the same mix of cases, leave " + CLUSTERS + " out."
    )
    if left[-1] <= _CONFOUNDED:
        raise InvalidValueError(CLUSTERS + " found no cluster that two sites share." + advice)
    if left[0] < _NEARLY_CONFOUNDED:
        warn(
            CLUSTERS + " found that some sites share hardly any cluster with the others, so the"
            " offset between them is poorly known, or left in X." + advice
        )
