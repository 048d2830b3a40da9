"""The template of a pod that reads what a job has stored, with its tracker's image, placement and access.

The client's download pod is one. A claim carries the template that reads it, for when the job is gone.
"""

import json
from typing import Any

from xgbjob_api.identity import pod_security_context
from xgbjob_api.job import GROUP, XGBoostJob
from xgbjob_api.labels import inherited
from xgbjob_api.locations import CLAIM_MOUNTS
from xgbjob_api.mesh import NO_MESH
from xgbjob_api.overlay import overlay
from xgbjob_api.status import Images

Template = dict[str, Any]

CONTAINER = "reader"
READER_ANNOTATION = f"{GROUP}/reader"

_POD_FIELDS = (
    "nodeSelector",
    "tolerations",
    "affinity",
    "serviceAccountName",
    "imagePullSecrets",
    "securityContext",
)
_CONTAINER_FIELDS = ("image", "resources", "securityContext")


def plain(images: Images, tracker_template: Template | None = None, *, cluster_assigns_ids: bool) -> Template:
    """A template that can read a claim. It has no variables and no volumes, and so holds no secret."""
    container = {
        "name": CONTAINER,
        "image": images.tracker,
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": {"cpu": "10m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        "imagePullSecrets": [{"name": name} for name in images.pull_secrets or ()],
        "securityContext": pod_security_context(cluster_assigns_ids=cluster_assigns_ids),
        "containers": [container],
    }
    users = _part(tracker_template, _POD_FIELDS, _CONTAINER_FIELDS)
    marks = _only((tracker_template or {}).get("metadata"), ("labels", "annotations"))
    template: Template = overlay({"metadata": {}, "spec": spec}, users | {"metadata": marks})
    return template


def for_claims(job: XGBoostJob) -> Template:
    """The `plain` template of a job that has its images and its defaults."""
    assert job.status.images
    template = plain(
        job.status.images, job.spec.tracker_template, cluster_assigns_ids=bool(job.status.cluster_assigns_ids)
    )
    under = {
        "metadata": {"labels": inherited(job.metadata.labels)},
        "spec": {"serviceAccountName": job.spec.service_account_name},
    }
    laid: Template = overlay(under, template)
    return laid


def with_credentials(job: XGBoostJob) -> Template:
    """A template that reads all that the job's tracker can, buckets and its template's volumes included."""
    own = {"name": CONTAINER, "env": job.spec.env, "envFrom": job.spec.env_from}
    users = _part(
        job.spec.tracker_template, ("volumes", "hostAliases", "dnsConfig"), ("env", "envFrom", "volumeMounts")
    )
    (container,) = users["spec"]["containers"]
    container["volumeMounts"] = [each | {"readOnly": True} for each in container.get("volumeMounts") or ()]
    template: Template = overlay(overlay(for_claims(job), {"spec": {"containers": [own]}}), users)
    return template


def annotation(template: Template) -> dict[str, str]:
    return {READER_ANNOTATION: json.dumps(template, separators=(",", ":"), sort_keys=True)}


def recorded(claim: dict[str, Any]) -> Template | None:
    """The template on a claim, cut down to what `plain` gives, since whoever edits the claim can write it."""
    try:
        stored = json.loads(claim["metadata"]["annotations"][READER_ANNOTATION])
        marks = _only(stored["metadata"], ("labels", "annotations"))
        template = _part(stored, _POD_FIELDS, (*_CONTAINER_FIELDS, "imagePullPolicy"), CONTAINER)
    except (KeyError, ValueError, TypeError, AttributeError):
        return None
    return template | {"metadata": marks} if "image" in template["spec"]["containers"][0] else None


def pod(template: Template, claims: list[str], command: list[str], writable: str | None = None) -> Template:
    """The metadata and spec of a pod that runs `command`, and can write to no claim but `writable`."""
    names = {f"xgbjob-claim-{number}": claim for number, claim in enumerate(claims)}
    mounts = [
        {"name": name, "mountPath": f"{CLAIM_MOUNTS}/{claim}", "readOnly": claim != writable}
        for name, claim in names.items()
    ]
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [{"name": CONTAINER, "command": command, "volumeMounts": mounts}],
        "volumes": [
            {"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": claim != writable}}
            for name, claim in names.items()
        ],
    }
    laid: Template = overlay(template, {"metadata": NO_MESH, "spec": spec})
    return laid


def _part(
    template: Template | None, of_pod: tuple[str, ...], of_container: tuple[str, ...], name: str = "tracker"
) -> Template:
    """A template with some fields of another's pod, and of its container `name` as the reader's."""
    spec = (template or {}).get("spec")
    containers = _only(spec, ("containers",)).get("containers")
    listed = containers if isinstance(containers, list) else []
    own = next((each for each in listed if _only(each, ("name",)) == {"name": name}), None)
    return {"spec": _only(spec, of_pod) | {"containers": [_only(own, of_container) | {"name": CONTAINER}]}}


def _only(document: Any, fields: tuple[str, ...]) -> Template:
    """Some fields of a part of a template. A malformed part has none: the tracker's pod fails by it."""
    return {key: document[key] for key in fields if key in document} if isinstance(document, dict) else {}
