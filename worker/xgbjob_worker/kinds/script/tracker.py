"""The tracker's side of a script."""

from collections.abc import Sequence
from functools import partial

from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import Report
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.http import Request, Response
from xgbjob_worker.kinds.script.requests import ScriptRequest
from xgbjob_worker.kinds.script.state import ScriptState
from xgbjob_worker.tracker.membership import RankState
from xgbjob_worker.tracker.tracker import Tracker


class ScriptTracker(Tracker):
    """A tracker that also stores a script's checkpoint folder, judges its exits and reports its progress."""

    def __init__(self, assignment: Assignment, launch: TrackerLaunch) -> None:
        super().__init__(assignment, launch)
        self._state = ScriptState(assignment.spec)

    def respond_to_rank(self, request: Request) -> Response:
        return ScriptRequest(self.job, request, self._state).respond()

    def open_storage(self, fingerprint: Fingerprint) -> None:
        open_checkpoints = partial(self._state.open_checkpoints, fingerprint)
        self.job.storage.open(fingerprint, resumable=True, open_checkpoints=open_checkpoints)

    def describe(self, report: Report, ranks: Sequence[RankState]) -> Report:
        return self._state.describe(report, ranks)
