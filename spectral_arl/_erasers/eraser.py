"""The fitted eraser: its map, its adaptation to a new site, its description and its file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spectral_arl_backends import Adapter, Array, Host

from .._base.model import Model, ModelOfX, Origin
from .._core import checks
from .._core.advice import Message, command
from .._core.errors import InvalidValueError
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._data.weights import relative_weights
from .._files.archive import Node, Tree
from .._input.tokens import Tokens
from .._mapping.kernels import Kernel
from .._mapping.layers import layer
from .._mapping.maps import Affine, Arrays, CentredColumns, Chain, Map, Residual
from .._mapping.projection import Projection
from .adapt import adapted_map
from .effects import CLUSTERS, GIVEN
from .maps import Noise
from .site_model import SiteModel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Eraser(ModelOfX):
    """A map that removes S from X, and returns the same columns. Made by `erase` and `load`.

    Attributes
    ----------
    noise : float
        The size of the added noise, in standard deviations of each column.
    held_out_auc : float or None
        With ``adversary="nonlinear"``, the AUC for S of the best of the audit's five probes, on
        rows that a trial fit never saw. Chance is 0.5. It is the mean over the classes, weighted by
        their sizes if that gives more, and the highest among the attributes and their crossing.
        It is None for an eraser that was fitted with `given`.
    """

    noise: float = 0.0
    held_out_auc: float | None = None
    _projection: Projection
    _origin: Origin
    _sensitive: tuple[str, ...]  # the columns of S, if they had names
    _precision: str  # of the rows of the fit
    _keeps_target: bool = False
    _probed_rows: int = 0
    _caveat: str = ""  # a sentence on how far `held_out_auc` can be trusted
    _given: SiteModel | None = None
    # These two serve the warnings that follow a fit, and are not saved.
    _variance: Host | None = None  # of each column of X
    _loss: str | None = None  # what a site eraser takes that it should not
    _kind = "eraser"

    @property
    def adversary(self) -> str:
        """The adversary that the eraser was fitted against: "linear" or "nonlinear"."""
        if self._given and self._given.first:  # even if `adapt` has put a shift in its place
            return "nonlinear"
        before = _steps(self._projection)[:-1]
        return "linear" if all(isinstance(step, CentredColumns) for step in before) else "nonlinear"

    @property
    def rank(self) -> int:
        """The number of directions that are removed linearly."""
        return len(self._loadings)

    @property
    def _loadings(self) -> Host:
        return _steps(self._projection)[-1].arrays()["loadings"]

    @property
    def _without_noise(self) -> Map:
        return Chain(_steps(self._projection))

    @property
    def mean(self) -> Host:
        """The centre, of shape (d,), of a linear eraser x - (x - mean) weights loadings."""
        return self._matrix("mean")

    @property
    def weights(self) -> Host:
        """The matrix, of shape (d, rank), by which a linear eraser finds a row's scores for S."""
        return self._matrix("weights")

    @property
    def loadings(self) -> Host:
        """The directions that a linear eraser removes, of shape (rank, d)."""
        return self._matrix("loadings")

    def _matrix(self, name: str) -> Host:
        """One of a linear eraser's public matrices. For any other eraser it does not exist."""
        if not (arrays := self._linear_arrays()):
            raise AttributeError(
                f'{name} exists only with adversary="linear" and no noise, and before adapt. Use'
                " transform."
            )
        return arrays[name]

    def _linear_arrays(self) -> dict[str, Host]:
        """The arrays that `_project` takes. There are none unless the eraser is linear."""
        map = self._projection.map
        if not isinstance(map, Residual):
            return {}
        match map.scores.steps:
            case CentredColumns(shift), Affine(weights, offset):
                own = map.arrays()
                # As loadings @ weights is the identity, the offset is a move of the mean.
                mean = shift - offset @ own["loadings"]
                arrays = {"mean": mean, "weights": weights, "loadings": own["loadings"]}
                if not own["kept"].all():
                    arrays |= {"kept": own["kept"], "fill": own["fill"]}
                return arrays
        return {}

    def transform(self, X: Any) -> Any:
        """Remove S from rows. S itself is not needed.

        Parameters
        ----------
        X : shape (..., d)
            Rows with the columns of the fit, in any form that `fit` takes.

        Returns
        -------
        array of shape (..., d)
            With the columns `feature_names`. Types and devices are as in `Encoder.transform`.
        """
        return self._projection.transform(X)

    def adapt(self, X: Any, *, sample_weight: Any = None) -> "Eraser":
        """An eraser for one site that was not in the fit, from that site's unlabelled rows.

        This eraser must have been fitted with `given`. If Y is one attribute of classes, or
        clusters, the site's offset and its mix of classes are estimated together, so the mix may be
        unlike the fit's. The offset is subtracted only if that changes hardly any row's class, or
        if the classes among the rows bear it out. Otherwise, as when the site lacks some classes or
        they overlap, the directions that part the classes are left as the fit had them, and a
        warning says so.

        Rows are never moved along the effect of any other Y, or of six or more classes that lie in
        order as ages do: an older population cannot be told from an offset that looks like age.

        Parameters
        ----------
        X : shape (n, d) or (..., d)
            Rows of that site alone, with the columns of the fit. About 100 are enough for ten
            classes. A warning says if they are too few. Up to 20,000 are used, less any that hold
            a code such as -9999.
        sample_weight : shape (n,) or (...), optional
            As in `erase`.

        Returns
        -------
        Eraser
            A fixed map for that site's rows, whose outputs go with this eraser's for the sites of
            the fit. Adapting it again starts afresh, as adapting this one does.

        Examples
        --------
        >>> import numpy as np, spectral_arl as sa
        >>> rng = np.random.default_rng(0)
        >>> Y, S = rng.integers(2, size=(2, 400))
        >>> X = rng.normal(size=(400, 3)) + np.column_stack([8 * Y, 3 * S, 0 * S])
        >>> eraser, new = sa.erase(X, S, given=Y), X[:100] + [0, 0, 9]
        >>> [round(e.transform(new)[:, 2].mean()) for e in (eraser, eraser.adapt(new))]
        [9, 0]
        """
        if self._given is None:
            raise InvalidValueError(
                "Only an eraser that was fitted with " + GIVEN + " can be adapted, as it must tell"
                " a site's offset from its mix of cases. Fit again with the target as "
                + GIVEN
                + ", or with "
                + CLUSTERS
                + "."
            )
        tokens = Tokens.read(X, sample_weight, self._projection.layout)
        data = Dataset(tokens.rows, weights=relative_weights(tokens.weights, len(tokens.rows)))
        work = Workspace.on(self._projection.device_for(data.rows))
        with work.ops.job():
            last = _steps(self._projection)[-1]
            map = adapted_map(self._given, data, self.adversary == "nonlinear", last, work)
        if isinstance(noisy := self._projection.map, Noise):
            map = replace(noisy, clean=map)
        given = replace(self._given, adapted_rows=len(data.present()))
        return replace(self, _projection=replace(self._projection, map=map), _given=given)

    def _layer(self, library: str) -> Any:
        arrays = self._linear_arrays()
        lean = {"apply": _project, "arrays": arrays} if arrays else {}
        return layer(library, self._projection, "eraser", dtype=self._precision, **lean)

    def __repr__(self) -> str:
        settings = [f"columns={self._projection.width}", f"rank={self.rank}"]
        if self.adversary != "linear":
            settings.append("adversary='nonlinear'")
        if self.noise:
            settings.append(f"noise={self.noise:g}")
        settings += [f"ridge={self.ridge:.3g}", f"backend={self.backend!r}"]
        claims = self._site_claims(self._given) if self._given else self._claims()
        lines = [f"Eraser({', '.join(settings)})", *claims]
        return Message("\n  ").join(lines) + self._origin.footnotes(self._projection)

    def _site_claims(self, given: SiteModel) -> list[str]:
        """The lines of the repr that say what an eraser with `given` does, and does not do."""
        if given.clusters:
            what = f"within {given.clusters} clusters that it found"
            seen = "it evens out the sites within each cluster: check that known kinds stay apart."
        else:
            what = "once Y is held fixed"
            seen = "it has seen Y: run " + command("audit") + " on other rows."
        if self.adversary == "linear":
            what += f", along {self.rank:,} direction{'' if self.rank == 1 else 's'}"
        elif not given.clusters:
            what += ", and those that differ by class"
        share = f"{given.removed:.1%} of the variance of X"
        if self.noise:
            share += ", before the noise is added"
        use = "For a site that was not in the fit, use " + command("adapt", "adapt") + "."
        if given.adapted_rows:
            use = Message(
                f"It was adapted to one new site, on {given.adapted_rows:,} rows, and is for that"
                " site alone."
            )
        return [
            f"It removes the offsets that S adds {what}.",
            f"On {self._origin.where}, that is {share}.",
            "It does not hide S, and " + seen,
            use,
        ]

    def _claims(self) -> list[str]:
        """The lines of the repr that say what an eraser of all of S promises."""
        when = ", before the noise is added" if self.noise else ""
        kept = ", and has the covariance with Y that X had" if self._keeps_target else ""
        lines = [
            f"On {self._origin.where}, no linear adversary with a convex loss beats a constant"
            f"{when}:",
            f"the output is uncorrelated with S{kept}.",
        ]
        if self.held_out_auc is None:
            lines.append(
                "New rows keep a trace of S. A threshold on one column, or a nonlinear adversary,"
                " may recover much more: run " + command("audit") + "."
            )
        else:
            lines += [
                f"On {self._probed_rows:,} rows that a trial fit never saw, a nonlinear probe"
                f" finds S with AUC {self.held_out_auc:.2f}.",
                self._caveat,
                "That is measured, not proven. A probe with more rows finds more: run "
                + command("audit")
                + ".",
            ]
        return lines

    def _write(self) -> Tree:
        return {
            "projection": self._projection.write(),
            "sensitive": list(self._sensitive),
            "precision": self._precision,
            "keeps_target": self._keeps_target,
            "noise": self.noise,
            "held_out_auc": self.held_out_auc,
            "probed_rows": self._probed_rows,
            "caveat": self._caveat,
            "given": self._given and self._given.write(),
        }

    @classmethod
    def _read(cls, node: Node, origin: Origin, kernels: Sequence[Kernel | None]) -> Model:
        projection = Projection.read(node.node("projection"), None)
        if not isinstance(_steps(projection)[-1], Residual):
            raise InvalidValueError("the map is not an eraser's")
        return cls(
            noise=node.get("noise", float),
            held_out_auc=node.get("held_out_auc", float) if node.has("held_out_auc") else None,
            _projection=projection,
            _origin=origin,
            _sensitive=node.items("sensitive", str),
            _precision=checks.choice("precision", node.raw("precision"), ("float32", "float64")),
            _keeps_target=node.get("keeps_target", bool),
            _probed_rows=node.get("probed_rows", int),
            _caveat=node.get("caveat", str),
            _given=node.optional("given", partial(SiteModel.read, columns=projection.width)),
        )


def _steps(projection: Projection) -> tuple[Map, ...]:
    """An eraser's steps before any noise: any transport or offsets, and then the projection."""
    map = projection.map
    return (map.clean if isinstance(map, Noise) else map).steps


def _project(ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
    """Apply a linear eraser in the fewest operations, whose number sets a small batch's time."""
    rows = rows - (rows - arrays["mean"]) @ arrays["weights"] @ arrays["loadings"]
    return rows * arrays["kept"] + arrays["fill"] if "kept" in arrays else rows
