"""The claim that the operator makes for a job: its name, and the record by which it outlives the job."""

import contextlib
import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Any, Self

from pydantic import ValidationError

from xgbjob_api.base import Record
from xgbjob_api.job import GROUP, JOB_LABEL, XGBoostJob
from xgbjob_api.locations import CLAIM_SCHEME
from xgbjob_api.text import Printable

RECORD_ANNOTATION = f"{GROUP}/record"
DEFAULT_SIZE = "1Gi"

_LONGEST_LABEL = 63
_SUFFIX = "-checkpoints"


def job_label(name: str) -> str:
    """A job's name as a label's value. A name that is too long is cut, and ends in its hash."""
    if len(name) <= _LONGEST_LABEL:
        return name
    return f"{name[:52].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def claim_name(job_name: str) -> str:
    """The name of the claim that all jobs of this name share."""
    return f"{job_label(job_name)}{_SUFFIX}"


def managed_name(job: XGBoostJob) -> str | None:
    """The name of the claim that the operator makes, if the job names no place for its checkpoints."""
    checkpoint = job.spec.checkpoint
    return None if checkpoint.uri or checkpoint.claim_name else claim_name(job.metadata.name)


def home(job: XGBoostJob) -> str:
    """The location under which the job's checkpoints go."""
    checkpoint = job.spec.checkpoint
    return checkpoint.uri or f"{CLAIM_SCHEME}{checkpoint.claim_name or managed_name(job)}"


def is_kept(claim: dict[str, Any]) -> bool:
    """Whether the operator made a claim to outlive its job. Its name and its label then agree."""
    metadata = claim["metadata"]
    label = metadata.get("labels", {}).get(JOB_LABEL)
    return bool(label) and metadata["name"] == claim_name(label) and not metadata.get("ownerReferences")


class Holds(StrEnum):
    """The most valuable thing on a claim."""

    RESULTS = "Results"
    CHECKPOINTS = "Checkpoints"
    FILES = "Files"
    """Files that are neither, and that no job of ours is known to have left behind."""
    NOTHING = "Nothing"


class SavedResults(Record):
    """Where one job's results are, and what a download checks them against."""

    uid: str
    """The job's."""
    task: str
    output: str
    model_sha256: str | None = None
    score: Printable | None = None
    """As in `status.watched`."""

    @classmethod
    def of(cls, job: XGBoostJob) -> Self:
        status = job.status
        return cls(
            uid=job.metadata.uid or "",
            task=job.spec.task,
            output=status.output or "",
            model_sha256=status.model and status.model.sha256,
            score=status.watched,
        )


class Contents(Record):
    """What is on a claim. What is unset is not known."""

    holds: Holds | None = None
    size_bytes: int | None = None
    time: datetime | None = None
    """When a job last wrote to it."""
    results: SavedResults | None = None
    """The newest results of a job of the claim's name."""


class ClaimRecord(Record):
    """What the operator notes on a kept claim, in `RECORD_ANNOTATION`."""

    job: Printable
    uid: str | None = None
    """That of the latest job whose tracker was given the claim."""
    contents: Contents = Contents()
    complete: bool = False
    """Whether `contents` takes in all that this job wrote."""
    delete_if_empty: bool = False

    @classmethod
    def of(cls, claim: dict[str, Any]) -> Self:
        """Reads a kept claim's record. Release 0.1.0 wrote none, and nothing is known of its claims."""
        metadata = claim["metadata"]
        with contextlib.suppress(KeyError, ValidationError):
            return cls.model_validate_json(metadata["annotations"][RECORD_ANNOTATION])
        return cls(job=metadata["labels"][JOB_LABEL])

    def annotation(self) -> dict[str, str]:
        return {RECORD_ANNOTATION: self.model_dump_json(exclude_defaults=True)}
