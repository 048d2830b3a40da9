"""Which processes are the job's ranks, and which have been replaced and are shut out."""

from dataclasses import dataclass, field

from xgbjob_api.protocol.report import UnhealthyWorker, WorkerState
from xgbjob_worker.protocol import (
    Dismissed,
    HeartbeatRequest,
    HeartbeatResponse,
    LoadResult,
    NextStep,
    RankId,
    TaskResult,
)

BUSY_CPU_SECONDS = 0.02
"""The CPU time between two signs of work. A rank that is blocked uses none."""


@dataclass(eq=False)
class RankState:
    """One rank's process, as the tracker knows it. Times are on the tracker's own clock."""

    identity: RankId
    name: str
    """What messages call its worker."""
    heard_at: float
    worked_at: float
    heartbeat: HeartbeatRequest = field(
        default_factory=lambda: HeartbeatRequest(instructions=HeartbeatResponse())
    )
    step: NextStep | None = None
    loaded: LoadResult | None = None
    waiting_in: int = 0
    """The size of the world in which it waits for a generation; 0 if it does not wait."""
    has_unsent_rounds: bool = False
    """Whether it may hold rounds that the tracker lacks."""
    result: TaskResult | None = None
    _cpu_seconds: float = 0

    @property
    def on_gpu(self) -> bool:
        return self.heartbeat.device not in (None, "cpu")

    def record(self, heartbeat: HeartbeatRequest, now: float) -> None:
        """Keeps its latest heartbeat, and notes whether that shows a new round or CPU time used."""
        busy = heartbeat.cpu_seconds - self._cpu_seconds > BUSY_CPU_SECONDS
        if busy or heartbeat.round != self.heartbeat.round:
            self.worked_at, self._cpu_seconds = now, heartbeat.cpu_seconds
        self.heartbeat = heartbeat

    def enter_generation(self, now: float) -> None:
        self.waiting_in, self.has_unsent_rounds, self.result, self.worked_at = 0, True, None, now


class Membership:
    """Owns the table of ranks. Only the latest attempt of each worker has a place in it."""

    def __init__(self, worker_states: list[WorkerState]) -> None:
        self.worker_states = worker_states
        self.ranks: dict[int, RankState] = {}
        self.running_since: dict[tuple[int, int], float] = {}
        """When the supervisor first said that a worker runs, by index and attempt."""
        self._ranks_per_worker = 1
        self._unhealthy: dict[int, UnhealthyWorker] = {}
        self._attempts: dict[int, int] = {}

    @property
    def world(self) -> int:
        """How many ranks the job should have."""
        return len(self.worker_states) * self._ranks_per_worker

    @property
    def current(self) -> list[RankState]:
        """The ranks that belong in the next generation, in order."""
        return [rank for _, rank in sorted(self.ranks.items()) if self.is_current(rank)]

    @property
    def unhealthy_workers(self) -> list[UnhealthyWorker]:
        """The workers that the supervisor should replace, and has not yet."""
        return [
            unhealthy
            for index, unhealthy in sorted(self._unhealthy.items())
            if index < len(self.worker_states) and unhealthy.attempt == self._attempts[index]
        ]

    def update(self, worker_states: list[WorkerState], now: float) -> None:
        """Takes the supervisor's word for which attempt of each worker is the latest."""
        self.worker_states = worker_states
        for index, worker in enumerate(worker_states):
            self._raise_attempt(index, worker.attempt)
            if worker.state == "Running":
                self.running_since.setdefault((index, worker.attempt), now)

    def admit(self, identity: RankId, now: float) -> RankState:
        """Finds or adds the sender of a request. Raises Dismissed if it has been replaced.

        A worker that is being replaced may still send its rounds, until its successor appears or it is
        marked unhealthy. After that it is shut out, like any earlier attempt.
        """
        rank, name = self.ranks.get(identity.rank), f"worker-{identity.index}"
        known = rank is not None and rank.identity == identity
        if self._is_unhealthy(identity) or (not known and self.superseded(identity.index, identity.attempt)):
            raise Dismissed(f"{name} has been replaced")
        if rank is None or not known:
            rank = self.ranks[identity.rank] = RankState(identity, name, now, now)
            self._ranks_per_worker = identity.ranks_per_worker
            self._raise_attempt(identity.index, identity.attempt)
        rank.heard_at = now
        return rank

    def mark_unhealthy(self, unhealthy: UnhealthyWorker) -> None:
        self._raise_attempt(unhealthy.index, unhealthy.attempt)
        self._unhealthy[unhealthy.index] = unhealthy

    def clear_unhealthy(self, index: int) -> None:
        """Lets a worker back in that nobody can replace."""
        self._unhealthy.pop(index, None)

    def next_attempt(self, index: int) -> int:
        return self._attempts.get(index, 0) + 1

    def superseded(self, index: int, attempt: int) -> bool:
        """Whether a later attempt of this worker is known."""
        return attempt < self._attempts.get(index, 0)

    def is_current(self, rank: RankState) -> bool:
        """Whether this is the latest, healthy process of a rank that the job still has."""
        identity = rank.identity
        latest = self.ranks[identity.rank] is rank and not self.superseded(identity.index, identity.attempt)
        return latest and identity.index < len(self.worker_states) and not self._is_unhealthy(identity)

    def _is_unhealthy(self, identity: RankId) -> bool:
        unhealthy = self._unhealthy.get(identity.index)
        return unhealthy is not None and identity.attempt <= unhealthy.attempt

    def _raise_attempt(self, index: int, attempt: int) -> None:
        self._attempts[index] = max(attempt, self._attempts.get(index, 0))
