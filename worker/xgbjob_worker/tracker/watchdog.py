"""Tells a hang from hard work, and finds the worker that is at fault.

Time alone proves nothing, since a load or a round may take hours. But a rank that lives sends heartbeats, and
one that works uses CPU time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from xgbjob_api.protocol.report import UnhealthyWorker
from xgbjob_api.reasons import Reason
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Membership, RankState

START_SECONDS = 20
"""The least time that a running worker gets to send its first heartbeat."""
GPU_ROUNDS = 20
"""After how many rounds' time without one GPU ranks count as stalled, since waiting in NCCL uses CPU time."""


def unhealthy_workers(
    membership: Membership, ended: int, now: float, timeout: float
) -> Iterator[UnhealthyWorker]:
    """Finds workers that have exited, are silent, or have not come out of a generation that is over."""
    marked = {unhealthy.index for unhealthy in membership.unhealthy_workers}
    ranks = membership.current
    present = Counter(rank.identity.index for rank in ranks)
    for index in membership.active:
        worker = membership.worker_states[index]
        since = membership.running_since.get((index, worker.attempt), now)
        missing = present[index] * len(membership.active) < membership.world
        if index in marked or membership.superseded(index, worker.attempt):
            continue
        if worker.state == "Exited":
            message = f"worker-{index} exited while the job still needed it"
            yield UnhealthyWorker(index=index, attempt=worker.attempt, reason=Reason.EXITED, message=message)
        elif missing and now - since > max(timeout, START_SECONDS):
            message = f"worker-{index} runs, but has not reached the tracker"
            yield UnhealthyWorker(index=index, attempt=worker.attempt, reason=Reason.SILENT, message=message)
    for rank in ranks:
        inside = rank.heartbeat.generation
        if now - rank.heard_at > timeout:
            what = f"has been silent for {timeout:g} s: frozen, cut off or gone"
            yield worker_of(rank, Reason.SILENT, what)
        elif inside is not None and inside <= ended and now - rank.worked_at > timeout:
            yield worker_of(rank, Reason.STALLED, f"has been stuck for {timeout:g} s while the others wait")


def stalled(ranks: Sequence[RankState], last_round_at: float, now: float, timeout: float) -> bool:
    """Whether ranks that all live are waiting for each other."""
    communicating = any(rank.heartbeat.generation for rank in ranks)
    if not communicating or any(now - rank.heard_at > timeout / 2 for rank in ranks):
        return False
    first = ranks[0].heartbeat
    if ranks[0].on_gpu and first.activity == Activity.BOOSTING and first.round_seconds:
        return now - last_round_at > max(timeout, GPU_ROUNDS * first.round_seconds)
    return all(now - rank.worked_at > timeout for rank in ranks)


def cut_off(ranks: Sequence[RankState]) -> UnhealthyWorker | None:
    """Finds the worker with the most broken links, after every rank has probed its peers."""
    broken: Counter[int] = Counter()
    for number, rank in enumerate(ranks):
        for peer in rank.heartbeat.unreachable or []:
            broken.update([number, peer])
    if not broken:
        return None
    worst = max(broken, key=lambda number: (broken[number], number))
    return worker_of(ranks[worst], Reason.STALLED, "is cut off from other workers by the network")


def worker_of(rank: RankState, reason: Reason, what: str) -> UnhealthyWorker:
    """Describes a rank's worker as unhealthy. `what` completes a sentence that begins with its name."""
    index, attempt = rank.identity.index, rank.identity.attempt
    return UnhealthyWorker(index=index, attempt=attempt, reason=reason, message=f"{rank.name} {what}")
