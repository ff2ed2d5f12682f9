"""A certificate: its bounds, what follows from them, and how it reads."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from ..._core import checks
from ..._core.errors import escaped
from ..._data.classes import are_bin_names
from ..._data.group_names import WHERE, combination_names
from ..._data.values import aligned, listing
from ..._files.archive import Node

_LISTED = 12  # groups of one attribute, or bands, in a repr
_LINE = 94  # characters, in a line of a repr

# Between two groups of this many rows, sampling error alone adds 0.17 to the bound at 95%
# confidence. Smaller ones would leave it saying nothing of the others.
FEWEST_COVERED = 100


@dataclass(frozen=True)
class GroupBound:
    """The bound between one `group`, of so many `rows`, and its attribute's largest."""

    attribute: str
    group: str
    reference: str
    rows: int
    advantage: float


def rounded_up(bound: float) -> str:
    """A bound to three decimals, rounded up so that the printed figure still holds."""
    return f"{math.ceil(bound * 1000 - 1e-9) / 1000:.3f}"


def weakest_pair_sentence(weakest: Sequence[str], counts: dict[str, dict[str, int]]) -> str:
    """A sentence that names the `weakest` pair of groups, which sets a bound.

    `weakest` is an attribute and two of its groups, and `counts` is the certificate's.
    """
    attribute, first, second = weakest
    if spelled := combination_names(attribute, [first, second, *counts.get(attribute, ())]):
        where = "".join(attribute.partition(WHERE)[1:])
        return f"It is set by {spelled[first]!r} and {spelled[second]!r}{escaped(where)}."
    return f"It is set by {first!r} and {second!r} of {escaped(attribute)}."


def quoted_groups(
    attribute: str, groups: Sequence[str], counts: dict[str, dict[str, int]]
) -> list[str]:
    """Some `groups` of a certificate's `counts`, quoted, with any combination spelled out."""
    spelled = combination_names(attribute, counts.get(attribute, ()))
    return [repr(spelled.get(group, group)) for group in groups]


def _rows_of_groups(attribute: str, counts: dict[str, int]) -> str:
    """The first few groups with their numbers of rows, as in "25 of 'f', 31 of 'm'"."""
    names = combination_names(attribute, counts)
    shown = [f"{count:,} of {names.get(g, g)!r}" for g, count in counts.items()][:_LISTED]
    if more := len(counts) - len(shown):
        shown.append(f"and {more} more groups")
    return ", ".join(shown)


def _wrapped(words: str) -> list[str]:
    """The `words` as indented lines of a repr."""
    return [f"  {line}" for line in textwrap.wrap(words, _LINE, break_on_hyphens=False)]


def _highest_auc(advantage: float) -> float:
    """The highest AUC between two distributions whose total variation is `advantage`."""
    return 0.5 + advantage - advantage**2 / 2


@dataclass(frozen=True)
class LargeGroupBound:
    """The bound between any two groups of one attribute that have `fewest_rows` each.

    Those are independent held-out rows. The pair in `weakest` sets the bound. For each attribute,
    `uncovered` has the groups that the bound leaves out, with their numbers of rows.
    """

    advantage: float
    fewest_rows: int
    weakest: tuple[str, str, str]
    uncovered: dict[str, dict[str, int]] = field(hash=False)

    @property
    def auc(self) -> float:
        """The highest AUC with which any adversary tells two of the covered groups apart."""
        return _highest_auc(self.advantage)

    def to_dict(self) -> dict[str, Any]:
        """The fields, with `auc`, as plain values."""
        return asdict(self) | {"weakest": list(self.weakest), "auc": self.auc}


@dataclass(frozen=True)
class CombinationBound:
    """The bound between those combinations of all the attributes that `counts` lists.

    They hold a `share` of the rows that were compared, and the pair in `weakest` sets the bound. If
    no combination is covered, `advantage` is None and `reason` says why.
    """

    advantage: float | None = None
    share: float = 0.0
    counts: dict[str, dict[str, int]] = field(default_factory=dict, hash=False)
    weakest: tuple[str, ...] = ()
    reason: str = ""

    @property
    def count(self) -> int:
        """The number of combinations that are covered, counted in each class of Y if need be."""
        return sum(map(len, self.counts.values()))

    @property
    def statement(self) -> str:
        """What is promised of the combinations, in words."""
        if self.advantage is None:
            return f"Combinations of the attributes are not covered: {self.reason}."
        start = (
            f"Between combinations of the attributes, the bound is {rounded_up(self.advantage)}."
        )
        covered = f"{self.count} combinations"
        if len(self.counts) > 1:
            covered += " (counted in each class of Y)"
        if self.share == 1:
            return f"{start} It covers all {covered} in the held-out rows."
        percent = math.floor(1000 * self.share) / 10  # so that nearly all never reads as 100%
        return (
            f"{start} It covers {covered}, with {percent:g}% of the held-out rows. The others have"
            " too few rows, and are not covered."
        )

    @property
    def set_by(self) -> str:
        """A sentence that names the weakest pair, or nothing if no combination is covered."""
        return weakest_pair_sentence(self.weakest, self.counts) if self.weakest else ""

    def to_dict(self) -> dict[str, Any]:
        """The fields, with `count` and `statement`, as plain values."""
        derived = {"count": self.count, "statement": self.statement}
        return asdict(self) | {"weakest": list(self.weakest)} | derived


@dataclass(frozen=True, repr=False)
class Certificate:
    """What any adversary can learn of S from one row's Z. Made by `certify`, and by `fit`.

    It holds for new rows from the same population, between any two groups of one attribute.

    Attributes
    ----------
    advantage : float
        From 0 to 1: a bound on the total variation between the distributions of Z in two groups.
    confidence : float
        The probability, over the draw of the rows, that the bound holds.
    counts : dict
        For each attribute, the number of rows in each of its groups, and in each class of `within`.
    levels : int
        The number of values that Z took on those rows.
    weakest : tuple of (str, str, str)
        The attribute, and the two of its groups, that set the bound.
    within : tuple of str
        Under equalized odds and equal opportunity, the classes of Y within each of which the bound
        and its limits hold. They do not then hold over all rows. Otherwise it is empty.
    by_group : tuple
        A bound for each group against the largest of its attribute, with the fields `attribute`,
        `group`, `reference`, `rows` and `advantage`. Each holds with `confidence` one at a time.
        Only the overall `advantage` holds for all of them together.
    shares : tuple of float
        For an encoder, the share of these rows in each of its bands, from the lowest Z.
    fit_shares : tuple of float
        From `Encoder.certify`, the share in each band of the rows that the fit held out.
    combinations : object or None
        With several attributes, a second bound, between those combinations of them all that have
        100 independent rows. It has an `advantage`, the `count` of combinations and the `share` of
        the rows that it covers, their `counts`, the `weakest` pair, and a `statement` in words. If
        none is covered, its `advantage` is None and `reason` says why. Each of the two bounds holds
        with `confidence`, and both together with at least 2 `confidence` - 1.
    large_groups : object or None
        If small groups loosen `advantage`, one bound that holds with `confidence` for all the pairs
        of large groups together. It has an `advantage`, its `auc`, the `fewest_rows` that make a
        group large, the `weakest` pair, and the groups that are `uncovered`. It is None if every
        group is large, if no attribute has two that are, or if `max_advantage` chose the encoder.
    """

    advantage: float
    confidence: float
    counts: dict[str, dict[str, int]] = field(hash=False)
    levels: int
    weakest: tuple[str, str, str]
    within: tuple[str, ...] = ()
    by_group: tuple[GroupBound, ...] = ()
    shares: tuple[float, ...] = ()
    fit_shares: tuple[float, ...] = ()
    combinations: CombinationBound | None = None
    large_groups: LargeGroupBound | None = None

    @property
    def auc(self) -> float:
        """The highest AUC with which any adversary tells two groups apart."""
        return _highest_auc(self.advantage)

    @property
    def accuracy(self) -> float:
        """The highest balanced accuracy with which any adversary tells two groups apart."""
        return (1 + self.advantage) / 2

    @property
    def parity_gap(self) -> float:
        """The largest difference between two groups in the rate of any decision made from Z."""
        return self.advantage

    def to_dict(self) -> dict[str, Any]:
        """The whole certificate as plain values.

        Returns
        -------
        dict
            With all the attributes, in a form that `json.dumps` accepts.
        """
        limits = {"auc": self.auc, "accuracy": self.accuracy, "parity_gap": self.parity_gap}
        fields = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        if self.combinations:
            fields["combinations"] = self.combinations.to_dict()
        if self.large_groups:
            fields["large_groups"] = self.large_groups.to_dict()
        return fields | limits

    def __repr__(self) -> str:
        bounds = f"advantage={rounded_up(self.advantage)}"
        if self.large_groups:
            bounds = f"large_groups={rounded_up(self.large_groups.advantage)}, {bounds}"
        lines = [f"Certificate({bounds}, confidence={self.confidence:g}, levels={self.levels})"]
        if self.within:
            which = "each of the classes" if self.within[1:] else "the class"
            lines.append(
                f"  Only within {which} {listing(self.within)} of Y, and not over all rows:"
            )
        lines.extend(self._bound_lines())
        lines.extend(self._combination_lines())
        if binned := [name for name, counts in self.counts.items() if are_bin_names(list(counts))]:
            lines.append(
                f"  The groups of {listing(binned)} are bins of a number. Nothing is promised"
                " within a bin,\n  or of any classes that the number estimates."
            )
        for name, counts in self.counts.items():
            lines.append(f"  Held-out rows for {escaped(name)}: {_rows_of_groups(name, counts)}")
        return "\n".join([*lines, *self._group_lines(), *self._movement_lines()])

    def _bound_lines(self) -> Iterator[str]:
        """The repr's lines on the leading bound: the large groups', or else the overall one."""
        large = self.large_groups
        advantage, groups = self.advantage, "groups"
        if large:
            advantage, groups = large.advantage, "large groups"
        yield (
            f"  From one row's Z, no adversary tells two {groups} apart with an AUC above"
            f" {rounded_up(_highest_auc(advantage))}"
        )
        yield (
            f"  or a balanced accuracy above {rounded_up((1 + advantage) / 2)}, and no decision has"
            f" a parity gap above {rounded_up(advantage)}."
        )
        if not large:
            return
        yield f"  {weakest_pair_sentence(large.weakest, self.counts)}"
        yield f"  A large group has at least {large.fewest_rows:,} independent held-out rows."
        for name, counts in large.uncovered.items():
            yield f"  Not covered, for {escaped(name)}: {_rows_of_groups(name, counts)}"
        yield (
            f"  Over all groups, the bound is {rounded_up(self.advantage)}."
            f" {weakest_pair_sentence(self.weakest, self.counts)}"
        )

    def _combination_lines(self) -> Iterator[str]:
        """The repr's lines on the bound between combinations of the attributes, if any."""
        if not self.combinations:
            return
        yield from _wrapped(f"That is for each attribute alone. {self.combinations.statement}")
        if self.combinations.advantage is None:
            return
        yield f"  {self.combinations.set_by}"
        bounds, pair = "two bounds", "both"
        if self.large_groups:
            bounds, pair = "bounds", "any two"
        yield (
            f"  Each of the {bounds} holds with confidence {self.confidence:g}, and {pair}"
            f" together with at least {max(0, 2 * self.confidence - 1):g}."
        )

    def _group_lines(self) -> Iterator[str]:
        """The repr's lines on each group's own bound. Two groups need none but the overall one."""
        if len(self.by_group) < 2:
            return
        yield "  Each group against the largest of its attribute. These hold one at a time:"
        shown = set(sorted(self.by_group, key=lambda b: -b.advantage)[:_LISTED])
        for b in self.by_group:
            if b not in shown:
                continue
            pair = " against ".join(quoted_groups(b.attribute, [b.group, b.reference], self.counts))
            yield f"    {rounded_up(b.advantage)}  {escaped(b.attribute)}: {pair}"
        if more := len(self.by_group) - len(shown):
            yield f"    and {more} that are no larger, in by_group"

    def _movement_lines(self) -> Iterator[str]:
        """The repr's table of how the bands' shares have moved since the fit."""
        if not self.fit_shares:
            return
        moves = np.subtract(self.shares, self.fit_shares)
        yield f"  The bands' shares have moved by {np.abs(moves).sum() / 2:.1%} of the rows in all:"
        shown = np.sort(np.argsort(-np.abs(moves), kind="stable")[: 2 * _LISTED])
        rows = [
            [str(k), f"{self.fit_shares[k]:.1%}", f"{self.shares[k]:.1%}", f"{moves[k]:+.1%}"]
            for k in shown
        ]
        yield from (
            f"    {line}" for line in aligned([["band", "in the fit", "now", "change"], *rows])
        )
        if more := len(moves) - len(shown):
            yield f"    and {more} that moved less, in shares"

    @classmethod
    def _read(cls, node: Node) -> "Certificate":
        attribute, first, second = node.items("weakest", str)
        return cls(
            checks.number("advantage", node.get("advantage", float), 0, 1),
            checks.share("confidence", node.get("confidence", float)),
            _read_counts(node),
            node.get("levels", int),
            (attribute, first, second),
            node.items("within", str),
            tuple(map(_read_group_bound, node.nodes("by_group"))),
            node.items("shares", float),
            combinations=node.optional("combinations", _read_combination_bound),
            large_groups=node.optional("large_groups", _read_large_group_bound),
        )


def _read_counts(node: Node, key: str = "counts") -> dict[str, dict[str, int]]:
    """A saved table of the number of rows in each group of each attribute."""
    counts = node.node(key)
    groups = {name: counts.node(name) for name in node.get(key, dict)}
    return {name: {g: groups[name].get(g, int) for g in counts.raw(name)} for name in groups}


def _read_large_group_bound(node: Node) -> LargeGroupBound:
    attribute, first, second = node.items("weakest", str)
    return LargeGroupBound(
        checks.number("advantage", node.get("advantage", float), 0, 1),
        node.get("fewest_rows", int),
        (attribute, first, second),
        _read_counts(node, "uncovered"),
    )


def _read_combination_bound(node: Node) -> CombinationBound:
    if not node.has("advantage"):
        return CombinationBound(reason=escaped(node.get("reason", str)))
    attribute, first, second = node.items("weakest", str)
    return CombinationBound(
        checks.number("advantage", node.get("advantage", float), 0, 1),
        checks.number("share", node.get("share", float), 0, 1),
        _read_counts(node),
        (attribute, first, second),
    )


def _read_group_bound(node: Node) -> GroupBound:
    attribute, group, reference = (
        node.get(key, str) for key in ("attribute", "group", "reference")
    )
    advantage = checks.number("advantage", node.get("advantage", float), 0, 1)
    return GroupBound(attribute, group, reference, node.get("rows", int), advantage)


@dataclass(frozen=True, repr=False)
class DoubtfulCertificate(Certificate):
    """A certificate with a condition that could not be checked, which its `caveat` states."""

    caveat: str = ""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n  {self.caveat}"
