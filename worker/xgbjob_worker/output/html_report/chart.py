"""The report's charts, as inline SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Self

from xgbjob_worker.output.html_report.markup import Html

WIDTH, HEIGHT = 400, 272
LEFT, RIGHT, TOP, BOTTOM = 58, 388, 26, 232
MAX_POINTS = 600

Point = tuple[float | None, float | None]
"""It is left out if it lacks either value."""


@dataclass(frozen=True)
class Axis:
    """A title, and the range of values that a side of a chart spans."""

    title: str
    low: float = 0
    high: float = 1
    whole: bool = False
    """Whether only whole numbers are marked."""

    @classmethod
    def around(cls, title: str, values: Iterable[float | None]) -> Self:
        """Spans the values, with a little room at both ends."""
        known = [value for value in values if value is not None] or [0]
        low, high = min(known), max(known)
        margin = max((high - low) / 20, abs(high) * 1e-6) or 1
        return cls(title, low - margin, high + margin)

    def share(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)

    def ticks(self) -> dict[float, str]:
        """Three to six round numbers, each with as many digits as tell it from the next."""
        span, largest = self.high - self.low, max(abs(self.low), abs(self.high))
        unit = 10.0 ** math.floor(math.log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)
        step = max(step, 1) if self.whole else step
        places = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        size, suffix = next(((s, x) for s, x in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if step >= s), (1, ""))
        digits = max(4, math.ceil(math.log10(largest / step)) + 1)
        return {n * step: f"{n * step / size:.{digits}g}{suffix if n else ''}" for n in places}


@dataclass
class Chart:
    """Shapes on two axes. A shape's `kind` is its CSS class, and its `name` goes in the legend."""

    across: Axis
    up: Axis
    _shapes: list[str] = field(default_factory=list)
    _legend: list[str] = field(default_factory=list)

    def line(self, kind: str, points: Iterable[Point], name: str = "") -> None:
        path = " ".join(f"{self._x(x)},{self._y(y)}" for x, y in points if x is not None and y is not None)
        self._add(
            kind,
            path and f'<polyline points="{path}"/>',
            name and f"{'╌' if kind == 'guide' else '━'} {name}",
        )

    def steps(self, kind: str, points: Sequence[tuple[float, float]], name: str = "") -> None:
        """Draws each point's height up to the next point, and the last one's to the end of the axis."""
        ends = [*(x for x, _ in points[1:]), self.across.high]
        self.line(kind, ((at, y) for (x, y), end in zip(points, ends, strict=False) for at in (x, end)), name)

    def dots(self, kind: str, points: Iterable[Point], name: str = "", radius: float = 4) -> None:
        circles = "".join(
            f'<circle cx="{self._x(x)}" cy="{self._y(y)}" r="{radius:.1f}"/>'
            for x, y in points
            if x is not None and y is not None
        )
        self._add(kind, circles, name and f"● {name}")

    def columns(self, kind: str, edges: Sequence[float], heights: Sequence[float]) -> None:
        boxes = "".join(
            f'<rect x="{self._x(start)}" width="{max(self._x(end) - self._x(start) - 1, 1):.1f}" '
            f'y="{self._y(height)}" height="{BOTTOM - self._y(height):.1f}"/>'
            for start, end, height in zip(edges, edges[1:], heights, strict=False)
        )
        self._add(kind, boxes, "")

    def mark(self, kind: str, at: float, label: str, height: int = 10) -> None:
        """Draws an upright line under a label."""
        x, anchor = self._x(at), "end" if self.across.share(at) > 0.85 else "middle"
        shapes = (
            f'<line x1="{x}" x2="{x}" y1="{height + 3}" y2="{BOTTOM}"/>'
            f'<text x="{x}" y="{height}" text-anchor="{anchor}">{escape(label)}</text>'
        )
        self._add(kind, shapes, "")

    def markup(self) -> Html:
        """Empty if nothing has been drawn."""
        grid = [
            f'<line x1="{LEFT}" x2="{RIGHT}" y1="{self._y(tick)}" y2="{self._y(tick)}"/>'
            f'<text x="{LEFT - 6}" y="{self._y(tick)}" dy="4" text-anchor="end">{label}</text>'
            for tick, label in self.up.ticks().items()
        ]
        grid += [
            f'<text x="{self._x(tick)}" y="{BOTTOM + 16}" text-anchor="middle">{label}</text>'
            for tick, label in self.across.ticks().items()
        ]
        across, up = escape(self.across.title), escape(self.up.title)
        grid += [
            f'<text x="{(LEFT + RIGHT) / 2}" y="{HEIGHT - 6}" text-anchor="middle">{across}</text>',
            f'<text x="{-(TOP + BOTTOM) / 2}" y="8" transform="rotate(-90)" text-anchor="middle">{up}</text>',
        ]
        svg = (
            f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{up} by {across}">'
            f"{''.join(grid + self._shapes)}</svg>"
        )
        legend = f'<div class="legend">{"".join(self._legend)}</div>' if self._legend else ""
        return Html(f"<figure>{svg}{legend}</figure>" if self._shapes else "")

    def _add(self, kind: str, shapes: str, name: str) -> None:
        if shapes:
            self._shapes.append(f'<g class="{escape(kind)}">{shapes}</g>')
            self._legend += [f'<span class="{escape(kind)}">{escape(name)}</span>'] if name else []

    def _x(self, value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * self.across.share(value), 1)

    def _y(self, value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * self.up.share(value), 1)


def learning_curve(
    curves: Mapping[str, Sequence[float | None]], best_round: int | None, recoveries: Sequence[int]
) -> Html:
    """Draws one metric's curves, of any lengths. `curves` holds each data set's value by round."""
    values = [value for curve in curves.values() for value in curve if value is not None]
    if not values:
        return Html()
    rounds = max(map(len, curves.values()))
    chart = Chart(Axis("round", 0, rounds, whole=True), Axis.around("", values))
    for round_ in sorted(set(recoveries)):
        chart.mark("recovery", round_, "recovery", 23)
    if best_round:
        chart.mark("best", best_round, f"best: round {best_round}")
    for dataset, curve in curves.items():
        shown = [*range(0, len(curve), math.ceil(rounds / MAX_POINTS)), len(curve) - 1] if curve else []
        chart.line(dataset, ((index + 1, curve[index]) for index in shown), dataset)
    return chart.markup()


def workers_over_time(steps: Sequence[tuple[float, int]], seconds: float) -> Html:
    """Draws a job of so many seconds, which had each number of workers from that step's second on."""
    most = max(workers for _, workers in steps)
    chart = Chart(Axis("seconds", 0, max(seconds, 1), whole=True), Axis("workers", 0, most, whole=True))
    chart.steps("train", steps)
    return chart.markup()
