"""The report's charts, as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 520, 266
LEFT, RIGHT, TOP, BOTTOM = 52, 506, 34, 228
MAX_POINTS = 600


def learning_curve(
    curves: Mapping[str, Sequence[float | None]], best_round: int | None, recoveries: Sequence[int]
) -> str:
    """Draws one metric's curves. `curves` holds each data set's value by round; None where not finite."""
    values = [value for curve in curves.values() for value in curve if value is not None]
    if not values:
        return ""
    rounds = max(map(len, curves.values()))
    low, high = min(values), max(values)
    margin = max((high - low) / 20, abs(high) * 1e-6) or 1
    low, high = low - margin, high + margin

    axes = _Axes(rounds, low, high)
    x, y = axes.x, axes.y

    def mark(kind: str, round_: int, label: str, height: int) -> str:
        anchor = "end" if round_ > 0.85 * rounds else "middle"
        return (
            f'<g class="{kind}"><line x1="{x(round_)}" x2="{x(round_)}" y1="{height + 3}" y2="{BOTTOM}"/>'
            f'<text x="{x(round_)}" y="{height}" text-anchor="{anchor}">{label}</text></g>'
        )

    shapes = axes.grid(_ticks(low, high))
    shapes += [mark("recovery", round_, "recovery", 26) for round_ in sorted(set(recoveries))]
    shapes += [mark("best", best_round, f"best: round {best_round}", 12)] if best_round else []
    shown = [*range(0, rounds, math.ceil(rounds / MAX_POINTS)), rounds - 1]
    for place, (dataset, curve) in enumerate(curves.items()):
        points = " ".join(f"{x(i + 1)},{y(value)}" for i in shown if (value := curve[i]) is not None)
        shapes.append(
            f'<g class="{escape(dataset)}"><polyline points="{points}"/>'
            f'<text x="{LEFT + 50 * place}" y="{HEIGHT - 4}">● {escape(dataset)}</text></g>'
        )
    return _svg(shapes)


def workers_over_time(steps: Sequence[tuple[float, int]], seconds: float) -> str:
    """Draws a job of so many seconds, which had each number of workers from that step's second on."""
    most = max(workers for _, workers in steps)
    axes = _Axes(max(seconds, 1), 0, most)
    ends = [*(start for start, _ in steps[1:]), axes.end]
    points = " ".join(
        f"{axes.x(moment)},{axes.y(workers)}"
        for (start, workers), end in zip(steps, ends, strict=True)
        for moment in (start, end)
    )
    grid = axes.grid([tick for tick in _ticks(0, most) if tick == int(tick)], unit=" s")
    return _svg([*grid, f'<g class="train"><polyline points="{points}"/></g>'])


@dataclass(frozen=True)
class _Axes:
    """Places values from 0 to `end` across, and from `low` to `high` upwards."""

    end: float
    low: float
    high: float

    def x(self, value: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * min(value, self.end) / self.end:.1f}"

    def y(self, value: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * (value - self.low) / (self.high - self.low):.1f}"

    def grid(self, heights: Sequence[float], unit: str = "") -> list[str]:
        """Draws a labelled line at each height, and whole numbers along the bottom."""
        lines = [
            f'<line x1="{LEFT}" x2="{RIGHT}" y1="{self.y(tick)}" y2="{self.y(tick)}"/>'
            f'<text x="{LEFT - 6}" y="{self.y(tick)}" dy="4" text-anchor="end">{tick:.4g}</text>'
            for tick in heights
        ]
        return lines + [
            f'<text x="{self.x(tick)}" y="{BOTTOM + 16}" text-anchor="middle">{tick:.0f}{unit}</text>'
            for tick in _ticks(0, self.end)
            if tick == int(tick)
        ]


def _svg(shapes: Sequence[str]) -> str:
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">{"".join(shapes)}</svg>'


def _ticks(low: float, high: float) -> list[float]:
    """Three to six round numbers between the bounds."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 6)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
