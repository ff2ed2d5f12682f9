"""Warn of integers that were read as classes, where a number would keep much more."""

from functools import partial

from .._data.classes import ALWAYS_CLASSES
from .._data.dataset import Dataset
from .._data.whole_numbers import interpret
from .._errors import warn

_GLANCE = 300  # rows, on which classes that differ plainly are known for classes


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
