"""Remove S from X, and keep everything else."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spectral_arl_backends import Array, Host

from .. import _checks
from .._errors import warn
from .._input.dataset import Dataset, read_sensitive_set
from .._input.labels import Labels
from .._input.layout import Layout
from .._input.rows import Rows
from .._maps import CentredColumns, Map
from .._moments.blocks import Features
from .._moments.covariances import covariances, too_large
from .._precision import is_constant
from .._projection import host_outputs
from .._solvers.settings import as_ridge
from .._workspace import Backend, Workspace, open_workspace, row_blocks
from .certified.certificate import with_numbers_binned
from .erasure.eraser import Eraser
from .erasure.linear import erase_linearly
from .erasure.maps import Noise
from .erasure.probe import probe_auc, probe_rows
from .erasure.transport import check_size, fit_transport, groups_of

_FEWEST_ROWS = 100  # for a nonlinear eraser
_FEWEST_SEQUENCES = 40  # below which folds cannot be made of whole ones
_MUCH = 0.85  # a probe's AUC


def erase(
    X: Any,
    S: Any,
    *,
    ridge: float | str = "auto",
    keep: Any = None,
    adversary: str = "linear",
    noise: float = 0.0,
    backend: Backend | str | None = None,
    sample_weight: Any = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Eraser:
    """The map x - C_xs (C_sx C^+ C_xs)^+ C_sx C^+ (x - mean), which removes S and keeps the rest.

    On the training rows, its output has no covariance with S, but for any noise. With
    ``ridge=0``, C is the covariance of X, and no affine map does that with less change to those
    rows: it is LEACE (Belrose et al., 2023). It costs n d min(n, d) operations. For batches, see
    `Moments.eraser`.

    Parameters
    ----------
    X : array of shape (n, d) or (..., d)
        In any form that `fit` takes.
    S : shape (n,) or (n, attributes), or a dict of columns
        What to remove, as in `fit`.
    ridge : "auto" or float
        The diagonal of C is raised by this share of the variance that S leaves unexplained in each
        column, so it has no units. Without it, a fit on about as many rows as columns ruins new
        rows. "auto" is 0 above 20 rows for each column, and grows as the rows get fewer.
    keep : labels, optional
        A target Y, as in `fit`, whose covariance with X stays as it is (SPLINCE, Holstege et al.,
        2025). For the linear adversary only.
    adversary : {"linear", "nonlinear"}
        "nonlinear" first moves each group of S to the same mean and covariance, and measures what
        probes still find. Numbers in S are cut into bins for that, and attributes are crossed. It
        costs (n + 50 d) d^2 operations for each group.
    noise : float
        Add noise of this many standard deviations to each column. It is a function of the row and
        of `seed`, so that seeing a row twice does not average it away.
    backend, sample_weight, progress
        As in `fit`.
    seed : int
        For the noise and the probes. Choose a secret one if the noise must not be known.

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
        as_ridge(ridge), _checks.number("noise", noise), _checks.integer("seed", seed, 0)
    )
    adversary = _checks.choice("adversary", adversary, ("linear", "nonlinear"))
    if adversary == "nonlinear" and keep is not None:
        raise ValueError(
            'keep works with adversary="linear" only, as the nonlinear step changes every'
            ' covariance. Leave one out, or use sa.fit(X, Y, S, adversary="nonlinear").'
        )
    data = read_sensitive_set(X, S, sample_weight, keep)
    work = open_workspace(backend, data.rows.ops, data.rows.precision, progress)
    if adversary == "nonlinear":
        return _erase_nonlinearly(data, settings, work.in_float64())
    if settings.noise:
        return _erase_with_noise(data, settings, work.in_float64())
    return erase_linearly(data, settings.ridge, work)


@dataclass(frozen=True)
class _Settings:
    ridge: float | None
    noise: float
    seed: int

    def with_noise(self, eraser: Eraser, mean: Host, variance: Host) -> Eraser:
        """It comes last: fitted to noisy rows, the linear step would miss what is left of S."""
        if not self.noise:
            return eraser
        clean = eraser._projection
        noisy = Noise.draw(clean.map, mean, variance, eraser._precision, self.noise, self.seed)
        return replace(eraser, noise=self.noise, _projection=replace(clean, map=noisy))


def _erase_with_noise(data: Dataset, settings: _Settings, work: Workspace) -> Eraser:
    columns = data.rows.width
    fix = "Use fewer columns, or allow more memory."
    work.check_memory(Noise.memory_needed(columns), f"Noise for {columns:,} columns", fix)
    with work.ops.job():
        X = covariances(data, work, Features(CentredColumns(np.zeros(columns)))).total()
        variance = X.variance * ~is_constant(X.variance, X.x_mean, data.rows.precision)
    mean = X.x_mean
    del X
    return settings.with_noise(erase_linearly(data, settings.ridge, work), mean, variance)


def _erase_nonlinearly(data: Dataset, settings: _Settings, work: Workspace) -> Eraser:
    """A trial fit without 40% of the rows is probed on those. The last fit has them all."""
    if len(present := data.present()) < _FEWEST_ROWS:
        raise ValueError(
            f'adversary="nonlinear" needs at least {_FEWEST_ROWS} rows, as it holds some out; got'
            f' {len(present)}. Give more rows, or use adversary="linear".'
        )
    if data.groups is not None and data.groups.max() + 1 < _FEWEST_SEQUENCES:
        data = replace(data, groups=None)
    binned = with_numbers_binned(data.sensitive, present)
    groups = groups_of(binned, present)
    check_size(len(present), data.rows.width, groups.widths[0], work)
    is_held = data.fold_numbers(5)[present] < 2
    held, rest = present[is_held], present[~is_held]
    if not (groups.varies(held) and groups.varies(rest)):
        raise ValueError(
            'adversary="nonlinear" holds rows out, but nearly all rows are of one class of S. Give'
            ' more rows of the others, or use adversary="linear".'
        )
    probed = probe_rows(len(held), data.rows.width, groups.widths[0], work)
    trial = _transport_and_erase(data.select(rest), groups.subset(rest), settings, work)
    held = np.sort(np.random.default_rng(settings.seed).permutation(held)[:probed])
    with work.ops.job():
        Z = host_outputs(trial._projection.map, data.rows, held, work)
    del trial
    if not np.isfinite(Z).all():
        data.rows.check_finite()
        raise too_large(data.rows.name)
    attributes = binned.subset(held).columns
    folds = data.select(held).fold_numbers(5)
    auc = probe_auc(Z, groups.columns[0][held], attributes, folds, settings.seed)
    del Z
    if auc > _MUCH:
        warn(
            f"A nonlinear probe still finds S with AUC {auc:.2f} on held-out rows, where chance is"
            f" 0.5. Raise noise (it is {settings.noise:g}; 1 is a usual value), or, if there is a"
            ' target to keep, use sa.fit(X, Y, S, adversary="any").'
        )
    eraser = _transport_and_erase(data, groups, settings, work)
    return replace(eraser, held_out_auc=auc, _probed_rows=len(held))


def _transport_and_erase(
    data: Dataset, groups: Labels, settings: _Settings, work: Workspace
) -> Eraser:
    with work.ops.job():
        transport, variance = fit_transport(data, groups, work)
    eraser = _erase_after(transport, data, settings.ridge, work)
    return settings.with_noise(eraser, transport.shift, variance)


def _erase_after(first: Map, data: Dataset, ridge: float | None, work: Workspace) -> Eraser:
    """`first`, and then the linear eraser of its outputs."""
    X, placed = data.rows, first.place(work.ops)
    at_once = work.block_rows(first.footprint)
    outputs = _MappedRows((X, placed, at_once), X.name, Layout(X.width), work.ops, "float64")
    last = erase_linearly(replace(data, rows=outputs), ridge, work)
    projection = replace(last._projection, map=first.then(last._projection.map), layout=X.layout)
    return replace(last, _projection=projection, _precision=X.precision)


class _MappedRows(Rows):
    """The outputs of a map, made on request.

    `data` has the `Rows` to map, the placed map, and how many rows it may take at once.
    """

    def __len__(self) -> int:
        return len(self.data[0])

    def take(self, rows: slice | Host) -> Array:
        source, function, at_once = self.data
        with self.ops.context():
            block = source.block(rows, self.ops, "float64")
            if (count := block.shape[0]) <= at_once:
                return function(block)
            parts = (function(self.ops.take_rows(block, at)) for at in row_blocks(count, at_once))
            return self.ops.stack_rows(parts, (count, self.width), "float64")
