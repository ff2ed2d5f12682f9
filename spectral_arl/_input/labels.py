"""Y or S: attributes, which are classes or numbers, and their values, encoded a block at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Adapter, Array, Host

from .. import _checks
from .._advice import python_only, setting
from .._checks import Immutable
from .._errors import warn
from .._precision import ROUNDING, SMALLEST_SPREAD, SWAMPING, usual_spread
from .amounts import PLAIN
from .cells import Cells
from .classes import FEW_CLASSES, bin_edges, bin_names, crossed_classes, few_values, is_whole
from .columns import (
    Column,
    entry_names,
    factorized,
    frame_columns,
    host_array,
    listing,
    plain,
)
from .spelling import spelling_key

IGNORED = -100
"""The label by which PyTorch and Hugging Face mark a token that has no class."""

_KNOTS = 9  # quantiles, between which a nonlinear attribute's functions are straight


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
        _checks.flag("nonlinear", self.nonlinear)


@dataclass(frozen=True, eq=False)
class Attribute(Immutable):
    """One column of labels, without its values.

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
        points = self.knots if self.classes is None else self.classes
        return 1 if points is None else len(points)

    def encode(self, values: Host) -> Host:
        """Columns for `values`, which are positions in `classes`, or numbers."""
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
        advice = f"pass sa.Classes({self.label}) or sa.Numeric({self.label})"
        if self.classes is None:
            _check_numbers(
                self.label, self.undeclared, sensitive and 2 * len(self.undeclared) <= rows, advice
            )
        else:
            _check_classes(self.label, self.undeclared, rows, advice)

    def merge(self, other: "Attribute") -> "Attribute":
        """The attribute of two batches together."""
        if _kind(self) != _kind(other):
            raise ValueError(
                f"{self.label} holds {_kind(self)} in one batch and {_kind(other)} in another."
                " Give it one type throughout, or wrap it in sa.Classes or sa.Numeric."
            )
        return replace(
            self,
            classes=_union(self.classes, other.classes),
            undeclared=_union(self.undeclared, other.undeclared),
        )


def _check_numbers(label: str, values: Host, suspect: bool, advice: str) -> None:
    """A few fractions are `suspect` too where they may be the codes of classes, rescaled."""
    if not 3 <= len(values) <= FEW_CLASSES:
        return
    whole = is_whole(values)
    message = (
        f"{label} holds floats with {len(values)} distinct {'whole ' * whole}values"
        f" ({listing(values)}), which may be classes or numbers. Read as numbers, classes can leak"
        f" unseen. Say which they are: {advice}."
    )
    if whole:
        raise ValueError(message)
    if suspect:
        warn(f"{message} They were read as numbers.")


def _check_classes(label: str, classes: Host, rows: int, advice: str) -> None:
    count = len(classes)
    if count > max(FEW_CLASSES, rows / 2):
        raise ValueError(
            f"{label} has {count} distinct values in {rows} rows, too many to read as classes"
            f" unasked. Say what they are: {advice}."
        )
    if count > FEW_CLASSES and classes.dtype.kind in "iu":
        warn(
            f"{label} holds {count} distinct integers, which were read as classes."
            f" To confirm or change that, {advice}."
        )
    if classes.dtype.kind == "i" and classes[classes < 0].tolist() == [IGNORED]:
        warn(
            f"{label} has the label {IGNORED}, which was read as a class. If it marks padding, drop"
            f" those rows, or give X its token axis. To confirm it, pass sa.Classes({label})."
        )
    keys = list(map(spelling_key, classes.tolist())) if classes.dtype.kind == "U" else []
    if len(set(keys)) < len(keys):
        counts = Counter(keys)
        warn(
            f"{label} has classes that differ only in case, spacing or a full stop"
            f" ({listing(classes[[counts[key] > 1 for key in keys]])}), and they were kept apart."
            f" Spell them one way, or pass sa.Classes({label}) to confirm."
        )


def _kind(attribute: Attribute) -> str:
    if attribute.classes is None:
        return "numbers"
    return "text classes" if attribute.classes.dtype.kind in "US" else "numbered classes"


def _union(a: Host | None, b: Host | None) -> Host | None:
    return None if a is None or b is None else np.union1d(a, b)


def read_attribute(
    column: Column, label: str, declared: Classes | Numeric | Attribute | None, weights: Host | None
) -> tuple[Attribute, Host]:
    """A column's attribute, and its values as `Attribute.encode` takes them.

    `declared` is the wrapper that the column came in, or the attribute that it was in the fit.
    """
    values, positions = factorized(column.values, label)
    kind = values.dtype.kind
    settled = declared is not None or column.categorical
    if isinstance(declared, Attribute):
        numeric = declared.classes is None or declared.edges is not None
    else:
        numeric = isinstance(declared, Numeric) if settled else kind == "f"
    may_be_amounts = kind == "U" and (
        numeric or (not settled and len(few_values(values)) > FEW_CLASSES)
    )
    if may_be_amounts and (amounts := _amounts(Cells(column, label), numeric)) is not None:
        values, kind, numeric, settled = amounts, "f", True, True
    if not numeric:
        if isinstance(declared, Attribute) and _is_new_kind(values, declared):
            raise ValueError(
                f"{label} held classes in the fit, but now holds numbers such as"
                f" {listing(values[:3])}. Pass labels of the same kind."
            )
        classes, codes = _coded(values)
        codes = codes if positions is None else codes[positions]
        undeclared = None if settled else classes
        return Attribute(
            label, column.key, classes, undeclared=undeclared, parts=column.parts
        ), codes
    if kind not in "biuf":
        raise TypeError(
            f"{label} is to be read as a number, but holds {listing(values[:3].astype(str))}."
            " Convert it to numbers, or fit with it as classes."
        )
    if isinstance(declared, Attribute) and declared.edges is not None:
        return declared, np.searchsorted(declared.edges, values)
    low, high = float(values.min()), float(values.max())
    rounding = 2 * ROUNDING.get(values.dtype.name, 0.0) * max(high, -low)
    if high - low <= rounding:  # scaling would make the rounding a label
        values = np.broadcast_to(values[0], values.shape)
    elif high - low < SMALLEST_SPREAD:
        raise ValueError(f"{label} varies by so little that its square underflows. Rescale it.")
    knots = declared.knots if isinstance(declared, Attribute) else None
    if isinstance(declared, Numeric) and declared.nonlinear:
        knots = quantile_knots(values, weights, _KNOTS)
    undeclared = None if settled else few_values(values).astype("float64")
    return Attribute(label, column.key, knots=knots, undeclared=undeclared), values


def _amounts(cells: Cells, declared: bool) -> Host | None:
    """Text such as $1,007 as numbers, if it is `declared` so, or has too many for classes."""
    text = cells.number_text
    is_quantity = text.kind == "numbers" and text.has_many_numbers and not text.are_bare
    if not (text.rows("number") if declared else is_quantity):
        return None
    values = plain(cells.as_numbers(PLAIN).values, label := cells.label)
    if not declared:
        warn(
            f"{label} is text such as {listing(cells.texts, 2)}, which was read as numbers. To"
            f" confirm or change that, pass sa.Numeric({label}) or sa.Classes({label})."
        )
    return values


def _coded(values: Host) -> tuple[Host, Host]:
    """The distinct values in order, and each row's position among them, in a small type."""
    if values.dtype.kind in "biu" and len(values) and values.min() >= 0 and values.max() < 2**12:
        numbers = values.astype("intp")  # which are counted, to spare sorting them
        found = np.bincount(numbers) > 0
        classes, codes = np.flatnonzero(found).astype(values.dtype), (np.cumsum(found) - 1)[numbers]
    else:
        classes, codes = np.unique(values, return_inverse=True)
    return classes, codes.astype(np.min_scalar_type(-len(classes) - 1))


def _is_new_kind(values: Host, fitted: Attribute) -> bool:
    fractions = values.dtype.kind == "f" and not is_whole(values)
    return fractions and np.asarray(fitted.classes).dtype.kind != "f"


def quantile_knots(values: Host, weights: Host | None, count: int) -> Host:
    values = values.astype("float64")
    if weights is not None and weights.any():
        values, weights = values[weights > 0], weights[weights > 0]
    else:
        weights = None
    # Just under each share, so that rounding in the summed weights cannot change the row.
    shares = np.maximum(np.linspace(0, 1, count) - 1e-12, 0)
    return np.unique(np.quantile(values, shares, method="inverted_cdf", weights=weights))


Wrapper = Classes | Numeric


@dataclass(frozen=True, eq=False)
class Labels:
    """Attributes, and for each its column of class positions or numbers.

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
        if self.strata is None:
            return tuple(attribute.width for attribute in self.attributes)
        return tuple(mean.size for mean in self.means)

    @property
    def is_ordered(self) -> bool:
        """Whether these are one number or two classes, so that one score predicts them."""
        return len(self.attributes) == 1 and self.attributes[0].width <= 2

    def block(self, rows: slice | Host) -> Host:
        parts = [a.encode(c[rows]) for a, c in zip(self.attributes, self.columns, strict=True)]
        if self.strata is not None:
            member = (self.strata[rows][:, None] == np.arange(len(self.means[0])))[:, :, None]
            parts = [
                (member * (part[:, None, :] - mean)).reshape(len(part), mean.size)
                for part, mean in zip(parts, self.means, strict=True)
            ]
        return np.concatenate(parts, axis=1)

    def rows_of_strata(self) -> list[Host]:
        """The rows of each class of Y within which S is hidden, or else all the rows."""
        if (strata := self.strata) is None:
            return [np.arange(len(self.columns[0]))]
        return [np.flatnonzero(strata == k) for k in np.unique(strata[strata >= 0])]

    def placed(self, rows: slice | Host, ops: Adapter) -> Iterator[Array]:
        """Each attribute's columns of `block`, made on the device of `ops`."""

        def indicators(codes: Host, count: int) -> Array:
            both = codes[rows][:, None], np.arange(count)
            return ops.astype(ops.xp.equal(*(ops.from_host(a, "int32") for a in both)), "float64")

        for j, (attribute, column) in enumerate(zip(self.attributes, self.columns, strict=True)):
            if attribute.classes is None:
                part = ops.from_host(attribute.encode(column[rows]))
            else:
                part = indicators(column, attribute.width)
            if self.strata is not None:
                member, means = indicators(self.strata, len(self.means[j])), self.means[j]
                part = member[:, :, None] * (part[:, None, :] - ops.from_host(means))
                part = ops.xp.reshape(part, (member.shape[0], means.size))
            yield part

    @property
    def entry_count(self) -> int:
        """How many of a row's columns `entries` gives."""
        coded = self.strata is None
        return sum(1 if coded and a.classes is not None else a.width for a in self.attributes)

    def entries(self, rows: slice | Host) -> tuple[Host, Host]:
        """The positions and values of the columns of `block` that may not be zero in each row."""
        positions, values, starts = [], [], np.cumsum((0, *self.widths))
        for j, (attribute, column) in enumerate(zip(self.attributes, self.columns, strict=True)):
            if self.strata is None and attribute.classes is not None:
                at = column[rows][:, None].astype("int64")
                part = np.ones(at.shape)
            else:
                part, at = attribute.encode(column[rows]), np.arange(attribute.width)
            if self.strata is not None:
                strata = self.strata[rows]
                part = (part - self.means[j][strata]) * (strata >= 0)[:, None]
                at = at + attribute.width * np.maximum(strata, 0)[:, None]
            positions.append(np.broadcast_to(starts[j] + at, part.shape))
            values.append(part)
        return np.hstack(positions), np.hstack(values)

    def subset(self, rows: slice | Host) -> "Labels":
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, columns=tuple(c[rows] for c in self.columns), strata=strata)

    def binned(self, rows: slice | Host) -> "Labels":
        """These labels with each number as classes, whose edges are taken from some `rows`.

        A number that has only two values is those two classes.
        """
        attributes, columns = list(self.attributes), list(self.columns)
        for j, attribute in enumerate(self.attributes):
            if attribute.classes is None and len(few_values(columns[j])) == 2:
                classes, columns[j] = _coded(columns[j])
                attributes[j] = Attribute(attribute.label, attribute.key, classes)
            elif attribute.classes is None:
                _warn_of_probabilities(attribute.label, columns[j])
                edges = bin_edges(columns[j][rows], 4 if attribute.knots is None else _KNOTS - 1)
                attributes[j] = Attribute(
                    attribute.label, attribute.key, bin_names(edges), edges=edges
                )
                columns[j] = np.searchsorted(edges, columns[j])
        return Labels(tuple(attributes), tuple(columns), self.flat)

    def check(self, sensitive: bool) -> None:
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
                row = int(
                    values.argmax()
                    if values.max() - centre > centre - values.min()
                    else values.argmin()
                )
                if 0 < SWAMPING * spread * len(values) ** 0.5 < abs(values[row] - centre):
                    far.setdefault(row, []).append(f"{attribute.label} is {values[row]:g}")
        for row, found in far.items():
            if len(found) > 1:
                raise ValueError(
                    f"At row {row}, {found[0]} and {found[1]}. That is so far from the other rows"
                    " that the columns could not be told apart. If it is a code for a missing"
                    " value, drop such rows."
                )

    def varies(self, rows: slice | Host) -> bool:
        return any((values != values[0]).any() for values in (c[rows] for c in self.columns))


NO_LABELS = Labels((), ())


def _warn_of_probabilities(label: str, values: Host) -> None:
    if 0 <= values.min() <= values.max() <= 1 and not is_whole(values):
        warn(
            f"{label} lies between 0 and 1, like the probability of belonging to a group. It is cut"
            " into bins, and what is stated covers those bins, not the groups, which Z may still"
            " reveal. To cover the groups, give each row's true group. To confirm the bins, cut"
            " them yourself."
        )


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
    if like and len(like) == 1 < len(found) and like[0].parts is not None:
        found = [_crossed(found, name)]
    for column, label, _ in found:
        if len(column.values) != count:
            raise ValueError(
                f"{label.partition('[:')[0]} has {len(column.values)} rows, but {rows_name} has"
                f" {count}. Give one label for each row. Several attributes go side by side, as"
                " columns or in a dict. scikit-learn cuts a data frame into folds, but not a dict."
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
    # A dict is how one vector is given a name, as the command line does.
    is_named_vector = isinstance(labels, Mapping) and len(found) == 1
    checked = Labels(attributes, columns, flat=is_named_vector or found[0][1] == name)
    checked.check_extremes()
    return checked


Found = tuple[Column, str, Wrapper | None]  # a column, how the user would write it, its wrapper


def _split(labels: Any, name: str, wrapper: Wrapper | None) -> Iterator[Found]:
    if isinstance(labels, Crossed):
        yield _crossed(list(_split(labels.values, name, None)), name)
    elif isinstance(labels, Wrapper):
        yield from _split(labels.values, name, labels)
    elif isinstance(labels, Mapping):
        parts = {k: list(_split(v, f"{name}[{k!r}]", wrapper)) for k, v in labels.items()}
        names = entry_names([(str(k), len(part) * (len(part) > 1)) for k, part in parts.items()])
        for part, keys in zip(parts.values(), names, strict=True):
            for (column, label, inner), key in zip(part, keys, strict=False):
                yield replace(column, key=key), label, inner
    elif isinstance(labels, list | tuple) and any(isinstance(v, Wrapper) for v in labels[:100]):
        for j, values in enumerate(labels):
            yield from _split(values, f"{name}[{j}]", wrapper)
    else:
        for column, label in _columns(labels, name):
            yield column, label, wrapper


def _crossed(found: list[Found], name: str) -> Found:
    """One column whose classes are the combinations, written as in "f & white"."""
    if not found or len({len(column.values) for column, _, _ in found}) > 1:
        raise ValueError(f"sa.Crossed needs columns of one length, and {name} has none such.")
    named = all(column.key is not None for column, _, _ in found)
    found = sorted(found, key=lambda entry: str(entry[0].key)) if named else found
    classes, columns = [], []
    for column, label, wrapper in found:
        attribute, codes = read_attribute(column, label, wrapper or Classes(None), None)
        own = np.asarray(attribute.classes)
        fractions = own.dtype.kind == "f" and not is_whole(own)
        most = FEW_CLASSES if fractions else max(FEW_CLASSES, len(codes) / 2)
        if attribute.classes is None or (not wrapper and len(own) > most):
            raise ValueError(
                setting("crossed", python="sa.Crossed")
                + f" combines classes, but {label} is a number, or has too many values. Cut it into"
                " bins first" + python_only(", as pandas.qcut does") + "."
            )
        classes.append(own)
        columns.append(codes)
    names, codes = crossed_classes(classes, columns)
    parts = tuple(str(column.key) for column, _, _ in found if named)
    return (
        Column(" & ".join(parts) or None, names.astype(object)[codes], parts=parts),
        name,
        Classes(None),
    )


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


def column_names(attributes: Sequence[Attribute]) -> list[str]:
    """The named columns that `attributes` were read from."""
    return [name for a in attributes for name in a.parts or [a.key] if name]
