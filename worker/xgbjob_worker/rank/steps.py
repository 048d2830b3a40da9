"""Tells the tracker what a rank is about to do, and what that will take.

A kill for memory gives no warning and may come between two heartbeats, so each step is told beforehand.
"""

import math

from xgbjob_api.protocol.report import Step
from xgbjob_api.sizing import Workload, needs
from xgbjob_worker.protocol import NextStep
from xgbjob_worker.rank.tracker_client import TrackerClient


class Steps:
    """A rank's current step and workload. Only its main thread uses them. With no tracker, nobody is told."""

    def __init__(self, tracker: TrackerClient | None = None) -> None:
        self._tracker = tracker
        self._next = NextStep(step=Step.LOADING)

    def begin(self, step: Step) -> None:
        self._tell(self._next.replace(step=step))

    def expect(self, workload: Workload, ranks: int) -> None:
        """Estimates what the job needs, from what is now known of its work on this many ranks."""
        self._tell(self._next.replace(needs=needs(workload, math.ceil(ranks / max(1, workload.gpus)))))

    def _tell(self, message: NextStep) -> None:
        self._next = message
        if self._tracker:
            self._tracker.mention("step", message.encode())
