"""The clock by which the tracker judges its workers."""

import time

TICK_SECONDS = 0.2


class Clock:
    """Counts the seconds for which the tracker has run. A freeze of the tracker itself counts next to none.

    So a tracker that wakes from a pause does not find all of its workers silent.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._ticked_at = time.monotonic()

    def tick(self) -> float:
        """Moves `now` on, and returns by how much. Call it every `TICK_SECONDS`."""
        real = time.monotonic()
        elapsed, self._ticked_at = min(real - self._ticked_at, 2 * TICK_SECONDS), real
        self.now += elapsed
        return elapsed
