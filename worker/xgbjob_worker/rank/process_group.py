"""A task's view of one generation: its place among the ranks, and its line to the tracker."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from xgbjob_worker.checkpoint.journal import Segment, unpack
from xgbjob_worker.protocol import Generation
from xgbjob_worker.rank.collective import Communicator
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route

STORE_SECONDS = 120
"""How long the tracker may take to store a file before it is sent again."""


class ProcessGroup:
    """Its calls, and XGBoost's collective ones, raise Interrupted once the generation is over."""

    def __init__(
        self, link: TrackerClient, progress: RankProgress, generation: Generation, wanted: Callable[[], bool]
    ) -> None:
        self.rank = link.identity.rank
        self.size = generation.ranks
        self.logs_rounds = self.rank == 0 or not link.meets_peers
        """Whether it logs the rounds. A party cannot read another's log."""
        self.progress = progress
        self.wanted = wanted
        self.communicator: Communicator | None = None
        self.tracker = link
        self.generation = generation
        self.written: dict[str, str] = {}
        """The SHA-256 of each file that it has written, by name."""
        self._courier = ThreadPoolExecutor(1, "courier")
        self._delivery: Future[bytes] | None = None

    @contextlib.contextmanager
    def communicating(self) -> Iterator[None]:
        """Joins the generation's communicator, in which XGBoost's calls span all ranks. Once only."""
        if self.size == 1:
            yield
            return
        self.communicator = Communicator(self.generation.rabit, self.rank, self.tracker.address.port)
        self.progress.generation = self.generation.number
        try:
            with self.communicator.open():
                yield
        finally:
            self.communicator = self.progress.generation = None

    def check(self) -> None:
        if not self.wanted():
            raise Interrupted

    def journal(self) -> tuple[list[Segment], bool]:
        """The rounds to go on from, the same for all ranks, and whether they are release 0.1.0's."""
        segments, labels = unpack(self.tracker.ask("journal", wanted=self.wanted))
        return segments, labels.get("former", False)

    def decline_journal(self, cause: str) -> None:
        """Declines the rounds of release 0.1.0."""
        self.tracker.ask("decline", cause.encode(), wanted=self.wanted)

    def checkpoint(self, segment: Segment) -> None:
        """Passes new rounds to the tracker in the background."""
        self._delivery = self._courier.submit(
            self.tracker.ask, "segment", segment.encode(), wanted=self.wanted
        )

    def write(self, name: str, data: bytes) -> None:
        """Adds a file to the job's results, which appear in its output once it has succeeded."""
        self.tracker.ask(route("output", name=name), data, wanted=self.wanted, timeout=STORE_SECONDS)
        self.written[name] = hashlib.sha256(data).hexdigest()

    def submit_model(self, model: bytes) -> None:
        """Gives the tracker the finished model, which it publishes if the job passes its quality gate."""
        if self._delivery:
            self._delivery.result()
        self.tracker.ask("model", model, wanted=self.wanted)

    def disband(self) -> None:
        self._courier.shutdown(wait=False, cancel_futures=True)
