"""Copies of the rounds since the last checkpoint, for a rank that may get stuck in NCCL.

Its booster cannot be read then: the trees may lie on the GPU, behind a kernel that never ends.
"""

import time

from xgbjob_worker.boosting.training.resumable import HeldRounds
from xgbjob_worker.checkpoint.journal import Segment

EVERY_SECONDS = 1
TIME_SHARE = 0.02
"""The most of its time that training spends on copies."""


class SpareRounds:
    """The main thread adds to them, and any other may read them."""

    def __init__(self, fit_start: int, saved: int) -> None:
        """The fit's first `saved` rounds are in the journal, from its round `fit_start` on."""
        self._fit_start, self._end = fit_start, saved
        self._segments: list[Segment] = []
        self._due_at = time.monotonic() + EVERY_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def copy(self, rounds: HeldRounds) -> None:
        """Adds the rounds that have been finished since the last copy."""
        began = time.monotonic()
        segment = rounds.since(self._end)
        self._segments = [*self._segments, segment] if segment.start else [segment]
        self._end, now = segment.end, time.monotonic()
        self._due_at = now + max(EVERY_SECONDS, (now - began) / TIME_SHARE)

    def since(self, start: int) -> Segment | None:
        """The next segment for a journal of so many rounds, if there is one that it can take."""
        start -= self._fit_start
        fitting = (each for each in self._segments if each.start in (0, start) and each.end > start)
        return next((each.moved(self._fit_start) for each in fitting), None)
