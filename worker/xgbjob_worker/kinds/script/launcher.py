"""Starts and stops the script's processes through `launcher.sh`, which is their parent.

In a pod the launcher is the program of the user's container, and lasts as long as the pod. Anywhere else
the agent starts one for each start of the script. Either way, the script cannot outlive the agent.
"""

import contextlib
import os
import re
import secrets
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from xgbjob_api.protocol.script_folders import LAUNCHER

_PROGRAM = Path(LAUNCHER).name
LONGEST_LINE = 1 << 16
KILL_SECONDS = 5
"""How long killed processes may take to close their output."""


class Process:
    """One start of the user's program. A thread passes on its lines, and sets `code`."""

    def __init__(self, output: Path, on_line: Callable[[str], None]) -> None:
        self.code: int | None = None
        self.mark = secrets.token_hex(16)
        output.unlink(missing_ok=True)
        os.mkfifo(output)
        self.reader = threading.Thread(target=self._read, args=(output, on_line), daemon=True)
        self.reader.start()

    def _read(self, output: Path, on_line: Callable[[str], None]) -> None:
        blank = False  # One may be the launcher's, which starts a new line for the mark.
        with output.open(encoding="utf-8", errors="replace") as lines:
            while line := lines.readline(LONGEST_LINE):
                if line.startswith(self.mark):
                    self.code, blank = int(line.split()[1]), False
                    continue
                if blank:
                    on_line("")
                if not (blank := line == "\n"):
                    on_line(line.removesuffix("\n"))
        if self.code is None:
            self.code = 128 + signal.SIGKILL


class Launcher:
    """Sends requests to `launcher.sh` through a named pipe."""

    def __init__(self, folder: Path, *, beside: bool) -> None:
        """`beside` says that another container waits to run the program that appears in `folder`."""
        self._folder = folder
        self._beside = beside
        self._child: subprocess.Popen[bytes] | None = None
        self._requests: IO[bytes] | None = None
        self._processes: list[Process] = []
        self._lock = threading.RLock()
        os.mkfifo(folder / "requests")
        shutil.copyfile(Path(__file__).with_suffix(".sh"), folder / "launcher.part")
        (folder / "launcher.part").rename(folder / _PROGRAM)

    def connect(self) -> None:
        """Waits until the launcher runs, which in a pod may be a large image's pull later."""
        if self._requests is None:
            if not self._beside:
                command = ["/bin/sh", str(self._folder / _PROGRAM)]
                self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
            self._requests = (self._folder / "requests").open("wb")

    def start(
        self, command: Sequence[str], variables: Mapping[str, str], on_line: Callable[[str], None]
    ) -> Process:
        """Starts one process, whose lines of output go to `on_line`."""
        self.connect()
        names = sorted(variables, key=lambda name: not re.fullmatch(r"\w+", name, re.ASCII))
        texts = [("variable", f"{name}={variables[name]}") for name in names]
        texts += [("argument", argument) for argument in command]
        with self._lock:
            slot = len(self._processes)
            self._processes.append(process := Process(self._folder / f"output-{slot}", on_line))
            lines = [line for kind, text in texts for line in (kind, str(text.count("\n") + 1), text)]
            self._ask(*lines, f"start {slot} {process.mark}")
        return process

    def stop(self, grace_seconds: float, meanwhile: Callable[[], None] | None = None) -> None:
        """Sends SIGTERM to all that the script has started, and SIGKILL to what is left after the grace."""
        if processes := self._processes:
            deadline = time.monotonic() + grace_seconds
            self._signal("TERM")
            if meanwhile:
                meanwhile()
            _await(processes, deadline)
            self._kill()
            _await(processes, time.monotonic() + KILL_SECONDS)

    def _kill(self) -> None:
        with self._lock:
            self._signal("KILL")
            self._processes = []
            if self._child and self._requests:
                self._child.wait()
                with contextlib.suppress(BrokenPipeError):
                    self._requests.close()
                self._child = self._requests = None

    def _signal(self, name: str) -> None:
        with self._lock, contextlib.suppress(BrokenPipeError):
            if self._processes:
                self._ask(name)

    def _ask(self, *lines: str) -> None:
        assert self._requests
        self._requests.write(os.fsencode("\n".join(lines) + "\n"))
        self._requests.flush()


def _await(processes: list[Process], deadline: float) -> None:
    """Waits until the processes' output ends, which it does when the last of their descendants has."""
    for process in processes:
        process.reader.join(max(0, deadline - time.monotonic()))
