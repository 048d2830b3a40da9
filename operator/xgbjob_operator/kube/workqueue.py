"""The queue of keys to reconcile, after client-go's."""

import asyncio
import itertools
import time

from xgbjob_api.retry import Backoff

BACKOFF = Backoff(0.1, 30)


class WorkQueue:
    """A key is in the queue once at most, and is never worked on twice at a time."""

    def __init__(self) -> None:
        self._ready: asyncio.PriorityQueue[tuple[bool, int, str]] = asyncio.PriorityQueue()
        self._order = itertools.count()
        self._waiting: set[str] = set()
        self._active: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def longest_active(self) -> float:
        """Seconds since the oldest unfinished key was taken."""
        now = time.monotonic()
        return now - min(self._active.values(), default=now)

    def add(self, key: str, *, low_priority: bool = False) -> None:
        """Queues a key. One of low priority lets all others go first."""
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._active:
                self._ready.put_nowait((low_priority, next(self._order), key))

    async def take(self) -> str:
        """Waits for the next key, which must then be passed to `done` or `failed`."""
        *_, key = await self._ready.get()
        self._waiting.remove(key)
        self._active[key] = time.monotonic()
        if timer := self._timers.pop(key, None):
            timer.cancel()
        return key

    def done(self, key: str, again_in: float | None = None) -> None:
        """Ends the work on a key, and queues it again after `again_in` seconds."""
        self._failures.pop(key, None)
        self._release(key, again_in)

    def failed(self, key: str) -> None:
        """Ends the work on a key, and queues it again after a pause that grows with its failures."""
        self._failures[key] = self._failures.get(key, 0) + 1
        self._release(key, BACKOFF.delay(self._failures[key]))

    def _release(self, key: str, again_in: float | None) -> None:
        del self._active[key]
        if key in self._waiting:
            self._ready.put_nowait((False, next(self._order), key))
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)
