"""Repair a noisy covariance, so that a model can be solved from it."""

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import InvalidValueError, warn
from .._core.precision import rank_cutoff
from ._schema import Schema


def repaired(covariance: Host, schema: Schema, noise: float) -> Host:
    """The positive semi-definite matrix nearest to `covariance` that respects the schema's classes.

    A column's centred indicators sum to zero, so the result has no variance along their sum. Noise
    along it would pass for one more dimension of the labels. `noise` is the largest eigenvalue that
    noise alone explains, and a `covariance` with none larger gives a warning.
    """
    blocks = _indicator_blocks(schema)
    values, vectors = np.linalg.eigh(_centred(_centred(covariance, blocks).T, blocks))
    keep = values > rank_cutoff(len(values)) * np.abs(values).max()
    if values[-1] <= noise:
        message = (
            "The release cannot be told from pure noise, so a model of it means nothing, whatever"
            " its own scores say. It takes more rows, a larger epsilon, fewer columns, or a bound"
            " nearer to the length of a record."
        )
        if not keep.any():
            raise InvalidValueError(message)
        warn(message)
    root = _centred(vectors[:, keep] * np.sqrt(values[keep]), blocks)
    return np.asarray(root @ root.T)


def _indicator_blocks(schema: Schema) -> list[slice]:
    """Where in a record the indicators of each column of classes lie."""
    blocks = []
    start = 0
    for view in schema._views.values():
        if view.kernel != "linear":  # its random features are no indicators
            start += view.width
            continue
        for width in view._widths:
            if width > 1:
                blocks.append(slice(start, start + width))
            start += width
    return blocks


def _centred(matrix: Host, blocks: list[slice]) -> Host:
    """A copy of `matrix` in which each of the `blocks` of rows sums to zero."""
    result = matrix.copy()
    for rows in blocks:
        result[rows] -= result[rows].mean(axis=0)
    return result
