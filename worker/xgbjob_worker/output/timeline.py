"""Where a job's time goes, and why it had to recover, for its report."""

from collections.abc import Iterable
from typing import Any

from pydantic import ConfigDict, Field

from xgbjob_api.base import Record
from xgbjob_api.ledger import Loss
from xgbjob_worker.protocol import Activity

INTERRUPTED = "Interrupted"
"""The reason of a recovery in which no replica was lost, as when the job was scaled or suspended."""
MOST_LOSSES = 16
"""How many causes one recovery names."""


class RecoveryTiming(Record):
    """One interruption of the job, and how long it took until work went on."""

    model_config = ConfigDict(frozen=False)

    round: int
    """The round that the job went on from."""
    trial: int | None = None
    """The trial that this round is of, if any."""
    seconds: float = 0
    noticed: str = ""
    """What the tracker itself saw."""
    losses: list[Loss] = Field(default_factory=list)
    """What the supervisor knows."""

    def summary(self) -> dict[str, Any]:
        """Its entry in report.json."""
        causes = [loss.document() for loss in self.losses]
        return {
            "round": self.round,
            **({"trial": self.trial} if self.trial else {}),
            "seconds": round(self.seconds, 2),
            "causes": causes or [{"reason": INTERRUPTED, "message": self.noticed}],
        }


class Size(Record):
    """The number of workers from some moment on."""

    seconds: float
    """The job's time until then, as its `timings` count it."""
    round: int
    workers: int


class Timeline(Record):
    """Adds up the seconds that a job spends on each activity and each recovery."""

    model_config = ConfigDict(frozen=False)

    seconds: dict[str, float] = Field(default_factory=dict)
    """By rank 0's activity, or `recovering` from the end of a generation until work goes on."""
    recoveries: list[RecoveryTiming] = Field(default_factory=list)
    sizes: list[Size] = Field(default_factory=list)
    recovering: bool = False
    lost: dict[str, int] = Field(default_factory=dict)
    """The latest attempt of each replica whose loss has been noted."""

    def interrupt(self, round_: int, noticed: str) -> None:
        """Begins a recovery, unless one is under way."""
        if not self.recovering:
            self.recovering = True
            self.recoveries.append(RecoveryTiming(round=round_, noticed=noticed))

    def explain(self, losses: Iterable[Loss], round_: int) -> list[Loss]:
        """Gives the latest recovery those of the supervisor's losses that are new, and returns them.

        A loss before the first generation has ended none, and so begins a recovery itself.
        """
        new = [loss for loss in losses if loss.attempt > self.lost.get(loss.replica, -1)]
        for loss in new:
            if not self.recoveries:
                self.interrupt(round_, loss.message)
            self.lost[loss.replica] = loss.attempt
            if len(known := self.recoveries[-1].losses) < MOST_LOSSES:
                known.append(loss)
        return new

    def resume(self, round_: int, workers: int, trial: int | None = None) -> None:
        """Notes the round that a new generation starts from, and its workers."""
        if not self.sizes or self.sizes[-1].workers != workers:
            seconds = round(sum(self.seconds.values()), 2)
            self.sizes.append(Size(seconds=seconds, round=round_, workers=workers))
        if self.recovering:
            self.recoveries[-1].round, self.recoveries[-1].trial = round_, trial

    def spend(self, seconds: float, activity: Activity) -> None:
        """Counts time. A recovery lasts until rank 0 boosts or scores again."""
        self.recovering &= activity not in (Activity.BOOSTING, Activity.SCORING)
        if self.recovering:
            self.recoveries[-1].seconds += seconds
        key = "recovering" if self.recovering else activity.value
        self.seconds[key] = self.seconds.get(key, 0) + seconds
