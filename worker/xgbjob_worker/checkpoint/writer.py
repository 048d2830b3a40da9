"""Writes checkpoints on a thread of its own, so that no round ever waits for a disk."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from xgbjob_api.protocol.report import CheckpointReport
from xgbjob_api.retry import Backoff
from xgbjob_worker.checkpoint.archive import pack
from xgbjob_worker.checkpoint.files import CheckpointFiles
from xgbjob_worker.checkpoint.journal import Journal, Segment
from xgbjob_worker.checkpoint.trials import TrialLog

log = logging.getLogger(__name__)

RETRY = Backoff(first=2, longest=2)
_NO_ROUNDS = 0, pack([])


class CheckpointWriter:
    """Owns the journal, and writes it to files as it grows. A slow disk gets fewer, larger checkpoints."""

    def __init__(
        self,
        checkpoints: CheckpointFiles,
        lock: threading.RLock,
        on_change: Callable[[], None],
        make_room: Callable[[OSError], bool] = lambda _: False,
    ) -> None:
        """`make_room` is told why a write has failed, and says whether it is worth another try."""
        self.journal = Journal(checkpoints.load())
        self.damaged = checkpoints.damaged
        self.error: str | None = None
        self._checkpoints = checkpoints
        self._wake = threading.Condition(lock)
        self._on_change = on_change
        self._make_room = make_room
        self.trials = TrialLog.of(self.journal.segments)
        """The log as it was last written, or failed to be, so that no trial is shown and then lost."""
        self.newest = self._describe(self.journal.segments)
        self._tried = self.journal.round
        self._packing = threading.Lock()
        self._archive = _NO_ROUNDS
        threading.Thread(target=self._run, name="checkpoints", daemon=True).start()

    def add(self, segment: Segment) -> None:
        with self._wake:
            self.journal.add(segment)
            self._archive = _NO_ROUNDS  # All ranks have had it, and it is as large as the journal.
            self._wake.notify()

    def archive(self) -> bytes:
        """Packs the journal, once however many ranks ask for it. Call this without the job's lock."""
        with self._packing:
            with self._wake:
                round_, segments = self.journal.round, list(self.journal.segments)
                packed_at, archive = self._archive
            if round_ != packed_at:
                archive = pack(segments)
                self._archive = round_, archive
            return archive

    @property
    def written(self) -> int:
        """The journal's rounds that are in the files."""
        return self._checkpoints.newest.end if self._checkpoints.newest else 0

    @property
    def caught_up(self) -> bool:
        """Whether the whole journal has been written, or has failed to be."""
        return self._tried == self.journal.round

    def _run(self) -> None:
        failures = 0
        while True:
            with self._wake:
                self._wake.wait_for(lambda: not self.caught_up, RETRY.delay(failures) if failures else None)
                segments = list(self.journal.segments)
            trials = self.trials if segments[0].skipped == self.trials.start else TrialLog.of(segments)
            newest, error = self._save(segments)
            failures = failures + 1 if error else 0
            with self._wake:
                if error != self.error:
                    log.warning("%s", error or "Checkpoints are being written again")
                self.newest, self.error, self._tried = newest, error, segments[-1].end
                self.trials = trials
                self._on_change()

    def _save(self, segments: list[Segment]) -> tuple[CheckpointReport | None, str | None]:
        began = time.monotonic()
        try:
            size = self._write(segments)
        except OSError as error:
            # The file's name is left out, so that the same fault keeps the same words from round to round.
            cause = str(error).rpartition(".zip: ")[2]
            return self.newest, f"Cannot write checkpoints to {self._checkpoints.folder.uri}: {cause}"
        return self._describe(segments, size, time.monotonic() - began), None

    def _write(self, segments: list[Segment]) -> int:
        try:
            return self._checkpoints.save(segments)
        except OSError as error:
            if not self._make_room(error):
                raise
        return self._checkpoints.save(segments)

    def _describe(
        self, segments: list[Segment], size: int = 0, seconds: float = 0
    ) -> CheckpointReport | None:
        if (span := self._checkpoints.newest) is None:
            return None
        uri = (self._checkpoints.folder / span.name).uri
        now = datetime.now(UTC).replace(microsecond=0)
        rounds = span.end - Journal(segments).fit_start
        return CheckpointReport(round=rounds, uri=uri, time=now, size_bytes=size, seconds=seconds)
