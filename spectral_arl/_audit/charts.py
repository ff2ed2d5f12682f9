"""Estimates and their intervals, laid out as the shapes that a template draws in SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

# Lengths are in the pixels of the SVG.
_WIDTH = 760
_LEFT, _RIGHT, _TOP = 290, 30, 26  # the margins of an interval chart
_ROW = 22  # the height of each of its marks
_AXIS = 24  # the height of the ticks' labels
_PROFILE_HEIGHT, _PROFILE_MARGIN = 200, 50
_LONGEST_LABEL = 42
_CHARACTER = 7  # about the width of one, in a label
_GRID = "#e1e4e8"
BLUE, RED, GREY = "#1f5fa8", "#b3261e", "#858b94"


@dataclass(frozen=True)
class Mark:
    """A dot at `value`, on a line from `low` to `high`, and perhaps a thicker `box` within it."""

    label: str
    value: float
    low: float
    high: float
    colour: str = BLUE
    box: tuple[float, float] | None = None


@dataclass(frozen=True)
class Line:
    start: tuple[float, float]
    end: tuple[float, float]
    colour: str
    width: int = 1
    is_faint: bool = False
    is_dashed: bool = False


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    radius: float
    colour: str


@dataclass(frozen=True)
class Label:
    words: str
    x: float
    y: float
    anchor: str


@dataclass(frozen=True)
class Chart:
    """The shapes of one picture, whose plot and `title` start at `left`."""

    title: str
    left: int
    height: int
    width: int = _WIDTH
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


def interval_chart(
    title: str, marks: Sequence[Mark], span: tuple[float, float], reference: float | None = None
) -> Chart:
    """A chart with a row for each mark, on an axis over `span`, dashed at any `reference`."""
    start, end = span if span[1] > span[0] else (span[0] - 1, span[1] + 1)
    bottom = _TOP + _ROW * len(marks)

    def x(value: float) -> float:
        share = (value / 2 - start / 2) / (end / 2 - start / 2 or 1)  # halves cannot overflow
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * min(1.0, max(0.0, share))

    chart = Chart(title, _LEFT, bottom + _AXIS)
    for tick in _ticks(start, end):
        chart.lines.append(Line((x(tick), _TOP), (x(tick), bottom), _GRID))
        chart.labels.append(Label(f"{tick:.8g}", x(tick), bottom + 15, "middle"))
    if reference is not None:
        ends = (x(reference), _TOP), (x(reference), bottom)
        chart.lines.append(Line(*ends, "#444", is_dashed=True))
    for row, mark in enumerate(marks):
        y = _TOP + _ROW * (row + 0.5)
        chart.labels.append(Label(_shortened(mark.label), _LEFT - 12, y + 4, "end"))
        chart.lines.append(Line((x(mark.low), y), (x(mark.high), y), mark.colour, 2))
        if mark.box:
            box = (x(mark.box[0]), y), (x(mark.box[1]), y)
            chart.lines.append(Line(*box, mark.colour, 10, is_faint=True))
        chart.dots.append(Dot(x(mark.value), y, 4, mark.colour))
    return chart


def profile_chart(title: str, marks: Sequence[Mark]) -> Chart:
    """A chart of rates from 0 to 1, from left to right, with lines that join neighbours."""
    bottom = _TOP + _PROFILE_HEIGHT
    spacing = (_WIDTH - 2 * _PROFILE_MARGIN) / len(marks)

    def y(rate: float) -> float:
        return bottom - _PROFILE_HEIGHT * rate

    chart = Chart(title, _PROFILE_MARGIN, bottom + _AXIS)
    for tick in _ticks(0, 1):
        ends = (_PROFILE_MARGIN, y(tick)), (_WIDTH - _PROFILE_MARGIN, y(tick))
        chart.lines.append(Line(*ends, _GRID))
        chart.labels.append(Label(f"{tick:g}", _PROFILE_MARGIN - 8, y(tick) + 4, "end"))
    label_width = _CHARACTER * (2 + max(len(mark.label) for mark in marks))
    for k, mark in enumerate(marks):
        x = _PROFILE_MARGIN + spacing * (k + 0.5)
        if k:
            before = x - spacing, y(marks[k - 1].value)
            chart.lines.append(Line(before, (x, y(mark.value)), mark.colour))
        chart.lines.append(Line((x, y(mark.low)), (x, y(mark.high)), mark.colour, 3, is_faint=True))
        chart.dots.append(Dot(x, y(mark.value), 2.5, mark.colour))
        if k % math.ceil(label_width / spacing) == 0:
            chart.labels.append(Label(mark.label, x, bottom + 15, "middle"))
    return chart


def _ticks(start: float, end: float) -> list[float]:
    """A few round numbers from `start` to `end`."""
    least = end / 6 - start / 6
    if least < 1e-300:
        return [start]
    power = 10.0 ** math.floor(math.log10(least))
    step = next(k * power for k in (1, 2, 2.5, 5, 10, 20) if k * power >= least)
    if (start, end) == (0, 1):
        step = 0.25  # so that chance has a tick
    return [k * step for k in range(math.ceil(start / step), math.floor(end / step) + 1)]


def _shortened(label: str) -> str:
    """The `label`, with its middle left out if it is too long."""
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
