"""Keeps stores current, from watch events and from listings.

kopf, which delivers the events, reports no deletion that happened while it was not watching, and does not
say when a listing is complete. So a listing of our own follows each of kopf's, precedes each term of
leadership, and is repeated now and then.
"""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Iterable
from typing import Any, NoReturn

from xgbjob_api.retry import Backoff
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.store import Store

log = logging.getLogger(__name__)

RESYNC_SECONDS = 120
API_BACKOFF = Backoff(1, 1)
"""Steady, since nothing is reconciled until the API server answers again."""
_LISTING_PAUSE = 0.3


class Informer:
    """Fills one store for each type of resource. With no namespaces, it covers the whole cluster."""

    def __init__(self, api: Api, stores: Iterable[Store[Any]], namespaces: Collection[str]) -> None:
        self.stores, self.namespaces = list(dict.fromkeys(stores)), namespaces
        if len({store.resource for store in self.stores}) < len(self.stores):
            raise ValueError("controllers that watch the same type of resource must share its store")
        self.listed = False
        """Whether the latest listing succeeded."""
        self._api = api
        self._listing_due = asyncio.Event()
        self._waiters: list[asyncio.Event] = []

    async def run(self) -> None:
        """Lists whenever that is due, until it is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._resync())
            tasks.create_task(self._expire_deletions())

    def on_event(self, store: Store[Any], event_type: str | None, body: Body) -> None:
        """Applies one watch event. One without a type is an item of the listing that opens a watch."""
        if event_type == "DELETED":
            store.forget(body["metadata"]["uid"])
        else:
            store.put(body)
        if event_type is None:
            self.request_listing()

    def request_listing(self) -> None:
        self._listing_due.set()

    async def watchable(self) -> list[Store[Any]]:
        """The stores, but for optional ones that cannot be listed. Raises ApiError if it cannot tell."""
        refused = [store for store in self.stores if store.optional and not await self._try_to_list(store)]
        for store in refused:
            log.warning(
                "Going on without %s. Install any CRD, let the operator list and watch them, and restart it",
                store.resource.plural,
            )
        return [store for store in self.stores if store not in refused]

    async def catch_up(self) -> None:
        """Returns once the stores hold everything that happened before the call."""
        done = asyncio.Event()
        self._waiters.append(done)
        self.request_listing()
        await done.wait()

    async def _resync(self) -> NoReturn:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._listing_due.wait(), RESYNC_SECONDS)
            while self._listing_due.is_set():  # Until the watch's own listing is over.
                self._listing_due.clear()
                await asyncio.sleep(_LISTING_PAUSE)
            waiters, self._waiters = self._waiters, []
            for pause in API_BACKOFF:
                if await self._list_all():
                    break
                await asyncio.sleep(pause)
            for waiter in waiters:
                waiter.set()

    async def _list_all(self) -> bool:
        try:
            for store in self.stores:
                await self._try_to_list(store)
        except ApiError as error:
            log.warning("Cannot list %s: %s", store.resource.plural, error)
            self.listed = False
        else:
            self.listed = True
        return self.listed

    async def _try_to_list(self, store: Store[Any]) -> bool:
        """False if the store is optional, and its type is forbidden or unknown."""
        try:
            await self._list(store)
        except ApiError as error:
            if not (store.optional and error.code in (403, 404)):
                raise
            return False
        return True

    async def _list(self, store: Store[Any]) -> None:
        listed, versions = set(), []
        for namespace in self.namespaces or [""]:
            async for page in self._api.pages(store.resource, namespace, store.selector):
                versions.append(int(page["metadata"]["resourceVersion"]))
                for body in page["items"]:
                    listed.add(body["metadata"]["uid"])
                    store.put(body)
        store.keep_only(listed, min(versions))

    async def _expire_deletions(self) -> NoReturn:
        while True:
            await asyncio.sleep(RESYNC_SECONDS)
            for store in self.stores:
                store.expire_deletions()
