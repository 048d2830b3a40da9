"""What a rank can get from its tracker to resume with, inside a generation or ahead of one."""

from collections.abc import Callable

from xgbjob_worker.checkpoint.archive import unpack
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient


class TrackerView:
    """The journal and the bins, as the tracker holds them. Calls raise Interrupted once they are unwanted."""

    def __init__(self, tracker: TrackerClient, wanted: Callable[[], bool]) -> None:
        self.tracker = tracker
        self.wanted = wanted
        """Says whether the work at hand is still of use. Any thread may call it."""

    def check(self) -> None:
        """Raises Interrupted if the work at hand is no longer wanted."""
        if not self.wanted():
            raise Interrupted

    def rounds_so_far(self) -> list[Segment]:
        """Fetches the journal as it is now. The next generation may start from a longer one."""
        return unpack(self.tracker.ask("rounds", wanted=self.wanted))[0]

    def bins(self) -> bytes | None:
        """Fetches the bins that the ranks have agreed on, if they have."""
        return self.tracker.ask("bins", wanted=self.wanted) or None

    def share_bins(self, bins: bytes) -> None:
        """Leaves the bins with the tracker, so that a newcomer can build its matrix alone."""
        self.tracker.ask("bins", bins, wanted=self.wanted)
