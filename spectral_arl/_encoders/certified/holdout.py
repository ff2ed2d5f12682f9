"""The rows that shape a certified encoder, and those that are kept for its certificate."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spectral_arl_backends import Host

from ..._advice import setting
from ..._base.adversaries import ANY, Certified
from ..._data.criteria import LabelSchema, condition_on_target, with_criterion
from ..._data.dataset import Dataset
from ..._data.split import MIN_ROWS_TO_HOLD_OUT, MIN_UNITS, hold_out
from ..._errors import escaped
from ..._solvers.base import FEWER_LABELS
from ..._solvers.plan import Task
from ..._workspace import Workspace
from ..groups import with_groups
from .balance import MOST_UNKNOWNS
from .bound import comparisons
from .comparison import Comparison
from .search import cell_count

MAX_ADVANTAGE = setting("max_advantage", python="adversary=sa.Certified(max_advantage=...)")
_MOST_ROWS = 200_000  # on which the levels are balanced


def held_out_rows(adversary: Certified, seed: int, units: Host) -> Host:
    """Which rows are kept for the certificate. It is known before any of them is read."""
    return hold_out(units, adversary.holdout, np.random.default_rng(seed))


def balance_bytes(data: Dataset, cells: int) -> tuple[int, int]:
    """The memory of a balance over so many `cells`: a fixed part, and that for each row."""
    unknowns = min(MOST_UNKNOWNS, cells * sum(data.sensitive.widths))
    return 32 * unknowns * (unknowns + 256), 8 * (12 * data.label_width + 200 + 6 * cells)


@dataclass(frozen=True)
class HoldOut:
    """`schema` is that of the `fitting` rows, with any number in S cut into bins.

    The score is made from `shaping`: the same rows, with the groups that are to be balanced. They
    are the `fitting_rows` of those that were given, of which so many `copies` are on neither side.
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
        data, present = task.data, task.data.originals()
        if isinstance(adversary.levels, tuple) and not data.target.is_ordered:
            raise ValueError(
                setting("levels") + " can give the bands' shares only if Y is one number or has two"
                " classes, since other bands have no order. Give their number instead."
            )
        if data.weights is not None and np.ptp(data.weights[present]):
            raise ValueError(
                'adversary="any" takes no unequal sample_weight: its certificate counts independent'
                " rows, and would be too confident. Leave the weights out, or draw the rows that"
                " they describe, with groups= for any that repeat."
            )
        is_held, count = held_out_rows(adversary, seed, data.units)[present], data.unit_count
        fitting, held = present[~is_held], present[is_held]
        copies = len(data.present()) - len(present)
        if len(fitting) < fewest or count * (1 - adversary.holdout) < MIN_UNITS or not len(held):
            once = f" The {copies:,} copies of rows do not count." if copies else ""
            raise ValueError(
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
        return comparisons(self.held.sensitive, self.held.groups, self.schema.strata, self.work)

    def check_attainable(self) -> None:
        """Refuse, before any work, a `max_advantage` that the sampling error alone exceeds."""
        margin = max(c.largest_margin(self.adversary.confidence) for c in self.comparisons)
        if self.adversary.max_advantage and margin >= self.adversary.max_advantage:
            raise self.too_few_rows(f"their sampling error alone is {min(1, margin):.3f}", 0)

    def too_few_rows(self, evidence: str, reached: float) -> ValueError:
        """Two levels need the margin, and room for about two standard errors of their imbalance."""
        limit, rows = self.adversary.max_advantage, len(self.fitting) + len(self.held)
        assert limit
        found = comparisons(
            self.fitting.sensitive, self.fitting.groups, self.schema.strata, self.work
        )
        worst = max(found, key=lambda comparison: comparison.largest_variance)
        start = (
            setting("max_advantage", limit)
            + f" cannot be certified on {len(self.held):,} held-out rows: {evidence}."
        )
        name, group = escaped(worst.name), worst.groups[int(worst.counts.argmin())]
        if not worst.counts.all():
            return ValueError(
                start + f" For {name}, the group {group!r} has next to no rows. Merge it with"
                " another, or drop it."
            )
        ratio = len(self.held) / len(self.fitting)
        margin = worst.largest_margin(self.adversary.confidence) / ratio**0.5
        bound = max(1.1 * reached, margin + np.sqrt(worst.largest_variance * (1 + 1 / ratio)))
        needed = float(f"{rows * max(1.2, (bound / limit) ** 2):.2g}")
        return ValueError(
            start + f" It would take about {needed:,.0f} rows in all, where there are {rows:,}. The"
            f" limit is set by the group {group!r} of {name}. Use more rows, a larger holdout"
            " or a larger " + setting("max_advantage") + ", or merge small groups."
        )

    def balancing_rows(self) -> Host:
        """The fitting rows on which the levels are balanced: all, unless they are very many."""
        data, labels, work = self.shaping, self.shaping.label_width, self.work
        fixed, each = balance_bytes(data, cell_count(self.adversary, data))
        fixed += 8 * len(self.held) * (2 * labels + 20)
        job = ANY + f" with {labels:,} label columns"
        work.check_memory(2 * (fixed + each * min(len(data), 5000)), job, FEWER_LABELS)
        return np.sort(data.draw(min(_MOST_ROWS, (work.memory // 2 - fixed) // each), self.seed))
