"""Make a noisy covariance one that records could have."""

import numpy as np

from spectral_arl_backends import Host

from .._errors import warn
from .._precision import rank_cutoff
from ._schema import Schema


def repaired(covariance: Host, schema: Schema, noise: float) -> Host:
    """The nearest positive semi-definite matrix in which each column's indicators sum to zero.

    Noise along such a sum would pass for one more dimension of the labels. `noise` is the largest
    eigenvalue that noise alone explains.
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
            raise ValueError(message)
        warn(message)
    root = _centred(vectors[:, keep] * np.sqrt(values[keep]), blocks)
    return np.asarray(root @ root.T)


def _indicator_blocks(schema: Schema) -> list[slice]:
    blocks, start = [], 0
    for view in schema._views.values():
        for width in view._widths if view.kernel == "linear" else [1] * view.width:
            blocks += [slice(start, start + width)] if width > 1 else []
            start += width
    return blocks


def _centred(matrix: Host, blocks: list[slice]) -> Host:
    result = matrix.copy()
    for rows in blocks:
        result[rows] -= result[rows].mean(axis=0)
    return result
