"""Opens the files that a job has stored, whether or not the job still exists."""

import contextlib
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Self

from xgbjob.cluster import download_pod
from xgbjob.errors import ClusterError
from xgbjob.kube.connection import Connection
from xgbjob_api import claims, reader
from xgbjob_api.job import XGBoostJob
from xgbjob_api.locations import split_claim
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.retry import Backoff
from xgbjob_worker.export import REPLACED
from xgbjob_worker.output.promoted import Pointer

_TRIES = 3
_BACKOFF = Backoff(first=0.05, longest=0.1)


@dataclass(frozen=True)
class Files:
    """A place where `python` runs with access to a job's files."""

    execute: Callable[[Sequence[str], IO[bytes]], None]
    """Runs a command and copies what it prints. If it fails, raises ClusterError with its standard error."""

    def output_of(self, command: Sequence[str]) -> bytes:
        """Runs a command, and returns what it prints."""
        with tempfile.TemporaryFile() as printed:
            self.execute(command, printed)
            printed.seek(0)
            return printed.read()

    def promotions(self, to: str, *options: str) -> list[Pointer]:
        """The promotions in a `promote.to`, the current one last. `options` may first move the pointer."""
        answer = self.output_of(["python", "-m", "xgbjob_worker.promote", *options, "--", to])
        return [Pointer.model_validate_json(line) for line in answer.splitlines()]

    def fetch(self, location: str, folder: Path, *names: str) -> None:
        """Copies the named files under a location, or all of them, into an empty folder."""
        command = ["python", "-m", "xgbjob_worker.export", location, *names]
        for attempt in range(1, _TRIES + 1):
            with tempfile.TemporaryFile(dir=folder) as copy:
                try:
                    self.execute(command, copy)
                except ClusterError as error:
                    if attempt < _TRIES and REPLACED in str(error):
                        time.sleep(_BACKOFF.delay(attempt))
                        continue
                    raise
                copy.seek(0)
                with tarfile.open(fileobj=copy) as archive:
                    archive.extractall(folder, filter="data")
                return


def _execute_here(command: Sequence[str], output: IO[bytes]) -> None:
    done = subprocess.run([sys.executable, "-P", *command[1:]], stdout=output, stderr=subprocess.PIPE)
    if done.returncode:
        raise ClusterError(done.stderr.decode(errors="replace").strip())


HERE = Files(_execute_here)
"""This machine, with its own credentials."""


@dataclass(frozen=True)
class StoredFiles:
    """Where a job has stored things, and the pod that can read them. `Client.stored_files` finds them."""

    connection: Connection
    namespace: str
    name: str
    """The job's."""
    template: reader.Template
    folder: str
    """The folder of the jobs of this name, in their checkpoints' home."""
    output: str | None = None
    uid: str | None = None
    """The latest job's."""

    @classmethod
    def of(cls, connection: Connection, job: XGBoostJob) -> Self:
        job, metadata = job.on_cluster(), job.metadata
        if job.status.images is None:
            raise ClusterError(f"job {metadata.name} never started a pod, and so has stored nothing")
        return cls(
            connection,
            namespace=metadata.namespace or "",
            name=metadata.name,
            template=reader.with_credentials(job),
            folder=Assignment.of(job, claims.home(job)).folder,
            output=job.status.output,
            uid=metadata.uid,
        )

    @contextlib.contextmanager
    def open(self, *locations: str, wait_for_room: bool = True, writable: str = "") -> Iterator[Files]:
        """Runs a pod that can read these locations and write to `writable`, for the length of the block."""
        mounted = sorted({claim[0] for claim in map(split_claim, locations) if claim})
        where = self.connection, self.namespace, self.name, self.template, mounted
        written, _ = split_claim(writable) or (None, "")
        with download_pod.running(*where, wait_for_room=wait_for_room, writable=written) as pod:
            yield Files(partial(self.connection.execute, pod, reader.CONTAINER))
