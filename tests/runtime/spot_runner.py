"""The runner of `xgbjob run`, with its workers on `SpotNodes`. It observes them as the operator does pods.

Each worker is a new Python process. Only the tracker, whose node is never preempted, is forked.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue
from threading import Thread
from typing import Any

from tests.runtime.spot_nodes import Pod, SpotNodes
from xgbjob.local.config import JobConfig
from xgbjob.local.node import LocalNode
from xgbjob.local.processes import Log, Processes
from xgbjob.local.runner import Runner
from xgbjob_api.lifecycle.observation import Replica, ReplicaState, Role
from xgbjob_api.protocol.launch import WorkerLaunch
from xgbjob_api.reasons import Reason

WORKER = (sys.executable, "-Puc", "from xgbjob_worker.commands.worker import main; main()")


class SpotCluster(LocalNode):
    """Keeps the tracker on this node, and makes a pod that runs `command` for each worker."""

    def __init__(self, nodes: SpotNodes, command: Sequence[str] = WORKER) -> None:
        super().__init__()
        self._nodes = nodes
        self._command = command
        self._pods: dict[str, Pod] = {}
        self._events: SimpleQueue[dict[str, Any] | None] = SimpleQueue()

    def start(self, name: str, log: int, **request: Any) -> None:
        if request["role"] is Role.TRACKER:
            super().start(name, log, **request)
        else:
            variables = request["environment"] | WorkerLaunch.model_validate(request["launch"]).environment()
            self._pods[name] = Pod(name, self._command, os.dup(log), variables, self._tell)
            self._nodes.create(self._pods[name])

    def kill(self, name: str) -> None:
        if name in self._pods:
            self._nodes.delete(self._pods[name])
        else:
            super().kill(name)

    def events(self) -> Iterator[dict[str, Any]]:
        """Yields the tracker's events, and for a worker the fields of its replica that were `observed`."""
        Thread(target=self._relay, args=[super().events()], daemon=True).start()
        return iter(self._events.get, None)

    def _relay(self, events: Iterator[dict[str, Any]]) -> None:
        for event in events:
            self._events.put(event)
        self._events.put(None)

    def _tell(self, pod: Pod) -> None:
        self._events.put({"name": pod.name, "observed": _observe(pod)})


def _observe(pod: Pod) -> dict[str, Any]:
    if pod.notice is not None:
        notice = pod.notice if pod.exit_code is None else None
        return {"state": ReplicaState.LOST, "reason": Reason.PREEMPTED, "notice_seconds": notice}
    if pod.exit_code is not None:
        return {"state": ReplicaState.EXITED, "reason": None, "exit_code": pod.exit_code}
    if pod.process:
        return {"state": ReplicaState.RUNNING, "reason": None, "pid": pod.process.pid}
    return {"state": ReplicaState.UNPLACED, "reason": Reason.UNSCHEDULABLE}


class _Pods(Processes):
    def handle_event(self, event: dict[str, Any]) -> None:
        if "observed" in event:
            process = self._processes[event["name"]]
            process.replica = replace(process.replica, **event["observed"])
        else:
            super().handle_event(event)

    def stop(self, replica: Replica) -> None:
        """Deleting a pod that is already terminating leaves it its notice."""
        if replica.notice_seconds is None:
            super().stop(replica)


class SpotRunner(Runner):
    def __init__(self, cluster: SpotCluster, config: JobConfig, poll_seconds: float, log: Log) -> None:
        super().__init__(cluster, config, poll_seconds, log)
        self._processes = _Pods(cluster, config, log)
