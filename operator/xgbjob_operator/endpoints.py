"""Serves `/metrics`, which names every team's jobs and so needs a token, and the probes, which do not."""

import asyncio
import hmac
from dataclasses import dataclass
from pathlib import Path

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from xgbjob_operator.kube.controller import Manager
from xgbjob_operator.status.series import JobSeries

_LOCALHOST = ("127.0.0.1", "::1")
_UNAUTHORIZED = (
    "send the bearer token from the release's metrics Secret, or come through kubectl port-forward\n"
)


@dataclass(frozen=True)
class MetricsAccess:
    """Who may read `/metrics`."""

    token_file: Path | None
    trust_localhost: bool

    def admits(self, request: web.BaseRequest) -> bool:
        return (self.trust_localhost and _is_local(request)) or self._has_token(request)

    def _has_token(self, request: web.BaseRequest) -> bool:
        """Whether the request bears the token. The file is read each time, since its Secret can change."""
        if self.token_file is None or not self.token_file.exists():
            return False
        token = self.token_file.read_bytes().strip()
        scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), token)
        return scheme.lower() == "bearer" and bool(token) and matches


def _is_local(request: web.BaseRequest) -> bool:
    """Whether the caller asked for localhost, on localhost, as through `kubectl port-forward`.

    A proxy that relays other callers shows by another address at either end, as Istio's 127.0.0.6, or by the
    host that they asked for. So does a web page whose own name resolves to a forwarded port.
    """
    own_address, *_ = request.get_extra_info("sockname", [None])
    try:
        host = request.url.host
    except ValueError:
        return False
    return request.remote in _LOCALHOST and own_address in _LOCALHOST and host in ("localhost", *_LOCALHOST)


def application(manager: Manager, series: JobSeries, access: MetricsAccess) -> web.Application:
    """The operator's HTTP server."""

    async def metrics(request: web.Request) -> web.Response:
        if not access.admits(request):
            return web.Response(status=401, text=_UNAUTHORIZED, headers={hdrs.WWW_AUTHENTICATE: "Bearer"})
        series.catch_up()
        page = await asyncio.to_thread(generate_latest)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def alive(_: web.Request) -> web.Response:
        """The liveness probe. It fails only for what a restart would mend, so not for the API server."""
        return _probe_response("a reconcile is stuck" if manager.stuck else None)

    async def ready(_: web.Request) -> web.Response:
        """The readiness probe: whether this replica could lead now."""
        if not manager.api.answers:
            return _probe_response("the API server does not answer")
        return _probe_response(
            None if manager.informer.listed else "jobs, pods and Services cannot be listed yet"
        )

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    return app


def _probe_response(problem: str | None) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")
