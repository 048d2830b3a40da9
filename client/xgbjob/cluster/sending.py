"""Sends an upload to a job's tracker, and goes on where it was if that tracker is replaced."""

import contextlib
import math
import time
from collections.abc import Iterator
from http import HTTPStatus

from xgbjob.cluster.job import Job
from xgbjob.display import ByteBar
from xgbjob.errors import ClusterError, JobFailed, XgbjobError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Process
from xgbjob.kube.outage import OUTAGE_BACKOFF, OUTAGE_SECONDS
from xgbjob.uploads import Bundle, FileChanged
from xgbjob_api.lifecycle import upload
from xgbjob_api.lifecycle.observation import Role
from xgbjob_api.reasons import Reason
from xgbjob_api.status import JobStatus
from xgbjob_worker.storage.uploaded import INDEX

RECEIVE = ("python", "-m", "xgbjob_worker.receive")
_WRITE_BYTES = 256 << 10


class Sender:
    """The upload of one bundle to one job."""

    def __init__(
        self, connection: Connection, job: Job, bundle: Bundle, *, progress: bool, timeout: float | None
    ) -> None:
        self._connection, self._job, self._bundle, self._progress = connection, job, bundle, progress
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._failing_since: float | None = None

    def send(self) -> None:
        """Returns once the tracker has stored every part. Raises TimeoutError after the timeout."""
        while pod := self._await_tracker():
            try:
                return self._send_to(pod)
            except ClusterError as error:
                self._failing_since = self._failing_since or time.monotonic()
                refused = error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
                if refused or time.monotonic() - self._failing_since > OUTAGE_SECONDS:
                    raise
                time.sleep(OUTAGE_BACKOFF.first)
        return None

    def _await_tracker(self) -> str | None:
        """Returns the pod of a tracker that waits for the files, or None if the job has them after all."""
        job = self._job

        def is_suspended() -> bool:
            return upload.before_suspension(job.resource).spec.run_policy.suspend

        def is_settled(status: JobStatus) -> bool:
            waiting = status.reason == Reason.WAITING_FOR_UPLOAD and status.tracker is not None
            return waiting or not upload.is_pending(job.resource) or is_suspended()

        timeout = None if self._deadline == math.inf else max(0, self._deadline - time.monotonic())
        status = job.wait_for(is_settled, timeout, progress=self._progress).status
        if status.phase.finished or not upload.is_pending(job.resource):
            return None
        if is_suspended():
            raise XgbjobError(f"job {job.name} is suspended, and has no pod to take the files: resume it")
        return status.tracker.pod if status.tracker else None

    def _send_to(self, pod: str) -> None:
        bundle, path = self._bundle, paths.pods(self._job.namespace, pod)
        with contextlib.closing(self._connection.start(path, Role.TRACKER.value, RECEIVE)) as receiver:
            missing = _put(receiver, INDEX, bundle.index)
            done = bundle.size - sum(map(bundle.size_of, missing))
            with ByteBar("uploading", bundle.size, done, shown=self._progress) as bar:
                while missing:
                    if time.monotonic() > self._deadline:
                        raise TimeoutError(f"the upload to job {self._job.name} has not ended in time")
                    if len(missing) == 1:
                        bundle.require_unchanged()
                    missing = _put(receiver, missing[0], bundle.part(missing[0]), bar)
                    self._failing_since = None


def _put(receiver: Process, name: str, content: bytes, bar: ByteBar | None = None) -> list[str]:
    """Sends one part, and returns the names of those that the tracker still lacks."""
    receiver.write(f"{name} {len(content)}\n".encode())
    for start in range(0, len(content), _WRITE_BYTES):
        receiver.write(piece := content[start : start + _WRITE_BYTES])
        if bar:
            bar.add(len(piece))
    return receiver.read_line().decode().split()


@contextlib.contextmanager
def abandoning(job: Job, *, resumable: bool) -> Iterator[None]:
    """If the upload stops, deletes a job that could never get its files, or else says how to finish it."""
    try:
        yield
    except JobFailed:
        raise
    except (XgbjobError, TimeoutError, KeyboardInterrupt) as error:
        if getattr(error, "code", None) == HTTPStatus.NOT_FOUND:
            raise
        delete = f"run `kubectl delete xgbjob {job.name} -n {job.namespace}`"
        advice = f"submit again to finish the upload, or {delete}"
        if isinstance(error, FileChanged) or not resumable:
            advice = f"job {job.name} cannot get its files: {delete}"
            with contextlib.suppress(ClusterError):
                job.delete()
                advice = f"job {job.name} was deleted, since it cannot get its files"
        error.add_note(advice)
        raise
