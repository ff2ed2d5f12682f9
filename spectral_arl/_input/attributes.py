"""What one column of Y or S is: classes, or a number."""

from collections import Counter
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._errors import warn
from .._precision import EPS, SMALLEST_SPREAD
from .._values import Immutable
from .columns import Column, listing, plain
from .spelling import spelling_key

FEW_CLASSES = 20
_KNOTS = 9  # quantiles, between which a nonlinear attribute's functions are straight


@dataclass(frozen=True, eq=False)
class _Marked:
    """`shape` and indexing let scikit-learn's cross-validation take rows of it."""

    values: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.values, "shape", None) or (len(self.values),))

    def __getitem__(self, key: Any) -> Self:
        from sklearn.utils import _safe_indexing  # documented, despite its name

        rows = key[0] if isinstance(key, tuple) else key
        return replace(self, values=_safe_indexing(self.values, rows))


@dataclass(frozen=True, eq=False)
class Classes(_Marked):
    """Marks each column of `values` as class labels, whatever its type.

    Examples
    --------
    >>> S = Classes([0.0, 1.0, 2.0, 1.0])
    """


@dataclass(frozen=True, eq=False)
class Numeric(_Marked):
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
    function for each knot. `doubt` is None once the kind is settled. Otherwise the kind was read
    from the type, and `doubt` holds the distinct values that `check` may object to.
    """

    label: str
    key: str | None = None
    classes: Host | None = None
    knots: Host | None = None
    doubt: Host | None = None

    @property
    def width(self) -> int:
        points = self.knots if self.classes is None else self.classes
        return 1 if points is None else len(points)

    def encode(self, values: Host) -> Host:
        """Columns for `values`, which are positions in `classes`, or numbers."""
        if self.classes is not None:
            return np.asarray(values[:, None] == np.arange(self.width), dtype=float)
        if self.knots is not None:
            return np.column_stack([np.interp(values, self.knots, e) for e in np.eye(self.width)])
        return values[:, None]

    def check(self, rows: int, sensitive: bool) -> None:
        """Refuse, or warn, if the type of these `rows` labels may not say what they mean."""
        if self.doubt is None:
            return
        settle = f"pass sa.Classes({self.label}) or sa.Numeric({self.label})"
        if self.classes is None:
            _check_numbers(
                self.label, self.doubt, sensitive and 2 * len(self.doubt) <= rows, settle
            )
        else:
            _check_classes(self.label, self.doubt, rows, settle)

    def merge(self, other: "Attribute") -> "Attribute":
        """The attribute of two batches together."""
        if _kind(self) != _kind(other):
            raise ValueError(
                f"{self.label} holds {_kind(self)} in one batch and {_kind(other)} in another."
                " Give it one type throughout, or wrap it in sa.Classes or sa.Numeric."
            )
        return replace(
            self, classes=_union(self.classes, other.classes), doubt=_union(self.doubt, other.doubt)
        )


def _check_numbers(label: str, values: Host, suspect: bool, settle: str) -> None:
    """A few fractions are `suspect` too where they may be the codes of classes, rescaled."""
    if not 3 <= len(values) <= FEW_CLASSES:
        return
    whole = np.array_equal(values, np.round(values))
    message = (
        f"{label} holds floats with {len(values)} distinct {'whole ' * whole}values"
        f" ({listing(values)}), which may be classes or numbers. Read as numbers, classes can leak"
        f" unseen. Say which they are: {settle}."
    )
    if whole:
        raise ValueError(message)
    if suspect:
        warn(f"{message} They were read as numbers.")


def _check_classes(label: str, classes: Host, rows: int, settle: str) -> None:
    count = len(classes)
    if count > max(FEW_CLASSES, rows / 2):
        raise ValueError(
            f"{label} has {count} distinct values in {rows} rows, too many to read as classes"
            f" unasked. Say what they are: {settle}."
        )
    if count > FEW_CLASSES and classes.dtype.kind in "iu":
        warn(
            f"{label} holds {count} distinct integers, which were read as classes."
            f" To confirm or change that, {settle}."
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
    values = plain(column.values, label)
    kind = values.dtype.kind
    settled = declared is not None or column.categorical
    if isinstance(declared, Attribute):
        numeric = declared.classes is None
    else:
        numeric = isinstance(declared, Numeric) if settled else kind == "f"
    if not numeric:
        if isinstance(declared, Attribute) and _is_new_kind(values, declared):
            raise ValueError(
                f"{label} held classes in the fit, but now holds numbers such as"
                f" {listing(values[:3])}. Pass labels of the same kind."
            )
        classes, codes = np.unique(values, return_inverse=True)
        return Attribute(label, column.key, classes, doubt=None if settled else classes), codes
    if kind not in "biuf":
        raise TypeError(
            f"{label} is to be read as a number, but holds {listing(values[:3].astype(str))}."
            " Convert it to numbers, or fit with it as classes."
        )
    eps = EPS.get(values.dtype.name, 0.0)
    values = values.astype("float64")
    if np.ptp(values) <= 2 * eps * np.abs(values).max():  # scaling would make rounding a label
        values = np.full_like(values, values[0])
    if 0 < np.ptp(values) < SMALLEST_SPREAD:
        raise ValueError(f"{label} varies by so little that its square underflows. Rescale it.")
    knots = declared.knots if isinstance(declared, Attribute) else None
    if isinstance(declared, Numeric) and declared.nonlinear:
        knots = quantile_knots(values, weights, _KNOTS)
    doubt = None if settled else few_values(values)
    return Attribute(label, column.key, knots=knots, doubt=doubt), values


def few_values(values: Host) -> Host:
    """The distinct values, or enough of them to show that they are too many to be classes."""
    first = np.unique(values[:1000])  # which saves sorting a long column of measurements
    return np.asarray((first if len(first) > FEW_CLASSES else np.unique(values))[: FEW_CLASSES + 1])


def _is_new_kind(values: Host, fitted: Attribute) -> bool:
    fractions = values.dtype.kind == "f" and not np.array_equal(values, np.round(values))
    return fractions and np.asarray(fitted.classes).dtype.kind != "f"


def quantile_knots(values: Host, weights: Host | None, count: int) -> Host:
    if weights is not None and weights.any():
        values, weights = values[weights > 0], weights[weights > 0]
    else:
        weights = None
    # Just under each share, so that rounding in the summed weights cannot change the row.
    shares = np.maximum(np.linspace(0, 1, count) - 1e-12, 0)
    return np.unique(np.quantile(values, shares, method="inverted_cdf", weights=weights))
