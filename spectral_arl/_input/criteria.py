"""Fairness criteria. Each only changes what S is."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .attributes import Attribute
from .columns import listing
from .labels import Labels


@dataclass(frozen=True)
class EqualOpportunity:
    """Hide S only among the rows whose target is the class `positive`.

    Parameters
    ----------
    positive : class label, optional
        Needed unless the classes are 0 and 1, -1 and 1, or False and True.

    Examples
    --------
    >>> EqualOpportunity(positive=">50K")
    EqualOpportunity(positive='>50K')
    """

    _: KW_ONLY
    positive: Any = None


Criterion = str | EqualOpportunity


def as_criterion(criterion: Any) -> Criterion:
    if isinstance(criterion, EqualOpportunity):
        return criterion
    names = ("demographic_parity", "equalized_odds", "equal_opportunity")
    name = _checks.choice("criterion", criterion, names, "sa.EqualOpportunity(positive=...)")
    return EqualOpportunity() if name == "equal_opportunity" else name


def settle(criterion: Criterion, target: tuple[Attribute, ...]) -> Criterion:
    """`criterion`, checked against the target, and with its positive class named."""
    if criterion == "demographic_parity":
        return criterion
    classes = target[0].classes
    if len(target) > 1 or classes is None:
        raise ValueError(
            f"criterion={criterion!r} compares rows within each class of Y, so Y must be one column"
            ' of classes. Wrap it in sa.Classes, or use criterion="demographic_parity".'
        )
    if not isinstance(criterion, EqualOpportunity):
        return criterion
    known, positive = classes.tolist(), criterion.positive
    if positive is None and known in ([0, 1], [-1, 1]):
        positive = known[1]
    if positive not in known:
        raise ValueError(
            f"Equal opportunity needs the positive class of Y, one of {listing(known)}; got"
            f" positive={positive!r}. Pass criterion=sa.EqualOpportunity(positive=...)."
        )
    return EqualOpportunity(positive=known[known.index(positive)])


def condition(criterion: Criterion, Y: Labels, S: Labels, weights: Host | None) -> Labels:
    """S, centred within each class of Y that the settled `criterion` looks at."""
    if criterion == "demographic_parity":
        return S
    groups, classes = Y.columns[0], np.asarray(Y.attributes[0].classes).tolist()
    if isinstance(criterion, EqualOpportunity):
        groups = np.where(groups == classes.index(criterion.positive), 0, -1)
    weights = np.ones(len(groups)) if weights is None else weights
    members = [np.flatnonzero((groups == g) & (weights > 0)) for g in range(groups.max() + 1)]
    if not any(len(rows) and S.varies(rows) for rows in members):
        raise ValueError(
            f"S is constant within the classes of Y that criterion={criterion!r} looks at, so there"
            ' is nothing to hide. Use criterion="demographic_parity".'
        )
    means = tuple(
        np.array([_mean(attribute.encode(column[rows]), weights[rows]) for rows in members])
        for attribute, column in zip(S.attributes, S.columns, strict=True)
    )
    return replace(S, groups=groups, means=means)


def _mean(block: Host, weights: Host) -> Host:
    """The weighted mean, exact for a constant column."""
    if not len(block):
        return np.zeros(block.shape[1])
    return np.asarray(block[0] + np.average(block - block[0], axis=0, weights=weights))
