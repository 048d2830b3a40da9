"""Lets workers that have been replaced or scaled away train on, until their tracker changes over.

The ledger moves past such a worker at once, as past any other, so nothing more is stored.
"""

from xgbjob_api.lifecycle.observation import Replica, ReplicaState, Role
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import LeavingWorker, WorkerId


def leaving_workers(table: ReplicaTable) -> list[LeavingWorker]:
    """The former attempts that still run, and how long each may."""
    in_the_way = _lacks_room(table)
    return [
        LeavingWorker(
            index=replica.id.index,
            attempt=replica.id.attempt,
            seconds=0 if in_the_way else replica.notice_seconds,
        )
        for replica in sorted(table.seen.replicas, key=lambda replica: replica.id)
        if replica.id.role is Role.WORKER and table.is_former(replica)
        if replica.state is ReplicaState.RUNNING or replica.notice_seconds is not None
    ]


def is_spared(table: ReplicaTable, replica: Replica) -> bool:
    """Whether a former attempt is not to be stopped yet, since it still trains or hands over its rounds."""
    if table.report is None or replica.id.role is not Role.WORKER:
        return False
    worker = WorkerId(index=replica.id.index, attempt=replica.id.attempt)
    at_work = worker in table.report.training or worker in table.report.terminating
    return at_work and replica.state is ReplicaState.RUNNING


def _lacks_room(table: ReplicaTable) -> bool:
    """Whether a new worker waits for what a former one may hold: quota, a node, a GPU or a volume."""
    if table.refusal or table.ledger.not_before:
        return True
    waiting = (ReplicaState.UNPLACED, ReplicaState.STARTING)
    return any(each and each.reason and each.state in waiting for each in map(table.replica, table.active))
