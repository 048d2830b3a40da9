"""Prepares pods for what the API server will check, and has it try the chart's `jobs.defaults`."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Self

from xgbjob_api import limits
from xgbjob_api.defaults import InvalidDefaultsError, sample_spec
from xgbjob_api.job import Metadata, XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol.report import Failure
from xgbjob_api.status import Images, JobStatus
from xgbjob_operator import kube
from xgbjob_operator.errors import RetryableError, TerminalError, classify
from xgbjob_operator.kube import Body, ResourceType
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.resources import pods
from xgbjob_operator.settings import Settings

log = logging.getLogger(__name__)

_LOOKED_UP = {"spec": dict.fromkeys(("serviceAccountName", "priorityClassName", "runtimeClassName"))}
"""Removes the names of objects that may not exist yet, whose absence would hide what else is wrong."""


@dataclass(frozen=True)
class NamespaceLimits:
    """A namespace's LimitRanges and ResourceQuotas."""

    ranges: list[Body]
    quotas: list[Body]

    @classmethod
    async def read(cls, api: Api, namespace: str | None) -> Self:
        lists = (listed(api, resource, namespace) for resource in (kube.LIMIT_RANGES, kube.QUOTAS))
        return cls(*await asyncio.gather(*lists))

    def fit(self, bodies: list[Body], memory: int | str | None = None) -> list[Body]:
        """The pods with requests and limits that the namespace admits. Raises RetryableError.

        The tracker holds the model as each worker does, so it may have as much `memory` as one.
        """
        if not self.ranges and not self.quotas:
            return bodies
        try:
            return [limits.fit(body, self.ranges, self.quotas, tracker_memory=memory) for body in bodies]
        except limits.DoesNotFitError as error:
            raise RetryableError(Failure(reason=error.reason, message=str(error))) from None


async def fit_to_namespace(api: Api, pod: Body, memory: int | str | None = None) -> Body:
    """One pod, fitted to its namespace's limits as they are now. Raises RetryableError."""
    return (await NamespaceLimits.read(api, pod["metadata"]["namespace"])).fit([pod], memory)[0]


async def listed(api: Api, resource: ResourceType, namespace: str | None) -> list[Body]:
    """All objects of a type in the namespace."""
    return [item async for page in api.pages(resource, namespace, None) for item in page["items"]]


async def try_defaults(api: Api, settings: Settings) -> None:
    """Raises InvalidDefaultsError if they give invalid pods. What one namespace forbids is no fault."""
    if not settings.job_defaults:
        return
    namespace = next(iter(settings.namespaces), settings.own_namespace or "default")
    job = XGBoostJob(
        metadata=Metadata(name="defaults", namespace=namespace, uid="dry-run"),
        spec=sample_spec(settings.job_defaults),
        status=JobStatus(cluster_assigns_ids=settings.cluster_assigns_ids),
    )
    context = pods.PodContext(
        settings, Images(worker=settings.cpu_image, tracker=settings.cpu_image), "127.0.0.1"
    )
    for role in Role:
        try:
            await _dry_run(api, job, overlay(pods.standard(job, ReplicaId(role, 0, 0), context), _LOOKED_UP))
        except TerminalError as error:
            raise InvalidDefaultsError(
                f"jobs.defaults gives an invalid {role}: {error.failure.message}"
            ) from None
        except RetryableError as error:
            log.info("A %s with jobs.defaults would wait in %s: %s", role, namespace, error.failure.message)


async def _dry_run(api: Api, job: XGBoostJob, pod: Body) -> None:
    fitted = await fit_to_namespace(api, pod, job.spec.resources.memory)
    try:
        await api.create(fitted, dry_run=True)
    except ApiError as error:
        raise classify(error, fitted) from None
