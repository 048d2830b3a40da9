"""Starts and stops a local job's processes, which stand where a cluster has pods."""

import os
import shutil
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from threading import Thread
from typing import Any

from xgbjob.local.config import JobConfig
from xgbjob.local.node import LocalNode
from xgbjob_api.lifecycle.observation import Replica, ReplicaId, ReplicaState
from xgbjob_api.text import printable_lines

Log = Callable[[str, str], None]
"""Takes a replica's name and a line of its output."""

_LAST_LINES_SECONDS = 5
"""A process that a user's code has detached may keep a replica's output open."""


@dataclass
class _Process:
    """A replica, and the thread that reads its output."""

    replica: Replica
    reader: Thread | None = None
    last_line: str | None = None


class Processes:
    """The processes of one job, in the form that the lifecycle rules observe."""

    def __init__(self, node: LocalNode, config: JobConfig, log: Log | None) -> None:
        self._node = node
        self._config = config
        self._log = log
        self._processes: dict[str, _Process] = {}

    @property
    def replicas(self) -> list[Replica]:
        return [process.replica for process in self._processes.values()]

    def start(self, replica_id: ReplicaId) -> None:
        name = f"{replica_id.name}.{replica_id.attempt}"
        process = self._processes[name] = _Process(Replica(replica_id, name, ReplicaState.STARTING))
        (scratch := self._node.scratch / name).mkdir()
        ours, theirs = os.pipe()
        self._node.start(
            name,
            theirs,
            role=replica_id.role,
            launch=self._config.launch(replica_id, scratch).document(),
            environment=self._config.environment(replica_id),
            folder=str(self._config.folder),
        )
        os.close(theirs)
        process.reader = Thread(target=self._read, args=(process, ours), daemon=True)
        process.reader.start()

    def stop(self, replica: Replica) -> None:
        """Kills a replica, or forgets one that has ended.

        Nothing needs a gentler signal: an unhealthy worker may be frozen, and a suspended job has
        checkpointed.
        """
        if replica.gone:
            del self._processes[replica.name]
            shutil.rmtree(self._node.scratch / replica.name, ignore_errors=True)
        else:
            self._node.kill(replica.name)

    def close(self) -> None:
        """Kills all replicas, and passes on the lines that they have written."""
        for name in self._processes:
            self._node.kill(name)
        deadline = time.monotonic() + _LAST_LINES_SECONDS
        for process in self._processes.values():
            if process.reader:
                process.reader.join(max(0, deadline - time.monotonic()))

    def handle_event(self, event: dict[str, Any]) -> None:
        """Records that a process has started or ended."""
        process = self._processes[event["name"]]
        if "pid" in event:
            process.replica = replace(process.replica, state=ReplicaState.RUNNING, pid=event["pid"])
            return
        message = None
        if process.reader and event["code"] != 128 + signal.SIGKILL:
            process.reader.join(timeout=1)
            message = process.last_line
        process.replica = replace(
            process.replica, state=ReplicaState.EXITED, exit_code=event["code"], message=message
        )

    def _read(self, process: _Process, pipe: int) -> None:
        with os.fdopen(pipe, encoding="utf-8", errors="replace") as lines:
            for line in map(str.rstrip, lines):
                process.last_line = line or process.last_line
                if self._log:
                    self._log(process.replica.id.name, printable_lines(line))
