"""`xgbjob-worker`: runs a worker's one rank, or one for each GPU."""

import os
import signal
import sys
from functools import partial
from typing import NoReturn

from xgbjob_api.protocol.launch import WorkerLaunch
from xgbjob_worker import logs, process, registry
from xgbjob_worker.rank.launcher import launch_ranks
from xgbjob_worker.rank.plugin import RankPlugin
from xgbjob_worker.rank.rank import Rank


def main() -> None:
    sys.exit(run(WorkerLaunch.from_environment(os.environ)))


def run(launch: WorkerLaunch) -> int:
    """Runs the worker until its job no longer needs it, and returns the exit code.

    A lone rank on CPUs seldom gets stuck, so it runs in this very process and saves the launcher's time and
    memory. If it does get stuck, the process turns into the launcher, by running this module.
    """
    if launch.ranks > 1 or launch.gpus or launch.keys:
        return _run_launcher(launch)
    logs.start()
    return Rank(launch, 0, _plugin(launch), restart=partial(become_launcher, launch)).run()


def become_launcher(launch: WorkerLaunch) -> NoReturn:
    """Replaces this process with a launcher, and holds SIGTERM back until that has a handler for it.

    The kernel drops a signal that the first process of a container neither handles nor blocks.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    process.replace_with(["-m", __name__], launch.environment())


def _run_launcher(launch: WorkerLaunch, *, restarted: bool = False) -> int:
    logs.start()
    return launch_ranks(launch, _plugin(launch), restarted=restarted)


def _plugin(launch: WorkerLaunch) -> RankPlugin:
    """A worker that has keys is a party, which must be known before it can ask its tracker for the job."""
    return (registry.party_class() if launch.keys else RankPlugin)(launch, registry.task_class)


if __name__ == "__main__":
    sys.exit(_run_launcher(WorkerLaunch.from_environment(os.environ), restarted=True))
