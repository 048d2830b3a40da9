"""Starts and stops the server where a generation's ranks meet, without holding the job's lock."""

import threading
from collections.abc import Callable
from typing import Protocol

from xgbjob_api.protocol.report import Failure
from xgbjob_worker.errors import JobError


class Rendezvous(Protocol):
    """A running server through which the ranks of one generation form their communicator."""

    arguments: dict[str, str | int]
    """What a rank passes to `xgboost.collective`."""

    def stop(self) -> None: ...


class RendezvousRunner:
    """Runs each rendezvous' start and stop on a thread, since both wait for a subprocess.

    Call its methods under the job's lock.
    """

    def __init__(
        self,
        start: Callable[[int], Rendezvous],
        lock: threading.RLock,
        on_started: Callable[[], None],
        on_failure: Callable[[Failure], None],
    ) -> None:
        self._start = start
        self._lock = lock
        self._on_started = on_started
        self._on_failure = on_failure
        self._starting = False
        self._started: dict[int, Rendezvous] = {}
        """The one that is reserved, or on offer while `on_started` runs, by its number of ranks."""
        self._reserved = 0

    def reserve(self, ranks: int) -> None:
        """Has a rendezvous for so many ranks started and kept, so that `take` need not wait. 0 keeps none."""
        self._reserved = ranks
        self._stop_unreserved()
        if ranks:
            self._ensure_started(ranks)

    def take(self, ranks: int) -> Rendezvous | None:
        """Returns a new rendezvous for so many ranks, or None while one is being started.

        `on_started` is the time to ask again. A rendezvous that is not taken then is stopped.
        """
        self._ensure_started(ranks)
        taken = self._started.pop(ranks, None)
        self.reserve(0)
        return taken

    def stop(self, rendezvous: Rendezvous) -> None:
        threading.Thread(target=rendezvous.stop, name="rendezvous", daemon=True).start()

    def _ensure_started(self, ranks: int) -> None:
        if ranks not in self._started and not self._starting:
            self._starting = True
            threading.Thread(target=self._run, args=[ranks], name="rendezvous", daemon=True).start()

    def _stop_unreserved(self) -> None:
        for ranks in self._started.keys() - {self._reserved}:
            self.stop(self._started.pop(ranks))

    def _run(self, ranks: int) -> None:
        try:
            rendezvous = self._start(ranks)
        except JobError as error:
            self._on_failure(error.failure)
            return
        with self._lock:
            self._starting, self._started[ranks] = False, rendezvous
            self._on_started()
            self._stop_unreserved()
