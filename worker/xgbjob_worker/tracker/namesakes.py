"""What the jobs of one name have stored, and which of it is this namespace's.

Release 0.1.0 put every namespace's checkpoints in the *common* folder, `HOME/NAME`, where `xgbjob run` still
puts those of a job that has no namespace. Checkpoints do not say whose they are. So a fingerprint's folder
there goes to the namespace that its reports name, or else to the first that comes for it.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.checkpoint.predecessors import folder_of
from xgbjob_worker.output.commit import REPORT
from xgbjob_worker.output.published import summarize
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import locate, store_of
from xgbjob_worker.tracker.stored_state import StoredJob, stored_jobs

log = logging.getLogger(__name__)

TAKEN_BY = ".namespace"
"""In a fingerprint's folder under the common one, the namespace that has taken it."""


class Namesakes:
    """Tells one job's folders from those of jobs that have its name in other namespaces."""

    def __init__(self, job: Assignment) -> None:
        self.own = Folder(job.folder)
        self.common = Folder(job.home) / job.name
        self._namespace = job.namespace

    def folder_for(self, fingerprint: str) -> Folder:
        """The folder of a fingerprint's checkpoints: the common one, if the work began there and is ours."""
        own, common = folder_of(self.own, fingerprint), folder_of(self.common, fingerprint)
        if own != common and not _exists(own):
            with _if_allowed():
                if _exists(common) and self._take(common):
                    return common
        return own

    def owns(self, folder: Folder) -> bool:
        """Whether a folder under the common one is known to be this namespace's alone."""
        return self._owners(folder) == {self._namespace}

    @cached_property
    def common_jobs(self) -> list[StoredJob]:
        return stored_jobs(self.common)

    def _take(self, folder: Folder) -> bool:
        """Makes a folder this namespace's, unless it is another's. Of two that try at once, one gets it."""
        if self._namespace is None:
            return not self._owners(folder) - {None}
        if self._may_take(folder):
            with _if_allowed():  # A job goes on with a full or read-only volume.
                folder.create(TAKEN_BY, self._namespace.encode())
        if not (taken := self._may_take(folder)):
            log.info("This job does not use %s, which is another namespace's", folder.uri)
        return taken

    def _may_take(self, folder: Folder) -> bool:
        owners = self._owners(folder) - {None}
        return not owners or self._namespace in owners

    def _owners(self, folder: Folder) -> set[str | None]:
        """The namespace that has taken a folder, or else all that are known to have worked in it."""
        with suppress(FileNotFoundError):
            return {folder.read(TAKEN_BY).decode(errors="replace")}
        owners = {job.namespace for job in self.common_jobs if folder.name in (job.folders or ())}
        for output in {folder / "output", *self._outputs_made_from(folder)}:
            with _if_allowed():
                summary = summarize(output.read(REPORT))
                if summary and (summary.job.fingerprint or "").startswith(folder.name):
                    owners.add(summary.job.namespace)
        return owners

    def _outputs_made_from(self, folder: Folder) -> Iterator[Folder]:
        """The outputs of the jobs that ended with a folder's checkpoints, if they are in the same store."""
        for final in (job.final for job in self.common_jobs):
            used = final and final.checkpoint and f"/{folder.name}/" in final.checkpoint.uri
            if used and final and final.output and store_of(final.output) == store_of(folder.uri):
                yield Folder(final.output)


def _exists(folder: Folder) -> bool:
    return any(locate(folder.uri).children())


@contextmanager
def _if_allowed() -> Iterator[None]:
    """Ignores a lasting storage error, such as that of credentials which reach only the job's own folder."""
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        log.debug("%s", error)
