"""Tells the tracker what a rank is about to do, and what that will take.

A kill for memory gives no warning and may come between two heartbeats, so each step is told beforehand.
"""

import contextlib
import math
from collections.abc import Iterator

from xgbjob_api.protocol.report import Step
from xgbjob_api.sizing import Room, Workload, fewest_workers, needs
from xgbjob_worker.protocol import NextStep
from xgbjob_worker.rank.tracker_client import TrackerClient, TrackerPeers, route


class Steps:
    """A rank's current step and workload. Only its main thread uses them. With no tracker, nobody is told."""

    def __init__(self, tracker: TrackerClient | None = None, room: Room | None = None) -> None:
        self.room = room or Room()
        self._tracker = tracker
        self._next = NextStep(step=Step.LOADING)
        self._measured: Workload | None = None
        self._loading: TrackerPeers | None = None

    def begin(self, step: Step) -> None:
        self._tell(self._next.replace(step=step))

    @contextlib.contextmanager
    def loading(self, peers: TrackerPeers) -> Iterator[None]:
        """Begins a load. In it, `expect` holds the rank for as long as its job has shrunk too far."""
        self.begin(Step.LOADING)
        self._loading = peers
        try:
            yield
        finally:
            self._loading = None

    def expect(self, workload: Workload, ranks: int, *, rough: bool = False) -> None:
        """Estimates what the job needs, from what is now known of its work on this many ranks.

        A `rough` workload goes by the files' sizes, and does not replace one that is known from rows.
        """
        if not rough:
            self._measured = workload
        workload = self._measured or workload
        workers, floor = math.ceil(ranks / max(1, workload.gpus)), fewest_workers(workload, self.room)
        self._tell(self._next.replace(needs=needs(workload, workers), floor=floor, rough=not self._measured))
        if (
            (peers := self._loading)
            and peers.tracker.instructions.shrunk
            and floor
            and workers < floor.workers
        ):
            peers.tracker.ask(route("room", world=peers.world), self._next.encode(), wanted=peers.wanted)

    def _tell(self, message: NextStep) -> None:
        self._next = message
        if self._tracker:
            self._tracker.mention("step", message.encode())
