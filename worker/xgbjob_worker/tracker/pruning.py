"""Removes the checkpoints that a job has superseded by succeeding, and the state of the jobs before it.

Only `FINGERPRINT/checkpoints` and the files in `.jobs` go. Outputs stay, and so do this job's checkpoints.
"""

import logging
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress

from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.checkpoint.predecessors import CHECKPOINTS, FINGERPRINT_FOLDER, SUCCESSOR
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import canonical, locate
from xgbjob_worker.tracker.namesakes import TAKEN_BY, Namesakes
from xgbjob_worker.tracker.stored_state import JOBS, StoredJob, stored_jobs

log = logging.getLogger(__name__)

WAIT_SECONDS = 20
"""How long a job's end waits for the pruning. What is left by then goes after the next job."""
UNFINISHED = ".pruning"
"""In a fingerprint's folder, says that some of its checkpoints are gone and the rest must not be used."""


def prune(job: Assignment, used: Collection[str]) -> None:
    """Prunes what a job supersedes, but for the folders that it has `used`. It never raises."""

    def attempt() -> None:
        try:
            _Pruning(job, used).run()
        except Exception as error:  # Whatever it is, the job has succeeded.
            log.warning("Superseded checkpoints are left to the next job: %s", error)

    thread = threading.Thread(target=attempt, name="pruning", daemon=True)
    thread.start()
    thread.join(WAIT_SECONDS)


def finish_pruning(folder: Folder) -> None:
    """Removes the rest of a folder's checkpoints, if their pruning has begun."""
    if UNFINISHED in folder.names():
        (folder / CHECKPOINTS).remove()
        folder.delete(UNFINISHED)


class _Pruning:
    """One pass over a job's own folder, and over the common one."""

    def __init__(self, job: Assignment, used: Collection[str]) -> None:
        self._job, self._used = job, used
        self._namesakes = Namesakes(job)
        needed = [*job.spec.inputs, job.fill_in(job.spec.output or ""), job.fill_in(job.spec.promote_to)]
        self._needed = [f"{canonical(location)}/" for location in needed if location]

    def run(self) -> None:
        own, common = self._namesakes.own, self._namesakes.common
        others = [other for other in stored_jobs(own) if other.uid != self._job.uid]
        mixed = own == common and not self._job.has_own_claim
        for folder in self._superseded(own, others):
            if not mixed or self._namesakes.owns(folder):
                self._remove(folder)
        for other in others:
            ours = not mixed or (other.folders is not None and other.namespace == self._job.namespace)
            if ours and not other.may_run_beside(self._job):
                (own / JOBS).delete(f"{other.uid}.json")
        if own != common:
            with suppress(PermissionError):  # The job's credentials may reach only its own folder.
                for folder in self._superseded(common, [*others, *self._namesakes.common_jobs]):
                    if self._namesakes.owns(folder):
                        self._remove(folder)

    def _superseded(self, parent: Folder, others: Sequence[StoredJob]) -> list[Folder]:
        """The fingerprints' folders that no job needs. One that has not said which it uses may need any."""
        running = [other.folders for other in others if other.may_run_beside(self._job)]
        if not all(running):
            return []
        kept = {*self._used, *(name for names in running for name in names or ())}
        names = filter(FINGERPRINT_FOLDER.fullmatch, locate(parent.uri).children()[1])
        return [parent / name for name in sorted(names) if name not in kept]

    def _remove(self, folder: Folder) -> None:
        checkpoints = f"{canonical((folder / CHECKPOINTS).uri)}/"
        inner = locate(folder.uri).children()[1]
        if CHECKPOINTS not in inner or any(location.startswith(checkpoints) for location in self._needed):
            return
        folder.write(UNFINISHED, b"")
        finish_pruning(folder)
        if inner == [CHECKPOINTS]:
            for marker in (SUCCESSOR, TAKEN_BY):
                folder.delete(marker)
            folder.prune()
        log.info("Pruned the superseded checkpoints in %s", folder.uri)
