"""Remove S from X, and keep everything else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host

from .._base.adversaries import ANY, LINEAR_ADVERSARY, NONLINEAR, Certified, Nonlinear
from .._core import checks
from .._core.advice import Message, setting
from .._core.errors import InvalidValueError, held_warnings, warn
from .._core.precision import is_constant
from .._core.workspace import Backend, Workspace, open_workspace, releases_device, row_blocks
from .._data.dataset import Dataset
from .._data.labels import Labels
from .._data.layout import Layout
from .._data.rows import Rows
from .._data.split import FOLDS, GROUPS, MIN_ROWS_TO_HOLD_OUT, MIN_UNITS, hold_out
from .._input.datasets import read_sensitive_set
from .._mapping.maps import CentredColumns, Map
from .._mapping.projection import host_outputs
from .._moments.blocks import Features
from .._moments.covariances import covariances, too_large
from .._solvers.settings import as_ridge
from .clusters import erase_by_cluster
from .effects import CLUSTERS, GIVEN
from .eraser import Eraser
from .far_rows import find_far_rows
from .linear import FIT, KEEP, erase_linearly, warn_of_limits
from .maps import Noise
from .merged import warn_of_merged_clusters
from .pairs import erase_by_class
from .sites import as_rank, erase_sites
from .transport import check_size, fit_transport, groups_of
from .trial import best_auc, luckiest_auc, probe_rows

_TRIAL_SHARE = 0.4  # of the rows, which a trial fit leaves to the probes
_MIN_SEQUENCES = 40  # below which a trial cannot keep each sequence on one side
_ENOUGH_GROUPS = 600  # summed over the trials
_MOST_TRIALS = 4
_ALARMING_AUC = 0.85
NOT_BOTH = (
    "Pass " + KEEP + " or " + GIVEN + ", not both. The first removes all that goes with S, and the"
    " second only what S adds to Y, which is the one to use for sites."
)
_Fit = Callable[[Dataset, float | None, Workspace, str | None], Eraser]  # ridge second, dtype last


@releases_device
def erase(
    X: Any,
    S: Any,
    *,
    ridge: float | str = "auto",
    keep: Any = None,
    given: Any = None,
    rank: int | None = None,
    adversary: str | Nonlinear = "linear",
    noise: float = 0.0,
    backend: Backend | str | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Eraser:
    """The map x - C_xs (C_sx C^+ C_xs)^+ C_sx C^+ (x - mean), which removes S and keeps the rest.

    On the training rows, its output has no covariance with S, but for any noise. With
    ``ridge=0``, C is the covariance of X, and no affine map does that with less change to those
    rows: it is LEACE (Belrose et al., 2023). It costs n d min(n, d) operations. For batches, see
    `Moments.eraser`.

    That also removes whatever goes with S. If S is a site, and sites see different cases, pass
    `given`. A warning says when the eraser has merged clusters of X that were well apart.

    Rows that hold a code such as -9999 would decide the map. They are left out of the fit, with a
    warning, and what is promised then holds for the other rows.

    Parameters
    ----------
    X : array of shape (n, d) or (..., d)
        In any form that `fit` takes.
    S : shape (n,) or (n, attributes), or a dict of columns
        What to remove, as in `fit`.
    ridge : "auto" or float
        The diagonal of C is raised by this share of the variance that S leaves unexplained in each
        column, so it has no units. Without it, a fit on about as many rows as columns ruins new
        rows. "auto" is 0 above 20 rows for each column, and grows as the rows get fewer. With
        `given`, it shrinks only the covariance by which a row's class and site are guessed, and
        "auto" is never 0.
    keep : labels, optional
        A target Y, as in `fit`, whose covariance with X stays as it is (SPLINCE, Holstege et al.,
        2025). For the linear adversary only.
    given : labels or "clusters", optional
        A target Y, as in `fit`: classes, numbers or both. Remove only what S adds once Y is held
        fixed. X is regressed on S beside Y, and the directions of the sites' offsets are projected
        out. New rows need neither S nor Y. For a site that is not in the fit, see `Eraser.adapt`.
        The output is for predicting Y: in a single column, the effect of Y may shrink, most of all
        if Y is classes. Pass whole years of age as ``Numeric(age)``.

        "clusters" needs no Y. It finds clusters that hold the sites in about their usual mix, 20
        for a few thousand rows and up to 40 for more. It takes those as the classes of the
        nonlinear eraser, whichever the `adversary`. Most columns must be on one scale, as principal
        components and embeddings are. Beyond 40,000 rows, it fits on a sample of each site.
    rank : int, optional
        With `given`, the most directions to project out, the largest offsets first. By default
        those go in which the sites differ beyond chance, which are at most one for each site but
        one, and "nonlinear" stops before classes get confused.
    adversary : {"linear", "nonlinear"} or Nonlinear()
        "nonlinear" first moves each group of S to the same mean and covariance, and measures what
        probes still find. Numbers in S are cut into bins for that, and attributes are crossed. It
        costs (n + 50 d) d^2 operations for each group. With `given`, which must then be classes,
        it instead subtracts the offset of each pair of a class and a site, times the probability
        that the row is of that pair. That costs n d operations for each pair, and runs no probes.
    noise : float
        Add noise of this many standard deviations to each column. It is a function of the row and
        of `seed`, so that seeing a row twice does not average it away.
    groups : shape (n,), optional
        Which person, or other unit, each row is from. A unit's rows stay together in the trial
        that gives `held_out_auc`. For other erasers they change only the warning of few rows.
    backend, sample_weight, progress
        As in `fit`.
    seed : int
        For the noise, the probes and the clusters. Choose a secret one if the noise must not be
        known.

    Returns
    -------
    Eraser
        Its `transform` maps rows of shape (..., d) to rows of the same shape.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.array([[0.0, 1.0], [2.0, 3.0], [4.0, 1.0], [6.0, 3.0], [1.0, 5.0], [5.0, 5.0]])
    >>> group = np.array([0, 0, 1, 1, 0, 1])
    >>> clean = erase(X, group).transform(X)
    >>> np.allclose(clean[group == 0].mean(axis=0), clean[group == 1].mean(axis=0))
    True
    """
    settings = _Settings(
        as_ridge(ridge), checks.number("noise", noise), checks.integer("seed", seed, 0)
    )
    if given is not None and keep is not None:
        raise InvalidValueError(NOT_BOTH)
    if (is_nonlinear := _is_nonlinear(adversary)) and keep is not None:
        raise InvalidValueError(
            KEEP
            + " works with "
            + LINEAR_ADVERSARY
            + " only, as the nonlinear step changes every covariance. Leave one out, or use "
            + FIT
            + ", which has a target."
        )
    by_cluster = _asks_for_clusters(given)
    rank = as_rank(rank, given is not None, is_nonlinear or by_cluster)
    target = None if by_cluster else given
    data = read_sensitive_set(X, S, sample_weight, groups, keep=keep, given=target)
    work = open_workspace(backend, data.rows.ops, progress)
    independent = data.independent_rows(work)
    if groups is None and data.unit_count < _MIN_SEQUENCES:
        data = replace(data, groups=None)
    fit: Callable[[Dataset], Eraser]
    if given is None and is_nonlinear:
        fit = partial(_erase_nonlinearly, settings=settings, work=work)
    else:
        without_noise: _Fit = erase_linearly
        if by_cluster:
            without_noise = partial(erase_by_cluster, rank=rank, seed=settings.seed)
        elif given is not None:
            without_noise = partial(erase_by_class if is_nonlinear else erase_sites, rank=rank)
        fit = partial(_fit_with_any_noise, without_noise, settings=settings, work=work)
    eraser, kept = _without_far_rows(fit, data, work)
    if given is None:
        warn_of_merged_clusters(kept, eraser, work)
    rows = len(kept.present())
    warn_of_limits(eraser, rows, independent * (rows / len(data.present())))
    return eraser


def _asks_for_clusters(given: Any) -> bool:
    """Whether `given` is "clusters". Any other text is refused."""
    if isinstance(given, str) and given != "clusters":
        raise InvalidValueError(
            GIVEN + f" must hold a label for each row; got the text {given!r}. Pass the column"
            " itself or, if there are no labels, " + CLUSTERS + "."
        )
    return isinstance(given, str)


def _is_nonlinear(adversary: Any) -> bool:
    """Whether the checked `adversary` is the nonlinear one."""
    if not isinstance(adversary, Nonlinear | Certified):
        name = checks.choice("adversary", adversary, ("linear", "nonlinear"), "sa.Nonlinear()")
        return name == "nonlinear"
    if adversary != Nonlinear():
        raise InvalidValueError(
            f"adversary={adversary!r} is for sa.fit, which has a target to trade against S. For"
            " sa.erase pass sa.Nonlinear(), and raise noise to hide more."
        )
    return True


@dataclass(frozen=True)
class _Settings:
    """The checked settings that every kind of eraser takes. A `ridge` of None is chosen."""

    ridge: float | None
    noise: float
    seed: int

    def with_noise(self, eraser: Eraser, mean: Host, variance: Host) -> Eraser:
        """The `eraser`, followed by any noise, for columns with this `mean` and `variance`.

        Noise comes last: fitted to noisy rows, the linear step would miss what is left of S.
        """
        if not self.noise:
            return eraser
        clean = eraser._projection
        noisy = Noise.draw(clean.map, mean, variance, eraser._precision, self.noise, self.seed)
        return replace(eraser, noise=self.noise, _projection=replace(clean, map=noisy))


def _without_far_rows(
    fit: Callable[[Dataset], Eraser], data: Dataset, work: Workspace
) -> tuple[Eraser, Dataset]:
    """The `fit` of `data` less any rows that would swamp the others, and the rows that it had.

    Only a first fit gives the columns' variances, which show such rows at no further cost. If there
    are some, that fit is discarded, along with its warnings or its refusal.
    """
    try:
        with held_warnings() as held:
            eraser = fit(data)
    except ValueError:
        far = find_far_rows(data, None, work)
        if far is None:
            _repeat(held)
            raise
    else:
        far = find_far_rows(data, eraser._variance, work)
        if far is None:
            _repeat(held)
            return eraser, data
    kept = far.left_out_of(data)
    return fit(kept), kept


def _repeat(held: list[tuple[str, type[Warning]]]) -> None:
    """Give the warnings that were held back."""
    for message, category in held:
        warn(message, category)


def _fit_with_any_noise(fit: _Fit, data: Dataset, settings: _Settings, work: Workspace) -> Eraser:
    """The `fit` of `data`, followed by any noise, whose scale takes a pass of its own."""
    if not settings.noise:
        return fit(data, settings.ridge, work, work.backend.dtype)
    columns = data.rows.width
    fix = "Use fewer columns, or allow more memory."
    work.check_memory(Noise.memory_needed(columns), f"Noise for {columns:,} columns", fix)
    with work.ops.job():
        X = covariances(data, work, Features(CentredColumns(np.zeros(columns)))).total()
        variance = X.variance * ~is_constant(X.variance, X.x_mean, data.rows.precision)
    mean = X.x_mean
    del X
    return settings.with_noise(fit(data, settings.ridge, work, "float64"), mean, variance)


def _erase_nonlinearly(data: Dataset, settings: _Settings, work: Workspace) -> Eraser:
    """The nonlinear eraser of all of S, with what probes still find in its output.

    A trial fit without 40% of the rows is probed on those. The last fit has all the rows.
    """
    present, units = data.present(), data.unit_count
    if len(present) < MIN_ROWS_TO_HOLD_OUT or _TRIAL_SHARE * units < MIN_UNITS:
        raise InvalidValueError(
            NONLINEAR + f" needs at least {MIN_ROWS_TO_HOLD_OUT} rows, in at least"
            f" {math.ceil(MIN_UNITS / _TRIAL_SHARE)} groups, as it holds some"
            f" out; got {len(present)}, in {units}. Give more, or use " + LINEAR_ADVERSARY + "."
        )
    binned = data.sensitive.binned(present)
    rng = np.random.default_rng([settings.seed, 2])
    groups = groups_of(binned, present)
    check_size(len(present), data.rows.width, groups.widths[0], work)
    # One trial on a few dozen people is mostly luck, so several are averaged.
    count = 1 if data.groups is None else min(_MOST_TRIALS, math.ceil(_ENOUGH_GROUPS / units))
    trials = [_trial(data, binned, groups, rng, settings, work) for _ in range(count)]
    auc, luck, probed = np.mean(trials, axis=0).tolist()
    if auc > max(_ALARMING_AUC, luck):
        apart = Message()
        if data.groups is None:
            apart = " If several rows are one person's, pass " + GROUPS + "."
        warn(
            f"A nonlinear probe still finds S with AUC {auc:.2f} on held-out rows, where chance is"
            " 0.5. Raise "
            + setting("noise")
            + f" (it is {settings.noise:g}) or, if there is a target to keep, use "
            + FIT
            + " with "
            + ANY
            + "."
            + apart
        )
    eraser = _transport_and_erase(data, groups, settings, work)
    caveat = f"Chance gives 0.5, and by luck up to {luck:.2f}."
    return replace(eraser, held_out_auc=auc, _caveat=caveat, _probed_rows=round(probed))


def _trial(
    data: Dataset,
    binned: Labels,
    groups: Labels,
    rng: np.random.Generator,
    settings: _Settings,
    work: Workspace,
) -> tuple[float, float, int]:
    """Fit without some rows, and probe the outputs for those.

    Returns the best probe's AUC, the most that luck would give, and the number of rows probed.
    """
    present = data.present()
    is_held = hold_out(data.units[present], _TRIAL_SHARE, rng, [groups.columns[0][present]])
    held, rest = present[is_held], present[~is_held]
    if not (groups.varies(held) and groups.varies(rest)):
        raise InvalidValueError(
            NONLINEAR + " holds rows out, but nearly all rows are of one class of S. Give more rows"
            " of the others, or use " + LINEAR_ADVERSARY + "."
        )
    probed = probe_rows(len(held), data.rows.width, groups.widths[0], work)
    trial = _transport_and_erase(data.select(rest), groups.subset(rest), settings, work)
    held = np.sort(rng.permutation(held)[:probed])
    with work.ops.job():
        Z = host_outputs(trial._projection.map, data.rows, held, work)
    del trial
    if not np.isfinite(Z).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
    folds = data.select(held).fold_numbers(FOLDS)
    columns = binned.subset(held).columns
    auc = best_auc(Z, columns, folds, data.rows.precision, settings.seed)
    return auc, luckiest_auc(columns, data.units[held]), len(held)


def _transport_and_erase(
    data: Dataset, groups: Labels, settings: _Settings, work: Workspace
) -> Eraser:
    """The map that moves the `groups` onto each other, erases linearly, and adds any noise."""
    with work.ops.job():
        transport, variance = fit_transport(data, groups, work)
    eraser = replace(_erase_after(transport, data, settings.ridge, work), _variance=variance)
    return settings.with_noise(eraser, transport.shift, variance)


def _erase_after(first: Map, data: Dataset, ridge: float | None, work: Workspace) -> Eraser:
    """The map `first`, followed by the linear eraser of its outputs."""
    X, placed = data.rows, first.place(work.ops)
    at_once = work.block_rows(first.footprint)
    outputs = _MappedRows(
        X.name, Layout(X.width), work.ops, "float64", source=X, function=placed, at_once=at_once
    )
    last = erase_linearly(replace(data, rows=outputs), ridge, work)
    projection = replace(last._projection, map=first.then(last._projection.map), layout=X.layout)
    return replace(last, _projection=projection, _precision=X.precision)


@dataclass(frozen=True, kw_only=True)
class _MappedRows(Rows):
    """The outputs of `function` on the rows of `source`, of which it may take `at_once` so many."""

    source: Rows
    function: Any
    at_once: int

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: slice | Host) -> Array:
        source, function, at_once = self.source, self.function, self.at_once
        with self.ops.context():
            block = source.block(rows, self.ops, "float64")
            if (count := block.shape[0]) <= at_once:
                return function(block)
            parts = (function(self.ops.take_rows(block, at)) for at in row_blocks(count, at_once))
            return self.ops.stack_rows(parts, (count, self.width), "float64")
