"""The top of the page: the verdict, the certificate, its cost, and the gaps in selection rates."""

import math
from collections.abc import Iterator
from datetime import date
from typing import Any

from .._encoders.certified.certificate import Certificate, rounded_up
from .._input.classes import are_bin_names
from . import text
from .facts import ModelFacts
from .markup import FLAG, bullets, card, table, tag
from .results import DECIDERS, GroupRates, GroupTable, Results

_FOUR_FIFTHS = 0.8
_LISTED_GROUPS = 12


def summary(results: Results, model: ModelFacts) -> Iterator[str]:
    leaks = any(finding.significant for finding in results.adversaries)
    headline = (
        "The audited data reveals sensitive information."
        if leaks
        else "No model that was tried recovered a sensitive attribute from the audited data."
    )
    about = [date.today().isoformat(), f"{results.train_rows + results.test_rows:,} rows"]
    about += [f"model {digest[:12]}" for _, digest in model.fingerprints[:1]]
    yield tag("h1", "Audit") + tag("p", " · ".join(about), "small")
    yield f'<div class="verdict{" leak" * leaks}">'
    yield tag("p", headline, "headline") + tag("p", text.verdict(results)) + "</div>"
    cards = [_certificate(model.certificate, results), _cost(model)] * bool(model.settings)
    yield f'<div class="cards">{"".join([*cards, _worst_gap(results)])}</div>'
    if results.notes:
        yield tag("h2", "Notes") + bullets(results.notes)
    yield from _against_references(results)


def _certificate(found: Any, results: Results) -> str:
    if not isinstance(found, Certificate):
        none = "Nothing is proved against other adversaries than those that were tried."
        return (
            card("Certificate", "None", none)
            if found is None
            else card("Certificate", "", str(found))
        )
    attribute, first, second = found.weakest
    within = f"Only where Y is {' or '.join(found.within)}, and not over all rows."
    gaps = (t.selection.gap.low for t in _tables(results)[0] if t.selection)
    is_exceeded = not found.within and max(gaps, default=0) > found.advantage
    covered = dict.fromkeys(
        name.partition(", where Y is ")[0] + " (in bins)" * are_bin_names(list(groups))
        for name, groups in found.counts.items()
    )
    combinations = found.combinations.statement if found.combinations else ""
    return card(
        "Certificate",
        f"At most {rounded_up(found.advantage)}",
        "A gap on these rows is larger, so it does not cover them, that attribute or those"
        " decisions." * is_exceeded,
        f"It covers {', '.join(covered)}, on rows like those that the fit held out.",
        f"With {100 * found.confidence:g}% confidence, no decision from one row's score differs"
        " more than that in rate between two groups of one attribute, and no adversary's AUC"
        f" exceeds {rounded_up(found.auc)}.",
        within * bool(found.within),
        f"It is set by {first!r} and {second!r} of {attribute}." * (len(found.by_group) > 1),
        combinations,
        found.to_dict().get("caveat", ""),
    )


def _cost(model: ModelFacts) -> str:
    title = "Cost of protection"
    if not model.costs:
        return card(title, "Not measured", "Compare with the audit of an unprotected model.")
    measure, kept, free = model.costs[0]
    lines = (
        f"{name}: {own:.1%}, against {other:.1%} unprotected." for name, own, other in model.costs
    )
    cost = round(100 * (free - kept), 1) + 0.0
    return card(
        f"{title}, in {measure.split()[0].lower()}",
        f"{cost} points",
        *lines,
        "On the rows that the fit held out.",
    )


def _worst_gap(results: Results) -> str:
    """The gap is the widest between the groups of one attribute. Combinations come after it."""
    single, crossed = _tables(results)
    lines: list[str] = []
    figure = "Not measured"
    for tables in (single, crossed):
        if judged := [(t, t.selection.gap) for t in tables if t.selection]:
            found, gap = max(judged, key=lambda pair: pair[1].value)
            groups = sorted(_judged(found), key=lambda g: g.selection_rate.value)
            figure = figure if lines else f"{100 * gap.value:.1f} points"
            lines.append(
                (
                    f"In combinations it is {100 * gap.value:.1f} points, between"
                    if lines
                    else "Between"
                )
                + f" {groups[0].group} and {groups[-1].group} of {found.attribute} (95% interval"
                f" {100 * gap.low:.1f} to {100 * gap.high:.1f})."
                + " Chance could explain it."
                * (gap.low <= 0)
            )
    lines.extend(_in_narrow_bins(results))
    if lines:
        lines.append(f"In {DECIDERS[results.by_group[0].decided_by]}.")
    if small := len({(t.attribute, g.group) for t in single for g in t.groups if g.too_small}):
        lines.append(f"Groups too small to judge, and left out: {small:,}.")
    return card("Worst gap in selection rates", figure, *lines)


def _in_narrow_bins(results: Results) -> Iterator[str]:
    """The widest range and the largest step over a number's narrow bins, if beyond chance."""
    if tables := [t for t in results.by_value if t.range.significant]:
        found = max(tables, key=lambda t: t.range.value)
        yield f"In narrow bins of {found.attribute} it is {100 * found.range.value:.1f} points."
    if tables := [t for t in results.by_value if t.step.significant]:
        found = max(tables, key=lambda t: t.step.value)
        first, second = found.step.between
        yield (
            f"The largest step is {100 * found.step.value:.1f} points, between {first} and {second}"
            f" of {found.attribute}."
        )


def _tables(results: Results) -> tuple[list[GroupTable], list[GroupTable]]:
    """Those of single attributes, and those of combinations."""
    crossed = [t for t in results.by_group if t.is_crossed]
    return [t for t in results.by_group if not t.is_crossed], crossed


def _judged(found: GroupTable) -> list[GroupRates]:
    return [group for group in found.groups if not group.too_small]


def _against_references(results: Results) -> Iterator[str]:
    """The four-fifths rule. The audit cannot know which decision is the favourable one."""
    tables = [t for t in _tables(results)[0] if t.selection]
    outcomes = list(dict.fromkeys((t.target, t.selected) for t in tables))
    if not 0 < len(outcomes) <= 2:  # with more, there is no one favourable decision
        return
    yield tag("h2", "Selection rates")
    yield tag(
        "p",
        f"Each ratio is to the reference group, which has the highest rate. {FLAG} marks one below"
        " four fifths. Read the columns of the favourable decision.",
        "small",
    )
    target, selected = outcomes[0]
    rows = [
        ["attribute", "group", "rows", f"{target} = {selected!r}", "ratio", "otherwise", "ratio"]
    ]
    for found in (t for t in tables if (t.target, t.selected) == outcomes[0]):
        rates = [group.selection_rate.value for group in _judged(found)]
        shown = text.shown_groups(found, _LISTED_GROUPS)
        for g in shown:
            rate = g.selection_rate.value
            cells = (
                *_ratio(rate, max(rates), g.too_small),
                *_ratio(1 - rate, 1 - min(rates), g.too_small),
            )
            rows.append([found.attribute, str(g.group), f"{g.rows:,}", *cells])
        if more := len(found.groups) - len(shown):
            rows.append([found.attribute, f"({more} more, under Decisions by group)", *[""] * 5])
    yield table(rows)


def _ratio(rate: float, highest: float, too_small: bool) -> tuple[str, str]:
    if too_small or rate == highest:
        return f"{rate:.1%}", "too few rows" if too_small else "reference"
    ratio = round(rate / highest, 9)  # so that exactly four fifths is not below it
    shown = f"{math.floor(1000 * ratio + 1e-6) / 1000:.3f}"
    return f"{rate:.1%}", shown + f" {FLAG}" * (ratio < _FOUR_FIFTHS)
