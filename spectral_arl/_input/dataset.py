"""Rows with their labels and weights, and the fairness criteria, which only change what S is."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .. import _checks
from .._advice import Message, setting
from .._errors import UnseenWarning, warn
from .._files.archive import Node, Tree
from .._precision import inverse_spread
from .._spectral import Objective
from .._workspace import Workspace, row_blocks
from .alignment import check_aligned as check_aligned
from .columns import Column, Frame, any_columns, frame_columns, host_array, listing, plain
from .copies import Contents, TableContents, ViewContents
from .labels import NO_LABELS, Attribute, Classes, Labels, read_labels
from .layout import Layout
from .rows import DaskRows, Rows, UnreadRows, read_batches, read_rows
from .split import MIN_ROWS_TO_VALIDATE, deal, renumbered
from .tokens import Tokens
from .units import Units, note_of_people, refusal_of_people

_SAMPLE_ROWS = 256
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
    if isinstance(criterion, EqualOpportunity):
        return criterion
    names = ("demographic_parity", "equalized_odds", "equal_opportunity")
    name = _checks.choice("criterion", criterion, names, "sa.EqualOpportunity(positive=...)")
    return EqualOpportunity() if name == "equal_opportunity" else name


def _named(criterion: Criterion) -> Message:
    name = "equal_opportunity" if isinstance(criterion, EqualOpportunity) else criterion
    return setting("criterion", name, f"criterion={criterion!r}")


def resolve_criterion(criterion: Criterion, target: tuple[Attribute, ...]) -> Criterion:
    """`criterion`, checked against the target, and with its positive class named."""
    if criterion == "demographic_parity":
        return criterion
    classes = target[0].classes
    if len(target) > 1 or classes is None:
        raise ValueError(
            _named(criterion)
            + " compares rows within each class of Y, so Y must be one column of classes. Mark it"
            " with " + setting("categorical", python="sa.Classes") + ", or use " + _OVERALL + "."
        )
    if not isinstance(criterion, EqualOpportunity):
        return criterion
    known, positive = classes.tolist(), criterion.positive
    if positive is None and known in ([0, 1], [-1, 1]):
        positive = known[1]
    if positive not in known:
        raise ValueError(
            f"Equal opportunity needs the positive class of Y, one of {listing(known)}; got"
            f" positive={positive!r}. Pass "
            + setting("positive", python="criterion=sa.EqualOpportunity(positive=...)")
            + "."
        )
    return EqualOpportunity(positive=known[known.index(positive)])


def condition_on_target(criterion: Criterion, Y: Labels, S: Labels, weights: Host | None) -> Labels:
    """S, centred within each class of Y that the settled `criterion` looks at."""
    if criterion == "demographic_parity":
        return S
    strata, classes = Y.columns[0].astype("int64"), np.asarray(Y.attributes[0].classes).tolist()
    if isinstance(criterion, EqualOpportunity):
        strata, classes = np.where(strata == classes.index(criterion.positive), 0, -1), [0]
    weights = np.ones(len(strata)) if weights is None else weights
    members = [np.flatnonzero((strata == g) & (weights > 0)) for g in range(len(classes))]
    if not any(len(rows) and S.varies(rows) for rows in members):
        raise ValueError(
            "S is constant within the classes of Y that "
            + _named(criterion)
            + " looks at, so there"
            " is nothing to hide. Use " + _OVERALL + "."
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
    """What the labels T = [Y S] are, without their values.

    `widths` counts each attribute's columns of T. `units` is what each attribute is multiplied by
    in the objective, and is known once `with_units` has seen the labels' covariance.
    """

    target: tuple[Attribute, ...]
    sensitive: tuple[Attribute, ...]
    widths: tuple[int, ...]
    flat_target: bool = True
    criterion: Criterion = "demographic_parity"
    scale_labels: bool = True
    units: Host | None = None

    @property
    def target_width(self) -> int:
        return sum(self.widths[: len(self.target)])

    @property
    def fewest_rows(self) -> int:
        """In a class of Y, below which any Z would show a large leakage there by chance."""
        return 5 * sum(attribute.width for attribute in self.target + self.sensitive)

    @property
    def _within(self) -> tuple[int, ...]:
        """The positions of the classes of Y within which S is hidden. Empty if that is overall."""
        if isinstance(self.criterion, EqualOpportunity):
            return (np.asarray(self.target[0].classes).tolist().index(self.criterion.positive),)
        return tuple(range(self.target_width)) if self.criterion == "equalized_odds" else ()

    @property
    def strata(self) -> list[str]:
        """The same classes, as text."""
        return [repr(np.asarray(self.target[0].classes)[k].item()) for k in self._within]

    def for_labels_of(self, data: "Dataset") -> "LabelSchema":
        """This schema for `data`, which has the same Y and another S. The units are unset."""
        widths = data.target.widths + data.sensitive.widths
        return replace(self, sensitive=data.sensitive.attributes, widths=widths, units=None)

    def with_units(self, tt: Host) -> "LabelSchema":
        """Set the units for labels of covariance `tt`. A constant attribute gets 0."""
        variance = np.add.reduceat(np.diagonal(tt), np.cumsum((0, *self.widths[:-1])))
        return replace(
            self, units=inverse_spread(variance) if self.scale_labels else 1.0 * (variance > 0)
        )

    @property
    def objective(self) -> Objective:
        assert self.units is not None
        units, within = np.repeat(self.units, self.widths), self._within
        return Objective(self.target_width, units, self.fewest_rows, within)

    def write(self) -> Tree:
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
            "units": self.units,
        }

    @classmethod
    def read(cls, node: Node) -> "LabelSchema":
        target, sensitive = (
            tuple(map(_read_attribute, node.nodes(k))) for k in ("target", "sensitive")
        )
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
            raise ValueError("the labels' widths do not match their attributes")
        flat, units = node.get("flat_target", bool), node.array("units", len(widths))
        return cls(target, sensitive, widths, flat, criterion, units=units)


def _read_attribute(node: Node) -> Attribute:
    return Attribute(
        node.get("label", str),
        node.get("key", str) if node.has("key") else None,
        node.array("classes", None, kinds="biufUSMm") if node.has("classes") else None,
        node.array("knots", None) if node.has("knots") else None,
        edges=node.array("edges", None) if node.has("edges") else None,
        parts=node.items("parts", str) if node.has("parts") else None,
    )


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of X, with the labels Y and S or, for CCA, with a second view of the same samples.

    `weights` have mean 1. Rows with the same number in `groups` belong together, as one person's
    visits do. `copies` marks those that only repeat another of their group. `folds` has each row's
    fold, or -1 for none, if folds are not simply dealt out.
    """

    rows: Rows
    _: KW_ONLY
    target: Labels = NO_LABELS
    sensitive: Labels = NO_LABELS
    second_view: Rows | None = None
    weights: Host | None = None
    groups: Host | None = None
    copies: Host | None = None
    folds: Host | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> list[Labels]:
        """Y and S, or whichever of them this dataset has."""
        return [labels for labels in (self.target, self.sensitive) if labels.attributes]

    @property
    def has_classes(self) -> bool:
        """Whether Y is one attribute of classes."""
        return [attribute.classes is not None for attribute in self.target.attributes] == [True]

    @property
    def views(self) -> list[Rows]:
        return [self.rows] if self.second_view is None else [self.rows, self.second_view]

    def each_view(self) -> list["Dataset"]:
        return [replace(self, rows=rows, second_view=None) for rows in self.views]

    @property
    def units(self) -> Host:
        """Each row's unit: its group, or else its own position among all the user's rows."""
        return self.rows.start + np.arange(len(self)) if self.groups is None else self.groups

    @property
    def unit_count(self) -> int:
        """How many units have a row that counts."""
        return len(
            self.present() if self.groups is None else np.unique(self.groups[self.present()])
        )

    @property
    def effective_rows(self) -> float:
        """Kish's sample size, for weights of mean 1."""
        return (
            len(self)
            if self.weights is None
            else float(len(self) ** 2 / (self.weights @ self.weights))
        )

    def independent_rows(self, work: Workspace) -> float:
        """How many independent rows would give the covariance of X with the rest as precisely.

        That is Kish's design effect: a unit's rows count as fewer only as far as they are alike,
        both in X and in the labels or the second view. It is judged on a few pairs of them.
        """
        if self.groups is None:
            return self.effective_rows
        order = self.draw(len(self), 0)
        order = order[np.argsort(self.groups[order], kind="stable")]
        pairs = np.flatnonzero(np.diff(self.groups[order]) == 0)
        pairs = np.random.default_rng(0).permutation(pairs)[: len(self.sample(work))]
        if len(pairs) < 2:
            return self.effective_rows
        at = np.r_[order[pairs], order[pairs + 1]]
        other = self.sensitive.block(at) if self.second_view is None else self.second_view.host(at)
        alike, sizes = (
            _likeness(self.rows.host(at)) * _likeness(other),
            np.bincount(self.groups[order]),
        )
        return float(self.effective_rows / (1 + (sizes @ sizes / sizes.sum() - 1) * alike))

    @property
    def is_distributed(self) -> bool:
        return any(isinstance(view, DaskRows) for view in self.views)

    @property
    def label_width(self) -> int:
        return sum(self.target.widths + self.sensitive.widths)

    def label_block(self, rows: slice | Host) -> Host:
        """Some rows of T = [Y S]."""
        return np.concatenate([labels.block(rows) for labels in self.labels], axis=1)

    def placed_labels(self, rows: slice | Host, ops: Adapter) -> Array:
        """`label_block` on a device. A GPU is sent the classes' numbers, and encodes them."""
        if not ops.on_gpu:
            return ops.from_host(self.label_block(rows))
        parts = [part for labels in self.labels for part in labels.placed(rows, ops)]
        return ops.xp.concat(parts, axis=1)

    def label_entries(self, rows: slice | Host) -> tuple[Host, Host]:
        """`Labels.entries` of T."""
        positions, values = zip(*(labels.entries(rows) for labels in self.labels), strict=True)
        starts = (0, sum(self.target.widths))
        moved = [at + j for at, j in zip(positions, starts, strict=False)]
        return np.hstack(moved), np.hstack(values)

    def present(self) -> Host:
        """The rows that count: those whose weight is not zero."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def originals(self) -> Host:
        """The rows that are `present`, without those that are copies of others."""
        present = self.present()
        return present if self.copies is None else present[~self.copies[present]]

    def with_units(self, units: Units) -> "Dataset":
        """These rows, with the groups and the copies that were found among them."""
        return replace(self, groups=units.numbers, copies=units.copies)

    def with_copies_together(self) -> "Dataset":
        """These rows, with the copies of each as one group, unless they have groups already.

        A Dask array is left alone, as looking for copies would take another pass over it.
        """
        if self.groups is not None or self.is_distributed:
            return self
        return self.with_units(self.find_copies(ViewContents(self.views), thorough=False))

    def find_copies(self, X: Contents, thorough: bool) -> Units:
        """The copies among the rows of X, which have these labels and weights."""
        labels = [column for own in self.labels for column in own.columns]
        if self.weights is not None:
            labels.append(self.weights > 0)
        return Units.of_copies(X, labels, thorough)

    def draw(self, count: int, seed: int) -> Host:
        """Up to `count` different rows that count, in random order."""
        rng = np.random.default_rng(seed)
        if self.weights is None:
            return rng.choice(len(self), min(count, len(self)), replace=False)
        present = self.present()
        return rng.choice(present, min(count, len(present)), replace=False)

    def sample(self, work: Workspace) -> Host:
        """The positions of a few rows that count, in order. They are fewer if memory is short."""
        width = sum(view.width for view in self.views) + self.label_width
        affordable = min(work.memory // (128 * width), int((work.memory / 64) ** 0.5))
        return np.sort(self.draw(min(_SAMPLE_ROWS, max(16, affordable)), 0))

    def fold_numbers(self, count: int) -> Host:
        """Each row's fold, out of `count`."""
        return deal(self.units, count) if self.folds is None else self.folds

    def folds_of_present(self, count: int) -> Host:
        """`fold_numbers`, but rows of no weight are in none, so that no fold has only those."""
        present, numbers = self.present(), np.full(len(self), -1)
        numbers[present] = deal(renumbered(self.units[present]), count)
        return numbers

    def select(self, rows: Host) -> "Dataset":
        """Some rows of X, left where they are, with their labels."""
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        groups = None if self.groups is None else renumbered(self.groups[rows])
        Y, S = self.target.subset(rows), self.sensitive.subset(rows)
        copies, X = None if self.copies is None else self.copies[rows], self.rows.select(rows)
        return Dataset(X, target=Y, sensitive=S, weights=weights, groups=groups, copies=copies)

    def subset(self, rows: Host) -> "Dataset":
        """`select`, with the rows copied to the host."""
        return replace(self.select(rows), rows=self.rows.subset(rows))


def _likeness(rows: Host) -> float:
    """The mean correlation of the first half of the rows with the second, less its error."""
    with np.errstate(all="ignore"):
        rows = np.nan_to_num(rows - rows.mean(axis=0))
        spread = inverse_spread(np.mean(rows**2, axis=0))
        a, b = np.split(rows * spread, 2)
        each = np.sum(a * b, axis=1) / max(1, np.count_nonzero(spread))
    return float(np.clip(np.nan_to_num(each.mean() - each.std() / len(each) ** 0.5), 0, 1))


def read_weights(sample_weight: Any, count: int, rows_name: str = "X") -> Host | None:
    """The weights as given, checked."""
    if sample_weight is None:
        return None
    weights = host_array(sample_weight, "sample_weight")
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but {rows_name} has {count} rows. Give one"
            " each."
        )
    weights = plain(weights, "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold numbers; got type {weights.dtype}.")
    if weights.min(initial=0) < 0:
        raise ValueError(f"sample_weight must not be negative; got {weights.min()}.")
    return weights.astype("float64")


def read_groups(groups: Any, count: int, rows_name: str = "X") -> Host | None:
    """For each row, the number from 0 of the person, or other unit, that it belongs to."""
    if groups is None:
        return None
    labels = read_labels(Classes(groups), "groups", count, rows_name=rows_name)
    if len(labels.columns) > 1:
        raise ValueError(
            f"groups must be one column; got {len(labels.columns)}. Join them into one."
        )
    return labels.columns[0].astype("int64")


def relative_weights(sample_weight: Any, count: int) -> Host | None:
    """The weights, scaled to mean 1."""
    weights = read_weights(sample_weight, count)
    if weights is None:
        return None
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some rows a positive weight.")
    weights = weights / weights.max()  # the sum of huge weights would overflow
    warn_of_few_effective_rows(weights.sum() ** 2 / (weights @ weights), np.count_nonzero(weights))
    return np.asarray(weights / weights.mean())


def warn_of_few_effective_rows(effective: float, rows: Any) -> None:
    """`effective` is Kish's sample size: (the sum of the weights)^2 / the sum of their squares."""
    if effective < min(MIN_ROWS_TO_VALIDATE, rows / 4):
        warn(
            f"sample_weight is so uneven that the {rows:,} rows count as only {effective:.3g}, so"
            " the result describes those few. Check for a wrong weight, or cap the largest."
        )


def _read_labelled(
    X: Any,
    labels: dict[str, Any],
    sample_weight: Any,
    groups: Any,
    layout: Layout | None = None,
    like: LabelSchema | None = None,
) -> Dataset:
    """X with its `labels`, which are S and perhaps a target, under their arguments' names.

    They are read for a new model or, given a fitted `layout` and schema `like`, as in that fit.
    """
    tokens = Tokens.read(X, sample_weight, layout, fitting=layout is None).labelled(labels)
    count, found = len(tokens.rows), {}
    weights = relative_weights(tokens.weights, count)
    for name, values in labels.items():
        fitted = (like.sensitive if name == "S" else like.target) if like else None
        own = read_labels(tokens.labels(values, name), name, count, fitted, weights=weights)
        if not like:
            own.check(sensitive=name == "S")
        found[name == "S"] = own
    units = read_groups(tokens.labels(groups, "groups"), count)
    units = tokens.sequences if units is None else units
    return Dataset(
        tokens.rows,
        target=found.get(False, NO_LABELS),
        sensitive=found[True],
        weights=weights,
        groups=units,
    )


@dataclass(frozen=True)
class Scrutiny:
    """How closely the rows of a fit are searched for those that belong together.

    A fit that is probed or certified looks for `people`. A certified one compares every row, and
    `held_out` takes the rows' units and marks those that must not shape a frame's layout.
    """

    people: bool = False
    held_out: Callable[[Host], Host] | None = None


def read_training_set(
    X: Any, labels: dict[str, Any], sample_weight: Any, groups: Any, scrutiny: Scrutiny
) -> Dataset:
    """X with the `labels` Y and S. `groups` may be the `Units` that were found in a file."""
    check_aligned(X=X, **labels, sample_weight=sample_weight, groups=groups)
    columns = frame_columns(X, lazy=True) if hasattr(X, "columns") else None
    if not (columns and len(columns[0].values)):
        data = _read_labelled(X, labels, sample_weight, groups)
        if scrutiny.held_out and data.groups is None:
            data = data.with_units(units_for_certificate(X, data))
        elif not scrutiny.held_out:
            data = data.with_copies_together()
    else:
        data = _read_table(columns, labels, sample_weight, groups, scrutiny)
    refuse_nonlinear_target(data.target)
    return data


def _read_table(
    columns: list[Column], labels: dict[str, Any], sample_weight: Any, groups: Any, how: Scrutiny
) -> Dataset:
    """The units come first, since they decide which rows may shape the layout."""
    unread, fitting = UnreadRows.of(columns[0].values), None
    data = _read_labelled(
        unread, labels, sample_weight, None if isinstance(groups, Units) else groups
    )
    if isinstance(groups, Units):
        data = data.with_units(groups)
    elif groups is None:
        units = data.find_copies(TableContents(columns), thorough=how.held_out is not None)
        if how.people:
            units = units.with_people(columns, data.sensitive.columns)
        if units.people:
            warn(note_of_people(units.people))
            columns = [column for column in columns if column.key not in units.people.names]
        data = data.with_units(units)
    if how.held_out:
        fitting = np.zeros(len(data), bool)
        fitting[data.originals()] = True
        fitting &= ~how.held_out(data.units)
    return replace(data, rows=read_rows(Frame(columns, fitting), fitting=True))


def read_for_another_model(X: Any, features: Any, labels: dict[str, Any], groups: Any) -> Dataset:
    """The `labels` and the units of X, for a certificate of a model that reads the `features`."""
    data = _read_labelled(UnreadRows.of(features), labels, None, groups)
    refuse_nonlinear_target(data.target)
    return data.with_units(units_for_certificate(X, data)) if groups is None else data


def units_for_certificate(X: Any, data: Dataset, takes_people: bool = False) -> Units:
    """The units among the rows of X, in any form, whose labels are those of `data`.

    A column that names people is refused, unless the caller `takes_people` as the groups.
    """
    columns = any_columns(X)
    if columns is None or len(columns[0].values) != len(data):
        rows = read_batches(X, "X", None)[0] if isinstance(data.rows, UnreadRows) else data.rows
        return data.find_copies(ViewContents([rows]), thorough=True)
    units = data.find_copies(TableContents(columns), thorough=True)
    units = units.with_people(columns, data.sensitive.columns)
    if units.people and not takes_people:
        raise refusal_of_people(units.people)
    if units.people:
        warn(note_of_people(units.people))
    return units


def read_held_out_set(
    X: Any, Y: Any, S: Any, sample_weight: Any, layout: Layout, like: LabelSchema
) -> tuple[Dataset, LabelSchema]:
    """Other rows, read as the training rows were. They may have other classes."""
    data = _read_labelled(X, {"Y": Y, "S": S}, sample_weight, None, layout, like)
    check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
    data, schema = with_criterion(data, like.criterion)
    pairs = zip(schema.target + schema.sensitive, like.target + like.sensitive, strict=True)
    for attribute, fitted in pairs:
        _warn_of_new_classes(attribute, fitted)
    return data, replace(schema, units=like.units)


def _warn_of_new_classes(attribute: Attribute, fitted: Attribute) -> None:
    if attribute.classes is not None and fitted.classes is not None:
        known = set(fitted.classes.tolist())
        if new := [value for value in attribute.classes.tolist() if value not in known]:
            warn(
                f"{attribute.label} has classes that the fit never saw ({listing(new)}), and each"
                f" is scored as one more. If they are other spellings of {listing(fitted.classes)},"
                " correct them.",
                UnseenWarning,
            )


def read_sensitive_set(X: Any, S: Any, sample_weight: Any, groups: Any, **target: Any) -> Dataset:
    """The rows of an eraser. Their target is the one entry of `target` that is not None, if any."""
    labels = {name: Y for name, Y in target.items() if Y is not None} | {"S": S}
    data = _read_labelled(X, labels, sample_weight, groups)
    check_aligned(X=X, **labels, sample_weight=sample_weight, groups=groups)
    for name, own in zip(labels, data.labels, strict=True):
        refuse_constant(own, name, data)
    return data.with_copies_together()


def read_views(
    X: Any,
    Y: Any,
    sample_weight: Any,
    groups: Any,
    x: Layout | None = None,
    y: Layout | None = None,
) -> Dataset:
    """Two views of the same samples, with the layouts `x` and `y` if they are given."""
    first, second = read_rows(X, "X", x, fitting=not x), read_rows(Y, "Y", y, fitting=not y)
    same_length(first, second)
    check_aligned(X=X, Y=Y, sample_weight=sample_weight, groups=groups)
    if len(first) == 1:
        raise ValueError("X and Y have 1 sample, which has no correlations. Give more rows.")
    return Dataset(
        first,
        second_view=second,
        weights=relative_weights(sample_weight, len(first)),
        groups=read_groups(groups, len(first)),
    )


def same_length(first: Rows, second: Rows) -> None:
    if len(first) != len(second):
        raise ValueError(
            f"{second.name} has {len(second)} rows, but {first.name} has {len(first)}."
            " The views must describe the same samples, in the same order."
        )


def with_criterion(
    data: Dataset, criterion: Criterion, quiet: bool = False
) -> tuple[Dataset, LabelSchema]:
    """`data` with S as the criterion has it, and the schema of its labels."""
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
    found, counts = np.unique(codes[strata >= 0], return_counts=True)
    if len(small := np.asarray(schema.target[0].classes)[found[counts < schema.fewest_rows]]):
        warn(
            f"The classes {listing(small)} of Y have under {schema.fewest_rows} rows, too few to"
            " measure leakage within. A fit counts them by their share of all rows, and a"
            " certificate within them is weak."
        )


def refuse_nonlinear_target(target: Labels) -> None:
    if any(attribute.knots is not None for attribute in target.attributes):
        raise ValueError("sa.Numeric(..., nonlinear=True) is for S. Leave it out for Y.")


def refuse_constant(labels: Labels, name: str, data: Dataset) -> None:
    if not labels.varies(slice(None) if data.weights is None else data.present()):
        classes = labels.attributes[0].classes is not None
        raise constant_labels(name, len(data.present()), "class" if classes else "value")


def constant_labels(name: str, rows: int, unit: str = "value") -> ValueError:
    counted = "1 sample" if rows == 1 else f"{rows} samples"
    return ValueError(
        f"{name} is constant: it has one {unit} in {counted}, so there is nothing to"
        f" {'hide' if name == 'S' else 'keep'}. Give rows on which {name} varies."
    )
