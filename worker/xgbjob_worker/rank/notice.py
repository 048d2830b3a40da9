"""The thread that keeps a rank training after SIGTERM, while its replacement gets ready."""

import contextlib
import logging
import signal
import threading
import time
from typing import NoReturn

from xgbjob_worker.protocol import Activity
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route
from xgbjob_worker.rank.watchdog import CurrentWork

log = logging.getLogger(__name__)

EXIT_SECONDS = 2
"""The end of the grace period, which is left for passing on the rounds and exiting."""
REMIND_SECONDS = 1
"""The time between two reminders of the tracker, and how long it may take to answer one."""


class Notice:
    """Says for how long a rank that has been told to stop may stay in its generation.

    The tracker ends that generation in good time. This thread sees to it that no rank lingers without one.
    """

    def __init__(self, tracker: TrackerClient, work: CurrentWork, grace_seconds: int) -> None:
        self._tracker = tracker
        self._work = work
        self._grace_seconds = grace_seconds
        self._given = threading.Event()
        self._up = threading.Event()

    @property
    def is_up(self) -> bool:
        """Whether the rank must leave even a generation that runs."""
        return self._up.is_set()

    def give(self, number: int) -> None:
        """Takes a signal. Only SIGTERM leaves the rank any time."""
        (self._given if number == signal.SIGTERM else self._up).set()

    def run(self) -> NoReturn:
        while True:
            self._given.wait()
            self._given.clear()
            with contextlib.suppress(Interrupted):
                self._train_on()
            self._up.set()

    def _train_on(self) -> None:
        """Returns once the rank has no more time, or no generation that is worth staying in."""
        group, deadline = self._work.group, time.monotonic() + self._grace_seconds
        at_work = self._work.progress.activity in (Activity.BOOSTING, Activity.SCORING)
        if not (group and group.generation.changes_over and at_work and group.wanted()):
            return
        log.info("Rank %d has been told to stop, and trains on until a changeover", group.rank)
        while group.wanted() and (left := deadline - time.monotonic()) > EXIT_SECONDS:
            self._tell(left)
            self._up.wait(REMIND_SECONDS)

    def _tell(self, seconds: float) -> None:
        """Tells the tracker how long is left. Raises Interrupted if that cannot be reached."""
        until = time.monotonic() + REMIND_SECONDS
        path = route("notice", seconds=seconds)
        self._tracker.ask(path, wanted=lambda: time.monotonic() < until, timeout=2 * REMIND_SECONDS)
