"""The median eigenvalue of the columns' correlations, which sets the scale of an eraser's ridge."""

import numpy as np

from spectral_arl_backends import Host

from .._core.precision import EPS
from .._solvers.equations import NormalEquations

_EXACT_COLUMNS = 1000  # above which an eigendecomposition costs more than the rest of the fit
_MOST_STEPS = 300
_RESOLUTION = 0.12  # the largest share of the spectrum that a node near the median may stand for


def median_above_rounding(values: Host, dtype: str) -> float:
    """The median of those ascending eigenvalues that the rounding of `dtype` does not explain."""
    values = values[_above_rounding(values, dtype)]
    return float(values[(len(values) - 1) // 2])


def _above_rounding(values: Host, dtype: str) -> Host:
    """Which of the ascending eigenvalues are too large to be rounding errors of `dtype`."""
    return np.asarray(values > 1e3 * EPS[dtype] * values[-1])


def median_correlation_eigenvalue(equations: NormalEquations) -> float:
    """The median eigenvalue of the correlations of the features in `equations`.

    It is exact for a small matrix, and otherwise estimated by Lanczos quadrature, usually to within
    20%. If the median is at a gap in the spectrum, the estimate lies in the gap.

    The Lanczos matrix of one random vector has eigenvalues, and squared first entries of its
    eigenvectors, that are the nodes and weights of a Gauss rule for the whole spectrum.
    """
    from scipy.linalg import eigh_tridiagonal

    ops, scale = equations.ops, equations.scale
    if len(scale) <= _EXACT_COLUMNS:
        values = ops.to_host(ops.eigh(equations.matrix(0.0))[0])
        return median_above_rounding(values, equations.dtype)
    basis = np.empty((_MOST_STEPS, len(scale)))
    vector = np.random.default_rng(0).choice([-1.0, 1.0], len(scale)) * (scale > 0)
    diagonal, lengths = [], [np.linalg.norm(vector)]
    for step in range(_MOST_STEPS):
        basis[step] = vector / lengths[-1]
        placed = ops.from_host((scale * basis[step])[:, None])
        vector = scale * ops.to_host(ops.matmul(equations.moments.xx, placed))[:, 0]
        diagonal.append(basis[step] @ vector)
        for _ in range(2):  # once is not enough after a large cancellation
            vector -= basis[: step + 1] @ vector @ basis[: step + 1]
        nodes, vectors = eigh_tridiagonal(diagonal, lengths[1:])
        lengths.append(np.linalg.norm(vector))
        real = _above_rounding(nodes, equations.dtype)
        shares = vectors[0, real] ** 2 / np.sum(vectors[0, real] ** 2)
        below = np.cumsum(shares) - shares / 2
        resolved = shares[: np.searchsorted(below, 0.5) + 1].max() <= _RESOLUTION
        if resolved or lengths[-1] < 1e3 * EPS[equations.dtype] * nodes[-1]:
            break
    return float(np.interp(0.5, below, nodes[real]))
