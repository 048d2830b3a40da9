"""When a job has ended, and what is cleared away afterwards."""

from datetime import datetime

from xgbjob_api.lifecycle.clock import after
from xgbjob_api.lifecycle.observation import Member, Role, State
from xgbjob_api.lifecycle.phase import Standing
from xgbjob_api.lifecycle.replicas import Roster
from xgbjob_api.protocol.report import Failure, Report, Stage
from xgbjob_api.spec import RunPolicy
from xgbjob_api.status import JobStatus, Phase
from xgbjob_api.text import printable

LEAVING_SECONDS = 10
_QUOTING = ("ScriptFailed", "Exception")
"""The reasons whose message quotes a program's lines. In any other, a line break is part of a name."""


def failed(failure: Failure) -> Standing:
    return Standing(Phase.FAILED, failure.reason, failure.message)


def verdict(report: Report | None) -> Standing | None:
    """How the tracker says that the job ended."""
    if report and (failure := report.failure):
        quoting = failure.reason in _QUOTING
        return failed(failure if quoting else failure.replace(message=printable(failure.message)))
    if report and report.stage is Stage.FAILED:
        return Standing(Phase.FAILED, "Error", "the tracker gave no cause: see its log")
    if report and report.stage is Stage.SUCCEEDED:
        return Standing(Phase.SUCCEEDED)
    return None


def deadline(status: JobStatus, policy: RunPolicy) -> datetime | None:
    if status.start_time is None or policy.active_deadline_seconds is None:
        return None
    return after(status.start_time, policy.active_deadline_seconds)


def overdue(status: JobStatus, policy: RunPolicy, now: datetime) -> Failure | None:
    end = deadline(status, policy)
    if end is None or now < end:
        return None
    message = f"the job ran past runPolicy.activeDeadlineSeconds, which is {policy.active_deadline_seconds}"
    return Failure(reason="DeadlineExceeded", message=message)


def expiry(status: JobStatus, policy: RunPolicy) -> datetime | None:
    if status.completion_time is None or policy.ttl_seconds_after_finished is None:
        return None
    return after(status.completion_time, policy.ttl_seconds_after_finished)


def leftovers(roster: Roster, policy: RunPolicy) -> list[Member]:
    """What to stop once the stored status is final. No policy lets a worker keep its GPU."""
    members, leave_by = roster.seen.members, roster.ledger.leave_by
    if policy.clean_pod_policy == "All":
        return members
    leaving = leave_by is not None and roster.seen.now < leave_by
    leaving = leaving and any(roster.state(slot) is State.RUNNING for slot in roster.workers)

    def stays(member: Member) -> bool:
        if member.state is State.RUNNING:
            return leaving or (member.slot.role is Role.TRACKER and policy.clean_pod_policy == "None")
        return member.state is State.EXITED

    return [member for member in members if roster.is_former(member) or not stays(member)]
