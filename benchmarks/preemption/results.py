"""What a run records, and the table that compares the contenders."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.preemption.plan import CONTENDERS, WORKERS, Plan, Run

MOST_WASTE = 0.1
MOST_OF_THE_BEST = 0.2


class Held(NamedTuple):
    """The time for which a worker's pod had a node, whatever it did there."""

    pod: str
    since: float
    until: float


@dataclass(frozen=True)
class Result:
    """One finished run. Times are seconds since the job was submitted."""

    seconds: float
    trees_sha256: str
    losses: int
    """The preemptions that hit one of its pods."""
    held: list[Held]
    progress: list[tuple[float, int]]
    """The rounds that its model had, over time."""

    @property
    def worker_seconds(self) -> float:
        return sum(each.until - each.since for each in self.held)

    def save(self, run: Run) -> None:
        run.result.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, run: Run) -> Self | None:
        if not run.result.exists():
            return None
        fields = json.loads(run.result.read_text())
        return cls(**fields | {"held": [Held(*each) for each in fields["held"]]})


@dataclass(frozen=True)
class Outcome:
    """What the trace did to one contender."""

    unbroken: Result
    preempted: Result

    @property
    def wasted_seconds(self) -> float:
        """The worker time that it held, beyond what its own unbroken run held."""
        return self.preempted.worker_seconds - self.unbroken.worker_seconds

    @property
    def waste(self) -> float:
        return self.wasted_seconds / self.preempted.worker_seconds

    @property
    def same_model(self) -> bool:
        return self.preempted.trees_sha256 == self.unbroken.trees_sha256


def outcomes(home: Path) -> dict[str, Outcome]:
    """The outcomes of the contenders whose runs have both finished."""
    found = {name: [Result.load(Run(home, name, hit)) for hit in (False, True)] for name in CONTENDERS}
    return {name: Outcome(unbroken, hit) for name, (unbroken, hit) in found.items() if unbroken and hit}


def table(plan: Plan, found: Mapping[str, Outcome]) -> str:
    """The comparison in Markdown, and how it stands to the targets."""
    cells = {
        "wall time, unbroken": lambda its: f"{its.unbroken.seconds:,.0f} s",
        "wall time, preempted": lambda its: f"{its.preempted.seconds:,.0f} s",
        "losses met": lambda its: f"{its.preempted.losses} of {len(plan.trace)}",
        "worker time held, unbroken": lambda its: f"{its.unbroken.worker_seconds:,.0f} s",
        "worker time held, preempted": lambda its: f"{its.preempted.worker_seconds:,.0f} s",
        "worker time wasted": lambda its: f"{its.wasted_seconds:,.0f} s, **{its.waste:.1%}**",
        "the trees of its unbroken run": lambda its: "yes" if its.same_model else "no",
    }
    rows = [["", *(CONTENDERS[name] for name in found)], ["---"] * (1 + len(found))]
    rows += [[title, *map(cell, found.values())] for title, cell in cells.items()]
    job = f"{plan.rows:,} rows, {plan.rounds:,} rounds, {WORKERS} workers with {plan.cpu} of a core each"
    return "\n".join([job, "", *(f"| {' | '.join(row)} |" for row in rows), "", *_verdicts(found)])


def _verdicts(found: Mapping[str, Outcome]) -> list[str]:
    def verdict(text: str, value: float, target: float) -> str:
        return f"{text}. The target is at most {target:.0%}: {'met' if value <= target else 'MISSED'}."

    if not (ours := found.get("xgbjob")):
        return []
    lines = [verdict(f"xgbjob wastes {ours.waste:.1%} of the worker time", ours.waste, MOST_WASTE)]
    if others := [its.waste for name, its in found.items() if name != "xgbjob"]:
        ratio = ours.waste / min(others)
        lines.append(verdict(f"That is {ratio:.0%} of the best other share", ratio, MOST_OF_THE_BEST))
    return lines
