"""Restarts the whole job whenever one of its pods ends, at once and with no back-off."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from benchmarks.preemption import restart_pod
from benchmarks.preemption.plan import WORKERS, Run
from tests.runtime.spot_nodes import Pod, SpotNodes


@contextlib.contextmanager
def supervisor(run: Run, nodes: SpotNodes) -> Iterator[Callable[[], Path]]:
    yield partial(_train, run, nodes)


def _train(run: Run, nodes: SpotNodes) -> Path:
    for restart in range(1 + len(run.trace)):
        if _succeeds(run, nodes, restart):
            return run.folder / restart_pod.MODEL
    raise RuntimeError("the job has failed more often than it was preempted")


def _succeeds(run: Run, nodes: SpotNodes, restart: int) -> bool:
    """Makes all pods, and deletes them when the first has ended. Those that have a node wait for the rest."""
    changed: SimpleQueue[Pod] = SimpleQueue()
    pods = []
    for rank in range(WORKERS):
        command = [sys.executable, "-m", restart_pod.__name__, *map(str, (run.folder, rank, restart))]
        pods.append(Pod(f"worker-{rank}.{restart}", command, os.dup(1), on_change=changed.put))
        nodes.create(pods[-1])
    first = next(pod for pod in iter(changed.get, None) if pod.exit_code is not None)
    for pod in pods:
        nodes.delete(pod)
    return first.exit_code == 0
