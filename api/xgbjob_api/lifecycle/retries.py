"""`runPolicy.retry`: a failed job goes on from its checkpoint, with new pods.

Suspending a failed job and resuming it does the same.
"""

import hashlib
import json
from datetime import datetime

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.clock import stamp
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.job import POD_SHAPE
from xgbjob_api.status import JobStatus, Phase


def is_asked(job: XGBoostJob) -> bool:
    """Whether the job has failed, and has since been told to go on. Its status is then out of date."""
    status, policy = job.status, job.spec.run_policy
    if status.phase is not Phase.FAILED:
        return False
    edited = status.observed_generation != job.metadata.generation
    resumed = edited and not policy.suspend and status.ledger.failed_with not in (None, shape(job.spec))
    return resumed or (policy.retry or 0) > (status.observed_retry or 0)


def shape(spec: JobSpec) -> str:
    """A digest of `suspend`, and of what may change under it.

    So a suspension shows even to an operator that never saw it, by what was changed meanwhile.
    """
    fields = spec.model_dump(mode="json", include=set(POD_SHAPE), exclude_defaults=True)
    text = json.dumps([spec.run_policy.suspend, fields], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def begin(
    status: JobStatus, table: ReplicaTable, now: datetime
) -> tuple[JobStatus, ReplicaTable, PhaseReason]:
    """Reopens a failed job: every replica gets a new attempt, and every limit counts from zero."""
    before = table.ledger
    table = table.retire(table.replica_ids)
    ending_stored = before.leave_by is not None and not table.seen.tracker_in_worker
    table = table.note(
        retries=before.retries + 1,
        ending_stored=before.ending_stored or ending_stored,
        crashes=0,
        repeats=0,
        give_backs=0,
        loss_round=None,
        not_before=None,
        incomplete_since=None,
        suspending_since=None,
        leave_by=None,
        elasticity=None,
    )
    # A job that has its images is not validated again, and this one must be.
    refused = status.reason == Reason.INVALID_SPEC and not before.started
    reopened = status.replace(
        images=None if refused else status.images, start_time=stamp(now), result=None, warnings=[]
    )
    message = f"retry {table.ledger.retries}, after {status.reason}"
    return reopened, table, PhaseReason(Phase.PENDING, Reason.RETRYING, message)


def explain_ending(table: ReplicaTable, ending: PhaseReason) -> PhaseReason:
    """The ending, or why it is no new one: a tracker that knows of no retry repeats what it finds stored."""
    ledger, report = table.ledger, table.report
    if ending.phase is Phase.FAILED and ledger.ending_stored and report and report.retries < ledger.retries:
        message = (
            "the job's images are of release 0.1.0, whose tracker never goes on once it has failed. "
            "Delete the job and apply it again, and it resumes from the checkpoints that were kept. "
            f"It failed with {ending.reason}: {ending.message}"
        )
        return PhaseReason(Phase.FAILED, Reason.RETRY_UNSUPPORTED, message)
    return ending
