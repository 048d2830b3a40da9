"""`runPolicy.startupTimeoutSeconds`: frees the nodes of a job that is only partly scheduled.

Otherwise two such jobs could block each other for ever.
"""

import hashlib
from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.retry import Backoff

BACKOFF = Backoff(10, 300)
"""The span within which the next try falls."""


def retry_seconds(uid: str, give_backs: int) -> int:
    """The wait before the next try. It differs by job and by try, which breaks a tie between two jobs."""
    span = int(BACKOFF.delay(give_backs))
    return 2 + int.from_bytes(hashlib.sha256(f"{uid}/{give_backs}".encode()).digest()[:4]) % span


def deadline(table: ReplicaTable, timeout: int) -> datetime | None:
    """When the timeout runs out, if it is running."""
    since = table.ledger.incomplete_since
    return since and after(since, timeout)


def release_if_stuck(table: ReplicaTable, timeout: int, uid: str) -> ReplicaTable:
    """Starts or stops the timeout, and retires all workers once it has run out."""
    now = table.seen.now
    if all(table.state(replica_id) is ReplicaState.RUNNING for replica_id in table.wanted):
        return table.note(incomplete_since=None, give_backs=0)
    if not _is_incomplete(table):
        return table.note(incomplete_since=None)
    since = table.ledger.incomplete_since or stamp(now)
    if now < after(since, timeout):
        return table.note(incomplete_since=since)
    give_backs = table.ledger.give_backs + 1
    return table.retire(table.workers).note(
        incomplete_since=None,
        give_backs=give_backs,
        not_before=after(now, retry_seconds(uid, give_backs)),
        recovery=None,
    )


def _is_incomplete(table: ReplicaTable) -> bool:
    """Whether some workers hold nodes while another replica waits for one."""
    waiting = (ReplicaState.UNPLACED, None) if table.seen.retryable_error else (ReplicaState.UNPLACED,)
    holds = any(
        table.state(replica_id) in (ReplicaState.STARTING, ReplicaState.RUNNING)
        for replica_id in table.workers
    )
    return holds and any(table.state(replica_id) in waiting for replica_id in table.wanted)
