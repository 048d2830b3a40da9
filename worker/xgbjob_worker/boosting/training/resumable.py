"""The interface behind which a way to bin rows and to resume from a journal sits."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.tracker_view import TrackerView


class HeldRounds(Protocol):
    """The finished rounds that a rank can pass on. `ResumableBooster` describes these members."""

    @property
    def history(self) -> History: ...
    def since(self, start: int) -> Segment: ...
    def release(self) -> "HeldRounds": ...


class ResumableBooster(ABC):
    """Owns a rank's matrices and the booster that trains on them, from one load of its rows to the next.

    In each generation the training loop calls `restore`, then `start`, then `boost` once for each round. Any
    call may be interrupted. Once `restore` has returned, the finished rounds can be read even so.
    """

    def inherit(self, held: HeldRounds) -> None:  # noqa: B027
        """Takes the rounds that the booster of this rank's former rows has released, to spare `restore`."""

    def prepare(self, tracker: TrackerView) -> None:  # noqa: B027
        """Does alone, ahead of a generation, as much of `start` as it can. Others may be training."""

    @abstractmethod
    def restore(self, segments: list[Segment], ranks: int) -> None:
        """Takes the journal's rounds as the finished ones, for a generation of `ranks`. Waits for no peer."""

    @abstractmethod
    def start(self, group: ProcessGroup) -> str:
        """Bins the rows and brings their margins up to the last finished round. Collective.

        Returns the device that XGBoost says it trains on.
        """

    @abstractmethod
    def boost(self, confirm: Callable[[], None]) -> dict[str, float]:
        """Grows one round's trees and returns its metrics. Collective.

        The round is finished only once `confirm`, a further collective call, has returned: XGBoost's last
        call before a lost peer is noticed can return a sum that lacks that peer's part.
        """

    def verify(self) -> None:  # noqa: B027
        """Raises unless the finished rounds are fit to be saved. Called before each checkpoint."""

    def hand_over(self, group: ProcessGroup) -> None:  # noqa: B027
        """Leaves what lets any rank go on from this round at once. All ranks call it after the same round."""

    def save_margins(self, room: int) -> None:  # noqa: B027
        """Leaves recent margins beside the rows, in `room` bytes, for a restart. Any thread may call it."""

    def release(self) -> HeldRounds:
        """Returns what to keep once other rows are loaded. If `prepare` builds, that holds no matrix."""
        return self

    @property
    @abstractmethod
    def history(self) -> History:
        """The metrics of each finished round."""

    @abstractmethod
    def since(self, start: int) -> Segment:
        """The finished rounds from `start` on, or all of them where the model cannot be cut there."""

    @abstractmethod
    def first(self, rounds: int) -> Forest:
        """The trees of the first `rounds` rounds, without the initial model's."""
