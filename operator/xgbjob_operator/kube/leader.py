"""Leader election by a Lease.

No clocks are compared between machines. A standby takes over when it has seen no renewal for
LEASE_SECONDS by its own clock, and the leader stops writing TERM_SECONDS after it sent its last one.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, NoReturn

from xgbjob_operator.kube import LEASES, Body
from xgbjob_operator.kube.client import Api, ApiError

log = logging.getLogger(__name__)

LEASE_SECONDS = 12
TERM_SECONDS = 9
RENEW_SECONDS = 2
POLL_SECONDS = 1
_ATTEMPT_SECONDS = 4


class Election:
    """One replica's part in the election."""

    def __init__(self, api: Api, namespace: str, name: str, identity: str) -> None:
        self._api, self._namespace, self._name, self._identity = api, namespace, name, identity
        self._leads_until = -math.inf
        self._seen: Body | None = None
        self._seen_at = 0.0

    def leads(self) -> bool:
        """Whether this replica may write. It reads the clock, so it is right even after a freeze."""
        return time.monotonic() < self._leads_until

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> NoReturn:
        """Runs `lead` whenever this replica holds the Lease, and cancels it when it no longer does."""
        try:
            while True:
                await self._attempt()
                if self.leads():
                    await self._serve_term(lead)
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await self._resign()

    async def _serve_term(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `lead` and renews the Lease, until a renewal is refused or comes too late."""
        log.info("Leading as %s", self._identity)
        async with asyncio.TaskGroup() as tasks:
            term = tasks.create_task(lead())
            with contextlib.suppress(TimeoutError):
                while self.leads():
                    async with asyncio.timeout(self._leads_until - time.monotonic()):
                        await asyncio.sleep(RENEW_SECONDS)
                        await self._attempt()
            term.cancel()
        log.warning("Lost the Lease")

    async def _attempt(self) -> None:
        """Tries once to take or renew the Lease, and notes until when this replica leads."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(_ATTEMPT_SECONDS):
                held = await self._hold()
        except (ApiError, TimeoutError) as error:
            log.warning("Cannot take or renew the Lease: %s", str(error) or "the API server is too slow")
        else:
            self._leads_until = began + TERM_SECONDS if held else -math.inf

    async def _hold(self) -> bool:
        """Takes or renews the Lease. Returns False while another replica holds it."""
        lease = await self._api.get(LEASES, self._namespace, self._name)
        spec = lease.get("spec", {}) if lease else {}
        if spec != self._seen and (lease or self._seen is None):  # A deleted Lease still runs out.
            self._seen, self._seen_at = spec, time.monotonic()
        holder = (self._seen or {}).get("holderIdentity")
        if holder and holder != self._identity and time.monotonic() < self._seen_at + LEASE_SECONDS:
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec = spec | {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": now,
        }
        if lease:
            await self._api.update(lease | {"spec": spec})
        else:
            metadata = {"namespace": self._namespace, "name": self._name}
            body = {"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
            await self._api.create(body)
        self._seen = spec
        return True

    async def _resign(self) -> None:
        """Gives the Lease up, so that a standby takes over at once."""
        self._leads_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_ATTEMPT_SECONDS):
                lease = await self._api.get(LEASES, self._namespace, self._name)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._api.update(lease | {"spec": lease["spec"] | {"holderIdentity": None}})
