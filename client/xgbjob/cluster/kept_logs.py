"""Fetches the lines that a job's tracker has kept of pods that may be gone."""

import contextlib
import tempfile
from collections.abc import Collection
from functools import partial
from http import HTTPStatus
from pathlib import Path

from xgbjob.cluster.files import Files, StoredFiles
from xgbjob.errors import ClusterError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object
from xgbjob_api.job import ROLE_LABEL, XGBoostJob
from xgbjob_api.lifecycle.observation import Role
from xgbjob_worker import log_tails
from xgbjob_worker.log_tails import Attempt, KeptLine, LogTails
from xgbjob_worker.output.kept_logs import FOLDER, StoredLogs
from xgbjob_worker.storage import Folder


def attempts_of(job: XGBoostJob) -> set[Attempt]:
    """The attempts that have had a pod, as far as the job's ledger tells."""
    ledger = job.status.ledger
    current = {"tracker": ledger.tracker} | {f"worker-{n}": each for n, each in enumerate(ledger.workers)}
    started = set(ledger.started)
    return {
        Attempt(replica, number)
        for replica, latest in current.items()
        for number in range(latest + (replica in started))
    }


def of_job(
    connection: Connection, job: XGBoostJob, pods: Collection[Object]
) -> tuple[list[KeptLine], str | None]:
    """Returns what is kept of a job that exists, and why not all of that could be read, if so.

    Its status has the causes of its latest losses, so those need no right to the job's storage.
    """
    tails, problem = LogTails(), None
    try:
        stored = StoredFiles.of(connection, job)
        lines = _through_tracker(stored, pods)
        tails.add(fetch(stored, wait_for_room=False) if lines is None else lines)
    except ClusterError as error:
        problem = str(error)
        if error.code == HTTPStatus.FORBIDDEN and "exceeded quota" not in problem:
            problem = "that needs the right to create pods and exec into them, which the role edit has"
    for loss in job.status.ledger.losses:
        tails.add(tails.last_words(loss))
    return list(log_tails.parse(tails.encode())), problem


def fetch(stored: StoredFiles, *, wait_for_room: bool = True) -> list[KeptLine]:
    """Reads the lines through a download pod."""
    with stored.open(stored.folder, wait_for_room=wait_for_room) as files:
        return _read(stored, files)


def _through_tracker(stored: StoredFiles, pods: Collection[Object]) -> list[KeptLine] | None:
    """Reads the lines in a tracker's pod, which is quicker and takes no quota. None if none will do it."""
    for pod in pods:
        metadata = pod["metadata"]
        running = pod["status"].get("phase") == "Running" and "deletionTimestamp" not in metadata
        if running and metadata["labels"][ROLE_LABEL] == Role.TRACKER:
            path = paths.pods(stored.namespace, metadata["name"])
            with contextlib.suppress(ClusterError):
                return _read(stored, Files(partial(stored.connection.execute, path, Role.TRACKER.value)))
    return None


def _read(stored: StoredFiles, files: Files) -> list[KeptLine]:
    tails = LogTails()
    with tempfile.TemporaryDirectory() as copy:
        files.fetch(f"{stored.folder}/{FOLDER}", Path(copy))
        tails.add(log_tails.parse(StoredLogs(Folder(copy)).read(stored.uid)))
    return list(log_tails.parse(tails.encode()))
