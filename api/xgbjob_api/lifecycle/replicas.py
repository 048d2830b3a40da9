"""Which attempt of each member is the current one. Attempts only ever rise."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from xgbjob_api.ledger import Ledger
from xgbjob_api.lifecycle.observation import Member, Observation, Role, Slot, State
from xgbjob_api.protocol.report import RankReport, Report, Seat


@dataclass(frozen=True)
class Roster:
    """A ledger, read against what exists."""

    ledger: Ledger
    size: int
    """The workers that the spec asks for."""
    seen: Observation
    outside: Mapping[int, str] = field(default_factory=dict)
    """The parties that have a seat, but no member. They count their own attempts."""

    @classmethod
    def open(
        cls, ledger: Ledger, size: int, seen: Observation, outside: Mapping[int, str] | None = None
    ) -> Self:
        """Gives every wanted or existing worker a place in the ledger."""
        length = max([size, *(m.slot.index + 1 for m in seen.members if m.slot.role is Role.WORKER)])
        workers = ledger.workers + [0] * (length - len(ledger.workers))
        return cls(ledger.replace(workers=workers), size, seen, outside or {})

    def note(self, **changes: Any) -> Self:
        return replace(self, ledger=self.ledger.replace(**changes))

    @property
    def tracker(self) -> Slot:
        """The member that serves the tracker's API."""
        return Slot(Role.WORKER if self.seen.hosted else Role.TRACKER, 0, self.ledger.tracker)

    @property
    def _first_worker(self) -> int:
        return 0 if self.seen.hosted else 1

    @cached_property
    def slots(self) -> list[Slot]:
        """The tracker, then every worker that there ever was."""
        workers = [Slot(Role.WORKER, *place) for place in enumerate(self.ledger.workers)]
        return workers if self.seen.hosted else [self.tracker, *workers]

    @property
    def wanted(self) -> list[Slot]:
        return [*self.slots[: self._first_worker], *self.workers]

    @property
    def workers(self) -> list[Slot]:
        return [slot for slot in self._seated if slot.index not in self.outside]

    @property
    def _seated(self) -> list[Slot]:
        return self.slots[self._first_worker :][: self.size]

    @property
    def surplus(self) -> list[Slot]:
        return self.slots[self._first_worker + self.size :]

    @property
    def report(self) -> Report | None:
        return self.seen.report

    @property
    def ranks(self) -> list[RankReport]:
        """Those of the report that members run."""
        return [rank for rank in self.report.ranks if rank.index not in self.outside] if self.report else []

    @cached_property
    def _members(self) -> dict[Slot, Member]:
        return {member.slot: member for member in self.seen.members}

    @cached_property
    def _newest(self) -> dict[str, int]:
        """The highest attempt of each member that is known to have existed."""
        started = set(self.ledger.started)
        known = [
            *self._members,
            *(slot for slot in self.slots if slot.name in started),
            *(Slot(Role.WORKER, rank.index, rank.attempt) for rank in self.ranks),
        ]
        return {slot.name: slot.attempt for slot in sorted(known)}

    def member(self, slot: Slot) -> Member | None:
        return self._members.get(slot)

    def state(self, slot: Slot) -> State | None:
        member = self.member(slot)
        return member.state if member else None

    def was_started(self, slot: Slot) -> bool:
        return self._newest.get(slot.name, -1) >= slot.attempt

    def was_succeeded(self, slot: Slot) -> bool:
        """Whether a supervisor started a later attempt, and died before it could store that."""
        return self._newest.get(slot.name, -1) > slot.attempt

    def is_former(self, member: Member) -> bool:
        slot = member.slot
        current = self.ledger.tracker if slot.role is Role.TRACKER else self.ledger.workers[slot.index]
        return slot.attempt < current

    def advance(self, slots: Iterable[Slot]) -> Self:
        """Makes the attempt after each of `slots` the current one."""
        following = {slot.name: slot.attempt + 1 for slot in slots}
        if not following:
            return self
        attempts = [following.get(slot.name, slot.attempt) for slot in self.slots]
        tracker, workers = attempts[0], attempts[self._first_worker :]
        started = [name for name in self.ledger.started if name not in following]
        ledger = self.ledger.replace(tracker=tracker, workers=workers, started=started)
        seen = replace(self.seen, report=None, silent_for=0) if self.tracker.name in following else self.seen
        return replace(self, ledger=ledger, seen=seen)

    def catch_up(self) -> Self:
        """Takes on the replacements that were started and never stored, without counting them."""
        return self.advance(
            replace(slot, attempt=self._newest[slot.name] - 1)
            for slot in self.slots
            if self.was_succeeded(slot)
        )

    def retire(self, slots: Iterable[Slot]) -> Self:
        """Lets members go without calling it a loss."""
        return self.advance(
            replace(slot, attempt=self._newest[slot.name]) for slot in slots if self.was_started(slot)
        )

    def close(self) -> Ledger:
        """The ledger to store."""
        return self.ledger.replace(started=[slot.name for slot in self.slots if self.was_started(slot)])

    def seats(self) -> list[Seat]:
        return [self._seat(slot) for slot in self._seated]

    def _seat(self, slot: Slot) -> Seat:
        member = self.member(slot)
        if member and member.gone:
            return Seat(attempt=slot.attempt, state="Exited")
        return Seat(
            attempt=slot.attempt, state="Running" if self.state(slot) is State.RUNNING else "Starting"
        )
