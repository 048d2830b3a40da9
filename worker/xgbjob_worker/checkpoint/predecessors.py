"""What earlier jobs of the same name have left in its folder, and why a job may not resume from it."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress

from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import locate

log = logging.getLogger(__name__)

FINGERPRINT_FOLDER = re.compile("[0-9a-f]{12}")
CHECKPOINTS = "checkpoints"
LATEST = ".fingerprint.json"
"""Holds the fingerprint of the latest job of the name. Release 0.1.0 wrote none."""
SUCCESSOR = ".successor"
"""In a folder of release 0.1.0, the fingerprint of the job that has taken its checkpoints over."""


def folder_of(home: Folder, fingerprint: str) -> Folder:
    """The folder of one fingerprint's checkpoints, and by default its output."""
    return home / fingerprint[:12]


class Predecessors:
    """Looks at what earlier jobs of one name have stored, on behalf of a job with this fingerprint."""

    def __init__(self, home: Folder, fingerprint: Fingerprint, folder_for: Callable[[str], Folder]) -> None:
        """`folder_for` finds a fingerprint's folder, which need not be in `home`."""
        self._home = home
        self._folder_for = folder_for
        self._fingerprint = fingerprint

    def former_checkpoints(self) -> Folder | None:
        """The checkpoints that release 0.1.0 stored for this job, unless another has taken them over."""
        if self._fingerprint.former is None:
            return None
        folder = self._folder_for(self._fingerprint.former)
        files, folders = locate(folder.uri).children()
        taken = SUCCESSOR in files and folder.read(SUCCESSOR).decode() != self._fingerprint.value
        return folder / CHECKPOINTS if CHECKPOINTS in folders and not taken else None

    def take_over(self) -> None:
        """Keeps `former_checkpoints` from jobs that release 0.1.0 could not tell from this one."""
        assert self._fingerprint.former
        with suppress(OSError):
            self._folder_for(self._fingerprint.former).write(SUCCESSOR, self._fingerprint.value.encode())

    def become_latest(self) -> str | None:
        """Makes this job the latest. Returns why it starts afresh, if it would be expected to resume."""
        files, folders = locate(self._home.uri).children()
        ours = self._fingerprint
        stored = [name for name in folders if name != ours.value[:12] and FINGERPRINT_FOLDER.fullmatch(name)]
        latest = self._latest() if LATEST in files else None
        with suppress(OSError):  # A job goes on with a full or read-only volume.
            self._home.write(LATEST, ours.model_dump_json().encode())
        resumes = CHECKPOINTS in locate(self._folder_for(ours.value).uri).children()[1]
        if not stored or resumes or self.former_checkpoints():
            return None
        if latest is None:
            return fresh_start(
                self._home,
                "an earlier release wrote them for other files or parameters, or read the same files as "
                "other rows or columns",
            )
        if differences := " and ".join(ours.differences(latest)):
            reason = fresh_start(
                self._home, f"this job differs from the last of its name in its {differences}"
            )
            if ours.former == latest.former:
                return reason
            log.info("%s", reason)
        return None

    def _latest(self) -> Fingerprint | None:
        with suppress(ValueError):
            return Fingerprint.model_validate_json(self._home.read(LATEST))
        return None


def fresh_start(folder: Folder, cause: str) -> str:
    """The warning that a job does not resume from a folder's checkpoints."""
    return f"This job starts afresh. The checkpoints in {folder.uri} are not used: {cause}."
