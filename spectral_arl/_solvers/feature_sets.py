"""Finite sets of features, with the penalty that a ridge puts on their weights."""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Array, Host, adapter_for

from .._errors import LostPrecision
from .._features.bases import Columns, Space, Stored, Waves
from .._features.kernels import RBF, Laplacian
from .._features.landmarks import distinct, draw_landmarks, factor_landmarks
from .._features.projection import Projection
from .._features.stream import Features
from .._input.dataset import Dataset
from .._input.rows import Layout, Rows, read_rows
from .._precision import EPS, UNWHITENED_ERROR, WHITENED_NOISE
from .._workspace import Workspace
from .normal import Penalty
from .settings import Exact, Nystrom, RandomFeatures, Solver


@dataclass(frozen=True)
class FeatureSet:
    """The functions `basis`, whitened by `factor` if there is one. `solver` describes them.

    Their moments are accurate enough for any ridge from `least_ridge` up.
    """

    basis: Stored
    penalty: Penalty
    solver: Solver
    factor: Array = None
    least_ridge: float = 0.0

    @property
    def features(self) -> Features:
        return Features(self.basis, self.factor)

    def projection(self, weights: Host, mean: Host, layout: Layout, dtype: str) -> Projection:
        """The map (features(x) - mean) weights."""
        projection = Projection.centred(self.basis, weights, mean, layout, dtype)
        if (ops := adapter_for(self.factor)) is None:
            return projection
        folded = ops.solve_triangular(self.factor, ops.from_host(weights), transpose=True)
        return replace(projection, weights=ops.to_host(folded))


def linear_set(rows: Rows, solver: Exact, standardize: bool) -> FeatureSet:
    standardized = ~rows.layout.indicators & standardize
    penalty = Penalty(columns=rows.precision, standardized=standardized)
    return FeatureSet(Columns(np.zeros(rows.width)), penalty, solver)


def random_set(space: Space, solver: RandomFeatures, seed: int) -> FeatureSet:
    if not isinstance(space.kernel, RBF | Laplacian):
        raise ValueError(
            f"sa.RandomFeatures needs an RBF or Laplacian kernel; got a {space.kernel._name} one."
            " Use solver=sa.Nystrom()."
        )
    shape = (len(space.shift), solver.n_features // 2)
    frequencies = space.kernel._frequencies(np.random.default_rng(seed), shape)
    return FeatureSet(Waves(space, frequencies), Penalty(), solver)


def kernel_set(
    space: Space,
    solver: Nystrom | RandomFeatures,
    data: Dataset,
    ridge: float,
    seed: int,
    work: Workspace,
) -> FeatureSet:
    if isinstance(solver, RandomFeatures):
        return random_set(space, solver, seed)
    if isinstance(solver.landmarks, int):
        return nystrom_set(space, draw_landmarks(data, solver.landmarks, seed), ridge, work)
    return nystrom_set(space, given_landmarks(solver, data.rows.layout), ridge, work)


def given_landmarks(solver: Nystrom, layout: Layout) -> Host:
    given = read_rows(solver.landmarks, "landmarks", layout)
    given.check_finite()
    return distinct(given.host(slice(0, len(given))))


def nystrom_set(space: Space, rows: Host, ridge: float, work: Workspace) -> FeatureSet:
    """The kernel at the landmarks `rows`, ready for any ridge from `ridge` up.

    Forming K_nm' K_nm squares the condition number. Whitening each block by the landmarks' factor
    prevents that but doubles the work, so it is skipped where the conditioning makes that safe.
    """
    ops, landmarks = work.ops, factor_landmarks(space, rows, work.ops)
    basis, solver = landmarks.basis, Nystrom(landmarks.basis.width)
    size = float(ops.to_host(ops.xp.linalg.diagonal(landmarks.matrix)).mean())
    rounding = EPS[work.dtype] * landmarks.amplification * size
    if work.dtype == "float64":
        least = rounding / UNWHITENED_ERROR
        if ridge >= least:
            return FeatureSet(basis, Penalty(landmarks.matrix), solver, None, least)
        return FeatureSet(basis, Penalty(), solver, landmarks.factor)
    least = EPS["float32"] * rounding / WHITENED_NOISE
    if ridge < least:
        raise LostPrecision("the ridge is too small for landmarks so close together")
    # The weights must be unwhitened by the same rounded factor that whitens the blocks.
    factor = ops.astype(ops.astype(landmarks.factor, "float32"), "float64")
    return FeatureSet(basis, Penalty(), solver, factor, least)
