"""When a generation starts and ends.

A generation is one communicator over one set of processes. It starts once every seat's ranks have loaded
their share and handed over their rounds, and it ends for good as soon as one of them drops out.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.protocol import Generation
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.membership import Membership, RankState
from xgbjob_worker.tracker.rabit import Rendezvous

log = logging.getLogger(__name__)

FRUITLESS_LIMIT = 5
"""Generations of the same processes that may break without a new round, before the job fails."""
GPU_TIMEOUT_SECONDS = 1800
CPU_TIMEOUT_SECONDS = 7 * 24 * 3600
"""XGBoost's own limit for one collective call. On CPUs the watchdog knows better."""


@dataclass
class Running:
    generation: Generation
    members: list[RankState]
    rabit: Rendezvous | None
    round: int
    round_at: float
    probing: bool = False


class Generations:
    def __init__(
        self, membership: Membership, meet: Callable[[int], Rendezvous], on_end: Callable[[], None]
    ) -> None:
        self.current: Running | None = None
        self.ended = 0
        self._membership = membership
        self._meet = meet
        self._on_end = on_end
        self._last_start: tuple[list[RankState], int] | None = None
        self._fruitless = 0
        self._last_cause = ""

    def includes(self, rank_state: RankState) -> bool:
        return self.current is not None and rank_state in self.current.members

    def start_if_ready(self, round_: int, now: float) -> bool:
        world = self._membership.world
        if self.current or not world:
            return False
        members = self._membership.seated
        if len(members) < world or any(member.waiting_in != world for member in members):
            return False
        self._count_fruitless(members, round_)
        assert members[0].loaded
        ranks = members[0].loaded.ranks
        rabit = self._meet(ranks) if ranks > 1 and members[0].loaded.communicator else None
        timeout = GPU_TIMEOUT_SECONDS if members[0].on_gpu else CPU_TIMEOUT_SECONDS
        arguments = rabit.arguments | {"dmlc_timeout": timeout} if rabit else {}
        generation = Generation(number=self.ended + 1, ranks=ranks, rabit=arguments)
        for member in members:
            member.waiting_in, member.ahead, member.outcome, member.worked = 0, True, None, now
        self.current = Running(generation, members, rabit, round_, now)
        log.info("Generation %d starts with %d ranks, at round %d", generation.number, ranks, round_)
        return True

    def end(self, cause: str, now: float) -> None:
        if (running := self.current) is None:
            return
        log.info("Generation %d ends: %s", running.generation.number, cause)
        self.current, self.ended, self._last_cause = None, running.generation.number, cause
        for member in running.members:
            member.worked = now
        if running.rabit:
            running.rabit.stop()
        self._on_end()

    def end_if_incomplete(self, now: float) -> None:
        if (running := self.current) is None:
            return
        if len(running.members) != self._membership.world:
            self.end("the number of workers has changed", now)
        elif gone := [
            member for member in running.members if not self._membership.holds_worker_state(member)
        ]:
            self.end(f"{gone[0].name} is being replaced", now)

    def investigate_stall(self, now: float, timeout: float) -> bool:
        """Ends a stalled generation, once its ranks have probed each other. True while it is stalled."""
        if (running := self.current) is None:
            return False
        members = running.members[: running.generation.ranks]
        if members[0].heartbeat.round != running.round:
            running.round, running.round_at = members[0].heartbeat.round, now
        running.probing = watchdog.stalled(members, running.round_at, now, timeout) or running.probing
        probers = [member.heartbeat for member in members if member.heartbeat.address]
        if running.probing and all(heartbeat.unreachable is not None for heartbeat in probers):
            if unhealthy := watchdog.cut_off(members):
                self._membership.blame(unhealthy)
            self.end(
                unhealthy.message if unhealthy else f"the ranks waited for each other for {timeout:g} s", now
            )
        return running.probing

    def probes(self, rank_state: RankState) -> dict[int, tuple[str, int]]:
        if not (self.current and self.current.probing):
            return {}
        peers = self.current.members[: self.current.generation.ranks]
        return {
            p.identity.rank: p.heartbeat.address for p in peers if p is not rank_state and p.heartbeat.address
        }

    def _count_fruitless(self, members: list[RankState], round_: int) -> None:
        self._fruitless = self._fruitless + 1 if self._last_start == (members, round_) else 0
        self._last_start = (members, round_)
        if self._fruitless >= FRUITLESS_LIMIT:
            raise JobError(
                Reason.COMMUNICATION_FAILED,
                f"The ranks lost each other {FRUITLESS_LIMIT} times in a row at round {round_}. Workers must "
                f"reach each other and the tracker on every TCP port. The last time, {self._last_cause}",
            )
