"""Making and removing a job's objects. Every step can be repeated, and puts its result in the cache.

The Service is made after the Secret and the NetworkPolicy, and removed after the PodGroup. It is the
only one of them that is watched, and stands for the rest.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Iterable

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator import kube
from xgbjob_operator.cache import Cache
from xgbjob_operator.children import KUEUE_RETRIABLE_ANNOTATION, SIDECAR_DEADLINE, Pod, Service
from xgbjob_operator.hindrances import Obstacle, Refusal, explain
from xgbjob_operator.kube import Api, ApiError, Kind
from xgbjob_operator.objects import Body, access, claims, gangs, names, partitions, pods
from xgbjob_operator.pools import Pools
from xgbjob_operator.settings import Settings

_AT_ONCE = 16


def has_service(job: XGBoostJob) -> bool:
    """A function's workers are told their tracker's address. Its Service only stands for a PodGroup."""
    return job.spec.function is None or gangs.pod_group(job) is not None


class Provisioner:
    def __init__(self, api: Api, cache: Cache, settings: Settings) -> None:
        self._api, self._cache, self._settings = api, cache, settings
        self.pools = Pools(api, cache)

    async def start(
        self, job: XGBoostJob, replica_ids: list[ReplicaId], tracker: int, queueing: Body
    ) -> None:
        """Makes the pods, and first all that they need. Raises Obstacle or Refusal."""
        one_node = await self._claims(job, {replica_id.role for replica_id in replica_ids})
        await self._guard(job)
        replica_ids = await self.pools.claim(job, replica_ids)
        service_ip = (await self._service(job, tracker)).ip if has_service(job) else ""
        if group := gangs.pod_group(job):
            try:
                await self._api.apply(group)
            except ApiError as error:
                raise explain(error, group) from None
        around = pods.Surroundings(service_ip, one_node, queueing)
        bodies = [pods.pod(job, replica_id, around, self._settings) for replica_id in replica_ids]
        await _in_batches(map(self._start_pod, bodies[:1]))  # What refuses one pod is likely to refuse all.
        await _in_batches(map(self._start_pod, bodies[1:]))

    async def stop(self, stopping: Iterable[Pod]) -> None:
        await _in_batches(self._stop_pod(pod) for pod in stopping if pod.deleted_by is None)

    async def end_sidecars(self, outlived: Iterable[Pod]) -> None:
        """A deadline in the past has the kubelet stop the pod, and unlike a deletion keeps its logs."""
        changes = {"spec": {"activeDeadlineSeconds": SIDECAR_DEADLINE}}
        await _in_batches(self._patch_pod(pod, changes) for pod in outlived)

    async def close_groups(self, replicas: Iterable[Pod]) -> None:
        changes = {"metadata": {"annotations": {KUEUE_RETRIABLE_ANNOTATION: "false"}}}
        await _in_batches(self._patch_pod(pod, changes) for pod in replicas)

    async def release(self, job: XGBoostJob, service: Service) -> None:
        """Gives back the cluster IP, and what a gang scheduler has reserved."""
        namespace, name = job.metadata.namespace, names.stem(job)
        if group := gangs.pod_group(job):
            await self._api.delete(Kind.of(group), namespace, name)
        await self._api.delete(kube.SERVICES, namespace, name, service.uid)
        self._cache.services.forget(service.uid)

    async def _claims(self, job: XGBoostJob, roles: set[Role]) -> frozenset[str]:
        """Checks the claims that these roles mount, and returns those that only one node can have."""
        if failure := partitions.exposure(job):
            raise Refusal(failure)
        wanted = {claim for role in roles for claim in claims.mounted_by(job, role)}
        made, one_node = claims.made_name(job), set()
        for name in sorted(wanted, key=lambda name: (name == made, name)):
            claim = await self._claim(job, name)
            if failure := claims.unavailable(job, claim):
                raise Obstacle(failure)
            if failure := claims.unshareable(job, claim):
                raise Refusal(failure)
            if claims.binds_to_one_node(claim):
                one_node.add(name)
        return frozenset(one_node)

    async def _claim(self, job: XGBoostJob, name: str) -> Body:
        if name in ("", ".", "..") or "%" in name:  # The API server takes these for a bad path.
            raise Refusal(Failure(reason=Reason.INVALID_SPEC, message=f"{name!r} is not the name of a claim"))
        if claim := await self._api.get(kube.CLAIMS, job.metadata.namespace, name):
            return claim
        if name == claims.made_name(job):
            return await self._create_or_get(claims.checkpoint_claim(job))
        message = f"there is no PersistentVolumeClaim {name} in the namespace {job.metadata.namespace}"
        raise Obstacle(Failure(reason=Reason.CLAIM_NOT_FOUND, message=message))

    async def _guard(self, job: XGBoostJob) -> None:
        # A federated job's Secret holds a new authority each time it is built. Live pods trust the first.
        live = any(not pod.replica.gone for pod in self._cache.pods.of(job.metadata.uid or ""))
        guards = [] if live and job.spec.federated else [access.secret(job, self._settings.key)]
        if self._settings.network_policy:
            guards.append(access.network_policy(job, self._settings))
        for guard in guards:
            try:
                await self._create(guard)
            except Obstacle as obstacle:
                # A full quota refuses even an object that exists.
                if obstacle.failure.reason != Reason.QUOTA_EXCEEDED or not self._was_guarded(job):
                    raise

    def _was_guarded(self, job: XGBoostJob) -> bool:
        served = self._cache.services.one(job.metadata.uid or "") is not None
        return served or job.status.ledger.tracker > 0 or bool(self._cache.pods.of(job.metadata.uid or ""))

    async def _service(self, job: XGBoostJob, tracker: int) -> Service:
        uid, namespace = job.metadata.uid or "", job.metadata.namespace
        service, body = self._cache.services.one(uid), None
        if service and service.attempt == str(tracker):
            return service
        if service:
            changes = {"spec": {"selector": access.tracker_selector(job, tracker)}}
            body = await self._api.patch(kube.SERVICES, namespace, names.stem(job), changes)
        if body is None:  # If it was deleted, the workers still know its address.
            known = (pod.service_ip for pod in self._cache.pods.of(uid) if not pod.replica.gone)
            body = await self._create_or_get(access.service(job, tracker, next(filter(None, known), None)))
        self._cache.services.put(body)
        return Service.read(body)

    async def _start_pod(self, body: Body) -> None:
        self._cache.pods.put(await self._create_or_get(body))

    async def _stop_pod(self, pod: Pod) -> None:
        self._remember(pod, await self._api.delete(kube.PODS, pod.namespace, pod.replica.name, pod.uid))

    async def _patch_pod(self, pod: Pod, changes: Body) -> None:
        self._remember(pod, await self._api.patch(kube.PODS, pod.namespace, pod.replica.name, changes))

    def _remember(self, pod: Pod, answer: Body | None) -> None:
        if answer is None:
            self._cache.pods.forget(pod.uid)
        else:
            self._cache.pods.put(answer)

    async def _create(self, body: Body) -> Body | None:
        """None if it exists."""
        try:
            return await self._api.create(body)
        except ApiError as error:
            if error.reason == "AlreadyExists":
                return None
            raise explain(error, body) from None

    async def _create_or_get(self, body: Body) -> Body:
        metadata = body["metadata"]
        found = await self._create(body)
        found = found or await self._api.get(Kind.of(body), metadata["namespace"], metadata["name"])
        if found is None or names.owner_uid(found) != names.owner_uid(body):
            raise ApiError(409, "AlreadyExists", f"another {body['kind']} is called {metadata['name']}")
        return found


async def _in_batches(calls: Iterable[Awaitable[object]]) -> None:
    """Lets a batch finish before raising its first error, so that no write is left unaccounted for."""
    remaining = iter(calls)
    while batch := list(itertools.islice(remaining, _AT_ONCE)):
        for result in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
