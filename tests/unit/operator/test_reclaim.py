"""The life of a kept claim: the real reconcilers against an API server in memory, in every awkward order."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.unit.operator.api_server import run_async, until
from tests.unit.operator.builders import SETTINGS, containers, ended
from tests.unit.operator.test_reconcile import started
from xgbjob_api import reader
from xgbjob_api.claims import ClaimRecord, Holds
from xgbjob_operator import reclaim
from xgbjob_operator.kube.controller import StaleError

CLAIMS, CLAIM = "persistentvolumeclaims", "flights-checkpoints"
INSPECTOR = f"{CLAIM}-inspector"


class World:
    def __init__(self, operator):
        self.operator, self.server = operator, operator.server
        self.reconciler = reclaim.ClaimReconciler(operator.api, operator.cache, SETTINGS)

    @property
    def claim(self):
        return self.server.objects.get((CLAIMS, CLAIM))

    @property
    def record(self):
        return ClaimRecord.of(self.claim)

    @property
    def inspector(self):
        return self.server.objects.get(("pods", INSPECTOR))

    def list(self):
        self.operator.list()
        store, bodies = self.operator.cache.claims, self.server.all(CLAIMS)
        for body in bodies:
            store.put(body)
        store.keep_only({body["metadata"]["uid"] for body in bodies}, 10**9)

    async def step(self):
        return await self.reconciler.reconcile(f"ml/{CLAIM}")

    async def settle(self):
        for _ in range(5):
            self.list()
            await self.step()

    def delete_job(self, name="flights", pods=True):
        self.server.remove("xgboostjobs", name)
        for pod in [*self.operator.pods.values()] if pods else ():
            if pod != INSPECTOR:
                self.server.remove("pods", pod)

    def answer(self, holds, code=0):
        state = ended(code, message=json.dumps({"holds": holds}))
        self.server.change("pods", INSPECTOR, containers("Succeeded", reader=state))

    async def submit(self, name="flights", uid="second", **spec):
        self.operator.submit(name, **spec)
        self.server.change("xgboostjobs", name, {"metadata": {"uid": uid}})
        await self.operator.reconcile(uid)


@pytest.fixture(autouse=True)
def _unpaced(monkeypatch):
    monkeypatch.setattr(reclaim, "SECONDS_BETWEEN_INSPECTIONS", 0)


@contextlib.asynccontextmanager
async def world(bound=True, gone=True, **spec):
    async with started(**spec) as operator:
        made = World(operator)
        if bound:
            made.server.change(CLAIMS, CLAIM, {"spec": {"volumeName": "disk"}})
        if gone:
            made.delete_job()
            await made.settle()
        yield made


@pytest.mark.parametrize("holds", Holds)
@pytest.mark.parametrize("policy", [None, "Retain"])
@run_async
async def test_a_claim_goes_only_if_it_is_seen_to_be_empty_and_was_not_asked_for(holds, policy):
    async with world(checkpoint={"reclaimPolicy": policy}) as w:
        assert w.claim
        w.answer(holds)
        await w.settle()
        if holds is Holds.NOTHING and policy is None:
            assert w.claim is None
        else:
            assert (w.record.contents.holds, w.record.complete, w.inspector) == (holds, True, None)


@run_async
async def test_a_claim_that_never_had_a_volume_goes_with_no_pod():
    async with world(bound=False) as w:
        assert (w.claim, w.inspector) == (None, None)


@run_async
async def test_nothing_is_looked_at_while_the_job_could_be_retried_or_its_tracker_is_ending():
    async with world(gone=False) as w:
        await w.settle()
        w.delete_job(pods=False)
        await w.settle()
        assert w.inspector is None
        for pod in list(w.operator.pods.values()):
            w.server.remove("pods", pod)
        await w.settle()
        assert w.inspector


@run_async
async def test_a_job_that_takes_the_claim_over_voids_the_answer_even_for_a_stale_cache():
    async with world() as w:
        w.answer(Holds.NOTHING)
        await w.submit()
        w.delete_job()
        w.operator.list()
        with pytest.raises(StaleError):
            await w.step()
        await w.settle()
        assert (w.record.uid, "status" in w.inspector) == ("second", False)


@run_async
async def test_a_job_gets_no_pod_before_it_has_taken_the_claim_over():
    async with world() as w:
        w.server.refuse = lambda method, plural: (method, plural) == ("PATCH", CLAIMS) and (409, "changed")
        with pytest.raises(StaleError):
            await w.submit()
        assert list(w.operator.pods.values()) == [INSPECTOR]
        w.server.refuse = lambda *_: None
        await w.operator.reconcile("second")
        await w.settle()
        assert (w.inspector, "tracker-0" in w.operator.pods) == (None, True)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("flights", {"checkpoint": {"reclaimPolicy": "Retain"}}),
        ("other", {"checkpoint": {"claimName": CLAIM}}),
        ("other", {"output": f"pvc://{CLAIM}/out"}),
    ],
)
@run_async
async def test_a_claim_that_a_later_job_counts_on_stays_though_it_is_empty(name, spec):
    async with world() as w:
        await w.submit(name, **spec)
        w.delete_job(name)
        await w.settle()
        w.answer(Holds.NOTHING)
        await w.settle()
        assert w.record.complete


@pytest.mark.parametrize("source", ["dataSource", "dataSourceRef", "selector"])
@run_async
async def test_a_claim_that_is_being_restored_from_a_backup_is_not_taken_for_empty(source):
    async with world(bound=False, gone=False) as w:
        w.server.change(CLAIMS, CLAIM, {"spec": {source: {"name": "snapshot"}}})
        w.delete_job()
        await w.settle()
        assert w.claim
        w.answer(Holds.CHECKPOINTS)
        await w.settle()
        assert w.record.contents.holds is Holds.CHECKPOINTS


@run_async
async def test_an_inspector_that_gets_no_node_does_not_stay_for_ever():
    unscheduled = {"type": "PodScheduled", "status": "False", "message": "volume node affinity conflict"}

    async def unplaced_for(seconds):
        since = {"lastTransitionTime": (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat()}
        w.server.change("pods", INSPECTOR, {"status": {"conditions": [unscheduled | since]}})
        await w.settle()

    async with world() as w:
        first = w.inspector["metadata"]["uid"]
        await unplaced_for(60)
        assert w.inspector["metadata"]["uid"] == first
        for _ in range(reclaim.ATTEMPTS):
            await unplaced_for(3600)
        assert (w.record.contents.holds, w.record.complete, w.inspector) == (None, True, None)


@run_async
async def test_a_claim_that_cannot_be_inspected_is_kept():
    async with world() as w:
        for _ in range(reclaim.ATTEMPTS):
            w.answer(Holds.NOTHING, code=1)
            await w.settle()
        assert (w.record.contents.holds, w.record.complete, w.inspector) == (None, True, None)


@run_async
async def test_a_full_quota_delays_the_inspection_and_the_jobs_own_mistakes_do_not_prevent_it():
    tracker = {"spec": {"tolerations": [{"operator": "Typo"}], "nodeSelector": {"pool": "none"}}}
    async with world(gone=False, image="typo", trackerTemplate=tracker) as w:
        w.delete_job()
        w.server.refuse = lambda *request: request == ("POST", "pods") and (403, "exceeded quota")
        await w.settle()
        refusals = iter([(422, "invalid toleration")])
        w.server.refuse = lambda *request: request == ("POST", "pods") and next(refusals, None)
        await w.settle()
        spec = w.inspector["spec"]
        assert (spec["containers"][0]["image"], {"tolerations", "nodeSelector"} & spec.keys()) == (
            "cpu:1",
            set(),
        )


@run_async
async def test_a_claim_of_release_0_1_0_gets_a_record_and_a_reader_and_is_never_deleted():
    async with world(gone=False) as w:
        w.server.change(CLAIMS, CLAIM, {"metadata": {"annotations": None}})
        await w.settle()
        assert w.inspector is None
        w.delete_job()
        await w.settle()
        w.answer(Holds.NOTHING)
        await w.settle()
        assert (w.record.job, w.record.contents.holds) == ("flights", Holds.NOTHING)
        assert reader.recorded(w.claim)["spec"]["containers"][0]["image"] == "cpu:1"


@run_async
async def test_results_are_recorded_before_the_final_status_and_need_no_inspection():
    async with world(gone=False, labels={"team": "a"}, runPolicy={"ttlSecondsAfterFinished": 0}) as w:
        output = f"pvc://{CLAIM}/flights/0123456789ab/output"
        w.server.report = {"stage": "Succeeded", "metrics": {"auc": 0.9}, "watched": "auc", "output": output}
        w.server.report |= {"storedBytes": 7, "model": {"uri": "model.ubj", "sha256": "f" * 64}}
        w.operator.change("tracker-0", containers(tracker={"running": {}}))
        w.operator.change("tracker-0", {"status": {"podIP": "127.0.0.1"}})
        await w.operator.reconcile()
        await until(lambda: w.operator.enqueued)
        w.server.writes.clear()
        await w.operator.reconcile()
        assert [plural for _, plural, _ in w.server.writes][:2] == [CLAIMS, "xgboostjobs"]
        await w.operator.reconcile()
        await w.settle()
        saved = w.record.contents.results
        assert (saved.output, saved.score, saved.model_sha256) == (output, "auc=0.9", "f" * 64)
        assert (w.record.contents.size_bytes, w.claim["metadata"]["labels"]["team"]) == (7, "a")
        assert (w.server.all("xgboostjobs"), w.inspector) == ([], None)
