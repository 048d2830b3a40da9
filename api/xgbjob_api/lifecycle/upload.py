"""`spec.upload`: the tracker runs alone until it has the files that `xgbjob submit` sends."""

from dataclasses import replace

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.locations import is_plain, split_claim
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec


def is_pending(job: XGBoostJob) -> bool:
    """Whether the stored status still lacks the job's upload."""
    return job.spec.upload is not None and not job.status.ledger.uploaded


def before_suspension(job: XGBoostJob) -> XGBoostJob:
    """The job as the rules see it: one that was submitted suspended first runs its tracker for the upload."""
    if not (is_pending(job) and job.metadata.generation == 1):
        return job
    return job.replace(spec=job.spec.replace(run_policy=job.spec.run_policy.replace(suspend=False)))


def track(table: ReplicaTable, spec: JobSpec) -> ReplicaTable:
    """Notes in the ledger that the files have arrived, or that a later tracker misses them."""
    if spec.upload is None or table.report is None:
        return table
    if table.report.awaits_upload:
        return table.retire(table.workers).note(uploaded=None)
    if not table.ledger.uploaded and any(map(split_claim, spec.inputs)):
        # This tracker was placed with no workers to follow, and may hold their claim on the wrong node.
        table = table.retire([table.tracker])
    return table.note(uploaded=True)


def startable(job: XGBoostJob, table: ReplicaTable) -> list[ReplicaId]:
    """The replicas that may start. It goes by the stored status, as the pods' builders do."""
    return [table.tracker] if is_pending(job) else [*table.needed, *table.spares]


def with_advice(ending: PhaseReason, spec: JobSpec) -> PhaseReason:
    """Adds the likely cause to the failure of a pod that found nothing at a plain path."""
    message = ending.message or ""
    plain = any(is_plain(location) and location in message for location in spec.inputs)
    if ending.reason != Reason.DATA_NOT_FOUND or not plain or spec.upload or spec.federated:
        return ending
    advice = "That is a path in the pod: to send files from your machine, use `xgbjob submit`"
    return replace(ending, message=f"{message}. {advice}")
