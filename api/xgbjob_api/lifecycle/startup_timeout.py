"""Giving workers back when the rest do not come, so that two half-placed jobs cannot block each other."""

import hashlib
from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.replicas import ReplicaTable

LONGEST_DELAY = 300


def retry_seconds(uid: str, give_backs: int) -> int:
    """Differs between jobs and between tries, which breaks a tie between rivals."""
    span = min(5 << min(give_backs, 10), LONGEST_DELAY)
    return 2 + int.from_bytes(hashlib.sha256(f"{uid}/{give_backs}".encode()).digest()[:4]) % span


def patience_ends(table: ReplicaTable, timeout: int) -> datetime | None:
    since = table.ledger.incomplete_since
    return since and after(since, timeout)


def give_back_if_stuck(table: ReplicaTable, timeout: int, uid: str) -> ReplicaTable:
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
    waiting = (ReplicaState.UNPLACED, None) if table.seen.retryable_error else (ReplicaState.UNPLACED,)
    holds = any(
        table.state(replica_id) in (ReplicaState.STARTING, ReplicaState.RUNNING)
        for replica_id in table.workers
    )
    return holds and any(table.state(replica_id) in waiting for replica_id in table.wanted)
