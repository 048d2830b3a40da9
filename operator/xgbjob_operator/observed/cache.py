"""The stores that jobs are reconciled from. Pods and Services are grouped by the UID of their job."""

from collections.abc import Callable

from xgbjob_api.claims import is_kept
from xgbjob_api.job import JOB_LABEL, SCHEDULED_AT, UID_LABEL
from xgbjob_operator import kube
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.store import Store
from xgbjob_operator.observed.children import Pod, Service
from xgbjob_operator.observed.schedules import ScheduledJobs
from xgbjob_operator.resources.names import POOL_LABEL, WARM_UNTIL_ANNOTATION, owner_uid

POOL_PREFIX = "pool/"
"""Starts the key of a pool, which stands in for a job's UID while a warm pod has no job."""
_DRAINING = "node.kubernetes.io/exclude-from-external-load-balancers=karpenter"
"""Karpenter labels a node so before it drains it: `Taint` in pkg/controllers/node/termination/terminator."""
_SOURCES_OF_FILES = ("volumeName", "dataSource", "dataSourceRef", "selector")
"""All that is kept of a claim's spec. One that has none of these is empty: a restored one has a source."""


class Cache:
    """All jobs, their schedules, pods and Services, the claims that outlive them, and nodes that are going.

    `container_state` gives the state of the container that speaks for a pod, or None for the usual one.
    """

    def __init__(self, container_state: Callable[[Body], Body | None]) -> None:
        self.jobs = Store(kube.JOBS, _trimmed)
        self.schedules = Store(kube.CRON_JOBS, _trimmed, optional=True)
        self.scheduled = ScheduledJobs(self.jobs, self.schedules)
        self.pods = Store(kube.PODS, lambda pod: Pod.read(pod, container_state(pod)), _job_or_pool, UID_LABEL)
        self.services = Store(kube.SERVICES, Service.read, owner_uid, UID_LABEL)
        self.claims = Store(kube.CLAIMS, _trimmed_claim, _kept_name, JOB_LABEL)
        self.draining_nodes = Store(kube.NODES, _name, _name, _DRAINING, optional=True)


def _name(body: Body) -> str:
    return str(body["metadata"]["name"])


def _kept_name(claim: Body) -> str | None:
    return f"{claim['metadata']['namespace']}/{claim['metadata']['name']}" if is_kept(claim) else None


def _trimmed_claim(claim: Body) -> Body:
    metadata = {key: value for key, value in claim["metadata"].items() if key != "managedFields"}
    return {"metadata": metadata, "spec": {key: claim["spec"].get(key) for key in _SOURCES_OF_FILES}}


def _job_or_pool(pod: Body) -> str | None:
    metadata = pod["metadata"]
    waiting = WARM_UNTIL_ANNOTATION in metadata.get("annotations", {}) and POOL_LABEL in metadata["labels"]
    return owner_uid(pod) or (f"{POOL_PREFIX}{metadata['labels'][POOL_LABEL]}" if waiting else None)


def _trimmed(job: Body) -> Body:
    """The object without its managed fields and the annotations that nothing reads, which are large."""
    metadata = {k: v for k, v in job["metadata"].items() if k not in ("managedFields", "annotations")}
    if SCHEDULED_AT in (annotations := job["metadata"].get("annotations") or {}):
        metadata["annotations"] = {SCHEDULED_AT: annotations[SCHEDULED_AT]}
    return {"metadata": metadata, "spec": job.get("spec"), "status": job.get("status", {})}
