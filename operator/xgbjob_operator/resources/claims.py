"""Which claims a job's pods mount, the claim that the operator makes, and what it notes on claims."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime

from xgbjob_api import reader
from xgbjob_api.claims import DEFAULT_SIZE, ClaimRecord, Contents, Holds, SavedResults, is_kept
from xgbjob_api.claims import home as home
from xgbjob_api.claims import managed_name as managed_name
from xgbjob_api.cronjob import CRON_LABEL
from xgbjob_api.job import JOB_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.locations import CLAIM_MOUNTS, is_plain, split_claim
from xgbjob_api.protocol.report import Failure
from xgbjob_api.quantity import amount
from xgbjob_api.reasons import Reason
from xgbjob_api.templates import containers, is_mounted
from xgbjob_operator.kube import Body
from xgbjob_operator.resources import names


def mounted_by(job: XGBoostJob, role: Role) -> list[str]:
    """The claims that a role's pods mount. No GPU pod is tied to the checkpoint volume's node."""
    if role is Role.TRACKER:
        return _claims_in([home(job), job.spec.output or "", job.spec.promote_to])
    return _claims_in(
        [*job.spec.inputs, *(job.spec.worker_output(index) for index in job.spec.internal_workers)]
    )


def pods_mounting(job: XGBoostJob, claim: str) -> int:
    """How many of the job's pods mount a claim."""
    each = (
        [*job.spec.of_worker(index).inputs, job.spec.worker_output(index)]
        for index in job.spec.internal_workers
    )
    return (claim in mounted_by(job, Role.TRACKER)) + sum(claim in _claims_in(own) for own in each)


def volume(job: XGBoostJob, name: str, claim: str, *, writable: bool = False) -> Body:
    """A claim's volume, which is read-only if no pod writes to it. Otherwise only a reader's mounts are.

    A `local` volume gets its `fsGroup` from the first pod to mount it, and none if that one's is read-only.
    """
    written = [
        *mounted_by(job, Role.TRACKER),
        *_claims_in(job.spec.worker_output(index) for index in job.spec.internal_workers),
    ]
    read_only = claim not in written and not writable
    return {"name": name, "persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}}


def mounts(job: XGBoostJob, role: Role, *, writable: bool = False) -> Body:
    """A pod template that mounts each of the role's claims whole. Workers only read, unless `writable`."""
    numbered = {f"claim-{number}": claim for number, claim in enumerate(mounted_by(job, role))}
    read_only = role is Role.WORKER and not writable
    mounted = [
        {"name": name, "mountPath": f"{CLAIM_MOUNTS}/{claim}", "readOnly": read_only}
        for name, claim in numbered.items()
    ]
    volumes = [volume(job, name, claim, writable=writable) for name, claim in numbered.items()]
    return {"spec": {"containers": [{"name": role.value, "volumeMounts": mounted}], "volumes": volumes}}


def _claims_in(locations: Iterable[str]) -> list[str]:
    return sorted({found[0] for location in locations if (found := split_claim(location))})


def checkpoint_claim(job: XGBoostJob) -> Body:
    """The claim that the operator makes. One that is retained has no owner, and so outlives its job.

    Unless the job asks for that, such a claim is deleted if the job leaves it empty.
    """
    checkpoint, name = job.spec.checkpoint, names.claim_name(job)
    holds_model = job.spec.output is None or name in _claims_in([job.spec.output, job.spec.promote_to])
    metadata = names.metadata(job, name)
    policy = checkpoint.reclaim_policy
    if policy == "Delete" and CRON_LABEL in (job.metadata.labels or {}):
        policy = None  # A schedule deletes its jobs, and never a model, whatever the chart's defaults say.
    if (policy or ("Retain" if holds_model else "Delete")) == "Retain":
        metadata = {"name": name, "namespace": metadata["namespace"]}
        record = ClaimRecord(job=job.metadata.name, uid=job.metadata.uid, delete_if_empty=policy is None)
        metadata["labels"] = names.job_labels(job)
        metadata["annotations"] = record.annotation() | reader.annotation(reader.for_claims(job))
    spec: Body = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": _size(job)}},
    }
    if checkpoint.storage_class_name is not None:
        spec["storageClassName"] = checkpoint.storage_class_name
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}


def _size(job: XGBoostJob) -> str:
    """`checkpoint.size`, and room for an upload that would take more than a twentieth of it."""
    size, upload = job.spec.checkpoint.size or DEFAULT_SIZE, job.spec.upload
    mebibytes = math.ceil(amount(size) / (1 << 20))
    if upload is None or upload.size_mebibytes * 20 <= mebibytes:
        return str(size)
    return f"{mebibytes + upload.size_mebibytes}Mi"


def before_use(job: XGBoostJob, claim: Body, now: datetime, *, writing: bool) -> Body | None:
    """The patch that a kept claim needs before this job's pods may mount it, if any.

    It voids an inspection that is under way. And a claim that a job of another name uses is kept for good.
    """
    if not is_kept(claim):
        return None
    record, uid = ClaimRecord.of(claim), job.metadata.uid
    contents = record.contents.replace(time=now) if writing else record.contents
    if claim["metadata"]["name"] != managed_name(job) or job.spec.function:
        used = record.replace(contents=contents, delete_if_empty=False)
        return annotated(claim, used.annotation()) if used != record else None
    if record.uid == uid and not record.complete:
        return None
    taken = ClaimRecord(
        job=job.metadata.name,
        uid=uid,
        contents=contents,
        delete_if_empty=record.delete_if_empty and job.spec.checkpoint.reclaim_policy != "Retain",
    )
    changes = annotated(claim, taken.annotation() | reader.annotation(reader.for_claims(job)))
    changes["metadata"]["labels"] = names.job_labels(job)
    return changes


def after_success(job: XGBoostJob, claim: Body, size_bytes: int | None) -> Body | None:
    """The patch by which the results on a claim can be found and read once their job is gone, if any."""
    template = reader.annotation(reader.for_claims(job))
    if not is_kept(claim):  # It goes with a job, or it is the user's own.
        return None if names.owner_uid(claim) else {"metadata": {"annotations": template}}
    record = ClaimRecord.of(claim)
    if claim["metadata"]["name"] != managed_name(job):
        return annotated(claim, record.replace(complete=False).annotation())
    contents = Contents(
        holds=Holds.RESULTS,
        size_bytes=size_bytes,
        time=job.status.completion_time,
        results=SavedResults.of(job),
    )
    record = ClaimRecord(job=job.metadata.name, uid=job.metadata.uid, contents=contents, complete=True)
    return annotated(claim, record.annotation() | template)


def annotated(claim: Body, annotations: Mapping[str, str | None]) -> Body:
    """A patch of annotations that is refused if the claim has changed since it was read."""
    return {"metadata": {"resourceVersion": claim["metadata"]["resourceVersion"], "annotations": annotations}}


def growth(job: XGBoostJob, claim: Body) -> Body | None:
    """The patch that makes room for the job's upload on a claim that an earlier job of its name has left."""
    if job.spec.upload is None or claim["metadata"]["name"] != managed_name(job):
        return None
    if amount(claim["spec"]["resources"]["requests"]["storage"]) >= amount(_size(job)):
        return None
    return {"spec": {"resources": {"requests": {"storage": _size(job)}}}}


def unavailable(job: XGBoostJob, claim: Body) -> Failure | None:
    """Why an existing claim cannot be used now. A retained one is reused, and stays retained."""
    metadata = claim["metadata"]
    name, managed = metadata["name"], metadata["name"] == managed_name(job)
    if "deletionTimestamp" in metadata or (
        managed and names.owner_uid(claim) not in (None, job.metadata.uid)
    ):
        return Failure(reason=Reason.CLAIM_UNAVAILABLE, message=f"the claim {name} is being deleted")
    if managed and metadata.get("labels", {}).get(JOB_LABEL) != names.job_label(job):
        message = f"the claim {name} was not made for this job: to use it, set spec.checkpoint.claimName"
        return Failure(reason=Reason.CLAIM_UNAVAILABLE, message=message)
    return None


def unshareable(job: XGBoostJob, claim: Body) -> Failure | None:
    """Why a claim cannot serve all the pods that need it."""
    name = claim["metadata"]["name"]
    pods = pods_mounting(job, name)
    if pods > 1 and "ReadWriteOncePod" in claim["spec"]["accessModes"]:
        message = f"{pods} pods need the claim {name}, which is ReadWriteOncePod: use another access mode"
        return Failure(reason=Reason.CLAIM_NOT_SHAREABLE, message=message)
    return None


def unkept(job: XGBoostJob) -> Failure | None:
    """Why a promoted model would be lost with the tracker's container."""
    to = job.spec.promote_to
    if to and is_plain(to) and not is_mounted(to, containers(job.spec.tracker_template or {}, "tracker")):
        message = f"promote.to, {to}, is not on a volume: name a bucket or pvc://CLAIM/PATH"
        return Failure(reason=Reason.OUTPUT_UNWRITABLE, message=message)
    return None


def binds_to_one_node(claim: Body) -> bool:
    return {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim["spec"]["accessModes"])
