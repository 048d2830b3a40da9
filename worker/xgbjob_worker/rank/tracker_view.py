"""What a rank can get from its tracker to resume with, inside a generation or ahead of one."""

from collections.abc import Callable

from xgbjob_worker.checkpoint.archive import unpack
from xgbjob_worker.checkpoint.journal import Segment, rounds_of_fit
from xgbjob_worker.rank.tracker_client import Interrupted, TrackerClient, route


class TrackerView:
    """The journal and the bins, as the tracker holds them. Calls raise Interrupted once they are unwanted."""

    def __init__(self, tracker: TrackerClient, wanted: Callable[[], bool], fit_start: int | None = 0) -> None:
        self._fit_start = fit_start
        self.tracker = tracker
        self.wanted = wanted
        """Says whether the work at hand is still of use. Any thread may call it."""

    def check(self) -> None:
        """Raises Interrupted if the work at hand is no longer wanted."""
        if not self.wanted():
            raise Interrupted

    def of_fit(self, start: int | None) -> "TrackerView":
        """The view of a booster whose rounds start at this one of the journal. With None, it sees none."""
        return TrackerView(self.tracker, self.wanted, start)

    def journal_so_far(self) -> list[Segment]:
        """Fetches the journal as it is now. The next generation may start from a longer one."""
        return unpack(self.tracker.ask("rounds", wanted=self.wanted))[0]

    def rounds_so_far(self) -> list[Segment]:
        """Fetches those rounds of it that belong to this view's fit."""
        return [] if self._fit_start is None else rounds_of_fit(self.journal_so_far(), self._fit_start)

    def bins(self, binning: str) -> bytes | None:
        """Fetches the bins that the ranks have agreed on, if they have."""
        return self.tracker.ask(route("bins", binning=binning), wanted=self.wanted) or None

    def share_bins(self, binning: str, bins: bytes) -> None:
        """Leaves the bins with the tracker, so that a newcomer can build its matrix alone."""
        self.tracker.ask(route("bins", binning=binning), bins, wanted=self.wanted)
