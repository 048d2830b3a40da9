"""One rank of the job that restarts as a whole. Rank 0 runs the rabit tracker, as Kubeflow's master does.

After SIGTERM it trains on while the notice lasts, and all ranks then checkpoint and exit. Before it has
finished a round it has nothing to save, and exits at once.

    python -m benchmarks.preemption.restart_pod FOLDER RANK RESTART
"""

import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import xgboost
from xgboost import collective

from benchmarks.preemption import quota, script
from benchmarks.preemption.plan import WORKERS, Run
from benchmarks.preemption.trace import NOTICE_SECONDS

MODEL = "model.ubj"
EXIT_PREEMPTED = 128 + signal.SIGTERM


class Notice:
    """Handles SIGTERM from the first time that it is asked."""

    def __init__(self) -> None:
        self._ends = math.inf

    def seconds_left(self) -> float:
        signal.signal(signal.SIGTERM, self._begin)
        return self._ends - time.monotonic()

    def _begin(self, *_: object) -> None:
        self._ends = time.monotonic() + NOTICE_SECONDS


def main(run: Run, rank: int, restart: int) -> int:
    quota.join()
    address, checkpoint = run.folder / f"tracker-{restart}.json", run.folder / MODEL
    if rank == 0:
        tracker = xgboost.RabitTracker(WORKERS, "127.0.0.1", sortby="task")
        tracker.start()
        _write_whole(address, json.dumps(tracker.worker_args()).encode())
    frame = script.read(run, rank, WORKERS)
    while not address.exists():
        time.sleep(0.05)

    def save(model: xgboost.Booster) -> None:
        if rank == 0:
            _write_whole(checkpoint, model.save_raw())
        collective.broadcast("saved", 0)  # No rank exits before that, since the others are then killed.

    with collective.CommunicatorContext(**json.loads(address.read_text()), dmlc_task_id=f"{rank:04d}"):
        checkpoints = script.Checkpoints(run, save, Notice().seconds_left, leaves=True)
        model = script.train(run, frame, checkpoint if checkpoint.exists() else None, checkpoints)
    return 0 if model.num_boosted_rounds() == run.plan.rounds else EXIT_PREEMPTED


def _write_whole(path: Path, content: bytes | bytearray) -> None:
    (draft := path.with_suffix(".draft")).write_bytes(content)
    draft.replace(path)


if __name__ == "__main__":
    code = main(Run.of(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    sys.stdout.flush()
    os._exit(code)  # Python's own exit would run under the quota.
