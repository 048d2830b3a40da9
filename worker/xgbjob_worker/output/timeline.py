"""Where a job's time goes, for its report."""

from pydantic import ConfigDict, Field

from xgbjob_api.base import Record
from xgbjob_worker.protocol import Activity


class RecoveryTiming(Record):
    """One interruption of the job, and how long it took until work went on."""

    model_config = ConfigDict(frozen=False)

    round: int
    """The round that the job went on from."""
    seconds: float = 0


class Timeline(Record):
    """Adds up the seconds that a job spends on each activity and each recovery."""

    model_config = ConfigDict(frozen=False)

    seconds: dict[str, float] = Field(default_factory=dict)
    """By rank 0's activity, or `recovering` from the end of a generation until work goes on."""
    recoveries: list[RecoveryTiming] = Field(default_factory=list)
    recovering: bool = False

    def interrupt(self, round_: int) -> None:
        """Begins a recovery, unless one is under way."""
        if not self.recovering:
            self.recovering = True
            self.recoveries.append(RecoveryTiming(round=round_))

    def resume(self, round_: int) -> None:
        """Notes the round that a new generation starts from."""
        if self.recovering:
            self.recoveries[-1].round = round_

    def spend(self, seconds: float, activity: Activity) -> None:
        """Counts time. A recovery lasts until rank 0 boosts or scores again."""
        self.recovering &= activity not in (Activity.BOOSTING, Activity.SCORING)
        if self.recovering:
            self.recoveries[-1].seconds += seconds
        key = "recovering" if self.recovering else activity.value
        self.seconds[key] = self.seconds.get(key, 0) + seconds
