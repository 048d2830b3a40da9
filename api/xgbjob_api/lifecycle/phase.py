"""`status.phase`, `reason` and `message` of a job that is under way."""

from dataclasses import dataclass

from xgbjob_api.lifecycle import parties
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Phase
from xgbjob_api.text import printable_lines

LONGEST_MESSAGE = 1100
"""Room for a sentence of ours, and the 1024 characters of a script's failure file."""
UNREACHABLE_SECONDS = 10


@dataclass(frozen=True)
class PhaseReason:
    """A phase, with the reason and message that go with it in status."""

    phase: Phase
    reason: str | None = None
    message: str | None = None


def shorten(message: str, longest: int = LONGEST_MESSAGE) -> str:
    """Fits a message for status: escaped, and with both ends, since a traceback ends with its cause."""
    message = printable_lines(message)
    if len(message) <= longest:
        return message
    half = (longest - len(" ... ")) // 2
    return f"{message[:half]} ... {message[-half:]}"


def describe(table: ReplicaTable, before: Phase) -> PhaseReason:
    """The phase of a job that has not ended and is not suspended. `before` is its stored phase."""
    ledger = table.ledger
    stage = table.report.stage if table.report else Stage.GATHERING
    waiting = _why_waiting(table)
    retry = ledger.not_before and f"trying again at {ledger.not_before:%H:%M:%S %Z}"
    meanwhile = " while training goes on" if table.report and table.report.training else ""
    if ledger.recovery:
        reason, detail = waiting or (ledger.recovery.reason, retry or f"replacing it{meanwhile}")
        return PhaseReason(Phase.RECOVERING, reason, f"{ledger.recovery.message}; {detail}")
    if retry and ledger.give_backs:
        message = "not every pod got quota and a node in time (runPolicy.startupTimeoutSeconds)"
        return PhaseReason(
            Phase.PENDING, Reason.STARTUP_TIMEOUT, f"{message}; gave the workers back, {retry}"
        )
    under_way = before in (Phase.RUNNING, Phase.RECOVERING)
    if waiting:
        return PhaseReason(Phase.RUNNING if under_way else Phase.PENDING, *waiting)
    if stage is Stage.LOADING:
        return PhaseReason(Phase.RUNNING, Reason.LOADING, f"the workers are loading the data{meanwhile}")
    if stage is Stage.WORKING or (under_way and table.report is None):
        return PhaseReason(Phase.RUNNING)
    running = sum(table.state(replica_id) is ReplicaState.RUNNING for replica_id in table.active)
    message = f"{running} of {len(table.active)} workers have started"
    return PhaseReason(Phase.RUNNING if under_way else Phase.PENDING, Reason.STARTING, message)


def _why_waiting(table: ReplicaTable) -> tuple[str, str] | None:
    """The reason and message of the first thing that keeps the job from running, if any does."""
    seen = table.seen
    if refusal := table.refusal:
        return refusal.reason, refusal.message
    for replica_id in table.needed:
        replica = table.replica(replica_id)
        if replica and replica.reason and replica.state in (ReplicaState.UNPLACED, ReplicaState.STARTING):
            return replica.reason, f"{replica_id.name}: {replica.message or replica.reason}"
    if not seen.tracker_reachable and seen.silent_for >= UNREACHABLE_SECONDS:
        return (
            Reason.TRACKER_UNREACHABLE,
            "the tracker runs, but the operator cannot reach it: check the network policies between them",
        )
    if table.report and table.report.awaits_upload:
        return (
            Reason.WAITING_FOR_UPLOAD,
            "local files are still to come: if `xgbjob submit` has stopped, run it again or delete the job",
        )
    return parties.awaited(table)
