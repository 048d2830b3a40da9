"""`Executor` and `remote`, which make calls, and `get_future` and `list_futures`, which find them again."""

import concurrent.futures
import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack, overload

from xgbjob.errors import XgbjobError
from xgbjob.functions.future import RemoteFuture, reattach
from xgbjob.functions.packing import Options, job_template, pack, submitted_at
from xgbjob.naming import state_folder
from xgbjob.runs.run import open_run
from xgbjob_worker.calls import current

if TYPE_CHECKING:
    from xgbjob.functions.cluster import ClusterBackend
    from xgbjob.functions.local import LocalBackend

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs each call as a job. Calls beyond `max_parallel_jobs` wait their turn in this process."""

    def __init__(self, max_parallel_jobs: int = 4, **options: Unpack[Options]) -> None:
        if max_parallel_jobs < 1:
            raise ValueError("max_parallel_jobs must be at least 1")
        template, self._local = job_template(options), options.get("local", False)
        self._backend = _backend(
            options.get("namespace"), options.get("context"), options.get("kubeconfig"), self._local
        )
        self._template = self._backend.admit(template)
        self._free_slots = max_parallel_jobs
        self._changed = threading.Condition()
        self._queue: deque[RemoteFuture[Any]] = deque()
        self._unfinished: set[RemoteFuture[Any]] = set()
        self._unstarted = 0
        self._closed = self._holding_exit = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> RemoteFuture[T]:
        """Pickles the call and queues it. If a job may start, it exists by the time that this returns."""
        run = open_run()
        job = pack(self._template, fn, args, kwargs, (run.experiment, run.name) if run else None)
        future: RemoteFuture[T] = RemoteFuture(self._backend.prepare(job, run), started=False)
        future.add_done_callback(self._leave_queue)
        with self._changed:
            if self._closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._queue.append(future)
            self._unfinished.add(future)
            self._unstarted += 1
        self._start_queued()
        with self._changed:
            if self._unstarted and not self._holding_exit:
                self._holding_exit = True
                threading.Thread(target=self._hold_exit, daemon=False).start()
        return future

    def map(  # type: ignore[override]
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> list[T]:
        """Returns the results, in order.

        The first exception in that order is raised, and cancels the later calls.
        """
        return list(super().map(fn, *iterables, timeout=timeout))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. `cancel_futures` cancels those that have no job yet."""
        with self._changed:
            self._closed = True
            queued = list(self._queue) if cancel_futures else []
        for future in queued:
            future.cancel()
        if wait:
            with self._changed:
                self._changed.wait_for(lambda: not self._unfinished)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for all calls. Ctrl-C drops the queue, and leaves the jobs on a cluster running."""
        try:
            if kind is not KeyboardInterrupt:
                self.shutdown()
        finally:
            self.shutdown(wait=False, cancel_futures=True)
            for future in list(self._unfinished) if self._local else ():
                future.cancel()

    def _start_queued(self) -> None:
        """Starts queued calls while there are free slots, each with a thread that follows it."""
        while True:
            with self._changed:
                if not (self._queue and self._free_slots):
                    return
                future = self._queue.popleft()
                self._free_slots -= 1
            started = False
            try:
                started = future._start()
            finally:
                if started:
                    threading.Thread(target=self._follow, args=[future], daemon=not self._local).start()
                else:
                    self._release_slot()
                with self._changed:
                    self._unstarted -= 1
                    self._unfinished -= set() if started else {future}
                    self._changed.notify_all()

    def _follow(self, future: RemoteFuture[Any]) -> None:
        try:
            future._follow(self._release_slot, fetch=True)
        finally:
            with self._changed:
                self._unfinished.remove(future)
                self._changed.notify_all()
            self._start_queued()

    def _leave_queue(self, future: Any) -> None:
        """Removes a future that was cancelled before it started."""
        with self._changed:
            if future.cancelled() and future in self._queue:
                self._queue.remove(future)
                self._unfinished.remove(future)
                self._unstarted -= 1
                self._changed.notify_all()

    def _release_slot(self) -> None:
        with self._changed:
            self._free_slots += 1

    def _hold_exit(self) -> None:
        """Keeps Python from exiting until every call has a job.

        A job on a cluster needs no client, but a queued call does.
        """
        with self._changed:
            self._changed.wait_for(lambda: not self._unstarted)
            self._holding_exit = False


@overload
def remote(function: Callable[P, T], /, **options: Unpack[Options]) -> Callable[P, T]: ...
@overload
def remote(**options: Unpack[Options]) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def remote(function: Callable[P, T] | None = None, /, **options: Unpack[Options]) -> Any:
    """Makes each call of a function a job, and waits for it. Inside another call it is a plain function."""
    if function is None:
        return functools.partial(remote, **options)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = _call_and_wait(function, args, kwargs, options)
        return result

    return call


def _call_and_wait(function: Callable[..., T], args: Any, kwargs: Any, options: Options) -> T:
    if current.call:
        return function(*args, **kwargs)
    with Executor(**options) as executor:
        future = executor.submit(function, *args, **kwargs)
        try:
            return future.result()
        except KeyboardInterrupt:
            if future.running():
                future.cancel()
                print(f"{future.job_name} was cancelled", file=sys.stderr)
            raise


def get_future(
    job_name: str,
    *,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
    local: bool = False,
) -> RemoteFuture[Any]:
    """Returns the future of a call that any process has made, for as long as its job exists."""
    local = local or (job_name.replace("-", "").isalnum() and (state_folder("calls") / job_name).is_dir())
    call = _backend(namespace, context, kubeconfig, local).get(job_name)
    if call.resource.spec.function is None:
        raise XgbjobError(f"the job {job_name} is no function call: Client().get gives such a job")
    return reattach(call)


def list_futures(
    prefix: str = "",
    *,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | None = None,
    local: bool = False,
) -> Iterator[RemoteFuture[Any]]:
    """Yields the futures of the calls whose function's or job's name starts with `prefix`, newest first."""
    found = []
    for call in _backend(namespace, context, kubeconfig, local).all():
        metadata, function = call.resource.metadata, call.resource.spec.function
        if function and (metadata.name.startswith(prefix) or function.name.startswith(prefix)):
            found.append(call)
    return map(reattach, sorted(found, key=lambda call: submitted_at(call.resource), reverse=True))


def _backend(
    namespace: str | None, context: str | None, kubeconfig: str | None, local: bool
) -> "ClusterBackend | LocalBackend":
    """Returns the cluster's backend or the local one, and imports only that."""
    if local:
        from xgbjob.functions.local import LocalBackend

        return LocalBackend()
    from xgbjob.functions.cluster import ClusterBackend

    return ClusterBackend(namespace, context, kubeconfig)
