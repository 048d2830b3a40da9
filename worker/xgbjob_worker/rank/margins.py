"""Sends a rank's margins to the tracker, and fetches those of any rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.rank.tracker_client import TrackerClient

Numbers = Mapping[str, NDArray[np.int64]]
"""The global numbers of a rank's rows, by data set, in the order in which it holds them."""


@dataclass(frozen=True)
class Margins:
    """The margins of a rank's rows after some rounds. Nobody writes to the arrays."""

    round: int
    values: Mapping[str, NDArray[np.float32]]
    """By data set: a row for each of the rank's, and a column for each of the model's outputs."""


class MarginStore:
    """The tracker's margins, as one generation of one rank uses them. They are a cache, and may be gone."""

    def __init__(self, tracker: TrackerClient, wanted: Callable[[], bool]) -> None:
        self._tracker, self._wanted = tracker, wanted

    @property
    def busy(self) -> bool:
        """Whether margins are still being sent."""
        return False

    def put(self, margins: Margins, numbers: Numbers, rows: Mapping[str, int]) -> None:
        """Sends margins in the background. `rows` counts those of all ranks, by data set."""

    def wait(self) -> None:
        """Returns once all that was put has arrived."""

    def newest(self, numbers: Numbers, upto: int) -> Margins | None:
        """Fetches these rows' margins after the most rounds that are stored, but at most `upto`."""
        return None

    def close(self) -> None:
        """Drops what has not been sent."""
