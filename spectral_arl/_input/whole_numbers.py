"""Whole numbers may be classes or a quantity. Where their type cannot say which, the data does."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from spectral_arl_backends import Host

from .._errors import warn
from .._precision import whitener
from .classes import ALWAYS_CLASSES as ALWAYS_CLASSES
from .classes import FEW_CLASSES
from .dataset import Dataset
from .rows import Rows

_MOST_CLASSES = 1000
_MOST_CODES = 200
_ROWS = 4000
_GLANCE = 300  # rows, on which classes that differ plainly are known for classes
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


def interpret(
    values: Host, X: Rows, groups: Host | None = None, memory: float = 2**28, most: int = _ROWS
) -> Interpretation:
    """A number, unless rows of each value differ in X by more than a smooth curve and chance allow.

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
    Z, values = Z[distinct] - Z[distinct].mean(axis=0), values[rows][distinct].astype("float64")
    return _compare(Z @ whitener(Z.T @ Z / len(Z), 1e-9), values, rng)


def by_count(values: Host, sensitive: bool) -> Interpretation:
    """Where there is no X to ask, or classes are needed. Hiding classes hides the number too."""
    most = min(_MOST_CODES, len(values) // 2) if sensitive else 0
    return Interpretation(len(np.unique(values)) <= max(FEW_CLASSES, most))


def _directions(X: Host, rng: np.random.Generator) -> Host:
    """The standardised columns and, if they are few, their squares. Many are mixed into fewer."""
    with np.errstate(all="ignore"):
        X = np.nan_to_num(np.clip((X - np.median(X, axis=0)) / X.std(axis=0), -5, 5))
    most = max(2, min(_DIRECTIONS, len(X) // 10))
    X = np.hstack([X, X**2]) if 2 * X.shape[1] <= most else X
    return X if X.shape[1] <= 2 * most else X @ rng.normal(size=(X.shape[1], 2 * most))


def _compare(Z: Host, values: Host, rng: np.random.Generator) -> Interpretation:
    """Split what the values explain of the whitened Z, whose rows are in the values' order."""
    _, starts, sizes = np.unique(values, return_index=True, return_counts=True)
    (n, r), roots = Z.shape, np.sqrt(sizes)[:, None]
    if len(sizes) <= 2 or not r:
        return Interpretation(False, "X does not tell its values apart")
    ranks, degree = (2 * starts + sizes) / n - 1, int(np.clip((len(sizes) - 1) // 3, 2, 6))
    curves = np.linalg.qr(roots * np.polynomial.legendre.legvander(ranks, degree))[0]

    def split(Z: Host) -> tuple[Host, float]:
        """The values' means along the smooth curve, and the sum of squares that it misses."""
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


def warn_of_quantities(data: Dataset, linear: bool, memory: float) -> None:
    """Integers are classes in Python. Say where reading them as a number would keep much more."""
    for labels in data.labels:
        for attribute, codes in zip(labels.attributes, labels.columns, strict=True):
            classes, is_target = attribute.undeclared, labels is data.target
            if attribute.classes is None or classes is None or classes.dtype.kind not in "iu":
                continue
            if not (is_target or (linear and 2 * len(classes) > data.rows.width)):
                continue
            if len(classes) <= ALWAYS_CLASSES:
                continue
            judge = partial(interpret, classes[codes], data.rows, data.groups, memory)
            if judge(_GLANCE).classes:
                continue
            found, label = judge(), attribute.label
            needed = max(0.1, 3 * found.as_classes)
            if found.classes or not found.reason or found.as_number < needed:
                continue
            gain = (
                f"X explains about {found.as_number:.0%} of it as a number, and only"
                f" {max(0, found.as_classes):.0%} as classes"
                if is_target
                else f"Hiding it as a number takes 1 of the {data.rows.width} dimensions of X, not"
                f" {len(classes) - 1}"
            )
            warn(
                f"{label} was read as {len(classes)} classes, but behaves like a quantity. {gain}."
                f" Pass sa.Numeric({label}), or sa.Classes({label}) to confirm."
            )
