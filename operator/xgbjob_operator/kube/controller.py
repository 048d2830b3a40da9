"""Controllers for any type of resource, after controller-runtime: watches, a work queue and a reconciler.

To serve another type, make a `Store` for it, write its `Reconciler`, and give the `Manager` one more
`Controller`. Watching, listing, retries, metrics, probes and leader election then apply to it too.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

from xgbjob_operator import metrics
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.informer import Informer
from xgbjob_operator.kube.store import Store
from xgbjob_operator.kube.workqueue import WorkQueue

log = logging.getLogger(__name__)
T = TypeVar("T")

RECONCILES_AT_ONCE = 16
STUCK_SECONDS = 900

Enqueue = Callable[[str], None]
"""Asks for a key to be reconciled."""


class StaleError(Exception):
    """The object changed while it was reconciled. It is reconciled again, and no error is counted."""


class Reconciler:
    """Brings the cluster in line with the object that a key stands for. It lives for one term as leader."""

    async def reconcile(self, key: str) -> float | None:
        """Returns the seconds after which to reconcile the key again even if nothing changes."""
        raise NotImplementedError

    def is_low_priority(self, key: str) -> bool:
        """Whether the key lets all others in the queue go first."""
        return False

    def log_fields(self, key: str) -> Mapping[str, object]:
        """What names the key's object in a log line."""
        return {"key": key}

    async def close(self) -> None:
        """Stops whatever the reconciler runs in the background."""


@dataclass(frozen=True)
class Watch(Generic[T]):
    """A store whose changes cause reconciles."""

    store: Store[T]
    to_key: Callable[[str, T], str | None] = lambda key, _: key
    """Maps a changed object's key and value to the key to reconcile, or to None."""


class Controller:
    """Calls a reconciler for each key that its watches report, and again after an error."""

    def __init__(self, watches: Sequence[Watch[Any]], reconciler: Callable[[Enqueue], Reconciler]) -> None:
        self.watches, self._make_reconciler = watches, reconciler
        self.queue = WorkQueue()

    async def run(self) -> None:
        """Reconciles all that exists and then all that changes, with a new reconciler, until cancelled."""

        def enqueue(key: str) -> None:
            self.queue.add(key, low_priority=reconciler.is_low_priority(key))

        def changed(watch: Watch[T], key: str, value: T) -> None:
            if (wanted := watch.to_key(key, value)) is not None:
                enqueue(wanted)

        reconciler = self._make_reconciler(enqueue)
        listeners = [(watch.store, partial(changed, watch)) for watch in self.watches]
        for store, listener in listeners:
            store.listeners.append(listener)
            for key in store.keys:
                for value in store.of(key):
                    listener(key, value)
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(RECONCILES_AT_ONCE):
                    tasks.create_task(self._work(reconciler))
        finally:
            for store, listener in listeners:
                store.listeners.remove(listener)
            self.queue = WorkQueue()
            await reconciler.close()

    async def _work(self, reconciler: Reconciler) -> NoReturn:
        while True:
            key = await self.queue.take()
            try:
                with metrics.RECONCILE.time():
                    self.queue.done(key, await reconciler.reconcile(key))
            except StaleError:
                self.queue.failed(key)
            except Exception as error:
                metrics.RECONCILE_ERRORS.inc()
                self.queue.failed(key)
                fields, trace = reconciler.log_fields(key), not isinstance(error, ApiError)
                name = "/".join(map(str, fields.values()))
                log.warning("Cannot reconcile %s: %s", name, error, extra=fields, exc_info=trace)
            await asyncio.sleep(0)  # Most reconciles do no I/O, and the Lease must get its turn.


class Manager:
    """The operator's controllers, and the informer that they share. A standby runs only the informer."""

    def __init__(self, api: Api, controllers: Sequence[Controller], namespaces: Collection[str] = ()) -> None:
        self.api, self._controllers = api, controllers
        stores = (watch.store for controller in controllers for watch in controller.watches)
        self.informer = Informer(api, stores, namespaces)
        metrics.QUEUE_DEPTH.set_function(lambda: sum(len(controller.queue) for controller in controllers))

    @property
    def stuck(self) -> bool:
        """Whether some reconcile has run for so long that only a restart will end it."""
        return any(controller.queue.longest_active > STUCK_SECONDS for controller in self._controllers)

    async def lead(self) -> None:
        """Brings the stores up to date, and then runs every controller until it is cancelled."""
        await self.informer.catch_up()
        metrics.LEADER.set(1)
        try:
            async with asyncio.TaskGroup() as tasks:
                for controller in self._controllers:
                    tasks.create_task(controller.run())
        finally:
            metrics.LEADER.set(0)
