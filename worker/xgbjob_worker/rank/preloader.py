"""The thread that loads a rank's shard for a new number of ranks, while the rank trains on the old one."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from xgbjob_worker.protocol import Changeover, Dismissed, Place, Preload
from xgbjob_worker.rank.task import Task
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, TrackerPeers
from xgbjob_worker.rank.watchdog import CurrentWork

log = logging.getLogger(__name__)


class Preloader:
    """Has the task preload when the job is scaled. It alone writes the progress' `preload`."""

    def __init__(
        self, tracker: TrackerClient, work: CurrentWork, peers: Callable[[Place], TrackerPeers]
    ) -> None:
        """`peers` gives those of a rank in some place."""
        self._tracker = tracker
        self._work = work
        self._peers = peers
        self._woken = threading.Event()
        self._loading = threading.Lock()

    def wake(self) -> None:
        """Has the thread look at the instructions."""
        self._woken.set()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Waits for a preload that is under way, and begins no other. The block's `load` uses it up."""
        with self._loading:
            self._work.progress.preload = None
            yield

    def run(self) -> NoReturn:
        while True:
            self._woken.wait()
            self._woken.clear()
            with self._loading:
                if task := self._work.task:
                    self._follow_instructions(task)

    def _follow_instructions(self, task: Task) -> None:
        instructions, progress = self._tracker.instructions, self._work.progress
        place = instructions.place
        if progress.preload and instructions.world and place != progress.preload.place:
            progress.preload = None
            task.drop_preloaded()
        expected = instructions.changeover is Changeover.EXPECTED and not progress.preload
        if expected and place and place != self._work.loaded_for:
            with contextlib.suppress(Interrupted):
                progress.preload = Preload(place=place, loaded=self._preload(task, place))

    def _preload(self, task: Task, place: Place) -> bool:
        """Whether the task could preload. If its error lasts, the load after the changeover reports it."""
        try:
            task.preload(self._peers(place))
        except (Interrupted, Dismissed):
            raise
        except Exception as error:
            log.info("Training stops before the rows for %d ranks are loaded: %s", place.world, error)
            return False
        return True
