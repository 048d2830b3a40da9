"""Downloads a job's output, whole and verified or not at all."""

import contextlib
import json
import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from xgbjob.cluster.files import HERE, Files, StoredFiles
from xgbjob.errors import ClusterError, JobFailed, XgbjobError
from xgbjob_api.claims import SavedResults
from xgbjob_api.job import XGBoostJob
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Phase
from xgbjob_worker.output import commit, published
from xgbjob_worker.output.commit import HIDDEN, MARKER, REPORT, REPORTS, CommitManifest, Digests, Snapshot
from xgbjob_worker.output.model_file import MODEL, saved_by
from xgbjob_worker.output.published import SCORING
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.files import public
from xgbjob_worker.storage.folder import sha256


def advice(job: XGBoostJob) -> str:
    """Tells the user how to get the job's results."""
    name, namespace = job.metadata.name, job.metadata.namespace
    if job.spec.function:
        return f'in Python, `xgbjob.get_future("{name}", namespace="{namespace}").result()` gives its value'
    return f"`xgbjob download {name} -n {namespace} DIR` fetches the output"


def require_output(job: XGBoostJob) -> SavedResults:
    """Returns where the job's results are. Raises if there are none to fetch."""
    name, status = job.metadata.name, job.status
    if job.spec.function:
        raise XgbjobError(f"job {name} is a function's call, and has no files: {advice(job)}")
    if not status.phase.finished:
        raise XgbjobError(f"job {name} is still {status.phase}: wait for it with `xgbjob watch {name}`")
    if status.output is None or (status.phase is Phase.FAILED and status.reason != Reason.QUALITY_GATE):
        raise JobFailed(name, status)
    return SavedResults.of(job)


def report(stored: StoredFiles, saved: SavedResults) -> dict[str, Any]:
    """Fetches the job's own report: report.json or, beside a model, the one named after its task."""
    causes: list[XgbjobError] = []
    with stored.open(saved.output) as files, tempfile.TemporaryDirectory() as folder:
        for name in [REPORT, *[published.report_beside(saved.task)] * (saved.task in SCORING)]:
            try:
                files.fetch(saved.output, Path(folder), name)
            except ClusterError as error:
                causes.append(error)
                continue
            content = Path(folder, name).read_bytes()
            if (summary := published.summarize(content)) and summary.job.uid == saved.uid:
                return dict(json.loads(content))
            causes.append(_superseded(stored.name, saved))
    raise causes[0]


def model(stored: StoredFiles, saved: SavedResults) -> bytes:
    """Fetches the model file, and checks it against the SHA-256 in the status."""
    with stored.open(saved.output) as files, tempfile.TemporaryDirectory() as folder:
        files.fetch(saved.output, Path(folder), MODEL)
        content = Path(folder, MODEL).read_bytes()
    _verify_model(saved, commit.digest(content))
    return content


def _verify(name: str, saved: SavedResults, fetched: Folder) -> Digests:
    """Checks that a job's results were fetched unchanged, and returns the digests of all fetched files."""
    if not (digests := _digests(fetched)):
        raise XgbjobError(f"{saved.output} is empty: the results were removed after the job ended")
    _verify_model(saved, digests.get(MODEL))
    found = published.results(Snapshot(fetched))
    own = next((result for result in found if result.summary.job.uid == saved.uid), None)
    if own is None and not (saved.task == "train" and saved.model_sha256):  # The same model is good enough.
        raise _superseded(name, saved)
    for file, digest in ((own and own.summary.outputs) or {}).items():
        if digests.get(file) != digest:
            raise _damaged(f"{saved.output}/{file}", "report")
    return digests


def _verify_all(location: str, fetched: Folder) -> Digests:
    """Checks the results of every job that has a report in the folder, and returns all files' digests."""
    digests, found = _digests(fetched), published.results(Snapshot(fetched))
    if not found:
        raise XgbjobError(f"{public(location)} is not a job's output: its {REPORT} is some other file")
    for name, digest in (file for result in found for file in result.files.items()):
        if digest not in (None, digests.get(name)):
            raise _damaged(public((Folder(location) / name).uri), "report")
    return digests


def _output_at(files: Files, location: str) -> str:
    """The location itself, or the current model of a `promote.to`.

    Any other folder is refused before all of it is copied, which may be a whole data set.
    """
    causes = []
    with tempfile.TemporaryDirectory() as folder:
        for name in REPORTS:
            try:
                files.fetch(location, Path(folder), name)
                return location
            except ClusterError as error:
                if "no such file" not in str(error).lower():
                    raise
                causes.append(error)
    try:
        if promotions := files.promotions(location, "--current"):
            return (Folder(location) / promotions[-1].model).uri
    except ClusterError as error:
        if "No module named" not in str(error):  # The pod may have an image that knows no promotions.
            raise
    raise XgbjobError(f"{causes[0]}: name the folder that holds a job's {REPORT}")


def _digests(fetched: Folder) -> Digests:
    return {name: sha256(file) for name, file in fetched.find(_names(fetched)).items()}


def _names(folder: Folder) -> Iterator[str]:
    return (str(path.relative_to(folder.uri)) for path in Path(folder.uri).rglob("*"))


def _verify_model(saved: SavedResults, digest: str | None) -> None:
    if saved.model_sha256 not in (None, digest):
        raise _damaged(f"{saved.output}/{MODEL}", "status")


def _damaged(uri: str, source: str) -> XgbjobError:
    return XgbjobError(
        f"{uri} does not have the SHA-256 in the job's {source}: "
        "it was damaged, removed or overwritten after the job ended"
    )


def _superseded(name: str, saved: SavedResults) -> XgbjobError:
    return XgbjobError(
        f"{saved.output} no longer holds the results of job {name}: "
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


def download(stored: StoredFiles, saved: SavedResults, folder: Path, *, overwrite: bool) -> list[Path]:
    """Copies one job's output into `folder`, and returns the files."""

    def fetch(copy: Path) -> Digests:
        with stored.open(saved.output) as files:
            files.fetch(saved.output, copy)
        return _verify(stored.name, saved, Folder(str(copy)))

    return _download(fetch, folder, overwrite)


def download_location(
    stored: StoredFiles | None, location: str, folder: Path, *, overwrite: bool
) -> list[Path]:
    """Copies whatever output is at a location into `folder`. With no `stored`, this machine reads it."""

    def fetch(copy: Path) -> Digests:
        with stored.open(location) if stored else contextlib.nullcontext(HERE) as files:
            files.fetch(output := _output_at(files, location), copy)
        return _verify_all(output, Folder(str(copy)))

    return _download(fetch, folder, overwrite)


def _download(fetch: Callable[[Path], Digests], folder: Path, overwrite: bool) -> list[Path]:
    """Has `fetch` fill and verify a hidden folder, and then puts its files in place."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        target = Folder(str(folder.absolute()))
        with tempfile.TemporaryDirectory(dir=target.uri, prefix=".download-") as copy:
            digests = fetch(Path(copy))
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
