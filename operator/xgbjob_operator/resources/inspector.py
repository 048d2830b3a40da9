"""Builds the pod that finds out what a claim holds once its job is gone, and reads its answer."""

import contextlib
from datetime import datetime

from pydantic import ValidationError

from xgbjob_api import reader
from xgbjob_api.claims import Contents
from xgbjob_api.job import GROUP, JOB_LABEL
from xgbjob_api.labels import inherited
from xgbjob_api.overlay import overlay
from xgbjob_api.status import Images
from xgbjob_operator.kube import Body
from xgbjob_operator.settings import Settings

ATTEMPT_ANNOTATION = f"{GROUP}/inspection"
"""On a claim for as long as it may have an inspector: the number of the attempt, from 1."""
_VERSION_ANNOTATION = f"{GROUP}/claim-version"
_ANSWER = "/dev/termination-log"
_DEADLINE_SECONDS = 600


def name(claim: Body) -> str:
    return f"{claim['metadata']['name']}-inspector"


def attempt(claim: Body) -> int:
    """The number of the claim's inspection, or 0 if it has none."""
    text = claim["metadata"].get("annotations", {}).get(ATTEMPT_ANNOTATION, "")
    return int(text) if text.isdecimal() else 0


def template(claim: Body, settings: Settings) -> reader.Template:
    """The chart's image and defaults, since the job's may be why it failed.

    The first attempt adds the job's tolerations and ids, which its volume's node and its files may call for.
    """
    images = Images(
        worker=settings.cpu_image, tracker=settings.cpu_image, pull_secrets=list(settings.image_pull_secrets)
    )
    charts = reader.plain(
        images, settings.job_defaults.get("trackerTemplate"), cluster_assigns_ids=settings.cluster_assigns_ids
    )
    recorded = (reader.recorded(claim) if attempt(claim) <= 1 else None) or {"spec": {}}
    jobs = {
        key: value for key, value in recorded["spec"].items() if key in ("tolerations", "securityContext")
    }
    account = {"serviceAccountName": settings.job_defaults.get("serviceAccountName")}
    under = {"metadata": {"labels": inherited(claim["metadata"]["labels"])}, "spec": account}
    laid: reader.Template = overlay(overlay(under, charts), {"spec": jobs})
    return laid


def pod(claim: Body, settings: Settings) -> Body:
    """The inspector of this very version of the claim."""
    metadata = claim["metadata"]
    owner = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"} | {
        key: metadata[key] for key in ("name", "uid")
    }
    container = {
        "name": reader.CONTAINER,
        "imagePullPolicy": settings.image_pull_policy,
        "terminationMessagePath": _ANSWER,
    }
    fixed = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name(claim),
            "namespace": metadata["namespace"],
            "labels": {JOB_LABEL: metadata["labels"][JOB_LABEL]},
            "annotations": {_VERSION_ANNOTATION: metadata["resourceVersion"]},
            "ownerReferences": [owner],
        },
        "spec": {"activeDeadlineSeconds": _DEADLINE_SECONDS, "containers": [container]},
    }
    command = ["python", "-m", "xgbjob_worker.inspection", metadata["name"], _ANSWER]
    laid: Body = overlay(reader.pod(template(claim, settings), [metadata["name"]], command), fixed)
    return laid


def is_current(inspector: Body, claim: Body) -> bool:
    """Whether the claim is unchanged since the pod was made. A job changes it before it may write to it."""
    version = inspector["metadata"].get("annotations", {}).get(_VERSION_ANNOTATION)
    return bool(version == claim["metadata"]["resourceVersion"])


def exit_state(inspector: Body, now: datetime) -> Body | None:
    """How the inspector ended, or None if it has not. An injected sidecar may keep its pod running."""
    status, created = inspector.get("status", {}), inspector["metadata"]["creationTimestamp"]
    for condition in status.get("conditions", ()):  # Its own deadline starts only once it has a node.
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            since = datetime.fromisoformat(condition.get("lastTransitionTime") or created)
            if (now - since).total_seconds() > _DEADLINE_SECONDS:
                return {"message": condition.get("message")}
    own = (each for each in status.get("containerStatuses", ()) if each["name"] == reader.CONTAINER)
    ended: Body | None = next((each["state"].get("terminated") for each in own), None)
    return ended or ({"message": status.get("message")} if status.get("phase") == "Failed" else None)


def answer(ended: Body) -> Contents | None:
    """What an inspector that has ended found, or None if it failed."""
    if ended.get("exitCode") == 0:
        with contextlib.suppress(ValidationError):
            return Contents.model_validate_json(ended.get("message") or "")
    return None
