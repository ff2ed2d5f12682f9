"""Certify a fitted encoder again, on rows that came later."""

from dataclasses import replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._advice import setting
from ..._errors import UnseenWarning, warn
from ..._input.columns import listing
from ..._input.dataset import (
    LabelSchema,
    check_aligned,
    condition_on_target,
    constant_labels,
    read_groups,
    resolve_criterion,
)
from ..._input.labels import Attribute, Labels, read_labels
from ..._maps import Chain
from ..._projection import Projection
from ..._workspace import Workspace
from .bound import comparisons, make_certificate, warn_if_weak
from .certificate import Certificate
from .maps import Levels


def band_numbers(values: Host) -> Host:
    """For each of these values of Z, its number among the distinct ones, from the lowest."""
    return np.unique(np.c_[values, np.zeros(len(values))], axis=0, return_inverse=True)[1].ravel()


def bands_of(projection: Projection) -> tuple[Projection, int]:
    """The map to the number of a row's band, from the lowest Z, and how many bands there are."""
    *steps, last = projection.map.steps
    assert isinstance(last, Levels)
    numbers = band_numbers(last.values)
    numbered = Chain((*steps, Levels(numbers[:, None].astype("float64"))))
    return replace(projection, map=numbered), int(numbers.max()) + 1


def certify_later(
    projection: Projection, schema: LabelSchema, fitted: Certificate, given: tuple[Any, ...]
) -> Certificate:
    """`given` is X, Y or None, S and the groups. `fitted` is the certificate of the fit."""
    X, Y, S, groups = given
    if schema.strata and Y is None:
        raise ValueError(
            "This encoder hides S within the classes of Y, so it is certified within them too."
            " Give each row's outcome, with " + setting("target", python="Y=") + "."
        )
    numbered, count = bands_of(projection)
    bands = numbered.on_host(X).astype("int64").ravel()
    check_aligned(X=X, Y=Y, S=S, groups=groups)
    sensitive, strata = _read(S, "S", schema.sensitive, len(bands)), []
    if schema.strata:
        target = _read(Y, "Y", schema.target, len(bands))
        criterion = resolve_criterion(schema.criterion, target.attributes)
        sensitive = condition_on_target(criterion, target, sensitive, None)
        strata = replace(schema, target=target.attributes, widths=target.widths).strata
    units, work = read_groups(groups, len(bands)), Workspace.on(adapter_named("numpy"))
    found = comparisons(sensitive, units, strata, work)
    certificate = make_certificate(found, bands, fitted.confidence)
    warn_if_weak(certificate, len(bands), "use more rows")
    shares = tuple((np.bincount(bands, minlength=count) / len(bands)).tolist())
    return replace(certificate, within=tuple(strata), shares=shares, fit_shares=fitted.shares)


def _read(labels: Any, name: str, like: tuple[Attribute, ...], count: int) -> Labels:
    """The labels with the bins and the names of the fit."""
    if not count:
        raise ValueError("X has no rows. Give those that are to be certified.")
    found = read_labels(labels, name, count, like)
    if not found.varies(slice(None)) and name == "S":
        raise constant_labels(name, count)
    pairs = list(zip(found.attributes, like, strict=True))
    for own, fitted in pairs:
        now, before = (np.asarray(a.classes).tolist() for a in (own, fitted))
        if new := sorted(set(now) - set(before)):
            warn(
                f"{own.label} has classes that the fit never saw ({listing(new)}), and each is"
                f" certified as one more. If they are other spellings of {listing(before)}, correct"
                " them.",
                UnseenWarning,
            )
        if absent := sorted(set(before) - set(now)):
            warn(
                f"No row of {own.label} is {listing(absent)}, so the certificate says nothing of"
                " those."
            )
    return replace(
        found, attributes=tuple(replace(own, key=fitted.key or own.key) for own, fitted in pairs)
    )
