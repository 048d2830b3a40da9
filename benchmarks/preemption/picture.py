"""Draws the outcomes as an SVG. It has its own background, so that it reads the same on any page."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from benchmarks.preemption.plan import CONTENDERS, WORKERS, Plan
from benchmarks.preemption.results import Outcome, Result

WIDTH, HEIGHT = 880, 390
LEFT, RIGHT, TOP, BOTTOM = 66, 540, 104, 312
"""The edges of the chart of rounds."""
BARS_LEFT, BARS_RIGHT = 590, 856
INK, MUTED, RULE, SPELL = "#1f2328", "#59636e", "#d1d9e0", "#eef1f4"
COLORS = {"xgbjob": "#0969da", "restart": "#bc4c00", "ray": "#8250df"}
PAUSE_SECONDS = 2
"""A longer time with no new round is drawn flat."""

Scale = Callable[[float], float]


def draw(plan: Plan, found: Mapping[str, Outcome]) -> str:
    unbroken = next(iter(found.values())).unbroken.seconds
    title = f"{len(plan.trace)} preemptions in a job of {unbroken / 60:.0f} minutes on {WORKERS} workers"
    summary = ", ".join(f"{CONTENDERS[name]} {its.waste:.0%}" for name, its in found.items())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" role="img" '
        f'font-family="Helvetica, Arial, \'DejaVu Sans\', sans-serif" font-size="13" fill="{MUTED}">',
        f"<title>{title}. Worker time wasted: {summary}.</title>",
        f'<rect x="1" y="1" width="{WIDTH - 2}" height="{HEIGHT - 2}" rx="8" fill="#fff" stroke="{RULE}"/>',
        _text(24, 38, title, fill=INK, font_size=19, font_weight="bold"),
        *_rounds(plan, found),
        *_waste(found),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _rounds(plan: Plan, found: Mapping[str, Outcome]) -> Iterator[str]:
    """Each contender's rounds over time, under the trace."""
    longest = max(plan.trace[-1].new_node_at, *(its.preempted.seconds for its in found.values()))

    def x(seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / longest, 1)

    def y(rounds: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * rounds / plan.rounds, 1)

    yield _text(24, 72, "Rounds trained", fill=INK, font_size=14, font_weight="bold")
    for loss in plan.trace:
        if loss.new_node_at > loss.at:
            yield _box(x(loss.at), TOP, x(loss.new_node_at) - x(loss.at), BOTTOM - TOP, SPELL)
        yield _marker(x(loss.at), TOP - 12, warned=bool(loss.notice))
    for rounds in (0, plan.rounds // 2, plan.rounds):
        yield f'<path d="M{LEFT} {y(rounds)}H{RIGHT}" stroke="{RULE}"/>'
        yield _text(LEFT - 8, y(rounds) + 4, f"{rounds:,}", text_anchor="end")
    for minute in range(0, int(longest / 60) + 1, 5 if longest > 600 else 1):
        yield _text(x(60 * minute), BOTTOM + 19, f"{minute} min" if minute else "0", text_anchor="middle")
    for name, its in reversed(list(found.items())):
        yield _line(its.preempted, x, y, COLORS[name], 3 if name == "xgbjob" else 2)
    yield from _legend(HEIGHT - 26)


def _line(result: Result, x: Scale, y: Scale, color: str, width: int) -> str:
    points = [(0.0, 0)]
    for (then, before), (now, rounds) in pairwise([(0.0, 0), *result.progress]):
        points += [(now, before)] * (now - then > PAUSE_SECONDS) + [(now, rounds)]
    kept = [points[0]]
    for point in points:  # A point for every second pixel is enough.
        if abs(x(point[0]) - x(kept[-1][0])) + abs(y(point[1]) - y(kept[-1][1])) >= 2 or point is points[-1]:
            kept.append(point)
    path = " ".join(f"{x(seconds)},{y(rounds)}" for seconds, rounds in kept)
    style = f'fill="none" stroke="{color}" stroke-width="{width}" stroke-linejoin="round"'
    return f'<polyline points="{path}" {style}/>'


def _legend(y: int) -> Iterator[str]:
    yield _marker(LEFT + 5, y - 4, warned=False)
    yield _text(LEFT + 16, y, "node lost")
    yield _marker(LEFT + 110, y - 4, warned=True)
    yield _text(LEFT + 121, y, "node lost with notice")
    yield _box(LEFT + 282, y - 12, 22, 15, SPELL)
    yield _text(LEFT + 310, y, "no capacity")


def _waste(found: Mapping[str, Outcome]) -> Iterator[str]:
    """A bar for each contender's share, with its wall time and what became of its model."""
    yield _text(BARS_LEFT, 72, "Worker time wasted", fill=INK, font_size=14, font_weight="bold")
    most = max(0.5, *(its.waste for its in found.values()))
    for position, (name, its) in enumerate(found.items()):
        top, length = TOP + 84 * position, (BARS_RIGHT - BARS_LEFT - 66) * max(0, its.waste) / most
        minutes, seconds = divmod(round(its.preempted.seconds), 60)
        model = "the same model" if its.same_model else "another model"
        yield _text(BARS_LEFT, top + 4, CONTENDERS[name], fill=COLORS[name], font_size=15, font_weight="bold")
        yield _box(BARS_LEFT, top + 13, length, 20, COLORS[name])
        share = f"{its.waste:.1%}"
        yield _text(BARS_LEFT + length + 8, top + 29, share, fill=INK, font_size=16, font_weight="bold")
        yield _text(BARS_LEFT, top + 51, f"{minutes} min {seconds} s, {model}")


def _marker(x: float, y: float, *, warned: bool) -> str:
    return f'<path d="M{x - 5:.1f} {y - 4}h10l-5 9z" fill="{"#fff" if warned else INK}" stroke="{INK}"/>'


def _box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def _text(x: float, y: float, text: str, **style: object) -> str:
    attributes = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in style.items())
    return f'<text x="{x:.1f}" y="{y:.1f}"{attributes}>{text}</text>'
