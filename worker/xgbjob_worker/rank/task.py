"""The interface between a rank's life cycle and the work that it does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from xgbjob_api.quantity import amount
from xgbjob_api.spec import JobSpec
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import LoadResult, TaskResult
from xgbjob_worker.rank.device import Device, claim_gpu
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.steps import Steps
from xgbjob_worker.rank.tracker_view import TrackerView


@dataclass(frozen=True)
class RankContext:
    """The resources that one rank has to itself, its job's name and namespace, and its steps."""

    device: Device
    threads: int
    scratch: Path
    job_name: str = ""
    namespace: str | None = None
    steps: Steps = field(default_factory=Steps)
    left: Path | None = None
    """After a restart in the pod, the last process's `scratch`."""


class Task(ABC):
    """The work that one kind of job does in a rank. It lives as long as the rank's process.

    The constructor and every method raise JobError for a user's error.
    """

    keeps_rows = False
    """Whether its first load uses up `context.left`. Otherwise that is deleted beforehand."""

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        self.spec = spec
        self.context = context

    @staticmethod
    def claim_gpu(ordinal: int) -> Device:
        """Makes one of the worker's GPUs this rank's."""
        return claim_gpu(ordinal)

    @abstractmethod
    def load(self, peers: Peers) -> LoadResult:
        """Reads this rank's shard. Called again when the number of ranks changes."""

    def preload(self, peers: Peers) -> None:
        """Reads the shard of the next `load` beside the present one, on another thread, while `run` goes on.

        If it raises, the ranks stop first and then load. Only a job that changes over is asked to.
        """
        raise NotImplementedError

    def drop_preloaded(self) -> None:  # noqa: B027
        """Frees what `preload` has read, since the number of ranks has changed again."""

    def prepare(self, tracker: TrackerView) -> None:  # noqa: B027
        """Does alone whatever would hold up the next generation. Called before each, once it has loaded."""

    @abstractmethod
    def run(self, group: ProcessGroup) -> TaskResult:
        """Does the work. Called again, in a new generation, whenever it has been interrupted."""

    @property
    def scratch_limit(self) -> int | None:
        """This rank's part of `resources.scratch`, in bytes."""
        resources = self.spec.resources
        return int(amount(resources.scratch)) // resources.ranks if resources.scratch else None

    @property
    def round(self) -> int:
        """The finished rounds that this rank holds."""
        return 0

    def rounds_since(self, start: int) -> Segment | None:
        """Returns the finished rounds from `start` on, or None if it holds none."""
        return None

    def rounds_when_stuck(self, start: int) -> Segment | None:
        """Like `rounds_since`, but on another thread, while `run` is stuck in a collective call."""
        return None

    def save_for_restart(self) -> None:  # noqa: B027
        """Leaves on scratch disk what the next process can use. Called on that same thread."""

    @property
    def stop_seconds(self) -> float:
        """How long `run` may take to return once its worker must leave, apart from handing over rounds."""
        return 0

    def close(self) -> None:  # noqa: B027
        """Stops what the task has started. Called once, on any thread, just before the process exits."""
