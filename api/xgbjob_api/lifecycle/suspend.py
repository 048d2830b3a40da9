"""`runPolicy.suspend`: the tracker writes a checkpoint, and then every replica is stopped."""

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
TERMINATION_SECONDS = 90
"""The whole wait, which has a limit since a pod on a dead node never finishes terminating."""


def applies(table: ReplicaTable, policy: RunPolicy) -> bool:
    """Whether the job is to be suspended. Once begun that goes on, since a suspended tracker does not."""
    halted = table.report is not None and table.report.stage is Stage.SUSPENDED
    return policy.suspend or halted or table.ledger.suspending_since is not None


def suspend(table: ReplicaTable, phase: Phase) -> tuple[ReplicaTable, PhaseReason]:
    """Takes the next step: waits for the checkpoint, then for the replicas to go, and then is done."""
    now, replicas = table.seen.now, table.seen.replicas
    since = table.ledger.suspending_since or stamp(now)
    table = table.catch_up()
    if _is_checkpointing(table) and now < after(since, CHECKPOINT_SECONDS):
        return table.note(suspending_since=since), PhaseReason(
            phase, Reason.SUSPENDING, "writing a checkpoint"
        )
    table = table.retire(table.replica_ids)
    table = table.note(recovery=None, not_before=None, incomplete_since=None, elasticity=None)
    waiting = phase is not Phase.SUSPENDED and now < after(since, TERMINATION_SECONDS)
    if any(waiting or not replica.gone for replica in replicas):
        leaving = PhaseReason(phase, Reason.SUSPENDING, "stopping the tracker and the workers")
        return table.note(suspending_since=since), leaving
    done = PhaseReason(Phase.SUSPENDED, Reason.SUSPENDED, "set spec.runPolicy.suspend to false to go on")
    return table.note(suspending_since=None, give_backs=0), done


def deadlines(table: ReplicaTable) -> list[datetime]:
    """When each wait of the suspension in progress runs out."""
    since = table.ledger.suspending_since
    return [after(since, CHECKPOINT_SECONDS), after(since, TERMINATION_SECONDS)] if since else []


def _is_checkpointing(table: ReplicaTable) -> bool:
    halted = table.report is not None and table.report.stage is Stage.SUSPENDED
    return table.state(table.tracker) is ReplicaState.RUNNING and not halted
