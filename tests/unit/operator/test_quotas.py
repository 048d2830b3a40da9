"""Jobs that compete for a ResourceQuota: the real reconciler, against an API server that keeps the count."""

import asyncio
import contextlib
import itertools
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.unit.operator.api_server import run_async, serving
from tests.unit.operator.builders import containers
from tests.unit.operator.test_reconcile import Operator
from xgbjob_api.quantity import parse
from xgbjob_operator import reconcile
from xgbjob_operator.quotas import shortage, usage

STEP = 16
"""Simulated seconds: enough for a job that was refused to try again."""


class Namespace:
    """A quota, a kubelet and a clock. A job ends and is deleted once all its pods have run for two steps."""

    def __init__(self, server, api, monkeypatch, hard, *, listed=True):
        self.server, self.operator, self.hard, self.listed = server, Operator(server, api), hard, listed
        self.seconds, self.worked, self.sizes = 0, {}, {}
        start = datetime.now(UTC)
        clock = SimpleNamespace(now=lambda _: start + timedelta(seconds=self.seconds))
        monkeypatch.setattr(reconcile, "datetime", clock)
        monkeypatch.setattr(reconcile, "time", SimpleNamespace(monotonic=lambda: self.seconds))
        server.admit, self._all, server.all = self.admit, server.all, self.all

    def all(self, plural):
        if plural != "resourcequotas" or not self.listed:
            return self._all(plural)
        used = {resource: self.used(resource) for resource in self.hard}
        return [{"metadata": {"name": "team"}, "spec": {"hard": self.hard}, "status": {"used": used}}]

    def cost(self, resource, plural, body):
        if resource == "requests.memory" and plural == "pods":
            return (
                int(body["spec"]["containers"][0]["resources"]["requests"]["memory"].removesuffix("Mi")) << 20
            )
        return resource == plural

    def used(self, resource):
        return sum(self.cost(resource, plural, body) for (plural, _), body in self.server.objects.items())

    def admit(self, plural, body):
        for resource, hard in self.hard.items():
            if (cost := self.cost(resource, plural, body)) and self.used(resource) + cost > hard:
                return 403, f"exceeded quota: team, requested: {resource}"
        return None

    def submit(self, name, workers, **spec):
        self.sizes[name] = workers + 1
        self.operator.submit(name, workers=workers, resources={"memory": "512Mi"}, **spec)

    def of(self, job):
        """The plural and name of each object that the job has made."""
        objects = self.server.objects.items()
        return [
            key
            for key, body in objects
            if (body["metadata"].get("labels") or {}).get("xgbjob.dev/job") == job
        ]

    def pods(self, job):
        return [name for plural, name in self.of(job) if plural == "pods"]

    async def restart_operator(self):
        await self.operator.reconciler.close()
        self.operator = Operator(self.server, self.operator.api)

    async def step(self):
        self.seconds += STEP
        self.operator.list()
        await asyncio.gather(*map(self.operator.reconciler.reconcile, self.sizes))
        for job, size in list(self.sizes.items()):
            for name in (pods := self.pods(job)):
                role = self.server.objects["pods", name]["metadata"]["labels"]["xgbjob.dev/role"]
                self.server.change("pods", name, containers(**{role: {"running": {}}}))
            self.worked[job] = self.worked.get(job, 0) + (len(pods) == size)
            if self.worked[job] > 2:
                for key in [*self.of(job), ("xgboostjobs", job)]:
                    self.server.remove(*key)
                del self.sizes[job]


@contextlib.asynccontextmanager
async def simulated(*arguments, **options):
    async with serving() as (server, api):
        namespace = Namespace(server, api, *arguments, **options)
        try:
            yield namespace
        finally:
            await namespace.operator.reconciler.close()


@pytest.mark.parametrize("seed", range(10))
@run_async
async def test_every_job_that_can_fit_finishes_and_one_that_cannot_holds_nothing(seed, monkeypatch):
    chance = random.Random(seed)
    most = chance.randint(2, 4)
    hard = chance.choice([{"pods": most + 1}, {"requests.memory": (most * 512 + 256) << 20}])
    for counted in chance.sample(["services", "secrets", "persistentvolumeclaims", "networkpolicies"], 2):
        hard[counted] = chance.randint(1, 3)
    async with simulated(monkeypatch, hard) as namespace:
        namespace.submit("huge", most + 1)
        for name in "abcd"[: chance.randint(2, 4)]:
            namespace.submit(name, chance.randint(most - 1, most))
        for step in itertools.count():
            await namespace.step()
            for job, size in namespace.sizes.items():
                assert len(namespace.pods(job)) in (0, size) or namespace.operator.status(job)["restarts"]
            if list(namespace.sizes) == ["huge"]:
                break
            assert step < 25, namespace.sizes
            if step < 6 and (pods := namespace.server.all("pods")) and chance.random() < 0.3:
                namespace.server.remove("pods", chance.choice(pods)["metadata"]["name"])
            if chance.random() < 0.2:
                await namespace.restart_operator()
        assert (namespace.of("huge"), "cannot fit" in namespace.operator.status("huge")["message"]) == (
            [],
            True,
        )


@pytest.mark.parametrize("jobs", ["ab", "cde"])
@run_async
async def test_jobs_that_each_got_a_part_unforeseen_give_it_back_and_all_finish(jobs, monkeypatch):
    async with simulated(monkeypatch, {"pods": 4}, listed=False) as namespace:
        for name in jobs:
            namespace.submit(name, 3)
        await namespace.step()
        assert sum(0 < len(namespace.pods(job)) < 4 for job in jobs) > 1
        while namespace.sizes:
            await namespace.step()
            assert namespace.seconds < 1200, namespace.sizes


@run_async
async def test_a_job_whose_replacement_finds_the_quota_taken_gives_all_back_and_goes_on_later(monkeypatch):
    async with simulated(monkeypatch, {"pods": 3}) as namespace:
        namespace.submit("a", 2)
        await namespace.step()
        namespace.server.remove("pods", namespace.pods("a")[-1])
        namespace.hard["pods"] = 2
        for _ in range(8):
            await namespace.step()
        status = namespace.operator.status("a")
        assert (namespace.pods("a"), namespace.server.all("services"), status["reason"]) == (
            [],
            [],
            "QuotaExceeded",
        )
        namespace.hard["pods"] = 3
        await namespace.step()
        assert (len(namespace.pods("a")), namespace.operator.status("a")["ledger"]["crashes"]) == (3, 0)


def requests_to(server):
    """A list that gets the method and the plural of each further request."""
    requests = []
    server.refuse = lambda *request: requests.append(request)
    return requests


@run_async
async def test_a_start_reads_the_namespaces_limits_once():
    async with serving() as (server, api):
        operator, requests = Operator(server, api), requests_to(server)
        operator.submit()
        await operator.reconcile()
        await operator.reconciler.close()
        assert [requests.count(("GET", each)) for each in ("resourcequotas", "limitranges")] == [1, 1]


@run_async
async def test_a_job_that_waits_for_room_only_reads_the_quotas_until_it_is_made_smaller(monkeypatch):
    async with simulated(monkeypatch, {"pods": 2}) as namespace:
        namespace.submit("a", 3)
        await namespace.step()
        requests = requests_to(namespace.server)
        await namespace.step()
        assert requests == [("GET", "resourcequotas")]
        namespace.server.change("xgboostjobs", "a", {"metadata": {"generation": 2}, "spec": {"workers": 1}})
        await namespace.step()
        assert len(namespace.pods("a")) == 2


def asking(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}} | more


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [asking("100m"), {"resources": {"limits": {"cpu": 2}}}]}, "2100m"),
        ({"containers": [asking(1)], "initContainers": [asking(3)]}, 3),
        ({"containers": [asking(1)], "initContainers": [asking(1, restartPolicy="Always"), asking(2)]}, 3),
        ({"containers": [asking(1)], "overhead": {"cpu": "250m"}}, "1250m"),
        (asking(5, containers=[asking(1)]), 5),
    ],
)
def test_a_pod_is_charged_as_kubernetes_charges_it(spec, cpu):
    assert usage(spec)["requests.cpu"] == usage(spec)["cpu"] == parse(cpu)


@pytest.mark.parametrize(("scope", "counted"), [("BestEffort", 0), ("NotBestEffort", 1), ("Terminating", 0)])
def test_a_quota_counts_only_the_pods_in_its_scope(scope, counted):
    quotas = [{"metadata": {"name": "team"}, "spec": {"hard": {"pods": "0"}, "scopes": [scope]}}]
    assert bool(shortage(quotas, [{"spec": {"containers": [asking(1)]}}])) == counted


@run_async
async def test_an_elastic_job_takes_its_least_or_nothing_and_then_all_that_fits(monkeypatch):
    async with simulated(monkeypatch, {"pods": 2}) as namespace:
        namespace.submit("elastic", 5, minWorkers=2)
        made = []
        for pods in (2, 4, 5, 9):
            namespace.hard["pods"] = pods
            await namespace.step()
            made.append(len(namespace.pods("elastic")))
        assert made == [0, 4, 5, 6]
