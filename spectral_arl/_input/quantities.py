"""Warn of integers that were read as classes, where a number would keep much more."""

from functools import partial

from spectral_arl_backends import Host

from .._core.errors import warn
from .._data.classes import ALWAYS_CLASSES
from .._data.dataset import Dataset
from .._data.whole_numbers import Interpretation, interpret

_SCREENED_ROWS = 300  # on which classes that differ plainly are known for classes


def warn_of_quantities(data: Dataset, linear: bool, memory: float) -> None:
    """Warn of each label of integers that is read as classes, but would do better as a number.

    For S that matters only to a `linear` model whose X has few columns beside the classes.
    """
    for labels in data.labels:
        is_target = labels is data.target
        for attribute, codes in zip(labels.attributes, labels.columns, strict=True):
            classes = attribute.undeclared
            if attribute.classes is None or classes is None or classes.dtype.kind not in "iu":
                continue
            if not (is_target or (linear and 2 * len(classes) > data.rows.width)):
                continue
            if len(classes) <= ALWAYS_CLASSES:
                continue
            if not (found := _as_quantity(classes[codes], data, memory)):
                continue
            if is_target:
                gain = (
                    f"X explains about {found.as_number:.0%} of it as a number, and only"
                    f" {max(0, found.as_classes):.0%} as classes"
                )
            else:
                gain = (
                    f"Hiding it as a number takes 1 of the {data.rows.width} dimensions of X, not"
                    f" {len(classes) - 1}"
                )
            label = attribute.label
            warn(
                f"{label} was read as {len(classes)} classes, but behaves like a quantity. {gain}."
                f" Pass sa.Numeric({label}), or sa.Classes({label}) to confirm."
            )


def _as_quantity(values: Host, data: Dataset, memory: float) -> Interpretation | None:
    """Return how X explains `values`, if it does so far better as a number than as classes."""
    judge = partial(interpret, values, data.rows, data.groups, memory)
    if judge(_SCREENED_ROWS).classes:
        return None
    found = judge()
    if found.classes or not found.reason or found.as_number < max(0.1, 3 * found.as_classes):
        return None
    return found
