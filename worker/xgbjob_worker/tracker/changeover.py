"""When a generation that trains on should make way for the next.

Its ranks are no longer the job's, since a worker has had notice or the job has been scaled. It goes on while
the *standbys*, the new ranks, load and prepare. Then it stops at the end of a round: once they are all ready,
or else in time for the first of its workers that must go.
"""

import math

from xgbjob_worker.protocol import Changeover, Place, Preload
from xgbjob_worker.tracker.membership import Membership, RankState

STOP_SECONDS = 5
"""How long the ranks get to stop at a round's end, when time is short. After that they are cut off."""
EXIT_SECONDS = 2
"""The end of a worker's notice, which is left for it to pass on its rounds and exit."""
SILENT_SECONDS = 4
"""After how long without a heartbeat a leaving rank counts as gone."""
SUPERVISOR_SECONDS = 5
"""How long a rank that has had SIGTERM trains on with no replacement made, as when its job is deleted."""


class ChangeoverPlan:
    """The end of one generation, from when it is foreseen. Times are on the tracker's own clock."""

    def __init__(self, cause: str, ranks: list[RankState], membership: Membership) -> None:
        self.cause = cause
        self.state = Changeover.EXPECTED
        self.stopped: set[RankState] = set()
        """The ranks that have stopped at a round's end, and wait for the others to."""
        self._ranks = ranks
        self._places = {rank: Place(rank=number, world=len(ranks)) for number, rank in enumerate(ranks)}
        self._membership = membership
        self._cut_off_at = math.inf

    @property
    def is_bound(self) -> bool:
        """Whether the changeover can no longer be called off."""
        return self._cut_off_at < math.inf or self.state is Changeover.DUE

    def limit(self, notice_seconds: float, now: float) -> None:
        """Has the generation end within a notice that begins now. With 0 it stops as soon as it can."""
        self._cut_off_at = min(self._cut_off_at, now + max(notice_seconds - EXIT_SECONDS, STOP_SECONDS))

    def update(self, now: float) -> str | None:
        """Makes the changeover due if the facts call for it. Returns why the ranks cannot wait for it."""
        membership = self._membership
        for rank in self._ranks:
            current, leaving = membership.is_current(rank), membership.leaving(rank)
            if not current and not membership.may_train_on(rank):
                return f"{rank.name} is being replaced"
            if (not current or rank.terminated_at is not None) and is_silent(rank, now):
                return f"{rank.name} has gone before the changeover"
            if leaving and leaving.seconds is not None:
                self.limit(leaving.seconds, now)
            if current and self._waits_in_vain(rank, now):
                self.limit(0, now)
            if current and self._has_preloaded(rank, loaded=False):  # Nobody must go, so the round may last.
                self.state = Changeover.DUE
        if now > self._cut_off_at:
            return f"{self.cause}, and its round has not ended in time"
        round_seconds = self._ranks[0].heartbeat.round_seconds or 0
        if now + STOP_SECONDS + 2 * round_seconds >= self._cut_off_at or self._all_are_ready():
            self.state = Changeover.DUE
        return None

    def _all_are_ready(self) -> bool:
        """Whether all ranks of the next generation have done what they can while this one runs."""
        world, following = self._membership.world, self._membership.current

        def is_ready(rank: RankState) -> bool:
            place = self._membership.place(rank)
            if rank not in self._places:
                return rank.waiting_in == place
            has_its_shard = place == self._places[rank] or self._has_preloaded(rank, loaded=True)
            return has_its_shard and rank.terminated_at is None

        return len(following) == world and all(map(is_ready, following))

    def _has_preloaded(self, rank: RankState, *, loaded: bool) -> bool:
        """Whether its try to load its shard of the next generation has ended that way."""
        place = self._membership.place(rank)
        if place is None or place == self._places[rank]:
            return False
        return rank.heartbeat.preload == Preload(place=place, loaded=loaded)

    @staticmethod
    def _waits_in_vain(rank: RankState, now: float) -> bool:
        return rank.terminated_at is not None and now - rank.terminated_at > SUPERVISOR_SECONDS


def is_silent(rank: RankState, now: float) -> bool:
    """Whether a leaving rank is to be taken for gone."""
    return now - rank.heard_at > SILENT_SECONDS
