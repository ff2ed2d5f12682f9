"""Certify a fitted encoder again, on rows that came later."""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from spectral_arl_backends import Host, adapter_named

from ..._base.model import Origin
from ..._core.advice import setting
from ..._core.errors import InvalidValueError, warn
from ..._core.workspace import Workspace
from ..._data.criteria import LabelSchema, condition_on_target, constant_labels, resolve_criterion
from ..._data.dataset import Dataset
from ..._data.labels import NO_LABELS, Attribute, Labels
from ..._data.rows import Rows, UnreadRows
from ..._data.units import Units
from ..._data.values import listing
from ..._input.alignment import check_aligned
from ..._input.datasets import read_groups, units_for_certificate
from ..._input.labels import read_labels
from ..._input.matrices import read_batches
from ..._mapping.maps import Chain
from ..._mapping.projection import Projection
from .bound import comparisons, make_certificate, warn_if_weak
from .certificate import Certificate
from .maps import Levels


class CertifiedModel(Protocol):
    """What is needed of an encoder to certify it again."""

    @property
    def certificate(self) -> Certificate | None: ...
    @property
    def _projection(self) -> Projection: ...
    @property
    def _schema(self) -> LabelSchema: ...
    @property
    def _origin(self) -> Origin: ...


def band_numbers(values: Host) -> Host:
    """The rank of each row of `values` among the distinct rows, from 0 for the lowest Z."""
    return np.unique(np.c_[values, np.zeros(len(values))], axis=0, return_inverse=True)[1].ravel()


def bands_of(projection: Projection) -> tuple[Projection, int]:
    """The map to the number of a row's band, from the lowest Z, and how many bands there are."""
    *steps, last = projection.map.steps
    assert isinstance(last, Levels)
    numbers = band_numbers(last.values)
    numbered = Chain((*steps, Levels(numbers[:, None].astype("float64"))))
    return replace(projection, map=numbered), int(numbers.max()) + 1


def certify_later(model: CertifiedModel, inputs: Any, given: tuple[Any, ...]) -> Certificate:
    """The certificate of a fitted `model` on new rows, at the confidence of its fit.

    `given` holds the user's X, Y or None, S and groups. `inputs` is what the model's map takes for
    that X: X itself, or other models' scores of it.
    """
    X, Y, S, groups = given
    schema, fitted = model._schema, model.certificate
    assert fitted
    if schema.strata and Y is None:
        raise InvalidValueError(
            "This encoder hides S within the classes of Y, so it is certified within them too."
            " Give each row's outcome, with " + setting("target", python="Y=") + "."
        )
    check_aligned(X=X, Y=Y, S=S, groups=groups)
    rows = read_batches(inputs, "X", model._projection.layout)[0]
    sensitive = _read_like_fit(S, "S", schema.sensitive, len(rows))
    target = _read_like_fit(Y, "Y", schema.target, len(rows)) if schema.strata else NO_LABELS
    data = Dataset(rows if inputs is X else UnreadRows.of(X), target=target, sensitive=sensitive)
    if groups is None:
        groups = units_for_certificate(X, data, takes_people=True)
    elif not isinstance(groups, Units):
        groups = Units(read_groups(groups, len(rows)))
    data = replace(data, rows=rows).with_units(groups)
    numbered, count = bands_of(model._projection)
    bands = numbered.on_host(rows).astype("int64").ravel()[data.originals()]
    data = data.select(data.originals())
    _refuse_own_rows(model._origin, data.rows)
    sensitive, target = data.sensitive, data.target
    strata = []
    if schema.strata:
        criterion = resolve_criterion(schema.criterion, target.attributes)
        sensitive = condition_on_target(criterion, target, sensitive, None)
        strata = replace(schema, target=target.attributes, widths=target.widths).strata
    found = comparisons(sensitive, data.groups, strata, Workspace.on(adapter_named("numpy")))
    certificate = make_certificate(found, bands, fitted.confidence)
    warn_if_weak(certificate, len(bands), "use more rows")
    shares = tuple((np.bincount(bands, minlength=count) / len(bands)).tolist())
    return replace(certificate, within=tuple(strata), shares=shares, fit_shares=fitted.shares)


def _refuse_own_rows(origin: Origin, rows: Rows) -> None:
    """Refuse `rows` if the model's fingerprint shows that it was fitted on any of them."""
    if origin.fingerprint and (shared := origin.fingerprint.shared_with(rows)):
        which = "these rows" if shared == len(rows) else f"about {shared:,} of these rows"
        raise InvalidValueError(
            f"The model was fitted on {which}, so a certificate on them can be false. Give rows"
            " that it has not seen. Its own certificate is from those that the fit held out."
        )


def _read_like_fit(labels: Any, name: str, like: tuple[Attribute, ...], count: int) -> Labels:
    """Read `labels` with the bins and names of the fit, and warn of new or absent classes."""
    if not count:
        raise InvalidValueError("X has no rows. Give those that are to be certified.")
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
                " them."
            )
        if absent := sorted(set(before) - set(now)):
            warn(
                f"No row of {own.label} is {listing(absent)}, so the certificate says nothing of"
                " those."
            )
    return replace(
        found, attributes=tuple(replace(own, key=fitted.key or own.key) for own, fitted in pairs)
    )
