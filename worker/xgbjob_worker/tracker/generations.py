"""When a generation starts and ends.

A generation is one communicator over one set of processes. It starts once all ranks have loaded their shards
and sent their finished rounds, and it ends for good as soon as one of them drops out. One that is training
makes way for other ranks by a changeover: see `changeover.py`.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from xgbjob_worker.protocol import Activity, Changeover, Generation
from xgbjob_worker.tracker import watchdog
from xgbjob_worker.tracker.changeover import ChangeoverPlan
from xgbjob_worker.tracker.fruitless import FruitlessGenerations
from xgbjob_worker.tracker.membership import Membership, RankState
from xgbjob_worker.tracker.rendezvous import Rendezvous, RendezvousRunner

log = logging.getLogger(__name__)

GPU_TIMEOUT_SECONDS = 1800
CPU_TIMEOUT_SECONDS = 7 * 24 * 3600
"""XGBoost's own limit for one collective call. The watchdog knows better, and comes first."""


@dataclass
class RunningGeneration:
    """The generation that has started and not ended."""

    generation: Generation
    ranks: list[RankState]
    rendezvous: Rendezvous | None
    round: int
    round_at: float
    """When rank 0 was first seen at that round."""
    stall: str | None = None
    """How it has stalled, if it has. Its ranks are then asked to probe each other."""
    plan: ChangeoverPlan | None = None
    """Set while it trains on though it is to end."""

    @property
    def working(self) -> list[RankState]:
        """The ranks that have work. The others sit out."""
        return self.ranks[: self.generation.ranks]

    @property
    def workers(self) -> int:
        return len(self.ranks) // self.ranks[0].identity.ranks_per_worker

    @property
    def activity(self) -> Activity:
        """What its rank 0 is doing. What that did in an earlier generation counts as waiting."""
        heartbeat = self.ranks[0].heartbeat
        in_step = heartbeat.instructions.ended == self.generation.number - 1
        return heartbeat.activity if in_step else Activity.WAITING

    @property
    def can_change_over(self) -> bool:
        """Whether it has begun to train. Until then nothing is gained by letting it go on."""
        begun = self.plan is not None or self.activity in (Activity.BOOSTING, Activity.SCORING)
        return self.generation.changes_over and begun


class Generations:
    """Owns the running generation, and counts those that are over."""

    def __init__(
        self,
        membership: Membership,
        rendezvous: RendezvousRunner,
        fruitless: FruitlessGenerations,
        on_end: Callable[[str], None],
        *,
        changes_over: bool,
    ) -> None:
        self.current: RunningGeneration | None = None
        self.ended = 0
        self._membership = membership
        self._rendezvous = rendezvous
        self._on_end = on_end
        self._changes_over = changes_over
        self._fruitless = fruitless

    def includes(self, rank: RankState) -> bool:
        return self.current is not None and rank in self.current.ranks

    def is_first(self, rank: RankState) -> bool:
        """Whether this is rank 0: that of the running generation, or else that of the next."""
        return rank is self.current.ranks[0] if self.current else self._membership.rank_of(rank) == 0

    @property
    def plan(self) -> ChangeoverPlan | None:
        return self.current.plan if self.current else None

    def changeover(self, rank: RankState) -> Changeover:
        """What this rank should be told of the end of its generation."""
        return self.plan.state if self.plan and self.includes(rank) else Changeover.NONE

    def start_if_ready(self, round_: int, now: float) -> bool:
        """Starts a generation if all ranks wait for one and their rendezvous is up. True if it did."""
        world = self._membership.world
        if self.current or not world:
            return False
        ranks = self._membership.current
        if len(ranks) < world or any(rank.waiting_in != self._membership.place(rank) for rank in ranks):
            if self._changes_over and world > 1:  # Such a job is sure to want one, and its start takes time.
                self._rendezvous.reserve(world)
            return False
        loaded = ranks[0].loaded
        assert loaded
        self._fruitless.note_start(ranks, round_)
        rendezvous, arguments = None, {}
        if loaded.ranks > 1 and loaded.communicator:
            if (rendezvous := self._rendezvous.take(loaded.ranks)) is None:
                return False
            timeout = GPU_TIMEOUT_SECONDS if ranks[0].on_gpu else CPU_TIMEOUT_SECONDS
            arguments = rendezvous.arguments | {"dmlc_timeout": timeout}
        generation = Generation(
            number=self.ended + 1, ranks=loaded.ranks, rabit=arguments, changes_over=self._changes_over
        )
        self._membership.displaced.clear()
        self._rendezvous.reserve(0)
        for rank in ranks:
            rank.enter_generation(now)
        self.current = RunningGeneration(generation, ranks, rendezvous, round_, now)
        log.info("Generation %d starts with %d ranks, at round %d", generation.number, loaded.ranks, round_)
        return True

    def end(self, cause: str, now: float, *, broken: bool = True) -> None:
        """Ends the running generation, if there is one. One that is stopped or resized is not `broken`."""
        if (running := self.current) is None:
            return
        log.info("Generation %d ends: %s", running.generation.number, cause)
        self.current, self.ended = None, running.generation.number
        if broken and len(running.ranks) == self._membership.world:
            self._fruitless.note_break(running.ranks, cause)
        for rank in running.ranks:
            rank.worked_at = now
        if running.rendezvous:
            self._rendezvous.stop(running.rendezvous)
        self._on_end(cause)

    def close(self, cause: str, now: float) -> None:
        """Ends the running generation, with none to follow."""
        self._rendezvous.reserve(0)
        self.end(cause, now, broken=False)

    def stop(self, cause: str, now: float) -> None:
        """Like `close`, but at the end of the round, if the ranks boost and that comes soon."""
        running = self.current
        if running and running.can_change_over and running.activity != Activity.SCORING:
            self._plan(running, cause).limit(0, now)
            self._follow_plan(running, now)
        else:
            self.close(cause, now)

    def note_notice(self, rank: RankState, seconds: float, now: float) -> None:
        """Notes that a rank of the running generation has had SIGTERM, and can stay for so long."""
        assert self.current
        if rank.terminated_at is None:
            rank.terminated_at = now
            self._plan(self.current, f"{rank.name} is being replaced").limit(seconds, now)

    def note_stop(self, rank: RankState, now: float) -> None:
        """Notes that a rank has stopped at a round's end. The last to do so ends the generation."""
        if (running := self.current) and (plan := running.plan):
            plan.stopped.add(rank)
            if plan.stopped.issuperset(running.working):
                self.end(plan.cause, now)

    def review(self, now: float) -> None:
        """Ends the running generation or plans its changeover, if its ranks are no longer the job's."""
        if (running := self.current) is None:
            return
        membership, cause = self._membership, None
        if len(running.ranks) != membership.world:
            cause = "the number of workers has changed"
        elif gone := [rank for rank in running.ranks if not membership.is_current(rank)]:
            cause = f"{gone[0].name} is being replaced"
        elif running.ranks != membership.current:
            cause = "the workers have changed places"
        if cause and not running.can_change_over:
            self.end(cause, now)
        elif cause or (running.plan and running.plan.is_bound):
            self._plan(running, cause or "")
            if (ranks := self._next_size(running)) > 1:
                self._rendezvous.reserve(ranks)
            self._follow_plan(running, now)
        elif running.plan:  # It has been scaled back.
            running.plan = None
            self._rendezvous.reserve(0)

    def investigate_stall(self, now: float, timeout: float) -> bool:
        """Ends a stalled generation, once its ranks have probed each other. True while it is stalled."""
        if (running := self.current) is None:
            return False
        ranks = running.working
        if ranks[0].heartbeat.round != running.round:
            running.round, running.round_at = ranks[0].heartbeat.round, now
        again = self._fruitless.broken > 0
        running.stall = running.stall or watchdog.stall_of(ranks, running.round_at, now, timeout, again=again)
        probers = [rank.heartbeat for rank in ranks if rank.heartbeat.address]
        if running.stall and all(heartbeat.unreachable is not None for heartbeat in probers):
            cut_off = list(watchdog.cut_off(ranks))
            for unhealthy in cut_off:
                self._membership.mark_unhealthy(unhealthy)
            self.end(cut_off[0].message if cut_off else running.stall, now)
        return running.stall is not None

    def probes(self, rank: RankState) -> dict[int, tuple[str, int]]:
        """The addresses that this rank should try to reach, by rank. Empty unless there is a stall."""
        if not (self.current and self.current.stall):
            return {}
        peers = ((number, peer) for number, peer in enumerate(self.current.working) if peer is not rank)
        return {number: peer.heartbeat.address for number, peer in peers if peer.heartbeat.address}

    def _plan(self, running: RunningGeneration, cause: str) -> ChangeoverPlan:
        """The generation's plan. The first cause stands."""
        if running.plan is None:
            log.info("Generation %d trains on until a changeover: %s", running.generation.number, cause)
            running.plan = ChangeoverPlan(cause, running.ranks, self._membership)
        return running.plan

    def _follow_plan(self, running: RunningGeneration, now: float) -> None:
        assert running.plan
        if obstacle := running.plan.update(now):
            self.end(obstacle, now)

    def _next_size(self, running: RunningGeneration) -> int:
        """How many ranks are likely to have work in the next generation."""
        world = self._membership.world
        return running.generation.ranks if len(running.ranks) == world else world
