"""Retries requests through an API server's outage, which would otherwise fail a whole queue of calls."""

import math
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from xgbjob.errors import ClusterError
from xgbjob_api.retry import Backoff

T = TypeVar("T")

OUTAGE_SECONDS = 120
"""How long the client waits for an API server that does not answer."""
OUTAGE_BACKOFF = Backoff(first=1, longest=1)


class OutageRetry:
    """Retries requests until an outage has lasted `OUTAGE_SECONDS`.

    An executor's calls share one, so they give up together. A cluster that has never answered is not waited
    for.
    """

    def __init__(self) -> None:
        self._until: float | None = -math.inf
        """When to give up. None while the cluster answers."""

    def call(self, request: Callable[[], T]) -> T:
        """Returns what `request` returns. It must be safe to repeat."""
        delays = iter(OUTAGE_BACKOFF)
        while True:
            try:
                answer = request()
            except ClusterError as error:
                if not error.retryable or not self._may_retry(error):
                    raise
                time.sleep(next(delays))
            else:
                self._until = None
                return answer

    def _may_retry(self, error: ClusterError) -> bool:
        """Whether there is time left. An outage's first error starts the clock, and is shown to the user."""
        if (until := self._until) is None:
            self._until = until = time.monotonic() + OUTAGE_SECONDS
            print(f"{error}; trying again for {OUTAGE_SECONDS} s", file=sys.stderr)
        return time.monotonic() < until
