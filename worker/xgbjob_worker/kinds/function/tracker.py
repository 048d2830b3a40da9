"""The tracker of a function's job. It has no checkpoints and no output: the answer leaves in the report."""

from xgbjob_api.protocol.report import Report, Stage
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.tracker.job import Job
from xgbjob_worker.tracker.membership import RankState


class Call(Job):
    def open(self, fingerprint: Fingerprint) -> None:
        """There is nothing to take up."""

    def report(self) -> Report:
        """Nobody needs to hear of the moment that it takes to load a call."""
        report = super().report()
        return report.replace(stage=Stage.GATHERING) if report.stage is Stage.LOADING else report

    def _is_done(self, members: list[RankState]) -> bool:
        return super()._is_done(members) or any(m.outcome and m.outcome.failure for m in members)

    def _conclude(self, members: list[RankState]) -> Report:
        with self.lock:
            report, outcomes = self.report(), [member.outcome for member in members if member.outcome]
        outcome = next((outcome for outcome in outcomes if outcome.failure), outcomes[0])
        stage = Stage.FAILED if outcome.failure else Stage.SUCCEEDED
        return report.replace(stage=stage, failure=outcome.failure, answer=outcome.answer)
