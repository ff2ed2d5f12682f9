"""What the top of the page shows: the verdict, the gaps, the certificate and the ratios."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

from .._data.classes import are_bin_names
from .._data.group_names import WHERE, combination_names
from .._encoders.certified.certificate import Certificate
from . import text
from .facts import ModelFacts
from .headlines import headlines, leading_tables
from .results import DECIDERS, GroupRates, GroupTable, Results
from .sizes import largest
from .verdict import verdict

_LISTED_GROUPS = 12


@dataclass(frozen=True)
class AttributeRatios:
    """The `groups` of one attribute that are listed, with their names, and how many are not."""

    attribute: str
    groups: list[tuple[str, GroupRates]]
    hidden: int


@dataclass(frozen=True)
class RatioTable:
    """The four-fifths table of one target, under the names of its two decisions."""

    selected: str
    opposite: str
    attributes: list[AttributeRatios]


def summary(results: Results, model: ModelFacts) -> dict[str, Any]:
    """The values that the template of the summary takes."""
    about = [date.today().isoformat(), f"{results.train_rows + results.test_rows:,} rows"]
    about += [f"model {digest[:12]}" for _, digest in model.fingerprints[:1]]
    single = [table for table in leading_tables(results) if not table.is_crossed]
    small = {(t.attribute, g.group) for t in single for g in t.groups if g.too_small}
    values: dict[str, Any] = {
        "about": about,
        "leak_size": largest(finding.size for finding in results.adversaries),
        "verdict": verdict(results),
        "headlines": list(headlines(results)),
        "decider": DECIDERS[results.gaps[0].decided_by] if results.gaps else "",
        "small_groups": len(small),
        "ratio_tables": list(_ratio_tables(results, single)),
        "certificate": None,
    }
    if isinstance(certificate := model.certificate, Certificate):
        values |= {
            "certificate": certificate,
            "covered": _covered(certificate),
            "uncovered": _uncovered(certificate),
            "is_exceeded": any(_exceeds(table, certificate) for table in single),
        }
    return values


def _covered(certificate: Certificate) -> list[str]:
    """The attributes of which the leading bound covers some groups."""
    uncovered = certificate.large_groups.uncovered if certificate.large_groups else {}
    names = []
    for name, groups in certificate.counts.items():
        if len(uncovered.get(name, ())) < len(groups):
            attribute = name.partition(WHERE)[0]
            names.append(f"{attribute} (in bins)" if are_bin_names(list(groups)) else attribute)
    return list(dict.fromkeys(names))


def _uncovered(certificate: Certificate) -> list[str]:
    """The first few of the groups that the leading bound leaves out, with their numbers of rows."""
    if not certificate.large_groups:
        return []
    found = []
    for name, counts in certificate.large_groups.uncovered.items():
        attribute, *where = name.partition(WHERE)
        spelled = combination_names(name, counts)
        for group, rows in counts.items():
            shown = spelled.get(group, f"{attribute} = {group}")
            found.append(f"{shown}{''.join(where)} ({rows:,} rows)")
    if more := len(found[_LISTED_GROUPS:]):
        return [
            *found[:_LISTED_GROUPS],
            f"and {more:,} more, which the certificate's large_groups lists",
        ]
    return found


def _exceeds(table: GroupTable, certificate: Certificate) -> bool:
    """Whether the table shows, beyond chance, a gap that one of the bounds rules out."""
    if certificate.within or not table.selection:
        return False
    if table.selection.gap.low > certificate.advantage:
        return True
    large = certificate.large_groups
    if not large:
        return False
    gap = table.selection.clearest
    groups = certificate.counts.get(table.attribute, {})
    covered = set(groups) - set(large.uncovered.get(table.attribute, ()))
    return gap.low > large.advantage and covered >= set(map(str, gap.between))


def _ratio_tables(results: Results, single: list[GroupTable]) -> Iterator[RatioTable]:
    """A table for each target of two classes. The audit cannot know which is the favourable one."""
    for target in dict.fromkeys(table.target for table in single):
        tables = [table for table in single if table.target == target and table.selection]
        if len({table.selected for table in tables}) != 1:  # of many classes, none is "favourable"
            continue
        selected = tables[0].selected
        opposite = "otherwise"
        for other in results.by_group:
            if other.target == target and other.selected != selected:
                opposite = f"{target} = {other.selected!r}"
        yield RatioTable(f"{target} = {selected!r}", opposite, list(map(_listed, tables)))


def _listed(table: GroupTable) -> AttributeRatios:
    """The groups of `table` to list: those that matter most, and every one that is flagged."""
    shown = list(text.shown_groups(table, _LISTED_GROUPS))
    for group in table.groups:
        is_flagged = any(ratio and ratio.flagged for ratio in (group.ratio, group.opposite_ratio))
        if is_flagged and group not in shown:
            shown.append(group)
    names = text.table_names(table)
    groups = [(names[group.group], group) for group in shown]
    return AttributeRatios(table.attribute, groups, len(table.groups) - len(shown))
