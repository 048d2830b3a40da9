"""The real reconcilers against an API server in memory, on a clock that each test sets."""

import contextlib
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.unit.operator.api_server import run_async, running, serving, until
from tests.unit.operator.builders import SETTINGS
from tests.unit.operator.test_reconcile import Operator
from tests.unit.schedule.manifests import schedule
from xgbjob_api.claims import ClaimRecord, is_kept
from xgbjob_api.schedule.jobs import new_job, rfc3339
from xgbjob_operator.kube.client import ApiError
from xgbjob_operator.kube.controller import StaleError
from xgbjob_operator.schedules import ScheduleReconciler, schedule_controller
from xgbjob_operator.status.schedule_series import ScheduleSeries

JOBS, SCHEDULES = "xgboostjobs", "xgboostcronjobs"
MADE = datetime(2026, 1, 1, tzinfo=UTC)
"""When the API server says that everything was made: a Thursday."""


class World:
    def __init__(self, server, api, document, settings):
        self.server, self.api, self.settings, self.now = server, api, settings, MADE
        self.uid = server.add(document)["metadata"]["uid"]
        self.restart()

    def restart(self):
        self.operator, self.series = Operator(self.server, self.api, self.settings), ScheduleSeries()
        self.reconciler = ScheduleReconciler(self.api, self.operator.cache, self.series, lambda: self.now)
        self.list()

    def list(self):
        self.operator.list()
        for body in self.server.all(SCHEDULES):
            self.operator.cache.schedules.put(body)

    async def step(self, day=None, hour=2, minute=0, second=0):
        if day:
            self.now = MADE.replace(day=day, hour=hour, minute=minute, second=second)
        self.list()
        return await self.reconciler.reconcile(self.uid)

    async def step_job(self, name):
        return await self.operator.reconciler.reconcile(self.server.objects[JOBS, name]["metadata"]["uid"])

    def edit(self, **spec):
        self.server.change(SCHEDULES, "nightly", {"spec": spec})

    def finish(self, name, phase="Succeeded"):
        status = {"phase": phase, "completionTime": rfc3339(self.now), "observedGeneration": 1}
        self.server.change(JOBS, name, {"status": status})

    @property
    def stored(self):
        return self.server.objects[SCHEDULES, "nightly"]

    @property
    def status(self):
        return self.stored["status"]

    @property
    def ready(self):
        condition = self.status["conditions"][0]
        return condition["status"], condition["reason"]

    @property
    def jobs(self):
        return [job["metadata"]["name"] for job in self.server.all(JOBS)]

    @property
    def made(self):
        return [body["metadata"]["name"] for *how, body in self.server.writes if how == ["POST", JOBS]]

    @property
    def events(self):
        return [event["reason"] for event in self.server.all("events")]

    def sample(self, name):
        (family,) = (each for each in self.series.collect() if each.name == f"xgbjob_cronjob_{name}")
        return family.samples[0].value if family.samples else None


@contextlib.asynccontextmanager
async def world(job=None, defaults=None, **spec):
    async with serving() as (server, api):
        made = World(server, api, schedule(job, **spec), replace(SETTINGS, job_defaults=defaults or {}))
        try:
            yield made
        finally:
            await made.operator.reconciler.close()


def night(day):
    return f"nightly-202601{day:02}-0200"


@run_async
async def test_a_time_makes_its_job_and_then_nothing_more():
    async with world(metadata={"labels": {"team": "ads"}, "annotations": {"note": "x"}}) as w:
        assert await w.step(1, 1, 59) == 60
        assert (w.jobs, w.status["nextScheduleTime"]) == ([], "2026-01-01T02:00:00Z")
        await w.step(1)
        (job,) = w.server.all(JOBS)
        assert job["spec"] == w.stored["spec"]["jobTemplate"]["spec"]
        assert job["metadata"]["labels"] == {"team": "ads", "xgbjob.dev/cron-job": "nightly"}
        assert job["metadata"]["annotations"] == {"note": "x", "xgbjob.dev/scheduled-at": rfc3339(w.now)}
        assert w.status["active"] == [{"name": night(1), "uid": job["metadata"]["uid"]}]
        assert (w.status["lastScheduleTime"], w.ready) == (rfc3339(w.now), ("True", "Scheduled"))
        w.server.writes.clear()
        await w.step(1, 3)
        assert w.server.writes == []
        w.finish(night(1))
        await w.step()
        assert (w.status["active"], w.status["lastSuccessfulTime"]) == ([], "2026-01-01T03:00:00Z")
        assert w.events == ["SuccessfulCreate", "SawCompletedJob"]


@run_async
async def test_a_late_job_counts_its_window_from_its_time():
    async with world({"data": {"train": "s3://rows", "filter": [{"column": "at", "last": "6h"}]}}) as w:
        await w.step(3, 9)
        await w.step_job(night(3))
        assert w.operator.status(night(3))["asOf"] == "2026-01-03T02:00:00Z"


@run_async
async def test_an_outage_or_a_suspension_makes_only_the_latest_and_a_deadline_skips_that():
    async with world() as w:
        await w.step(9, 12)
        w.edit(suspend=True)
        assert await w.step(12) is None
        assert (w.ready, "nextScheduleTime" in w.status) == (("True", "Suspended"), False)
        w.edit(suspend=False, startingDeadlineSeconds=60)
        await w.step(13, 2, 1, 1)
        await w.step(13, 5)
        assert (w.ready, w.events.count("MissSchedule")) == (("False", "MissSchedule"), 1)
        await w.step(14, 2, 1)
        assert w.made == [night(9), night(14)]


@pytest.mark.parametrize(("policy", "days"), [("Allow", [1, 2]), ("Forbid", [1]), ("Replace", [2])])
@run_async
async def test_concurrency_which_passes_over_a_job_that_a_user_asked_for(policy, days):
    async with world(concurrencyPolicy=policy) as w:
        manual = w.server.add(new_job(w.stored, None))["metadata"]["name"]
        await w.step(1)
        await w.step(2)
        assert w.jobs == [manual, *map(night, days)]
        assert [job["name"] for job in w.status["active"]] == w.jobs[1:]
        assert (w.ready[1] == "JobAlreadyActive") == (policy == "Forbid")
        w.finish(manual)
        w.finish(night(days[0]), "Failed")
        await w.step(2, 9)
        assert (w.made, w.status["lastSuccessfulTime"]) == ([night(1), night(2)], "2026-01-02T02:00:00Z")


@run_async
async def test_history_keeps_the_newest_of_each_outcome_and_a_job_that_is_retried():
    async with world() as w:
        for day, phase in enumerate(["Succeeded", "Failed", *["Succeeded"] * 3, "Failed"], 1):
            await w.step(day)
            w.finish(night(day), phase)
        w.list()
        w.server.change(JOBS, night(2), {"metadata": {"generation": 2}, "spec": {"runPolicy": {"retry": 1}}})
        with pytest.raises(StaleError):
            await w.reconciler.reconcile(w.uid)
        await w.step()
        assert w.jobs == list(map(night, range(2, 7)))
        w.server.change(JOBS, night(2), {"status": {"observedGeneration": 2}})
        await w.step()
        assert w.jobs == list(map(night, range(3, 7)))


@run_async
async def test_a_time_to_live_waits_until_the_schedule_has_the_job_s_time_and_success():
    async with world({"runPolicy": {"ttlSecondsAfterFinished": 0}}) as w:
        w.server.refuse = lambda method, plural: (method, plural) == ("PUT", SCHEDULES) and (503, "down")
        with pytest.raises(ApiError):
            await w.step(1)
        w.server.refuse = lambda method, plural: None
        w.finish(night(1))
        w.restart()
        assert await w.step_job(night(1)) <= 1
        assert w.jobs == [night(1)]
        await w.step()
        await w.step_job(night(1))
        await w.step()
        assert (w.jobs, w.made, w.status["lastSuccessfulTime"]) == ([], [night(1)], rfc3339(w.now))


@run_async
async def test_a_cache_that_never_saw_a_job_come_and_go_does_not_make_it_again():
    async with world(successfulJobsHistoryLimit=0) as w:
        behind = w.reconciler
        w.restart()
        await w.step(1)
        w.finish(night(1))
        await w.step()
        with pytest.raises(StaleError):
            await behind.reconcile(w.uid)
        await behind.reconcile(w.uid)
        assert (w.jobs, w.made) == ([], [night(1)])


@run_async
async def test_a_job_whose_making_went_unheard_is_found_and_not_replaced():
    async with world(concurrencyPolicy="Replace") as w:
        w.now = MADE.replace(hour=2)
        w.server.add(new_job(w.stored, w.now))
        await w.reconciler.reconcile(w.uid)
        assert (w.ready, w.made, w.status["active"][0]["name"]) == (("True", "Scheduled"), [], night(1))


@run_async
async def test_a_refused_job_says_why_and_is_tried_again_after_a_pause():
    async with world() as w:
        tries = []
        w.server.admit = lambda plural, body: (
            plural == JOBS and (tries.append(1) or (403, f"no {len(tries)}"))
        )
        assert await w.step(1) <= 30
        await w.step()
        assert (w.ready, w.events, len(tries)) == (("False", "FailedCreate"), ["FailedCreate"], 1)
        assert w.status["conditions"][0]["message"].endswith("02:00:00Z cannot be made: no 1")
        w.server.admit = lambda plural, body: None
        await w.step(1, 2, 1)
        assert (w.ready, w.made) == (("True", "Scheduled"), [night(1)])


@run_async
async def test_jobs_that_only_look_like_its_own_are_not_counted():
    async with world(concurrencyPolicy="Replace") as w:
        namesake, abroad = (new_job(w.stored, MADE.replace(day=day, hour=2)) for day in (2, 1))
        del namesake["metadata"]["ownerReferences"]
        abroad["metadata"]["namespace"] = "other"
        w.server.add(namesake)
        w.server.add(abroad)
        await w.step(2)
        assert "is taken by a job that is not this schedule's" in w.status["conditions"][0]["message"]
        assert (w.jobs, "lastScheduleTime" in w.status) == ([night(2), night(1)], False)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [({"schedule": "0 25 * * *"}, "InvalidSchedule"), ({"timeZone": "Mars"}, "UnknownTimeZone")],
)
@run_async
async def test_a_schedule_that_cannot_be_read_says_so_until_it_is_mended(spec, reason):
    async with world(**spec) as w:
        await w.step(1)
        assert (w.ready, w.events, w.jobs, w.sample("valid")) == (("False", reason), [reason], [], 0)
        w.edit(schedule="0 2 * * *", timeZone="UTC")
        await w.step()
        assert (w.jobs, w.sample("valid")) == ([night(1)], 1)


@run_async
async def test_periods_without_success_count_from_the_start_a_success_or_a_resumption():
    async with world(schedule="0 2 * * MON-FRI") as w:

        async def periods(*moment):
            await w.step(*moment)
            return w.sample("periods_without_success")

        assert [await periods(2, 1), await periods(2)] == [0, 1]
        w.finish(night(2))
        assert [await periods(day) for day in (2, 4, 5, 6, 7)] == [0, 0, 0, 1, 2]
        w.edit(suspend=True)
        assert (await periods(12), w.sample("suspended")) == (0, 1)
        w.edit(suspend=False)
        assert [await periods(day, 12) for day in (19, 20, 21)] == [0, 0, 1]
        assert w.sample("last_success_timestamp_seconds") == MADE.replace(day=2, hour=2).timestamp()
        w.operator.cache.schedules.forget(w.uid)
        await w.step()
        assert w.sample("suspended") is None


@pytest.mark.parametrize("output", [None, "out/{name}", "s3://models/{name}"])
@pytest.mark.parametrize("policy", [None, "Retain", "Delete"])
@run_async
async def test_no_job_owns_a_claim_that_is_to_hold_its_model_whatever_the_chart_says(policy, output):
    async with world({"output": output}, policy and {"checkpoint": {"reclaimPolicy": policy}}) as w:
        await w.step(1)
        await w.step_job(night(1))
        (claim,) = w.server.all("persistentvolumeclaims")
        assert claim["metadata"]["labels"]["xgbjob.dev/cron-job"] == "nightly"
        assert is_kept(claim) == (policy == "Retain" or output != "s3://models/{name}")
        if is_kept(claim):
            record = ClaimRecord.of(claim)
            assert (record.job, record.delete_if_empty) == (night(1), policy != "Retain")


@pytest.mark.parametrize("seed", range(4))
@run_async
async def test_each_time_makes_one_job_through_restarts_lost_requests_and_stale_caches(seed):
    chance = random.Random(seed)
    policy = chance.choice(["Allow", "Replace"])
    spec = {"concurrencyPolicy": policy, "successfulJobsHistoryLimit": 0, "timeZone": "Europe/Berlin"}
    async with world({"runPolicy": {"ttlSecondsAfterFinished": 0}}, schedule="30 2 * * *", **spec) as w:
        former = w.reconciler  # A leader whose cache stays behind.
        for day, hour in [(24, 0), (25, 0), (26, 1), (27, 1)]:
            w.now = datetime(2026, 10, day, hour, 30, tzinfo=UTC)
            w.server.refuse = lambda method, plural: chance.random() < 0.3 and (429, "busy")
            for _ in range(15):
                w.now += timedelta(minutes=10)
                action, job = chance.randrange(6), chance.choice(w.jobs or [None])
                with contextlib.suppress(ApiError, StaleError):
                    if action == 0:
                        former = w.reconciler
                        w.restart()
                    elif action == 1 and job:
                        ended = {"phase": "Succeeded", "completionTime": rfc3339(MADE)}
                        w.server.change(JOBS, job, {"status": ended})
                        w.list()
                        await w.step_job(job)
                    else:
                        await (former if action == 2 else w.reconciler).reconcile(w.uid)
            w.server.refuse = lambda method, plural: None
            await w.step()
        times = ["1024-0030", "1025-0030", "1026-0130", "1027-0130"]
        assert Counter(w.made) == {f"nightly-2026{time}": 1 for time in times}


@run_async
async def test_the_controller_hears_of_a_schedule_and_of_its_jobs():
    async with world(schedule="0 0 1 1 *") as w:
        w.server.change(SCHEDULES, "nightly", {"metadata": {"creationTimestamp": "2020-06-01T00:00:00Z"}})
        w.list()
        async with running(schedule_controller(w.api, w.operator.cache, w.series).run()):
            (job,) = await until(lambda: w.stored.get("status", {}).get("active"))
            w.finish(job["name"])
            w.list()
            await until(lambda: "lastSuccessfulTime" in w.status)
