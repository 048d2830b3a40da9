"""The seeded trace: which node is preempted when, with what notice, and when another takes its place."""

import random
from dataclasses import dataclass

NOTICE_SECONDS = 30
FIRST, LAST = 0.05, 0.9
"""The part of the unbroken time in which losses fall. No job is faster, so each meets them all."""
SHORTEST_SPELL, LONGEST_SPELL = 0.1, 0.15
"""How long a spell of no capacity lasts, as a share of the unbroken time."""


@dataclass(frozen=True)
class Preemption:
    """The loss of one node. Times are seconds since the job was submitted."""

    at: float
    node: int
    notice: int
    """The seconds from SIGTERM, which comes at `at`, to SIGKILL. With 0 there is no SIGTERM."""
    new_node: int
    new_node_at: float
    """The same as `at`, except in a spell of no capacity."""


def draw(seed: int, seconds: float, losses: int, nodes: int) -> list[Preemption]:
    """Returns one loss in each of `losses` equal stretches of time, half of them with notice.

    One loss in each half of the trace begins a spell, until whose end no new node comes.
    """
    dice, half = random.Random(seed), losses // 2
    times = [seconds * (FIRST + (LAST - FIRST) * (n + dice.random()) / losses) for n in range(losses)]
    warned = dice.sample(range(losses), half)
    starts = [times[first + dice.randrange(max(1, half - 1))] for first in (0, half)]
    spells = [(start, start + seconds * dice.uniform(SHORTEST_SPELL, LONGEST_SPELL)) for start in starts]
    arrivals, trace = dict.fromkeys(range(nodes), 0.0), []
    for number, at in enumerate(times):
        del arrivals[node := dice.choice([node for node, since in arrivals.items() if since < at])]
        arrivals[new := nodes + number] = next((end for start, end in spells if start <= at < end), at)
        trace.append(Preemption(at, node, NOTICE_SECONDS * (number in warned), new, arrivals[new]))
    return trace
