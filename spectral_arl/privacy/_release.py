"""A noisy sum, and the models that follow from it at no further cost in privacy."""

from dataclasses import dataclass
from os import PathLike

import numpy as np

from spectral_arl_backends import Host

from .. import _checks
from .._cca.model import CCA
from .._cca.solve import make_cca
from .._errors import warn
from .._features.covariances import Folds
from .._features.kernels import as_kernel
from .._files.archive import Node, read_archive, write_archive
from .._frontier import Frontier, make_frontier
from .._immutable import Immutable
from .._origin import Origin
from .._problem import solve_folds
from .._solvers.settings import Solver, as_ridge
from ._guarantee import Guarantee, Terms, read_terms, write_terms
from ._records import layout_of
from ._repair import repaired
from ._schema import Schema
from ._solver_input import features_of, in_label_units, label_schema, split
from ._sums import CONSTANT, on_diagonal, step


@dataclass(frozen=True, eq=False, repr=False)
class Release(Immutable):
    """The noisy second moments of all sites' records. Made by `aggregate` and `simulate`.

    Any number of models can be made from one release: they all share its `guarantee`. They take
    raw rows, as the sites gave them. `mean`, `covariance` and a ridge are in the units of a
    record z: after the schema's transforms, and after clipping.

    Attributes
    ----------
    round_id : str or None
        That of its manifest. A simulation has none.
    """

    _total: Host
    _terms: Terms
    _backend: str
    round_id: str | None

    @property
    def guarantee(self) -> Guarantee:
        return self._terms.guarantee(simulation=self.round_id is None)

    @property
    def schema(self) -> Schema:
        return self._terms.schema

    @property
    def count(self) -> float:
        """The noisy number of rows, and no less than the standard deviation of its noise."""
        return max(float(self._total[0]), self._terms.noise) / CONSTANT**2

    @property
    def mean(self) -> Host:
        """Of shape (D,)."""
        first_row = self._total[1 : self.schema.width + 1]
        return np.asarray(first_row * (step(self._terms.bound) / CONSTANT / self.count))

    @property
    def covariance(self) -> Host:
        """Of shape (D, D), centred, and before any repair: it can have negative eigenvalues."""
        size, mean = self.schema.width + 1, self.mean
        matrix, upper = np.empty((size, size)), np.triu_indices(size)
        matrix[upper] = matrix.T[upper] = self._total
        return np.asarray(matrix[1:, 1:] * self._per_row - np.outer(mean, mean))

    @property
    def _per_row(self) -> float:
        return step(self._terms.bound) ** 2 / self.count

    def cca(self, *, n_components: int | None = None, ridge: float | str = "auto") -> CCA:
        """CCA of X and Y, as `spectral_arl.cca`.

        Noise inflates the model's `correlations`. Judge it by `score` on other rows.

        Parameters
        ----------
        n_components : int, optional
        ridge : "auto" or float
            "auto" is 2 s sqrt(D), the spectral norm of noise of size s in each covariance.
        """
        most = None if n_components is None else _checks.integer("n_components", n_components)
        X, Y, penalty = self.schema.X, self.schema.Y, self._ridge(ridge)
        if Y.classes and not Y._names:
            raise ValueError(
                "cca() maps a Y of classes only from a data frame, so its columns need names."
                ' Declare it as in View(["ward"], classes=...).'
            )
        if not penalty:
            warn(
                "With ridge=0, noise alone can give a release correlations of 1, which mean"
                ' nothing. Use ridge="auto".'
            )
        moments = split(self.mean, self._repaired(), X.width, Y.width)
        features, layouts = (features_of(X), features_of(Y)), (layout_of(X, "X"), layout_of(Y, "Y"))
        origin = self._origin(features[0].solver, penalty)
        return make_cca(features, layouts, moments, most, origin, "float64")

    def frontier(self, *, ridge: float | str = "auto", scale_labels: bool = True) -> Frontier:
        """The encoders that keep Y and hide S, as `spectral_arl.frontier`. `ridge` is as in `cca`.

        Their training scores are those of the noisy moments. Measure the leakage on other rows.
        """
        schema, penalty = self.schema, self._ridge(ridge)
        scale_labels = _checks.flag("scale_labels", scale_labels)
        if schema.S is None:
            raise ValueError("frontier() needs a release of (X, Y, S); this one has no S.")
        X, labels = schema.X, label_schema(schema.Y, schema.S)
        joint = split(self.mean, self._repaired(), X.width, sum(labels.widths))
        folds = Folds((in_label_units(joint, schema.Y, schema.S),))
        solution, _ = solve_folds(
            features_of(X), folds, penalty, None, labels, scale_labels, layout_of(X, "X"), "float64"
        )
        origin = self._origin(solution.solver, penalty)
        return make_frontier(solution, None, labels, scale_labels, origin)

    def _ridge(self, ridge: float | str) -> float:
        given = as_ridge(ridge)
        return self._noise_norm if given is None else given

    @property
    def _noise_norm(self) -> float:
        s = self._terms.noise * self._terms.off_diagonal * self._per_row
        return float(2 * s * self.schema.width**0.5)

    def _repaired(self) -> Host:
        # The largest eigenvalue of noise alone passes this once in a hundred (Tracy and Widom).
        return repaired(
            self.covariance, self.schema, self._noise_norm * (1 + self.schema.width ** (-2 / 3))
        )

    def _origin(self, solver: Solver, ridge: float) -> Origin:
        kernel = as_kernel(self.schema.X.kernel)
        return Origin(kernel, solver, ridge, self._backend, 0, privacy=str(self.guarantee))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the release to `path`, atomically, as an .npz file for `Release.load`."""
        content = {
            "total": self._total,
            "terms": write_terms(self._terms),
            "round": self.round_id,
            "backend": self._backend,
        }
        write_archive(path, "release", content)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Release":
        """The release that was saved at `path`. It needs no extra, and runs no code."""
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
