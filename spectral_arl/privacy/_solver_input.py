"""A release's views and moments, in the forms that the solvers take."""

from dataclasses import dataclass, field, replace

import numpy as np

from spectral_arl_backends import Host

from .._features.covariances import Covariances
from .._features.projection import Projection
from .._input.dataset import LabelSchema
from .._input.labels import Attribute
from .._input.rows import Layout
from .._solvers.feature_sets import FeatureSet
from .._solvers.normal import Penalty
from .._solvers.settings import Exact, as_solver
from ._view import View


@dataclass(frozen=True)
class Weighted(FeatureSet):
    """The features `gain` * basis(x). Solvers see a record's units, and models take raw rows."""

    gain: Host = field(kw_only=True)

    def projection(self, weights: Host, mean: Host, layout: Layout, dtype: str) -> Projection:
        return super().projection(self.gain[:, None] * weights, mean / self.gain, layout, dtype)


def features_of(view: View) -> FeatureSet:
    return Weighted(view._basis, Penalty(), as_solver(view.solver) or Exact(), gain=view._gain)


def split(mean: Host, covariance: Host, first: int, second: int) -> Covariances:
    """The `first` columns as features, and the `second` that follow as labels. No row count."""
    x, t = slice(first), slice(first, first + second)
    xx, xt, tt = (covariance[a, b].copy() for a, b in ((x, x), (x, t), (t, t)))
    return Covariances(0, 1.0, mean[x], mean[t], xx, xt, tt)


def label_schema(Y: View, S: View) -> LabelSchema:
    widths = (*Y._widths, *S._widths)
    return LabelSchema(_attributes(Y, "Y"), _attributes(S, "S"), widths, len(Y._widths) == 1)


def _attributes(view: View, name: str) -> tuple[Attribute, ...]:
    attributes, lists = [], view._class_lists
    for j, classes in enumerate(lists):
        key = view._names[j] if view._names else None
        label = f"{name}[{key!r}]" if key else f"{name}[:, {j}]" if len(lists) > 1 else name
        attributes.append(Attribute(label, key, np.sort(classes) if classes else None))
    return tuple(attributes)


def in_label_units(moments: Covariances, Y: View, S: View) -> Covariances:
    """With the labels as the sites gave them, and each column's classes in ascending order."""
    order: list[int] = []
    shift: list[float] = []
    for classes, offset in zip(Y._class_lists + S._class_lists, Y.shift + S.shift, strict=True):
        order += (len(order) + np.argsort(classes or [0])).tolist()
        shift += [1 / len(classes)] * len(classes) if classes else [offset]
    raw = moments.map_labels(np.diag(1 / np.r_[Y._gain, S._gain])[:, order])
    return replace(raw, t_mean=raw.t_mean + shift)
