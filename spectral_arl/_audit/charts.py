"""Estimates and their intervals, drawn as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 250, 30, 26, 22
_PROFILE_HEIGHT, _PROFILE_MARGIN = 200, 50
_LONGEST_LABEL = 36
_CHARACTER = 7  # about the width of one, in a label
_FAINT = 'stroke-opacity="0.35"'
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


def chart(
    title: str, marks: Sequence[Mark], span: tuple[float, float], reference: float | None = None
) -> str:
    """One row for each mark, on an axis over `span`, with a dashed line at `reference`."""
    start, end = span if span[1] > span[0] else (span[0] - 1, span[1] + 1)
    bottom = _TOP + _ROW * len(marks)

    def x(value: float) -> float:
        share = (value / 2 - start / 2) / (end / 2 - start / 2 or 1)  # halves cannot overflow
        return _LEFT + (_WIDTH - _LEFT - _RIGHT) * min(1.0, max(0.0, share))

    parts = [f'<text x="{_LEFT}" y="15" font-weight="600">{escape(title)}</text>']
    for tick in _ticks(start, end):
        parts.append(_line((x(tick), _TOP), (x(tick), bottom), "#e1e4e8"))
        parts.append(_text(f"{tick:.8g}", x(tick), bottom + 15, "middle"))
    if reference is not None:
        ends = (x(reference), _TOP), (x(reference), bottom)
        parts.append(_line(*ends, "#444", style='stroke-dasharray="4 3"'))
    for row, mark in enumerate(marks):
        y = _TOP + _ROW * (row + 0.5)
        parts.append(_text(_shortened(mark.label), _LEFT - 12, y + 4, "end"))
        parts.append(_line((x(mark.low), y), (x(mark.high), y), mark.colour, 2))
        if mark.box:
            box = (x(mark.box[0]), y), (x(mark.box[1]), y)
            parts.append(_line(*box, mark.colour, 10, _FAINT))
        parts.append(f'<circle cx="{x(mark.value):.1f}" cy="{y}" r="4" fill="{mark.colour}"/>')
    return _svg(title, parts, bottom)


def profile(title: str, marks: Sequence[Mark]) -> str:
    """Rates from 0 to 1 that run from left to right, with a line that joins neighbours."""
    bottom, spacing = _TOP + _PROFILE_HEIGHT, (_WIDTH - 2 * _PROFILE_MARGIN) / len(marks)

    def y(rate: float) -> float:
        return round(bottom - _PROFILE_HEIGHT * rate, 1)

    parts = [f'<text x="{_PROFILE_MARGIN}" y="15" font-weight="600">{escape(title)}</text>']
    for tick in _ticks(0, 1):
        ends = (_PROFILE_MARGIN, y(tick)), (_WIDTH - _PROFILE_MARGIN, y(tick))
        parts.append(_line(*ends, "#e1e4e8"))
        parts.append(_text(f"{tick:g}", _PROFILE_MARGIN - 8, y(tick) + 4, "end"))
    label_width = _CHARACTER * (2 + max(len(mark.label) for mark in marks))
    for k, mark in enumerate(marks):
        x = _PROFILE_MARGIN + spacing * (k + 0.5)
        if k:
            parts.append(
                _line((x - spacing, y(marks[k - 1].value)), (x, y(mark.value)), mark.colour)
            )
        parts.append(_line((x, y(mark.low)), (x, y(mark.high)), mark.colour, 3, _FAINT))
        parts.append(f'<circle cx="{x:.1f}" cy="{y(mark.value)}" r="2.5" fill="{mark.colour}"/>')
        if k % math.ceil(label_width / spacing) == 0:
            parts.append(_text(mark.label, x, bottom + 15, "middle"))
    return _svg(title, parts, bottom)


def _svg(title: str, parts: Sequence[str], bottom: int) -> str:
    return (
        f'<svg viewBox="0 0 {_WIDTH} {bottom + 24}" role="img" aria-label="{escape(title)}"'
        f' font-size="12" fill="#1c2128">{"".join(parts)}</svg>'
    )


def _ticks(start: float, end: float) -> list[float]:
    """A few round numbers between the two."""
    least = end / 6 - start / 6
    if least < 1e-300:
        return [start]
    power = 10.0 ** math.floor(math.log10(least))
    step = next(k * power for k in (1, 2, 2.5, 5, 10, 20) if k * power >= least)
    step = 0.25 if (start, end) == (0, 1) else step  # so that chance has a tick
    return [k * step for k in range(math.ceil(start / step), math.floor(end / step) + 1)]


def _shortened(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def _text(words: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(
    a: tuple[float, float], b: tuple[float, float], colour: str, width: int = 1, style: str = ""
) -> str:
    return (
        f'<line x1="{a[0]:.1f}" y1="{a[1]}" x2="{b[0]:.1f}" y2="{b[1]}" stroke="{colour}"'
        f' stroke-width="{width}" {style}/>'
    )
