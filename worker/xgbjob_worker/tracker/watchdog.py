"""Tells a hang from hard work, and finds the worker that is at fault.

Time alone proves nothing, since a load or a round may take hours. But a rank that lives sends heartbeats, and
one that works uses CPU time. On a GPU some waits use it too, as `rank/nccl.py` explains. So there the clock
also limits whatever is known to be short.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from xgbjob_api.protocol.report import UnhealthyWorker
from xgbjob_api.reasons import Reason
from xgbjob_worker.protocol import Activity
from xgbjob_worker.tracker.membership import Membership, RankState

START_SECONDS = 20
"""The least time that a running worker gets to send its first heartbeat."""
RESTART_SECONDS = 15
"""The least time that a stuck rank gets to restart in its pod, which keeps its rows."""
CONNECT_SECONDS = 60
"""The least time that NCCL gets to connect on a second try, so that a short stall timeout fails no job."""
SECONDS_PER_BIN = 0.001
"""What the exchange of sketches may take on top of the stall timeout. It is enough for 64 ranks at 10 MB/s.

A sketch has up to 48 entries of 16 bytes for each bin (`SketchSummaryBudget` in src/common/quantile.h), and
goes up and down a tree of the ranks.
"""
GPU_ROUNDS = 20
"""After how many rounds' time without one GPU ranks count as stalled, however busy they are."""
GPU_TIMEOUTS = 30
"""After how many stall timeouts in one call of XGBoost they do, while no round has been timed."""


def unhealthy_workers(
    membership: Membership, ended: int, now: float, timeout: float
) -> Iterator[UnhealthyWorker]:
    """Finds workers that have exited, are silent, or have not come out of a generation that is over."""
    marked = {unhealthy.index for unhealthy in membership.unhealthy_workers}
    ranks = membership.current
    present = Counter(rank.identity.index for rank in ranks)
    for index, worker in enumerate(membership.worker_states):
        since = membership.running_since.get((index, worker.attempt), now)
        missing = index in membership.active and present[index] * len(membership.active) < membership.world
        if index in marked or membership.superseded(index, worker.attempt):
            continue
        if worker.state == "Exited":
            message = f"worker-{index} exited while the job still needed it"
            yield UnhealthyWorker(index=index, attempt=worker.attempt, reason=Reason.EXITED, message=message)
        elif missing and now - since > max(timeout, START_SECONDS):
            message = f"worker-{index} runs, but has not reached the tracker"
            yield UnhealthyWorker(index=index, attempt=worker.attempt, reason=Reason.SILENT, message=message)
    stuck = max(timeout, RESTART_SECONDS)
    for rank in ranks:
        inside = rank.heartbeat.generation
        if now - rank.heard_at > timeout:
            what = f"has been silent for {timeout:g} s: frozen, cut off or gone"
            yield worker_of(rank, Reason.SILENT, what)
        elif inside is not None and inside <= ended and now - rank.worked_at > stuck:
            yield worker_of(rank, Reason.STALLED, f"has been stuck for {stuck:g} s while the others wait")


def stall_of(
    ranks: Sequence[RankState], last_round_at: float, now: float, timeout: float, *, again: bool = False
) -> str | None:
    """Says how ranks that all live are waiting for each other, if they are. `again` follows a vain try."""
    communicating = any(rank.heartbeat.generation for rank in ranks)
    if not communicating or any(now - rank.heard_at > timeout / 2 for rank in ranks):
        return None
    if any(rank.heartbeat.connecting for rank in ranks):
        limit = max(timeout, CONNECT_SECONDS) if again else timeout
        return f"NCCL did not connect the ranks within {limit:g} s" if now - last_round_at > limit else None
    if ranks[0].on_gpu and (stall := _stall_in_nccl(ranks, now - last_round_at, now, timeout)):
        return stall
    idle = all(now - rank.worked_at > timeout for rank in ranks)
    return f"the ranks waited for each other for {timeout:g} s" if idle else None


def _stall_in_nccl(ranks: Sequence[RankState], waited: float, now: float, timeout: float) -> str | None:
    """Finds a stall of ranks that may look busy, and have `waited` so long for a round."""
    first = ranks[0].heartbeat
    if first.activity == Activity.BOOSTING and first.round_seconds:
        limit = max(timeout, GPU_ROUNDS * first.round_seconds)
        return f"the ranks finished no round for {limit:.0f} s" if waited > limit else None
    limit = timeout + SECONDS_PER_BIN * first.sketch_bins
    if all(rank.heartbeat.sketch_bins and now - rank.checked_at > limit for rank in ranks):
        return f"the ranks did not exchange their sketches within {limit:.0f} s"
    limit = GPU_TIMEOUTS * timeout
    before_rounds = first.activity in (Activity.BUILDING, Activity.BOOSTING)
    if before_rounds and all(now - rank.checked_at > limit for rank in ranks):
        return f"the ranks were in one call of XGBoost for {limit:g} s"
    return None


def cut_off(ranks: Sequence[RankState]) -> Iterator[UnhealthyWorker]:
    """Finds the workers without which no link is broken, after every rank has probed its peers.

    Those with the most broken links go first. So of a cut between nodes it finds all of the smaller side.
    """
    workers = {rank.identity.index: rank for rank in ranks}
    broken = [
        {rank.identity.index, ranks[peer].identity.index}
        for rank in ranks
        for peer in rank.heartbeat.unreachable or []
    ]
    while broken:
        counts = Counter(index for link in broken for index in link)
        _, worst = max((count, index) for index, count in counts.items())
        yield worker_of(workers[worst], Reason.STALLED, "is cut off from other workers by the network")
        broken = [link for link in broken if worst not in link]


def worker_of(rank: RankState, reason: Reason, what: str) -> UnhealthyWorker:
    """Describes a rank's worker as unhealthy. `what` completes a sentence that begins with its name."""
    index, attempt = rank.identity.index, rank.identity.attempt
    return UnhealthyWorker(index=index, attempt=attempt, reason=reason, message=f"{rank.name} {what}")
