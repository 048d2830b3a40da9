"""`xgbjob-tracker`: serves one job until it is deleted, so that its final report is never missed."""

import logging
import os
import signal
import socket
import sys
import threading
from functools import partial
from pathlib import Path

from xgbjob_api.protocol.launch import EXIT_TERMINATED, Assignment, TrackerLaunch
from xgbjob_worker import logs
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.function.tracker import Call
from xgbjob_worker.tracker.job import TICK_SECONDS, Job
from xgbjob_worker.tracker.rabit import Rabit
from xgbjob_worker.tracker.server import Server

log = logging.getLogger(__name__)


def main() -> None:
    code = run(TrackerLaunch.from_environment(os.environ))
    sys.stderr.flush()
    os._exit(code)  # A thread may be waiting for storage that will never answer.


def run(launch: TrackerLaunch, listener: socket.socket | None = None) -> int:
    logs.start()
    threading.excepthook = _crash
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=terminated.set).start())
    if listener is None:
        family = socket.AF_INET6 if ":" in launch.host else socket.AF_INET
        listener = socket.create_server((launch.host, launch.port), family=family, backlog=socket.SOMAXCONN)
    job = _open_job(Assignment.model_validate_json(Path(launch.assignment_file).read_bytes()), launch)
    server = Server(listener, job, Path(launch.token_file).read_text().strip())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Thread(target=_check_output, args=[job], daemon=True).start()
    while not terminated.wait(TICK_SECONDS):
        with job.lock:
            job.tick()
    job.drain()
    return EXIT_TERMINATED


def _open_job(assignment: Assignment, launch: TrackerLaunch) -> Job:
    if assignment.spec.federated is None:
        return (Call if assignment.spec.function else Job)(assignment, launch, partial(Rabit, launch.host))
    from xgbjob_worker.kinds.federated import tracker

    return tracker.open_job(assignment, launch)


def _check_output(job: Job) -> None:
    try:
        job.check_output()
    except JobError as error:
        job.fail(error.failure)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """A tracker that has lost a thread is replaced, which costs no round."""
    log.error("The tracker crashed", exc_info=failure.exc_value)
    os._exit(1)
