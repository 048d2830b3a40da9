"""The short-lived pod that reads a job's output, with the tracker's volume, image and credentials."""

import contextlib
import time
from collections.abc import Iterator

from xgbjob.errors import ClusterError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object
from xgbjob_api.identity import pod_security_context
from xgbjob_api.job import XGBoostJob
from xgbjob_api.labels import inherited
from xgbjob_api.locations import CLAIM_MOUNTS, split_claim
from xgbjob_api.mesh import NO_MESH

CONTAINER = "download"

_START_SECONDS = 300
_LIFE_SECONDS = 6 * 3600
"""After this the pod ends even if the client has died. It is deleted with the job."""
_FROM_TEMPLATE = ("nodeSelector", "tolerations", "affinity", "serviceAccountName", "hostAliases", "dnsConfig")
_FATAL_WAITING_REASONS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)


def build(job: XGBoostJob, image: str, pull_secrets: list[str], node: str | None) -> Object:
    """Returns the pod's manifest. It takes over from `trackerTemplate` what gives access to the output."""
    job = job.with_defaults()
    template = job.spec.tracker_template or {}
    overlay, metadata = template.get("spec", {}), template.get("metadata", {})
    container, volumes = _container(job, image, overlay), overlay.get("volumes", [])
    if claim := split_claim(job.status.output or ""):
        volumes = [
            *volumes,
            {"name": "xgbjob-output", "persistentVolumeClaim": {"claimName": claim[0], "readOnly": True}},
        ]
        container["volumeMounts"].append(
            {"name": "xgbjob-output", "mountPath": f"{CLAIM_MOUNTS}/{claim[0]}", "readOnly": True}
        )
    return {
        "metadata": {
            "generateName": f"{job.metadata.name[:40].rstrip('.-')}-download-",
            "labels": {**inherited(job.metadata.labels), **metadata.get("labels", {}), **NO_MESH["labels"]},
            "annotations": {**metadata.get("annotations", {}), **NO_MESH["annotations"]},
            "ownerReferences": [
                {
                    "apiVersion": job.api_version,
                    "kind": job.kind,
                    "name": job.metadata.name,
                    "uid": job.metadata.uid,
                }
            ],
        },
        "spec": {
            "serviceAccountName": job.spec.service_account_name,
            **{field: overlay[field] for field in _FROM_TEMPLATE if field in overlay},
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": _LIFE_SECONDS,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [
                *({"name": name} for name in pull_secrets),
                *overlay.get("imagePullSecrets", []),
            ],
            "securityContext": pod_security_context(cluster_assigns_ids=bool(job.status.cluster_assigns_ids))
            | overlay.get("securityContext", {}),
            "containers": [container],
            "volumes": volumes,
        },
    }


def _container(job: XGBoostJob, image: str, overlay: Object) -> Object:
    tracker: Object = next((c for c in overlay.get("containers", []) if c.get("name") == "tracker"), {})
    return {
        "name": CONTAINER,
        "image": tracker.get("image", image),
        "imagePullPolicy": "IfNotPresent",
        "command": ["python", "-c", f"import time; time.sleep({_LIFE_SECONDS})"],
        "env": [*(job.spec.env or []), *tracker.get("env", [])],
        "envFrom": [*(job.spec.env_from or []), *tracker.get("envFrom", [])],
        "volumeMounts": [{**mount, "readOnly": True} for mount in tracker.get("volumeMounts", [])],
        "resources": tracker.get("resources")
        or {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            **tracker.get("securityContext", {}),
        },
    }


@contextlib.contextmanager
def running(connection: Connection, job: XGBoostJob) -> Iterator[str]:
    """Creates the pod, yields its API path once it runs, and then deletes it."""
    namespace, images = job.metadata.namespace or "", job.status.images
    if images is None:
        raise ClusterError(f"job {job.metadata.name} never started a pod, and so has no output")
    body = build(job, images.tracker, images.pull_secrets or [], _node_holding_claim(connection, job))
    path = paths.pods(namespace, connection.request("POST", paths.pods(namespace), body)["metadata"]["name"])
    try:
        _await_start(connection, path)
        yield path
    finally:
        with contextlib.suppress(ClusterError):
            connection.request("DELETE", path)


def _node_holding_claim(connection: Connection, job: XGBoostJob) -> str | None:
    """Returns the node on which the output's claim is in use, if any.

    A ReadWriteOnce volume can be mounted on that node only.
    """
    if claim := split_claim(job.status.output or ""):
        path = paths.pods(job.metadata.namespace or "")
        for pod in connection.request("GET", path, fieldSelector="status.phase=Running")["items"]:
            volumes = pod["spec"].get("volumes", [])
            if claim[0] in (volume.get("persistentVolumeClaim", {}).get("claimName") for volume in volumes):
                return str(pod["spec"]["nodeName"])
    return None


def _await_start(connection: Connection, path: str) -> None:
    """Waits until the pod runs. Raises as soon as it is clear that it never will."""
    deadline = time.monotonic() + _START_SECONDS
    while (status := connection.request("GET", path)["status"])["phase"] != "Running":
        waits = [container["state"].get("waiting", {}) for container in status.get("containerStatuses", [])]
        causes = [cause for cause in (status, *waits, *status.get("conditions", [])) if cause.get("message")]
        cause = causes[0] if causes else {"message": f"it is {status['phase']}"}
        claim_is_gone = cause.get("reason") == "Unschedulable" and "not found" in cause["message"]
        stuck = cause.get("reason") in _FATAL_WAITING_REASONS or claim_is_gone or time.monotonic() > deadline
        if stuck or status["phase"] != "Pending":
            raise ClusterError(f"the pod that reads the output cannot start: {cause['message']}")
        time.sleep(0.2)
