"""Stands in for a scheduler and for spot nodes that come and go. A node has room for one pod, a process."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import psutil

NODE_VARIABLE = "SPOT_NODE"
"""Tells a pod the number of its node."""


@dataclass(eq=False)
class Pod:
    """A command that waits for a node, and holds it until the command has ended."""

    name: str
    command: Sequence[str]
    log: int
    """A descriptor for its output, which is closed once the pod has no more use for it."""
    environment: Mapping[str, str] = field(default_factory=dict)
    on_change: Callable[["Pod"], None] = lambda _: None
    """Called when it finds no node, starts, is preempted or ends. No other change comes in between."""
    node: int | None = None
    process: subprocess.Popen[bytes] | None = None
    notice: int | None = None
    """The seconds that it was given, once its node has been preempted."""
    exit_code: int | None = None
    began: float | None = None
    ended: float | None = None
    """Both by `time.monotonic`."""


class SpotNodes:
    """Places pods in the order of their creation. Any thread may call it."""

    def __init__(self, count: int) -> None:
        """Starts with the nodes 0 to `count` - 1."""
        self.pods: list[Pod] = []
        self._schedulable = set(range(count))
        self._timers: list[threading.Timer] = []
        self._changed = threading.Condition()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Kills all pods, and returns when they have ended."""
        with self._changed:
            self._schedulable.clear()
            for timer in self._timers:
                timer.cancel()
            for pod in list(self.pods):
                self.delete(pod)
            self._changed.wait_for(lambda: not self._live)

    def add(self, node: int) -> None:
        with self._changed:
            self._schedulable.add(node)
            self._schedule()

    def preempt(self, node: int, notice: int = 0) -> None:
        """Takes a node away. With `notice`, its pod gets SIGTERM that many seconds before it is killed."""
        with self._changed:
            self._schedulable.remove(node)
            for pod in [pod for pod in self._live if pod.node == node]:
                assert pod.process
                pod.notice = notice
                if notice:
                    pod.process.terminate()
                    pod.on_change(pod)
                    self._timers.append(timer := threading.Timer(notice, self.delete, [pod]))
                    timer.start()
                else:
                    self.delete(pod)

    def create(self, pod: Pod) -> None:
        with self._changed:
            self.pods.append(pod)
            self._schedule()
            if pod.node is None:
                pod.on_change(pod)

    def delete(self, pod: Pod) -> None:
        """Kills all of a pod's processes, or ends its wait for a node."""
        with self._changed:
            if pod.exit_code is not None:
                return
            if pod.process:
                _kill_tree(pod.process.pid)
            else:
                os.close(pod.log)
                self._end(pod, -signal.SIGKILL)

    @property
    def _live(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.exit_code is None]

    def _schedule(self) -> None:
        free = sorted(self._schedulable - {pod.node for pod in self._live})
        for pod, node in zip([pod for pod in self._live if pod.node is None], free, strict=False):
            pod.node, pod.began = node, time.monotonic()
            pod.process = subprocess.Popen(
                pod.command,
                env={**os.environ, **pod.environment, NODE_VARIABLE: str(node)},
                stdin=subprocess.DEVNULL,
                stdout=pod.log,
                stderr=pod.log,
                start_new_session=True,
            )
            os.close(pod.log)
            threading.Thread(target=self._reap, args=[pod, pod.process], daemon=True).start()
            pod.on_change(pod)

    def _reap(self, pod: Pod, process: subprocess.Popen[bytes]) -> None:
        code = process.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with self._changed:
            self._end(pod, code)

    def _end(self, pod: Pod, code: int) -> None:
        pod.ended, pod.exit_code = time.monotonic(), code if code >= 0 else 128 - code
        pod.on_change(pod)
        self._schedule()
        self._changed.notify_all()


def _kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        first = psutil.Process(pid)
        for process in [first, *first.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
