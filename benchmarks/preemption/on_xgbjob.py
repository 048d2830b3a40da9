"""Runs the job with xgbjob's tracker, workers and lifecycle rules, all at their defaults but `minWorkers`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.bare import PARAMS
from benchmarks.flights import LABEL
from benchmarks.preemption.plan import MIN_WORKERS, WORKERS, Run
from tests.runtime.jobs import manifest
from tests.runtime.spot_nodes import SpotNodes
from tests.runtime.spot_runner import SpotCluster, SpotRunner
from xgbjob.local.config import JobConfig, RunOptions
from xgbjob.manifest import load

POLL_SECONDS = 1


@contextlib.contextmanager
def supervisor(run: Run, nodes: SpotNodes) -> Iterator[Callable[[], Path]]:
    spec = {
        "workers": WORKERS,
        "minWorkers": MIN_WORKERS,
        "resources": {"cpu": 1},
        "data": {"train": str(run.data), "label": LABEL, "positive": {"above": 0}},
        "train": {"rounds": run.plan.rounds, "params": PARAMS},
    }
    with SpotCluster(nodes, [sys.executable, "-um", "benchmarks.preemption.xgbjob_pod"]) as cluster:
        config = JobConfig(load(manifest(spec)), RunOptions(checkpoint_dir=str(run.folder)), cluster)
        yield partial(_train, run, SpotRunner(cluster, config, POLL_SECONDS, _log))


def _train(run: Run, runner: SpotRunner) -> Path:
    rounds = None
    with run.progress.open("a", buffering=1) as progress:
        for status in runner.statuses():
            if status.rounds_done != rounds:
                print(time.monotonic(), rounds := status.rounds_done, file=progress)
    if not status.model:
        raise RuntimeError(f"{status.reason}: {status.message}")
    return Path(status.model.uri)


def _log(replica: str, line: str) -> None:
    sys.stdout.write(f"[{replica}] {line}\n")
