"""`xgbjob-worker`: runs one rank, or one for each GPU."""

import multiprocessing
import os
import shutil
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from xgbjob_api.protocol.launch import EXIT_DISMISSED, WorkerLaunch
from xgbjob_worker import logs
from xgbjob_worker.rank.rank import EXIT_RESTART, Rank

MakeRank = Callable[[WorkerLaunch, int], Rank]


def main() -> None:
    sys.exit(run(WorkerLaunch.from_environment(os.environ)))


def run(launch: WorkerLaunch) -> int:
    logs.start()
    if launch.keys:
        from xgbjob_worker.kinds.federated.party import Party

        return launch_ranks(launch, Party)
    if launch.ranks == 1 and not launch.gpus:
        Rank(launch, 0).run()
    return launch_ranks(launch, Rank)


def launch_ranks(launch: WorkerLaunch, make: MakeRank) -> int:
    """Forks the ranks, which is safe as long as this process never touches CUDA, and exits as they do.

    A rank that is stuck in NCCL can only be freed by ending its process. It is started again here, so that
    the pod keeps its GPUs.
    """
    running: dict[int, BaseProcess] = {}

    def start(local_rank: int) -> None:
        shutil.rmtree(Path(launch.scratch, f"rank-{local_rank}"), ignore_errors=True)
        process = multiprocessing.get_context("fork").Process(
            target=_run_rank, args=(make, launch, local_rank)
        )
        process.start()
        running[local_rank] = process

    def terminate(*_: object) -> None:
        for process in running.values():
            process.terminate()

    signal.signal(signal.SIGTERM, terminate)
    for local_rank in range(launch.ranks):
        start(local_rank)
    first_fault = EXIT_DISMISSED
    while running:
        wait([process.sentinel for process in running.values()])
        for local_rank, process in list(running.items()):
            if (code := process.exitcode) is None:
                continue
            del running[local_rank]
            if code == EXIT_RESTART and not first_fault:
                start(local_rank)
            elif code != EXIT_DISMISSED and not first_fault:
                first_fault = code if code > 0 else 128 - code
                terminate()
    return first_fault


def _run_rank(make: MakeRank, launch: WorkerLaunch, local_rank: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    make(launch, local_rank).run()
