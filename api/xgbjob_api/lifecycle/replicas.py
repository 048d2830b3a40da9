"""`spec.workers` and `status.ledger`: which attempt of each replica is current. Attempts only rise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from xgbjob_api.ledger import Ledger
from xgbjob_api.lifecycle.observation import Observation, Replica, ReplicaId, ReplicaState, Role
from xgbjob_api.protocol.report import Failure, RankReport, Report, WorkerState


@dataclass(frozen=True)
class ReplicaTable:
    """The ledger's replicas, each matched with what was observed of it. Every change makes a new table."""

    ledger: Ledger
    size: int
    """The workers that the spec asks for."""
    seen: Observation
    external: Mapping[int, str] = field(default_factory=dict)
    """The names of the parties that have an index but no replica. They count their own attempts."""

    @classmethod
    def open(
        cls, ledger: Ledger, size: int, seen: Observation, external: Mapping[int, str] | None = None
    ) -> Self:
        """Gives every wanted or existing worker an entry in the ledger."""
        length = max([size, *(r.id.index + 1 for r in seen.replicas if r.id.role is Role.WORKER)])
        workers = ledger.workers + [0] * (length - len(ledger.workers))
        return cls(ledger.replace(workers=workers), size, seen, external or {})

    def note(self, **changes: Any) -> Self:
        """The table with these fields of the ledger changed."""
        return replace(self, ledger=self.ledger.replace(**changes))

    @property
    def tracker(self) -> ReplicaId:
        """The replica that serves the tracker's API."""
        return ReplicaId(Role.WORKER if self.seen.tracker_in_worker else Role.TRACKER, 0, self.ledger.tracker)

    @property
    def _first_worker(self) -> int:
        return 0 if self.seen.tracker_in_worker else 1

    @cached_property
    def replica_ids(self) -> list[ReplicaId]:
        """The tracker, then every worker that there ever was."""
        workers = [
            ReplicaId(Role.WORKER, index, attempt) for index, attempt in enumerate(self.ledger.workers)
        ]
        return workers if self.seen.tracker_in_worker else [self.tracker, *workers]

    @property
    def wanted(self) -> list[ReplicaId]:
        """The current attempts that should exist: the tracker and the workers."""
        return [*self.replica_ids[: self._first_worker], *self.workers]

    @property
    def workers(self) -> list[ReplicaId]:
        """The current attempts of the workers that the supervisor starts."""
        return [
            replica_id for replica_id in self._workers_and_parties if replica_id.index not in self.external
        ]

    @property
    def active(self) -> list[ReplicaId]:
        """The workers that are to train, in the order of their ranks: all, unless the job has shrunk."""
        workers, elasticity = self.workers, self.ledger.elasticity
        return [workers[index] for index in elasticity.active if index < self.size] if elasticity else workers

    @property
    def spares(self) -> list[ReplicaId]:
        """The other workers, which wait for room, or for the job to grow."""
        return sorted(set(self.workers).difference(self.active))

    @property
    def needed(self) -> list[ReplicaId]:
        """What the job cannot train without: the tracker and the active workers."""
        return [*self.replica_ids[: self._first_worker], *self.active]

    @property
    def refusal(self) -> Failure | None:
        """What keeps replicas from being made for now, unless it only concerns spares."""
        only_spares = self.spares and all(map(self.replica, self.needed))
        return None if only_spares else self.seen.retryable_error

    @property
    def _workers_and_parties(self) -> list[ReplicaId]:
        return self.replica_ids[self._first_worker :][: self.size]

    @property
    def surplus(self) -> list[ReplicaId]:
        """The workers beyond `size`, after scaling down."""
        return self.replica_ids[self._first_worker + self.size :]

    @property
    def report(self) -> Report | None:
        return self.seen.report

    @property
    def ranks(self) -> list[RankReport]:
        """The report's ranks, without those of external parties."""
        return [rank for rank in self.report.ranks if rank.index not in self.external] if self.report else []

    @cached_property
    def _replicas(self) -> dict[ReplicaId, Replica]:
        return {replica.id: replica for replica in self.seen.replicas}

    @cached_property
    def _newest(self) -> dict[str, int]:
        """The highest attempt of each replica that is known to have existed."""
        started = set(self.ledger.started)
        known = [
            *self._replicas,
            *(replica_id for replica_id in self.replica_ids if replica_id.name in started),
            *(ReplicaId(Role.WORKER, rank.index, rank.attempt) for rank in self.ranks),
        ]
        return {replica_id.name: replica_id.attempt for replica_id in sorted(known)}

    def replica(self, replica_id: ReplicaId) -> Replica | None:
        return self._replicas.get(replica_id)

    def state(self, replica_id: ReplicaId) -> ReplicaState | None:
        replica = self.replica(replica_id)
        return replica.state if replica else None

    def was_started(self, replica_id: ReplicaId) -> bool:
        """Whether this attempt is known to have existed."""
        return self._newest.get(replica_id.name, -1) >= replica_id.attempt

    def was_replaced(self, replica_id: ReplicaId) -> bool:
        """Whether a supervisor started a later attempt, and died before it could store that."""
        return self._newest.get(replica_id.name, -1) > replica_id.attempt

    def is_former(self, replica: Replica) -> bool:
        """Whether the ledger has moved past this attempt."""
        replica_id = replica.id
        current = (
            self.ledger.tracker if replica_id.role is Role.TRACKER else self.ledger.workers[replica_id.index]
        )
        return replica_id.attempt < current

    def advance(self, replica_ids: Iterable[ReplicaId]) -> Self:
        """Makes the attempt after each of `replica_ids` the current one."""
        following = {replica_id.name: replica_id.attempt + 1 for replica_id in replica_ids}
        if not following:
            return self
        attempts = [following.get(replica_id.name, replica_id.attempt) for replica_id in self.replica_ids]
        tracker, workers = attempts[0], attempts[self._first_worker :]
        started = [name for name in self.ledger.started if name not in following]
        assembled = [index for index in self.ledger.assembled if workers[index] == self.ledger.workers[index]]
        ledger = self.ledger.replace(tracker=tracker, workers=workers, started=started, assembled=assembled)
        seen = replace(self.seen, report=None, silent_for=0) if self.tracker.name in following else self.seen
        return replace(self, ledger=ledger, seen=seen)

    def catch_up(self) -> Self:
        """Takes on the replacements that were started and never stored, without counting them."""
        return self.advance(
            replace(replica_id, attempt=self._newest[replica_id.name] - 1)
            for replica_id in self.replica_ids
            if self.was_replaced(replica_id)
        )

    def retire(self, replica_ids: Iterable[ReplicaId]) -> Self:
        """Moves the ledger past these replicas, without counting a failure."""
        return self.advance(
            replace(replica_id, attempt=self._newest[replica_id.name])
            for replica_id in replica_ids
            if self.was_started(replica_id)
        )

    def close(self) -> Ledger:
        """The ledger to store."""
        return self.ledger.replace(
            started=[replica_id.name for replica_id in self.replica_ids if self.was_started(replica_id)]
        )

    def worker_states(self) -> list[WorkerState]:
        """What the directive tells the tracker of each worker."""
        return [self._worker_state(replica_id) for replica_id in self._workers_and_parties]

    def _worker_state(self, replica_id: ReplicaId) -> WorkerState:
        replica = self.replica(replica_id)
        if replica and replica.gone:
            return WorkerState(attempt=replica_id.attempt, state="Exited")
        return WorkerState(
            attempt=replica_id.attempt,
            state="Running" if self.state(replica_id) is ReplicaState.RUNNING else "Starting",
        )
