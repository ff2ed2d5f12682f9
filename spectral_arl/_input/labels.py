"""Y or S: attributes with their values, expanded to numbers one block at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .attributes import Attribute, Classes, Numeric, read_attribute
from .columns import Column, frame_columns, host_array, listing

Wrapper = Classes | Numeric


@dataclass(frozen=True, eq=False)
class Labels:
    """Attributes, and for each its column of class positions or numbers.

    With `groups` (a number for each row, -1 for none), every attribute is repeated for each group:
    centred by its `means` on the group's rows, and zero on all others.
    """

    attributes: tuple[Attribute, ...]
    columns: tuple[Host, ...]
    flat: bool = False  # given as a single vector, not as a matrix
    groups: Host | None = None
    means: tuple[Host, ...] = ()

    @property
    def widths(self) -> tuple[int, ...]:
        if self.groups is None:
            return tuple(attribute.width for attribute in self.attributes)
        return tuple(mean.size for mean in self.means)

    def block(self, rows: slice | Host) -> Host:
        parts = [a.encode(c[rows]) for a, c in zip(self.attributes, self.columns, strict=True)]
        if self.groups is not None:
            member = (self.groups[rows][:, None] == np.arange(len(self.means[0])))[:, :, None]
            parts = [
                (member * (part[:, None, :] - mean)).reshape(len(part), mean.size)
                for part, mean in zip(parts, self.means, strict=True)
            ]
        return np.concatenate(parts, axis=1)

    def subset(self, rows: slice | Host) -> "Labels":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, columns=tuple(c[rows] for c in self.columns), groups=groups)

    def check(self, sensitive: bool) -> None:
        for attribute in self.attributes:
            attribute.check(len(self.columns[0]), sensitive)

    def varies(self, rows: slice | Host) -> bool:
        return any(np.ptp(column[rows]) > 0 for column in self.columns)


def read_labels(
    labels: Any,
    name: str,
    count: int,
    like: tuple[Attribute, ...] | None = None,
    rows_name: str = "X",
    weights: Host | None = None,
) -> Labels:
    """`count` rows of labels. With `like`, each column is read as it was in the fit."""
    found = list(_split(labels, name, None))
    for column, label, _ in found:
        if len(column.values) != count:
            raise ValueError(
                f"{label.partition('[:')[0]} has {len(column.values)} rows, but {rows_name} has"
                f" {count}. Give one label for each row. Several attributes go side by side, as"
                " columns or in a dict."
            )
    if not found:
        raise ValueError(f"{name} has no columns. Give at least one.")
    if like is not None:
        found = _match(found, like, name)
    read = [
        read_attribute(column, label, like[j] if like else wrapper, weights)
        for j, (column, label, wrapper) in enumerate(found)
    ]
    attributes, columns = zip(*read, strict=True)
    return Labels(attributes, columns, flat=found[0][1] == name)


Found = tuple[Column, str, Wrapper | None]  # a column, how the user would write it, its wrapper


def _split(labels: Any, name: str, wrapper: Wrapper | None) -> Iterator[Found]:
    if isinstance(labels, Wrapper):
        yield from _split(labels.values, name, labels)
    elif isinstance(labels, Mapping):
        for key, values in labels.items():
            parts = list(_split(values, f"{name}[{key!r}]", wrapper))
            for j, (column, label, inner) in enumerate(parts):
                yield replace(column, key=f"{key}{j if len(parts) > 1 else ''}"), label, inner
    elif isinstance(labels, list | tuple) and any(isinstance(v, Wrapper) for v in labels[:100]):
        for j, values in enumerate(labels):
            yield from _split(values, f"{name}[{j}]", wrapper)
    else:
        for column, label in _columns(labels, name):
            yield column, label, wrapper


def _columns(labels: Any, name: str) -> list[tuple[Column, str]]:
    if (columns := frame_columns(labels)) is not None:
        if not (hasattr(labels, "columns") or columns[0].length):
            return [(columns[0], name)]
        return [(column, f"{name}[{column.key!r}]") for column in columns]
    values = host_array(labels, name)
    if values.ndim == 1:
        return [(Column(None, values), name)]
    if values.ndim != 2:
        shown = f"shape {values.shape}" if values.ndim else repr(labels)
        raise ValueError(f"{name} must be a vector or a matrix of labels; got {shown}.")
    return [(Column(None, column), f"{name}[:, {j}]") for j, column in enumerate(values.T)]


def _match(found: list[Found], like: tuple[Attribute, ...], name: str) -> list[Found]:
    order = in_order([column.key for column, _, _ in found], like, name)
    return [found[j] for j in order]


def in_order(keys: list[str | None], like: tuple[Attribute, ...], name: str) -> list[int]:
    """Where the attributes `like` are among columns named `keys`: by name if all have one."""
    wanted = [attribute.key for attribute in like]
    if len(keys) != len(wanted):
        raise ValueError(
            f"{name} has {len(keys)} columns, but had {len(wanted)} before. Pass the same ones."
        )
    if keys == wanted or None in keys or None in wanted or len(keys) == 1:
        return list(range(len(keys)))
    if set(keys) != set(wanted):
        raise ValueError(
            f"{name} has the columns {listing(keys)}, but had {listing(wanted)} before."
            " Columns are matched by name."
        )
    return [keys.index(key) for key in wanted]
