"""Downloads a job's output, whole and verified or not at all."""

import json
import secrets
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xgbjob.cluster import download_pod
from xgbjob.errors import ClusterError, JobFailed, XgbjobError
from xgbjob.kube.connection import Connection
from xgbjob_api.job import XGBoostJob
from xgbjob_api.reasons import Reason
from xgbjob_api.retry import Backoff
from xgbjob_api.status import Phase
from xgbjob_worker.export import REPLACED
from xgbjob_worker.output import commit, published
from xgbjob_worker.output.commit import HIDDEN, MARKER, REPORT, CommitManifest, Digests, Snapshot
from xgbjob_worker.output.model_file import MODEL, saved_by
from xgbjob_worker.output.published import SCORING
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import sha256

_TRIES = 3
_BACKOFF = Backoff(first=0.05, longest=0.1)


def advice(job: XGBoostJob) -> str:
    """Tells the user how to get the job's results."""
    name, namespace = job.metadata.name, job.metadata.namespace
    if job.spec.function:
        return f'in Python, `xgbjob.get_future("{name}", namespace="{namespace}").result()` gives its value'
    return f"`xgbjob download {name} -n {namespace} DIR` fetches the output"


def require_output(job: XGBoostJob) -> str:
    """Returns the output's location. Raises if there is none to fetch."""
    name, status = job.metadata.name, job.status
    if job.spec.function:
        raise XgbjobError(f"job {name} is a function's call, and has no files: {advice(job)}")
    if not status.phase.finished:
        raise XgbjobError(f"job {name} is still {status.phase}: wait for it with `xgbjob watch {name}`")
    if status.output is None or (status.phase is Phase.FAILED and status.reason != Reason.QUALITY_GATE):
        raise JobFailed(name, status)
    return status.output


def report(connection: Connection, job: XGBoostJob) -> dict[str, Any]:
    """Fetches the job's own report: report.json or, beside a model, the one named after its task."""
    output, task = require_output(job), job.spec.task
    causes: list[XgbjobError] = []
    with download_pod.running(connection, job) as pod, tempfile.TemporaryDirectory() as folder:
        for name in [REPORT, *[published.report_beside(task)] * (task in SCORING)]:
            try:
                _fetch(connection, pod, output, Path(folder), name)
            except ClusterError as error:
                causes.append(error)
                continue
            content = Path(folder, name).read_bytes()
            if (summary := published.summarize(content)) and summary.job.uid == job.metadata.uid:
                return dict(json.loads(content))
            causes.append(_superseded(job))
    raise causes[0]


def model(connection: Connection, job: XGBoostJob) -> bytes:
    """Fetches the model file, and checks it against the SHA-256 in the status."""
    output = require_output(job)
    with download_pod.running(connection, job) as pod, tempfile.TemporaryDirectory() as folder:
        _fetch(connection, pod, output, Path(folder), MODEL)
        content = Path(folder, MODEL).read_bytes()
    _verify_model(job, commit.digest(content))
    return content


def _fetch(connection: Connection, pod: str, output: str, folder: Path, *names: str) -> None:
    """Copies the named files, or all of them, into an empty folder."""
    command = ["python", "-m", "xgbjob_worker.export", output, *names]
    for attempt in range(1, _TRIES + 1):
        with tempfile.TemporaryFile(dir=folder) as copy:
            try:
                connection.execute(pod, download_pod.CONTAINER, command, copy)
            except ClusterError as error:
                if attempt < _TRIES and REPLACED in str(error):
                    time.sleep(_BACKOFF.delay(attempt))
                    continue
                raise
            copy.seek(0)
            with tarfile.open(fileobj=copy) as archive:
                archive.extractall(folder, filter="data")
            return


def _verify(job: XGBoostJob, fetched: Folder) -> Digests:
    """Checks that the job's results were fetched unchanged, and returns the digests of all fetched files."""
    digests = {name: sha256(file) for name, file in fetched.find(_names(fetched)).items()}
    if not digests:
        raise XgbjobError(f"{job.status.output} is empty: the results were removed after the job ended")
    _verify_model(job, digests.get(MODEL))
    found = published.results(Snapshot(fetched))
    own = next((result for result in found if result.summary.job.uid == job.metadata.uid), None)
    if own is None and not (job.spec.train and job.status.model):  # The very same model is good enough.
        raise _superseded(job)
    for name, digest in ((own and own.summary.outputs) or {}).items():
        if digests.get(name) != digest:
            raise _damaged(f"{job.status.output}/{name}", "report")
    return digests


def _names(folder: Folder) -> Iterator[str]:
    return (str(path.relative_to(folder.uri)) for path in Path(folder.uri).rglob("*"))


def _verify_model(job: XGBoostJob, digest: str | None) -> None:
    if job.status.model and digest != job.status.model.sha256:
        raise _damaged(job.status.model.uri, "status")


def _damaged(uri: str, source: str) -> XgbjobError:
    return XgbjobError(
        f"{uri} does not have the SHA-256 in the job's {source}: "
        "it was damaged, removed or overwritten after the job ended"
    )


def _superseded(job: XGBoostJob) -> XgbjobError:
    return XgbjobError(
        f"{job.status.output} no longer holds the results of job {job.metadata.name}: "
        "they were removed or overwritten after it ended"
    )


def unloadable(job: str, model: bytes, installed: str, error: Exception) -> XgbjobError:
    """Explains why XGBoost cannot load a model.

    Of a newer release's categories, XGBoost itself says no more than `map::at`.
    """
    problem = f"XGBoost {installed} cannot load the model of job {job}"
    if release := saved_by(model):
        major, minor = release
        if [major, minor] > [int(part) for part in installed.split(".")[:2]]:
            return XgbjobError(
                f"{problem}, which XGBoost {major}.{minor} wrote: install xgboost>={major}.{minor}, "
                "which may need a newer Python, or fetch the file with download()"
            )
    return XgbjobError(f"{problem}: {error}")


def download(connection: Connection, job: XGBoostJob, folder: Path, *, overwrite: bool) -> list[Path]:
    """Copies the job's output into `folder`, and returns the files."""
    output = require_output(job)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        target = Folder(str(folder.absolute()))
        with tempfile.TemporaryDirectory(dir=target.uri, prefix=".download-") as copy:
            with download_pod.running(connection, job) as pod:
                _fetch(connection, pod, output, Path(copy))
            digests = _verify(job, Folder(copy))
            _put_in_place(Path(copy), digests, target, overwrite)
    except OSError as error:
        raise XgbjobError(f"cannot write to {folder}: {error.strerror or error}") from None
    return [folder / name for name in sorted(digests, key=lambda name: (name == MARKER, Path(name)))]


def _put_in_place(copy: Path, digests: Digests, target: Folder, overwrite: bool) -> None:
    """Commits the fetched files to `target` at once, as a job does, so that it never mixes two results."""
    snapshot = commit.settled(target)
    stale = _stale(snapshot, Snapshot(Folder(str(copy)))) if overwrite else {}
    there = {name: sha256(file) for name, file in target.find({*digests, *stale}).items()}
    moves = {name: digest for name, digest in digests.items() if name != MARKER and there.get(name) != digest}
    replaces = {name: digest for name, digest in there.items() if digests.get(name, digest) != digest}
    if replaces and not overwrite:
        raise XgbjobError(
            f"{(target / min(replaces)).uri} would be lost: choose another folder, or pass --overwrite"
        )
    replaces |= {n: digest for n, digest in there.items() if n not in digests and stale[n] in (None, digest)}
    replaces.pop(MARKER, None)
    for name in sorted({*moves, *commit.parents(moves)} - replaces.keys()):
        path = Path(target.uri, name)
        if path.is_dir() if name in moves else path.is_file():
            raise XgbjobError(f"{path} is in the way: move it, or choose another folder")
    staging = f"{HIDDEN}download-{secrets.token_hex(8)}"
    manifest = CommitManifest(staging=staging, moves=moves, replaces=replaces, succeeded=MARKER in digests)
    for name in moves:
        target.move(f"{copy.name}/{name}", manifest.staged(name))
    if (committed := snapshot.commit(manifest)) is None:
        commit.discard(target / staging)
        raise XgbjobError(f"other results were saved in {target.uri} meanwhile: try again")
    commit.finish(target, committed)


def _stale(earlier: Snapshot, fetched: Snapshot) -> dict[str, str | None]:
    """Returns the files of earlier results that would pass as part of the new ones.

    Scores never displace a model.
    """
    tasks = {result.summary.task for result in published.results(fetched) if not result.summary.failure}
    trained = bool(tasks.difference(SCORING))
    return {
        name: digest
        for result in published.results(earlier)
        for name, digest in result.files.items()
        if trained or (result.summary.task in tasks and name not in (MODEL, published.SCHEMA))
    }
