"""The fitted eraser."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spectral_arl_backends import Adapter, Array, Host

from .. import _checks
from .._advice import Message, command
from .._base.model import Model, ModelOfX, Origin
from .._data.dataset import Dataset
from .._data.weights import relative_weights
from .._files.archive import Node, Tree
from .._input.tokens import Tokens
from .._kernels import Kernel
from .._layers import layer
from .._maps import Affine, Arrays, CentredColumns, Chain, Map, Residual
from .._projection import Projection
from .._workspace import Workspace
from .adapt import SiteModel
from .effects import CLUSTERS, GIVEN
from .maps import Noise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Eraser(ModelOfX):
    """A map that removes S from X, and returns the same columns. Made by `erase` and `load`.

    Attributes
    ----------
    noise : float
        As it was given.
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
        """Either "linear" or "nonlinear"."""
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
        """Shape (d,): a linear eraser is x - (x - mean) weights loadings."""
        return self._matrix("mean")

    @property
    def weights(self) -> Host:
        """Shape (d, rank): they give a row's scores for S. For a linear eraser only."""
        return self._matrix("weights")

    @property
    def loadings(self) -> Host:
        """Shape (rank, d): the directions that are removed. For a linear eraser only."""
        return self._matrix("loadings")

    def _matrix(self, name: str) -> Host:
        if not (arrays := self._linear_arrays()):
            raise AttributeError(
                f'{name} exists only with adversary="linear" and no noise, and before adapt. Use'
                " transform."
            )
        return arrays[name]

    def _linear_arrays(self) -> dict[str, Host]:
        """Those of `_project`. There are none unless the eraser is linear."""
        map = self._projection.map
        match map.scores.steps if isinstance(map, Residual) else None:
            case CentredColumns(shift), Affine(weights, offset):
                own = map.arrays()
                # As loadings @ weights is the identity, the offset is a move of the mean.
                mean = shift - offset @ own["loadings"]
                whole = {} if own["kept"].all() else {k: own[k] for k in ("kept", "fill")}
                return {"mean": mean, "weights": weights, "loadings": own["loadings"]} | whole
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
        unlike the fit's. Where the rows cannot tell the two apart, as when they are all of one
        class that overlaps another, the directions that part the classes are left as the fit had
        them. So are the effects of any other Y, and of six or more classes that lie in order as
        ages do: an older population cannot be told from an offset that looks like age.

        Parameters
        ----------
        X : shape (n, d) or (..., d)
            Rows of that site alone, with the columns of the fit. About 100 are enough for ten
            classes. A warning says if they are too few.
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
            raise ValueError(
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
            map = self._given.adapted(data, self.adversary == "nonlinear", last, work)
        noisy = self._projection.map
        map = replace(noisy, clean=map) if isinstance(noisy, Noise) else map
        given = replace(self._given, adapted_rows=len(data.present()))
        return replace(self, _projection=replace(self._projection, map=map), _given=given)

    def _layer(self, library: str) -> Any:
        arrays = self._linear_arrays()
        lean = {"apply": _project, "arrays": arrays} if arrays else {}
        return layer(library, self._projection, "eraser", dtype=self._precision, **lean)

    def __repr__(self) -> str:
        settings = ", adversary='nonlinear'" * (self.adversary != "linear")
        settings += f", noise={self.noise:g}" * bool(self.noise)
        lines = [
            f"Eraser(columns={self._projection.width}, rank={self.rank}{settings},"
            f" ridge={self.ridge:.3g}, backend={self.backend!r})",
            *(self._site_claims(self._given) if self._given else self._claims()),
        ]
        return Message("\n  ").join(lines) + self._origin.footnotes(self._projection)

    def _site_claims(self, given: SiteModel) -> list[str]:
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
        kept = ", and has the covariance with Y that X had" * self._keeps_target
        lines = [
            f"On {self._origin.where}, no linear adversary with a convex loss beats a constant"
            + ", before the noise is added" * bool(self.noise)
            + ":",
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
            raise ValueError("the map is not an eraser's")
        return cls(
            noise=node.get("noise", float),
            held_out_auc=node.get("held_out_auc", float) if node.has("held_out_auc") else None,
            _projection=projection,
            _origin=origin,
            _sensitive=node.items("sensitive", str),
            _precision=_checks.choice("precision", node.raw("precision"), ("float32", "float64")),
            _keeps_target=node.get("keeps_target", bool),
            _probed_rows=node.get("probed_rows", int),
            _caveat=node.get("caveat", str),
            _given=node.optional("given", partial(SiteModel.read, columns=projection.width)),
        )


def _steps(projection: Projection) -> tuple[Map, ...]:
    """Any transport or subtraction of offsets, and the linear step."""
    map = projection.map
    return (map.clean if isinstance(map, Noise) else map).steps


def _project(ops: Adapter, arrays: Arrays, rows: Array, dtype: str) -> Array:
    """A linear `Residual` in the fewest operations, whose number sets the time of a small batch."""
    rows = rows - (rows - arrays["mean"]) @ arrays["weights"] @ arrays["loadings"]
    return rows * arrays["kept"] + arrays["fill"] if "kept" in arrays else rows
