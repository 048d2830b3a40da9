"""How a job gets its final report, once."""

import threading
from collections.abc import Callable

from xgbjob_api.protocol.report import Report
from xgbjob_worker.tracker.stored_state import StoredState


class Ending:
    """Whether the job has begun to end, and its final report once it has one. The first ending stands."""

    def __init__(
        self,
        stored: StoredState,
        lock: threading.RLock,
        before_final: Callable[[Report], None],
        on_final: Callable[[Report], None],
        record: Callable[[Report], Report] | None = None,
    ) -> None:
        """`before_final` runs without the lock, before the report is stored. `on_final` runs under it.

        Between them `record` tells MLflow, also without the lock.
        """
        recorded = stored.final and stored.final.tracking and stored.final.tracking.closed
        self.unrecorded = stored.final if record and not recorded else None
        """The final report of an earlier tracker that was lost while it told MLflow."""
        self.final = None if self.unrecorded else stored.final
        self.begun = self.final is not None
        """From then on no generation starts, and nothing but the final report is stored."""
        self._stored = stored
        self._lock = lock
        self._before_final = before_final
        self._on_final = on_final
        self._record = record

    def begin(self, make_report: Callable[[], Report | None]) -> None:
        """Ends the job with what `make_report` returns, on a thread, unless it has already begun to end."""
        with self._lock:
            if not self.begun:
                self.begun = True
                threading.Thread(target=self._finish, args=[make_report], name="ending", daemon=True).start()

    def call_off(self) -> None:
        """Lets the job go on. Only `make_report` calls this, under the lock, and it then returns None."""
        self.begun = False

    def leave_to_successor(self) -> None:
        """Keeps a tracker that is about to exit from ending the job."""
        self.begun = True

    def _finish(self, make_report: Callable[[], Report | None]) -> None:
        """Stores the final report before anyone hears of it, so that a successor would tell the same."""
        if (final := make_report()) is None:
            return
        final = final.replace(retries=self._stored.retries)
        self._before_final(final)
        self._stored.store(final).result()
        if self._record:
            final = self._record(final)
            self._stored.store(final).result()
        with self._lock:
            self.final = final
            self._on_final(final)
