"""The thread that sends a rank's output to the tracker, which keeps it when the pod is gone."""

import time
from typing import NoReturn

from xgbjob_worker.log_capture import LogCapture
from xgbjob_worker.log_tails import Attempt
from xgbjob_worker.rank.tracker_client import TrackerClient, route

PAUSE_SECONDS = 0.5
"""The least time between two requests. A line that follows a silence is sent at once."""
ANSWER_SECONDS = 1


class LogSender:
    """Sends each line once to each tracker. Any thread may `send`: the tracker drops what it already has."""

    def __init__(self, tracker: TrackerClient) -> None:
        identity = tracker.identity
        self.capture = LogCapture(Attempt(f"worker-{identity.index}", identity.attempt))
        self._tracker = tracker
        self._sent = "", ""
        """The tracker that was last sent lines, and the time of the last of them."""

    def run(self) -> NoReturn:
        while True:
            self.capture.written.wait()
            self.capture.written.clear()
            self.send()
            time.sleep(PAUSE_SECONDS)

    def wake(self) -> None:
        """Has the thread look whether there is a new tracker, which may lack what the last one was sent."""
        self.capture.written.set()

    def send(self, *, last: bool = False) -> None:
        """Tries once to send what the tracker lacks. `last` says that the process is about to exit."""
        tracker, (known_to, until) = self._tracker.instructions.tracker, self._sent
        lines = self.capture.since(until if tracker == known_to else "")
        if not (lines or (last and until)):
            return
        path = route("log", last=1) if last else "log"
        body = b"".join(line.encode() for line in lines)
        if self._tracker.send(path, body, tracker, ANSWER_SECONDS) is None:
            self.wake()
        elif lines:
            self._sent = tracker, lines[-1].time
