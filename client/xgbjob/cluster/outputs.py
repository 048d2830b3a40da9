"""The claims that the operator keeps for their results and checkpoints, also once their jobs are gone."""

import contextlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from typing import Any

from xgbjob.cluster import results
from xgbjob.cluster.download_pod import claims_of
from xgbjob.cluster.files import StoredFiles
from xgbjob.errors import ClusterError, XgbjobError, ignoring
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object, parse_quantity
from xgbjob_api import claims, reader
from xgbjob_api.claims import ClaimRecord, Holds, SavedResults
from xgbjob_api.job import JOB_LABEL, KIND, XGBoostJob
from xgbjob_api.lifecycle import retries
from xgbjob_api.locations import CLAIM_SCHEME, split_claim
from xgbjob_api.status import Images, Phase

BY_LOCATION = (
    "for results on a claim of your own or in a bucket, give their location, "
    "as in `xgbjob download pvc://CLAIM/PATH DIR` or `xgbjob download s3://BUCKET/PATH DIR`"
)
_RECORD_SECONDS = 120
"""How long the operator gets to find out what a deleted job has left."""


@dataclass(frozen=True)
class Output:
    """What the jobs of one name have left on the claim that the operator made for them."""

    name: str
    """The jobs' name."""
    namespace: str
    claim: str
    holds: Holds | None
    """None while that is not known."""
    time: datetime | None
    """When a job last wrote to it."""
    size_bytes: int | None
    capacity_bytes: int
    """The claim's own size, which is what a quota counts."""
    score: str | None
    location: str | None
    """The folder of the newest results."""
    phase: Phase | None
    """That of the job of this name, or None if it is gone."""
    _connection: Connection = field(repr=False, compare=False)
    _body: Object = field(repr=False, compare=False)
    _job: XGBoostJob | None = field(repr=False, compare=False)

    def document(self) -> dict[str, Any]:
        """The JSON form."""
        return {
            "name": self.name,
            "namespace": self.namespace,
            "claim": self.claim,
            "holds": self.holds,
            "time": self.time and self.time.isoformat(),
            "sizeBytes": self.size_bytes,
            "capacityBytes": self.capacity_bytes,
            "score": self.score,
            "location": self.location,
            "phase": self.phase,
        }

    def download(self, folder: str | PathLike[str], *, overwrite: bool = False) -> list[Path]:
        """Copies the newest results into `folder`, and returns the files. Their SHA-256s are verified."""
        if (job := self._job) and self.phase is Phase.SUCCEEDED and job.status.output == self.location:
            stored = StoredFiles.of(self._connection, job)
            return results.download(stored, SavedResults.of(job), Path(folder), overwrite=overwrite)
        stored, record = self._open()
        if (saved := record.contents.results) is None:
            resumable = record.contents.holds is Holds.CHECKPOINTS
            advice = ", only checkpoints: submit the job again to go on from them" if resumable else ""
            raise XgbjobError(
                f"the claim {self.claim} holds no results of {self.name}{advice}; {BY_LOCATION}"
            )
        return results.download(stored, saved, Path(folder), overwrite=overwrite)

    def stored_files(self) -> StoredFiles:
        return self._open()[0]

    def delete(self, *, dry_run: bool = False) -> None:
        """Deletes the claim with all that it holds. Raises if it is in use, or a later job has had it."""
        path = paths.claims(self.namespace, self.claim)
        while claim := _get(self._connection, path):
            if user := _user_of(self._connection, self.namespace, self.claim):
                raise XgbjobError(f"the claim {self.claim} is not deleted: {user} uses it")
            if not claims.is_kept(claim) or _identity(claim) != _identity(self._body):
                raise XgbjobError(
                    f"the claim {self.claim} is not deleted: a job has had it since it was listed"
                )
            lock = {key: claim["metadata"][key] for key in ("uid", "resourceVersion")}
            with ignoring(HTTPStatus.CONFLICT), ignoring(HTTPStatus.NOT_FOUND):
                options = {"preconditions": lock, "dryRun": ["All"] if dry_run else None}
                self._connection.request("DELETE", path, options)
                return

    def _open(self) -> tuple[StoredFiles, ClaimRecord]:
        """Reads the claim again. If its job has only just gone, waits for the operator to complete it."""
        deadline, path = time.monotonic() + _RECORD_SECONDS, paths.claims(self.namespace, self.claim)
        while True:
            body = _get(self._connection, path)
            if body is None or not _is_listed(body):
                raise ClusterError(f"nothing is kept of {self.name}: {BY_LOCATION}", HTTPStatus.NOT_FOUND)
            record, template = ClaimRecord.of(body), reader.recorded(body)
            if template and (record.complete or self.phase):
                saved, folder = record.contents.results, f"{CLAIM_SCHEME}{self.claim}/{record.job}"
                where = self._connection, self.namespace, record.job, template, folder
                return StoredFiles(*where, saved.output if saved else None, record.uid), record
            if self.phase or time.monotonic() > deadline:
                raise XgbjobError(
                    f"the operator has not recorded what the claim {self.claim} holds: "
                    "check that it is running, and that the namespace has room for a pod"
                )
            time.sleep(0.2)


def listed(connection: Connection, namespace: str | None) -> list[Output]:
    """Returns what is kept in a namespace, or with None in all, newest first."""
    bodies = connection.request("GET", paths.claims(namespace), labelSelector=JOB_LABEL)["items"]
    jobs = {
        (job.metadata.namespace, claims.claim_name(job.metadata.name)): job
        for job in _jobs(connection, namespace)
    }
    found = [
        _output(connection, body, jobs.get((body["metadata"]["namespace"], body["metadata"]["name"])))
        for body in bodies
        if _is_listed(body)
    ]
    return sorted(found, key=lambda each: (-each.time.timestamp() if each.time else 0, each.name))


def find(outputs: Sequence[Output], name: str) -> Output | None:
    """Returns the output that has this name, or is on the claim of this name."""
    by_claim = {each.claim: each for each in outputs}
    return by_claim.get(claims.claim_name(name)) or by_claim.get(name)


def on_claim(connection: Connection, location: str, image: str | None) -> StoredFiles:
    """Returns the files on any claim, to be read as the last job that wrote to it was, or else by `image`."""
    namespace, (name, _) = connection.namespace, split_claim(location) or ("", "")
    if (claim := _get(connection, paths.claims(namespace, name or " "))) is None:
        raise ClusterError(f"there is no claim {name} in the namespace {namespace}", HTTPStatus.NOT_FOUND)
    template = reader.recorded(claim) or _any_template(connection, namespace)
    if image:
        template = template or reader.plain(Images(worker=image, tracker=image), cluster_assigns_ids=False)
        template["spec"]["containers"][0]["image"] = image
    if template is None:
        raise XgbjobError(
            f"no job in {namespace} tells which image can read the claim {name}: "
            "name the worker image with --image"
        )
    return StoredFiles(connection, namespace, name, template, folder=location, output=location)


def _any_template(connection: Connection, namespace: str) -> reader.Template | None:
    started = [job for job in _jobs(connection, namespace) if job.status.images and not job.spec.function]
    newest = max(started, key=lambda job: str(job.metadata.creation_timestamp), default=None)
    if newest:
        return reader.for_claims(newest.on_cluster())
    kept = connection.request("GET", paths.claims(namespace), labelSelector=JOB_LABEL)["items"]
    return next(filter(None, map(reader.recorded, kept)), None)


def _identity(claim: Object) -> tuple[str, str | None]:
    """The UIDs of a claim and of its latest job, which no inspection changes."""
    return claim["metadata"]["uid"], ClaimRecord.of(claim).uid


def _is_listed(claim: Object) -> bool:
    return claims.is_kept(claim) and "deletionTimestamp" not in claim["metadata"]


def _output(connection: Connection, claim: Object, job: XGBoostJob | None) -> Output:
    """Describes a claim by its record, and by its job's status where that knows more."""
    metadata, record = claim["metadata"], ClaimRecord.of(claim)
    contents = record.contents
    if job and not record.complete:
        status, prefix = job.status, f"{CLAIM_SCHEME}{metadata['name']}/"
        if status.phase is Phase.SUCCEEDED and f"{status.output}/".startswith(prefix):
            contents = contents.replace(
                holds=Holds.RESULTS, time=status.completion_time, results=SavedResults.of(job)
            )
        elif status.checkpoint and status.checkpoint.uri.startswith(prefix):
            holds = Holds.RESULTS if contents.results else Holds.CHECKPOINTS
            contents = contents.replace(holds=holds, time=status.checkpoint.time)
    return Output(
        name=record.job,
        namespace=metadata["namespace"],
        claim=metadata["name"],
        holds=contents.holds,
        time=contents.time if record.complete or job else None,
        size_bytes=contents.size_bytes,
        capacity_bytes=int(parse_quantity(claim["spec"]["resources"]["requests"]["storage"])),
        score=contents.results.score if contents.results else None,
        location=contents.results.output if contents.results else None,
        phase=job.status.phase if job else None,
        _connection=connection,
        _body=claim,
        _job=job,
    )


def _user_of(connection: Connection, namespace: str, claim: str) -> str | None:
    """Names a job that has not finished or a pod that runs, if one has a use for the claim."""
    jobs = [job.on_cluster() for job in _jobs(connection, namespace)]
    live = {job.metadata.uid for job in jobs if not job.status.phase.finished or retries.is_asked(job)}
    for job in jobs:
        if job.metadata.uid in live and claim in _claims_named_by(job):
            return f"the job {job.metadata.name}, which is {job.status.phase},"
    running = "status.phase!=Succeeded,status.phase!=Failed"
    for pod in connection.request("GET", paths.pods(namespace), fieldSelector=running)["items"]:
        if claim in claims_of(pod) and not _is_leaving(pod["metadata"], live):
            return f"the pod {pod['metadata']['name']}"
    return None


def _is_leaving(metadata: Object, live_jobs: Collection[str | None]) -> bool:
    """Whether a pod is being deleted, is an inspector, or has a job that is over."""
    return "deletionTimestamp" in metadata or any(
        owner["kind"] == "PersistentVolumeClaim" or (owner["kind"] == KIND and owner["uid"] not in live_jobs)
        for owner in metadata.get("ownerReferences", ())
    )


def _claims_named_by(job: XGBoostJob) -> Collection[str]:
    spec = job.spec
    locations = [*spec.inputs, spec.output or "", *map(spec.worker_output, spec.internal_workers)]
    locations += [] if spec.function else [claims.home(job), spec.promote_to]
    named = {claim[0] for claim in map(split_claim, locations) if claim}
    for template in (spec.template, spec.tracker_template):
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # There is none, or it is malformed.
            named |= claims_of(template or {})
    return named


def _jobs(connection: Connection, namespace: str | None) -> list[XGBoostJob]:
    """The jobs as they are stored. One whose spec is invalid has failed, and is left out."""
    jobs = []
    for item in connection.request("GET", paths.jobs(namespace))["items"]:
        with contextlib.suppress(ValueError):
            jobs.append(XGBoostJob.stored(item))
    return jobs


def _get(connection: Connection, path: str) -> Object | None:
    with ignoring(HTTPStatus.NOT_FOUND):
        return connection.request("GET", path)
    return None
