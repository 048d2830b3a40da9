"""One reconcile: observe, decide, apply, and write status once.

It does not know why it was called. Whatever must outlast the operator is in the cluster.
"""

import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import decide
from xgbjob_api.lifecycle.observation import Decision, Observation, ReplicaId, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Phase
from xgbjob_operator import kube
from xgbjob_operator.cache import POOL, Cache
from xgbjob_operator.hindrances import Obstacle, Refusal, outgrown_disk, read_job
from xgbjob_operator.hosts import Hosts
from xgbjob_operator.job_series import JobSeries, JobView
from xgbjob_operator.kube import Api
from xgbjob_operator.kueue import Groups
from xgbjob_operator.objects import access, gangs, pods
from xgbjob_operator.pools import stays_warm
from xgbjob_operator.provisioning import Provisioner, has_service
from xgbjob_operator.records import Records
from xgbjob_operator.settings import Settings
from xgbjob_operator.statuses import StatusWriter
from xgbjob_operator.trackers import Trackers
from xgbjob_operator.workqueue import retry_seconds

FIRST_OBSTACLE_RETRY, LONGEST_OBSTACLE_RETRY = 0.5, 15


@dataclass(frozen=True)
class _Blocked:
    """Nothing tells us when a quota or a webhook relents, so the job tries again now and then."""

    obstacle: Failure
    tries: int
    until: float


@dataclass
class Reconciler:
    api: Api
    cache: Cache
    settings: Settings
    trackers: Trackers
    series: JobSeries

    def __post_init__(self) -> None:
        self._provisioner = Provisioner(self.api, self.cache, self.settings)
        self._statuses = StatusWriter(self.api, self.cache)
        self._records = Records(self.api, self.cache)
        self.hosts = Hosts(self.trackers, self.settings.key)
        self._blocked: dict[str, _Blocked] = {}

    async def reconcile(self, uid: str) -> float | None:
        """Returns the seconds after which to look again even if nothing happens."""
        if uid.startswith(POOL):
            return await self._provisioner.pools.expire(uid)
        body = self.cache.jobs.one(uid)
        if body is None or "deletionTimestamp" in body["metadata"]:
            await self._let_go(uid)
            return None
        stored, refusal = read_job(body)
        job = stored.replace(status=stored.status.replace(images=pods.images(stored, self.settings)))

        seen = self._observe(job, refusal)
        decision = decide(job, seen)
        refusal = await self._apply(job, decision) or refusal
        after = self._observe(job, refusal)
        if replace(after, now=seen.now, silent_for=seen.silent_for) != seen:
            seen, decision = after, decide(job, after)

        if decision.status.phase.finished and not job.status.phase.finished:
            decision = await self._record(job, seen, decision)
        turn_in = await self._statuses.write(stored, decision.status)
        self._follow_tracker(job, decision)
        meta, gpus = job.metadata, sum(pod.gpus for pod in self.cache.pods.of(uid))
        self.series.show(uid, JobView(meta.namespace or "", meta.name, decision.status, seen.report, gpus))
        blocked = self._blocked.get(uid)
        waits = [decision.recheck_in, turn_in, blocked.until - time.monotonic() if blocked else None]
        return min((wait for wait in waits if wait is not None), default=None)

    def _observe(self, job: XGBoostJob, refusal: Failure | None) -> Observation:
        uid, groups = job.metadata.uid or "", self._groups(job)
        leaving = job.status.phase.finished  # Its group is closed, but the workers may exit in peace.
        replicas = [pod.replica if leaving else groups.replica(pod) for pod in self.cache.pods.of(uid)]
        link, blocked = self.trackers.link(uid, job.status.ledger.tracker), self._blocked.get(uid)
        return Observation(
            now=datetime.now(UTC),
            replicas=replicas,
            report=link.report,
            silent_for=link.silent_for,
            tracker_reachable=link.report is not None,
            retryable_error=blocked.obstacle if blocked else None,
            terminal_error=refusal or outgrown_disk(replicas),
            tracker_in_worker=job.spec.function is not None,
        )

    async def _record(self, job: XGBoostJob, seen: Observation, ending: Decision) -> Decision:
        """A job does not end until its result is safe, for which its tracker waits as long as it takes."""
        try:
            return replace(ending, status=await self._records.keep(job, ending.status, seen.report))
        except Obstacle as obstacle:
            waiting = decide(job, replace(seen, report=None, retryable_error=obstacle.failure))
            return replace(waiting, recheck_in=LONGEST_OBSTACLE_RETRY)

    def _groups(self, job: XGBoostJob) -> Groups:
        size = None if _at_rest(job) else len(job.spec.internal_workers)
        return Groups.of(self.cache.pods.of(job.metadata.uid or ""), size, datetime.now(UTC))

    async def _apply(self, job: XGBoostJob, decision: Decision) -> Failure | None:
        """Returns what keeps the job's pods from ever being made."""
        uid, meta = job.metadata.uid or "", job.metadata
        children, stopping = self.cache.pods.of(uid), {replica.name for replica in decision.stop}
        groups = self._groups(job)
        if job.spec.function and job.status.phase.finished:
            warm = [pod for pod in children if stays_warm(job, pod)]
            children = [pod for pod in children if pod not in warm]
            self.hosts.dismiss(job, children + warm)
            await self._provisioner.pools.release(job, warm)
        await self._provisioner.close_groups(groups.to_close)
        await self._provisioner.stop(pod for pod in children if pod.replica.name in stopping)
        await self._provisioner.end_sidecars(pod for pod in self.cache.pods.of(uid) if pod.outlived)
        try:
            await self._start(job, decision, groups)
        except Refusal as refusal:
            return refusal.failure
        working = any(pod.replica.id.role is Role.WORKER and not pod.replica.gone for pod in children)
        if _at_rest(job) and not working and (service := self.cache.services.one(uid)):
            await self._provisioner.release(job, service)
        if decision.delete_job:
            await self.api.delete(kube.JOBS, meta.namespace, meta.name, uid)
            self.cache.jobs.forget(uid)
        return None

    async def _start(self, job: XGBoostJob, decision: Decision, groups: Groups) -> None:
        uid, replica_ids = job.metadata.uid or "", decision.start
        blocked = self._blocked.get(uid)
        if not replica_ids and not self._needs_mending(job, decision):
            self._blocked.pop(uid, None)
            return
        if blocked and blocked.obstacle.reason != Reason.QUEUED and time.monotonic() < blocked.until:
            return
        try:
            if obstacle := groups.obstacle(replica_ids):
                raise Obstacle(obstacle)
            await self._provisioner.start(
                job, replica_ids, decision.status.ledger.tracker, groups.membership(job, replica_ids)
            )
        except Obstacle as obstacle:
            tries = blocked.tries + 1 if blocked else 1
            pause = retry_seconds(tries, FIRST_OBSTACLE_RETRY, LONGEST_OBSTACLE_RETRY)
            self._blocked[uid] = _Blocked(obstacle.failure, tries, time.monotonic() + pause)
        else:
            self._blocked.pop(uid, None)

    def _needs_mending(self, job: XGBoostJob, decision: Decision) -> bool:
        """Whether running pods lack their Service, or their PodGroup may have the wrong size."""
        status = decision.status
        if decision.directive is None or decision.directive.suspend or status.tracker is None:
            return False
        if not has_service(job):
            return False
        service = self.cache.services.one(job.metadata.uid or "")
        edited = job.status.observed_generation != job.metadata.generation
        if service is None or service.attempt != str(status.ledger.tracker):
            return True
        return edited and gangs.pod_group(job) is not None

    def _follow_tracker(self, job: XGBoostJob, decision: Decision) -> None:
        uid, role = job.metadata.uid or "", Role.WORKER if job.spec.function else Role.TRACKER
        replica_id = ReplicaId(role, 0, decision.status.ledger.tracker)
        if job.spec.function:
            self.hosts.direct(job, decision.status, self.cache.pods.of(uid))
        pod = next((pod for pod in self.cache.pods.of(uid) if pod.replica.id == replica_id), None)
        if pod and decision.directive:
            self.trackers.follow(uid, access.token(job, self.settings.key), pod, decision.directive)
        else:
            self.trackers.drop(uid)

    async def _let_go(self, uid: str) -> None:
        """The garbage collector removes a deleted job's children, but Kueue holds on to an open group."""
        self.trackers.drop(uid)
        self.hosts.drop(uid)
        self.series.forget(uid)
        self._statuses.pacer.forget(uid)
        self._blocked.pop(uid, None)
        leaving = [pod for pod in self.cache.pods.of(uid) if pod.deleted_by]
        await self._provisioner.close_groups(Groups.of(leaving, None, datetime.now(UTC)).to_close)


def _at_rest(job: XGBoostJob) -> bool:
    phase = job.status.phase
    return phase.finished or (phase is Phase.SUSPENDED and job.spec.run_policy.suspend)
