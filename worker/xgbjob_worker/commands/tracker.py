"""`xgbjob-tracker`: serves one job until it is deleted, so that its final report is never missed."""

import logging
import os
import signal
import socket
import sys
import threading
from pathlib import Path

from xgbjob_api.protocol.launch import EXIT_TERMINATED, Assignment, TrackerLaunch
from xgbjob_worker import logs
from xgbjob_worker.http import listen
from xgbjob_worker.registry import tracker_class
from xgbjob_worker.tracker.clock import TICK_SECONDS
from xgbjob_worker.tracker.tracker import Tracker

log = logging.getLogger(__name__)


def main() -> None:
    code = run(TrackerLaunch.from_environment(os.environ))
    sys.stderr.flush()
    os._exit(code)  # A thread may be waiting for storage that will never answer.


def run(launch: TrackerLaunch, listener: socket.socket | None = None) -> int:
    """Runs the tracker until SIGTERM, and returns its exit code. A parent may have opened its `listener`."""
    logs.start()
    threading.excepthook = _crash
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=terminated.set).start())
    listener = listener or listen(launch.host, launch.port)
    assignment = Assignment.model_validate_json(Path(launch.assignment_file).read_bytes())
    tracker: Tracker = tracker_class(assignment.spec)(assignment, launch)
    tracker.job.logs.own.start()
    tracker.serve(listener, Path(launch.token_file).read_text().strip())
    while not terminated.wait(TICK_SECONDS):
        with tracker.job.lock:
            tracker.job.tick()
    tracker.job.drain()
    tracker.job.logs.close()
    return EXIT_TERMINATED


def _crash(failure: threading.ExceptHookArgs) -> None:
    """Exits when any thread raises. The tracker is then replaced, which costs no round."""
    log.error("The tracker crashed", exc_info=failure.exc_value)
    os._exit(1)
