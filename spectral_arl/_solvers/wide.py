"""Ridge regression with a penalty for each column, on far fewer rows than columns."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Array, Host

from .._input.dataset import Dataset
from .._input.layout import Layout
from .._maps import Affine, CentredColumns
from .._moments.blocks import rough_mean
from .._moments.covariances import Covariances, label_covariances
from .._precision import (
    EPS,
    cancellation_floor,
    dominated,
    inverse_spread,
    is_constant,
    usual_spread,
)
from .._projection import Projection
from .._spectral import Regression
from .._workspace import Workspace
from .base import Solution

_FEWEST_COLUMNS = 500  # below which their covariance is quick to form and factor
_COPIES = 6  # of X, in float64


@dataclass(frozen=True)
class WideRows:
    """X as the matrix B on the device, centred and weighted so that B'B is its covariance.

    `T` has the labels in the same form, and `labels` their moments, with their covariance with X.
    `variance` is `raw_variance`, or 0 for a column that varies only by rounding.
    """

    B: Array
    T: Host
    mean: Host
    variance: Host
    raw_variance: Host
    labels: Covariances
    layout: Layout
    work: Workspace

    @classmethod
    def read(cls, data: Dataset, work: Workspace) -> "WideRows | None":
        """None if X is not wide, does not fit in memory, or has values that need more care."""
        rows, ops, work = data.rows, work.ops, work.in_float64()
        n, d = len(rows), rows.width
        need = 8 * _COPIES * (n + data.label_width) * (d + data.label_width)
        if data.is_distributed or d < max(_FEWEST_COLUMNS, 2 * n) or need > work.memory:
            return None
        sample = rows.host(data.sample(work))
        shares = (np.ones(n) if data.weights is None else data.weights)[:, None] / n
        centre, roots = rough_mean(sample), ops.from_host(np.sqrt(shares))
        B = ops.centred(
            rows.block(slice(0, n), ops, "float64"), ops.from_host(centre), roots, "float64"
        )
        offset = ops.matmul(roots.T, B)
        B, mean = ops.subtract_product(B, roots, offset.T), centre + ops.to_host(offset)[0]
        raw = ops.to_host(ops.xp.sum(B * B, axis=0))
        variance = np.where(
            is_constant(raw, mean, rows.precision, cancellation_floor(sample)), 0, raw
        )
        if not (np.isfinite(raw).all() and variance.any()):
            return None
        if len(dominated(variance, usual_spread(sample)[1])):
            return None
        labels = label_covariances(data, work)
        T = np.sqrt(shares) * (data.label_block(slice(None)) - labels.t_mean)
        labels = replace(labels, xt=ops.to_host(ops.matmul(B.T, ops.from_host(T))))
        return cls(B, T, mean, variance, raw, labels, rows.layout, work)

    def _kernel(self, scale: Host) -> Array:
        """The rows' inner products, once the columns are multiplied by `scale`."""
        ops = self.work.ops
        return ops.finish_gram(ops.add_gram(None, (self.B * ops.from_host(scale)).T))

    def correlation_eigenvalues(self) -> Host:
        """Those of the columns' correlations, but for some of the zeros, in ascending order."""
        ops = self.work.ops
        return ops.to_host(ops.eigh(self._kernel(inverse_spread(self.variance)))[0])

    def covariance_with(self, weights: Host) -> Host:
        ops = self.work.ops
        return ops.to_host(ops.matmul(self.B.T, ops.matmul(self.B, ops.from_host(weights))))

    def solve(self, penalties: Host) -> Solution | None:
        """W = (B'B + P)^-1 B'T = P^-1 B'(B P^-1 B' + I)^-1 T, for P = diag(`penalties`).

        None if the penalties are so small that the identity is lost in rounding.
        """
        ops, scale, white = self.work.ops, inverse_spread(penalties), self.labels.label_whitener
        if self.variance @ scale**2 > EPS["float64"] ** -0.5:
            return None
        factor, T = ops.cholesky(ops.add_diagonal(self._kernel(scale), 1.0)), self.T @ white
        V = ops.solve_triangular(
            factor, ops.solve_triangular(factor, ops.from_host(T)), transpose=True
        )
        weights = scale[:, None] ** 2 * ops.to_host(ops.matmul(self.B.T, V))
        F = ops.to_host(ops.matmul(self.B, ops.from_host(weights)))
        regression = Regression(F.T @ T, F.T @ F, np.zeros((T.shape[1],) * 2), white)
        fitted = CentredColumns(self.mean).then(Affine.linear(weights))
        projection = Projection(fitted, self.layout, "float64", self.work.gpu)
        return Solution(projection, regression, self.labels, "cholesky")
