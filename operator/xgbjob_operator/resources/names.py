"""Names, labels and ownership of a job's children, for any valid job name.

Names hold a hash of the job's UID, so a new job never meets what is left of an earlier one of the
same name. The checkpoint claim is the exception: it is meant to be found again.
"""

import hashlib

from xgbjob_api import claims
from xgbjob_api.cronjob import CRON_LABEL, Schedule
from xgbjob_api.job import (
    ATTEMPT_LABEL,
    GROUP,
    INDEX_LABEL,
    JOB_LABEL,
    KIND,
    ROLE_LABEL,
    UID_LABEL,
    XGBoostJob,
)
from xgbjob_api.labels import inherited
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_operator.kube import Body

KUEUE_GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
POOL_LABEL = f"{GROUP}/pool"
"""On a pod that can outlive its job: the same for all pods that could stand in for it."""
WARM_UNTIL_ANNOTATION = f"{GROUP}/warm-until"
"""On such a pod while it has no job: when it is to be deleted."""


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def job_label(job: XGBoostJob) -> str:
    return claims.job_label(job.metadata.name)


def stem(job: XGBoostJob | Schedule) -> str:
    """The name of the job's Service, Secret, NetworkPolicy and PodGroup, and the start of its pods'."""
    name = job.metadata.name.replace(".", "-")
    name = name if name[0].isalpha() else f"job-{name}"  # A Service's name starts with a letter.
    return f"{name[:38].rstrip('-')}-{digest(job.metadata.uid or '', 5)}"


def token_secret(job: XGBoostJob) -> str:
    """The name of the Secret with the job's token. A renewed token has its own, as none can be changed."""
    ledger = job.status.ledger
    return stem(job) if ledger.token_renewed_at is None else f"{stem(job)}-token-{ledger.key_id}"


def pod_name(job: XGBoostJob, replica_id: ReplicaId) -> str:
    return f"{stem(job)}-{replica_id.name}-{replica_id.attempt}"


def claim_name(job: XGBoostJob) -> str:
    return claims.claim_name(job.metadata.name)


def selector(job: XGBoostJob) -> dict[str, str]:
    """The labels that select all of the job's children."""
    return {UID_LABEL: job.metadata.uid or ""}


def job_labels(job: XGBoostJob) -> dict[str, str]:
    """The labels of everything that a job makes, even if it outlives the job: its own, and its name."""
    own = job.metadata.labels or {}
    schedule = {CRON_LABEL: own[CRON_LABEL]} if CRON_LABEL in own else {}
    return inherited(own) | schedule | {JOB_LABEL: job_label(job)}


def replica_labels(replica_id: ReplicaId) -> dict[str, str]:
    index = {INDEX_LABEL: str(replica_id.index)} if replica_id.role is Role.WORKER else {}
    return {ROLE_LABEL: replica_id.role.value, ATTEMPT_LABEL: str(replica_id.attempt), **index}


def metadata(job: XGBoostJob, name: str, labels: dict[str, str] | None = None) -> Body:
    """The metadata of a child that is deleted with its job."""
    return identity(job, name, job_labels(job) | (labels or {}))


def identity(job: XGBoostJob, name: str, labels: dict[str, str]) -> Body:
    """The part of that metadata by which the operator knows a child."""
    owner = {
        "apiVersion": job.api_version,
        "kind": KIND,
        "name": job.metadata.name,
        "uid": job.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    return {
        "name": name,
        "namespace": job.metadata.namespace,
        "labels": {JOB_LABEL: job_label(job), **selector(job), **labels},
        "ownerReferences": [owner],
    }


def owner_uid(body: Body) -> str | None:
    """The UID of the job that owns an object."""
    owners = body["metadata"].get("ownerReferences", ())
    return next((owner["uid"] for owner in owners if owner["kind"] == KIND), None)
