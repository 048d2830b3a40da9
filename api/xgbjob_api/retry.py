"""The one policy for trying again: pauses that grow, by default twofold, up to a limit.

It holds no loop and no clock, so that threads, coroutines and the pure rules can all use it.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    """Pauses in seconds. With `first` equal to `longest`, it polls at a steady pace."""

    first: float
    longest: float
    factor: float = 2.0

    def delay(self, failures: int) -> float:
        """The pause after so many failures in a row, counting from 1."""
        return min(self.first * self.factor ** min(max(failures - 1, 0), 64), self.longest)

    def __iter__(self) -> Iterator[float]:
        """The pauses after the first failure, the second, and so on without end."""
        return map(self.delay, itertools.count(1))
