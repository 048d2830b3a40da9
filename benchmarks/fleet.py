"""The operator at scale, against a real API server: `python -m benchmarks.fleet [--jobs N]...`.

Each size gets a fresh control plane, with five unrelated pods for each job of four workers. All along,
one more job has a template that is refused, and one tracker never answers.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from kubernetes.aio import client

from benchmarks.control_plane import KEY, Operator, connect, control_plane
from benchmarks.stand_ins import Tracker, at_once, run_pod, trackers
from xgbjob_api.job import XGBoostJob
from xgbjob_api.protocol.report import Stage
from xgbjob_operator import kube
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.client import Api
from xgbjob_operator.resources import access

WORKERS = 4
IDLE_SECONDS, BUSY_SECONDS = 10, 25
YARDSTICK_PODS = 300
POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "other"}]}
Figures = dict[str, float]


def manifest(name: str, **extra: Body) -> Body:
    spec = {"workers": WORKERS, "data": {"train": "s3://rows", "label": "y"}, "train": {"rounds": 100_000}}
    metadata = {"name": name, "namespace": "fleet"}
    return {
        "apiVersion": kube.JOBS.api_version,
        "kind": "XGBoostJob",
        "metadata": metadata,
        "spec": spec | extra,
    }


async def until(condition: Callable[[], Awaitable[bool]], every: float = 0.1) -> float:
    """The seconds that it took."""
    began = time.monotonic()
    async with asyncio.timeout(900):
        while not await condition():
            await asyncio.sleep(every)
    return time.monotonic() - began


@dataclass
class Bench:
    """The measurements for one number of jobs."""

    api: Api
    size: int
    by_token: dict[str, Tracker]

    def __post_init__(self) -> None:
        self.trackers: dict[str, Tracker] = {}
        self.statuses: dict[str, Body] = defaultdict(dict)
        self.written: dict[str, list[float]] = defaultdict(list)

    async def pods_in(self, namespace: str, at_least: int) -> bool:
        page = await anext(self.api.pages(kube.PODS, namespace, None, size=1))
        return bool(len(page["items"]) + page["metadata"].get("remainingItemCount", 0) >= at_least)

    async def creation_rate(self, namespace: str, pods: int) -> float:
        await until(lambda: self.pods_in(namespace, 1), 0.05)
        return pods / await until(lambda: self.pods_in(namespace, pods), 0.25)

    async def yardstick(self) -> float:
        """One wide Job is the Job controller's best case: it spends next to no requests on status."""
        spec = {"parallelism": YARDSTICK_PODS, "completions": YARDSTICK_PODS, "template": {"spec": POD}}
        metadata = {"name": "wide", "namespace": "yardstick"}
        await self.api.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
        return await self.creation_rate("yardstick", YARDSTICK_PODS)

    async def populate(self) -> None:
        async def submit(name: str) -> None:
            job = XGBoostJob.model_validate(await self.api.create(manifest(name)))
            self.trackers[name] = self.by_token[access.token(job, KEY)]

        other = {"apiVersion": "v1", "kind": "Pod", "spec": POD}
        others = (
            other | {"metadata": {"name": f"p{n}", "namespace": "others"}} for n in range(5 * self.size)
        )
        await at_once(map(self.api.create, others))
        await self.api.create(manifest("broken", template={"spec": {"nodeSelecter": {}}}))
        await at_once(submit(f"job-{number}") for number in range(self.size))
        self.trackers["job-0"].answers = False
        self.trackers["job-1"].round = 0

    async def follow_statuses(self) -> None:
        """The API server hangs up on a watcher that falls behind, so this one resumes."""
        version = (await anext(self.api.pages(kube.JOBS, "fleet", None, size=1)))["metadata"][
            "resourceVersion"
        ]
        url = f"{self.api.configuration.host}{kube.JOBS.path('fleet')}?watch=true&resourceVersion="
        headers = {"Authorization": await self.api.authorization()}
        async with client.ApiClient(self.api.configuration) as watcher:
            while True:
                answer = await watcher.call_api("GET", url + version, headers, _request_timeout=3600)
                async for line in answer.response.content:
                    job = json.loads(line)["object"]
                    name, version = job["metadata"]["name"], job["metadata"]["resourceVersion"]
                    self.statuses[name] = job.get("status", {})
                    self.written[name].append(time.monotonic())

    async def start(self, operator: Operator, yardstick: float) -> None:
        await until(lambda: self.pods_in("fleet", 1), 0.05)
        cpu = operator.cpu_seconds()
        rate = await self.creation_rate("fleet", self.size * (WORKERS + 1))
        figures = {
            "pods a second, Job controller": yardstick,
            "pods a second, operator": rate,
            "pods a second, ratio": rate / yardstick,
        }
        show(figures)
        await self.run_pods()
        show({"CPU milliseconds to start one job": (operator.cpu_seconds() - cpu) / self.size * 1000})

    async def run_pods(self) -> None:
        async def all_run() -> bool:
            running = sum(status.get("phase") == "Running" for status in self.statuses.values())
            return running == self.size - 1 and self.statuses["job-0"].get("reason") == "TrackerUnreachable"

        async for page in self.api.pages(kube.PODS, "fleet", None):
            await at_once(run_pod(self.api, pod) for pod in page["items"])
        await until(all_run)
        assert self.statuses["broken"]["reason"] == "InvalidTemplate"

    async def idle(self, operator: Operator) -> Figures:
        await asyncio.sleep(6)  # For the last progress to be written.
        writes, cpu = await operator.writes(), operator.cpu_seconds()
        await asyncio.sleep(IDLE_SECONDS)
        return {
            "CPU cores while nothing changes": (operator.cpu_seconds() - cpu) / IDLE_SECONDS,
            "writes while nothing changes, but for the Lease": await operator.writes() - writes,
        }

    async def busy(self, operator: Operator) -> Figures:
        """Every job that has begun finishes a round a second."""
        self.written.clear()
        cpu = operator.cpu_seconds()
        for _ in range(BUSY_SECONDS):
            for tracker in self.trackers.values():
                tracker.round += tracker.round > 0
            await asyncio.sleep(1)
        times = list(self.written.values())
        gaps = [later - earlier for each in times for earlier, later in itertools.pairwise(each)]
        return {
            "CPU cores while all jobs progress": (operator.cpu_seconds() - cpu) / BUSY_SECONDS,
            "progress writes a second, in all": sum(map(len, times)) / BUSY_SECONDS,
            f"least seconds between a job's (of {BUSY_SECONDS} watched)": min(gaps, default=BUSY_SECONDS),
            "seconds from round 1 to status, meanwhile": await self.milestone("job-1", Stage.WORKING),
            "seconds from the end to Succeeded, meanwhile": await self.milestone("job-2", Stage.SUCCEEDED),
        }

    async def milestone(self, name: str, stage: Stage) -> float:
        tracker = self.trackers[name]

        async def shown() -> bool:
            return bool(self.statuses[name]["progress"]["round"] == tracker.round)

        tracker.reach(stage, tracker.round + 1)
        return await until(shown, 0.005)

    async def until_reconciled(self, how_many: Callable[[Iterable[bool]], bool]) -> float:
        """The operator calls a job's tracker only after it has reconciled that job."""
        moment = time.monotonic() + 0.5  # By then, a killed operator's last calls have arrived.
        working = [each for each in self.trackers.values() if each.stage is Stage.WORKING]

        async def called() -> bool:
            return how_many(each.asked > moment for each in working)

        return await until(called)


async def measure(state: Path, size: int) -> None:
    async with connect(state) as api, trackers() as by_token, contextlib.AsyncExitStack() as stack:

        def start(identity: str) -> Operator:
            operator = Operator(state, identity)
            stack.callback(operator.kill)
            return operator

        bench = Bench(api, size, by_token)
        await bench.populate()
        yardstick = await bench.yardstick()
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        stack.callback(tasks.create_task(bench.follow_statuses()).cancel)
        first = start("a")
        await bench.start(first, yardstick)
        show(await bench.idle(first))
        show(await bench.busy(first))
        show({"peak memory, MB": await first.peak_megabytes()})

        first.kill()
        again = start("a")
        show({"seconds from a restart until all are reconciled": await bench.until_reconciled(all)})
        show({"CPU seconds for that": again.cpu_seconds()})
        standby = start("b")
        await until(standby.is_ready)
        show({"peak memory after the restart, MB": await again.peak_megabytes()})
        again.kill()
        show({"seconds from a killed leader to the standby's work": await bench.until_reconciled(any)})


def show(figures: Figures) -> None:
    for name, value in figures.items():
        print(f"  {name:<52} {value:>8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, action="append", help="default: 100 and 1000")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for size in parser.parse_args().jobs or [100, 1000]:
        print(f"{size} jobs", flush=True)
        with control_plane() as state:
            asyncio.run(measure(state, size))


if __name__ == "__main__":
    main()
