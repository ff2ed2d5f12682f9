"""A released noisy sum, and the models that follow from it at no further cost in privacy."""

from dataclasses import dataclass, field, replace
from os import PathLike

import numpy as np

from spectral_arl_backends import Host

from .._base.model import Origin
from .._cca.model import CCA
from .._cca.pairs import make_cca
from .._core import checks
from .._core.checks import Immutable
from .._core.errors import InvalidValueError, warn
from .._core.workspace import Workspace
from .._data.criteria import LabelSchema
from .._data.labels import Attribute
from .._encoders.frontier import Frontier, make_frontier
from .._files.archive import Node, read_archive, write_archive
from .._mapping.projection import Projection
from .._moments.covariances import Covariances, Folds
from .._solvers.features import FeatureSet
from .._solvers.primal import PrimalRegression
from .._solvers.settings import Exact, as_ridge, as_solver
from ._guarantee import Guarantee, Terms, read_terms, write_terms
from ._records import layout_of
from ._repair import repaired
from ._schema import Schema
from ._sums import CONSTANT, on_diagonal, step
from ._view import View


@dataclass(frozen=True, eq=False, repr=False)
class Release(Immutable):
    """The noisy second moments of all sites' records. Made by `aggregate` and `simulate`.

    Any number of models can be made from one release: they all share its `guarantee`. They take
    raw rows, as the sites gave them. `mean`, `covariance` and a ridge are in the units of a
    record z: after the schema's transforms, and after clipping.

    Attributes
    ----------
    round_id : str or None
        The identifier of the round, as in its manifest. A simulation has None.
    """

    _total: Host
    _terms: Terms
    _backend: str
    round_id: str | None

    @property
    def guarantee(self) -> Guarantee:
        """The privacy of the release, and of every model that is made from it."""
        return self._terms.guarantee(simulation=self.round_id is None)

    @property
    def schema(self) -> Schema:
        """The views that the sites contributed."""
        return self._terms.schema

    @property
    def count(self) -> float:
        """The noisy number of rows, raised if need be to the standard deviation of its noise."""
        return max(float(self._total[0]), self._terms.noise) / CONSTANT**2

    @property
    def mean(self) -> Host:
        """The noisy mean of a record, of shape (D,)."""
        first_row = self._total[1 : self.schema.width + 1]
        return np.asarray(first_row * (step(self._terms.bound) / CONSTANT / self.count))

    @property
    def covariance(self) -> Host:
        """The noisy covariance of a record, of shape (D, D). It can have negative eigenvalues."""
        mean = self.mean
        size = self.schema.width + 1
        upper = np.triu_indices(size)
        matrix = np.empty((size, size))
        matrix[upper] = matrix.T[upper] = self._total
        return np.asarray(matrix[1:, 1:] * self._per_row - np.outer(mean, mean))

    @property
    def _per_row(self) -> float:
        """The factor from the integer sum of q q' to the mean of w w'."""
        return step(self._terms.bound) ** 2 / self.count

    def cca(self, *, n_components: int | None = None, ridge: float | str = "auto") -> CCA:
        """Find the canonical correlations of X and Y in the release, as `spectral_arl.cca` does.

        Noise inflates the model's `correlations`. Judge it by `score` on other rows.

        Parameters
        ----------
        n_components : int, optional
            The number of pairs of directions to keep, as in `spectral_arl.cca`.
        ridge : "auto" or float
            "auto" is 2 s sqrt(D), the spectral norm of noise of size s in each covariance.

        Returns
        -------
        CCA
            It has `correlations` of shape (n_components,), and maps each view to (...,
            n_components).
        """
        most = None if n_components is None else checks.integer("n_components", n_components)
        X, Y = self.schema.X, self.schema.Y
        penalty = self._ridge(ridge)
        if Y.classes and not Y._names:
            raise InvalidValueError(
                "cca() maps a Y of classes only from a data frame, so its columns need names."
                ' Declare it as in View(["ward"], classes=...).'
            )
        if not penalty:
            warn(
                "With ridge=0, noise alone can give a release correlations of 1, which mean"
                ' nothing. Use ridge="auto".'
            )
        moments = _split(self.mean, self._repaired(), X.width, Y.width)
        features = _features(X, "X"), _features(Y, "Y")
        work = Workspace.on(moments.ops)
        origin = replace(self._origin, ridge=penalty)
        return make_cca(features, moments, work, origin, as_solver(Y.solver), most)

    def frontier(self, *, ridge: float | str = "auto", scale_labels: bool = True) -> Frontier:
        """Find the encoders that keep Y and hide S, for every trade-off, from the release.

        Their training scores are those of the noisy moments. Measure the leakage on other rows.

        Parameters
        ----------
        ridge : "auto" or float
            As in `Release.cca`.
        scale_labels : bool
            As in `spectral_arl.fit`.

        Returns
        -------
        Frontier
            Its `encoder` gives one trade-off, and its `curve` scores many.
        """
        schema = self.schema
        penalty = self._ridge(ridge)
        scale_labels = checks.flag("scale_labels", scale_labels)
        if schema.S is None:
            raise InvalidValueError("frontier() needs a release of (X, Y, S); this one has no S.")
        X = schema.X
        labels = _label_schema(schema.Y, schema.S)
        joint = _split(self.mean, self._repaired(), X.width, sum(labels.widths))
        folds = Folds((_in_label_units(joint, schema.Y, schema.S),))
        regression = PrimalRegression(_features(X, "X"), folds, Workspace.on(joint.ops))
        labels = replace(labels, scale_labels=scale_labels)
        return make_frontier(regression, labels, penalty, self._origin)

    def _ridge(self, ridge: float | str) -> float:
        """The user's `ridge` as a number. "auto" is the spectral norm of the noise."""
        given = as_ridge(ridge)
        return self._noise_norm if given is None else given

    @property
    def _noise_norm(self) -> float:
        """The expected spectral norm of the noise in `covariance`."""
        s = self._terms.noise * self._terms.off_diagonal * self._per_row
        return float(2 * s * self.schema.width**0.5)

    def _repaired(self) -> Host:
        """The noisy covariance, made positive semi-definite so that a model can be solved."""
        # The largest eigenvalue of noise alone passes this once in a hundred (Tracy and Widom).
        noise = self._noise_norm * (1 + self.schema.width ** (-2 / 3))
        return repaired(self.covariance, self.schema, noise)

    @property
    def _origin(self) -> Origin:
        solver = as_solver(self.schema.X.solver) or Exact()
        return Origin(solver=solver, backend=self._backend, privacy=str(self.guarantee))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the release as an .npz file, atomically. It replaces no file but another release.

        Parameters
        ----------
        path : str or path
            The file to write.

        Returns
        -------
        None
        """
        content = {
            "total": self._total,
            "terms": write_terms(self._terms),
            "round": self.round_id,
            "backend": self._backend,
        }
        write_archive(path, "release", 1, content)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Release":
        """Read a release that `save` wrote. That needs no extra, and runs no code.

        Parameters
        ----------
        path : str or path
            The release's .npz file.

        Returns
        -------
        Release
        """
        return read_archive(path, {"release": _read})

    def __repr__(self) -> str:
        views = ", ".join(f"{name}: {view.width}" for name, view in self.schema._views.items())
        spread = self._terms.noise / CONSTANT**2
        return (
            f"Release(round_id={self.round_id!r}, columns={{{views}}},"
            f" bound={self._terms.bound:g})\n"
            f"  about {self.count:,.0f} rows, give or take {spread:,.0f}\n"
            f"  Privacy: {self.guarantee}"
        )


def _read(node: Node) -> Release:
    terms = read_terms(node.node("terms"))
    total = node.array("total", len(on_diagonal(terms.schema.width)))
    round_id = node.get("round", str) if node.has("round") else None
    return Release(total, terms, node.get("backend", str), round_id)


@dataclass(frozen=True)
class _WeightedFeatures(FeatureSet):
    """The features `gain` * map(x). Solvers see a record's units, and models take raw rows."""

    gain: Host = field(kw_only=True)

    def projection(
        self, weights: Host, mean: Host, work: Workspace, unwhitened: Host | None = None
    ) -> Projection:
        """The map from raw rows to outputs, for `weights` and a `mean` in a record's units.

        Any `unwhitened` weights are ignored, because they lack the gain.
        """
        return super().projection(self.gain[:, None] * weights, mean / self.gain, work)


def _features(view: View, name: str) -> FeatureSet:
    return _WeightedFeatures(view._basis, layout=layout_of(view, name), gain=view._gain)


def _split(mean: Host, covariance: Host, first: int, second: int) -> Covariances:
    """A record's moments, as those of `first` columns of features and the next `second` of labels.

    Their row count is 0, since the true one is private.
    """
    x, t = slice(first), slice(first, first + second)
    xx, xt, tt = (covariance[a, b].copy() for a, b in ((x, x), (x, t), (t, t)))
    return Covariances(0, 1.0, mean[x], mean[t], xx, xt, tt)


def _label_schema(Y: View, S: View) -> LabelSchema:
    widths = (*Y._widths, *S._widths)
    return LabelSchema(_attributes(Y, "Y"), _attributes(S, "S"), widths, len(Y._widths) == 1)


def _attributes(view: View, name: str) -> tuple[Attribute, ...]:
    """The columns of a view of labels, named as `fit` would name them, with sorted classes."""
    attributes = []
    lists = view._class_lists
    for j, classes in enumerate(lists):
        key = view._names[j] if view._names else None
        if key:
            label = f"{name}[{key!r}]"
        elif len(lists) > 1:
            label = f"{name}[:, {j}]"
        else:
            label = name
        attributes.append(Attribute(label, key, np.sort(classes) if classes else None))
    return tuple(attributes)


def _in_label_units(moments: Covariances, Y: View, S: View) -> Covariances:
    """Undo the views' shifts and gains in the labels' moments, and sort each column's classes."""
    order: list[int] = []
    shift: list[float] = []
    for classes, offset in zip(Y._class_lists + S._class_lists, Y.shift + S.shift, strict=True):
        order += (len(order) + np.argsort(classes or [0])).tolist()
        shift += [1 / len(classes)] * len(classes) if classes else [offset]
    raw = moments.map_labels(np.diag(1 / np.r_[Y._gain, S._gain])[:, order])
    return replace(raw, t_mean=raw.t_mean + shift)
