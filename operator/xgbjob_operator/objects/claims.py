"""Which claims a job's pods mount, and the claim that the operator makes."""

from collections.abc import Iterable

from xgbjob_api.job import JOB_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.locations import CLAIM_SCHEME, split_claim
from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_operator.objects import Body, names

DEFAULT_SIZE = "1Gi"


def made_name(job: XGBoostJob) -> str | None:
    """The claim to make, if the job names no place for its checkpoints."""
    checkpoint = job.spec.checkpoint
    return None if checkpoint.uri or checkpoint.claim_name else names.claim_name(job)


def home(job: XGBoostJob) -> str:
    checkpoint = job.spec.checkpoint
    return checkpoint.uri or f"{CLAIM_SCHEME}{checkpoint.claim_name or made_name(job)}"


def mounted_by(job: XGBoostJob, role: Role) -> list[str]:
    """Only the tracker writes, so no GPU pod is tied to the checkpoint volume's node."""
    if role is Role.TRACKER:
        return _claims_in([home(job), job.spec.output or ""])
    return _claims_in([*job.spec.inputs, *(copy(job, index) for index in job.spec.internal_workers)])


def copy(job: XGBoostJob, index: int) -> str:
    """Where a worker writes results itself, which only a party does."""
    return (job.spec.federated and job.spec.federated.parties[index].output) or ""


def mounters(job: XGBoostJob, claim: str) -> int:
    """How many of the job's pods mount a claim."""
    each = ([*job.spec.of_worker(index).inputs, copy(job, index)] for index in job.spec.internal_workers)
    return (claim in mounted_by(job, Role.TRACKER)) + sum(claim in _claims_in(own) for own in each)


def volume(job: XGBoostJob, name: str, claim: str) -> Body:
    """Read-only if no pod writes to the claim. Otherwise only a reader's mounts are.

    A `local` volume gets its `fsGroup` from the first pod to mount it, and none if that one's is read-only.
    """
    written = [
        *mounted_by(job, Role.TRACKER),
        *_claims_in(copy(job, index) for index in job.spec.internal_workers),
    ]
    read_only = claim not in written and not job.spec.function
    return {"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}


def _claims_in(locations: Iterable[str]) -> list[str]:
    return sorted({place[0] for location in locations if (place := split_claim(location))})


def checkpoint_claim(job: XGBoostJob) -> Body:
    checkpoint, name = job.spec.checkpoint, names.claim_name(job)
    holds_model = job.spec.output is None or name in _claims_in([job.spec.output])
    metadata = names.metadata(job, name)
    if (checkpoint.reclaim_policy or ("Retain" if holds_model else "Delete")) == "Retain":
        metadata = {"name": name, "namespace": metadata["namespace"]}
        metadata["labels"] = {JOB_LABEL: names.job_label(job)}
    spec: Body = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": str(checkpoint.size or DEFAULT_SIZE)}},
    }
    if checkpoint.storage_class_name is not None:
        spec["storageClassName"] = checkpoint.storage_class_name
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def unavailable(job: XGBoostJob, claim: Body) -> Failure | None:
    """Why an existing claim cannot be used now. A retained one is reused, and stays retained."""
    metadata = claim["metadata"]
    name, made = metadata["name"], metadata["name"] == made_name(job)
    if "deletionTimestamp" in metadata or (made and names.owner_uid(claim) not in (None, job.metadata.uid)):
        return Failure(reason=Reason.CLAIM_UNAVAILABLE, message=f"the claim {name} is being deleted")
    if made and metadata.get("labels", {}).get(JOB_LABEL) != names.job_label(job):
        message = f"the claim {name} was not made for this job: to use it, set spec.checkpoint.claimName"
        return Failure(reason=Reason.CLAIM_UNAVAILABLE, message=message)
    return None


def unshareable(job: XGBoostJob, claim: Body) -> Failure | None:
    name = claim["metadata"]["name"]
    pods = mounters(job, name)
    if pods > 1 and "ReadWriteOncePod" in claim["spec"]["accessModes"]:
        message = f"{pods} pods need the claim {name}, which is ReadWriteOncePod: use another access mode"
        return Failure(reason=Reason.CLAIM_NOT_SHAREABLE, message=message)
    return None


def binds_to_one_node(claim: Body) -> bool:
    return {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim["spec"]["accessModes"])
