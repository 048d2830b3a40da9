"""What one tracker leaves for its successor, beside the checkpoints: frozen values, times, and the ending.

Losing this file costs nothing but work, since the ranks repeat what they know to a new tracker.
"""

import base64
import logging
from concurrent.futures import Future, ThreadPoolExecutor

from pydantic import Field, ValidationError

from xgbjob_api.base import Record
from xgbjob_api.protocol.report import Report
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracker.timeline import Timeline

log = logging.getLogger(__name__)


class _Stored(Record):
    format_version: int = 1
    frozen: dict[str, str] = Field(default_factory=dict)
    found: list[str] | None = None
    timeline: Timeline = Field(default_factory=Timeline)
    final: Report | None = None


class StoredState:
    def __init__(self, folder: Folder, uid: str) -> None:
        self._folder, self._name = folder, f"{uid}.json"
        self._writer = ThreadPoolExecutor(1, "memory")
        self._pending: Future[None] | None = None
        self.frozen: dict[str, bytes] = {}
        self.found: list[str] | None = None
        """The UIDs of the jobs whose results were in the output when this one started."""
        self.timeline = Timeline()

    def recall(self) -> Report | None:
        """Takes up the last tracker's state. Returns its final report, if the job has ended."""
        try:
            stored = _Stored.model_validate_json(self._folder.read(self._name))
        except (OSError, ValidationError) as error:
            log.info("The last tracker left nothing to go on from: %s", error)
            return None
        self.frozen = {key: base64.b64decode(value) for key, value in stored.frozen.items()}
        self.found, self.timeline = stored.found, stored.timeline
        return stored.final

    def store(self, final: Report | None = None) -> Future[None]:
        """Writes in the background. A state that is still waiting its turn gives way to this one."""
        frozen = {key: base64.b64encode(value).decode() for key, value in self.frozen.items()}
        stored = _Stored(frozen=frozen, found=self.found, timeline=self.timeline, final=final)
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
