"""Keeps a job's estimate of its memory in step with how large its trees turn out."""

from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.workload import rounds_to_grow
from xgbjob_worker.checkpoint.journal import Segment

MEASURED_ROUNDS = 4


class ModelForecast:
    """Measures the latest rounds whenever the rounds have doubled, and takes the coming ones to be alike."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._workload = setup, setup.workload
        self._counted = 0
        """The rounds that the workload's `model_bytes` includes."""

    def resume(self, segments: list[Segment]) -> None:
        """Counts the rounds that a generation starts from."""
        if segments:
            rounds = segments[-1].end
            self._count(rounds, sum(segment.content.size for segment in segments) // rounds, ended=False)

    def update(self, booster: ResumableBooster, *, ended: bool) -> None:
        """Called after each round."""
        done = len(booster.history)
        if ended or done >= 2 * self._counted:
            latest = booster.since(max(self._counted, done - MEASURED_ROUNDS))
            self._count(done, latest.content.size // len(latest.history), ended=ended)

    def _count(self, done: int, round_bytes: int, *, ended: bool) -> None:
        before, setup = self._workload, self._setup
        mean = (round_bytes + (before.round_bytes or round_bytes)) // 2
        self._workload = before.replace(
            rounds=0 if ended else rounds_to_grow(setup.spec, done),
            model_bytes=before.model_bytes + (done - self._counted) * mean,
            round_bytes=round_bytes,
        )
        self._counted = done
        setup.context.steps.expect(self._workload, setup.shard.ranks)
