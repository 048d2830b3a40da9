"""A task's view of one generation: its rank among its peers, their communicator, and the tracker."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NoReturn

from xgbjob_worker.checkpoint.archive import pack, unpack
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.protocol import Activity, Changeover, Generation
from xgbjob_worker.rank import nccl
from xgbjob_worker.rank.collective import Communicator
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.margins import MarginStore
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route
from xgbjob_worker.rank.tracker_view import TrackerView

STORE_SECONDS = 120
"""How long the tracker may take to store a file before it is sent again."""


class ProcessGroup(TrackerView):
    """The ranks of one generation, as one of them sees them.

    Its calls, and XGBoost's collective ones, raise Interrupted once the generation is over.
    """

    def __init__(
        self,
        tracker: TrackerClient,
        progress: RankProgress,
        generation: Generation,
        rank: int,
        wanted: Callable[[], bool],
        send_log: Callable[[], None],
    ) -> None:
        super().__init__(tracker, wanted)
        self.rank = rank
        self.size = generation.ranks
        self.logs_rounds = self.rank == 0 or not tracker.meets_peers
        """Whether it logs the rounds. A party cannot read another's log."""
        self.progress = progress
        self.margins = MarginStore(tracker, wanted)
        self.send_log = send_log
        """Sends this rank's newest lines. Call it before saying anything that may end the job."""
        self.communicator: Communicator | None = None
        """Set inside `communicating`, for the watchdog to sever."""
        self.generation = generation
        self.written: dict[str, str] = {}
        """The SHA-256 of each file that it has written, by name."""
        self._sender = ThreadPoolExecutor(1, "checkpoint-sender")
        self._last_checkpoint: Future[bytes] | None = None
        self._last_sent: Future[bytes] | None = None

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
            self.progress.sketch_bins = 0

    @property
    def uses_nccl(self) -> bool:
        """Whether XGBoost's calls on the GPU go through NCCL. A party's go through its federated server."""
        return self.size > 1 and self.progress.device not in (None, "cpu") and self.tracker.meets_peers

    def connect_gpus(self) -> None:
        """Sets NCCL up ahead of any work, if it is used, so that the tracker can time that. Collective."""
        if self.uses_nccl:
            self.progress.connecting = True
            try:
                nccl.connect(str(self.progress.device))
            finally:
                self.progress.connecting = False

    def note_sketched(self, bins: int) -> None:
        """Says that until the next `check`, the rank only exchanges a sketch for so many bins."""
        self.progress.checks += 1
        self.progress.sketch_bins = bins if self.uses_nccl else 0

    def check(self) -> None:
        self.progress.checks += 1
        self.progress.sketch_bins = 0
        super().check()

    @property
    def changeover(self) -> Changeover:
        """What this rank has heard of the generation's end. The others may not have heard it yet.

        It can join before its heartbeat hears that the last generation has ended, whose changeover is over.
        """
        heard = self.tracker.instructions
        return heard.changeover if heard.ended == self.generation.number - 1 else Changeover.NONE

    def change_over(self) -> NoReturn:
        """Waits until all ranks have stopped at this round and the tracker has it, and raises Interrupted.

        A rank that simply left would end the generation, and cut off those that are not yet done.
        """
        self.progress.activity = Activity.WAITING
        self.send_log()  # Once the generation is over, a worker that leaves may be killed at any moment.
        if self._last_sent:
            self._last_sent.result()
        self.tracker.ask("stopped", wanted=self.wanted)
        raise Interrupted

    def journal(self) -> tuple[list[Segment], bool]:
        """Fetches the rounds that all ranks go on from, and whether they are release 0.1.0's."""
        segments, labels = unpack(self.tracker.ask("journal", wanted=self.wanted))
        return segments, labels.get("former", False)

    def decline_journal(self, cause: str) -> None:
        """Tells the tracker to drop the rounds of release 0.1.0, so that the job starts afresh."""
        self.tracker.ask("decline", cause.encode(), wanted=self.wanted)

    def announce_start(self, done: int) -> None:
        """Tells the tracker, in the background, how many rounds this generation starts with."""
        with contextlib.suppress(RuntimeError):  # A script's first line may be read after `close`.
            self._last_sent = self._sender.submit(
                self.tracker.ask, route("start", done=str(done)), wanted=self.wanted
            )

    def checkpoint(self, segment: Segment) -> None:
        """Passes new rounds to the tracker in the background."""
        if self._last_checkpoint and segment.start == 0:
            self._last_checkpoint.cancel()  # Whole models must not pile up while the tracker is slow.
        self._last_sent = self._last_checkpoint = self._sender.submit(
            self.tracker.ask, "segment", pack([segment]), wanted=self.wanted
        )

    def write(self, name: str, data: bytes) -> None:
        """Adds a file to the job's results, which appear in its output once it has succeeded."""
        self.tracker.ask(route("output", name=name), data, wanted=self.wanted, timeout=STORE_SECONDS)
        self.written[name] = hashlib.sha256(data).hexdigest()

    def champion(self) -> bytes:
        """Fetches the current model of `promote.to`, as `Champion.pack` gives it."""
        return self.tracker.ask("champion", wanted=self.wanted, timeout=STORE_SECONDS)

    def submit_model(self, model: bytes) -> None:
        """Gives the tracker the finished model, which it publishes if the job passes its quality gate."""
        if self._last_sent:
            self._last_sent.result()
        self.tracker.ask("model", model, wanted=self.wanted)

    def close(self) -> None:
        """Drops the checkpoints that have not been sent. The next handover makes up for them."""
        self._sender.shutdown(wait=False, cancel_futures=True)
        self.margins.close()
