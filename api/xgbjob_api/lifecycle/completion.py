"""`runPolicy.activeDeadlineSeconds`, `ttlSecondsAfterFinished` and `cleanPodPolicy`: the end of a job."""

from datetime import datetime

from xgbjob_api.lifecycle.clock import after
from xgbjob_api.lifecycle.observation import Replica, ReplicaState, Role
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import Failure, Report, Stage
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import JobStatus, Phase
from xgbjob_api.text import printable

EXIT_SECONDS = 10
"""How long a finished job's workers get to exit by themselves."""
_QUOTING = (Reason.SCRIPT_FAILED, Reason.EXCEPTION)
"""The reasons whose message quotes a program's lines. In any other, a line break is part of a name."""


def failed(failure: Failure) -> PhaseReason:
    return PhaseReason(Phase.FAILED, failure.reason, failure.message)


def reported_outcome(report: Report | None) -> PhaseReason | None:
    """How the tracker says that the job ended, or None if it has not."""
    if report and (failure := report.failure):
        quoting = failure.reason in _QUOTING
        return failed(failure if quoting else failure.replace(message=printable(failure.message)))
    if report and report.stage is Stage.FAILED:
        return PhaseReason(Phase.FAILED, Reason.ERROR, "the tracker gave no cause: see its log")
    if report and report.stage is Stage.SUCCEEDED:
        return PhaseReason(Phase.SUCCEEDED)
    return None


def deadline(status: JobStatus, policy: RunPolicy) -> datetime | None:
    """When `activeDeadlineSeconds` runs out."""
    if status.start_time is None or policy.active_deadline_seconds is None:
        return None
    return after(status.start_time, policy.active_deadline_seconds)


def deadline_exceeded(status: JobStatus, policy: RunPolicy, now: datetime) -> Failure | None:
    end = deadline(status, policy)
    if end is None or now < end:
        return None
    message = f"the job ran past runPolicy.activeDeadlineSeconds, which is {policy.active_deadline_seconds}"
    return Failure(reason=Reason.DEADLINE_EXCEEDED, message=message)


def expiry(status: JobStatus, policy: RunPolicy) -> datetime | None:
    """When `ttlSecondsAfterFinished` runs out."""
    if status.completion_time is None or policy.ttl_seconds_after_finished is None:
        return None
    return after(status.completion_time, policy.ttl_seconds_after_finished)


def replicas_to_clean(table: ReplicaTable, policy: RunPolicy) -> list[Replica]:
    """What `cleanPodPolicy` stops once the stored status is final. No policy lets a worker keep its GPU."""
    replicas, leave_by = table.seen.replicas, table.ledger.leave_by
    if policy.clean_pod_policy == "All":
        return replicas
    leaving = leave_by is not None and table.seen.now < leave_by
    leaving = leaving and any(table.state(replica_id) is ReplicaState.RUNNING for replica_id in table.workers)

    def stays(replica: Replica) -> bool:
        if replica.state is ReplicaState.RUNNING:
            return leaving or (replica.id.role is Role.TRACKER and policy.clean_pod_policy == "None")
        return replica.state is ReplicaState.EXITED

    return [replica for replica in replicas if table.is_former(replica) or not stays(replica)]
