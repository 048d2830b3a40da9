"""What a supervisor observes and decides, in terms that fit both pods and local processes."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, StrEnum, auto

from xgbjob_api.protocol.report import Directive, Failure, Report
from xgbjob_api.status import JobStatus


class Role(StrEnum):
    """What a replica does in its job."""

    TRACKER = "tracker"
    WORKER = "worker"


@dataclass(frozen=True, order=True)
class ReplicaId:
    """Names one attempt of a tracker or worker. A replacement has the same index and a higher attempt."""

    role: Role
    index: int
    attempt: int

    @property
    def name(self) -> str:
        """`tracker` or `worker-N`, the same for every attempt."""
        return "tracker" if self.role is Role.TRACKER else f"worker-{self.index}"


class ReplicaState(Enum):
    """Where a replica is in its life."""

    UNPLACED = auto()
    """Waits for a node."""
    STARTING = auto()
    """Holds its resources, and waits for an image, a volume or an init container."""
    RUNNING = auto()
    EXITED = auto()
    LOST = auto()
    """Taken by the infrastructure: deleted, evicted, preempted, or on a node that is gone."""


@dataclass(frozen=True)
class Replica:
    """A tracker or worker as it was observed: a pod, or a process."""

    id: ReplicaId
    name: str
    state: ReplicaState
    reason: str | None = None
    """Why it waits or was lost, in one word. `OOMKilled` for an exit by that cause."""
    message: str | None = None
    """The same in a sentence; after a crash, the end of its output."""
    exit_code: int | None = None
    """128 + N for a death by signal N."""
    memory_limit: str | None = None
    pid: int | None = None
    """Its process, under `xgbjob run`."""
    notice_seconds: int | None = None
    """Its grace period, while it is lost but still runs."""
    node: str | None = None

    @property
    def gone(self) -> bool:
        return self.state in (ReplicaState.EXITED, ReplicaState.LOST)


@dataclass(frozen=True)
class Observation:
    """Everything that a decision depends on, beside the job."""

    now: datetime
    replicas: list[Replica]
    """Everything that exists, earlier attempts included."""
    report: Report | None = None
    """The latest from the ledger's current tracker, never an earlier one's."""
    silent_for: float = 0
    """Seconds for which that tracker has been running and not answering."""
    tracker_reachable: bool = True
    """Whether silence is the tracker's fault. False until the supervisor has once got through to it."""
    retryable_error: Failure | None = None
    """What keeps replicas from being made for now, such as a quota, a webhook or a missing claim."""
    terminal_error: Failure | None = None
    """What keeps replicas from being made for good, such as an invalid template."""
    local: bool = False
    """Replicas are processes, so status names pids rather than pods."""
    tracker_in_worker: bool = False
    """The tracker is no replica of its own: it runs in worker 0, and shares its attempts."""


@dataclass(frozen=True)
class Decision:
    """What a supervisor is to do. It is safe to apply in part and derive again."""

    status: JobStatus
    start: list[ReplicaId] = field(default_factory=list)
    together: int | None = None
    """If not all of `start` fit, so many of the first will do, and then each further one is of use."""
    stop: list[Replica] = field(default_factory=list)
    directive: Directive | None = None
    """What to tell the tracker. None when no tracker needs to be heard."""
    delete_job: bool = False
    """Its time to live has run out."""
    recheck_in: float | None = None
    """Seconds after which the decision changes even if nothing else does."""
