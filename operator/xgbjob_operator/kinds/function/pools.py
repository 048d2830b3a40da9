"""Warm pods: those of a finished call, until another call takes them or their time runs out.

A pool is no object, but all pods that have its label. One that waits has no owner, and says until when. Every
change of owner is conditional on the pod's resource version, so no two jobs get the same pod.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from xgbjob_api.job import JOB_LABEL, QUEUE_LABEL, UID_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, ReplicaState
from xgbjob_operator import kube
from xgbjob_operator.kinds.function import calls
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import Controller, Reconciler, Watch
from xgbjob_operator.observed.cache import POOL_PREFIX, Cache
from xgbjob_operator.observed.children import Pod
from xgbjob_operator.observed.jobs import read_job
from xgbjob_operator.resources import consolidation, names

_NO_JOB = "none"
"""The value of a waiting pod's UID label, which it keeps in order to be watched."""


def stays_warm(job: XGBoostJob, pod: Pod) -> bool:
    """Whether the stored status says that the job is done with this pod, and that it is fit for another."""
    function, ledger, replica_id = job.spec.function, job.status.ledger, pod.replica.id
    ended_by_itself = job.status.phase.finished and ledger.leave_by is not None
    return (
        bool(function and function.keep_alive_seconds and ended_by_itself and pod.pool)
        and not _is_queued(job)
        and pod.replica.state is ReplicaState.RUNNING
        and ledger.workers[replica_id.index : replica_id.index + 1] == [replica_id.attempt]
    )


def _is_queued(job: XGBoostJob) -> bool:
    """Whether a queue admits the job's pods. It expects them back, so they are never pooled."""
    scheduling = job.spec.scheduling
    return QUEUE_LABEL in (job.metadata.labels or {}) or bool(scheduling and scheduling.gang)


class Pools:
    """Moves warm pods between jobs and their pools."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    def count_free(self, job: XGBoostJob) -> int:
        """How many warm pods the job could adopt."""
        return 0 if _is_queued(job) else sum(1 for _ in self._free(job))

    async def adopt(self, job: XGBoostJob, replica_ids: list[ReplicaId]) -> list[ReplicaId]:
        """Gives the job what warm pods there are, and returns the replicas that still need one."""
        if _is_queued(job):
            return replica_ids
        uid, left = job.metadata.uid or "", list(replica_ids)
        at_work = {names.WARM_UNTIL_ANNOTATION: None} | consolidation.pinned_again(job.spec.template)
        for pod in self._free(job) if replica_ids else ():
            own = names.identity(job, pod.replica.name, names.replica_labels(left[0]))
            await self._set_owner(pod, own["labels"], own["ownerReferences"], at_work)
            taken = {pod.replica.id for pod in self._cache.pods.of(uid)}
            if not (left := [replica_id for replica_id in left if replica_id not in taken]):
                break
        return left

    async def release(self, job: XGBoostJob, pods: list[Pod]) -> None:
        """Moves a finished job's pods to their pool."""
        labels = {UID_LABEL: _NO_JOB, JOB_LABEL: None}
        for pod in pods:
            for owner, current in self._versions(pod.uid):
                if owner == job.metadata.uid:
                    until = {names.WARM_UNTIL_ANNOTATION: _warm_until(job).isoformat()}
                    await self._set_owner(current, labels, None, until | consolidation.UNPINNED)

    def _free(self, job: XGBoostJob) -> Iterator[Pod]:
        """The pods that the job could adopt, longest-lived first, so that a pool shrinks to what is needed.

        A client hears that a call has ended before its pod is released, so those pods count too.
        """
        pool, now, free = calls.pool(job), datetime.now(UTC), []
        for owner in self._cache.pods.keys:
            for pod in self._cache.pods.of(owner):
                if (pod.pool, pod.namespace, pod.replica.state) == (
                    pool,
                    job.metadata.namespace,
                    ReplicaState.RUNNING,
                ):
                    until = pod.warm_until or self._warm_once_released(owner, pod)
                    if until and now < until:
                        free.append((until, pod.uid))
        for _, uid in sorted(free, reverse=True):
            for owner, current in self._versions(uid):
                fit = current.replica.state is ReplicaState.RUNNING
                if fit and (current.warm_until or self._warm_once_released(owner, current)):
                    yield current

    def _versions(self, uid: str) -> Iterator[tuple[str, Pod]]:
        """Yields a pod's key in the cache and the pod, and again whenever a look finds it changed."""
        version = None
        while (found := self._cache.pods.find(uid)) and found[1].version != version:
            version = found[1].version
            yield found

    def _warm_once_released(self, owner: str, pod: Pod) -> datetime | None:
        """Until when a pod will be warm, if its job has finished and has yet to release it."""
        body = self._cache.jobs.one(owner)
        if body is None or "completionTime" not in body["status"] or "deletionTimestamp" in body["metadata"]:
            return None
        job, _ = read_job(body)
        return _warm_until(job) if stays_warm(job, pod) else None

    async def _set_owner(self, pod: Pod, labels: Body, owners: list[Body] | None, annotations: Body) -> None:
        metadata = {"labels": labels, "annotations": annotations, "ownerReferences": owners}
        await _change(self._api, self._cache, pod, {"metadata": metadata | {"resourceVersion": pod.version}})


class PoolReconciler(Reconciler):
    """Deletes a pool's waiting pods when they are due or broken."""

    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def reconcile(self, key: str) -> float | None:
        now, waits = datetime.now(UTC), []
        for pod in self._cache.pods.of(key):
            if pod.warm_until and now < pod.warm_until and pod.replica.state is ReplicaState.RUNNING:
                waits.append((pod.warm_until - now).total_seconds())
            elif pod.deleted_by is None:
                await _change(self._api, self._cache, pod, None)
                waits.append(1)  # In case it had changed.
        return min(waits, default=None)


def controller(api: Api, cache: Cache) -> Controller:
    """The controller that reconciles a pool whenever one of its waiting pods changes."""
    waiting = Watch(cache.pods, lambda key, _: key if key.startswith(POOL_PREFIX) else None)
    return Controller([waiting], lambda _: PoolReconciler(api, cache))


async def _change(api: Api, cache: Cache, pod: Pod, changes: Body | None) -> None:
    """Patches the pod, or with None deletes it, unless it has changed. The cache then has it as it is."""
    target = (kube.PODS, pod.namespace, pod.replica.name)
    try:
        if changes is None:
            answer = await api.delete(*target, pod.uid, pod.version)
        else:
            answer = await api.patch(*target, changes)
    except ApiError as error:
        if error.code != 409:
            raise
        answer = await api.get(*target)
    cache.pods.put_answer(pod.uid, answer)


def _warm_until(job: XGBoostJob) -> datetime:
    """When a finished job's pods expire. One second makes up for the fraction that status drops."""
    assert job.spec.function
    ended = job.status.completion_time or datetime.now(UTC)
    return ended + timedelta(seconds=job.spec.function.keep_alive_seconds + 1)
