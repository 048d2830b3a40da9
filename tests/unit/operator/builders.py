"""Jobs and pods for the operator's tables."""

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_operator import kinds
from xgbjob_operator.resources import pods
from xgbjob_operator.scheduling import gangs
from xgbjob_operator.settings import Settings

SETTINGS = Settings(key=b"0123456789abcdef", cpu_image="cpu:1", gpu_image="gpu:1")
TRACKER, WORKER = ReplicaId(Role.TRACKER, 0, 0), ReplicaId(Role.WORKER, 1, 2)


def manifest(name="flights", uid="uid-1", labels=None, status=None, **spec):
    return {
        "metadata": {"name": name, "namespace": "ml", "uid": uid, "labels": labels},
        "spec": {"data": {"train": "s3://rows", "label": "y"}, "train": {"rounds": 9}} | spec,
        "status": status or {},
    }


def job(*arguments, **fields):
    return XGBoostJob.model_validate(manifest(*arguments, **fields))


def kind_of(job):
    (kind,) = (kind for kind in kinds.KINDS if kind.handles(job.spec))
    return kind


def built(job, replica_id=WORKER, settings=SETTINGS, **context):
    images = job.status.images or kind_of(job).images(job, settings)
    context = {"service_ip": "10.96.0.9", "scheduling": gangs.pod_template(job, settings)} | context
    return kind_of(job).pod(job, replica_id, pods.PodContext(settings, images, **context))


def stored(*changes, replica_id=WORKER, **context):
    """A pod as the API server has it, after `changes`."""
    pod = built(job(resources={"memory": "2Gi", "gpu": 2}), replica_id, **context)
    for change in ({"metadata": {"uid": f"pod-{replica_id}", "resourceVersion": "1"}}, *changes):
        pod = overlay(pod, change)
    return pod


PLACED = {"spec": {"nodeName": "node-1"}}
DELETED = {"metadata": {"deletionTimestamp": "2026-01-01T00:00:40Z", "deletionGracePeriodSeconds": 30}}
"""At ten seconds past midnight."""


def containers(phase="Running", **states):
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    return PLACED | {"status": {"phase": phase, "containerStatuses": statuses}}


RUNNING = containers(worker={"running": {}})


def ended(code, second=5, **more):
    return {"terminated": {"exitCode": code, "finishedAt": f"2026-01-01T00:00:{second:02}Z", **more}}


def conditions(**kinds):
    return {
        "status": {"conditions": [{"type": kind, "status": "True"} | rest for kind, rest in kinds.items()]}
    }
