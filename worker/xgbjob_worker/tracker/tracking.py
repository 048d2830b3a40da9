"""Keeps the job's MLflow run up to date, through a child process, so that no server can hold up the job.

The child has MLflow's imports, threads and sockets. What it prints is dropped, since it may quote a request.
"""

import contextlib
import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import LONGEST_RECORDING_SECONDS, Report, TrackingReport
from xgbjob_api.retry import Backoff
from xgbjob_worker import tracking
from xgbjob_worker.checkpoint.journal import rounds_of_fit
from xgbjob_worker.metrics import finite
from xgbjob_worker.tracker.storage import JobStorage
from xgbjob_worker.tracking.messages import Answer, JobRecord

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 20
"""How long the end of a job waits while nothing more gets recorded."""
START_SECONDS = 40
"""How much longer while the child is still importing."""
STOP_SECONDS = 5
"""How long a suspension, or a tracker that must exit, waits for the run to be marked as stopped."""
RETRY = Backoff(first=1, longest=15)
_PAUSE_SECONDS = 1


class RunKeeper:
    """The tracker's side of `spec.tracking`. Hold the job's lock for everything but `close`."""

    def __init__(
        self, job: Assignment, storage: JobStorage, lock: threading.RLock, on_change: Callable[[], None]
    ) -> None:
        """`on_change` is called under `lock`, when `report` or `at_rest` may have changed."""
        self._job, self._storage, self._on_change = job, storage, on_change
        self._changed = threading.Condition(lock)
        self._installed = tracking.is_installed()
        self._child: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None
        self._answer = Answer()
        self._error = None if self._installed else f"the image lacks its client: {tracking.INSTALL}"
        self._final: Report | None = None
        self._stopped_at: float | None = None
        self._recorded: object = None
        """The `_version` that the server has in full."""
        self._progress_at = time.monotonic()
        self._extra_seconds: float = START_SECONDS
        self._closed = False

    def start(self) -> None:
        if self._installed and not self._thread:
            self._thread = threading.Thread(target=self._run, name="tracking", daemon=True)
            self._thread.start()

    def note(self, *, stopped: bool) -> None:
        """Looks for news. `stopped` says whether the job is being suspended, or the tracker must exit."""
        if stopped != (self._stopped_at is not None):
            self._stopped_at = time.monotonic() if stopped else None
        self._changed.notify_all()

    @property
    def at_rest(self) -> bool:
        """Whether the run of a job that is stopping needs no more waiting for."""
        overdue = self._stopped_at is not None and time.monotonic() - self._stopped_at > STOP_SECONDS
        return overdue or bool(self._error) or self._recorded == self._version

    def report(self) -> TrackingReport:
        error = self._error and f"Cannot record in MLflow, and the job goes on: {self._error}"
        return TrackingReport(status=self._answer.status, error=error)

    def close(self, final: Report) -> Report:
        """Records the job's end for as long as that makes progress, and adds the outcome to the report."""
        with self._changed:
            self.start()
            self._final = final
            self._progress_at = began = time.monotonic()
            self._changed.notify_all()
            while self._installed and self._recorded != self._version:
                patience = self._progress_at + PATIENCE_SECONDS + self._extra_seconds
                if (left := min(patience, began + LONGEST_RECORDING_SECONDS) - time.monotonic()) <= 0:
                    break
                self._changed.wait(left)
            self._closed = True
            self._changed.notify_all()
            if self._child:
                self._child.kill()
            error = None
            if self._recorded != self._version:
                missing = ", ".join(self._answer.missing) or "the job's results and the run's state"
                error = f"Not recorded in MLflow: {missing}. Cause: {self._error or 'the server is too slow'}"
                log.warning("%s", error)
            return final.replace(
                tracking=TrackingReport(status=self._answer.status, error=error, closed=True)
            )

    @property
    def _version(self) -> tuple[int, bool, bool]:
        """Changes whenever the record does."""
        if self._final:
            return 0, False, True
        checkpoints = self._storage.checkpoints
        return checkpoints.written if checkpoints else 0, self._stopped_at is not None, False

    def _record(self) -> JobRecord:
        """It has only rounds that are in a checkpoint, since others may be lost and grown differently."""
        spec, checkpoints, output = self._job.spec, self._storage.checkpoints, self._storage.output
        record = JobRecord(stopped=self._stopped_at is not None, final=self._final)
        if not (checkpoints and output and spec.train):
            return record
        record, trials = record.replace(fingerprint=output.owner["fingerprint"]), checkpoints.trials
        if spec.tune:
            record = record.replace(trials=trials.counted(spec.tune), tuned=trials.metric)
        if spec.data.folds or (spec.tune and not (trials.fit.final and trials.ending(spec.tune))):
            return record  # The history is not yet that of the report.
        segments = rounds_of_fit(checkpoints.journal.segments, trials.start)
        rounds = [each for segment in segments for each in segment.history]
        rounds = rounds[: max(0, min(checkpoints.written - trials.start, spec.train.rounds))]
        keys, scores = rounds[0] if rounds else (), list(map(finite, rounds))
        return record.replace(history={key: [each.get(key) for each in scores] for key in keys})

    def _run(self) -> None:
        failures = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._recorded != self._version)
                if self._closed:
                    break
                version, record = self._version, self._record()
            error = self._send(record)
            with self._changed:
                if self._closed:
                    break
                if bool(error) != bool(self._error):
                    log.warning(
                        "%s", f"Cannot record in MLflow: {error}" if error else "MLflow has caught up"
                    )
                self._error, self._recorded = error, None if error else version
                failures = failures + 1 if error and not self._final else 0
                self._on_change()
                self._pause(RETRY.delay(failures) if failures else _PAUSE_SECONDS, version[1:])
        self._reap()

    def _pause(self, seconds: float, state: tuple[bool, bool]) -> None:
        """Waits, unless the job stops or ends meanwhile."""
        self._changed.wait_for(lambda: self._closed or self._version[1:] != state, seconds)

    def _send(self, record: JobRecord) -> str | None:
        """Has the child try a record once, and returns what went wrong."""
        try:
            child = self._child or self._spawn()
            assert child.stdin
            assert child.stdout
            child.stdin.write(record.model_dump_json().encode() + b"\n")
            child.stdin.flush()
            for line in child.stdout:
                answer = Answer.model_validate_json(line)
                self._hear(answer, of_final=record.final is not None)
                if answer.last:
                    return answer.error
            cause = f"it exited with code {child.wait()}"
        except (OSError, ValueError) as error:
            cause = type(error).__name__
        self._reap()
        return f"the process that runs MLflow's client has failed: {cause}"

    def _spawn(self) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        command = [sys.executable, "-P", "-m", tracking.__name__]
        self._child = child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        assert child.stdin
        child.stdin.write(self._job.encode().encode() + b"\n")
        return child

    def _reap(self) -> None:
        with self._changed:
            child, self._child, self._extra_seconds = self._child, None, 0
        if child:
            child.kill()
            with contextlib.suppress(OSError, ValueError):
                child.communicate()

    def _hear(self, answer: Answer, *, of_final: bool) -> None:
        with self._changed:
            before = self._answer
            if answer.steps > before.steps or self._extra_seconds == START_SECONDS:
                self._progress_at = time.monotonic()
            self._extra_seconds = answer.upload_seconds
            self._answer = answer.replace(
                status=answer.status or before.status, missing=answer.missing if of_final else []
            )
            if self._answer.status != before.status:
                self._on_change()
            self._changed.notify_all()
