"""The server in a function's pod. It runs one job's worker after another's, and beside worker 0 the tracker.

This process has imported XGBoost, has one thread and never runs a user's code. So each job's processes are
forked from it in milliseconds, and find nothing of the job before.
"""

import math
import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from xgbjob_api.protocol.function_host import (
    END_CALL_PATH,
    LOG_HEADING,
    START_CALL_PATH,
    EndCallRequest,
    HostLaunch,
    StartCallRequest,
)
from xgbjob_api.protocol.launch import EXIT_DISMISSED, EXIT_TERMINATED, TrackerLaunch, WorkerLaunch
from xgbjob_worker import http
from xgbjob_worker.process import Child, Children, Program

POLL_SECONDS = 0.1
GRACE_SECONDS = 30
"""How long past its time a warm pod waits for the operator to delete it, before it frees its node itself."""

_REQUESTS: dict[str, type[StartCallRequest | EndCallRequest]] = {
    START_CALL_PATH: StartCallRequest,
    END_CALL_PATH: EndCallRequest,
}


class FunctionHost:
    """Starts and ends calls as the operator asks, one at a time."""

    def __init__(
        self,
        listener: socket.socket,
        launch: HostLaunch,
        *,
        run_tracker: Callable[[TrackerLaunch, socket.socket], int],
        run_worker: Callable[[WorkerLaunch], int],
    ) -> None:
        token = Path(launch.token_file).read_text().strip()
        self._server = http.Server(listener, self._respond, credentials=token, idle_seconds=5, threaded=False)
        self._server.timeout = POLL_SECONDS
        self._launch = launch
        self._run_tracker = run_tracker
        self._run_worker = run_worker
        self._received: StartCallRequest | EndCallRequest | None = None
        self._call: StartCallRequest | None = None
        self._children: Children[str] = Children()
        self._folder: Path | None = None
        self._leave_at = math.inf

    def run(self) -> None:
        """Serves until it raises SystemExit. A child's crash is the pod's, as it is for any other job."""
        try:
            while time.monotonic() <= self._leave_at:
                self._server.handle_request()
                self._act()
                for _, code in self._children.reap():
                    if code != EXIT_DISMISSED:
                        raise SystemExit(code)
            raise SystemExit(EXIT_TERMINATED)
        finally:
            self._clear()

    def _respond(self, request: http.Request) -> http.Response:
        """Checks a request and stores it for `_act`.

        That forks only once the connection is closed, so no child inherits it.
        """
        if request.method != "POST" or request.path not in _REQUESTS:
            return http.Response(HTTPStatus.NOT_FOUND)
        try:
            self._received = _REQUESTS[request.path].model_validate_json(request.body)
        except ValueError:  # Its text would quote the job's token.
            return http.Response(HTTPStatus.BAD_REQUEST)
        return http.Response(HTTPStatus.OK)

    def _act(self) -> None:
        """Does what the last request asks, unless it repeats the current call or ends an earlier one."""
        request, self._received = self._received, None
        if isinstance(request, StartCallRequest) and not (self._call and self._call.key == request.key):
            self._clear()
            self._start(request)
        elif isinstance(request, EndCallRequest) and self._call and self._call.uid == request.uid:
            if not request.keep_alive_seconds:
                raise SystemExit(EXIT_DISMISSED)
            self._clear()
            self._leave_at = time.monotonic() + request.keep_alive_seconds + GRACE_SECONDS

    def _start(self, call: StartCallRequest) -> None:
        print(f"{LOG_HEADING}{call.name}", file=sys.stderr, flush=True)
        self._call, self._leave_at = call, math.inf
        self._folder = folder = Path(tempfile.mkdtemp(dir=self._launch.scratch))
        (folder / "token").write_text(call.token)
        shared = {"token_file": str(folder / "token"), "attempt": call.attempt}
        if call.index == 0:
            (folder / "assignment").write_text(call.assignment, encoding="utf-8")
            host, port = self._launch.host, urlsplit(call.tracker_url).port or 0
            tracker = TrackerLaunch(
                **shared, assignment_file=str(folder / "assignment"), host=host, port=port
            )
            with http.listen(host, port) as listener:
                self._fork("tracker", partial(self._run_tracker, tracker, listener), folder, {})
        worker = WorkerLaunch(
            **shared,
            tracker_url=call.tracker_url,
            index=call.index,
            cpus=self._launch.cpus,
            ranks=call.ranks,
            gpus=call.gpus,
            scratch=str(folder),
        )
        (folder / "work").mkdir()
        self._fork("worker", partial(self._run_worker, worker), folder / "work", call.environment)

    def _fork(self, role: str, program: Program, folder: Path, environment: Mapping[str, str]) -> None:
        def run() -> int | None:
            self._server.socket.close()
            os.chdir(folder)
            os.environ.update(environment)
            time.tzset()
            return program()

        self._children[role] = Child(run, session=True)

    def _clear(self) -> None:
        """Kills the current call's processes, and removes its files."""
        self._children.kill_all()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None
