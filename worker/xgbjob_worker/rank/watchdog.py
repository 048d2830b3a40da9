"""The thread that frees a rank from a generation that is over, or ends a process that cannot be freed."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from xgbjob_api.protocol.launch import EXIT_DISMISSED
from xgbjob_worker.protocol import Place
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.nccl import CallersClock
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.shutdown import EXIT_RESTART
from xgbjob_worker.rank.task import Task

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.1
LEAVE_SECONDS = 10
"""How long a rank that must exit may take to hand over its rounds."""
IDLE_CHECKS = 30
"""How many checks in a row may find a rank idle in a generation that is over.

After a lost peer XGBoost waits in NCCL, or now and then deadlocks with itself. Shutting sockets ends neither.
"""
BUSY_SECONDS = 0.1
"""The CPU time that shows work. The heartbeat takes much less during all those checks."""


@dataclass
class CurrentWork:
    """What a rank's main thread is doing. That thread writes it, and the others read each field once."""

    progress: RankProgress = field(default_factory=RankProgress)
    task: Task | None = None
    group: ProcessGroup | None = None
    """Set while the rank is in a generation."""
    loaded_for: Place | None = None
    """The place whose shard the task holds."""


class Watchdog:
    """Checks on the main thread ten times a second. Only the watchdog's thread changes its fields."""

    def __init__(
        self, work: CurrentWork, must_leave: Callable[[], bool], stuck_seconds: float, *, on_gpu: bool = False
    ) -> None:
        self._cpu_seconds = 0.0
        """The CPU time that watching has taken, which is no sign of work."""
        self._callers = CallersClock() if on_gpu else None
        self._work = work
        self._must_leave = must_leave
        self._stuck_seconds = stuck_seconds
        self._severed_at: float | None = None
        self._leaving_since: float | None = None
        self._idle_checks = 0
        self._cpu_when_busy = 0.0

    def run(self) -> int:
        """Returns the exit code, once the process must end."""
        while True:
            time.sleep(CHECK_SECONDS)
            self._cpu_seconds = time.thread_time()
            used = self._callers.update() if self._callers else time.process_time() - self._cpu_seconds
            if (code := self.check(time.monotonic(), used)) is not None:
                return code

    def work_seconds(self) -> float:
        """The CPU time that shows work. Neither this thread's counts, nor the caller's, nor NCCL's."""
        if self._callers:
            return self._callers.seconds
        return time.process_time() - time.thread_time() - self._cpu_seconds

    def check(self, now: float, cpu_used: float) -> int | None:
        """Checks once, given the CPU time that shows work. Returns an exit code, or None to go on."""
        group = self._work.group
        if group and self._is_stuck(group, now, cpu_used):
            log.warning("Rank %d is stuck in a collective call, and restarts", group.rank)
            return EXIT_RESTART
        if not group:
            self._severed_at = None
        return EXIT_DISMISSED if self._is_late_to_leave(now, in_generation=bool(group)) else None

    def _is_stuck(self, group: ProcessGroup, now: float, cpu_used: float) -> bool:
        """Severs the communicator of a generation that is over, and says whether that has failed to help.

        One that has broken is over too, though the tracker cannot know that until the rank is out of it.
        """
        communicator = group.communicator
        if communicator is None or (group.wanted() and not communicator.error):
            self._severed_at = None
            return False
        communicator.sever()
        if self._severed_at is None or cpu_used - self._cpu_when_busy > BUSY_SECONDS:
            self._cpu_when_busy, self._idle_checks = cpu_used, 0
        if self._severed_at is None:
            self._severed_at = now
        self._idle_checks += 1
        allowed = self._stuck_seconds + 3 * (group.progress.round_seconds or 0)
        return now - self._severed_at > allowed or self._idle_checks > IDLE_CHECKS

    def _is_late_to_leave(self, now: float, *, in_generation: bool) -> bool:
        """Whether a rank that must exit has had its time. One with nothing to stop or hand over gets none."""
        if not self._must_leave():
            return False
        if self._leaving_since is None:
            self._leaving_since = now
        task = self._work.task
        stopping = task.stop_seconds if task and in_generation else 0
        handing_over = LEAVE_SECONDS if stopping or self._work.progress.round else 0
        return now - self._leaving_since >= stopping + handing_over
