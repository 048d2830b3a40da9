"""What a schedule does now, given its stored status and its jobs.

Each time makes one job, because of two rules. While the job exists, its name keeps a second from being made.
And we delete no job until the stored `lastScheduleTime`, which never goes back, has reached its time.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import islice

from xgbjob_api.cronjob import CronJobStatus, JobReference, Schedule, Timing
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.phase import shorten
from xgbjob_api.schedule.jobs import Child, rfc3339
from xgbjob_api.schedule.times import InvalidScheduleError, Times, UnknownTimeZoneError
from xgbjob_api.status import Condition, Phase

READY = "Ready"
SUSPENDED = "Suspended"
MOST_PERIODS = 100


class CronReason(StrEnum):
    """The reasons of the condition `Ready`. Most are those of a CronJob's Events."""

    SCHEDULED = "Scheduled"
    SUSPENDED = "Suspended"
    JOB_ALREADY_ACTIVE = "JobAlreadyActive"

    MISS_SCHEDULE = "MissSchedule"
    FAILED_CREATE = "FailedCreate"
    INVALID_SCHEDULE = "InvalidSchedule"
    UNKNOWN_TIME_ZONE = "UnknownTimeZone"

    @property
    def ready(self) -> bool:
        return self in (CronReason.SCHEDULED, CronReason.SUSPENDED, CronReason.JOB_ALREADY_ACTIVE)


@dataclass(frozen=True)
class Decision:
    """What to do, in the order of the fields."""

    replace: Sequence[Child]
    """The active jobs to delete first."""
    create: datetime | None
    """The time to make a job for."""
    status: CronJobStatus
    expire: Sequence[Child]
    """The finished jobs to delete, once the status is stored."""
    periods_without_success: int | None
    """None if the schedule is not valid."""


def decide(schedule: Schedule, jobs: Iterable[Child], now: datetime, refusal: str | None = None) -> Decision:
    """`refusal` is why the API server would not make the job that is due, if that has been tried."""
    spec, jobs = schedule.spec, sorted(jobs, key=lambda job: (job.created, job.name))
    active = [job for job in jobs if job.time and not job.outcome and not job.deleting]
    status = _with_jobs(schedule.status, jobs, active, now)
    status = status.replace(observed_generation=schedule.metadata.generation, next_schedule_time=None)
    if spec.suspend or _condition(status, SUSPENDED):
        status = _with_condition(
            status, SUSPENDED, spec.suspend, SUSPENDED if spec.suspend else "Resumed", now
        )

    due, periods, created = None, None, schedule.metadata.creation_timestamp or now
    try:
        times = Times(spec.schedule, spec.time_zone)
    except InvalidScheduleError as error:
        reason, message = CronReason.INVALID_SCHEDULE, str(error)
    except UnknownTimeZoneError as error:
        reason, message = CronReason.UNKNOWN_TIME_ZONE, str(error)
    else:
        if spec.suspend:
            reason, message, periods = CronReason.SUSPENDED, "no jobs are made while suspend is true", 0
        else:
            status = status.replace(next_schedule_time=next(times.after(now), None))
            periods = _periods_without_success(times, status, created, now)
            due = times.latest(status.last_schedule_time or created, now)
            reason, message = _judge(spec, due, active, now, refusal)

    create = due if reason in (CronReason.SCHEDULED, CronReason.FAILED_CREATE) else None
    return Decision(
        replace=active if create and spec.concurrency_policy == "Replace" else [],
        create=create,
        status=_with_condition(status, READY, reason.ready, reason, now, message),
        expire=[job for job in _beyond_history(spec, jobs) if job.is_recorded_in(status)],
        periods_without_success=periods,
    )


def _with_jobs(
    status: CronJobStatus, jobs: Sequence[Child], active: Sequence[Child], now: datetime
) -> CronJobStatus:
    """The status with what its jobs tell. A job that somebody has named for a later time skips no others."""
    made = [status.last_schedule_time, *(job.time for job in jobs if job.time and job.time <= now)]
    successes = [status.last_successful_time, *(job.succeeded_at for job in jobs)]
    return status.replace(
        active=[JobReference(name=job.name, uid=job.uid) for job in active],
        last_schedule_time=max(filter(None, made), default=None),
        last_successful_time=max(filter(None, successes), default=None),
    )


def _judge(
    spec: Timing, due: datetime | None, active: Sequence[Child], now: datetime, refusal: str | None
) -> tuple[CronReason, str]:
    """What keeps the latest time that has no job from getting one, if anything does."""
    if due is None:
        return CronReason.SCHEDULED, ""
    job, deadline = f"the job for {rfc3339(due)}", spec.starting_deadline_seconds
    if deadline is not None and (stamp(now) - due).total_seconds() > deadline:
        return CronReason.MISS_SCHEDULE, f"{job} was not made within startingDeadlineSeconds, and is skipped"
    if active and spec.concurrency_policy == "Forbid":
        return CronReason.JOB_ALREADY_ACTIVE, f"{job} waits for {active[-1].name} to finish"
    if refusal:
        return CronReason.FAILED_CREATE, f"{job} cannot be made: {refusal}"
    return CronReason.SCHEDULED, ""


def _beyond_history(spec: Timing, jobs: Sequence[Child]) -> Iterable[Child]:
    limits = {
        Phase.SUCCEEDED: spec.successful_jobs_history_limit,
        Phase.FAILED: spec.failed_jobs_history_limit,
    }
    for outcome, limit in limits.items():
        yield from [job for job in reversed(jobs) if job.outcome is outcome and not job.deleting][limit:]


def _periods_without_success(times: Times, status: CronJobStatus, created: datetime, now: datetime) -> int:
    """The whole periods, each from one time to the next, since it last succeeded, was resumed or was made."""
    resumed = [each.last_transition_time for each in status.conditions if each.type == SUSPENDED]
    since = max(created, status.last_successful_time or created, *resumed)
    return len(list(islice(times.between(since, now), 1, MOST_PERIODS + 1)))


def _condition(status: CronJobStatus, kind: str) -> Condition | None:
    return next((each for each in status.conditions if each.type == kind), None)


def _with_condition(
    status: CronJobStatus, kind: str, holds: bool, reason: str, now: datetime, message: str = ""
) -> CronJobStatus:
    """A condition keeps its transition time for as long as it stays true or false."""
    earlier = _condition(status, kind)
    unchanged = earlier is not None and (earlier.status == "True") == holds
    condition = Condition(
        type=kind,
        status="True" if holds else "False",
        reason=reason,
        message=shorten(message),
        last_transition_time=earlier.last_transition_time if earlier and unchanged else stamp(now),
        observed_generation=status.observed_generation,
    )
    others = [each for each in status.conditions if each.type != kind]
    return status.replace(conditions=sorted([condition, *others], key=lambda each: each.type))
