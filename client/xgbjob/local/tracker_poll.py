"""The local runner's long poll of the tracker, which sends it a directive and gets its report."""

from collections.abc import Callable
from http import HTTPStatus
from threading import Event, Thread

from xgbjob.local.node import HOST
from xgbjob_api.protocol.report import SYNC_PATH, Directive, Report
from xgbjob_api.retry import Backoff
from xgbjob_worker import http

_BACKOFF = Backoff(first=0.05, longest=0.05)


class TrackerPoll(Thread):
    """Repeats one directive until it is closed. A new directive or a new tracker gets a new poll."""

    def __init__(
        self,
        port: int,
        token: str,
        directive: Directive,
        poll_seconds: float,
        on_report: Callable[["TrackerPoll", Report], None],
    ) -> None:
        super().__init__(daemon=True)
        self.directive = directive
        self._wait = min(poll_seconds, directive.stall_timeout_seconds / 4)
        self._on_report = on_report
        self._client = http.Client(f"http://{HOST}:{port}", token)
        self._closed = Event()

    def run(self) -> None:
        path, failures = SYNC_PATH, 0
        while not self._closed.is_set():
            if report := self._sync(path):
                self._on_report(self, report)
                path, failures = f"{SYNC_PATH}?after={report.revision}&wait={self._wait}", 0
            else:
                failures += 1
                self._closed.wait(_BACKOFF.delay(failures))
        self._client.close()

    def close(self) -> None:
        """Ends the thread, and any request that it is waiting on."""
        self._closed.set()
        self._client.interrupt()

    def _sync(self, path: str) -> Report | None:
        """Makes one request. None if the tracker gave no report."""
        try:
            response = self._client.post(path, self.directive.model_dump_json().encode())
        except OSError:
            return None
        return Report.model_validate_json(response.body) if response.status == HTTPStatus.OK else None
