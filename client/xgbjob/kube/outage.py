"""Riding out an API server's outage, which would otherwise fail a whole queue of calls in a moment."""

import math
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from xgbjob.cluster.job import OUTAGE_SECONDS
from xgbjob.errors import ClusterError

T = TypeVar("T")

_PAUSE_SECONDS = 1.0


class OutageRetry:
    """An executor's calls share it, so they give up together. A cluster that has never answered gets none."""

    def __init__(self) -> None:
        self._until: float | None = -math.inf
        """None while the cluster answers."""

    def ask(self, request: Callable[[], T]) -> T:
        """`request` must bear repeating."""
        while True:
            try:
                answer = request()
            except ClusterError as error:
                if not error.passing or not self._lasts(error):
                    raise
                time.sleep(_PAUSE_SECONDS)
            else:
                self._until = None
                return answer

    def _lasts(self, error: ClusterError) -> bool:
        if (until := self._until) is None:
            self._until = until = time.monotonic() + OUTAGE_SECONDS
            print(f"{error}; trying again for {OUTAGE_SECONDS} s", file=sys.stderr)
        return time.monotonic() < until
