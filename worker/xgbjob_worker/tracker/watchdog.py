"""Tells a hang from hard work, and finds who is at fault.

Time alone proves nothing, since a load or a round may take hours. But a rank that lives sends pulses, and
one that works uses CPU time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from xgbjob_api.protocol.report import UnhealthyWorker
from xgbjob_api.reasons import Reason
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Membership, RankState

START_SECONDS = 20
"""The least time that a running worker gets to send its first pulse."""
GPU_ROUNDS = 20
"""Waiting in NCCL burns CPU time, so GPU ranks count as stalled after this many rounds' time without one."""


def absentees(membership: Membership, ended: int, now: float, timeout: float) -> Iterator[UnhealthyWorker]:
    """Workers that have exited, are silent, or have not come out of a generation that is over."""
    blamed = {unhealthy.index for unhealthy in membership.unhealthy_workers}
    seated = membership.seated
    present = Counter(rank_state.identity.index for rank_state in seated)
    for index, worker_state in enumerate(membership.worker_states):
        since = membership.running_since.get((index, worker_state.attempt), now)
        missing = present[index] * len(membership.worker_states) < membership.world
        if index in blamed or membership.superseded(index, worker_state.attempt):
            continue
        if worker_state.state == "Exited":
            message = f"worker-{index} exited while the job still needed it"
            yield UnhealthyWorker(
                index=index, attempt=worker_state.attempt, reason=Reason.EXITED, message=message
            )
        elif missing and now - since > max(timeout, START_SECONDS):
            message = f"worker-{index} runs, but has not reached the tracker"
            yield UnhealthyWorker(
                index=index, attempt=worker_state.attempt, reason=Reason.SILENT, message=message
            )
    for rank_state in seated:
        inside = rank_state.heartbeat.generation
        if now - rank_state.heard > timeout:
            yield _blame(
                rank_state, Reason.SILENT, f"has been silent for {timeout:g} s: frozen, cut off or gone"
            )
        elif inside is not None and inside <= ended and now - rank_state.worked > timeout:
            yield _blame(
                rank_state, Reason.STALLED, f"has been stuck for {timeout:g} s while the others wait"
            )


def stalled(members: Sequence[RankState], last_round_at: float, now: float, timeout: float) -> bool:
    """Whether ranks that all live are waiting for each other."""
    pulses = [member.heartbeat for member in members]
    if not any(heartbeat.generation for heartbeat in pulses) or any(
        now - m.heard > timeout / 2 for m in members
    ):
        return False
    lead = pulses[0]
    if members[0].on_gpu and lead.activity == Activity.BOOSTING and lead.round_seconds:
        return now - last_round_at > max(timeout, GPU_ROUNDS * lead.round_seconds)
    return all(now - member.worked > timeout for member in members)


def cut_off(members: Sequence[RankState]) -> UnhealthyWorker | None:
    """The worker with the most broken links, after every rank has probed its peers."""
    broken: Counter[int] = Counter()
    for member in members:
        for peer in member.heartbeat.unreachable or []:
            broken.update([member.identity.rank, peer])
    if not broken:
        return None
    rank = max(broken, key=lambda rank: (broken[rank], rank))
    return _blame(members[rank], Reason.STALLED, "is cut off from other workers by the network")


def _blame(
    rank_state: RankState, reason: Literal[Reason.SILENT, Reason.STALLED], predicate: str
) -> UnhealthyWorker:
    identity = rank_state.identity
    message = f"{rank_state.name} {predicate}"
    return UnhealthyWorker(index=identity.index, attempt=identity.attempt, reason=reason, message=message)
