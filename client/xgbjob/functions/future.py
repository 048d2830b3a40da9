"""The future of one call, wherever it runs and whoever submitted it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from xgbjob.errors import ClusterError, JobFailed, RemoteTraceback, XgbjobError
from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.retries import is_asked as awaits_retry
from xgbjob_api.status import Phase
from xgbjob_worker.calls import pickles
from xgbjob_worker.calls.payloads import PYTHON, Payload

T = TypeVar("T")


class FunctionJob(Protocol):
    """A function's job, on a cluster or on this machine."""

    @property
    def resource(self) -> XGBoostJob:
        """The job as last seen."""

    def start(self) -> None: ...

    def follow(self) -> bool:
        """Waits for the job's end. False if it was stopped instead."""

    def stop(self) -> bool:
        """Stops the job. False if that is not in this process's power."""

    def result(self) -> tuple[str | None, str | None]:
        """Returns the pickle in base64, unless it is in storage, and the traceback of an exception."""

    def logs(self) -> Iterator[str]: ...


class RemoteFuture(Future[T]):
    """The future of a remote call. Unlike other futures, it can be cancelled while it runs.

    So to the base class it is pending until it is done. There it holds a placeholder, since nothing is
    unpickled until somebody asks for the result.
    """

    def __init__(self, call: FunctionJob, *, started: bool) -> None:
        super().__init__()
        self.job_name = call.resource.metadata.name
        self._call, self._started = call, started
        self._lock = threading.RLock()
        self._outcome: tuple[Any, BaseException | None] | None = None

    def __repr__(self) -> str:
        state = "Cancelled" if self.cancelled() else self._call.resource.status.phase
        return f"<RemoteFuture {self.job_name}: {state if self._started or self.done() else 'Queued'}>"

    def running(self) -> bool:
        """Whether its job exists and has not ended."""
        return self._started and not self.done()

    def cancel(self) -> bool:
        """Deletes the job, which stops the function."""
        if not self.done():  # Callbacks run under their future's lock, and may cancel each other's futures.
            with self._lock:
                if not self.done() and (not self._started or self._call.stop()):
                    self._mark_cancelled()
        return self.cancelled()

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is not None:
            raise error
        value: T = self._load_outcome()[0]
        return value

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        return self._load_outcome()[1] if error is None or self._call.resource.status.result else error

    def logs(self) -> Iterator[str]:
        """Yields what the call has printed so far, among the lines of its tracker and ranks."""
        return self._call.logs() if self._started else iter(())

    def _start(self) -> bool:
        """Makes the job, and says whether there is one to follow."""
        with self._lock:
            if not self.done():
                try:
                    self._call.start()
                    self._started = True
                except Exception as error:
                    self.set_exception(error)
                except KeyboardInterrupt:
                    self._mark_cancelled()
                    raise
            return self._started

    def _follow(self, ended: Callable[[], None] = lambda: None, *, fetch: bool = False) -> None:
        """Waits for the job's end, and completes the future.

        With `fetch` the result is loaded at once, so that it outlasts a job with a time to live.
        """
        try:
            try:
                finished = self._call.follow()
            finally:
                ended()
        except Exception as error:
            failure = error
            self._settle(lambda: self.set_exception(failure))
            return
        if finished and fetch:
            with contextlib.suppress(ClusterError):
                self._load_outcome()
        self._settle(self._finish if finished else self._mark_cancelled)

    def _settle(self, ending: Callable[[], None]) -> None:
        """Completes the future by calling `ending`, unless it is done already."""
        with self._lock:
            if not self.done():
                ending()

    def _mark_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.

    def _finish(self) -> None:
        status = self._call.resource.status
        if status.phase is Phase.FAILED:
            self.set_exception(JobFailed(self.job_name, status))
        else:
            placeholder: Any = None
            self.set_result(placeholder)

    def _load_outcome(self) -> tuple[Any, BaseException | None]:
        """Returns the call's value and exception, loading them once.

        What could not be loaded is tried again the next time. A cluster that cannot be reached raises.
        """
        if self._outcome is None:
            try:
                self._outcome = _load(self._call)
            except Exception as error:
                if isinstance(error, ClusterError) and error.retryable:
                    raise
                return None, error
        return self._outcome


def _load(call: FunctionJob) -> tuple[Any, BaseException | None]:
    job = call.resource
    name, function, result = job.metadata.name, job.spec.function, job.status.result
    if function is None or result is None:
        raise JobFailed(name, job.status)
    if function.python != PYTHON:
        raise XgbjobError(
            f"{name} ran on Python {function.python}, and this is {PYTHON}: load its result there"
        )
    payload, traceback = call.result()
    if job.status.phase is Phase.SUCCEEDED:
        return _unpickle(name, Payload(result.sha256, payload), function.storage), None
    error: object = None
    with contextlib.suppress(Exception):  # Its class may be installed in the image only.
        error = _unpickle(name, Payload(result.sha256, payload), function.storage)
    raised = error if isinstance(error, BaseException) else JobFailed(name, job.status)
    raised.__cause__ = RemoteTraceback(f"in the job {name}:\n{traceback}".rstrip())
    return None, raised


def _unpickle(name: str, payload: Payload, storage: str | None) -> Any:
    try:
        content = payload.receive(storage)
    except (OSError, ValueError) as error:
        raise XgbjobError(f"the result of {name} was not loaded: {error}") from None
    return pickles.loads(content)


def reattach(call: FunctionJob) -> RemoteFuture[Any]:
    """Returns a future for a job that exists already."""
    future: RemoteFuture[Any] = RemoteFuture(call, started=True)
    if call.resource.status.phase.finished and not awaits_retry(call.resource.with_defaults()):
        future._finish()
    else:
        threading.Thread(target=future._follow, daemon=True).start()
    return future
