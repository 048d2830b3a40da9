"""Runs the job with Ray Train's elastic XGBoostTrainer, on a Ray cluster with a pod on each node.

A pod that is preempted drains for 30 s, and is replaced at once. The head is never preempted, and is up
before the clock starts.
"""

import contextlib
import math
import os
import secrets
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
from tests.runtime.spot_nodes import Pod, SpotNodes

PORT = 6379
MODEL = "model.ubj"
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Or its workers would give way to the runs beside it.
    # The others learn of a lost node at once. With its defaults, Ray would take 15 s.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "2",
    # It may ask for more workers than it has nodes. It then waits as long as xgbjob does, and not for 60 s.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "10",
}
OWN_FOLDER = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"]
"""Nodes that start together in one folder take the same names for their sockets."""


@contextlib.contextmanager
def supervisor(run: Run, nodes: SpotNodes) -> Iterator[Callable[[], Path]]:
    """Starts the head. Its processes end with the run's namespace."""
    if others := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        raise RuntimeError(f"Ray is only run with no route out, and here {', '.join(others)} is up")
    os.environ.update(SETTINGS, RAY_AUTH_TOKEN=secrets.token_hex(32))
    head = ["--head", "--num-cpus=0", "--include-dashboard=false", "--temp-dir=/dev/shm/ray"]
    subprocess.run(_start(0, *head), check=True)
    ray.init(f"{_host(0)}:{PORT}", _node_ip_address=_host(0))
    yield partial(_train, run, nodes)


def _host(number: int) -> str:
    """The address of the head, which is 0, or of a pod. Ray would replace 127.0.0.1 by one that leads out."""
    return f"127.0.1.{number + 1}"


def _start(number: int, *options: str) -> list[str]:
    """The command of one Ray node, with ports that no other on this machine takes."""
    return [
        *(str(Path(sys.executable).with_name("ray")), "start", *options, "--disable-usage-stats"),
        *("--num-gpus=0", "--object-store-memory=100000000"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        f"--node-ip-address={_host(number)}",
    ]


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
    options = ["--block", f"--address={_host(0)}:{PORT}", "--num-cpus=1", "--include-log-monitor=false"]
    while True:
        for _ in range(WORKERS - sum(pod.notice is None and pod.exit_code is None for pod in nodes.pods)):
            command = [*OWN_FOLDER, *_start(number := len(nodes.pods) + 1, *options)]
            nodes.create(Pod(f"ray-{number}", command, os.dup(1), on_change=changed.put))
        changed.get()


def _train_rank(run: Run) -> None:
    _seconds_left()  # The first call imports more of Ray.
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
