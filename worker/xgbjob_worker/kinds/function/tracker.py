"""The tracker's side of a remote function."""

from collections.abc import Sequence

from xgbjob_api.protocol.report import Report, Stage
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.protocol import TaskResult
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.tracker import Tracker


class FunctionTracker(Tracker):
    """A tracker with no checkpoints and no output: what the function returns leaves in the final report."""

    keeps_logs = False

    def open_storage(self, fingerprint: Fingerprint) -> None:
        """Opens nothing."""

    def describe(self, report: Report, ranks: Sequence[RankState]) -> Report:
        """Hides the stage `Loading`, since nobody needs to hear of the moment that it takes."""
        return report.replace(stage=Stage.GATHERING) if report.stage is Stage.LOADING else report

    def is_done(self, ranks: Sequence[RankState]) -> bool:
        """Whether all ranks have returned, or one has raised. The others may be waiting for that one."""
        return super().is_done(ranks) or any(rank.result and rank.result.failure for rank in ranks)

    def conclude(self, report: Report, results: Sequence[TaskResult]) -> Report:
        """Reports the first exception, or else what rank 0 returned."""
        result = next((result for result in results if result.failure), results[0])
        stage = Stage.FAILED if result.failure else Stage.SUCCEEDED
        return report.replace(stage=stage, failure=result.failure, answer=result.answer)
