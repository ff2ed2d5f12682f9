"""The rows on which a balance is fitted and probed, with their out-of-fold fitted values."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from ..._base.adversaries import LINEAR_ADVERSARY, Certified
from ..._core.workspace import Workspace
from ..._data.dataset import Dataset
from ..._data.split import hold_out
from ..._input.matrices import read_rows
from ..._mapping.maps import Affine, CentredColumns, Map
from ..._mapping.projection import host_outputs
from ..._solvers.base import RidgeRegression
from ..._solvers.plan import Task
from ..._solvers.primal import PrimalRegression
from ..._theory.spectral import Objective
from ..certified.expectations import Expectations, calibrate
from ..certified.holdout import balance_bytes
from ..certified.search import cell_count
from ..out_of_fold import OutOfFold
from .probe import MOST_ROWS, Leak, Probe

_MOST_ROWS = 25_000  # beyond which a balance hardly improves
_ENOUGH_ROWS = 10_000  # beyond which no further fold is worth a solve of its own
_FEWEST_ROWS = 1000  # that the memory must hold, if there are so many
_HELD_OUT = 0.3  # of the rows, for the probe


def most_rows(data: Dataset, work: Workspace) -> int:
    """The most rows of `data` that a sample may have. A memory that is too small is refused."""
    fixed, each = balance_bytes(data, cell_count(Certified(), data))
    each *= 2  # for the trial beside the final balance
    job = f"Looking for S in Z, with {data.label_width:,} label columns,"
    fix = "Allow more memory, or use " + LINEAR_ADVERSARY + "."
    work.check_memory(fixed + each * min(len(data), _FEWEST_ROWS), job, fix)
    return min(_MOST_ROWS, (work.memory - fixed) // each)


def rows_to_predict(regression: RidgeRegression, most: int, seed: int) -> Host:
    """The positions of up to `most` rows, drawn at random, to predict out of fold.

    They come only from folds without which the labels still vary, and leave out copies.
    """
    data = regression.data
    numbers = regression.fold_numbers()
    assert data is not None
    rows = data.draw(len(data), seed)
    chosen = np.zeros(len(data), bool)
    if data.copies is not None:  # which would balance Z for other rows than the population's
        rows = rows[~data.copies[rows]]
    for k in regression.folds:
        rest = rows[numbers[rows] != k]
        if all(labels.varies(rest) for labels in data.labels):
            chosen |= numbers == k
        if chosen.sum() >= _ENOUGH_ROWS and not isinstance(regression, PrimalRegression):
            break
    return np.sort(rows[chosen[rows]][:most])


def as_deployed(values: Host, final: Map, kinds: Host, fitted: OutOfFold, work: Workspace) -> Host:
    """Out-of-fold `values`, but with the outputs of the `final` map for rows that have copies.

    Each fold gives the copies of a row another value. The final model gives them all one,
    by which an adversary can know that kind of row again, and with it its usual S.
    """
    _, first, inverse, counts = np.unique(
        kinds, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = counts > 1
    outputs = np.zeros((len(first), final.width))
    outputs[repeated] = host_outputs(final, fitted.data.rows, fitted.rows[first[repeated]], work)
    return np.where(repeated[inverse, None], outputs[inverse], values)


def kinds_of_rows(fitted: OutOfFold, work: Workspace) -> Host:
    """A number for each of the fitted rows, which only equal rows of X share.

    Rows are compared by one random projection, so that X itself need not be sorted.
    """
    rows = fitted.data.rows
    if not work.gpu:
        work = work.on_host()
    mixing = Affine.linear(np.random.default_rng(0).standard_normal((rows.width, 1)))
    sketch = CentredColumns(np.zeros(rows.width)).then(mixing)
    values = host_outputs(sketch, rows, fitted.rows, work)[:, 0]
    order = np.argsort(values)
    ascending = values[order]
    kinds = np.empty(len(values), "int64")
    rounding = 1e-12 * (np.abs(ascending) + np.median(np.abs(values)))
    kinds[order] = np.cumsum(np.diff(ascending, prepend=ascending[0]) > rounding)
    return kinds


@dataclass(frozen=True)
class BalanceSample:
    """The rows on which a balance is fitted and probed, all of equal weight.

    `values` are their out-of-fold fitted values for the labels of `groups`, whose S has the groups
    to balance. `deployed` are those values after `as_deployed`. `given` has S as the user gave it.
    `at` is each row's position among the out-of-fold rows. Each row is `worth` so many independent
    ones.
    """

    values: Host
    deployed: Host
    groups: Dataset
    given: Dataset
    at: Host
    worth: float
    objective: Objective
    seed: int

    @classmethod
    def of(
        cls, fitted: OutOfFold, kinds: Host, task: Task, objective: Objective, seed: int
    ) -> "BalanceSample":
        """The `fitted` rows in a random order, repeated or left out in step with their weights."""
        data = task.data
        at = np.arange(len(fitted.rows))
        counted = data if data.copies is None else data.select(data.originals())
        worth = counted.independent_rows(task.work) / counted.effective_rows
        if data.weights is not None:
            ends = np.cumsum(data.weights[fitted.rows])
            at = np.searchsorted(ends, (at + 0.5) * ends[-1] / len(at))
            worth *= len(at) / np.sum(np.bincount(at) ** 2)
        at = np.random.default_rng([seed, 5]).permutation(at)
        values, rows = fitted.values[at], fitted.rows[at]
        groups, given = (
            Dataset(
                read_rows(values),
                target=data.target.subset(rows),
                sensitive=own.sensitive.subset(rows),
                groups=data.units[rows],
            )
            for own in (fitted.data, data)
        )
        deployed = as_deployed(fitted.values, fitted.projection.map, kinds, fitted, task.work)
        return cls(values, deployed[at], groups, given, at, float(worth), objective, seed)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def varies(self) -> bool:
        """Whether Y and S both take more than one value."""
        return all(labels.varies(slice(None)) for labels in self.groups.labels)

    @property
    def target(self) -> Host:
        """The columns of Y."""
        return self.given.target.block(slice(None))

    @property
    def of_target(self) -> Host:
        """The fitted values of Y."""
        return self.values[:, : sum(self.given.target.widths)]

    @cached_property
    def expectations(self) -> Expectations:
        """The fitted values, calibrated into each row's expected target and groups."""
        return calibrate(self.values, self.groups, self.objective)

    def select(self, rows: Host) -> "BalanceSample":
        """The sample of only these `rows`."""
        groups, given = self.groups.select(rows), self.given.select(rows)
        return replace(
            self,
            values=self.values[rows],
            deployed=self.deployed[rows],
            groups=groups,
            given=given,
            at=self.at[rows],
        )

    def split(self) -> tuple["BalanceSample", "BalanceSample"]:
        """The rows of a trial balance, and those that are held out from it."""
        share = min(_HELD_OUT, MOST_ROWS / len(self))
        is_held = hold_out(self.given.units, share, np.random.default_rng([self.seed, 6]))
        train, held = (self.select(np.flatnonzero(part)) for part in (~is_held, is_held))
        return (train, held) if train.varies else (self, self)

    def leak(self, Z: Host) -> Leak:
        """What the probe finds of S in `Z`, which has a row for each of these."""
        return self._probe.leak_in(Z[:MOST_ROWS])

    def leak_in_target(self) -> Leak | None:
        """What the classes of Y reveal of S, where equalized odds could leave that alone."""
        if not self.given.has_classes or self.given.sensitive.strata is not None:
            return None
        classes = self.given.target.columns[0][:MOST_ROWS].astype("int64")
        return self._probe.leak_in_classes(classes)

    @property
    def _probe(self) -> Probe:
        few = slice(MOST_ROWS)
        return Probe(self.given.sensitive.subset(few), self.given.units[few], self.worth, self.seed)
