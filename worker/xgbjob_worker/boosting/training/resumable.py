"""The interface behind which a way to bin rows and to resume from a journal sits."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.rank.process_group import ProcessGroup


class ResumableBooster(ABC):
    """Owns a rank's matrices and the booster that trains on them, from one load of its rows to the next.

    In each generation the training loop calls `restore`, then `start`, then `boost` once for each round. Any
    call may be interrupted. Once `restore` has returned, the finished rounds can be read even so.
    """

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
