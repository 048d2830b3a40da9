"""The Events that tell of a change in a schedule's status."""

from collections.abc import Iterable, Iterator

from xgbjob_api.cronjob import CronJobStatus, Schedule
from xgbjob_api.schedule.decision import READY
from xgbjob_api.schedule.jobs import Child, job_name, rfc3339


def between(
    schedule: Schedule, after: CronJobStatus, jobs: Iterable[Child]
) -> Iterator[tuple[str, str, bool]]:
    """Yields the reason and message of each Event up to `after`, and whether it is a warning."""
    before, outcomes = schedule.status, {job.uid: job.outcome for job in jobs}
    for job in before.active:
        if job not in after.active and (outcome := outcomes.get(job.uid)):
            yield "SawCompletedJob", f"{job.name} has {outcome.lower()}", False
    if (time := after.last_schedule_time) and time != before.last_schedule_time:
        name = job_name(schedule.metadata.name, time)
        yield "SuccessfulCreate", f"made {name} for {rfc3339(time)}", False
    known = {(each.reason, each.message) for each in before.conditions}
    for each in after.conditions:
        if each.type == READY and each.message and (each.reason, each.message) not in known:
            yield each.reason, each.message, each.status != "True"
