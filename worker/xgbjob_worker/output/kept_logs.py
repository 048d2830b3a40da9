"""Where a job's logs are kept: under its home as it runs, and among its results once it has them."""

import re
from contextlib import suppress

from xgbjob_worker.storage import Folder

FOLDER = ".jobs/logs"
"""In a job's folder under its home."""

_STORED = re.compile(r"(?P<uid>.+)\.(?P<attempt>\d+)\.log")


def result_name(task: str) -> str:
    """The file in the output. It is named after the task, since scores may lie beside a model."""
    return f"logs/{task}.log"


class StoredLogs:
    """The files `UID.ATTEMPT.log` in `FOLDER`, or in a copy of it.

    Each tracker writes its own, so that one that was given up for lost cannot undo its successor's work.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def write(self, uid: str, attempt: int, data: bytes) -> None:
        self._folder.write(f"{uid}.{attempt}.log", data)

    def read(self, uid: str | None, *, but: int | None = None) -> bytes:
        """The lines that a job's trackers have stored, some of them twice. With no `uid`, any job's."""
        parts = []
        for name, (owner, attempt) in self._files().items():
            if uid in (owner, None) and attempt != but:
                with suppress(FileNotFoundError):  # A later tracker has taken its lines over.
                    parts.append(self._folder.read(name))
        return b"".join(parts)

    def prune(self, uid: str, attempt: int) -> None:
        """Removes the files of earlier jobs, and those of trackers before the one that `attempt` follows."""
        if attempt == 0:  # Later, an unfinished file may be one that the tracker before is still writing.
            self._folder.sweep()
        for name, (owner, other) in self._files().items():
            if owner != uid or other < attempt - 1:
                self._folder.delete(name)

    def _files(self) -> dict[str, tuple[str, int]]:
        """The UID and the attempt of each file."""
        names = map(_STORED.fullmatch, self._folder.names())
        return {name[0]: (name["uid"], int(name["attempt"])) for name in names if name}
