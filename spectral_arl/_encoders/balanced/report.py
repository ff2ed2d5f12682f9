"""What the probe found in a fit, and how that reads in a repr and in a warning."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..._base.adversaries import ANY
from ..._core.advice import command, setting
from ..._core.errors import escaped
from ..._data.values import listing
from ..._files.archive import Node
from .probe import Leak

_BLIND = 0.65  # an AUC that chance can give, above which finding nothing says little
EQUALIZED_ODDS = setting("criterion", "equalized_odds")


@dataclass(frozen=True)
class ProbeReport:
    """What the probe found of S on held-out rows during a fit.

    `closed` is the leak in the closed form's Z, `balanced` that in the balanced Z, if there is one,
    and `in_target` that in Y itself.
    """

    closed: Leak
    balanced: Leak | None = None
    in_target: Leak | None = None
    too_few_rows: bool = False  # for a balance
    left_out: tuple[str, ...] = ()  # groups that were too small to balance

    @property
    def final(self) -> Leak:
        """The leak in the Z that the encoder gives."""
        return self.balanced or self.closed

    def lines(self, how: str) -> Iterator[str]:
        """The repr's lines on what ran and what shows. `how` says what a balance did to Z."""
        if self.balanced:
            yield f"The closed form gave a probe an AUC of {self.closed.auc:.2f} for S, and {how}."
        elif self.too_few_rows:
            yield "This is the closed form, which is not safe: the rows were too few to balance it."
        elif self.closed.chance > _BLIND:
            yield "This is the closed form. With so few rows in a group, the probe could not tell."
        else:
            yield "This is the closed form: S did not show in it, so it was not balanced."
        leak = self.final
        yield (
            f"On {leak.rows:,} of the regression's held-out rows, the probe finds"
            f" {escaped(leak.attribute)} with an AUC of {leak.auc:.2f}, where chance gives up to"
            f" {leak.chance:.2f}."
        )
        if self.balanced and self.balanced.shows:
            yield "That is beyond chance, so some of S still shows."
        if self.left_out:
            yield f"These groups had too few rows to be balanced: {listing(self.left_out)}."
        yield (
            "That is measured, not proven: run " + command("audit") + ", or fit with " + ANY + "."
        )

    def cause_of_cost(self) -> Iterator[str]:
        """A line that explains the cost of hiding S, where Y itself reveals it."""
        leak = self.in_target
        if leak and leak.is_alarming:
            yield (
                f"Y itself reveals {escaped(leak.attribute)}, with an AUC of {leak.auc:.2f}, and"
                " that is the cost. To hide S only within each class of Y, use "
                + EQUALIZED_ODDS
                + "."
            )

    @classmethod
    def read(cls, node: Node) -> "ProbeReport":
        balanced, in_target = (node.optional(key, _read_leak) for key in ("balanced", "in_target"))
        closed = _read_leak(node.node("closed"))
        return cls(
            closed, balanced, in_target, node.get("too_few_rows", bool), node.items("left_out", str)
        )


def _read_leak(node: Node) -> Leak:
    auc, chance = node.get("auc", float), node.get("chance", float)
    return Leak(node.get("attribute", str), auc, chance, node.get("rows", int))
