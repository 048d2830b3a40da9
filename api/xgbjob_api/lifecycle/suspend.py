"""Suspending: the tracker writes a checkpoint, and then every member goes."""

from datetime import datetime

from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import Phase

CHECKPOINT_SECONDS = 30
"""The wait for the checkpoint."""
DEPARTURE_SECONDS = 90
"""The whole wait, for a pod on a dead node never finishes terminating."""


def applies(table: ReplicaTable, policy: RunPolicy) -> bool:
    """A suspension that has begun is seen through, because a suspended tracker does not go on."""
    halted = table.report is not None and table.report.stage is Stage.SUSPENDED
    return policy.suspend or halted or table.ledger.suspending_since is not None


def suspend(table: ReplicaTable, phase: Phase) -> tuple[ReplicaTable, PhaseReason]:
    now, replicas = table.seen.now, table.seen.replicas
    since = table.ledger.suspending_since or stamp(now)
    table = table.catch_up()
    if _is_checkpointing(table) and now < after(since, CHECKPOINT_SECONDS):
        return table.note(suspending_since=since), PhaseReason(
            phase, Reason.SUSPENDING, "writing a checkpoint"
        )
    table = table.retire(table.replica_ids).note(recovery=None, not_before=None, incomplete_since=None)
    patient = phase is not Phase.SUSPENDED and now < after(since, DEPARTURE_SECONDS)
    if any(patient or not replica.gone for replica in replicas):
        leaving = PhaseReason(phase, Reason.SUSPENDING, "stopping the tracker and the workers")
        return table.note(suspending_since=since), leaving
    done = PhaseReason(Phase.SUSPENDED, Reason.SUSPENDED, "set spec.runPolicy.suspend to false to go on")
    return table.note(suspending_since=None, give_backs=0), done


def patience_ends(table: ReplicaTable) -> list[datetime]:
    since = table.ledger.suspending_since
    return [after(since, CHECKPOINT_SECONDS), after(since, DEPARTURE_SECONDS)] if since else []


def _is_checkpointing(table: ReplicaTable) -> bool:
    halted = table.report is not None and table.report.stage is Stage.SUSPENDED
    return table.state(table.tracker) is ReplicaState.RUNNING and not halted
