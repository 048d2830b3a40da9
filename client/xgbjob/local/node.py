"""What a local job has in place of a cluster: a fork server, an address and a scratch folder.

This imports little, so that the fork server can load XGBoost while the caller reads the manifest.
"""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"

_NO_THREADS = {"OPENBLAS_NUM_THREADS": "1", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
"""NumPy and Arrow start threads when they are imported, and only a process with one may safely fork."""
_ALLOCATOR = {"ARROW_DEFAULT_MEMORY_POOL": "system"}
"""Arrow's own allocator keeps memory that XGBoost could use once the rows are loaded."""


class LocalNode:
    """Starts and kills a job's replicas through the fork server, as a kubelet does with pods."""

    def __init__(self, *, lean: bool = True) -> None:
        """Starts the fork server. A `lean` one hides pandas and scikit-learn, which users' functions need."""
        self.scratch = Path(tempfile.mkdtemp(prefix="xgbjob-"))
        self._has_replicas = False
        self._channel, theirs = socket.socketpair()
        # One socket serves every attempt of the tracker: its address is stable, and early callers queue.
        with theirs, socket.create_server((HOST, 0), backlog=1024) as listener:
            self.port: int = listener.getsockname()[1]
            shared = (theirs.fileno(), listener.fileno())
            arguments = [*map(str, shared), str(self.scratch), "lean" if lean else "full"]
            self._server = subprocess.Popen(
                [sys.executable, "-Pum", "xgbjob.local.forkserver", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C is for the runner, which then asks for a checkpoint.
                env={**_ALLOCATOR, **os.environ, **_NO_THREADS},
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the fork server, and returns when every replica is dead."""
        if not self._has_replicas:
            self._server.kill()
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._server.wait()
        self._channel.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def start(self, name: str, log: int, **request: Any) -> None:
        """Asks for a replica whose output goes to the descriptor `log`. `events` tells of its start."""
        self._has_replicas = True
        line = json.dumps({"name": name, **request}).encode() + b"\n"
        with contextlib.suppress(ConnectionError):  # `events` tells of the server's death.
            self._channel.sendall(line[socket.send_fds(self._channel, [line], [log]) :])

    def kill(self, name: str) -> None:
        with contextlib.suppress(ConnectionError):
            self._channel.sendall(json.dumps({"name": name}).encode() + b"\n")

    def events(self) -> Iterator[dict[str, Any]]:
        """Yields a replica's `name`, with its `pid` when it starts and its exit `code` when it ends."""
        with contextlib.suppress(OSError), self._channel.makefile("rb") as lines:
            yield from map(json.loads, lines)
