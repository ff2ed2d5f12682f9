"""An audit as one HTML page. All text enters through `_tag` or a chart, which escape it."""

from collections.abc import Iterable, Iterator
from html import escape
from itertools import groupby
from typing import Any

from . import text
from .charts import BLUE, GREY, RED, Mark, chart
from .rates import FEWEST_IN_GROUP
from .results import DECIDERS, GroupTable, Rate, Results

_DRAWN_GROUPS = 30

# Every rule is under one class, so that a notebook's own style is left alone.
_STYLE = """<style>
.sa-audit { max-width: 860px; margin: 0 auto; padding: 8px 24px 24px; background: #fff;
  color: #1c2128; font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
.sa-audit h2 { margin-top: 1.8em; border-bottom: 1px solid #d0d7de; font-size: 1.25em }
.sa-audit h3 { margin: 1.6em 0 0.4em; font-size: 1em }
.sa-audit .verdict { padding: 2px 16px; border-left: 5px solid #1f5fa8; background: #eef4fb }
.sa-audit .verdict.leak { border-color: #b3261e; background: #fcefee }
.sa-audit .headline { font-size: 1.2em; font-weight: 600 }
.sa-audit .small { color: #57606a; font-size: 13px }
.sa-audit .scroll { overflow-x: auto }
.sa-audit table { width: 100%; border-collapse: collapse; font-size: 13px;
  font-variant-numeric: tabular-nums; overflow-wrap: normal }
.sa-audit th, .sa-audit td { padding: 3px 8px; border-bottom: 1px solid #e1e4e8; text-align: left }
.sa-audit th { background: #f6f8fa }
.sa-audit svg { display: block; width: 100%; margin: 12px 0; break-inside: avoid }
.sa-audit pre { padding: 12px; background: #f6f8fa; font-size: 13px; white-space: pre-wrap }
</style>"""

_LIMITS = (
    "A leak that is found is evidence that Z and S are related. Where they are independent, at most"
    " 1 audit in 100 reports one. Trying several seeds or models gives as many chances.",
    '"No leak found" is not proof. It covers a linear model, boosted trees, a small neural'
    " network, nearest neighbours and a quadratic model, trained on this many rows. A stronger"
    " adversary, or one with more rows, other information or several rows of one person, may"
    " recover more.",
    "The rows are taken to be independent, apart from exact copies and the groups that were"
    " declared. Undeclared rows of one person make leaks appear, and intervals too narrow.",
    "The figures describe these rows and others drawn the same way. On rows that the model was"
    " fitted on, it can look both more useful and safer than it is. The audit cannot always tell"
    " whether it was.",
    "Intervals are approximate, at 95% each, and cover the sampling of the scored rows only.",
    "A gap describes decisions. It does not say what caused them, or whether they are lawful. Error"
    " rates take the recorded outcomes to be true.",
)


def document(results: Results, model: Any) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Audit</title></head><body>\n{article(results, model)}\n</body></html>\n"
    )


def article(results: Results, model: Any) -> str:
    parts = [_tag("h1", "Audit"), *_verdict(results), *_decisions(results), *_recovery(results)]
    parts += _distributions(results)
    if (certificate := getattr(model, "certificate", None)) is not None:
        parts += [_tag("h2", "Certificate"), _tag("pre", str(certificate))]
    parts += [*_settings(results, model), _tag("h2", "Limits of this evidence"), _list(_LIMITS)]
    # The last two classes stop notebooks from reading text between dollar signs as mathematics.
    opening = '<div class="sa-audit tex2jax_ignore mathjax_ignore">'
    return "\n".join([_STYLE, opening, *parts, "</div>"])


def _tag(name: str, words: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' * bool(kind)
    return f"<{name}{attribute}>{escape(words)}</{name}>"


def _list(items: Iterable[str]) -> str:
    return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>"


def _table(rows: text.Table) -> str:
    cells = ("".join(_tag("td" if k else "th", cell) for cell in row) for k, row in enumerate(rows))
    return f'<div class="scroll"><table>{"".join(f"<tr>{row}</tr>" for row in cells)}</table></div>'


def _verdict(results: Results) -> Iterator[str]:
    leaks = any(finding.significant for finding in results.adversaries)
    yield f'<div class="verdict{" leak" * leaks}">'
    headline = (
        "The audited data reveals sensitive information."
        if leaks
        else "No model that was tried recovered a sensitive attribute from the audited data."
    )
    yield _tag("p", headline, "headline") + _tag("p", text.verdict(results))
    judged = [(table, table.selection.gap) for table in results.by_group if table.selection]
    if judged:
        table, gap = max(judged, key=lambda pair: (pair[1].low, pair[1].value))
        small = sum(group.too_small for group in table.groups)
        yield _tag(
            "p",
            f"In {DECIDERS[table.decided_by]}, the clearest gap in selection rates is between"
            f" groups of {table.attribute}: {100 * gap.value:.1f} percentage points (95% interval"
            f" {100 * gap.low:.1f} to {100 * gap.high:.1f})."
            + " No gap is clearly above 0." * (gap.low <= 0)
            + f" That leaves out groups too small to judge: {small:,} of them." * bool(small),
        )
    yield "</div>"
    if results.notes:
        yield _tag("h2", "Notes") + _list(results.notes)


def _decisions(results: Results) -> Iterator[str]:
    if not (results.gaps or results.by_group):
        return
    yield _tag("h2", "Decisions by group")
    yield _list(map(text.gap_line, results.gaps))
    yield _tag(
        "p",
        "The selection rate is the share of a group that gets the decision. The true-positive rate"
        " is that share among rows with that outcome, and the false-positive rate among the others."
        " A gap is the highest rate minus the lowest, and a ratio the lowest over the highest."
        f" Brackets hold 95% intervals. A rate needs {FEWEST_IN_GROUP} independent rows to count.",
        "small",
    )
    for table in results.by_group:
        rows = text.group_rows(table)
        yield _tag("h3", text.group_title(table)) + _table(rows)
        if text.has_small_rates(rows):
            yield _tag("p", text.SMALL, "small")
        yield from _rate_charts(table)


def _rate_charts(table: GroupTable) -> Iterator[str]:
    groups = text.shown_groups(table, _DRAWN_GROUPS)
    cut = f", in {len(groups)} groups: the extreme and the largest" * (
        len(groups) < len(table.groups)
    )
    columns: dict[str, list[Rate | None]] = {
        "Selection rate": [g.selection_rate for g in groups],
        "True-positive rate": [g.true_positive_rate for g in groups],
        "False-positive rate": [g.false_positive_rate for g in groups],
    }
    for title, rates in columns.items():
        marks = [
            Mark(
                f"{g.group}{'*' * r.too_small}",
                r.value,
                r.low,
                r.high,
                GREY if r.too_small else BLUE,
            )
            for g, r in zip(groups, rates, strict=True)
            if r
        ]
        if marks:
            yield chart(title + cut, marks, (0, 1))


def _recovery(results: Results) -> Iterator[str]:
    yield _tag("h2", "What can be recovered")
    yield _tag(
        "p",
        "Models were trained to predict each sensitive attribute (hide) and each target (keep) from"
        " the audited data, Z, and were scored on other rows. An AUC of 0.5, or a correlation of 0,"
        " is guessing; 1 is perfect recovery. Red marks a leak. That test allows for everything"
        " that was tried, and looks at single classes and at the surest predictions too, so it can"
        " differ from what one interval suggests."
        + " Rows marked seen show what looking up a row's exact copies recovers."
        * bool(results.recognition),
        "small",
    )
    for metric, title, span in (("auc", "AUC", (0, 1)), ("correlation", "Correlation", (-1, 1))):
        marks = [
            Mark(
                f"{f.attribute}: {f.model}", f.score, f.low, f.high, RED if f.significant else BLUE
            )
            for f in results.adversaries
            if f.metric == metric
        ]
        if marks:
            yield chart(f"{title} of each adversary (dashed: chance)", marks, span, sum(span) / 2)
    yield _table(text.findings_table(results))


def _distributions(results: Results) -> Iterator[str]:
    if results.distributions:
        yield _tag("h2", "Values by group")
        about = "The dot is the median, the band the middle half, and the line the middle 80%."
        yield _tag("p", about, "small")
    for (column, attribute), each in groupby(
        results.distributions, lambda d: (d.column, d.attribute)
    ):
        marks = []
        for found in each:
            low, lower, median, upper, high = found.percentiles
            label = f"{found.group} ({found.rows:,} rows)"
            marks.append(Mark(label, median, low, high, box=(lower, upper)))
        span = min(mark.low for mark in marks), max(mark.high for mark in marks)
        yield chart(f"{column} by {attribute}", marks, span)


def _settings(results: Results, model: Any) -> Iterator[str]:
    groups = "none declared" if results.test_groups is None else f"{results.test_groups:,}"
    rows = [
        ["setting", "value"],
        ["rows that the audit's models were trained on", f"{results.train_rows:,}"],
        ["rows that they were scored on", f"{results.test_rows:,}"],
        ["of those, copies left out of the test for leaks", f"{results.seen_rows:,}"],
        ["people or other groups among the scored rows", groups],
        ["seed", str(results.seed)],
    ]
    yield _tag("h2", "Settings") + _table(rows)
    if model is not None:
        yield _tag("h3", "The audited model") + _tag("pre", repr(model))
