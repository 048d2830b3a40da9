"""Merges the logs of all of a job's pods, and what is kept of those that are gone."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from queue import Empty, SimpleQueue
from threading import Event, Thread

from xgbjob.cluster import kept_logs
from xgbjob.cluster.files import StoredFiles
from xgbjob.errors import ClusterError
from xgbjob.kube import paths
from xgbjob.kube.connection import Connection, Object
from xgbjob_api.job import ATTEMPT_LABEL, INDEX_LABEL, ROLE_LABEL, UID_LABEL, XGBoostJob
from xgbjob_api.protocol.function_host import LOG_HEADING
from xgbjob_api.text import printable_lines
from xgbjob_worker.log_tails import Attempt, KeptLine

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_POLL_SECONDS = 1
_NO_LOG = (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)
"""The container has not started, or the pod has just gone."""


@dataclass(frozen=True)
class Line:
    """One line of a pod's log."""

    time: str
    """In RFC 3339, to the nanosecond. Empty for a note on what could not be read."""
    replica: str
    """`tracker` or `worker-N`."""
    text: str
    attempt: int = 0
    """Rises each time that the replica's pod is replaced."""

    def __str__(self) -> str:
        attempt = f".{self.attempt}" if self.attempt else ""
        return printable_lines(f"[{self.replica}{attempt}] {self.text}")


def _attempt(pod: Object) -> Attempt:
    labels = pod["metadata"]["labels"]
    replica = "-".join(labels[label] for label in (ROLE_LABEL, INDEX_LABEL) if label in labels)
    return Attempt(replica, int(labels.get(ATTEMPT_LABEL, 0)))


class _Log:
    """One pod's log. Each reading goes on from the end of the one before."""

    def __init__(self, connection: Connection, pod: Object, tail: int | None) -> None:
        metadata, labels = pod["metadata"], pod["metadata"]["labels"]
        self._connection = connection
        self._path = f"{paths.pods(metadata['namespace'], metadata['name'])}/log"
        self._container = metadata.get("annotations", {}).get(_DEFAULT_CONTAINER, labels[ROLE_LABEL])
        self._replica, self._attempt = _attempt(pod)
        self._tail = tail
        self._last = ""

    def lines(self, *, follow: bool) -> Iterator[Line]:
        seen = self._last
        start: Object = {"sinceTime": seen} if seen else {"tailLines": self._tail}
        try:
            for raw in self._connection.lines(
                self._path, container=self._container, timestamps=True, follow=follow, **start
            ):
                stamp, _, text = raw.decode(errors="replace").partition(" ")
                if stamp > seen and stamp[:4].isdigit():  # The kubelet's own complaints have no time.
                    self._last = stamp
                    yield Line(stamp, self._replica, text, self._attempt)
        except ClusterError as error:
            if error.code not in _NO_LOG:
                raise


class _CallLog(_Log):
    """One call's part of the log of a pod that may have made others before and since."""

    def __init__(self, connection: Connection, pod: Object, tail: int | None, job: XGBoostJob) -> None:
        super().__init__(connection, pod, None)
        self._job, self._own_tail, self._inside = job.metadata.name, tail, True
        self._attempt = 0  # A warm pod's label may be a later call's.
        ranks = [rank.rank for rank in job.status.workers if rank.pod == pod["metadata"]["name"]]
        if ranks:
            self._replica = f"worker-{ranks[0] // job.spec.resources.ranks}"

    def lines(self, *, follow: bool) -> Iterator[Line]:
        if not self._last:
            yield from deque(self._own(follow=False), self._own_tail)
        if follow:
            yield from self._own(follow=True)

    def _own(self, *, follow: bool) -> Iterator[Line]:
        for line in super().lines(follow=follow):
            if LOG_HEADING in line.text:
                self._inside = line.text.endswith(f"{LOG_HEADING}{self._job}")
            elif self._inside:
                yield line


def _log(connection: Connection, job: XGBoostJob, pod: Object, tail: int | None) -> _Log:
    return _CallLog(connection, pod, tail, job) if job.spec.function else _Log(connection, pod, tail)


def _pods(connection: Connection, job: XGBoostJob) -> list[Object]:
    """Returns the job's pods, with the warm pods that a call has used and given back."""
    selector = f"{UID_LABEL}={job.metadata.uid},{ROLE_LABEL}"
    pods: list[Object] = connection.request(
        "GET", paths.pods(job.metadata.namespace or ""), labelSelector=selector
    )["items"]
    named = {rank.pod for rank in job.status.workers} if job.spec.function else set()
    for name in sorted(filter(None, named - {pod["metadata"]["name"] for pod in pods})):  # Those kept warm.
        path = paths.pods(job.metadata.namespace or "")
        pods += connection.request("GET", path, fieldSelector=f"metadata.name={name}")["items"]
    return pods


def _tails(kept: Iterable[KeptLine], tail: int | None) -> list[Line]:
    """The last `tail` lines of each attempt, in order of time."""
    attempts: dict[Attempt, deque[Line]] = defaultdict(lambda: deque(maxlen=tail))
    for stamp, attempt, text in kept:
        attempts[attempt].append(Line(f"{stamp[:-1]}000Z", attempt.replica, text, attempt.number))
    return sorted((line for lines in attempts.values() for line in lines), key=lambda line: line.time)


def _kept(
    connection: Connection, job: XGBoostJob, pods: list[Object], live: Collection[Attempt], tail: int | None
) -> list[Line]:
    """Returns the kept lines of all attempts but the `live` ones. It asks for none if there is no other."""
    status, gone = job.status, kept_logs.attempts_of(job).difference(live)
    has_run = status.output or status.ledger.losses or status.phase.finished
    if job.spec.function or tail == 0 or not (gone and has_run):
        return []
    kept, problem = kept_logs.of_job(connection, job, pods)
    note = f"cannot read what is kept of the pods that are gone ({len(gone)}): {problem}"
    notes = [Line("", "xgbjob", note)] if problem else []
    return notes + _tails((line for line in kept if line.attempt not in live), tail)


def read_stored(stored: StoredFiles, tail: int | None) -> list[Line]:
    """Returns the lines of a job that has been deleted."""
    return _tails(kept_logs.fetch(stored), tail)


def read(connection: Connection, job: XGBoostJob, tail: int | None, *, kept: bool) -> list[Line]:
    """Returns the lines so far, in order of time. Each attempt's are its pod's, or else the kept ones."""
    lines: list[Line] = []
    pods = _pods(connection, job)
    live = {_attempt(pod) for pod in pods if pod["status"].get("phase") == "Pending"}
    for pod in pods:
        try:
            if own := list(_log(connection, job, pod, tail).lines(follow=False)):
                lines += own
                live.add(_attempt(pod))
            elif pod["status"].get("phase") == "Running":  # It has not printed anything yet.
                live.add(_attempt(pod))
        except ClusterError as error:
            if not error.retryable:
                raise
            lines.append(Line("", pod["metadata"]["name"], f"cannot read this log: {error}"))
    if kept:
        lines += _kept(connection, job, pods, live, tail)
    return sorted(lines, key=lambda line: line.time)


def follow(
    connection: Connection, job: XGBoostJob, tail: int | None, ended: Callable[[], bool], *, kept: bool
) -> Iterator[Line]:
    """Yields the kept lines of the pods that are gone or going, and then the others' lines as they come."""
    earlier = []
    if kept:
        pods = _pods(connection, job)
        staying = {_attempt(pod) for pod in pods if "deletionTimestamp" not in pod["metadata"]}
        earlier = _kept(connection, job, pods, staying, tail)
    yield from earlier
    yield from _follow(
        connection, job, tail, ended, {Attempt(line.replica, line.attempt) for line in earlier}
    )


def _follow(
    connection: Connection,
    job: XGBoostJob,
    tail: int | None,
    ended: Callable[[], bool],
    shown: Collection[Attempt],
) -> Iterator[Line]:
    """Yields lines from a thread for each pod whose attempt has not been shown, until `ended()` is true."""
    queue: SimpleQueue[Line | ClusterError] = SimpleQueue()
    logs: dict[str, _Log] = {}
    readers: dict[str, Thread] = {}
    complete: set[str] = set()
    closed = Event()

    def relay(log: _Log) -> None:
        try:
            for line in log.lines(follow=True):
                if closed.is_set():
                    return
                queue.put(line)
        except ClusterError as error:
            if not error.retryable:
                queue.put(error)

    try:
        last_poll = False
        while not last_poll:
            last_poll = ended()
            for pod in _pods(connection, job):
                name, state = pod["metadata"]["name"], pod["status"].get("phase")
                reading = name in readers and readers[name].is_alive()
                if state == "Pending" or name in complete or reading or _attempt(pod) in shown:
                    continue
                if state in ("Succeeded", "Failed"):
                    complete.add(name)
                log = logs.setdefault(name, _log(connection, job, pod, tail))
                readers[name] = Thread(target=relay, args=(log,), daemon=True)
                readers[name].start()
            yield from _drain(queue, _POLL_SECONDS)
        # A tracker may be left running, so the end is a pause and not the close of every stream.
        while last_lines := list(_drain(queue, _POLL_SECONDS if _any_alive(readers) else 0)):
            yield from last_lines
    finally:
        closed.set()


def _any_alive(readers: dict[str, Thread]) -> bool:
    return any(reader.is_alive() for reader in readers.values())


def _drain(queue: "SimpleQueue[Line | ClusterError]", seconds: float) -> Iterator[Line]:
    """Yields what is in the queue, and what comes within `seconds`."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(Empty):
        while True:
            item = queue.get(timeout=max(0, deadline - time.monotonic()))
            if isinstance(item, ClusterError):
                raise item
            yield item
