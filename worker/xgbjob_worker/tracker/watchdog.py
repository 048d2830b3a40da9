"""Tells a hang from hard work, and finds who is at fault.

Time alone proves nothing, since a load or a round may take hours. But a rank that lives sends pulses, and
one that works uses CPU time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from xgbjob_api.protocol.report import Culprit
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Presence, Roster

START_SECONDS = 20
"""The least time that a running worker gets to send its first pulse."""
GPU_ROUNDS = 20
"""Waiting in NCCL burns CPU time, so GPU ranks count as stalled after this many rounds' time without one."""


def absentees(roster: Roster, ended: int, now: float, timeout: float) -> Iterator[Culprit]:
    """Workers that have exited, are silent, or have not come out of a generation that is over."""
    blamed = {culprit.index for culprit in roster.culprits}
    seated = roster.seated
    present = Counter(presence.identity.index for presence in seated)
    for index, seat in enumerate(roster.seats):
        since = roster.running_since.get((index, seat.attempt), now)
        missing = present[index] * len(roster.seats) < roster.world
        if index in blamed or roster.superseded(index, seat.attempt):
            continue
        if seat.state == "Exited":
            message = f"worker-{index} exited while the job still needed it"
            yield Culprit(index=index, attempt=seat.attempt, reason="Exited", message=message)
        elif missing and now - since > max(timeout, START_SECONDS):
            message = f"worker-{index} runs, but has not reached the tracker"
            yield Culprit(index=index, attempt=seat.attempt, reason="Silent", message=message)
    for presence in seated:
        inside = presence.pulse.generation
        if now - presence.heard > timeout:
            yield _blame(presence, "Silent", f"has been silent for {timeout:g} s: frozen, cut off or gone")
        elif inside is not None and inside <= ended and now - presence.worked > timeout:
            yield _blame(presence, "Stalled", f"has been stuck for {timeout:g} s while the others wait")


def stalled(members: Sequence[Presence], last_round_at: float, now: float, timeout: float) -> bool:
    """Whether ranks that all live are waiting for each other."""
    pulses = [member.pulse for member in members]
    if not any(pulse.generation for pulse in pulses) or any(now - m.heard > timeout / 2 for m in members):
        return False
    lead = pulses[0]
    if members[0].on_gpu and lead.activity == Activity.BOOSTING and lead.round_seconds:
        return now - last_round_at > max(timeout, GPU_ROUNDS * lead.round_seconds)
    return all(now - member.worked > timeout for member in members)


def cut_off(members: Sequence[Presence]) -> Culprit | None:
    """The worker with the most broken links, after every rank has probed its peers."""
    broken: Counter[int] = Counter()
    for member in members:
        for peer in member.pulse.unreachable or []:
            broken.update([member.identity.rank, peer])
    if not broken:
        return None
    rank = max(broken, key=lambda rank: (broken[rank], rank))
    return _blame(members[rank], "Stalled", "is cut off from other workers by the network")


def _blame(presence: Presence, reason: Literal["Silent", "Stalled"], predicate: str) -> Culprit:
    identity = presence.identity
    message = f"{presence.name} {predicate}"
    return Culprit(index=identity.index, attempt=identity.attempt, reason=reason, message=message)
