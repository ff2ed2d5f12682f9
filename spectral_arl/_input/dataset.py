"""Rows with their labels and weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._errors import UnseenWarning, warn
from .alignment import check_aligned
from .attributes import Attribute
from .columns import host_array, listing, plain
from .criteria import Criterion, condition, settle
from .labels import Labels, read_labels
from .layout import Layout
from .rows import Rows, read_rows


@dataclass(frozen=True, eq=False)
class LabelSchema:
    """What the labels T = [Y S] are, without their values. `widths` counts columns of T."""

    target: tuple[Attribute, ...]
    sensitive: tuple[Attribute, ...]
    widths: tuple[int, ...]
    flat_target: bool = True
    criterion: Criterion = "demographic_parity"

    @property
    def target_width(self) -> int:
        return sum(self.widths[: len(self.target)])

    @property
    def fewest_rows(self) -> int:
        """In a class of Y, below which any Z would show a large leakage there by chance."""
        return 5 * sum(attribute.width for attribute in self.target + self.sensitive)


@dataclass(frozen=True, eq=False)
class Dataset:
    """X with its `others`: the labels Y and S, or for CCA a second view. Weights have mean 1.

    `folds` has each row's fold, or -1 for none, where they are not simply dealt out.
    """

    rows: Rows
    others: tuple[Labels, ...] | Rows = ()
    weights: Host | None = None
    folds: Host | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> tuple[Labels, ...]:
        assert not isinstance(self.others, Rows)
        return self.others

    @property
    def views(self) -> list[Rows]:
        return [self.rows, self.others] if isinstance(self.others, Rows) else [self.rows]

    @property
    def label_width(self) -> int:
        return 0 if isinstance(self.others, Rows) else sum(sum(y.widths) for y in self.others)

    def label_block(self, rows: slice | Host) -> Host:
        return np.concatenate([labels.block(rows) for labels in self.labels], axis=1)

    def present(self) -> Host:
        """The rows that count: those whose weight is not zero."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def draw(self, count: int, seed: int) -> Host:
        """Up to `count` different rows that count, in random order."""
        rng = np.random.default_rng(seed)
        if self.weights is None:
            return rng.choice(len(self), min(count, len(self)), replace=False)
        present = self.present()
        return rng.choice(present, min(count, len(present)), replace=False)

    def subset(self, rows: Host) -> "Dataset":
        """Some rows, in host memory."""
        if isinstance(self.others, Rows):
            others: tuple[Labels, ...] | Rows = self.others.subset(rows)
        else:
            others = tuple(labels.subset(rows) for labels in self.others)
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        return Dataset(self.rows.subset(rows), others, weights)


def read_weights(sample_weight: Any, count: int) -> Host | None:
    """The weights as given, checked."""
    if sample_weight is None:
        return None
    weights = host_array(sample_weight, "sample_weight")
    if weights.shape != (count,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {count} rows. Give one each."
        )
    weights = plain(weights, "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise TypeError(f"sample_weight must hold numbers; got type {weights.dtype}.")
    if weights.min(initial=0) < 0:
        raise ValueError(f"sample_weight must not be negative; got {weights.min()}.")
    return weights.astype("float64")


def relative_weights(sample_weight: Any, count: int) -> Host | None:
    """The weights, scaled to mean 1."""
    weights = read_weights(sample_weight, count)
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some rows a positive weight.")
    if weights is None:
        return None
    weights = weights / weights.max()  # the sum of huge weights would overflow
    return np.asarray(weights / weights.mean())


def read_training_set(
    X: Any, Y: Any, S: Any, sample_weight: Any, criterion: Criterion
) -> tuple[Dataset, LabelSchema]:
    rows = read_rows(X)
    weights = relative_weights(sample_weight, len(rows))
    target = read_labels(Y, "Y", len(rows))
    sensitive = read_labels(S, "S", len(rows), weights=weights)
    refuse_nonlinear_target(target)
    target.check(sensitive=False)
    sensitive.check(sensitive=True)
    check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
    return _assemble(rows, target, sensitive, weights, criterion)


def read_held_out_set(
    X: Any, Y: Any, S: Any, sample_weight: Any, layout: Layout, like: LabelSchema
) -> tuple[Dataset, LabelSchema]:
    """Other rows, read as the training rows were. They may have other classes."""
    rows = read_rows(X, layout=layout)
    target = read_labels(Y, "Y", len(rows), like.target)
    sensitive = read_labels(S, "S", len(rows), like.sensitive)
    weights = relative_weights(sample_weight, len(rows))
    check_aligned(X=X, Y=Y, S=S, sample_weight=sample_weight)
    found = _assemble(rows, target, sensitive, weights, like.criterion)
    pairs = zip(target.attributes + sensitive.attributes, like.target + like.sensitive, strict=True)
    for attribute, fitted in pairs:
        _warn_of_new_classes(attribute, fitted)
    return found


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


def read_sensitive_set(X: Any, S: Any, sample_weight: Any) -> Dataset:
    rows = read_rows(X)
    weights = relative_weights(sample_weight, len(rows))
    sensitive = read_labels(S, "S", len(rows), weights=weights)
    sensitive.check(sensitive=True)
    check_aligned(X=X, S=S, sample_weight=sample_weight)
    data = Dataset(rows, (sensitive,), weights)
    refuse_constant(sensitive, "S", data)
    return data


def read_views(
    X: Any, Y: Any, sample_weight: Any, x: Layout | None = None, y: Layout | None = None
) -> Dataset:
    """Two views of the same samples, with the layouts `x` and `y` if they are given."""
    first, second = read_rows(X, "X", x), read_rows(Y, "Y", y)
    same_length(first, second)
    check_aligned(X=X, Y=Y, sample_weight=sample_weight)
    if len(first) == 1:
        raise ValueError("X and Y have 1 sample, which has no correlations. Give more rows.")
    return Dataset(first, second, relative_weights(sample_weight, len(first)))


def same_length(first: Rows, second: Rows) -> None:
    if len(first) != len(second):
        raise ValueError(
            f"{second.name} has {len(second)} rows, but {first.name} has {len(first)}."
            " The views must describe the same samples, in the same order."
        )


def _assemble(
    rows: Rows, Y: Labels, S: Labels, weights: Host | None, criterion: Criterion
) -> tuple[Dataset, LabelSchema]:
    data = Dataset(rows, weights=weights)
    refuse_constant(Y, "Y", data)
    refuse_constant(S, "S", data)
    criterion = settle(criterion, Y.attributes)
    S = condition(criterion, Y, S, data.weights)
    schema = LabelSchema(Y.attributes, S.attributes, Y.widths + S.widths, Y.flat, criterion)
    if S.groups is not None:
        _warn_of_small_classes(Y.columns[0][data.present()], S.groups[data.present()], schema)
    return replace(data, others=(Y, S)), schema


def _warn_of_small_classes(codes: Host, groups: Host, schema: LabelSchema) -> None:
    found, counts = np.unique(codes[groups >= 0], return_counts=True)
    if len(small := np.asarray(schema.target[0].classes)[found[counts < schema.fewest_rows]]):
        warn(
            f"The classes {listing(small)} of Y have under {schema.fewest_rows} rows, too few to"
            " measure leakage within. They count only by their share of all rows."
        )


def refuse_nonlinear_target(target: Labels) -> None:
    if any(attribute.knots is not None for attribute in target.attributes):
        raise ValueError("sa.Numeric(..., nonlinear=True) is for S. Leave it out for Y.")


def refuse_constant(labels: Labels, name: str, data: Dataset) -> None:
    if not labels.varies(slice(None) if data.weights is None else data.present()):
        raise constant_labels(name, len(data.present()))


def constant_labels(name: str, rows: int) -> ValueError:
    counted = "1 sample" if rows == 1 else f"{rows} samples"
    return ValueError(
        f"{name} is constant: it has one value in {counted}, so there is nothing to"
        f" {'keep' if name == 'Y' else 'hide'}. Give rows on which {name} varies."
    )
