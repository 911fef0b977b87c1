"""Accuracy against output tokens, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ..viewer.html import Html, tag
from .report import Row

WIDTH, HEIGHT = 520, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 48, WIDTH - 24, 34, HEIGHT - 44
_COLOURS = ("#7457e8", "#0b9a82", "#c9760a", "#d6455d", "#2b83d9", "#8a8f3a")
_INK = "#7b8094"  # which can be read on a light page or a dark one


def plot(rows: Sequence[Row]) -> Html:
    """One group's rows. Each is a point, with its interval as a line."""
    step = _round_step(max(row.output_tokens for row in rows) / 4)
    steps = math.floor(max(row.output_tokens for row in rows) / step) + 1
    scale = (_RIGHT - _LEFT) / (step * steps)
    title = rows[0].group or "Accuracy against tokens"
    return tag(
        "svg",
        "",
        _text(_LEFT, 18, f"{title}, {rows[0].cases} cases", "start", font_weight=600),
        *_axes(step, steps, scale),
        *_points(rows, scale),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {WIDTH} {HEIGHT}",
        width=WIDTH,
        height=HEIGHT,
        font_family="system-ui, sans-serif",
        font_size=13,
        role="img",
        aria_label=title,
    )


def _axes(step: int, steps: int, scale: float) -> Iterator[Html]:
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = _y(share)
        yield tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke=_INK, opacity=0.25)
        yield _text(_LEFT - 8, y + 4, f"{share:.0%}", "end")
    for tokens in range(0, step * steps + 1, step):
        yield _text(_LEFT + tokens * scale, _BOTTOM + 18, f"{tokens:,}", "middle")
    yield _text((_LEFT + _RIGHT) / 2, HEIGHT - 6, "Output tokens for a case", "middle")


def _points(rows: Sequence[Row], scale: float) -> Iterator[Html]:
    labels: list[tuple[float, float]] = []
    for number, row in enumerate(rows):
        colour, (low, high) = _COLOURS[number % len(_COLOURS)], row.interval
        x, y = round(_LEFT + row.output_tokens * scale, 1), _y(row.accuracy)
        yield tag("line", x1=x, x2=x, y1=_y(low), y2=_y(high), stroke=colour, stroke_width=2)
        yield tag("circle", "", tag("title", "", row.agent), cx=x, cy=y, r=5.5, fill=colour)
        y += 4
        while any(abs(x - a) < 120 and abs(y - b) < 15 for a, b in labels):
            y += 15 if row.accuracy > 0.5 else -15
        labels.append((x, y))
        is_at_the_edge = x > _RIGHT - 110
        place, anchor = (x - 10, "end") if is_at_the_edge else (x + 10, "start")
        yield _text(place, y, row.agent[:28], anchor, fill=colour, font_weight=600)


def _text(x: float, y: float, words: str, anchor: str, fill: str = _INK, **style: object) -> Html:
    return tag("text", "", words, x=round(x), y=round(y), text_anchor=anchor, fill=fill, **style)


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _round_step(least: float) -> int:
    power: int = 10 ** math.floor(math.log10(max(least, 1)))
    return next(power * each for each in (1, 2, 5, 10) if power * each >= least)
