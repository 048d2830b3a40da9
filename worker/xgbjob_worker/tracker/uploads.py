"""Stores the files that `xgbjob submit` sends, and reads them for the ranks. It holds one part at a time."""

import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.reasons import Reason
from xgbjob_worker.storage import File, Folder
from xgbjob_worker.storage.errors import fails_job
from xgbjob_worker.storage.folder import locate
from xgbjob_worker.storage.uploaded import INDEX, UploadIndex
from xgbjob_worker.tracker.stored_state import stored_jobs

log = logging.getLogger(__name__)

UPLOADS = ".uploads"
"""Beside a name's checkpoints. It has a folder for each job's UID."""
_DELETING_THREADS = 8


class UploadStore:
    """A job's upload, as its tracker holds it. A part is whole and verified once it has its name.

    Its methods wait for storage, so call them without the job's lock. `missing` is quick.
    """

    def __init__(self, job: Assignment) -> None:
        self._job, self._upload = job, job.spec.upload
        self._all = Folder(job.folder) / UPLOADS
        self._folder = self._all / job.uid
        self._digests: dict[str, str] = {}
        self._stored: dict[str, File] = {}

    @property
    def missing(self) -> list[str]:
        """The parts that are still to come, once it is open. Until the index has come, no other is known."""
        return [name for name in self._digests if name not in self._stored]

    def open(self) -> None:
        """Finds what earlier trackers have stored, and frees the room that earlier jobs' uploads take."""
        if self._upload is None:
            return
        self._digests = {INDEX: self._upload.sha256}
        self.remove(keep=self._job.uid)
        with _failing("read"):
            self._folder.sweep()
            stored = locate(self._folder.uri).children()[0]
            if INDEX in stored and self._matches(INDEX, index := self._folder.read(INDEX)):
                self._expect(index)
                self._stored = stored

    def add(self, name: str, content: bytes) -> bool:
        """Stores a part or the index. Returns False, and stores nothing, unless it is what the job names."""
        if not self._matches(name, content):
            return False
        if name not in self._stored:
            with _failing("store"):
                self._folder.write(name, content)
                file = locate((self._folder / name).uri).stat()
            if name == INDEX:
                self._expect(content)
            if file:
                self._stored[name] = file
        return True

    def read(self, name: str, start: int, end: int) -> bytes:
        """Reads a range of a stored part, or of the index."""
        file = self._stored[name]
        with _failing("read"), locate(file.location).open(file) as reader:
            return reader.between(start, end)

    def remove(self, keep: str | None = None) -> None:
        """Removes the uploads of this name, but for the UID `keep` and other jobs that may be running."""
        try:
            uids = set(locate(self._all.uri).children()[1]) - {keep}
            if others := uids - {self._job.uid}:
                jobs = stored_jobs(Folder(self._job.folder))
                uids -= others & {job.uid for job in jobs if job.may_run_beside(self._job)}
            for folder in (self._all / uid for uid in uids):
                with ThreadPoolExecutor(_DELETING_THREADS) as pool:
                    list(pool.map(folder.delete, folder.names()))
                folder.prune()
            self._all.prune()
        except OSError as error:
            log.warning("Uploaded files are left for the next job of this name to remove: %s", error)

    def _matches(self, name: str, content: bytes) -> bool:
        return self._digests.get(name) == hashlib.sha256(content).hexdigest()

    def _expect(self, index: bytes) -> None:
        self._digests = self._digests | UploadIndex.model_validate_json(index).parts


def _failing(verb: str) -> AbstractContextManager[None]:
    return fails_job(Reason.UPLOAD_FAILED, f"Cannot {verb} the uploaded files beside the checkpoints")
