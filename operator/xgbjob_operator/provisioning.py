"""Makes and removes a job's objects. Every step can be repeated, and puts its result in the cache.

The Service is made after the Secret and the NetworkPolicy, and removed after the PodGroup. It is the
only one of them that is watched, and stands for the rest.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime
from functools import partial

from xgbjob_api.job import XGBoostJob
from xgbjob_api.ledger import Ledger
from xgbjob_api.lifecycle import upload
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.locations import split_claim
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator import kube
from xgbjob_operator.admission import NamespaceLimits
from xgbjob_operator.errors import RetryableError, TerminalError, classify, create_if_absent
from xgbjob_operator.job_kind import JobKind, ReconcileHooks
from xgbjob_operator.kube import Body, ResourceType
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import StaleError
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.observed.children import KUEUE_RETRIABLE_ANNOTATION, SIDECAR_DEADLINE, Pod, Service
from xgbjob_operator.quotas import Plan, QuotaGate
from xgbjob_operator.resources import access, claims, consolidation, names, nodes
from xgbjob_operator.resources.pods import PodContext
from xgbjob_operator.scheduling import gangs
from xgbjob_operator.settings import Settings

log = logging.getLogger(__name__)

_AT_ONCE = 16
_NO_ADDRESS_YET = "127.0.0.1"


class Provisioner:
    """Carries out the writes to a job's children that a reconcile has decided on."""

    def __init__(self, api: Api, cache: Cache, settings: Settings) -> None:
        self._api, self._cache, self._settings = api, cache, settings
        self._quotas = QuotaGate(api)

    async def start(
        self,
        job: XGBoostJob,
        kind: JobKind,
        hooks: ReconcileHooks,
        ledger: Ledger,
        kueue_template: Body,
        replica_ids: list[ReplicaId],
    ) -> None:
        """Makes the pods, and first all that they need. Raises RetryableError or TerminalError."""
        if failure := kind.validate(job):
            raise TerminalError(failure)
        scheduling = overlay(gangs.pod_template(job, self._settings), kueue_template)
        async with contextlib.AsyncExitStack() as stack:
            limits = None
            if new := replica_ids[hooks.spare_pods(job) :]:
                plan = partial(self._plan, job, kind, new, ledger.tracker, scheduling)
                limits = await stack.enter_async_context(self._quotas.turn(job, new, plan))
            await self._make(job, kind, hooks, replica_ids, ledger, scheduling, limits)

    def _plan(
        self, job: XGBoostJob, kind: JobKind, replica_ids: list[ReplicaId], attempt: int, scheduling: Body
    ) -> Plan:
        """What `_make` would make, but for the claim: it comes first, so its refusal leaves nothing."""
        assert job.status.images
        context = PodContext(self._settings, job.status.images, _NO_ADDRESS_YET, scheduling=scheduling)
        pods = [kind.pod(job, replica_id, context) for replica_id in replica_ids]
        others = []
        if not self._has_started_before(job):
            others.append(kind.secret(job, self._settings))
            if self._settings.network_policy:
                others.append(kind.network_policy(job, self._settings))
        if kind.has_service(job) and self._cache.services.one(job.metadata.uid or "") is None:
            others.append(kind.service(job, attempt))
        return Plan(pods, others)

    async def _make(
        self,
        job: XGBoostJob,
        kind: JobKind,
        hooks: ReconcileHooks,
        replica_ids: list[ReplicaId],
        ledger: Ledger,
        scheduling: Body,
        limits: NamespaceLimits | None,
    ) -> None:
        assert job.status.images
        one_node = await self._ensure_claims(job, {replica_id.role for replica_id in replica_ids})
        await self._ensure_secret(job, kind)
        await self._ensure_renewed_token(job, kind)
        if self._settings.network_policy:
            await self._create_unwatched(job, kind.network_policy(job, self._settings))
        replica_ids = await hooks.adopt_pods(job, replica_ids)
        service_ip = (
            (await self._ensure_service(job, kind, ledger.tracker)).ip if kind.has_service(job) else ""
        )
        if (group := gangs.pod_group(job)) and not upload.is_pending(job):
            try:
                await self._api.apply(group)
            except ApiError as error:
                raise classify(error, group) from None
        context = PodContext(self._settings, job.status.images, service_ip, one_node, scheduling)
        bodies = [nodes.guard(kind.pod(job, each, context), ledger.losses) for each in replica_ids]
        if bodies:  # A job that counted on warm pods has not read the limits.
            limits = limits or await NamespaceLimits.read(self._api, job.metadata.namespace)
            bodies = limits.fit(bodies, job.spec.resources.memory)
        await _in_batches(map(self._start_pod, bodies[:1]))  # What refuses one pod is likely to refuse all.
        await _in_batches(map(self._start_pod, bodies[1:]))

    async def stop(self, pods: Iterable[Pod]) -> None:
        """Deletes the pods that are not being deleted already."""
        await _in_batches(self._stop_pod(pod) for pod in pods if pod.deleted_by is None)

    async def stop_sidecars(self, pods: Iterable[Pod]) -> None:
        """Stops the pods by a deadline in the past, which unlike a deletion keeps their logs."""
        changes = {"spec": {"activeDeadlineSeconds": SIDECAR_DEADLINE}}
        await _in_batches(self._patch_pod(pod, changes) for pod in pods)

    async def unpin(self, pods: Iterable[Pod]) -> None:
        """Lets autoscalers remove the nodes of these pods, which run on with nothing to do."""
        changes = {"metadata": {"annotations": consolidation.UNPINNED}}
        await _in_batches(self._patch_pod(pod, changes) for pod in pods if pod.pins)

    async def close_kueue_groups(self, pods: Iterable[Pod]) -> None:
        """Tells Kueue that these pods' groups get no replacements, so that it frees their quota."""
        changes = {"metadata": {"annotations": {KUEUE_RETRIABLE_ANNOTATION: "false"}}}
        await _in_batches(self._patch_pod(pod, changes) for pod in pods)

    async def fail_stuck(self, pods: Iterable[Pod]) -> None:
        """Gives deleted pods the phase Failed in their kubelet's stead, as Kubernetes does once a node goes.

        One that still runs does no harm: its tracker rejects it, and its kubelet kills it on coming back.
        """
        await _in_batches(map(self._fail_pod, pods))

    async def release(self, job: XGBoostJob, service: Service) -> None:
        """Gives back the cluster IP, and what a gang scheduler has reserved."""
        namespace, name = job.metadata.namespace, names.stem(job)
        if group := gangs.pod_group(job):
            await self._api.delete(ResourceType.of(group), namespace, name)
        await self._api.delete(kube.SERVICES, namespace, name, service.uid)
        self._cache.services.forget(service.uid)

    async def note_results(self, job: XGBoostJob, size_bytes: int | None) -> None:
        """Notes a job's results on their claim. If that fails, an inspection finds them once it is gone."""
        if (found := split_claim(job.status.output or "")) is None:
            return
        namespace, name = job.metadata.namespace, found[0]
        try:
            claim = await self._api.get(kube.CLAIMS, namespace, name)
            if claim and (changes := claims.after_success(job, claim, size_bytes)):
                await self._api.patch(kube.CLAIMS, namespace, name, changes)
        except ApiError as error:
            log.warning(
                "Cannot note the results of %s/%s on its claim: %s", namespace, job.metadata.name, error
            )

    async def _ensure_claims(self, job: XGBoostJob, roles: set[Role]) -> frozenset[str]:
        """Checks the claims that these roles mount, and returns those that only one node can have."""
        if failure := claims.unkept(job):
            raise TerminalError(failure)
        wanted = {claim for role in roles for claim in claims.mounted_by(job, role)}
        managed, one_node = claims.managed_name(job), set()
        for name in sorted(wanted, key=lambda name: (name == managed, name)):
            claim = await self._ensure_claim(job, name)
            if failure := claims.unavailable(job, claim):
                raise RetryableError(failure)
            if failure := claims.unshareable(job, claim):
                raise TerminalError(failure)
            writing = Role.TRACKER in roles and name in claims.mounted_by(job, Role.TRACKER)
            if changes := claims.before_use(job, claim, stamp(datetime.now(UTC)), writing=writing):
                await self._take_claim(claim, changes)
            if claims.binds_to_one_node(claim):
                one_node.add(name)
            if upload.is_pending(job) and (larger := claims.growth(job, claim)):
                with contextlib.suppress(ApiError):  # If its class cannot expand, the files may still fit.
                    await self._api.patch(kube.CLAIMS, job.metadata.namespace, name, larger)
        return frozenset(one_node)

    async def _ensure_claim(self, job: XGBoostJob, name: str) -> Body:
        if name in ("", ".", "..") or "%" in name:  # The API server takes these for a bad path.
            message = f"{name!r} is not the name of a claim"
            raise TerminalError(Failure(reason=Reason.INVALID_SPEC, message=message))
        if claim := await self._api.get(kube.CLAIMS, job.metadata.namespace, name):
            return claim
        if name == claims.managed_name(job):
            return await self._create_or_get(claims.checkpoint_claim(job))
        message = f"there is no PersistentVolumeClaim {name} in the namespace {job.metadata.namespace}"
        raise RetryableError(Failure(reason=Reason.CLAIM_NOT_FOUND, message=message))

    async def _take_claim(self, claim: Body, changes: Body) -> None:
        """Patches a kept claim. If it has changed or gone since it was read, the job starts over."""
        namespace, name = claim["metadata"]["namespace"], claim["metadata"]["name"]
        try:
            taken = await self._api.patch(kube.CLAIMS, namespace, name, changes)
        except ApiError as error:
            raise (StaleError() if error.code == 409 else classify(error, claim)) from None
        if taken is None:
            raise StaleError

    async def _ensure_secret(self, job: XGBoostJob, kind: JobKind) -> None:
        """Makes the Secret if there is none. Keys are not generated again while live pods trust the first."""
        live = any(not pod.replica.gone for pod in self._cache.pods.of(job.metadata.uid or ""))
        if not (live and kind.generates_keys):
            await self._create_unwatched(job, kind.secret(job, self._settings))

    async def _ensure_renewed_token(self, job: XGBoostJob, kind: JobKind) -> None:
        """Makes the Secret for a token from a new key. Until a pod has had it, a full quota means a wait."""
        ledger = job.status.ledger
        if ledger.token_renewed_at is None:
            return
        secret = access.secret(job, names.token_secret(job), kind.pod_token(job, self._settings))
        if ledger.started or ledger.tracker > ledger.token_renewed_at:
            await self._create_unwatched(job, secret)
        else:
            await create_if_absent(self._api, secret)

    async def _create_unwatched(self, job: XGBoostJob, body: Body) -> None:
        """Makes an object that the cache knows nothing of, unless it exists."""
        try:
            await create_if_absent(self._api, body)
        except RetryableError as error:
            # A full quota refuses even an object that exists.
            if error.failure.reason != Reason.QUOTA_EXCEEDED or not self._has_started_before(job):
                raise

    def _has_started_before(self, job: XGBoostJob) -> bool:
        served = self._cache.services.one(job.metadata.uid or "") is not None
        return served or job.status.ledger.tracker > 0 or bool(self._cache.pods.of(job.metadata.uid or ""))

    async def _ensure_service(self, job: XGBoostJob, kind: JobKind, attempt: int) -> Service:
        """Makes the Service if there is none, and points it at this attempt of the tracker."""
        uid, namespace = job.metadata.uid or "", job.metadata.namespace
        service, body = self._cache.services.one(uid), None
        if service and service.attempt == str(attempt):
            return service
        if service:
            changes = {"spec": {"selector": access.tracker_selector(job, attempt)}}
            body = await self._api.patch(kube.SERVICES, namespace, names.stem(job), changes)
        if body is None:  # If it was deleted, the workers still know its address.
            known = (pod.service_ip for pod in self._cache.pods.of(uid) if not pod.replica.gone)
            body = await self._create_or_get(kind.service(job, attempt, next(filter(None, known), None)))
        self._cache.services.put(body)
        return Service.read(body)

    async def _start_pod(self, body: Body) -> None:
        self._cache.pods.put(await self._create_or_get(body))

    async def _stop_pod(self, pod: Pod) -> None:
        answer = await self._api.delete(kube.PODS, pod.namespace, pod.replica.name, pod.uid)
        self._cache.pods.put_answer(pod.uid, answer)

    async def _patch_pod(self, pod: Pod, changes: Body) -> None:
        answer = await self._api.patch(kube.PODS, pod.namespace, pod.replica.name, changes)
        self._cache.pods.put_answer(pod.uid, answer)

    async def _fail_pod(self, pod: Pod) -> None:
        status = {"phase": "Failed", "message": "deleted, and no kubelet reports its end, which Kueue awaits"}
        changes = {"metadata": {"resourceVersion": pod.version}, "status": status}  # A kubelet's word wins.
        try:
            answer = await self._api.patch(kube.PODS, pod.namespace, pod.replica.name, changes, "status")
        except ApiError as error:
            if error.code != 403:
                raise (StaleError() if error.code == 409 else error) from None
            log.warning("Kueue counts a stuck pod: set the chart's value jobs.kueue. %s", error)
        else:
            self._cache.pods.put_answer(pod.uid, answer)

    async def _create_or_get(self, body: Body) -> Body:
        """The new object, or the one of that name that the job has already."""
        metadata = body["metadata"]
        found = await create_if_absent(self._api, body)
        found = found or await self._api.get(ResourceType.of(body), metadata["namespace"], metadata["name"])
        if found is None or names.owner_uid(found) != names.owner_uid(body):
            raise ApiError(409, "AlreadyExists", f"another {body['kind']} is called {metadata['name']}")
        return found


async def _in_batches(calls: Iterable[Awaitable[object]]) -> None:
    """Awaits the calls some at a time. A batch finishes before its error is raised, so no write is missed."""
    remaining = iter(calls)
    while batch := list(itertools.islice(remaining, _AT_ONCE)):
        for result in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
