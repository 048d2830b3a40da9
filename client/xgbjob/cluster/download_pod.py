"""The short-lived pod that reads what a job has stored.

A batch Job owns it, so that Kubernetes removes it even if the client is killed and the XGBoostJob is gone.
"""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus

from xgbjob.errors import ClusterError, ignoring
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object
from xgbjob.naming import slug
from xgbjob_api import limits, reader
from xgbjob_api.labels import inherited

IDLE_SECONDS = 60
"""The pod ends once no command has run in it for this long."""

_MEMORY = "1Gi"
"""What the pod would like in place of a lower default limit, since it holds each file whole."""
_START_SECONDS = 300
_LIFE_SECONDS = 6 * 3600
"""After this the pod ends even if a command hangs."""
_UNTIL_IDLE = """\
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
used = time.monotonic()
while time.monotonic() - used < float(sys.argv[1]):
    time.sleep(0.1)
    if sum(map(str.isdigit, os.listdir("/proc"))) > 1:
        used = time.monotonic()
"""
"""The pod's program. It is no module of ours, since the image may be of any release."""
_FATAL_WAITING_REASONS = (
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)


def build(
    template: reader.Template, claims: Sequence[str], node: str | None, writable: str | None = None
) -> Object:
    """Returns the pod's metadata and spec."""
    pod = reader.pod(template, list(claims), ["python", "-c", _UNTIL_IDLE, str(IDLE_SECONDS)], writable)
    return pod | {"spec": pod["spec"] | {"nodeName": node}}


@contextlib.contextmanager
def running(
    connection: Connection,
    namespace: str,
    name: str,
    template: reader.Template,
    claims: Sequence[str],
    *,
    wait_for_room: bool = True,
    writable: str | None = None,
) -> Iterator[str]:
    """Creates a pod that mounts the claims, yields its API path once it runs, and then deletes it."""
    prefix, deadline = f"{slug(name, 'xgbjob')}-download-", time.monotonic() + _START_SECONDS
    pod = build(template, claims, _node_holding(connection, namespace, claims), writable)
    pod = _admitted(connection, namespace, prefix, pod, deadline if wait_for_room else 0)
    spec = {
        "template": pod,
        "backoffLimit": 0,
        "activeDeadlineSeconds": _START_SECONDS,
        "ttlSecondsAfterFinished": 3,
    }
    metadata = {"generateName": prefix, "labels": inherited(pod["metadata"]["labels"])}
    made = connection.request("POST", paths.batch_jobs(namespace), {"metadata": metadata, "spec": spec})
    owner, path = paths.batch_jobs(namespace, made["metadata"]["name"]), None
    try:
        path = _await_start(connection, namespace, made, deadline)
        connection.request("PATCH", owner, {"spec": {"activeDeadlineSeconds": _LIFE_SECONDS}})
        yield path
    finally:
        for each in filter(None, (owner, path)):  # The pod too, so that its claim is free when this returns.
            with contextlib.suppress(ClusterError):
                connection.request("DELETE", each, propagationPolicy="Background")


def claims_of(pod: Object) -> set[str]:
    """The claims that a pod mounts."""
    sources = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", ()))
    return {source["claimName"] for source in sources if source}


def _node_holding(connection: Connection, namespace: str, claims: Sequence[str]) -> str | None:
    """Returns the node on which one of the claims is in use, if any.

    A ReadWriteOnce volume can be mounted on that node only.
    """
    if not claims:
        return None
    pods = connection.request("GET", paths.pods(namespace), fieldSelector="status.phase=Running")["items"]
    return next((pod["spec"]["nodeName"] for pod in pods if claims_of(pod).intersection(claims)), None)


def _admitted(connection: Connection, namespace: str, prefix: str, pod: Object, deadline: float) -> Object:
    """Returns the pod with resources that the API server admits, and waits while a quota is full.

    A dry run gives the cause of a refusal, which a batch Job would only put into an Event.
    """
    limit_ranges, quotas = (
        _listed(connection, path) for path in (paths.limit_ranges(namespace), paths.quotas(namespace))
    )
    try:
        sized = limits.fit(pod, limit_ranges, quotas, tracker_memory=_MEMORY)
    except limits.DoesNotFitError as error:
        raise ClusterError(f"the pod that reads the output is refused: {error}") from None
    told = False
    while True:
        trial = sized | {"metadata": pod["metadata"] | {"generateName": prefix}}
        try:
            connection.request("POST", paths.pods(namespace), trial, dryRun="All")
        except ClusterError as error:
            if "exceeded quota" not in str(error) or time.monotonic() > deadline:
                raise ClusterError(f"the pod that reads the output is refused: {error}", error.code) from None
            if not told:
                print(f"waiting up to {_START_SECONDS} s for room: {error}", file=sys.stderr)
            told = True
            time.sleep(1)
        else:
            return sized


def _listed(connection: Connection, path: str) -> list[Object]:
    """Lists objects that only make the pod fit better, so a user who may not read them does without."""
    with ignoring(HTTPStatus.FORBIDDEN):
        return list(connection.request("GET", path)["items"])
    return []


def _await_start(connection: Connection, namespace: str, owner: Object, deadline: float) -> str:
    """Returns the API path of a batch Job's pod once it runs. Raises as soon as it never will."""
    selector = ",".join(map("=".join, owner["spec"]["selector"]["matchLabels"].items()))
    while True:
        pods = connection.request("GET", paths.pods(namespace), labelSelector=selector)["items"]
        unmade = {"phase": "Pending", "message": f"the Job {owner['metadata']['name']} has made no pod"}
        status: Object = pods[0]["status"] if pods else unmade
        if status["phase"] == "Running":
            return paths.pods(namespace, pods[0]["metadata"]["name"])
        waits = [container["state"].get("waiting", {}) for container in status.get("containerStatuses", [])]
        causes = [cause for cause in (status, *waits, *status.get("conditions", [])) if cause.get("message")]
        cause = causes[0] if causes else {"message": f"it is {status['phase']}"}
        claim_is_gone = cause.get("reason") == "Unschedulable" and any(
            words in cause["message"] for words in ("not found", "is being deleted")
        )
        stuck = cause.get("reason") in _FATAL_WAITING_REASONS or claim_is_gone or time.monotonic() > deadline
        if stuck or status["phase"] != "Pending":
            raise ClusterError(f"the pod that reads the output cannot start: {cause['message']}")
        time.sleep(0.2)
