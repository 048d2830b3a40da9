"""The manager, kopf's watches and the work queues, with a made-up resource beside XGBoostJobs."""

import pytest

from tests.unit.operator import api_server
from tests.unit.operator.api_server import WIDGETS, run_async, running, serving, until
from tests.unit.operator.builders import SETTINGS, manifest
from xgbjob_operator import handlers, kinds, kube
from xgbjob_operator.kube import informer
from xgbjob_operator.kube.controller import Controller, Manager, Reconciler, Watch
from xgbjob_operator.kube.store import Store
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.reconcile import job_controller
from xgbjob_operator.schedules import schedule_controller
from xgbjob_operator.scheduling.karpenter import drain_controller
from xgbjob_operator.status.schedule_series import ScheduleSeries
from xgbjob_operator.status.series import JobSeries

JOB = {"apiVersion": kube.JOBS.api_version, "kind": "XGBoostJob"}


class WidgetReconciler(Reconciler):
    """Makes one job for each widget, and copies the job's phase into the widget's status."""

    def __init__(self, api, widgets, jobs):
        self.api, self.widgets, self.jobs = api, widgets, jobs

    async def reconcile(self, key):
        widget = self.widgets.one(key)
        job = self.jobs.one(f"{key}-job")
        if job is None:
            body = manifest(widget["metadata"]["name"], f"{key}-job", labels={"widget": key})
            self.jobs.put(await self.api.create(JOB | body))
        elif widget.get("status") != (status := {"phase": job["status"].get("phase", "")}):
            self.widgets.put(await self.api.update(widget | {"status": status}, "status"))


def widget(name):
    return {
        "apiVersion": WIDGETS.api_version,
        "kind": "Widget",
        "metadata": {"name": name, "namespace": "ml"},
    }


@run_async
async def test_a_second_resource_needs_only_a_store_and_a_reconciler(monkeypatch, caplog):
    monkeypatch.setattr(informer, "_LISTING_PAUSE", 0)
    monkeypatch.delattr("getpass.getuser")  # A user id that the cluster assigned has no name.
    async with serving() as (server, api):
        cache, widgets = Cache(kinds.container_state), Store(WIDGETS, dict)
        owned = Watch(cache.jobs, lambda _, job: job["metadata"]["labels"]["widget"])
        manager = Manager(
            api,
            [
                job_controller(api, cache, SETTINGS, kinds.KINDS, JobSeries()),
                Controller([Watch(widgets), owned], lambda _: WidgetReconciler(api, widgets, cache.jobs)),
            ],
        )

        def phase(name):
            return server.objects["widgets", name].get("status", {}).get("phase")

        server.add(widget("earlier"))
        errors = iter([(500, "the first try fails")])
        server.refuse = lambda method, plural: (
            (method, plural) == ("POST", "xgboostjobs") and next(errors, None)
        )
        watches = handlers.watch(api, manager.informer, reclaim_signals=lambda: None)
        async with running(watches, manager.informer.run(), manager.lead()):
            await until(lambda: phase("earlier") == "Pending")
            server.add(widget("later"))
            await until(lambda: phase("later") == "Pending")
            server.remove("pods", server.all("pods")[-1]["metadata"]["name"])
            await until(lambda: phase("later") == "Recovering")
        assert "the first try fails" in caplog.text
        assert (widgets.listeners, cache.jobs.listeners) == ([], [cache.scheduled._index])


@run_async
async def test_jobs_run_without_the_right_to_see_nodes_and_without_the_crd_of_schedules(monkeypatch, caplog):
    monkeypatch.delitem(api_server._DISCOVERED, kube.CRON_JOBS)
    refusals = {"nodes": (403, "forbidden"), "xgboostcronjobs": (404, "not found")}
    async with serving() as (server, api):
        server.refuse = lambda _, plural: refusals.get(plural)
        cache = Cache(kinds.container_state)
        jobs = job_controller(api, cache, SETTINGS, kinds.KINDS, JobSeries())
        schedules = schedule_controller(api, cache, ScheduleSeries())
        manager = Manager(api, [jobs, schedules, drain_controller(api, cache)])
        watches = handlers.watch(api, manager.informer, reclaim_signals=lambda: None)
        async with running(watches, manager.informer.run(), manager.lead()):
            await until(lambda: manager.informer.listed)
            server.add(JOB | manifest())
            await until(lambda: server.all("pods") and "Going on without nodes" in caplog.text)
        assert "Going on without xgboostcronjobs" in caplog.text
        assert "The watches have stopped" not in caplog.text


def test_one_type_of_resource_has_one_store():
    with pytest.raises(ValueError, match="share its store"):
        informer.Informer(None, [Store(WIDGETS, dict), Store(WIDGETS, dict)], ())
