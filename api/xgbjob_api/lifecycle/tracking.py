"""`spec.tracking`: its condition, and the wait that lets a tracker record a failure that it has not seen.

A deadline, `backoffLimit` or a lack of memory is the supervisor's finding, and only the tracker talks to the
server. So the failure is held in the ledger and told to the tracker, and becomes the job's once the tracker
has ended the run, or is gone.
"""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.ledger import HeldFailure
from xgbjob_api.lifecycle import completion
from xgbjob_api.lifecycle.clock import after, stamp
from xgbjob_api.lifecycle.observation import ReplicaState
from xgbjob_api.lifecycle.phase import UNREACHABLE_SECONDS, PhaseReason, shorten
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import LONGEST_RECORDING_SECONDS, Failure, Report
from xgbjob_api.reasons import Reason
from xgbjob_api.status import JobStatus, Phase

_SPARE_SECONDS = 30
_UNRECORDED = "The job ended while it had no tracker, so MLflow was not told: the run may still look active."


def hold(job: XGBoostJob, table: ReplicaTable, outcome: PhaseReason) -> tuple[ReplicaTable, PhaseReason]:
    """Holds back a failure of the supervisor's own finding, if there is a tracker to record it."""
    own = outcome.phase is Phase.FAILED and not completion.reported_outcome(table.report)
    if not (own and job.spec.tracking and _can_record(table)):
        return table, outcome
    until = stamp(after(table.seen.now, LONGEST_RECORDING_SECONDS + _SPARE_SECONDS))
    held = HeldFailure(reason=str(outcome.reason), message=shorten(outcome.message or ""), until=until)
    return release(job, table.note(held_failure=held), held)


def release(job: XGBoostJob, table: ReplicaTable, held: HeldFailure) -> tuple[ReplicaTable, PhaseReason]:
    """Ends the job once the wait is over. An ending that the tracker had begun before stands."""
    ended, now = completion.reported_outcome(table.report), table.seen.now
    if not ended and _can_record(table) and now < held.until:
        phase = Phase.PENDING if job.status.phase is Phase.SUSPENDED else job.status.phase
        return table, PhaseReason(phase, Reason.RECORDING, f"ending the MLflow run, after {held.reason}")
    table = table.note(held_failure=None, leave_by=ended and after(now, completion.EXIT_SECONDS))
    if ended and ended.reason != held.reason:
        return table, ended
    return table, PhaseReason(Phase.FAILED, held.reason, held.message)


def told(held: HeldFailure | None) -> Failure | None:
    """What the directive says of it."""
    return Failure(reason=held.reason, message=held.message) if held else None


def health(status: JobStatus, report: Report | None) -> tuple[bool, Reason, str] | None:
    """Whether the condition holds, its reason and its message. None leaves it as it was."""
    run = report and report.tracking
    if run and run.closed:
        return (False, Reason.TRACKING_INCOMPLETE, shorten(run.error)) if run.error else _healthy(closed=True)
    if status.phase.finished:
        settled = (Reason.TRACKING_COMPLETE, Reason.TRACKING_INCOMPLETE)
        open_ = (Reason.TRACKING_CURRENT, Reason.TRACKING_FAILED)
        reasons = {condition.reason for condition in status.conditions}
        if (run or reasons.intersection(open_)) and not reasons.intersection(settled):
            return False, Reason.TRACKING_INCOMPLETE, _UNRECORDED
        return None
    if run and run.error:
        return False, Reason.TRACKING_FAILED, shorten(run.error)
    return _healthy(closed=False) if run and run.status else None


def _healthy(*, closed: bool) -> tuple[bool, Reason, str]:
    return True, Reason.TRACKING_COMPLETE if closed else Reason.TRACKING_CURRENT, ""


def _can_record(table: ReplicaTable) -> bool:
    seen = table.seen
    running = table.state(table.tracker) is ReplicaState.RUNNING
    return running and seen.silent_for < UNREACHABLE_SECONDS and not seen.terminal_error
