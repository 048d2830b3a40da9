"""`status.ledger.losses`: which replicas were lost and why, for the tracker's report and kept logs.

They stand in the ledger because the tracker may be among them, and its successor must still be told.
"""

from xgbjob_api.ledger import Loss
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.failures import diagnose
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable

MOST_LOSSES = 16
LONGEST_CAUSE = 500
"""Shorter than other messages, since status holds so many of them."""


def record(table: ReplicaTable, stall_timeout: int) -> ReplicaTable:
    """Adds the replicas that have just failed to the latest losses."""
    known = {(loss.replica, loss.attempt) for loss in table.ledger.losses}
    new = [
        Loss(
            replica=replica_id.name,
            attempt=replica_id.attempt,
            reason=failure.reason,
            message=shorten(failure.message, LONGEST_CAUSE),
            time=stamp(table.seen.now),
            node=replica.node if (replica := table.replica(replica_id)) else None,
        )
        for replica_id in table.wanted
        if (failure := diagnose(table, replica_id, stall_timeout))
        and (replica_id.name, replica_id.attempt) not in known
    ]
    return table.note(losses=[*table.ledger.losses, *new[:MOST_LOSSES]][-MOST_LOSSES:]) if new else table
