"""The gaps between groups that lead the printed report and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._data.group_names import combination_names
from .results import Difference, GroupTable, Results

_RATES = {
    "selection": "selection rates",
    "true_positive": "true-positive rates",
    "false_positive": "false-positive rates",
}


@dataclass(frozen=True)
class Headline:
    """The clearest gap in one measure, as a `figure`, with sentences that say where it is.

    `size` is that of the figure, and is None if chance could explain it.
    """

    title: str
    figure: str
    size: str | None
    sentences: tuple[str, ...]

    def __str__(self) -> str:
        size = self.size or "within chance"
        return f"{self.title}: {self.figure} ({size}). {' '.join(self.sentences)}"


def leading_tables(results: Results) -> list[GroupTable]:
    """The tables, without the first of two classes, whose rates only mirror the second's."""
    classes: dict[str, dict[object, None]] = {}
    for table in results.by_group:
        classes.setdefault(table.target, {})[table.selected] = None
    mirrored = [(target, next(iter(own))) for target, own in classes.items() if len(own) == 2]
    return [table for table in results.by_group if (table.target, table.selected) not in mirrored]


def headlines(results: Results) -> Iterator[Headline]:
    """A headline for each kind of rate that was measured, and for each predicted number."""
    tables = leading_tables(results)
    for measure, words in _RATES.items():
        gaps = [(t, found.clearest) for t in tables if (found := getattr(t, measure))]
        single = [(table, gap) for table, gap in gaps if not table.is_crossed]
        if not single:
            continue
        table, gap = max(single, key=lambda pair: _clarity(pair[1]))
        if not gap.significant:  # then a combination that differs beyond chance leads
            clear = (pair for pair in gaps if pair[1].significant)
            table, gap = max(clear, key=lambda pair: _clarity(pair[1]), default=(table, gap))
        sentences = [f"The rate of {table.target} = {table.selected!r} is {_between(table, gap)}."]
        if not gap.significant:
            sentences.append("Chance could explain it.")
        sentences.extend(_in_combinations([pair for pair in gaps if pair[0].is_crossed], gap))
        if measure == "selection":
            sentences.extend(_in_narrow_bins(results))
        yield Headline(f"Gap in {words}", _points(gap), gap.size, tuple(sentences))
    yield from _predicted_numbers(results)


def _clarity(gap: Difference) -> tuple[float, float]:
    """The key by which gaps are ordered: the least that the rows show of each, then its value."""
    return gap.low, gap.value


def _points(gap: Difference) -> str:
    """A gap between two rates, in percentage points."""
    return f"{100 * gap.value:.1f} points"


def _pair(attribute: str, groups: Sequence[object], gap: Difference) -> str:
    """The words "lower for one group than for the other", for the two groups of a `gap`."""
    names = combination_names(attribute, groups)
    lower, higher = (names.get(group, f"{attribute} = {group}") for group in gap.between)
    return f"lower for {lower} than for {higher}"


def _between(table: GroupTable, gap: Difference) -> str:
    """The words that name the two groups of a `gap` in `table`, and give its interval."""
    pair = _pair(table.attribute, [group.group for group in table.groups], gap)
    return f"{pair} (95% interval {100 * gap.low:.1f} to {100 * gap.high:.1f} points)"


def _in_combinations(
    gaps: list[tuple[GroupTable, Difference]], single: Difference
) -> Iterator[str]:
    """The clearest gap between combinations, if it is clearer than any `single` attribute's."""
    if clearer := [pair for pair in gaps if pair[1].low > single.low]:
        table, gap = max(clearer, key=lambda pair: _clarity(pair[1]))
        yield f"In combinations the gap is {_points(gap)} ({gap.size}): {_between(table, gap)}."


def _in_narrow_bins(results: Results) -> Iterator[str]:
    """The widest range and the largest step over a number's narrow bins, if beyond chance."""
    if tables := [t for t in results.by_value if t.range.significant]:
        found = max(tables, key=lambda t: t.range.value)
        yield (
            f"In narrow bins of {found.attribute} it is {_points(found.range)}"
            f" ({found.range.size})."
        )
    if tables := [t for t in results.by_value if t.step.significant]:
        found = max(tables, key=lambda t: t.step.value)
        first, second = found.step.between
        yield (
            f"The largest step is {_points(found.step)} ({found.step.size}), between {first} and"
            f" {second} of {found.attribute}."
        )


def _predicted_numbers(results: Results) -> Iterator[Headline]:
    """For each numeric target, a headline on the clearest gap in its mean prediction."""
    by_target: dict[str, list[tuple[str, Difference]]] = {}
    for found in results.gaps:
        if found.clearest:
            by_target.setdefault(found.target, []).append((found.attribute, found.clearest))
    for target, gaps in by_target.items():
        attribute, gap = max(gaps, key=lambda pair: _clarity(pair[1]))
        sentences = [
            f"The mean is {_pair(attribute, gap.between, gap)} (95% interval {gap.low:.2f} to"
            f" {gap.high:.2f})."
        ]
        if not gap.significant:
            sentences.append("Chance could explain it.")
        figure = f"{gap.value:.2f} standard deviations"
        yield Headline(f"Gap in predicted {target}", figure, gap.size, tuple(sentences))
