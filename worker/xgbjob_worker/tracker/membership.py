"""Who the job's ranks are, and which processes have the right to speak for them."""

from dataclasses import dataclass, field

from xgbjob_api.protocol.report import UnhealthyWorker, WorkerState
from xgbjob_worker.protocol import (
    Dismissed,
    HeartbeatRequest,
    HeartbeatResponse,
    LoadResult,
    RankId,
    TaskResult,
)

BUSY_CPU_SECONDS = 0.02
"""The CPU time between two signs of work. A rank that is blocked uses none."""


@dataclass(eq=False)
class RankState:
    """One rank's process, as the tracker knows it. Times are on the tracker's own clock."""

    identity: RankId
    heard: float
    worked: float
    heartbeat: HeartbeatRequest = field(
        default_factory=lambda: HeartbeatRequest(instructions=HeartbeatResponse())
    )
    loaded: LoadResult | None = None
    waiting_in: int = 0
    """The size of the world in which it waits for a generation; 0 if it does not wait."""
    ahead: bool = False
    """Whether it may hold rounds that the tracker lacks."""
    outcome: TaskResult | None = None
    party: str | None = None
    _cpu_seconds: float = 0

    @property
    def name(self) -> str:
        return f"party {self.party}" if self.party else f"worker-{self.identity.index}"

    @property
    def on_gpu(self) -> bool:
        return self.heartbeat.device not in (None, "cpu")

    def take(self, heartbeat: HeartbeatRequest, now: float) -> None:
        if (
            heartbeat.round != self.heartbeat.round
            or heartbeat.cpu_seconds - self._cpu_seconds > BUSY_CPU_SECONDS
        ):
            self.worked, self._cpu_seconds = now, heartbeat.cpu_seconds
        self.heartbeat = heartbeat


class Membership:
    def __init__(self, worker_states: list[WorkerState]) -> None:
        self.worker_states = worker_states
        self.ranks: dict[int, RankState] = {}
        self.running_since: dict[tuple[int, int], float] = {}
        """When the supervisor first said that a worker runs, by index and attempt."""
        self._ranks_per_worker = 1
        self._unhealthy_workers: dict[int, UnhealthyWorker] = {}
        self._attempts: dict[int, int] = {}

    @property
    def world(self) -> int:
        return len(self.worker_states) * self._ranks_per_worker

    @property
    def seated(self) -> list[RankState]:
        """The ranks that belong in the next generation, in order."""
        return [
            rank_state for _, rank_state in sorted(self.ranks.items()) if self.holds_worker_state(rank_state)
        ]

    @property
    def unhealthy_workers(self) -> list[UnhealthyWorker]:
        return [
            unhealthy
            for index, unhealthy in sorted(self._unhealthy_workers.items())
            if index < len(self.worker_states) and unhealthy.attempt == self._attempts[index]
        ]

    def direct(self, worker_states: list[WorkerState], now: float) -> None:
        self.worker_states = worker_states
        for index, worker_state in enumerate(worker_states):
            self._raise_attempt(index, worker_state.attempt)
            if worker_state.state == "Running":
                self.running_since.setdefault((index, worker_state.attempt), now)

    def hear(self, identity: RankId, now: float) -> RankState:
        """Finds or admits the sender of a request.

        A worker that is being replaced may still hand over its rounds, until its successor appears or it
        is blamed. After that it is shut out, like any earlier attempt.
        """
        rank_state = self.ranks.get(identity.rank)
        known = rank_state is not None and rank_state.identity == identity
        if self._blamed(identity) or (not known and self.superseded(identity.index, identity.attempt)):
            raise Dismissed(f"worker-{identity.index} has been replaced")
        if rank_state is None or not known:
            rank_state = self.ranks[identity.rank] = RankState(identity, now, now)
            self._ranks_per_worker = identity.ranks_per_worker
            self._raise_attempt(identity.index, identity.attempt)
        rank_state.heard = now
        return rank_state

    def blame(self, unhealthy: UnhealthyWorker) -> None:
        self._raise_attempt(unhealthy.index, unhealthy.attempt)
        self._unhealthy_workers[unhealthy.index] = unhealthy

    def pardon(self, index: int) -> None:
        """Lets a worker back in that nobody can replace."""
        self._unhealthy_workers.pop(index, None)

    def next_attempt(self, index: int) -> int:
        return self._attempts.get(index, 0) + 1

    def superseded(self, index: int, attempt: int) -> bool:
        return attempt < self._attempts.get(index, 0)

    def holds_worker_state(self, rank_state: RankState) -> bool:
        identity = rank_state.identity
        current = self.ranks[identity.rank] is rank_state and identity.index < len(self.worker_states)
        return (
            current and not self.superseded(identity.index, identity.attempt) and not self._blamed(identity)
        )

    def _blamed(self, identity: RankId) -> bool:
        unhealthy = self._unhealthy_workers.get(identity.index)
        return unhealthy is not None and identity.attempt <= unhealthy.attempt

    def _raise_attempt(self, index: int, attempt: int) -> None:
        self._attempts[index] = max(attempt, self._attempts.get(index, 0))
