"""An audit as one HTML page: a summary, and then the detail, folded away."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import Any

from .._encoders.certified.certificate import Certificate, rounded_up
from . import text
from .charts import BLUE, GREY, RED, Mark, chart, profile
from .facts import ModelFacts
from .markup import STYLE, bullets, folded, table, tag
from .rates import FEWEST_IN_GROUP
from .results import Bands, BinRate, GroupTable, Rate, Results
from .summary import summary

_DRAWN_GROUPS = 30
_GROUPS_ACROSS = 5  # that fit on a printed page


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


def document(results: Results, model: ModelFacts) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy"'
        " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>Audit</title></head><body>\n{article(results, model)}\n</body></html>\n"
    )


def article(results: Results, model: ModelFacts) -> str:
    parts = [
        *summary(results, model),
        folded("The certificate in full", _certificate(model.certificate)),
        folded("Bands by group", _bands(results)),
        folded("Decisions by group", _decisions(results)),
        folded("Decisions in narrow bins", _values(results)),
        folded("What can be recovered", _recovery(results)),
        folded("Within each class", _robustness(results)),
        folded("Values by group", () if results.bands else _distributions(results)),
        folded("The model", _model(model)),
        folded("Settings", _settings(results)),
        folded("Limits of this evidence", [bullets(_LIMITS)]),
    ]
    # The last two classes stop notebooks from reading text between dollar signs as mathematics.
    opening = '<div class="sa-audit tex2jax_ignore mathjax_ignore">'
    return "\n".join([STYLE, opening, *parts, "</div>"])


def _certificate(found: Any) -> Iterator[str]:
    if not isinstance(found, Certificate):
        return
    yield tag("pre", repr(replace(found, by_group=())))
    if found.by_group:
        about = "Each group against the largest of its attribute. These bounds hold one at a time."
        rows = [
            [b.attribute, b.group, f"{b.rows:,}", b.reference, rounded_up(b.advantage)]
            for b in found.by_group
        ]
        header = ["attribute", "group", "held-out rows", "against", "bound"]
        yield tag("p", about, "small") + table([header, *rows])


def _bands(results: Results) -> Iterator[str]:
    if not results.bands:
        return
    outcome = results.bands[0].outcome
    yield tag(
        "p",
        "Bands are numbered from the lowest score. A cell has the share of the group that is in the"
        " band"
        + f", and then the mean, or rate, of {outcome} on those rows" * bool(outcome)
        + f". A * marks under {FEWEST_IN_GROUP} rows.",
        "small",
    )
    for attribute, each in groupby(results.bands, lambda found: found.attribute):
        groups = list(each)
        yield tag("h3", attribute)
        for start in range(0, len(groups), _GROUPS_ACROSS):
            yield table(
                list(zip(*_band_columns(groups[start : start + _GROUPS_ACROSS]), strict=True))
            )


def _band_columns(groups: list[Bands]) -> Iterator[list[str]]:
    yield ["band", *map(str, range(len(groups[0].rows)))]
    for found in groups:
        total, cells = sum(found.rows), []
        for rows, mean in zip_longest(found.rows, found.outcomes):
            cell = f"{rows / total:.1%}" + ("" if mean is None else f" · {_mean(mean)}")
            cells.append(cell + "*" * (0 < rows < FEWEST_IN_GROUP))
        yield [f"{found.group} ({total:,} rows)", *cells]


def _mean(value: float) -> str:
    return f"{value:.3f}" if 0.001 <= abs(value) < 10 or not value else f"{value:,.6g}"


def _decisions(results: Results) -> Iterator[str]:
    if not (results.gaps or results.by_group):
        return
    yield bullets(map(text.gap_line, results.gaps))
    yield tag(
        "p",
        "The selection rate is the share of a group that gets the decision. The true-positive rate"
        " is that share among rows with that outcome, and the false-positive rate among the others."
        " A gap is the highest rate minus the lowest, and a ratio the lowest over the highest."
        f" Brackets hold 95% intervals. A rate needs {FEWEST_IN_GROUP} independent rows to count.",
        "small",
    )
    for found in results.by_group:
        rows = text.group_rows(found)
        yield tag("h3", text.group_title(found)) + table(rows)
        if text.has_small_rates(rows):
            yield tag("p", text.SMALL, "small")
        if not found.is_crossed:
            yield from _rate_charts(found)


def _rate_charts(found: GroupTable) -> Iterator[str]:
    groups = text.shown_groups(found, _DRAWN_GROUPS)
    cut = f", in {len(groups)} groups: the extreme and the largest" * (
        len(groups) < len(found.groups)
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


def _values(results: Results) -> Iterator[str]:
    if results.by_value:
        about = (
            "Quartiles can have equal rates while the rate rises and falls inside each of them. Red"
            " marks a rate that differs from the one before it beyond chance, allowing for the"
            " number of bins. The bars are 95% intervals."
        )
        yield tag("p", about, "small")
    for found in results.by_value:
        yield tag("h3", text.value_title(found)) + bullets(text.value_lines(found))
        yield profile(f"Selection rate by {found.attribute}", list(map(_bin_mark, found.bins)))
        rows = [[found.attribute, "rows", "selection rate", "step from the bin before"]]
        for own in found.bins:
            step = "beyond chance" if own.steps else ""
            rows.append([own.bin, f"{own.rate.rows:,}", text.interval(own.rate), step])
        yield table(rows)
        if text.has_small_rates(rows):
            yield tag("p", text.SMALL_BINS, "small")


def _bin_mark(found: BinRate) -> Mark:
    colour = BLUE
    if found.rate.too_small:
        colour = GREY
    elif found.steps:
        colour = RED
    return Mark(found.bin, found.rate.value, found.rate.low, found.rate.high, colour)


def _recovery(results: Results) -> Iterator[str]:
    yield tag(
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
    yield table(text.findings_table(results))


def _robustness(results: Results) -> Iterator[str]:
    if results.robustness:
        about = (
            "An attribute that goes with the target can be guessed from the target alone, but not"
            " within one class. The robustness index is 1 if a row's nearest neighbours share its"
            " class rather than its group, and 0 if they share its group rather than its class."
        )
        yield tag("p", about, "small")
    for found in results.robustness:
        yield tag("p", text.robustness_line(found))
        if found.within_classes:
            yield table(text.within_class_rows(found))


def _distributions(results: Results) -> Iterator[str]:
    if results.distributions:
        about = "The dot is the median, the band the middle half, and the line the middle 80%."
        yield tag("p", about, "small")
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


def _settings(results: Results) -> Iterator[str]:
    groups = "none declared" if results.test_groups is None else f"{results.test_groups:,}"
    rows = [
        ["setting", "value"],
        ["rows that the audit's models were trained on", f"{results.train_rows:,}"],
        ["rows that they were scored on", f"{results.test_rows:,}"],
        ["of those, copies left out of the test for leaks", f"{results.seen_rows:,}"],
        ["people or other groups among the scored rows", groups],
        ["seed", str(results.seed)],
    ]
    yield table(rows)


def _model(model: ModelFacts) -> Iterator[str]:
    if model.features:
        yield tag("p", f"Its {len(model.features):,} features: {', '.join(model.features)}.")
    yield from (tag("p", f"{name}: {digest}") for name, digest in model.fingerprints)
    if model.settings:
        yield tag("pre", model.settings)
