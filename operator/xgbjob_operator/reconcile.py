"""Reconciles one XGBoostJob: observe, decide, apply, and write status once.

A reconcile does not know why it was called. Whatever must outlast the operator is in the cluster.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import decide
from xgbjob_api.lifecycle.observation import Decision, Observation, ReplicaId, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff
from xgbjob_api.status import Phase
from xgbjob_operator import kube
from xgbjob_operator.errors import RetryableError, TerminalError
from xgbjob_operator.job_kind import JobKind
from xgbjob_operator.kube.client import Api
from xgbjob_operator.kube.controller import Controller, Enqueue, Reconciler, Watch
from xgbjob_operator.observed.cache import POOL_PREFIX, Cache
from xgbjob_operator.observed.jobs import read_job, with_settings, with_windows
from xgbjob_operator.observed.mounts import MountFailures
from xgbjob_operator.pod_client import PodClient
from xgbjob_operator.provisioning import Provisioner
from xgbjob_operator.quotas import as_many_as_fit
from xgbjob_operator.resources import access
from xgbjob_operator.scheduling import gangs
from xgbjob_operator.scheduling.kueue import PodGroups
from xgbjob_operator.scheduling.workloads import PendingWorkloads
from xgbjob_operator.settings import Settings
from xgbjob_operator.status import usage
from xgbjob_operator.status.runs import RunRecorder, logbook
from xgbjob_operator.status.series import JobSeries, JobView
from xgbjob_operator.status.writer import StatusWriter
from xgbjob_operator.token_renewal import TokenRenewal
from xgbjob_operator.trackers import TrackerPoller

BLOCKED_BACKOFF = Backoff(0.5, 15)
"""No event tells us when a quota or a webhook would let a job's pods through, so the job keeps trying."""
SCHEDULE_SECONDS = 1
"""How often a job whose time to live is over looks whether its schedule has recorded it."""


def job_controller(
    api: Api, cache: Cache, settings: Settings, kinds: Sequence[JobKind], series: JobSeries
) -> Controller:
    """The controller that reconciles a job whenever it, one of its pods or its Service changes."""
    pods = Watch(cache.pods, lambda key, _: None if key.startswith(POOL_PREFIX) else key)
    reconciler = partial(JobReconciler, api, cache, settings, kinds, series)
    return Controller([Watch(cache.jobs), pods, Watch(cache.services)], reconciler)


@dataclass(frozen=True)
class _Blocked:
    """The RetryableError that a job last met in making its pods, and when it may try again."""

    failure: Failure
    replica_ids: frozenset[ReplicaId]
    """What it had asked for. Any other replica is tried at once."""
    tries: int
    until: float


class JobReconciler(Reconciler):
    """Reconciles XGBoostJobs, by their UID."""

    def __init__(
        self,
        api: Api,
        cache: Cache,
        settings: Settings,
        kinds: Sequence[JobKind],
        series: JobSeries,
        enqueue: Enqueue,
    ) -> None:
        self._api, self._cache, self._settings, self._series = api, cache, settings, series
        direct = settings.tracker_access == "direct" if settings.tracker_access else api.in_cluster
        self._tokens = TokenRenewal(cache, settings.key, enqueue)
        self._client = PodClient(api, direct=direct, refused=self._tokens.note_refusal)
        self._trackers = TrackerPoller(self._client, changed=enqueue)
        self._hooks = {kind: kind.hooks(api, cache, self._client, settings) for kind in kinds}
        self._provisioner = Provisioner(api, cache, settings)
        self._statuses = StatusWriter(api, cache)
        self._runs = RunRecorder(api, cache)
        self._mounts = MountFailures(api)
        self._workloads = PendingWorkloads(api)
        self._blocked: dict[str, _Blocked] = {}

    async def reconcile(self, key: str) -> float | None:
        body = self._cache.jobs.one(key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return await self._forget(key)
        stored, terminal_error = read_job(body)
        timed, bad_time = with_windows(stored)
        if timed.status.as_of != stored.status.as_of:  # Stored before a pod has it, so no edit can part them.
            await self._statuses.write(stored, timed.status)
            return 0
        terminal_error = terminal_error or bad_time
        kind = next(kind for kind in self._hooks if kind.handles(stored.spec))
        job = with_settings(stored, kind.images(stored, self._settings), self._settings)
        job = job.replace(spec=job.spec.on_cluster())

        seen = self._observe(job, kind, terminal_error)
        if renewed := self._tokens.renewed(job, seen):
            await self._statuses.write(stored, renewed)
            return 0
        decision, seen_at = decide(job, seen), seen.now
        terminal_error = await self._apply(job, kind, decision) or terminal_error
        check_in = await self._mounts.check(key, self._cache.pods.of(key))
        groups = self._kueue_groups(job)
        ask_kueue_in = await self._workloads.check(key, groups)
        after = self._observe(job, kind, terminal_error)
        if replace(after, now=seen.now, silent_for=seen.silent_for) != seen:
            seen, decision = after, decide(job, after)

        if decision.status.phase.finished and not job.status.phase.finished:
            token = access.token(job, self._settings.key)
            self._trackers.tell_losses(key, token, decision.status.ledger.losses)
            decision = await self._finish(job, kind, seen, decision)
        holding = [] if decision.status.phase.finished else self._cache.pods.of(key)
        used = usage.update(stored.status.usage, holding, seen.now)
        write_in = await self._statuses.write(stored, decision.status.replace(usage=used))
        self._hooks[kind].sync_pods(job, decision.status, self._cache.pods.of(key))
        self._follow_tracker(job, kind, decision)
        shown = decision.status.replace(usage=stored.status.usage if write_in else used)
        self._series.show(key, JobView.of(job.replace(status=shown), seen.report, self._cache.pods.of(key)))
        blocked = self._blocked.get(key)
        waits = [
            decision.recheck_in,
            write_in,
            check_in,
            ask_kueue_in,
            SCHEDULE_SECONDS if decision.delete_job and self._cache.jobs.one(key) else None,
            groups.next_stuck_in(seen_at),
            blocked.until - time.monotonic() if blocked else None,
        ]
        return min((wait for wait in waits if wait is not None), default=None)

    def is_low_priority(self, key: str) -> bool:
        """True for a job that has not started: a flood of those must not delay a running job's recovery."""
        job = self._cache.jobs.one(key)
        return job is not None and "startTime" not in job["status"]

    def log_fields(self, key: str) -> Mapping[str, object]:
        metadata = (self._cache.jobs.one(key) or {}).get("metadata", {})
        return {"namespace": metadata.get("namespace"), "job": metadata.get("name", key)}

    async def close(self) -> None:
        self._series.clear()
        for hooks in self._hooks.values():
            hooks.close()
        self._trackers.close()
        await self._client.close()

    def _observe(self, job: XGBoostJob, kind: JobKind, terminal_error: Failure | None) -> Observation:
        """What the cache and the tracker's poll know of the job now."""
        uid, groups = job.metadata.uid or "", self._kueue_groups(job)
        leaving = job.status.phase.finished  # Its Kueue group is closed, but the workers may exit in peace.
        replicas = [pod.replica if leaving else groups.replica(pod) for pod in self._cache.pods.of(uid)]
        tracker, blocked = self._trackers.state(uid, job.status.ledger.tracker), self._blocked.get(uid)
        return Observation(
            now=datetime.now(UTC),
            replicas=[self._workloads.explain(uid, self._mounts.explain(uid, each)) for each in replicas],
            report=tracker.report,
            silent_for=tracker.silent_for,
            tracker_reachable=tracker.report is not None,
            retryable_error=blocked.failure if blocked else None,
            terminal_error=terminal_error,
            tracker_in_worker=kind.tracker_in_worker,
        )

    async def _apply(self, job: XGBoostJob, kind: JobKind, decision: Decision) -> Failure | None:
        """Stops and starts what the decision says. Returns what keeps the pods from ever being made."""
        uid, meta = job.metadata.uid or "", job.metadata
        pods, stopping = self._cache.pods.of(uid), {replica.name for replica in decision.stop}
        if job.status.phase.finished and decision.status.phase.finished:
            pods = await self._hooks[kind].release_pods(job, pods)
            if job.spec.run_policy.clean_pod_policy == "None":
                await self._provisioner.unpin(pod for pod in pods if pod.replica.id.role is Role.TRACKER)
        await self._provisioner.close_kueue_groups(self._kueue_groups(job).to_close)
        await self._provisioner.stop(pod for pod in pods if pod.replica.name in stopping)
        await self._provisioner.fail_stuck(self._kueue_groups(job).stuck(datetime.now(UTC)))
        await self._provisioner.stop_sidecars(
            pod for pod in self._cache.pods.of(uid) if pod.only_sidecars_run
        )
        try:
            await self._start(job, kind, decision, self._kueue_groups(job))
        except TerminalError as error:
            return error.failure
        working = any(pod.replica.id.role is Role.WORKER and not pod.replica.gone for pod in pods)
        idle = (_wants_no_pods(job) and not working) or self._waits_for_quota_without_pods(job)
        if idle and (service := self._cache.services.one(uid)):
            await self._provisioner.release(job, service)
        if decision.delete_job and not self._cache.scheduled.is_awaited(uid):
            # The version spares a job that has just been retried.
            await self._api.delete(kube.JOBS, meta.namespace, meta.name, uid, meta.resource_version)
            self._cache.jobs.forget(uid)
        return None

    async def _start(self, job: XGBoostJob, kind: JobKind, decision: Decision, groups: PodGroups) -> None:
        """Makes the pods that the decision starts, unless the job is backing off from a RetryableError."""
        uid, replica_ids = job.metadata.uid or "", decision.start
        blocked = self._blocked.get(uid)
        if not replica_ids and not self._needs_repair(job, kind, decision):
            # A decision to give pods back rests on the error, which must stand until that is stored.
            if decision.status.ledger.give_backs <= job.status.ledger.give_backs:
                self._blocked.pop(uid, None)
            return
        if blocked and not blocked.replica_ids.issuperset(replica_ids):
            blocked = None
        if blocked and blocked.failure.reason != Reason.QUEUED and time.monotonic() < blocked.until:
            return
        try:
            if failure := groups.blocks(replica_ids):
                raise RetryableError(failure)
            ledger, template = decision.status.ledger, groups.pod_template(job, replica_ids)
            start = partial(self._provisioner.start, job, kind, self._hooks[kind], ledger, template)
            await as_many_as_fit(start, replica_ids, decision.together, partial(self._exists, uid))
        except RetryableError as error:
            tries = blocked.tries + 1 if blocked else 1
            until = time.monotonic() + BLOCKED_BACKOFF.delay(tries)
            self._blocked[uid] = _Blocked(error.failure, frozenset(replica_ids), tries, until)
        else:
            self._blocked.pop(uid, None)

    def _exists(self, uid: str, replica_id: ReplicaId) -> bool:
        return any(pod.replica.id == replica_id for pod in self._cache.pods.of(uid))

    def _waits_for_quota_without_pods(self, job: XGBoostJob) -> bool:
        """Whether the job gave its pods back and still does not fit. Outside parties need its address."""
        uid = job.metadata.uid or ""
        blocked = self._blocked.get(uid)
        if not (blocked and blocked.failure.reason == Reason.QUOTA_EXCEEDED and job.status.ledger.tracker):
            return False
        return not job.spec.external_parties and all(pod.replica.gone for pod in self._cache.pods.of(uid))

    def _needs_repair(self, job: XGBoostJob, kind: JobKind, decision: Decision) -> bool:
        """Whether running pods lack their Service, or their PodGroup may have the wrong size."""
        status = decision.status
        if decision.directive is None or decision.directive.suspend or status.tracker is None:
            return False
        if not kind.has_service(job):
            return False
        service = self._cache.services.one(job.metadata.uid or "")
        edited = job.status.observed_generation != job.metadata.generation
        if service is None or service.attempt != str(status.ledger.tracker):
            return True
        return edited and gangs.pod_group(job) is not None

    async def _finish(self, job: XGBoostJob, kind: JobKind, seen: Observation, final: Decision) -> Decision:
        """Stores the job's result and adds it to its run, before the final status is written.

        While the result cannot be stored the job does not end, and its tracker waits as long as it takes.
        """
        try:
            status = await self._hooks[kind].store_result(job, final.status, seen.report)
        except RetryableError as error:
            waiting = decide(job, replace(seen, report=None, retryable_error=error.failure))
            return replace(waiting, recheck_in=BLOCKED_BACKOFF.longest)
        if status.phase is Phase.SUCCEEDED and seen.report:
            await self._provisioner.note_results(job.replace(status=status), seen.report.stored_bytes)
        logged = partial(logbook, kind.run_parameters(job.spec), status, seen.report)
        return replace(final, status=await self._runs.record(job, status, logged))

    def _follow_tracker(self, job: XGBoostJob, kind: JobKind, decision: Decision) -> None:
        """Has the current tracker polled with the decision's directive, if there is one."""
        uid, role = job.metadata.uid or "", Role.WORKER if kind.tracker_in_worker else Role.TRACKER
        replica_id = ReplicaId(role, 0, decision.status.ledger.tracker)
        pod = next((pod for pod in self._cache.pods.of(uid) if pod.replica.id == replica_id), None)
        if pod and decision.directive:
            self._trackers.follow(uid, access.token(job, self._settings.key), pod, decision.directive)
        else:
            self._trackers.forget(uid)

    def _kueue_groups(self, job: XGBoostJob) -> PodGroups:
        pods = self._cache.pods.of(job.metadata.uid or "")
        # A suspension waits for its pods to go, which Kueue's finalizer prevents while their group is open.
        stopped = job.status.ledger.suspending_since and all(pod.deleted_by for pod in pods if pod.kueue)
        return PodGroups.of(pods, None if stopped or _wants_no_pods(job) else len(job.spec.internal_workers))

    async def _forget(self, uid: str) -> float | None:
        """Drops a deleted job. The garbage collector removes its children, but Kueue holds an open group."""
        self._trackers.forget(uid)
        for hooks in self._hooks.values():
            hooks.forget(uid)
        self._series.forget(uid)
        self._mounts.forget(uid)
        self._workloads.forget(uid)
        self._statuses.limiter.forget(uid)
        self._blocked.pop(uid, None)

        def leaving() -> PodGroups:
            return PodGroups.of([pod for pod in self._cache.pods.of(uid) if pod.deleted_by], None)

        await self._provisioner.close_kueue_groups(leaving().to_close)
        now = datetime.now(UTC)
        await self._provisioner.fail_stuck(leaving().stuck(now))
        return leaving().next_stuck_in(now)


def _wants_no_pods(job: XGBoostJob) -> bool:
    phase = job.status.phase
    return phase.finished or (phase is Phase.SUSPENDED and job.spec.run_policy.suspend)
