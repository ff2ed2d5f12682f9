"""The effects of a target Y and of the sites S on X, from one regression of X on both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from spectral_arl_backends import Host

from .._advice import setting
from .._data.classes import ALWAYS_CLASSES
from .._data.labels import Attribute
from .._errors import warn
from .._moments.covariances import Covariances
from .._precision import EPS, whitener

GIVEN = setting("given")
CLUSTERS = setting("clusters", python='given="clusters"')
"""The setting, which is also the label of a Y that was found by clustering."""

LEAST_SHARE = EPS["float64"] ** 0.75  # of a class that occurs
_OVERLAP = " Add sites whose cases overlap, or control samples that every site measured."
_CONFOUNDED = 1e-4  # of the variance of a contrast of Y or S, that the other leaves unexplained
_NEARLY_CONFOUNDED = 0.05  # the same share, at which its offset has 20 times the usual variance
_MAIN_AXIS = 1.5  # times the spread along the next one
_IN_ORDER = 0.9  # a correlation, which two lineages of classes, listed in turn, cannot reach
_APART = 3.0  # standard deviations between neighbouring classes, from which they are clusters


@dataclass(frozen=True)
class Effects:
    """A row x is about its mean + (y - its mean) `target` + (s - its mean) `offsets`.

    `moments` are those of X with [Y S]. `added` is the covariance of X with the whitened residuals
    of S on Y, a row for each.
    """

    Y: Sequence[Attribute]
    moments: Covariances
    target: Host
    offsets: Host
    added: Host

    @classmethod
    def of(cls, moments: Covariances, Y: Sequence[Attribute]) -> "Effects":
        """A contrast that could be either is left to Y, so that it stays in X."""
        p, tt = sum(attribute.width for attribute in Y), moments.tt
        yx, sx = np.vsplit(moments.xt.T, [p])
        Wy, Ws = whitener(tt[:p, :p]), whitener(tt[p:, p:])
        overlap = Wy.T @ tt[:p, p:] @ Ws
        left, V = np.linalg.eigh(np.eye(Ws.shape[1]) - overlap.T @ overlap)
        if Y[0].label == CLUSTERS:
            _check_shared_clusters(left)
        else:
            check_each_attribute(Y, tt, Ws)
            _check_confounding(left)
        V = V[:, left > _CONFOUNDED] / np.sqrt(left[left > _CONFOUNDED])
        added = V.T @ (Ws.T @ sx - overlap.T @ (Wy.T @ yx))
        offsets = Ws @ V @ added
        target = Wy @ (Wy.T @ (yx - tt[:p, p:] @ offsets))
        return cls(Y, moments, target, offsets, added)

    @property
    def slopes(self) -> Host:
        """Those of X on the whitened columns of Y, a row for each."""
        yy = self.moments.tt[: len(self.target), : len(self.target)]
        return np.asarray((yy @ whitener(yy)).T @ self.target)

    @property
    def class_shares(self) -> Host | None:
        """None unless Y is one attribute of classes."""
        if len(self.Y) > 1 or self.Y[0].classes is None:
            return None
        return self.moments.t_mean[: len(self.target)]

    def with_ordered_classes_as_numbers(self, white: Host) -> "Effects":
        """Ages in whole years are read as classes, but are no clusters whose mix could be found."""
        from scipy.linalg import block_diag

        Y, parts, p = [], [], len(self.target)
        for attribute, at in zip(self.Y, _columns_of(self.Y), strict=True):
            is_number = _lie_in_order(self.target[at] @ white, self.moments.t_mean[at])
            Y.append(Attribute(attribute.label) if is_number else attribute)
            width = attribute.width
            parts.append(np.linspace(0, 1, width)[:, None] if is_number else np.eye(width))
        design = block_diag(*parts)
        if design.shape[1] == p:
            return self
        with_y = design.T @ self.moments.tt[:p, :p]
        W = whitener(with_y @ design)
        moments = self.moments.map_labels(block_diag(design, np.eye(len(self.offsets))))
        return replace(self, Y=Y, moments=moments, target=W @ W.T @ with_y @ self.target)


def _columns_of(Y: Sequence[Attribute]) -> list[slice]:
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
            raise ValueError(
                f"{attribute.label} and S cannot be told apart: they are confounded, as when each"
                f" site has one {'value' if attribute.classes is None else 'class'}. Any difference"
                " between sites could be due to either." + _OVERLAP
            )


def _check_confounding(left: Host) -> None:
    """`left` has the share that Y leaves of each contrast of S, ascending."""
    if left[-1] <= _CONFOUNDED:
        raise ValueError(
            GIVEN + " and S cannot be told apart: they are confounded, as when each class comes"
            " from one site. S then adds nothing that could be removed." + _OVERLAP
        )
    if left[0] < _NEARLY_CONFOUNDED:
        warn(
            GIVEN + f" and S are partly confounded: Y explains {min(1, 1 - left[0]):.1%} of one"
            " contrast between sites, as when a site shares no class, or no range of a number, with"
            " the others. That contrast's offset is "
            + ("left in X." if left[0] <= _CONFOUNDED else "poorly known.")
            + _OVERLAP
        )


def _check_shared_clusters(left: Host) -> None:
    """`_check_confounding` for a Y that the user did not give, and so cannot correct."""
    advice = (
        " Such a difference could be an offset or another kind of case. If you know the classes of"
        " some rows at each site, fit on those, with the classes as " + GIVEN + ". If all sites"
        " have the same mix of cases, leave " + CLUSTERS + " out."
    )
    if left[-1] <= _CONFOUNDED:
        raise ValueError(CLUSTERS + " found no cluster that two sites share." + advice)
    if left[0] < _NEARLY_CONFOUNDED:
        warn(
            CLUSTERS + " found that some sites share hardly any cluster with the others, so the"
            " offset between them is poorly known, or left in X." + advice
        )
