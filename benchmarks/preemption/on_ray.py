"""Runs the job with Ray Train's elastic XGBoostTrainer, on a Ray cluster with a pod on each node.

As under KubeRay, a pod that is preempted gets a replacement at once. The head is never preempted, and is up
before the clock starts.
"""

import contextlib
import itertools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import psutil
import ray
import ray.train
import xgboost
from ray.train.xgboost import XGBoostTrainer

from benchmarks.preemption import quota, script
from benchmarks.preemption.plan import MIN_WORKERS, WORKERS, Run
from benchmarks.preemption.trace import NOTICE_SECONDS
from tests.runtime.spot_nodes import Pod, SpotNodes

ADDRESS = "127.0.0.1:6379"
MODEL = "model.ubj"
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps all nodes on loopback.
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": str(NOTICE_SECONDS),  # SIGTERM becomes a notice.
    # The others learn of a lost node at once. With its defaults, Ray would take 15 s.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "2",
}
START = [
    *(str(Path(sys.executable).with_name("ray")), "start", "--disable-usage-stats", "--num-gpus=0"),
    *("--object-store-memory=100000000", "--include-log-monitor=false"),
    *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
]


@contextlib.contextmanager
def supervisor(run: Run, nodes: SpotNodes) -> Iterator[Callable[[], Path]]:
    """Starts the head. Its processes end with the run's namespace."""
    if others := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        raise RuntimeError(f"Ray is only run with no route out, and here {', '.join(others)} is up")
    os.environ.update(SETTINGS)
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as scratch:
        head = ["--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={scratch}"]
        subprocess.run([*START, *head], check=True)
        ray.init(ADDRESS)
        yield partial(_train, run, nodes)


def _train(run: Run, nodes: SpotNodes) -> Path:
    Thread(target=_keep_pods, args=[nodes], daemon=True).start()
    while ray.cluster_resources().get("CPU", 0) < WORKERS:  # Or it would start with fewer, and restart.
        time.sleep(0.1)
    trainer = XGBoostTrainer(
        partial(_train_rank, run),
        scaling_config=ray.train.ScalingConfig(num_workers=(MIN_WORKERS, WORKERS)),
        run_config=ray.train.RunConfig(
            storage_path=str(run.folder),
            failure_config=ray.train.FailureConfig(max_failures=-1),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )
    return Path(trainer.fit().checkpoint.path, MODEL)


def _keep_pods(nodes: SpotNodes) -> None:
    """Keeps one pod for each worker that has neither ended nor had notice."""
    changed: SimpleQueue[Pod] = SimpleQueue()
    command = [*START, "--block", f"--address={ADDRESS}", "--num-cpus=1"]
    names = (f"node-{number}" for number in itertools.count())
    while True:
        for _ in range(WORKERS - sum(pod.notice is None and pod.exit_code is None for pod in nodes.pods)):
            nodes.create(Pod(next(names), command, os.dup(1), on_change=changed.put))
        changed.get()


def _train_rank(run: Run) -> None:
    quota.join()
    context = ray.train.get_context()
    frame = script.read(run, context.get_world_rank(), context.get_world_size())
    checkpoint = ray.train.get_checkpoint()
    checkpoints = script.Checkpoints(run, _report, _seconds_left, leaves=False)
    script.train(run, frame, checkpoint and Path(checkpoint.path, MODEL), checkpoints)


def _report(model: xgboost.Booster) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if first := ray.train.get_context().get_world_rank() == 0:
            model.save_model(Path(folder, MODEL))
        ray.train.report({}, checkpoint=ray.train.Checkpoint.from_directory(folder) if first else None)


def _seconds_left() -> float:
    notice = ray.train.get_preemption_info()
    return notice.deadline_ms / 1000 - time.time() if notice else math.inf
