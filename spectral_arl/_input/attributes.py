"""What one column of Y or S is: classes, or a number."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._errors import warn
from .._precision import EPS
from .._values import Immutable
from .columns import Column, listing, plain

FEW_CLASSES = 20
_KNOTS = 9  # quantiles, between which a nonlinear attribute's functions are straight


@dataclass(frozen=True, eq=False)
class Classes:
    """Marks each column of `values` as class labels, whatever its type.

    Examples
    --------
    >>> S = Classes([0.0, 1.0, 2.0, 1.0])
    """

    values: Any


@dataclass(frozen=True, eq=False)
class Numeric:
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

    values: Any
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

    def check(self, rows: int) -> None:
        """Refuse, or warn, if the type of these `rows` labels may not say what they mean."""
        count, label = 0 if self.doubt is None else len(self.doubt), self.label
        settle = f"pass sa.Classes({label}) or sa.Numeric({label})"
        if self.classes is None:
            if 3 <= count <= FEW_CLASSES:
                raise ValueError(
                    f"{label} holds floats with {count} distinct whole values"
                    f" ({listing(np.asarray(self.doubt))}), which may be classes or numbers. Read"
                    f" as numbers, classes can leak unseen. Say which they are: {settle}."
                )
        elif count > max(FEW_CLASSES, rows / 2):
            raise ValueError(
                f"{label} has {count} distinct values in {rows} rows, too many to read as classes"
                f" unasked. Say what they are: {settle}."
            )
        elif count > FEW_CLASSES and self.classes.dtype.kind in "iu":
            warn(
                f"{label} holds {count} distinct integers, which were read as classes."
                f" To confirm or change that, {settle}."
            )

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
    knots = declared.knots if isinstance(declared, Attribute) else None
    if isinstance(declared, Numeric) and declared.nonlinear:
        knots = np.unique(_quantiles(values, weights))
    whole = not settled and np.array_equal(values, np.round(values))
    doubt = np.unique(values)[: FEW_CLASSES + 1] if whole else None
    return Attribute(label, column.key, knots=knots, doubt=doubt), values


def _is_new_kind(values: Host, fitted: Attribute) -> bool:
    fractions = values.dtype.kind == "f" and not np.array_equal(values, np.round(values))
    return fractions and np.asarray(fitted.classes).dtype.kind != "f"


def _quantiles(values: Host, weights: Host | None) -> Host:
    if weights is not None and weights.any():
        values, weights = values[weights > 0], weights[weights > 0]
    else:
        weights = None
    # Just under each octile, so that rounding in the summed weights cannot change the row.
    shares = np.maximum(np.linspace(0, 1, _KNOTS) - 1e-12, 0)
    return np.asarray(np.quantile(values, shares, method="inverted_cdf", weights=weights))
