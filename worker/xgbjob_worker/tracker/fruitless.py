"""Counts the generations that break with no new round, so that a lasting fault ends the job.

Such a fault replaces no pod, so no supervisor counts it. The count goes by pods, since a stuck rank restarts
in its own, and it is stored for the next tracker. Any new pod clears it, so lost nodes never add up.
"""

from collections.abc import Sequence

from pydantic import ConfigDict, Field

from xgbjob_api.base import Record
from xgbjob_api.protocol.report import WorkerId
from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.tracker.membership import RankState

MOST_FRUITLESS = 5
"""How many generations of the same pods may break without a new round, before the job fails."""

_ADVICE = "Workers must reach each other and the tracker on every TCP port."
_GPU_ADVICE = (
    " NCCL must also find the right interface (NCCL_SOCKET_IFNAME) and room in /dev/shm. With "
    "NCCL_DEBUG=WARN in spec.env, the workers' logs say more. If it is only slow, raise "
    "runPolicy.stallTimeoutSeconds."
)


class FruitlessGenerations(Record):
    """The latest run of generations that the same pods have started from the same round."""

    model_config = ConfigDict(frozen=False)

    workers: list[WorkerId] = Field(default_factory=list)
    """That of each rank."""
    pids: list[int] = Field(default_factory=list)
    round: int = 0
    broken: int = 0
    restarts: int = 0
    """Of ranks in their pods."""
    cause: str = ""
    """Why the last one broke."""
    on_gpu: bool = False

    def note_break(self, ranks: Sequence[RankState], cause: str) -> None:
        self.broken, self.cause = self.broken + 1, cause
        self.on_gpu |= any(rank.on_gpu for rank in ranks)

    def note_error(self, cause: str) -> None:
        """Takes a later word on the last break. NCCL's own error says more than the peers that it cut off."""
        if "NCCL" in cause:
            self.cause = cause

    def note_start(self, ranks: Sequence[RankState], round_: int) -> None:
        """Notes that these ranks are ready to go on from this round. Raises JobError if that is hopeless."""
        workers, pids = [rank.worker for rank in ranks], [rank.identity.pid for rank in ranks]
        if workers == self.workers and round_ <= self.round:
            self.restarts += sum(now != before for now, before in zip(pids, self.pids, strict=True))
        else:
            self.workers, self.broken, self.restarts = workers, 0, 0
        self.pids, self.round = pids, round_
        if self.broken >= MOST_FRUITLESS:
            restarted = f", with {self.restarts} restarts inside their pods" if self.restarts else ""
            raise JobError(
                Reason.COMMUNICATION_FAILED,
                f"The ranks lost each other {self.broken} times in a row at round {round_}{restarted}. "
                f"{_ADVICE}{_GPU_ADVICE if self.on_gpu else ''} The last time, {self.cause}",
            )
