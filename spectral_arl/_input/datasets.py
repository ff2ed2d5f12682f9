"""The arguments of a fit, or of a score, read together as a `Dataset`."""

from dataclasses import replace
from typing import Any

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._data.copies import TableContents, ViewContents
from .._data.criteria import LabelSchema, refuse_constant, refuse_nonlinear_target, with_criterion
from .._data.dataset import Dataset
from .._data.labels import NO_LABELS, Attribute, Classes
from .._data.layout import Layout
from .._data.rows import Rows, UnreadRows
from .._data.units import Units, note_of_people, refusal_of_people
from .._data.values import listing
from .._data.weights import relative_weights
from .._tables.layout import Frame, TableRows
from .alignment import check_aligned
from .forms import any_columns, frame_columns, index_columns
from .labels import read_labels
from .matrices import read_batches, read_rows
from .tables import Scrutiny, learn_table, with_whole_numbers_judged
from .tokens import Tokens


def read_groups(groups: Any, count: int, rows_name: str = "X") -> Host | None:
    """Return for each row the number, from 0, of the person or other unit that it belongs to."""
    if groups is None:
        return None
    labels = read_labels(Classes(groups), "groups", count, rows_name=rows_name)
    if len(labels.columns) > 1:
        raise InvalidValueError(
            f"groups must be one column; got {len(labels.columns)}. Join them into one."
        )
    return labels.columns[0].astype("int64")


def _read_labelled(
    X: Any,
    labels: dict[str, Any],
    sample_weight: Any,
    groups: Any,
    layout: Layout | None = None,
    like: LabelSchema | None = None,
) -> Dataset:
    """Read X with its `labels`, which are S and perhaps a target, under their arguments' names.

    They are read for a new model or, given a fitted `layout` and schema `like`, as in that fit.
    """
    tokens = Tokens.read(X, sample_weight, layout, fitting=layout is None).labelled(labels)
    count = len(tokens.rows)
    weights = relative_weights(tokens.weights, count)
    by_role = {}
    for name, values in labels.items():
        role = "sensitive" if name == "S" else "target"
        fitted = getattr(like, role) if like else None
        values = tokens.labels(values, name)
        by_role[role] = read_labels(values, name, count, fitted, weights=weights)
    if isinstance(groups, Units):
        given = groups
    else:
        given = Units(read_groups(tokens.labels(groups, "groups"), count))
    return Dataset(
        tokens.rows,
        target=by_role.get("target", NO_LABELS),
        sensitive=by_role["sensitive"],
        weights=weights,
        groups=tokens.sequences if given.numbers is None else given.numbers,
        copies=given.copies,
    )


def _with_checked_labels(data: Dataset) -> Dataset:
    """Settle whether each label is classes or a number, and warn or refuse if in doubt."""
    Y, S = data.target, data.sensitive
    if isinstance(data.rows, TableRows):
        Y = with_whole_numbers_judged(data, Y, sensitive=False)
        S = with_whole_numbers_judged(data, S, sensitive=True)
    Y.check(sensitive=False)
    S.check(sensitive=True)
    return replace(data, target=Y, sensitive=S)


def read_training_set(
    X: Any, labels: dict[str, Any], sample_weight: Any, groups: Any, scrutiny: Scrutiny
) -> Dataset:
    """Read X and the `labels` Y and S for a new encoder, and find the rows that belong together.

    `groups` is the user's argument, or the `Units` that were already found in a file.
    """
    check_aligned(X=X, **labels, sample_weight=sample_weight, groups=groups)
    columns = frame_columns(X, lazy=True) if hasattr(X, "columns") else None
    if columns and len(columns[0].values):
        data = _read_labelled(UnreadRows.of(columns[0].values), labels, sample_weight, groups)
        rows, units = learn_table(
            Frame(columns),
            (data.target.columns, data.sensitive.columns),
            None if groups is None else Units(data.groups),
            scrutiny,
            None if data.weights is None else data.weights > 0,
            index_columns(X),
        )
        if units.people:
            warn(note_of_people(units.people))
        data = replace(data, rows=rows).with_units(units)
    else:
        data = _read_labelled(X, labels, sample_weight, groups)
        if groups is None and not scrutiny.held_out:
            data = data.with_copies_together()
        elif groups is None and data.groups is None:
            data = data.with_units(units_for_certificate(X, data))
    data = _with_checked_labels(data)
    refuse_nonlinear_target(data.target)
    return data


def read_for_another_model(X: Any, features: Any, labels: dict[str, Any], groups: Any) -> Dataset:
    """Read the `labels` and the units of X, to certify a model that reads the `features` itself."""
    data = _with_checked_labels(_read_labelled(UnreadRows.of(features), labels, None, groups))
    refuse_nonlinear_target(data.target)
    return data.with_units(units_for_certificate(X, data)) if groups is None else data


def units_for_certificate(X: Any, data: Dataset, takes_people: bool = False) -> Units:
    """Find the copies and the people among all the rows of X, whose labels are those of `data`.

    A column that names people is refused, unless the caller `takes_people` as the groups.
    """
    columns = any_columns(X)
    if columns is None or len(columns[0].values) != len(data):
        rows = read_batches(X, "X", None)[0] if isinstance(data.rows, UnreadRows) else data.rows
        return data.find_copies(ViewContents([rows]), thorough=True)
    units = data.find_copies(TableContents(columns), thorough=True)
    units = units.with_people([*columns, *index_columns(X)], data.sensitive.columns)
    if units.people and not takes_people:
        raise refusal_of_people(units.people)
    if units.people:
        warn(note_of_people(units.people))
    return units


def read_held_out_set(
    X: Any, Y: Any, S: Any, sample_weight: Any, layout: Layout, like: LabelSchema
) -> tuple[Dataset, LabelSchema]:
    """Read other rows as the training rows were read. They may have other classes."""
    data = _read_labelled(X, {"Y": Y, "S": S}, sample_weight, None, layout, like)
    check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
    data, schema = with_criterion(data, like.criterion)
    pairs = zip(schema.target + schema.sensitive, like.target + like.sensitive, strict=True)
    for attribute, fitted in pairs:
        _warn_of_new_classes(attribute, fitted)
    return data, replace(schema, scales=like.scales)


def _warn_of_new_classes(attribute: Attribute, fitted: Attribute) -> None:
    if attribute.classes is not None and fitted.classes is not None:
        known = set(fitted.classes.tolist())
        if new := [value for value in attribute.classes.tolist() if value not in known]:
            warn(
                f"{attribute.label} has classes that the fit never saw ({listing(new)}), and each"
                f" is scored as one more. If they are other spellings of {listing(fitted.classes)},"
                " correct them."
            )


def read_sensitive_set(X: Any, S: Any, sample_weight: Any, groups: Any, **target: Any) -> Dataset:
    """Read X and S for an eraser. Its target is the entry of `target` that is not None, if any."""
    labels = {name: Y for name, Y in target.items() if Y is not None} | {"S": S}
    data = _with_checked_labels(_read_labelled(X, labels, sample_weight, groups))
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
    """Read two views of the same samples, by the fitted layouts `x` and `y` if they are given."""
    first = read_rows(X, "X", x, fitting=not x)
    second = read_rows(Y, "Y", y, fitting=not y)
    same_length(first, second)
    check_aligned(X=X, Y=Y, sample_weight=sample_weight, groups=groups)
    if len(first) == 1:
        raise InvalidValueError("X and Y have 1 sample, which has no correlations. Give more rows.")
    return Dataset(
        first,
        second_view=second,
        weights=relative_weights(sample_weight, len(first)),
        groups=read_groups(groups, len(first)),
    )


def same_length(first: Rows, second: Rows) -> None:
    """Refuse two views that differ in their number of rows."""
    if len(first) != len(second):
        raise InvalidValueError(
            f"{second.name} has {len(second)} rows, but {first.name} has {len(first)}."
            " The views must describe the same samples, in the same order."
        )
