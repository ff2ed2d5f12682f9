"""The rows that an audit trains on, and the rows that it scores on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from spectral_arl_backends import Host, to_host

from .._input.columns import frame_columns
from .._input.dataset import check_aligned
from .._input.labels import Attribute, Labels, read_labels
from .._input.rows import Layout, read_rows

_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Split:
    """One attribute's values on the training rows and on the test rows."""

    name: str
    classes: Host | None
    train: Host
    test: Host

    @property
    def count(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    def quartiles(self) -> "Split":
        """A number as classes: its quartiles, or its values if it has at most four."""
        values = np.r_[self.train, self.test]
        edges = np.unique(values)
        if len(edges) > 4:
            edges = np.quantile(values, [0.25, 0.5, 0.75])
        bins, codes = np.unique(np.searchsorted(edges, values), return_inverse=True)
        ranges = [values[codes == k] for k in range(len(bins))]
        names = np.array(
            [f"{v.min():.4g}" + f" to {v.max():.4g}" * bool(np.ptp(v)) for v in ranges]
        )
        return Split(f"{self.name} (quartile)", names, *np.split(codes, [len(self.train)]))


def _matrix(Z: Any, name: str, layout: Layout | None = None) -> tuple[Host, Layout]:
    if np.ndim(Z) == 1 and not any(column.length for column in frame_columns(Z) or ()):
        Z = to_host(Z)[:, None]
    rows = read_rows(Z, name, layout)
    rows.check_finite()
    return rows.host(slice(0, len(rows))).astype("float64"), rows.layout


def read_split(
    Z: Any, Y: Any, S: Any, test: Any, seed: int
) -> tuple[tuple[Host, Host], list[Split], list[Split]]:
    values, layout = _matrix(Z, "Z")
    count, sides = len(values), {}
    if test is None:
        order = np.random.default_rng(seed).permutation(count)
        first, second = np.sort(order[: count // 2]), np.sort(order[count // 2 :])
        matrices = values[first], values[second]
    elif isinstance(test, tuple | list) and len(test) == 3 and (test[1] is None) == (Y is None):
        matrices = values, _matrix(test[0], "test Z", layout)[0]
    else:
        raise TypeError("test must be a tuple (Z, Y, S), with Y None exactly if it is above.")
    if min(map(len, matrices)) < _FEWEST_ROWS:
        raise ValueError(
            f"An audit needs at least {_FEWEST_ROWS} rows to train on and as many to score on; got"
            f" {len(matrices[0])} and {len(matrices[1])}."
        )
    for j, (name, given) in enumerate((("Y", Y), ("S", S)), start=1):
        if given is None and name == "Y":
            continue
        labels = read_labels(given, name, count, rows_name="Z")
        labels.check(sensitive=name == "S")
        if test is None:
            parts = labels.subset(first), labels.subset(second)
        else:
            like = labels.attributes
            parts = labels, read_labels(test[j], f"test {name}", len(matrices[1]), like, "test Z")
        sides[name] = _columns(name, *parts)
    for rows in [(Z, Y, S)] if test is None else [(Z, Y, S), test]:
        check_aligned(**dict(zip("ZYS", rows, strict=True)))
    return matrices, sides.get("Y", []), sides["S"]


def _columns(name: str, train: Labels, test: Labels) -> list[Split]:
    pairs = zip(train.attributes, train.columns, test.attributes, test.columns, strict=True)
    columns = [c for c in (_column(*pair) for pair in pairs) if np.ptp(c.train) or np.ptp(c.test)]
    thin = [c.name for c in columns if not (np.ptp(c.train) and np.ptp(c.test))]
    if thin or not columns:
        raise ValueError(
            f"{', '.join(thin) or name} is constant on the rows to train on, or on those to score"
            " on, so it cannot be audited. Give more rows on which it varies."
        )
    return columns


def _column(attribute: Attribute, train: Host, other: Attribute, test: Host) -> Split:
    name = attribute.key or attribute.label
    if attribute.classes is None or other.classes is None:
        return Split(name, None, train.astype("float64"), test.astype("float64"))
    classes = np.asarray(attribute.merge(other).classes)
    if len(np.intersect1d(attribute.classes, other.classes)) < min(
        2, len(other.classes), len(attribute.classes)
    ):
        raise ValueError(
            f"{name} has the classes {attribute.classes[:5].tolist()} to train on, but"
            f" {other.classes[:5].tolist()} to score on. Spell them the same way."
        )
    old, new = (np.searchsorted(classes, own) for own in (attribute.classes, other.classes))
    return Split(name, classes, old[train], new[test])
