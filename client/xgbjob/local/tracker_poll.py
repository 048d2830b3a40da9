"""The runner's line to one attempt of the tracker: a long poll, cut short when there is news to tell."""

import contextlib
import socket
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from threading import Event, Thread

from xgbjob.local.node import HOST
from xgbjob_api.protocol.report import SYNC_PATH, TOKEN_HEADER, Directive, Report

_RETRY_SECONDS = 0.05


class TrackerPoll(Thread):
    """Repeats one directive until it is closed. A new directive or a new tracker gets a new link."""

    def __init__(
        self,
        port: int,
        token: str,
        directive: Directive,
        pace: float,
        hear: Callable[["TrackerPoll", Report], None],
    ) -> None:
        super().__init__(daemon=True)
        self.directive = directive
        self._headers = {TOKEN_HEADER: token, "Content-Type": "application/json"}
        self._wait = min(pace, directive.stall_timeout_seconds / 4)
        self._hear = hear
        self._connection = HTTPConnection(HOST, port)
        self._closed = Event()

    def run(self) -> None:
        body, path = self.directive.model_dump_json().encode(), SYNC_PATH
        while not self._closed.is_set():
            try:
                report = self._exchange(path, body)
            except (OSError, HTTPException):
                self._connection.close()
                self._closed.wait(_RETRY_SECONDS)
            else:
                self._hear(self, report)
                path = f"{SYNC_PATH}?after={report.revision}&wait={self._wait}"
        self._connection.close()

    def _exchange(self, path: str, body: bytes) -> Report:
        self._connection.request("POST", path, body, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != HTTPStatus.OK:
            raise HTTPException(response.reason)
        return Report.model_validate_json(answer)

    def close(self) -> None:
        self._closed.set()
        if open_socket := self._connection.sock:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
