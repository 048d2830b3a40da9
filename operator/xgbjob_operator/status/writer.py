"""Writes status and its Events: changes of state at once, progress at a rate that the API server can bear."""

import logging
import math
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from xgbjob_api.job import XGBoostJob
from xgbjob_api.status import JobStatus
from xgbjob_operator import kube, metrics
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import StaleError
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.status import events

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 5
"""The least time between a job's last write and one for progress alone."""
PROGRESS_WRITES_A_SECOND = 20
"""For all jobs together."""
_PROGRESS_FIELDS = ("progress", "tuning", "metrics", "watched", "checkpoint", "message", "usage")


def is_progress_only(before: JobStatus, after: JobStatus) -> bool:
    """Whether a change of status may wait. The first round does not."""
    began = after.rounds_done > 0 and before.rounds_done == 0
    return not began and after.replace(**{name: getattr(before, name) for name in _PROGRESS_FIELDS}) == before


@dataclass
class _Writes:
    """When a job's status was last written, and the time that it has reserved for the next write."""

    written: float = -math.inf
    next_slot: float | None = None


class ProgressLimiter:
    """Rate-limits writes of progress, for each job and for all together, first come first served."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Writes] = {}
        self._last_slot = -math.inf

    def wait(self, job: str, now: float) -> float:
        """Seconds until the job may write, or ask again."""
        writes = self._jobs.setdefault(job, _Writes())
        if now < writes.written + PROGRESS_SECONDS:
            return writes.written + PROGRESS_SECONDS - now
        if writes.next_slot is None:
            writes.next_slot = self._last_slot = max(now, self._last_slot + 1 / PROGRESS_WRITES_A_SECOND)
        return max(writes.next_slot - now, 0)

    def wrote(self, job: str, now: float) -> None:
        self._jobs[job] = _Writes(written=now)

    def forget(self, job: str) -> None:
        self._jobs.pop(job, None)


class StatusWriter:
    """The only writer of a job's status."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self.limiter = ProgressLimiter()

    async def write(self, job: XGBoostJob, status: JobStatus) -> float | None:
        """Stores the status if it has changed, or returns the seconds until it may. Raises StaleError."""
        uid = job.metadata.uid or ""
        if status == job.status:
            return None
        if is_progress_only(job.status, status) and (wait := self.limiter.wait(uid, time.monotonic())):
            return wait
        await self._store(job, status)
        self.limiter.wrote(uid, time.monotonic())
        now = datetime.now(UTC)
        metrics.record_transition(job, status, now)
        for event in events.between(job, status, now):
            context = {"namespace": job.metadata.namespace, "job": job.metadata.name, "phase": status.phase}
            log.info("%s/%s: %s", job.metadata.namespace, job.metadata.name, event["message"], extra=context)
            try:
                await self._api.create(event)
            except ApiError as error:
                log.warning("Cannot record an Event: %s", error, extra=context)
        return None

    async def _store(self, job: XGBoostJob, status: JobStatus) -> None:
        """Replaces the status under an optimistic lock. After a conflict, the cache has the job as it is."""
        meta = job.metadata
        lock = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        body = {
            "apiVersion": job.api_version,
            "kind": job.kind,
            "metadata": {"name": meta.name, "namespace": meta.namespace, **lock},
            "status": status.document(),
        }
        try:
            self._cache.jobs.put(await self._api.update(body, "status"))
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            current = await self._api.get(kube.JOBS, meta.namespace, meta.name)
            if current and current["metadata"]["uid"] == meta.uid:
                self._cache.jobs.put(current)
            else:
                self._cache.jobs.forget(meta.uid or "")
            raise StaleError from None
