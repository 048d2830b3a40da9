"""Finds out whether a replica has failed, and why. It applies `runPolicy.stallTimeoutSeconds` to trackers."""

import signal
from dataclasses import dataclass
from enum import Enum, auto

from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED
from xgbjob_api.protocol.report import RAN_OUT, WorkerId
from xgbjob_api.reasons import Reason

_SIGNALS = {128 + number: number.name for number in signal.Signals}
_OWN_MEMORY = {
    Role.WORKER: "set spec.resources.memory",
    Role.TRACKER: "raise the memory request in spec.trackerTemplate",
}


class Cause(Enum):
    """What a replica's failure is put down to, which decides what it costs the job."""

    INFRASTRUCTURE = auto()
    """Never counts against `backoffLimit`."""
    UNKNOWN = auto()
    """Counts when it happens again before a round is finished, so that nothing loops forever."""
    CRASH = auto()
    """Always counts."""
    SPEC = auto()
    """Would happen again, so it fails the job."""


@dataclass(frozen=True)
class ReplicaFailure:
    """The failure of one attempt of a replica, with the reason and message for status."""

    id: ReplicaId
    cause: Cause
    reason: str
    message: str


def diagnose(table: ReplicaTable, replica_id: ReplicaId, stall_timeout: int) -> ReplicaFailure | None:
    """The failure of this attempt, or None if it is healthy or has not been started."""
    replica = table.replica(replica_id)
    if replica is None:
        if table.was_started(replica_id):
            return ReplicaFailure(
                replica_id, Cause.INFRASTRUCTURE, Reason.DELETED, f"{replica_id.name} was deleted"
            )
        return None
    failure = (
        _ended(replica)
        or _reported_unhealthy(table, replica_id)
        or _reported_terminating(table, replica_id)
        or _silent_tracker(table, replica_id, stall_timeout)
    )
    if failure is None and table.was_replaced(replica_id):
        return ReplicaFailure(
            replica_id, Cause.INFRASTRUCTURE, Reason.REPLACED, f"{replica_id.name} was replaced"
        )
    return failure


def overran_scratch(table: ReplicaTable) -> list[ReplicaFailure]:
    """The failures of workers that were replaced on SIGTERM, and turn out to be evicted for their disk.

    The kubelet gives its cause only once the pod has stopped.
    """
    told = {(loss.replica, loss.attempt) for loss in table.ledger.losses if loss.reason == Reason.TERMINATED}
    return [
        failure
        for replica in table.seen.replicas
        if replica.reason == Reason.SCRATCH_EXCEEDED and (replica.id.name, replica.id.attempt) in told
        if (failure := _ended(replica))
    ]


def killed_for_memory(replica: Replica | None) -> bool:
    """Whether it was, or may have been: a runtime can miss the kill of a process other than the first."""
    if replica is None or replica.state is not ReplicaState.EXITED:
        return False
    limited = replica.memory_limit is not None
    return replica.reason == Reason.OOM_KILLED or (limited and replica.exit_code == 128 + signal.SIGKILL)


def _ended(replica: Replica) -> ReplicaFailure | None:
    """The failure of a replica that has exited or was taken away."""
    replica_id, code = replica.id, replica.exit_code
    detail = f": {replica.message}" if replica.message else ""
    if replica.reason == Reason.SCRATCH_EXCEEDED:
        field = "spec.resources.scratch" if replica_id.role is Role.WORKER else "the tracker's limit"
        message = f"{replica_id.name} ran out of local disk: raise {field}. {replica.message}"
        return ReplicaFailure(replica_id, Cause.SPEC, Reason.SCRATCH_EXCEEDED, message)
    if replica.state is ReplicaState.LOST:
        return ReplicaFailure(
            replica_id,
            Cause.INFRASTRUCTURE,
            replica.reason or Reason.LOST,
            f"{replica_id.name} was lost{detail}",
        )
    if replica.state is not ReplicaState.EXITED:
        return None
    if replica.reason == Reason.OOM_KILLED:
        return _out_of_memory(replica)
    if code == EXIT_TERMINATED:
        return _terminated(replica_id)
    if code == EXIT_DISMISSED:
        # The tracker reports a dismissed worker as unhealthy if it still needs it.
        early = ReplicaFailure(
            replica_id, Cause.UNKNOWN, Reason.EXITED, "the tracker exited before the job had ended"
        )
        return early if replica_id.role is Role.TRACKER else None
    how = f"was killed by {_SIGNALS[code]}" if code in _SIGNALS else f"exited with code {code}"
    return ReplicaFailure(replica_id, Cause.CRASH, Reason.CRASHED, f"{replica_id.name} {how}{detail}")


def _terminated(replica_id: ReplicaId) -> ReplicaFailure:
    message = f"{replica_id.name} was told to stop (SIGTERM)"
    return ReplicaFailure(replica_id, Cause.INFRASTRUCTURE, Reason.TERMINATED, message)


def _out_of_memory(replica: Replica) -> ReplicaFailure:
    """A kill for memory: the spec's fault if the replica had a limit, and otherwise a crash."""
    replica_id = replica.id
    if replica.memory_limit is None:
        message = (
            f"{replica_id.name} was killed when its node ran out of memory: {_OWN_MEMORY[replica_id.role]}"
        )
        return ReplicaFailure(replica_id, Cause.CRASH, Reason.OOM_KILLED, message)
    message = f"{replica_id.name} went over its memory limit of {replica.memory_limit}"
    return ReplicaFailure(replica_id, Cause.SPEC, Reason.OOM_KILLED, message)


def _reported_unhealthy(table: ReplicaTable, replica_id: ReplicaId) -> ReplicaFailure | None:
    """The failure of a worker that the tracker asks to have replaced."""
    if replica_id.role is Role.WORKER and table.report:
        for unhealthy in table.report.unhealthy_workers:
            # A later attempt is one that the tracker was told of by a supervisor that then died.
            if unhealthy.index == replica_id.index and unhealthy.attempt >= replica_id.attempt:
                cause = Cause.SPEC if unhealthy.reason in RAN_OUT else Cause.UNKNOWN
                return ReplicaFailure(replica_id, cause, unhealthy.reason, unhealthy.message)
    return None


def _reported_terminating(table: ReplicaTable, replica_id: ReplicaId) -> ReplicaFailure | None:
    """The failure of a worker whose notice only it knows of, as when its node shuts down."""
    if replica_id.role is not Role.WORKER or not (table.report and table.report.terminating):
        return None
    worker = WorkerId(index=replica_id.index, attempt=replica_id.attempt)
    return _terminated(replica_id) if worker in table.report.terminating else None


def _silent_tracker(table: ReplicaTable, replica_id: ReplicaId, stall_timeout: int) -> ReplicaFailure | None:
    """The failure of a tracker that has stopped answering."""
    seen = table.seen
    if replica_id == table.tracker and seen.tracker_reachable and seen.silent_for >= stall_timeout:
        return ReplicaFailure(
            replica_id, Cause.UNKNOWN, Reason.SILENT, f"the tracker has not answered for {stall_timeout} s"
        )
    return None
