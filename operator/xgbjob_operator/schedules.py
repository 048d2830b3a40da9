"""Reconciles one XGBoostCronJob: decide, make the job that is due, write status, and clear the history."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from xgbjob_api.cronjob import CronJobStatus, Schedule
from xgbjob_api.retry import Backoff
from xgbjob_api.schedule.decision import decide
from xgbjob_api.schedule.jobs import Child, new_job
from xgbjob_operator import kube
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import Controller, Reconciler, StaleError, Watch
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.schedules import schedule_uid
from xgbjob_operator.status import events, schedule_events
from xgbjob_operator.status.schedule_series import ScheduleSeries

log = logging.getLogger(__name__)

REFUSED_BACKOFF = Backoff(1, 30)
"""No event tells us when a quota or a webhook would let a job through."""
LONGEST_WAIT = 300
"""Timers do not follow the wall clock, which may be set or may drift."""


def schedule_controller(api: Api, cache: Cache, series: ScheduleSeries) -> Controller:
    """The controller that reconciles a schedule whenever it or one of its jobs changes, and at its times."""
    watches = [Watch(cache.schedules), Watch(cache.jobs, lambda _, job: schedule_uid(job))]
    return Controller(watches, lambda _: ScheduleReconciler(api, cache, series))


@dataclass(frozen=True)
class _Refusal:
    """Why a schedule's job was last refused, and when it may be tried again."""

    job: Body
    """Any other job is tried at once."""
    message: str
    tries: int
    until: datetime


class ScheduleReconciler(Reconciler):
    """Reconciles XGBoostCronJobs, by their UID."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        series: ScheduleSeries,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._api, self._cache, self._series, self._clock = api, cache, series, clock
        self._refusals: dict[str, _Refusal] = {}

    async def reconcile(self, key: str) -> float | None:
        body = self._cache.schedules.one(key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            self._series.forget(key)
            self._refusals.pop(key, None)
            return None
        schedule, now = Schedule.stored(body), self._clock()
        decision = decide(schedule, self._cache.scheduled.of(schedule), now)
        self._series.show(key, schedule, decision)  # Also if no write succeeds, since that needs an alert.
        refusal = None
        if decision.create:
            job, refusal = new_job(body, decision.create), self._refusals.get(key)
            if refusal is None or refusal.job != job or refusal.until <= now:
                await self._require_current(schedule)
                for replaced in decision.replace:
                    await self._delete(schedule, replaced, f"to replace it with {job['metadata']['name']}")
                refusal = await self._create(schedule, job, refusal)
            why_not = refusal.message if refusal else None
            decision = decide(schedule, self._cache.scheduled.of(schedule), now, why_not)
        if refusal:
            self._refusals[key] = refusal
        else:
            self._refusals.pop(key, None)

        await self._write_status(schedule, decision.status)
        self._series.show(key, schedule, decision)
        for expired in decision.expire:
            await self._delete(schedule, expired, "by the history limit")
        moments = filter(None, [decision.status.next_schedule_time, refusal.until if refusal else None])
        waits = [max((moment - self._clock()).total_seconds(), 0) for moment in moments]
        return min(*waits, LONGEST_WAIT) if waits else None

    def log_fields(self, key: str) -> Mapping[str, object]:
        metadata = (self._cache.schedules.one(key) or {}).get("metadata", {})
        return {"namespace": metadata.get("namespace"), "schedule": metadata.get("name", key)}

    async def close(self) -> None:
        self._series.clear()

    async def _require_current(self, schedule: Schedule) -> None:
        """Raises StaleError if the schedule has changed: it may be suspended, or have had its job."""
        meta = schedule.metadata
        current = await self._api.get(kube.CRON_JOBS, meta.namespace, meta.name)
        if current and current["metadata"]["uid"] != meta.uid:
            current = None
        self._cache.schedules.put_answer(meta.uid or "", current)
        if current is None or current["metadata"]["resourceVersion"] != meta.resource_version:
            raise StaleError

    async def _create(self, schedule: Schedule, job: Body, earlier: _Refusal | None) -> _Refusal | None:
        """Makes the job, or finds that it has been made. Otherwise returns why not."""
        try:
            self._cache.jobs.put(await self._api.create(job))
            return None
        except ApiError as error:
            if error.code in (0, 401, 429):  # The schedule is not at fault.
                raise
            message = error.message
            if error.reason == "AlreadyExists":
                found = await self._api.get(kube.JOBS, schedule.metadata.namespace, job["metadata"]["name"])
                if found is None:
                    raise StaleError from None
                if schedule_uid(found) == schedule.metadata.uid:
                    self._cache.jobs.put(found)
                    return None
                message = f"the name {job['metadata']['name']} is taken by a job that is not this schedule's"
        tries = earlier.tries + 1 if earlier and earlier.job == job else 1
        return _Refusal(job, message, tries, self._clock() + timedelta(seconds=REFUSED_BACKOFF.delay(tries)))

    async def _delete(self, schedule: Schedule, job: Child, why: str) -> None:
        """Deletes a job as it was seen. One that has finished or been retried since is judged anew."""
        try:
            gone = await self._api.delete(
                kube.JOBS, schedule.metadata.namespace, job.name, job.uid, job.version
            )
        except ApiError as error:
            if error.code == 409:
                raise StaleError from None
            raise
        self._cache.jobs.forget(job.uid)
        if gone:
            await self._record(schedule, "SuccessfulDelete", f"deleted {job.name} {why}", False)

    async def _write_status(self, schedule: Schedule, status: CronJobStatus) -> None:
        """Replaces the status under an optimistic lock, and then records its Events. Raises StaleError."""
        if status == schedule.status:
            return
        meta = schedule.metadata
        lock = {"uid": meta.uid, "resourceVersion": meta.resource_version}
        body = {
            "apiVersion": schedule.api_version,
            "kind": schedule.kind,
            "metadata": {"name": meta.name, "namespace": meta.namespace, **lock},
            "status": status.document(),
        }
        try:
            self._cache.schedules.put(await self._api.update(body, "status"))
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            await self._require_current(schedule)
            raise StaleError from None
        jobs = self._cache.scheduled.of(schedule)
        for change in schedule_events.between(schedule, status, jobs):
            await self._record(schedule, *change)

    async def _record(self, schedule: Schedule, reason: str, message: str, is_warning: bool) -> None:
        meta = schedule.metadata
        context = {"namespace": meta.namespace, "schedule": meta.name}
        log.info("%s/%s: %s", meta.namespace, meta.name, message, extra=context)
        try:
            await self._api.create(events.event(schedule, self._clock(), reason, message, is_warning))
        except ApiError as error:
            log.warning("Cannot record an Event: %s", error, extra=context)
