"""The XGBoostCronJob resource, which the code and the docs call a schedule."""

import re
from datetime import datetime
from typing import Literal

from pydantic import Field

from xgbjob_api.base import Record, Rule, Section
from xgbjob_api.job import GROUP, NOT_ELASTIC_UNDER_KUEUE, QUEUE_LABEL, Metadata
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.federated import ROWS_LINE_UP
from xgbjob_api.spec.placeholders import PLACEHOLDER_RULES
from xgbjob_api.status import Condition

CRON_KIND = "XGBoostCronJob"
CRON_PLURAL = "xgboostcronjobs"
CRON_LABEL = f"{GROUP}/cron-job"
"""On a schedule's jobs and on all that they make, kept claims included: the schedule's name."""

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONGEST_NAME = 52
_MOST = 2**31 - 1
_SCHEDULE = f"^ *({'|'.join(MACROS)}|[^ =]+( +[^ ]+){{4}}) *$"
_OF_ONE_JOB = "[{](name|uid)[}]"


def _is_shared(location: str | None) -> bool:
    """Whether a location is the same for all jobs of a schedule."""
    return bool(location) and not re.search(_OF_ONE_JOB, location or "")


def _not_shared(field: str) -> str:
    return f"(!has({field}) || {field}.matches('{_OF_ONE_JOB}'))"


class TemplateMetadata(Section):
    """What each job's metadata holds."""

    labels: dict[str, str] | None = None
    """Its labels."""
    annotations: dict[str, str] | None = None
    """Its annotations."""


class JobTemplate(Section):
    """The job to make at each time. A change applies to the jobs that are made after it."""

    metadata: TemplateMetadata = Field(default_factory=TemplateMetadata)
    spec: JobSpec

    rules = (
        Rule(
            "only `xgbjob submit` can send an upload: remove it, and put the files on a claim or in a bucket",
            "!has(self.spec.upload)",
            lambda template: template.spec.upload is None,
        ),
        Rule(
            "a function returns its result to a caller, and a schedule has none: use script",
            "!has(self.spec.function)",
            lambda template: template.spec.function is None,
        ),
        Rule(
            "the second job would find the first one's results in spec.output, and fail: "
            "put {name} in it, or set overwrite: true",
            f"self.spec.overwrite || {_not_shared('self.spec.output')}",
            lambda template: template.spec.overwrite or not _is_shared(template.spec.output),
        ),
        Rule(
            "the second job would find the first one's results in a party's output, and fail: "
            "put {name} in it, or set overwrite: true",
            "self.spec.overwrite || !has(self.spec.federated)"
            f" || self.spec.federated.parties.all(p, {_not_shared('p.output')})",
            lambda template: (
                template.spec.overwrite
                or not any(map(_is_shared, map(template.spec.worker_output, range(template.spec.size))))
            ),
        ),
        Rule(
            "each job would have its own promote.to, and no model to beat: remove {name} and {uid} from it",
            f"!has(self.spec.promote) || !self.spec.promote.to.matches('{_OF_ONE_JOB}')",
            lambda template: template.spec.promote is None or _is_shared(template.spec.promote.to),
        ),
        Rule(
            "a schedule never deletes a model: remove checkpoint.reclaimPolicy, or set an output",
            "has(self.spec.output) || !has(self.spec.checkpoint.reclaimPolicy)"
            " || self.spec.checkpoint.reclaimPolicy != 'Delete'",
            lambda template: (
                bool(template.spec.output) or template.spec.checkpoint.reclaim_policy != "Delete"
            ),
        ),
        Rule(
            NOT_ELASTIC_UNDER_KUEUE,
            "!has(self.spec.minWorkers) || !has(self.metadata.labels)"
            f" || !('{QUEUE_LABEL}' in self.metadata.labels)",
            lambda template: (
                template.spec.min_workers is None or QUEUE_LABEL not in (template.metadata.labels or {})
            ),
        ),
        ROWS_LINE_UP,
        *PLACEHOLDER_RULES,
    )


class Timing(Section):
    """When jobs are made, and how many are kept."""

    schedule: str = Field(max_length=256)
    """The times, in cron's five fields, such as `0 2 * * *`, or as a macro, such as `@daily`."""
    time_zone: str = Field("UTC", min_length=1, max_length=64)
    """The zone of `schedule`, by its name in the tz database, such as `Europe/Berlin`."""
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    """If an earlier job is still active, the new one runs beside it, waits for its end, or deletes it."""
    starting_deadline_seconds: int | None = Field(None, ge=0, le=_MOST)
    """How late a job may be made. After that its time is skipped. Default: until the next time."""
    suspend: bool = False
    """Makes no more jobs, until it is set to false again. Those that exist go on."""
    successful_jobs_history_limit: int = Field(3, ge=0, le=_MOST)
    """Jobs that have succeeded to keep. Older ones are deleted, and their models stay."""
    failed_jobs_history_limit: int = Field(1, ge=0, le=_MOST)
    """Jobs that have failed to keep."""

    rules = (
        Rule(
            f"schedule must have five fields, as in 0 2 * * *, or be one of {', '.join(MACROS)}; "
            "a zone goes in timeZone",
            f"self.schedule.matches('{_SCHEDULE}')",
            lambda timing: bool(re.fullmatch(_SCHEDULE, timing.schedule)),
        ),
    )


class CronJobSpec(Timing):
    """Which job to make, and when."""

    job_template: JobTemplate


class JobReference(Record):
    """A job in the schedule's namespace."""

    name: str
    """Its name."""
    uid: str
    """Its UID."""


class CronJobStatus(Record):
    """The schedule's state, written by the operator."""

    active: list[JobReference] = Field(default_factory=list)
    """The jobs that the schedule has made and that have not finished, oldest first."""
    last_schedule_time: datetime | None = None
    """The latest time for which a job was made."""
    last_successful_time: datetime | None = None
    """When one of its jobs last succeeded."""
    next_schedule_time: datetime | None = None
    """The next time, unless the schedule is suspended or not valid."""
    conditions: list[Condition] = Field(default_factory=list)
    """`Ready`, and `Suspended` once it has been."""
    observed_generation: int | None = None
    """The generation of the spec that this status was derived from."""


class Schedule(Section):
    """An XGBoostCronJob without its template, which the operator only copies."""

    api_version: Literal["xgbjob.dev/v1alpha1"] = "xgbjob.dev/v1alpha1"
    kind: Literal["XGBoostCronJob"] = "XGBoostCronJob"
    metadata: Metadata
    spec: Timing
    status: CronJobStatus = Field(default_factory=CronJobStatus)


class XGBoostCronJob(Schedule):
    """Makes an XGBoostJob at each time of a schedule, as a CronJob makes Jobs."""

    spec: CronJobSpec

    rules = (
        Rule(
            f"metadata.name may have at most {_LONGEST_NAME} characters",
            f"self.metadata.name.size() <= {_LONGEST_NAME}",
            lambda schedule: len(schedule.metadata.name) <= _LONGEST_NAME,
        ),
    )
