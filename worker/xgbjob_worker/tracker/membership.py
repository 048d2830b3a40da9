"""Which processes are the job's ranks, and which have been replaced and are shut out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from xgbjob_api.ledger import Floor
from xgbjob_api.protocol.report import LeavingWorker, UnhealthyWorker, WorkerId, WorkerState
from xgbjob_worker.protocol import (
    Activity,
    Dismissed,
    HeartbeatRequest,
    HeartbeatResponse,
    LoadResult,
    NextStep,
    Place,
    RankId,
    TaskResult,
)

BUSY_CPU_SECONDS = 0.02
"""The CPU time between two signs of work. A rank that is blocked uses none."""
POLLING_SHARE = 0.01
"""The share of a CPU that a GPU rank may use on top, and still be waiting to leave: XGBoost polls NCCL.

It does not hold in a round, whose caller can use even less: it sleeps through the kernels that an all-reduce
follows (`AsyncLaunch` in src/collective/coll.cu).
"""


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
    waiting_in: Place | None = None
    """The place in which it waits for a generation, if it does."""
    has_unsent_rounds: bool = False
    """Whether it may hold rounds that the tracker lacks."""
    result: TaskResult | None = None
    terminated_at: float | None = None
    """When it said that it has had SIGTERM, and trains on."""
    checked_at: float = 0
    """When it last went on to another batch or round of its generation."""
    _cpu_seconds: float = 0

    @property
    def worker(self) -> WorkerId:
        return WorkerId(index=self.identity.index, attempt=self.identity.attempt)

    @property
    def on_gpu(self) -> bool:
        return self.heartbeat.device not in (None, "cpu")

    def record(self, heartbeat: HeartbeatRequest, now: float) -> None:
        """Keeps its latest heartbeat, and notes whether that shows a new round or CPU time used."""
        may_poll = self.on_gpu and heartbeat.activity == Activity.SCORING
        polling = POLLING_SHARE * (now - self.worked_at) if may_poll else 0
        busy = heartbeat.cpu_seconds - self._cpu_seconds > BUSY_CPU_SECONDS + polling
        if heartbeat.checks != self.heartbeat.checks:
            self.checked_at = now
        if busy or heartbeat.round != self.heartbeat.round:
            self.worked_at, self._cpu_seconds = now, heartbeat.cpu_seconds
        self.heartbeat = heartbeat

    def enter_generation(self, now: float) -> None:
        self.waiting_in, self.has_unsent_rounds, self.result, self.worked_at = None, True, None, now
        self.checked_at = now


class Membership:
    """Owns the table of ranks. Only the latest attempt of each worker has a place in it.

    An earlier one that trains on beside its successor is `displaced`, until the next generation starts.
    """

    def __init__(self, worker_states: list[WorkerState]) -> None:
        self.worker_states = worker_states
        self.active = {index: index for index in range(len(worker_states))}
        """The position of each worker that is to train, by its index. In an elastic job, others are spare."""
        self.ranks: dict[int, RankState] = {}
        self.displaced: list[RankState] = []
        self.running_since: dict[tuple[int, int], float] = {}
        """When the supervisor first said that a worker runs, by index and attempt."""
        self._ranks_per_worker = 1
        self._unhealthy: dict[int, UnhealthyWorker] = {}
        self._attempts: dict[int, int] = {}
        self._leaving: dict[tuple[int, int], LeavingWorker] = {}
        self._measured: list[NextStep] = []
        """The last step of the latest rank that had read its rows and was replaced, if there is one."""

    @property
    def world(self) -> int:
        """How many ranks the job should have."""
        return len(self.active) * self._ranks_per_worker

    @property
    def floor(self) -> Floor | None:
        """The highest that a rank has estimated. Those who have read their rows know better than the rest."""
        steps = [rank.step for rank in self.ranks.values() if rank.step and rank.step.needs]
        best = [step for step in steps if not step.rough] or self._measured or steps
        return max((step.floor for step in best if step.floor), key=lambda floor: floor.workers, default=None)

    @property
    def is_shrunk(self) -> bool:
        return len(self.active) < len(self.worker_states)

    @property
    def is_too_few(self) -> bool:
        """Whether the job has shrunk further than its rows allow."""
        floor = self.floor
        return self.is_shrunk and floor is not None and len(self.active) < floor.workers

    @property
    def current(self) -> list[RankState]:
        """The ranks that belong in the next generation, in order."""
        return sorted(filter(self.is_current, self.ranks.values()), key=self._number)

    def rank_of(self, rank: RankState) -> int | None:
        """Its worker's rank in the next generation, or None if that has no part in it."""
        return self._number(rank) if rank.identity.index in self.active else None

    def place(self, rank: RankState) -> Place | None:
        number = self.rank_of(rank)
        return None if number is None else Place(rank=number, world=self.world)

    @property
    def terminated(self) -> list[RankState]:
        """The ranks that have said that they have had SIGTERM. They may have exited since."""
        return [rank for rank in (*self.displaced, *self.ranks.values()) if rank.terminated_at is not None]

    @property
    def unhealthy_workers(self) -> list[UnhealthyWorker]:
        """The workers that the supervisor should replace, and has not yet."""
        return [
            unhealthy
            for index, unhealthy in sorted(self._unhealthy.items())
            if index < len(self.worker_states) and unhealthy.attempt == self._attempts[index]
        ]

    def update(
        self,
        worker_states: list[WorkerState],
        now: float,
        leaving: Sequence[LeavingWorker] = (),
        active: Sequence[int] | None = None,
    ) -> None:
        """Takes the supervisor's word for which attempt of each worker is the latest, and which still run."""
        self.worker_states = worker_states
        indexes = range(len(worker_states)) if active is None else active
        self.active = {index: position for position, index in enumerate(indexes)}
        self._leaving = {(worker.index, worker.attempt): worker for worker in leaving}
        for index, worker in enumerate(worker_states):
            self._raise_attempt(index, worker.attempt)
            if worker.state == "Running":
                self.running_since.setdefault((index, worker.attempt), now)

    def find(self, identity: RankId) -> RankState | None:
        """This very process, if it has been admitted and not forgotten."""
        known = (self.ranks.get(identity.rank), *self.displaced)
        return next((rank for rank in known if rank and rank.identity == identity), None)

    def admit(self, identity: RankId, now: float) -> RankState:
        """Finds or adds the sender of a request. Raises Dismissed if it has been replaced.

        A worker that is being replaced may still send its rounds, until its successor appears or it is
        marked unhealthy. After that it is shut out like any earlier attempt, unless it may train on.
        """
        rank, name = self.find(identity), f"worker-{identity.index}"
        if self._is_unhealthy(identity) or (not rank and self.superseded(identity.index, identity.attempt)):
            raise Dismissed(f"{name} has been replaced")
        if rank is None:
            before = self.ranks.get(identity.rank)
            if before and before.identity.attempt < identity.attempt and self.may_train_on(before):
                self.displaced.append(before)
            if before and before.step and not before.step.rough:
                self._measured = [before.step]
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
        return latest and identity.index in self.active and not self._is_unhealthy(identity)

    def leaving(self, rank: RankState) -> LeavingWorker | None:
        """What the supervisor has said of this rank's worker, if that is a former attempt that still runs."""
        return self._leaving.get((rank.identity.index, rank.identity.attempt))

    def may_train_on(self, rank: RankState) -> bool:
        """Whether a rank that is not current may stay in its generation.

        The supervisor says so. A successor can outrun that word, and until then the rank's own counts.
        """
        index, attempt = rank.identity.index, rank.identity.attempt
        if self._is_unhealthy(rank.identity) or self.find(rank.identity) is not rank:
            return False
        unheard = index < len(self.worker_states) and self.worker_states[index].attempt == attempt
        return self.leaving(rank) is not None or (unheard and rank.terminated_at is not None)

    def _number(self, rank: RankState) -> int:
        each = rank.identity.ranks_per_worker
        return self.active[rank.identity.index] * each + rank.identity.rank % each

    def _is_unhealthy(self, identity: RankId) -> bool:
        unhealthy = self._unhealthy.get(identity.index)
        return unhealthy is not None and identity.attempt == unhealthy.attempt

    def _raise_attempt(self, index: int, attempt: int) -> None:
        self._attempts[index] = max(attempt, self._attempts.get(index, 0))
