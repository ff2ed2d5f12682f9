"""The features that all batches share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host

from .._features.bases import Columns, Sections, Space
from .._features.kernels import Kernel
from .._features.survey import kernel_variance, rough_mean
from .._input.dataset import Dataset
from .._input.rows import Layout, Rows
from .._solvers.feature_sets import FeatureSet, given_landmarks, linear_set, nystrom_set, random_set
from .._solvers.settings import Exact, Nystrom, RandomFeatures, Solver
from .._workspace import Workspace


@dataclass(frozen=True)
class Setup:
    """What the first batch settles: the features of X, and of Y if it is a second view."""

    features: tuple[FeatureSet, ...]
    layouts: tuple[Layout, ...]

    def matches(self, other: "Setup") -> bool:
        layouts = all(a == b for a, b in zip(self.layouts, other.layouts, strict=False))
        return layouts and np.array_equal(self._points(), other._points())

    def as_coarse_as(self, precisions: Iterable[str | None]) -> "Setup":
        """Ranks must be judged by the narrowest type that any batch of each view had."""
        features = tuple(
            replace(f, penalty=replace(f.penalty, columns="float32"))
            if f.penalty.columns and precision == "float32"
            else f
            for f, precision in zip(self.features, precisions, strict=True)
        )
        return replace(self, features=features)

    def _points(self) -> Host:
        basis = self.features[0].basis
        if isinstance(basis, Columns):
            return basis.shift
        return basis.anchors if isinstance(basis, Sections) else basis.frequencies


def set_up(
    data: Dataset, kernel: Kernel, solver: Solver, standardize: bool, seed: int, work: Workspace
) -> Setup:
    if isinstance(solver, Exact):
        first = linear_set(data.rows, solver, standardize)
    else:
        first = _kernel_features(data.rows, kernel, solver, seed, work)
    second = [linear_set(rows, Exact(), standardize) for rows in data.views[1:]]
    return Setup((first, *second), tuple(rows.layout for rows in data.views))


def _kernel_features(
    rows: Rows, kernel: Kernel, solver: Nystrom | RandomFeatures, seed: int, work: Workspace
) -> FeatureSet:
    zeros = np.zeros(rows.width)
    if isinstance(solver, RandomFeatures):
        return random_set(Space(kernel, zeros, zeros + 1), solver, seed)
    landmarks = given_landmarks(solver, rows.layout).astype("float64")
    space = Space(kernel, rough_mean(landmarks) if kernel._centred else zeros, zeros + 1)
    kernel_variance(space, landmarks[:256], work)
    features = nystrom_set(space, landmarks, 0.0, work)
    return replace(features, factor=work.ops.to_host(features.factor))
