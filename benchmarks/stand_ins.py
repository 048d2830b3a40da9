"""The fakes that `fleet.py` needs: the kubelet, and a thousand trackers behind one loopback address."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterable
from dataclasses import dataclass, field

from aiohttp import web

from xgbjob_api.job import ROLE_LABEL
from xgbjob_api.protocol.launch import TRACKER_PORT
from xgbjob_api.protocol.report import SYNC_PATH, TOKEN_HEADER, Directive, RankReport, Report, Stage
from xgbjob_api.status import Progress
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api

ADDRESS = "::1"
"""An IPv4 Service ignores it. The endpoint controllers would try again and again to list 127.0.0.1."""


async def at_once(calls: Iterable[Awaitable[object]], width: int = 16) -> None:
    remaining = iter(calls)

    async def work() -> None:
        for call in remaining:
            await call

    await asyncio.gather(*(work() for _ in range(width)))


async def run_pod(api: Api, pod: Body) -> None:
    """Reports the pod as running. It stays unbound: the pod collector deletes pods of unknown nodes."""
    container = {
        "name": pod["metadata"]["labels"][ROLE_LABEL],
        "image": "worker",
        "imageID": "",
        "ready": True,
        "restartCount": 0,
        "state": {"running": {}},
    }
    status = {"phase": "Running", "podIP": ADDRESS, "containerStatuses": [container]}
    metadata = {key: value for key, value in pod["metadata"].items() if key != "resourceVersion"}
    await api.update(
        pod | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status}, "status"
    )


@dataclass
class Tracker:
    """A fake tracker's state, from which it answers the operator's long poll."""

    answers: bool = True
    stage: Stage = Stage.WORKING
    round: int = 1
    revision: int = 0
    asked: float = 0
    """When the operator last called."""
    news: asyncio.Event = field(default_factory=asyncio.Event)

    def reach(self, stage: Stage, round: int) -> None:
        """Moves on to a stage, which ends the long poll."""
        self.stage, self.round, self.revision = stage, round, self.revision + 1
        self.news.set()

    def report(self, directive: Directive) -> Report:
        ranks = [
            RankReport(
                rank=n,
                index=n,
                attempt=worker_state.attempt,
                pid=1,
                rows=10**6,
                device="cpu",
                memory_bytes=2**30,
            )
            for n, worker_state in enumerate(directive.worker_states)
        ]
        return Report(
            revision=self.revision,
            stage=self.stage,
            progress=Progress(round=self.round, rounds=100_000),
            round_seconds=1,
            metrics={f"{rows}-logloss": 1 / (self.round + 1) for rows in ("train", "validation")},
            watched="validation-logloss",
            rows={"train": 4 * 10**6, "validation": 10**6},
            ranks=ranks,
        )


@contextlib.asynccontextmanager
async def trackers() -> AsyncIterator[dict[str, Tracker]]:
    """The trackers, by their job's token."""
    by_token: dict[str, Tracker] = defaultdict(Tracker)

    async def sync(request: web.Request) -> web.Response:
        tracker = by_token[request.headers[TOKEN_HEADER]]
        tracker.asked = time.monotonic()
        directive = Directive.model_validate_json(await request.read())
        if not tracker.answers:
            await asyncio.Event().wait()
        if request.query.get("after") == str(tracker.revision):
            tracker.news.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(tracker.news.wait(), float(request.query["wait"]))
        return web.json_response(text=tracker.report(directive).model_dump_json())

    app = web.Application()
    app.router.add_post(SYNC_PATH, sync)
    server = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await server.setup()
    await web.TCPSite(server, ADDRESS, TRACKER_PORT, backlog=4096).start()
    try:
        yield by_token
    finally:
        await server.cleanup()
