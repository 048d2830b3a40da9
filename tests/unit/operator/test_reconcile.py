"""The real reconciler against an API server in memory. Each test decides when a reconcile happens."""

import contextlib
import json
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.unit.operator.api_server import run_async, serving, until
from tests.unit.operator.builders import PLACED, RUNNING, SETTINGS, containers, ended, manifest
from xgbjob_api.job import SCHEDULED_AT
from xgbjob_api.protocol import certificates
from xgbjob_api.protocol.function_host import END_CALL_PATH, START_CALL_PATH
from xgbjob_operator import kinds, kube
from xgbjob_operator.kinds.function.pools import PoolReconciler
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.kube.controller import StaleError
from xgbjob_operator.observed import mounts
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.reconcile import JobReconciler
from xgbjob_operator.status.series import JobSeries

FUNCTION = {"name": "f", "python": "3.12", "sha256": "0" * 64, "payload": "", "keepAliveSeconds": 600}
CALL = {"train": None, "data": {}, "function": FUNCTION}


class Operator:
    """A reconciler with an empty memory, as after a restart."""

    def __init__(self, server, api, settings=SETTINGS):
        self.server, self.api, self.cache, self.enqueued = server, api, Cache(kinds.container_state), []
        self.reconciler = JobReconciler(
            api, self.cache, settings, kinds.KINDS, JobSeries(), self.enqueued.append
        )

    def submit(self, name="flights", **spec):
        header = {"apiVersion": kube.JOBS.api_version, "kind": "XGBoostJob"}
        self.server.add(header | manifest(name, uid=name, **spec))

    def list(self):
        for store in (self.cache.jobs, self.cache.pods, self.cache.services):
            bodies = self.server.all(store.resource.plural)
            for body in bodies:
                store.put(body)
            store.keep_only({body["metadata"]["uid"] for body in bodies}, 10**9)

    async def reconcile(self, name="flights"):
        self.list()
        return await self.reconciler.reconcile(name)

    def status(self, name="flights"):
        return self.server.objects["xgboostjobs", name]["status"]

    @property
    def pods(self):
        """Their names, by the part that follows the job's."""
        return {name.split("-", 2)[2]: name for plural, name in self.server.objects if plural == "pods"}

    def change(self, pod, patch):
        self.server.change("pods", self.pods[pod], patch)


@contextlib.asynccontextmanager
async def started(settings=SETTINGS, **spec):
    """An operator that has reconciled a new job once."""
    async with serving() as (server, api):
        operator = Operator(server, api, settings)
        operator.submit(**spec)
        try:
            await operator.reconcile()
            yield operator
        finally:
            await operator.reconciler.close()


@contextlib.asynccontextmanager
async def restarted(earlier, **settings):
    """Another operator for the same jobs, with these settings."""
    operator = Operator(earlier.server, earlier.api, replace(SETTINGS, **settings))
    try:
        yield operator
    finally:
        await operator.reconciler.close()


@run_async
async def test_a_new_job_gets_its_objects_in_order_and_then_nothing_more():
    async with started(workers=2) as operator:
        needed = ["persistentvolumeclaims", "secrets", "networkpolicies", "services"]
        assert [plural for _, plural, _ in operator.server.writes] == [*needed, *["pods"] * 3, "xgboostjobs"]
        assert sorted(operator.pods) == ["tracker-0", "worker-0-0", "worker-1-0"]
        assert (operator.status()["phase"], operator.status()["images"]["worker"]) == ("Pending", "cpu:1")
        operator.server.writes.clear()
        await operator.reconcile()
        assert operator.server.writes == []


@run_async
async def test_a_window_is_stored_before_any_pod_and_no_edit_moves_it():
    def schedule(time):
        server.change("xgboostjobs", "flights", {"metadata": {"annotations": {SCHEDULED_AT: time}}})

    def pinned(tracker):
        annotations = server.objects["pods", operator.pods[tracker]]["metadata"]["annotations"]
        (assignment,) = (json.loads(text) for text in annotations.values() if '"spec"' in text)
        return assignment["spec"]["data"]["filter"]

    async with serving() as (server, api), restarted(Operator(server, api)) as operator:
        rule = {"column": "date", "last": "2d"}
        for name in ("flights", "misdated"):
            operator.submit(name, data={"train": "s3://lake/rows", "filter": [rule]})
        schedule("2026-03-05T01:00:00+02:00")
        assert (await operator.reconcile(), operator.pods) == (0, {})
        window = {"column": "date", "start": "2026-03-02T00:00:00Z", "end": "2026-03-04T00:00:00Z"}
        assert (operator.status()["asOf"], operator.status()["windows"]) == ("2026-03-04T23:00:00Z", [window])
        for attempt, edit in enumerate(("2027-01-01", "no time")):
            schedule(edit)
            await operator.reconcile()
            assert pinned(f"tracker-{attempt}") == [rule | {"asOf": "2026-03-04"}]
            server.remove("pods", operator.pods[f"tracker-{attempt}"])
        assert operator.status()["windows"] == [window]

        server.change("xgboostjobs", "misdated", {"metadata": {"annotations": {SCHEDULED_AT: "today"}}})
        await operator.reconcile("misdated")
        status = operator.status("misdated")
        assert (status["phase"], status["reason"]) == ("Failed", "InvalidSpec")
        assert "scheduled-at: write a date or a time with its zone" in status["message"]


@run_async
async def test_a_lost_pod_alone_is_replaced_and_the_service_follows_the_tracker():
    async with started(workers=2) as operator:
        for lost in ("worker-1-0", "tracker-0"):
            operator.server.remove("pods", operator.pods[lost])
            await operator.reconcile()
        assert sorted(operator.pods) == ["tracker-1", "worker-0-0", "worker-1-1"]
        assert (operator.status()["phase"], operator.status()["restarts"]) == ("Recovering", 1)
        assert operator.server.all("services")[0]["spec"]["selector"]["xgbjob.dev/attempt"] == "1"


@run_async
async def test_a_crashed_pod_is_deleted_only_once_the_stored_status_has_counted_it():
    async with started() as operator:
        server = operator.server
        operator.change("worker-0-0", containers("Failed", worker=ended(1)))
        server.refuse = lambda _, plural: plural == "xgboostjobs" and (500, "etcd is down")
        for _ in range(2):
            with pytest.raises(ApiError):
                await operator.reconcile()
        assert sorted(operator.pods) == ["tracker-0", "worker-0-0", "worker-0-1"]

        server.refuse = lambda *_: None
        successor = Operator(server, operator.api)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(successor.reconciler.close)
            assert await successor.reconcile() == 0
            assert (successor.status()["ledger"]["crashes"], "worker-0-0" in successor.pods) == (1, True)
            await successor.reconcile()
        assert (successor.status()["restarts"], sorted(successor.pods)) == (1, ["tracker-0", "worker-0-1"])


@run_async
async def test_a_status_is_not_written_over_a_job_that_changed_meanwhile():
    async with started() as operator:
        operator.server.remove("pods", operator.pods["worker-0-0"])
        operator.list()
        operator.server.change("xgboostjobs", "flights", {"metadata": {"labels": {"team": "a"}}})
        with pytest.raises(StaleError):
            await operator.reconciler.reconcile("flights")
        assert operator.status()["restarts"] == 0
        await operator.reconciler.reconcile("flights")
        assert operator.status()["restarts"] == 1


@pytest.mark.parametrize(
    ("refusal", "outcome"),
    [
        ((403, "exceeded quota"), ("Pending", "QuotaExceeded")),
        ((422, "unknown"), ("Failed", "InvalidTemplate")),
    ],
)
@run_async
async def test_a_refused_pod_makes_the_job_wait_or_fail(refusal, outcome):
    async with started() as operator:
        operator.server.refuse = lambda _, plural: plural == "pods" and refusal
        operator.submit("second")
        assert await operator.reconcile("second") is not None
        assert (operator.status("second")["phase"], operator.status("second")["reason"]) == outcome


@run_async
async def test_the_trackers_report_ends_the_job_and_is_added_to_its_run():
    async with started(labels={"xgbjob.dev/run": "first"}) as operator:
        server = operator.server
        server.add(
            {
                "apiVersion": kube.RUNS.api_version,
                "kind": "XGBoostRun",
                "metadata": {"name": "first", "namespace": "ml"},
            }
        )
        server.report = {"stage": "Succeeded", "metrics": {"train-auc": 0.9}}
        operator.change("tracker-0", containers(tracker={"running": {}}))
        operator.change("tracker-0", {"status": {"podIP": "127.0.0.1"}})
        await operator.reconcile()
        await until(lambda: operator.enqueued)
        for _ in range(3):  # The final status, then the pods, then the Service.
            await operator.reconcile()
        run = server.objects["xgboostruns", "first"]["status"]
        assert (run["jobs"], run["parameters"], list(run["metrics"])) == (1, {"rounds": 9}, ["train-auc"])
        assert (operator.status()["phase"], operator.pods, server.all("services")) == ("Succeeded", {}, [])


@run_async
async def test_a_functions_pod_gets_the_call_stays_warm_and_serves_the_next_until_it_expires():
    async with started(**CALL) as operator:
        server, (pod,) = operator.server, operator.pods.values()
        server.report = {"stage": "Succeeded", "answer": {"sha256": "1" * 64, "payload": ""}}
        operator.change("worker-0-0", RUNNING)
        operator.change("worker-0-0", {"status": {"podIP": "127.0.0.1"}})

        async def call(name):
            def told(path):
                return any(post[:2] == (pod, path) and post[2]["uid"] == name for post in server.posts)

            await operator.reconcile(name)
            await until(lambda: name in operator.enqueued and told(START_CALL_PATH))
            await operator.reconcile(name)
            await operator.reconcile(name)
            await until(lambda: told(END_CALL_PATH))
            assert ("configmaps", operator.status(name)["result"]["configMap"]) in server.objects

        await call("flights")
        operator.submit("second", **CALL)
        await call("second")
        assert (list(operator.pods.values()), server.all("services")) == ([pod], [])

        pools, (pool,) = PoolReconciler(operator.api, operator.cache), operator.cache.pods.keys
        assert await pools.reconcile(pool) > 0
        assert operator.pods
        operator.change(
            "worker-0-0", {"metadata": {"annotations": {"xgbjob.dev/warm-until": "2020-01-01T00:00:00Z"}}}
        )
        operator.list()
        await pools.reconcile(pool)
        assert not operator.pods


@run_async
async def test_a_federated_jobs_keys_are_not_generated_again_while_it_has_live_pods(monkeypatch):
    issued, issue = [], certificates.issue
    monkeypatch.setattr(certificates, "issue", lambda *arguments: issued.append(1) or issue(*arguments))
    parties = [{"name": name, "data": {"train": f"s3://{name}"}} for name in ("bank", "shop")]
    async with started(
        data={"label": "y"}, federated={"split": "horizontal", "parties": parties}
    ) as operator:
        server, (secret,) = operator.server, operator.server.all("secrets")
        assert "tracker.key" in secret["stringData"]
        server.remove("pods", operator.pods["worker-0-0"])
        await operator.reconcile()
        assert ("worker-0-1" in operator.pods, len(issued)) == (True, 1)

        server.remove("secrets", secret["metadata"]["name"])
        server.remove("pods", operator.pods["worker-1-0"])
        await operator.reconcile()
        assert ("worker-1-1" in operator.pods, server.all("secrets"), len(issued)) == (True, [], 1)


@run_async
async def test_a_volume_that_cannot_be_mounted_is_named_until_the_pod_gets_past_it(monkeypatch):
    monkeypatch.setattr(mounts, "CHECK_SECONDS", 0)
    monkeypatch.setattr(mounts, "LONGEST_WAIT", 0)
    monkeypatch.setattr(mounts, "READS_A_SECOND", float("inf"))
    async with started() as operator:
        operator.change("worker-0-0", PLACED)
        for reason, shown in [("FailedAttachVolume",) * 2, ("FailedMount",) * 2, ("Pulling", "Starting")]:
            event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": reason}}
            operator.server.add(event | {"reason": reason, "message": "volume keys", "lastTimestamp": "now"})
            own = [each for each in operator.server.all("events") if "involvedObject" in each]
            for each in own:  # This server ignores field selectors.
                operator.server.remove("events", each["metadata"]["name"])
            assert await operator.reconcile() is not None
            status = operator.status()
            assert (status["reason"], "volume keys" in status["message"]) == (shown, shown == reason)


@run_async
async def test_jobs_that_all_start_slowly_take_turns_to_read_their_events(monkeypatch):
    now, reads = 0, []
    monkeypatch.setattr(mounts, "time", SimpleNamespace(monotonic=lambda: now))
    async with started() as operator:
        operator.change("worker-0-0", PLACED)
        operator.list()
        failures, pods = mounts.MountFailures(operator.api), operator.cache.pods.of("flights")
        operator.server.refuse = lambda *request: reads.append((now, job))
        due = dict.fromkeys(map(str, range(30)), 0)
        while len({job for _, job in reads}) < len(due):
            now, job = min((at, job) for job, at in due.items())
            due[job] = now + await failures.check(job, pods)
            assert now < 600
    assert max(Counter(int(at) for at, _ in reads).values()) <= 10


@run_async
async def test_a_retried_job_says_once_where_it_resumed_and_adds_its_metrics_to_its_run():
    async with started(labels={"xgbjob.dev/run": "first"}) as operator:
        server, metadata = operator.server, {"name": "first", "namespace": "ml"}
        server.add({"apiVersion": kube.RUNS.api_version, "kind": "XGBoostRun", "metadata": metadata})

        async def report(tracker, **fields):
            server.report = fields
            operator.enqueued.clear()
            operator.change(tracker, containers(tracker={"running": {}}))
            operator.change(tracker, {"status": {"podIP": "127.0.0.1"}})
            await operator.reconcile()
            await until(lambda: operator.enqueued)
            for _ in range(3):
                await operator.reconcile()

        await report("tracker-0", stage="Failed", failure={"reason": "ScratchFull", "message": "full"})
        server.change("xgboostjobs", "flights", {"spec": {"runPolicy": {"retry": 1}}})
        for _ in range(2):
            await operator.reconcile()
        tracker = server.objects["pods", operator.pods["tracker-1"]]["spec"]["containers"][0]
        assert {"name": "XGBJOB_RETRIES", "value": "1"} in tracker["env"]
        await report("tracker-1", stage="Succeeded", metrics={"auc": 0.9}, resumed={"round": 7, "id": "a"})
        run = server.objects["xgboostruns", "first"]["status"]
        assert (operator.status()["phase"], run["jobs"], list(run["metrics"])) == ("Succeeded", 1, ["auc"])
        said = [event["message"] for event in server.all("events") if event["reason"] == "Resumed"]
        assert said == ["resumed from round 7"]
