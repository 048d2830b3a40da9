"""`spec.function`: each generation makes the call anew, in a child process.

So the rank's heartbeat never waits for a function that holds the GIL, a call that has lost a peer can be
stopped wherever it is, and the next try finds nothing of the last.
"""

import logging
import multiprocessing
import os
import signal
from functools import partial
from multiprocessing.connection import Connection

from xgbjob_api.protocol.report import Step
from xgbjob_api.reasons import Reason
from xgbjob_worker import process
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
from xgbjob_worker.storage.errors import fails_job

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class FunctionTask(Task):
    """Fetches the pickled call once, and forks a process for each try of it."""

    _content: bytes
    _call: process.Child | None = None

    @staticmethod
    def claim_gpu(ordinal: int) -> Device:
        """Makes a GPU the call's `cuda:0` without touching it, since CUDA does not survive a fork."""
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
        receive = partial(Payload(function.sha256, function.payload).receive, function.storage)
        try:
            with fails_job(Reason.PAYLOAD_UNREADABLE, "The call cannot be fetched"):
                # This process will fork, so it leaves storage to a child.
                self._content = receive() if function.payload is not None else process.call(receive)
        except ValueError as error:
            raise JobError(Reason.PAYLOAD_CHANGED, f"The call was not loaded: {error}.") from None
        return LoadResult(fingerprint=Fingerprint.of({"function": function.sha256}), ranks=peers.world)

    def run(self, group: ProcessGroup) -> TaskResult:
        assert self.spec.function
        self._stop()
        group.progress.activity = Activity.SCORING
        self.context.steps.begin(Step.RUNNING)
        ours, theirs = multiprocessing.Pipe(duplex=False)
        arguments = (self._content, self.spec.function.storage, group, self.context.threads, theirs)
        with ours, theirs:
            self._call = process.Child(partial(make_call, *arguments))
            try:
                return _await_result(self._call, ours, group)
            except Interrupted:
                self._stop()
                raise

    def _stop(self) -> None:
        if self._call:
            self._call.kill()
            self._call.wait()


def _await_result(call: process.Child, pipe: Connection, group: ProcessGroup) -> TaskResult:
    """Waits for the call's result. If its process dies first, the rank crashes in the same way."""
    while not pipe.poll(_POLL_SECONDS):
        group.check()
        if (code := call.poll()) is not None and not pipe.poll():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
            log.error("The function's process %s before it returned", how)
            raise SystemExit(call.exit_code if code < 0 else 1)
    result = pipe.recv()
    if not isinstance(result, TaskResult):
        raise Interrupted(result)
    return result
