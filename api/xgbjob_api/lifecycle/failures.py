"""Whether a member is lost, and who is to blame."""

import signal
from dataclasses import dataclass
from enum import Enum, auto

from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED
from xgbjob_api.reasons import Reason

_SIGNALS = {128 + number: number.name for number in signal.Signals}
_MORE_MEMORY = {
    Role.WORKER: "raise spec.resources.memory, add workers, or set spec.data.externalMemory",
    Role.TRACKER: "it holds the whole model, so raise the memory limit in spec.trackerTemplate",
}
_OWN_MEMORY = {
    Role.WORKER: "set spec.resources.memory",
    Role.TRACKER: "raise the memory request in spec.trackerTemplate",
}


class Blame(Enum):
    INFRASTRUCTURE = auto()
    """Never counts against `backoffLimit`."""
    UNKNOWN = auto()
    """Counts when it happens again before a round is finished, so that nothing loops forever."""
    CRASH = auto()
    """Always counts."""
    MANIFEST = auto()
    """Would happen again, so it fails the job."""


@dataclass(frozen=True)
class ReplicaFailure:
    id: ReplicaId
    blame: Blame
    reason: str
    message: str


def diagnose(table: ReplicaTable, replica_id: ReplicaId, stall_timeout: int) -> ReplicaFailure | None:
    replica = table.replica(replica_id)
    if replica is None:
        if table.was_started(replica_id):
            return ReplicaFailure(
                replica_id, Blame.INFRASTRUCTURE, Reason.DELETED, f"{replica_id.name} was deleted"
            )
        return None
    loss = _death(replica) or _accusation(table, replica_id) or _silence(table, replica_id, stall_timeout)
    if loss is None and table.was_succeeded(replica_id):
        return ReplicaFailure(
            replica_id, Blame.INFRASTRUCTURE, Reason.REPLACED, f"{replica_id.name} was replaced"
        )
    return loss


def _death(replica: Replica) -> ReplicaFailure | None:
    replica_id, code = replica.id, replica.exit_code
    words = f": {replica.message}" if replica.message else ""
    if replica.state is ReplicaState.LOST:
        return ReplicaFailure(
            replica_id,
            Blame.INFRASTRUCTURE,
            replica.reason or Reason.LOST,
            f"{replica_id.name} was lost{words}",
        )
    if replica.state is not ReplicaState.EXITED:
        return None
    if replica.reason == Reason.OOM_KILLED:
        return _out_of_memory(replica)
    if code == EXIT_TERMINATED:
        return ReplicaFailure(
            replica_id,
            Blame.INFRASTRUCTURE,
            Reason.TERMINATED,
            f"{replica_id.name} was told to stop (SIGTERM)",
        )
    if code == EXIT_DISMISSED:
        # The tracker names a dismissed worker as a culprit if it still needs it.
        early = ReplicaFailure(
            replica_id, Blame.UNKNOWN, Reason.EXITED, "the tracker exited before the job had ended"
        )
        return early if replica_id.role is Role.TRACKER else None
    how = f"was killed by {_SIGNALS[code]}" if code in _SIGNALS else f"exited with code {code}"
    return ReplicaFailure(replica_id, Blame.CRASH, Reason.CRASHED, f"{replica_id.name} {how}{words}")


def _out_of_memory(replica: Replica) -> ReplicaFailure:
    replica_id = replica.id
    if replica.memory_limit is None:
        message = (
            f"{replica_id.name} was killed when its node ran out of memory: {_OWN_MEMORY[replica_id.role]}"
        )
        return ReplicaFailure(replica_id, Blame.CRASH, Reason.OOM_KILLED, message)
    advice = _MORE_MEMORY[replica_id.role]
    message = f"{replica_id.name} went over its memory limit of {replica.memory_limit}: {advice}"
    return ReplicaFailure(replica_id, Blame.MANIFEST, Reason.OOM_KILLED, message)


def _accusation(table: ReplicaTable, replica_id: ReplicaId) -> ReplicaFailure | None:
    if replica_id.role is Role.WORKER and table.report:
        for unhealthy in table.report.unhealthy_workers:
            # A later attempt is one that the tracker was told of by a supervisor that then died.
            if unhealthy.index == replica_id.index and unhealthy.attempt >= replica_id.attempt:
                return ReplicaFailure(replica_id, Blame.UNKNOWN, unhealthy.reason, unhealthy.message)
    return None


def _silence(table: ReplicaTable, replica_id: ReplicaId, stall_timeout: int) -> ReplicaFailure | None:
    seen = table.seen
    if replica_id == table.tracker and seen.tracker_reachable and seen.silent_for >= stall_timeout:
        return ReplicaFailure(
            replica_id, Blame.UNKNOWN, Reason.SILENT, f"the tracker has not answered for {stall_timeout} s"
        )
    return None
