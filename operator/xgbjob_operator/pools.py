"""Warm pods: those of a finished call, until another call takes them or their time runs out.

A pool is no object, but all pods that have its label. One that waits has no owner, and says until when. Every
change of hands is conditional on the pod's resource version, so no two jobs get the same pod.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from xgbjob_api.job import JOB_LABEL, UID_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, ReplicaState
from xgbjob_operator import kube
from xgbjob_operator.cache import Cache
from xgbjob_operator.children import Pod
from xgbjob_operator.hindrances import read_job
from xgbjob_operator.kube import Api, ApiError
from xgbjob_operator.kueue import QUEUE_LABEL
from xgbjob_operator.objects import Body, calls, names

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
    """A queue admits each job's pods, and expects them back."""
    scheduling = job.spec.scheduling
    return QUEUE_LABEL in (job.metadata.labels or {}) or bool(scheduling and scheduling.gang)


class Pools:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    async def claim(self, job: XGBoostJob, replica_ids: list[ReplicaId]) -> list[ReplicaId]:
        """Gives the job what warm pods there are, and returns the slots that are left."""
        if job.spec.function is None or _is_queued(job):
            return replica_ids
        uid, left = job.metadata.uid or "", list(replica_ids)
        for pod in self._free(job) if replica_ids else ():
            own = names.metadata(job, pod.replica.name, names.replica_id_labels(left[0]))
            await self._hand_over(pod, own["labels"], own["ownerReferences"], None)
            taken = {pod.replica.id for pod in self._cache.pods.of(uid)}
            if not (left := [replica_id for replica_id in left if replica_id not in taken]):
                break
        return left

    async def release(self, job: XGBoostJob, pods: list[Pod]) -> None:
        labels = {UID_LABEL: _NO_JOB, JOB_LABEL: None}
        for pod in pods:
            for holder, current in self._tries(pod.uid):
                if holder == job.metadata.uid:
                    await self._hand_over(current, labels, None, _warm_until(job))

    async def expire(self, pool: str) -> float | None:
        """Deletes the waiting pods that are due or broken. Returns the seconds until the next is due."""
        now, waits = datetime.now(UTC), []
        for pod in self._cache.pods.of(pool):
            if pod.warm_until and now < pod.warm_until and pod.replica.state is ReplicaState.RUNNING:
                waits.append((pod.warm_until - now).total_seconds())
            elif pod.deleted_by is None:
                await self._change(pod, None)
                waits.append(1)  # In case it had changed.
        return min(waits, default=None)

    def _free(self, job: XGBoostJob) -> Iterator[Pod]:
        """The longest-lived first, so that a pool shrinks to what is needed.

        A client hears that a call has ended before its pod is released, so those pods count too.
        """
        pool, now, free = calls.pool(job), datetime.now(UTC), []
        for holder in self._cache.pods.jobs:
            for pod in self._cache.pods.of(holder):
                if (pod.pool, pod.namespace, pod.replica.state) == (
                    pool,
                    job.metadata.namespace,
                    ReplicaState.RUNNING,
                ):
                    until = pod.warm_until or self._about_to_wait(holder, pod)
                    if until and now < until:
                        free.append((until, pod.uid))
        for _, uid in sorted(free, reverse=True):
            for holder, current in self._tries(uid):
                fit = current.replica.state is ReplicaState.RUNNING
                if fit and (current.warm_until or self._about_to_wait(holder, current)):
                    yield current

    def _tries(self, uid: str) -> Iterator[tuple[str, Pod]]:
        """The pod and its holder, and again for as long as each look finds another version of it."""
        version = None
        while (found := self._cache.pods.find(uid)) and found[1].version != version:
            version = found[1].version
            yield found

    def _about_to_wait(self, holder: str, pod: Pod) -> datetime | None:
        body = self._cache.jobs.one(holder)
        if body is None or "completionTime" not in body["status"] or "deletionTimestamp" in body["metadata"]:
            return None
        job, _ = read_job(body)
        return _warm_until(job) if stays_warm(job, pod) else None

    async def _hand_over(
        self, pod: Pod, labels: Body, owners: list[Body] | None, until: datetime | None
    ) -> None:
        annotations = {calls.WARM_UNTIL_ANNOTATION: until and until.isoformat()}
        metadata = {"labels": labels, "annotations": annotations, "ownerReferences": owners}
        await self._change(pod, {"metadata": metadata | {"resourceVersion": pod.version}})

    async def _change(self, pod: Pod, changes: Body | None) -> None:
        """Patches or deletes the pod, unless it has changed. Either way the cache then has it as it is."""
        place = (kube.PODS, pod.namespace, pod.replica.name)
        try:
            if changes is None:
                answer = await self._api.delete(*place, pod.uid, pod.version)
            else:
                answer = await self._api.patch(*place, changes)
        except ApiError as error:
            if error.code != 409:
                raise
            answer = await self._api.get(*place)
        if answer is None:
            self._cache.pods.forget(pod.uid)
        else:
            self._cache.pods.put(answer)


def _warm_until(job: XGBoostJob) -> datetime:
    """The completion time has lost its fraction of a second, which is made up for."""
    assert job.spec.function
    ended = job.status.completion_time or datetime.now(UTC)
    return ended + timedelta(seconds=job.spec.function.keep_alive_seconds + 1)
