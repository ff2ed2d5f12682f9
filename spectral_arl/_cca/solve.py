"""From the moments of two views to their canonical pairs."""

from dataclasses import replace

import numpy as np

from spectral_arl_backends import Host, adapter_named

from .._errors import LostPrecision, warn
from .._features.bases import Columns
from .._features.covariances import Covariances
from .._features.projection import Projection
from .._features.survey import constant_rows
from .._input.rows import Layout
from .._origin import Origin
from .._precision import EPS, FLOAT32_ERROR, inverse_spread, rank_cutoff
from .._solvers.feature_sets import FeatureSet
from .._solvers.normal import NormalEquations
from .model import CCA


class _Side:
    """One view, with the matrix `root` that whitens its regularised covariance."""

    def __init__(
        self, name: str, features: FeatureSet, moments: Covariances, ridge: float, dtype: str
    ) -> None:
        equations = NormalEquations(moments, features.penalty, dtype)
        if not np.any(equations.variance > 0):
            raise constant_rows(name)
        self.features, self.moments, self.dtype = features, moments, dtype
        self.variance, self.root = equations.variance, equations.whitener(ridge)

    def outputs(self, vectors: Host) -> tuple[Host, Host, Host]:
        """Weights for whitened `vectors` that give variance 1, their loadings, and their scaling.

        The scaling is 0 for a direction in which the view does not vary, which a ridge lets in.
        """
        ops, weights = self.moments.ops, _multiply(self.root, vectors)
        cross = ops.to_host(ops.matmul(self.moments.xx, ops.from_host(weights)))
        variance = np.sum(weights * cross, axis=0)
        unit = inverse_spread(variance) * (variance > rank_cutoff(len(weights)) * variance.max())
        return weights * unit, inverse_spread(self.variance)[:, None] * cross * unit, unit

    def projection(self, weights: Host, layout: Layout) -> Projection:
        # Rounding the covariances moves an output's variance by about eps |sd * weights|^2.
        rounding = EPS[self.dtype] * np.max(self.variance @ weights**2)
        if self.dtype == "float32" and rounding > FLOAT32_ERROR / 10:
            raise LostPrecision("the problem is too ill-conditioned")
        return self.features.projection(weights, self.moments.x_mean, layout, self.dtype)


def _multiply(a: Host, b: Host) -> Host:
    return np.asarray(adapter_named("numpy").matmul(a, b))


def make_cca(
    features: tuple[FeatureSet, FeatureSet],
    layouts: tuple[Layout, Layout],
    moments: Covariances,
    most: int | None,
    origin: Origin,
    dtype: str,
) -> CCA:
    from scipy.linalg import svd

    swapped = replace(moments, x_mean=moments.t_mean, xx=moments.ops.from_host(moments.tt))
    x = _Side("X", features[0], moments, origin.ridge, dtype)
    y = _Side("Y", features[1], swapped, origin.ridge, dtype)
    U, values, Vt = svd(_multiply(_multiply(x.root.T, moments.xt), y.root), full_matrices=False)
    x_weights, x_loadings, x_unit = x.outputs(U[:, :most])
    y_weights, y_loadings, y_unit = y.outputs(Vt[:most].T)
    keep = x_unit * y_unit > 0
    _check_counts(most, int(keep.sum()), x, y, origin)
    signs = _signs(x_loadings[:, keep])
    return CCA(
        np.minimum(1, values[:most] * x_unit * y_unit)[keep],
        x.projection(x_weights[:, keep] * signs, layouts[0]),
        y.projection(y_weights[:, keep] * signs, layouts[1]),
        x_loadings[:, keep] * signs,
        y_loadings[:, keep] * signs,
        origin,
    )


def _signs(loadings: Host) -> Host:
    """Each pair rises with the first feature of X that it correlates with (nearly) most."""
    strong = np.abs(loadings) >= 0.9 * np.abs(loadings).max(axis=0)
    return np.where(loadings[strong.argmax(axis=0), np.arange(loadings.shape[1])] < 0, -1, 1)


def _check_counts(most: int | None, found: int, x: _Side, y: _Side, origin: Origin) -> None:
    if most and most > found:
        raise ValueError(
            f"n_components={most} is more than the rank of the smaller view, {found}."
            f" Ask for at most {found}, or leave n_components out."
        )
    if origin.ridge or not origin.rows:
        return
    x_rank, y_rank = x.root.shape[1], y.root.shape[1]
    linear = all(isinstance(side.features.basis, Columns) for side in (x, y))
    if x_rank + y_rank >= origin.rows:
        warn(
            f"X and Y have ranks {x_rank} and {y_rank} on only {origin.rows} rows, so correlations"
            " of 1 arise whatever the data, and mean nothing. Pass a ridge above 0."
        )
    elif not linear and x_rank + y_rank > origin.rows / 10:
        warn("Kernel CCA with ridge=0 mostly fits noise. Pass a ridge, such as 1e-4.")
