"""A schedule's jobs: how one is made from `jobTemplate`, and what the schedule reads from it."""

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from xgbjob_api.cronjob import CRON_KIND, CRON_LABEL, CronJobStatus
from xgbjob_api.job import GROUP, KIND, SCHEDULED_AT, VERSION
from xgbjob_api.status import Phase

Document = dict[str, Any]

_TIME_IN_NAME = "%Y%m%d-%H%M"


def rfc3339(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def job_name(schedule: str, time: datetime) -> str:
    """The name of the job for a time. It is in UTC, where no time comes twice."""
    return f"{schedule}-{time.astimezone(UTC):{_TIME_IN_NAME}}"


def new_job(schedule: Document, time: datetime | None) -> Document:
    """The job of a stored XGBoostCronJob for one of its times, or with None one that a user asks for."""
    own, template = schedule["metadata"], schedule["spec"]["jobTemplate"]
    given, api_version = template.get("metadata", {}), f"{GROUP}/{VERSION}"
    annotations = {key: value for key, value in given.get("annotations", {}).items() if key != SCHEDULED_AT}
    # With blockOwnerDeletion, whoever makes the job would need a right on the schedule's finalizers.
    owner = {"apiVersion": api_version, "kind": CRON_KIND, "name": own["name"], "uid": own["uid"]}
    metadata = {
        **({"name": job_name(own["name"], time)} if time else {"generateName": f"{own['name']}-manual-"}),
        "namespace": own["namespace"],
        "labels": given.get("labels", {}) | {CRON_LABEL: own["name"]},
        "annotations": annotations | ({SCHEDULED_AT: rfc3339(time)} if time else {}),
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"apiVersion": api_version, "kind": KIND, "metadata": metadata, "spec": template["spec"]}


def owner_of(job: Document) -> Document | None:
    """A job's reference to its schedule, if it has one."""
    owners = job["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner["kind"] == CRON_KIND and owner.get("controller")), None)


@dataclass(frozen=True)
class Child:
    """A job that a schedule owns."""

    name: str
    uid: str
    version: str
    created: datetime
    time: datetime | None = None
    """The time that it was made for, or None if a user asked for it."""
    outcome: Phase | None = None
    """None until it has finished, and while a failed job has an edit that may be a retry."""
    succeeded_at: datetime | None = None
    deleting: bool = False

    @classmethod
    def of(cls, job: Document, schedule: str) -> Self:
        """Reads a stored job, whose spec may be invalid. `schedule` is its owner's name."""
        metadata, status = job["metadata"], job.get("status", {})
        phase = Phase(status.get("phase", Phase.PENDING))
        edited = status.get("observedGeneration") != metadata.get("generation")
        ended = status.get("completionTime") if phase is Phase.SUCCEEDED else None
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            created=datetime.fromisoformat(metadata["creationTimestamp"]),
            time=_time_in(metadata["name"], schedule),
            outcome=phase if phase.finished and not (edited and phase is Phase.FAILED) else None,
            succeeded_at=datetime.fromisoformat(ended) if ended else None,
            deleting="deletionTimestamp" in metadata,
        )

    def is_recorded_in(self, status: CronJobStatus) -> bool:
        """Whether the job can go, and neither be made again nor take its success with it."""
        pairs = (self.time, status.last_schedule_time), (self.succeeded_at, status.last_successful_time)
        return all(own is None or (latest is not None and own <= latest) for own, latest in pairs)


def _time_in(name: str, schedule: str) -> datetime | None:
    with contextlib.suppress(ValueError):
        time = datetime.strptime(name.removeprefix(f"{schedule}-"), _TIME_IN_NAME).replace(tzinfo=UTC)
        return time if name == job_name(schedule, time) else None
    return None
