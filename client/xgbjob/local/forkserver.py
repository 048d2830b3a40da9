"""The parent of all of a local job's processes.

It imports XGBoost once and forks, so replicas start in milliseconds and share those pages. It also
outlives the runner by a moment: when their socket closes, for whatever reason, it kills every replica
and removes the scratch folder.

Requests and events are lines of JSON. Start requests come with the replica's log pipe.
"""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NoReturn

from xgbjob_worker import process

_PRELOADED = ("kinds.train.task", "data.read.formats.delimited", "data.read.formats.parquet")
"""What each worker would otherwise load by itself."""
_UNUSED = ("pandas", "sklearn")
"""XGBoost and Arrow import these wherever they are installed. The worker image has neither."""

Program = Callable[[dict[str, Any]], int]
"""Runs a tracker or a worker, given its launch settings, and returns the exit code."""


class _LeanFinder(PathFinder):
    """Does not find `_UNUSED`. Arrow's compiled code would take a None in `sys.modules` for the module."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if fullname in _UNUSED else super().find_spec(fullname, path, target)


def _load_programs(listener: socket.socket, lean: bool) -> dict[str, Program]:
    """Imports the tracker and the worker, and returns their programs by role."""
    if lean:
        sys.meta_path[sys.meta_path.index(PathFinder)] = _LeanFinder
    for module in _PRELOADED if lean else ("kinds.function.task", "kinds.function.tracker"):
        import_module(f"xgbjob_worker.{module}")
    from xgbjob_api.protocol.launch import TrackerLaunch, WorkerLaunch
    from xgbjob_worker.commands import tracker, worker

    def run_worker(launch: dict[str, Any]) -> int:
        listener.close()
        return worker.run(WorkerLaunch.model_validate(launch))

    def run_tracker(launch: dict[str, Any]) -> int:
        return tracker.run(TrackerLaunch.model_validate(launch), listener)

    return {"worker": run_worker, "tracker": run_tracker}


class _Server:
    """Starts and kills replicas as the runner asks, and tells it of their starts and exits."""

    def __init__(self, runner: socket.socket, programs: dict[str, Program]) -> None:
        self._runner = runner
        self._programs = programs
        self._children: process.Children[str] = process.Children()
        self._unread = b""
        self._logs: list[int] = []
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        """Serves until the runner has gone, and then kills what is left."""
        try:
            while True:
                ready, _, _ = select.select([self._runner, self._woken], [], [])
                if self._woken in ready:
                    self._woken.recv(4096)
                    for name, code in self._children.reap():
                        self._tell(name=name, code=code)
                if self._runner in ready and not self._handle_requests():
                    return
        finally:
            self._children.kill_all()

    def _handle_requests(self) -> bool:
        """Handles the requests that have arrived. False once the runner has closed its socket."""
        data, logs, _, _ = socket.recv_fds(self._runner, 1 << 16, 16)
        self._logs += logs
        *lines, self._unread = (self._unread + data).split(b"\n")
        for request in map(json.loads, lines):
            if "launch" in request:
                self._start(request, self._logs.pop(0))
            elif child := self._children.get(request["name"]):
                child.kill()
        return bool(data)

    def _start(self, request: dict[str, Any], log: int) -> None:
        child = process.Child(partial(self._run_replica, request, log), session=True)
        self._children[request["name"]] = child
        os.close(log)
        self._tell(name=request["name"], pid=child.pid)

    def _run_replica(self, request: dict[str, Any], log: int) -> int:
        """Runs in the child, which keeps none of the server's files but its own log."""
        for channel in (self._runner, self._woken, self._wake):
            channel.close()
        os.dup2(log, 1)
        os.dup2(log, 2)
        for descriptor in (log, *self._logs):
            os.close(descriptor)
        os.chdir(request["folder"])
        os.environ.update(request["environment"])
        return self._programs[request["role"]](request["launch"])

    def _tell(self, **event: Any) -> None:
        self._runner.sendall(json.dumps(event).encode() + b"\n")


def main(runner: str, listener: str, scratch: str, build: str) -> NoReturn:
    """Serves one run. The first two arguments are inherited sockets, and `build` is "lean" or "full"."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals all; the runner needs us.
    try:
        with process.preloading():
            programs = _load_programs(socket.socket(fileno=int(listener)), lean=build == "lean")
        with contextlib.suppress(ConnectionError):
            _Server(socket.socket(fileno=int(runner)), programs).serve()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
