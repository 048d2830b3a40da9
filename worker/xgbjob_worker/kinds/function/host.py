"""Runs one job's worker after another's, and beside worker 0 the tracker.

This process has imported XGBoost, has one thread and never runs a user's code. So each job's processes are
forked from it in milliseconds, and find nothing of the job before.
"""

import contextlib
import hmac
import logging
import math
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from typing import Any
from urllib.parse import urlsplit

import xgbjob_worker.kinds.function.task
import xgbjob_worker.kinds.function.tracker  # noqa: F401 (each call would import these otherwise)
from xgbjob_api.protocol.function_host import (
    END_CALL_PATH,
    LOG_HEADING,
    START_CALL_PATH,
    EndCallRequest,
    HostLaunch,
    StartCallRequest,
)
from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED, TrackerLaunch, WorkerLaunch
from xgbjob_api.protocol.report import TOKEN_HEADER
from xgbjob_worker import logs
from xgbjob_worker import main as worker
from xgbjob_worker.tracker import main as tracker

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.1
GRACE_SECONDS = 30
"""How long past its time a warm pod waits for the operator to delete it, before it frees its node itself."""


class Host(TCPServer):
    def __init__(self, listener: socket.socket, launch: HostLaunch) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.token = Path(launch.token_file).read_bytes().strip()
        self.message: StartCallRequest | EndCallRequest | None = None
        self._launch = launch
        self._order: StartCallRequest | None = None
        self._children: set[int] = set()
        self._folder: Path | None = None
        self._leave_at = math.inf

    def run(self) -> None:
        """Ends with SystemExit. A child's crash is the pod's, as it is for any other job."""
        logs.start()
        try:
            self.serve_forever(LOOK_SECONDS)
        finally:
            self._clear()

    def service_actions(self) -> None:
        """Between requests, so that no child inherits a connection."""
        message, self.message = self.message, None
        if isinstance(message, StartCallRequest) and not (self._order and self._order.key == message.key):
            self._clear()
            self._take(message)
        elif isinstance(message, EndCallRequest) and self._order and self._order.uid == message.uid:
            if not message.keep_alive_seconds:
                raise SystemExit(EXIT_DISMISSED)
            self._clear()
            self._leave_at = time.monotonic() + message.keep_alive_seconds + GRACE_SECONDS
        self._reap()
        if time.monotonic() > self._leave_at:
            raise SystemExit(EXIT_TERMINATED)

    def _take(self, order: StartCallRequest) -> None:
        print(f"{LOG_HEADING}{order.name}", file=sys.stderr, flush=True)
        self._order, self._leave_at = order, math.inf
        self._folder = folder = Path(tempfile.mkdtemp(dir=self._launch.scratch))
        (folder / "token").write_text(order.token)
        shared = {"token_file": str(folder / "token"), "attempt": order.attempt}
        if order.index == 0:
            (folder / "assignment").write_text(order.assignment, encoding="utf-8")
            host, port = self._launch.host, urlsplit(order.tracker_url).port or 0
            leading = TrackerLaunch(
                **shared, assignment_file=str(folder / "assignment"), host=host, port=port
            )
            with socket.create_server((host, port), family=self.socket.family, backlog=1024) as listener:
                self._fork(lambda: tracker.run(leading, listener), folder, {})
        working = WorkerLaunch(
            **shared,
            tracker_url=order.tracker_url,
            index=order.index,
            cpus=self._launch.cpus,
            ranks=order.ranks,
            gpus=order.gpus,
            scratch=str(folder),
        )
        (folder / "work").mkdir()
        self._fork(lambda: worker.run(working), folder / "work", order.environment)

    def _fork(self, program: Callable[[], int], folder: Path, environment: dict[str, str]) -> None:
        if pid := os.fork():
            self._children.add(pid)
            return
        code = 1
        try:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self.socket.close()
            os.chdir(folder)
            os.environ.update(environment)
            time.tzset()
            code = program()
        except BaseException:
            log.exception("Cannot start")
        finally:
            os._exit(code)

    def _reap(self) -> None:
        """Orphans too, since in a container they fall to this process."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                if pid in self._children:
                    self._children.remove(pid)
                    _kill_group(pid)
                    if code != EXIT_DISMISSED:
                        raise SystemExit(code if code > 0 else 128 - code)

    def _clear(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)  # It may not have made its session yet.
            _kill_group(pid)
        while self._children:
            os.waitpid(self._children.pop(), 0)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


class _Handler(BaseHTTPRequestHandler):
    server: Host
    disable_nagle_algorithm = True
    timeout = 5

    def do_POST(self) -> None:
        self.send_response_only(self._receive())
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _receive(self) -> HTTPStatus:
        if not hmac.compare_digest(self.headers.get(TOKEN_HEADER, "").encode(), self.server.token):
            return HTTPStatus.UNAUTHORIZED
        if self.path not in (START_CALL_PATH, END_CALL_PATH):
            return HTTPStatus.NOT_FOUND
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.message = (
                StartCallRequest if self.path == START_CALL_PATH else EndCallRequest
            ).model_validate_json(body)
        except ValueError:  # Its text would quote the job's token.
            return HTTPStatus.BAD_REQUEST
        return HTTPStatus.OK

    def log_message(self, format: str, *args: Any) -> None:
        """The log is the function's."""
