"""`spec.function`: each generation makes the call anew, in a child process.

So the rank's heartbeat never waits for a function that holds the GIL, a call that has lost a peer can be
stopped wherever it is, and the next try finds nothing of the last.
"""

import logging
import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from xgbjob_api.reasons import Reason
from xgbjob_worker.calls.payloads import PYTHON, Payload
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.kinds.function.call import make_call
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity, LoadResult, TaskResult
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import Task
from xgbjob_worker.rank.tracker_client import Interrupted

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1


class Function(Task):
    _content: bytes
    _process: BaseProcess | None = None

    @staticmethod
    def claim_gpu(ordinal: int) -> Device:
        """Makes it the call's `cuda:0`, and does not touch it: CUDA is of no use to a forked child."""
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = listed.split(",")[ordinal] if listed else str(ordinal)
        return Device(f"cuda:{ordinal}")

    def load(self, peers: Peers) -> LoadResult:
        function = self.spec.function
        assert function
        if function.python != PYTHON:
            raise JobError(
                Reason.PYTHON_MISMATCH,
                f"The call was pickled by Python {function.python}, and the image has Python {PYTHON}. "
                f"Call from Python {PYTHON}, or pass an image with Python {function.python}.",
            )
        try:
            self._content = Payload(function.sha256, function.payload).receive(function.storage)
        except ValueError as error:
            raise JobError(Reason.PAYLOAD_CHANGED, f"The call was not loaded: {error}.") from None
        except ConnectionError:
            raise  # An outage: the worker is replaced, and its successor tries again.
        except OSError as error:
            raise JobError(Reason.PAYLOAD_UNREADABLE, f"The call cannot be fetched: {error}.") from None
        return LoadResult(fingerprint=Fingerprint.of({"function": function.sha256}), ranks=peers.world)

    def run(self, group: ProcessGroup) -> TaskResult:
        assert self.spec.function
        self._stop()
        group.progress.activity = Activity.SCORING
        ours, theirs = multiprocessing.Pipe(duplex=False)
        arguments = (self._content, self.spec.function.storage, group, self.context.threads, theirs)
        self._process = multiprocessing.get_context("fork").Process(target=make_call, args=arguments)
        with ours, theirs:
            self._process.start()
            try:
                return _await_outcome(self._process, ours, group)
            except Interrupted:
                self._stop()
                raise

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _await_outcome(process: BaseProcess, news: Connection, group: ProcessGroup) -> TaskResult:
    while not news.poll(_LOOK_SECONDS):
        group.check()
        if (code := process.exitcode) is not None and not news.poll():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            log.error("The function's process %s before it returned", how)
            raise SystemExit(128 - code if code < 0 else 1)
    outcome = news.recv()
    if not isinstance(outcome, TaskResult):
        raise Interrupted(outcome)
    return outcome
