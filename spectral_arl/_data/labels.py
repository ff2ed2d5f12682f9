"""Y or S: attributes, which are classes or numbers, and their values, encoded a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .._core import checks
from .._core.checks import Immutable
from .._core.errors import InvalidValueError, warn
from .._core.precision import SWAMPING, usual_spread
from .classes import FEW_CLASSES, bin_edges, bin_names, few_values, is_whole
from .whole_numbers import check_type

IGNORED = -100
"""The label by which PyTorch and Hugging Face mark a token that has no class."""

KNOTS = 9  # quantiles, between which a nonlinear attribute's functions are straight


@dataclass(frozen=True, eq=False)
class _DeclaredLabels:
    """Labels whose kind the user has stated. Cross-validation can take rows of them."""

    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `values`."""
        if isinstance(self.values, Mapping):
            return replace(self, values=next(iter(self.values.values()))).shape[0], len(self.values)
        return tuple(getattr(self.values, "shape", None) or (len(self.values),))

    def __getitem__(self, key: Any) -> Self:
        from sklearn.utils import _safe_indexing  # documented, despite its name

        rows = key[0] if isinstance(key, tuple) else key
        if isinstance(self.values, Mapping):
            return replace(
                self, values={k: _safe_indexing(v, rows) for k, v in self.values.items()}
            )
        return replace(self, values=_safe_indexing(self.values, rows))


@dataclass(frozen=True, eq=False)
class Classes(_DeclaredLabels):
    """Marks each column of `values` as class labels, whatever its type.

    Parameters
    ----------
    values : array, list or data frame of shape (n,) or (n, attributes)

    Examples
    --------
    >>> S = Classes([0.0, 1.0, 2.0, 1.0])
    """


@dataclass(frozen=True, eq=False)
class Crossed(Classes):
    """Makes one class of every combination of several attributes that occurs.

    Hiding sex and race each can leave their combinations plain to see. Crossing them hides those,
    and with them each attribute alone.

    Parameters
    ----------
    values : dict of columns, data frame, or array of shape (n, attributes)
        Attributes of classes. Cut a number into bins first.

    Examples
    --------
    >>> S = Crossed({"sex": ["f", "m", "f"], "site": [1, 1, 2]})
    """


@dataclass(frozen=True, eq=False)
class Numeric(_DeclaredLabels):
    """Marks each column of `values` as a number, whatever its type.

    Parameters
    ----------
    values : array, list or data frame
    nonlinear : bool
        For S only. Hide not just the number, but every function of it that is straight between
        its octiles: "middle-aged" as well as "old".

    Examples
    --------
    >>> S = {"sex": ["f", "m", "f"], "age": Numeric([31, 58, 44], nonlinear=True)}
    """

    _: KW_ONLY
    nonlinear: bool = False

    def __post_init__(self) -> None:
        checks.flag("nonlinear", self.nonlinear)


@dataclass(frozen=True, eq=False)
class Attribute(Immutable):
    """A description of one column of labels, without its values.

    Classes become one indicator each. A number stays one column, or with `knots` becomes one hat
    function for each knot. If the user did not say which of the two it is, `undeclared` holds the
    distinct values, so that `check` can tell whether the column's type may mislead.

    Classes that are the bins of a number have their upper `edges`, but for the last. Classes that
    are combinations have the names of the attributes that were crossed, in `parts`.
    """

    label: str
    key: str | None = None
    classes: Host | None = None
    knots: Host | None = None
    undeclared: Host | None = None
    edges: Host | None = None
    parts: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        """The number of columns that the attribute is encoded as."""
        points = self.knots if self.classes is None else self.classes
        return 1 if points is None else len(points)

    @property
    def is_ambiguous(self) -> bool:
        """Whether these are numbers of which nobody has said if they are classes or a quantity."""
        return self.undeclared is not None and self.undeclared.dtype.kind in "iuf"

    def encode(self, values: Host) -> Host:
        """Encode `values`, which are positions in `classes` or numbers, as `width` columns."""
        if self.classes is not None and self.width <= FEW_CLASSES:  # NumPy is slow on short rows
            return np.eye(self.width).take(values, axis=0)
        if self.classes is not None:
            return np.asarray(values[:, None] == np.arange(self.width), dtype=float)
        if self.knots is not None:
            return np.column_stack([np.interp(values, self.knots, e) for e in np.eye(self.width)])
        return values[:, None].astype("float64")

    def check(self, rows: int, sensitive: bool) -> None:
        """Refuse, or warn, if the type of these `rows` labels may not say what they mean."""
        if self.undeclared is None:
            return
        label, values = self.label, self.undeclared
        are_classes = self.classes is not None
        check_type(label, values, are_classes, rows, sensitive)
        if are_classes and values.dtype.kind == "i" and values[values < 0].tolist() == [IGNORED]:
            warn(
                f"{label} has the label {IGNORED}, which was read as a class. If it marks padding,"
                " drop those rows, or give X its token axis. To confirm it, pass"
                f" sa.Classes({label})."
            )

    def positions_of(self, values: Host) -> Host:
        """The position of each of the `values` among the classes, or -1 if it is none of them."""
        found, codes = np.unique(values, return_inverse=True)
        known = {value: j for j, value in enumerate(np.asarray(self.classes).tolist())}
        return np.asarray(np.array([known.get(value, -1) for value in found.tolist()], int)[codes])

    def merge(self, other: "Attribute") -> "Attribute":
        """Return the attribute that describes this batch and the `other` one together."""
        if _kind(self) != _kind(other):
            raise InvalidValueError(
                f"{self.label} holds {_kind(self)} in one batch and {_kind(other)} in another."
                " Give it one type throughout, or wrap it in sa.Classes or sa.Numeric."
            )
        return replace(
            self,
            classes=_union(self.classes, other.classes),
            undeclared=_union(self.undeclared, other.undeclared),
        )


def _kind(attribute: Attribute) -> str:
    """Say what an attribute holds, for a message."""
    if attribute.classes is None:
        return "numbers"
    return "text classes" if attribute.classes.dtype.kind in "US" else "numbered classes"


def _union(a: Host | None, b: Host | None) -> Host | None:
    return None if a is None or b is None else np.union1d(a, b)


def coded(values: Host) -> tuple[Host, Host]:
    """Return the sorted distinct values, and each row's position among them, in a small type."""
    if values.dtype.kind in "biu" and len(values) and values.min() >= 0 and values.max() < 2**12:
        numbers = values.astype("intp")  # which are counted, to spare sorting them
        found = np.bincount(numbers) > 0
        classes = np.flatnonzero(found).astype(values.dtype)
        codes = (np.cumsum(found) - 1)[numbers]
    else:
        classes, codes = np.unique(values, return_inverse=True)
    return classes, codes.astype(np.min_scalar_type(-len(classes) - 1))


def quantile_knots(values: Host, weights: Host | None, count: int) -> Host:
    """Return the distinct values among `count` weighted quantiles, which include both ends."""
    values = values.astype("float64")
    if weights is not None and weights.any():
        values, weights = values[weights > 0], weights[weights > 0]
    else:
        weights = None
    # Just under each share, so that rounding in the summed weights cannot change the row.
    shares = np.maximum(np.linspace(0, 1, count) - 1e-12, 0)
    return np.unique(np.quantile(values, shares, method="inverted_cdf", weights=weights))


@dataclass(frozen=True, eq=False)
class Labels:
    """The attributes of Y or of S, and for each its column of class positions or numbers.

    Under equalized odds and equal opportunity, `strata` numbers the class of Y within which each
    row is compared, or is -1 for a row that is not. Every attribute is then repeated for each
    stratum: centred by its `means` on the stratum's rows, and zero on all others.
    """

    attributes: tuple[Attribute, ...]
    columns: tuple[Host, ...]
    flat: bool = False  # given as a single vector, not as a matrix
    strata: Host | None = None
    means: tuple[Host, ...] = ()

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of encoded columns of each attribute, over all the strata."""
        if self.strata is None:
            return tuple(attribute.width for attribute in self.attributes)
        return tuple(mean.size for mean in self.means)

    @property
    def is_ordered(self) -> bool:
        """Whether these are one number or two classes, so that one score predicts them."""
        return len(self.attributes) == 1 and self.attributes[0].width <= 2

    def block(self, rows: slice | Host) -> Host:
        """Encode some rows, with the columns of all the attributes side by side."""
        parts = [a.encode(c[rows]) for a, c in zip(self.attributes, self.columns, strict=True)]
        if self.strata is not None:
            member = (self.strata[rows][:, None] == np.arange(len(self.means[0])))[:, :, None]
            parts = [
                (member * (part[:, None, :] - mean)).reshape(len(part), mean.size)
                for part, mean in zip(parts, self.means, strict=True)
            ]
        return np.concatenate(parts, axis=1)

    def rows_of_strata(self) -> list[Host]:
        """Return the rows of each class of Y within which S is hidden, or else all the rows."""
        if (strata := self.strata) is None:
            return [np.arange(len(self.columns[0]))]
        return [np.flatnonzero(strata == k) for k in np.unique(strata[strata >= 0])]

    def placed(self, rows: slice | Host, ops: Adapter) -> Iterator[Array]:
        """Yield each attribute's encoded columns for some rows, made on the device of `ops`."""

        def indicators(codes: Host, count: int) -> Array:
            both = codes[rows][:, None], np.arange(count)
            return ops.astype(ops.xp.equal(*(ops.from_host(a, "int32") for a in both)), "float64")

        for j, (attribute, column) in enumerate(zip(self.attributes, self.columns, strict=True)):
            if attribute.classes is None:
                part = ops.from_host(attribute.encode(column[rows]))
            else:
                part = indicators(column, attribute.width)
            if self.strata is not None:
                means = self.means[j]
                member = indicators(self.strata, len(means))
                part = member[:, :, None] * (part[:, None, :] - ops.from_host(means))
                part = ops.xp.reshape(part, (member.shape[0], means.size))
            yield part

    @property
    def entry_count(self) -> int:
        """The number of entries that `entries` gives for each row."""
        if self.strata is not None:
            return sum(attribute.width for attribute in self.attributes)
        return sum(a.width if a.classes is None else 1 for a in self.attributes)

    def entries(self, rows: slice | Host) -> tuple[Host, Host]:
        """The positions and values of the columns of `block` that may not be zero in each row."""
        positions, values = [], []
        starts = np.cumsum((0, *self.widths))
        for j, (attribute, column) in enumerate(zip(self.attributes, self.columns, strict=True)):
            if self.strata is None and attribute.classes is not None:
                at = column[rows][:, None].astype("int64")
                part = np.ones(at.shape)
            else:
                at = np.arange(attribute.width)
                part = attribute.encode(column[rows])
            if self.strata is not None:
                strata = self.strata[rows]
                part = (part - self.means[j][strata]) * (strata >= 0)[:, None]
                at = at + attribute.width * np.maximum(strata, 0)[:, None]
            positions.append(np.broadcast_to(starts[j] + at, part.shape))
            values.append(part)
        return np.hstack(positions), np.hstack(values)

    def subset(self, rows: slice | Host) -> "Labels":
        """Return the labels of some rows."""
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, columns=tuple(c[rows] for c in self.columns), strata=strata)

    def binned(self, rows: slice | Host) -> "Labels":
        """Cut each number into bins, at the quantiles of some `rows`, and return those as classes.

        A number that has only two values is those two classes.
        """
        attributes, columns = list(self.attributes), list(self.columns)
        for j, attribute in enumerate(self.attributes):
            if attribute.classes is None and len(few_values(columns[j])) == 2:
                classes, columns[j] = coded(columns[j])
                attributes[j] = Attribute(attribute.label, attribute.key, classes)
            elif attribute.classes is None:
                _warn_of_probabilities(attribute.label, columns[j])
                edges = bin_edges(columns[j][rows], 4 if attribute.knots is None else KNOTS - 1)
                attributes[j] = Attribute(
                    attribute.label, attribute.key, bin_names(edges), edges=edges
                )
                columns[j] = np.searchsorted(edges, columns[j])
        return Labels(tuple(attributes), tuple(columns), self.flat)

    def check(self, sensitive: bool) -> None:
        """Refuse, or warn of, each attribute whose type may not say what it means."""
        for attribute in self.attributes:
            attribute.check(len(self.columns[0]), sensitive)

    def check_extremes(self) -> None:
        """Refuse a row so far out in several numbers that their covariance would lose its rank."""
        far: dict[int, list[str]] = {}
        numbers = [
            (a, c)
            for a, c in zip(self.attributes, self.columns, strict=True)
            if a.classes is None and a.knots is None
        ]
        if len(numbers) > 1:
            step = max(1, len(self.columns[0]) // 256)
            centres, spreads = usual_spread(np.column_stack([c[::step] for _, c in numbers]))
            for (attribute, values), centre, spread in zip(numbers, centres, spreads, strict=True):
                is_high = values.max() - centre > centre - values.min()
                row = int(values.argmax() if is_high else values.argmin())
                if 0 < SWAMPING * spread * len(values) ** 0.5 < abs(values[row] - centre):
                    far.setdefault(row, []).append(f"{attribute.label} is {values[row]:g}")
        for row, found in far.items():
            if len(found) > 1:
                raise InvalidValueError(
                    f"At row {row}, {found[0]} and {found[1]}. That is so far from the other rows"
                    " that the columns could not be told apart. If it is a code for a missing"
                    " value, drop such rows."
                )

    def varies(self, rows: slice | Host) -> bool:
        """Whether any attribute has more than one value on some rows."""
        return any((values != values[0]).any() for values in (c[rows] for c in self.columns))


NO_LABELS = Labels((), ())


def _warn_of_probabilities(label: str, values: Host) -> None:
    """Warn that a number that is about to be binned looks like a probability of a group."""
    if 0 <= values.min() <= values.max() <= 1 and not is_whole(values):
        warn(
            f"{label} lies between 0 and 1, like the probability of belonging to a group. It is cut"
            " into bins, and what is stated covers those bins, not the groups, which Z may still"
            " reveal. To cover the groups, give each row's true group. To confirm the bins, cut"
            " them yourself."
        )


def column_names(attributes: Sequence[Attribute]) -> list[str]:
    """Return the names of the columns that `attributes` were read from."""
    return [name for a in attributes for name in a.parts or [a.key] if name]
