"""The weights of the rows, checked."""

from typing import Any

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidTypeError, InvalidValueError, warn
from .split import MIN_ROWS_TO_VALIDATE
from .values import host_array, plain


def read_weights(sample_weight: Any, count: int, rows_name: str = "X") -> Host | None:
    """Check that `sample_weight` has `count` numbers, none negative, and return them unscaled."""
    if sample_weight is None:
        return None
    weights = host_array(sample_weight, "sample_weight")
    if weights.shape != (count,):
        raise InvalidValueError(
            f"sample_weight has shape {weights.shape}, but {rows_name} has {count} rows. Give one"
            " each."
        )
    weights = plain(weights, "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise InvalidTypeError(f"sample_weight must hold numbers; got type {weights.dtype}.")
    if weights.min(initial=0) < 0:
        raise InvalidValueError(f"sample_weight must not be negative; got {weights.min()}.")
    return weights.astype("float64")


def relative_weights(sample_weight: Any, count: int) -> Host | None:
    """Check `sample_weight`, and scale it to mean 1."""
    weights = read_weights(sample_weight, count)
    if weights is None:
        return None
    if not weights.any():
        raise InvalidValueError(
            "sample_weight is zero for every row. Give some rows a positive weight."
        )
    weights = weights / weights.max()  # the sum of huge weights would overflow
    warn_of_few_effective_rows(weights.sum() ** 2 / (weights @ weights), np.count_nonzero(weights))
    return np.asarray(weights / weights.mean())


def warn_of_few_effective_rows(effective: float, rows: Any) -> None:
    """Warn of weights so uneven that a few of the `rows` decide the result.

    `effective` is Kish's sample size: (the sum of the weights)^2 / the sum of their squares.
    """
    if effective < min(MIN_ROWS_TO_VALIDATE, rows / 4):
        warn(
            f"sample_weight is so uneven that the {rows:,} rows count as only {effective:.3g}, so"
            " the result describes those few. Check for a wrong weight, or cap the largest."
        )
