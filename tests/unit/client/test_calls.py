"""Calls on a cluster, against a stand-in for its API server."""

import concurrent.futures
import pickle
import threading

import pytest
from click.testing import CliRunner

from xgbjob import Client, ClusterError, Executor, JobFailed, ManifestError, XgbjobError, get_future, manifest
from xgbjob.cli import main
from xgbjob.functions.future import RemoteFuture
from xgbjob.functions.local import LocalFunctionJob
from xgbjob.functions.packing import job_template
from xgbjob.kube import outage
from xgbjob_api.retry import Backoff
from xgbjob_api.status import JobStatus
from xgbjob_worker.calls.payloads import Payload

RESULT = Payload.send(pickle.dumps(42), None)
SUCCEEDED = {"phase": "Succeeded", "result": {"sha256": RESULT.sha256, "configMap": "result"}}


class Server:
    """Every job returns 42 at once. `faults` spoil the answers to the next requests, which take effect."""

    namespace, server = "ml", "https://cluster"

    def __init__(self):
        self.jobs, self.faults, self.status = {}, [], SUCCEEDED

    def request(self, method, path, body=None, **_):
        answer = self._answer(method, path, body)
        if self.faults and (code := self.faults.pop(0)):
            raise ClusterError(f"the API server answered {code}", code)
        return answer

    def _answer(self, method, path, body):
        if "configmaps" in path:
            return {"binaryData": {"pickle": RESULT.payload}}
        if method == "GET":
            return self.jobs[path.rpartition("/")[2]]
        if (name := body["metadata"]["name"]) in self.jobs:
            raise ClusterError("exists", 409)
        self.jobs[name] = body | {"metadata": body["metadata"] | {"namespace": "ml"}, "status": self.status}
        return self.jobs[name]


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr("xgbjob.cluster.client.Connection", lambda *_: server)
    monkeypatch.setattr(outage, "OUTAGE_BACKOFF", Backoff(0, 0))
    return server


def test_calls_ride_out_an_outage_and_are_made_once(server):
    server.faults = [None, 503, 429, 500, 503, None, 503]
    with Executor(max_parallel_jobs=1) as pool:
        assert pool.map(abs, range(3)) == [42] * 3
    assert (len(server.jobs), server.faults) == (3, [])


def test_a_cluster_that_has_never_answered_is_not_waited_for(server):
    server.faults = [503]
    assert Executor().submit(abs, 1).exception(0).code == 503


def test_a_result_that_could_not_be_loaded_is_tried_again(server):
    with Executor() as pool:
        name = pool.submit(abs, 1).job_name
    future, server.faults = get_future(name), [404]
    with pytest.raises(XgbjobError, match="ttlSecondsAfterFinished"):
        future.result()
    assert future.result() == 42


def test_a_calls_warnings_reach_the_user(server, capsys):
    server.status = SUCCEEDED | {"warnings": ["Not recorded in the run"]}
    with Executor() as pool:
        name = pool.submit(abs, 1).job_name
    assert capsys.readouterr().err == f"{name}: warning: Not recorded in the run\n"


def test_a_call_has_a_value_and_no_files(server, tmp_path):
    with Executor() as pool:
        name = pool.submit(abs, 1).job_name
    watched = CliRunner().invoke(main, ["watch", name])
    assert f'xgbjob.get_future("{name}", namespace="ml")' in watched.output
    assert "download" not in watched.output
    job = Client().get(name)
    job.refresh = lambda: job
    for fetch in (job.model, job.history, lambda: job.download(tmp_path / "out")):
        with pytest.raises(XgbjobError, match=r"has no files.*get_future"):
            fetch()
    assert list(tmp_path.iterdir()) == []


def test_callbacks_may_cancel_each_others_futures():
    futures = [RemoteFuture(LocalFunctionJob(job_template({})), started=False) for _ in range(2)]
    both = threading.Barrier(2)

    def cancel_all(_):
        both.wait()
        for future in futures:
            future.cancel()

    for future in futures:
        future.add_done_callback(cancel_all)
        threading.Thread(target=future.cancel, daemon=True).start()
    assert not concurrent.futures.wait(futures, 180).not_done


def test_a_failure_can_leave_a_process_pool():
    failure = JobFailed("flights", JobStatus(reason="QualityGate", message="too low"))
    copy = pickle.loads(pickle.dumps(failure))
    assert (str(copy), copy.reason) == (str(failure), "QualityGate")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("data", {"train": "rows.csv"}),
        ("data", {"skipRows": 1}),
        ("checkpoint", {"uri": "s3://checkpoints"}),
        ("trackerTemplate", {"spec": {}}),
    ],
)
def test_what_a_function_would_ignore_is_refused(field, value):
    stored = job_template({}).document()
    manifest.load(stored)
    with pytest.raises(ManifestError, match=f"remove {field}"):
        manifest.load(stored | {"spec": stored["spec"] | {field: value}})
