"""The process that makes one call. It is the only one in a pod that loads a pickle or runs a user's code."""

import contextlib
import io
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import xgboost

from xgbjob_api.protocol.report import CallResult, Failure
from xgbjob_api.reasons import Reason
from xgbjob_worker import process
from xgbjob_worker.calls import current, pickles
from xgbjob_worker.calls.payloads import Payload, TooLargeError
from xgbjob_worker.protocol import TaskResult
from xgbjob_worker.rank.collective import is_lost_peer
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.tracker_client import Interrupted

LONGEST_TRACEBACK = 32_000


def make_call(
    content: bytes, storage: str | None, group: ProcessGroup, threads: int, pipe: Connection
) -> None:
    """Makes the pickled call. Sends the rank a TaskResult, or the error's text if a peer was lost."""
    _prepare_process(threads)
    current.call = call = current.CallContext()

    def send(result: TaskResult | str) -> None:
        process.flush_streams()
        pipe.send(result)

    try:
        with group.communicating():
            try:
                parts = io.BytesIO(content)
                call.run = pickle.load(parts)  # First, since the function may refer to the run.
                function, args, kwargs = pickle.load(parts)
                value = function(*args, **kwargs)
                pickled = pickles.dumps(value) if group.rank == 0 else None
            except BaseException as error:
                if group.size > 1 and is_lost_peer(error):
                    raise
                traceback.print_exc()
                send(_raised(error, call, group, storage))
                while True:  # If it left the communicator, its peers' errors would race with this one.
                    signal.pause()
    except Interrupted as interruption:
        send(str(interruption))
    else:
        send(TaskResult() if pickled is None else _returned(pickled, call, storage))


def _prepare_process(threads: int) -> None:
    """Gives a user's code what it would find in a Python that was started for it."""
    np.random.seed()  # Every fork of one parent would draw the same numbers.
    if "OMP_NUM_THREADS" not in os.environ:
        xgboost.set_config(nthread=threads)
    if packages := os.environ.get("XGBJOB_PACKAGES"):  # pandas and scikit-learn, for users' code alone.
        sys.path.append(packages)


def _returned(pickled: bytes, call: current.CallContext, storage: str | None) -> TaskResult:
    """The result of a call that has returned. Its value goes to storage if it is large."""
    try:
        payload = Payload.send(pickled, storage)
    except TooLargeError as error:
        return TaskResult(failure=Failure(reason=Reason.RESULT_TOO_LARGE, message=f"The result is {error}."))
    except OSError as error:
        return TaskResult(
            failure=Failure(reason=Reason.RESULT_UNWRITABLE, message=f"The result is lost: {error}.")
        )
    return TaskResult(answer=CallResult(sha256=payload.sha256, payload=payload.payload, logbook=call.logbook))


def _raised(
    error: BaseException, call: current.CallContext, group: ProcessGroup, storage: str | None
) -> TaskResult:
    """The result of a call that has raised, with a traceback that starts at the user's function."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    text = _printable("".join(traceback.format_exception(type(error), error, frames)))
    where = f"On rank {group.rank}: " if group.size > 1 else ""
    summary = _printable("".join(traceback.format_exception_only(error)).strip())
    payload = _send_exception(error, storage)
    answer = CallResult(
        sha256=payload.sha256,
        payload=payload.payload,
        traceback=text[-LONGEST_TRACEBACK:],
        logbook=call.logbook,
    )
    message = f"{where}{summary[:LONGEST_TRACEBACK]}"
    return TaskResult(answer=answer, failure=Failure(reason=Reason.EXCEPTION, message=message))


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _send_exception(error: BaseException, storage: str | None) -> Payload:
    """Pickles as much of an exception as would arrive whole.

    Many exceptions hold a socket, or cannot be made from their `args`.
    """
    with contextlib.suppress(Exception):
        pickled = pickles.dumps(error)
        if str(pickle.loads(pickled)) == str(error):
            return Payload.send(pickled, storage)
    for attributes in (vars(error), {}):
        with contextlib.suppress(Exception):
            return Payload.send(pickles.dumps(_ExceptionCopy(error, attributes)), storage)
    return Payload.send(pickle.dumps(None), storage)


class _ExceptionCopy:
    """Unpickles as an exception of the same type and message, without running its `__init__`."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._parts = (type(error), str(error)[:LONGEST_TRACEBACK], attributes)

    def __reduce__(self) -> tuple[Callable[..., BaseException], tuple[Any, ...]]:
        def rebuild(kind: type[BaseException], message: str, attributes: dict[str, Any]) -> BaseException:
            error = kind.__new__(kind)
            error.args = (message,)
            vars(error).update(attributes)
            return error

        return rebuild, self._parts
