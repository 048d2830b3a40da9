"""Lets a job make its pods only if its namespace's ResourceQuotas have room for all of them.

The API server admits one object at a time, so jobs that start together could each get a part, and wait for
each other. Here they take turns. The API server stays the judge: a job that it refuses halfway gives its pods
back, by `lifecycle/startup_timeout.py`.
"""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.limit_ranges import covers
from xgbjob_api.protocol.report import Failure
from xgbjob_api.quantity import Amount, parse, written
from xgbjob_api.reasons import Reason
from xgbjob_operator import kube
from xgbjob_operator.admission import NamespaceLimits, listed
from xgbjob_operator.errors import RetryableError, classify
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError

REHEARSAL_SECONDS = 300
"""How long a waiting job goes by its last dry run, which a new LimitRange or webhook may outdate."""


@dataclass(frozen=True)
class Plan:
    """What a job is about to make."""

    pods: list[Body]
    others: list[Body]


@dataclass(frozen=True)
class Need:
    """What a job's pods would take of one resource of one quota."""

    quota: str
    resource: str
    amount: Amount

    def unmet(self, quotas: list[Body]) -> Failure | None:
        """Why that quota has no room for it, if it has none."""
        quota = next((each for each in quotas if each["metadata"]["name"] == self.quota), None)
        if quota is None or (hard := quota["spec"].get("hard", {}).get(self.resource)) is None:
            return None
        free = max(parse(hard) - parse(quota.get("status", {}).get("used", {}).get(self.resource, 0)), 0)
        if self.amount <= free:
            return None
        lack = f"has {written(free)} of {hard} free: it goes on once there is room"
        if self.amount > parse(hard):
            lack = f"allows {hard} in all, so it cannot fit: lower its size, or raise the quota"
        asks = f"the job needs {self.resource}={written(self.amount)}, and the ResourceQuota {self.quota}"
        return Failure(reason=Reason.QUOTA_EXCEEDED, message=f"{asks} {lack}")


class QuotaGate:
    """Admits one job at a time in each namespace that has a quota.

    It remembers what a job lacked, so that one that waits costs a read, and no dry runs, until there is room.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._turns: WeakValueDictionary[str | None, asyncio.Lock] = WeakValueDictionary()
        self._lacked: dict[object, tuple[Need, float]] = {}
        """By a version of a job and the replicas that it asked for: the need, and until when it stands."""

    @contextlib.asynccontextmanager
    async def turn(
        self, job: XGBoostJob, replica_ids: list[ReplicaId], plan: Callable[[], Plan]
    ) -> AsyncIterator[NamespaceLimits]:
        """Enters a block in which the plan for these replicas fits, or raises RetryableError."""
        namespace, now = job.metadata.namespace, time.monotonic()
        request = job.metadata.uid, job.metadata.generation, *replica_ids
        need, until = self._lacked.get(request, (None, now))
        if need and now < until and (failure := need.unmet(await listed(self._api, kube.QUOTAS, namespace))):
            raise RetryableError(failure)
        self._lacked = {key: kept for key, kept in self._lacked.items() if now < kept[1] and key != request}
        limits = await NamespaceLimits.read(self._api, namespace)
        if not limits.quotas:
            yield limits
            return
        planned = plan()
        fitted = limits.fit(planned.pods, job.spec.resources.memory)
        pods, refusal = await self._rehearse(replace(planned, pods=fitted))
        async with self._turns.setdefault(namespace, asyncio.Lock()):
            quotas = await listed(self._api, kube.QUOTAS, namespace)
            if need := shortage(quotas, pods):
                self._lacked[request], refusal = (need, now + REHEARSAL_SECONDS), need.unmet(quotas)
            if refusal:
                raise RetryableError(refusal)
            yield limits

    async def _rehearse(self, plan: Plan) -> tuple[list[Body], Failure | None]:
        """The pods with what admission adds to them, such as sidecars, and the first refusal of any object.

        One pod stands for all that ask for the same. An invalid one is left out, for its creation to name.
        """
        samples = {_likeness(pod): pod for pod in plan.pods}
        answers = await asyncio.gather(*map(self._dry_run, [*samples.values(), *plan.others]))
        admitted = {likeness: pod for likeness, (pod, _) in zip(samples, answers, strict=False)}
        pods = [pod for each in plan.pods if (pod := admitted[_likeness(each)])]
        return pods, next((refusal for _, refusal in answers if refusal), None)

    async def _dry_run(self, body: Body) -> tuple[Body | None, Failure | None]:
        """The object as it would be stored, if it is known to be valid, and what refuses it for now."""
        try:
            return await self._api.create(body, dry_run=True), None
        except ApiError as error:
            if not isinstance(refused := classify(error, body), RetryableError):
                return None, None
            # Quotas are the last to see an object.
            return (body if refused.failure.reason == Reason.QUOTA_EXCEEDED else None), refused.failure


async def as_many_as_fit(
    start: Callable[[list[ReplicaId]], Awaitable[None]],
    replica_ids: list[ReplicaId],
    together: int | None,
    exists: Callable[[ReplicaId], bool],
) -> None:
    """Starts all replicas. Failing that for quota, it starts the first `together`, and then one by one.

    It raises the RetryableError of the first that do not fit.
    """
    try:
        await start(replica_ids)
    except RetryableError as error:
        if together is None or together >= len(replica_ids) or error.failure.reason != Reason.QUOTA_EXCEEDED:
            raise
        for batch in (replica_ids[:together], *([each] for each in replica_ids[together:])):
            if missing := [each for each in batch if not exists(each)]:
                await start(missing)


def _likeness(pod: Body) -> str:
    """What tells apart pods that may use different amounts."""
    containers = pod["spec"].get("containers")
    each = containers if isinstance(containers, list) else []
    return json.dumps([(c.get("name"), c.get("resources")) for c in each if isinstance(c, dict)])


def shortage(quotas: list[Body], pods: list[Body]) -> Need | None:
    """What these pods together need and do not get. What a quota could never give them comes first."""
    waits = None
    for quota in quotas:
        needs = Counter[str]()
        for pod in pods:
            if covers(quota["spec"], pod["spec"], best_effort=_is_best_effort(pod)):
                needs.update(usage(pod["spec"]))
        for resource, hard in quota["spec"].get("hard", {}).items():
            need = Need(quota["metadata"]["name"], resource, needs[resource])
            if need.amount > parse(hard):
                return need
            if waits is None and need.unmet([quota]):
                waits = need
    return waits


def usage(spec: Body) -> dict[str, Amount]:
    """What a quota charges for a pod, under each name that a quota can give it."""
    charged = {"pods": parse(1), "count/pods": parse(1)}
    for kind in ("requests", "limits"):
        running, starting = Counter[str](), Counter[str]()
        for container in spec.get("initContainers") or ():
            if container.get("restartPolicy") == "Always":
                running += _stated(container, kind)
            else:
                starting |= running + _stated(container, kind)
        for container in spec["containers"]:
            running += _stated(container, kind)
        overhead = spec.get("overhead") or {}
        for resource, amount in {**(running | starting), **_stated(spec, kind)}.items():
            charged[f"{kind}.{resource}"] = amount + parse(overhead.get(resource, 0))
            if kind == "requests":
                charged[resource] = charged[f"{kind}.{resource}"]
    return charged


def _stated(holder: Body, kind: str) -> Counter[str]:
    """The requests or the limits of a container, or of a whole pod. A limit alone is also the request."""
    resources = holder.get("resources") or {}
    amounts = (resources.get("limits") or {}) | (resources.get(kind) or {})
    return Counter({resource: parse(amount) for resource, amount in amounts.items() if amount is not None})


def _is_best_effort(pod: Body) -> bool:
    return usage(pod["spec"]).keys().isdisjoint(("cpu", "memory"))
