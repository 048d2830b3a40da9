"""XGBoost's own tracker, in a child process and on a fresh port for each generation.

A rank that dies while it registers can abort that tracker's process, and a port cannot be bound again right
after use. The child calls XGBoost's C API itself, since importing the Python package would add half a
second to every recovery. This file is also the child's program, and needs the standard library alone.
"""

import ctypes
import json
import os
import runpy
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

SORT_BY_TASK = 1


class Rabit:
    """A running rabit tracker, through which the ranks of one generation find each other."""

    def __init__(self, host: str, ranks: int, log: int | None = None, **overrides: Any) -> None:
        """Starts the child, and waits until it listens. Raises ValueError if it exits instead.

        What ranks print through XGBoost goes to the descriptor `log`, or else to standard error.
        """
        package = find_spec("xgboost")
        assert package is not None
        assert package.submodule_search_locations
        config = {"dmlc_communicator": "rabit", "host": host, "port": 0, "n_workers": ranks}
        config |= {"sortby": SORT_BY_TASK, "timeout": 0, **overrides}
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, *package.submodule_search_locations, json.dumps(config)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        assert self._child.stdout
        self.arguments: dict[str, str | int] = json.loads(self._child.stdout.readline())
        """What a rank passes to `xgboost.collective`."""

    def stop(self) -> None:
        self._child.kill()
        self._child.communicate()


def _serve(package: str, config: str) -> None:
    """The child's program: starts XGBoost's tracker, prints its arguments, and waits to be ended."""
    library = ctypes.CDLL(runpy.run_path(f"{package}/libpath.py")["find_lib_path"]()[0])
    library.XGBGetLastError.restype = ctypes.c_char_p

    def call(function: str, *arguments: Any) -> None:
        if getattr(library, function)(*arguments):
            sys.exit(library.XGBGetLastError().decode())

    tracker, arguments = ctypes.c_void_p(), ctypes.c_char_p()
    call("XGTrackerCreate", config.encode(), ctypes.byref(tracker))
    call("XGTrackerRun", tracker, b"{}")
    # Asked for these, the federated server looks for its own address, and fails with no default route.
    if json.loads(config)["dmlc_communicator"] == "rabit":
        call("XGTrackerWorkerArgs", tracker, ctypes.byref(arguments))
    os.write(1, (arguments.value or b"{}") + b"\n")
    sys.stdin.read()  # Ends when the parent does, however it dies.
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
