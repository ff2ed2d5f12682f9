"""The regression of the labels, from second moments or from the exact kernel."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._errors import LostPrecision
from .._features.bases import Space
from .._features.covariances import Covariances
from .._features.kernels import Linear
from .._features.projection import Projection
from .._features.stream import label_covariances
from .._features.survey import constant_rows
from .._input.dataset import Dataset
from .._input.rows import Layout
from .._precision import FLOAT32_LABELS, inverse_spread, limit_spread, whitener
from .._workspace import Workspace, row_blocks
from . import exact
from .feature_sets import FeatureSet
from .normal import NormalEquations
from .regression import Regression
from .settings import Exact, Solver


@dataclass(frozen=True)
class Solution:
    """`projection` gives the fitted values of the labels, as whitened by `whitener(labels.tt)`."""

    projection: Projection
    regression: Regression
    labels: Covariances
    solver: Solver
    ridge: float


def solve_moments(
    features: FeatureSet, equations: NormalEquations, ridge: float, layout: Layout
) -> Solution:
    moments, dtype, solver = equations.moments, equations.dtype, features.solver
    varying = int(np.sum(equations.variance > 0))
    if not varying:
        raise constant_rows("X")
    inverse, method = equations.inverse(ridge, getattr(solver, "method", "auto"))
    labels = whitener(moments.tt)
    regression = equations.regress(inverse, labels)
    if dtype == "float32":
        spread = np.sqrt(np.diagonal(moments.tt))[:, None]
        if np.linalg.norm(spread * labels, 2) ** 2 * FLOAT32_LABELS > 1:
            raise LostPrecision("columns of Y and S are nearly dependent")
        regression.check_float32(varying)
    projection = features.projection(regression.weights, moments.x_mean, layout, dtype)
    solver = replace(solver, method=method) if isinstance(solver, Exact) else solver
    return Solution(projection, regression, moments, solver, ridge)


def check_transform(solution: Solution, sample: Host, work: Workspace) -> None:
    """Demand that the map itself is accurate in float32, on a `sample` of the rows."""
    if work.dtype == "float32":
        ops, projection = work.ops, replace(solution.projection)  # a copy, with its own cache
        block = ops.from_host(sample)
        narrow, wide = (
            ops.to_host(projection.place(ops, dtype, "float64")(block))
            for dtype in ("float32", "float64")
        )
        error = (narrow - wide).T @ (narrow - wide) / len(sample)
        replace(solution.regression, error=error).check_float32(projection.basis.width)


def solve_exact(
    space: Space, variance: Host, solver: Exact, data: Dataset, ridge: float, work: Workspace
) -> Solution:
    """`variance` is that of each column of X."""
    if isinstance(space.kernel, Linear) and not ridge:
        spread = np.sqrt(variance) * space.scale
        space = replace(space, scale=space.scale * limit_spread(spread) * inverse_spread(spread**2))
    labels = label_covariances(data, work)
    whiten = whitener(labels.tt)
    spans = row_blocks(len(data), work.block_rows(len(whiten)))
    T = np.concatenate([(data.label_block(span) - labels.t_mean) @ whiten for span in spans])
    projection, regression, solver = exact.regress(data, T, space, solver, ridge, work)
    if work.dtype == "float32":
        regression.check_float32(projection.basis.width)
    return Solution(projection, regression, labels, solver, ridge)
