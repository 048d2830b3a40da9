"""Who the job's ranks are, and which processes have the right to speak for them."""

from dataclasses import dataclass, field

from xgbjob_api.protocol.report import Culprit, Seat
from xgbjob_worker.protocol import Identity, Loaded, Orders, Outcome, Pulse
from xgbjob_worker.rank.tracker_client import Dismissed

BUSY_CPU_SECONDS = 0.02
"""The CPU time between two signs of work. A rank that is blocked uses none."""


@dataclass(eq=False)
class Presence:
    """One rank's process, as the tracker knows it. Times are on the tracker's own clock."""

    identity: Identity
    heard: float
    worked: float
    pulse: Pulse = field(default_factory=lambda: Pulse(orders=Orders()))
    loaded: Loaded | None = None
    waiting_in: int = 0
    """The size of the world in which it waits for a generation; 0 if it does not wait."""
    ahead: bool = False
    """Whether it may hold rounds that the tracker lacks."""
    outcome: Outcome | None = None
    party: str | None = None
    _cpu_seconds: float = 0

    @property
    def name(self) -> str:
        return f"party {self.party}" if self.party else f"worker-{self.identity.index}"

    @property
    def on_gpu(self) -> bool:
        return self.pulse.device not in (None, "cpu")

    def take(self, pulse: Pulse, now: float) -> None:
        if pulse.round != self.pulse.round or pulse.cpu_seconds - self._cpu_seconds > BUSY_CPU_SECONDS:
            self.worked, self._cpu_seconds = now, pulse.cpu_seconds
        self.pulse = pulse


class Roster:
    def __init__(self, seats: list[Seat]) -> None:
        self.seats = seats
        self.ranks: dict[int, Presence] = {}
        self.running_since: dict[tuple[int, int], float] = {}
        """When the supervisor first said that a worker runs, by index and attempt."""
        self._ranks_per_worker = 1
        self._culprits: dict[int, Culprit] = {}
        self._attempts: dict[int, int] = {}

    @property
    def world(self) -> int:
        return len(self.seats) * self._ranks_per_worker

    @property
    def seated(self) -> list[Presence]:
        """The ranks that belong in the next generation, in order."""
        return [presence for _, presence in sorted(self.ranks.items()) if self.holds_seat(presence)]

    @property
    def culprits(self) -> list[Culprit]:
        return [
            culprit
            for index, culprit in sorted(self._culprits.items())
            if index < len(self.seats) and culprit.attempt == self._attempts[index]
        ]

    def direct(self, seats: list[Seat], now: float) -> None:
        self.seats = seats
        for index, seat in enumerate(seats):
            self._raise_attempt(index, seat.attempt)
            if seat.state == "Running":
                self.running_since.setdefault((index, seat.attempt), now)

    def hear(self, identity: Identity, now: float) -> Presence:
        """Finds or admits the sender of a request.

        A worker that is being replaced may still hand over its rounds, until its successor appears or it
        is blamed. After that it is shut out, like any earlier attempt.
        """
        presence = self.ranks.get(identity.rank)
        known = presence is not None and presence.identity == identity
        if self._blamed(identity) or (not known and self.superseded(identity.index, identity.attempt)):
            raise Dismissed(f"worker-{identity.index} has been replaced")
        if presence is None or not known:
            presence = self.ranks[identity.rank] = Presence(identity, now, now)
            self._ranks_per_worker = identity.ranks_per_worker
            self._raise_attempt(identity.index, identity.attempt)
        presence.heard = now
        return presence

    def blame(self, culprit: Culprit) -> None:
        self._raise_attempt(culprit.index, culprit.attempt)
        self._culprits[culprit.index] = culprit

    def pardon(self, index: int) -> None:
        """Lets a worker back in that nobody can replace."""
        self._culprits.pop(index, None)

    def next_attempt(self, index: int) -> int:
        return self._attempts.get(index, 0) + 1

    def superseded(self, index: int, attempt: int) -> bool:
        return attempt < self._attempts.get(index, 0)

    def holds_seat(self, presence: Presence) -> bool:
        identity = presence.identity
        current = self.ranks[identity.rank] is presence and identity.index < len(self.seats)
        return (
            current and not self.superseded(identity.index, identity.attempt) and not self._blamed(identity)
        )

    def _blamed(self, identity: Identity) -> bool:
        culprit = self._culprits.get(identity.index)
        return culprit is not None and identity.attempt <= culprit.attempt

    def _raise_attempt(self, index: int, attempt: int) -> None:
        self._attempts[index] = max(attempt, self._attempts.get(index, 0))
