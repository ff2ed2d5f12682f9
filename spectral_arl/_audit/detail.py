"""The tables and the charts of the page's folded sections."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, zip_longest

from .._encoders.certified.certificate import Certificate, rounded_up
from . import text
from .charts import BLUE, GREY, RED, Chart, Mark, interval_chart, profile_chart
from .rates import FEWEST_IN_GROUP
from .results import Bands, GroupTable, Rate, Results, ValueTable
from .text import Table

_DRAWN_GROUPS = 30
_GROUPS_ACROSS = 5  # that fit on a printed page


def certificate_text(certificate: Certificate) -> str:
    """The certificate as it prints, without the groups' own bounds, which get a table."""
    return repr(replace(certificate, by_group=()))


def bound_rows(certificate: Certificate) -> Table:
    """The table of each group's own bound against the largest of its attribute."""
    names = {a: text.group_names(a, list(groups)) for a, groups in certificate.counts.items()}
    rows = [["attribute", "group", "held-out rows", "against", "bound"]]
    for b in certificate.by_group:
        group, reference = (names.get(b.attribute, {}).get(g, g) for g in (b.group, b.reference))
        rows.append([b.attribute, group, f"{b.rows:,}", reference, rounded_up(b.advantage)])
    return rows


def band_tables(results: Results) -> Iterator[tuple[str, list[Table]]]:
    """For each attribute, tables with a row for each band and a column for each of a few groups."""
    for attribute, each in groupby(results.bands, lambda found: found.attribute):
        groups = list(each)
        names = text.group_names(attribute, [found.group for found in groups])
        numbers = ["band", *map(str, range(len(groups[0].rows)))]
        columns = [_band_column(names[found.group], found) for found in groups]
        parts = (columns[k : k + _GROUPS_ACROSS] for k in range(0, len(groups), _GROUPS_ACROSS))
        yield attribute, [list(map(list, zip(numbers, *part, strict=True))) for part in parts]


def _band_column(name: str, found: Bands) -> list[str]:
    """One group's column: its share in each band, with the mean outcome there."""
    total = sum(found.rows)
    cells = [f"{name} ({total:,} rows)"]
    for rows, mean in zip_longest(found.rows, found.outcomes):
        cell = f"{rows / total:.1%}"
        if mean is not None:
            cell += f" · {_mean(mean)}"
        if 0 < rows < FEWEST_IN_GROUP:
            cell += "*"
        cells.append(cell)
    return cells


def _mean(value: float) -> str:
    """A mean as text: to three decimals, or to six digits if it is very large or small."""
    return f"{value:.3f}" if 0.001 <= abs(value) < 10 or not value else f"{value:,.6g}"


def rate_charts(table: GroupTable) -> Iterator[Chart]:
    """A chart of the groups for each kind of rate that was measured."""
    groups = text.shown_groups(table, _DRAWN_GROUPS)
    names = text.table_names(table)
    columns: dict[str, list[Rate | None]] = {
        "Selection rate": [g.selection_rate for g in groups],
        "True-positive rate": [g.true_positive_rate for g in groups],
        "False-positive rate": [g.false_positive_rate for g in groups],
    }
    for title, rates in columns.items():
        if len(groups) < len(table.groups):
            title += f", in {len(groups)} groups: the extreme and the largest"
        pairs = zip(groups, rates, strict=True)
        if marks := [_rate_mark(names[g.group], rate) for g, rate in pairs if rate]:
            yield interval_chart(title, marks, (0, 1))


def _rate_mark(name: str, rate: Rate, colour: str = BLUE) -> Mark:
    """A rate as a mark on a chart. One of too few rows is grey, and has a *."""
    if rate.too_small:
        return Mark(f"{name}*", rate.value, rate.low, rate.high, GREY)
    return Mark(name, rate.value, rate.low, rate.high, colour)


def bin_chart(table: ValueTable) -> Chart:
    """A chart of the selection rate along the narrow bins of a number."""
    marks = [_rate_mark(own.bin, own.rate, RED if own.steps else BLUE) for own in table.bins]
    return profile_chart(f"Selection rate by {table.attribute}", marks)


def bin_rows(table: ValueTable) -> Table:
    """A table of the selection rate in each narrow bin of a number."""
    rows = [[table.attribute, "rows", "selection rate", "step from the bin before"]]
    for own in table.bins:
        step = "beyond chance" if own.steps else ""
        rows.append([own.bin, f"{own.rate.rows:,}", text.interval(own.rate), step])
    return rows


def recovery_charts(results: Results) -> Iterator[Chart]:
    """The adversaries' scores, in one chart for classes and one for numbers."""
    for metric, title, span in (("auc", "AUC", (0, 1)), ("correlation", "Correlation", (-1, 1))):
        marks = [
            Mark(
                f"{f.attribute}: {f.model}", f.score, f.low, f.high, RED if f.significant else BLUE
            )
            for f in results.adversaries
            if f.metric == metric
        ]
        if marks:
            title += " of each adversary (dashed: chance)"
            yield interval_chart(title, marks, span, sum(span) / 2)


def distribution_charts(results: Results) -> Iterator[Chart]:
    """For each column of Z and each attribute, a chart of its percentiles in each group."""
    by_chart = groupby(results.distributions, lambda found: (found.column, found.attribute))
    for (column, attribute), each in by_chart:
        groups = list(each)
        marks = []
        names = text.group_names(attribute, [found.group for found in groups])
        for found in groups:
            low, lower, median, upper, high = found.percentiles
            label = f"{names[found.group]} ({found.rows:,} rows)"
            marks.append(Mark(label, median, low, high, box=(lower, upper)))
        span = min(mark.low for mark in marks), max(mark.high for mark in marks)
        yield interval_chart(f"{column} by {attribute}", marks, span)


def setting_rows(results: Results) -> Table:
    """A table of how the rows were split, with the seed."""
    groups = "none declared" if results.test_groups is None else f"{results.test_groups:,}"
    return [
        ["setting", "value"],
        ["rows that the audit's models were trained on", f"{results.train_rows:,}"],
        ["rows that they were scored on", f"{results.test_rows:,}"],
        ["of those, copies left out of the test for leaks", f"{results.seen_rows:,}"],
        ["people or other groups among the scored rows", groups],
        ["seed", str(results.seed)],
    ]
