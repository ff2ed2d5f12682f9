"""Estimate the offset of a site that was not in the fit, from that site's unlabelled rows.

Their mean is the site's offset plus the effect of its own mix of cases, which must stay. For
classes, the likeliest mix is sought in the few scores that tell them apart. Of the corrections that
follow from it, the fullest is made that `guard.py` finds safe.
"""

from dataclasses import dataclass

import numpy as np

from spectral_arl_backends import Host

from .._core.errors import warn
from .._core.workspace import Workspace
from .._data.dataset import Dataset
from .._mapping.maps import CentredColumns, Map, softmax
from .._mapping.projection import host_outputs
from .._moments.covariances import too_large
from .far_rows import find_far_rows_of_site
from .guard import Guard, kinds_of
from .maps import LessOffsets
from .mixes import Mix, MixSearch, class_logits
from .site_model import PRIOR_ROWS, SiteModel

_FEWEST_ROWS = 30
_FEWEST_PER_CLASS = 5
_SEARCHED_ROWS = 2000  # on which EM runs
_MOST_ROWS = 20_000  # whose mean is within 1% of a standard deviation of that of any more
_COPIES = 12  # of the rows, at the peak


def adapted_map(
    model: SiteModel, data: Dataset, by_class: bool, projection: Map, work: Workspace
) -> Map:
    """The map that subtracts the offset of the site of `data`, and then applies `projection`.

    With `by_class`, each class may have an offset of its own.
    """
    site = _NewSite.read(model, data, work)
    fewest = max(_FEWEST_ROWS, _FEWEST_PER_CLASS * len(model.effects))
    if (rows := site.counts.sum()) < fewest:
        warn(
            f"{rows:.3g} rows are too few to adapt to a site: its offset would be confused with"
            f" their own noise and mix of cases. Give at least {fewest}, and more if you can."
        )
    if model.shares is None:
        return _chained(model.first, site.unexplained_shift(), projection)
    guard = Guard(model, model.shares, kinds_of(model), projection, site.fitted, site.counts)
    if correction := _safe_correction(site, guard, by_class):
        return correction.then(projection)
    shift = site.unexplained_shift()
    if not model.clusters and guard.changes_little(_applied(shift, site.fitted)):
        _warn_of_doubt(model, "the directions that part the classes are left as the fit had them")
        return _chained(model.first, shift, projection)
    _warn_of_doubt(model, "the eraser is left as it was fitted")
    return _chained(model.first, projection)


@dataclass(frozen=True)
class _NewSite:
    """Some rows `X` of a new site, and those rows as the eraser's first step leaves them, `fitted`.

    Each row is worth its entry of `counts`, which add up to Kish's sample size.
    """

    model: SiteModel
    X: Host
    fitted: Host
    counts: Host

    @classmethod
    def read(cls, model: SiteModel, data: Dataset, work: Workspace) -> "_NewSite":
        """Draw as many rows of `data` as are useful, and leave out any that hold a code."""
        affordable = work.memory // (8 * _COPIES * (data.rows.width + len(model.effects)))
        drawn = data.select(np.sort(data.draw(min(_MOST_ROWS, affordable), 0)))
        X = drawn.rows.host(slice(None)).astype("float64")
        if not np.isfinite(np.sum(X**2)):
            data.rows.check_finite()
            raise too_large(data.rows.name)
        known = model.mean[None] if model.shares is None else model.mean + model.effects
        if far := find_far_rows_of_site(drawn, X, known):
            drawn, X = far.left_out_of(drawn), X[~far.is_far]
        fitted = X
        if model.first:
            fitted = host_outputs(model.first, drawn.rows, np.arange(len(X)), work)
        weights = np.ones(len(X)) if drawn.weights is None else drawn.weights
        return cls(model, X, fitted, weights * weights.sum() / (weights @ weights))

    def unexplained_shift(self) -> Map:
        """The shift of the `fitted` rows by whatever of their mean no mix of cases explains."""
        model = self.model
        mean = np.average(self.fitted, axis=0, weights=self.counts) - model.mean
        cases = np.linalg.lstsq(model.centres.T, mean @ model.weights)[0]
        return CentredColumns(mean - cases @ model.effects)

    def likeliest_mix(self, fit_shares: Host) -> Mix:
        """The mix of classes that best explains the rows."""
        model = self.model
        at = np.random.default_rng(0).permutation(len(self.X))[:_SEARCHED_ROWS]
        scores, counts = model.scores(self.X[at]), self.counts[at]
        search = MixSearch(scores, counts, model.centres, fit_shares, model.offset_variance)
        return search.likeliest()

    def offsets(self, mix: Mix, groups: Host) -> tuple[Host, Host]:
        """The site's offset if `mix` is right, and each class's own offset beyond that.

        Classes with the same number in `groups` share their own offset.
        """
        model = self.model
        logits = class_logits(model.scores(self.X), mix.centres, mix.shares)
        members = softmax(np, logits) * self.counts[:, None]
        sizes = members.sum(axis=0)
        excess = members.T @ (self.X - model.mean) - sizes[:, None] * model.effects
        offset = excess.sum(axis=0) / sizes.sum()
        together = 1.0 * (groups[:, None] == groups)
        own = together @ (excess - np.outer(sizes, offset))
        return offset, own / (together @ sizes + PRIOR_ROWS)[:, None]


def _safe_correction(site: _NewSite, guard: Guard, by_class: bool) -> Map | None:
    """The subtraction of each class's offset if that is safe, or else of the site's, or None."""
    model, mix = site.model, site.likeliest_mix(guard.shares)
    # An offset for each cluster of one kind would force the rows into the fit's mix of clusters.
    groups = guard.kinds if model.clusters else np.arange(len(model.effects))
    offset, own = site.offsets(mix, groups)
    shifted = site.X - offset
    if model.is_guarded and not guard.confirms(shifted):
        is_harmless = not model.clusters and guard.changes_little(shifted)
        return CentredColumns(offset) if is_harmless else None
    if not by_class:
        return CentredColumns(offset)
    each = LessOffsets.gaussian(model.mean, model.weights, mix.centres, mix.shares, offset + own)
    if model.clusters and not guard.changes_little(_applied(each, site.X)):
        return CentredColumns(offset)
    return each


def _applied(map: Map, X: Host) -> Host:
    """The outputs of `map` for rows that are on the host."""
    return np.asarray(map.place_on_host()(X))


def _chained(first: Map | None, *others: Map) -> Map:
    """The maps one after another. There may be no `first`."""
    chain, *rest = others if first is None else (first, *others)
    for map in rest:
        chain = chain.then(map)
    return chain


def _warn_of_doubt(model: SiteModel, outcome: str) -> None:
    """Say that the rows leave their offset open, and what the `outcome` of that is."""
    cases = "clusters" if model.clusters else "classes"
    warn(
        f"These rows cannot tell the site's offset from its mix of {cases}, as when it lacks some"
        f" of them, or they overlap. So {outcome}. To correct this site fully, fit again with it"
        " among the others."
    )
