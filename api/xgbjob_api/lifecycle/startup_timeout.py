"""`runPolicy.startupTimeoutSeconds`: frees the nodes and the quota of a job that has only some of its pods.

Otherwise two such jobs could block each other for ever. A job that has run keeps its nodes, though: spot
nodes that are given back may not come again, and the rows would have to be loaded anew.
"""

import hashlib
from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaId, ReplicaState
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff

BACKOFF = Backoff(10, 300)
"""The span within which the next try falls."""
QUOTA_SECONDS = 60
"""The longest wait for quota. No autoscaler adds any, so it need only cover a pod that is terminating."""


def retry_seconds(uid: str, give_backs: int) -> int:
    """The wait before the next try. It differs by job and by try, which breaks a tie between two jobs."""
    span = int(BACKOFF.delay(give_backs))
    return 2 + int.from_bytes(hashlib.sha256(f"{uid}/{give_backs}".encode()).digest()[:4]) % span


def deadline(table: ReplicaTable, essential: list[ReplicaId], timeout: int) -> datetime | None:
    """When the timeout runs out, if it is running."""
    since = table.ledger.incomplete_since
    return since and after(since, min(timeout, QUOTA_SECONDS) if _lacks_quota(table, essential) else timeout)


def release_if_stuck(table: ReplicaTable, essential: list[ReplicaId], timeout: int, uid: str) -> ReplicaTable:
    """Starts or stops the timeout, and retires all workers once it has run out.

    It runs only while one of the `essential` replicas lacks room, since the job can do without the others.
    The tracker stays, with the job's progress, unless quota is what the job lacks: it takes some too.
    """
    now = table.seen.now
    if all(table.state(replica_id) is ReplicaState.RUNNING for replica_id in table.needed):
        assembled = sorted(worker.index for worker in table.active)
        return table.note(incomplete_since=None, give_backs=0, assembled=assembled)
    if not (_is_incomplete(table, essential) or _lacks_quota(table, essential)):
        return table.note(incomplete_since=None)
    table = table.note(incomplete_since=table.ledger.incomplete_since or stamp(now))
    if (end := deadline(table, essential, timeout)) and now < end:
        return table
    give_backs = table.ledger.give_backs + 1
    return table.retire(table.wanted if _lacks_quota(table, essential) else table.workers).note(
        incomplete_since=None,
        give_backs=give_backs,
        not_before=after(now, retry_seconds(uid, give_backs)),
        recovery=None,
    )


def _lacks_quota(table: ReplicaTable, essential: list[ReplicaId]) -> bool:
    """Whether some replicas take up quota, as even one without a node does, while others are refused it."""
    error, exist = table.refusal, {table.replica(each) is not None for each in essential}
    return error is not None and error.reason == Reason.QUOTA_EXCEEDED and exist == {True, False}


def _is_incomplete(table: ReplicaTable, essential: list[ReplicaId]) -> bool:
    """Whether some workers hold nodes, and none of them rows, while another replica waits for one."""
    if table.ledger.assembled:
        return False
    waiting = (ReplicaState.UNPLACED, None) if table.refusal else (ReplicaState.UNPLACED,)
    holds = any(
        table.state(replica_id) in (ReplicaState.STARTING, ReplicaState.RUNNING)
        for replica_id in table.workers
    )
    return holds and any(table.state(replica_id) in waiting for replica_id in essential)
