"""The fairness criteria, which only change what S is, and what the labels are under them."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core import checks
from .._core.advice import Message, setting
from .._core.errors import InvalidValueError, warn
from .._core.precision import inverse_spread
from .._core.workspace import row_blocks
from .._files.archive import Node, Tree
from .._theory.spectral import Objective
from .dataset import Dataset
from .labels import Attribute, Labels
from .values import listing

_OVERALL = setting("criterion", "demographic_parity")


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
    """Check the user's `criterion`. The name "equal_opportunity" becomes an `EqualOpportunity`."""
    if isinstance(criterion, EqualOpportunity):
        return criterion
    names = ("demographic_parity", "equalized_odds", "equal_opportunity")
    name = checks.choice("criterion", criterion, names, "sa.EqualOpportunity(positive=...)")
    return EqualOpportunity() if name == "equal_opportunity" else name


def _named(criterion: Criterion) -> Message:
    """Write the criterion as a message names it."""
    name = "equal_opportunity" if isinstance(criterion, EqualOpportunity) else criterion
    return setting("criterion", name, f"criterion={criterion!r}")


def resolve_criterion(criterion: Criterion, target: tuple[Attribute, ...]) -> Criterion:
    """Check `criterion` against the target, and return it with its positive class named."""
    if criterion == "demographic_parity":
        return criterion
    classes = target[0].classes
    if len(target) > 1 or classes is None:
        raise InvalidValueError(
            _named(criterion)
            + " compares rows within each class of Y, so Y must be one column of classes. Mark it"
            " with " + setting("categorical", python="sa.Classes") + ", or use " + _OVERALL + "."
        )
    if not isinstance(criterion, EqualOpportunity):
        return criterion
    known = classes.tolist()
    positive = criterion.positive
    if positive is None and known in ([0, 1], [-1, 1]):
        positive = known[1]
    if positive not in known:
        raise InvalidValueError(
            f"Equal opportunity needs the positive class of Y, one of {listing(known)}; got"
            f" positive={positive!r}. Pass "
            + setting("positive", python="criterion=sa.EqualOpportunity(positive=...)")
            + "."
        )
    return EqualOpportunity(positive=known[known.index(positive)])


def condition_on_target(criterion: Criterion, Y: Labels, S: Labels, weights: Host | None) -> Labels:
    """Centre S within each class of Y that the resolved `criterion` looks at."""
    if criterion == "demographic_parity":
        return S
    strata = Y.columns[0].astype("int64")
    classes = np.asarray(Y.attributes[0].classes).tolist()
    count = len(classes)
    if isinstance(criterion, EqualOpportunity):
        strata = np.where(strata == classes.index(criterion.positive), 0, -1)
        count = 1
    weights = np.ones(len(strata)) if weights is None else weights
    members = [np.flatnonzero((strata == g) & (weights > 0)) for g in range(count)]
    if not any(len(rows) and S.varies(rows) for rows in members):
        raise InvalidValueError(
            "S is constant within the classes of Y that "
            + _named(criterion)
            + " looks at, so there is nothing to hide. Use "
            + _OVERALL
            + "."
        )
    means = tuple(
        np.array([_mean(attribute, column[rows], weights[rows]) for rows in members])
        for attribute, column in zip(S.attributes, S.columns, strict=True)
    )
    return replace(S, strata=strata, means=means)


def _mean(attribute: Attribute, values: Host, weights: Host) -> Host:
    """The weighted mean of the attribute's columns, which is exact for a constant one."""
    if not len(values):
        return np.zeros(attribute.width)
    first = attribute.encode(values[:1])[0]
    spans = row_blocks(len(values), max(1, 2**15 // attribute.width))
    total = sum(weights[span] @ (attribute.encode(values[span]) - first) for span in spans)
    return np.asarray(first + total / weights.sum())


@dataclass(frozen=True, eq=False)
class LabelSchema:
    """A description of the labels T = [Y S], without their values.

    `widths` counts each attribute's columns of T. `scales` is what each attribute is multiplied by
    in the objective, and is known once `with_scales` has seen the labels' covariance.
    """

    target: tuple[Attribute, ...]
    sensitive: tuple[Attribute, ...]
    widths: tuple[int, ...]
    flat_target: bool = True
    criterion: Criterion = "demographic_parity"
    scale_labels: bool = True
    scales: Host | None = None

    @property
    def target_width(self) -> int:
        """The number of columns of T that belong to Y."""
        return sum(self.widths[: len(self.target)])

    @property
    def fewest_rows(self) -> int:
        """The rows that a class of Y needs. With fewer, any Z shows a large leakage by chance."""
        return 5 * sum(attribute.width for attribute in self.target + self.sensitive)

    @property
    def _within(self) -> tuple[int, ...]:
        """The positions of the classes of Y within which S is hidden. Empty if that is overall."""
        if isinstance(self.criterion, EqualOpportunity):
            return (np.asarray(self.target[0].classes).tolist().index(self.criterion.positive),)
        return tuple(range(self.target_width)) if self.criterion == "equalized_odds" else ()

    @property
    def strata(self) -> list[str]:
        """The names of the classes of Y within which S is hidden."""
        return [repr(np.asarray(self.target[0].classes)[k].item()) for k in self._within]

    def for_labels_of(self, data: "Dataset") -> "LabelSchema":
        """Adapt this schema to `data`, which has the same Y and another S. Its scales are unset."""
        widths = data.target.widths + data.sensitive.widths
        return replace(self, sensitive=data.sensitive.attributes, widths=widths, scales=None)

    def with_scales(self, tt: Host) -> "LabelSchema":
        """Set the scales for labels of covariance `tt`. A constant attribute gets 0."""
        variance = np.add.reduceat(np.diagonal(tt), np.cumsum((0, *self.widths[:-1])))
        if self.scale_labels:
            return replace(self, scales=inverse_spread(variance))
        return replace(self, scales=(variance > 0).astype("float64"))

    @property
    def objective(self) -> Objective:
        """The objective of the eigenproblem for these labels, whose scales must be set."""
        assert self.scales is not None
        scales = np.repeat(self.scales, self.widths)
        return Objective(self.target_width, scales, self.fewest_rows, self._within)

    def write(self) -> Tree:
        """Return the schema as a part of a model's file."""

        def attribute(a: Attribute) -> Tree:
            keys = ("label", "key", "classes", "knots", "edges", "parts")
            return {key: getattr(a, key) for key in keys}

        criterion, positive = self.criterion, None
        if isinstance(criterion, EqualOpportunity):
            criterion, positive = "equal_opportunity", self._within[0]
        return {
            "target": list(map(attribute, self.target)),
            "sensitive": list(map(attribute, self.sensitive)),
            "widths": [int(width) for width in self.widths],
            "flat_target": self.flat_target,
            "criterion": criterion,
            "positive": positive,
            "units": self.scales,
        }

    @classmethod
    def read(cls, node: Node) -> "LabelSchema":
        """Restore a schema from what `write` gave."""
        target = tuple(map(_read_attribute, node.nodes("target")))
        sensitive = tuple(map(_read_attribute, node.nodes("sensitive")))
        criterion: Criterion = as_criterion(node.get("criterion", str))
        if isinstance(criterion, EqualOpportunity):
            classes = np.asarray(target[0].classes).tolist()
            criterion = EqualOpportunity(positive=classes[node.get("positive", int)])
        widths = node.items("widths", int)
        own, rest = widths[: len(target)], widths[len(target) :]
        if (
            not (own and rest)
            or min(widths) < 0
            or own != tuple(a.width for a in target)
            or len(rest) != len(sensitive)
        ):
            raise InvalidValueError("the labels' widths do not match their attributes")
        flat = node.get("flat_target", bool)
        scales = node.array("units", len(widths))
        return cls(target, sensitive, widths, flat, criterion, scales=scales)


def _read_attribute(node: Node) -> Attribute:
    return Attribute(
        node.get("label", str),
        node.get("key", str) if node.has("key") else None,
        node.array("classes", None, kinds="biufUSMm") if node.has("classes") else None,
        node.array("knots", None) if node.has("knots") else None,
        edges=node.array("edges", None) if node.has("edges") else None,
        parts=node.items("parts", str) if node.has("parts") else None,
    )


def with_criterion(
    data: Dataset, criterion: Criterion, quiet: bool = False
) -> tuple[Dataset, LabelSchema]:
    """Return `data` with S conditioned as the criterion asks, and the schema of its labels."""
    Y, S = data.target, data.sensitive
    refuse_constant(Y, "Y", data)
    refuse_constant(S, "S", data)
    criterion = resolve_criterion(criterion, Y.attributes)
    S = condition_on_target(criterion, Y, S, data.weights)
    schema = LabelSchema(Y.attributes, S.attributes, Y.widths + S.widths, Y.flat, criterion)
    if S.strata is not None and not quiet:
        _warn_of_small_classes(Y.columns[0][data.present()], S.strata[data.present()], schema)
    return replace(data, sensitive=S), schema


def _warn_of_small_classes(codes: Host, strata: Host, schema: LabelSchema) -> None:
    """Warn of the classes of Y that have too few rows to measure leakage within."""
    found, counts = np.unique(codes[strata >= 0], return_counts=True)
    if len(small := np.asarray(schema.target[0].classes)[found[counts < schema.fewest_rows]]):
        warn(
            f"The classes {listing(small)} of Y have under {schema.fewest_rows} rows, too few to"
            " measure leakage within. A fit counts them by their share of all rows, and a"
            " certificate within them is weak."
        )


def refuse_nonlinear_target(target: Labels) -> None:
    if any(attribute.knots is not None for attribute in target.attributes):
        raise InvalidValueError("sa.Numeric(..., nonlinear=True) is for S. Leave it out for Y.")


def refuse_constant(labels: Labels, name: str, data: Dataset) -> None:
    """Refuse `labels` that have one value on all the rows of `data` that count."""
    if not labels.varies(slice(None) if data.weights is None else data.present()):
        classes = labels.attributes[0].classes is not None
        raise constant_labels(name, len(data.present()), "class" if classes else "value")


def constant_labels(name: str, rows: int, unit: str = "value") -> ValueError:
    """Return the error for the labels `name`, which have one `unit` ("class" or "value")."""
    counted = "1 sample" if rows == 1 else f"{rows} samples"
    return InvalidValueError(
        f"{name} is constant: it has one {unit} in {counted}, so there is nothing to"
        f" {'hide' if name == 'S' else 'keep'}. Give rows on which {name} varies."
    )
