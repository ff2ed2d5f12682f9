"""The offset of a site that was not in the fit, from that site's unlabelled rows.

Their mean is the site's offset plus the effect of its own mix of cases, which must stay. For
classes, the likeliest mix is sought in the few scores that tell them apart. It is used only if
no other credible mix would make that a loss.
"""

from dataclasses import dataclass, replace

import numpy as np

from spectral_arl_backends import Host, adapter_named

from .._checks import Immutable
from .._data.dataset import Dataset
from .._errors import warn
from .._files.archive import Node, Tree
from .._maps import Affine, CentredColumns, Map, read_map
from .._moments.covariances import too_large
from .._precision import inverse_spread
from .._projection import host_outputs
from .._workspace import Workspace, row_blocks
from .maps import LessOffsets
from .mixes import Mix, MixSearch, class_logits

PRIOR_ROWS = 3.0
"""The offset of one class at one site is shrunk toward the site's, as if by this many more rows."""

_FEWEST_ROWS, _FEWEST_PER_CLASS = 30, 5
_SEARCHED_ROWS = 2000
_MOST_CHANGED = 0.05  # of the decisions of a rule that ignores the correlations between columns


@dataclass(frozen=True, eq=False)
class SiteModel(Immutable):
    """What an eraser that was fitted with `given` knows of Y and of sites.

    The scores (x - `mean`) `weights` have all that its outputs say of Y, and unit covariance for a
    fixed Y and site. Between sites, each score's mean has the variance `offset_variance`. With the
    `shares` of classes, `effects` has each one's mean less `mean`. Without, it has the slope of X
    on each whitened column of Y. `removed` is the eraser's share of the variance of X.

    `first` is the step that a nonlinear eraser takes before its projection, as it was fitted.
    `clusters` counts the classes if they were found, and is 0 if they were given. `adapt` accepts
    no change that loses more accuracy than `tolerated_loss` under any credible mix.
    """

    mean: Host
    weights: Host
    effects: Host
    shares: Host | None
    offset_variance: float
    removed: float = 0.0
    adapted_rows: int = 0
    first: Map | None = None
    clusters: int = 0
    tolerated_loss: float = 0.01

    @classmethod
    def read(cls, node: Node, columns: int) -> "SiteModel":
        effects, variance = node.array("effects", None, columns), node.get("offset_variance", float)
        shares = node.array("shares", len(effects)) if node.has("shares") else None
        if variance <= 0 or not len(effects) or (shares is not None and shares.min() <= 0):
            raise ValueError("the sites' variance and the classes' shares must be positive")
        first = node.optional("first", lambda own: read_map(own, columns, None))
        if first and first.width != columns:
            raise ValueError("the first step does not match the columns")
        return cls(
            node.array("mean", columns),
            node.array("weights", columns, None),
            effects,
            shares,
            variance,
            node.get("removed", float),
            node.get("adapted_rows", int),
            first,
            node.get("clusters", int),
            node.get("tolerated_loss", float),
        )

    def write(self) -> Tree:
        return vars(self) | {"first": self.first and self.first.write()}

    def adapted(self, data: Dataset, by_class: bool, last: Map, work: Workspace) -> Map:
        """The map that subtracts the offset of the site of `data`, and then projects by `last`.

        With `by_class`, each class has an offset of its own.
        """
        fewest = max(_FEWEST_ROWS, _FEWEST_PER_CLASS * len(self.effects))
        if (rows := data.effective_rows) < fewest:
            warn(
                f"{rows:.3g} rows are too few to adapt to a site: its offset would be confused with"
                f" their own noise and mix of cases. Give at least {fewest}, and more if you can."
            )
        if self.shares is None:
            return self._leaving_scores(data, work).then(last)
        at = np.sort(data.draw(_SEARCHED_ROWS, 0))

        def scores(first: Map | None) -> Host:
            map = CentredColumns(self.mean).then(Affine.linear(self.weights))
            found = host_outputs(first.then(map) if first else map, data.rows, at, work)
            _check_finite(found**2, data)
            return found

        counts = np.ones(len(at)) if data.weights is None else data.weights[at]
        counts = counts * counts.sum() / (counts @ counts)  # which add up to Kish's sample size
        centres, before = self.effects @ self.weights, scores(self.first)
        search = MixSearch(scores(None), counts, centres, self.shares, self.offset_variance)
        best, *rivals = search.credible_mixes(before)
        adapted = self._less_offsets(best, data, by_class, work)
        after = scores(adapted)
        threats = [mix for mix in rivals if search.loss(mix, before, after) > self.tolerated_loss]
        if not threats:
            return adapted.then(last)
        fitted = self.first.then(last) if self.first else last
        shifted = self._leaving_scores(data, work).then(last)
        if self._changes_decisions(data.rows.host(data.sample(work)), fitted, shifted):
            warn(_doubt("the eraser is left as it was fitted"))
            return fitted
        if any(np.abs(mix.shares - best.shares).sum() > 1 for mix in threats):
            warn(_doubt("the directions that part the classes are left as the fit had them"))
        return shifted

    def _changes_decisions(self, X: Host, fitted: Map, shifted: Map) -> bool:
        """Whether the two maps give many rows of X another nearest class, on standardised columns.

        A shift that the scores ignore still matters to a classifier that is more regularised.
        """
        assert self.shares is not None
        host, scale = adapter_named("numpy"), inverse_spread(X.var(axis=0, dtype="float64"))
        centres = fitted.steps[-1].place(host)(self.mean + self.effects) * scale
        old, new = (
            class_logits(map.place(host)(X) * scale, centres, self.shares).argmax(axis=1)
            for map in (fitted, shifted)
        )
        return bool(np.mean(old != new) > _MOST_CHANGED)

    def _leaving_scores(self, data: Dataset, work: Workspace) -> Map:
        """The fit's own map, and then a shift by whatever of the mean no mix of cases explains."""
        mean = _sums(data, self.first, self.mean, None, work)[1][0] / len(data)
        cases = np.linalg.lstsq((self.effects @ self.weights).T, mean @ self.weights)[0]
        shift = CentredColumns(mean - cases @ self.effects)
        return self.first.then(shift) if self.first else shift

    def _less_offsets(self, mix: Mix, data: Dataset, by_class: bool, work: Workspace) -> Map:
        """The map that subtracts the offsets which the rows have if `mix` is right."""
        guess = LessOffsets.gaussian(self.mean, self.weights, mix.centres, mix.shares, self.effects)
        found, rows = _sums(data, None, self.mean, guess.probabilities, work), data.effective_rows
        counts, sums = (total * rows / len(data) for total in found)
        excess = sums - counts[:, None] * self.effects
        offset = excess.sum(axis=0) / rows
        if not by_class:
            return CentredColumns(offset)
        own = (excess - np.outer(counts, offset)) / (counts + PRIOR_ROWS)[:, None]
        return replace(guess, offsets=offset + own)


def _doubt(outcome: str) -> str:
    """The warning that the rows leave their mix of classes open, with the `outcome` of that."""
    return (
        "These rows fit two quite different mixes of classes about equally well, as when a site has"
        f" only one class. Its offset then cannot be told from its mix, so {outcome}. Give rows of"
        " several classes, or label some and fit again with this site among the others."
    )


def _sums(
    data: Dataset, first: Map | None, mean: Host, members: Map | None, work: Workspace
) -> tuple[Host, Host]:
    """Each group's weight, and its sum of `first`(x) - `mean`. `members` gives a row's shares."""
    ops, rows = work.ops, data.rows
    members = members or Affine(np.zeros((rows.width, 1)), np.ones(1))
    centred = first.then(CentredColumns(mean)) if first else CentredColumns(mean)
    shares_of, values_of, counts, sums = members.place(ops), centred.place(ops), 0.0, 0.0
    for span in row_blocks(len(rows), work.block_rows(max(centred.footprint, members.footprint))):
        p = shares_of(block := rows.block(span, ops, "float64"))
        p = p if data.weights is None else p * ops.from_host(data.weights[span, None])
        counts, sums = counts + ops.xp.sum(p, axis=0), sums + ops.matmul(p.T, values_of(block))
    _check_finite(found := ops.to_host(sums), data)
    return ops.to_host(counts), found


def _check_finite(values: Host, data: Dataset) -> None:
    if not np.isfinite(values).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
