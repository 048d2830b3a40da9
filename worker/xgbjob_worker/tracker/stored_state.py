"""What a tracker leaves for the next, beside the checkpoints: frozen values, times, faults and the ending.

Losing this file costs nothing but work, since the ranks repeat what they know to a new tracker.
"""

import base64
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from pydantic import Field, ValidationError

from xgbjob_api.base import Record
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_api.reasons import Reason
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.folder import locate
from xgbjob_worker.tracker.fruitless import FruitlessGenerations

log = logging.getLogger(__name__)

JOBS = ".jobs"
REFRESH_SECONDS = 3600
"""A running job stores its state at least this often, so that no other takes it for abandoned."""
ABANDONED_SECONDS = 7 * 24 * 3600
"""A job that has neither ended nor stored its state for so long is taken to have been deleted."""

_INPUT_NOT_AT_FAULT = (
    Reason.OOM_KILLED,
    Reason.OUT_OF_GPU_MEMORY,
    Reason.NO_USABLE_GPU,
    Reason.SCRATCH_FULL,
    Reason.SCRATCH_EXCEEDED,
    Reason.BACKOFF_LIMIT_EXCEEDED,
    Reason.DEADLINE_EXCEEDED,
    Reason.COMMUNICATION_FAILED,
    Reason.DIVERGED,
    Reason.OUTPUT_EXISTS,
    Reason.OUTPUT_UNWRITABLE,
    Reason.CHECKPOINTS_UNREADABLE,
)
"""After these a retry keeps the frozen values. After others it reads its input anew, which may be mended."""


class _Usage(Record):
    """What the other jobs of its name read of a job's state. Release 0.1.0 stored only `final`."""

    namespace: str | None = None
    folders: list[str] | None = None
    """The names of the fingerprints' folders whose checkpoints it uses. Empty until it knows them."""
    final: Report | None = None


class StoredJob(_Usage):
    """A job that has stored its state."""

    uid: str
    stored_at: float

    def may_run_beside(self, job: Assignment) -> bool:
        """A cluster has one job of a name at a time. Any home but a job's own claim may have more users."""
        recent = time.time() - self.stored_at < ABANDONED_SECONDS
        return self.final is None and recent and not job.has_own_claim


def stored_jobs(folder: Folder) -> list[StoredJob]:
    """The jobs that have stored their state in a folder. Of one whose file is damaged, nothing is known."""
    jobs = []
    for name, file in locate((folder / JOBS).uri).children()[0].items():
        if name.endswith(".json"):
            usage = _Usage()
            with suppress(FileNotFoundError, ValidationError):
                usage = _Usage.model_validate_json((folder / JOBS).read(name))
            jobs.append(StoredJob(uid=name.removesuffix(".json"), stored_at=file.modified, **dict(usage)))
    return jobs


class _StateFile(_Usage):
    """The content of `.jobs/UID.json` in the job's folder. Frozen values are in base64."""

    format_version: int = 1
    frozen: dict[str, str] = Field(default_factory=dict)
    found: list[str] | None = None
    timeline: Timeline = Field(default_factory=Timeline)
    fruitless: FruitlessGenerations = Field(default_factory=FruitlessGenerations)


class StoredState:
    """Owns the part of a job's state that outlives its tracker."""

    def __init__(self, job: Assignment, retries: int) -> None:
        self.retries = retries
        self._folder, self._name = Folder(job.folder) / JOBS, f"{job.uid}.json"
        self._namespace = job.namespace
        self._stored_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1, "stored-state")
        self._pending: Future[None] | None = None
        self.is_successor = False
        """Whether the job has had an earlier tracker."""
        self.frozen: dict[str, bytes] = {}
        """Values that are computed once and then hold for the whole job, such as its list of files."""
        self.found: list[str] | None = None
        """The UIDs of the jobs whose results were in the output when this one started."""
        self.folders: list[str] = []
        """The names of the fingerprints' folders whose checkpoints the job uses."""
        self.timeline = Timeline()
        self.fruitless = FruitlessGenerations()
        self.final: Report | None = None
        """The final report, if the job ended under an earlier tracker."""

    @property
    def needs_refresh(self) -> bool:
        return bool(self.folders) and time.monotonic() - self._stored_at > REFRESH_SECONDS

    def restore(self) -> None:
        """Reads what the last tracker stored, and counts its replacement as the start of a recovery."""
        self.is_successor = True
        try:
            stored = _StateFile.model_validate_json(self._folder.read(self._name))
        except (OSError, ValidationError) as error:
            log.info("The last tracker left nothing to go on from: %s", error)
            return
        self.frozen = {key: base64.b64decode(value) for key, value in stored.frozen.items()}
        self.folders = stored.folders or []
        self.found, self.timeline, self.final = stored.found, stored.timeline, stored.final
        if not stored.final:
            self.fruitless = stored.fruitless
        if self.final and self.final.failure and self.final.retries < self.retries:
            log.info("The job is retried, after %s", self.final.failure.reason)
            if self.final.failure.reason not in _INPUT_NOT_AT_FAULT:
                self.frozen = {}
            self.final = None
        if self.timeline.seconds:
            self.timeline.interrupt(0, "the tracker was started again")

    def store(self, final: Report | None = None) -> Future[None]:
        """Writes the state in the background. An earlier write that has not begun is dropped."""
        frozen = {key: base64.b64encode(value).decode() for key, value in self.frozen.items()}
        stored = _StateFile(
            namespace=self._namespace,
            folders=self.folders,
            frozen=frozen,
            found=self.found,
            timeline=self.timeline,
            fruitless=self.fruitless,
            final=final,
        )
        self._stored_at = time.monotonic()
        data = stored.model_dump_json().encode()
        if self._pending:
            self._pending.cancel()
        self._pending = self._writer.submit(self._write, data)
        return self._pending

    def _write(self, data: bytes) -> None:
        try:
            self._folder.write(self._name, data)
        except OSError as error:
            log.debug("%s", error)
