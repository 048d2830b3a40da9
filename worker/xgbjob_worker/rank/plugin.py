"""The points at which a kind of job may change how a rank lives. Only federated parties need to."""

import math
from collections.abc import Callable
from pathlib import Path

from xgbjob_api.protocol.launch import Assignment, WorkerLaunch
from xgbjob_api.protocol.report import Failure
from xgbjob_api.spec import JobSpec
from xgbjob_worker.protocol import Dismissed, Generation, RankId
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.rank.tracker_client import TrackerClient

NCCL_SECONDS = 10


class RankPlugin:
    """A rank's hooks, with the defaults of an ordinary rank. Every rank's process has a copy of its own."""

    def __init__(self, launch: WorkerLaunch, task_class: Callable[[JobSpec], type[Task]]) -> None:
        self.launch = launch
        self.task_class = task_class

    @property
    def stuck_seconds(self) -> float:
        """How long a busy rank may take, beyond three rounds' time, to leave a generation that is over.

        Some waits in NCCL keep the main thread busy, and then only the clock tells that a rank is stuck.
        """
        return NCCL_SECONDS if self.launch.gpus else math.inf

    def connect(self, identity: RankId) -> TrackerClient:
        """Makes the rank's client of the tracker. It is the first call in a rank's process."""
        token = Path(self.launch.token_file).read_text().strip()
        return TrackerClient(self.launch.tracker_url, token, identity)

    def sends_log(self, spec: JobSpec) -> bool:
        """Whether the rank's output goes to the tracker, to be kept. A function has nowhere to keep it."""
        return spec.function is None

    def create_task(self, assignment: Assignment, context: RankContext) -> Task:
        return self.task_class(assignment.spec)(assignment.rank_spec, context)

    def prepare(self, generation: Generation) -> Generation:
        """Returns a generation that has just started as the task should see it. May raise Interrupted."""
        return generation

    def should_report(self, failure: Failure) -> bool:
        """Whether to tell the tracker of this rank's failure, which fails the job."""
        return True

    def exit_code(self, code: int, dismissal: Dismissed | None) -> int:
        """The code to exit with, given the usual one, and the tracker's dismissal if that is the cause."""
        return code
