"""All that the operator asks of kopf: the watch streams, and the log formats. No other module imports it.

The one handler passes each event to the informer. kopf's change handlers are not used: they keep their
progress in annotations on the object, and run for one object's changes, where a job must be reconciled
whenever its pods, its Service or its tracker's report change too.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection
from typing import Any

import kopf

from xgbjob_api.text import PrintableFormatter
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.informer import API_BACKOFF, Informer
from xgbjob_operator.kube.store import Store

log = logging.getLogger(__name__)


async def watch(api: Api, informer: Informer, reclaim_signals: Callable[[], None]) -> None:
    """Feeds the informer with watch events until it is cancelled.

    kopf stops at errors that it does not expect, such as a 401 from an API server that is starting, and is
    then started again. `reclaim_signals` is called after each start, since kopf takes SIGTERM for itself.
    """
    for pause in API_BACKOFF:
        stores = await _until_served(api, informer)
        informer.request_listing()
        tasks = await _start_kopf(api, informer, stores)
        reclaim_signals()
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        log.warning("The watches have stopped, and will be started again")
        await asyncio.sleep(pause)


def configure_logging(log_format: str, level: str) -> None:
    """Logs as `text` or `json`: our own lines from `level` up, and libraries' from warnings up."""
    kopf.configure(log_format=kopf.LogFormat.JSON if log_format == "json" else kopf.LogFormat.FULL)
    for handler in logging.getLogger().handlers if log_format == "text" else ():  # JSON has its own escapes.
        handler.setFormatter(PrintableFormatter(handler.formatter or logging.Formatter()))
    logging.getLogger().setLevel(logging.WARNING)  # kopf has a line for every event that it handles.
    logging.getLogger("asyncio").propagate = True
    logging.getLogger("xgbjob_operator").setLevel(level.upper())


async def _until_served(api: Api, informer: Informer) -> list[Store[Any]]:
    """Waits for the CRDs, and returns the stores to watch. kopf would not find a CRD that came later."""
    custom = [store.resource for store in informer.stores if store.resource.group and not store.optional]
    pauses = iter(API_BACKOFF)
    while True:
        with contextlib.suppress(ApiError):
            if all([await api.serves(resource) for resource in custom]):
                return await informer.watchable()
        await asyncio.sleep(next(pauses))


async def _start_kopf(
    api: Api, informer: Informer, stores: list[Store[Any]]
) -> Collection[asyncio.Task[Any]]:
    async def login(**_: Any) -> kopf.ConnectionInfo:
        return await _connection(api)

    async def on_event(event: Any, param: Any = None, **_: Any) -> None:
        informer.on_event(param, event["type"], event["object"])

    registry, settings = kopf.OperatorRegistry(), _kopf_settings()
    kopf.on.login(registry=registry)(login)
    for store in stores:
        group, version, plural = store.resource.group, store.resource.version, store.resource.plural
        kopf.on.event(group, version, plural, registry=registry, param=store)(on_event)
        if store.selector:
            settings.watching.label_selectors[group, version, plural] = store.selector
    return await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        standalone=True,
        # Or kopf would look up our user, who has no name if the cluster assigned the id.
        identity="xgbjob-operator",  # type: ignore[arg-type]
        clusterwide=not informer.namespaces,
        namespaces=informer.namespaces,
    )


async def _connection(api: Api) -> kopf.ConnectionInfo:
    """Our client's address and credentials, so that kopf reads no configuration of its own."""
    cluster = api.configuration
    scheme, _, token = (await api.authorization() or "").partition(" ")
    return kopf.ConnectionInfo(
        server=cluster.host,
        ca_path=cluster.ssl_ca_cert,
        insecure=not cluster.verify_ssl,
        scheme=scheme or None,
        token=token or None,
        certificate_path=cluster.cert_file,
        private_key_path=cluster.key_file,
        proxy_url=cluster.proxy,
    )


class _NoHistory(kopf.StatusDiffBaseStorage):
    """Keeps kopf from copying and comparing every object for change handlers, of which we have none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.diffbase_storage = _NoHistory()
    settings.queueing.idle_timeout = 0.01  # An idle task holds on to its whole object.
    settings.watching.chunk_size = 250
    settings.watching.server_timeout = 600
    settings.networking.connect_timeout = 5
    settings.networking.error_backoffs = API_BACKOFF
    return settings
