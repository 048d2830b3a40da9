"""The parent of all of a local job's processes.

It imports XGBoost once and forks, so members start in milliseconds and share those pages. It also
outlives the runner by a moment: when their socket closes, for whatever reason, it kills every member
and removes the scratch folder.

Requests and events are lines of JSON. Start requests come with the member's log pipe.
"""

import contextlib
import ctypes
import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
_PRELOADED = ("kinds.train.task", "data.read.formats.delimited", "data.read.formats.parquet")
"""What each worker would otherwise load by itself."""
_UNUSED = ("pandas", "sklearn")
"""XGBoost and Arrow import these wherever they are installed. The worker image has neither."""

Program = Callable[[dict[str, Any]], int]


class _LeanFinder(PathFinder):
    """Does not find `_UNUSED`. Arrow's compiled code would take a None in `sys.modules` for the module."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if fullname in _UNUSED else super().find_spec(fullname, path, target)


def _load_programs(listener: socket.socket, lean: bool) -> dict[str, Program]:
    if lean:
        sys.meta_path[sys.meta_path.index(PathFinder)] = _LeanFinder
    for module in _PRELOADED if lean else ["kinds.function.task"]:
        import_module(f"xgbjob_worker.{module}")
    from xgbjob_api.protocol.launch import TrackerLaunch, WorkerLaunch
    from xgbjob_worker import main as worker
    from xgbjob_worker.tracker import main as tracker

    def run_worker(launch: dict[str, Any]) -> int:
        listener.close()
        return worker.run(WorkerLaunch.model_validate(launch))

    def run_tracker(launch: dict[str, Any]) -> int:
        return tracker.run(TrackerLaunch.model_validate(launch), listener)

    return {"worker": run_worker, "tracker": run_tracker}


class _Server:
    def __init__(self, runner: socket.socket, programs: dict[str, Program]) -> None:
        self._runner = runner
        self._programs = programs
        self._children: dict[int, str] = {}
        self._unread = b""
        self._logs: list[int] = []
        self._woken, self._wake = socket.socketpair()
        self._wake.setblocking(False)
        signal.set_wakeup_fd(self._wake.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve(self) -> None:
        try:
            while True:
                ready, _, _ = select.select([self._runner, self._woken], [], [])
                if self._woken in ready:
                    self._woken.recv(4096)
                    self._reap()
                if self._runner in ready and not self._obey():
                    return
        finally:
            for pid in self._children:
                _kill(pid)
            for pid in self._children:
                os.waitpid(pid, 0)

    def _obey(self) -> bool:
        data, logs, _, _ = socket.recv_fds(self._runner, 1 << 16, 16)
        self._logs += logs
        *lines, self._unread = (self._unread + data).split(b"\n")
        for request in map(json.loads, lines):
            if "launch" in request:
                self._start(request, self._logs.pop(0))
            else:
                for pid in [pid for pid, name in self._children.items() if name == request["name"]]:
                    _kill(pid)
        return bool(data)

    def _start(self, request: dict[str, Any], log: int) -> None:
        pid = os.fork()
        if pid == 0:
            self._become(request, log)
        os.close(log)
        self._children[pid] = request["name"]
        self._tell(name=request["name"], pid=pid)

    def _become(self, request: dict[str, Any], log: int) -> NoReturn:
        code = 1
        try:
            os.setsid()
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for channel in (self._runner, self._woken, self._wake):
                channel.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            for descriptor in (log, *self._logs):
                os.close(descriptor)
            os.chdir(request["folder"])
            os.environ.update(request["environment"])
            code = self._programs[request["role"]](request["launch"])
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def _reap(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)  # As in a pod, what it started goes with it.
                code = os.waitstatus_to_exitcode(status)
                self._tell(name=self._children.pop(pid), code=code if code >= 0 else 128 - code)

    def _tell(self, **event: Any) -> None:
        self._runner.sendall(json.dumps(event).encode() + b"\n")


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # It may not have made its session yet.
        os.killpg(pid, signal.SIGKILL)


def main(runner: str, listener: str, scratch: str, build: str) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals all; the runner needs us.
    try:
        gc.disable()
        programs = _load_programs(socket.socket(fileno=int(listener)), lean=build == "lean")
        gc.freeze()  # Collections in the children would otherwise write to, and so copy, the shared pages.
        gc.enable()
        with contextlib.suppress(ConnectionError):
            _Server(socket.socket(fileno=int(runner)), programs).serve()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
