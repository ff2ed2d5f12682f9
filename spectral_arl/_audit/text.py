"""An audit in words and in tables of text, which the printed report and the page share."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from .._data.group_names import combination_names
from .._data.values import aligned
from .headlines import headlines
from .results import (
    DECIDERS,
    Difference,
    Disparity,
    Finding,
    Gaps,
    GroupRates,
    GroupTable,
    Interval,
    Rate,
    Results,
    Robustness,
    ValueTable,
)
from .verdict import verdict

Table = list[list[str]]  # the first row is the header

_PRINTED_GROUPS = 12
_PRINTED_TABLES = 12
_PRINTED_VALUE_TABLES = 3
_BINS_ACROSS = 4
STEPS = "The mark ! is on a rate that differs from the one before it beyond chance."
SMALL = "* Too few rows to judge, so left out of the gap and the ratio."
SMALL_BINS = "* Too few independent rows to judge, so left out of the range and the steps."


def interval(found: Interval | None) -> str:
    """An estimate as "value (low to high)", with a * if it is a rate of too few rows."""
    if found is None:
        return "-"
    mark = "*" if isinstance(found, Rate) and found.too_small else ""
    return f"{found.value:.3f} ({found.low:.3f} to {found.high:.3f}){mark}"


def findings_table(results: Results) -> Table:
    """The table of every model's score for every attribute of S and of Y."""
    rows = [["", "attribute", "model", "metric", "score", "95% interval", "chance", ""]]
    roles = {"hide": results.adversaries, "seen": results.recognition, "keep": results.utility}
    for role, findings in roles.items():
        for f in findings:
            scores = [(f.metric, Interval(f.score, f.low, f.high), f.chance)]
            if f.auc:
                scores.append(("auc", f.auc, 0.5))
            for metric, v, chance in scores:
                numbers = f"{v.value:.3f}", f"{v.low:.3f} to {v.high:.3f}", f"{chance:.3f}"
                rows.append([role, f.attribute, f.model, metric, *numbers, _mark(role, f)])
    return rows


def _mark(role: str, finding: Finding) -> str:
    """What the last column of the table of findings says of one of them."""
    if role == "keep" or not finding.significant:
        return ""
    if role == "seen":
        return f"recognised ({finding.size})"
    if finding.low <= finding.chance and not finding.inverted:
        return f"leaks on some rows ({finding.size})"
    return f"leaks ({finding.size})"


def group_names(attribute: str, groups: Sequence[Any]) -> dict[Any, str]:
    """The name by which each group is shown, with any combination spelled out."""
    return combination_names(attribute, groups) or {group: str(group) for group in groups}


def table_names(table: GroupTable) -> dict[Any, str]:
    """The name by which each group of a table is shown."""
    return group_names(table.attribute, [group.group for group in table.groups])


def group_title(table: GroupTable) -> str:
    """The heading of a table of groups: what is counted, by what, and in whose decisions."""
    rows = sum(group.rows for group in table.groups)
    return (
        f"{table.target} = {table.selected!r} by {table.attribute}, in"
        f" {DECIDERS[table.decided_by]} ({rows:,} rows)"
    )


def shown_groups(table: GroupTable, most: int | None) -> Sequence[GroupRates]:
    """The groups of `table` to show: all of them, or the `most` that matter.

    Those are the references of ratios and the ends of gaps, and then the largest.
    """
    if most is None or len(table.groups) <= most:
        return table.groups
    ends: set[Any] = set()
    for name in ("selection_rate", "true_positive_rate", "false_positive_rate"):
        rates = {
            g.group: r.value for g in table.groups if (r := getattr(g, name)) and not r.too_small
        }
        ends |= {end(rates, key=rates.__getitem__) for end in (min, max) if rates}
    for g in table.groups:
        ratios = [ratio for ratio in (g.ratio, g.opposite_ratio) if ratio]
        ends |= {ratio.reference for ratio in ratios}
    if table.selection:
        ends |= set(table.selection.clearest.between)
    return sorted(table.groups, key=lambda g: (g.group not in ends, -g.rows))[:most]


def group_rows(table: GroupTable, most: int | None = None) -> Table:
    """The text of a table of groups: up to `most` groups' rates, then their gaps and ratios."""
    shown = shown_groups(table, most)
    names = table_names(table)
    rows = [
        [table.attribute, "rows", "selection rate", "true-positive rate", "false-positive rate"]
    ]
    for g in shown:
        rates = g.selection_rate, g.true_positive_rate, g.false_positive_rate
        rows.append([names[g.group], f"{g.rows:,}", *map(interval, rates)])
    if hidden := len(table.groups) - len(shown):
        rows.append([f"({hidden} more in by_group)", "", "", "", ""])
    found: list[Disparity | None] = [table.selection, table.true_positive, table.false_positive]
    rows.append(["largest gap", "", *(interval(d.gap if d else None) for d in found)])
    rows.append(["smallest ratio", "", *(interval(d.ratio if d else None) for d in found)])
    has_errors = any(g.true_positive_rate or g.false_positive_rate for g in table.groups)
    if has_errors:
        return rows
    return [row[:3] for row in rows]


def has_small_rates(rows: Table) -> bool:
    """Whether any rate in the table is marked as having too few rows."""
    return any(cell.endswith("*") for row in rows for cell in row[2:])


def value_title(table: ValueTable) -> str:
    """The heading of a table of narrow bins."""
    rows = sum(found.rate.rows for found in table.bins)
    return (
        f"{table.target} = {table.selected!r} by {table.attribute} in {len(table.bins)} narrow"
        f" bins, in {DECIDERS[table.decided_by]} ({rows:,} rows)"
    )


def value_lines(table: ValueTable) -> list[str]:
    """The range of the rates and their largest step, each in a sentence."""
    rates = {found.bin: found.rate.value for found in table.bins}

    def described(found: Difference) -> str:
        ends = " and ".join(f"{rates[name]:.1%} at {name}" for name in found.between)
        return (
            f"{100 * found.value:.1f} points, between {ends} (95% interval {100 * found.low:.1f}"
            f" to {100 * found.high:.1f})."
        )

    spread = steps = "Chance could explain it."
    if table.range.significant:
        spread = "The rates differ beyond chance."
    if table.step.significant:
        count = sum(found.steps for found in table.bins)
        steps = f"Steps beyond chance: {count} of {len(table.bins) - 1}."
    return [
        f"Range: {described(table.range)} {spread}",
        f"Largest step: {described(table.step)} {steps}",
    ]


def _printed_values(table: ValueTable) -> Iterator[str]:
    """The rates of the bins, which run down several columns, and then what they amount to."""
    cells = []
    for found in table.bins:
        rate = f"{found.rate.value:.3f}"
        if found.rate.too_small:
            rate += "*"
        if found.steps:
            rate += " !"
        cells.append([found.bin, rate])
    height = math.ceil(len(cells) / _BINS_ACROSS)
    across = math.ceil(len(cells) / height)
    cells += [["", ""]] * (height * across - len(cells))
    rows = [list(chain.from_iterable(cells[k::height])) for k in range(height)]
    yield value_title(table)
    yield from aligned([[table.attribute, "rate"] * across, *rows])
    if table.step.significant:
        yield STEPS
    if any(found.rate.too_small for found in table.bins):
        yield SMALL_BINS
    yield from value_lines(table)


def gap_line(gap: Gaps) -> str:
    """The line that gives one attribute's parity and equalized-odds gaps."""
    own = gap.decided_by in ("linear model", "model")
    subject = f"Predicted {gap.target}" if own else "Decisions"
    odds = "" if gap.equalized_odds is None else f", equalized-odds gap {gap.equalized_odds:.3f}"
    whose = DECIDERS[gap.decided_by]
    if odds and not own:
        whose += f", against {gap.target}"
    return f"{subject} by {gap.attribute}: parity gap {gap.parity:.3f}{odds} ({whose})"


def robustness_line(found: Robustness) -> str:
    """The line that gives the robustness index, and the range of the AUCs within classes."""
    parts = [] if found.index is None else [f"robustness index {found.index:.3f}"]
    if found.within_classes:
        top = max(found.within_classes, key=lambda within: within.auc.value)
        low = min(within.auc.value for within in found.within_classes)
        parts.append(
            f"within a class, auc for {found.attribute} from {low:.3f} to {top.auc.value:.3f}"
            f" (in {top.label!r})"
        )
    return f"Classes of {found.target} against {found.attribute}: {'; '.join(parts)}"


def within_class_rows(found: Robustness) -> Table:
    """The table of the best AUC for an attribute within each class of the target."""
    rows = [[str(c.label), f"{c.rows:,}", c.model, interval(c.auc)] for c in found.within_classes]
    return [[found.target, "rows", "best model", f"auc for {found.attribute}"], *rows]


def _widest_gap(table: GroupTable) -> float:
    """The largest gap in any of the table's three kinds of rate."""
    found = (table.selection, table.true_positive, table.false_positive)
    return max((disparity.gap.value for disparity in found if disparity), default=0.0)


def printed(results: Results) -> Iterator[str]:
    """The lines of the printed report."""
    yield f"Audit: trained on {results.train_rows:,} rows, scored on {results.test_rows:,} others"
    yield from aligned(findings_table(results))
    widest = sorted(results.by_group, key=_widest_gap, reverse=True)[:_PRINTED_TABLES]
    for table in results.by_group:
        if table not in widest:
            continue
        rows = group_rows(table, _PRINTED_GROUPS)
        yield from ("", group_title(table), *aligned(rows))
        if has_small_rates(rows):
            yield SMALL
    if hidden := len(results.by_group) - len(widest):
        yield f"({hidden} more tables, with smaller gaps, in by_group)"
    steepest = sorted(results.by_value, key=lambda t: (-t.step.low, -t.range.low))
    for values in steepest[:_PRINTED_VALUE_TABLES]:
        yield from ("", *_printed_values(values))
    if hidden := len(steepest[_PRINTED_VALUE_TABLES:]):
        yield f"({hidden} more tables of narrow bins, with less clear steps, in by_value)"
    if results.by_group:
        yield ""
    yield from map(gap_line, results.gaps)
    yield from map(str, headlines(results))
    yield from map(robustness_line, results.robustness)
    yield from (f"Note: {note}" for note in results.notes)
    yield verdict(results)
