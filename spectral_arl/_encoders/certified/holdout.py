"""The rows that shape a certified encoder, and those that are kept for its certificate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from ..._base.adversaries import ANY, Certified
from ..._core.advice import setting
from ..._core.errors import InvalidValueError, escaped
from ..._core.workspace import Workspace
from ..._data.criteria import LabelSchema, condition_on_target, with_criterion
from ..._data.dataset import Dataset
from ..._data.split import MIN_ROWS_TO_HOLD_OUT, MIN_UNITS, hold_out
from ..._solvers.base import FEWER_LABELS
from ..._solvers.plan import Task
from ..groups import with_groups
from .balance import MOST_UNKNOWNS
from .bound import comparisons
from .comparison import Comparison
from .search import cell_count

MAX_ADVANTAGE = setting("max_advantage", python="adversary=sa.Certified(max_advantage=...)")
_MOST_ROWS = 200_000  # on which the levels are balanced


def held_out_rows(adversary: Certified, seed: int, units: Host) -> Host:
    """The mask of the rows kept for the certificate, which depends only on their `units`.

    So it is known before any of the rows is read.
    """
    return hold_out(units, adversary.holdout, np.random.default_rng(seed))


def balance_bytes(data: Dataset, cells: int) -> tuple[int, int]:
    """The bytes that a balance over so many `cells` takes: a fixed part, and a part per row."""
    unknowns = min(MOST_UNKNOWNS, cells * sum(data.sensitive.widths))
    return 32 * unknowns * (unknowns + 256), 8 * (12 * data.label_width + 200 + 6 * cells)


def _check_supported(data: Dataset, present: Host, adversary: Certified) -> None:
    """Refuse shares for bands that have no order, and unequal weights on the `present` rows."""
    if isinstance(adversary.levels, tuple) and not data.target.is_ordered:
        raise InvalidValueError(
            setting("levels") + " can give the bands' shares only if Y is one number or has two"
            " classes, since other bands have no order. Give their number instead."
        )
    if data.weights is not None and np.ptp(data.weights[present]):
        raise InvalidValueError(
            'adversary="any" takes no unequal sample_weight: its certificate counts independent'
            " rows, and would be too confident. Leave the weights out, or draw the rows that"
            " they describe, with groups= for any that repeat."
        )


@dataclass(frozen=True)
class HoldOut:
    """The data of a certified fit, split into `fitting` rows and rows `held` for the certificate.

    In both, and in `schema`, any number in S is cut into bins. `shaping` is the fitting rows again,
    but with the groups that are to be balanced as its S. The score is made from it. `fitting_rows`
    has their positions among the rows that were given, and `copies` counts the repeated rows that
    are on neither side.
    """

    fitting: Dataset
    shaping: Dataset
    held: Dataset
    schema: LabelSchema
    adversary: Certified
    seed: int
    work: Workspace
    fitting_rows: Host
    copies: int

    @classmethod
    def draw(
        cls,
        task: Task,
        schema: LabelSchema,
        adversary: Certified,
        seed: int,
        fewest: int = MIN_ROWS_TO_HOLD_OUT,
    ) -> "HoldOut":
        """Split the task's rows at random, or refuse if under the `fewest` would be left to fit."""
        data = task.data
        present = data.originals()
        _check_supported(data, present, adversary)
        is_held = held_out_rows(adversary, seed, data.units)[present]
        count = data.unit_count
        fitting, held = present[~is_held], present[is_held]
        copies = len(data.present()) - len(present)
        if len(fitting) < fewest or count * (1 - adversary.holdout) < MIN_UNITS or not len(held):
            once = f" The {copies:,} copies of rows do not count." if copies else ""
            raise InvalidValueError(
                ANY + f" needs at least {fewest} rows, in at least {MIN_UNITS} groups,"
                f" beside those that it holds out; got {len(fitting)}, from {count} in all. Its"
                f" certificate takes thousands to mean much.{once}"
            )
        shaping = replace(data, weights=None).select(fitting)
        data = replace(data, sensitive=data.sensitive.binned(fitting), weights=None)
        first, binned = with_criterion(data.select(fitting), schema.criterion)
        S = condition_on_target(schema.criterion, data.target, data.sensitive, None)
        binned = replace(binned, scale_labels=schema.scale_labels)
        held_rows = replace(data, sensitive=S).select(held)
        shaping = with_groups(
            with_criterion(shaping, schema.criterion, quiet=True)[0], schema.criterion
        )
        return cls(first, shaping, held_rows, binned, adversary, seed, task.work, fitting, copies)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The groups of each attribute on the held-out rows."""
        return comparisons(self.held.sensitive, self.held.groups, self.schema.strata, self.work)

    def check_attainable(self) -> None:
        """Refuse, before any work, a `max_advantage` that the sampling error alone exceeds."""
        margin = max(c.largest_margin(self.adversary.confidence) for c in self.comparisons)
        if self.adversary.max_advantage and margin >= self.adversary.max_advantage:
            raise self.too_few_rows(f"their sampling error alone is {min(1, margin):.3f}", 0)

    def too_few_rows(self, evidence: str, reached: float) -> ValueError:
        """The error for a `max_advantage` that cannot be met, with the rows that it would take.

        `evidence` says why not, and `reached` is the best bound that was found, or 0. The estimate
        is for two levels, which need the margin and room for about two standard errors of their
        imbalance.
        """
        limit = self.adversary.max_advantage
        rows = len(self.fitting) + len(self.held)
        assert limit
        found = comparisons(
            self.fitting.sensitive, self.fitting.groups, self.schema.strata, self.work
        )
        worst = max(found, key=lambda comparison: comparison.largest_variance)
        start = (
            setting("max_advantage", limit)
            + f" cannot be certified on {len(self.held):,} held-out rows: {evidence}."
        )
        name = escaped(worst.name)
        group = worst.groups[int(worst.counts.argmin())]
        if not worst.counts.all():
            return InvalidValueError(
                start + f" For {name}, the group {group!r} has next to no rows. Merge it with"
                " another, or drop it."
            )
        ratio = len(self.held) / len(self.fitting)
        margin = worst.largest_margin(self.adversary.confidence) / ratio**0.5
        bound = max(1.1 * reached, margin + np.sqrt(worst.largest_variance * (1 + 1 / ratio)))
        needed = float(f"{rows * max(1.2, (bound / limit) ** 2):.2g}")
        return InvalidValueError(
            start + f" It would take about {needed:,.0f} rows in all, where there are {rows:,}. The"
            f" limit is set by the group {group!r} of {name}. Use more rows, a larger holdout"
            " or a larger " + setting("max_advantage") + ", or merge small groups."
        )

    def balancing_rows(self) -> Host:
        """The fitting rows on which the levels are balanced: all, unless they are very many."""
        data, work = self.shaping, self.work
        labels = data.label_width
        fixed, each = balance_bytes(data, cell_count(self.adversary, data))
        fixed += 8 * len(self.held) * (2 * labels + 20)
        job = ANY + f" with {labels:,} label columns"
        work.check_memory(2 * (fixed + each * min(len(data), 5000)), job, FEWER_LABELS)
        return np.sort(data.draw(min(_MOST_ROWS, (work.memory // 2 - fixed) // each), self.seed))
