"""The parent of a worker's ranks. It restarts a stuck rank, so that the pod, GPUs and rows are kept."""

import signal

from xgbjob_api.protocol.launch import EXIT_DISMISSED, WorkerLaunch
from xgbjob_worker.process import Child, Children
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.rank import Rank
from xgbjob_worker.rank.shutdown import EXIT_RESTART, LEAVE_SIGNAL


def launch_ranks(launch: WorkerLaunch, plugin: RankPlugin, *, restarted: bool = False) -> int:
    """Forks the ranks and waits for them. The first to fail stops the others, and gives the exit code."""
    ranks: Children[int] = Children()
    stopping: int | None = None

    def start(local_rank: int, *, again: bool) -> None:
        ranks[local_rank] = Child(lambda: Rank(launch, local_rank, plugin, restarted=again).run())
        if stopping:
            ranks[local_rank].send_signal(stopping)

    def stop(number: int, *_: object) -> None:
        nonlocal stopping
        stopping = number
        for rank in ranks.values():
            rank.send_signal(number)

    signal.signal(signal.SIGTERM, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # A lone rank blocks it to become this.
    for local_rank in range(launch.ranks):
        start(local_rank, again=restarted)
    exit_code = EXIT_DISMISSED
    for local_rank, code in ranks.reap(block=True):
        if exit_code != EXIT_DISMISSED or code == EXIT_DISMISSED:
            continue
        if code == EXIT_RESTART:
            start(local_rank, again=True)
        else:
            exit_code = code
            stop(LEAVE_SIGNAL)
    return exit_code
