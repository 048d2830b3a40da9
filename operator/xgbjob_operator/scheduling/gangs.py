"""Builds the PodGroups of `spec.scheduling.gang`. The tracker is in none, since it holds no GPU."""

import math

from xgbjob_api.job import XGBoostJob
from xgbjob_api.quantity import amount
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import names
from xgbjob_operator.resources.pods import GPU
from xgbjob_operator.settings import Settings

_API_VERSIONS = {"volcano": "scheduling.volcano.sh/v1beta1", "coscheduling": "scheduling.x-k8s.io/v1alpha1"}


def pod_group(job: XGBoostJob) -> Body | None:
    """The job's PodGroup for Volcano or for the coscheduling plugin, if it asks for one."""
    scheduling = job.spec.scheduling
    if scheduling is None or scheduling.gang is None or not job.spec.internal_workers:
        return None
    members = job.spec.internal_workers[: job.min_workers]
    spec: Body = {"minMember": len(members), "minResources": _total_resources(job, members)}
    if scheduling.gang == "volcano":
        spec |= {"queue": scheduling.queue, "priorityClassName": scheduling.priority_class_name}
    return {
        "apiVersion": _API_VERSIONS[scheduling.gang],
        "kind": "PodGroup",
        "metadata": names.metadata(job, names.stem(job)),
        "spec": {field: value for field, value in spec.items() if value},
    }


def _total_resources(job: XGBoostJob, members: list[int]) -> dict[str, str]:
    workers = [job.spec.of_worker(index).resources for index in members]
    millicpus = sum(round(amount(each.cpu) * 1000) for each in workers if each.cpu)
    totals = {
        "cpu": millicpus and f"{millicpus}m",
        "memory": sum(math.ceil(amount(each.memory)) for each in workers if each.memory),
        GPU: sum(each.gpu for each in workers),
    }
    return {resource: str(total) for resource, total in totals.items() if total}


def pod_template(job: XGBoostJob, settings: Settings) -> Body:
    """The pod template that puts a worker in the job's PodGroup."""
    match job.spec.scheduling and job.spec.scheduling.gang:
        case "volcano":
            metadata = {"annotations": {"scheduling.k8s.io/group-name": names.stem(job)}}
            return {"metadata": metadata, "spec": {"schedulerName": "volcano"}}
        case "coscheduling":
            metadata = {"labels": {"scheduling.x-k8s.io/pod-group": names.stem(job)}}
            return {"metadata": metadata, "spec": {"schedulerName": settings.coscheduler}}
    return {}
