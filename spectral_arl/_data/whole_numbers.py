"""Classes or a number? Whole numbers may be either, and every front end asks here which they are.

In Python their type decides: integers are classes, and floats are numbers. Where that may mislead,
`check_type` warns or refuses. A file has no such types, and a table's may be an accident of its
reader, so there `classes_or_number` asks the data. The audit tries both readings.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._core.precision import whitener
from .classes import ALWAYS_CLASSES, FEW_CLASSES, is_whole
from .rows import Rows
from .values import listing

_MOST_CLASSES = 1000
_MOST_CODES = 200
_ROWS = 4000
_DIRECTIONS = 64  # of X
_SHUFFLES = 20
_STANDARD_ERRORS = 4
_NOTICEABLE = 0.2  # of all that the values explain, which a smooth curve must miss


@dataclass(frozen=True)
class Interpretation:
    """Whether the values are `classes`, and the `reason`, which is empty if X had no say.

    X explains the share `as_number` of their variance, and `as_classes` of their indicators'.
    """

    classes: bool
    reason: str = ""
    as_number: float = 0.0
    as_classes: float = 0.0

    @property
    def conclusion(self) -> str:
        """The decision and its reason, for a message."""
        kind = "classes" if self.classes else "numbers"
        return f"{kind}, as {self.reason}" if self.reason else kind


def classes_or_number(
    values: Host, X: Rows | None, groups: Host | None = None, sensitive: bool = False
) -> Interpretation:
    """Decide whether numeric labels are classes or a quantity, where nobody has said.

    With no X to ask, their count decides. Classes are then preferred for a `sensitive` column,
    since hiding them hides the number too.
    """
    if not may_be_classes(distinct := np.unique(values), len(values), _MOST_CLASSES):
        return Interpretation(False)
    if X is not None:
        return interpret(values, X, groups)
    most = min(_MOST_CODES, len(values) // 2) if sensitive else 0
    return Interpretation(len(distinct) <= max(FEW_CLASSES, most))


def may_be_classes(distinct: Host, rows: int, most: int = _MOST_CODES) -> bool:
    """Whether numbers with these `distinct` values may be the codes of `most` classes or fewer.

    A scaler makes fractions of codes, but then each is in many rows.
    """
    if not is_whole(distinct):
        return len(distinct) <= min(most, rows / 10)
    return len(distinct) <= max(ALWAYS_CLASSES, min(most, rows / 2))


def may_be_a_quantity(count: int) -> bool:
    """Whether integers with so many distinct values may well be a number, such as an age."""
    return count > FEW_CLASSES


def too_many_for_classes(count: int, rows: int) -> bool:
    """Whether so many distinct labels leave too few rows to each, to be classes unasked."""
    return count > max(FEW_CLASSES, rows / 2)


def type_may_mislead(distinct: Host, are_classes: bool, sensitive: bool) -> bool:
    """Whether to ask the data about a table's labels. A target of many floats stays a number."""
    if are_classes:
        return distinct.dtype.kind in "iu" and may_be_a_quantity(len(distinct))
    return is_whole(distinct) and len(distinct) > 2 and (sensitive or len(distinct) <= FEW_CLASSES)


def check_type(label: str, distinct: Host, are_classes: bool, rows: int, sensitive: bool) -> None:
    """Refuse, or warn, if the type of these labels may not say what they mean."""
    count = len(distinct)
    advice = f"pass sa.Classes({label}) or sa.Numeric({label})"
    if are_classes and too_many_for_classes(count, rows):
        raise InvalidValueError(
            f"{label} has {count} distinct values in {rows} rows, too many to read as classes"
            f" unasked. Say what they are: {advice}."
        )
    if are_classes and type_may_mislead(distinct, are_classes, sensitive):
        warn(
            f"{label} holds {count} distinct integers, which were read as classes."
            f" To confirm or change that, {advice}."
        )
    if are_classes or not 3 <= count <= FEW_CLASSES:
        return
    values = "whole values" if is_whole(distinct) else "values"
    message = (
        f"{label} holds floats with {count} distinct {values} ({listing(distinct)}), which may be"
        " classes or numbers. Read as numbers, classes can leak unseen. Say which they are:"
        f" {advice}."
    )
    if is_whole(distinct):
        raise InvalidValueError(message)
    if sensitive and 2 * count <= rows:  # they may be the codes of classes, rescaled
        warn(f"{message} They were read as numbers.")


def interpret(
    values: Host, X: Rows, groups: Host | None = None, memory: float = 2**28, most: int = _ROWS
) -> Interpretation:
    """Decide from X whether whole numbers are classes or a quantity.

    They are a quantity, unless the rows of each value differ in X by more than a smooth curve and
    chance allow.

    Hiding or keeping a number takes one dimension where classes take one each. But if the values
    are arbitrary codes, a number leaves them plain to see. At `most` so many rows are read.
    """
    count = len(np.unique(values))
    if count <= ALWAYS_CLASSES or count > min(_MOST_CLASSES, len(values) / 2):
        return Interpretation(count <= ALWAYS_CLASSES)
    rng = np.random.default_rng(0)
    # One person's rows, like copies of a row, share a value and much else, whatever it means.
    units = np.arange(len(values)) if groups is None else np.unique(groups, return_index=True)[1]
    most = int(np.clip(memory / (64 * (X.width + 2 * _DIRECTIONS)), 50, most))
    rows = np.sort(rng.choice(units, min(most, len(units)), replace=False))
    Z = _directions(np.nan_to_num(X.host(rows).astype("float64")), rng)
    keys = np.c_[values[rows], Z @ rng.normal(size=Z.shape[1])].round(9)
    distinct = np.unique(keys, axis=0, return_index=True)[1]
    Z = Z[distinct] - Z[distinct].mean(axis=0)
    values = values[rows][distinct].astype("float64")
    return _compare(Z @ whitener(Z.T @ Z / len(Z), 1e-9), values, rng)


def _directions(X: Host, rng: np.random.Generator) -> Host:
    """Standardise the columns of X. A few get their squares too, and many are mixed into fewer."""
    with np.errstate(all="ignore"):
        X = np.nan_to_num(np.clip((X - np.median(X, axis=0)) / X.std(axis=0), -5, 5))
    most = max(2, min(_DIRECTIONS, len(X) // 10))
    X = np.hstack([X, X**2]) if 2 * X.shape[1] <= most else X
    return X if X.shape[1] <= 2 * most else X @ rng.normal(size=(X.shape[1], 2 * most))


def _compare(Z: Host, values: Host, rng: np.random.Generator) -> Interpretation:
    """Test whether a smooth curve in `values` explains the means of the whitened Z at each value.

    The rows of Z are in the order of the values. Chance is judged by shuffling the residuals.
    """
    _, starts, sizes = np.unique(values, return_index=True, return_counts=True)
    n, r = Z.shape
    roots = np.sqrt(sizes)[:, None]
    if len(sizes) <= 2 or not r:
        return Interpretation(False, "X does not tell its values apart")
    ranks = (2 * starts + sizes) / n - 1
    degree = int(np.clip((len(sizes) - 1) // 3, 2, 6))
    curves = np.linalg.qr(roots * np.polynomial.legendre.legvander(ranks, degree))[0]

    def split(Z: Host) -> tuple[Host, float]:
        """Fit the smooth curve to the means of Z, and return it with the squares that it misses."""
        means = np.add.reduceat(Z, starts) / roots
        smooth = curves @ (curves.T @ means)
        return smooth, float(np.sum((means - smooth) ** 2))

    smooth, rough = split(Z)
    residuals = Z - np.repeat(smooth / roots, sizes, axis=0)
    chance = [split(rng.permutation(residuals))[1] for _ in range(_SHUFFLES)]
    beyond = rough - np.mean(chance)
    explained = beyond + max(0, np.sum(smooth**2) - r * degree)
    classes = beyond > max(_STANDARD_ERRORS * np.std(chance, ddof=1), _NOTICEABLE * explained)
    number = np.sum((Z.T @ (values - values.mean()) / (n * values.std())) ** 2) - r / n
    reason = (
        "its values differ in X in no order" if classes else "nothing in X sets single values apart"
    )
    return Interpretation(
        bool(classes), reason, float(number), float(explained / n / (len(sizes) - 1))
    )
